"""A light form of an ONNX graph, with arrays and Python values in place of protobuf messages."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from onnx import (
    AttributeProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    ValueInfoProto,
    helper,
)

from graphcert.interface.arrays import Array, to_array, to_tensor
from graphcert.interface.containers import Nesting, type_proto
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.tensors.types import UNTYPED, ElementType, type_coded, type_nested, type_of

DEFAULT_OPSET = 21  # the newest that every compiler we know accepts
# Operators of another domain that their runtime has put into the default one.
STRAYS = {"SimplifiedLayerNormalization": "com.microsoft"}
OBJECTION = "ONNX's checker objects: "  # a node whose doc_string starts like this is not judged


class TensorType(NamedTuple):
    """An element type and a shape. A length may be a symbol or unknown. A container has the shape of its tensors."""

    type: ElementType
    shape: tuple[int | str | None, ...] | None

    @classmethod
    def of(cls, array: Array) -> "TensorType":
        type_ = type_of(array)
        return cls(type_, None if type_.nesting else array.shape)

    def with_open_lengths(self) -> "TensorType":
        """Return this type with its rank, if that is known, and with no length known."""
        return TensorType(self.type, self.shape and (None,) * len(self.shape))

    def zeros(self) -> Array:
        shape = [size for size in self.shape or () if isinstance(size, int)]
        if self.shape is None or len(shape) < len(self.shape) or self.type.nesting:
            raise CannotJudge("a program's inputs need fixed shapes")
        return np.zeros(shape, self.type.dtype)


ANY_TENSOR = TensorType(UNTYPED, None)


@dataclass(frozen=True)
class Node:
    """One operator with its attributes, on tensors that go by name.

    An absent optional input or output has the empty name. `origin` names the model's node that this one serves.
    One that `is_read` from a model must suit its opset. Our own formulas use each operator in its newest form.

    An attribute may be a `Graph`. What such subgraphs read from outside comes last in the `inputs`, and `captures` has
    the names by which they read it. An operator outside the default domain is named `domain.OpType`.
    """

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    opset: int = DEFAULT_OPSET
    name: str = ""
    origin: str = ""
    is_read: bool = field(default=False, compare=False)
    captures: tuple[str, ...] = ()
    domain_version: int = 1
    objection: str = ""

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def renamed(self, names: Mapping[str, str]) -> Self:
        inputs, outputs = (tuple(names.get(name, name) for name in side) for side in (self.inputs, self.outputs))
        # By position, since `replace` takes twice as long.
        rest = self.opset, self.name, self.origin, self.is_read, self.captures, self.domain_version, self.objection
        return type(self)(self.op, inputs, outputs, self.attributes, *rest)

    @property
    def operands(self) -> tuple[str, ...]:
        """The inputs that ONNX lists."""
        return self.inputs[: len(self.inputs) - len(self.captures)]

    @property
    def first_given(self) -> str:
        """The first input that is not left out, as a Loop's count of trips may be. Raises `InvalidGraph` if none is."""
        if not any(self.inputs):
            raise InvalidGraph(f"this {self.op} has no operand")
        return next(filter(None, self.inputs))

    @property
    def bodies(self) -> "dict[str, Graph]":
        return {name: value for name, value in self.attributes.items() if isinstance(value, Graph)}

    @property
    def domain(self) -> str:
        return self.op.rpartition(".")[0]

    def capturing(self) -> Self:
        """Return this node with all that its subgraphs read from outside among its inputs."""
        if not (bodies := self.bodies):
            return self
        known = self._outer_names()
        free = tuple(dict.fromkeys(name for body in bodies.values() for name in body.free_names()))
        return replace(self, inputs=(*self.operands, *(known.get(name, name) for name in free)), captures=free)

    def _outer_names(self) -> dict[str, str]:
        return dict(zip(self.captures, self.inputs[len(self.operands) :], strict=True))

    def add_to(self, graph: GraphProto) -> NodeProto:
        domain, _, op = self.op.rpartition(".")
        proto = graph.node.add(op_type=op, input=self.operands, output=self.outputs, name=self.name or None)
        if domain and domain != STRAYS.get(op):
            proto.domain = domain
        if self.objection:
            proto.doc_string = self.objection
        for name, value in sorted(self.attributes.items()):
            empty = isinstance(value, list | tuple) and not value
            if isinstance(value, Graph):
                outer = self._outer_names()
                value = replace(value, nodes=tuple(node.renamed(outer) for node in value.nodes))
                value = value.fill(GraphProto(), name)
            value = to_tensor(value) if isinstance(value, np.ndarray) else value
            proto.attribute.append(helper.make_attribute(name, value, attr_type=AttributeProto.INTS if empty else None))
        return proto


