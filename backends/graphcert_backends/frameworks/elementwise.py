"""The operators that work on each element by itself."""

import math
import operator
from collections.abc import Callable
from functools import reduce

from graphcert_backends.frameworks.kernels import Kernels, Tensor
from graphcert_backends.frameworks.nodes import Node, Table, dtype_coded, require_float, widened


def _max(k: Kernels, node: Node, *operands: Tensor) -> Tensor:
    # At a tie both frameworks split the gradient, where the semantics give it to the first operand.
    return reduce(lambda a, b: k.xp.where(a == b, a, k.xp.maximum(a, b)), operands)


def _min(k: Kernels, node: Node, *operands: Tensor) -> Tensor:
    return reduce(lambda a, b: k.xp.where(a == b, a, k.xp.minimum(a, b)), operands)


def _clip(k: Kernels, node: Node, x: Tensor, low: Tensor = None, high: Tensor = None) -> Tensor:
    if node.opset < 11:
        low, high = node.get("min"), node.get("max")
    return x if low is None and high is None else k.xp.clip(x, low, high)


def _power(k: Kernels, node: Node, x: Tensor, exponent: Tensor) -> Tensor:
    require_float(k, node, x)
    if exponent.dtype == x.dtype:
        return x**exponent
    return k.cast(k.cast(x, k.xp.float64) ** k.cast(exponent, k.xp.float64), x.dtype)


def _is_infinite(k: Kernels, node: Node, x: Tensor) -> Tensor:
    return ((x == math.inf) & bool(node.get("detect_positive", 1))) | (
        (x == -math.inf) & bool(node.get("detect_negative", 1))
    )


def _sign(k: Kernels, node: Node, x: Tensor) -> Tensor:
    return k.xp.where(x == x, k.xp.sign(x), x)  # torch's own is 0 for NaN


def _selu(k: Kernels, node: Node, x: Tensor) -> Tensor:
    if not node.attributes:
        return k.nn.selu(x)
    return node.get("gamma", 1.05070102214813232421875) * k.nn.elu(x, node.get("alpha", 1.67326319217681884765625))


def _shrink(k: Kernels, node: Node, x: Tensor) -> Tensor:
    require_float(k, node, x)
    limit, bias, wide = node.get("lambd", 0.5), node.get("bias", 0.0), widened(k, x)
    return k.xp.where(wide < -limit, x + bias, k.xp.where(wide > limit, x - bias, k.xp.zeros_like(x)))


def _named(name: str) -> Callable[..., Tensor]:
    return lambda k, node, *operands: getattr(k.xp, name)(*operands)


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda k, node, *operands: function(*operands)


_SPELLED_ALIKE = (
    *("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Sin", "Sinh", "Tan", "Tanh"),
    *("Exp", "Log", "Sqrt", "Reciprocal", "Ceil", "Floor", "Round", "IsNaN", "Where"),
)
_PYTHONS_OWN: dict[str, Callable[..., Tensor]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Neg": operator.neg,
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    **{f"{kind}And": operator.and_ for kind in ("", "Bitwise")},
    **{f"{kind}Or": operator.or_ for kind in ("", "Bitwise")},
    **{f"{kind}Xor": operator.xor for kind in ("", "Bitwise")},
    **{f"{kind}Not": operator.invert for kind in ("", "Bitwise")},
}

OPERATORS: Table = {
    **{op: _named(op.lower()) for op in _SPELLED_ALIKE},
    **{op: _plain(function) for op, function in _PYTHONS_OWN.items()},
    "Abs": lambda k, node, x: k.absolute(x),
    "BitShift": lambda k, node, x, by: x << by if node.get("direction") == b"LEFT" else x >> by,
    "Cast": lambda k, node, x: k.cast(x, dtype_coded(k, node.get("to"))),
    "CastLike": lambda k, node, x, like: k.cast(x, like.dtype),
    "Celu": lambda k, node, x: k.nn.celu(x, node.get("alpha", 1.0)),
    "Clip": _clip,
    "Div": lambda k, node, a, b: a / b if k.is_float(a) else k.truncated_quotient(a, b),
    "Elu": lambda k, node, x: k.nn.elu(x, node.get("alpha", 1.0)),
    "Erf": lambda k, node, x: k.erf(x),
    "Gelu": lambda k, node, x: k.gelu(x, node.get("approximate") == b"tanh"),
    "HardSigmoid": lambda k, node, x: k.xp.clip(node.real("alpha", 0.2) * x + node.get("beta", 0.5), 0, 1),
    "HardSwish": lambda k, node, x: k.hard_swish(x),
    "Identity": lambda k, node, x: x,
    "IsInf": _is_infinite,
    "LeakyRelu": lambda k, node, x: k.nn.leaky_relu(x, node.real("alpha", 0.01)),
    "Max": _max,
    "Mean": lambda k, node, *operands: reduce(operator.add, operands) / len(operands),
    "Min": _min,
    "Mish": lambda k, node, x: k.nn.mish(x),
    "Mod": lambda k, node, a, b: k.xp.fmod(a, b) if node.get("fmod") else k.xp.remainder(a, b),
    "Pow": _power,
    "PRelu": lambda k, node, x, slope: k.xp.where(x < 0, x * slope, x),
    "Relu": lambda k, node, x: k.nn.relu(x),
    "Selu": _selu,
    "Shrink": _shrink,
    "Sigmoid": lambda k, node, x: k.nn.sigmoid(x),
    "Sign": _sign,
    "Softplus": lambda k, node, x: k.nn.softplus(x),
    "Softsign": lambda k, node, x: x / (1 + k.absolute(x)),
    "Sum": lambda k, node, *operands: reduce(operator.add, operands),
    "ThresholdedRelu": lambda k, node, x: k.xp.where(widened(k, x) > node.get("alpha", 1.0), x, k.xp.zeros_like(x)),
}
