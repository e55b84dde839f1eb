"""Operators that write elements at places which a tensor gives."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics
from graphcert.ops import exactness
from graphcert.ops.builder import Tensor
from graphcert.ops.constraints import are_axes, are_distinct, have_shape
from graphcert.ops.exactness import Values
from graphcert.ops.families.indexing import element_places, elements_fit, slice_places, slices_fit
from graphcert.ops.families.movement import movement
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import at_least
from graphcert.tensors import arithmetic, integers
from graphcert.tensors.arithmetic import add, multiply
from graphcert.tensors.conversion import converted_either_way
from graphcert.tensors.domains import Domain
from graphcert.tensors.exact import Exact, Terms
from graphcert.tensors.interval import Interval, one_of, rearranged, select, undefined_at
from graphcert.tensors.types import BOOL

Places = Callable[[Node, tuple[int, ...], Array], Array]

_REDUCTIONS: dict[str, tuple[np.ufunc, Callable[[Interval, Interval], Interval]]] = {
    "add": (np.add, add),
    "mean": (np.add, add),
    "mul": (np.multiply, multiply),
    "max": (np.maximum, partial(arithmetic.extreme, np.maximum)),
    "min": (np.minimum, partial(arithmetic.extreme, np.minimum)),
}
# Each update to one place costs a copy of the result.
_MOST_UPDATES, _MOST_COPIED, _MOST_ROUNDS = 256, 2**24, 8
_UPDATES = Domain(nan=False, infinite=False, factors=4)


def written(places: Array, x: Array, updates: Array) -> Array:
    result = np.array(x).reshape(-1)
    result[places] = updates
    return result.reshape(x.shape)


def _turns(places: Array) -> tuple[Array, Array]:
    """Return the updates' numbers in the order of their places, and how many to the same place come before each."""
    order, numbers = np.argsort(places, kind="stable"), np.arange(len(places))
    is_first = np.diff(places[order], prepend=-1) != 0
    return order, numbers - np.maximum.accumulate(numbers * is_first)


def _rounds(places: Array) -> Iterator[Array]:
    """Yield the numbers of the updates, in groups within which no place comes twice."""
    order, turns = _turns(places)
    return (order[turns == turn] for turn in range(turns.max(initial=-1) + 1))


def _combined_in_pairs(
    combine: Callable[[Interval, Interval], Interval], places: Array, updates: Interval
) -> tuple[Array, Interval]:
    """Combine updates to the same place in pairs, which leaves about half as many with the same effect."""
    order, turns = _turns(places)
    seconds = np.flatnonzero(turns % 2)
    firsts, single = order[seconds - 1], np.delete(order, np.append(seconds, seconds - 1))
    pairs = combine(_taken(updates, firsts), _taken(updates, order[seconds]))
    return places[np.append(firsts, single)], rearranged(np.append, pairs, _taken(updates, single))


def _taken(x: Interval, places: Array) -> Interval:
    return rearranged(lambda part: part.reshape(-1)[places], x)


def _terms(places: Array, shape: tuple[int, ...]) -> Array:
    """Count the values that meet at each place, the original one included."""
    return np.bincount(places.reshape(-1), minlength=math.prod(shape)).reshape(shape) + 1


def _mean(total: Interval, terms: Array) -> Interval:
    count = converted_either_way(Interval.point(terms), total.type)
    mean = arithmetic.divide(total, count) if total.type.is_float else integers.corners(np.floor_divide, total, count)
    return select(Interval.point(terms > 1), mean, total)


