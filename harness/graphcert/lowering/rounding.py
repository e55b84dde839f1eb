"""Rounding to a 16-bit float as ONNX nodes, with comparisons and exact scalings only.

A cast pair to find the neighbours would be dropped by several compilers.
"""

from graphcert.ops.binades import COARSE, power_below
from graphcert.ops.builder import Tensor
from graphcert.tensors.types import BFLOAT16, ElementType


def on_grid(x: Tensor, type_: ElementType, uniform: Tensor | None = None) -> Tensor:
    """Round a float32 to a value of the type: the nearest, or stochastically, given `uniform` numbers from [0, 1)."""
    coarse = power_below(x.op("Abs"), COARSE) if type_ is BFLOAT16 else None
    x = x * coarse.inverse if coarse else x
    gap = power_below(x.op("Abs"), range(-14, 16), 1 - type_.precision)
    steps = x * gap.inverse
    if uniform is None:
        whole = steps.op("Round")
    else:
        whole = steps.op("Floor")
        whole = (whole + 1).where(uniform.op("Less", steps - whole), whole)
    return gap.value * whole * coarse.value if coarse else gap.value * whole
