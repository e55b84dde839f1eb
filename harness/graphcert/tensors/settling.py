"""From an exact expression to the bounds on every legal floating-point evaluation of it."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.tensors.interval import Expression, Interval, finite_reach, in_one_shape, undefined_at, with_ends
from graphcert.tensors.masks import every, some
from graphcert.tensors.rounding import round_to_unguarded
from graphcert.tensors.types import FLOAT16, FLOAT64, INT32, INT64, UINT32, UINT64, ElementType, as_computed


def is_exact(expression: Expression, type_: ElementType) -> Array:
    """Mark where every partial result, in any grouping, is a multiple of the quantum that the type can hold."""
    magnitude, quantum = expression.magnitude, expression.quantum
    fits = magnitude < quantum * 2.0**type_.precision
    return np.asarray(fits & (quantum >= type_.tiny) & (magnitude <= type_.highest) if some(fits) else fits)


def settle_ordinary(type_: ElementType, expression: Expression) -> Interval | None:
    """Return what `settle` does for ordinary operands, in a third of the time.

    Return None near zero or the end of the range, or if only some of the elements are exact.
    """
    if not expression.lo.ndim:
        expression = _in_shape_of(expression.lo, expression)
    lo, hi, growth = expression.lo, expression.hi, _growth(expression.roundings, type_)
    if some(expression.quantum) and some(exact := is_exact(expression, type_)):
        return Interval.ordinary(type_, lo, hi, expression) if every(exact) else None
    if expression.roundings <= 1:
        lo, hi, _ = _one_rounding(expression, type_)
    else:
        error = growth * expression.magnitude
        lo, hi = lo - error, hi + error
    most = type_.highest / 4 / (1 + growth)
    is_inside = every(np.maximum(lo, -hi) >= type_.smallest_normal) and every(expression.magnitude <= most)
    return Interval.ordinary(type_, lo, hi, expression) if is_inside else None


def settle(
    type_: ElementType, expression: Expression, nan: Array, undefined: Array, nonnegative: Array | bool = False
) -> Interval:
    """Bound every legal evaluation of an expression. `nonnegative` marks the elements that have no negative term."""
    exact = is_exact(expression, type_)
    lo, hi = expression.lo, expression.hi
    if not every(exact):
        lo, hi, lost = _one_rounding(expression, type_) if expression.roundings <= 1 else _many(expression, type_)
        if some(below_zero := nonnegative & (lo < 0)):
            lo = np.where(below_zero, 0.0, lo)
        if lost is not None:
            nan = nan | (lost & ~exact & ~np.asarray(nonnegative))
        if some(exact):
            lo, hi = np.where(exact, expression.lo, lo), np.where(exact, expression.hi, hi)
        expression = _with_range_errors(expression, lo, hi, exact, type_)
    bounds = Interval.between(type_, lo, hi, nan, undefined)
    if some(bounds.undefined):
        expression = _absorbing(expression, bounds.lo, bounds.hi, bounds.undefined)
    return Interval(type_, bounds.lo, bounds.hi, bounds.nan, bounds.undefined, _in_shape_of(bounds.lo, expression))


def _in_shape_of(array: Array, x: Expression) -> Expression:
    lo, hi, magnitude, quantum, _ = in_one_shape(x.lo, x.hi, x.magnitude, x.quantum, array)
    return Expression(lo, hi, magnitude, quantum, x.depth, x.terms)


def _one_rounding(expression: Expression, type_: ElementType) -> tuple[Array, Array, Array | None]:
    # Our own float64 result may be rounded, and then the true one lies a little to either side.
    lo, hi, exact = expression.lo, expression.hi, is_exact(expression, FLOAT64)
    if not every(exact):
        below, above = np.nextafter(lo, -np.inf), np.nextafter(hi, np.inf)
        if some(exact) or not every(np.isfinite(hi - lo)):
            below = np.where(~exact & _may_be_rounded(lo, expression), below, lo)
            above = np.where(~exact & _may_be_rounded(hi, expression), above, hi)
        lo, hi = below, above
    return round_to_unguarded(lo, type_, "down"), round_to_unguarded(hi, type_, "up"), None


def _may_be_rounded(end: Array, expression: Expression) -> Array:
    """Mark the ends that may have been rounded. An infinite end is exact, unless float64 itself overflowed."""
    return np.asarray(np.isfinite(end) | np.isinf(expression.magnitude))


@lru_cache(1024)
def _growth(roundings: float, type_: ElementType) -> float:
    """Return the greatest relative error of a term."""
    return math.expm1(min(roundings * math.log1p(type_.epsilon + FLOAT64.epsilon), 700))


def _many(expression: Expression, type_: ElementType) -> tuple[Array, Array, Array | None]:
    """Return the ends of an expression with several roundings, and where the result may be NaN, if anywhere."""
    growth = _growth(expression.roundings, type_)
    error = growth * expression.magnitude
    lo, hi = outward_near_zero(expression.lo - error, expression.hi + error, type_)
    in_range = expression.magnitude + error <= type_.highest
    if every(in_range) or not some(overflows := ~in_range & ~np.isnan(expression.lo)):
        return lo, hi, None
    # A partial result may overflow. With no cancellation the sign survives, and rounding down stops at the top.
    infinite = np.isinf(expression.lo) & (expression.lo == expression.hi) & np.isfinite(error)
    # Far beyond the range, our own float64 sum can lose a term of the other sign that overflows by itself.
    clear = (expression.terms == 1) | (expression.magnitude < type_.highest * 2.0**40)
    positive = clear & (expression.lo >= expression.magnitude)
    negative = clear & (expression.hi <= -expression.magnitude)
    floor = np.where(positive, np.fmin(lo, type_.highest * max(1 - growth, 0)), -np.inf)
    ceiling = np.where(negative, np.fmax(hi, type_.lowest * max(1 - growth, 0)), np.inf)
    opened = overflows & ~infinite
    return np.where(opened, floor, lo), np.where(opened, ceiling, hi), overflows & (infinite | ~(positive | negative))


def outward_near_zero(lo: Array, hi: Array, type_: ElementType) -> tuple[Array, Array]:
    """Move subnormal ends out to values of the type: there, the error of a rounding is absolute and not relative."""
    low, high = np.abs(lo) < type_.smallest_normal, np.abs(hi) < type_.smallest_normal
    if type_ is FLOAT64:  # our own arithmetic underflows here too
        return np.where(low, lo - type_.tiny, lo), np.where(high, hi + type_.tiny, hi)
    if some(low):
        lo = np.where(low, np.floor(lo / type_.tiny) * type_.tiny, lo)
    if some(high):
        hi = np.where(high, np.ceil(hi / type_.tiny) * type_.tiny, hi)
    return lo, hi


def _with_range_errors(expression: Expression, lo: Array, hi: Array, exact: Array, type_: ElementType) -> Expression:
    """Add underflow and overflow to the expression's exact value, for later nodes: they are not relative errors."""
    near_zero = (lo < type_.smallest_normal) & (hi > -type_.smallest_normal)
    if not some(near_zero & ~exact) and every(np.isfinite(hi - lo)):
        return expression
    underflows = near_zero & (expression.quantum < type_.tiny)
    overflows = (np.isinf(lo) | np.isinf(hi)) & (lo != hi)
    affected = (underflows | overflows) & ~exact
    return _absorbing(expression, lo, hi, affected) if some(affected) else expression


