"""Cases for the `runtime` family: plain layers with several runs, and the models that are compiled beside them."""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import TypeVar

import numpy as np
from onnx import GraphProto, TensorProto, helper, numpy_helper

from graphcert.generate.architectures import ARCHITECTURES, FORMS
from graphcert.generate.architectures.layers import Layers
from graphcert.generate.compositions import idiom, valid_graph
from graphcert.generate.idioms import IDIOMS
from graphcert.generate.validation import ValidGraph
from graphcert.generate.wrapping import BODIES, FUNCTIONS, Wrapper, wrapped
from graphcert.interface.errors import InvalidGraph
from graphcert.ops.builder import Tensor
from graphcert.ops.graph import TensorType
from graphcert.ops.registry import OPERATORS
from graphcert.oracle.case_bounds import case_of
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32
from graphcert.testing import GraphCase
from graphcert_conformance.cases import graph as graphs
from graphcert_conformance.cases import op as single_nodes

T = TypeVar("T", int, str)
CHANGES = ("all", "one", "attribute", "constant-node", "body")
IN_PLACE = ("ScatterND", "ScatterElements", "Add", "Mul")
SAVED_KINDS = ("idiom", "body", "network", "reshaped", "alive")
_RUNS, _MANY_RUNS = 4, 70


def _static_layers(draw: Draw) -> Layers:
    """Return float32 layers in the draw's own opset, which write their shapes as constants."""
    g = Layers(draw, FLOAT32)
    g.builder.opset, g.is_dynamic = draw.opset, False
    return g


def _layers(draw: Draw, activation: str = "Relu", **attributes: float) -> ValidGraph:
    """Draw a few layers that every compiler has, so that only the runtime is on trial. Their lengths are free."""
    g = _static_layers(draw)
    width = g.width()

    def dense(x: Tensor) -> Tensor:
        return x @ g.kernel((x.shape[-1], width), 1) + g.parameter(width)

    if draw.boolean():
        x = g.conv(g.data(1, 8, 4, 6), width).op(activation, **attributes)
        return valid_graph([g.conv(x + g.data(1, width, 4, 6), g.width(), 1), x.reduce("ReduceMax", [2])])
    x = dense(g.data(4, 6, g.width())).op(activation, **attributes)
    return valid_graph([dense(x + g.data(4, 6, width)), x.transpose(1, 0, 2)])


def _run_again(draw: Draw, case: GraphCase, times: int = 2) -> GraphCase:
    rng, inputs = draw.rng(), case.inputs.items()
    return replace(
        case, later=[{name: rng.permutation(x.ravel()).reshape(x.shape) for name, x in inputs} for _ in range(times)]
    )


def several_runs(draw: Draw) -> GraphCase:
    return _run_again(draw, _layers(draw).case)


def long_kept(draw: Draw) -> Iterator[GraphCase]:
    """Yield more runs than a ring of buffers holds, and a model that returns an input, which the caller lets go of."""
    yield _run_again(draw, _layers(draw).case, _MANY_RUNS)
    case = several_runs(draw)
    case.model.graph.output.append(case.model.graph.input[0])
    yield GraphCase(case.model, case.inputs, case.later)


def worth_caching(draw: Draw, change: str) -> GraphCase:
    """Draw a model with numbers in the place that is to change, which the key of a cache may leave out."""
    graph = _layers(draw, "LeakyRelu", alpha=0.25) if change == "attribute" else _layers(draw)
    if change == "body":
        return wrapped(graph, [Wrapper("then", has_constants=True, is_fed=draw.boolean())]).case
    model = deepcopy(graph.case.model)
    while change == "constant-node" and model.graph.initializer:
        weight = model.graph.initializer.pop()
        model.graph.node.insert(0, helper.make_node("Constant", [], [weight.name], value=weight))
    return GraphCase(model, graph.case.inputs)


