"""Operators that spread each element over a window: the reverse of a convolution or a pool."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics
from graphcert.ops import alignment, exactness
from graphcert.ops.builder import Tensor
from graphcert.ops.constraints import are_distinct, are_indices, are_lengths, have_shape
from graphcert.ops.families.convolution import has_kernel_shape
from graphcert.ops.families.movement import filling, in_range
from graphcert.ops.families.windows import Window, images, per_channel, unpadded, windows
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors import contraction
from graphcert.tensors.arithmetic import add
from graphcert.tensors.domains import FINITE, Domain
from graphcert.tensors.interval import Interval, rearranged
from graphcert.tensors.types import BOOL


def _spread(axes: Sequence[Window], blocks: Array) -> Array:
    """Sum blocks of shape [N, C, *kernel, *positions] into an image, in which their windows overlap."""
    positions = blocks.shape[-len(axes) :]
    reach = [
        max(axis.stride * (count - 1) + axis.span, axis.before + axis.size)
        for axis, count in zip(axes, positions, strict=True)
    ]
    image = np.zeros((*blocks.shape[:2], *reach), blocks.dtype)
    for offsets in np.ndindex(*(axis.kernel for axis in axes)):
        places = (
            slice(offset * axis.dilation, offset * axis.dilation + axis.stride * (count - 1) + 1, axis.stride)
            for axis, offset, count in zip(axes, offsets, positions, strict=True)
        )
        image[:, :, *places] += blocks[:, :, *offsets]
    return np.asarray(image[unpadded(axes)])


def _output_windows(node: Node, sizes: Sequence[int], kernel: Sequence[int]) -> list[Window]:
    """Return the windows of the convolution that leads from the result back to the operand."""
    mode, extra, axes = node.get("auto_pad", "NOTSET"), node.get("output_padding", [0] * len(sizes)), []
    if node.opset < 11 and (node.get("output_shape") or mode.startswith("SAME")):
        raise CannotJudge("there is no rule for the automatic padding of ConvTranspose before opset 11")
    for index, axis in enumerate(windows(node, sizes, kernel)):
        full = axis.stride * (axis.size - 1) + extra[index] + axis.span
        size, before = full - axis.before - axis.after, axis.before
        if node.get("output_shape") or mode.startswith("SAME"):
            size = node.get("output_shape")[index - len(sizes)] if node.get("output_shape") else axis.size * axis.stride
            # ONNX's own tests put what lies beyond the full size at the end.
            before = max((full - size) // 2 if mode == "SAME_UPPER" else (full - size + 1) // 2, 0)
        axes.append(replace(axis, size=size, before=before, after=full - size - before))
    return axes


def _transposed(node: Node, x: Array, w: Array) -> Array:
    groups, (batch, channels, *sizes) = node.get("group", 1), x.shape
    filters = w.reshape(groups, channels // groups, math.prod(w.shape[1:])).swapaxes(1, 2)
    blocks = filters @ x.reshape(batch, groups, channels // groups, math.prod(sizes))
    return _spread(
        _output_windows(node, sizes, w.shape[2:]), blocks.reshape(batch, groups * w.shape[1], *w.shape[2:], *sizes)
    )


def _transposed_values(node: Node, x: Array, w: Array, bias: Array | None = None) -> Array:
    y = _transposed(node, x, w)
    return y if bias is None else np.asarray(y + per_channel(bias, x.ndim))


def _transposed_bound(
    node: Node, numerics: Numerics, x: Interval, w: Interval, bias: Interval | None = None
) -> Interval:
    length = x.shape[1] // node.get("group", 1) * math.prod(w.shape[2:])
    y = contraction.contract(partial(_transposed, node), x, w, length, numerics, numerics.transform_convolution)
    if not w.is_ordinary:  # the zeros between the elements may be multiplied or skipped
        y = replace(y, nan=np.ones(y.shape, bool))
    return y if bias is None else add(y, rearranged(lambda part: per_channel(part, len(x.shape)), bias))


def _draw_transposed(site: Site) -> list[Tensor]:
    draw, (_, channels, *sizes) = site.draw, site.x.shape
    groups = draw.choice((1, 1, draw.choice([n for n in range(1, channels + 1) if channels % n == 0])))
    kernel, dilations = [draw.integer(1, 3) for _ in sizes], [draw.choice((1, 1, 1, 2)) for _ in sizes]
    strides = [draw.integer(1, 3 if len(sizes) < 3 else 2) for _ in sizes]
    spans = [dilation * (length - 1) + 1 for dilation, length in zip(dilations, kernel, strict=True)]
    attributes: dict[str, Any] = {"dilations": dilations if max(dilations) > 1 else None}
    way = draw.choice(("pads", "pads", None, "VALID", "SAME_UPPER", "SAME_LOWER", "output_shape"))
    if way == "pads":
        attributes["pads"] = [draw.integer(0, (span - 1) // 2) for span in spans * 2]
        attributes["output_padding"] = [draw.integer(0, stride - 1) for stride in strides] if draw.boolean() else None
    elif way == "output_shape":
        attributes[way] = [
            stride * (size - 1) + draw.integer(1, span)
            for size, stride, span in zip(sizes, strides, spans, strict=True)
        ]
    else:
        strides = list(map(min, strides, spans)) if way in ("SAME_UPPER", "SAME_LOWER") else strides  # no negative pads
        attributes["auto_pad"] = way
    maps = draw.integer(1, 5 if groups < 4 else 2)
    return site.node(
        site.x,
        site.like((channels, maps, *kernel), FINITE),
        site.optional([maps * groups]),
        strides=strides if max(strides) > 1 else None,
        kernel_shape=site.option("kernel_shape", kernel),
        group=groups if groups > 1 else None,
        **attributes,
    )


def _block_positions(axes: Sequence[Window]) -> list[int]:
    return [(axis.before + axis.size + axis.after - axis.span) // axis.stride + 1 for axis in axes]


def _columns_to_image(node: Node, x: Array, image: Array, block: Array) -> Array:
    axes = windows(node, image.tolist(), block.tolist())
    return _spread(axes, x.reshape(len(x), x.shape[1] // math.prod(block), *block, *_block_positions(axes)))


def _columns_bound(node: Node, numerics: Numerics, x: Interval, image: Interval, block: Interval) -> Interval:
    summed = partial(_columns_to_image, node, image=image.value(), block=block.value())
    return contraction.sums(summed, x, int(block.value().prod()), numerics)


def _draw_columns(site: Site) -> list[Tensor]:
    draw, (_, rows, columns) = site.draw, site.x.shape

    def divisor(of: int) -> int:
        return draw.choice([n for n in range(1, 5) if of % n == 0][::-1])

    height, across = divisor(rows), divisor(columns)
    block, positions = (height, divisor(rows // height)), (across, columns // across)
    strides, dilations = ([draw.integer(1, 2) for _ in block] for _ in range(2))
    padded = [s * (n - 1) + d * (k - 1) + 1 for s, n, d, k in zip(strides, positions, dilations, block, strict=True)]
    pads = [draw.integer(0, min((size - 1) // 2, 2)) for size in padded * 2]
    image = site.integers(size - pads[axis] - pads[axis + 2] for axis, size in enumerate(padded))
    return site.node(site.x, image, site.integers(block), strides=strides, dilations=dilations, pads=pads)


def _unpooled_shape(node: Node, shape: tuple[int, ...]) -> tuple[int, ...]:
    return *shape[:2], *(axis.size for axis in _output_windows(node, shape[2:], node.get("kernel_shape")))


def _name_the_same_elements(places: Array, first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    if ((places < 0) | (places >= min(math.prod(first), math.prod(second)))).any():
        return False
    return np.array_equal(np.unravel_index(places, first), np.unravel_index(places, second))


def _unpool(node: Node, zero: Array, x: Array, places: Array, shape: Array | None = None) -> Array:
    implied = _unpooled_shape(node, x.shape)
    result = np.full(implied if shape is None else shape.tolist(), zero)
    if result.shape != implied and not _name_the_same_elements(places, implied, result.shape):
        raise CannotJudge("ONNX's text and its tests disagree on what the indices of MaxUnpool mean in a given shape")
    places = in_range(places, result.size)
    if not are_distinct(places, result.size):
        raise CannotJudge("MaxUnpool writes one place twice")
    result.reshape(-1)[places] = x
    return result


def _draw_unpool(site: Site) -> list[Tensor]:
    kernel = [site.draw.integer(1, 3 if site.rank < 5 else 2) for _ in site.x.shape[2:]]
    strides = [site.draw.integer(1, length) for length in kernel]
    shape = _unpooled_shape(Node(site.op, (), (), {"kernel_shape": kernel, "strides": strides}), site.x.shape)
    # One place in each window, at the same offset so that no two are the same.
    corners = np.indices(site.x.shape)
    for axis, (length, stride) in enumerate(zip(kernel, strides, strict=True), start=2):
        corners[axis] = corners[axis] * stride + site.draw.integer(0, length - 1)
    places = site.given(np.ravel_multi_index(tuple(corners), shape))
    return site.node(
        site.x, places, site.integers(shape) if site.draw.boolean(0.3) else None, kernel_shape=kernel, strides=strides
    )


def _transposed_fits(node: Node, x: Array, weights: Array, bias: Array | None = None) -> bool:
    """Tell whether a ConvTranspose's operands and attributes fit together.

    An `output_shape` sets the padding, which cannot be negative.
    ONNX wants `output_padding` below the "stride/dilation". Only below the stride do the readings of that agree.
    """
    groups = node.get("group", 1)
    if weights.ndim != x.ndim or x.shape[1] != len(weights) or len(weights) % groups:
        return False
    if not (has_kernel_shape(node, weights) and have_shape([weights.shape[1] * groups], bias)):
        return False
    ones, zeros = [1] * (x.ndim - 2), [0] * (x.ndim - 2)
    steps = node.get("strides", ones), node.get("dilations", ones), node.get("output_padding", zeros)
    axes = zip(node.get("output_shape", zeros)[2 - x.ndim :], x.shape[2:], weights.shape[2:], *steps, strict=True)
    return all(
        (size <= stride * (length - 1) + extra + dilation * (width - 1) + 1 or not size) and extra < stride
        for size, length, width, stride, dilation, extra in axes
    )


def _columns_fit(node: Node, x: Array, image: Array, block: Array) -> bool:
    if not (x.ndim == 3 and are_lengths(image, 1) and are_lengths(block, 1) and len(image) == len(block)):
        return False
    positions = _block_positions(windows(node, image.tolist(), block.tolist()))
    return min(positions, default=0) > 0 and x.shape[2] == math.prod(positions) and x.shape[1] % math.prod(block) == 0


def _places_fit(node: Node, x: Array, places: Array, shape: Array | None = None) -> bool:
    if not (have_shape(x.shape, places) and have_shape([x.ndim], shape)):
        return False
    return are_indices(places, math.prod(_unpooled_shape(node, x.shape) if shape is None else shape.tolist()))


OPERATORS = [
    Operator(
        "ConvTranspose",
        _transposed_values,
        bound=_transposed_bound,
        draw=_draw_transposed,
        subject=images(),
        rounds=True,
        constraint=_transposed_fits,
        exact=exactness.convolved,
        aligned=alignment.images,
        traits=Trait.SUMS_PRODUCTS,
    ),
    Operator(
        "Col2Im",
        _columns_to_image,
        bound=_columns_bound,
        draw=_draw_columns,
        subject=Subject(range(3, 4), Domain(terms=16), empty=False, unless=lambda type_, opset: type_ is BOOL),
        rounds=True,
        traits=Trait.SUMS_PRODUCTS,
        constraint=_columns_fit,
        exact=exactness.summed,
        aligned=alignment.images,
    ),
    filling("MaxUnpool", _unpool, _draw_unpool, images()).having(constraint=_places_fit),
]
