"""Building graphs node by node. Each tensor carries an example value, which gives its type and shape."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any, TypeAlias

import numpy as np

from graphcert.interface.arrays import Array, Arrays, shape_and_type
from graphcert.interface.errors import InvalidGraph
from graphcert.ops import schema
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import DEFAULT_OPSET, Graph, Node, TensorType
from graphcert.ops.operator import Operator, several
from graphcert.ops.registry import operator_for
from graphcert.tensors.rounding import store
from graphcert.tensors.types import ElementType, type_of

Operand: TypeAlias = "Tensor | Array | float | None"


@dataclass(eq=False, slots=True)
class Tensor:
    """A value in a graph under construction. In its operators, a plain number becomes a constant of the same type."""

    builder: "Builder"
    name: str
    example: Array

    @property
    def type(self) -> ElementType:
        return type_of(self.example)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.example.shape

    def like(self, value: "Tensor | Array | float") -> "Tensor":
        if isinstance(value, Tensor):
            return value
        return self.builder.constant(store(np.asarray(value), self.type))

    def op(self, op: str, *others: Operand, **attributes: Any) -> "Tensor":
        """Add a node with this tensor as its first input. Arrays become constants in their own type."""
        operands = [self.like(other) if isinstance(other, int | float) else other for other in others]
        return self.builder.op(op, self, *operands, **attributes)

    def __add__(self, other: Operand) -> "Tensor":
        return self.op("Add", other)

    def __sub__(self, other: Operand) -> "Tensor":
        return self.op("Sub", other)

    def __rsub__(self, other: float) -> "Tensor":
        return self.like(other) - self

    def __mul__(self, other: Operand) -> "Tensor":
        return self.op("Mul", other)

    def __truediv__(self, other: Operand) -> "Tensor":
        return self.op("Div", other)

    def __matmul__(self, other: "Tensor") -> "Tensor":
        return self.op("MatMul", other)

    def __neg__(self) -> "Tensor":
        return self.op("Neg")

    def where(self, condition: "Tensor", otherwise: "Tensor | float" = 0) -> "Tensor":
        return self.builder.op("Where", condition, self, self.like(otherwise))

    def cast(self, type_: ElementType) -> "Tensor":
        return self if type_ is self.type else self.op("Cast", to=type_.code)

    def reshape(self, shape: Sequence[int]) -> "Tensor":
        if tuple(shape) == self.shape:
            return self
        return self.op("Reshape", int64s(shape), **({"allowzero": 1} if 0 in shape else {}))

    def unsqueeze(self, axis: int) -> "Tensor":
        if schema.has_attribute("Unsqueeze", self.builder.opset, "axes"):
            return self.op("Unsqueeze", axes=[axis])
        return self.op("Unsqueeze", int64s([axis]))

    def at(self, axis: int, index: int) -> "Tensor":
        return self.op("Gather", np.array(index, np.int64), axis=axis)

    def transpose(self, *order: int) -> "Tensor":
        return self.op("Transpose", perm=list(order))

    def broadcast_to(self, shape: Sequence[int]) -> "Tensor":
        return self if tuple(shape) == self.shape else self.op("Expand", int64s(shape))

    def part(self, axis: int, start: int, end: int) -> "Tensor":
        if (start, end) == (0, self.shape[axis]):
            return self
        return self.op("Slice", int64s([start]), int64s([end]), int64s([axis]))

    def reduce(self, op: str, axes: Iterable[int] | None = None, keepdims: bool = False) -> "Tensor":
        chosen = list(range(len(self.shape)) if axes is None else axes)
        if not chosen:
            return self
        if not schema.has_attribute(op, self.builder.opset, "axes"):
            return self.op(op, int64s(chosen), keepdims=int(keepdims))
        return self.op(op, axes=chosen, keepdims=int(keepdims))

    def sum(self, axes: Iterable[int] | None = None, keepdims: bool = False) -> "Tensor":
        return self.reduce("ReduceSum", axes, keepdims)

    def named(self, name: str) -> "Tensor":
        return self.builder.name(self, name)


# The operands that a tensor counts as made from, and the rule that gives their gradients from its own.
StandIn = tuple[Sequence[str], Callable[[Tensor], Sequence[Tensor]]]


def stacked(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    first, *others = (part.unsqueeze(axis) for part in parts)
    return first.op("Concat", *others, axis=axis) if others else first


def int64s(values: Iterable[int]) -> Array:
    return np.array(list(values), np.int64)


def _as_stored(attribute: Any) -> Any:
    """Round an attribute's floats to 32 bits, as a model stores them."""
    if isinstance(attribute, list):
        return list(map(_as_stored, attribute))
    return float(np.float32(attribute)) if isinstance(attribute, float) else attribute


