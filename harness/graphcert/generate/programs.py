"""Programs around networks, and the histories that their sessions go through."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from graphcert.generate import optimizers
from graphcert.generate.networks import CLASSES, GAIN, LABEL, LOSS, Network, any_precision, network
from graphcert.interface import names
from graphcert.interface.cases import Checkpoint, Event, Reload, Run, TrainingCase, Update
from graphcert.interface.optimizer import Optimizer
from graphcert.interface.program import Observe, Program
from graphcert.ops.graph import Graph
from graphcert.tensors.draw import Draw
from graphcert.tensors.values import ordinary


def bare_program(net: Network, optimizer: Optimizer, **options: Any) -> Program:
    """Make a program that observes only the loss and any masks, so the compiler is free to fuse the whole step."""
    observe = dict.fromkeys((LOSS, *net.masks), Observe())
    return Program(net.model, loss=LOSS, weights=net.weights, optimizer=optimizer, observe=observe, **options)


def watched_program(net: Network, optimizer: Optimizer, **options: Any) -> Program:
    """Make a program that observes everything that lockstep judging needs for tight bounds."""
    program = bare_program(net, optimizer, **options)
    watched = [*program.observe, *program.state(), names.SCALE_IN_USE, *map(names.gradient, net.weights)]
    if net.is_half:
        watched += [*net.activations, *map(names.gradient, net.activations)]
    return replace(program, observe=dict.fromkeys(watched, Observe()))


def inference_program(net: Network, **options: Any) -> Program:
    outputs = [value.name for value in net.model.graph.output]
    return Program(net.model, observe=dict.fromkeys((*outputs, *net.masks), Observe()), **options)


def batches(rng: Generator, program: Program, gain: float = 1.0, exact: bool = False) -> Run:
    """Draw a run with fresh inputs for each micro-batch, since a constant gradient hides lost state."""
    inputs = {}
    for name, tensor_type in Graph.from_model(program.model).inputs.items():
        shape = (program.steps, program.accumulation, program.replicas, *tensor_type.zeros().shape)
        if name == GAIN:
            inputs[name] = np.full(shape, gain, tensor_type.type.dtype)
        elif name == LABEL:
            inputs[name] = rng.integers(CLASSES, size=shape).astype(tensor_type.type.dtype)
        else:
            inputs[name] = ordinary(rng, tensor_type.type, shape, exact)
    return Run(inputs)


def history(
    draw: Draw,
    program: Program,
    runs: int,
    between: Sequence[str] = ("nothing", "checkpoint"),
    gain: float = 1.0,
    exact: bool = False,
) -> list[Event]:
    """Draw runs, with one of the `between` events after each but the last, and a checkpoint at the end.

    Those events are `nothing`, `checkpoint`, `reload`, `resize` (a reload with other steps a run) and `update`.
    """
    rng = draw.rng()
    events: list[Event] = [batches(rng, program, gain, exact)]
    for _ in range(runs - 1):
        kind = draw.choice(between)
        if kind == "checkpoint":
            events.append(Checkpoint())
        elif kind == "reload":
            events.append(Reload())
        elif kind == "resize":
            program = replace(program, steps=draw.integer(1, 3))
            events.append(Reload(program.steps))
        elif kind == "update" and program.optimizer:
            update = optimizers.updated(draw, program.optimizer, with_scale=program.scaling is None)
            program = replace(program, optimizer=update)
            events.append(Update(update))
        events.append(batches(rng, program, gain, exact))
    return [*events, Checkpoint()]


def also_observing(program: Program, tensors: Iterable[str], how: Observe | None = None) -> Program:
    return replace(program, observe={**program.observe, **dict.fromkeys(tensors, how or Observe())})


def split(draw: Draw, net: Network, stages: int | None = None) -> dict[str, Any]:
    """Draw options that cut the nodes into stages, on devices that may repeat, with micro-batches to fill them."""
    nodes = net.model.graph.node
    count = min(stages or draw.choice((2, 2, 3)), len(nodes))
    # Cuts fall among the layers, since a stage that holds only a part of the loss keeps nothing for later.
    last_layer = max(index for index, node in enumerate(nodes) if node.output[0] in net.activations)
    cuts = sorted(draw.shuffled(range(1, max(last_layer + 2, count)))[: count - 1])
    return {
        "stages": {node.name: sum(index >= cut for cut in cuts) for index, node in enumerate(nodes)},
        "devices": draw.choice((list(range(count)), [stage % 2 for stage in range(count)], [1] * count)),
        "accumulation": 2 * count - 1 + draw.integer(0, 1),
    }


def step_options(draw: Draw) -> dict[str, Any]:
    accumulation = draw.choice((1, 1, 2, 3))
    return {"steps": draw.integer(1, 3), "accumulation": accumulation, "reduction": draw.choice(("sum", "mean"))}


def training_case(draw: Draw, precision: str | None = None, algorithm: str | None = None) -> TrainingCase:
    """Draw any network and optimizer, and a few runs with checkpoints, reloads and updates between them."""
    net = network(draw, precision or any_precision(draw))
    optimizer = optimizers.optimizer(draw, algorithm, draw.subset(net.weights, 0.2))
    program = watched_program(net, optimizer, **step_options(draw))
    return TrainingCase(
        program, history(draw, program, draw.integer(2, 3), ("nothing", "checkpoint", "reload", "update"))
    )
