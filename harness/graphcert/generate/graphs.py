"""Turning a builder's tensors into cases."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from onnx import ModelProto

from graphcert.interface.arrays import Array
from graphcert.interface.cases import GraphCase
from graphcert.ops.builder import Builder, Tensor
from graphcert.oracle.bounds import ANY_NUMERICS, Bounder, points
from graphcert.tensors.draw import Draw


def operand(builder: Builder, name: str, values: Array, constant: bool) -> Tensor:
    """Add a constant, which goes through the compiler's folding, or an input, which goes through its kernels."""
    return builder.constant(values, name) if constant else builder.input(name, values)


def graph_case(*outputs: Tensor) -> GraphCase:
    """Return the graph that computes these tensors, fed with the examples of its inputs."""
    builder = outputs[0].builder
    graph = builder.graph(outputs)
    return GraphCase(graph.to_model(), {name: builder.inputs[name] for name in graph.inputs})


def named_model(outputs: Iterable[Tensor], builder: Builder) -> ModelProto:
    """Return a model in which each node has a name of its own, as stages and provenance need."""
    graph = builder.graph(outputs)
    nodes = tuple(replace(node, name=f"{node.op}_{index}") for index, node in enumerate(graph.nodes))
    return replace(graph, nodes=nodes).to_model("program")


def defined_for(function: Callable[[Tensor], Tensor], pool: Array, draw: Draw) -> Array:
    """Return the values of a pool for which ONNX defines an elementwise function."""
    builder = Builder(draw.opset)
    result = function(builder.input("x", pool))
    bounds = Bounder(ANY_NUMERICS).graph(builder.graph([result]), points({"x": pool}))
    return np.asarray(pool[~bounds[result.name].undefined])
