"""Simpler variants of a plain graph and its inputs."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import onnx

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Signature

# What a variant may run into when its shapes or types no longer fit together.
INVALID = (
    *(CannotJudge, IndexError, KeyError, ValueError),
    *(onnx.checker.ValidationError, onnx.shape_inference.InferenceError),
)


def size_of(case: GraphCase) -> tuple[int, ...]:
    graph = case.model.graph
    elements = sum(array.size for array in case.inputs.values()) + sum(int(np.prod(t.dims)) for t in graph.initializer)
    return len(graph.node), len(graph.output), elements


def variants(case: GraphCase) -> Iterator[GraphCase]:
    try:
        graph = Graph.from_model(case.model)
        values = Evaluator().tensors(graph, case.inputs)
    except INVALID:
        return
    for changed, inputs in (*_fewer_nodes(graph, values), *_fewer_elements(graph, values)):
        try:
            yield _rebuilt(changed, inputs)
        except INVALID:
            continue


def _rebuilt(graph: Graph, values: Arrays) -> GraphCase:
    graph = graph.pruned()
    if not set(graph.outputs) <= {name for node in graph.nodes for name in node.outputs}:
        raise ValueError("every output must come from a node")
    inputs = {name: values[name] for name in graph.inputs}
    results = Evaluator().outputs(graph, inputs)
    signatures = [{name: Signature.of(array) for name, array in side.items()} for side in (inputs, results)]
    model = replace(graph, inputs=signatures[0], outputs=signatures[1]).to_model()
    onnx.checker.check_model(model, full_check=True)
    return GraphCase(model, inputs)


def bypasses(graph: Graph, values: Arrays) -> Iterator[Graph]:
    """The graph with one node taken out, and its users reading an operand of the same type and shape."""
    for node in reversed(graph.nodes):
        result = node.outputs[0]
        for operand in dict.fromkeys(filter(None, node.inputs)):
            if result not in graph.outputs and Signature.of(values[operand]) == Signature.of(values[result]):
                yield replace(graph, nodes=tuple(n.renamed({result: operand}) for n in graph.nodes if n is not node))


def _fewer_nodes(graph: Graph, values: Arrays) -> Iterator[tuple[Graph, Arrays]]:
    made = [name for node in graph.nodes for name in node.outputs if name]
    for name in dict.fromkeys((*graph.outputs, *made)):
        yield replace(graph, outputs={name: Signature.of(values[name])}), values
    for name in graph.outputs if len(graph.outputs) > 2 else ():
        yield replace(graph, outputs={other: each for other, each in graph.outputs.items() if other != name}), values
    for node in reversed(graph.nodes):
        fed = {name: Signature.of(values[name]) for name in node.outputs if name}
        yield (
            replace(graph, nodes=tuple(n for n in graph.nodes if n is not node), inputs={**graph.inputs, **fed}),
            values,
        )
    yield from ((bypassed, values) for bypassed in bypasses(graph, values))


def _fewer_elements(graph: Graph, values: Arrays) -> Iterator[tuple[Graph, Arrays]]:
    """Cut every axis of one length in the same way, so that operands still fit together."""
    given = {name: values[name] for name in (*graph.inputs, *graph.constants)}
    for length in sorted({size for array in given.values() for size in array.shape if size > 1}, reverse=True):
        half = length // 2
        for kept in (slice(half), slice(half, None), slice(length - 1), slice(1, None)):
            shorter = {name: cut(array, length, kept) for name, array in given.items()}
            yield replace(graph, constants={name: shorter[name] for name in graph.constants}), shorter


def cut(array: Array, length: int, kept: slice, first_axis: int = 0) -> Array:
    """With only the `kept` part of each axis that has this length."""
    for axis in range(first_axis, array.ndim):
        if array.shape[axis] == length:
            array = array.take(range(length)[kept], axis)
    return array
