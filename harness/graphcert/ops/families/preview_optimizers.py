"""The optimizers of ONNX's preview domain. Each takes a rate, a count of updates, and its tensors kind by kind."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops.builder import Tensor
from graphcert.ops.composite import composite, number, real
from graphcert.ops.constraints import are_single, have_shape
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.tensors.domains import POSITIVE, Domain
from graphcert.tensors.types import FLOAT32, FLOAT64

Step = Callable[..., Sequence[Tensor]]
_VALUES = Domain(-8, 8, nan=False)


def _setting(node: Node, beside: Tensor, name: str, default: float = 0.0) -> Tensor:
    return number(beside, real(node, name, default))


def _momentum(node: Node, rate: Tensor, count: int, x: Tensor, gradient: Tensor, velocity: Tensor) -> Sequence[Tensor]:
    alpha = _setting(node, x, "alpha")
    velocity = alpha * velocity + (_setting(node, x, "beta") * gradient if count > 0 else gradient)
    return x - rate * (gradient + alpha * velocity if node.get("mode") == "nesterov" else velocity), velocity


def _adagrad(node: Node, rate: Tensor, count: int, x: Tensor, gradient: Tensor, squares: Tensor) -> Sequence[Tensor]:
    rate, squares = rate / (_setting(node, x, "decay_factor") * count + 1), squares + gradient * gradient
    return x - rate * gradient / (squares.op("Sqrt") + _setting(node, x, "epsilon", 1e-6)), squares


def _adam(
    node: Node, rate: Tensor, count: int, x: Tensor, gradient: Tensor, mean: Tensor, squares: Tensor
) -> Sequence[Tensor]:
    alpha, beta = _setting(node, x, "alpha", 0.9), _setting(node, x, "beta", 0.999)
    mean, squares = alpha * mean + (1 - alpha) * gradient, beta * squares + (1 - beta) * gradient * gradient
    if count > 0:
        rate = rate * (1 - beta.op("Pow", count)).op("Sqrt") / (1 - alpha.op("Pow", count))
    x = x - rate * mean / (squares.op("Sqrt") + _setting(node, x, "epsilon", 1e-6))
    return (1 - _setting(node, x, "norm_coefficient_post")) * x, mean, squares


def _expand(step: Step, kinds: int, node: Node, rate: Tensor, count: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
    size, updates, rows = len(tensors) // kinds, int(count.builder.assume(count).item()), []
    for x, gradient, *state in (tensors[at::size] for at in range(size)):
        gradient = _setting(node, x, "norm_coefficient") * x + gradient
        rows.append(step(node, rate.reshape(()).cast(x.type), updates, x, gradient, *state))
    return tuple(result for kind in zip(*rows, strict=True) for result in kind)


def _fits(kinds: int, node: Node, rate: Array, count: Array, *tensors: Array) -> bool:
    size, rest = divmod(len(tensors), kinds)
    is_complete = not rest and len(node.outputs) == size * (kinds - 1) and are_single(rate, count)
    return is_complete and all(have_shape(tensors[at].shape, *tensors[at::size]) for at in range(size))


def _draw(domains: Sequence[Domain], settings: dict[str, Sequence[Any]], site: Site) -> list[Tensor]:
    shapes = [site.x.shape, (3,)][: site.draw.integer(1, 2)]
    operands = [site.given(np.array(0.25, site.x.type.dtype)), site.given(np.array(site.draw.choice((2, 0, 1, 5))))]
    operands += [site.like(shape, domain) for domain in (_VALUES, _VALUES, *domains) for shape in shapes]
    attributes = {name: value for name, options in settings.items() if (value := site.draw.choice(options)) is not None}
    return site.builder.op_with_outputs(len(shapes) * (1 + len(domains)), site.op, *operands, **attributes)


def _record(name: str, step: Step, state: Sequence[Domain], **settings: Sequence[Any]) -> Operator:
    kinds = 2 + len(state)
    record = composite(f"ai.onnx.preview.training.{name}", partial(_expand, step, kinds), rounds=False)
    subject, draw = Subject(range(4), position=None, empty=False), partial(_draw, state, settings)
    return replace(record, subject=subject, draw=draw, own_types=(FLOAT32, FLOAT64), constraint=partial(_fits, kinds))


_DECAY, _EPSILON = (None, 0.125), (0.25, None)

OPERATORS = [
    _record(
        "Momentum",
        _momentum,
        [_VALUES],
        alpha=[0.9],
        beta=(0.25, 1.0),
        norm_coefficient=(0.125, 0.0),
        mode=("standard", "nesterov"),
    ),
    _record("Adagrad", _adagrad, [POSITIVE], decay_factor=_DECAY, epsilon=_EPSILON, norm_coefficient=_DECAY),
    _record(
        "Adam",
        _adam,
        [_VALUES, POSITIVE],
        alpha=(None, 0.5),
        beta=(0.75, 0.875, None),
        epsilon=_EPSILON,
        **dict.fromkeys(("norm_coefficient", "norm_coefficient_post"), _DECAY),
    ),
]
