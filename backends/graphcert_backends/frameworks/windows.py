"""Convolutions, pools and Resize."""

import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import reduce

from graphcert import Unsupported
from graphcert_backends.frameworks.kernels import Kernels, Tensor
from graphcert_backends.frameworks.nodes import Node, Table, along, require_float, taken, widened

_SAME = (b"SAME_UPPER", b"SAME_LOWER")
_HALF = Fraction(1, 2)


class Window:
    """The window of a convolution or a pool. `reaches` are the lengths of its kernel after dilation."""

    def __init__(self, node: Node, x: Tensor, kernel: Sequence[int]) -> None:
        self.node, self.kernel, self.sizes = node, list(kernel), list(x.shape[2:])
        self.strides, self.dilations = (node.get(name, [1] * len(kernel)) for name in ("strides", "dilations"))
        self.reaches = [(n - 1) * dilation + 1 for n, dilation in zip(kernel, self.dilations, strict=True)]

    def _split(self, total: int) -> tuple[int, int]:
        before = (total + (self.node.get("auto_pad") == b"SAME_LOWER")) // 2
        return before, total - before

    def given_pads(self) -> list[tuple[int, int]]:
        given = self.node.get("pads", [0] * 2 * len(self.sizes))
        return list(zip(given[: len(self.sizes)], given[len(self.sizes) :], strict=True))

    def pads(self) -> list[tuple[int, int]]:
        if self.node.get("auto_pad") not in _SAME:
            return self.given_pads()
        axes = zip(self.sizes, self.strides, self.reaches, strict=True)
        return [self._split(max((size - 1) // stride * stride + reach - size, 0)) for size, stride, reach in axes]

    def taps(self, padded: Tensor) -> list[Tensor]:
        """Return one tensor for each element of the kernel, in order, with the value under it in every window."""
        taps = [padded]
        for axis, (stride, dilation, reach) in enumerate(
            zip(self.strides, self.dilations, self.reaches, strict=True), 2
        ):
            room = padded.shape[axis] - reach + 1
            taps = [
                taken(each, slice(at, at + room, stride), axis) for each in taps for at in range(0, reach, dilation)
            ]
        return taps

    def overhangs(self) -> list[int]:
        """Give how far the last window of a pool lies beyond the padding. One that would start there is left out."""
        found = []
        for size, stride, reach, (before, after) in zip(
            self.sizes, self.strides, self.reaches, self.pads(), strict=True
        ):
            short = -(size + before + after - reach) % stride
            is_kept = self.node.get("ceil_mode") and after - reach + short < 0
            found.append(short if is_kept else 0)
            if size + before + after + found[-1] < reach or (self.node.get("ceil_mode") and after >= reach):
                raise Unsupported("a window lies beyond its operand")
        return found


def convolved(k: Kernels, node: Node, x: Tensor, w: Tensor, bias: Tensor = None) -> Tensor:
    window = Window(node, x, w.shape[2:])
    y = k.conv(x, w, window.strides, window.pads(), window.dilations, node.get("group", 1))
    return y if bias is None else y + along(1, y, bias)


def _transposed(k: Kernels, node: Node, x: Tensor, w: Tensor, bias: Tensor = None) -> Tensor:
    window = Window(node, x, w.shape[2:])
    y = k.conv_transpose(x, w, window.strides, window.dilations, node.get("group", 1))
    extras = node.get("output_padding", [0] * len(window.sizes))
    pads, wanted = window.given_pads(), node.get("output_shape")
    if wanted is None and node.get("auto_pad") in _SAME:
        wanted = [size * stride for size, stride in zip(window.sizes, window.strides, strict=True)]
    if wanted is not None:
        totals = [size + extra - n for size, extra, n in zip(y.shape[2:], extras, wanted[-len(extras) :], strict=True)]
        if min(totals) < 0 or node.opset < 11:
            raise Unsupported("ONNX does not say where the padding goes for this output shape")
        befores = [total // 2 if node.get("auto_pad") == b"SAME_UPPER" else total - total // 2 for total in totals]
        pads = [(before, total - before) for before, total in zip(befores, totals, strict=True)]
    y = k.pad(y, [(0, 0), (0, 0), *((0, extra) for extra in extras)], 0)
    y = y[(..., *(slice(before, size - after) for size, (before, after) in zip(y.shape[2:], pads, strict=True)))]
    return y if bias is None else y + along(1, y, bias)


def around(pads: Sequence[tuple[int, int]], overhangs: Sequence[int]) -> list[tuple[int, int]]:
    """Return the pads of all axes: none for the batch and the channels, and with the overhangs after the others."""
    return [(0, 0), (0, 0), *((before, after + more) for (before, after), more in zip(pads, overhangs, strict=True))]


def _max_pool(k: Kernels, node: Node, x: Tensor) -> Tensor:
    window, least = Window(node, x, node.get("kernel_shape")), -math.inf if k.is_float(x) else k.xp.iinfo(x.dtype).min
    padded = k.pad(x, pads := around(window.pads(), window.overhangs()), least)
    y = k.max_pool(padded, window.kernel, window.strides, window.dilations)
    if not any(node.outputs[1:]):
        return y
    order = [0, 1, *(range(x.ndim - 1, 1, -1) if node.get("storage_order") else range(2, x.ndim))]
    places = k.permute(k.indices(range(math.prod(x.shape))).reshape([x.shape[axis] for axis in order]), order)
    found = k.full(y.shape, -1, k.xp.int64)
    for values, place in zip(window.taps(padded), window.taps(k.pad(places, pads, -1)), strict=True):
        found = k.xp.where((found < 0) & ((values == y) | (values != values)), place, found)
    return y, found


def _pooled(k: Kernels, window: Window, padded: Tensor, divisor: int) -> Tensor:
    if max(window.dilations) > 1:  # which torch's pool lacks
        return k.cast(reduce(operator.add, window.taps(widened(k, padded))) / divisor, padded.dtype)
    return k.average_pool(padded, window.kernel, window.strides, divisor)


def _average_pool(k: Kernels, node: Node, x: Tensor) -> Tensor:
    window = Window(node, x, node.get("kernel_shape"))
    pads, overhangs, counts_pads = window.pads(), window.overhangs(), node.get("count_include_pad", 0)
    padded = k.pad(x, around(pads, overhangs), 0)
    if not any(overhangs) and (counts_pads or not any(map(any, pads))):
        return _pooled(k, window, padded, math.prod(window.kernel))
    padded = widened(k, padded)  # whose sum may be beyond the type
    counted = k.pad(k.full((1, 1, *window.sizes), 1, padded.dtype), around(pads, [0] * len(pads)), counts_pads)
    counted = k.pad(counted, around([(0, 0)] * len(pads), overhangs), 0)
    return k.cast(_pooled(k, window, padded, 1) / _pooled(k, window, counted, 1), x.dtype)


def _norm_pool(k: Kernels, node: Node, x: Tensor) -> Tensor:
    window, power = Window(node, x, node.get("kernel_shape", x.shape[2:])), node.get("p", 2)
    padded = k.pad(k.absolute(widened(k, x)) ** power, around(window.pads(), window.overhangs()), 0)
    return k.cast(_pooled(k, window, padded, 1) ** (1 / power), x.dtype)


def _coordinate(mode: str, at: int, scale: Fraction, size: int, wanted: int) -> Fraction:
    """Give the place in the operand of an element of the result, in exact arithmetic."""
    if mode == "align_corners":
        return Fraction(at * (size - 1), max(wanted - 1, 1))
    if mode == "asymmetric":
        return at / scale
    return Fraction(0) if mode == "pytorch_half_pixel" and wanted == 1 else (at + _HALF) / scale - _HALF


_NEAREST: dict[bytes, Callable[[Fraction], int]] = {
    b"round_prefer_floor": lambda x: math.ceil(x - _HALF),
    b"round_prefer_ceil": lambda x: math.floor(x + _HALF),
    b"floor": math.floor,
    b"ceil": math.ceil,
}


def resize_plan(node: Node, shape: Sequence[int]) -> list[tuple[int, list[int], list[int], list[float]]]:
    """List each axis that changes, with the two sources of each element and the share of the second."""
    mode, kind = node.get("coordinate_transformation_mode", b"half_pixel").decode(), node.get("mode", b"nearest")
    is_usual = mode in ("half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners") and kind != b"cubic"
    if (
        not is_usual
        or node.opset < 11
        or node.get("antialias")
        or node.get("keep_aspect_ratio_policy", b"stretch") != b"stretch"
    ):
        raise Unsupported("cubic, antialiased, cropping and other rare forms of Resize are not translated")
    plan, sizes = [], node.get("sizes")
    for at, axis in enumerate(node.get("axes", range(len(shape)))):
        size = shape[axis]
        scale = Fraction(sizes[at], max(size, 1)) if sizes else Fraction(node.get("scales")[at])
        if not size or (mode == "align_corners" and (size * scale).denominator > 1):
            raise Unsupported("Resize is not implemented for an empty tensor, nor for corners between pixels")
        places = [_coordinate(mode, each, scale, size, int(size * scale)) for each in range(int(size * scale))]
        places = [min(max(each, Fraction(0)), Fraction(size - 1)) for each in places]
        if kind == b"nearest":
            places = [Fraction(_NEAREST[node.get("nearest_mode", b"round_prefer_floor")](each)) for each in places]
        if places != list(range(size)):
            plan.append(
                (axis, [*map(math.floor, places)], [*map(math.ceil, places)], [float(each % 1) for each in places])
            )
    return plan


def _resize(k: Kernels, node: Node, x: Tensor) -> Tensor:
    for axis, firsts, seconds, shares in node.get("plan"):
        first = k.take(x, k.indices(firsts), axis % x.ndim)
        if firsts != seconds:
            require_float(k, node, x)
            weights = (along(axis, x, k.numbers(each, x.dtype)) for each in ([1 - one for one in shares], shares))
            first = first * next(weights) + k.take(x, k.indices(seconds), axis % x.ndim) * next(weights)
        x = first
    return x


OPERATORS: Table = {
    "AveragePool": _average_pool,
    "Conv": convolved,
    "ConvTranspose": _transposed,
    "GlobalAveragePool": lambda k, node, x: k.xp.mean(x, tuple(range(2, x.ndim)), keepdims=True),
    "GlobalMaxPool": lambda k, node, x: k.xp.amax(x, tuple(range(2, x.ndim)), keepdims=True),
    "GlobalLpPool": _norm_pool,
    "LpPool": _norm_pool,
    "MaxPool": _max_pool,
    "Resize": _resize,
}
