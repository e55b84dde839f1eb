"""Operators on the bits of integers."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.ops.alignment import broadcasting
from graphcert.ops.builder import Tensor
from graphcert.ops.families.elementwise import binary
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site, unary
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors.domains import Domain
from graphcert.tensors.interval import Interval, any_undefined, opened, undefined_at
from graphcert.tensors.types import type_coded


def _on_bits(
    name: str,
    values: Callable[..., Array],
    draw: Callable[[Site], list[Tensor] | None],
    undefined: Callable[..., Array | bool] = lambda node, *inputs: False,
) -> Operator:
    """Make the record of a bitwise operator. Only single values give a bound, since a range says nothing about bits."""

    def bound(node: Node, numerics: Numerics, *inputs: Interval) -> Interval:
        y = Interval.point(np.asarray(values(node, *(x.lo.astype(x.type.dtype) for x in inputs))))
        y = opened(y, ~np.asarray(reduce(np.logical_and, (x.is_point for x in inputs))))
        return undefined_at(y, np.asarray(any_undefined(*inputs) | undefined(node, *inputs)))

    return Operator(name, values, bound=bound, draw=draw, aligned=broadcasting)


def _shift(node: Node, x: Array, by: Array) -> Array:
    """Compute BitShift. NumPy treats a count that is negative or too large as opset 28 does."""
    return np.asarray((np.left_shift if node.get("direction") == "LEFT" else np.right_shift)(x, by))


def _draw_shift(site: Site) -> list[Tensor]:
    bits = site.x.type.bits
    counts = Domain(-2, bits + 2) if site.opset >= 28 else Domain(0, bits - 1)
    by = site.like(site.compatible(site.x.shape), counts)
    return site.node(site.x, by, direction=site.draw.choice(("LEFT", "RIGHT")))


def _reinterpreted(node: Node, x: Array) -> Array:
    return np.array(x).view(type_coded(node.get("to")).dtype)


def _has_unknown_bits(node: Node, x: Interval) -> Array:
    """Mark the floats whose bits are unknown: we track neither the sign of a zero nor the payload of a NaN."""
    return np.asarray(x.nan | ((x.lo == 0) & x.type.is_float))


def _draw_bit_cast(site: Site) -> list[Tensor] | None:
    targets = [type_ for type_ in site.types(None) if type_.bits == site.x.type.bits]
    return site.node(site.x, to=site.draw.choice(targets).code)


OPERATORS = [
    _on_bits("BitwiseAnd", lambda node, a, b: a & b, binary()).having(Trait.BROADCASTS),
    _on_bits("BitwiseOr", lambda node, a, b: a | b, binary()).having(Trait.BROADCASTS),
    _on_bits("BitwiseXor", lambda node, a, b: a ^ b, binary()).having(Trait.BROADCASTS),
    _on_bits("BitwiseNot", lambda node, x: ~x, unary),
    _on_bits("BitShift", _shift, _draw_shift, lambda node, x, by: (by.hi >= x.type.bits) & (node.opset < 28)).having(
        choices={"direction": ("LEFT", "RIGHT")}
    ),
    _on_bits("BitCast", _reinterpreted, _draw_bit_cast, _has_unknown_bits).having(
        Trait.JUMPS, subject=Subject(domain=Domain(nonzero=True, nan=False))
    ),
]
