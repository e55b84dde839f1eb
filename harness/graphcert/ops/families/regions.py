"""Operators that sample an image at places which another operand gives: RoiAlign, MaxRoiPool and DeformConv.

AffineGrid, which makes such places, is here too.
"""

import math
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.ops.builder import Tensor, stacked
from graphcert.ops.composite import composite, in_float32, number, real
from graphcert.ops.constraints import are_indices, have_shape
from graphcert.ops.families.convolution import filters_fit
from graphcert.ops.families.windows import draw_windows
from graphcert.ops.graph import Node
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors.domains import MODERATE, Domain
from graphcert.tensors.draw import Draw
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import FLOAT64


def _sampled(x: Tensor, coordinates: Sequence[Tensor], padding: str) -> Tensor:
    """Sample `x` linearly at these pixel coordinates. They become a grid in float64, which adds almost no error."""
    sizes = x.shape[2:]
    axes = [(at.cast(FLOAT64) * 2 + 1) / size - 1 for at, size in zip(coordinates, sizes, strict=True)]
    return x.op("GridSample", stacked(axes[::-1], x.example.ndim - 1), padding_mode=padding)


def _roi_samples(node: Node, start: Tensor, end: Tensor, bins: int) -> Tensor:
    """Return the coordinates along one axis, as [bin, sample]."""
    is_shifted = node.get("coordinate_transformation_mode", "half_pixel" if node.opset >= 16 else "") == "half_pixel"
    width = end - start if is_shifted else (end - start).op("Max", 1)
    count = node.get("sampling_ratio", 0)
    if count <= 0:
        # Not of the quotient itself, whose bounds take in its neighbours even where it is a whole number.
        count = math.ceil(start.builder.assume(width.op("Ceil")).item() / bins)
    if not 0 < count <= 4096:
        raise CannotJudge("ONNX does not say what a region without an area gives")
    shares = start.builder.constant((np.arange(bins * count) + 0.5) / (bins * count)).cast(start.type)
    return (start + width * shares - (0.5 if is_shifted else 0)).reshape((bins, count))


def _roi_align(node: Node, x: Tensor, rois: Tensor, images: Tensor, pools_corners: bool = False) -> Tensor:
    """Expand RoiAlign into plainer operators.

    With `pools_corners`, the largest is taken of the weighted pixels around each sample, as in ONNX's tests.
    """
    bins, sizes = [node.get("output_height", 1), node.get("output_width", 1)], x.shape[2:]
    scaled, results = rois * number(x, real(node, "spatial_scale", 1.0)), []
    for index in range(rois.shape[0]):
        box, image = scaled.at(0, index), x.op("Gather", images.part(0, index, index + 1))
        axes = [_roi_samples(node, box.at(0, 1 - at), box.at(0, 3 - at), bins[at]) for at in (0, 1)]
        shape = (1, *(each.example.size for each in axes))
        coordinates = [
            each.reshape(form).broadcast_to(shape) for each, form in zip(axes, ((-1, 1), (-1,)), strict=True)
        ]
        parts = [image]
        if pools_corners:  # each sample has one neighbour of each parity
            rows, columns = np.indices(sizes) % 2
            parts = [image.where(x.builder.constant((rows == a) & (columns == b))) for a, b in product((0, 1), (0, 1))]
        first, *others = (_sampled(part, coordinates, "border") for part in parts)
        samples = first.op("Max", *others) if others else first
        for at, size in zip(coordinates, sizes, strict=True):
            samples = samples.where(at.op("GreaterOrEqual", -1).op("And", at.op("LessOrEqual", size)))
        by_bin = samples.reshape((x.shape[1], *axes[0].shape, *axes[1].shape))
        results.append(by_bin.reduce("ReduceMax" if node.get("mode") == "max" else "ReduceMean", [2, 4]))
    return stacked(results) if results else x.like(np.zeros((0, x.shape[1], *bins)))


def _are_inside(node: Node, x: Array, boxes: Array) -> bool:
    corners = as_float64(boxes).reshape(-1, 2, 2) * node.get("spatial_scale", 1.0)
    return bool(((corners >= 0) & (corners <= np.array(x.shape[:1:-1]) - 1)).all())


def _boxes(site: Site, count: int, scale: float, steps: int) -> Array:
    """Draw boxes that are inside the image and at least a pixel wide, since the text says nothing of others."""
    rng, limits = site.rng(), steps * (np.array(site.x.shape[:1:-1]) - 1)
    starts = rng.integers(0, limits - steps + 1, (count, 2))
    return np.asarray(np.hstack([starts, rng.integers(starts + steps, limits + 1)]) / steps / scale)


