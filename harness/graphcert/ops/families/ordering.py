"""Operators that pick elements by their order."""

from collections.abc import Callable
from functools import partial

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.ops import alignment, exactness
from graphcert.ops.builder import Tensor
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import at_least
from graphcert.ops.traits import Trait
from graphcert.tensors.domains import NUMBERS
from graphcert.tensors.interval import Interval, restricted
from graphcert.tensors.types import INT64


def may_be_first_peak(lo: Array, hi: Array, axis: int) -> Array:
    """Mark the elements that can be the first of the largest along an axis."""
    lo, hi = np.moveaxis(lo, axis, 0), np.moveaxis(hi, axis, 0)
    peaks = np.maximum.accumulate(lo, 0)
    possible = hi >= peaks[-1:]
    possible[1:] &= hi[1:] > peaks[:-1]
    return np.moveaxis(possible, 0, axis)


def _reversed_order(x: Array) -> Array:
    return np.asarray(-x if x.dtype.kind == "f" else ~x)


def _ends(x: Interval, largest: bool) -> tuple[Array, Array]:
    """Return the ends of `x`, in reversed order unless `largest`, so that the wanted elements are the largest."""
    return (x.lo, x.hi) if largest else (_reversed_order(x.hi), _reversed_order(x.lo))


def _at(x: Array, places: Array, axis: int) -> Array:
    return np.take_along_axis(x, np.clip(places, 0, x.shape[axis] - 1), axis)


def _position_of(name: str, largest: bool) -> Operator:
    def bound(node: Node, numerics: Numerics, x: Interval) -> Interval:
        axis, keepdims, from_back = node.get("axis", 0), bool(node.get("keepdims", 1)), node.get("select_last_index")
        lo, hi = (np.flip(end, axis) if from_back else end for end in _ends(x, largest))
        possible = may_be_first_peak(lo, hi, axis)
        possible = np.flip(possible, axis) if from_back else possible
        first = possible.argmax(axis, keepdims=keepdims)
        last = x.shape[axis] - 1 - np.flip(possible, axis).argmax(axis, keepdims=keepdims)
        y = Interval.between(INT64, first, last, False, (x.nan | x.undefined).any(axis, keepdims=keepdims))
        return restricted(
            y, lambda at: _at(possible, at if keepdims else np.expand_dims(at, axis), axis).reshape(at.shape)
        )

    def values(node: Node, x: Array) -> Array:
        axis, keepdims = node.get("axis", 0), bool(node.get("keepdims", 1))
        find = partial(np.argmax if largest else np.argmin, axis=axis, keepdims=keepdims)
        return np.asarray(x.shape[axis] - 1 - find(np.flip(x, axis)) if node.get("select_last_index") else find(x))

    def draw(site: Site) -> list[Tensor]:
        keepdims, last = site.option("keepdims", 0, 1), site.option("select_last_index", 1, 0, 1)
        return site.node(site.x, axis=site.axis() or site.option("axis", 0), keepdims=keepdims, select_last_index=last)

    return Operator(
        name,
        values,
        bound=bound,
        draw=draw,
        subject=at_least(1, NUMBERS, empty=False),
        rounds=True,
        result_types=lambda node, types: [INT64],
        exact=exactness.determined,
        aligned=lambda node, rank, x: alignment.reducing(x, [node.get("axis", 0) % x.ndim], rank),
    )


def _top(node: Node, x: Array, count: Array) -> tuple[Array, Array]:
    axis = node.get("axis", -1)
    order = np.argsort(_reversed_order(x) if node.get("largest", 1) else x, axis, kind="stable")
    order = order.take(range(count.item()), axis)
    return np.take_along_axis(x, order, axis), order


def _top_bound(node: Node, numerics: Numerics, x: Interval, count: Interval) -> tuple[Interval, Interval]:
    axis, k = node.get("axis", -1), count.value()
    (lo, order), (hi, _) = _top(node, x.lo, k), _top(node, x.hi, k)
    # The place of an element is known if no other can pass it.
    everything = _top(node, x.lo, np.array(x.shape[axis]))[1]
    low, high = (
        np.moveaxis(np.take_along_axis(end, everything, axis), axis, 0) for end in _ends(x, node.get("largest", 1))
    )
    apart = np.minimum.accumulate(low, 0)[:-1] > np.maximum.accumulate(high[::-1], 0)[::-1][1:]
    known = np.ones(low.shape, bool)
    known[1:] &= apart
    known[:-1] &= apart
    known = np.moveaxis(known[: k.item()], 0, axis) | x.is_point.all(axis, keepdims=True)
    undefined = (x.nan | x.undefined).any(axis, keepdims=True)
    first, last = np.where(known, order, 0), np.where(known, order, x.shape[axis] - 1)

    def holds_its_value(at: Array) -> Array:
        is_repeated = (np.diff(np.sort(at, axis), axis=axis) == 0).any(axis, keepdims=True)
        return np.asarray((_at(x.hi, at, axis) >= lo) & (_at(x.lo, at, axis) <= hi) & ~is_repeated)

    values = Interval.between(x.type, lo, hi, False, undefined)
    places = restricted(Interval.between(INT64, first, last, False, undefined), holds_its_value)
    if node.get("sorted", 1) or k.item() <= 1:
        return values, places

    def sorted_places(at: Array) -> Array:
        ascending = np.sort(at, axis)
        return np.take_along_axis(ascending, _top(node, _at(x.lo, ascending, axis), k)[1], axis)

    return _in_any_order(values, axis, lambda y: _top(node, y, k)[0]), _in_any_order(places, axis, sorted_places)


def _in_any_order(x: Interval, axis: int, sort: Callable[[Array], Array]) -> Interval:
    lo, hi = (np.broadcast_to(end, x.shape) for end in (x.lo.min(axis, keepdims=True), x.hi.max(axis, keepdims=True)))
    anywhere = Interval.between(x.type, lo, hi, False, x.undefined)
    return restricted(anywhere, lambda values: np.asarray(x.contains(sort(values)).all(axis, keepdims=True)))


def _draw_top(site: Site) -> list[Tensor]:
    axis = site.axis()
    count = site.draw.choice((site.draw.integer(1, site.x.shape[axis]), 1, site.x.shape[axis]))
    largest, ordered = site.option("largest", 0, 1), site.option("sorted", int(count > 1))
    chosen = site.option("axis", -1) if axis == -1 else axis
    return site.node(site.x, site.integers([count]), outputs=2, axis=chosen, largest=largest, sorted=ordered)


OPERATORS = [
    _position_of("ArgMax", largest=True),
    _position_of("ArgMin", largest=False),
    Operator(
        "TopK",
        _top,
        bound=_top_bound,
        draw=_draw_top,
        subject=at_least(1, NUMBERS, empty=False),
        rounds=True,
        result_types=lambda node, types: [types[0], INT64],
        traits=Trait.TAKES_SETTINGS,
        since=10,
        exact=lambda values, node, *others: bool(node.get("sorted", 1)),
        aligned=alignment.across_axis(-1),
    ),
]
