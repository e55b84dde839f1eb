"""The element types that we can generate and judge."""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import ml_dtypes
import numpy as np
from onnx import TensorProto

from graphcert.interface.arrays import Array, dtype_named
from graphcert.interface.containers import Nesting, nesting_of
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics


@dataclass(frozen=True, eq=False)
class ElementType:
    """A type of element, with its range and precision.

    Those are the ones that it is computed in. Where a device computes in less than it stores, `computed_in` gives a
    type that has the name and `dtype` of the `stored` type, and the range and precision of the `working` one.
    """

    name: str
    code: int  # in TensorProto.DataType
    dtype: np.dtype[Any]
    bits: int
    lowest: Any  # exact: a Python int for integer types
    highest: Any
    precision: int = 0  # significand bits, the hidden one included; 0 unless a float
    smallest_normal: float = 0.0
    nesting: Nesting | None = None  # of a sequence or an optional, which then counts as neither float nor integer
    _parts: "tuple[ElementType, ElementType] | None" = None

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def stored(self) -> "ElementType":
        return self._parts[0] if self._parts else self

    @cached_property
    def working(self) -> "ElementType":
        return self._parts[1] if self._parts else self

    @cached_property
    def is_coarse(self) -> bool:
        """Tell whether the type has no more digits than a 16-bit float."""
        return self.precision <= FLOAT16.precision

    @cached_property
    def is_float(self) -> bool:
        return self.precision > 0

    @cached_property
    def is_integer(self) -> bool:
        return not (self.is_float or self is BOOL or self.nesting)

    @cached_property
    def ends(self) -> tuple[Any, Any]:
        """The least and the greatest value that a bound can have."""
        return (-math.inf, math.inf) if self.is_float else (self.lowest, self.highest)

    @cached_property
    def epsilon(self) -> float:
        """One ULP of 1.0, which bounds the relative error of rounding to either neighbour."""
        return 2.0 ** (1 - self.precision)

    @cached_property
    def least_exponent(self) -> int:
        """The exponent of the smallest normal value, as `frexp` counts."""
        return math.frexp(self.smallest_normal)[1]

    @cached_property
    def tiny(self) -> float:
        """The smallest subnormal."""
        return self.smallest_normal * self.epsilon


def _float(name: str, code: int) -> ElementType:
    dtype = dtype_named(name)
    info = ml_dtypes.finfo(dtype)
    top = float(info.max)
    return ElementType(name, code, dtype, info.bits, -top, top, int(info.nmant) + 1, float(info.smallest_normal))


def _integer(name: str, code: int) -> ElementType:
    dtype = dtype_named(name)
    info = ml_dtypes.iinfo(dtype)
    return ElementType(name, code, dtype, info.bits, int(info.min), int(info.max))


BOOL = ElementType("bool", TensorProto.BOOL, np.dtype(bool), 1, 0, 1)
INT8, UINT8 = _integer("int8", TensorProto.INT8), _integer("uint8", TensorProto.UINT8)
INT16, UINT16 = _integer("int16", TensorProto.INT16), _integer("uint16", TensorProto.UINT16)
INT32, UINT32 = _integer("int32", TensorProto.INT32), _integer("uint32", TensorProto.UINT32)
INT64, UINT64 = _integer("int64", TensorProto.INT64), _integer("uint64", TensorProto.UINT64)
FLOAT16, BFLOAT16 = _float("float16", TensorProto.FLOAT16), _float("bfloat16", TensorProto.BFLOAT16)
FLOAT32, FLOAT64 = _float("float32", TensorProto.FLOAT), _float("float64", TensorProto.DOUBLE)
# Nothing is stored in it, and it has the range of float32.
TF32 = replace(FLOAT32, name="tf32", precision=11, lowest=-(2.0**128 - 2.0**117), highest=2.0**128 - 2.0**117)

INTEGERS = (INT8, UINT8, INT16, UINT16, INT32, UINT32, INT64, UINT64)
FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
TYPES = (BOOL, *INTEGERS, *FLOATS)

