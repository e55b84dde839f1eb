"""Records for operators that an ONNX function defines: ONNX's own, and those of plugins."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import compress
from typing import Any

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, defs

from graphcert.interface.custom import CustomOperator
from graphcert.interface.errors import CannotJudge, InvalidGraph, SetupError, Unsupported, one_line
from graphcert.interface.registry import Registry
from graphcert.ops.builder import Tensor
from graphcert.ops.composite import composite
from graphcert.ops.functions import as_called, inlined
from graphcert.ops.graph import ANY_TENSOR, Graph, Node, TensorType, declared, read_node, versions_of
from graphcert.ops.operator import Operator
from graphcert.ops.registry import register
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors.types import type_named

Types = Sequence[TypeProto | None]
_installed: set[str] = set()


def by_function(name: str, body: Callable[[Node, NodeProto, Types], FunctionProto], **others: Any) -> Operator:
    def expand(node: Node, *tensors: Tensor | None) -> tuple[Tensor, ...]:
        proto = node.add_to(GraphProto())
        types = [declared("", TensorType.of(x.example)).type if x else None for x in tensors[: len(node.operands)]]
        function = as_called(body(node, proto, types), proto.attribute)
        if any(node.operands[len(function.input) :]) or any(node.outputs[len(function.output) :]):
            raise CannotJudge(f"the body of {node.op} has fewer inputs or outputs than this node")
        versions = {"": node.opset} | versions_of(function.opset_import)
        outputs = dict.fromkeys(filter(None, compress(function.output, node.outputs)), ANY_TENSOR)
        graph = Graph({}, {}, tuple(read_node(each, versions) for each in function.node), outputs).pruned()
        scope = dict.fromkeys(function.input) | dict(zip(function.input, tensors, strict=False))
        builder = next(filter(None, tensors)).builder
        results = dict(zip(outputs, builder.inline(graph, scope | captured(node, tensors)), strict=True))
        stand_in = next(iter(results.values()))  # for the outputs that are left out
        return tuple(results.get(each, stand_in) for each in function.output[: len(node.outputs)])

    return composite(name, expand, rounds=False, **others).having(Trait.HAS_BODY)


def captured(node: Node, tensors: Sequence[Tensor | None]) -> dict[str, Tensor | None]:
    """Return the tensors that the node's subgraphs read from outside, by the names that they have there."""
    return dict(zip(node.captures, tensors[len(node.operands) :], strict=True))


def standard_body(node: Node, proto: NodeProto, types: Types) -> FunctionProto:
    """Return the function body that ONNX's schema gives for this node."""
    schema: Any = defs.get_schema(proto.op_type, node.domain_version if node.domain else node.opset, node.domain)
    if schema.has_context_dependent_function:
        given = [(each or TypeProto()).SerializeToString() for each in types]
        function = FunctionProto.FromString(schema.get_context_dependent_function(proto.SerializeToString(), given))
    else:
        function = schema.function_body
    if not function.node:
        raise InvalidGraph(f"ONNX gives this {node.op} no body")
    function.attribute_proto.extend(
        each.default_value for each in schema.attributes.values() if each.default_value.name
    )
    return function


def install(operators: Sequence[CustomOperator]) -> None:
    for custom in operators:
        name = f"{custom.domain}.{custom.name}"
        if name not in _installed:
            try:
                register([_record(name, custom)])
            except (ValueError, KeyError, TypeError) as error:
                raise SetupError(f"operator {name} cannot be registered: {one_line(error)}") from error
            _installed.add(name)


@cache
def load_plugins() -> None:
    """Install the operators of plugins, for callers that have no registry of their own."""
    install(Registry().operators())


def read_model(model: ModelProto) -> Graph:
    """Read a model as a graph with its functions inlined. Load the plugins' operators if it imports other domains."""
    if len(model.opset_import) > 1 or any(each.domain for each in model.opset_import):
        load_plugins()
    return Graph.from_model(inlined(model))


def _record(name: str, custom: CustomOperator) -> Operator:
    own_types = [type_named(each) for each in custom.dtypes] if custom.examples else []
    draw = partial(_draw, custom)
    return by_function(name, partial(_body, custom), draw=draw, subject=Subject(position=None), own_types=own_types)


def _body(custom: CustomOperator, node: Node, proto: NodeProto, types: Types) -> FunctionProto:
    if node.domain_version != custom.version:
        raise CannotJudge(f"there is no rule for {node.op} in version {node.domain_version} of its domain")
    try:
        function = custom.body(proto, types) if callable(custom.body) else custom.body
    except Unsupported as gap:
        raise CannotJudge(f"there is no rule for this {node.op}: {gap}") from gap
    except ValueError as objection:
        raise InvalidGraph(f"{node.op} is invalid: {objection}") from objection
    known = {*function.attribute, *(each.name for each in function.attribute_proto)}
    if not callable(custom.body) and (unknown := node.attributes.keys() - known):
        raise CannotJudge(f"there is no rule for {node.op} with {min(unknown)}")
    return function


def _draw(custom: CustomOperator, site: Site) -> list[Tensor]:
    assert custom.examples
    proto, arrays = custom.examples(site.rng(), site.x.type.dtype)
    first = min(set(range(len(arrays) + 1)) - set(custom.constants))  # which is always fed
    given = [
        None
        if array is None
        else site.place(array, at not in custom.constants and (at == first or site.draw.boolean()))
        for at, array in enumerate(arrays)
    ]
    inputs = tuple(x.name if x else "" for x in given)
    outputs = tuple(name and site.builder.fresh_name() for name in proto.output)
    node = read_node(proto, {"": site.opset})
    return site.builder.add(replace(node, op=site.op, inputs=inputs, outputs=outputs, domain_version=custom.version))
