"""A graph that is being edited."""

from collections.abc import Callable, Container, Iterable
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

import numpy as np

from graphcert.generate.validation import ValidGraph, validated
from graphcert.interface.arrays import Array
from graphcert.interface.errors import InvalidGraph
from graphcert.ops.graph import Node, TensorType
from graphcert.tensors.draw import Draw

T = TypeVar("T")


class Draft:
    """A copy of a graph that is being edited."""

    def __init__(self, draw: Draw, original: ValidGraph) -> None:
        self.draw, self.graph, self.values = draw, original.graph, dict(original.values)
        self.nodes, self.outputs = list(self.graph.nodes), list(self.graph.outputs)
        self.inputs, self._before = dict(self.graph.inputs), original.values
        self.constants = set(self.graph.constants)

    def finished(self) -> ValidGraph:
        constants = {name: self.values[name] for name in sorted(self.constants)}
        outputs = dict.fromkeys(self.outputs, next(iter(self.graph.outputs.values())))  # `validated` works them out
        graph = replace(self.graph, inputs=self.inputs, constants=constants, nodes=tuple(self.nodes), outputs=outputs)
        return validated(graph, self.values, self._before)

    def pick(self, options: Iterable[T]) -> T:
        if not (listed := list(options)):
            raise InvalidGraph("this edit has nothing to work on")
        return self.draw.choice(listed)

    def uses(self, wanted: Callable[[Node, int, str], object]) -> list[tuple[int, int, str]]:
        """List the node's index, the position and the name of each operand that is `wanted`."""
        return [
            (index, position, name)
            for index, node in enumerate(self.nodes)
            for position, name in enumerate(node.inputs)
            if name and wanted(node, position, name)
        ]

    def is_given(self, name: str) -> bool:
        return name in self.inputs or name in self.constants

    def fresh_name(self) -> str:
        taken = {*self.values, *(name for node in self.nodes for name in node.outputs)}
        return next(name for number in count() if (name := f"m{number}") not in taken)

    def constant(self, array: Array) -> str:
        name = self.fresh_name()
        self.values[name] = np.asarray(array)
        self.constants.add(name)
        return name

    def input(self, array: Array) -> str:
        name = self.fresh_name()
        self.values[name], self.inputs[name] = array.copy(), TensorType.of(array)
        return name

    def feed(self, name: str) -> None:
        """Turn a constant into an input."""
        self.constants.remove(name)
        self.inputs[name] = TensorType.of(self.values[name])

    def freeze(self, name: str) -> None:
        """Turn an input into a constant."""
        del self.inputs[name]
        self.constants.add(name)

    def open_axes(self, name: str, axes: Container[int]) -> None:
        """Make the lengths of these axes of an input symbolic."""
        type_, shape = self.inputs[name]
        self.inputs[name] = TensorType(type_, tuple("n" if at in axes else n for at, n in enumerate(shape or ())))

    def rewire(self, index: int, position: int, name: str) -> None:
        inputs = self.nodes[index].inputs
        self.nodes[index] = replace(self.nodes[index], inputs=(*inputs[:position], name, *inputs[position + 1 :]))

    def insert(self, index: int, op: str, *inputs: str, **attributes: Any) -> str:
        name = self.fresh_name()
        self.nodes.insert(index, Node(op, inputs, (name,), attributes, self.graph.opset))
        return name
