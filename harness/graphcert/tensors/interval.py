"""The set of acceptable values for each element of a tensor."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from typing import Self, TypeAlias

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.containers import items
from graphcert.interface.errors import CannotJudge
from graphcert.tensors.masks import every, some
from graphcert.tensors.rounding import as_float64, lowest_bit, round_to, without_last_bit
from graphcert.tensors.types import FLOAT64, ElementType, type_of

Mask: TypeAlias = Array | np.bool_ | bool


@dataclass(slots=True)
class Expression:
    """A float tensor seen as a sum of products, which a compiler may regroup across nodes.

    `lo` and `hi` enclose its value in exact arithmetic. `magnitude` is the same expression on absolute values, and
    `quantum` a power of two that divides every term, or 0 if none is known. However it is grouped, no term passes
    through more than `depth` roundings before it is summed with at most `terms - 1` others.
    """

    lo: Array
    hi: Array
    magnitude: Array
    quantum: Array
    depth: float = 0
    terms: float = 1

    @property
    def roundings(self) -> float:
        return self.depth + self.terms - 1

    @property
    def is_zero(self) -> Array:
        """The mask of the elements whose every term is exactly 0."""
        return np.asarray(np.isinf(self.quantum) & (self.magnitude == 0))


@dataclass(eq=False)  # never changed, but a frozen one takes five times as long to make
class Interval:
    """The acceptable values of a tensor.

    Each element may be anything from `lo` to `hi`, or NaN where `nan` is set.

    Floats are bounded in float64, at values that the type need not hold, since extra precision is legal. A NaN in
    `lo` and `hi` means that only NaN will do. Integers and booleans are bounded exactly, in their own dtype.
    Where ONNX gives no meaning, `undefined` is set and the element is not judged.

    Where not every value between the ends will do, an element must also be within one of the `options`, and be one that
    the node `admits`. Later nodes build on the ends alone.

    The `type` has the precision that is computed in. An operand that was rounded to it keeps its value `as_given`.
    A tensor `is_declared_coarse` from a quantisation or a function on which a declaration allows a coarse error.
    Where a node may round an operand coarsely, `deviation` estimates the standard deviation of its error.

    For a sequence or an optional, `lo` and `hi` both hold the intervals of its `items`.
    """

    type: ElementType
    lo: Array
    hi: Array
    nan: Array
    undefined: Array
    expression: Expression | None = None
    options: "Sequence[Interval]" = ()
    admits: Callable[[Array], Array] | None = None
    as_given: Array | None = None
    is_declared_coarse: bool = False
    deviation: Array | None = None
    # What has been worked out from the bounds, and is asked for again and again. A changed copy starts without.
    operand: Expression | None = field(default=None, init=False, repr=False)
    counts: tuple[int, int, int] | None = field(default=None, init=False, repr=False)

    @classmethod
    def point(cls, array: Array) -> Self:
        type_ = type_of(array)
        if type_.nesting:
            return cls.holding(type_, [cls.point(each) for each in items(array)])
        values = as_float64(array) if type_.is_float else array
        if type_.is_float and every(np.isfinite(values)):
            return cls.ordinary(type_, values, values)
        never = np.zeros(array.shape, bool)
        return cls(type_, values, values, np.asarray(np.isnan(values)) if type_.is_float else never, never)

    @classmethod
    def ordinary(cls, type_: ElementType, lo: Array, hi: Array, expression: Expression | None = None) -> Self:
        """Make an interval of floats between finite ends of one shape.

        Most intervals are so, and arithmetic on them can skip the special cases.
        """
        never = np.zeros(lo.shape, bool)
        if not lo.ndim:  # NumPy's arithmetic makes scalars of those
            lo, hi = np.asarray(lo), np.asarray(hi)
        bounds = cls(type_, lo, hi, never, never, expression)
        bounds.is_ordinary = True
        return bounds

    @classmethod
    def holding(cls, type_: ElementType, contents: "Sequence[Interval]") -> Self:
        held, undefined = np.fromiter(contents, object), np.array([some(each.undefined) for each in contents], bool)
        return cls(type_, held, held, np.zeros(held.shape, bool), undefined)

    @property
    def items(self) -> "list[Interval]":
        return list(self.lo)

    def example(self) -> Array:
        """Return a value of this type and shape."""
        if self.type.nesting:
            return self.type.nesting.holding(each.example() for each in self.items)
        return (self.lo if self.as_given is None or self.type.is_float else self.as_given).astype(self.type.dtype)

    @classmethod
    def between(cls, type_: ElementType, lo: Array, hi: Array, nan: Mask = False, undefined: Mask = False) -> Self:
        """Return an interval from parts that broadcast. Undefined elements are opened to the type's whole range."""
        dtype = FLOAT64.dtype if type_.is_float else type_.dtype
        lo, hi, nan, undefined = in_one_shape(lo, hi, nan, undefined)
        if some(undefined):
            inside = (np.where(undefined, np.zeros((), end.dtype), end).astype(dtype) for end in (lo, hi))
            lo, hi = (
                np.where(undefined, np.array(far, dtype), end) for far, end in zip(type_.ends, inside, strict=True)
            )
            nan = nan | undefined
        nan = np.asarray(nan | np.isnan(lo)) if type_.is_float else np.zeros(lo.shape, bool)
        return cls(type_, lo.astype(dtype, copy=False), hi.astype(dtype, copy=False), nan, undefined)

    @classmethod
    @lru_cache(256)
    def constant(cls, value: float, type_: ElementType) -> Self:
        """Bound a number that an implementation holds in the type, rounded either way."""
        if not type_.is_float:
            return cls.point(np.array(value, type_.dtype))
        exact = np.array(value, np.float64)
        lo, hi = round_to(exact, type_, "down"), round_to(exact, type_, "up")
        return cls.between(type_, lo, lo if lo == hi else hi)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lo.shape

    @property
    def only_nan(self) -> Array:
        return np.asarray(np.isnan(self.lo)) if self.type.is_float else self.nan

    @property
    def is_point(self) -> Array:
        single = self.lo == self.hi
        return np.asarray((single & ~self.nan) | self.only_nan if some(self.nan) else single)

    @cached_property
    @np.errstate(all="ignore")
    def is_ordinary(self) -> bool:
        """A flag that is set if every element is surely a finite number."""
        return every(np.isfinite(self.hi - self.lo)) and not some(self.nan | self.undefined)

    @property
    def spans_zero(self) -> Array:
        return np.asarray((self.lo <= 0) & (self.hi >= 0))

    @property
    def reaches_infinity(self) -> Array:
        return np.asarray(np.isinf(self.lo) | np.isinf(self.hi))

    def value(self) -> Array:
        """Return the one array that this interval allows, for operands such as shapes and axes."""
        if self.as_given is not None and not self.type.is_float:  # such as the end of a Slice, beyond 32 bits
            return self.as_given
        if (self.lo is not self.hi or some(self.nan)) and not every(self.is_point):
            raise CannotJudge("a shape, axis, index or condition depends on rounding")
        return self.lo.astype(self.type.dtype)

    def setting(self) -> Array:
        """Return the `value` of an operand that a compiler reads on the host, such as a scale of Resize."""
        return self.value() if self.as_given is None else self.as_given.astype(self.type.dtype)

    def as_expression(self) -> Expression:
        if (known := self.expression or self.operand) is None:
            known = self.operand = self._as_operand()
        return known

    def _as_operand(self) -> Expression:
        lo, hi, is_ordinary = self.lo, self.hi, self.is_ordinary
        if is_ordinary and lo is hi:
            return Expression(lo, hi, np.asarray(np.abs(lo)), lowest_bit(lo, is_finite=True))
        magnitude = np.asarray(np.maximum(np.abs(lo), np.abs(hi))) if is_ordinary else finite_reach(lo, hi)
        single = lo == hi
        quantum = np.where(single, lowest_bit(lo, is_ordinary), 0.0) if some(single) else np.zeros(lo.shape)
        return Expression(lo, hi, magnitude, quantum)

    def settled(self) -> Self:
        """Return the same bounds, as an operand that no compiler regroups with what made it."""
        if self.expression and self.is_ordinary and not (self.options or self.admits):
            return self.ordinary(self.type, self.lo, self.hi)
        return replace(self, expression=None) if self.expression else self

    def representable(self) -> "Interval":
        """Tighten the bounds to the values that the tensor can be stored with."""
        if not self.type.is_float:
            return self
        lo, hi = round_to(self.lo, self.type.stored, "up"), round_to(self.hi, self.type.stored, "down")
        return Interval(self.type, lo, hi, self.nan, self.undefined)

    def contains(self, array: Array) -> Array:
        values = as_float64(array) if self.type.is_float else array
        inside = (self.lo <= values) & (values <= self.hi)
        if self.type is not self.type.stored and (self.admits or not every(inside)):
            is_right = inside & self.admits(values) if self.admits else inside
            values = np.where(is_right, values, without_last_bit(values, self.type))
            array, inside = values.astype(array.dtype), (self.lo <= values) & (values <= self.hi)
        if self.options:
            inside = inside & reduce(np.logical_or, (option.contains(array) for option in self.options))
        if self.admits:
            inside = inside & self.admits(values)
        if not every(inside):
            inside = inside | self.undefined | (self.type.is_float and self.nan & np.isnan(values))
        return np.asarray(inside)


