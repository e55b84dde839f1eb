"""Quantise and dequantise nodes around an operator, which compilers turn into integer kernels."""

from dataclasses import dataclass

import numpy as np

from graphcert.generate.graph_generator import GraphGenerator
from graphcert.generate.idioms.products import POOLS, image, product_shapes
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


def _stored(g: GraphGenerator) -> ElementType:
    return g.draw.choice((UINT8, INT8) if g.opset < 21 or g.draw.boolean(0.7) else (UINT16, INT16, UINT4, INT4))


def _steps(g: GraphGenerator, type_: ElementType, shape: tuple[int, ...]) -> Array:
    """Draw quantised values over the whole range, or crowded at its ends, where narrow accumulators overflow."""
    values = np.asarray(g.rng().integers(type_.lowest, type_.highest + 1, shape))
    if g.draw.boolean(0.3):
        values = np.where(values % 4 == 0, type_.lowest + values % 16, type_.highest - values % 16)
    return np.asarray(values).astype(type_.dtype)


def _grid(
    g: GraphGenerator, type_: ElementType, reach: float = 4.0, lengths: tuple[int, ...] = (), axis: int = 0
) -> _Grid:
    """Draw a grid that about covers `reach`. With powers of two as scales, ties are exact and can be judged."""
    scale = np.exp2(np.ceil(np.log2(reach / 2 ** (type_.bits - 1))) + g.rng().integers(-1, 3, lengths))
    if g.style is not Style.EXACT and g.draw.boolean():
        scale = scale * g.rng().uniform(0.6, 1, lengths)
    middle = (type_.lowest + type_.highest + 1) // 2
    zero = g.draw.choice((0, middle, middle + g.draw.integer(-7, 7), g.draw.integer(type_.lowest, type_.highest)))
    return _Grid(store(np.asarray(scale), g.type), np.full(lengths, zero, type_.dtype), axis if lengths else None)


def _dequantized(
    g: GraphGenerator, type_: ElementType, shape: tuple[int, ...], fed: bool = True
) -> tuple[Tensor, _Grid]:
    grid = _grid(g, type_)
    return grid.dequantize(g.place(_steps(g, type_, shape), fed)), grid


def _weights(g: GraphGenerator, shape: tuple[int, ...], axis: int) -> tuple[Tensor, _Grid]:
    type_ = _stored(g)
    grid = _grid(g, type_, lengths=(shape[axis],) if g.draw.boolean(0.3) else (), axis=axis)
    return grid.dequantize(g.place(_steps(g, type_, shape), fed=False)), grid


def _requantized(g: GraphGenerator, y: Tensor, type_: ElementType, same: _Grid | None = None) -> Tensor:
    if g.draw.boolean(0.15):
        y = g.one_of(y, "Relu", "Clip")
    grid = same or _grid(g, type_, float(np.abs(as_float64(y.example)).max(initial=2.0**-4)))
    return grid.dequantize(grid.quantize(y)) if g.draw.boolean(0.2) else grid.quantize(y)


def quantized_unary(g: GraphGenerator) -> Tensor:
    type_, names = _stored(g), g.draw.choice((_ELEMENTWISE, _MOVES, (*POOLS, "Resize"), ()))
    x, grid = _dequantized(g, type_, image(g).shape if "Resize" in names else g.shape())
    return _requantized(g, g.one_of(x, *names), type_, grid if g.draw.boolean() else None)


def quantized_binary(g: GraphGenerator) -> Tensor:
    type_, shape = _stored(g), g.shape()
    op = g.draw.choice(("Add", "Add", "Mul", "Mul", "Sub", "Max", "Concat", "Where"))
    a, grid = _dequantized(g, type_, shape)
    b, _ = _dequantized(g, type_, shape if op == "Concat" else g.narrower(shape), fed=g.draw.boolean(0.7))
    if op == "Where":
        y = a.where(g.place(g.rng().random(shape) < 0.5, fed=True), b)
    else:
        y = a.op(op, b, axis=g.axis(len(shape))) if op == "Concat" else g.commuted(op, a, b)
    return _requantized(g, y, type_, grid if g.draw.boolean(0.2) else None)


def _bias(g: GraphGenerator, data: _Grid, weights: _Grid, length: int) -> Tensor | None:
    if g.draw.boolean(0.3):
        return None
    # An integer kernel can add it as it is only if its scale is the product of the other two.
    scale = np.asarray(data.scale * weights.scale * g.draw.choice((1, 1, 1, 2)), data.scale.dtype)
    steps = g.place(g.rng().integers(-4000, 4000, length).astype(np.int32), fed=False)
    return _Grid(scale, np.zeros(scale.shape, np.int32), 0 if scale.ndim else None).dequantize(steps)


