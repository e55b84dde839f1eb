"""Stochastic rounding to float16 as ONNX nodes, from uniform numbers that the host feeds."""

import numpy as np

from graphcert.ops.builder import Tensor
from graphcert.tensors.types import FLOAT16

# Each power of two from which the gap between float16 values doubles.
_BINADES = np.float32(2.0) ** np.arange(-13, 16, dtype=np.float32)


def round_to_float16(x: Tensor, uniform: Tensor) -> Tensor:
    """Round a float32 tensor with comparisons and exact scalings only.

    A cast pair to find the neighbours would be dropped by several compilers, and Log and Pow are not exact.
    """
    size = x.op("Abs").reshape((*x.shape, 1))
    reached = size.op("GreaterOrEqual", _BINADES)
    # A reciprocal from the table too, since a division may be off by a few ULP.
    gap = x.like(_BINADES * FLOAT16.epsilon).where(reached, FLOAT16.tiny).reduce("ReduceMax", [len(x.shape)])
    per_gap = (
        x.like(1 / (_BINADES * FLOAT16.epsilon)).where(reached, 1 / FLOAT16.tiny).reduce("ReduceMin", [len(x.shape)])
    )
    steps = x * per_gap
    whole = steps.op("Floor")
    return (gap * (whole + 1).where(uniform.op("Less", steps - whole), whole)).cast(FLOAT16)
