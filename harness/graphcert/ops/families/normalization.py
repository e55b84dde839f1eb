"""Softmax and BatchNormalization."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.description import Numerics
from graphcert.interface.errors import CannotJudge
from graphcert.ops.drawing import Site
from graphcert.ops.families.convolution import per_channel
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.subject import at_least
from graphcert.tensors import budgets
from graphcert.tensors.domains import (
    FINITE,
    POSITIVE,
)
from graphcert.tensors.interval import Interval, rearranged
from graphcert.tensors.types import FLOAT32, wider

if TYPE_CHECKING:
    from graphcert.ops.builder import Tensor

_EPSILON, _MOMENTUM = float(np.float32(1e-5)), float(np.float32(0.9))


def _rows(node: Node, shape: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
    """The shape in which Softmax works along one axis, and that axis. Before opset 13 it flattens from `axis` on."""
    if node.opset >= 13:
        return shape, node.get("axis", -1) % len(shape)
    axis = node.get("axis", 1) % len(shape)
    return (math.prod(shape[:axis]), math.prod(shape[axis:])), 1


def _softmax(node: Node, x: Array) -> Array:
    shape, axis = _rows(node, x.shape)
    rows = x.reshape(shape)
    powers = np.exp(rows - rows.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis, keepdims=True)).reshape(x.shape)


def _softmax_bound(node: Node, numerics: Numerics, x: Interval) -> Interval:
    shape, axis = _rows(node, x.shape)
    rows = budgets.softmax(rearranged(lambda part: part.reshape(shape), x.settled()), axis, numerics)
    return rearranged(lambda part: part.reshape(x.shape), rows)


def _softmax_gradient(node: Node, dy: "Tensor", y: "Tensor", x: "Tensor") -> Sequence["Tensor"]:
    shape, axis = _rows(node, x.shape)
    dy, y = dy.reshape(shape), y.reshape(shape)
    return [(y * (dy - (dy * y).sum([axis], keepdims=True))).reshape(x.shape)]


def _is_training(node: Node) -> bool:
    if node.opset < 14 and len(node.outputs) > 1:
        raise CannotJudge("there is no rule for training BatchNormalization before opset 14")
    return bool(node.get("training_mode"))


def _batch_norm(node: Node, x: Array, scale: Array, bias: Array, mean: Array, variance: Array) -> tuple[Array, ...]:
    running: tuple[Array, ...] = ()
    if _is_training(node):
        axes, momentum = (0, *range(2, x.ndim)), node.get("momentum", _MOMENTUM)
        old, mean, variance = (mean, variance), np.asarray(x.mean(axes)), np.asarray(x.var(axes))
        running = tuple(a * momentum + b * (1 - momentum) for a, b in zip(old, (mean, variance), strict=True))
    scale, bias, mean, variance = (per_channel(part, x.ndim) for part in (scale, bias, mean, variance))
    return ((x - mean) / np.sqrt(variance + node.get("epsilon", _EPSILON)) * scale + bias, *running)


def _batch_norm_expansion(
    node: Node, x: "Tensor", scale: "Tensor", bias: "Tensor", mean: "Tensor", variance: "Tensor"
) -> tuple["Tensor", ...]:
    """ONNX asks for statistics in float32 or better. The rest may be computed in the tensor's own type."""
    wide = wider(x.type, FLOAT32) if _is_training(node) else x.type
    channels = [-1 if len(x.shape) == 1 else x.shape[1]] + [1] * (len(x.shape) - 2)
    running: tuple[Tensor, ...] = ()
    if _is_training(node):
        axes, momentum = (0, *range(2, len(x.shape))), node.get("momentum", _MOMENTUM)
        old, values = (mean, variance), x.cast(wide)
        mean = values.reduce("ReduceMean", axes)
        centred = values - mean.reshape(channels)
        variance = (centred * centred).reduce("ReduceMean", axes)
        running = tuple(
            a * _attribute(a, momentum) + b.cast(a.type) * _attribute(a, 1 - momentum)
            for a, b in zip(old, (mean, variance), strict=True)
        )
    variance = variance.cast(wide)
    deviation = (variance + _attribute(variance, node.get("epsilon", _EPSILON))).op("Sqrt")
    mean, gain, bias = (part.cast(x.type).reshape(channels) for part in (mean, scale.cast(wide) / deviation, bias))
    return ((x - mean) * gain + bias, *running)


def _attribute(beside: "Tensor", value: float) -> "Tensor":
    """A float32 attribute, which an implementation may or may not round to the tensor's type."""
    return beside.builder.constant(np.array(value, wider(beside.type, FLOAT32).dtype)).cast(beside.type)


def _draw_along_axis(site: Site) -> "list[Tensor]":
    return site.node(site.x, axis=None if site.rank > 1 and site.draw.boolean(0.25) else site.axis())


def _draw_batch_norm(site: Site) -> "list[Tensor]":
    x, draw = site.x, site.draw
    training = site.has("training_mode") and draw.boolean(0.25)
    mixed = site.opset >= 15 and draw.boolean(0.2)
    gains, moments = (draw.choice((x.type, FLOAT32)) if mixed else x.type for _ in range(2))
    domains = ((gains, FINITE), (gains, FINITE), (moments, FINITE), (moments, POSITIVE))
    return site.node(
        x,
        *(site.operand(type_, x.shape[1:2], domain) for type_, domain in domains),
        outputs=3 if training else 1,
        epsilon=site.option("epsilon", 1e-3, 0.25),
        momentum=site.option("momentum", 0.5, 0.99),
        training_mode=1 if training else site.option("training_mode", 0),
    )


OPERATORS = [
    Operator(
        "Softmax",
        _softmax,
        bound=_softmax_bound,
        gradient=_softmax_gradient,
        draw=_draw_along_axis,
        subject=at_least(1),
        rounds=True,
    ),
    Operator(
        "BatchNormalization",
        _batch_norm,
        expand=_batch_norm_expansion,
        draw=_draw_batch_norm,
        subject=at_least(2, FINITE, empty=False),
        rounds=True,
        result_types=lambda node, types: [types[0], types[3], types[4]],
    ),
]
