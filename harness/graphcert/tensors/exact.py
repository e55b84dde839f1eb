"""Tensors that every legal evaluation gives alike. They are judged by equality, at a fraction of an interval's cost."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.tensors.rounding import as_float64, round_to
from graphcert.tensors.types import FLOAT32, NARROW, ElementType, as_computed, type_of


class Terms(NamedTuple):
    """A sum of products: the same expression on absolute values, and a power of two that divides every term."""

    magnitudes: Array
    quantum: float

    def fit(self, type_: ElementType, precision: int = 0) -> bool:
        """Tell whether the type holds every partial result, in any grouping."""
        peak = float(self.magnitudes.max(initial=0))
        if not type_.is_float:
            return bool(self.quantum >= 1 and peak <= min(type_.highest, 2**52))
        is_in_range = self.quantum >= type_.smallest_normal and peak <= type_.highest
        return is_in_range and peak < self.quantum * 2.0 ** (precision or type_.precision)


@dataclass(eq=False)
class Exact:
    """The one right value of a tensor. It has an `expression` while a compiler may regroup it with its consumers."""

    values: Array
    expression: Terms | None = None

    @classmethod
    @np.errstate(all="ignore")
    def given(cls, values: Array, numerics: Numerics) -> "Exact | None":
        """Wrap an input or a constant. Return None if its type is `NARROW`, or it is not finite or may be changed."""
        exact = cls(values)
        if exact.type in NARROW:
            return None
        if not exact.type.is_float:
            is_narrowed = numerics.integer_bits < exact.type.bits and np.abs(exact.numbers).max(initial=0) >= 2**31
            return None if is_narrowed else exact
        sizes = np.abs(exact.numbers)
        type_ = as_computed(exact.type, numerics)
        is_flushed = numerics.flushes_subnormals and ((sizes < type_.smallest_normal) & (sizes > 0)).any()
        is_rounded = type_ is not exact.type and (round_to(as_float64(sizes), type_) != sizes).any()
        return None if is_flushed or is_rounded or not np.isfinite(sizes.max(initial=0)) else exact

    @property
    def type(self) -> ElementType:
        return type_of(self.values)

    @cached_property
    def numbers(self) -> Array:
        """The values as floats in which NumPy is quick."""
        return self.values.astype(
            np.float32 if self.type.bits <= 16 or self.type is FLOAT32 else np.float64, copy=False
        )

    @cached_property
    def terms(self) -> Terms:
        if self.expression:
            return self.expression
        sizes = np.asarray(np.abs(self.numbers))
        return Terms(sizes, _quantum(sizes) if self.type.is_float else 1.0)


def _quantum(sizes: Array) -> float:
    """Return the largest power of two that divides them all, or 0 if that is far below the largest of them."""
    peak = float(sizes.max(initial=0))
    if not peak:
        return 1.0
    shift = 30 - math.frexp(peak)[1]
    if not 0 <= shift < 100:  # or the factor itself would round or overflow
        return 0.0
    scaled = sizes * sizes.dtype.type(2.0**shift)
    whole = scaled.astype(np.int32)
    if not np.array_equal(whole.astype(sizes.dtype), scaled):
        return 0.0
    bits = int(np.bitwise_or.reduce(whole, axis=None))
    return math.ldexp(bits & -bits, -shift)
