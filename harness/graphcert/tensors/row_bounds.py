"""Bounds for functions of a whole row, which go by way of a sum of exponentials."""

import math

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.tensors.arithmetic import DIVISION_ROUNDINGS
from graphcert.tensors.budgets import EXP_ULPS, FLOOR_ULPS, LOG_ULPS, OWN_ERROR, unit, within
from graphcert.tensors.contraction import accumulator
from graphcert.tensors.interval import Interval
from graphcert.tensors.types import FLOAT32, FLOAT64


def _summing(x: Interval, count: int, numerics: Numerics) -> float:
    """Return the error of a sum of positive terms, in ULP of their type."""
    return count * accumulator(x.type, numerics).epsilon / x.type.epsilon + 1


def log_of_summed_powers(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    peak = x.max(axes, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, np.zeros_like(peak))
    result = np.asarray(np.log(np.exp(x - peak).sum(axes, keepdims=True)) + peak)
    return result if keepdims else result.squeeze(axes)


def log_sum_exp(x: Interval, axes: tuple[int, ...], keepdims: bool, numerics: Numerics) -> Interval:
    """Bound log(sum(exp(x))), whether or not the peak is subtracted first.

    The relative error of the sum is the absolute error of its logarithm.
    """
    count = max(math.prod(x.shape[axis] for axis in axes), 1)
    lo, hi = (log_of_summed_powers(end, axes, keepdims) for end in (x.lo, x.hi))
    roundings = math.log(count) + _summing(x, count, numerics)
    floor = EXP_ULPS + FLOOR_ULPS + (2 + LOG_ULPS) * math.log(count) + roundings * x.type.epsilon / unit(x.type)
    lo, hi = within(x.type, lo, hi, LOG_ULPS, floor)
    nan, undefined, infinite = (mask.any(axes, keepdims=keepdims) for mask in (x.nan, x.undefined, x.hi == np.inf))
    lo, hi = (np.where(infinite & np.isnan(end), np.inf, end) for end in (lo, hi))  # an infinite peak may hide a NaN
    return Interval.between(x.type, lo, hi, nan, undefined)


def softmax(x: Interval, axis: int, numerics: Numerics) -> Interval:
    def in_row(mask: Array) -> Array:
        return np.asarray(mask.any(axis, keepdims=True))

    peak = x.hi.max(axis, keepdims=True, initial=-np.inf)
    low, high = np.exp(x.lo - peak), np.exp(x.hi - peak)
    # An element is least when it is at its lowest and the others at their highest.
    others_high, others_low = (np.maximum(e.sum(axis, keepdims=True) - e, 0.0) for e in (high, low))
    slack = OWN_ERROR * high.sum(axis, keepdims=True)
    lo, hi = low / (low + others_high + slack), high / np.maximum(high + others_low - slack, high)

    # Subtracting the peak costs one ULP of the distance to it, and the exponential two more. In the denominator,
    # distances count by their weight, which makes log(n) at most.
    count = max(x.shape[axis], 1)
    distance = np.minimum(np.nan_to_num(peak - x.lo), -2 * np.log(x.type.smallest_normal))
    distance = distance + np.log(count)
    roundings = distance + _summing(x, count, numerics)
    ulps = 2 * EXP_ULPS + 2 * distance + DIVISION_ROUNDINGS + roundings * x.type.epsilon / unit(x.type)
    lo, hi = within(x.type, lo, np.maximum(hi, FLOAT64.tiny), ulps)

    # A vectorised exponential writes the exponent field directly, and so cannot reach the subnormals.
    lo = np.where(lo < min(x.type.smallest_normal, FLOAT32.smallest_normal), 0.0, lo)

    only_nan = in_row(x.only_nan)
    unsure = in_row(x.nan | (x.hi == np.inf)) | ~in_row(x.lo > -np.inf)
    lost = np.isnan(lo) | np.isnan(hi)
    lo = np.where(only_nan, np.nan, np.where(lost, 0.0, np.maximum(lo, 0.0)))
    hi = np.where(only_nan, np.nan, np.where(lost, 1 + FLOOR_ULPS * x.type.epsilon, hi))
    return Interval.between(x.type, lo, hi, unsure, in_row(x.undefined))