def in_one_shape(*parts: Mask) -> list[Array]:
    """Broadcast the parts to one shape. `np.broadcast_arrays` costs more than the arithmetic on small tensors."""
    shapes = {getattr(part, "shape", ()) for part in parts if part is not False}
    shape = shapes.pop() if len(shapes) == 1 else np.broadcast(*parts).shape
    return [part if type(part) is np.ndarray and part.shape == shape else _filled(shape, part) for part in parts]


def _filled(shape: tuple[int, ...], part: Mask) -> Array:
    return np.zeros(shape, bool) if part is False else np.full(shape, part)


def finite_reach(lo: Array, hi: Array) -> Array:
    """Return the size of the larger end, leaving out ends that are not finite."""
    low, high = np.abs(lo), np.abs(hi)
    reach = np.asarray(np.maximum(low, high))
    if every(np.isfinite(reach)):
        return reach
    return np.asarray(np.maximum(np.where(np.isfinite(low), low, 0.0), np.where(np.isfinite(high), high, 0.0)))


def with_ends(x: Interval, type_: ElementType, lo: Array, hi: Array) -> Interval:
    """Make an interval of floats between new ends, which is NaN or undefined where `x` is."""
    if x.type.is_float and x.is_ordinary and every(np.isfinite(hi - lo)):
        return Interval.ordinary(type_, lo, hi)
    return Interval.between(type_, lo, hi, x.nan, x.undefined)


