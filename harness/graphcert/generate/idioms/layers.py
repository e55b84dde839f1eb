"""Norms, activations and attention, spelled out as exporters write them."""

import math

import numpy as np

from graphcert.generate.graph_generator import GraphGenerator, per_channel
from graphcert.ops.builder import Tensor, int64s
from graphcert.tensors.domains import POSITIVE
from graphcert.tensors.types import FLOAT32


def _square(g: GraphGenerator, x: Tensor) -> Tensor:
    return x.op("Pow", 2) if g.draw.boolean(0.8) else x * x


def _last_axes(g: GraphGenerator, x: Tensor) -> list[int]:
    rank = len(x.shape)
    return [axis - rank * g.draw.boolean(0.7) for axis in range(rank - min(g.draw.choice((1, 1, 1, 2)), rank), rank)]


def _over_root_mean_square(g: GraphGenerator, x: Tensor, axes: list[int]) -> Tensor:
    root = (g.with_axes("ReduceMean", _square(g, x), axes) + g.number(1e-5, 1e-6, 0.25)).op("Sqrt")
    return x / root if g.draw.boolean(0.8) else x * root.op("Reciprocal")


def _norm_input(g: GraphGenerator) -> Tensor:
    x = g.fed(g.shape(2, 3))
    x = x + g.fed(x.shape) if g.draw.boolean(0.2) else x
    return x.cast(FLOAT32) if g.draw.boolean(0.3) else x


def layer_norm(g: GraphGenerator) -> Tensor:
    x = _norm_input(g)
    axes = _last_axes(g, x)
    y = _over_root_mean_square(g, x - g.with_axes("ReduceMean", x, axes), axes).cast(g.type)
    shape = x.shape[-len(axes) :]
    return y if g.draw.boolean(0.1) else g.commuted("Mul", y, g.weight(shape)) + g.weight(shape)


def rms_norm(g: GraphGenerator) -> Tensor:
    x = _norm_input(g)
    axes = _last_axes(g, x)
    return g.commuted("Mul", _over_root_mean_square(g, x, axes).cast(g.type), g.weight(x.shape[-len(axes) :]))


def residual_norm(g: GraphGenerator) -> Tensor:
    x = g.fed(g.shape(3, 3) if g.draw.boolean(0.8) else g.shape(2))
    row = x.shape[-1:]
    y = g.commuted("Add", x + g.weight(row) if g.draw.boolean() else x, g.fed(x.shape))
    axis = g.draw.choice((-1, -1, len(x.shape) - 1, -2, 0))
    shape = g.draw.choice((x.shape[axis:], x.shape[axis:], row))
    bias = g.weight(shape) if g.draw.boolean(0.8) else None
    return y.op("LayerNormalization", g.weight(shape), bias, axis=axis, epsilon=g.draw.choice((2.0**-16, 0.25)))


def embedding(g: GraphGenerator) -> Tensor:
    batch, length, width = g.shape(3, 3)

    def looked_up(indices: Tensor | None = None) -> Tensor:
        drawn = g.rng().integers(-length * g.draw.boolean(0.2), length, (batch, length))
        return g.weight((length, width)).op("Gather", indices or g.place(drawn.astype(np.int64), fed=True))

    y = looked_up() + looked_up(g.place(np.arange(length, dtype=np.int64)[None], fed=False))
    y = y + looked_up() if g.draw.boolean() else y
    return y.op("LayerNormalization", g.weight([width]), g.weight([width]))


def group_norm(g: GraphGenerator) -> Tensor:
    batch, groups, members, length = g.shape(4, 4)
    x = g.fed((batch, groups * members, length, 2))
    ones, zeros = x.like(np.ones(groups)), x.like(np.zeros(groups))
    y = x.op("Reshape", int64s([0, groups, -1])).op("InstanceNormalization", ones, zeros).reshape(x.shape)
    return y * g.weight((groups * members, 1, 1)) + g.weight((groups * members, 1, 1))


def unit_length(g: GraphGenerator) -> Tensor:
    x = g.fed()
    axes, guard = _last_axes(g, x), g.draw.choice(("Max", "Add"))
    if g.draw.boolean():
        return x / g.with_axes("ReduceL2", x, axes).op(guard, g.number(1e-6, 0.5))
    return x / g.with_axes("ReduceSum", _square(g, x), axes).op(guard, g.number(1e-6, 0.5)).op("Sqrt")


def softmax(g: GraphGenerator) -> Tensor:
    x = g.fed()
    axes = [g.axis(len(x.shape))]
    if g.draw.boolean(0.3):
        return x.op("Softmax", axis=axes[0]).op("Log")
    shifted = x - g.with_axes("ReduceMax", x, axes) if g.draw.boolean(0.7) else x
    powers = shifted.op("Exp")
    total = g.with_axes("ReduceSum", powers, axes)
    return powers / total if g.draw.boolean(0.7) else shifted - total.op("Log")


def masked_softmax(g: GraphGenerator) -> Tensor:
    x = g.fed(g.shape(2))
    shape = g.narrower(x.shape)
    if g.draw.boolean():
        return g.one_of(g.commuted("Add", x, g.either(shape)), "Softmax", "LogSoftmax")
    return g.one_of(x.where(g.place(np.asarray(g.rng().random(shape) < 0.7), g.draw.boolean()), -1e4), "Softmax")


