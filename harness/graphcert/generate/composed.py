"""Graphs put together from a list of steps, so that Hypothesis can shrink one by taking steps out."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np

from graphcert.generate.compositions import valid_graph
from graphcert.generate.graph_generator import GraphGenerator
from graphcert.generate.validation import ValidGraph
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.ops import schema
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.graph import TensorType
from graphcert.ops.operator import Operator
from graphcert.tensors.domains import Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import ElementType

_ATTEMPTS = 8


class Step(NamedTuple):
    """One node: its operator, how many fitting tensors `back` its operand lies, and the `seed` of all else.

    With the seed 0 it makes the simplest choices. No step's choices depend on how many another has made.
    """

    operator: Operator
    back: int
    seed: int


@dataclass(frozen=True)
class Limits:
    """What the caller asks of every graph."""

    types: tuple[ElementType, ...]
    opset: int
    most_elements: int


def composed(steps: Sequence[Step], first: TensorType, style: Style, limits: Limits) -> ValidGraph | None:
    """Build a graph from the steps that give a defined, tightly bounded node. Inputs are like `first` if possible."""
    composer = _Composer(first, style, limits)
    with np.errstate(all="ignore"):
        for step in steps:
            composer.take(step)
        read = {name for node in composer.builder.nodes for name in node.inputs}
        try:
            return valid_graph([x for x in composer.made if x.name not in read])
        except (CannotJudge, InvalidGraph):
            return None


class _Composer(GraphGenerator):
    """A graph generator that keeps to the caller's limits."""

    def __init__(self, first: TensorType, style: Style, limits: Limits) -> None:
        super().__init__(Draw.simplest(limits.opset), first.type)
        self.builder, self.style = Builder(limits.opset), style
        self._shape, self._limits = first.zeros().shape, limits

    def types(self, position: int | None) -> Sequence[ElementType]:
        """Return the caller's types, or others where the operator has no choice, as for a comparison's result."""
        return schema.allowed_types(self.op, self.opset, position, self._limits.types) or super().types(position)

    def take(self, step: Step) -> None:
        simplest = [Draw.simplest(self.opset)] if step.seed == 0 else []
        for draw in chain(simplest, (Draw.seeded(f"{step.seed}/{n}", self.opset) for n in range(_ATTEMPTS))):
            self.draw, first = draw, len(self.builder.nodes)
            try:
                results = self.apply(step.operator, self._operand(step)) or []
            except (CannotJudge, InvalidGraph):
                results = []
            operands = [self.builder[name] for node in self.builder.nodes[first:] for name in node.inputs if name]
            is_small = all(x.example.size <= self._limits.most_elements for x in (*operands, *results))
            if self.keep(first, results if is_small else []):
                return

    def _operand(self, step: Step) -> Tensor:
        """Return an earlier result that fits the step's operator, or else a new input."""
        operator, subject = step.operator, step.operator.subject
        if fitting := [x for x in reversed(self.made) if x.type in self._limits.types and self.accepts(operator, x)]:
            return fitting[step.back % len(fitting)]
        types = operator.types(self.opset, self._limits.types)
        suits = subject.shape is None and len(self._shape) in subject.ranks
        shape = self._shape if suits else subject.fresh_shape(self.draw)
        return self.fresh(self.type if self.type in types else types[0], shape, subject.domain, fed=True)
