"""GridSample, on which the other operators that sample between pixels are built."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import product

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics
from graphcert.ops.builder import Tensor
from graphcert.ops.families.resampling import cubic_weights
from graphcert.ops.families.windows import images
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.tensors import budgets
from graphcert.tensors.domains import Domain
from graphcert.tensors.interval import Interval, finite_reach, one_of, opened, rearranged
from graphcert.tensors.radii import around, middle_and_radius
from graphcert.tensors.rounding import as_float64, lowest_bit
from graphcert.tensors.types import FLOAT32, ElementType

Taps = tuple[Array, Array]  # places and weights along one axis, with the taps on the first axis
_COORDINATE_ROUNDINGS = 4
_WEIGHT_ULPS = {"linear": 2, "cubic": 32}  # of 1.0


def _mode(node: Node) -> str:
    return str(node.get("mode", "linear").removeprefix("bi"))


def _pixels(node: Node, grid: Array, sizes: Sequence[int]) -> list[Array]:
    """Convert the grid to pixel coordinates along each spatial axis. The grid lists the axes in reverse."""
    corners = node.get("align_corners", 0)
    return [
        (as_float64(grid[..., -1 - at]) + 1) * (n - corners) / 2 - 0.5 * (1 - corners) for at, n in enumerate(sizes)
    ]


def _taps(node: Node, at: Array, size: int, clamps_first: bool = False) -> Taps:
    mode, padding, corners = _mode(node), node.get("padding_mode", "zeros"), node.get("align_corners", 0)
    at = np.clip(np.nan_to_num(at), -(2.0**52), 2.0**52)
    if clamps_first:
        at = np.where(np.abs(at - (size - 1) / 2) > (size - corners) / 2, np.clip(at, 0, size - 1), at)
    steps = {"nearest": [0], "linear": [0, 1], "cubic": [-1, 0, 1, 2]}[mode]
    places = np.add.outer(steps, np.rint(at) if mode == "nearest" else np.floor(at))
    d = np.abs(places - at)
    weights = np.ones_like(d) if mode == "nearest" else 1 - d if mode == "linear" else cubic_weights(d)
    if padding == "reflection":
        period = max(2 * (size - corners), 1)
        places = np.minimum(places % period, period - 1 + corners - places % period)
    elif padding == "zeros":
        weights = weights * ((places >= 0) & (places < size))
    return np.clip(places, 0, size - 1).astype(np.int64), weights


def _picked(places: Sequence[Array], x: Array) -> Array:
    spatial = (1,) * (places[0].ndim - 1)
    batch, channel = np.arange(len(x)).reshape(-1, 1, *spatial), np.arange(x.shape[1]).reshape(-1, *spatial)
    return np.asarray(x[batch, channel, *(each[:, None] for each in places)])


def _weighted(x: Array, taps: Sequence[Taps]) -> Array:
    """Sum the weighted taps of `x`. All taps of the last axis are taken at once, along a further array axis."""
    last = tuple(np.moveaxis(part, 0, 1) for part in taps[-1])
    corners = product(*([(at[:, None], w[:, None]) for at, w in zip(*each, strict=True)] for each in taps[:-1]), [last])
    terms = (
        _picked([at for at, _ in each], x) * reduce(np.multiply, (w for _, w in each))[:, None] for each in corners
    )
    return np.asarray(reduce(np.add, terms).sum(2))


def _nearest(taps: Sequence[Taps], x: Array) -> Array:
    is_inside = reduce(np.logical_and, (weights[0] > 0 for _, weights in taps))
    return np.where(is_inside[:, None], _picked([places[0] for places, _ in taps], x), np.zeros((), x.dtype))


def _values(node: Node, x: Array, grid: Array) -> Array:
    taps = list(map(partial(_taps, node), _pixels(node, grid, x.shape[2:]), x.shape[2:]))
    return _nearest(taps, x) if _mode(node) == "nearest" else _weighted(x, taps)


def _slack(node: Node, grid: Interval, sizes: Sequence[int], working: ElementType) -> list[Array]:
    """Return how far each coordinate may be off. One with few bits is exact, so there a tie has one right side."""
    slacks = []
    for at, size in enumerate(sizes):
        lo, hi = grid.lo[..., -1 - at], grid.hi[..., -1 - at]
        reach = (finite_reach(lo, hi) + 2) * size
        is_exact = (lo == hi) & (2 * reach <= np.minimum(lowest_bit(lo), 1) * 2.0**working.precision)
        if node.get("padding_mode") == "reflection":  # which may come before or after the rounding of a tie
            is_exact &= np.abs(lo) < 1
        slacks.append((hi - lo) * size / 4 + ~is_exact * reach / 2 * _COORDINATE_ROUNDINGS * working.epsilon)
    return slacks


def _bound(
    node: Node, numerics: Numerics, x: Interval, grid: Interval, is_narrow: bool = False, clamps_first: bool = False
) -> Interval:
    """Bound a GridSample. A 16-bit float is computed in float32, unless `is_narrow` is set."""
    types = [each.type for each in (x, grid) if each.type.is_float]
    working = min(types, key=lambda each: each.precision)
    working = working if is_narrow or not working.is_coarse else FLOAT32
    sizes, taps_at = x.shape[2:], partial(_taps, node, clamps_first=clamps_first)
    centre, _, is_lost = middle_and_radius(grid)
    pixels, slacks = _pixels(node, centre, sizes), _slack(node, grid, sizes, working)
    sides = [
        [taps_at(at + sign * slack, n) for sign in (-1, 1)] for at, slack, n in zip(pixels, slacks, sizes, strict=True)
    ]
    is_lost = (is_lost.any(-1) | (reduce(np.maximum, slacks) > 0.5))[:, None]
    if _mode(node) == "nearest":
        picked = one_of(*(rearranged(partial(_nearest, taps), x.settled()) for taps in product(*sides)))
        return opened(picked, np.broadcast_to(is_lost, picked.shape))
    if not x.type.is_float:
        raise CannotJudge("ONNX does not say how GridSample rounds to an integer")
    middle, radius, is_corrupted = middle_and_radius(x)
    taps = list(map(taps_at, pixels, sizes))
    y = _weighted(middle, taps)
    error = _weighted(radius, [(places, np.abs(weights)) for places, weights in taps])
    for axis, moved in enumerate(sides):
        error = error + np.maximum(
            *(np.abs(_weighted(middle, [*taps[:axis], each, *taps[axis + 1 :]]) - y) for each in moved)
        )
    # A tap of weight zero may be multiplied or skipped.
    touched = [
        (np.concatenate([low[0], high[0]]), np.full((2 * len(low[0]), *low[0].shape[1:]), 0.5)) for low, high in sides
    ]
    ulps = len(sizes) * (_WEIGHT_ULPS[_mode(node)] + 2)
    unit = working.epsilon if is_narrow else budgets.unit(working)
    error = error + _weighted(np.abs(middle) + radius, touched) * ulps * unit
    return around(x.type, y, error, is_lost | (_weighted(1.0 * is_corrupted, touched) > 0))


def _draw(site: Site) -> list[Tensor] | None:
    draw, spatial = site.draw, site.rank - 2
    if site.opset < 20 and spatial != 2:
        return None
    prefix = "bi" if site.opset < 20 else ""
    mode = site.option("mode", f"{prefix}linear", "nearest", f"{prefix}cubic") if site.x.type.is_float else "nearest"
    shape = (site.x.shape[0], *(draw.integer(1, 4) for _ in range(spatial)), spatial)
    type_, reach = site.x.type if site.x.type in site.types(1) else FLOAT32, draw.choice((1.25, 1, 4))
    grid = site.operand(type_, shape, Domain(-reach, reach, nan=False))
    if draw.boolean(0.3):  # on pixels, and halfway between them
        grid = site.given((site.rng().integers(-10, 11, shape) / 8).astype(type_.dtype))
    padding = site.option("padding_mode", "zeros", "border", "reflection")
    return site.node(site.x, grid, mode=mode, padding_mode=padding, align_corners=site.option("align_corners", 1, 0))


def _clamping_matters(node: Node) -> bool:
    """Tell whether it matters if the location is padded or each tap around it. The text allows both."""
    return _mode(node) == "cubic" and node.get("padding_mode") == "border"


OPERATORS = [
    Operator(
        "GridSample",
        _values,
        bound=_bound,
        readings=[
            Operator("GridSample", _values, bound=partial(_bound, is_narrow=True)),
            Operator("GridSample", _values, bound=partial(_bound, clamps_first=True), differs=_clamping_matters),
        ],
        draw=_draw,
        subject=images(Domain(-(2**14), 2**14, nan=False)),
        rounds=True,
        constraint=lambda node, x, grid: grid.ndim == x.ndim and (len(grid), grid.shape[-1]) == (len(x), x.ndim - 2),
        choices={
            "mode": ("linear", "nearest", "cubic", "bilinear", "bicubic"),
            "padding_mode": ("zeros", "border", "reflection"),
            "align_corners": (0, 1),
        },
    )
]
