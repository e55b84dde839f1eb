"""Training at the counts of real practice, and with many features at once."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from itertools import combinations
from operator import xor

import numpy as np

from graphcert import ClipNorm, Float8Scaling, Hyperparameter, Unsupported
from graphcert.generate import optimizers
from graphcert.generate.histories import (
    EVENTS,
    FEATURES,
    PRECISIONS,
    history_of,
    precisions_for,
    program_with,
    quantization,
)
from graphcert.generate.networks import CLASSES, LABEL, Layers, Network
from graphcert.generate.programs import history, watched_program
from graphcert.interface.arrays import with_initializers
from graphcert.tensors.draw import Draw
from graphcert.testing import TrainingCase

# Backoff is on wherever the histogram is not. Any three of the other eight are in just one of these fourteen sets,
# which form the Steiner system S(3, 4, 8).
_SWITCHED = [each for each in FEATURES if each != "backoff"]
QUADRUPLES = [tuple(_SWITCHED[at] for at in places) for places in combinations(range(8), 4) if not reduce(xor, places)]


def with_features(draw: Draw, *features: str) -> TrainingCase:
    program = program_with(draw, features, widths=(3, 40 if "microscaling" in features else 4, 2))
    return TrainingCase(program, history_of(draw, program, ["run", *draw.shuffled(EVENTS[1:])]))


def in_each_precision(draw: Draw, *features: str) -> Iterator[TrainingCase]:
    for precision in precisions_for(features):
        try:
            yield with_features(draw, *features, precision)
        except Unsupported:  # the opset is too old, which that precision's own requirements report
            continue


def many_replicas(draw: Draw, count: int) -> TrainingCase:
    """Draw a case with enough replicas that a backend reduces over them in a ring or a tree."""
    features = draw.subset(("clipping", "accumulation"))
    program = program_with(draw, ["float32", *features], widths=(5, 3), replicas=count)
    return TrainingCase(program, history_of(draw, program, ["run", "overflow", "reload"]))


def long_amax_history(draw: Draw, length: int) -> TrainingCase:
    """Start as if reloaded with full histories. Each has its peak anywhere, and a higher one about to drop out."""
    quantization(draw, "float8")  # raises `Unsupported` under an old opset
    how, rng = Float8Scaling(history=length, margin=draw.integer(0, 1)), draw.rng()
    program, histories = program_with(draw, ["float32"], (5, 4, 2), quantization=how, steps=2), {}
    for name in (name for name in program.state() if name.endswith("history")):
        histories[name] = np.append(0, rng.uniform(8, 16, length - 1)).astype(np.float32)
        histories[name][[rng.integers(length // 3, length), rng.integers(1, 4)]] = 40, 90
    program = replace(program, model=with_initializers(program.model, histories))
    return TrainingCase(program, history_of(draw, program, ["run", "reload", "run"]))


def many_weights(draw: Draw, aspect: str) -> TrainingCase:
    """Draw dozens of weights of several sizes in one group, as fused optimizers take them, or with overrides."""
    layers = Layers(draw, "float32")
    x, width = layers.input((2, 3)), draw.choice((2, 5))
    branches = [layers.gemm(layers.matmul(x, draw.integer(1, 6)), width) for _ in range(draw.integer(12, 22))]
    net = layers.with_loss(layers.squared_loss(layers.activation(layers.builder.op("Sum", *branches))))
    optimizer = optimizers.optimizer(draw, None, draw.subset(net.weights) if aspect == "overrides" else ())
    program = watched_program(net, optimizer, clipping=[ClipNorm(0.5)] * (aspect == "clipping"))
    return TrainingCase(program, history(draw, program, 2, ("reload", "update")))


def tied_and_batched(draw: Draw, precision: str) -> TrainingCase:
    """Draw a language model's ends: one matrix embeds the tokens and scores them, with batches of sequences between."""
    net = _tied(draw, PRECISIONS[precision], 32 if precision == "microscaling" else draw.choice((4, 7)))
    optimizer = optimizers.optimizer(draw, draw.choice(("adam", "sgd")), draw.subset(net.weights))
    optimizer = replace(optimizer, loss_scale=Hyperparameter(8))
    program = watched_program(
        net, optimizer, quantization=quantization(draw, precision), accumulation=draw.integer(1, 2)
    )
    return TrainingCase(program, history(draw, program, 2, ("reload", "update")))


def _tied(draw: Draw, precision: str, width: int) -> Network:
    layers, shape = Layers(draw, precision), (draw.integer(2, 3), draw.integer(2, 3))
    table, keep = layers.random_weight((CLASSES + 1, width), width), layers.activation
    x = keep(
        keep(table.op("Gather", layers.builder.input(LABEL, np.zeros(shape, np.int64)))) + layers.input((*shape, width))
    )
    y = layers.matmul(x, width)
    y = keep(keep(keep(y @ keep(x.transpose(0, 2, 1))).op("Tanh")) @ y) if draw.boolean() else y
    return layers.with_loss(layers.squared_loss(keep(y @ keep(table.transpose(1, 0)))))
