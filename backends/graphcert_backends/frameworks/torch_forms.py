"""Nodes as one call of PyTorch's own operator, with the arguments that models really pass to it.

The shared table pads, adds a bias and reshapes in steps of their own, so it would never show a compiler that
misreads `padding`, `ceil_mode` or `keepdim`. Each function gives None for a form that the operator lacks.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # which registers quantized_decomposed
from torch.nn import functional

from graphcert import Unsupported
from graphcert_backends.frameworks import windows
from graphcert_backends.frameworks.kernels import Kernels, Tensor
from graphcert_backends.frameworks.nodes import Node, Table
from graphcert_backends.frameworks.windows import Window


def _is_spatial(x: Tensor) -> bool:
    """Tell whether a tensor has floats, is not empty, and has one to three axes after its batch and channels."""
    return bool(x.ndim in (3, 4, 5) and x.is_floating_point() and x.numel())


def spatial(name: str, x: Tensor, *weights: Tensor) -> Any:
    """Find torch's convolution or pool for as many spatial axes as `x` has, or raise `Unsupported`."""
    if x.ndim not in (3, 4, 5) or 0 in x.shape[1:] or any(0 in each.shape for each in weights):
        raise Unsupported("torch's windows have one to three axes, and only the batch may be empty")
    return getattr(functional, f"{name}{x.ndim - 2}d")


def _even(pads: Sequence[tuple[int, int]]) -> list[int] | None:
    return [before for before, _ in pads] if all(before == after for before, after in pads) else None


def _conv(k: Kernels, node: Node, x: Tensor, w: Tensor, bias: Tensor = None) -> Tensor:
    window = Window(node, x, w.shape[2:])
    if not _is_spatial(x) or (pads := _even(window.pads())) is None:
        return None
    return spatial("conv", x, w)(x, w, bias, window.strides, pads, window.dilations, node.get("group", 1))


def _conv_transpose(k: Kernels, node: Node, x: Tensor, w: Tensor, bias: Tensor = None) -> Tensor:
    window = Window(node, x, w.shape[2:])
    pads, extras = _even(window.given_pads()), node.get("output_padding", [0] * (x.ndim - 2))
    is_plain = node.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID") and node.get("output_shape") is None
    if not (_is_spatial(x) and is_plain and pads and all(a < b for a, b in zip(extras, window.strides, strict=True))):
        return None
    if any(2 * pad >= reach for pad, reach in zip(pads, window.reaches, strict=True)):  # which may leave nothing
        return None
    convolve = spatial("conv_transpose", x, w)
    return convolve(x, w, bias, window.strides, pads, extras, node.get("group", 1), window.dilations)


def _own_pads(window: Window) -> list[int] | None:
    """Return a pool's pads, if the operator takes them: alike on both sides, and at most half of the kernel."""
    pads, axes = _even(window.pads()), zip(window.kernel, window.sizes, window.dilations, strict=True)
    is_plain = pads and all(2 * pad <= n <= size and d == 1 for pad, (n, size, d) in zip(pads, axes, strict=True))
    return pads if is_plain else None


def _average_pool(k: Kernels, node: Node, x: Tensor) -> Tensor:
    window = Window(node, x, node.get("kernel_shape"))
    if not (_is_spatial(x) and (pads := _own_pads(window))):
        return None
    is_ceil, counts_pads = any(window.overhangs()), bool(node.get("count_include_pad"))
    return spatial("avg_pool", x)(x, window.kernel, window.strides, pads, is_ceil, counts_pads)


def _max_pool(k: Kernels, node: Node, x: Tensor) -> Tensor:
    if not _is_spatial(x):
        return None
    window, pool = Window(node, x, node.get("kernel_shape")), spatial("max_pool", x)
    overhangs, pads = window.overhangs(), _own_pads(window)
    padded = x if pads else k.pad(x, [(0, 0), (0, 0), *window.pads()], -math.inf)
    rooms = [size - reach for size, reach in zip(padded.shape[2:], window.reaches, strict=True)]
    shorts = [-room % stride for room, stride in zip(rooms, window.strides, strict=True)]
    if not pads and (min(rooms) < 0 or (any(overhangs) and overhangs != shorts)):  # it would keep a window of padding
        return None
    y = pool(padded, window.kernel, window.strides, pads or 0, window.dilations, ceil_mode=any(overhangs))
    return (y, windows.OPERATORS["MaxPool"](k, node, x)[1]) if any(node.outputs[1:]) else y


def _global_average(k: Kernels, node: Node, x: Tensor) -> Tensor:
    return spatial("adaptive_avg_pool", x)(x, 1) if _is_spatial(x) else None


