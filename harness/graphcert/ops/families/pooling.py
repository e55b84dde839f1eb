"""Pools."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics
from graphcert.ops import alignment
from graphcert.ops.builder import Tensor
from graphcert.ops.composite import composite
from graphcert.ops.families.movement import summed_back
from graphcert.ops.families.reductions import norm
from graphcert.ops.families.windows import Window, draw_windows, images, patches, unpadded, windows
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.traits import Trait
from graphcert.tensors import contraction
from graphcert.tensors.domains import NUMBERS
from graphcert.tensors.interval import Interval, one_of, restricted
from graphcert.tensors.types import INT64, type_of

_SMALL_WINDOW = 64


def _overhang(axis: Window) -> int:
    """Return how far beyond the padding the last window reaches when the number of windows is rounded up."""
    return -(axis.size + axis.before + axis.after - axis.span) % axis.stride


def _starts_beyond(axis: Window) -> bool:
    return axis.after + _overhang(axis) >= axis.span


def geometry(node: Node, shape: tuple[int, ...]) -> list[Window]:
    """Return a pool's window along each spatial axis, with `ceil_mode` turned into more padding."""
    axes = windows(node, shape[2:], node.get("kernel_shape"))
    if not node.get("ceil_mode") or node.get("auto_pad", "NOTSET") != "NOTSET":
        return axes
    if node.opset < 22 and any(map(_starts_beyond, axes)):
        raise CannotJudge("before opset 22, ONNX does not say what becomes of a window that starts beyond the input")
    return [replace(axis, after=axis.after + _overhang(axis) - axis.stride * _starts_beyond(axis)) for axis in axes]


def _windows_of(axes: Sequence[Window], x: Array, fill: Any) -> Array:
    """Pad `x` with `fill`, and return its windows as a view of shape [N, C, *positions, *kernel]."""
    padded = np.full((*x.shape[:2], *(axis.before + axis.size + max(axis.after, 0) for axis in axes)), fill, x.dtype)
    padded[unpadded(axes)] = x
    return patches(padded, axes)


def pooled(axes: Sequence[Window], x: Array, fill: Any) -> Array:
    """Return the elements of each window, along a new last axis."""
    view = _windows_of(axes, x, fill)
    return view.reshape(*view.shape[: x.ndim], math.prod(axis.kernel for axis in axes))


def _over_windows(operation: np.ufunc, axes: Sequence[Window], x: Array, fill: Any = 0) -> Array:
    view = _windows_of(axes, x, fill)
    kernel = view.shape[x.ndim :]
    if math.prod(kernel) > _SMALL_WINDOW:
        return np.asarray(operation.reduce(view, tuple(range(x.ndim, view.ndim))))
    # NumPy is slow to reduce short axes.
    return np.asarray(reduce(operation, (view[(..., *offset)] for offset in np.ndindex(kernel))))


_window_sums = partial(_over_windows, np.add)


def counted(node: Node, shape: tuple[int, ...], with_pads: bool = False) -> Array:
    """Count the elements in each window. The padding that `ceil_mode` adds never counts."""
    axes = geometry(node, shape)
    if with_pads:
        axes = [
            replace(
                axis,
                size=axis.before + axis.size + min(given.after, axis.after),
                before=0,
                after=max(axis.after - given.after, 0),
            )
            for axis, given in zip(axes, windows(node, shape[2:], node.get("kernel_shape")), strict=True)
        ]
    return _window_sums(axes, np.ones((1, 1, *(axis.size for axis in axes)), np.int64))


def _average(node: Node, x: Array) -> Array:
    counts = counted(node, x.shape, node.get("count_include_pad"))
    return np.asarray(_window_sums(geometry(node, x.shape), x) / counts.astype(x.dtype))


