"""Quantise and dequantise nodes around an operator, which compilers turn into integer kernels."""

from dataclasses import dataclass

import numpy as np

from graphcert.generate.idioms.products import POOLS, image, product_shapes
from graphcert.generate.weaver import Weaver
from graphcert.interface.arrays import Array
from graphcert.ops.builder import Tensor
from graphcert.tensors.domains import Style
from graphcert.tensors.rounding import as_float64, store
from graphcert.tensors.types import FLOAT32, INT4, INT8, INT16, INT32, UINT4, UINT8, UINT16, ElementType

_ELEMENTWISE = ("Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "Softmax", "Abs", "Neg", "ReduceMean", "ReduceMax")
_MOVES = ("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Gather", "Slice", "Split", "Pad", "Expand", "Flatten")


@dataclass(frozen=True)
class _Grid:
    """The steps of a quantised tensor."""

    scale: Array
    zero: Array
    axis: int | None = None

    def quantize(self, x: Tensor) -> Tensor:
        return self._node("QuantizeLinear", x)

    def dequantize(self, x: Tensor) -> Tensor:
        return self._node("DequantizeLinear", x)

    def _node(self, op: str, x: Tensor) -> Tensor:
        return x.op(op, self.scale, self.zero, **({} if self.axis is None else {"axis": self.axis}))


def _stored(w: Weaver) -> ElementType:
    return w.draw.choice((UINT8, INT8) if w.opset < 21 or w.draw.boolean(0.7) else (UINT16, INT16, UINT4, INT4))


def _steps(w: Weaver, type_: ElementType, shape: tuple[int, ...]) -> Array:
    """Over the whole range, or crowded at its ends, where narrow accumulators overflow."""
    values = np.asarray(w.bulk().integers(type_.lowest, type_.highest + 1, shape))
    if w.draw.boolean(0.3):
        values = np.where(values % 4 == 0, type_.lowest + values % 16, type_.highest - values % 16)
    return np.asarray(values).astype(type_.dtype)


def _grid(w: Weaver, type_: ElementType, reach: float = 4.0, lengths: tuple[int, ...] = (), axis: int = 0) -> _Grid:
    """One that about covers `reach`. With powers of two as scales, ties are exact and can be judged."""
    scale = np.exp2(np.ceil(np.log2(reach / 2 ** (type_.bits - 1))) + w.bulk().integers(-1, 3, lengths))
    if w.style is not Style.EXACT and w.draw.boolean():
        scale = scale * w.bulk().uniform(0.6, 1, lengths)
    middle = (type_.lowest + type_.highest + 1) // 2
    zero = w.draw.choice((0, middle, middle + w.draw.integer(-7, 7), w.draw.integer(type_.lowest, type_.highest)))
    return _Grid(store(np.asarray(scale), w.type), np.full(lengths, zero, type_.dtype), axis if lengths else None)


def _dequantized(w: Weaver, type_: ElementType, shape: tuple[int, ...], fed: bool = True) -> tuple[Tensor, _Grid]:
    grid = _grid(w, type_)
    return grid.dequantize(w.place(_steps(w, type_, shape), fed)), grid


def _weights(w: Weaver, shape: tuple[int, ...], axis: int) -> tuple[Tensor, _Grid]:
    type_ = _stored(w)
    grid = _grid(w, type_, lengths=(shape[axis],) if w.draw.boolean(0.3) else (), axis=axis)
    return grid.dequantize(w.place(_steps(w, type_, shape), fed=False)), grid


def _requantized(w: Weaver, y: Tensor, type_: ElementType, same: _Grid | None = None) -> Tensor:
    if w.draw.boolean(0.15):
        y = w.one_of(y, "Relu", "Clip")
    grid = same or _grid(w, type_, float(np.abs(as_float64(y.example)).max(initial=2.0**-4)))
    return grid.dequantize(grid.quantize(y)) if w.draw.boolean(0.2) else grid.quantize(y)


def quantized_unary(w: Weaver) -> Tensor:
    type_, names = _stored(w), w.draw.choice((_ELEMENTWISE, _MOVES, (*POOLS, "Resize"), ()))
    x, grid = _dequantized(w, type_, image(w).shape if "Resize" in names else w.shape())
    return _requantized(w, w.one_of(x, *names), type_, grid if w.draw.boolean() else None)


def quantized_binary(w: Weaver) -> Tensor:
    type_, shape = _stored(w), w.shape()
    op = w.draw.choice(("Add", "Add", "Mul", "Mul", "Sub", "Max", "Concat", "Where"))
    a, grid = _dequantized(w, type_, shape)
    b, _ = _dequantized(w, type_, shape if op == "Concat" else w.narrower(shape), fed=w.draw.boolean(0.7))
    if op == "Where":
        y = a.where(w.place(w.bulk().random(shape) < 0.5, fed=True), b)
    else:
        y = a.op(op, b, axis=w.axis(len(shape))) if op == "Concat" else w.commuted(op, a, b)
    return _requantized(w, y, type_, grid if w.draw.boolean(0.2) else None)


def _bias(w: Weaver, data: _Grid, weights: _Grid, length: int) -> Tensor | None:
    if w.draw.boolean(0.3):
        return None
    # An integer kernel can add it as it is only if its scale is the product of the other two.
    scale = np.asarray(data.scale * weights.scale * w.draw.choice((1, 1, 1, 2)), data.scale.dtype)
    steps = w.place(w.bulk().integers(-4000, 4000, length).astype(np.int32), fed=False)
    return _Grid(scale, np.zeros(scale.shape, np.int32), 0 if scale.ndim else None).dequantize(steps)


def quantized_product(w: Weaver) -> Tensor:
    type_, (left, right) = _stored(w), product_shapes(w)
    (a, data), (b, weights) = _dequantized(w, type_, left), _weights(w, right, w.draw.choice((-1, -1, 0)))
    if len(left) == len(right) == 2 and w.draw.boolean():
        y = a.op("Gemm", b, _bias(w, data, weights, right[1]), alpha=w.draw.choice((1.0, 1.0, 0.5)))
    else:
        y = a @ b
    return _requantized(w, y, type_) if w.draw.boolean(0.7) else y


def quantized_conv(w: Weaver) -> Tensor:
    type_, shape = _stored(w), image(w).shape
    groups = w.draw.choice((1, 1, shape[1]))
    kernel = (groups * w.draw.integer(1, 2), shape[1] // groups, *(w.draw.integer(1, 3) for _ in shape[2:]))
    (x, data), (filters, weights) = _dequantized(w, type_, shape), _weights(w, kernel, 0)
    pads = [w.draw.integer(0, 1)] * 2 * len(shape[2:])
    return _requantized(w, x.op("Conv", filters, _bias(w, data, weights, kernel[0]), group=groups, pads=pads), type_)


def quantized_weights(w: Weaver) -> Tensor:
    left, right = product_shapes(w)
    if w.opset >= 21 and w.draw.boolean():
        type_, block = w.draw.choice((INT4, UINT4, INT8, UINT8)), w.draw.choice((16, 32))
        rows, columns = w.draw.choice((block, 2 * block, block + 3)), w.size()
        grid = _grid(w, type_, lengths=(-(-rows // block), columns))
        steps = w.place(_steps(w, type_, (rows, columns)), fed=False)
        zero = grid.zero if w.draw.boolean() else None
        return w.fed((*left[:-1], rows)) @ steps.op("DequantizeLinear", grid.scale, zero, axis=0, block_size=block)
    if w.draw.boolean(0.3):
        return w.fed(left) @ _weights(w, right[::-1], 0)[0].op("Transpose")
    return w.fed(left) @ _weights(w, right, -1)[0]


def integer_product(w: Weaver) -> Tensor:
    """An integer product that is scaled back to floats, perhaps of an operand that is quantised on the fly."""
    left, right = product_shapes(w)
    first, second = _stored(w), _stored(w)
    data, weights = _grid(w, first), _grid(w, second)
    a, scale, zero = (w.place(array, fed=True) for array in (_steps(w, first, left), data.scale, data.zero))
    if w.draw.boolean(0.4):
        a, scale, zero = w.builder.op_with_outputs(3, "DynamicQuantizeLinear", w.fed(left))
    product = a.op("MatMulInteger", _steps(w, second, right), zero, weights.zero)
    y = product.cast(FLOAT32) * (scale * weights.scale)
    return y + w.weight(y.shape[-1:]) if w.draw.boolean() else y


def requantization(w: Weaver) -> Tensor:
    """Pairs in a row, of which the coarser one and the narrower range must both take effect."""
    type_, y = _stored(w), w.fed()
    y = w.one_of(y, "Relu", "Clip", "Mul", "Add", "Transpose") if w.draw.boolean() else y
    grid = _grid(w, type_)
    for _ in range(w.draw.integer(1, 2)):
        y = grid.dequantize(grid.quantize(y))
        y = w.one_of(y, *_MOVES) if w.draw.boolean(0.25) else y
        grid = w.draw.choice((grid, _grid(w, type_), _grid(w, type_), _grid(w, _stored(w))))
    return grid.quantize(y) if w.draw.boolean(0.3) else y


def spelled_quantization(w: Weaver) -> Tensor:
    grid = _grid(w, type_ := _stored(w))
    zero = grid.zero.astype(w.type.dtype)
    if w.draw.boolean():
        steps = w.place(_steps(w, type_, w.shape()), fed=True)
        return (steps.cast(w.draw.choice((w.type, INT32))).cast(w.type) - zero) * grid.scale
    return ((w.fed() / grid.scale).op("Round") + zero).op("Clip", type_.lowest, type_.highest).cast(type_)


IDIOMS = (
    *(quantized_unary, quantized_binary, quantized_product, quantized_conv, quantized_weights),
    *(integer_product, requantization, spelled_quantization),
)
