"""Cases for replicas and gradient accumulation."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from graphcert import Hyperparameter, Observe, Optimizer
from graphcert.generate import optimizers, programs
from graphcert.generate.networks import Layers, any_precision, network
from graphcert.generate.programs import also_observing
from graphcert.interface import names
from graphcert.interface.arrays import Array
from graphcert.interface.cases import Reseed, Run, TrainingCase
from graphcert.ops.graph import Graph
from graphcert.tensors.draw import Draw
from graphcert_conformance.cases import loss_scaling, rng


def _replicas(draw: Draw) -> dict[str, Any]:
    return {"replicas": draw.integer(2, 3), "accumulation": draw.choice((1, 1, 2)), "steps": draw.integer(1, 2)}


def _trained(draw: Draw, **options: Any) -> TrainingCase:
    net = network(draw, any_precision(draw))
    program = programs.watched_program(net, optimizers.optimizer(draw), **options)
    return TrainingCase(program, programs.history(draw, program, 2 // program.steps))


def replicated(draw: Draw, reduction: str) -> TrainingCase:
    return _trained(draw, **_replicas(draw), reduction=reduction)


def accumulated(draw: Draw, reduction: str) -> TrainingCase:
    return _trained(draw, accumulation=draw.integer(2, 4), steps=draw.integer(1, 2), reduction=reduction)


def per_sample(draw: Draw, reduction: str) -> TrainingCase:
    """Draw a case that fits any batch size, whose loss is reduced over samples as gradients are over micro-batches."""
    layers = Layers(draw, any_precision(draw))
    x = layers.input((draw.integer(1, 3), draw.integer(1, 6)))
    for _ in range(draw.integer(1, 2)):
        x = layers.activation(layers.gemm(x, draw.integer(1, 6)).op(draw.choice(("Tanh", "Relu"))))
    net = layers.with_loss(layers.l1_loss(x, 0.5, mean=reduction == "mean"))
    program = programs.watched_program(net, optimizers.optimizer(draw), **_replicas(draw), reduction=reduction)
    return TrainingCase(program, programs.history(draw, program, 1))


def as_one_batch(case: TrainingCase) -> TrainingCase:
    """Return the case with all micro-batches of a step joined, end to end, into one."""
    program, graph = case.program, Graph.from_model(case.program.model)

    def joined(values: Array) -> Array:
        return values.reshape(program.steps, 1, 1, -1, *values.shape[4:])

    history = [
        Run({name: joined(values) for name, values in event.inputs.items()}) if isinstance(event, Run) else event
        for event in case.history
    ]
    run = next(event for event in history if isinstance(event, Run))
    inputs = {name: old._replace(shape=run.inputs[name].shape[3:]) for name, old in graph.inputs.items()}
    return TrainingCase(
        replace(program, model=replace(graph, inputs=inputs).to_model(), accumulation=1, replicas=1), history
    )


def input_gradient(draw: Draw) -> TrainingCase:
    case = replicated(draw, draw.choice(("mean", "sum")))
    return replace(case, program=also_observing(case.program, [names.gradient("x")]))


def l1_of_the_input(draw: Draw) -> Iterator[TrainingCase]:
    """Yield cases with gradient 0.1 / 16 * sign(x) * ls. They train a bias of 0, so need no `input-gradients`."""
    for then_identity, scale in product((False, True), (Hyperparameter(1), Hyperparameter(2.5, variable=True))):
        layers = Layers(draw, "float32")
        loss = layers.l1_loss(layers.input((4, 4)) + layers.weight(np.zeros(4), "b"), 0.1)
        net = layers.with_loss(layers.identity_loss(loss.reshape([1])) if then_identity else loss)
        program = programs.bare_program(net, Optimizer("sgd", loss_scale=scale), replicas=2, reduction="mean")
        program = also_observing(program, [names.gradient("x")])
        yield TrainingCase(program, programs.history(draw, program, 1))


def automatic_scaling(draw: Draw, kind: str) -> TrainingCase:
    """Draw a case whose gradients overflow, or are large, on one replica only."""
    program = loss_scaling.automatic(draw, kind, 256.0, **_replicas(draw) | {"steps": 3})
    return TrainingCase(
        program, loss_scaling.with_overflows(draw, programs.history(draw, program, 1), 0.2, draw.integer(0, 1))
    )


def random_replicas(draw: Draw, source: str) -> TrainingCase:
    """Draw a case in which every replica gets the same inputs, so only its random bits can make it differ."""
    replicas = draw.integer(2, 3)
    return rng.masks(draw, 1024, replicas) if source == rng.DROPOUT else rng.roundings(draw, 4096, replicas=replicas)


def rounded_weights(draw: Draw, between: str = "nothing") -> TrainingCase:
    net = network(draw, "float16", dropout=between == "reload")
    options = _replicas(draw) | {"steps": 1, "stochastic_rounding": True}
    program = programs.watched_program(net, optimizers.optimizer(draw), **options)
    return TrainingCase(program, [Reseed(draw.integer(0, 2**64 - 1)), *programs.history(draw, program, 2, (between,))])


def observed(draw: Draw, kind: str) -> TrainingCase:
    """Observe some of each kind of tensor in this way. The rest stay as they are, to keep bounds tight."""
    net = network(draw, "float32", per_sample=True)
    period = draw.integer(2, 3) if kind == "every" else 1
    options = _replicas(draw) | {"accumulation": 2, "steps": period * draw.integer(1, 2) if kind == "every" else 2}
    optimizer = optimizers.optimizer(draw, draw.choice(("sgd", "rmsprop")))
    program = programs.watched_program(net, optimizer, **options)
    weight, activation = draw.choice(net.weights), draw.choice(net.activations)
    chosen = ["loss", "x", activation, names.gradient(activation), names.gradient("x"), names.SCALE_IN_USE]
    chosen += draw.subset([weight, names.gradient(weight), names.slot(weight, optimizer.slots[0])])
    program = also_observing(program, chosen, Observe(kind, period))
    return TrainingCase(program, programs.history(draw, program, 1))


def normalised(draw: Draw) -> TrainingCase:
    layers = Layers(draw, any_precision(draw))
    x = layers.matmul(layers.input((draw.integer(4, 6), draw.integer(1, 4))), draw.integer(1, 4))
    net = layers.with_loss(layers.squared_loss(layers.batch_norm(x, draw.choice((0.5, 0.9)))))
    program = programs.watched_program(net, optimizers.optimizer(draw), **_replicas(draw))
    return TrainingCase(program, programs.history(draw, program, 2, ("checkpoint", "reload")))
