"""Operators that read elements at places which a tensor gives."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.ops import exactness
from graphcert.ops.builder import Tensor, int64s
from graphcert.ops.constraints import are_axes, are_indices, are_single, have_shape
from graphcert.ops.families.movement import gather_gradient, in_range, movement, one_hot
from graphcert.ops.families.movement_draws import indices
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject, at_least
from graphcert.tensors.conversion import convert
from graphcert.tensors.domains import Domain
from graphcert.tensors.interval import Interval, rearranged
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import BOOL, FLOAT32, INT64


def element_places(node: Node, shape: tuple[int, ...], chosen: Array) -> Array:
    """Return the flat position of each element that GatherElements reads or ScatterElements writes."""
    axis, grid = node.get("axis", 0), list[Array](np.indices(chosen.shape, sparse=True))
    grid[axis] = in_range(chosen, shape[axis])
    return np.asarray(np.ravel_multi_index(grid, shape))


def slice_places(node: Node, shape: tuple[int, ...], chosen: Array) -> Array:
    """Return the flat position of each element that GatherND reads or ScatterND writes."""
    shared = node.get("batch_dims", 0)
    chosen = in_range(chosen, np.array(shape[shared : shared + chosen.shape[-1]], np.int64))
    grid = (*np.indices(chosen.shape[:-1], sparse=True)[:shared], *np.moveaxis(chosen, -1, 0))
    inner = shape[len(grid) :]
    slices = np.ravel_multi_index(grid, shape[: len(grid)]) if grid else np.zeros(chosen.shape[:-1], np.int64)
    return np.asarray(np.add.outer(slices * math.prod(inner), np.arange(math.prod(inner)).reshape(inner)))


def _draw_gather_elements(site: Site) -> list[Tensor]:
    axis = site.axis()
    shape = [site.draw.choice((size, size, site.draw.integer(1, size))) for size in site.x.shape]
    shape[axis] = site.draw.integer(1, 5)
    return site.node(
        site.x, site.given(indices(site, site.x.shape[axis], tuple(shape))), axis=axis or site.option("axis", 0)
    )


def _draw_gather_slices(site: Site) -> list[Tensor]:
    draw, shape = site.draw, site.x.shape
    shared = site.option("batch_dims", draw.integer(0, site.rank - 1))
    first = shared or 0
    sizes = np.array(shape[first : draw.integer(first + 1, site.rank)])
    outer = (*shape[:first], *(draw.integer(1, 3) for _ in range(draw.choice((1, 0, 2)))))
    chosen = site.rng().integers(-sizes * draw.boolean(), sizes, (*outer, len(sizes)))
    return site.node(site.x, site.given(chosen.astype(draw.choice(site.types(1)).dtype)), batch_dims=shared)


def _draw_compress(site: Site) -> list[Tensor]:
    axis = site.axis() if site.draw.boolean(0.7) else None
    size = site.x.example.size if axis is None else site.x.shape[axis]
    kept = site.rng().random(site.draw.choice((size, size, (size + 1) // 2))) < 0.6
    return site.node(site.x, site.setting(kept), axis=axis)


def _nonzero(node: Node, x: Array) -> Array:
    return np.argwhere(x != 0).T.astype(np.int64)


def _nonzero_bound(node: Node, numerics: Numerics, x: Interval) -> Interval:
    return Interval.point(_nonzero(node, convert(x, BOOL, numerics).value()))


def _draw_nonzero(site: Site) -> list[Tensor] | None:
    sizes = np.abs(as_float64(site.x.example))
    may_be_flushed = ((sizes > 0) & (sizes < site.x.type.smallest_normal)).any()
    return None if may_be_flushed else site.node(site.x)


def _one_hot(node: Node, chosen: Array, depth: Array, values: Array) -> Array:
    count, whole = int(depth.item()), chosen.astype(np.int64)
    hits = np.where(whole < 0, whole + count, whole)[..., None] == np.arange(count)
    return np.where(np.moveaxis(hits, -1, node.get("axis", -1)), values[1:], values[:1])


def _one_hot_bound(node: Node, numerics: Numerics, chosen: Interval, depth: Interval, values: Interval) -> Interval:
    whole, count = (convert(each, INT64, Numerics()).value() for each in (chosen, depth))
    return rearranged(partial(_one_hot, node, whole, count), values)


def _draw_one_hot(site: Site) -> list[Tensor]:
    draw = site.draw
    depth = np.full(draw.choice(((), (1,))), draw.integer(1, 9), draw.choice((INT64, INT64, *site.types(1))).dtype)
    values = site.operand(draw.choice((FLOAT32, FLOAT32, INT64, draw.choice(site.types(2)))), (2,))
    return site.node(site.x, site.setting(depth), values, axis=site.option("axis", site.axis(site.rank + 1)))


def elements_fit(node: Node, x: Array, chosen: Array, updates: Array | None = None) -> bool:
    axis = node.get("axis", 0)
    if chosen.ndim != x.ndim or not are_axes([axis], x.ndim) or not have_shape(chosen.shape, updates):
        return False
    is_within = all(chosen.shape[at] <= size for at, size in enumerate(x.shape) if at != axis % x.ndim)
    return is_within and are_indices(chosen, x.shape[axis])


def slices_fit(node: Node, x: Array, chosen: Array, updates: Array | None = None) -> bool:
    shared = node.get("batch_dims", 0)
    if chosen.ndim <= shared or chosen.shape[:shared] != x.shape[:shared] or shared + chosen.shape[-1] > x.ndim:
        return False
    end = shared + chosen.shape[-1]
    is_within = are_indices(chosen, np.array(x.shape[shared:end], np.int64))
    return is_within and have_shape((*chosen.shape[:-1], *x.shape[end:]), updates)


def _condition_fits(node: Node, x: Array, kept: Array) -> bool:
    axis = node.get("axis")
    if kept.ndim != 1 or not (axis is None or are_axes([axis], x.ndim)):
        return False
    return not kept[x.size if axis is None else x.shape[axis] :].any()


def _elements_gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor, chosen: Tensor) -> Sequence[Tensor]:
    axis = node.get("axis", 0) % len(x.shape)
    spread = (*chosen.shape[: axis + 1], 1, *chosen.shape[axis + 1 :])
    dx = dy.reshape(spread).where(one_hot(chosen.reshape(spread), x.shape[axis], axis + 1)).sum([axis])
    missing = np.subtract(x.shape, dx.shape)  # the indices may be shorter along the other axes
    return [dx.op("Pad", int64s([*[0] * len(missing), *missing])) if missing.any() else dx]


def _slices_gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor, chosen: Tensor) -> Sequence[Tensor]:
    """Build GatherND's gradient as that of a Gather of rows, whose numbers are worked out from the indices."""
    batch, depth = node.get("batch_dims", 0), chosen.shape[-1]
    lengths, batches = x.shape[batch : batch + depth], math.prod(x.shape[:batch])
    places = chosen.reshape((batches, -1, depth))
    places = (places + int64s(lengths)).where(places.op("Less", 0), places)
    strides = int64s(math.prod(lengths[axis + 1 :]) for axis in range(depth))
    rows = (places * strides).sum([2]) + int64s(range(batches))[:, None] * math.prod(lengths)
    table = x.reshape((batches * math.prod(lengths), math.prod(x.shape[batch + depth :])))
    return [gather_gradient(replace(node, attributes={}), dy, y, table, rows)[0].reshape(x.shape)]