def on_a_constant(draw: Draw, op: str) -> GraphCase:
    """Draw a node whose first operand is constant, and whose others change from run to run."""
    case = single_nodes.node(draw, OPERATORS[op], FLOAT32)
    model, name = case.model, case.model.graph.node[-1].input[0]
    if name not in case.inputs:
        return case
    runs = [run for run in case.runs if all(x.shape == case.inputs[key].shape for key, x in run.items())]
    model.graph.input.remove(next(each for each in model.graph.input if each.name == name))
    model.graph.initializer.append(numpy_helper.from_array(case.inputs[name], name))
    first, *later = ({key: x for key, x in run.items() if key != name} for run in runs)
    return GraphCase(model, first, later)


def other_shapes(draw: Draw, changing: str) -> GraphCase:
    return _with_equal_products(draw) if changing == "both" else _with_two_batches(draw)


def _with_two_batches(draw: Draw) -> GraphCase:
    """Draw a model whose two inputs each have an open first axis, and runs in which either or both change."""
    g, rng = _static_layers(draw), draw.rng()
    width = g.width()
    first, second, weights = g.data(6, width), g.data(6, width), g.kernel((width, 4), 1)
    layers = valid_graph([(first @ weights).op("Concat", second.op("Relu") @ weights, axis=0)])
    inputs = {name: TensorType(FLOAT32, (f"rows_{name}", width)) for name in layers.graph.inputs}
    graph = replace(
        layers.graph, inputs=inputs, outputs=dict.fromkeys(layers.graph.outputs, TensorType(FLOAT32, (None, 4)))
    )
    start, *later = (
        {name: rng.permutation(x)[:rows] for (name, x), rows in zip(layers.case.inputs.items(), lengths, strict=True)}
        for lengths in ((2, 3), (2, 5), (5, 2), (6, 2), (1, 1), (2, 3))
    )
    return GraphCase(graph.to_model(), start, later)


def _with_equal_products(draw: Draw) -> GraphCase:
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
    if kind == "alive":
        return several_runs(draw)
    if kind == "reshaped":
        return _with_two_batches(draw)
    if kind == "network":
        return graphs.network(draw, draw.choice(list(ARCHITECTURES)), draw.choice(FORMS[:2]))

    def attempt(seeded: Draw) -> ValidGraph | None:
        graph = idiom(seeded, seeded.choice([x for x in IDIOMS if "quantiz" not in x]), 0)
        try:
            wrapper = Wrapper.drawn(seeded, seeded.choice((*BODIES, *FUNCTIONS)))
            return wrapped(graph, [wrapper]) if graph and kind == "body" else graph
        except InvalidGraph:
            return None

    return graphs.first_found(draw, attempt)


def _weights(graph: GraphProto) -> Iterator[TensorProto]:
    """Yield the float32 matrices and kernels among a graph's initializers, in its Constant nodes and in its bodies."""
    attributes = [each for node in graph.node for each in node.attribute]
    tensors = (*graph.initializer, *(each.t for each in attributes))
    yield from (x for x in tensors if x.data_type == FLOAT32.code and len(x.dims) > 1 and all(x.dims))
    yield from (weight for each in attributes if each.HasField("g") for weight in _weights(each.g))


def changed(case: GraphCase, change: str) -> GraphCase | None:
    """Return the same graph with other numbers, or None if it has none in the place that `change` names.

    That is each float `attribute`, `one` element of the largest weight, the weights in a `body`, or else all weights.
    """
    model = deepcopy(case.model)
    bodies = [each.g for node in model.graph.node for each in node.attribute if each.HasField("g")]
    scopes = {"attribute": [], "body": bodies}.get(change, [model.graph])
    weights = sorted((x for graph in scopes for x in _weights(graph)), key=lambda each: math.prod(each.dims))
    for weight in weights[-1:] if change == "one" else weights:
        x = numpy_helper.to_array(weight)
        steps = (change != "one") | (np.arange(x.size) == x.size * 2 // 3)
        weight.CopyFrom(numpy_helper.from_array(x + steps.reshape(x.shape), weight.name))
    for attribute in (each for node in model.graph.node for each in node.attribute):
        if change == "attribute" and attribute.HasField("f"):
            attribute.f /= 2
    return None if model == case.model else GraphCase(model, case.inputs)
