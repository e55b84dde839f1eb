"""Large quantised operators and patterns. Scales are powers of two, so that each result has one right value."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphcert.generate.large import data
from graphcert.generate.large.products import IMAGES, MATRICES, REAL_IMAGES, REAL_MATRICES, filters
from graphcert.generate.large.recipe import BYTES, INEXACT, Recipe, Stage, sizes
from graphcert.interface.arrays import Array
from graphcert.ops.builder import Tensor
from graphcert.tensors.types import FLOAT32, INT8, INT32, UINT8, ElementType

_MOST_TERMS = 256  # with more, one of them would be less than a step of the result
_MAPS = sizes("A L I", (1, 64, 12544), (1, 768, 3072), (1, 4096, 4096))


def _middle(stage: Stage) -> int:
    return 128 if stage.type is UINT8 else -4


def _granularity(stage: Stage, A: int, L: int, I: int) -> tuple[Array, Array, Array, dict[str, int]]:
    """Draw scales and zero points. Return them with the scales spread along L, and the node's attributes."""
    way = stage.in_turn("tensor", "axis", "block" if stage.builder.opset >= 21 else "axis")
    shape = {"tensor": (), "axis": (L,), "block": (A, -(-L // 32), I)}[way]
    scales, zeros = np.exp2(stage.rng.integers(-3, 1, shape)), _middle(stage) + 2 * stage.rng.integers(-4, 4, shape)
    spread = np.repeat(scales, 32, 1)[:, :L] if way == "block" else np.reshape(scales, (-1, 1))
    attributes = {"tensor": {}, "axis": {"axis": 1}, "block": {"axis": 1, "block_size": 32}}[way]
    return np.asarray(scales), np.asarray(zeros), spread, attributes


def _quantize(stage: Stage, A: int, L: int, I: int) -> Tensor:
    scales, zeros, spread, attributes = _granularity(stage, A, L, I)
    x = stage.fed("x", (data.codes((A, L, I), 251) - np.float32(126.25)) * spread.astype(np.float32), FLOAT32)
    return x.op(
        "QuantizeLinear", stage.weight("scale", scales, FLOAT32), stage.weight("zero", zeros), **attributes
    ).named("y")


def _dequantize(stage: Stage, A: int, L: int, I: int) -> Tensor:
    scales, zeros, _, attributes = _granularity(stage, A, L, I)
    operands = stage.weight("scale", scales, FLOAT32), stage.weight("zero", zeros)
    return stage.fed("x", stage.codes((A, L, I))).op("DequantizeLinear", *operands, **attributes).named("y")


def _dynamic(stage: Stage, L: int) -> tuple[Tensor, ...]:
    """Build a DynamicQuantizeLinear whose input has each end of its range once, far apart."""
    values = np.append(data.codes([L], 127) - 63.75, 155.0)
    values[stage.rng.integers(L)] = -100
    return tuple(stage.builder.op_with_outputs(3, "DynamicQuantizeLinear", stage.fed("x", values)))


def _weight_type(stage: Stage) -> ElementType:
    return stage.draw.choice((stage.type, INT8))


def _integers(stage: Stage, first: Sequence[int], second: Sequence[int]) -> tuple[Tensor, Array, ElementType]:
    """Make an input and 7-bit weights, which keep clear of the saturating instructions that the `op` family tries."""
    type_, most = _weight_type(stage), min(2**31 // (400 * math.prod(second[1:])), 63) - 3
    weights = data.thinned(stage.rng, data.whole(stage.rng, second, max(most, 1), type_ is INT8), 2**20)
    return stage.fed("x", stage.codes(first)), weights, type_


def _integer_product(stage: Stage, B: int, M: int, K: int, N: int) -> Tensor:
    x, weights, type_ = _integers(stage, (*[B] * (B > 1), M, K), (N, K))
    zeros = (
        stage.constant("x_zero", _middle(stage)),
        stage.constant("w_zero", stage.draw.choice((0, 3)) * (K < 2**20), type_),
    )
    return x.op("MatMulInteger", stage.weight("w", weights.T, type_), *zeros).named("y")


def _integer_conv(stage: Stage, B: int, C: int, M: int, H: int, W: int) -> Tensor:
    shape, attributes = filters(stage, C, M)
    x, weights, type_ = _integers(stage, (B, C, H, W), (shape[0], math.prod(shape[1:])))
    w = stage.weight("w", weights.reshape(shape), type_)
    return x.op("ConvInteger", w, stage.constant("x_zero", _middle(stage)), **attributes).named("y")


Quantized = tuple[Tensor, Tensor, Tensor]  # values, scale, zero point


def _operands(
    stage: Stage, first: Sequence[int], rows: int, length: int, laid_out: Callable[[Array], Array]
) -> tuple[Quantized, Quantized, tuple[Tensor, Tensor]]:
    """Make activations, weights with a scale for the tensor or for each row, and the result's scale and zero point."""
    type_, each = _weight_type(stage), stage.draw.choice(((), (rows,)))
    weights = data.thinned(stage.rng, data.whole(stage.rng, (rows, length), 3, type_ is INT8), _MOST_TERMS)
    x = stage.fed("x", data.whole(stage.rng, first, 7) + _middle(stage))
    scales = stage.constant("w_scale", np.exp2(-3 - stage.rng.integers(0, 2, each)), FLOAT32)
    step = 2.0 ** (math.floor(math.log2(min(length, _MOST_TERMS)) / 2) - 7)
    return (
        (x, stage.constant("x_scale", 0.25, FLOAT32), stage.constant("x_zero", _middle(stage))),
        (stage.weight("w", laid_out(weights), type_), scales, stage.constant("w_zero", np.zeros(each), type_)),
        (stage.constant("y_scale", step, FLOAT32), stage.constant("y_zero", _middle(stage))),
    )


def _real(values: Tensor, scale: Tensor, zero: Tensor | None, axis: int = 0) -> Tensor:
    return values.op("DequantizeLinear", scale, zero, **({"axis": axis} if scale.shape else {}))


def _product(stage: Stage, B: int, M: int, K: int, N: int, form: str = "operator") -> Tensor:
    x, w, y = _operands(stage, (*[B] * (B > 1), M, K), N, K, np.transpose)
    if form == "operator":
        return x[0].op("QLinearMatMul", *x[1:], *w, *y).named("y")
    if form == "weights":
        return (stage.fed("a", data.whole(stage.rng, x[0].shape, 7), FLOAT32) @ _real(*w, axis=1)).named("y")
    return (_real(*x) @ _real(*w, axis=1)).op("QuantizeLinear", *y).named("y")


def _conv(stage: Stage, B: int, C: int, M: int, H: int, W: int, form: str = "operator") -> Tensor:
    shape, attributes = filters(stage, C, M)
    x, w, y = _operands(stage, (B, C, H, W), shape[0], math.prod(shape[1:]), lambda rows: rows.reshape(shape))
    bias = stage.constant("b", data.whole(stage.rng, shape[:1], 30), INT32)
    if form == "operator":
        return x[0].op("QLinearConv", *x[1:], *w, *y, bias, **attributes).named("y")
    real_bias = _real(bias, stage.constant("b_scale", x[1].example * w[1].example, FLOAT32), None)
    result = _real(*x).op("Conv", _real(*w), real_bias, **attributes)
    return (result.op("Relu") if stage.draw.boolean() else result).op("QuantizeLinear", *y).named("y")


def _sum(stage: Stage, A: int, L: int) -> Tensor:
    scale, zero = stage.constant("scale", 0.25, FLOAT32), stage.constant("zero", _middle(stage))
    shapes = {"a": (A, L), "b": stage.in_turn((A, L), (A, L), (L,))}
    a, b = (
        _real(stage.fed(name, data.whole(stage.rng, shape, 60) + _middle(stage)), scale, zero)
        for name, shape in shapes.items()
    )
    return (a + b).op("QuantizeLinear", scale, zero).named("y")


def _weighted(name: str, build: Callable[..., Tensor], tensors: str, **others: Any) -> Recipe:
    real = REAL_MATRICES if tensors == MATRICES else REAL_IMAGES
    return Recipe(
        name, build, tensors, real[1:], minor="B", among=BYTES, has_weights=True, share=INEXACT, sweep=8, **others
    )


_ON_BYTES: dict[str, Any] = {"among": BYTES, "needs": ["DequantizeLinear"]}
_PATTERN: dict[str, Any] = {"rule": "qdq", "needs": ["DequantizeLinear"]}
RECIPES = [
    Recipe("QuantizeLinear", _quantize, "A*L*I", _MAPS, minor="A", **_ON_BYTES),
    Recipe("DequantizeLinear", _dequantize, "A*L*I", _MAPS, minor="A", **_ON_BYTES),
    Recipe("DynamicQuantizeLinear", _dynamic, "L", sizes("L", [393216]), most={"L": 2**21 + 1}, share=INEXACT),
    _weighted("MatMulInteger", _integer_product, MATRICES),
    _weighted("ConvInteger", _integer_conv, IMAGES),
    _weighted("QLinearMatMul", _product, MATRICES),
    _weighted("QLinearConv", _conv, IMAGES),
    _weighted("MatMul", partial(_product, form="pairs"), MATRICES, **_PATTERN),
    _weighted("weights", partial(_product, form="weights"), MATRICES, **_PATTERN),
    _weighted("Conv", partial(_conv, form="pairs"), IMAGES, **_PATTERN),
    Recipe("Add", _sum, "A*L", sizes("A L", (256, 3136)), among=BYTES, **_PATTERN),
]
