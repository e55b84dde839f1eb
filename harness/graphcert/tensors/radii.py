"""Bounds for results whose error is known as a distance from their value in float64."""

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.tensors.interval import Interval, opened
from graphcert.tensors.types import ElementType

_HEADROOM = 4  # for sums on the way to a result, which may overflow before it does


def middle_and_radius(x: Interval) -> tuple[Array, Array, Array]:
    """Return the midpoints, the radii, and a mask of the elements that may not be finite, where both are zero."""
    is_corrupted = np.asarray(~np.isfinite(x.hi - x.lo) | x.nan | x.undefined)
    lo, hi = (np.where(is_corrupted, 0.0, end) for end in (x.lo, x.hi))
    return np.asarray(lo / 2 + hi / 2), np.asarray(hi / 2 - lo / 2), is_corrupted


def around(type_: ElementType, middle: Array, error: Array, is_corrupted: Array) -> Interval:
    """Bound a result within `error` of `middle`, plus a rounding to the type. Allow anything where `is_corrupted`."""
    radius = error + (np.abs(middle) + error) * type_.epsilon + type_.smallest_normal
    y = Interval.between(type_, middle - radius, middle + radius)
    return opened(y, np.asarray(is_corrupted | ~(np.abs(middle) + radius < type_.highest / _HEADROOM)))
