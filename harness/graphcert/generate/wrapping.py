"""Putting any graph inside a branch, a loop or a function, where it computes the same."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import AttributeProto, FunctionProto, ModelProto, NodeProto, helper

from graphcert.generate.validation import ValidGraph, has_fixed_shapes, validated
from graphcert.interface.arrays import Array
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import InvalidGraph
from graphcert.ops.graph import Graph, Node, TensorType
from graphcert.ops.validity import require_valid_model
from graphcert.oracle.judge import random_results
from graphcert.tensors.draw import Draw

BODIES = ("then", "else", "loop", "scan")
FUNCTIONS = ("function", "nested-function")
_DOMAIN = "local"
_DEFAULTS_IR = 9  # in which a function's attributes may have defaults


@dataclass(frozen=True)
class Wrapper:
    """A body or function around a graph. The first `skips` nodes stay outside, and the body reads their results."""

    kind: str
    has_constants: bool = False
    is_fed: bool = False  # its condition or trip count; in a function, whether a call gives the attributes
    skips: int = 0

    @classmethod
    def drawn(cls, draw: Draw, kind: str) -> "Wrapper":
        return cls(kind, draw.boolean(), draw.boolean(), draw.choice((0, 0, 1, 2)))


@dataclass(frozen=True)
class Wrapped:
    """The origin of a wrapped case, from which the reducer can edit the graph inside like a plain one."""

    inner: ValidGraph
    wrappers: Sequence[Wrapper]


def wrapped(inner: ValidGraph, wrappers: Sequence[Wrapper]) -> ValidGraph:
    """Wrap the graph, innermost wrapper first, or raise `InvalidGraph`. Only the last wrapper may be a function."""
    if not has_fixed_shapes(inner.graph.inputs, inner.values) or random_results(inner.graph):
        raise InvalidGraph("only a graph with fixed shapes and no draws computes the same in a body")
    whole = inner
    for depth, wrapper in enumerate(each for each in wrappers if each.kind in BODIES):
        whole = _in_body(whole, wrapper, f"w{depth}_")
    model = _in_function(whole.graph, wrappers[-1]) if wrappers[-1].kind in FUNCTIONS else whole.case.model
    return replace(whole, case=GraphCase(model, whole.case.inputs, origin=Wrapped(inner, wrappers)))


def _in_body(whole: ValidGraph, wrapper: Wrapper, prefix: str) -> ValidGraph:
    graph, values = whole.graph, dict(whole.values)
    border = min(wrapper.skips, len(graph.nodes) - 1)
    outside, inside = graph.nodes[:border], graph.nodes[border:]
    made = [name for node in inside for name in node.outputs if name]
    results, names = [name for name in made if name in graph.outputs], {name: prefix + name for name in made}
    kept = {name for node in outside for name in node.inputs}
    own = {name: x for name, x in graph.constants.items() if wrapper.has_constants and name not in kept}
    inputs, constants = dict(graph.inputs), {name: x for name, x in graph.constants.items() if name not in own}
    if not results or any(TensorType.of(values[name]).type.nesting for name in results):
        raise InvalidGraph("the body would return no tensors")

    def given(name: str, array: Array, is_fed: bool = wrapper.is_fed) -> str:
        values[prefix + name] = array
        if is_fed:
            inputs[prefix + name] = TensorType.of(array)
        else:
            constants[prefix + name] = array
        return prefix + name

    def taken(**examples: Array) -> dict[str, TensorType]:
        return {prefix + name: TensorType.of(x) for name, x in examples.items()}

    def copy(source: str, name: str) -> Node:
        return Node("Identity", (source,), (prefix + name,), opset=graph.opset)

    types = {names[name]: graph.outputs[name] for name in results}
    body = Graph({}, own, tuple(node.renamed(names) for node in inside), types, graph.opset)
    blanks = [given(f"blank{at}", np.ones_like(values[name]), False) for at, name in enumerate(results)]
    if wrapper.kind == "loop":
        start = taken(trip=np.array(0), on=np.array(True), **{f"old{at}": values[x] for at, x in enumerate(results)})
        body = replace(
            body, inputs=start, nodes=(*body.nodes, copy(prefix + "on", "go")), outputs=taken(go=np.array(True)) | types
        )
        node = Node("Loop", (given("trips", np.array(2)), given("runs", np.array(True)), *blanks), (), {"body": body})
    elif wrapper.kind == "scan":
        first = next(iter(graph.inputs), "") or given("unused", np.zeros(1, np.float32))
        nodes = tuple(node.renamed({first: prefix + "row"}) for node in body.nodes)
        body = replace(body, inputs=taken(row=values[first]), nodes=nodes)
        rows = given("rows", np.stack([values[first]] * 2), True)
        node = Node("Scan", (rows,), (), {"body": body, "num_scan_inputs": 1})
    else:
        copies = tuple(copy(blank, f"other{at}") for at, blank in enumerate(blanks))
        other = Graph(
            {}, {}, copies, dict(zip((each.outputs[0] for each in copies), types.values(), strict=True)), graph.opset
        )
        branches = {"then_branch": other, "else_branch": other, f"{wrapper.kind}_branch": body}
        node = Node("If", (given("condition", np.array(wrapper.kind == "then")),), (), branches)
    node = replace(node, outputs=tuple(results), opset=graph.opset).capturing()
    return validated(replace(graph, inputs=inputs, constants=constants, nodes=(*outside, node)), values)


def _in_function(graph: Graph, wrapper: Wrapper) -> ModelProto:
    """Put the graph in a function. Its nodes refer to the function's attributes, given by a call or as defaults."""
    own = graph.constants if wrapper.has_constants else {}
    literals = tuple(Node("Constant", (), (name,), {"value": x}, graph.opset) for name, x in own.items())
    outer = replace(
        graph, nodes=(*literals, *graph.nodes), constants={k: x for k, x in graph.constants.items() if k not in own}
    )
    model, operands = outer.to_model(), [*outer.inputs, *outer.constants]
    model.ir_version = max(model.ir_version, _DEFAULTS_IR)
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    values = _referring(model.graph.node[len(literals) :])
    outermost = FUNCTIONS.index(wrapper.kind)
    for depth in range(outermost + 1):
        function = FunctionProto(name=f"F{depth}", domain=_DOMAIN, input=operands, output=outer.outputs)
        function.node.extend(model.graph.node)
        function.opset_import.extend(model.opset_import)
        call = NodeProto(op_type=function.name, domain=_DOMAIN, input=operands, output=outer.outputs)
        if wrapper.is_fed or depth < outermost:
            function.attribute.extend(each.name for each in values)
            call.attribute.extend(values)
        else:
            function.attribute_proto.extend(values)
        model.functions.append(function)
        if depth < outermost:
            values = _referring([call], "outer_")
        del model.graph.node[:]
        model.graph.node.append(call)
    require_valid_model(model)
    return model


def _referring(nodes: Sequence[NodeProto], prefix: str = "") -> list[AttributeProto]:
    """Turn the nodes' attributes into references, and return the values under the names referred to."""
    values: list[AttributeProto] = []
    for attribute in (each for node in nodes for each in node.attribute if not each.HasField("g")):
        value = AttributeProto.FromString(attribute.SerializeToString())
        value.name = f"{prefix}a{len(values)}"
        attribute.CopyFrom(AttributeProto(name=attribute.name, type=attribute.type, ref_attr_name=value.name))
        values.append(value)
    return values
