"""The values that an operand may take, and the styles in which they are drawn."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

import numpy as np
from numpy.random import Generator

from graphcert.interface.arrays import Array
from graphcert.tensors.masks import some
from graphcert.tensors.rounding import as_float64, round_to, store
from graphcert.tensors.types import BOOL, FLOAT32, ElementType
from graphcert.tensors.values import edges, magnitudes, ordinary

_DENSE_TERMS = 24  # longer sums of small dyadic fractions would be rounded in a 16-bit float


class Style(StrEnum):
    """A way to draw values."""

    EXACT = "exact"  # small dyadic fractions, sparse on long axes, so that sums and products need no rounding
    ORDINARY = "ordinary"  # normally distributed floats, and small integers
    SPREAD = "spread"  # sizes over many powers of two
    LARGE = "large"  # floats around a large mean, and integers as large as the domain allows
    SPECIAL = "special"  # ordinary, with some zeros, subnormals, extremes, infinities and NaN


@dataclass(frozen=True)
class Domain:
    """The operand values for which ONNX defines an operator, and its result is non-vacuous.

    Values lie from `low` to `high`. If `nan_outside`, the result is NaN beyond that, so special values go there too.
    Integers stay small enough for a sum of `terms` products of `factors` of them not to overflow.
    """

    low: float = -math.inf
    high: float = math.inf
    nonzero: bool = False
    nan: bool = True
    infinite: bool = True
    nan_outside: bool = False
    terms: int = 1
    factors: int = 1

    def holds(self, array: Array) -> bool:
        """Tell whether an operand is in the domain. It may still overflow an integer result, which is not judged."""
        if self is ANY:
            return True
        values = as_float64(array)
        outside = (values < self.low) | (values > self.high) | ((values == 0) & self.nonzero)
        return not some(outside | (np.isnan(values) & (not self.nan)) | (np.isinf(values) & (not self.infinite)))

    def values(self, rng: Generator, type_: ElementType, shape: Sequence[int], style: Style) -> Array:
        size = tuple(shape)
        if type_ is BOOL and self.nonzero:
            return np.ones(size, bool)
        if type_ is BOOL:
            return np.asarray(rng.random(size) < (0.5 if style is Style.ORDINARY else rng.choice([0.1, 0.5, 0.9])))
        return self._floats(rng, type_, size, style) if type_.is_float else self._integers(rng, type_, size, style)

    def _integers(self, rng: Generator, type_: ElementType, shape: tuple[int, ...], style: Style) -> Array:
        room = type_.highest // self.terms
        reach = max(room if self.factors == 1 else int(room ** (1 / self.factors)) - 1, 2)
        if style in (Style.EXACT, Style.ORDINARY):
            reach = min(reach, 9)
        elif style is Style.SPREAD:
            reach = min(reach, 2 ** int(rng.integers(4, 33)))
        bottom = type_.lowest if reach == type_.highest else max(-reach, type_.lowest)
        low, high = math.ceil(max(bottom, self.low)), math.floor(min(reach, self.high))
        if style is Style.LARGE and rng.random() < 0.5:  # close together, where a float cannot tell them apart
            low = max(low, high - 9)
        wide = np.int64 if type_.lowest else np.uint64
        values = np.asarray(rng.integers(low, high, shape, wide, endpoint=True))
        if style is Style.SPECIAL:
            ends = np.array([low, high, min(max(0, low), high), min(max(-1, low), high)], wide)
            values = np.where(rng.random(shape) < 0.4, rng.choice(ends, shape), values)
        if self.nonzero and style in (Style.LARGE, Style.SPECIAL):
            # Divisors of every size, since the quotient of two large numbers has only a few bits.
            values = values >> (rng.integers(0, type_.bits, shape) * rng.integers(0, 2, shape)).astype(wide)
        return np.where((values == 0) & self.nonzero, wide(1), values).astype(type_.dtype)

    @np.errstate(all="ignore")
    def _floats(self, rng: Generator, type_: ElementType, shape: tuple[int, ...], style: Style) -> Array:
        values = as_float64(ordinary(rng, type_ if type_.bits > 32 else FLOAT32, shape, style is Style.EXACT))
        if style is Style.EXACT and type_.bits <= 16:
            values = np.rint(values * 2) / 2
        if style is Style.EXACT and max(shape, default=0) > _DENSE_TERMS:
            values = np.where(rng.random(shape) < _DENSE_TERMS / max(shape), values, 0.0)
        elif style is Style.SPREAD:
            values = values * np.exp2(rng.integers(-12, 6, shape))
        elif style is Style.LARGE:
            values = values + rng.choice([-1, 1]) * magnitudes(rng, 2, 2 ** min((type_.precision + 3) // 2, 13))
        values = self._folded(round_to(values, type_), type_)
        if style is Style.SPECIAL:
            pool = _special_values(self, type_)
            chance = min(rng.choice([0.2, 1, 3]) / max((*shape, 2)), 0.5)
            values = np.where(rng.random(shape) < chance, as_float64(rng.choice(pool, shape)), values)
        return store(np.asarray(values), type_)

    def _folded(self, values: Array, type_: ElementType) -> Array:
        """Move values into the domain's range, in a way that keeps dyadic fractions dyadic."""
        low, high = self.low, self.high
        if some(outside := (values < low) | (values > high)):
            if math.isfinite(high - low):
                inside = low + np.mod(values - low, high - low)
            else:
                inside = low + np.abs(values) if math.isfinite(low) else high - np.abs(values)
            values = round_to(np.where(outside, inside, values), type_)
        values = np.minimum(np.maximum(values, type_.lowest), type_.highest)
        return np.where(values == 0, min(high, 1.0), values) if self.nonzero else values


@lru_cache(256)
def _special_values(domain: Domain, type_: ElementType) -> Array:
    pool = store(np.array([*edges(type_), 0.5, -0.5, 1.5, 2.5, 20, -20, 100, -100]), type_)
    return np.asarray(pool[[domain.nan_outside or domain.holds(each) for each in pool]])


ANY = Domain()
NUMBERS = Domain(nan=False)
FINITE = Domain(nan=False, infinite=False)
MODERATE = Domain(-(2**14), 2**14, nan=False)  # factors that overflow float32 in no order of multiplying
NONZERO = Domain(nonzero=True)
POSITIVE = Domain(low=2.0**-6, high=2.0**6, nan=False)
PROBABILITIES = Domain(low=0, high=1, nan=False)
ADDENDS = Domain(terms=2)
FACTORS = Domain(factors=2)
SUMMED = Domain(terms=2**12)
CONTRACTED = Domain(terms=2**12, factors=2)