OPERATORS = [
    movement(
        "GatherElements",
        lambda node, x, chosen: x.reshape(-1)[element_places(node, x.shape, chosen)],
        _draw_gather_elements,
        _elements_gradient,
        subject=at_least(1, empty=False),
    ).having(constraint=elements_fit),
    movement(
        "GatherND",
        lambda node, x, chosen: x.reshape(-1)[slice_places(node, x.shape, chosen)],
        _draw_gather_slices,
        _slices_gradient,
        subject=Subject(range(1, 5), empty=False),
    ).having(constraint=slices_fit),
    movement(
        "Compress",
        lambda node, x, kept: np.compress(kept, x, node.get("axis")),
        _draw_compress,
        subject=at_least(1, empty=False),
    ).having(constraint=_condition_fits),
    Operator(
        "NonZero", _nonzero, bound=_nonzero_bound, draw=_draw_nonzero, subject=at_least(1), exact=exactness.determined
    ),
    Operator(
        "OneHot",
        _one_hot,
        bound=_one_hot_bound,
        since=11,
        exact=lambda values, node, numerics, *operands: (
            not any(x.type.is_float for x in operands[:2]) and not operands[2].expression
        ),
        draw=_draw_one_hot,
        subject=Subject(range(1, 5), Domain(-12, 12, nan=False)),
        constraint=lambda node, chosen, depth, values: are_single(depth) and values.shape == (2,),
    ),
]
