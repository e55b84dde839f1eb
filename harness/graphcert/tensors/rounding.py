"""Rounding float64 values to a narrower float type, in one step and in any direction.

NumPy and ml_dtypes round only to nearest, and reach bfloat16 by way of float32, so they cannot serve as the judge.
"""

from collections.abc import Callable

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.tensors.masks import every, some
from graphcert.tensors.types import FLOAT8_E5M2, FLOAT8_E8M0, FLOAT16, FLOAT32, FLOAT64, ElementType

_TO_INTEGER: dict[str, Callable[[Array], Array]] = {
    "nearest-even": np.rint,
    "toward-zero": np.trunc,
    "down": np.floor,
    "up": np.ceil,
}
_EXPONENT_BITS = np.int64(0x7FF << 52)
_DIRECTED: dict[str, tuple[np.ufunc, float]] = {"down": (np.greater, -np.inf), "up": (np.less, np.inf)}


def spacing(x: Array, type_: ElementType) -> Array:
    """Return the gap between the values of the type at and just beyond `x`, away from zero."""
    size = np.fmin(np.maximum(np.abs(x, dtype=np.float64), type_.smallest_normal), type_.highest)
    return np.asarray((size.view(np.int64) & _EXPONENT_BITS).view(np.float64) * type_.epsilon)


def to_integer(x: Array, mode: str) -> Array:
    return np.asarray(_TO_INTEGER[mode](x))


def round_to_unguarded(x: Array, type_: ElementType, mode: str = "nearest-even") -> Array:
    """Round `x` to the type, still as float64. Unlike `round_to`, it needs NumPy's floating-point warnings off."""
    if type_ is FLOAT64:
        return x
    if mode != "toward-zero" and type_ in (FLOAT32, FLOAT16):
        # NumPy picks the nearest, and one step gives the other. That is three times as fast as what follows.
        near = np.array(x, type_.dtype)
        if mode in _DIRECTED:
            is_past, end = _DIRECTED[mode]
            np.nextafter(near, end, out=near, where=is_past(near, x))
        return near.astype(np.float64)
    shift = type_.precision - np.maximum(np.frexp(x)[1], type_.least_exponent)
    result = np.asarray(np.ldexp(_TO_INTEGER[mode](np.ldexp(x, shift)), -shift))
    overflows = np.abs(result) > type_.highest
    if not some(overflows):
        return result
    above = type_.highest if mode in ("down", "toward-zero") else np.inf
    below = type_.lowest if mode in ("up", "toward-zero") else -np.inf
    return np.where(overflows & np.isfinite(x), np.where(x > 0, above, below), result)


round_to = np.errstate(all="ignore")(round_to_unguarded)


@np.errstate(all="ignore")
def without_last_bit(x: Array, type_: ElementType) -> Array:
    """Undo an error in the last bit of the stored type, which the way back from a narrower working type may cost."""
    nearest = round_to_unguarded(x, type_)
    return np.where(np.abs(x - nearest) <= last_bit(x, type_), nearest, x)


def last_bit(x: Array, type_: ElementType) -> Array:
    """Return one ULP of the stored type, where a subnormal of the working type counts as its least normal number."""
    return spacing(np.asarray(np.maximum(np.abs(x), type_.smallest_normal)), type_.stored)


def round_to_scale(values: Array, mode: str, saturate: bool) -> Array:
    """Round to a power of two that float8e8m0 holds. In mode `nearest`, a tie goes to the larger."""
    least, most = FLOAT8_E8M0.lowest, FLOAT8_E8M0.highest
    fraction, exponent = np.frexp(np.clip(values, least, most))
    goes_up = {"up": fraction > 0.5, "nearest": fraction >= 0.75, "down": False}[mode]
    is_lost = np.isnan(values) | (((values < least) | (values > most)) & (not saturate))
    return np.where(is_lost, np.nan, np.ldexp(0.5, exponent + goes_up))


def round_narrow(x: Array, type_: ElementType, saturate: bool) -> Array:
    """Round to a float of 8 bits or fewer, by ONNX's tables. Only one such type has infinities; float4 has no NaN."""
    nearest = round_to(x, type_)
    if saturate or type_.bits < 8:
        return np.asarray(np.clip(nearest, type_.lowest, type_.highest))
    return nearest if type_ is FLOAT8_E5M2 else np.where(np.isinf(nearest), np.nan, nearest)


@np.errstate(all="ignore")
def round_stochastically(x: Array, type_: ElementType, uniform: Array) -> Array:
    """Round up where `uniform`, in [0, 1), is below the share of the gap that `x` has covered, and else down."""
    lower, upper = round_to_unguarded(x, type_, "down"), round_to_unguarded(x, type_, "up")
    gap = spacing(x, type_)
    return np.where(
        uniform < x / gap - np.floor(x / gap), upper, np.where(np.abs(x) >= type_.highest + gap, x * np.inf, lower)
    )


@np.errstate(all="ignore")
def store(x: Array, type_: ElementType) -> Array:
    """Return `x` as an array of the type, rounded once to nearest-even."""
    x = np.asarray(x)
    if type_.is_float and type_.bits < 32 and x.dtype == np.float64:
        x = round_to_unguarded(x, type_)
    return x.astype(type_.dtype, copy=False)


@np.errstate(all="ignore")
def as_float64(x: Array) -> Array:
    return np.array(x, np.float64)


def integers_to_float64(x: Array, mode: str) -> Array:
    """Convert integers to float64. After mode `odd`, a later narrowing gives what it would from the exact value."""
    if x.itemsize < 8:
        return x.astype(np.float64)
    low_bits = x & x.dtype.type(0xFFFFFFFF)
    high, low = (x - low_bits).astype(np.float64), low_bits.astype(np.float64)
    nearest = np.asarray(high + low)
    excess = (high - nearest) + low  # exact, as in Dekker's sum
    lower = np.where(excess < 0, np.nextafter(nearest, -np.inf), nearest)
    upper = np.where(excess > 0, np.nextafter(nearest, np.inf), nearest)
    if mode == "odd":
        return np.where(lower.view(np.int64) & 1, lower, upper)
    return {"nearest-even": nearest, "down": lower, "up": upper, "toward-zero": np.where(x < 0, upper, lower)}[mode]


def lowest_bit(x: Array, is_finite: bool = False) -> Array:
    """Return the largest power of two that divides each finite value; infinity for zero."""
    size = np.abs(x if is_finite else np.where(np.isfinite(x), x, 0.0), dtype=np.float64)
    bits = size.view(np.int64)
    bit = np.asarray(size - (bits & (bits - 1)).view(np.float64))
    if every(fraction := bits & ~_EXPONENT_BITS):
        return bit
    return np.where(fraction, bit, np.where(size, size, np.inf))  # a power of two has no stored bit to clear
