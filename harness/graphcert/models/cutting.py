"""Cutting pieces out of a user's model, and making its inner tensors visible."""

from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np
import onnx
from onnx import ModelProto, helper

from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import nesting_of
from graphcert.interface.errors import CannotJudge
from graphcert.interface.weights import weights_by_array
from graphcert.ops.graph import Graph, Node, TensorType, needed_for
from graphcert.ops.registry import OPERATORS, is_random
from graphcert.tensors.types import type_of

_LARGEST_LITERAL = 2**16
_GUESSED_SIZE = 2**18


def label(node: Node) -> str:
    return f"{node.op} {node.name!r}" if node.name else f"the {node.op} that makes {node.outputs[0]!r}"


def observing(model: ModelProto, names: Iterable[str], values: Arrays) -> ModelProto:
    """Copy the model with these tensors as further outputs. ONNX's inference types those that `values` lacks."""
    copy = deepcopy(model)
    present = {value.name for value in model.graph.output}
    wanted = [name for name in names if name not in present and not (name in values and nesting_of(values[name]))]
    inferred = {}
    if not values.keys() >= set(wanted):
        inferred = {value.name: value for value in onnx.shape_inference.infer_shapes(model).graph.value_info}
    for name in wanted:
        if name in values:
            code = helper.np_dtype_to_tensor_dtype(values[name].dtype)
            copy.graph.output.append(helper.make_tensor_value_info(name, code, [None] * values[name].ndim))
        elif name not in inferred:
            copy.graph.output.add(name=name)
        elif inferred[name].type.tensor_type.elem_type not in (onnx.TensorProto.UNDEFINED, onnx.TensorProto.STRING):
            copy.graph.output.append(inferred[name])
    return copy


def folded(graph: Graph) -> dict[str, Node]:
    """Return the tensors that are computed from constants alone, with their nodes."""
    found: dict[str, Node] = {}
    for node in graph.nodes:
        is_known = node.op in OPERATORS and not is_random(node.op)
        if is_known and all(name in graph.constants or name in found for name in node.inputs if name):
            found |= dict.fromkeys(filter(None, node.outputs), node)
    return found


def with_late_weights(graph: Graph) -> Graph:
    """Move what is computed from constants down to its first use, so that few such tensors are live at once.

    A large Constant node becomes the weight that it is.
    """
    literals = {
        node.outputs[0]: value
        for node in graph.nodes
        if node.op == "Constant"
        and np.size(value := node.get("value")) > _LARGEST_LITERAL
        and node.outputs[0] not in graph.outputs
    }
    nodes = tuple(node for node in graph.nodes if literals.keys().isdisjoint(node.outputs))
    graph = replace(graph, nodes=nodes, constants={**graph.constants, **literals})
    weights, placed = folded(graph), dict[int, Node]()
    order = {id(node): position for position, node in enumerate(graph.nodes)}
    for node in (node for node in graph.nodes if not weights.keys() & set(node.outputs)):
        needed, open_names = dict[int, Node](), list(node.inputs)
        while open_names:
            if (maker := weights.get(open_names.pop())) and id(maker) not in placed and id(maker) not in needed:
                needed[id(maker)] = maker
                open_names += maker.inputs
        placed |= {key: needed[key] for key in sorted(needed, key=order.__getitem__)} | {id(node): node}
    return replace(graph, nodes=tuple((placed | {id(node): node for node in weights.values()}).values()))


def crossing(graph: Graph, borders: Iterable[int]) -> list[str]:
    """List the tensors made before one of these positions and read from it on. Weights are left to be fused."""
    last_read = {name: position for position, node in enumerate(graph.nodes) for name in node.inputs}
    weights, cuts = folded(graph), list(borders)
    return [
        name
        for position, node in enumerate(graph.nodes)
        for name in node.outputs
        if name and name not in weights and any(position < cut <= last_read.get(name, 0) for cut in cuts)
    ]


def piece(graph: Graph, values: Arrays, outputs: Iterable[str], most_nodes: int | None = None) -> GraphCase:
    """Cut out the last nodes that these tensors depend on. What they read comes from `values`, which must have it."""
    results = {name: TensorType.of(values[name]) for name in outputs}
    nodes, _ = needed_for(graph.nodes, results)
    literals = {node.outputs[0] for node in nodes if node.op == "Constant"} - set(results)
    nodes = [node for node in nodes if node.outputs[0] not in literals][-(most_nodes or 0) :]
    made = {name for node in nodes for name in node.outputs}
    read = dict.fromkeys(name for node in nodes for name in node.inputs if name and name not in made)
    constants = {name: values[name] for name in read if name in graph.constants or name in literals}
    fed = {name: values[name] for name in read if name not in constants}
    inputs = {name: graph.inputs.get(name) or TensorType.of(array) for name, array in fed.items()}
    cut = replace(graph, inputs=inputs, constants=constants, nodes=tuple(nodes), outputs=results)
    return GraphCase(cut.to_model(), fed)


def size_of(name: str, values: Arrays) -> int:
    """Return a tensor's number of elements, or a guess at it if we cannot compute the tensor."""
    return values[name].size if name in values else _GUESSED_SIZE


def stretches(graph: Graph, values: Arrays, most: int) -> Iterator[list[Node]]:
    """Split the nodes, in order, into runs whose results have at most `most` elements, or that have one node."""
    nodes, count = list[Node](), 0
    for node in graph.nodes:
        size = sum(size_of(name, values) for name in node.outputs if name)
        if nodes and count + size > most:
            yield nodes
            nodes, count = [], 0
        nodes.append(node)
        count += size
    yield nodes


def stretch_case(graph: Graph, nodes: Sequence[Node], values: Arrays, returned: Iterable[str]) -> GraphCase:
    """Make a case of these nodes that returns these tensors. Shapes and such are constants, as compilers need."""
    made = {name for node in nodes for name in node.outputs}
    if missing := [name for node in nodes for name in node.inputs if name and name not in made and name not in values]:
        raise CannotJudge(f"the value of {missing[0]} is not known")
    read = {name: values[name] for node in nodes for name in node.inputs if name and name not in made}
    constants = {name: x for name, x in read.items() if name in graph.constants or (x.ndim < 2 and x.size <= 8)}
    fed = {name: x for name, x in read.items() if name not in constants}
    inputs = {name: TensorType.of(x) for name, x in fed.items()}
    model = referring_model(Graph(inputs, constants, tuple(nodes), {}, graph.opset))
    return GraphCase(observing(model, returned, values), fed)


def referring_model(graph: Graph) -> ModelProto:
    """Make the model of a graph, in which weights that are mapped from their files stay there."""
    known = weights_by_array()
    model = replace(graph, constants={name: x for name, x in graph.constants.items() if id(x) not in known}).to_model()
    for name, x in ((name, x) for name, x in graph.constants.items() if id(x) in known):
        known[id(x)].refer(model.graph.initializer.add(name=name, data_type=type_of(x).code, dims=x.shape))
    return model
