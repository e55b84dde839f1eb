"""Elementwise arithmetic on intervals. Call it with NumPy's floating-point warnings off."""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import itemgetter

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.tensors import integers
from graphcert.tensors.interval import Expression, Interval, any_undefined, finite_reach, opened, rearranged
from graphcert.tensors.settling import settle
from graphcert.tensors.types import BOOL, FLOAT64

# TOSA and WebGPU allow 2.5 ULP, which admits multiplying by a rounded reciprocal.
DIVISION_ROUNDINGS = 3


def add(a: Interval, b: Interval) -> Interval:
    if not a.type.is_float:
        return integers.corners(np.add, a, b)
    x, y = a.as_expression(), b.as_expression()
    lo, hi = x.lo + y.lo, x.hi + y.hi
    cancels = np.array(False)
    if not (a.is_ordinary and b.is_ordinary):
        # Opposite infinities at one end leave the other end as the only number.
        lo, hi = np.where(np.isnan(lo), hi, lo), np.where(np.isnan(hi), lo, hi)
        cancels = ((a.hi == np.inf) & (b.lo == -np.inf)) | ((a.lo == -np.inf) & (b.hi == np.inf))
    depth, terms = max(x.depth, y.depth), x.terms + y.terms
    total = Expression(lo, hi, x.magnitude + y.magnitude, np.minimum(x.grain, y.grain), depth, terms)
    return settle(a.type, total, a.nan | b.nan | cancels, any_undefined(a, b), (a.lo >= 0) & (b.lo >= 0))


def negate(a: Interval) -> Interval:
    if not a.type.is_float:
        return integers.corners(np.negative, a)
    x = a.expression
    return replace(a, lo=np.asarray(-a.hi), hi=np.asarray(-a.lo), expression=x and replace(x, lo=-x.hi, hi=-x.lo))


def subtract(a: Interval, b: Interval) -> Interval:
    return add(a, negate(b)) if a.type.is_float else integers.corners(np.subtract, a, b)


def multiply(a: Interval, b: Interval) -> Interval:
    """The product. Passing one object twice says that both operands are the same value, so it is a square."""
    if not a.type.is_float:
        return integers.corners(np.multiply, a, b)
    x, y = a.as_expression(), b.as_expression()
    lo, hi = _extremes(np.multiply, x, y)
    invalid = np.array(False)
    if not (a.is_ordinary and b.is_ordinary):
        invalid = (_spans_zero(a) & _reaches_infinity(b)) | (_spans_zero(b) & _reaches_infinity(a))
    if a is b:
        lo, invalid = np.maximum(lo, 0.0), np.array(False)
    has_zero = (np.isinf(x.grain) & (x.magnitude == 0)) | (np.isinf(y.grain) & (y.magnitude == 0))
    magnitude = np.where(has_zero, 0.0, x.magnitude * y.magnitude)
    grain = np.where(has_zero, np.inf, np.minimum(x.grain * y.grain, FLOAT64.highest))
    product = Expression(lo, hi, magnitude, grain, x.roundings + y.roundings + 1)
    return settle(a.type, product, a.nan | b.nan | invalid, any_undefined(a, b), a is b or _same_sign(a, b))


def running_products(x: Interval) -> Interval:
    """The product of the first n elements along the last axis, for each n, with its factors in any order."""
    products, length = x, x.shape[-1]
    for shift in (2**level for level in range(max(length - 1, 0).bit_length())):
        head, earlier, later = (
            rearranged(itemgetter((..., part)), products) for part in (slice(shift), slice(-shift), slice(shift, None))
        )
        products = rearranged(lambda *parts: np.concatenate(parts, -1), head, multiply(earlier, later))
    if not x.type.is_float:
        return products
    # In some order, the large factors come first, or the small ones.
    size = absolute(x)
    large = np.cumprod(np.maximum(finite_reach(size.lo, size.hi), 1), -1)
    small = np.cumprod(np.where(size.hi > 0, np.minimum(size.lo, 1), 1), -1)
    margin = (1 + x.type.epsilon) ** length
    leaves_range = (large * margin > x.type.highest) | (small < x.type.smallest_normal * margin)
    return opened(products, leaves_range & (np.arange(length) > 1))


