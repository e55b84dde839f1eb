"""Norms, activations and attention, spelled out as exporters write them."""

import math

import numpy as np

from graphcert.generate.weaver import Weaver
from graphcert.ops.builder import Tensor, int64s
from graphcert.tensors.domains import POSITIVE
from graphcert.tensors.types import FLOAT32


def _square(w: Weaver, x: Tensor) -> Tensor:
    return x.op("Pow", 2) if w.draw.boolean(0.8) else x * x


def _last_axes(w: Weaver, x: Tensor) -> list[int]:
    rank = len(x.shape)
    return [axis - rank * w.draw.boolean(0.7) for axis in range(rank - min(w.draw.choice((1, 1, 1, 2)), rank), rank)]


def _over_root_mean_square(w: Weaver, x: Tensor, axes: list[int]) -> Tensor:
    root = (w.with_axes("ReduceMean", _square(w, x), axes) + w.number(1e-5, 1e-6, 0.25)).op("Sqrt")
    return x / root if w.draw.boolean(0.8) else x * root.op("Reciprocal")


def _norm_input(w: Weaver) -> Tensor:
    x = w.fed(w.shape(2, 3))
    x = x + w.fed(x.shape) if w.draw.boolean(0.2) else x
    return x.cast(FLOAT32) if w.draw.boolean(0.3) else x


def layer_norm(w: Weaver) -> Tensor:
    x = _norm_input(w)
    axes = _last_axes(w, x)
    y = _over_root_mean_square(w, x - w.with_axes("ReduceMean", x, axes), axes).cast(w.type)
    shape = x.shape[-len(axes) :]
    return y if w.draw.boolean(0.1) else w.commuted("Mul", y, w.weight(shape)) + w.weight(shape)


def rms_norm(w: Weaver) -> Tensor:
    x = _norm_input(w)
    axes = _last_axes(w, x)
    return w.commuted("Mul", _over_root_mean_square(w, x, axes).cast(w.type), w.weight(x.shape[-len(axes) :]))


def residual_norm(w: Weaver) -> Tensor:
    x = w.fed(w.shape(3, 3) if w.draw.boolean(0.8) else w.shape(2))
    row = x.shape[-1:]
    y = w.commuted("Add", x + w.weight(row) if w.draw.boolean() else x, w.fed(x.shape))
    axis = w.draw.choice((-1, -1, len(x.shape) - 1, -2, 0))
    shape = w.draw.choice((x.shape[axis:], x.shape[axis:], row))
    bias = w.weight(shape) if w.draw.boolean(0.8) else None
    return y.op("LayerNormalization", w.weight(shape), bias, axis=axis, epsilon=w.draw.choice((2.0**-16, 0.25)))


def embedding(w: Weaver) -> Tensor:
    batch, length, width = w.shape(3, 3)

    def looked_up(indices: Tensor | None = None) -> Tensor:
        drawn = w.bulk().integers(-length * w.draw.boolean(0.2), length, (batch, length))
        return w.weight((length, width)).op("Gather", indices or w.place(drawn.astype(np.int64), fed=True))

    y = looked_up() + looked_up(w.place(np.arange(length, dtype=np.int64)[None], fed=False))
    y = y + looked_up() if w.draw.boolean() else y
    return y.op("LayerNormalization", w.weight([width]), w.weight([width]))


def group_norm(w: Weaver) -> Tensor:
    batch, groups, members, length = w.shape(4, 4)
    x = w.fed((batch, groups * members, length, 2))
    ones, zeros = x.like(np.ones(groups)), x.like(np.zeros(groups))
    y = x.op("Reshape", int64s([0, groups, -1])).op("InstanceNormalization", ones, zeros).reshape(x.shape)
    return y * w.weight((groups * members, 1, 1)) + w.weight((groups * members, 1, 1))


def unit_length(w: Weaver) -> Tensor:
    x = w.fed()
    axes, guard = _last_axes(w, x), w.draw.choice(("Max", "Add"))
    if w.draw.boolean():
        return x / w.with_axes("ReduceL2", x, axes).op(guard, w.number(1e-6, 0.5))
    return x / w.with_axes("ReduceSum", _square(w, x), axes).op(guard, w.number(1e-6, 0.5)).op("Sqrt")


def softmax(w: Weaver) -> Tensor:
    x = w.fed()
    axes = [w.axis(len(x.shape))]
    if w.draw.boolean(0.3):
        return x.op("Softmax", axis=axes[0]).op("Log")
    shifted = x - w.with_axes("ReduceMax", x, axes) if w.draw.boolean(0.7) else x
    powers = shifted.op("Exp")
    total = w.with_axes("ReduceSum", powers, axes)
    return powers / total if w.draw.boolean(0.7) else shifted - total.op("Log")


def masked_softmax(w: Weaver) -> Tensor:
    x = w.fed(w.shape(2))
    shape = w.narrower(x.shape)
    if w.draw.boolean():
        return w.one_of(w.commuted("Add", x, w.either(shape)), "Softmax", "LogSoftmax")
    return w.one_of(x.where(w.place(np.asarray(w.bulk().random(shape) < 0.7), w.draw.boolean()), -1e4), "Softmax")


def _biased(w: Weaver) -> Tensor:
    x = w.fed()
    return w.commuted("Add", x, w.weight(x.shape[-1:])) if w.draw.boolean(0.4) else x