def _average_bound(node: Node, numerics: Numerics, x: Interval) -> Interval:
    counts = counted(node, x.shape, node.get("count_include_pad"))
    averaged = partial(contraction.means, partial(_window_sums, geometry(node, x.shape)), x)
    if not (node.get("count_include_pad") and node.get("ceil_mode")):
        return averaged(counts, numerics)
    # ONNX does not say whether what `ceil_mode` adds is padding, and its tests have it both ways.
    return one_of(averaged(counts, numerics), averaged(np.array(math.prod(node.get("kernel_shape"))), numerics))


def _lp(node: Node, x: Array) -> Array:
    power = node.get("p", 2)
    return np.asarray(_window_sums(geometry(node, x.shape), np.abs(x) ** power) ** (1 / power))


def _lp_bound(node: Node, numerics: Numerics, x: Interval) -> Interval:
    summed, count = partial(_window_sums, geometry(node, x.shape)), math.prod(node.get("kernel_shape"))
    return norm(x, node.get("p", 2), lambda powers: contraction.sums(summed, powers, count, numerics))


def _peaks(node: Node, x: Array) -> Array:
    return _over_windows(np.maximum, geometry(node, x.shape), x, type_of(x).ends[0])


def _places(node: Node, peaks: Array, hi: Array) -> tuple[Array, Array]:
    """Return the flat positions in each window, and which of them may hold an element as large as its peak."""
    axes, order = geometry(node, hi.shape), (0, 1, *range(2, hi.ndim)[:: -1 if node.get("storage_order") else 1])
    places = pooled(axes, np.arange(hi.size).reshape([hi.shape[axis] for axis in order]).transpose(order), -1)
    return places, (pooled(axes, hi, type_of(hi).ends[0]) >= peaks[..., None]) & (places >= 0)


def _max(node: Node, x: Array) -> tuple[Array, ...]:
    peaks = _peaks(node, x)
    if len(node.outputs) == 1:
        return (peaks,)
    places, possible = _places(node, peaks, x)
    return peaks, places.min(-1, where=possible, initial=x.size)


def _max_bound(node: Node, numerics: Numerics, x: Interval) -> tuple[Interval, ...]:
    """Bound a MaxPool. ONNX does not break ties, so the index of any largest element will do."""
    undefined = _over_windows(np.logical_or, geometry(node, x.shape), x.nan | x.undefined)
    undefined = undefined | (counted(node, x.shape) == 0)
    lo, hi = _peaks(node, x.lo), _peaks(node, x.hi)
    peaks = Interval.between(x.type, lo, hi, False, undefined)
    if len(node.outputs) == 1:
        return (peaks,)
    places, possible = _places(node, lo, x.hi)
    first, last = places.min(-1, where=possible, initial=x.lo.size), places.max(-1, where=possible, initial=0)
    # Nor does it say whether column-major order takes in the batch and the channels.
    unordered = undefined | bool(node.get("storage_order") and x.shape[:2] != (1, 1))
    indices = Interval.between(INT64, first, last, False, unordered)
    return peaks, restricted(indices, lambda at: ((places == at[..., None]) & possible).any(-1))


def _node_with(site: Site, attributes: dict[str, Any]) -> Node:
    return Node(site.op, (), (), {key: value for key, value in attributes.items() if value}, site.opset)


def _draw_pool(site: Site) -> list[Tensor] | None:
    attributes = draw_windows(site)
    axes = windows(_node_with(site, attributes), site.x.shape[2:], attributes["kernel_shape"])
    if attributes["auto_pad"] in (None, "NOTSET"):
        if (site.opset >= 22 and site.op != "LpPool") or not any(map(_starts_beyond, axes)):
            attributes["ceil_mode"] = site.option("ceil_mode", 1, 0, 1)
    elif any(axis.stride > axis.span for axis in axes):
        attributes["auto_pad"] = None  # ONNX's formula would make the padding negative
    if not counted(_node_with(site, attributes), site.x.shape).all():
        return None
    overhangs = attributes.get("ceil_mode") and any(map(_overhang, axes))
    outputs = site.draw.choice((1, 1, 2)) if site.op == "MaxPool" else 1
    return site.node(
        site.x,
        outputs=outputs,
        count_include_pad=None if overhangs else site.option("count_include_pad", 1, 0, 1),
        p=site.option("p", 1, 2, 3),
        storage_order=site.option("storage_order", int(site.x.shape[:2] == (1, 1))),
        **attributes,
    )


