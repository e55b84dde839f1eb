"""Bounds for conversions between element types."""

from functools import reduce

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.tensors.integers import unbounded
from graphcert.tensors.interval import Interval, one_of, with_ends
from graphcert.tensors.rounding import (
    integers_to_float64,
    round_narrow,
    round_to,
    round_to_scale,
    round_to_unguarded,
    to_integer,
)
from graphcert.tensors.types import BOOL, FLOAT8_E8M0, FLOAT32, FLOAT64, ElementType

_EITHER_WAY = Numerics(cast_rounding="either")


def convert(x: Interval, target: ElementType, numerics: Numerics) -> Interval:
    """Bound a Cast. The bounds of a narrowing one reach back to its operand, as a compiler may keep extra precision."""
    if target is x.type:
        return x
    if target is BOOL:
        surely = (x.lo > 0) | (x.hi < 0) | x.only_nan
        return Interval.between(BOOL, surely, (x.lo != 0) | (x.hi != 0) | x.nan, False, x.undefined)
    if target.is_float and target.bits <= 8:
        return narrowed(x, target, numerics, saturate=True)
    if target.is_float:
        return _to_float(x, target, numerics)
    return _float_to_integer(x, target, numerics) if x.type.is_float else _integer_to_integer(x, target)


def converted_either_way(x: Interval, target: ElementType) -> Interval:
    """Bound a conversion inside an operator, to which a backend's declaration about Cast does not apply."""
    return convert(x, target, _EITHER_WAY)


def narrowed(
    x: Interval, target: ElementType, numerics: Numerics, saturate: bool, loses_infinity: bool = False
) -> Interval:
    """Bound a Cast to a float of 8 bits or fewer. ONNX specifies its rounding, so no extra precision may be kept.

    With `loses_infinity`, an infinity may become NaN in the types without a negative zero, as older opsets have it.
    """
    ends = [end if x.type.is_float else integers_to_float64(end, "odd") for end in (x.lo, x.hi)]
    if numerics.casts_via_float32:
        ends = [pick(end, round_to(end, FLOAT32)) for pick, end in zip((np.minimum, np.maximum), ends, strict=True)]
    lo, hi = (round_narrow(end, target, saturate) for end in ends)
    nan = x.nan | np.isnan(lo) | np.isnan(hi)
    # Where only part of the range overflows to NaN, the rest ends at the largest value.
    partly = ~x.only_nan & ~(np.isnan(lo) & np.isnan(hi) & (np.sign(ends[0]) == np.sign(ends[1])))
    lo, hi = np.where(partly & np.isnan(lo), target.lowest, lo), np.where(partly & np.isnan(hi), target.highest, hi)
    if loses_infinity and target.name.endswith("uz"):
        nan = nan | np.isinf(ends[0]) | np.isinf(ends[1])
    return Interval.between(target, lo, hi, nan, x.undefined | (x.nan & (target.bits < 8)))


def as_scale(x: Interval, mode: str, saturate: bool) -> Interval:
    """Bound a Cast to float8e8m0. ONNX's table covers out-of-range values only in two combinations of attributes."""
    wide = x if x.type.is_float else converted_either_way(x, FLOAT64)
    lo, hi = (round_to_scale(end, mode, saturate) for end in (wide.lo, wide.hi))
    is_beyond = (wide.lo < FLOAT8_E8M0.lowest) | (wide.hi > FLOAT8_E8M0.highest)
    is_tabled = (mode, bool(saturate)) in (("up", True), ("nearest", False))
    is_unsettled = np.signbit(wide.lo) & ~wide.only_nan | (np.isnan(lo) != np.isnan(hi)) | (is_beyond & (not is_tabled))
    return Interval.between(FLOAT8_E8M0, lo, hi, x.nan, x.undefined | is_unsettled)


def widened(x: Interval, target: ElementType) -> Interval:
    if x.is_ordinary:
        return Interval.ordinary(target, x.lo, x.hi)
    return Interval(target, x.lo, x.hi, x.nan, x.undefined)


@np.errstate(all="ignore")
def rounded_either_way(x: Interval, target: ElementType) -> Interval:
    return with_ends(x, target, round_to_unguarded(x.lo, target, "down"), round_to_unguarded(x.hi, target, "up"))


def _directions(mode: str) -> tuple[str, str]:
    return ("down", "up") if mode == "either" else (mode, mode)


@np.errstate(all="ignore")
def _to_float(x: Interval, target: ElementType, numerics: Numerics) -> Interval:
    def reachable(end: Array, mode: str) -> list[Array]:
        exact = end if x.type.is_float else integers_to_float64(end, mode if target is FLOAT64 else "odd")
        results = [exact, round_to_unguarded(exact, target, mode)]
        if target.bits < 32:
            # Extra precision is often float32's, whose rounding can go the other way.
            results.append(round_to_unguarded(exact, FLOAT32, mode))
            if numerics.casts_via_float32:
                results += [
                    round_to_unguarded(round_to_unguarded(exact, FLOAT32, first), target, mode)
                    for first in {mode, "nearest-even"}
                ]
        return results

    down, up = _directions(numerics.cast_rounding)
    lows = reachable(x.lo, down)
    highs = lows if x.lo is x.hi and down == up else reachable(x.hi, up)
    return with_ends(x, target, reduce(np.minimum, lows), reduce(np.maximum, highs))


def _float_to_integer(x: Interval, target: ElementType, numerics: Numerics) -> Interval:
    # The largest 64-bit integers are not float64 values, but one above them is.
    too_high = x.hi > target.highest if target.bits < 64 else x.hi >= float(target.highest + 1)
    undefined = x.undefined | x.nan | too_high | (x.lo < float(target.lowest))
    # ONNX's page on 4-bit and 2-bit integers rounds to nearest-even, and its evaluator truncates.
    modes = {numerics.float_to_int, *(("nearest-even", "toward-zero") if target.bits < 8 else ())}
    directions = map(_directions, sorted(modes))
    return one_of(
        *(
            Interval.between(target, to_integer(x.lo, down), to_integer(x.hi, up), False, undefined)
            for down, up in directions
        )
    )


def _integer_to_integer(x: Interval, target: ElementType) -> Interval:
    """Bound a Cast between integers, which discards the high bits. A range stays a range only if it does not wrap."""
    lo, hi = (end.astype(np.int64).astype(target.dtype) for end in (x.lo, x.hi))
    if not (x.lo == x.hi).all():
        wraps = np.asarray(unbounded(hi) - unbounded(lo) != unbounded(x.hi) - unbounded(x.lo), bool)
        lo = np.where(wraps, np.array(target.lowest, target.dtype), lo)
        hi = np.where(wraps, np.array(target.highest, target.dtype), hi)
    return Interval.between(target, lo, hi, False, x.undefined)