class Builder:
    """A graph under construction, which evaluates each node as it is added."""

    def __init__(self, opset: int = DEFAULT_OPSET, reserved: Iterable[str] = (), prefix: str = "t") -> None:
        self.opset = opset
        self.origin = ""  # stamped on new nodes
        self.is_literal = False  # whether new nodes mean what they do in its opset, and not their newest form
        self.keeps_values = True  # if False, large results keep only their shape and type, which saves memory
        self.tensors: dict[str, Tensor] = {}
        self.nodes: list[Node] = []
        self.inputs: dict[str, Array] = {}
        self.constants: dict[str, Array] = {}
        self.spelled_out: dict[str, str] = {}  # for each tensor of an expansion, the operator that it comes from
        self.assumed: set[str] = set()  # the tensors by whose examples an expansion has chosen its nodes
        self._reserved, self._prefix = set(reserved), prefix
        self._names = (f"{prefix}{number}" for number in count())
        self._shared: dict[tuple[np.dtype[Any], tuple[int, ...], bytes], Tensor] = {}
        self._evaluator = Evaluator()

    @classmethod
    def around(cls, graph: Graph, inputs: Arrays | None = None, variable: Iterable[str] = ()) -> "Builder":
        """Make a builder with a graph's inputs and constants, but no nodes yet. `variable` constants become inputs."""
        builder = cls(graph.opset, (name for node in graph.nodes for name in node.outputs))
        for name, tensor_type in graph.inputs.items():
            builder.input(name, tensor_type.zeros() if inputs is None else inputs[name])
        fed = set(variable)
        for name, array in graph.constants.items():
            builder.input(name, array) if name in fed else builder.constant(array, name)
        return builder

    def __getitem__(self, name: str) -> Tensor:
        return self.tensors[name]

    def fresh_name(self, hint: str = "") -> str:
        name = self._prefix + hint if hint else next(self._names)
        while name in self.tensors or name in self._reserved:
            name = next(self._names) + (hint and f"/{hint}")
        return name

    def assume(self, tensor: Tensor) -> Array:
        """Return a tensor's example, and record that the choice of nodes holds only while it has this very value."""
        self.assumed.add(tensor.name)
        return tensor.example

    def inline(self, graph: Graph, scope: Mapping[str, Tensor | None]) -> list[Tensor]:
        """Add the nodes of a subgraph or a function under new names. `scope` has all that it reads."""
        names = {name: tensor.name if tensor else "" for name, tensor in scope.items()}
        names |= {name: self.constant(array, self.fresh_name(name)).name for name, array in graph.constants.items()}
        if missing := [name for name in (*graph.inputs, *graph.free_names()) if name not in names]:
            raise InvalidGraph(f"nothing gives {missing[0]} to a subgraph")
        for node in graph.nodes:
            for name in filter(None, node.outputs):
                self._reserved.add(fresh := self.fresh_name(name))
                names[name] = fresh
            try:
                self.add(replace(node.renamed(names), origin=self.origin))
            except InvalidGraph as objection:
                raise InvalidGraph(f"{node.name} ({objection})" if node.name else objection) from objection
        return [self[names[name]] for name in graph.outputs]

    def inner(self) -> "Builder":
        """Return a builder for a subgraph, with its own names. What it reads from here comes in through `capture`."""
        builder = Builder(self.opset, prefix=f"{self.fresh_name()}_")
        builder.is_literal = self.is_literal
        return builder

    def capture(self, outer: Tensor) -> Tensor:
        return self._define(outer.name, outer.example)

    def subgraph(self, outputs: Iterable[Tensor]) -> Graph:
        """Return the subgraph that computes these outputs.

        It keeps all its inputs, which go by position. Each output has a node of its own, as ONNX asks.
        """
        made, own = {name for node in self.nodes for name in node.outputs}, list[Tensor]()
        for x in outputs:
            own.append(x if x.name in made and x not in own else self.alias(x, self.fresh_name()))
        return replace(self.graph(own), inputs={name: TensorType.of(x) for name, x in self.inputs.items()})

    def input(self, name: str, example: Array) -> Tensor:
        self.inputs[name] = example = np.asarray(example)
        return self._define(name, example)

    def constant(self, array: Array, name: str | None = None) -> Tensor:
        """Add a constant. Constants without a name are shared between equal values."""
        array = np.asarray(array)
        if name is not None:
            self.constants[name] = array
            return self._define(name, array)
        key = (array.dtype, array.shape, array.tobytes())
        if key not in self._shared:
            self._shared[key] = self.constant(array, self.fresh_name())
        return self._shared[key]

    def op(self, op: str, *operands: Operand, **attributes: Any) -> Tensor:
        return self.op_with_outputs(1, op, *operands, **attributes)[0]

    def op_with_outputs(self, outputs: int, op: str, *operands: Operand, **attributes: Any) -> list[Tensor]:
        inputs = [self._name_of(operand) for operand in operands]
        while inputs and not inputs[-1]:
            inputs.pop()
        names = tuple(self.fresh_name() for _ in range(outputs))
        attributes = {key: _as_stored(value) for key, value in attributes.items()}
        node = Node(op, tuple(inputs), names, attributes, self.opset, origin=self.origin, is_read=self.is_literal)
        return self.add(node.capturing())

    def add(self, node: Node) -> list[Tensor]:
        examples = self._evaluator.node(node, [self[name].example if name else None for name in node.inputs])
        if not (self.keeps_values or node.op == "Constant"):
            examples = list(map(shape_and_type, examples))
        self.nodes.append(node)
        return [self._define(name, example) for name, example in zip(node.outputs, examples, strict=False) if name]

    def add_plainly(self, node: Node, reading: Operator | None = None) -> None:
        """Add a node, spelled out in plainer operators if its record, or this other `reading`, knows how."""
        self.origin = node.origin or node.name
        expand = (reading or operator_for(node)).expand
        if expand is None:
            self.add(replace(node, name="", origin=self.origin))
            return
        first = len(self.nodes)
        results = several(expand(node, *(self[name] if name else None for name in node.inputs)))
        results = tuple(each.op("Identity") if each in results[:at] else each for at, each in enumerate(results))
        self._rename({result.name: name for result, name in zip(results, node.outputs, strict=False) if name}, first)
        self.spelled_out |= {name: node.op for part in self.nodes[first:] for name in part.outputs}

    def alias(self, tensor: Tensor, name: str) -> Tensor:
        """Give the same value another name, through an Identity node."""
        return self.add(Node("Identity", (tensor.name,), (name,), opset=self.opset, origin=self.origin))[0]

    def name(self, tensor: Tensor, name: str) -> Tensor:
        """Give the result of the last node a name, in place of the one it had. Any other tensor gets an alias."""
        self._rename({tensor.name: name}, max(len(self.nodes) - 1, 0))
        return self[name]

    def graph(self, outputs: Iterable[Tensor]) -> Graph:
        """Return the graph that computes these tensors, with nothing that they do not need."""
        inputs = {name: TensorType.of(example) for name, example in self.inputs.items()}
        results = {tensor.name: TensorType.of(tensor.example) for tensor in outputs}
        return Graph(inputs, dict(self.constants), tuple(self.nodes), results, self.opset).pruned()

    def _rename(self, names: dict[str, str], first: int) -> None:
        """Rename what the nodes from `first` on have made, and alias anything older."""
        made = {name for node in self.nodes[first:] for name in node.outputs} - self._reserved
        recent = {old: new for old, new in names.items() if old in made}
        self.nodes[first:] = [node.renamed(recent) for node in self.nodes[first:]]
        self._reserved.update(names.values())
        self.assumed = {recent.get(name, name) for name in self.assumed}
        for old, new in names.items():
            if old in recent:
                self._define(new, self.tensors.pop(old).example)
            else:
                self.alias(self[old], new)

    def _define(self, name: str, example: Array) -> Tensor:
        self.tensors[name] = Tensor(self, name, example)
        return self.tensors[name]

    def _name_of(self, operand: Operand) -> str:
        if operand is None:
            return ""
        return (operand if isinstance(operand, Tensor) else self.constant(np.asarray(operand))).name
