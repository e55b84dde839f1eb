"""Exact arithmetic on integer intervals. ONNX leaves overflow and division by zero undefined."""

from collections.abc import Callable
from functools import reduce
from itertools import product

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.tensors.interval import Interval, any_undefined, undefined_at
from graphcert.tensors.masks import some
from graphcert.tensors.types import INT64, ElementType


def unbounded(values: Array) -> Array:
    """Return the same integers in a dtype in which a product of two cannot overflow."""
    small = values.size == 0 or max(-int(values.min()), int(values.max())) <= 2**31
    return values.astype(np.int64 if small else object)


def matmul(a: Array, b: Array) -> Array:
    """Multiply matrices. Large integer ones use float64 if their sums fit it, which is exact and fifty times faster."""
    if a.dtype.kind == "i" and a.size * b.size > 2**24:
        left, right = a.astype(np.float64), b.astype(np.float64)
        if np.abs(left).max() * np.abs(right).max() * a.shape[-1] < 2**53:
            return np.asarray(left @ right).astype(np.int64).astype(a.dtype)
    return np.asarray(a @ b)


def fitted(type_: ElementType, lo: Array, hi: Array, undefined: Array) -> Interval:
    lo, hi = np.asarray(lo), np.asarray(hi)
    highest = type_.highest if hi.dtype == object else min(type_.highest, INT64.highest)
    overflows = np.asarray((lo < type_.lowest) | (hi > highest), bool)
    return Interval.between(type_, lo, hi, False, undefined | overflows)


def corners(operation: Callable[..., Array], *operands: Interval) -> Interval:
    """Bound an operation that takes its extremes at the ends of its operands."""
    ends = [[_at_least_1d(end, x.undefined) for end in ((x.lo,) if x.lo is x.hi else (x.lo, x.hi))] for x in operands]
    results = [operation(*corner) for corner in product(*ends)]
    lo, hi = reduce(np.minimum, results), reduce(np.maximum, results)
    undefined = any_undefined(*operands)
    return fitted(operands[0].type, lo.reshape(undefined.shape), hi.reshape(undefined.shape), undefined)


def _at_least_1d(values: Array, undefined: Array) -> Array:
    values = np.where(undefined, np.ones((), values.dtype), values) if some(undefined) else values
    # On arrays of rank 0, NumPy would hand back Python integers and then try to fit them into 64 bits.
    return np.atleast_1d(unbounded(values))


def truncated_quotient(a: Array, b: Array) -> Array:
    divisor = np.where(b == 0, np.ones_like(b), b)
    floor = a // divisor
    return np.asarray(floor + ((floor < 0) & (floor * divisor != a)).astype(a.dtype))


def divide(a: Interval, b: Interval) -> Interval:
    quotient = corners(truncated_quotient, a, b)
    return undefined_at(quotient, b.spans_zero)


def absolute(a: Interval) -> Interval:
    ends = corners(np.abs, a)
    lo = np.where(a.spans_zero, np.zeros_like(ends.lo), ends.lo)
    return Interval.between(a.type, lo, ends.hi, False, ends.undefined)
