"""The set of acceptable values for each element of a tensor."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self, TypeAlias

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.tensors.rounding import as_float64, lowest_bit, round_to
from graphcert.tensors.types import ElementType, type_of

Mask: TypeAlias = Array | np.bool_ | bool


@dataclass(frozen=True)
class Expression:
    """A float tensor seen as a sum of products, which a compiler may regroup across nodes.

    `lo` and `hi` enclose its value in exact arithmetic. `magnitude` is the same expression on absolute values, and
    `grain` a power of two that divides every term, or 0 if none is known. However it is grouped, no term passes
    through more than `depth` roundings before it is summed with at most `terms - 1` others.
    """

    lo: Array
    hi: Array
    magnitude: Array
    grain: Array
    depth: float = 0
    terms: float = 1

    @property
    def roundings(self) -> float:
        return self.depth + self.terms - 1


@dataclass(frozen=True)
class Interval:
    """Each element may be anything from `lo` to `hi`, or NaN where `nan` is set.

    Floats are bounded in float64, at values that the type need not hold, since extra precision is legal. A NaN in
    `lo` and `hi` means that only NaN will do. Integers and booleans are bounded exactly, in their own dtype.
    Where ONNX gives no meaning, `undefined` is set and the element is not judged.
    """

    type: ElementType
    lo: Array
    hi: Array
    nan: Array
    undefined: Array
    expression: Expression | None = None

    @classmethod
    def point(cls, array: Array) -> Self:
        type_ = type_of(array)
        values = as_float64(array) if type_.is_float else array
        never = np.zeros(array.shape, bool)
        return cls(type_, values, values, np.asarray(np.isnan(values)) if type_.is_float else never, never)

    @classmethod
    def between(cls, type_: ElementType, lo: Array, hi: Array, nan: Mask = False, undefined: Mask = False) -> Self:
        """An interval from parts that broadcast. Undefined elements are opened to the type's whole range."""
        dtype = np.dtype(np.float64) if type_.is_float else type_.dtype
        lo, hi, nan, undefined = in_one_shape(lo, hi, nan, undefined)
        if undefined.any():
            ends = (-np.inf, np.inf) if type_.is_float else (type_.lowest, type_.highest)
            inside = (np.where(undefined, np.zeros((), end.dtype), end).astype(dtype) for end in (lo, hi))
            lo, hi = (np.where(undefined, np.array(far, dtype), end) for far, end in zip(ends, inside, strict=True))
        nan = np.asarray(nan | undefined | np.isnan(lo)) if type_.is_float else np.zeros(lo.shape, bool)
        return cls(type_, lo.astype(dtype, copy=False), hi.astype(dtype, copy=False), nan, undefined)

    @classmethod
    def constant(cls, value: float, type_: ElementType) -> Self:
        """A number that an implementation holds in the type, rounded either way."""
        if not type_.is_float:
            return cls.point(np.array(value, type_.dtype))
        exact = np.array(value, np.float64)
        return cls.between(type_, round_to(exact, type_, "down"), round_to(exact, type_, "up"))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lo.shape

    @property
    def only_nan(self) -> Array:
        return np.asarray(np.isnan(self.lo)) if self.type.is_float else self.nan

    @property
    def is_point(self) -> Array:
        return np.asarray(((self.lo == self.hi) & ~self.nan) | self.only_nan)

    @cached_property
    def is_ordinary(self) -> bool:
        """Whether every element is surely a finite number."""
        return bool(np.isfinite(self.hi - self.lo).all() and not self.nan.any())

    def value(self) -> Array:
        """The one array that this interval allows, for operands such as shapes and axes."""
        if not self.is_point.all():
            raise CannotJudge("a shape, axis or index depends on rounding")
        return self.lo.astype(self.type.dtype)

    def as_expression(self) -> Expression:
        return self.expression or self._as_operand

    @cached_property
    def _as_operand(self) -> Expression:
        magnitude, single = finite_reach(self.lo, self.hi), self.lo == self.hi
        grain = np.where(single, lowest_bit(self.lo), 0.0) if single.any() else np.zeros(self.shape)
        return Expression(self.lo, self.hi, magnitude, grain)

    def settled(self) -> Self:
        """The same bounds, as an operand that no compiler regroups with what made it."""
        return replace(self, expression=None) if self.expression else self

    def representable(self) -> "Interval":
        """Only the values that the type can hold."""
        if not self.type.is_float:
            return self
        lo, hi = round_to(self.lo, self.type, "up"), round_to(self.hi, self.type, "down")
        return Interval(self.type, lo, hi, self.nan, self.undefined)

    def contains(self, array: Array) -> Array:
        values = as_float64(array) if self.type.is_float else array
        inside = ((self.lo <= values) & (values <= self.hi)) | self.undefined
        return np.asarray(inside | (self.nan & np.isnan(values)) if self.type.is_float else inside)


