"""Drawing valid nodes, alone or inside a larger graph.

    site = Site(draw, Builder(opset), Style.ORDINARY)
    x = site.subject(OPERATORS["Conv"], FLOAT32)      # or any tensor that the site `accepts` for it
    results = site.apply(OPERATORS["Conv"], x)        # None if no node was added

Every result is valid ONNX. Its values may still be undefined, as when a sum of integers from other nodes overflows;
the bounds mark such elements.
"""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any, TypeVar

import numpy as np
from numpy.random import Generator

from graphcert.interface.arrays import Array
from graphcert.interface.errors import InvalidGraph
from graphcert.ops import schema
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.operator import Operator
from graphcert.tensors.domains import ANY, Domain, Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import TYPES, ElementType

T = TypeVar("T")


class Site:
    """The place at which a record's `draw` adds one node, which consumes the subject `x`.

    A record gets every further input from one of three methods, so a subclass decides where they come from:

    operand(type, shape, domain)
        Any values of the domain will do. A graph generator may return an existing tensor or a constant that folds.
    given(array)
        These very values are needed, such as indices or a scale, but the result's shape does not depend on them.
    setting(array)
        These very values say what the node does: axes, a shape, pads. They are constant unless `feeds_settings`.

    A subclass may also override `size`, to keep tensors small, `types`, to keep to those that a backend has, and
    `node`, to see or change what is about to be added. One site serves any number of nodes of its builder.
    """

    x: Tensor
    op: str
    feeds_settings = False
    known_types: tuple[ElementType, ...] = TYPES

    def __init__(self, draw: Draw, builder: Builder, style: Style = Style.ORDINARY) -> None:
        self.draw, self.builder, self.style = draw, builder, style

    def subject(self, operator: Operator, type_: ElementType, shape: Sequence[int] | None = None) -> Tensor:
        """Draw a fresh tensor that the operator accepts, provided that the type is one of its `types`."""
        draw = copy(self.draw)
        draw.opset = self.opset
        shape = operator.subject.fresh_shape(draw) if shape is None else shape
        return self.fresh(type_, shape, operator.subject.domain, fed=not self.draw.boolean(0.15))

    def accepts(self, operator: Operator, x: Tensor) -> bool:
        """Tell whether a tensor can be the operator's subject, by its type in this opset, its rank and its values."""
        return bool(operator.types(self.opset, (x.type,))) and operator.subject.admits(x.example)

    def apply(self, operator: Operator, x: Tensor) -> list[Tensor] | None:
        """Add one drawn node, and return its outputs. None means that this subject did not suit after all.

        The builder may then be left with unused inputs and constants, which `Builder.graph` drops.
        """
        self.op, self.x = operator.name, x
        earlier = operator.earlier if self.opset < operator.since else None
        was_literal = self.builder.is_literal
        self.builder.is_literal |= earlier is not None  # or its node would be taken for the newest form
        try:
            results: list[Tensor] | None = ((earlier or operator).draw or unary)(self)
        finally:
            self.builder.is_literal = was_literal
        return results

    def operand(self, type_: ElementType, shape: Sequence[int], domain: Domain = ANY) -> Tensor:
        return self.fresh(type_, shape, domain, fed=not self.draw.boolean())

    def given(self, array: Array) -> Tensor:
        return self.place(array, fed=self.draw.boolean(0.35))

    def setting(self, array: Array) -> Tensor:
        return self.place(array, fed=self.feeds_settings and self.draw.boolean(0.25))

    def certain_values(self) -> Array:
        """Return the subject's values for a draw to copy, with zero for each that depends on how earlier nodes round.

        The last bits of those differ between processors, and a seed's cases must not.
        """
        return self.x.example

    def size(self) -> int:
        """Draw the length of an axis that the subject leaves open, such as the columns of a product."""
        return self.draw.choice((1, 2, 3, 4, 5, 2, 3, 7, 8, 9, 15, 16, 17, 33))

    def types(self, position: int | None) -> Sequence[ElementType]:
        """Return the types that the schema allows for an input, or with None for the first output."""
        return schema.allowed_types(self.op, self.opset, position, self.known_types)

    def node(self, *inputs: Tensor | None, outputs: int = 1, **attributes: Any) -> list[Tensor]:
        """Add the node. Attributes that are None, or that this opset does not have, are left out."""
        kept = {
            name: value
            for name, value in attributes.items()
            if value is not None and schema.has_attribute(self.op, self.opset, name)
        }
        return self.builder.op_with_outputs(outputs, self.op, *inputs, **kept)

    def fresh(self, type_: ElementType, shape: Sequence[int], domain: Domain, fed: bool) -> Tensor:
        return self.place(domain.values(self.rng(fed), type_, shape, self.style), fed)

    def place(self, array: Array, fed: bool) -> Tensor:
        """Add an array to the graph: as a new input if it is `fed`, or else as a constant."""
        name = self.builder.fresh_name()
        return self.builder.input(name, array) if fed else self.builder.constant(array, name)

    def rng(self, fed: bool = False) -> Generator:
        return self.draw.rng()

    # The rest are conveniences for records.

    @property
    def opset(self) -> int:
        return self.builder.opset

    @property
    def rank(self) -> int:
        return len(self.x.shape)

    def has(self, name: str) -> bool:
        """Tell whether the operator has an attribute or an input of this name in this opset."""
        return schema.has(self.op, self.opset, name)

    def option(self, name: str, *values: T) -> T | None:
        """Draw one of the values for an attribute, or None for its default. It is always None if the opset lacks it."""
        return self.draw.choice((None, *values)) if self.has(name) else None

    def like(self, shape: Sequence[int], domain: Domain = ANY) -> Tensor:
        """Draw an operand of the subject's type."""
        return self.operand(self.x.type, shape, domain)

    def optional(self, shape: Sequence[int], domain: Domain = ANY) -> Tensor | None:
        return self.like(shape, domain) if self.draw.boolean(0.6) else None

    def integers(self, values: Iterable[int], dtype: Any = np.int64) -> Tensor:
        """Add a `setting` that is a list of integers."""
        return self.setting(np.array(list(values), dtype))

    def signed(self, axis: int, rank: int | None = None) -> int:
        """Return the same axis, now and then counted from the back."""
        is_negative = self.draw.boolean(0.4) and self.opset >= schema.OLDEST_OPSET
        return axis - (self.rank if rank is None else rank) if is_negative else axis

    def axis(self, rank: int | None = None) -> int:
        rank = self.rank if rank is None else rank
        if not rank:
            raise InvalidGraph("a scalar has no axis")
        return self.signed(self.draw.integer(0, rank - 1), rank)

    def axes(self) -> list[int]:
        """Draw at least one axis of the subject, if it has any, in any order and with either sign."""
        rank = self.rank
        chosen = self.draw.shuffled(range(rank))[: self.draw.choice((1, 1, 2, self.draw.integer(1, max(rank, 1))))]
        return [self.signed(axis, rank) for axis in (chosen if self.draw.boolean(0.3) else sorted(chosen))]

    def narrower(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Draw a shape that broadcasts to this one."""
        if not self.draw.boolean(0.65):
            return tuple(shape)
        return tuple(1 if self.draw.boolean(0.3) else size for size in shape[self.draw.integer(0, len(shape)) :])

    def compatible(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Draw a shape that broadcasts with this one, and may make the result larger."""
        if not self.draw.boolean(0.25):
            return self.narrower(shape)
        grown = [self.draw.integer(1, 3) if size == 1 else self.draw.choice((size, 1)) for size in shape]
        return (*([self.draw.integer(1, 2)] if len(shape) < 5 and self.draw.boolean() else []), *grown)


def unary(site: Site) -> list[Tensor]:
    """Draw a node of an operator that has one input and no attributes."""
    return site.node(site.x)
