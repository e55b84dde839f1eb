"""Functions that no hardware rounds correctly, each with its error budget.

A budget is in ULP of the result. It may have a floor, which is an absolute error in ULP of 1, and an error in the
operand. Each is the cost of the usual way to compute the function without a correctly rounded library. Budgets in
bfloat16 count in float16's ULP, plus one rounding.

- Exp: 3 + 2 abs(x). A power of two after a rounded product with log2(e); as in TOSA and WebGPU.
- Log: 3, floor 4. Near 1, the result is a difference of rounded terms.
- Sqrt: 4.5. A reciprocal square root at 2 ULP, then a division.
- Tanh: 8, floor 4. A ratio of two polynomials, or 1 minus a term with an exponential.
- Erf: As Tanh, with a floor of 16 in float32 and float64. Abramowitz and Stegun's formula 7.1.28 takes the 16th power
  of a sum near 1, and so of its rounding.
- Sigmoid: 7 + 2 abs(x) below zero and 9 above, floor 4. Exp, a sum and a division, or Tanh shifted.
- Pow, and roots beyond the second: Those of exp(y log x). That is how they are computed.
- Softmax: 9 + 3 (d + log n), and the sum's. Two exponentials and a division. d is the distance to the row's peak, and n
  the row's length. A result that is subnormal in float32 may be 0.
- ReduceLogSumExp, LogSoftmax: 3, floor 7 + 6 log n, and the sum's. The relative error of the sum is the absolute error
  of its logarithm.
- Sin, Cos; Tan: 4; 11. Floor 4, operand 2. A polynomial after subtracting a rounded multiple of pi; for Tan, two of
  them and a division.
- The inverses of those, and of Sinh, Cosh and Tanh: 8, floor 4, operand 1. A square, a root, and an arctangent or a
  logarithm.
- Sinh, Cosh: 5 + 2 abs(x), floor 4. Two exponentials and their sum, which may overflow within a factor 2 of the largest
  value.
- Expm1, Log1p: 5, no floor; for Expm1, operand 2. They exist to be accurate near zero.
- Elu, Celu, Selu: 4, floor 4 times the factor, operand 3. exp(x) - 1, after a division.
- Softplus: 6, floor 8. The floors of Exp and Log.
- Softsign: 4. A sum and a division.
- Gelu, Mish, HardSwish: As in the table of operators. They are x times a factor, whose floor is thus multiplied by x.
  In float64, Gelu and HardSwish may use float32 constants, as ONNX's definitions do.
- Resize: Coordinates: 4 ULP of float32. Weights: floor 4, or 32 if cubic. Scales are float32, and a cubic's terms reach
  8 times its coefficient. At a tie, either neighbour is legal unless the step is a power of two, but see
  `stability.ties`.
- DFT, STFT: 2 log2(n) + 8 ULP of the row's norm times 16, or of its absolute sum if that is less; and sqrt(n) ULP of
  the result. The roundings of an FFT add up like a random walk.
- Det: 2n^2 + 8 ULP of the product of the columns' norms. Hadamard's inequality covers elimination, cofactors and sums
  of logarithms.
- GridSample, and through it RoiAlign and DeformConv: Coordinates: 4 ULP. Weights: as in Resize. A coordinate with few
  bits is exact, so a tie there has one right side.
"""

from collections.abc import Callable

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.tensors.arithmetic import DIVISION_ROUNDINGS, absolute, multiply
from graphcert.tensors.interval import Interval, any_undefined, finite_reach, one_of
from graphcert.tensors.settling import outward_near_zero
from graphcert.tensors.types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, ElementType

EXP_ULPS = 3
LOG_ULPS = 3
_SQRT_ULPS = 4.5  # a reciprocal square root at 2 ULP, then a division
_TANH_ULPS = 8
FLOOR_ULPS = 4  # in ULP of 1.0, for functions that are computed by way of values near 1
OWN_ERROR = 4 * FLOAT64.epsilon  # of NumPy's float64 functions


def unit(type_: ElementType) -> float:
    """Return the ULP in which budgets count.

    Nothing approximates a function in the 8 bits of bfloat16: it is computed in a wider type, and rounded. So bfloat16
    gets the budget of float16, and one rounding of its own.
    """
    return min(type_.epsilon, FLOAT16.epsilon)


def within(
    type_: ElementType, lo: Array, hi: Array, ulps: Array | float, floor: Array | float = 0
) -> tuple[Array, Array]:
    """Return the range from `lo` to `hi`, widened by a relative budget, and by an absolute one in ULP of 1.0."""
    rounding = type_.epsilon * (type_.working is BFLOAT16)
    relative = np.expm1(np.minimum(ulps * unit(type_) + rounding, 700)) + OWN_ERROR
    slack = [np.where(np.isfinite(end), np.abs(end) * relative + floor * unit(type_), 0.0) for end in (lo, hi)]
    low, high = outward_near_zero(lo - slack[0], hi + slack[1], type_)
    low = np.where(low < type_.lowest, -np.inf, np.where(np.isfinite(lo), np.minimum(low, type_.highest), low))
    return low, np.where(high > type_.highest, np.inf, np.where(np.isfinite(hi), np.maximum(high, type_.lowest), high))


