"""Trigonometric, hyperbolic and other functions that have a budget."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops.builder import Tensor
from graphcert.ops.composite import number
from graphcert.ops.families.elementwise import elementwise
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors import functions
from graphcert.tensors.domains import Domain
from graphcert.tensors.functions import Budget
from graphcert.tensors.interval import Interval

_WAVE = Budget(4, floor=4, operand=2)  # reducing the operand multiplies it by a rounded constant
_INVERSE = Budget(8, floor=4, operand=1)  # by way of x * x, a root, and a logarithm or an arctangent
_HYPERBOLIC = Budget(5, floor=4, growth=2)  # two exponentials and their sum
BUDGETS = {
    **dict.fromkeys(("Sin", "Cos"), _WAVE),
    "Tan": Budget(11, floor=4, operand=2),
    **dict.fromkeys(("Asin", "Acos", "Atan", "Asinh", "Acosh", "Atanh"), _INVERSE),
    **dict.fromkeys(("Sinh", "Cosh"), _HYPERBOLIC),
    "Erf": Budget(8, floor=4, wide_floor=16),  # a common formula takes the 16th power of a sum that is near 1
    "Expm1": Budget(5, operand=2),
    "Log1p": Budget(5),
}


def _erf_gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor) -> Sequence[Tensor]:
    return [dy * (-(x * x)).op("Exp") * number(x, 2 / math.sqrt(math.pi))]


def _smooth(name: str, function: Callable[[Array], Array], low: float = -math.inf, high: float = math.inf) -> Operator:
    bound = partial(functions.smooth, function, budget=BUDGETS[name], low=low, high=high)
    record = elementwise(name, function, bound)
    return replace(record, gradient=None, subject=Subject(domain=Domain(low, high, nan_outside=True), floats=True))


def _with_bound(name: str, function: Callable[[Array], Array], bound: Callable[..., Interval]) -> Operator:
    return replace(elementwise(name, function, partial(bound, budget=BUDGETS[name])), gradient=None)


def _hyperbolic(function: Callable[[Array], Array], x: Interval, budget: Budget) -> Interval:
    """Bound Sinh or Cosh. The exponential may overflow a little before half of it does, so that is allowed."""
    y = functions.smooth(function, x, budget, turns=[0])
    lo, hi = np.where(y.lo < x.type.lowest / 2, -np.inf, y.lo), np.where(y.hi > x.type.highest / 2, np.inf, y.hi)
    return Interval.between(x.type, lo, hi, y.nan, y.undefined)


OPERATORS = [
    _with_bound("Sin", np.sin, partial(functions.wave, np.sin)).having(
        gradient=lambda node, dy, y, x: [dy * x.op("Cos")]
    ),
    _with_bound("Cos", np.cos, partial(functions.wave, np.cos)).having(
        gradient=lambda node, dy, y, x: [-dy * x.op("Sin")]
    ),
    _with_bound("Tan", np.tan, functions.tangent),
    _with_bound("Sinh", np.sinh, partial(_hyperbolic, np.sinh)),
    _with_bound("Cosh", np.cosh, partial(_hyperbolic, np.cosh)),
    _smooth("Asin", np.arcsin, -1, 1),
    _smooth("Acos", np.arccos, -1, 1),
    _smooth("Atan", np.arctan),
    _smooth("Asinh", np.arcsinh),
    _smooth("Acosh", np.arccosh, low=1),
    _smooth("Atanh", np.arctanh, -1, 1),
    _smooth("Erf", functions.erf).having(Trait.TAKES_EMPTY, gradient=_erf_gradient),
    _smooth("Expm1", np.expm1),
    _smooth("Log1p", np.log1p, low=-1),
]
