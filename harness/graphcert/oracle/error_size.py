"""How large an error is. Reduction keeps this size, and waivers set a limit on it."""

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.failure import Failure
from graphcert.interface.thresholds import GROSS
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import ElementType, type_of

_FACTOR = 4
_GROSS_STEPS = 16.0  # what `GROSS` is for shares


def counts_steps(type_: ElementType) -> bool:
    """Tell whether errors in this type are plain differences, as suits quantised values."""
    return not type_.is_float and type_.bits <= 8


@np.errstate(all="ignore")
def element_errors(type_: ElementType, actual: Array, right: Array) -> Array:
    """Measure each element's distance from its right value, as a share of that value or of 1, whichever is larger.

    So an underflow is a small error. So is an overflow: an infinity in place of a number of the same sign, or the
    reverse, counts as 1 over that number. Any other wrong infinity or NaN counts as 1.
    """
    if counts_steps(type_):
        return np.asarray(np.abs(actual - right))
    shares = np.abs(actual - right) / np.maximum(np.abs(right), 1)
    overflows = 1 / np.maximum(np.minimum(np.abs(actual), np.abs(right)), 1)
    return np.where(np.isfinite(shares), shares, np.where(actual * right > 0, overflows, 1.0))


def largest_error(actual: Array, right: Array) -> float:
    """Measure the largest error among the elements that differ."""
    values, wanted = as_float64(actual), as_float64(right)
    differs = (values != wanted) & ~(np.isnan(values) & np.isnan(wanted))
    return float(element_errors(type_of(actual), values[differs], wanted[differs]).max(initial=0))


def are_about_as_large(first: float, second: float, in_steps: bool = False, slack: float = 1) -> bool:
    smaller, larger = sorted(min(each, _GROSS_STEPS if in_steps else GROSS) for each in (first, second))
    return larger <= _FACTOR * slack * smaller


def is_far_worse(failure: Failure, other: Failure) -> bool:
    """Tell whether a failure has the same cause as the other, and an error that is more than about as large."""
    in_steps = all(each.details.get("counts_steps") for each in (failure, other))
    are_comparable = failure.cause is other.cause and bool(failure.errors and other.errors)
    return (
        are_comparable and failure.error > other.error and not are_about_as_large(failure.error, other.error, in_steps)
    )