def _halved_product(w: Weaver, x: Tensor, gate: Tensor) -> Tensor:
    first, second, third = w.draw.choice(((x, w.number(0.5), gate), (x, gate, w.number(0.5)), (gate, w.number(0.5), x)))
    return w.commuted("Mul", first * second, third)


def gelu_erf(w: Weaver) -> Tensor:
    x = _biased(w)
    scaled = x / math.sqrt(2) if w.draw.boolean(0.8) else x * math.sqrt(0.5)
    return _halved_product(w, x, scaled.op("Erf") + 1)


def gelu_tanh(w: Weaver) -> Tensor:
    x, slope, bend = _biased(w), math.sqrt(2 / math.pi), 0.044715
    inner = (x + x.op("Pow", 3) * bend) * slope if w.draw.boolean() else (x * slope) * (x * bend * x + 1)
    return _halved_product(w, x, inner.op("Tanh") + 1)


def gated_activation(w: Weaver) -> Tensor:
    """Swish, its hard and scaled forms, and Mish."""
    x = _biased(w)
    gates = (
        lambda: x.op("Sigmoid"),
        lambda: w.commuted("Mul", x, w.number(1.702, 1, 2, -1)).op("Sigmoid"),
        lambda: x.op("HardSigmoid", alpha=float(np.float32(1 / 6)), beta=0.5),
        lambda: (x + 3).op("Clip", 0, 6) / 6,
        lambda: (x + 3).op("Relu").op("Min", 6) * (1 / 6),
        lambda: (x.op("Softplus") if w.draw.boolean() else (x.op("Exp") + 1).op("Log")).op("Tanh"),
    )
    return w.commuted("Mul", x, w.one_form(*gates[:2], *gates))


def plain_activation(w: Weaver) -> Tensor:
    """Leaky, parametric and exponential rectifiers, Sigmoid and Softsign."""
    x, slope = w.fed(), w.number(0.25, 0.5, 2, -1, 0)
    forms = (
        lambda: w.commuted("Max", x, x * slope),
        lambda: x.where(x.op("Greater", 0), x * slope),
        lambda: x.op("Relu") - (-x).op("Relu") * w.weight(w.narrower(x.shape)),
        lambda: x.op("Relu") + x.op("Min", 0) * slope,
        lambda: x.where(x.op("Greater", 0), (x.op("Exp") - 1) * slope),
        lambda: w.number(1) / ((-x).op("Exp") + 1),
        lambda: x / (x.op("Abs") + 1),
    )
    return w.one_form(*forms)


def batch_norm_affine(w: Weaver) -> Tensor:
    x = w.fed(w.shape(2))
    channels = (x.shape[1], *[1] * (len(x.shape) - 2))
    x = x.op(w.draw.choice(("Mul", "Add")), w.weight(channels)) if w.draw.boolean(0.3) else x
    y = normalized_batch(w, x)
    for op in w.draw.subset(("Mul", "Add"), 0.6):
        y = w.commuted(op, y, w.weight(channels))
    return y.op("Relu") if w.draw.boolean(0.3) else y


def normalized_batch(w: Weaver, x: Tensor) -> Tensor:
    scale, bias, mean = (w.weight(x.shape[1:2]) for _ in range(3))
    variance = w.weight(x.shape[1:2], POSITIVE)
    return x.op("BatchNormalization", scale, bias, mean, variance, epsilon=w.draw.choice((2.0**-16, 0.25)))


def attention(w: Weaver) -> Tensor:
    batch, length, heads, depth = w.shape(4, 4)
    width = heads * depth
    x = w.fed((batch, length, width))
    x = x.op("LayerNormalization", w.weight([width]), w.weight([width])) if w.draw.boolean(0.2) else x
    is_projected, split = w.draw.boolean(), int64s(w.draw.choice(([0, 0, heads, depth], [batch, -1, heads, depth])))

    def head(*order: int) -> Tensor:
        source = x @ (w.weight((width, width)) * 0.25) + w.weight([width]) if is_projected else w.fed(x.shape)
        return source.op("Reshape", split).transpose(*order)

    scores = head(0, 2, 1, 3) @ head(0, 2, 3, 1)
    scores = scores / math.sqrt(depth) if w.draw.boolean() else scores * w.number(depth**-0.5, 0.25)
    if w.draw.boolean(0.6):
        scores = scores + w.either(w.draw.choice(((batch, 1, 1, length), (length, length))))
    mixed = scores.op("Softmax", axis=w.draw.choice((3, -1))) @ head(0, 2, 1, 3)
    return mixed.transpose(0, 2, 1, 3).op("Reshape", int64s([0, 0, width]))


def rotary(w: Weaver) -> Tensor:
    *leading, half = w.shape(3, 4)
    x, table = w.fed((*leading, 2 * half)), (leading[-1], 2 * half)
    turned = (-x.part(-1, half, 2 * half)).op("Concat", x.part(-1, 0, half), axis=-1)
    return x * w.either(table) + turned * w.either(table)


IDIOMS = (
    *(layer_norm, rms_norm, residual_norm, embedding, group_norm, unit_length, softmax, masked_softmax),
    *(gelu_erf, gelu_tanh, gated_activation, plain_activation, batch_norm_affine, attention, rotary),
)