def _biased(g: GraphGenerator) -> Tensor:
    x = g.fed()
    return g.commuted("Add", x, g.weight(x.shape[-1:])) if g.draw.boolean(0.4) else x


def _halved_product(g: GraphGenerator, x: Tensor, gate: Tensor) -> Tensor:
    first, second, third = g.draw.choice(((x, g.number(0.5), gate), (x, gate, g.number(0.5)), (gate, g.number(0.5), x)))
    return g.commuted("Mul", first * second, third)


def gelu_erf(g: GraphGenerator) -> Tensor:
    x = _biased(g)
    scaled = x / math.sqrt(2) if g.draw.boolean(0.8) else x * math.sqrt(0.5)
    return _halved_product(g, x, scaled.op("Erf") + 1)


def gelu_tanh(g: GraphGenerator) -> Tensor:
    x, slope, bend = _biased(g), math.sqrt(2 / math.pi), 0.044715
    inner = (x + x.op("Pow", 3) * bend) * slope if g.draw.boolean() else (x * slope) * (x * bend * x + 1)
    return _halved_product(g, x, inner.op("Tanh") + 1)


def gated_activation(g: GraphGenerator) -> Tensor:
    """Spell out Swish, one of its hard and scaled forms, or Mish."""
    x = _biased(g)
    gates = (
        lambda: x.op("Sigmoid"),
        lambda: g.commuted("Mul", x, g.number(1.702, 1, 2, -1)).op("Sigmoid"),
        lambda: x.op("HardSigmoid", alpha=float(np.float32(1 / 6)), beta=0.5),
        lambda: (x + 3).op("Clip", 0, 6) / 6,
        lambda: (x + 3).op("Relu").op("Min", 6) * (1 / 6),
        lambda: (x.op("Softplus") if g.draw.boolean() else (x.op("Exp") + 1).op("Log")).op("Tanh"),
    )
    return g.commuted("Mul", x, g.one_form(*gates[:2], *gates))


def plain_activation(g: GraphGenerator) -> Tensor:
    """Spell out a leaky, parametric or exponential rectifier, Sigmoid or Softsign."""
    x, slope = g.fed(), g.number(0.25, 0.5, 2, -1, 0)
    forms = (
        lambda: g.commuted("Max", x, x * slope),
        lambda: x.where(x.op("Greater", 0), x * slope),
        lambda: x.op("Relu") - (-x).op("Relu") * g.weight(g.narrower(x.shape)),
        lambda: x.op("Relu") + x.op("Min", 0) * slope,
        lambda: x.where(x.op("Greater", 0), (x.op("Exp") - 1) * slope),
        lambda: g.number(1) / ((-x).op("Exp") + 1),
        lambda: x / (x.op("Abs") + 1),
    )
    return g.one_form(*forms)


def batch_norm_affine(g: GraphGenerator) -> Tensor:
    x = g.fed(g.shape(2))
    channels = per_channel(x.shape)
    x = x.op(g.draw.choice(("Mul", "Add")), g.weight(channels)) if g.draw.boolean(0.3) else x
    y = normalized_batch(g, x)
    for op in g.draw.subset(("Mul", "Add"), 0.6):
        y = g.commuted(op, y, g.weight(channels))
    return y.op("Relu") if g.draw.boolean(0.3) else y


def normalized_batch(g: GraphGenerator, x: Tensor) -> Tensor:
    scale, bias, mean = (g.weight(x.shape[1:2]) for _ in range(3))
    variance = g.weight(x.shape[1:2], POSITIVE)
    return x.op("BatchNormalization", scale, bias, mean, variance, epsilon=g.draw.choice((2.0**-16, 0.25)))


def attention(g: GraphGenerator) -> Tensor:
    batch, length, heads, depth = g.shape(4, 4)
    width = heads * depth
    x = g.fed((batch, length, width))
    x = x.op("LayerNormalization", g.weight([width]), g.weight([width])) if g.draw.boolean(0.2) else x
    is_projected, split = g.draw.boolean(), int64s(g.draw.choice(([0, 0, heads, depth], [batch, -1, heads, depth])))

    def head(*order: int) -> Tensor:
        source = x @ (g.weight((width, width)) * 0.25) + g.weight([width]) if is_projected else g.fed(x.shape)
        return source.op("Reshape", split).transpose(*order)

    scores = head(0, 2, 1, 3) @ head(0, 2, 3, 1)
    scores = scores / math.sqrt(depth) if g.draw.boolean() else scores * g.number(depth**-0.5, 0.25)
    if g.draw.boolean(0.6):
        scores = scores + g.either(g.draw.choice(((batch, 1, 1, length), (length, length))))
    mixed = scores.op("Softmax", axis=g.draw.choice((3, -1))) @ head(0, 2, 1, 3)
    return mixed.transpose(0, 2, 1, 3).op("Reshape", int64s([0, 0, width]))


def rotary(g: GraphGenerator) -> Tensor:
    *leading, half = g.shape(3, 4)
    x, table = g.fed((*leading, 2 * half)), (leading[-1], 2 * half)
    turned = (-x.part(-1, half, 2 * half)).op("Concat", x.part(-1, 0, half), axis=-1)
    return x * g.either(table) + turned * g.either(table)


IDIOMS = (
    *(layer_norm, rms_norm, residual_norm, embedding, group_norm, unit_length, softmax, masked_softmax),
    *(gelu_erf, gelu_tanh, gated_activation, plain_activation, batch_norm_affine, attention, rotary),
)
