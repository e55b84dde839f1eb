"""How much a passed check really showed."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self, TypeVar

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.thresholds import FINE, NEAR
from graphcert.oracle.distance import rms
from graphcert.tensors.interval import Interval
from graphcert.tensors.masks import count, every
from graphcert.tensors.rounding import as_float64

N = TypeVar("N", int, float)


def _greater(first: N | None, second: N | None) -> N | None:
    return second if first is None or (second is not None and second > first) else first


@dataclass(frozen=True)
class Evidence:
    """What a passed check showed.

    Of the judged `elements`, the `decided` ones had tight bounds and the `exact` ones a single right value.

    A vacuous case passed, but would also have passed had the backend ignored the rule in question.
    Where one compiled model ran on several inputs, each of those `runs` counts as a case.
    """

    elements: int = 0
    decided: int = 0
    exact: int = 0
    is_non_vacuous: bool = True
    ulp: int | None = None  # the greatest distance from another backend
    used: float | None = None  # the greatest share of a bound that an element used
    runs: int = 0
    exact_runs: int = 0
    inexact_runs: int = 0

    def __add__(self, other: "Evidence") -> "Evidence":
        counts = self.elements + other.elements, self.decided + other.decided, self.exact + other.exact
        ulp, used = _greater(self.ulp, other.ulp), _greater(self.used, other.used)
        runs = self.runs + other.runs, self.exact_runs + other.exact_runs, self.inexact_runs + other.inexact_runs
        return Evidence(*counts, self.is_non_vacuous and other.is_non_vacuous, ulp, used, *runs)

    def as_run(self) -> "Evidence":
        if not self.elements:
            return self
        runs = 1, int(self.exact == self.elements), int(self.decided > self.exact)
        return Evidence(self.elements, self.decided, self.exact, self.is_non_vacuous, self.ulp, self.used, *runs)

    def non_vacuous_if(self, condition: bool | np.bool_) -> "Evidence":
        return self + Evidence(is_non_vacuous=bool(condition))

    @classmethod
    def checked(cls, count: int = 1) -> Self:
        """Return the evidence of `count` checks that have a plain yes or no."""
        return cls(count, count, count)

    @classmethod
    def of(cls, bounds: Interval) -> "Evidence":
        if bounds.counts is None:
            counted = cls.counted(bounds, [bounds.lo.size])
            bounds.counts = counted.elements, counted.decided, counted.exact
        return cls(*bounds.counts)

    @classmethod
    @np.errstate(all="ignore")
    def counted(cls, bounds: Interval, sizes: Sequence[int]) -> Self:
        """Count the evidence in the bounds of tensors with these sizes, which lie end to end."""
        if bounds.type.nesting:
            total = sum(map(Evidence.of, bounds.items), Evidence.checked())
            return cls(total.elements, total.decided, total.exact)
        inner = bounds.representable()
        defined = ~inner.undefined
        tight = exact = inner.is_point & defined
        if bounds.is_declared_coarse and inner.type.bits == 8 and inner.type.is_integer and not every(exact):
            lo, hi = as_float64(inner.lo), as_float64(inner.hi)
            middle = np.mean(lo + hi) / 2  # which stands for the zero point
            least = np.maximum(np.maximum(lo - middle, middle - hi), 0.0)
            tight = exact | (defined & ((hi - lo) / 2 < NEAR * rms(least)))
        elif inner.type.is_float and not every(exact):
            # The least that each value can be, so that a loose bound cannot raise its own yardstick.
            least = np.maximum(np.maximum(inner.lo, -inner.hi), 0.0)
            typical = rms(least[np.isfinite(least)]) if len(sizes) == 1 else _rms_of_each(least, sizes)
            limit = typical * (NEAR if inner.type.is_coarse or bounds.is_declared_coarse else FINE)
            is_narrow = inner.hi - inner.lo < limit
            if not every(is_narrow):  # the largest value and infinity are neighbours
                is_narrow |= (inner.lo >= inner.type.highest) | (inner.hi <= inner.type.lowest)
            tight = exact | (is_narrow & ~inner.nan)
        return cls(int(count(defined)), int(count(tight)), int(count(exact)))


def _rms_of_each(values: Array, sizes: Sequence[int]) -> Array:
    """Return for each element the RMS of its own tensor. All must be finite, and no tensor may be empty."""
    starts = np.cumsum(sizes) - sizes
    peaks = np.maximum.reduceat(values, starts)
    squares = np.add.reduceat(np.square(values / np.repeat(peaks, sizes)), starts)
    return np.repeat(np.where(peaks > 0, peaks * np.sqrt(squares / sizes), 0.0), sizes)


def shown_by(bounds: Mapping[str, Interval], names: Iterable[str]) -> Evidence:
    """Return the evidence that these tensors would give if they met their bounds."""
    return sum((Evidence.of(bounds[name]) for name in names), Evidence())


def best_decided(evidence: Evidence, *others: Evidence) -> Evidence:
    """Raise the count of decided elements to the best that other ways to judge the same elements have reached."""
    decided = max(each.decided for each in (evidence, *others))
    return replace(evidence, decided=min(decided, evidence.elements))