def in_one_shape(*parts: Mask) -> list[Array]:
    """Like `np.broadcast_arrays`, which costs more than the arithmetic on small tensors."""
    shape = np.broadcast(*parts).shape
    return [part if type(part) is np.ndarray and part.shape == shape else np.full(shape, part) for part in parts]


def finite_reach(lo: Array, hi: Array) -> Array:
    """The size of the larger end, leaving out ends that are not finite."""
    low, high = np.abs(lo), np.abs(hi)
    reach = np.asarray(np.maximum(low, high))
    if reach.max(initial=0.0) < np.inf:
        return reach
    return np.asarray(np.maximum(np.where(np.isfinite(low), low, 0.0), np.where(np.isfinite(high), high, 0.0)))


def hull(first: Interval, second: Interval) -> Interval:
    lo, hi = np.fmin(first.lo, second.lo), np.fmax(first.hi, second.hi)
    return Interval.between(first.type, lo, hi, first.nan | second.nan, first.undefined | second.undefined)


def any_undefined(*operands: Interval) -> Array:
    return np.asarray(reduce(np.logical_or, (operand.undefined for operand in operands)))


def opened(x: Interval, where: Array) -> Interval:
    """With any value at all allowed in these places: they are defined, but we cannot bound them."""
    if not where.any():
        return x
    ends = (-np.inf, np.inf) if x.type.is_float else (x.type.lowest, x.type.highest)
    lo, hi = (np.where(where, np.array(far, end.dtype), end) for far, end in zip(ends, (x.lo, x.hi), strict=True))
    return Interval.between(x.type, lo, hi, x.nan | where, x.undefined)


def undefined_at(x: Interval, where: Array) -> Interval:
    return Interval.between(x.type, x.lo, x.hi, x.nan, x.undefined | where) if where.any() else x


def rearranged(move: Callable[..., Array], *operands: Interval) -> Interval:
    """The result of a function that only moves, copies or drops the elements of its operands."""

    def moved(parts: list[Interval] | list[Expression], field: str) -> Array:
        return np.asarray(move(*(getattr(part, field) for part in parts)))

    expression = None
    if any(operand.expression for operand in operands):
        parts = [operand.as_expression() for operand in operands]
        lo, hi, magnitude, grain = (moved(parts, field) for field in ("lo", "hi", "magnitude", "grain"))
        expression = Expression(lo, hi, magnitude, grain, max(p.depth for p in parts), max(p.terms for p in parts))
    lo, hi, nan, undefined = (moved(list(operands), field) for field in ("lo", "hi", "nan", "undefined"))
    return Interval(operands[0].type, lo, hi, nan, undefined, expression)


def select(condition: Interval, if_true: Interval, if_false: Interval) -> Interval:
    """Either operand, by a condition that may itself be open."""

    def by(chosen: Array, first: Interval, second: Interval) -> Interval:
        return rearranged(lambda a, b: np.asarray(np.where(chosen, a, b)), first, second)

    if condition.is_point.all():
        return by(condition.lo, if_true, if_false)
    surely, possibly = (by(chosen, if_true.settled(), if_false.settled()) for chosen in (condition.lo, condition.hi))
    either = hull(surely, possibly)
    return Interval.between(either.type, either.lo, either.hi, either.nan, either.undefined | condition.undefined)
