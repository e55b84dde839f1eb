"""Elementwise arithmetic on intervals. Call it with NumPy's floating-point warnings off.

Ordinary floats, which are finite and clear of zero and overflow, take a short way that a test holds to the general
rules. There is no compiled code, which would be a second oracle to keep right wherever no wheel fits.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from operator import itemgetter

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.tensors import integers
from graphcert.tensors.interval import (
    Expression,
    Interval,
    any_undefined,
    finite_reach,
    opened,
    rearranged,
    whole_numbers,
)
from graphcert.tensors.masks import every, some
from graphcert.tensors.settling import settle, settle_ordinary
from graphcert.tensors.types import BOOL, FLOAT64

# TOSA and WebGPU allow 2.5 ULP, which admits multiplying by a rounded reciprocal.
DIVISION_ROUNDINGS = 3


def add(a: Interval, b: Interval) -> Interval:
    if not a.type.is_float:
        return integers.corners(np.add, a, b)
    x, y = a.as_expression(), b.as_expression()
    lo = x.lo + y.lo
    hi = lo if x.lo is x.hi and y.lo is y.hi else x.hi + y.hi
    is_ordinary, cancels = a.is_ordinary and b.is_ordinary, np.array(False)
    if not is_ordinary:
        # Opposite infinities at one end leave the other end as the only number.
        lo, hi = np.where(np.isnan(lo), hi, lo), np.where(np.isnan(hi), lo, hi)
        cancels = ((a.hi == np.inf) & (b.lo == -np.inf)) | ((a.lo == -np.inf) & (b.hi == np.inf))
    depth, terms = max(x.depth, y.depth), x.terms + y.terms
    total = Expression(lo, hi, x.magnitude + y.magnitude, np.minimum(x.quantum, y.quantum), depth, terms)
    if is_ordinary and (bounds := settle_ordinary(a.type, total)):
        return bounds
    return settle(a.type, total, a.nan | b.nan | cancels, any_undefined(a, b), (a.lo >= 0) & (b.lo >= 0))


def negate(a: Interval) -> Interval:
    if not a.type.is_float:
        return integers.corners(np.negative, a)
    x = a.expression
    negated = x and Expression(-x.hi, -x.lo, x.magnitude, x.quantum, x.depth, x.terms)
    if a.is_ordinary:
        return Interval.ordinary(a.type, -a.hi, -a.lo, negated)
    return Interval(a.type, np.asarray(-a.hi), np.asarray(-a.lo), a.nan, a.undefined, negated)


def subtract(a: Interval, b: Interval) -> Interval:
    return add(a, negate(b)) if a.type.is_float else integers.corners(np.subtract, a, b)


def multiply(a: Interval, b: Interval) -> Interval:
    """Bound a product. Passing one object twice says that both operands are the same value, so it is a square."""
    if not a.type.is_float:
        return integers.corners(np.multiply, a, b)
    x, y = a.as_expression(), b.as_expression()
    is_ordinary, invalid = a.is_ordinary and b.is_ordinary, np.array(False)
    lo, hi = _extremes(np.multiply, x, y, has_no_nan=is_ordinary)
    if a is b:
        lo = np.maximum(lo, 0.0)
    elif not is_ordinary:
        invalid = (a.spans_zero & b.reaches_infinity) | (b.spans_zero & a.reaches_infinity)
    magnitude, quantum = x.magnitude * y.magnitude, np.minimum(x.quantum * y.quantum, FLOAT64.highest)
    if not (every(magnitude) if is_ordinary else every(x.magnitude) and every(y.magnitude)):
        has_zero = x.is_zero | y.is_zero
        magnitude, quantum = np.where(has_zero, 0.0, magnitude), np.where(has_zero, np.inf, quantum)
    product = Expression(lo, hi, magnitude, quantum, x.roundings + y.roundings + 1)
    if is_ordinary and (bounds := settle_ordinary(a.type, product)):
        return bounds
    return settle(a.type, product, a.nan | b.nan | invalid, any_undefined(a, b), a is b or _same_sign(a, b))


def running_products(x: Interval) -> Interval:
    """Return the product of the first n elements along the last axis, for each n, with its factors in any order."""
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
    x, least = a.as_expression(), np.maximum(b.lo, -b.hi)
    is_ordinary = a.is_ordinary and b.is_ordinary and every(least > 0)
    lo, hi = _extremes(np.divide, x, b, has_no_nan=is_ordinary)
    magnitude, depth = x.magnitude / np.abs(least), x.roundings + DIVISION_ROUNDINGS
    if is_ordinary and (bounds := settle_ordinary(a.type, Expression(lo, hi, magnitude, np.zeros(lo.shape), depth))):
        return bounds
    nan, nonnegative = a.nan | b.nan, _same_sign(a, b)
    if some(b.spans_zero) or not b.is_ordinary:
        # The sign of a zero is not tracked, so dividing by one may give either infinity.
        pole = b.spans_zero & ~a.only_nan
        lo, hi = np.where(pole, -np.inf, lo), np.where(pole, np.inf, hi)
        nan = nan | (a.spans_zero & b.spans_zero) | (a.reaches_infinity & b.reaches_infinity)
        if x.terms > 1:  # each term of a sum may be divided by itself, and zeros or infinities then meet
            nan = nan | pole
        magnitude, nonnegative = np.where(pole | b.only_nan, 0.0, magnitude), nonnegative & ~pole
    quotient = Expression(lo, hi, magnitude, np.where(x.is_zero, np.inf, 0.0), depth)
    return settle(a.type, quotient, nan, any_undefined(a, b), nonnegative)


def _extremes(
    operation: Callable[[Array, Array], Array], x: Expression, y: Expression | Interval, has_no_nan: bool
) -> tuple[Array, Array]:
    x_ends, y_ends = (x.lo,) if x.lo is x.hi else (x.lo, x.hi), (y.lo,) if y.lo is y.hi else (y.lo, y.hi)
    corners = [np.asarray(operation(p, q)) for p in x_ends for q in y_ends]
    lo, hi = reduce(np.minimum, corners), reduce(np.maximum, corners)
    if has_no_nan or not some(np.isnan(lo)):
        return lo, hi
    # Next to a corner such as 0 * inf lie results near zero, unless both operands are single values.
    only_nan = np.isnan(x.lo) | np.isnan(y.lo) | ((x.lo == x.hi) & (y.lo == y.hi) & np.isnan(lo))
    corners = [np.where(only_nan, np.nan, np.where(np.isnan(corner), 0.0, corner)) for corner in corners]
    return reduce(np.minimum, corners), reduce(np.maximum, corners)


def _same_sign(a: Interval, b: Interval) -> Array:
    same = ((a.lo >= 0) & (b.lo >= 0)) | ((a.hi <= 0) & (b.hi <= 0))
    for x in (a.expression, b.expression):
        # A sum that is far smaller than its terms, or a multiple of one, may lose its sign if each term is scaled.
        if x is not None:
            same = same & ~(np.maximum(np.abs(x.lo), np.abs(x.hi)) < x.magnitude * a.type.epsilon * 8)
    return np.asarray(same)


def absolute(a: Interval) -> Interval:
    if not a.type.is_float:
        return integers.absolute(a)
    ends = np.abs(a.lo), np.abs(a.hi)
    return Interval.between(
        a.type, np.where(a.spans_zero, 0.0, np.minimum(*ends)), np.maximum(*ends), a.nan, a.undefined
    )


def stepwise(function: Callable[[Array], Array], a: Interval) -> Interval:
    """Bound a rounding to a whole number. Where the interval spans a jump, either side is accepted."""
    return whole_numbers(Interval.between(a.type, function(a.lo), function(a.hi), a.nan, a.undefined))


def extreme(pick: Callable[[Array, Array], Array], a: Interval, b: Interval) -> Interval:
    """Bound `np.maximum` or `np.minimum`. A NaN operand gives an undefined result, since ONNX does not specify it."""
    bounds = Interval.between(a.type, pick(a.lo, b.lo), pick(a.hi, b.hi), False, any_undefined(a, b) | a.nan | b.nan)
    for x in (a, b):
        # A factor may be moved through a clamp into both terms of an exact sum, as a fused HardSigmoid does.
        if (total := x.expression) and (total.terms, total.depth) == (2, 0) and every(bounds.is_point & x.is_point):
            own, passes = bounds.as_expression(), (bounds.lo == x.lo) & np.isfinite(x.lo)
            magnitude = np.where(passes, total.magnitude, own.magnitude)
            quantum = np.where(passes, total.quantum, own.quantum)
            return replace(bounds, expression=Expression(own.lo, own.hi, magnitude, quantum, 0, 2))
    return bounds


def less(a: Interval, b: Interval, or_equal: bool = False) -> Interval:
    compare = np.less_equal if or_equal else np.less
    surely = compare(a.hi, b.lo) & ~a.nan & ~b.nan
    return Interval.between(BOOL, surely, compare(a.lo, b.hi), False, any_undefined(a, b))


def equal(a: Interval, b: Interval) -> Interval:
    surely = (a.lo == b.hi) & (a.hi == b.lo) & ~a.nan & ~b.nan
    return Interval.between(BOOL, surely, (a.lo <= b.hi) & (b.lo <= a.hi), False, any_undefined(a, b))
