"""Faults in casts and quantisation."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from graphcert import Unsupported
from graphcert.toolkit import Array, Arrays, Node, round_to, store, types
from graphcert_backends.simulator.faults.planting import (
    WrongKernel,
    fault,
    operand_before,
    passing_on,
    reading,
    rewrite,
)
from graphcert_backends.simulator.machine.arithmetic import ArithmeticUnit, Bits
from graphcert_backends.simulator.module import Module, Op
from graphcert_backends.simulator.passes import gradients
from graphcert_backends.simulator.session import SimulatorSession


def _is_float(array: Array) -> bool:
    return types.type_of(array).is_float


@fault("cast.float-to-float[float32", "cast.int-to-float[int32")
class CastsTruncate(WrongKernel):
    """A cast to a float drops the bits that do not fit, instead of rounding."""

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        return (
            round_to(inputs[0].astype(np.float64), types.type_of(right), "toward-zero") if _is_float(right) else right
        )


@fault("cast.float-to-float")
class SubnormalsFlushed(ArithmeticUnit):
    """Subnormal results become zero, though the backend does not declare it."""

    def round(self, values: Array, type_: types.ElementType, bits: Bits | None) -> Array:
        return self.flushed(super().round(values, type_, bits))


@fault("cast.single-rounding")
class CastsRoundTwice(ArithmeticUnit):
    """A cast to a 16-bit float goes by way of float32, though the backend does not declare it."""

    def round(self, values: Array, type_: types.ElementType, bits: Bits | None) -> Array:
        return super().round(store(values, types.FLOAT32) if type_.bits == 16 else values, type_, bits)


@fault("cast.float-to-int")
class CastsFloor(WrongKernel):
    """A cast to an integer rounds down, which differs from truncating only below zero."""

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        return np.floor(inputs[0]) if _is_float(inputs[0]) and right.dtype.kind == "i" else right


@fault("cast.int-to-float", "cast.stream")
class BytesUnsigned(WrongKernel):
    """An int8 is read without its sign."""

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        return inputs[0].view(np.uint8) if inputs[0].dtype == np.int8 else right


@fault("cast.int-to-int")
class IntegerCastsSaturate(WrongKernel):
    """A cast between integers saturates, where ONNX keeps the low bits."""

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        if inputs[0].dtype.kind not in "iu" or right.dtype.kind not in "iu":
            return right
        return np.clip(inputs[0].astype(object), np.iinfo(right.dtype).min, np.iinfo(right.dtype).max)


@fault("cast.to-bool")
class BoolFromLowByte(WrongKernel):
    """A cast to bool looks only at the lowest byte of an integer."""

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        return inputs[0].astype(np.uint8) if right.dtype == bool and not _is_float(inputs[0]) else right


@fault("cast.from-bool")
class TrueIsAllOnes(WrongKernel):
    """True is a mask of ones, and is cast as -1."""

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        return -inputs[0].astype(np.int8) if inputs[0].dtype == bool else right


@fault("cast.chain", after="legality")
def cast_chains_merged(module: Module) -> None:
    """Two casts in a row become one, whatever the type between them."""
    rewrite(module, lambda op: reading(op, source) if (source := operand_before(module, op, "Cast", "Cast")) else op)


@fault("cast.narrowing", after="legality")
def narrowing_pairs_dropped(module: Module) -> None:
    """A cast to a narrower float and back is taken for a no-op."""

    def dropped(op: Op) -> Op:
        source = operand_before(module, op, "Cast", "Cast")
        is_pair = source and module[source].type is module[op.writes[0]].type and module[op.reads[0]].type.is_float
        return reading(op, source) if source and is_pair else op

    rewrite(module, dropped)


@fault("cast.gradient", instead_of="gradients")
def gradient_passes_integers(module: Module) -> None:
    """The gradient goes straight through a cast to an integer."""
    forward = module.ops
    cast_chains_merged(module)
    gradients.run(module)
    module.ops[: len(forward)] = forward


@fault("cast.byte-arithmetic", without="legality")
class ByteCarriesSpill(WrongKernel):
    """Bytes are added packed into words, so a carry runs into the next element."""

    operators = ("Add",)

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        if right.itemsize > 1:
            return right
        a, b = (np.broadcast_to(x, right.shape).ravel().view(np.uint8).astype(int) for x in inputs)
        return (a + b + np.roll(a + b > 255, 1) * (np.arange(a.size) % 4 > 0)).reshape(right.shape)


@fault("cast.refusal")
class RefusalComesLate(SimulatorSession):
    """What the machine cannot do is refused only at the first run."""

    def prepare(self, examples: Arrays | None = None) -> None:
        with contextlib.suppress(Unsupported):
            super().prepare(examples)

    def run(self, inputs: Arrays) -> dict[str, Array]:
        super().prepare()
        return super().run(inputs)


class _Quantizer(WrongKernel):
    operators = ("QuantizeLinear",)

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        x, scale, zero = (part.astype(np.float64) for part in inputs)
        if scale.ndim:
            return right
        return np.clip(self.steps(x / scale, zero), np.iinfo(right.dtype).min, np.iinfo(right.dtype).max)

    def steps(self, quotient: Array, zero: Array) -> Any:
        raise NotImplementedError


@fault("cast.quantize[")
class QuantizeTiesAway(_Quantizer):
    """Quantising rounds a tie away from zero."""

    def steps(self, quotient: Array, zero: Array) -> Any:
        return np.trunc(quotient + np.copysign(0.5, quotient)) + zero


@fault("cast.quantize[")
class ZeroPointBeforeRounding(_Quantizer):
    """The zero point is added before rounding, which moves ties when it is odd."""

    def steps(self, quotient: Array, zero: Array) -> Any:
        return np.rint(quotient + zero)


@fault("cast.quantize[")
class QuantizeThroughInt32(_Quantizer):
    """The quotient wraps in int32 before it saturates."""

    def steps(self, quotient: Array, zero: Array) -> Any:
        return np.rint(quotient).astype(np.int64).astype(np.int32) + zero


@fault("cast.dequantize")
class DequantizeWraps(WrongKernel):
    """The zero point is subtracted in the stored type."""

    operators = ("DequantizeLinear",)

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        return right if inputs[1].ndim else (inputs[0] - inputs[2]) * inputs[1].astype(np.float32)


@fault("cast.dequantize", "cast.quantize[")
class OneScaleForAllChannels(ArithmeticUnit):
    """Per-axis quantisation uses the first channel's scale throughout."""

    def execute(self, node: Node, inputs: Sequence[Array | None], draws: Bits, roundings: Bits | None) -> list[Array]:
        if node.op.endswith("izeLinear") and inputs[1] is not None and inputs[1].size:
            inputs = [inputs[0], np.full_like(inputs[1], inputs[1].flat[0]), *inputs[2:]]
        return super().execute(node, inputs, draws, roundings)


@fault("cast.quantize-round-trip", after="legality")
def quantize_pairs_dropped(module: Module) -> None:
    """Quantising and dequantising in a row is taken for a no-op."""

    def dropped(op: Op) -> Op:
        source = operand_before(module, op, "QuantizeLinear", "DequantizeLinear")
        return passing_on(op, source) if source else op

    rewrite(module, dropped)


@fault("cast.power-of-two[Cast-down", "cast.power-of-two[Cast-nearest")
class PowersAlwaysRoundUp(ArithmeticUnit):
    """A cast to float8e8m0 ignores its `round_mode`."""

    def execute(self, node: Node, inputs: Sequence[Array | None], draws: Bits, roundings: Bits | None) -> list[Array]:
        attributes = {name: value for name, value in node.attributes.items() if name != "round_mode"}
        return super().execute(replace(node, attributes=attributes), inputs, draws, roundings)
