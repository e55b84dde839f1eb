"""A program as the passes see and change it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from graphcert import Program
from graphcert.toolkit import Array, Arrays, Builder, Graph, Node, QuantizedProducts, Tensor, read_model
from graphcert_backends.simulator.hardware import Hardware
from graphcert_backends.simulator.provenance import Provenance


class Phase(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    UPDATE = 2  # once a step, after the last micro-batch


@dataclass(frozen=True)
class Op:
    """An ONNX node, or an instruction of the machine, whose name is in lower case.

    `anchor` says where it belongs: with a node of the model or, in the update, with a variable. `keys` select its
    random bits, so that it draws the same ones wherever and however often it runs; a call has one for each node.
    """

    node: Node
    phase: Phase
    anchor: str
    record: int
    keys: tuple[int, ...]
    stage: int = 0
    device: int = 0
    frees: tuple[tuple[int, str], ...] = ()

    @property
    def is_instruction(self) -> bool:
        return self.node.op[0].islower() and not self.node.domain

    @property
    def reads(self) -> list[str]:
        return [name for name in self.node.inputs if name]

    @property
    def writes(self) -> list[str]:
        return [name for name in self.node.outputs if name]

    @property
    def source(self) -> int:
        """The device that the operator reads from, which only a copy may choose."""
        return int(self.node.get("source", self.device)) if self.is_instruction else self.device


@dataclass(frozen=True)
class Function:
    """An outlined sequence."""

    parameters: tuple[str, ...]
    nodes: tuple[Node, ...]
    results: tuple[str, ...]


@dataclass
class Module:
    """A program on its way through the compiler's passes."""

    program: Program
    hardware: Hardware
    graph: Graph
    builder: Builder  # knows each tensor's type and shape, and holds the constants
    ops: list[Op] = field(default_factory=list)
    variables: dict[str, Array] = field(default_factory=dict)  # what outlives a micro-batch, with its first value
    homes: dict[str, int] = field(default_factory=dict)  # the device of each variable
    rings: dict[tuple[int, str], int] = field(default_factory=dict)  # the slots of each stash, by device and tensor
    functions: list[Function] = field(default_factory=list)
    provenance: Provenance = field(default_factory=Provenance)
    sources: dict[str, int] = field(default_factory=dict)  # the record of each model node
    updates: dict[str, Tensor] = field(default_factory=dict)  # each variable's value after the step
    consumed: list[Tensor] = field(default_factory=list)  # the gradients, as the optimizer takes them
    products: QuantizedProducts = field(init=False)
    stages: int = 1  # forward and backward
    is_plain: bool = False  # compiled for one set of inputs, outside any session of the user

    @classmethod
    def of(cls, program: Program, hardware: Hardware, examples: Arrays | None) -> "Module":
        graph, state = read_model(program.model), program.state()
        module = cls(
            program, hardware, graph, Builder.around(graph, examples, variable=state), is_plain=examples is not None
        )
        for name, start in state.items():
            module.variable(name, start)
        return module

    @cached_property
    def optimizer_record(self) -> int:
        assert self.program.optimizer is not None
        return self.provenance.add("optimizer", self.program.optimizer.kind, self.program.optimizer.algorithm)

    def __getitem__(self, name: str) -> Tensor:
        return self.builder[name]

    def variable(self, name: str, start: Array | float) -> Tensor:
        if name not in self.variables:
            self.variables[name] = start if isinstance(start, np.ndarray) else np.array(start, np.float32)
            self.builder.input(name, self.variables[name])
        return self[name]

    def make(self, layer: str, node: Node, phase: Phase, anchor: str, parents: Iterable[int]) -> Op:
        name = next(filter(None, (*node.outputs, *node.inputs)), "")
        record = self.provenance.add(layer, name, node.op, parents)
        return Op(node, phase, anchor, record, (record,))

    def beside(
        self, layer: str, op: Op, instruction: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any
    ) -> Op:
        """Make an instruction that serves `op`, on the same stage and device."""
        node = Node(instruction, tuple(inputs), tuple(outputs), attributes)
        return replace(self.make(layer, node, op.phase, op.anchor, [op.record]), stage=op.stage, device=op.device)

    @contextmanager
    def emitting(
        self, layer: str, phase: Phase, anchor: str | None = None, parent: int | None = None
    ) -> Iterator[None]:
        """Append what is built meanwhile. By default, each node belongs with the model's node that it serves."""
        first = len(self.builder.nodes)
        yield
        for node in self.builder.nodes[first:]:
            where = node.origin if anchor is None else anchor
            self.ops.append(self.make(layer, node, phase, where, [self.sources[where] if parent is None else parent]))

    def instruct(self, instruction: str, *inputs: Tensor, result: Tensor | None = None) -> None:
        """While emitting, add an instruction."""
        names = tuple(tensor.name for tensor in inputs), (result.name,) if result else ()
        self.builder.nodes.append(Node(instruction, *names, origin=self.builder.origin))

    def result_of(self, instruction: str, operand: Tensor) -> Tensor:
        """While emitting, add an instruction whose result is like its operand."""
        result = self.builder.input(self.builder.fresh_name(), operand.example)
        self.instruct(instruction, operand, result=result)
        return result

    def accumulate(self, layer: str, name: str, beside: str, term: Callable[[], Tensor]) -> None:
        """Add a float32 term to a variable in each micro-batch, where the tensor `beside` is made."""
        (op,) = (op for op in self.ops if beside in op.node.outputs)
        with self.emitting(layer, op.phase, op.anchor, op.record):
            value = term()
            self.instruct("accumulate", value, self.variable(name, np.zeros_like(value.example)))

    def total(self, layer: str, name: str, parent: int) -> Tensor:
        """Return an accumulated variable's sum over all replicas, and reset the variable to zero."""
        with self.emitting(layer, Phase.UPDATE, name, parent):
            result = self.result_of("all-reduce", self[name])
            self.instruct("clear", self[name])
        return result

    def producer(self, name: str) -> Op | None:
        return next((op for op in self.ops if name in op.node.outputs), None)
