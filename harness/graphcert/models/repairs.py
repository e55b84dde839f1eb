"""What runtimes forgive in a model, put right so that ONNX's checker and every backend take it.

These are repaired, each with a note, and the backend gets the repaired model:

- A length of -1 or `?` becomes any length.
- An output with no shape, or with one that its nodes cannot give, gets the shape that ONNX infers.
- An input with no shape gets the rank of what is fed. With nothing fed, it gets rows for a MatMul that reads it.
- Nodes are sorted, a graph without a name is named, and a sparse initializer is made dense.

ONNX's checker may object to a node that runtimes take. Such a node is named in a note and not judged, and what follows
it is judged from the backend's own values. If the backend refuses the model too, the status is 2.
SimplifiedLayerNormalization, and STFT on a signal of two axes, have rules all the same.
"""

import math
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter

from onnx import GraphProto, ModelProto, NodeProto, TensorShapeProto, ValueInfoProto, checker, helper, shape_inference

from graphcert.interface.arrays import Arrays, to_dense, to_tensor
from graphcert.models.limits import MOST_ELEMENTS
from graphcert.ops.graph import nested_nodes

_NO_NAMES = ("?", "-1", "None", "unk", "*")  # what exporters write for any length at all


def repair(model: ModelProto) -> Iterator[str]:
    """Fix in place what runtimes forgive in a model, and yield a note on each change."""
    graph = model.graph
    if not graph.name:
        graph.name = "model"
        yield "the graph had no name"
    if _open_lengths(graph):
        yield "a length of -1 or ? was read as any length"
    if _densify(graph):
        yield "its sparse initializers were made dense"
    if _sort(graph):
        yield "its nodes were sorted"
    yield from declare_outputs(model)


def declare_outputs(model: ModelProto) -> Iterator[str]:
    """Give the outputs the shapes that ONNX infers, where they have none or one that cannot be."""
    graph = model.graph
    bare = _without_weights(model)
    del bare.graph.value_info[:]
    for value in _tensors(bare.graph.output):
        value.type.tensor_type.ClearField("shape")
    inferred = shape_inference.infer_shapes(bare).graph
    known = {value.name: value.type.tensor_type for value in (*inferred.value_info, *inferred.output, *inferred.input)}
    for value in _tensors((*graph.output, *graph.value_info)):
        declared, found = value.type.tensor_type, known.get(value.name)
        if not (found and found.HasField("shape")):
            continue
        if lacks_shape(value):
            if value in graph.output:
                yield f"{value.name} had no shape"
            declared.shape.CopyFrom(found.shape)
        elif not _agree(declared.shape, found.shape):
            yield f"{value.name} had a stale shape"
            declared.shape.CopyFrom(found.shape)


def declare_inputs(model: ModelProto, given: Arrays) -> Iterator[str]:
    """Give each fed input a rank if it has no shape, and remove its initializer. Yield a note on each change."""
    graph = model.graph
    for value in graph.input:
        if value.name in given and lacks_shape(value):
            value.type.tensor_type.shape.CopyFrom(TensorShapeProto(dim=[{}] * given[value.name].ndim))
            yield f"{value.name} had no shape"
    for tensor in [tensor for tensor in graph.initializer if tensor.name in given]:
        yield f"{tensor.name} is fed in place of its initializer"
        graph.initializer.remove(tensor)
    yield from declare_outputs(model)


def lacks_shape(value: ValueInfoProto) -> bool:
    return value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape")


def _tensors(values: Iterable[ValueInfoProto]) -> list[ValueInfoProto]:
    return [value for value in values if value.type.HasField("tensor_type")]


def _without_weights(model: ModelProto) -> ModelProto:
    """Copy the model without its large constants, which inference does not need and would copy several times."""
    graph = model.graph
    bare = ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    bare.graph.CopyFrom(GraphProto(name=graph.name, node=graph.node, input=graph.input, output=graph.output))
    inputs = {value.name for value in graph.input}
    for tensor in graph.initializer:
        if math.prod(tensor.dims) <= 1024:
            bare.graph.initializer.append(tensor)
        elif tensor.name not in inputs:
            bare.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return bare


def _agree(first: TensorShapeProto, second: TensorShapeProto) -> bool:
    return len(first.dim) == len(second.dim) and all(
        a.dim_value == b.dim_value
        for a, b in zip(first.dim, second.dim, strict=True)
        if a.HasField("dim_value") and b.HasField("dim_value")
    )


def _open_lengths(graph: GraphProto) -> bool:
    values = _tensors((*graph.input, *graph.output, *graph.value_info))
    dims = [dim for value in values for dim in value.type.tensor_type.shape.dim]
    unnamed = [dim for dim in dims if dim.dim_value < 0 or dim.dim_param in _NO_NAMES]
    for dim in unnamed:
        dim.ClearField("value")
    return bool(unnamed)


def _densify(graph: GraphProto) -> bool:
    sparse = list(graph.sparse_initializer)
    if sum(math.prod(each.dims) for each in sparse) > MOST_ELEMENTS:
        raise ValueError(f"its sparse initializers stand for more than {MOST_ELEMENTS:,} elements")
    for each in sparse:
        checker.check_sparse_tensor(each)
        graph.initializer.append(to_tensor(to_dense(each), each.values.name))
    del graph.sparse_initializer[:]
    return bool(sparse)


def _reads(node: NodeProto) -> list[str]:
    return [name for each in nested_nodes([node]) for name in each.input]


def _sort(graph: GraphProto) -> bool:
    makers = {name: position for position, node in enumerate(graph.node) for name in node.output if name}
    needs = {at: {makers[name] for name in _reads(node) if name in makers} - {at} for at, node in enumerate(graph.node)}
    if all(earlier < position for position, each in needs.items() for earlier in each):
        return False
    try:
        ordered = GraphProto(node=[graph.node[position] for position in TopologicalSorter(needs).static_order()])
    except CycleError:
        return False  # ONNX's checker names the node
    del graph.node[:]
    graph.node.extend(ordered.node)
    return True