@dataclass(frozen=True)
class Graph:
    """A plain ONNX graph, with its nodes in order."""

    inputs: Mapping[str, TensorType]
    constants: Mapping[str, Array]
    nodes: tuple[Node, ...]
    outputs: Mapping[str, TensorType]
    opset: int = DEFAULT_OPSET

    @classmethod
    def from_model(cls, model: ModelProto) -> Self:
        return cls.from_proto(model.graph, versions_of(model.opset_import))

    @classmethod
    def from_proto(cls, graph: GraphProto, versions: Mapping[str, int], is_inner: bool = False) -> Self:
        """Read a graph from its protobuf message. `versions` has the opset version of each domain."""
        constants = {tensor.name: to_array(tensor) for tensor in graph.initializer}
        return cls(
            {value.name: declared_type(value, is_inner) for value in graph.input if value.name not in constants},
            constants,
            tuple(read_node(node, versions) for node in graph.node),
            {value.name: declared_type(value, is_inner) for value in graph.output},
            versions.get("", DEFAULT_OPSET),
        )

    def to_model(self, name: str = "case") -> ModelProto:
        model = ModelProto.FromString(_header(self.opset))
        self.fill(model.graph, name)
        domains = {node.domain: node.domain_version for node in self.all_nodes() if "." in node.op}
        model.opset_import.extend(helper.make_opsetid(*each) for each in domains.items())
        return model

    def fill(self, graph: GraphProto, name: str) -> GraphProto:
        graph.name = name
        for node in self.nodes:
            node.add_to(graph)
        graph.input.extend([declared(*each) for each in self.inputs.items()])
        graph.output.extend([declared(*each) for each in self.outputs.items()])
        graph.initializer.extend([to_tensor(array, key) for key, array in self.constants.items()])
        return graph

    def all_nodes(self) -> Iterator[Node]:
        """Yield the nodes of this graph and of its subgraphs."""
        for node in self.nodes:
            yield node
            for value in node.attributes.values():
                if isinstance(value, Graph):
                    yield from value.all_nodes()

    def free_names(self) -> list[str]:
        """List the names that a subgraph reads from outside."""
        own = {"", *self.inputs, *self.constants, *(name for node in self.nodes for name in node.outputs)}
        read = (*(name for node in self.nodes for name in node.inputs), *self.outputs)
        return [name for name in dict.fromkeys(read) if name not in own]

    def pruned(self) -> Self:
        """Return this graph without the nodes, constants and inputs that no output depends on."""
        nodes, used = needed_for(self.nodes, self.outputs)
        return replace(
            self,
            nodes=tuple(nodes),
            inputs={name: tensor_type for name, tensor_type in self.inputs.items() if name in used},
            constants={name: array for name, array in self.constants.items() if name in used},
        )


def needed_for(nodes: Iterable[Node], wanted: Iterable[str]) -> tuple[list[Node], set[str]]:
    """Return the nodes that the wanted tensors depend on, in order, and the names of all tensors involved."""
    used, kept = set(wanted), []
    for node in reversed(list(nodes)):
        if used.intersection(node.outputs):
            kept.append(node)
            used.update(name for name in node.inputs if name)
    return kept[::-1], used


def walk(graph: Graph) -> Iterator[tuple[int, Node, list[str]]]:
    """Yield each node with its position, and with its tensors that nothing after it reads."""
    last_read = {name: position for position, node in enumerate(graph.nodes) for name in node.inputs}
    for position, node in enumerate(graph.nodes):
        yield position, node, [name for name in (*node.inputs, *node.outputs) if last_read.get(name, 0) <= position]


@lru_cache(4096)
def declared(name: str, tensor_type: TensorType) -> ValueInfoProto:
    """Return a tensor's declaration. It is shared between callers, so copy it into a model and never change it."""
    type_, shape = tensor_type
    if type_ is UNTYPED:
        return ValueInfoProto(name=name)
    if type_.nesting:
        return ValueInfoProto(name=name, type=type_proto(type_.nesting, shape))
    return helper.make_tensor_value_info(name, type_.code, shape)


@cache
def _header(opset: int) -> bytes:
    opsets = [helper.make_opsetid("", opset)]
    # The oldest IR version that will do, since compilers refuse versions newer than they know.
    version = max(helper.find_min_ir_version_for(opsets), 4)  # before which each initializer must be an input too
    return ModelProto(ir_version=version, opset_import=opsets, producer_name="graphcert").SerializeToString()


def versions_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}


def declared_type(value: ValueInfoProto, may_be_untyped: bool = False) -> TensorType:
    inner = value.type
    while (kind := inner.WhichOneof("value")) in ("sequence_type", "optional_type"):
        inner = getattr(inner, kind).elem_type
    tensor = inner.tensor_type
    if may_be_untyped and kind in (None, "tensor_type") and not tensor.elem_type:
        return ANY_TENSOR
    if kind != "tensor_type":
        raise CannotJudge(f"{value.name} is no tensor, nor a sequence or an optional of those")
    type_ = type_coded(tensor.elem_type) if value.type.HasField(kind) else type_nested(Nesting.declared(value.type))
    sizes = tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim)
    return TensorType(type_, sizes if tensor.HasField("shape") else None)


def op_name(node: NodeProto) -> str:
    domain = STRAYS.get(node.op_type) if node.domain in ("", "ai.onnx") else node.domain
    return f"{domain}.{node.op_type}" if domain else node.op_type


def read_node(node: NodeProto, versions: Mapping[str, int]) -> Node:
    attributes = {attribute.name: _attribute(attribute, versions) for attribute in node.attribute}
    opset, version = versions.get("", DEFAULT_OPSET), versions.get(node.domain, 1) if node.domain else 1
    names = tuple(node.input), tuple(node.output)
    objection = node.doc_string if node.doc_string.startswith(OBJECTION) else ""
    return Node(
        op_name(node), *names, attributes, opset, node.name, is_read=True, domain_version=version, objection=objection
    ).capturing()


def _attribute(attribute: AttributeProto, versions: Mapping[str, int]) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return to_array(value)
    if isinstance(value, GraphProto):
        return Graph.from_proto(value, versions, is_inner=True)
    if attribute.type == AttributeProto.STRINGS:
        return [each.decode(errors="replace") for each in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def nodes_with_functions(model: ModelProto) -> list[NodeProto]:
    """List the nodes of a model's graph and of its local functions, without those of subgraphs."""
    return [*model.graph.node, *(node for function in model.functions for node in function.node)]


def nested_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """Yield these nodes and the nodes of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from nested_nodes(graph.node)