def _draw_roi_align(site: Site) -> list[Tensor] | None:
    if min(site.x.shape[2:]) < 2:
        return None
    count, scale = site.draw.choice((2, 1, 3)), site.option("spatial_scale", 0.5, 0.25, 2.0)
    return site.node(
        site.x,
        site.given(_boxes(site, count, scale or 1, 4).astype(site.x.type.dtype)),
        site.given(site.rng().integers(0, site.x.shape[0], count)),
        spatial_scale=scale,
        mode=site.option("mode", "avg", "max"),
        output_height=site.option("output_height", 2, 3),
        output_width=site.option("output_width", 2, 3),
        sampling_ratio=site.option("sampling_ratio", 1, 2, 0),
        coordinate_transformation_mode=site.option("coordinate_transformation_mode", "half_pixel", "output_half_pixel"),
    )


def _bin_edges(start: int, end: int, bins: int, size: int) -> list[tuple[int, int]]:
    width = max(end - start + 1, 1)
    exact = np.arange(bins + 1) * width / bins
    rounded = np.arange(bins + 1, dtype=np.float32) * np.float32(width / bins)
    if ((exact % 1 == 0) & (rounded != exact)).any():
        raise CannotJudge("the edge of a bin depends on rounding")
    low, high = (np.clip(start + each, 0, size).astype(int) for each in (np.floor(exact[:-1]), np.ceil(exact[1:])))
    return list(zip(low, high, strict=True))


def _roi_pool(node: Node, x: Tensor, rois: Tensor) -> Tensor:
    """Expand MaxRoiPool as in Fast R-CNN: corners go to the nearest pixel, and a bin has each pixel that it touches."""
    bins, results = node.get("pooled_shape"), []
    for index, *box in as_float64(x.builder.assume(rois)):
        corners = np.array(box) * real(node, "spatial_scale", 1.0)
        if (np.abs(corners % 1 - 0.5) < 2.0**-10).any():
            raise CannotJudge("ONNX does not say how a corner halfway between two pixels is rounded")
        y, corners = x.at(0, int(index)), np.rint(corners).astype(int)
        for at in (0, 1):
            edges = _bin_edges(corners[1 - at], corners[3 - at], bins[at], x.shape[2 + at])
            if any(low >= high for low, high in edges):
                raise CannotJudge("ONNX does not say what a bin outside the image gives")
            y = stacked([y.part(1 + at, *each).reduce("ReduceMax", [1 + at]) for each in edges], 1 + at)
        results.append(y)
    return stacked(results) if results else x.like(np.zeros((0, x.shape[1], *bins)))


def _draw_roi_pool(site: Site) -> list[Tensor] | None:
    if min(site.x.shape[2:]) < 2:
        return None
    count, scale = site.draw.choice((2, 1, 3)), site.option("spatial_scale", 0.5, 0.25)
    rois = np.hstack([site.rng().integers(0, site.x.shape[0], (count, 1)), _boxes(site, count, scale or 1, 1)])
    bins = [site.draw.choice((2, 1, 4)) for _ in range(2)]
    return site.node(site.x, site.given(rois.astype(site.x.type.dtype)), pooled_shape=bins, spatial_scale=scale)


