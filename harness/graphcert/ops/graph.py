"""A light form of an ONNX graph, with arrays and Python values in place of protobuf messages."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper
from onnx.inliner import inline_local_functions

from graphcert.interface.arrays import Array, initializers, to_array, to_tensor
from graphcert.interface.errors import CannotJudge
from graphcert.tensors.types import ElementType, type_coded, type_of

DEFAULT_OPSET = 21  # the newest that every compiler we know accepts


class TensorType(NamedTuple):
    """An element type and a shape. A length may be a symbol or unknown."""

    type: ElementType
    shape: tuple[int | str | None, ...] | None

    @classmethod
    def of(cls, array: Array) -> "TensorType":
        return cls(type_of(array), array.shape)

    def zeros(self) -> Array:
        shape = [size for size in self.shape or () if isinstance(size, int)]
        if self.shape is None or len(shape) < len(self.shape):
            raise CannotJudge("a program's inputs need fixed shapes")
        return np.zeros(shape, self.type.dtype)


@dataclass(frozen=True)
class Node:
    """One operator with its attributes, on tensors that go by name.

    An absent optional input or output has the empty name. `origin` names the model's node that this one serves.
    One that `is_read` from a model must suit its opset. Our own formulas use each operator in its newest form.
    """

    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    opset: int = DEFAULT_OPSET
    name: str = ""
    origin: str = ""
    is_read: bool = field(default=False, compare=False)

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)

    def renamed(self, names: Mapping[str, str]) -> Self:
        inputs, outputs = (tuple(names.get(name, name) for name in side) for side in (self.inputs, self.outputs))
        return type(self)(self.op, inputs, outputs, self.attributes, self.opset, self.name, self.origin, self.is_read)

    def add_to(self, graph: GraphProto) -> NodeProto:
        proto = graph.node.add(op_type=self.op, input=self.inputs, output=self.outputs, name=self.name or None)
        for name, value in sorted(self.attributes.items()):
            empty = isinstance(value, list | tuple) and not value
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
        opset = next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), DEFAULT_OPSET)
        constants = initializers(model)
        return cls(
            {value.name: declared_type(value) for value in model.graph.input if value.name not in constants},
            constants,
            tuple(_node(node, opset) for node in model.graph.node),
            {value.name: declared_type(value) for value in model.graph.output},
            opset,
        )

    def to_model(self, name: str = "case") -> ModelProto:
        model = ModelProto.FromString(_header(self.opset))
        graph = model.graph
        graph.name = name
        for node in self.nodes:
            node.add_to(graph)
        graph.input.extend([declared(*each) for each in self.inputs.items()])
        graph.output.extend([declared(*each) for each in self.outputs.items()])
        graph.initializer.extend([to_tensor(array, key) for key, array in self.constants.items()])
        return model

    def pruned(self) -> Self:
        """Without the nodes, constants and inputs that no output depends on."""
        nodes, used = needed_for(self.nodes, self.outputs)
        return replace(
            self,
            nodes=tuple(nodes),
            inputs={name: tensor_type for name, tensor_type in self.inputs.items() if name in used},
            constants={name: array for name, array in self.constants.items() if name in used},
        )


def inlined(model: ModelProto) -> ModelProto:
    """With the nodes of its local functions in place of the calls."""
    return inline_local_functions(model) if model.functions else model


def needed_for(nodes: Iterable[Node], wanted: Iterable[str]) -> tuple[list[Node], set[str]]:
    """The nodes that the wanted tensors depend on, in order, and the names of all tensors involved."""
    used, kept = set(wanted), []
    for node in reversed(list(nodes)):
        if used.intersection(node.outputs):
            kept.append(node)
            used.update(name for name in node.inputs if name)
    return kept[::-1], used


def walk(graph: Graph) -> Iterator[tuple[int, Node, list[str]]]:
    """Each node with its position, and the tensors that nothing after it reads."""
    readers = Counter(name for node in graph.nodes for name in node.inputs)
    for position, node in enumerate(graph.nodes):
        readers.subtract(node.inputs)
        yield position, node, [name for name in (*node.inputs, *node.outputs) if not readers[name]]


@lru_cache(4096)
def declared(name: str, tensor_type: TensorType) -> ValueInfoProto:
    """Shared between callers, so it must be copied into a model and never changed."""
    return helper.make_tensor_value_info(name, tensor_type.type.code, tensor_type.shape)


@cache
def _header(opset: int) -> bytes:
    opsets = [helper.make_opsetid("", opset)]
    # The oldest IR version that will do, since compilers refuse versions newer than they know.
    version = helper.find_min_ir_version_for(opsets)
    return ModelProto(ir_version=version, opset_import=opsets, producer_name="graphcert").SerializeToString()


def declared_type(value: ValueInfoProto) -> TensorType:
    if not value.type.HasField("tensor_type"):
        raise CannotJudge(f"{value.name} is not a tensor")
    tensor = value.type.tensor_type
    sizes = tuple(dim.dim_value if dim.HasField("dim_value") else dim.dim_param or None for dim in tensor.shape.dim)
    return TensorType(type_coded(tensor.elem_type), sizes if tensor.HasField("shape") else None)


def op_name(node: NodeProto) -> str:
    return node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"


def _node(node: NodeProto, opset: int) -> Node:
    attributes = {attribute.name: _attribute(attribute) for attribute in node.attribute}
    return Node(op_name(node), tuple(node.input), tuple(node.output), attributes, opset, node.name, is_read=True)


def _attribute(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, TensorProto):
        return to_array(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else value