def hull(first: Interval, second: Interval) -> Interval:
    lo, hi = np.fmin(first.lo, second.lo), np.fmax(first.hi, second.hi)
    return Interval.between(first.type, lo, hi, first.nan | second.nan, first.undefined | second.undefined)


def one_of(*options: Interval) -> Interval:
    """Allow for each element what any of the options allows, and nothing in between."""
    if len(options) == 1:
        return options[0]
    flat = (each.settled() for option in options for each in option.options or [option])
    return replace(reduce(hull, options), options=list(flat))


def restricted(x: Interval, admits: Callable[[Array], Array]) -> Interval:
    return x if every(x.is_point) else replace(x, admits=admits)


def whole_numbers(x: Interval) -> Interval:
    return restricted(x, lambda values: np.asarray(values == np.floor(values))) if x.type.is_float else x


def any_undefined(*operands: Interval) -> Array:
    return np.asarray(reduce(np.logical_or, [operand.undefined for operand in operands]))


def opened(x: Interval, where: Array) -> Interval:
    """Allow any value at all in these places: they are defined, but we cannot bound them."""
    if not some(where):
        return x
    ends = zip(x.type.ends, (x.lo, x.hi), strict=True)
    lo, hi = (np.where(where, np.array(far, end.dtype), end) for far, end in ends)
    return Interval.between(x.type, lo, hi, x.nan | where, x.undefined)


def undefined_at(x: Interval, where: Array) -> Interval:
    return Interval.between(x.type, x.lo, x.hi, x.nan, x.undefined | where) if some(where) else x


def rearranged(move: Callable[..., Array], *operands: Interval) -> Interval:
    """Return the result of a function that only moves, copies or drops the elements of its operands."""

    def moved(parts: Sequence[Interval | Expression], name: str) -> Array:
        return np.asarray(move(*[getattr(part, name) for part in parts]))

    def ends(parts: Sequence[Interval | Expression]) -> tuple[Array, Array]:
        lo = moved(parts, "lo")
        return lo, lo if all(part.lo is part.hi for part in parts) else moved(parts, "hi")

    type_, expression = operands[0].type, None
    if any(operand.expression for operand in operands):
        parts = [operand.as_expression() for operand in operands]
        depth, terms = max(part.depth for part in parts), max(part.terms for part in parts)
        expression = Expression(*ends(parts), moved(parts, "magnitude"), moved(parts, "quantum"), depth, terms)
    if type_.is_float and all(operand.is_ordinary for operand in operands):
        return Interval.ordinary(type_, *ends(operands), expression)
    return Interval(type_, *ends(operands), moved(operands, "nan"), moved(operands, "undefined"), expression)


def select(condition: Interval, if_true: Interval, if_false: Interval) -> Interval:
    """Bound a choice between two operands, by a condition that may itself be uncertain."""

    def by(chosen: Array, first: Interval, second: Interval) -> Interval:
        return rearranged(lambda a, b: np.asarray(np.where(chosen, a, b)), first, second)

    if every(condition.is_point):
        return by(condition.lo, if_true, if_false)
    surely, possibly = (by(chosen, if_true.settled(), if_false.settled()) for chosen in (condition.lo, condition.hi))
    return undefined_at(one_of(surely, possibly), condition.undefined)