def quantized_product(g: GraphGenerator) -> Tensor:
    type_, (left, right) = _stored(g), product_shapes(g)
    (a, data), (b, weights) = _dequantized(g, type_, left), _weights(g, right, g.draw.choice((-1, -1, 0)))
    if len(left) == len(right) == 2 and g.draw.boolean():
        y = a.op("Gemm", b, _bias(g, data, weights, right[1]), alpha=g.draw.choice((1.0, 1.0, 0.5)))
    else:
        y = a @ b
    return _requantized(g, y, type_) if g.draw.boolean(0.7) else y


def quantized_conv(g: GraphGenerator) -> Tensor:
    type_, shape = _stored(g), image(g).shape
    groups = g.draw.choice((1, 1, shape[1]))
    kernel = (groups * g.draw.integer(1, 2), shape[1] // groups, *(g.draw.integer(1, 3) for _ in shape[2:]))
    (x, data), (filters, weights) = _dequantized(g, type_, shape), _weights(g, kernel, 0)
    pads = [g.draw.integer(0, 1)] * 2 * len(shape[2:])
    return _requantized(g, x.op("Conv", filters, _bias(g, data, weights, kernel[0]), group=groups, pads=pads), type_)


def quantized_weights(g: GraphGenerator) -> Tensor:
    left, right = product_shapes(g)
    if g.opset >= 21 and g.draw.boolean():
        type_, block = g.draw.choice((INT4, UINT4, INT8, UINT8)), g.draw.choice((16, 32))
        rows, columns = g.draw.choice((block, 2 * block, block + 3)), g.size()
        grid = _grid(g, type_, lengths=(-(-rows // block), columns))
        steps = g.place(_steps(g, type_, (rows, columns)), fed=False)
        zero = grid.zero if g.draw.boolean() else None
        return g.fed((*left[:-1], rows)) @ steps.op("DequantizeLinear", grid.scale, zero, axis=0, block_size=block)
    if g.draw.boolean(0.3):
        return g.fed(left) @ _weights(g, right[::-1], 0)[0].op("Transpose")
    return g.fed(left) @ _weights(g, right, -1)[0]


def integer_product(g: GraphGenerator) -> Tensor:
    """Build an integer product that is scaled back to floats. One operand may be quantised on the fly."""
    left, right = product_shapes(g)
    first, second = _stored(g), _stored(g)
    data, weights = _grid(g, first), _grid(g, second)
    a, scale, zero = (g.place(array, fed=True) for array in (_steps(g, first, left), data.scale, data.zero))
    if g.draw.boolean(0.4):
        a, scale, zero = g.builder.op_with_outputs(3, "DynamicQuantizeLinear", g.fed(left))
    product = a.op("MatMulInteger", _steps(g, second, right), zero, weights.zero)
    y = product.cast(FLOAT32) * (scale * weights.scale)
    return y + g.weight(y.shape[-1:]) if g.draw.boolean() else y


def requantization(g: GraphGenerator) -> Tensor:
    """Build quantise pairs in a row, of which the coarser one and the narrower range must both take effect."""
    type_, y = _stored(g), g.fed()
    y = g.one_of(y, "Relu", "Clip", "Mul", "Add", "Transpose") if g.draw.boolean() else y
    grid = _grid(g, type_)
    for _ in range(g.draw.integer(1, 2)):
        y = grid.dequantize(grid.quantize(y))
        y = g.one_of(y, *_MOVES) if g.draw.boolean(0.25) else y
        grid = g.draw.choice((grid, _grid(g, type_), _grid(g, type_), _grid(g, _stored(g))))
    return grid.quantize(y) if g.draw.boolean(0.3) else y


def spelled_quantization(g: GraphGenerator) -> Tensor:
    grid = _grid(g, type_ := _stored(g))
    zero = grid.zero.astype(g.type.dtype)
    if g.draw.boolean():
        steps = g.place(_steps(g, type_, g.shape()), fed=True)
        return (steps.cast(g.draw.choice((g.type, INT32))).cast(g.type) - zero) * grid.scale
    return ((g.fed() / grid.scale).op("Round") + zero).op("Clip", type_.lowest, type_.highest).cast(type_)


IDIOMS = (
    *(quantized_unary, quantized_binary, quantized_product, quantized_conv, quantized_weights),
    *(integer_product, requantization, spelled_quantization),
)
