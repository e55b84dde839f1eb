"""Long histories, in which features and events meet."""

from dataclasses import replace
from typing import Any

import numpy as np

from graphcert import BackoffScaling, HistogramScaling, Hyperparameter, Observe, Optimizer
from graphcert.generate.histories import EVENTS, every_transition, history_of, program_with
from graphcert.generate.networks import Layers
from graphcert.generate.programs import also_observing, bare_program, split
from graphcert.interface import names
from graphcert.interface.arrays import with_initializers
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import BFLOAT16, FLOAT16, FLOAT32
from graphcert.testing import Run, TrainingCase

# Just short of where a counter of 8, 16 or 32 bits wraps, or one in float32 stops.
LARGE_COUNTS = (2**8 - 3, 2**15 - 3, 2**16 - 3, 2**24 - 3, 2**31 - 3, 2**32 - 3)
_FRESH_DRAWS = 1024


def with_every_transition(draw: Draw, *features: str) -> TrainingCase:
    program = program_with(draw, features)
    return TrainingCase(program, history_of(draw, program, every_transition(draw)))


def long_session(draw: Draw, feature: str) -> TrainingCase:
    """Draw a history with over 256 steps before any other event, and as many again before the first reload."""
    scaling = {"scaling": BackoffScaling(interval=draw.integer(257, 270))} if feature != "histogram" else {}
    program = program_with(draw, [feature], widths=(2, 3), steps=11, **scaling)
    early = draw.shuffled(("overflow", "update", "reseed", "checkpoint"))
    return TrainingCase(program, history_of(draw, program, [*["run"] * 25, *early, *["run"] * 22, "reload", "update"]))


def from_large_counters(draw: Draw, policy: str, count: int) -> TrainingCase:
    """Start as if reloaded late in a long training. Adam's b2 is so near 1 that its step count still matters."""
    program = program_with(draw, [policy], steps=3)
    late = BackoffScaling(interval=count + 6) if policy == "backoff" else HistogramScaling(edge=0.5, period=count + 6)
    rates = {"lr": Hyperparameter(2.0**-7, True), "b2": Hyperparameter(1 - 2.0 ** -min(count.bit_length(), 12))}
    optimizer = Optimizer("adam", rates, Hyperparameter(8, True))
    counters = {names.STEP: np.array(count, np.int64), names.COUNTER: np.array(count, np.int64)}
    observed = [name for name in program.observe if not name.startswith("optimizer/")]
    program = replace(
        program,
        model=with_initializers(program.model, counters),
        optimizer=optimizer,
        scaling=late,
        observe=dict.fromkeys(observed, Observe()),
    )
    program = also_observing(program, program.state())
    return TrainingCase(program, history_of(draw, program, ["run", "reload", "run", "overflow"]))


def accumulating(draw: Draw, precision: str) -> TrainingCase:
    program = program_with(draw, [precision], widths=(3, 2), accumulation=64, reduction="mean")
    return TrainingCase(program, history_of(draw, program, ["run", "overflow"]))


def wide(draw: Draw, feature: str) -> TrainingCase:
    """Draw a case in which one weight has over 100,000 elements."""
    program = program_with(draw, [feature], widths=(draw.choice((257, 320)), 391))
    return TrainingCase(program, history_of(draw, program, ["run", "overflow", "reload"]))


def with_many_draws(draw: Draw, source: str, feature: str) -> TrainingCase:
    """Observe a thousand masks or roundings in each micro-batch, through every transition or after 270 runs."""
    layers = Layers(draw, "float32")
    x, narrow = layers.input([_FRESH_DRAWS]), BFLOAT16 if source == "bfloat16" else FLOAT16
    y = layers.dropout(x, 0.5) if source == "dropout" else x.cast(narrow).named("rounded")
    y = layers.activation(layers.activation(y.cast(FLOAT32).sum()) * layers.weight(np.array(0.5)))
    net = layers.with_loss(layers.activation(y * layers.weight(np.array(0.5))), gain=True)
    ways: dict[str, dict[str, Any]] = {
        "accumulation": {"accumulation": 3},
        "replicas": {"replicas": 2},
        "recomputation": {"recomputation": True},
        "pipelining": split(draw, net, 2),
    }
    options = ways.get(feature, {})
    optimizer = Optimizer("sgd", {"lr": Hyperparameter(2.0**-20, True)}, Hyperparameter(1, True))
    program = bare_program(net, optimizer, scaling=BackoffScaling(), stochastic_rounding=source != "dropout", **options)
    shown = net.masks or ["rounded"]
    program = replace(program, observe=dict.fromkeys((*shown, *program.state()), Observe()))
    late = [*["run"] * 270, *draw.shuffled(EVENTS)] if feature == "long" else every_transition(draw)
    history = history_of(draw, program, late)
    # Halfway between neighbours, so that each rounding shows one fair bit.
    halfway = np.float32(1 + narrow.epsilon / 2)
    return TrainingCase(
        program,
        [
            Run({**each.inputs, "x": np.full_like(each.inputs["x"], halfway)}) if isinstance(each, Run) else each
            for each in history
        ],
    )