def increasing(
    function: Callable[[Array], Array], x: Interval, ulps: Array | float, floor: float = 0, least: float = -np.inf
) -> Interval:
    """Bound an increasing function that has no result below `least`."""
    lo, hi = within(x.type, function(x.lo), function(x.hi), ulps, floor)
    return Interval.between(x.type, np.maximum(lo, least), hi, x.nan, x.undefined)


def exponent_size(x: Interval) -> Array:
    """Return the size of an exponent, as far as it matters: beyond this, the result has left every type's range."""
    return np.asarray(np.minimum(finite_reach(x.lo, x.hi), -2 * np.log(x.type.smallest_normal)))


def _on_nonnegative(result: Callable[[Interval], Interval], x: Interval) -> Interval:
    """Bound a function that is NaN below zero."""
    negative = x.hi < 0
    lo, hi = np.where(negative, np.nan, np.maximum(x.lo, 0.0)), np.where(negative, np.nan, x.hi)
    return result(Interval.between(x.type, lo, hi, x.nan | (x.lo < 0), x.undefined))


def _exponential(x: Array) -> Array:
    # A result that only float64 loses is still finite, and still above zero.
    return np.where(np.isfinite(x), np.clip(np.exp(x), FLOAT64.tiny, FLOAT64.highest), np.exp(x))


def exp(x: Interval) -> Interval:
    return increasing(_exponential, x, EXP_ULPS + 2 * exponent_size(x), least=0)


def log(x: Interval) -> Interval:
    return _on_nonnegative(lambda inside: increasing(np.log, inside, LOG_ULPS, FLOOR_ULPS), x)


def log_after_overflow(x: Interval) -> Interval:
    """Bound the logarithm of a sum that may have overflowed: to infinity or the largest value, and nothing between."""
    lo, hi = (np.minimum(end, x.type.highest) for end in (x.lo, x.hi))
    finite, whole = log(Interval.between(x.type, lo, hi, x.nan, x.undefined)), log(x)
    infinite = np.where(whole.hi == np.inf, np.inf, whole.lo)
    return one_of(finite, Interval.between(x.type, infinite, whole.hi, whole.nan, whole.undefined))


def sqrt(x: Interval) -> Interval:
    return _on_nonnegative(lambda inside: increasing(np.sqrt, inside, _SQRT_ULPS, least=0), x)


def root(x: Interval, degree: int) -> Interval:
    """Bound a root as exp(log(x) / degree), where the degree's reciprocal may be a float32."""
    logarithm = finite_reach(np.log(x.lo), np.log(x.hi))
    ulps = EXP_ULPS + FLOOR_ULPS + logarithm * (LOG_ULPS + 3 + FLOAT32.epsilon / unit(x.type)) / degree
    return _on_nonnegative(lambda inside: increasing(lambda end: end ** (1 / degree), inside, ulps, least=0), x)


def tanh(x: Interval) -> Interval:
    return increasing(np.tanh, x, _TANH_ULPS, FLOOR_ULPS)


def logistic(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, np.ones_like(small)) / (1 + small))


def sigmoid(x: Interval) -> Interval:
    # The exponential's error shrinks with its share of the denominator, which is largest for negative operands.
    ulps = EXP_ULPS + 1 + DIVISION_ROUNDINGS + 2 * np.where(x.lo < 0, exponent_size(x), 1.0)
    return increasing(logistic, x, ulps, FLOOR_ULPS)


def power(x: Interval, y: Interval) -> Interval:
    """Bound a power as exp(y * log|x|) with the budgets of those steps, and the signs and special cases of C's pow."""
    size = exp(multiply(y.settled(), log(absolute(x))).settled())
    whole = (y.lo == y.hi) & (y.lo == np.floor(y.lo))
    even = whole & (np.fmod(y.lo, 2) == 0)
    may_flip, flips = (x.lo < 0) & ~even, (x.hi < 0) & whole & ~even
    lo, hi = np.where(may_flip, -size.hi, size.lo), np.where(flips, -size.lo, size.hi)
    only_nan = (x.hi < 0) & (y.lo == y.hi) & ~whole
    lo, hi = np.where(only_nan, np.nan, lo), np.where(only_nan, np.nan, hi)
    # ONNX does not settle the cases in which C's pow departs from the formula, such as 0^0 and NaN^0.
    not_finite = ~(np.isfinite(x.lo) & np.isfinite(x.hi) & np.isfinite(y.lo) & np.isfinite(y.hi)) | x.nan | y.nan
    undefined = any_undefined(x, y) | not_finite | (x.spans_zero & (y.lo <= 0))
    return Interval.between(x.type, lo, hi, (x.lo < 0) & ~whole, undefined)
