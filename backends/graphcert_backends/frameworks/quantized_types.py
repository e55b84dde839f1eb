"""Quantised layers in StableHLO's own quantised types. JAX cannot write those, so they replace calls in its text."""

import re

import jax

from graphcert_backends.frameworks.jax_kernels import JaxKernels
from graphcert_backends.frameworks.kernels import Tensor
from graphcert_backends.frameworks.nodes import Node
from graphcert_backends.frameworks.quantized import dequantize

_STORAGE = {"int8": "i8", "uint8": "u8"}
_CALL = re.compile(r"( *)%(\w+) = stablehlo\.custom_call @grid_(\d+)\((%\w+)\).* -> tensor<(.*)f32>")


class QuantizedKernels(JaxKernels):
    """The kernels of a module that is only written, and never run by JAX."""

    def __init__(self) -> None:
        super().__init__(None)
        self.forms = {**self.forms, "DequantizeLinear": QuantizedKernels._dequantize}
        self._types: list[str] = []

    def _dequantize(self, node: Node, x: Tensor, scale: Tensor, zero: Tensor = None, source: Tensor = None) -> Tensor:
        """Write a pair that quantises and dequantises floats, since converters take no cast from integers.

        The floats are those that `x` was made from, or else those that it stands for, as with a weight.
        """
        if not (grid := node.get("grid")) or grid.type not in _STORAGE:
            return None
        if source is None:
            source = dequantize(self, node, x, scale, zero)
        steps = ", ".join(f"{scale:.17e}:{zero}" for scale, zero in zip(grid.scales, grid.zeros, strict=True))
        steps = f", {steps}" if grid.axis is None else f":{grid.axis % x.ndim}, {{{steps}}}"
        self._types.append(f"!quant.uniform<{_STORAGE[grid.type]}:f32{steps}>")
        return jax.ffi.ffi_call(f"grid_{len(self._types) - 1}", jax.ShapeDtypeStruct(x.shape, source.dtype))(source)

    def finished(self, text: str) -> str:
        """Put a `uniform_quantize` and a `uniform_dequantize` in the place of each call that stands for them."""

        def pair(call: re.Match[str]) -> str:
            indent, result, number, operand, shape = call.groups()
            floats, steps = f"tensor<{shape}f32>", f"tensor<{shape}{self._types[int(number)]}>"
            return (
                f"{indent}%steps_{result} = stablehlo.uniform_quantize {operand} : ({floats}) -> {steps}\n"
                f"{indent}%{result} = stablehlo.uniform_dequantize %steps_{result} : ({steps}) -> {floats}"
            )

        return _CALL.sub(pair, text)
