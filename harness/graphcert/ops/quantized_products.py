"""Products in FP8 and in microscaled blocks, as quantise pairs around a float32 MatMul."""

import math
from collections.abc import Sequence

import numpy as np

from graphcert.interface import names
from graphcert.interface.precision import Float8Scaling, Microscaling
from graphcert.interface.program import Program
from graphcert.ops.binades import Power, any_power_below
from graphcert.ops.builder import Builder, StandIn, Tensor, int64s
from graphcert.ops.graph import Node
from graphcert.tensors.types import FLOAT4, FLOAT8_E4M3, FLOAT8_E5M2, FLOAT32, ElementType


def element_type(role: str) -> ElementType:
    return FLOAT8_E5M2 if role == "gradient" else FLOAT8_E4M3


def rounded(x: Tensor, type_: ElementType) -> Tensor:
    """Round to the type's nearest value, saturating, by a quantise pair. Unlike a Cast, that may not be dropped."""
    top, one, zero = x.like(type_.highest), x.like(1), np.zeros((), type_.dtype)
    x = top.where(x.op("Greater", top), x.like(type_.lowest).where(x.op("Less", type_.lowest), x))
    return x.op("QuantizeLinear", one, zero).op("DequantizeLinear", one, zero)


def amax(x: Tensor, axes: Sequence[int] | None = None) -> Tensor:
    """Return the greatest absolute value, over `axes` or the whole tensor. NaN counts as infinite."""
    size = x.op("Abs")
    return size.where(size.op("Less", np.inf), np.inf).reduce("ReduceMax", axes, keepdims=axes is not None)


def block_scale(peak: Tensor, type_: ElementType, rounds_up: bool) -> Power:
    """Return the power of two that takes the peak into the type's top binade or, rounding up, into its range."""
    scale = any_power_below(peak, 1 - math.frexp(type_.highest)[1])
    if not rounds_up:
        return scale
    is_over = (peak * scale.inverse).op("Greater", type_.highest)
    return Power((scale.value * 2).where(is_over, scale.value), (scale.inverse * 0.5).where(is_over, scale.inverse))


def tensor_scale(peak: Tensor, type_: ElementType, how: Float8Scaling, otherwise: Tensor) -> Tensor:
    """Return the factor that takes the peak to the type's greatest value, less the margin."""
    is_usable = peak.op("Greater", 0).op("And", peak.op("Less", np.inf))
    peak = peak.where(is_usable, 1).op("Max", 2.0**-100)
    scale = block_scale(peak, type_, True).inverse if how.power_of_two else peak.like(type_.highest) / peak
    return (scale * 2.0**-how.margin if how.margin else scale).where(is_usable, otherwise)


def microscaled(rows: Tensor, how: Microscaling) -> Tensor:
    """Return a matrix as it is after quantisation in blocks along its rows."""
    (count, length), size = rows.shape, 16 if how.format == "nvfp4" else 32
    padded = rows.op("Pad", int64s([0, 0, 0, -length % size])) if length % size else rows
    blocks = padded.reshape((count, padded.shape[1] // size, size))
    if how.format == "nvfp4":
        peak = amax(rows)
        is_usable = peak.op("Greater", 2.0**-100).op("And", peak.op("Less", np.inf))
        factor = (peak.like(FLOAT8_E4M3.highest * FLOAT4.highest) / peak.where(is_usable, 1)).where(is_usable, 1)
        step = rounded(amax(blocks, [2]) * factor / FLOAT4.highest, FLOAT8_E4M3)
        blocks = rounded(blocks * factor / step.where(step.op("Greater", 0), 1), FLOAT4) * step / factor
    else:
        type_ = FLOAT4 if how.format == "mxfp4" else FLOAT8_E4M3
        scale = block_scale(amax(blocks, [2]), type_, how.round_up)
        blocks = rounded(blocks * scale.inverse, type_) * scale.value
    return blocks.reshape(padded.shape).part(1, 0, length)


class QuantizedProducts:
    """A helper that adds a program's nodes to a builder, and keeps `stand_ins` to differentiate the quantised ones.

    Under delayed scaling, each scale is an input, and each amax is left in `peaks`.
    """

    def __init__(self, program: Program, builder: Builder) -> None:
        self.how, self.builder, self._results = program.quantization, builder, set(program.quantized_products())
        self.stand_ins: dict[str, StandIn] = {}
        self.peaks: list[Tensor] = []

    def add(self, node: Node) -> None:
        builder, result = self.builder, node.outputs[0]
        if result not in self._results:
            builder.add_plainly(node)
            return
        builder.origin = node.origin or node.name
        a, b = (builder[name] for name in node.inputs)
        x = self.scaled(a.cast(FLOAT32).reshape((math.prod(a.shape[:-1]), b.shape[0])), result, "input")
        w = self.scaled(b.cast(FLOAT32), result, "weight")
        y = self.product(x, w)
        builder.alias(y.reshape((*a.shape[:-1], b.shape[1])).cast(a.type), result)

        def gradients(dy: Tensor) -> Sequence[Tensor]:
            dy = self.scaled(dy.cast(FLOAT32).reshape(y.shape), result, "gradient")
            dx, dw = self.product(dy, w.transpose(1, 0)), self.product(x.transpose(1, 0), dy)
            return dx.reshape(a.shape).cast(a.type), dw.cast(b.type)

        self.stand_ins[result] = node.inputs, gradients

    def product(self, a: Tensor, b: Tensor) -> Tensor:
        """Multiply two matrices. Microscaled blocks lie along the summed axis, so each product quantises afresh."""
        if isinstance(self.how, Microscaling):
            a, b = microscaled(a, self.how), microscaled(b.transpose(1, 0), self.how).transpose(1, 0)
        return a @ b

    def scaled(self, x: Tensor, result: str, role: str) -> Tensor:
        """Quantise `x` once for all three products if the scale is for the whole tensor, or else return it as is."""
        if not isinstance(self.how, Float8Scaling):
            return x
        type_ = element_type(role)
        scale = (
            self.delayed_scale(amax(x), result, role)
            if self.how.history
            else tensor_scale(amax(x), type_, self.how, x.like(1))
        )
        # Dividing by the inverse, which some libraries store, has bounds that take in multiplying by the scale.
        return rounded(x / (x.like(1) / scale), type_) / scale

    def delayed_scale(self, peak: Tensor, result: str, role: str) -> Tensor:
        self.peaks.append(self.builder.alias(peak, names.float8(result, role, "amax")))
        name = names.float8(result, role, "scale")
        return self.builder.tensors.get(name) or self.builder.input(name, np.ones((), np.float32))
