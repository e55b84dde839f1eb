"""Elementwise arithmetic and functions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import permutations
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.ops import exactness
from graphcert.ops.builder import Tensor
from graphcert.ops.composite import composite
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator, no_gradient
from graphcert.ops.site import Site, unary
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors import arithmetic, budgets, integers
from graphcert.tensors.conversion import converted_either_way
from graphcert.tensors.domains import ADDENDS, ANY, FACTORS, NONZERO, NUMBERS, POSITIVE, Domain, Style
from graphcert.tensors.interval import Interval, any_undefined, whole_numbers
from graphcert.tensors.types import type_of


def elementwise(
    name: str,
    values: Callable[..., Array],
    bound: Callable[..., Interval],
    gradient: Callable[..., Any] | None = None,
    rounds: bool = True,
    draw: Callable[[Site], list[Tensor] | None] = unary,
    domain: Domain = ANY,
    traits: Trait = Trait.ELEMENTWISE,
) -> Operator:
    """Make the record of an operator with no attributes.

    `gradient` takes (dy, y, *inputs); without one, the result is a step function.
    """
    return Operator(
        name,
        lambda node, *inputs: values(*inputs),
        bound=lambda node, numerics, *inputs: bound(*inputs),
        gradient=no_gradient if gradient is None else lambda node, *tensors: gradient(*tensors),
        draw=draw,
        subject=Subject(domain=domain),
        rounds=rounds,
        traits=traits,
    )


def binary(domain: Domain = ANY) -> Callable[[Site], list[Tensor]]:
    """Make a draw that adds a second operand, which broadcasts with the subject and may come first."""

    def draw(site: Site) -> list[Tensor]:
        operands = [site.x, site.like(site.compatible(site.x.shape), domain)]
        return site.node(*site.draw.shuffled(operands))

    return draw


def variadic(domain: Domain) -> Callable[[Site], list[Tensor]]:
    def draw(site: Site) -> list[Tensor]:
        operands, shape = [site.x], site.x.shape
        for _ in range(site.draw.choice((1, 1, 2, 3, 0))):
            operands.append(site.like(site.compatible(shape), domain))
            shape = np.broadcast_shapes(shape, operands[-1].shape)
        return site.node(*site.draw.shuffled(operands))

    return draw


def _draw_difference(site: Site) -> list[Tensor]:
    if site.x.type.lowest < 0:
        return binary(ADDENDS)(site)
    # No unsigned difference may be negative.
    other = site.like(site.compatible(site.x.shape), ADDENDS)
    if (other.example >= site.x.example).all():
        return site.node(other, site.x)
    return site.node(site.x, site.given(np.asarray(np.minimum(other.example, site.certain_values()))))


def draw_quotient(site: Site, **attributes: Any) -> list[Tensor]:
    """Draw a division. Avoid integer division by zero, or of the lowest value by -1: it crashes most compilers."""
    x, shape = site.x, site.compatible(site.x.shape)
    divisors = ANY if x.type.is_float and site.style is Style.SPECIAL else NONZERO
    if divisors.holds(x.example) and site.draw.boolean(0.25):
        a, b = site.like(shape, ADDENDS), x
    else:
        a, b = x, site.like(shape, divisors)
    if x.type.is_integer and x.type.lowest and (a.example == x.type.lowest).any() and (b.example == -1).any():
        a, b = x, site.like(shape, Domain(low=1))
    return site.node(a, b, **attributes)


def _divide(a: Array, b: Array) -> Array:
    return np.asarray(a / b) if a.dtype.kind == "f" else integers.truncated_quotient(a, b)


def can_divide(node: Node, a: Array, b: Array) -> bool:
    """Tell whether no integer divisor is zero, even for an empty dividend: a compiler may refuse that on sight."""
    return type_of(a).is_float or bool(b.all())


def _relu_bound(x: Interval) -> Interval:
    return arithmetic.extreme(np.maximum, x, Interval.constant(0, x.type))


def _sign_bound(x: Interval) -> Interval:
    return whole_numbers(Interval.between(x.type, np.sign(x.lo), np.sign(x.hi), False, x.undefined | x.nan))


def _extreme(name: str, pick: Callable[[Array, Array], Array], beats: str) -> Operator:
    def gradient(dy: Tensor, y: Tensor, *inputs: Tensor) -> Sequence[Tensor]:
        """Pass `dy` to the winning operand, the first at a tie. Comparing with `y` would leave all bounds open."""
        shares = [dy] * len(inputs)
        for (i, x), (j, rival) in permutations(enumerate(inputs), 2):
            shares[i] = shares[i].where(x.op(beats if j < i else f"{beats}OrEqual", rival))
        return shares

    def bound(*inputs: Interval) -> Interval:
        return reduce(partial(arithmetic.extreme, pick), inputs)

    return elementwise(
        name, lambda *inputs: reduce(pick, inputs), bound, gradient, False, variadic(NUMBERS), NUMBERS
    ).having(Trait.BROADCASTS, exact=exactness.determined)


def _power_values(node: Node, x: Array, y: Array) -> Array:
    if x.dtype.kind == "f":
        return np.asarray(np.power(x.astype(np.float64), y.astype(np.float64)))
    return np.asarray(np.power(x.astype(np.int64), np.clip(y, 0, 64).astype(np.int64)))


def _power_bound(node: Node, numerics: Numerics, x: Interval, y: Interval) -> Interval:
    if x.type.is_float:
        return budgets.power(x, converted_either_way(y, x.type))
    # ONNX gives an integer base no meaning under a negative or fractional exponent.
    known = x.is_point & y.is_point & (y.lo >= 0) & (y.lo <= 64) & (y.lo == np.floor(y.lo))
    base, exponent = np.atleast_1d(x.lo), np.atleast_1d(np.where(known, y.lo, 0).astype(int))
    dtype = np.int64 if (np.abs(base.astype(float)) ** exponent).max(initial=0) < 2**62 else object
    exact = (base.astype(dtype) ** exponent.astype(dtype)).reshape(known.shape)
    return integers.fitted(x.type, exact, exact, any_undefined(x, y) | ~known)


def _power_gradient(node: Node, dy: Tensor, y: Tensor, base: Tensor, exponent: Tensor) -> Sequence[Tensor]:
    power = exponent.cast(base.type)
    return dy * power * base.op("Pow", power - 1), (dy * y * base.op("Log")).cast(exponent.type)


def _draw_power(site: Site) -> list[Tensor]:
    x, draw = site.x, site.draw
    type_ = x.type
    if type_ not in site.types(1) or (site.opset >= 12 and draw.boolean(0.3)):
        type_ = draw.choice(site.types(1))
    shape = site.compatible(x.shape)
    if x.type.is_float and type_.is_float and POSITIVE.holds(x.example) and draw.boolean():
        return site.node(x, site.operand(type_, shape, Domain(-3, 3, nan=False)))
    exponents: list[float] = [2, 3, 1, 0, *([-1, -2] if x.type.is_float and type_.lowest < 0 else [])]
    if x.type.is_float and type_.is_float:
        exponents += [0.5, -0.5, 1.5]
    chosen = np.array(draw.choice(exponents)) if draw.boolean() else site.rng().choice(exponents, shape)
    return site.node(x, site.given(np.asarray(chosen).astype(type_.dtype)))


_SIGNED = Domain(terms=2)  # the lowest integer has no negative
_FROM_ZERO = Domain(low=0, nan_outside=True)

OPERATORS = [
    elementwise(
        "Add", np.add, arithmetic.add, lambda dy, y, a, b: (dy, dy), draw=binary(ADDENDS), domain=ADDENDS
    ).having(Trait.SUMS_PRODUCTS | Trait.BROADCASTS, exact=exactness.added),
    elementwise(
        "Sub", np.subtract, arithmetic.subtract, lambda dy, y, a, b: (dy, -dy), draw=_draw_difference, domain=ADDENDS
    ).having(Trait.SUMS_PRODUCTS | Trait.BROADCASTS, rewritten_like="Add", exact=exactness.subtracted),
    elementwise(
        "Mul",
        np.multiply,
        arithmetic.multiply,
        lambda dy, y, a, b: (dy * b, dy * a),
        draw=binary(FACTORS),
        domain=FACTORS,
    ).having(Trait.SUMS_PRODUCTS | Trait.BROADCASTS, exact=exactness.multiplied),
    elementwise(
        "Div", _divide, arithmetic.divide, lambda dy, y, a, b: (dy / b, -(dy * y) / b), draw=draw_quotient
    ).having(constraint=can_divide, traits=Trait.DIVIDES | Trait.BROADCASTS),
    elementwise("Neg", np.negative, arithmetic.negate, lambda dy, y, x: [-dy], rounds=False, domain=_SIGNED).having(
        Trait.TAKES_EMPTY, exact=exactness.same_size
    ),
    elementwise(
        "Abs", np.abs, arithmetic.absolute, lambda dy, y, x: [dy * x.op("Sign")], rounds=False, domain=_SIGNED
    ).having(Trait.TAKES_EMPTY, exact=exactness.same_size),
    elementwise("Sign", np.sign, _sign_bound, rounds=False, domain=NUMBERS).having(Trait.JUMPS),
    composite(
        "Reciprocal",
        lambda node, x: x.like(1) / x,
        gradient=lambda node, dy, y, x: [-dy * y * y],
        subject=Subject(domain=NONZERO),
        traits=Trait.ELEMENTWISE,
    ),
    composite(
        "Sum",
        lambda node, *terms: sum(terms[1:], terms[0]),
        draw=variadic(ANY),
        traits=Trait.ELEMENTWISE | Trait.SUMS_PRODUCTS | Trait.BROADCASTS,
        rewritten_like="Add",
    ),
    composite(
        "Mean",
        lambda node, *terms: sum(terms[1:], terms[0]) / len(terms),
        draw=variadic(ANY),
        traits=Trait.ELEMENTWISE | Trait.BROADCASTS,
    ),
    elementwise(
        "Relu",
        lambda x: np.maximum(x, np.zeros_like(x)),
        _relu_bound,
        lambda dy, y, x: [dy.where(x.op("Greater", 0))],
        rounds=False,
        domain=NUMBERS,
    ).having(Trait.TAKES_EMPTY, exact=exactness.determined),
    _extreme("Max", np.maximum, "Greater"),
    _extreme("Min", np.minimum, "Less"),
    elementwise("Sqrt", np.sqrt, budgets.sqrt, lambda dy, y, x: [dy / (y + y)], domain=_FROM_ZERO).having(
        Trait.TAKES_EMPTY
    ),
    elementwise("Exp", np.exp, budgets.exp, lambda dy, y, x: [dy * y]).having(Trait.TAKES_EMPTY),
    elementwise("Log", np.log, budgets.log, lambda dy, y, x: [dy / x], domain=replace(_FROM_ZERO, nonzero=True)),
    elementwise("Tanh", np.tanh, budgets.tanh, lambda dy, y, x: [dy * (1 - y * y)]).having(Trait.TAKES_EMPTY),
    elementwise("Sigmoid", budgets.logistic, budgets.sigmoid, lambda dy, y, x: [dy * y * (1 - y)]).having(
        Trait.TAKES_EMPTY
    ),
    Operator(
        "Pow",
        _power_values,
        bound=_power_bound,
        gradient=_power_gradient,
        draw=_draw_power,
        subject=Subject(domain=Domain(nan=False, infinite=False, factors=3)),
        rounds=True,
        traits=Trait.ELEMENTWISE | Trait.BROADCASTS,
    ),
]
