"""How much a passed check really showed."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from graphcert.tensors.interval import Interval


@dataclass(frozen=True)
class Evidence:
    """Of the judged `elements`, the `decided` ones had sharp bounds and the `exact` ones a single right value.

    A case that is not `telling` passed, but would also have passed had the backend ignored the rule in question.
    """

    elements: int = 0
    decided: int = 0
    exact: int = 0
    telling: bool = True

    def __add__(self, other: "Evidence") -> "Evidence":
        counts = self.elements + other.elements, self.decided + other.decided, self.exact + other.exact
        return Evidence(*counts, self.telling and other.telling)

    def telling_if(self, condition: bool) -> "Evidence":
        return self + Evidence(telling=bool(condition))

    @classmethod
    def checked(cls, count: int = 1) -> Self:
        """For checks that have a plain yes or no."""
        return cls(count, count, count)

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, bounds: Interval) -> Self:
        inner = bounds.representable()
        defined, exact = ~inner.undefined, inner.is_point & ~inner.undefined
        sharp = exact
        if inner.type.is_float:
            # The least that each value can be, so that a blunt bound cannot raise its own yardstick.
            least = np.where(inner.lo > 0, inner.lo, np.where(inner.hi < 0, -inner.hi, 0.0))
            least = least[np.isfinite(least)]
            peak = least.max(initial=0.0)
            rms = peak * np.sqrt(np.mean((least / peak) ** 2)) if peak else 0.0
            limit = rms * (2.0**-10 if inner.type.bits > 16 else 2.0**-4)
            sharp = exact | ((inner.hi - inner.lo < limit) & ~inner.nan)
        return cls(int(defined.sum()), int((sharp & defined).sum()), int(exact.sum()))
