"""One tensor in a plain run and in perturbed ones, and the tolerance that those give."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.thresholds import GROSS, SLIGHT
from graphcert.ops.blocks import Index
from graphcert.oracle.distance import rms
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import judge_tensor
from graphcert.tensors.interval import Interval
from graphcert.tensors.masks import every
from graphcert.tensors.rounding import as_float64, round_to, store
from graphcert.tensors.types import ElementType, type_of

_ELEMENT_MARGIN = 4


@dataclass(frozen=True)
class Ensemble:
    """A tensor's `centre`, and its perturbed `runs`, of which there are none if they all equal it.

    It `is_noisy` after a quantisation or other jump that the runs crossed in many places. Any element may then be hit
    as hard as the worst one was.
    """

    type: ElementType
    centre: Array
    runs: Sequence[Array] = ()
    is_noisy: bool = False

    @classmethod
    def of(cls, array: Array) -> Self:
        return cls(type_of(array), array)

    def run(self, number: int | None) -> Array:
        return self.centre if number is None or not self.runs else self.runs[number]

    def part(self, index: Index) -> Self:
        return replace(self, centre=self.centre[index], runs=[run[index] for run in self.runs])

    def stored(self, number: int | None) -> Array:
        values = self.run(number)
        return values if values.dtype == self.type.dtype else store(values, self.type)

    def shape_and_type(self) -> Array:
        is_setting = self.centre.size < 2**12  # such as axes, whose values say how a node can be split
        return self.stored(None) if is_setting else np.broadcast_to(np.zeros((), self.type.dtype), self.centre.shape)

    def point(self) -> Interval:
        values = as_float64(self.centre) if self.type.is_float else self.centre
        is_ordinary = self.type.is_float and every(np.isfinite(values))
        return (Interval.ordinary if is_ordinary else Interval.between)(self.type, values, values)

    def beside(self, observed: Array) -> Self:
        """Add a run that was judged in another way, which shows how this backend really rounds."""
        values = np.where(np.isfinite(as_float64(observed)), observed.astype(self.centre.dtype), self.centre)
        return replace(self, runs=[*self.runs, values])

    def _drift(self, run: Array) -> Array:
        run, centre = as_float64(run), as_float64(self.centre)
        return np.where((run == centre) | (np.isnan(run) & np.isnan(centre)), 0.0, np.abs(run - centre))

    @cached_property
    @np.errstate(all="ignore")
    def _widest(self) -> Array:
        widest = np.zeros(self.centre.shape)
        for run in self.runs:
            widest = np.asarray(np.maximum(widest, self._drift(run)))
        return widest

    @property
    def deviation(self) -> Array:
        """A generous estimate of the standard deviation of each element's error."""
        moved = self._widest[np.isfinite(self._widest) & (self._widest > 0)]
        return np.maximum(self._widest, np.median(moved)) if moved.size else self._widest

    def is_lost(self) -> Array:
        """Mask the elements at which some run overflowed or was undefined."""
        return np.asarray(~np.isfinite(self._widest))

    @cached_property
    @np.errstate(all="ignore")
    def _margin(self) -> float:
        """The factor on the drift's RMS, which varies more between runs if fewer elements carry the drift."""
        drift = np.where(self.is_lost(), 0, self._widest)
        squares = np.square(drift / drift.max()) if drift.any() else np.ones(1)
        return 2.5 + 8 / math.sqrt(np.square(squares.sum()) / np.square(squares).sum())

    @np.errstate(all="ignore")
    def envelope(self) -> Interval:
        if not self.runs:
            return self.point()
        drift, centre = self._widest, as_float64(self.centre)
        # All runs may by chance stay close at one element, so none is held tighter than is typical of the tensor.
        moved = drift[np.isfinite(drift) & (drift > 0)]
        least = 0.0 if not moved.size else moved.max() if self.is_noisy else np.median(moved) * self.type.is_float
        reach = (max(_ELEMENT_MARGIN, self._margin) if self.is_noisy else _ELEMENT_MARGIN) * np.maximum(drift, least)
        if self.type.is_float:
            lo, hi = round_to(centre - reach, self.type, "down"), round_to(centre + reach, self.type, "up")
            return Interval.between(self.type, lo, hi, undefined=self.is_lost())
        # Beyond 2^53 float64 would move the ends, so those that do not drift stay as they are.
        ends = (
            np.clip(end, max(self.type.lowest, -(2**62)), min(self.type.highest, 2**62))
            for end in (np.floor(centre - reach), np.ceil(centre + reach))
        )
        lo, hi = (np.where(reach > 0, end.astype(self.type.dtype), self.centre) for end in ends)
        return Interval.between(self.type, lo, hi)

    @cached_property
    def _counts(self) -> Array:
        """The elements that say something. NaN does not, since nearly any mistake leaves it NaN."""
        return np.asarray(~self.is_lost() & ~np.isnan(as_float64(self.centre)))

    @np.errstate(all="ignore")
    def error_of(self, run: Array) -> float:
        """Measure a run's error as a share of the tensor's RMS.

        For integers it is a share of their deviation, since those carry a zero point.
        """
        centre = as_float64(self.centre)
        counted = self._counts & np.isfinite(centre) & np.isfinite(as_float64(run))  # the envelope judges the rest
        error, centre = rms(self._drift(run)[counted]), centre[counted]
        return error and float(np.divide(error, rms(centre if self.type.is_float else centre - centre.mean())))

    @cached_property
    def tolerance(self) -> float:
        """The smallest error that fails, as a share of the tensor's RMS."""
        return self._margin * max(map(self.error_of, (self.stored(None), *self.runs)))

    @property
    def is_decisive(self) -> bool:
        return 2 * int(np.count_nonzero(self._counts)) >= self.centre.size and self.tolerance < GROSS

    def judge(self, name: str, actual: Array) -> Evidence:
        """Raise `Failure` if an element is beyond its tolerance, or if all together are."""
        judge_tensor(name, actual, self.envelope())
        if (error := self.error_of(actual)) > self.tolerance:
            off, explained = percent(error), percent(self.tolerance)
            summary = f"{name} is off by {off} of its RMS, and rounding explains up to {explained}"
            errors = {"gross" if error > SLIGHT else "slight": min(error, 1e300)}
            raise Failure(Cause.WRONG_VALUE, summary, tensor=name, errors=errors)
        return Evidence(self.centre.size, int(np.count_nonzero(self._counts)) if self.is_decisive else 0)


def percent(share: float) -> str:
    return f"{float(f'{100 * share:.2g}'):g}%"
