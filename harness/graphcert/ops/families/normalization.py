"""BatchNormalization."""

from functools import partial

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.ops.alignment import Alignment
from graphcert.ops.builder import Tensor
from graphcert.ops.composite import number
from graphcert.ops.constraints import have_shape
from graphcert.ops.families.windows import per_channel
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import at_least
from graphcert.tensors.domains import FINITE, MODERATE, POSITIVE
from graphcert.tensors.types import FLOAT32, wider

_EPSILON, _MOMENTUM = float(np.float32(1e-5)), float(np.float32(0.9))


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
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, divides_first: bool = False
) -> tuple[Tensor, ...]:
    """Expand BatchNormalization into plainer operators.

    ONNX asks for statistics in float32 or better. The rest may be computed in any operand's type.
    """
    narrowest = min(x.type, scale.type, variance.type, key=lambda type_: type_.precision)
    wide = wider(narrowest, FLOAT32) if _is_training(node) else narrowest
    channels = [-1 if len(x.shape) == 1 else x.shape[1]] + [1] * (len(x.shape) - 2)
    running: tuple[Tensor, ...] = ()
    if _is_training(node):
        axes, momentum = (0, *range(2, len(x.shape))), node.get("momentum", _MOMENTUM)
        old, values = (mean, variance), x.cast(wide)
        mean = values.reduce("ReduceMean", axes)
        centred = values - mean.reshape(channels)
        variance = (centred * centred).reduce("ReduceMean", axes)
        running = tuple(
            a * number(a, momentum) + b.cast(a.type) * number(a, 1 - momentum)
            for a, b in zip(old, (mean, variance), strict=True)
        )
    variance = variance.cast(wide)
    deviation = (variance + number(variance, node.get("epsilon", _EPSILON))).op("Sqrt")
    if divides_first:  # as the text has it, which may overflow where the usual order does not
        mean, deviation, scale, bias = (part.cast(x.type).reshape(channels) for part in (mean, deviation, scale, bias))
        return ((x - mean) / deviation * scale + bias, *running)
    mean, gain, bias = (part.cast(x.type).reshape(channels) for part in (mean, scale.cast(wide) / deviation, bias))
    return ((x - mean) * gain + bias, *running)


def _alignment(node: Node, rank: int, x: Array, *statistics: Array) -> Alignment:
    return [] if _is_training(node) or rank < 2 else [range(rank), *([1] for _ in statistics)]


def _draw_batch_norm(site: Site) -> list[Tensor]:
    x, draw = site.x, site.draw
    training = site.has("training_mode") and draw.boolean(0.25)
    mixed = site.opset >= 15 and draw.boolean(0.2)
    gains, moments = (draw.choice((x.type, FLOAT32)) if mixed else x.type for _ in range(2))
    domains = ((gains, MODERATE), (gains, FINITE), (moments, MODERATE), (moments, POSITIVE))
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
        "BatchNormalization",
        _batch_norm,
        expand=_batch_norm_expansion,
        readings=[
            Operator("BatchNormalization", _batch_norm, expand=partial(_batch_norm_expansion, divides_first=True))
        ],
        since=9,
        draw=_draw_batch_norm,
        subject=at_least(2, FINITE, empty=False),
        rounds=True,
        aligned=_alignment,
        result_types=lambda node, types: [types[0], types[3], types[4]],
        constraint=lambda node, x, *statistics: have_shape(x.shape[1:2], *statistics),
    ),
]
