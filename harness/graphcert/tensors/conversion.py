"""Bounds for conversions between element types."""

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.description import Numerics
from graphcert.tensors.interval import Interval
from graphcert.tensors.rounding import integers_to_float64, round_to, to_integer
from graphcert.tensors.types import BOOL, FLOAT32, FLOAT64, ElementType


def convert(x: Interval, target: ElementType, numerics: Numerics) -> Interval:
    """A Cast. The bounds of a narrowing one reach back to its operand, since a compiler may keep extra precision."""
    if target is x.type:
        return x
    if target is BOOL:
        surely = (x.lo > 0) | (x.hi < 0) | x.only_nan
        return Interval.between(BOOL, surely, (x.lo != 0) | (x.hi != 0) | x.nan, False, x.undefined)
    if target.is_float:
        return _to_float(x, target, numerics)
    return _float_to_integer(x, target, numerics) if x.type.is_float else _integer_to_integer(x, target)


def widened(x: Interval, target: ElementType) -> Interval:
    return Interval(target, x.lo, x.hi, x.nan, x.undefined)


def rounded_either_way(x: Interval, target: ElementType) -> Interval:
    return Interval.between(target, round_to(x.lo, target, "down"), round_to(x.hi, target, "up"), x.nan, x.undefined)


def _directions(mode: str) -> tuple[str, str]:
    return ("down", "up") if mode == "either" else (mode, mode)


def _to_float(x: Interval, target: ElementType, numerics: Numerics) -> Interval:
    def reachable(end: Array, mode: str) -> list[Array]:
        exact = end if x.type.is_float else integers_to_float64(end, mode if target is FLOAT64 else "odd")
        results = [exact, round_to(exact, target, mode)]
        if numerics.casts_via_float32 and target.bits < 32:
            results += [round_to(round_to(exact, FLOAT32, first), target, mode) for first in {mode, "nearest-even"}]
        return results

    down, up = _directions(numerics.cast_rounding)
    lo, hi = np.min(reachable(x.lo, down), axis=0), np.max(reachable(x.hi, up), axis=0)
    return Interval.between(target, lo, hi, x.nan, x.undefined)


def _float_to_integer(x: Interval, target: ElementType, numerics: Numerics) -> Interval:
    # The largest 64-bit integers are not float64 values, but one above them is.
    too_high = x.hi > target.highest if target.bits < 64 else x.hi >= float(target.highest + 1)
    down, up = _directions(numerics.float_to_int)
    undefined = x.undefined | x.nan | too_high | (x.lo < float(target.lowest))
    return Interval.between(target, to_integer(x.lo, down), to_integer(x.hi, up), False, undefined)


def _integer_to_integer(x: Interval, target: ElementType) -> Interval:
    """ONNX discards the high bits. A range of values stays one only if it does not wrap."""
    lo, hi = x.lo.astype(target.dtype), x.hi.astype(target.dtype)
    if not (x.lo == x.hi).all():
        wraps = np.asarray(hi.astype(object) - lo.astype(object) != x.hi.astype(object) - x.lo.astype(object), bool)
        lo = np.where(wraps, np.array(target.lowest, target.dtype), lo)
        hi = np.where(wraps, np.array(target.highest, target.dtype), hi)
    return Interval.between(target, lo, hi, False, x.undefined)