def divide(a: Interval, b: Interval) -> Interval:
    if not a.type.is_float:
        return integers.divide(a, b)
    x, y = a.as_expression(), b.settled().as_expression()
    lo, hi = _extremes(np.divide, x, y)
    # The sign of a zero is not tracked, so dividing by one may give either infinity.
    pole = _spans_zero(b) & ~a.only_nan
    lo, hi = np.where(pole, -np.inf, lo), np.where(pole, np.inf, hi)
    invalid = (_spans_zero(a) & _spans_zero(b)) | (_reaches_infinity(a) & _reaches_infinity(b))
    if x.terms > 1:  # each term of a sum may be divided by itself, and zeros or infinities then meet
        invalid = invalid | pole
    magnitude = np.where(pole | b.only_nan, 0.0, x.magnitude / np.minimum(np.abs(b.lo), np.abs(b.hi)))
    grain = np.where(np.isinf(x.grain) & (x.magnitude == 0), np.inf, 0.0)
    # Dividing twice may become dividing by a product, so the divisor's roundings count again.
    quotient = Expression(lo, hi, magnitude, grain, x.roundings + DIVISION_ROUNDINGS)
    return settle(a.type, quotient, a.nan | b.nan | invalid, any_undefined(a, b), _same_sign(a, b) & ~pole)


def _extremes(operation: Callable[[Array, Array], Array], x: Expression, y: Expression) -> tuple[Array, Array]:
    corners = [operation(p, q) for p in (x.lo, x.hi) for q in (y.lo, y.hi)]
    lo, hi = reduce(np.minimum, corners), reduce(np.maximum, corners)
    if not np.isnan(lo).any():
        return lo, hi
    # Next to a corner such as 0 * inf lie results near zero, unless both operands are single values.
    only_nan = np.isnan(x.lo) | np.isnan(y.lo) | ((x.lo == x.hi) & (y.lo == y.hi) & np.isnan(lo))
    corners = [np.where(only_nan, np.nan, np.where(np.isnan(corner), 0.0, corner)) for corner in corners]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _spans_zero(a: Interval) -> Array:
    return np.asarray((a.lo <= 0) & (a.hi >= 0))


def _reaches_infinity(a: Interval) -> Array:
    return np.asarray(np.isinf(a.lo) | np.isinf(a.hi))


def _same_sign(a: Interval, b: Interval) -> Array:
    same = ((a.lo >= 0) & (b.lo >= 0)) | ((a.hi <= 0) & (b.hi <= 0))
    return np.asarray(same & ~_cancels(a) & ~_cancels(b))


def _cancels(a: Interval) -> Array | np.bool_:
    """Where a sum is so much smaller than its terms that it may lose its sign if each is multiplied by itself."""
    x = a.expression
    if x is None or x.terms == 1:
        return np.False_
    return np.asarray(np.maximum(np.abs(x.lo), np.abs(x.hi)) < x.magnitude * a.type.epsilon * 8)


def absolute(a: Interval) -> Interval:
    if not a.type.is_float:
        return integers.absolute(a)
    ends = np.abs(a.lo), np.abs(a.hi)
    return Interval.between(
        a.type, np.where(_spans_zero(a), 0.0, np.minimum(*ends)), np.maximum(*ends), a.nan, a.undefined
    )


def stepwise(function: Callable[[Array], Array], a: Interval) -> Interval:
    """An exact function that never decreases. Where the interval spans a jump, either side is accepted."""
    return Interval.between(a.type, function(a.lo), function(a.hi), a.nan, a.undefined)


def extreme(pick: Callable[[Array, Array], Array], a: Interval, b: Interval) -> Interval:
    """`np.maximum` or `np.minimum`. ONNX does not say what they do with NaN."""
    return Interval.between(a.type, pick(a.lo, b.lo), pick(a.hi, b.hi), False, any_undefined(a, b) | a.nan | b.nan)


def less(a: Interval, b: Interval, or_equal: bool = False) -> Interval:
    compare = np.less_equal if or_equal else np.less
    surely = compare(a.hi, b.lo) & ~a.nan & ~b.nan
    return Interval.between(BOOL, surely, compare(a.lo, b.hi), False, any_undefined(a, b))


def equal(a: Interval, b: Interval) -> Interval:
    surely = (a.lo == b.hi) & (a.hi == b.lo) & ~a.nan & ~b.nan
    return Interval.between(BOOL, surely, (a.lo <= b.hi) & (b.lo <= a.hi), False, any_undefined(a, b))