def _absorbing(expression: Expression, lo: Array, hi: Array, where: Array) -> Expression:
    reach = finite_reach(lo, hi)
    unbounded = np.isinf(lo) | np.isinf(hi)
    return replace(
        expression,
        lo=np.where(where, lo, expression.lo),
        hi=np.where(where, hi, expression.hi),
        magnitude=np.where(where & unbounded, reach, np.maximum(expression.magnitude, np.where(where, reach, 0.0))),
        quantum=np.where(where, 0.0, expression.quantum),
    )


@np.errstate(all="ignore")
def _rounded_to(x: Interval, type_: ElementType) -> Interval:
    """Bound a value that may or may not have been rounded to a working type, in either direction."""
    lo, hi = round_to_unguarded(x.lo, type_, "down"), round_to_unguarded(x.hi, type_, "up")
    is_same = x.lo is x.hi and every(lo == hi)
    rounded = with_ends(x, type_, lo, lo if is_same else hi)
    rounded.as_given = x.lo if not is_same and every(x.is_point) else None
    return rounded


def _in_32_bits(x: Interval) -> Interval:
    narrow = INT32 if x.type is INT64 else UINT32
    if not some(is_wide := (x.lo < narrow.lowest) | (x.hi > narrow.highest)):
        return x
    return replace(undefined_at(x, is_wide), as_given=x.lo if every(x.is_point) else x.as_given)


def as_declared(x: Interval, numerics: Numerics) -> Interval:
    """Widen bounds by what the backend declares that it does to any value: narrow, flush or saturate it."""
    if not numerics.changes_values:
        return x
    if x.type.nesting:
        return Interval.holding(x.type, [as_declared(each, numerics) for each in x.items])
    if (type_ := as_computed(x.type, numerics)) is not x.type:
        x = _rounded_to(x, type_)
    if numerics.finite_only and x.type.is_float and not x.is_ordinary:
        x = undefined_at(x, x.nan | x.reaches_infinity)
    if numerics.integer_bits == 32 and x.type in (INT64, UINT64):
        return _in_32_bits(x)
    saturates = numerics.saturates_float16 and x.type.working is FLOAT16
    if not (numerics.flushes_subnormals or saturates) or not x.type.is_float:
        return x
    lo, hi = x.lo, x.hi
    if numerics.flushes_subnormals:
        lo = np.where((lo > 0) & (lo < x.type.smallest_normal), 0.0, lo)
        hi = np.where((hi < 0) & (hi > -x.type.smallest_normal), 0.0, hi)
    if saturates:
        lo, hi = np.minimum(lo, x.type.highest), np.maximum(hi, x.type.lowest)
    changed = (lo < x.lo) | (hi > x.hi)
    if not some(changed):
        return x
    expression = _absorbing(x.expression, lo, hi, changed) if x.expression else None
    return replace(x, lo=np.asarray(lo), hi=np.asarray(hi), expression=expression, options=(), admits=None)
