"""Convolution."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.ops import alignment, exactness
from graphcert.ops.builder import Tensor
from graphcert.ops.constraints import have_shape
from graphcert.ops.families.movement import gather_or_zero
from graphcert.ops.families.windows import Window, draw_windows, images, patches, per_channel, windows
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.traits import Trait
from graphcert.tensors.arithmetic import add
from graphcert.tensors.contraction import contract
from graphcert.tensors.domains import FINITE
from graphcert.tensors.integers import matmul
from graphcert.tensors.interval import Interval, rearranged

_MOST_COPIED = 2**21


def correlate(node: Node, x: Array, w: Array) -> Array:
    axes, groups, rank = windows(node, x.shape[2:], w.shape[2:]), node.get("group", 1), x.ndim - 2
    widths = [(axis.before, axis.after) for axis in axes]
    view = patches(np.pad(x, [(0, 0), (0, 0), *widths]) if any(map(any, widths)) else x, axes)
    positions, length = view.shape[2 : 2 + rank], math.prod(w.shape[1:])
    view, filters = np.moveaxis(view, range(2, 2 + rank), range(-rank, 0)), w.reshape(groups, len(w) // groups, length)

    def rows(part: Array) -> Array:
        columns = part.reshape(len(x), groups, length, math.prod(part.shape[-rank:]))
        return matmul(filters, columns).reshape(len(x), len(w), *part.shape[-rank:])

    # The patches are copied, and are as many times larger than the image as the kernel has elements.
    count = min(view.size // _MOST_COPIED + 1, positions[0])
    return rows(view) if count <= 1 else np.concatenate(list(map(rows, np.array_split(view, count, -rank))), 2)


def _values(node: Node, x: Array, w: Array, bias: Array | None = None) -> Array:
    y = correlate(node, x, w)
    return y if bias is None else np.asarray(y + per_channel(bias, x.ndim))


def _bound(node: Node, numerics: Numerics, x: Interval, w: Interval, bias: Interval | None = None) -> Interval:
    y = contract(partial(correlate, node), x, w, math.prod(w.shape[1:]), numerics, numerics.transform_convolution)
    padded = any(axis.before or axis.after for axis in windows(node, x.shape[2:], w.shape[2:]))
    if padded and not w.is_ordinary:
        # Padding may be multiplied or skipped, and times an infinite weight that makes a difference.
        y = replace(y, nan=np.ones(y.shape, bool))
    return y if bias is None else add(y, rearranged(lambda part: per_channel(part, len(x.shape)), bias))


def _gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor, w: Tensor, bias: Tensor | None = None) -> Sequence[Tensor]:
    groups, axes = node.get("group", 1), windows(node, x.shape[2:], w.shape[2:])

    def share(tensor: Tensor, axis: int, group: int) -> Tensor:
        size = tensor.shape[axis] // groups
        return tensor.part(axis, group * size, (group + 1) * size)

    def joined(parts: list[Tensor], axis: int) -> Tensor:
        return parts[0] if groups == 1 else parts[0].op("Concat", *parts[1:], axis=axis)

    dx = [_input_gradient(share(dy, 1, group), share(w, 0, group), axes) for group in range(groups)]
    dw = [_weight_gradient(share(dy, 1, group), share(x, 1, group), axes) for group in range(groups)]
    return joined(dx, 1), joined(dw, 0), dy.sum([0, *range(2, len(dy.shape))])


def _swap_leading(x: Tensor) -> Tensor:
    return x.transpose(1, 0, *range(2, len(x.shape)))


def _input_gradient(dy: Tensor, w: Tensor, axes: Sequence[Window]) -> Tensor:
    """Build the input's gradient: a plain convolution of `dy`, spread out by the strides, with the flipped kernel."""
    for index, axis in enumerate(axes, start=2):
        position, remainder = np.divmod(np.arange(axis.size + axis.span - 1) + axis.before - axis.span + 1, axis.stride)
        dy = gather_or_zero(dy, index, np.where((remainder == 0) & (position < dy.shape[index]), position, -1))
        w = gather_or_zero(w, index, np.arange(axis.kernel)[::-1])
    return dy.op("Conv", _swap_leading(w), dilations=[axis.dilation for axis in axes])


def _weight_gradient(dy: Tensor, x: Tensor, axes: Sequence[Window]) -> Tensor:
    """Build the weights' gradient: a convolution over the batch with `dy` as kernel, strides and dilations swapped."""
    dw = _swap_leading(x).op(
        "Conv",
        _swap_leading(dy),
        strides=[axis.dilation for axis in axes],
        dilations=[axis.stride for axis in axes],
        pads=[axis.before for axis in axes] + [axis.after for axis in axes],
    )
    for index, axis in enumerate(axes, start=2):
        dw = dw.part(index, 0, axis.kernel)
    return _swap_leading(dw)


def draw_filters(site: Site) -> tuple[tuple[int, ...], dict[str, Any]]:
    """Draw the shape of a convolution's weights, and its attributes."""
    channels, attributes = site.x.shape[1], draw_windows(site, wide_pads=True)
    groups = site.draw.choice((1, 1, channels, site.draw.choice([n for n in range(1, 9) if channels % n == 0])))
    maps = site.size() if groups == 1 else groups * site.draw.integer(1, 2)
    shape = (maps, channels // groups, *attributes["kernel_shape"])
    if site.draw.boolean():
        del attributes["kernel_shape"]
    return shape, {**attributes, "group": groups if groups > 1 else site.option("group", 1)}


def _draw(site: Site) -> list[Tensor]:
    shape, attributes = draw_filters(site)
    return site.node(site.x, site.like(shape, FINITE), site.optional(shape[:1]), **attributes)


def has_kernel_shape(node: Node, weights: Array) -> bool:
    return tuple(node.get("kernel_shape", weights.shape[2:])) == weights.shape[2:]


def filters_fit(node: Node, x: Array, weights: Array, bias: Array | None = None) -> bool:
    groups = node.get("group", 1)
    if weights.ndim != x.ndim or x.shape[1] != weights.shape[1] * groups or len(weights) % groups:
        return False
    return has_kernel_shape(node, weights) and have_shape(weights.shape[:1], bias)


OPERATORS = [
    Operator(
        "Conv",
        _values,
        bound=_bound,
        gradient=_gradient,
        draw=_draw,
        subject=images(),
        rounds=True,
        constraint=filters_fit,
        traits=Trait.SUMS_PRODUCTS | Trait.OPTIONAL_LAST,
        any_value_at=(2,),
        exact=exactness.convolved,
        aligned=alignment.filtering,
    )
]
