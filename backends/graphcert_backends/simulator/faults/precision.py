"""Faults of a device that declares less than full precision. Each is only a few times what it declares."""

from collections.abc import Sequence

import numpy as np

from graphcert.toolkit import Array, Evaluator, Node, round_to, types
from graphcert_backends.simulator.faults.planting import fault
from graphcert_backends.simulator.machine.arithmetic import ArithmeticUnit, Bits


@fault("op.Add[float32", "op.Reshape[float32", "large.Add[float32", on="float32_in=float16")
class WorkingTypeLosesTwoBits(ArithmeticUnit):
    """A device that computes float32 in float16 keeps nine bits of it, and not eleven."""

    def round_to_working(self, values: Array, type_: types.ElementType) -> Array:
        fraction, exponent = np.frexp(super().round_to_working(values, type_))
        return np.asarray(np.ldexp(np.rint(fraction * 2**9), exponent - 9)) if type_.stored is types.FLOAT32 else values


@fault("op.Mul[float32", on="float32_in=bfloat16")
class WorkingTypeTruncates(ArithmeticUnit):
    """A device that computes float32 in bfloat16 cuts the other bits off, and does not round them."""

    def round_to_working(self, values: Array, type_: types.ElementType) -> Array:
        return round_to(values, type_, "toward-zero")


@fault("op.MatMul[float32", "op.Conv[float32", on="float32_in=float16")
class MatrixUnitTruncates(ArithmeticUnit):
    """The results of matrix products and convolutions are cut to the working type, and all else is rounded."""

    def execute(self, node: Node, inputs: Sequence[Array | None], draws: Bits, roundings: Bits | None) -> list[Array]:
        results = super().execute(node, inputs, draws, roundings)
        if node.op not in ("MatMul", "Conv") or results[0].dtype != np.float32:
            return results
        (true,) = Evaluator(types.FLOAT64).node(node, [x if x is None else self.narrowed(x) for x in inputs])
        return [round_to(true.astype(np.float64), types.FLOAT16, "toward-zero").astype(np.float32)]


@fault("op.Mul[float32", on="float32_in=float16")
class OperandsAreTruncated(ArithmeticUnit):
    """Operands are cut to the working type, though the device declares that its casts round to nearest."""

    def execute(self, node: Node, inputs: Sequence[Array | None], draws: Bits, roundings: Bits | None) -> list[Array]:
        def cut(x: Array | None) -> Array | None:
            if x is None or x.dtype != np.float32:
                return x
            return round_to(x.astype(np.float64), types.FLOAT16, "toward-zero").astype(x.dtype)

        return super().execute(node, list(map(cut, inputs)), draws, roundings)


@fault("op.Sigmoid[float32", "op.Exp[float32", on="table_error=0.001")
class TableIsThreeTimesWorse(ArithmeticUnit):
    """A table's error is three times the one that is declared."""

    def looked_up(self, node: Node, x: Array) -> Array:
        (true,) = self._evaluator.node(node, [x.astype(np.float64)])
        return np.asarray(true + 3 * np.nan_to_num(super().looked_up(node, x) - true))


@fault("op.QLinearConv[uint8", "op.QLinearMatMul[int8", "large.qdq[MatMul", on="requantization=double")
class RequantizationTruncates(ArithmeticUnit):
    """The shift that brings an accumulator back to 8 bits has no rounding term."""

    def requantized(self, steps: Array) -> Array:
        return np.asarray(np.floor(steps))


@fault("op.Add[int64", on="integer_bits=32")
class IntegersHave24Bits(ArithmeticUnit):
    """A device with 32-bit integers adds its int64 tensors in float32."""

    def execute(self, node: Node, inputs: Sequence[Array | None], draws: Bits, roundings: Bits | None) -> list[Array]:
        results = super().execute(node, inputs, draws, roundings)
        is_wrong = node.op == "Add" and results[0].dtype == np.int64
        return [results[0].astype(np.float32).astype(np.int64)] if is_wrong else results


@fault("op.Add[float16", "op.Mul[float16", on="finite_only=true")
class FiniteRangeEndsEarly(ArithmeticUnit):
    """A device without infinities holds float16 only up to a quarter of its range."""

    def narrowed(self, values: Array) -> Array:
        held, top = super().narrowed(values), types.FLOAT16.highest / 4
        return np.asarray(np.clip(held, -top, top)) if held.dtype == np.float16 else held
