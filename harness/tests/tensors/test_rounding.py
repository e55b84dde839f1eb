"""Our rounding and cast bounds against exact rational arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

from graphcert import Numerics
from graphcert.tensors import values
from graphcert.tensors.conversion import convert
from graphcert.tensors.interval import Interval
from graphcert.tensors.types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FLOATS, INT8, INT32, INT64, UINT64


def exactly_rounded(number, type_, to_integer):
    number = Fraction(number)
    exponent = abs(number.numerator).bit_length() - number.denominator.bit_length()
    exponent -= abs(number) < Fraction(2) ** exponent
    gap = max(Fraction(2) ** (exponent + 1 - type_.precision), Fraction(type_.tiny))
    rounded = to_integer(number / gap) * gap
    if abs(rounded) <= type_.highest:
        return float(rounded)
    return math.copysign(math.inf if to_integer is round else type_.highest, number)


@pytest.mark.parametrize("source", [FLOAT32, FLOAT64, INT32, INT64, UINT64], ids=str)
@pytest.mark.parametrize("target", FLOATS, ids=str)
@pytest.mark.parametrize(("mode", "to_integer"), [("nearest-even", round), ("toward-zero", math.trunc)])
def test_a_cast_allows_just_the_correctly_rounded_value(source, target, mode, to_integer):
    pool = values.awkward(np.random.default_rng(0), source, [target])
    pool = pool[np.isfinite(pool)]
    allowed = convert(Interval.point(pool), target, Numerics(cast_rounding=mode)).representable()
    expected = [exactly_rounded(number, target, to_integer) for number in pool.tolist()]
    assert allowed.lo.tolist() == allowed.hi.tolist() == expected


@pytest.mark.parametrize(
    ("number", "target", "declared", "also_allowed"),
    [
        (1 + 2.0**-11 + 2.0**-40, FLOAT16, {"casts_via_float32": True}, 1.0),
        (1 + 2.0**-9, BFLOAT16, {"cast_rounding": "either"}, 1 + 2.0**-7),
        (2.75, INT8, {"float_to_int": "nearest-even"}, 3),
    ],
)
def test_a_declaration_admits_what_is_otherwise_wrong(number, target, declared, also_allowed):
    x, answer = Interval.point(np.array(number)), np.array(also_allowed, target.dtype)
    assert [bool(convert(x, target, Numerics(**given)).contains(answer)) for given in ({}, declared)] == [False, True]
