"""Cases for quantising and dequantising."""

import math
from collections.abc import Iterator

import numpy as np

from graphcert import Unsupported
from graphcert.generate.graphs import graph_case, operand
from graphcert.interface.arrays import Array
from graphcert.interface.cases import GraphCase
from graphcert.ops.builder import Builder, Tensor
from graphcert.tensors import values
from graphcert.tensors.draw import Draw
from graphcert.tensors.rounding import store
from graphcert.tensors.types import FLOAT32, ElementType


class _Quantizer:
    """A shape, and a scale and a zero point for it: per tensor or per axis, each fed or constant."""

    def __init__(self, draw: Draw, real: ElementType, stored: ElementType, shape: tuple[int, ...], plain: bool) -> None:
        needed = 21 if stored.bits == 16 else 13 if real is FLOAT32 else 19
        if draw.opset < needed:
            raise Unsupported(f"quantising {real} to {stored} needs opset {needed}")
        self.builder, self.rng = Builder(draw.opset), draw.rng()
        self.shape, self.real, self.stored = shape, real, stored
        self.attributes: dict[str, int] = {}
        self.spread: tuple[int, ...] = ()
        size: tuple[int, ...] = ()
        if shape and not plain and draw.boolean(0.4):
            axis = self.attributes["axis"] = draw.integer(-len(shape), len(shape) - 1)
            size, self.spread = (shape[axis],), (shape[axis], *[1] * (len(shape) - 1 - axis % len(shape)))
        # With a power of two the quotient is exact, and only then can a tie be judged.
        is_exact = plain or not draw.boolean(0.3)
        scales = np.exp2(self.rng.integers(-6, 1, size)) if is_exact else self.rng.uniform(0.01, 1, size)
        zeros = self.rng.integers(stored.lowest // 2, stored.highest // 2, size)
        if plain or not draw.boolean(0.25):
            zeros |= 1  # an odd zero point shows whether it is added before rounding
        self.scale = operand(self.builder, "scale", store(np.asarray(scales), real), not draw.boolean(0.3))
        self.zero = operand(self.builder, "zero", np.asarray(zeros).astype(stored.dtype), not draw.boolean(0.3))

    def reals(self, steps: Array) -> Array:
        """Return the numbers that fall on these steps of the stored type, before rounding."""
        scale, zero = (part.example.astype(np.float64).reshape(self.spread) for part in (self.scale, self.zero))
        return store((steps - zero) * scale, self.real)

    def drawn_reals(self) -> Array:
        """Draw ties, values between steps, and values just and far beyond the range."""
        stored, rng, shape = self.stored, self.rng, self.shape
        steps = rng.integers(stored.lowest - 4, stored.highest + 5, shape) + rng.choice([0, 0.5, 0.5, 0.25, 0.7], shape)
        far = rng.choice([-1, 1], shape) * values.magnitudes(rng, 2**stored.bits, 2**40, shape)
        reals = self.reals(np.where(rng.random(shape) < 0.1, far, steps)).astype(np.float64)
        return store(np.clip(reals, self.real.lowest, self.real.highest), self.real)

    def quantize(self, x: Tensor) -> Tensor:
        return x.op("QuantizeLinear", self.scale, self.zero, **self.attributes)

    def dequantize(self, x: Tensor) -> Tensor:
        return x.op("DequantizeLinear", self.scale, self.zero, **self.attributes)


def quantize(draw: Draw, real: ElementType, stored: ElementType, back: bool = False) -> GraphCase:
    quantizer = _Quantizer(draw, real, stored, values.vector_shape(draw), plain=False)
    y = quantizer.quantize(operand(quantizer.builder, "x", quantizer.drawn_reals(), draw.boolean(0.3)))
    return graph_case((quantizer.dequantize(y) if back else y).named("y"))


def every_tie(draw: Draw, real: ElementType, stored: ElementType) -> Iterator[GraphCase]:
    steps = np.arange(2 * stored.lowest - 8, 2 * stored.highest + 9) / 2
    quantizer = _Quantizer(draw, real, stored, steps.shape, plain=True)
    yield graph_case(quantizer.quantize(quantizer.builder.input("x", quantizer.reals(steps))).named("y"))


def dequantize(draw: Draw, stored: ElementType, real: ElementType) -> GraphCase:
    shape = values.vector_shape(draw)
    quantizer = _Quantizer(draw, real, stored, shape, plain=False)
    steps = values.any_bits(quantizer.rng, stored, math.prod(shape)).reshape(shape)
    return graph_case(quantizer.dequantize(operand(quantizer.builder, "x", steps, draw.boolean(0.3))).named("y"))


def every_step(draw: Draw, stored: ElementType, real: ElementType) -> Iterator[GraphCase]:
    steps = values.every_value(stored)
    quantizer = _Quantizer(draw, real, stored, steps.shape, plain=True)
    yield graph_case(quantizer.dequantize(quantizer.builder.input("x", steps)).named("y"))
