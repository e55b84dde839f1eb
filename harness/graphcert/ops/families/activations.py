"""Activation functions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics
from graphcert.ops.builder import Tensor
from graphcert.ops.composite import composite, number, real
from graphcert.ops.constraints import broadcast_to
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site, unary
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors import budgets, functions
from graphcert.tensors.arithmetic import add
from graphcert.tensors.domains import FINITE, NUMBERS, Domain
from graphcert.tensors.functions import Budget
from graphcert.tensors.interval import Interval, opened, undefined_at
from graphcert.tensors.types import FLOAT32, FLOAT64, wider

_SELU_ALPHA, _SELU_GAMMA = 1.67326319217681884765625, 1.05070102214813232421875
_EXPONENTIAL = Budget(4, floor=4, operand=3)  # the floor is for exp(x) - 1, and is scaled as that is
BUDGETS = {
    **dict.fromkeys(("Elu", "Celu", "Selu"), _EXPONENTIAL),
    "Softplus": Budget(6, floor=8),
    "Softsign": Budget(4),
    # x times a factor between 0 and 1, whose absolute error is thus multiplied by x.
    "Gelu": Budget(4, slope=6),
    "Mish": Budget(8, slope=8),
    "HardSwish": Budget(2, slope=3),
}


def _softplus(x: Array) -> Array:
    return np.asarray(np.logaddexp(x, 0))


def _softplus_as_written(node: Node, numerics: Numerics, x: Interval) -> Interval:
    return budgets.log_after_overflow(add(budgets.exp(x), Interval.constant(1, x.type)))


def _gelu(node: Node, x: Array) -> Array:
    if node.get("approximate") == "tanh":
        return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))))
    return np.asarray(x / 2 * (1 + functions.erf(np.asarray(x / math.sqrt(2)))))


def _gelu_gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor) -> Sequence[Tensor]:
    """Build Gelu's gradient in float32 or better, as a fused kernel does. Steps in 16 bits would give loose bounds."""
    z = x.cast(wider(x.type, FLOAT32))
    if node.get("approximate") == "tanh":
        root, cubic = number(z, math.sqrt(2 / math.pi)), z * z * number(z, 0.044715)
        step = (root * z * (cubic + 1)).op("Tanh")
        slope = (1 - step * step) * root * (cubic * 3 + 1)
    else:
        step = (z * number(z, math.sqrt(0.5))).op("Erf")
        slope = (z * z * -0.5).op("Exp") * number(z, math.sqrt(2 / math.pi))
    return [dy * ((step + 1 + z * slope) * 0.5).cast(x.type)]


def _hard_swish_gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor) -> Sequence[Tensor]:
    return [(dy * (x / 3 + 0.5)).where(x.op("Less", 3), dy).where(x.op("Greater", -3))]


def _exponential_unit(name: str, parameters: Callable[[Node], tuple[float, float, float]]) -> Operator:
    """Make the record of a * x above zero and b * (exp(x / c) - 1) below, where `parameters` gives (a, b, c)."""

    def values(node: Node, x: Array) -> Array:
        slope, depth, width = parameters(node)
        return np.where(x > 0, slope * x, depth * np.expm1(x / width))

    def bound(node: Node, numerics: Numerics, x: Interval) -> Interval:
        budget = replace(BUDGETS[name], floor=BUDGETS[name].floor * abs(parameters(node)[1]))
        if name == "Selu":  # the product of its attributes may be taken in float32
            budget = replace(budget, ulps=budget.ulps + FLOAT32.epsilon / budgets.unit(x.type))
        return undefined_at(functions.smooth(partial(values, node), x, budget, turns=[0]), x.nan)

    def draw(site: Site) -> list[Tensor]:
        return site.node(site.x, alpha=site.option("alpha", 0.5, 2.0, 0.1), gamma=site.option("gamma", 1.0, 3.0, 0.7))

    return Operator(name, values, bound=bound, draw=draw, subject=Subject(domain=NUMBERS), rounds=True)


def _selu_parameters(node: Node) -> tuple[float, float, float]:
    gamma = node.get("gamma", _SELU_GAMMA)
    return gamma, gamma * node.get("alpha", _SELU_ALPHA), 1


def _gated(
    name: str,
    values: Callable[[Node, Array], Array],
    turns: Sequence[float],
    draw: Callable[[Site], list[Tensor]] = unary,
) -> Operator:
    """Make the record of an activation that is x times a factor.

    At an infinity the formula and its limit disagree, and near one the product may overflow.
    """

    def bound(node: Node, numerics: Numerics, x: Interval) -> Interval:
        budget = BUDGETS[name]
        if x.type is FLOAT64 and name in ("Gelu", "HardSwish"):  # ONNX's own definitions have float32 constants
            budget = replace(budget, slope=FLOAT32.epsilon / FLOAT64.epsilon)
        y = functions.smooth(partial(values, node), x, budget, turns)
        return undefined_at(opened(y, x.hi > x.type.highest / 8), x.reaches_infinity)

    return Operator(name, values, bound=bound, draw=draw, subject=Subject(domain=Domain(infinite=False)), rounds=True)


def _softsign_bound(node: Node, numerics: Numerics, x: Interval) -> Interval:
    y = functions.smooth(lambda at: at / (1 + np.abs(at)), x, BUDGETS["Softsign"])
    return undefined_at(y, x.reaches_infinity)


def _leaky(x: Tensor, slope: Tensor) -> Tensor:
    # A device that flushes may compare a negative subnormal as zero, and then pass it on as it is.
    return (x * slope).where(x.op("Less", 0), x.op("Max", -x.type.smallest_normal if x.type.is_float else 0))


