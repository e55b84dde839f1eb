"""Cases for the `runtime` family: plain layers with several runs, and the models that are compiled beside them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TypeVar

import numpy as np

from graphcert.generate.architectures import ARCHITECTURES, FORMS
from graphcert.generate.architectures.layers import Layers
from graphcert.generate.compositions import idiom, valid_graph
from graphcert.generate.idioms import IDIOMS
from graphcert.generate.validation import ValidGraph
from graphcert.generate.wrapping import BODIES, FUNCTIONS, Wrapper, wrapped
from graphcert.interface.arrays import Array, initializers, with_initializers
from graphcert.interface.errors import InvalidGraph
from graphcert.ops.builder import Tensor
from graphcert.ops.graph import TensorType
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.oracle.case_bounds import case_of
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32
from graphcert.testing import GraphCase
from graphcert_conformance.cases import graph as graphs

T = TypeVar("T", int, str)
_RUNS = 4


def _layers(draw: Draw) -> ValidGraph:
    """Draw a few layers that every compiler has, so that only the runtime is on trial. Their lengths are free."""
    g = Layers(draw, FLOAT32)
    g.builder.opset, g.is_dynamic, width = draw.opset, False, g.width()

    def dense(x: Tensor) -> Tensor:
        return x @ g.kernel((x.shape[-1], width), 1) + g.parameter(width)

    if draw.boolean():
        x = g.conv(g.data(1, 8, 4, 6), width).op("Relu")
        return valid_graph([g.conv(x + g.data(1, width, 4, 6), g.width(), 1), x.reduce("ReduceMax", [2])])
    x = dense(g.data(4, 6, g.width())).op("Relu")
    return valid_graph([dense(x + g.data(4, 6, width)), x.transpose(1, 0, 2)])


def several_runs(draw: Draw, *parameters: str) -> GraphCase:
    case, rng = _layers(draw).case, draw.rng()
    later = [{name: rng.permutation(x.ravel()).reshape(x.shape) for name, x in case.inputs.items()} for _ in range(2)]
    return replace(case, later=later)


def returning_an_input(draw: Draw) -> Iterator[GraphCase]:
    """Yield a model with an input among its outputs, whose array the caller does not keep."""
    case = several_runs(draw)
    case.model.graph.output.append(case.model.graph.input[0])
    yield GraphCase(case.model, case.inputs, case.later)


def other_shapes(draw: Draw) -> GraphCase:
    """Draw a model with two symbolic lengths, and runs in which only their product stays the same."""
    layers, rng = _layers(draw), draw.rng()

    def resized(shape: tuple[int, ...], first: T, second: T) -> tuple[int | T, ...]:
        return (*shape[:2], first, second) if len(shape) == 4 else (first, second, shape[2])

    inputs = {name: TensorType(FLOAT32, resized(x.shape, "a", "b")) for name, x in layers.case.inputs.items()}
    outputs = {name: TensorType(FLOAT32, (None,) * layers.values[name].ndim) for name in layers.graph.outputs}
    later = [
        {
            name: rng.permutation(x.ravel()).reshape(resized(x.shape, a, 24 // a))
            for name, x in layers.case.inputs.items()
        }
        for a in (6, *draw.shuffled((4, 2, 3, 8, 12, 1, 24))[:_RUNS])
    ]
    return replace(case_of(replace(layers.graph, inputs=inputs, outputs=outputs), layers.case.inputs), later=later)


def small_changes(draw: Draw) -> GraphCase:
    """Draw runs that each differ from the one before in one element of one input: at an end, or anywhere."""
    case = _layers(draw).case
    runs = [case.inputs]
    for turn in range(2 * _RUNS):
        name = list(case.inputs)[turn % len(case.inputs)]
        changed = runs[-1][name].copy()
        changed.flat[draw.choice((0, -1, *[draw.integer(0, changed.size - 1)] * 3))] += 8
        runs.append({**runs[-1], name: changed})
    return replace(case, later=runs[1:])


def worth_saving(draw: Draw, kind: str) -> GraphCase:
    """Draw a graph that a compiler changes much, or that has more than one scope."""
    if kind == "network":
        return graphs.network(draw, draw.choice(list(ARCHITECTURES)), draw.choice(FORMS[:2]))

    def attempt(seeded: Draw) -> ValidGraph | None:
        graph = idiom(seeded, seeded.choice([x for x in IDIOMS if "uantiz" not in x]), 0)
        try:
            wrapper = Wrapper.drawn(seeded, seeded.choice((*BODIES, *FUNCTIONS)))
            return wrapped(graph, [wrapper]) if graph and kind == "body" else graph
        except InvalidGraph:
            return None

    return graphs.first_found(draw, attempt)


def with_other_weights(case: GraphCase, extent: str) -> GraphCase | None:
    """Change `all` the weights of a case, or `one` element inside the largest, if it has any."""
    nodes = case.model.graph.node
    read = {name for node in nodes if has_trait(node.op_type, Trait.SUMS_PRODUCTS) for name in node.input}
    weights = {
        name: x for name, x in initializers(case.model).items() if name in read and x.dtype.kind == "f" and x.size
    }

    def changed(x: Array) -> Array:
        return np.asarray(x + ((extent == "all") | (np.arange(x.size) == x.size * 2 // 3)).reshape(x.shape), x.dtype)

    chosen = list(weights) if extent == "all" else sorted(weights, key=lambda name: weights[name].size)[-1:]
    others = initializers(case.model) | {name: changed(weights[name]) for name in chosen}
    return GraphCase(with_initializers(case.model, others), case.inputs) if chosen else None
