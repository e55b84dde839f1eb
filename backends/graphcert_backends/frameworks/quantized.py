"""Quantisation, and products of integers."""

import math
from typing import Any, NamedTuple

import numpy as np

from graphcert import Unsupported
from graphcert_backends.frameworks.kernels import Array, Kernels, Tensor
from graphcert_backends.frameworks.nodes import Node, Table, along, dtype_coded, widened
from graphcert_backends.frameworks.windows import convolved


class Grid(NamedTuple):
    """The constant scales and zero points of a quantised tensor. With no `axis`, there is one of each."""

    scales: tuple[float, ...]
    zeros: tuple[int, ...]
    axis: int | None
    type: str


def grid_of(node: Node, type_: str, scale: Array, zero: Array | None = None) -> Grid | None:
    """Return the grid of a QuantizeLinear or DequantizeLinear, if it is of the plain kind that toolchains have."""
    is_plain = not (node.get("block_size") or node.get("precision") or node.get("output_dtype"))
    has_scales = scale.dtype == np.float32 and scale.size and ((scale >= 2.0**-64) & (scale <= 2.0**64)).all()
    if not (is_plain and has_scales and type_ in ("int8", "uint8", "int32")):
        return None
    zeros = np.zeros(scale.shape, int) if zero is None else zero
    axis = None if scale.size == 1 else node.get("axis", 1)
    return Grid(tuple(scale.ravel().tolist()), tuple(zeros.ravel().tolist()), axis, type_)


def _spread(k: Kernels, node: Node, x: Tensor, parameter: Tensor) -> Tensor:
    """Return a scale or a zero point in float32, for the whole tensor or along an axis."""
    if node.get("block_size"):
        raise Unsupported("quantisation by blocks is not implemented")
    return _laid(k.cast(parameter, k.xp.float32), x, node.get("axis", 1))


def _saturated(k: Kernels, steps: Tensor, dtype: Any) -> Tensor:
    return k.cast(k.xp.clip(steps, k.xp.iinfo(dtype).min, k.xp.iinfo(dtype).max), dtype)


def _quantize(k: Kernels, node: Node, x: Tensor, scale: Tensor, zero: Tensor = None) -> Tensor:
    if node.get("precision"):
        raise Unsupported("the precision of QuantizeLinear is not implemented")
    dtype = dtype_coded(k, node.get("output_dtype"), k.xp.uint8) if zero is None else zero.dtype
    steps = k.xp.round(widened(k, x) / _spread(k, node, x, scale))
    return _saturated(k, steps if zero is None else steps + _spread(k, node, x, zero), dtype)


def dequantize(k: Kernels, node: Node, x: Tensor, scale: Tensor, zero: Tensor = None, source: Tensor = None) -> Tensor:
    """Compute DequantizeLinear. `source`, the floats that `x` was made from, is only for `QuantizedKernels`."""
    steps = widened(k, x) if zero is None else widened(k, x) - _spread(k, node, x, zero)
    return k.cast(steps * _spread(k, node, x, scale), dtype_coded(k, node.get("output_dtype"), scale.dtype))


def _steps(k: Kernels, x: Tensor, zero: Tensor, axis: int) -> Tensor:
    """Subtract the zero point, in int32."""
    x = k.cast(x, k.xp.int32)
    return x if zero is None else x - _laid(k.cast(zero, k.xp.int32), x, axis)


def _laid(parameter: Tensor, x: Tensor, axis: int) -> Tensor:
    """Return a scale or a zero point in a shape that broadcasts with `x`. A vector of them lies along the axis."""
    if math.prod(parameter.shape) == 1:
        return parameter.reshape(())
    return along(axis, x, parameter) if parameter.ndim == 1 else parameter


def _integer_product(
    k: Kernels, node: Node, a: Tensor, b: Tensor, a_zero: Tensor = None, b_zero: Tensor = None
) -> Tensor:
    return _steps(k, a, a_zero, -2) @ _steps(k, b, b_zero, -1)


def _integer_conv(k: Kernels, node: Node, x: Tensor, w: Tensor, x_zero: Tensor = None, w_zero: Tensor = None) -> Tensor:
    """Convolve in float64, which holds every sum, since torch has few convolutions of integers."""
    x, w = (k.cast(_steps(k, *each, 0), k.xp.float64) for each in ((x, x_zero), (w, w_zero)))
    return k.cast(convolved(k, node, x, w), k.xp.int32)


def _requantized(
    k: Kernels,
    node: Node,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor = None,
) -> Tensor:
    is_conv = node.op == "QLinearConv"
    sums = (_integer_conv if is_conv else _integer_product)(k, node, a, b, a_zero, b_zero)
    operands_have_several = math.prod((*a_scale.shape, *b_scale.shape)) > 1
    if (math.prod(scale.shape) > 1 and not is_conv) or (sums.ndim < 2 and operands_have_several):
        raise Unsupported("these scales along an axis are not implemented")
    sums = sums if bias is None else sums + along(1, sums, bias)
    first, second, last = (
        _laid(widened(k, each), sums, axis)
        for each, axis in ((a_scale, -2), (b_scale, 1 if is_conv else -1), (scale, 1))
    )
    steps = k.xp.round(widened(k, sums) * (first * second / last)) + _laid(widened(k, zero), sums, 1)
    return _saturated(k, steps, zero.dtype)


OPERATORS: Table = {
    "ConvInteger": _integer_conv,
    "DequantizeLinear": dequantize,
    "MatMulInteger": _integer_product,
    "QLinearConv": _requantized,
    "QLinearMatMul": _requantized,
    "QuantizeLinear": _quantize,
}
