"""Programs with any set of features, and the events that can befall their sessions."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from graphcert.generate import optimizers
from graphcert.generate.networks import GAIN, TYPES_BY_PRECISION, Network, regression
from graphcert.generate.programs import batches, split, watched_program
from graphcert.interface.cases import Checkpoint, Event, Reload, Reseed, Update
from graphcert.interface.errors import Unsupported
from graphcert.interface.optimizer import Hyperparameter
from graphcert.interface.precision import FORMATS, ClipNorm, Float8Scaling, Microscaling
from graphcert.interface.program import BackoffScaling, HistogramScaling, Program
from graphcert.tensors.draw import Draw

EVENTS = ("run", "overflow", "update", "reseed", "checkpoint", "reload")
FEATURES = (
    *("dropout", "rounding", "histogram", "backoff", "accumulation", "replicas", "pipelining", "recomputation"),
    "clipping",
)
# Each with the precision of its network.
PRECISIONS = {name: name for name in TYPES_BY_PRECISION} | {
    "kahan": "bfloat16",
    "float8": "float32",
    "microscaling": "float32",
}
_ONLY_IN = {"histogram": ("float16", "master"), "rounding": ("float16", "master", "bfloat16", "bfloat16-master")}


def precisions_for(features: Collection[str]) -> list[str]:
    """List the precisions in which a program can have all these features. If they name one, no other is listed."""
    named = [each for each in features if each in PRECISIONS]
    if len(named) > 1 or {"histogram", "backoff"} <= set(features):
        return []
    return [name for name in named or PRECISIONS if all(name in _ONLY_IN.get(each, [name]) for each in features)]


PAIRS = [pair for pair in combinations((*FEATURES, *PRECISIONS), 2) if precisions_for(pair)]


def program_with(draw: Draw, features: Collection[str], widths: Sequence[int] = (), **options: Any) -> Program:
    """Draw a program with these features.
    It always has a policy of loss scaling, by default backoff, since nothing else survives an overflow."""
    usual = [name for name in precisions_for(features) if name in TYPES_BY_PRECISION or name in features]
    precision = draw.choice(
        [name for name in usual[:3] if draw.has_type(TYPES_BY_PRECISION[PRECISIONS[name]][0])] or usual
    )
    is_deep = bool({"dropout", "pipelining", "recomputation"} & set(features)) or not draw.boolean(0.7)
    widths = widths or [
        draw.choice((3, 5, 8)),
        40 if precision == "microscaling" else draw.choice((4, 7)),
        *[2] * is_deep,
    ]
    net = regression(draw, PRECISIONS[precision], widths, dropout="dropout" in features)
    optimizer = optimizers.optimizer(draw, draw.choice(("adam", "sgd", "rmsprop", "nesterov", "adagrad")))
    # Small enough for dozens of steps, and under compensation for steps that the weight alone would lose.
    rate = Hyperparameter(2.0**-10 if precision == "kahan" else 2.0**-6, variable=True)
    optimizer = replace(
        optimizer, hyperparameters={**optimizer.hyperparameters, "lr": rate}, loss_scale=Hyperparameter(8, True)
    )
    histogram = HistogramScaling(edge=2.0**-12, threshold=0.05, period=draw.integer(1, 3))
    chosen = {
        "scaling": histogram if "histogram" in features else BackoffScaling(interval=draw.integer(2, 3)),
        "stochastic_rounding": "rounding" in features,
        "recomputation": "recomputation" in features,
        "accumulation": draw.integer(2, 3) if "accumulation" in features else 1,
        "replicas": 2 if "replicas" in features else 1,
        "reduction": draw.choice(("mean", "sum")),
        "clipping": clip_groups(draw, net) if "clipping" in features else (),
        "compensation": precision == "kahan",
        "quantization": quantization(draw, precision),
        **(split(draw, net, 2) if "pipelining" in features else {}),
    }
    return watched_program(net, optimizer, **chosen | options)


def clip_groups(draw: Draw, net: Network) -> tuple[ClipNorm, ...]:
    """Draw clipping groups with limits around the usual norm, so that some steps are clipped and some are not."""
    members = draw.shuffled(net.weights)
    ways: list[list[list[str]]] = [[[]], [members[:-1], members[-1:]], [members[:1]]]
    groups = draw.choice(ways)
    return tuple(ClipNorm(draw.choice((0.5, 2.0, 0.1)), weights=each, eps=draw.choice((0, 1e-6))) for each in groups)


def quantization(draw: Draw, precision: str) -> Float8Scaling | Microscaling | None:
    if precision in ("float8", "microscaling") and draw.opset < FORMATS["mxfp8"]:
        raise Unsupported(f"float8 needs opset {FORMATS['mxfp8']}, and the backend ends at {draw.opset}")
    if precision == "float8":
        return Float8Scaling(history=draw.choice((3, 2, 5)), margin=draw.integer(0, 1), rotates_on_zero=draw.boolean())
    return Microscaling(round_up=draw.boolean()) if precision == "microscaling" else None


class Events:
    """A maker of each kind of event for one session. Its `program` has the latest update's optimizer."""

    def __init__(self, program: Program) -> None:
        self.program = program

    def make(self, draw: Draw, kind: str, rng: np.random.Generator) -> Event:
        program = self.program
        if kind in ("run", "overflow"):
            run = batches(rng, program)
            if kind == "overflow":  # in one micro-batch of one replica
                run.inputs[GAIN].flat[rng.integers(run.inputs[GAIN].size)] = rng.choice([np.inf, -np.inf, np.nan])
            return run
        if kind == "update":
            assert program.optimizer is not None
            rate = program.optimizer.hyperparameters["lr"].value * rng.choice([0.75, 1.25])
            optimizer = optimizers.updated(draw, program.optimizer, with_scale=False).with_values(lr=rate)
            self.program = replace(program, optimizer=optimizer)
            return Update(optimizer)
        if kind == "reseed":
            return Reseed(int(rng.integers(2**64, dtype=np.uint64)))
        return Reload() if kind == "reload" else Checkpoint()


def history_of(draw: Draw, program: Program, kinds: Iterable[str]) -> list[Event]:
    """Make events of these kinds, and then a run and a checkpoint, which show what the last event did."""
    events, rng = Events(program), draw.rng()
    return [events.make(draw, kind, rng) for kind in (*kinds, "run", "checkpoint")]


def every_transition(draw: Draw) -> Iterator[str]:
    """Yield event kinds so that each follows each once: an Eulerian circuit, by Hierholzer's method."""
    unused, path = {kind: draw.shuffled(EVENTS) for kind in EVENTS}, [draw.choice(EVENTS)]
    while path:
        if unused[path[-1]]:
            path.append(unused[path[-1]].pop())
        else:
            yield path.pop()