def _linear(k: Kernels, node: Node, a: Tensor, b: Tensor, c: Tensor = None) -> Tensor:
    is_plain = node.get("transB") and not node.get("transA") and node.get("alpha", 1.0) == node.get("beta", 1.0) == 1
    has_row = c is None or tuple(c.shape) == (b.shape[0],)
    return functional.linear(a, b, c) if is_plain and has_row and a.is_floating_point() else None


def _batch_norm(k: Kernels, node: Node, x: Tensor, scale: Tensor, bias: Tensor, *moments: Tensor) -> Tensor:
    is_plain = len(node.outputs) == 1 and not node.get("training_mode") and node.get("spatial", 1) and x.ndim > 1
    if not (is_plain and x.numel() and all(each.dtype == x.dtype for each in (scale, bias, *moments))):
        return None
    if any(each.requires_grad for each in moments):  # which it has no gradient for
        return None
    return functional.batch_norm(x, *moments, scale, bias, eps=node.real("epsilon", 1e-5))


def _prelu(k: Kernels, node: Node, x: Tensor, slope: Tensor) -> Tensor:
    by_channel = x.ndim > 1 and tuple(slope.shape) == (x.shape[1], *[1] * (x.ndim - 2))
    is_taken = x.is_floating_point() and x.numel() and (slope.numel() == 1 or by_channel)
    # At 0 it takes the other branch, which shows in a gradient, and for a slope that is not finite.
    return torch.where(x == 0, x, functional.prelu(x, slope.reshape(-1))) if is_taken else None


def _pad(k: Kernels, node: Node, x: Tensor, value: Tensor = None) -> Tensor:
    mode, pads = {b"reflect": "reflect", b"edge": "replicate"}.get(node.get("mode")), node.get("pads")
    if not (mode and _is_spatial(x)) or node.get("axes") is not None:
        return None
    pairs = list(zip(pads[: x.ndim], pads[x.ndim :], strict=True))
    fits = all(0 <= n < size for pair, size in zip(pairs, x.shape, strict=True) for n in pair)
    if any(map(any, pairs[:2])) or not fits:
        return None
    return functional.pad(x, [side for pair in reversed(pairs[2:]) for side in pair], mode)


def _resize(k: Kernels, node: Node, x: Tensor) -> Tensor:
    """Enlarge an image by whole factors, to the nearest pixel."""
    plan = {axis: sources for axis, sources, _, _ in node.get("plan")}
    if node.get("mode", b"nearest") != b"nearest" or not (_is_spatial(x) and plan and min(plan) >= 2):
        return None
    sizes = [len(plan[axis]) if axis in plan else x.shape[axis] for axis in range(2, x.ndim)]
    for axis, sources in plan.items():
        factor = len(sources) // x.shape[axis]
        if factor not in (2, 4, 8) or sources != [at // factor for at in range(factor * x.shape[axis])]:
            return None
    return functional.interpolate(x, sizes, mode="nearest")


def _keeping(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def reduced(k: Kernels, node: Node, x: Tensor) -> Tensor:
        axes = node.get("axis", 0) if node.op.startswith("Arg") else node.get("axes")
        is_plain = node.get("keepdims", 1) and not node.get("select_last_index") and axes not in (None, [])
        return function(x, axes, keepdim=True) if is_plain and x.is_floating_point() and x.numel() and x.ndim else None

    return reduced


def _on_grid(k: Kernels, node: Node, x: Tensor, scale: Tensor, zero: Tensor = None, source: Tensor = None) -> Tensor:
    """Call the operator that PyTorch's own quantisers leave in a program, which is what partitioners match."""
    verb, grid = node.op.removesuffix("Linear").lower(), node.get("grid")
    if not grid or (grid.axis is not None and zero is None and verb == "quantize"):
        return None
    dtype, operators = getattr(torch, grid.type), torch.ops.quantized_decomposed
    limits = torch.iinfo(dtype).min, torch.iinfo(dtype).max, dtype
    if grid.axis is None:
        return getattr(operators, f"{verb}_per_tensor").default(x, grid.scales[0], grid.zeros[0], *limits)
    # In the operand's own type, taking off the zero point would wrap around.
    wide = zero.to(torch.int64) if any(grid.zeros) else zero
    return getattr(operators, f"{verb}_per_channel").default(x, scale, wide, grid.axis % x.ndim, *limits)


FORMS: Table = {
    "ArgMax": _keeping(torch.argmax),
    "ArgMin": _keeping(torch.argmin),
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "DequantizeLinear": _on_grid,
    "Gemm": _linear,
    "GlobalAveragePool": _global_average,
    "MaxPool": _max_pool,
    "Pad": _pad,
    "PRelu": _prelu,
    "QuantizeLinear": _on_grid,
    "ReduceMax": _keeping(torch.amax),
    "ReduceMean": _keeping(torch.mean),
    "ReduceMin": _keeping(torch.amin),
    "ReduceSum": _keeping(torch.sum),
    "Resize": _resize,
}