def _origins(node: Node, sizes: Sequence[int], kernel: Sequence[int]) -> Array:
    """Return where each tap lies before its offset is added, as [tap, axis, *positions]."""
    rank = len(sizes)
    strides, dilations = (np.array(node.get(name, [1] * rank)) for name in ("strides", "dilations"))
    before, after = np.reshape(node.get("pads", [0] * 2 * rank), (2, rank))
    counts = np.maximum((sizes + before + after - dilations * (np.array(kernel) - 1) - 1) // strides + 1, 0)
    taps = np.indices(kernel).reshape(rank, -1).T * dilations - before
    spread = (..., *[None] * rank)
    return np.asarray(taps[spread] + np.indices(counts) * strides[spread])


def _deform(
    node: Node, x: Tensor, w: Tensor, offset: Tensor, bias: Tensor | None = None, mask: Tensor | None = None
) -> Tensor:
    (batch, channels, *sizes), origins = x.shape, _origins(node, x.shape[2:], w.shape[2:])
    (taps, rank, *counts), sets, groups = origins.shape, node.get("offset_group", 1), node.get("group", 1)
    moved = offset.reshape((batch * sets, *origins.shape)) + x.like(origins)
    row = (batch * sets, taps * math.prod(counts), *[1] * (rank - 1))
    images = x.reshape((batch * sets, channels // sets, *sizes))
    columns = _sampled(images, [moved.at(2, axis).reshape(row) for axis in range(rank)], "zeros")
    columns = columns * mask.reshape((row[0], 1, *row[1:])) if mask else columns
    y = w.reshape((groups, w.shape[0] // groups, -1)) @ columns.reshape((batch, groups, -1, math.prod(counts)))
    y = y.reshape((batch, w.shape[0], *counts))
    return y + bias.reshape([-1] + [1] * rank) if bias else y


def _deform_fits(
    node: Node, x: Array, w: Array, offset: Array, bias: Array | None = None, mask: Array | None = None
) -> bool:
    sets = node.get("offset_group", 1)
    if not filters_fit(node, x, w, bias) or x.shape[1] % sets:
        return False
    taps, rank, *counts = _origins(node, x.shape[2:], w.shape[2:]).shape
    return (
        min(counts) > 0
        and have_shape((len(x), sets * taps * rank, *counts), offset)
        and have_shape((len(x), sets * taps, *counts), mask)
    )


def _draw_deform(site: Site) -> list[Tensor]:
    draw, (batch, channels, *_) = site.draw, site.x.shape
    window: dict[str, Any] = draw_windows(site) | {"auto_pad": None}
    kernel, window["kernel_shape"] = window["kernel_shape"], site.option("kernel_shape", window["kernel_shape"])
    groups, sets = (site.option(name, *(n for n in (2, 1) if channels % n == 0)) for name in ("group", "offset_group"))
    attributes = {name: value for name, value in window.items() if value is not None}
    taps, rank, *counts = _origins(Node(site.op, (), (), attributes), site.x.shape[2:], kernel).shape
    filters, taps = (groups or 1) * draw.integer(1, 2), taps * (sets or 1)
    return site.node(
        *(site.x, site.like((filters, channels // (groups or 1), *kernel), MODERATE)),
        site.like((batch, taps * rank, *counts), Domain(-2, 2, nan=False)),
        *(site.optional((filters,), MODERATE), site.optional((batch, taps, *counts), Domain(0, 1, nan=False))),
        group=groups,
        offset_group=sets,
        **window,
    )


def _affine_grid(node: Node, theta: Tensor, size: Tensor) -> Tensor:
    """Expand AffineGrid without ONNX's function body, whose Range of floats lets rounding change the point count."""
    counts, corners = theta.builder.assume(size)[2:].tolist(), node.get("align_corners", 0)
    if corners and 1 in counts:
        raise CannotJudge("ONNX does not say where a single point lies between two corners")
    y = theta.at(2, len(counts)).reshape((-1, *[1] * len(counts), len(counts)))
    for axis, count in enumerate(counts):
        steps = np.arange(count).reshape([-1] + [1] * (len(counts) - axis))
        at = theta.like(2 * steps + 1 - corners) / (count - corners) - 1
        y = y + theta.at(2, len(counts) - 1 - axis).reshape((-1, *[1] * len(counts), len(counts))) * at
    return y


def _draw_affine_grid(site: Site) -> list[Tensor] | None:
    batch, rank, columns = site.x.shape
    if rank not in (2, 3) or columns != rank + 1:
        return None
    size = site.integers([batch, site.size(), *(site.draw.integer(2, 5) for _ in range(rank))])
    return site.node(site.x, size, align_corners=site.option("align_corners", 1, 0))


def _affine_fits(node: Node, theta: Array, size: Array) -> bool:
    return size.ndim == 1 and theta.shape == (size[0], len(size) - 2, len(size) - 1) and bool(size.min() > 0)


def _shape(draw: Draw) -> tuple[int, ...]:
    return draw.integer(1, 2), draw.choice((2, 1, 4)), draw.integer(3, 7), draw.integer(3, 7)


_IMAGES = Subject(range(4, 5), MODERATE, empty=False, shape=_shape)

OPERATORS = [
    in_float32(
        "RoiAlign",
        _roi_align,
        [(partial(_roi_align, pools_corners=True), lambda node: node.get("mode") == "max")],
        draw=_draw_roi_align,
        subject=_IMAGES,
        constraint=lambda node, x, rois, images: (
            rois.shape == (*images.shape, 4) and are_indices(images, len(x)) and _are_inside(node, x, rois)
        ),
        choices={"mode": ("avg", "max"), "coordinate_transformation_mode": ("half_pixel", "output_half_pixel")},
        traits=Trait.TAKES_SETTINGS | Trait.MANY_NODES,
    ),
    composite(
        "MaxRoiPool",
        _roi_pool,
        draw=_draw_roi_pool,
        subject=_IMAGES,
        constraint=lambda node, x, rois: (
            rois.shape[1:] == (5,) and are_indices(as_float64(rois[:, 0]), len(x)) and _are_inside(node, x, rois[:, 1:])
        ),
        traits=Trait.TAKES_SETTINGS | Trait.MANY_NODES,
    ),
    in_float32(
        "AffineGrid",
        _affine_grid,
        draw=_draw_affine_grid,
        subject=Subject(range(3, 4), MODERATE, empty=False, shape=lambda draw: draw.choice(((2, 2, 3), (1, 3, 4)))),
        constraint=_affine_fits,
        choices={"align_corners": (0, 1)},
        traits=Trait.TAKES_SETTINGS | Trait.MANY_NODES,
    ),
    in_float32(
        "DeformConv",
        _deform,
        draw=_draw_deform,
        subject=Subject(range(3, 6), MODERATE, empty=False, shape=_shape),
        constraint=_deform_fits,
        traits=Trait.OPTIONAL_LAST | Trait.MANY_NODES,
    ),
]