def _globally(reduction: str) -> Callable[[Node, Tensor], Tensor]:
    return lambda node, x: x.reduce(reduction, range(2, len(x.shape)), keepdims=True)


def _draw_global(site: Site) -> list[Tensor]:
    return site.node(site.x, p=site.option("p", 1, 2, 3))


def _sources(node: Node, x: Tensor) -> Array:
    """Return, for each window, the flat position in one image of each of its elements, or -1 in the padding."""
    positions = np.arange(math.prod(x.shape[2:])).reshape(1, 1, *x.shape[2:])
    found = pooled(geometry(node, x.shape), positions, -1)
    return found.reshape(-1, found.shape[-1])


def _spread(node: Node, x: Tensor, shares: Tensor) -> Tensor:
    """Sum shares of shape [N, C, windows, elements or 1] at the elements of the operand that they belong to."""
    sources = _sources(node, x)
    flat = shares.broadcast_to((*x.shape[:2], *sources.shape)).reshape((*x.shape[:2], sources.size))
    return summed_back(flat, sources.ravel(), math.prod(x.shape[2:])).reshape(x.shape)


def _by_window(y: Tensor) -> Tensor:
    return y.reshape((*y.shape[:2], math.prod(y.shape[2:]), 1))


def _average_gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor) -> Sequence[Tensor]:
    return [_spread(node, x, _by_window(dy / dy.like(counted(node, x.shape, node.get("count_include_pad")))))]


def _lp_gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor) -> Sequence[Tensor]:
    shares, slope = dy, x.op("Sign")
    for _ in range(node.get("p", 2) - 1):
        shares, slope = shares / y, slope * x.op("Abs")
    return [_spread(node, x, _by_window(shares.where(y.op("Greater", 0)))) * slope]


def _max_gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor) -> Sequence[Tensor]:
    """Build MaxPool's gradient. Of equal elements, the first in the window gets it."""
    sources = _sources(node, x)
    elements = x.reshape((*x.shape[:2], math.prod(x.shape[2:]))).op("Gather", np.maximum(sources, 0), axis=2)
    first = elements.where(x.builder.constant(sources >= 0), -np.inf).op("ArgMax", axis=3)
    return [_spread(node, x, _by_window(dy).where(first.op("Equal", np.arange(sources.shape[1]))))]


OPERATORS = [
    Operator(
        "AveragePool",
        _average,
        bound=_average_bound,
        gradient=_average_gradient,
        draw=_draw_pool,
        subject=images(),
        rounds=True,
        aligned=alignment.channels,
    ),
    Operator(
        "LpPool",
        _lp,
        bound=_lp_bound,
        gradient=_lp_gradient,
        draw=_draw_pool,
        subject=images(),
        rounds=True,
        aligned=alignment.channels,
    ),
    Operator(
        "MaxPool",
        _max,
        bound=_max_bound,
        gradient=_max_gradient,
        draw=_draw_pool,
        subject=images(NUMBERS),
        rounds=True,
        result_types=lambda node, types: [types[0], INT64],
        exact=lambda values, node, numerics, x: len(node.outputs) == 1 and bool(counted(node, x.values.shape).all()),
        aligned=lambda node, rank, x: [[0, 1]] if len(node.outputs) == 1 else [],
    ),
    composite("GlobalAveragePool", _globally("ReduceMean"), subject=images(), aligned=alignment.channels),
    composite(
        "GlobalMaxPool", _globally("ReduceMax"), subject=images(NUMBERS), traits=Trait.PICKS, aligned=alignment.channels
    ),
    composite(
        "GlobalLpPool",
        lambda node, x: x.op("LpPool", kernel_shape=list(x.shape[2:]), p=node.get("p", 2)),
        draw=_draw_global,
        aligned=alignment.channels,
        subject=images(),
    ),
]
