"""Comparisons, logic and selection."""

from collections.abc import Callable

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops.families.elementwise import elementwise
from graphcert.ops.operator import Operator
from graphcert.tensors.arithmetic import equal, less
from graphcert.tensors.interval import Interval, any_undefined, select
from graphcert.tensors.types import BOOL


def _exact(name: str, values: Callable[..., Array], bound: Callable[..., Interval]) -> Operator:
    return elementwise(name, values, bound, rounds=False)


def _connective(name: str, function: Callable[[Array, Array], Array]) -> Operator:
    def bound(a: Interval, b: Interval) -> Interval:
        corners = [function(p, q) for p in (a.lo, a.hi) for q in (b.lo, b.hi)]
        return Interval.between(BOOL, np.all(corners, axis=0), np.any(corners, axis=0), False, any_undefined(a, b))

    return _exact(name, function, bound)


OPERATORS = [
    _exact("Equal", np.equal, equal),
    _exact("Less", np.less, less),
    _exact("LessOrEqual", np.less_equal, lambda a, b: less(a, b, or_equal=True)),
    _exact("Greater", np.greater, lambda a, b: less(b, a)),
    _exact("GreaterOrEqual", np.greater_equal, lambda a, b: less(b, a, or_equal=True)),
    _exact("Not", np.logical_not, lambda a: Interval.between(BOOL, ~a.hi, ~a.lo, False, a.undefined)),
    _connective("And", np.logical_and),
    _connective("Or", np.logical_or),
    elementwise(
        "Where",
        np.where,
        select,
        lambda dy, y, condition, a, b: (None, dy.where(condition), dy.like(0).where(condition, dy)),
        rounds=False,
    ),
]
