"""Operators that read a shape, or make a tensor from one."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics
from graphcert.ops.builder import Tensor
from graphcert.ops.constraints import are_lengths, are_single, have_shape
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site, unary
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors import contraction
from graphcert.tensors.domains import ANY, Style
from graphcert.tensors.interval import Interval, rearranged
from graphcert.tensors.rounding import as_float64, store
from graphcert.tensors.types import FLOAT32, type_coded

_LONGEST_RANGE = 2**28  # editing one operand of a short range can make it longer than memory


def _exactly(
    name: str, values: Callable[..., Array], draw: Callable[[Site], list[Tensor] | None], subject: Subject
) -> Operator:
    """Make the record of an operator that reads only the shape and the type of its input."""

    def bound(node: Node, numerics: Numerics, x: Interval) -> Interval:
        return Interval.point(values(node, np.broadcast_to(np.zeros((), x.type.dtype), x.shape)))

    return Operator(name, values, bound=bound, draw=draw, subject=subject)


def _draw_shape(site: Site) -> list[Tensor]:
    reach = site.rank + 1
    start, end = (site.option(name, site.draw.integer(-reach, reach)) for name in ("start", "end"))
    return site.node(site.x, start=start, end=end)


def _eye(node: Node, x: Array) -> Array:
    dtype = type_coded(node.get("dtype")).dtype if node.get("dtype") else x.dtype
    return np.eye(x.shape[0], x.shape[1], node.get("k", 0)).astype(dtype)


def _draw_eye(site: Site) -> list[Tensor]:
    dtype = site.option("dtype", site.draw.choice(site.types(None)).code)
    return site.node(site.x, dtype=dtype, k=site.option("k", 1, -1, 0, 2, -7))


def _filled(node: Node, shape: Array) -> Array:
    return np.full(shape.tolist(), node.get("value", np.zeros(1, np.float32)).reshape(()))


def _draw_filled(site: Site) -> list[Tensor]:
    value = ANY.values(site.rng(), site.x.type, [1], site.style)
    is_default = site.x.type is FLOAT32 and site.draw.boolean(0.2)
    return site.node(site.integers(site.x.shape), value=None if is_default else value)


def _length(start: Array, limit: Array, delta: Array) -> int:
    if not (all(np.isfinite(each) for each in (start, limit, delta)) and delta):
        raise CannotJudge("this Range has no length")
    if start.dtype.kind != "f":
        return max(-((start.item() - limit.item()) // delta.item()), 0)
    return max(math.ceil((limit.item() - start.item()) / delta.item()), 0)


def _range(node: Node, start: Array, limit: Array, delta: Array) -> Array:
    if (length := _length(start, limit, delta)) > _LONGEST_RANGE:
        raise CannotJudge(f"this Range has {length:,} elements")
    return np.asarray(start + np.arange(length, dtype=start.dtype) * delta).reshape(-1)


def _range_bound(node: Node, numerics: Numerics, start: Interval, limit: Interval, delta: Interval) -> Interval:
    if not start.type.is_float:
        return Interval.point(_range(node, start.value(), limit.value(), delta.value()))
    given = [x.value() for x in (start, limit, delta)]
    length = _length(*map(as_float64, given))
    if length != max(math.ceil(as_float64((given[1] - given[0]) / given[2]).item()), 0):
        raise CannotJudge("the length of this Range depends on rounding")
    # Each element may come from the one before it. 16-bit floats are summed in float32.
    terms = rearranged(lambda first, step: np.asarray(np.where(np.arange(length) == 0, first, step)), start, delta)
    return contraction.sums(np.cumsum, terms, length, replace(numerics, accumulator="float32"))


def _draw_range(site: Site) -> list[Tensor] | None:
    type_, draw = site.x.type, site.draw
    count, delta = draw.choice((3, 1, 0, 8, 17, 33)), draw.choice((1, 2, -1, 3, -2))
    start = draw.integer(-9, 9)
    if type_.is_integer:
        start += draw.choice((0, 0, type_.highest - 200, type_.lowest + 200))
        numbers = [start, start + count * delta - draw.integer(0, abs(delta) - 1) * (1 if delta > 0 else -1), delta]
        return site.node(*(site.setting(np.array(each, type_.dtype)) for each in numbers))
    # A limit halfway between two elements leaves the length clear of rounding.
    step, short = (delta / 4, 0) if site.style is Style.EXACT else (delta * 0.3, 0.5)
    return site.node(
        *(site.setting(store(np.array(each), type_)) for each in (start / 2, start / 2 + (count - short) * step, step))
    )


OPERATORS = [
    _exactly(
        "Shape",
        lambda node, x: np.array(x.shape[node.get("start") : node.get("end")], np.int64),
        _draw_shape,
        Subject(),
    ).having(Trait.TAKES_EMPTY),
    _exactly("Size", lambda node, x: np.array(x.size, np.int64), unary, Subject()),
    _exactly("EyeLike", _eye, _draw_eye, Subject(range(2, 3))),
    Operator(
        "ConstantOfShape",
        _filled,
        bound=lambda node, numerics, shape: Interval.point(_filled(node, shape.value())),
        draw=_draw_filled,
        subject=Subject(position=None),
        constraint=lambda node, shape: are_lengths(shape),
    ),
    Operator(
        "Range",
        _range,
        bound=_range_bound,
        draw=_draw_range,
        subject=Subject(position=None),
        rounds=True,
        constraint=lambda node, *operands: are_single(*operands),
        strict_constraint=lambda node, *operands: have_shape((), *operands),
    ),
]
