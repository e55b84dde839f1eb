"""Bounds for a smooth function of one operand, from a budget. Call them with NumPy's floating-point warnings off."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np
from numpy.polynomial import Hermite

from graphcert.interface.arrays import Array
from graphcert.tensors.budgets import exponent_size, unit, within
from graphcert.tensors.interval import Interval, finite_reach, opened

_ERF_STEP, _ERF_END, _ERF_DEGREE = 2.0**-10, 6, 5  # beyond that end it is 1 in float64


@cache
def _erf_series() -> list[Array]:
    """Return erf's Taylor coefficients at each multiple of the step.

    The derivatives are Hermite polynomials times exp(-x^2).
    """
    at = np.arange(0, _ERF_END + _ERF_STEP, _ERF_STEP)
    bell = 2 / math.sqrt(math.pi) * np.exp(-at * at)
    later = (Hermite.basis(n - 1)(-at) * bell / math.factorial(n) for n in range(1, _ERF_DEGREE + 1))
    return [np.array(list(map(math.erf, at))), *later]


@np.errstate(all="ignore")
def erf(x: Array) -> Array:
    """Compute the error function. NumPy has none, and calling Python's for each element is slow on a large tensor."""
    size = np.minimum(np.abs(x, dtype=np.float64), _ERF_END)
    steps = np.rint(np.nan_to_num(size) / _ERF_STEP).astype(np.intp)
    offset, total = size - steps * _ERF_STEP, np.zeros(x.shape)
    for coefficients in reversed(_erf_series()):
        total *= offset
        total += coefficients[steps]
    return np.asarray(np.copysign(total, x), x.dtype)


@dataclass(frozen=True)
class Budget:
    """The error allowed in a result y for the operand x, in ULP:

        (ulps + growth * |x|) * |y| + floor + slope * |x|

    on top of evaluating the function at an operand that is off by `operand` ULP. Float32 and float64 may have a
    higher `wide_floor`.
    """

    ulps: float
    floor: float = 0
    growth: float = 0
    slope: float = 0
    operand: float = 0
    wide_floor: float = 0

    def __str__(self) -> str:
        relative = f"{self.ulps:g} + {self.growth:g} |x|" if self.growth else f"{self.ulps:g}"
        absolute = " + ".join([f"{self.floor:g}"] * bool(self.floor) + [f"{self.slope:g} |x|"] * bool(self.slope))
        parts = [f"{relative} ULP", absolute and f"floor {absolute}", self.operand and f"operand {self.operand:g} ULP"]
        parts.append(self.wide_floor and f"{self.wide_floor:g} from 32 bits up")
        return ", ".join(part for part in parts if part)


def _perturbed(x: Interval, budget: Budget) -> tuple[Array, Array]:
    share = budget.operand * unit(x.type)
    return x.lo - finite_reach(x.lo, x.lo) * share, x.hi + finite_reach(x.hi, x.hi) * share


def _around(x: Interval, lo: Array, hi: Array, budget: Budget, nan: Array) -> Interval:
    floor = max(budget.floor, budget.wide_floor * (not x.type.is_coarse)) + budget.slope * finite_reach(x.lo, x.hi)
    lo, hi = within(x.type, lo, hi, budget.ulps + budget.growth * exponent_size(x), floor)
    return Interval.between(x.type, lo, hi, x.nan | nan, x.undefined)


def smooth(
    function: Callable[[Array], Array],
    x: Interval,
    budget: Budget,
    turns: Sequence[float] = (),
    low: float = -math.inf,
    high: float = math.inf,
) -> Interval:
    """Bound a function that is monotonic between its `turns`, and NaN outside the range from `low` to `high`."""
    outside = (x.hi < low) | (x.lo > high)
    first, last = (np.where(outside, np.nan, np.clip(end, low, high)) for end in _perturbed(x, budget))
    results = [function(np.asarray(at)) for at in (first, last, *(np.clip(turn, first, last) for turn in turns))]
    return _around(x, reduce(np.minimum, results), reduce(np.maximum, results), budget, (x.lo < low) | (x.hi > high))


def wave(function: Callable[[Array], Array], x: Interval, budget: Budget) -> Interval:
    """Bound a sine or a cosine, whose slope is at most 1."""
    first, last = _perturbed(x, budget)
    bounded = np.isfinite(last - first)
    middle, radius = function(np.where(bounded, first / 2 + last / 2, 0.0)), np.where(bounded, (last - first) / 2, 2.0)
    only_nan = x.only_nan | (np.isinf(x.lo) & (x.lo == x.hi))
    lo, hi = (np.where(only_nan, np.nan, np.clip(end, -1, 1)) for end in (middle - radius, middle + radius))
    return _around(x, lo, hi, budget, x.reaches_infinity)


def tangent(x: Interval, budget: Budget) -> Interval:
    first, last = _perturbed(x, budget)
    lo, hi = np.tan(first), np.tan(last)
    only_nan = x.only_nan | (np.isinf(x.lo) & (x.lo == x.hi))
    spans_pole = ~((last - first < 1) & (lo <= hi)) & ~only_nan
    return opened(_around(x, lo, hi, budget, only_nan), spans_pole)
