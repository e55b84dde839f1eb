"""Cases for pipelining and recomputation."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from graphcert import BackoffScaling, HistogramScaling, Hyperparameter, Optimizer
from graphcert.generate import optimizers, programs
from graphcert.generate.networks import PRECISIONS, Layers, Network, any_precision, network
from graphcert.generate.programs import also_observing, split
from graphcert.interface.cases import Checkpoint, Reseed, Run, TrainingCase
from graphcert.ops.builder import Tensor
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import ElementType

ALONE, PIPELINED = "alone", "pipelined"


def _trained(draw: Draw, net: Network, optimizer: Optimizer | None = None, **options: Any) -> TrainingCase:
    chosen = {"reduction": "mean", "steps": draw.integer(1, 2), **options}
    program = programs.watched_program(net, optimizer or optimizers.optimizer(draw), **chosen)
    seeding = [Reseed(draw.integer(0, 2**64 - 1))] if net.masks else []
    return TrainingCase(program, [*seeding, *programs.history(draw, program, 1)])


def staged(draw: Draw, precision: str) -> TrainingCase:
    net = network(draw, precision, depth=2)
    return _trained(draw, net, **split(draw, net))


def unobserved(draw: Draw) -> TrainingCase:
    net = network(draw, "float32", per_sample=True, depth=2)
    program = programs.bare_program(net, optimizers.optimizer(draw), **split(draw, net), reduction="mean")
    return TrainingCase(program, programs.history(draw, program, 2, ("checkpoint",)))


def inference(draw: Draw) -> TrainingCase:
    net = network(draw, "float32", per_sample=True, depth=2)
    program = programs.inference_program(net, **split(draw, net, draw.integer(2, 4)), steps=draw.integer(1, 2))
    program = also_observing(program, draw.subset(net.activations))
    return TrainingCase(program, programs.history(draw, program, 1))


def _recomputed(draw: Draw, net: Network, how: str) -> TrainingCase:
    return _trained(draw, net, recomputation=True, **(split(draw, net) if how == PIPELINED else {}))


def recomputed(draw: Draw, how: str) -> TrainingCase:
    return _recomputed(draw, network(draw, any_precision(draw), depth=2), how)


def _with_first(draw: Draw, layer: str) -> Network:
    """Build a network in which the layer comes early, where it is sure to be recomputed."""
    layers = Layers(draw, any_precision(draw))
    x = layers.matmul(layers.input((draw.integer(4, 6), draw.integer(1, 4))), draw.integer(2, 4))
    x = layers.dropout(x, 0.5) if layer == "dropout" else layers.batch_norm(x, 0.5)
    for _ in range(draw.integer(2, 3)):
        x = layers.gemm(layers.activation(x.op("Tanh")), draw.integer(2, 4))
    return layers.with_loss(layers.identity_loss(x))


def recomputed_dropout(draw: Draw, how: str) -> TrainingCase:
    return _recomputed(draw, _with_first(draw, "dropout"), how)


def recomputed_normalisation(draw: Draw, how: str) -> TrainingCase:
    return _recomputed(draw, _with_first(draw, "normalisation"), how)


def everything_at_once(draw: Draw) -> TrainingCase:
    net = network(draw, draw.choice(PRECISIONS[1:]), dropout=draw.boolean(), depth=2)
    optimizer = replace(optimizers.optimizer(draw), loss_scale=Hyperparameter(16, variable=True))
    scaling = draw.choice((HistogramScaling(), HistogramScaling(period=2), BackoffScaling(interval=1)))
    flags = dict.fromkeys(draw.subset(("outlining", "recomputation", "stochastic_rounding"), 0.7), True)
    return _trained(draw, net, optimizer, **split(draw, net, 2), replicas=2, scaling=scaling, **flags)


def _through_bytes(
    draw: Draw, byte: ElementType, precision: str, size: int, reaches_first: bool, **options: Any
) -> TrainingCase:
    """Build three stages: 0 casts bytes, multiplies and casts back; 1 casts and takes the root; 2 multiplies."""
    layers = Layers(draw, precision)
    ends: list[Tensor] = []
    x = layers.builder.input("x", np.ones(size, byte.dtype))
    w = layers.weight(layers.rng.uniform(1, 2, size))
    product = layers.activation(x.cast(layers.type) * w)
    ends.append(product.cast(byte).named("bytes"))
    ends.append(layers.activation(ends[0].cast(layers.type).op("Sqrt")))
    loss = layers.identity_loss(layers.activation(ends[1] * w))
    net = layers.with_loss(loss + layers.identity_loss(product) if reaches_first else loss)

    stages, stage = {}, 0
    for node in net.model.graph.node:
        stages[node.name] = stage
        stage += node.output[0] in (end.name for end in ends)
    optimizer = Optimizer("sgd", {"lr": Hyperparameter(2.0**-8)})
    program = programs.watched_program(net, optimizer, stages=stages, reduction="mean", **options)
    program = also_observing(program, ["bytes"])
    inputs = layers.rng.integers(1, byte.highest // 2, (program.steps, program.accumulation, 1, size))
    return TrainingCase(program, [Run({"x": inputs.astype(byte.dtype)}), Checkpoint()])


def bytes_in_stages(draw: Draw, byte: ElementType) -> TrainingCase:
    options = {"devices": draw.choice(([0, 1, 0], [0, 0, 0], [0, 1, 2])), "accumulation": draw.integer(5, 7)}
    size, precision = draw.integer(1, 33), any_precision(draw)
    return _through_bytes(draw, byte, precision, size, draw.boolean(), recomputation=draw.boolean(0.7), **options)


def three_stages_on_two_devices(draw: Draw, byte: ElementType) -> Iterator[TrainingCase]:
    """Yield a case where no gradient reaches stage 0, and one where one does and its 8-bit input must be stashed."""
    for reaches_first in (False, True):
        yield _through_bytes(
            draw, byte, "float16", 16, reaches_first, devices=[0, 1, 0], accumulation=5, recomputation=True
        )


def unpipelined(case: TrainingCase) -> TrainingCase:
    return replace(case, program=replace(case.program, stages={}, devices=(), recomputation=False))
