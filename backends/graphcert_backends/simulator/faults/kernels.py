"""Faults in the kernels of single operators."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

from graphcert.toolkit import Array, Node, operator_named, types
from graphcert_backends.simulator.faults.planting import WrongKernel, fault, import_edited, with_attributes
from graphcert_backends.simulator.machine.arithmetic import ArithmeticUnit, Bits
from graphcert_backends.simulator.machine.machine import Context, Machine
from graphcert_backends.simulator.module import Module, Op
from graphcert_backends.simulator.passes import importing


@fault("op.", without="legality")
class TailNotWritten(Machine):
    """Results leave in whole vectors of four, and what is left over keeps whatever the buffer held."""

    def execute(self, op: Op, inputs: Sequence[Array | None], context: Context) -> list[Array]:
        if op.node.op == "stream-out":
            result = np.array(inputs[0], order="C")
            result.reshape(-1)[result.size // 4 * 4 :] = 1
            inputs = [result]
        return super().execute(op, inputs, context)


@fault("op.Add[float32", "op.Exp[float32", "op.MatMul[float32", "op.Softmax[float32")
class ResultsKeepTenBits(ArithmeticUnit):
    """Float32 results keep only ten bits of their fraction."""

    def round(self, values: Array, type_: types.ElementType, bits: Bits | None) -> Array:
        if type_ is types.FLOAT32:
            fraction, exponent = np.frexp(values)
            values = np.asarray(np.ldexp(np.rint(fraction * 2**11), exponent - 11))
        return super().round(values, type_, bits)


@fault("op.ReduceSum[float16", "stability.long-sum[ReduceSum-float16")
class SumsInFloat16(WrongKernel):
    """A float16 sum of all, or of each row, is kept in float16, though the backend declares a float32 accumulator."""

    operators = ("ReduceSum",)

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        x = inputs[0]
        is_by_rows = right.size == 1 or (x.ndim == 2 and [each.tolist() for each in inputs[1:]] == [[1]])
        return np.cumsum(x.reshape(right.size, -1), 1)[:, -1].reshape(right.shape) if is_by_rows and x.size else right


@fault("stability.overflow[Softplus")
class SoftplusOverflows(WrongKernel):
    """Softplus takes the exponential of any operand, however large."""

    operators = ("Softplus",)

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        with np.errstate(over="ignore"):
            return np.log1p(np.exp(inputs[0].astype(np.float64)))


@fault("stability.variance[", instead_of="import")
def variance_in_one_pass(module: Module) -> None:
    """A norm takes its variance as the mean of the squares less the square of the mean."""
    add_plainly = module.builder.add_plainly

    def add_poorly(node: Node) -> None:
        operator = operator_named(node.op)
        add_plainly(node, operator.poor_readings[0] if operator.weakness == "variance" else None)

    with patch.object(module.builder, "add_plainly", add_poorly):
        importing.run(module)


@fault("stability.fourier[DFT")
class AnglesInFloat32(WrongKernel):
    """The DFT of one real signal works out its angles in float32, without first taking whole turns off them."""

    operators = ("DFT",)

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        x, length = inputs[0], inputs[0].size
        if node.attributes or right.shape != (1, length, 2):
            return right
        places = np.arange(length, dtype=np.float32)
        angles = np.float32(-2 * np.pi / length) * np.outer(places, places)
        return np.stack([np.cos(angles) @ x.ravel(), np.sin(angles) @ x.ravel()], -1)[None]


@fault("stability.ties[Resize")
class CoordinatesInFloat32(WrongKernel):
    """Resize multiplies by the float32 ratio of two lengths, and so misses the pixels that it should hit exactly."""

    operators = ("Resize",)

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        x, rounded = inputs[0], {"floor": np.floor, "ceil": np.ceil}.get(node.get("nearest_mode"))
        is_plain = node.get("coordinate_transformation_mode") == "asymmetric" and "mode" not in node.attributes
        if not (rounded and is_plain and x.shape[:-1] == right.shape[:-1] and inputs[-1].dtype.kind == "i"):
            return right
        at = np.arange(right.shape[-1], dtype=np.float32) * np.float32(x.shape[-1] / right.shape[-1])
        return x.take(rounded(at).astype(int), -1, mode="clip")


@fault("op.Div[int32")
class IntegersDividedAsFloats(WrongKernel):
    """Integers are divided in float32."""

    operators = ("Div",)

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        return np.divide(*inputs, dtype=np.float32) if right.dtype.kind == "i" else right


@fault("op.Conv[float32")
class PadsTakenAsSymmetric(ArithmeticUnit):
    """A convolution puts half of each axis's padding on either side."""

    def execute(self, node: Node, inputs: Sequence[Array | None], draws: Bits, roundings: Bits | None) -> list[Array]:
        if node.op == "Conv" and node.get("pads"):
            totals = np.reshape(node.get("pads"), (2, -1)).sum(axis=0)
            node = with_attributes(node, pads=[*totals // 2, *(totals - totals // 2)])
        return super().execute(node, inputs, draws, roundings)


@fault("op.DequantizePacked", instead_of="import", without="legality")
def high_nibble_read_first(module: Module) -> None:
    """The two codes of a packed byte change places."""

    def swapped(node: Node) -> Node:
        if node.op != "DequantizePacked":
            return node
        packed = module.builder.tensors[node.inputs[0]]
        blocks = packed.example.reshape(math.prod(node.get("shape")) // 32, -1).copy()
        blocks[:, -16:] = blocks[:, -16:] << 4 | blocks[:, -16:] >> 4
        return replace(node, inputs=(packed.like(blocks.ravel()).name,))

    import_edited(module, swapped)
