"""Elementwise arithmetic and functions."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import permutations
from typing import TYPE_CHECKING, Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.description import Numerics
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator, no_gradient
from graphcert.tensors import arithmetic, budgets, integers
from graphcert.tensors.conversion import convert
from graphcert.tensors.interval import Interval, any_undefined

if TYPE_CHECKING:
    from graphcert.ops.builder import Tensor


def elementwise(
    name: str,
    values: Callable[..., Array],
    bound: Callable[..., Interval],
    gradient: Callable[..., Any] | None = None,
    rounds: bool = True,
) -> Operator:
    """An operator with no attributes. `gradient` takes (dy, y, *inputs); without one, the result is a step function."""
    return Operator(
        name,
        lambda node, *inputs: values(*inputs),
        bound=lambda node, numerics, *inputs: bound(*inputs),
        gradient=no_gradient if gradient is None else lambda node, *tensors: gradient(*tensors),
        rounds=rounds,
    )


def _divide(a: Array, b: Array) -> Array:
    return np.asarray(a / b) if a.dtype.kind == "f" else integers.truncated_quotient(a, b)


def _relu_bound(x: Interval) -> Interval:
    return arithmetic.extreme(np.maximum, x, Interval.constant(0, x.type))


def _sign_bound(x: Interval) -> Interval:
    return Interval.between(x.type, np.sign(x.lo), np.sign(x.hi), False, x.undefined | x.nan)


def _extreme(name: str, pick: Callable[[Array, Array], Array], beats: str) -> Operator:
    def gradient(dy: "Tensor", y: "Tensor", *inputs: "Tensor") -> Sequence["Tensor"]:
        """At a tie, the first operand takes it all. Comparing with `y` instead would leave all bounds open."""
        shares = [dy] * len(inputs)
        for (i, x), (j, rival) in permutations(enumerate(inputs), 2):
            shares[i] = shares[i].where(x.op(beats if j < i else f"{beats}OrEqual", rival))
        return shares

    def bound(*inputs: Interval) -> Interval:
        return reduce(partial(arithmetic.extreme, pick), inputs)

    return elementwise(name, lambda *inputs: reduce(pick, inputs), bound, gradient, rounds=False)


def _power_values(node: Node, x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return np.asarray(np.power(x.astype(np.float64), y.astype(np.float64)))
    return np.asarray(np.power(x.astype(np.int64), np.clip(y, 0, 64).astype(np.int64)))


def _power_bound(node: Node, numerics: Numerics, x: Interval, y: Interval) -> Interval:
    if x.type.is_float:
        return budgets.power(x, convert(y, x.type, Numerics(cast_rounding="either")))
    # ONNX gives an integer base no meaning under a negative or fractional exponent.
    known = x.is_point & y.is_point & (y.lo >= 0) & (y.lo <= 64) & (y.lo == np.floor(y.lo))
    exact = np.atleast_1d(x.lo).astype(object) ** np.atleast_1d(np.where(known, y.lo, 0).astype(int)).astype(object)
    exact = exact.reshape(known.shape)
    return integers.fitted(x.type, exact, exact, any_undefined(x, y) | ~known)


def _power_gradient(node: Node, dy: "Tensor", y: "Tensor", base: "Tensor", exponent: "Tensor") -> Sequence["Tensor"]:
    power = exponent.cast(base.type)
    return dy * power * base.op("Pow", power - 1), (dy * y * base.op("Log")).cast(exponent.type)


OPERATORS = [
    elementwise("Add", np.add, arithmetic.add, lambda dy, y, a, b: (dy, dy)),
    elementwise("Sub", np.subtract, arithmetic.subtract, lambda dy, y, a, b: (dy, -dy)),
    elementwise("Mul", np.multiply, arithmetic.multiply, lambda dy, y, a, b: (dy * b, dy * a)),
    elementwise("Div", _divide, arithmetic.divide, lambda dy, y, a, b: (dy / b, -(dy * y) / b)),
    elementwise("Neg", np.negative, arithmetic.negate, lambda dy, y, x: [-dy], rounds=False),
    elementwise("Abs", np.abs, arithmetic.absolute, lambda dy, y, x: [dy * x.op("Sign")], rounds=False),
    elementwise("Sign", np.sign, _sign_bound, rounds=False),
    elementwise("Floor", np.floor, partial(arithmetic.stepwise, np.floor), rounds=False),
    elementwise(
        "Relu",
        lambda x: np.maximum(x, np.zeros_like(x)),
        _relu_bound,
        lambda dy, y, x: [dy.where(x.op("Greater", 0))],
        rounds=False,
    ),
    _extreme("Max", np.maximum, "Greater"),
    _extreme("Min", np.minimum, "Less"),
    elementwise("Sqrt", np.sqrt, budgets.sqrt, lambda dy, y, x: [dy / (y + y)]),
    elementwise("Exp", np.exp, budgets.exp, lambda dy, y, x: [dy * y]),
    elementwise("Log", np.log, budgets.log, lambda dy, y, x: [dy / x]),
    elementwise("Tanh", np.tanh, budgets.tanh, lambda dy, y, x: [dy * (1 - y * y)]),
    elementwise("Sigmoid", budgets.logistic, budgets.sigmoid, lambda dy, y, x: [dy * y * (1 - y)]),
    Operator("Pow", _power_values, bound=_power_bound, gradient=_power_gradient, rounds=True),
]