def _hard_sigmoid(node: Node, x: Tensor) -> Tensor:
    return (x * number(x, real(node, "alpha", 0.2)) + number(x, node.get("beta", 0.5))).op("Min", 1).op("Relu")


def _thresholded(node: Node, x: Tensor) -> Tensor:
    x = x.op("Max", x)  # leaves NaN undefined, as it is for Relu
    return x.where(x.op("Greater", number(x, node.get("alpha", 1.0))))


def _shrink(node: Node, x: Tensor) -> Tensor:
    if not x.type.is_float:
        raise CannotJudge("ONNX does not say how Shrink rounds to an integer")
    bias, limit = number(x, node.get("bias", 0.0)), number(x, node.get("lambd", 0.5))
    x = x.op("Max", x)
    return (x + bias).where(x.op("Less", -limit), (x - bias).where(x.op("Greater", limit)))


def _swish(node: Node, x: Tensor) -> Tensor:
    alpha = node.get("alpha", 1.0)
    return x * (x if alpha == 1 else x * number(x, alpha)).op("Sigmoid")


def _geglu(node: Node, gate: Tensor, x: Tensor) -> Tensor:
    wide = wider(x.type, FLOAT32)
    return (gate.cast(wide).op("Gelu", **node.attributes) * x.cast(wide)).cast(x.type)


def _with_options(gated: bool = False, **options: Sequence[Any]) -> Callable[[Site], list[Tensor]]:
    def draw(site: Site) -> list[Tensor]:
        chosen: dict[str, Any] = {name: site.option(name, *values) for name, values in options.items()}
        return site.node(site.x, site.like(site.x.shape, FINITE) if gated else None, **chosen)

    return draw


_NUMBERS, _FINITE = Subject(domain=NUMBERS), Subject(domain=FINITE)
_APPROXIMATIONS = ("tanh", "none", "tanh")

_ACTIVATIONS = [
    _exponential_unit("Elu", lambda node: (1, node.get("alpha", 1.0), 1)),
    _exponential_unit("Celu", lambda node: (1, node.get("alpha", 1.0), node.get("alpha", 1.0))),
    _exponential_unit("Selu", _selu_parameters),
    _gated(
        "Gelu", _gelu, (-0.7517915246935645, -0.7524614220710163), _with_options(approximate=_APPROXIMATIONS)
    ).having(gradient=_gelu_gradient),
    _gated("Mish", lambda node, x: x * np.tanh(_softplus(x)), [-1.1924312145154952]),
    _gated("HardSwish", lambda node, x: x * np.clip(x / 6 + 0.5, 0, 1), [-1.5]).having(gradient=_hard_swish_gradient),
    Operator(
        "Softplus",
        lambda node, x: _softplus(x),
        bound=lambda node, numerics, x: functions.smooth(_softplus, x, BUDGETS["Softplus"]),
        gradient=lambda node, dy, y, x: [dy * x.op("Sigmoid")],
        rounds=True,
        poor_readings=[Operator("Softplus", lambda node, x: _softplus(x), bound=_softplus_as_written)],
        weakness="overflow",
    ),
    Operator(
        "Softsign",
        lambda node, x: x / (1 + np.abs(x)),
        bound=_softsign_bound,
        subject=Subject(domain=Domain(infinite=False)),
        rounds=True,
    ),
    composite(
        "LeakyRelu",
        lambda node, x: _leaky(x, number(x, real(node, "alpha", 0.01))),
        draw=_with_options(alpha=(0.25, 0.2, 2.0, -0.5)),
        subject=_NUMBERS,
        traits=Trait.SIGNED_FACTORS,
    ),
    composite(
        "PRelu",
        lambda node, x, slope: _leaky(x, slope),
        draw=lambda site: site.node(site.x, site.like(site.narrower(site.x.shape), replace(FINITE, factors=2))),
        subject=Subject(domain=replace(NUMBERS, factors=2)),
        any_value_at=(1,),
        constraint=lambda node, x, slope: broadcast_to(x.shape, slope),
    ),
    composite(
        "HardSigmoid",
        _hard_sigmoid,
        draw=_with_options(alpha=(0.25, 1 / 6, -1.0), beta=(0.0, 0.6)),
        subject=_NUMBERS,
        traits=Trait.SIGNED_FACTORS,
    ),
    composite(
        "ThresholdedRelu",
        _thresholded,
        draw=_with_options(alpha=(0.0, 0.5, -1.0, 0.3)),
        subject=_NUMBERS,
        traits=Trait.JUMPS,
    ),
    composite(
        "Shrink",
        _shrink,
        draw=_with_options(bias=(0.5, 1.5, -0.3), lambd=(1.0, 0.0, 0.7)),
        subject=Subject(domain=NUMBERS, floats=True),
        traits=Trait.JUMPS,
    ),
    composite("Swish", _swish, draw=_with_options(alpha=(1.0, 0.5, 1.702)), subject=_FINITE),
    composite(
        "SwiGLU",
        lambda node, gate, x: _swish(node, gate) * x,
        draw=_with_options(gated=True, alpha=(1.0, 0.5, 1.702)),
        subject=_FINITE,
    ),
    composite("GeGLU", _geglu, draw=_with_options(gated=True, approximate=_APPROXIMATIONS), subject=_FINITE),
]
OPERATORS = [activation.having(Trait.ELEMENTWISE) for activation in _ACTIVATIONS]