# Types that are only stored, converted and moved. Some go by their codes, which an old onnx cannot name.
INT4, UINT4 = _integer("int4", TensorProto.INT4), _integer("uint4", TensorProto.UINT4)
FLOAT4 = _float("float4_e2m1fn", 23)
FLOAT8_E5M2 = _float("float8_e5m2", TensorProto.FLOAT8E5M2)
FLOAT8_E4M3 = _float("float8_e4m3fn", TensorProto.FLOAT8E4M3FN)
FLOAT8S = (
    FLOAT8_E4M3,
    _float("float8_e4m3fnuz", TensorProto.FLOAT8E4M3FNUZ),
    FLOAT8_E5M2,
    _float("float8_e5m2fnuz", TensorProto.FLOAT8E5M2FNUZ),
)
INT2, UINT2 = _integer("int2", 26), _integer("uint2", 25)
FLOAT6S = (_float("float6_e2m3fn", 27), _float("float6_e3m2fn", 28))
NARROW = (INT4, UINT4, FLOAT4, *FLOAT8S, INT2, UINT2, *FLOAT6S)
ALL_TYPES = (*TYPES, *NARROW)
# Only powers of two, for scales. With no zero and no sign it suits few operators, so they are not tried on it in turn.
FLOAT8_E8M0 = ElementType("float8_e8m0fnu", 24, dtype_named("float8_e8m0fnu"), 8, 2.0**-127, 2.0**127, 1, 2.0**-127)
UNTYPED = ElementType("untyped", TensorProto.UNDEFINED, np.dtype(object), 0, 0, 0)  # as a subgraph may leave a value

_BY_CODE = {type_.code: type_ for type_ in (*ALL_TYPES, FLOAT8_E8M0)}
_WORKING = {type_.name: type_ for type_ in (FLOAT32, TF32, FLOAT16, BFLOAT16)}
_BY_DTYPE = {type_.dtype: type_ for type_ in _BY_CODE.values()}


def type_of(array: Array) -> ElementType:
    try:
        return _BY_DTYPE[array.dtype]
    except KeyError:
        if nesting := nesting_of(array):
            return type_nested(nesting)
        raise CannotJudge(f"there is no rule for type {array.dtype}") from None


def type_named(name: str) -> ElementType:
    return _BY_DTYPE[dtype_named(name)]


def type_coded(code: int) -> ElementType:
    if code not in _BY_CODE:
        known = code in TensorProto.DataType.values()
        raise CannotJudge(f"there is no rule for type {TensorProto.DataType.Name(code).lower() if known else code}")
    return _BY_CODE[code]


@cache
def type_nested(nesting: Nesting) -> ElementType:
    if not nesting.kinds:
        return type_coded(nesting.code)
    name = f"{nesting.kinds[0]}({type_nested(nesting.inner)})"
    return ElementType(name, nesting.code, nesting.dtype, 0, 0, 0, nesting=nesting)


def contained(kind: str, inner: ElementType) -> ElementType:
    """Return the type of a sequence or an optional of this one."""
    return type_nested(Nesting((kind, *(inner.nesting.kinds if inner.nesting else ())), inner.code))


@cache
def computed_in(stored: ElementType, working: ElementType) -> ElementType:
    kept = {name: getattr(stored, name) for name in ("name", "code", "dtype", "bits")}
    return stored if working is stored else replace(working, **kept, _parts=(stored, working))


def as_computed(type_: ElementType, numerics: Numerics) -> ElementType:
    """Give a type the range and precision in which the backend declares that it computes it."""
    if type_ is FLOAT32 or (type_ is FLOAT64 and numerics.float64_in == FLOAT32.name):
        return computed_in(type_, _WORKING[numerics.float32_in])
    return type_


def wider(first: ElementType, second: ElementType) -> ElementType:
    return second if second.precision > first.precision else first
