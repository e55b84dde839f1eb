"""Sums, and sums of products, taken in any order. Call them with NumPy's floating-point warnings off."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, reduce
from typing import TypeAlias

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.tensors import integers
from graphcert.tensors.arithmetic import divide
from graphcert.tensors.conversion import converted_either_way, rounded_either_way, widened
from graphcert.tensors.interval import Expression, Interval
from graphcert.tensors.masks import every, some
from graphcert.tensors.settling import settle, settle_ordinary
from graphcert.tensors.types import FLOAT64, ElementType, type_named, wider

# Each element of its result is a sum of products of one element of each operand.
Bilinear: TypeAlias = Callable[[Array, Array], Array]

# Winograd and FFT convolutions mix a whole tile, with coefficients that amplify rounding errors.
_TRANSFORM_ROUNDINGS = 64
_LONG, _SPARSE = 64, 1 / 4  # counting the terms of a shorter or denser sum would cost more than it gains


def accumulator(type_: ElementType, numerics: Numerics) -> ElementType:
    return type_ if numerics.accumulator == "same" else wider(type_, type_named(numerics.accumulator))


def underflow_error(type_: ElementType, numerics: Numerics) -> float:
    """Return the most that one result can lose by being too small for the type."""
    return type_.smallest_normal if numerics.flushes_subnormals else type_.tiny


def total(x: Interval, axes: tuple[int, ...], keepdims: bool, numerics: Numerics) -> Interval:
    count = math.prod(x.shape[axis] for axis in axes)
    return sums(lambda values: values.sum(axis=axes, keepdims=keepdims), x, count, numerics)


def sums(function: Callable[[Array], Array], x: Interval, count: int, numerics: Numerics) -> Interval:
    """Bound `function(x)`, each element of which is a sum of at most `count` elements of `x`."""

    def summed(values: Array, factor: Array) -> Array:
        terms = values if factor.item() == 1 else values * factor
        return np.asarray(function(np.asarray(terms, values.dtype)), values.dtype)

    one = Interval.constant(1, x.type)
    if not x.type.is_float:
        return _of_integers(summed, x, one)
    count = _terms(summed, x, one, count) if count > _LONG else count
    final_rounding = accumulator(x.type, numerics) is not x.type
    return _of_floats(summed, x, one, count, numerics, own_roundings=final_rounding)


def mean(x: Interval, axes: tuple[int, ...], keepdims: bool, numerics: Numerics) -> Interval:
    count = np.array(math.prod(x.shape[axis] for axis in axes), np.int64)
    return means(lambda values: values.sum(axis=axes, keepdims=keepdims), x, count, numerics)


def means(function: Callable[[Array], Array], x: Interval, counts: Array, numerics: Numerics) -> Interval:
    """Bound the `sums`, each divided by its count."""
    wide, most = accumulator(x.type, numerics) if x.type.is_float else x.type, int(counts.max(initial=0))
    divisor = converted_either_way(Interval.point(counts), wide) if counts.ndim else _as_divisor(most, wide)
    if wide is x.type:
        return divide(sums(function, x, most, numerics), divisor)
    return rounded_either_way(divide(sums(function, widened(x, wide), most, numerics), divisor), x.type)


@lru_cache(256)
def _as_divisor(count: int, type_: ElementType) -> Interval:
    return converted_either_way(Interval.point(np.array(count, np.int64)), type_)


def contract(
    function: Bilinear, a: Interval, b: Interval, length: int, numerics: Numerics, transformed: bool = False
) -> Interval:
    """Bound `function(a, b)`, which sums at most `length` products per element, perhaps in a transformed domain."""
    if not a.type.is_float:
        return _of_integers(function, a, b)
    if numerics.product_bits is not None and numerics.product_bits < a.type.precision:
        a, b = _shortened(a, numerics.product_bits), _shortened(b, numerics.product_bits)
    if transformed:
        a, b = _smeared(a), _smeared(b)
    elif length > _LONG:
        length = _terms(function, a, b, length)
    return _of_floats(function, a, b, length, numerics, own_roundings=1 + _TRANSFORM_ROUNDINGS * transformed)


def _terms(function: Bilinear, a: Interval, b: Interval, length: int) -> int:
    """Return the most products in one sum that may be other than zero. Adding a zero never rounds."""
    masks = [~x.as_expression().is_zero for x in (a, b)]
    if min(np.count_nonzero(mask) / max(mask.size, 1) for mask in masks) > _SPARSE:
        return length
    return max(int(function(*(mask.astype(np.float64) for mask in masks)).max(initial=0)), 1)


def _shortened(a: Interval, bits: int) -> Interval:
    x = a.as_expression()
    fits = x.magnitude < x.quantum * 2.0**bits
    depth = x.roundings + 2.0 ** (a.type.precision - bits)
    return replace(a, expression=Expression(x.lo, x.hi, x.magnitude, np.where(fits, x.quantum, 0.0), depth))


def _smeared(a: Interval) -> Interval:
    x = a.as_expression()
    peak = np.full(a.shape, x.magnitude.max(initial=0.0))
    corrupted = np.full(a.shape, not a.is_ordinary)
    return replace(a, undefined=corrupted, expression=replace(x, magnitude=peak, quantum=np.zeros(a.shape)))


def _of_floats(
    function: Bilinear, a: Interval, b: Interval, length: int, numerics: Numerics, own_roundings: float
) -> Interval:
    x, y = a.as_expression(), b.as_expression()
    (x_mid, x_radius), (y_mid, y_radius) = _finite_part(x, a.is_ordinary), _finite_part(y, b.is_ordinary)
    mid, magnitude = function(x_mid, y_mid), function(x.magnitude, y.magnitude)
    wide, quantum = accumulator(a.type, numerics), _quantum(function, x, y, magnitude)
    underflow = underflow_error(wide, numerics)
    has_quanta = some(quantum)
    radius = (quantum < underflow) * (length * underflow) if has_quanta else length * underflow

    spreads = [] if y_radius is None else [function(np.abs(x_mid), y_radius)]
    if x_radius is not None:
        spreads.append(function(x_radius, np.abs(y_mid) if y_radius is None else np.abs(y_mid) + y_radius))
    if spreads:
        spread = reduce(np.add, spreads)
        padded = spread + 4 * FLOAT64.epsilon * magnitude
        radius = radius + (padded if every(spread > 0) else np.where(spread > 0, padded, 0.0))

    terms = 1 + max(length - 1, 0) * wide.epsilon / a.type.epsilon
    quanta = np.where(radius > 0, 0.0, quantum) if has_quanta else quantum
    lo, hi = mid - radius, mid + radius
    expression = Expression(lo, hi, magnitude, quanta, x.roundings + y.roundings + own_roundings, terms)
    is_ordinary = a.is_ordinary and b.is_ordinary
    if is_ordinary and (bounds := settle_ordinary(a.type, expression)):
        return bounds

    nan, undefined = ~np.isfinite(hi), np.zeros(mid.shape, bool)
    if some(nan):  # float64 itself overflowed
        lo, hi = np.where(nan, -np.inf, lo), np.where(nan, np.inf, hi)
    if not is_ordinary:
        lo, hi, invalid = _with_infinities(function, a, b, lo, hi)
        nan, undefined = nan | invalid, _touches(function, a.undefined, b.undefined)
    nonnegative = own_roundings <= 1 and not (some(a.lo < 0) or some(b.lo < 0))
    return settle(a.type, replace(expression, lo=lo, hi=hi), nan, undefined, nonnegative)


def _quantum(function: Bilinear, x: Expression, y: Expression, magnitude: Array) -> Array:
    """Return the finest quantum of any product: 0 where a factor has none, and infinity where all are zero."""
    quantum = np.zeros(magnitude.shape)
    if some(x.quantum) and some(y.quantum) and some(x_known := x.quantum > 0) and some(y_known := y.quantum > 0):
        quantum[...] = min(float(x.quantum[x_known].min()) * float(y.quantum[y_known].min()), FLOAT64.highest)
        if not (every(x_known) and every(y_known)):
            quantum[_meets(function, (~x_known, y.quantum < np.inf), (x.quantum < np.inf, ~y_known))] = 0
    if not every(magnitude):
        quantum[~_meets(function, (x.quantum < np.inf, y.quantum < np.inf))] = np.inf
    return quantum


def _finite_part(x: Expression, is_ordinary: bool) -> tuple[Array, Array | None]:
    """Return the midpoints, and the radii unless they are known to be zero. An infinite end is moved to the other."""
    if is_ordinary and x.lo is x.hi:
        return x.lo, None
    radius = (x.hi - x.lo) / 2
    if is_ordinary and every(radius):
        return x.lo + radius, radius
    if every(np.isfinite(radius)):
        return x.lo + radius, np.where(x.lo == x.hi, 0.0, np.maximum(radius, FLOAT64.tiny))
    lo = np.where(np.isfinite(x.lo), x.lo, np.where(np.isfinite(x.hi), x.hi, 0.0))
    hi = np.where(np.isfinite(x.hi), x.hi, lo)
    radius = hi / 2 - lo / 2
    return np.where(lo == hi, lo, lo + radius), np.where(lo == hi, 0.0, np.maximum(radius, FLOAT64.tiny))


def _meets(function: Bilinear, *pairs: tuple[Array, Array]) -> Array:
    """Mark the results that have a product whose two factors are both marked, in one of the pairs of masks."""
    return np.asarray(sum(function(1.0 * np.asarray(p), 1.0 * np.asarray(q)) for p, q in pairs)) > 0


def _touches(function: Bilinear, in_a: Array, in_b: Array) -> Array:
    return _meets(function, (in_a, np.ones(in_b.shape, bool)), (np.ones(in_a.shape, bool), in_b))


def _with_infinities(function: Bilinear, a: Interval, b: Interval, lo: Array, hi: Array) -> tuple[Array, Array, Array]:
    def infinite(a_top: Array, a_bottom: Array, b_top: Array, b_bottom: Array) -> Array:
        return _meets(
            function,
            *((a_top == np.inf, b_top > 0), (a_top > 0, b_top == np.inf)),
            *((a_bottom == -np.inf, b_bottom < 0), (a_bottom < 0, b_bottom == -np.inf)),
        )

    may_rise, may_fall = infinite(a.hi, a.lo, b.hi, b.lo), infinite(a.hi, a.lo, -b.lo, -b.hi)
    rises, falls = infinite(a.lo, a.hi, b.lo, b.hi), infinite(a.lo, a.hi, -b.hi, -b.lo)
    # A kernel may skip zeros, so zero times infinity may be NaN but need not be.
    invalid = _meets(function, (a.reaches_infinity, b.spans_zero), (a.spans_zero, b.reaches_infinity))
    only_nan = _touches(function, a.only_nan, b.only_nan) | (rises & falls)
    lo = np.where(only_nan, np.nan, np.where(rises, np.inf, np.where(may_fall, -np.inf, lo)))
    hi = np.where(only_nan, np.nan, np.where(falls, -np.inf, np.where(may_rise, np.inf, hi)))
    return lo, hi, invalid | (may_rise & may_fall) | _touches(function, a.nan, b.nan)


def _of_integers(function: Bilinear, a: Interval, b: Interval) -> Interval:
    a_reach, b_reach = np.maximum(np.abs(a.lo.astype(float)), a.hi), np.maximum(np.abs(b.lo.astype(float)), b.hi)
    is_small = function(np.asarray(a_reach), np.asarray(b_reach)).max(initial=0) < 2**60
    a_lo, a_hi, b_lo, b_hi = (end.astype(np.int64 if is_small else object) for end in (a.lo, a.hi, b.lo, b.hi))
    value = function(a_lo, b_lo)
    a_width, b_width = np.asarray(a_hi - a_lo), np.asarray(b_hi - b_lo)
    radius = np.zeros_like(value)
    if some(a_width) or some(b_width):
        radius = function(np.asarray(abs(a_lo)), b_width) + function(a_width, np.asarray(abs(b_lo) + b_width))
    is_defined = not (some(a.undefined) or some(b.undefined))
    undefined = np.zeros(np.shape(value), bool) if is_defined else _touches(function, a.undefined, b.undefined)
    return integers.fitted(a.type, value - radius, value + radius, undefined)
