"""Resize."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from itertools import product
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics
from graphcert.ops.alignment import Alignment, from_the_back
from graphcert.ops.builder import Tensor
from graphcert.ops.constraints import are_axes, have_shape
from graphcert.ops.families.resampling import Sampling, Taps, crops, samplings
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors import budgets, contraction
from graphcert.tensors.domains import FINITE
from graphcert.tensors.draw import Draw
from graphcert.tensors.interval import Interval, finite_reach, one_of, opened, rearranged, select, undefined_at
from graphcert.tensors.types import BOOL, FLOAT32

# A weight is a polynomial in the distance to its tap. These bound its slope, and its error in ULP of 1.0.
_SLOPE = 3
_FEW_TAPS = 16
_WEIGHT_ULPS = {"linear": 4, "cubic": 32}


def _applied(weights: Sequence[Array], taps: Sequence[Taps], x: Array) -> Array:
    for shares, (axis, places, *_) in zip(weights, taps, strict=True):
        rows = np.moveaxis(x, axis, -1)
        if shares.shape[1] > _FEW_TAPS:
            total = np.einsum("...rt,rt->...r", rows[..., places], shares)
        else:  # in a fraction of the memory
            total = sum(rows[..., at] * share for at, share in zip(places.T, shares.T, strict=True))
        x = np.moveaxis(total, -1, axis)
    return x


def _outside(axes: Sequence[Sampling], rank: int, side: int = 0) -> Array:
    masks = (each.outside(side).reshape([-1] + [1] * (rank - 1 - each.axis)) for each in axes)
    return np.asarray(reduce(np.logical_or, masks, np.array(False)))


def _is_nearest(node: Node) -> bool:
    return bool(node.get("mode", "nearest") == "nearest")


def _unless_empty(setting: Array | None) -> Array | None:
    """Return None for an empty operand, which ONNX takes to be absent."""
    return setting if setting is not None and setting.size else None


def _values(
    node: Node, x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None
) -> Array:
    axes = samplings(node, x.shape, roi, scales, _unless_empty(sizes), keeps_ties=_is_nearest(node))
    if _is_nearest(node):
        y = reduce(lambda part, each: part.take(each.nearest(node), each.axis), axes, x)
    else:
        taps = [each.taps(node) for each in axes]
        weights = [each.weights for each in taps]
        finite = np.isfinite(x)  # a weight of zero must not spread what is not
        is_corrupted = _applied(list(map(np.abs, weights)), taps, 1.0 * ~finite)
        y = np.where(is_corrupted, np.nan, _applied(weights, taps, np.where(finite, x, 0)))
    fill = np.array(node.get("extrapolation_value", 0.0)).astype(y.dtype)
    return np.where(_outside(axes, x.ndim) & crops(node), fill, y)


def _nearest(node: Node, x: Interval, axes: Sequence[Sampling]) -> Interval:
    """Bound a Resize in nearest mode. Either neighbour will do along each axis that has a tie."""

    def taken(places: Sequence[Array], part: Array) -> Array:
        for each, indices in zip(axes, places, strict=True):
            part = part.take(indices, each.axis)
        return part

    sides = ((each.nearest(node, -1), each.nearest(node, 1)) for each in axes)
    distinct = (pair[:1] if np.array_equal(*pair) else pair for pair in sides)
    return one_of(*(rearranged(partial(taken, places), x.settled() if axes else x) for places in product(*distinct)))


def _interpolated(node: Node, numerics: Numerics, x: Interval, axes: Sequence[Sampling]) -> Interval:
    if not x.type.is_float:
        raise CannotJudge("ONNX does not say how Resize rounds to an integer")
    finite = np.isfinite(x.hi - x.lo) & ~x.nan
    # An axis that is left alone may be interpolated all the same, and zero times an infinity is NaN.
    spreads = np.full((), not finite.all())
    if not axes:
        return opened(x, spreads)
    taps = [each.taps(node) for each in axes]
    weights, touched = [each.weights for each in taps], [1.0 * each.touched for each in taps]
    sizes, wide = list(map(np.abs, weights)), contraction.accumulator(x.type, numerics)
    # Weights may be float32 for any type, as the scales are.
    error = _WEIGHT_ULPS[node.get("mode")] * max(budgets.unit(wide), FLOAT32.epsilon)
    loose = [
        size + tap * (_SLOPE * each.slack[:, None] + error)
        for size, tap, each in zip(sizes, touched, axes, strict=True)
    ]
    # The difference of two large neighbours may overflow.
    ordinary = finite & (finite_reach(x.lo, x.hi) <= x.type.highest / 4)
    lo, hi = np.where(ordinary, x.lo, 0.0), np.where(ordinary, x.hi, 0.0)
    middle, reach = _applied(weights, taps, lo / 2 + hi / 2), _applied(loose, taps, finite_reach(lo, hi))
    radius = _applied(sizes, taps, hi / 2 - lo / 2) + reach - _applied(sizes, taps, finite_reach(lo, hi))
    count = math.prod(int(tap.sum(1).max(initial=1)) for tap in touched)
    radius = radius + reach * ((len(axes) + 1) * x.type.epsilon + count * wide.epsilon) + count * x.type.tiny
    radius = radius + count * x.type.smallest_normal * numerics.flushes_subnormals
    # A tap of weight zero may be multiplied or skipped. So an overflow also spreads along the axes that are left alone.
    alone = tuple(set(range(len(x.shape))) - {each.axis for each in axes})
    may_overflow = (_applied(touched, taps, 1.0 * ~ordinary) > 0).any(alone, keepdims=True)
    corrupted = may_overflow | ~np.isfinite(middle + radius) | spreads
    y = opened(Interval.between(x.type, middle - radius, middle + radius), corrupted)
    return undefined_at(y, _applied(touched, taps, 1.0 * x.undefined) > 0)


def _bound(
    node: Node,
    numerics: Numerics,
    x: Interval,
    *settings: Interval | None,
    by_lengths: bool = False,
    rounds_ties: bool = False,
) -> Interval:
    roi, scales, sizes = (each.setting() if each else None for each in (*settings, None, None)[:3])
    sizes = _unless_empty(sizes)

    def reading(whole: bool) -> Interval:
        axes = samplings(node, x.shape, roi, scales, sizes, whole, by_lengths, _is_nearest(node) and not rounds_ties)
        y = _nearest(node, x, axes) if _is_nearest(node) else _interpolated(node, numerics, x, axes)
        if not crops(node):
            return y
        surely, possibly = (_outside(axes, len(x.shape), side) for side in (1, -1))
        fill = Interval.constant(node.get("extrapolation_value", 0.0), x.type)
        return select(Interval.between(BOOL, surely, possibly), fill, y)

    is_scaled = sizes is None or node.get("keep_aspect_ratio_policy")
    return one_of(reading(True), reading(False)) if is_scaled and not by_lengths else reading(True)


def _alignment(node: Node, rank: int, x: Array, roi: Any = None, scales: Any = None, sizes: Any = None) -> Alignment:
    """Align the axes that a scale of 1 leaves alone."""
    if crops(node) or _unless_empty(sizes) is not None:
        return []
    scaled = [axis % rank for axis, scale in zip(node.get("axes", range(rank)), scales, strict=True) if scale != 1]
    return [from_the_back(x, rank, [*scaled, *(each.axis for each in samplings(node, x.shape, roi, scales, None))])]


def _draw(site: Site) -> list[Tensor]:
    draw, shape = site.draw, site.x.shape
    mode = site.option("mode", "nearest", *(("linear", "linear", "cubic") if site.x.type.is_float else ()))
    is_nearest = mode in (None, "nearest")
    transforms = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "tf_crop_and_resize"]
    transforms += ["half_pixel_symmetric"] * (site.opset >= 19)
    transforms += ["tf_half_pixel_for_nn"] * (site.opset < 13 and is_nearest)
    transform = site.option("coordinate_transformation_mode", *transforms)
    resized = range(2 if site.rank > 2 else 0, site.rank) if draw.boolean(0.9) else [draw.integer(0, site.rank - 1)]
    named = site.option("axes", [site.signed(axis) for axis in draw.shuffled(resized)])
    axes = [axis % site.rank for axis in named or range(site.rank)]
    factors = [
        draw.choice((2, 0.5, 1.5, 3, 0.75, 1.25, 1)[: 7 if shape[axis] < 20 else 2]) if axis in resized else 1
        for axis in axes
    ]
    factors = [
        factor if int(shape[axis] * factor) not in (0, shape[axis]) else 1
        for axis, factor in zip(axes, factors, strict=True)
    ]
    roi = scales = sizes = policy = None
    if transform in ("tf_crop_and_resize", "align_corners") or draw.boolean():
        counts = [
            int(shape[axis] * factor) + draw.integer(0, axis in resized)
            for axis, factor in zip(axes, factors, strict=True)
        ]
        sizes = site.integers(counts)
        if named and transform != "tf_crop_and_resize" and len({shape[axis] for axis in axes}) == 1:
            policy = site.option("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    else:
        scales = site.setting(np.array(factors, np.float32))
    if transform == "tf_crop_and_resize":
        ends = [
            draw.choice(options) if axis in resized else options[0]
            for options in ((0, 0.25, -0.25), (1, 0.625, 1.25))
            for axis in axes
        ]
        roi = site.setting(np.array(ends, np.float32))
    if site.opset < 13:  # where these inputs are not optional
        roi, scales = (each or site.place(np.zeros(0, np.float32), fed=False) for each in (roi, scales))
    return site.node(
        *(site.x, roi, scales, sizes),
        mode=mode,
        axes=named,
        coordinate_transformation_mode=transform,
        keep_aspect_ratio_policy=policy,
        nearest_mode=site.option("nearest_mode", "floor", "ceil", "round_prefer_ceil", "round_prefer_floor")
        if is_nearest
        else None,
        antialias=None if is_nearest or transform == "tf_crop_and_resize" else site.option("antialias", 0, 1),
        cubic_coeff_a=site.option("cubic_coeff_a", -0.5) if mode == "cubic" else None,
        exclude_outside=site.option("exclude_outside", 0, 1) if mode == "cubic" else None,
        extrapolation_value=site.option("extrapolation_value", 1.0) if transform == "tf_crop_and_resize" else None,
    )


def _shape(draw: Draw) -> tuple[int, ...]:
    rank = draw.choice((4, 4, 4, 4, 2, 3, 5))
    leading = [draw.integer(1, 2) for _ in range(2 if rank > 2 else 0)]
    return *leading, *(draw.integer(1, 7 if rank < 5 else 4) for _ in range(rank - len(leading)))


def _settings_fit(
    node: Node, x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None
) -> bool:
    axes = node.get("axes", range(x.ndim))
    given = [each for each in (scales, sizes) if each is not None and each.size]
    if not (are_axes(axes, x.ndim) and len(given) == 1 and have_shape([len(axes)], *given) and (given[0] > 0).all()):
        return False
    return not crops(node) or have_shape([2 * len(axes)], roi)


_CHOICES = {
    "mode": ("nearest", "linear", "cubic"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "coordinate_transformation_mode": (
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
        *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
    ),
}

OPERATORS = [
    Operator(
        "Resize",
        _values,
        bound=_bound,
        since=11,
        readings=[Operator("Resize", _values, bound=partial(_bound, by_lengths=True))],
        poor_readings=[
            Operator("Resize", _values, bound=partial(_bound, by_lengths=each, rounds_ties=True), differs=_is_nearest)
            for each in (False, True)
        ],
        weakness="ties",
        draw=_draw,
        subject=Subject(range(1, 6), FINITE, empty=False, shape=_shape),
        rounds=True,
        traits=Trait.TAKES_SETTINGS,
        constraint=_settings_fit,
        choices=_CHOICES,
        aligned=_alignment,
    )
]