def _scatter(name: str, places_of: Places, draw: Callable[[Site], list[Tensor]]) -> Operator:
    def values(node: Node, x: Array, chosen: Array, updates: Array) -> Array:
        places, reduction = places_of(node, x.shape, chosen), node.get("reduction", "none")
        if reduction == "none":
            return written(places, x, updates)
        result = np.array(x).reshape(-1)
        _REDUCTIONS[reduction][0].at(result, places.reshape(-1), updates.reshape(-1))
        if reduction == "mean":
            divide = np.divide if x.dtype.kind == "f" else np.floor_divide
            result = divide(result, _terms(places, x.shape).reshape(-1).astype(x.dtype))
        return result.reshape(x.shape)

    def bound(node: Node, numerics: Numerics, x: Interval, chosen: Interval, updates: Interval) -> Interval:
        places, reduction = places_of(node, x.shape, chosen.value()).reshape(-1), node.get("reduction", "none")
        if reduction == "none":
            # Of several updates to one place, any may be the last.
            y = rearranged(lambda data, new: written(places, data, new.reshape(-1)), x, updates)
            terms = _terms(places, x.shape)
            if (repeats := terms.max(initial=1) - 1) > _MOST_UPDATES or (repeats - 1) * terms.size > _MOST_COPIED:
                return undefined_at(y, terms > 2)
            groups = list(_rounds(places))
            others = (
                rearranged(partial(written, places[group]), y, _taken(updates, group))
                for group in groups
                if len(groups) > 1
            )
            return one_of(y, *others)
        combine, terms = _REDUCTIONS[reduction][1], _terms(places, x.shape)
        for _ in range(int(terms.max(initial=0) // _MOST_ROUNDS).bit_length()):
            places, updates = _combined_in_pairs(combine, places, updates)
        for group in _rounds(places):
            combined = combine(_taken(x, places[group]), _taken(updates, group))
            x = rearranged(partial(written, places[group]), x, combined)
        return _mean(x, terms) if reduction == "mean" else x

    def exact(values: Values, node: Node, numerics: Numerics, x: Exact, chosen: Exact, updates: Exact) -> Terms | bool:
        reduction = node.get("reduction", "none")
        if reduction == "add":
            magnitudes = values(node, x.terms.magnitudes, chosen.values, updates.terms.magnitudes)
            return Terms(np.asarray(magnitudes), min(x.terms.quantum, updates.terms.quantum))
        if reduction == "none" and are_distinct(places_of(node, x.values.shape, chosen.values), x.values.size):
            return exactness.copied(values, node, numerics, x, chosen, updates)
        return reduction in ("max", "min") and not x.expression

    def has_one_result(node: Node, x: Array, chosen: Array, updates: Array) -> bool:
        return node.get("reduction", "none") != "none" or are_distinct(places_of(node, x.shape, chosen), x.size)

    return Operator(
        name,
        values,
        bound=bound,
        exact=exact,
        strict_constraint=has_one_result,
        draw=draw,
        subject=at_least(1, _UPDATES, empty=False),
        rounds=True,
        choices={"reduction": ("none", *_REDUCTIONS)},
    )


def _draw_reduction(site: Site) -> str | None:
    if site.x.type is BOOL:
        return site.option("reduction", "none")
    since = {"none": 16, "add": 16, "mul": 16, "max": 18, "min": 18, "mean": 29}
    return site.option("reduction", *(name for name, opset in since.items() if site.opset >= opset))


def _draw_elements(site: Site) -> list[Tensor]:
    """Draw a node that scatters elements. Without a reduction, no place may be written twice."""
    axis, reduction, rng = site.axis(), _draw_reduction(site), site.rng()
    shape = [site.draw.choice((size, size, site.draw.integer(1, size))) for size in site.x.shape]
    size = shape[axis] = site.x.shape[axis]
    if reduction in (None, "none"):
        chosen = rng.random(shape).argsort(axis).take(range(site.draw.integer(1, size)), axis)
    else:
        shape[axis] = site.draw.integer(1, 3)
        chosen = rng.integers(0, size, shape)
    chosen = chosen - size * (rng.random(chosen.shape) < site.draw.choice((0, 0.5)))
    places = site.given(chosen.astype(site.draw.choice(site.types(1)).dtype))
    return site.node(site.x, places, site.like(chosen.shape, _UPDATES), axis=axis or None, reduction=reduction)


def _draw_slices(site: Site) -> list[Tensor]:
    draw, reduction = site.draw, _draw_reduction(site)
    sizes, repeats = site.x.shape[: draw.integer(1, site.rank)], reduction not in (None, "none")
    count = draw.integer(1, 3 if repeats else min(math.prod(sizes), 4))
    outer = draw.choice(((count,), (count, 1), (1, count), (count,) if count > 1 else ()))
    chosen = np.stack(np.unravel_index(site.rng().choice(math.prod(sizes), count, replace=repeats), sizes), -1)
    chosen = (chosen - np.array(sizes) * draw.boolean(0.3)).reshape(*outer, len(sizes))
    places = site.given(chosen.astype(draw.choice(site.types(1)).dtype))
    return site.node(site.x, places, site.like((*outer, *site.x.shape[len(sizes) :]), _UPDATES), reduction=reduction)


def _into_cache(node: Node, cache: Array, update: Array, starts: Array | None = None) -> Array:
    axis = node.get("axis", -2)
    result, rows = np.moveaxis(np.array(cache), axis, 1), np.moveaxis(update, axis, 1)
    times = np.arange(rows.shape[1]) + (0 if starts is None else starts[:, None])
    if node.get("mode") != "circular" and ((times < 0) | (times >= result.shape[1])).any():
        raise CannotJudge("the update does not fit into the cache")
    result[np.arange(len(result))[:, None], times % result.shape[1]] = rows
    return np.moveaxis(result, 1, axis)


def _draw_into_cache(site: Site) -> list[Tensor]:
    axis, shape = site.draw.integer(1, site.rank - 1), list(site.x.shape)
    mode = site.option("mode", "linear", "circular")
    room = shape[axis]
    shape[axis] = site.draw.integer(1, room)
    starts = site.rng().integers(0, 2 * room if mode == "circular" else room - shape[axis] + 1, shape[0])
    chosen = None if axis == site.rank - 2 and site.draw.boolean() else site.signed(axis)
    return site.node(
        site.x, site.like(shape), site.given(starts) if site.draw.boolean(0.8) else None, axis=chosen, mode=mode
    )


def _update_fits(node: Node, cache: Array, update: Array, starts: Array | None = None) -> bool:
    axis = node.get("axis", -2)
    if update.ndim != cache.ndim or not are_axes([0, axis], cache.ndim) or update.shape[axis] > cache.shape[axis]:
        return False
    is_alike = all(update.shape[at] == size for at, size in enumerate(cache.shape) if at != axis % cache.ndim)
    return is_alike and have_shape(cache.shape[:1], starts)


OPERATORS = [
    _scatter("ScatterElements", element_places, _draw_elements).having(constraint=elements_fit),
    _scatter("ScatterND", slice_places, _draw_slices).having(constraint=slices_fit),
    movement("TensorScatter", _into_cache, _draw_into_cache, data=(0, 1), subject=at_least(3, empty=False)).having(
        constraint=_update_fits, choices={"mode": ("linear", "circular")}
    ),
]
