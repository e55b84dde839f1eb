"""The geometry of sliding windows, and images to slide them over."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.ops.graph import Node
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.tensors.domains import ANY, Domain
from graphcert.tensors.draw import Draw


@dataclass(frozen=True)
class Window:
    """How a kernel slides along one spatial axis."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1


def windows(node: Node, sizes: Sequence[int], kernel: Sequence[int]) -> list[Window]:
    rank, mode = len(sizes), node.get("auto_pad", "NOTSET")
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    pads = node.get("pads", [0] * 2 * rank) if mode == "NOTSET" else [0] * 2 * rank
    result = []
    for axis, size in enumerate(sizes):
        window = Window(size, kernel[axis], strides[axis], dilations[axis], pads[axis], pads[rank + axis])
        if mode in ("SAME_UPPER", "SAME_LOWER"):
            total = max((-(-size // window.stride) - 1) * window.stride + window.span - size, 0)
            before = total // 2 if mode == "SAME_UPPER" else total - total // 2
            window = replace(window, before=before, after=total - before)
        result.append(window)
    return result


def patches(padded: Array, axes: Sequence[Window]) -> Array:
    """Return the windows of a padded image, as a view of shape [N, C, *positions, *kernel]."""
    if any(axis.span > size for axis, size in zip(axes, padded.shape[2:], strict=True)):
        raise CannotJudge("there is no rule for a window that is larger than its input")
    view = sliding_window_view(padded, [axis.span for axis in axes], range(2, padded.ndim))  # type: ignore[call-overload]
    steps = [slice(None, None, axis.stride) for axis in axes] + [slice(None, None, axis.dilation) for axis in axes]
    return np.asarray(view[(..., *steps)])


def unpadded(axes: Sequence[Window]) -> tuple[slice, ...]:
    """Return the slices that take an image out of its padding."""
    return slice(None), slice(None), *(slice(axis.before, axis.before + axis.size) for axis in axes)


def per_channel(values: Array, rank: int) -> Array:
    return values.reshape([-1] + [1] * (rank - 2))


def image_shape(draw: Draw) -> tuple[int, ...]:
    """Draw an image's shape: a batch, channels that may be near a tile width, and one to three spatial axes."""
    rank = draw.choice((2, 2, 2, 1, 1, 3))
    sizes = [draw.integer(1, (12, 8, 4)[rank - 1]) for _ in range(rank)]
    if rank < 3 and draw.boolean(0.2):
        sizes[-1] = draw.choice((15, 16, 17, 33))
    return draw.choice((1, 1, 2)), draw.choice((1, 2, 3, 4, 6, 8, 9, 16, 17)), *sizes


def images(domain: Domain = ANY) -> Subject:
    return Subject(range(3, 6), domain, empty=False, shape=image_shape)


def draw_windows(site: Site, wide_pads: bool = False) -> dict[str, Any]:
    """Draw the attributes of a kernel that fits the subject. Pads are narrower than the kernel, unless `wide_pads`."""
    draw, sizes = site.draw, site.x.shape[2:]
    mode = draw.choice((None, None, None, None, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    padded = mode in (None, "NOTSET") and draw.boolean(0.6)
    strided, dilated = draw.boolean(), site.has("dilations") and draw.boolean(0.3)
    axes = []
    for size in sizes:
        kernel, dilation = draw.choice((1, 2, 3, 3, 4, 5)), draw.integer(1, 3) if dilated else 1
        before, after = (draw.integer(0, 2) if padded else 0 for _ in range(2))
        kernel = min(kernel, (size + (before + after) * wide_pads - 1) // dilation + 1)
        if not wide_pads:
            before, after = min(before, kernel - 1), min(after, kernel - 1)
        axes.append(Window(size, kernel, draw.integer(1, 3) if strided else 1, dilation, before, after))
    return {
        "auto_pad": mode,
        "kernel_shape": [axis.kernel for axis in axes],
        "strides": [axis.stride for axis in axes] if strided else None,
        "dilations": [axis.dilation for axis in axes] if dilated else None,
        "pads": [axis.before for axis in axes] + [axis.after for axis in axes] if padded else None,
    }
