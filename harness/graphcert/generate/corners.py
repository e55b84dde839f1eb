"""Valid nodes that exporters seldom write, and that the usual draws leave out."""

from collections.abc import Callable
from dataclasses import replace

from graphcert.generate import compositions
from graphcert.generate.graph_generator import GraphGenerator
from graphcert.generate.idioms import IDIOMS
from graphcert.generate.validation import ValidGraph, validated
from graphcert.interface.errors import InvalidGraph
from graphcert.ops import schema
from graphcert.ops.graph import DEFAULT_OPSET, Node
from graphcert.ops.registry import OPERATORS
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32, type_of


def _required(graph: ValidGraph | None) -> ValidGraph:
    if graph is None:
        raise InvalidGraph("there is nothing to edit")
    return graph


def _single(draw: Draw, has_corner: Callable[[str, int], object]) -> ValidGraph:
    opset = min(draw.opset, DEFAULT_OPSET)
    names = [name for name, each in OPERATORS.items() if has_corner(name, opset) and not each.random]
    operator = OPERATORS[draw.choice(names)]
    type_ = FLOAT32 if FLOAT32 in operator.types(opset) else draw.choice(operator.types(opset))
    return _required(compositions.single_node(draw, operator, type_))


def _with_nodes(original: ValidGraph, edit: Callable[[Node], Node]) -> ValidGraph:
    graph = original.graph
    nodes = tuple(map(edit, graph.nodes))
    if all(new is old for new, old in zip(nodes, graph.nodes, strict=True)):
        raise InvalidGraph("no node has this corner")
    made = {name for node in nodes for name in node.outputs}
    outputs = {name: each for name, each in graph.outputs.items() if name in made}
    return validated(replace(graph, nodes=nodes, outputs=outputs), original.values)


def omitted_outputs(draw: Draw) -> ValidGraph:
    """Draw a node in which an optional output has the empty name, though a later output may be there."""

    def edit(node: Node) -> Node:
        optional = [at for at in schema.optional_outputs(node.op, node.opset) if at < len(node.outputs) > 1]
        gone = draw.shuffled(optional)[: draw.integer(1, max(len(node.outputs) - 1, 1))]
        return (
            replace(node, outputs=tuple("" if at in gone else x for at, x in enumerate(node.outputs))) if gone else node
        )

    return _with_nodes(
        _single(draw, lambda op, opset: op != "BatchNormalization" and schema.optional_outputs(op, opset)), edit
    )


def empty_inputs(draw: Draw) -> ValidGraph:
    """Draw a node whose absent inputs at the end are written out, with the empty name."""

    def edit(node: Node) -> Node:
        missing = max(schema.optional_inputs(node.op, node.opset).values(), default=0) + 1 - len(node.inputs)
        return replace(node, inputs=(*node.inputs, *[""] * missing)) if missing > 0 and not node.bodies else node

    return _with_nodes(_single(draw, schema.optional_inputs), edit)


def typed_zero_point(draw: Draw) -> ValidGraph:
    """Draw a quantised pattern in which `output_dtype` repeats the type of each zero point."""
    name = draw.choice([each for each in IDIOMS if "quant" in each])
    original = _required(compositions.idiom(draw, name, misses=0))
    opset = min(draw.opset, DEFAULT_OPSET)

    def edit(node: Node) -> Node:
        if node.op == "QuantizeLinear" and any(node.inputs[2:]):
            code = type_of(original.values[node.inputs[2]]).code
            node = replace(node, attributes={**node.attributes, "output_dtype": code})
        return replace(node, opset=opset)

    edited = _with_nodes(replace(original, graph=replace(original.graph, opset=opset)), edit)
    return _required(edited if any("output_dtype" in node.attributes for node in edited.graph.nodes) else None)


def large_window(draw: Draw) -> ValidGraph:
    """Draw a node whose window is wider than the image, and fits only by padding or by `ceil_mode`."""
    g, op = GraphGenerator(draw, FLOAT32), draw.choice(("MaxPool", "AveragePool", "Conv", "LpPool"))
    x, way = g.fed((1, g.size(), draw.integer(1, 4), draw.integer(1, 4))), draw.integer(0, 2 - (op == "Conv"))
    kernel = [size + draw.integer(1 - at, 2) for at, size in enumerate(x.shape[2:])]
    attributes: dict[str, object] = (
        {"pads": [draw.integer(min(k - 1, 1), min(k - 1, 2)) for k in kernel * 2]},
        {"auto_pad": draw.choice(("SAME_UPPER", "SAME_LOWER"))},
        {"ceil_mode": 1, "strides": [3, 3]},
    )[way]  # type: ignore[assignment]
    operands = [g.weight((2, x.shape[1], *kernel))] if op == "Conv" else []
    if not all(schema.has_attribute(op, g.opset, name) for name in attributes):
        raise InvalidGraph("this opset lacks the attribute")
    return compositions.valid_graph([x.op(op, *operands, kernel_shape=kernel, **attributes)])


CORNERS = {
    "large-window": large_window,
    "typed-zero-point": typed_zero_point,
    "omitted-outputs": omitted_outputs,
    "empty-inputs": empty_inputs,
}


def corner(draw: Draw, name: str) -> ValidGraph | None:
    return compositions.first_fit(lambda: CORNERS[name](draw), 12)
