"""The power of two at or below a float32, as nodes that are exact on any backend. Log and Pow are not."""

from typing import NamedTuple

import numpy as np

from graphcert.ops.builder import Tensor

COARSE = range(-112, 113, 16)  # what is left after one of these fits a second, short table


class Power(NamedTuple):
    """A power of two with its reciprocal, since a division may be off by a few ULP."""

    value: Tensor
    inverse: Tensor


def power_below(size: Tensor, exponents: range, shift: int = 0) -> Power:
    """Return the greatest of these powers of two that is at most `size`, or else the least, times 2 ** `shift`."""
    powers, axis = np.exp2(np.array(exponents, np.float64)), len(size.shape)
    reached = size.reshape((*size.shape, 1)).op("GreaterOrEqual", powers[1:].astype(np.float32))
    values = powers * 2.0**shift
    return Power(
        size.like(values[1:]).where(reached, values[0]).reduce("ReduceMax", [axis]),
        size.like(1 / values[1:]).where(reached, 1 / values[0]).reduce("ReduceMin", [axis]),
    )


def any_power_below(size: Tensor, shift: int = 0) -> Power:
    """Return the power of two at or below `size`, but at least 2 ** -112, times 2 ** `shift`."""
    coarse = power_below(size, COARSE)
    fine = power_below(size * coarse.inverse, range(16), shift)
    return Power(coarse.value * fine.value, coarse.inverse * fine.inverse)
