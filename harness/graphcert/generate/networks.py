"""Small networks to train."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from onnx import ModelProto

from graphcert.generate.graphs import named_model
from graphcert.interface.arrays import Array
from graphcert.ops.builder import Builder, Tensor, int64s
from graphcert.tensors.draw import Draw
from graphcert.tensors.rounding import store
from graphcert.tensors.types import BFLOAT16, FLOAT16, FLOAT32

# `master` keeps float32 weights, which the model casts to float16.
PRECISIONS = ("float32", "float16", "master")
TYPES_BY_PRECISION = {  # of the activations, and of the weights
    "float32": (FLOAT32, FLOAT32),
    "float16": (FLOAT16, FLOAT16),
    "master": (FLOAT16, FLOAT32),
    "bfloat16": (BFLOAT16, BFLOAT16),
    "bfloat16-master": (BFLOAT16, FLOAT32),
}
LOSS = "loss"
GAIN = "gain"  # a fed factor on the loss: infinite, it forces an overflow, and tiny, an underflow
LABEL = "label"
CLASSES = 3  # the least number of outputs of a network with labels


@dataclass(frozen=True)
class Network:
    """A model to train, with the names of its weights and inner tensors."""

    model: ModelProto
    weights: tuple[str, ...]
    activations: tuple[str, ...]  # the float tensors between layers
    masks: tuple[str, ...]
    is_half: bool


class Layers:
    """A network that is being built layer by layer, with the names that programs need."""

    def __init__(self, draw: Draw, precision: str) -> None:
        self.builder, self.rng = Builder(draw.opset), draw.rng()
        self.type, self._weight_type = TYPES_BY_PRECISION[precision]
        self._weights: list[str] = []
        self._activations: list[str] = []
        self._masks: list[str] = []

    def input(self, shape: Sequence[int], name: str = "x") -> Tensor:
        return self.builder.input(name, np.zeros(shape, self.type.dtype))

    def activation(self, tensor: Tensor) -> Tensor:
        tensor = tensor.named(f"h{len(self._activations)}")
        self._activations.append(tensor.name)
        return tensor

    def weight(self, values: Array, kind: str = "w") -> Tensor:
        weight = self.builder.constant(store(values, self._weight_type), f"{kind}{len(self._weights)}")
        self._weights.append(weight.name)
        return weight if weight.type is self.type else self.activation(weight.cast(self.type))

    def random_weight(self, shape: Sequence[int], inputs: int, kind: str = "w") -> Tensor:
        return self.weight(self.rng.standard_normal(shape) / math.sqrt(inputs), kind)

    def gemm(self, x: Tensor, width: int, transposed: bool = False) -> Tensor:
        shape = (width, x.shape[1]) if transposed else (x.shape[1], width)
        weight, bias = self.random_weight(shape, x.shape[1]), self.random_weight([width], 4, "b")
        return self.activation(x.op("Gemm", weight, bias, transB=int(transposed)))

    def matmul(self, x: Tensor, width: int) -> Tensor:
        return self.activation(x @ self.random_weight((x.shape[-1], width), x.shape[-1]))

    def conv(self, x: Tensor, channels: int, kernel: Sequence[int], **attributes: object) -> Tensor:
        weight = self.random_weight((channels, x.shape[1], *kernel), x.shape[1] * math.prod(kernel))
        return self.activation(x.op("Conv", weight, **attributes))

    def batch_norm(self, x: Tensor, momentum: float = 0.9) -> Tensor:
        channels, number = x.shape[1], len(self._weights)
        scale = self.weight(self.rng.uniform(0.5, 1.5, channels), "scale")
        bias = self.random_weight([channels], 4, "b")
        mean = self.builder.constant(np.zeros(channels, self.type.dtype), f"mean{number}")
        variance = self.builder.constant(np.ones(channels, self.type.dtype), f"variance{number}")
        operands = (x, scale, bias, mean, variance)
        y, *_ = self.builder.op_with_outputs(3, "BatchNormalization", *operands, training_mode=1, momentum=momentum)
        return self.activation(y)

    def dropout(self, x: Tensor, ratio: float) -> Tensor:
        y, mask = self.builder.op_with_outputs(2, "Dropout", x, np.array(ratio, np.float32), np.array(True))
        self._masks.append(mask.named(f"mask{len(self._masks)}").name)
        return self.activation(y)

    def identity_loss(self, x: Tensor, mean: bool = True) -> Tensor:
        # In float32, since the sum behind a float16 mean can overflow.
        return x.cast(FLOAT32).reduce("ReduceMean" if mean else "ReduceSum")

    def l1_loss(self, x: Tensor, factor: float, mean: bool = True) -> Tensor:
        return self.identity_loss(x.op("Abs"), mean) * factor

    def squared_loss(self, x: Tensor) -> Tensor:
        error = self.activation(x - self.input(x.shape, "target")).cast(FLOAT32)
        return self.identity_loss(error * error)

    def likelihood_loss(self, probabilities: Tensor, ignored: int | None = None, mean: bool = True) -> Tensor:
        samples, classes = probabilities.shape
        label = self.builder.input(LABEL, np.zeros(samples, np.int32))
        chosen = label.reshape((samples, 1)).op("Equal", np.arange(classes, dtype=np.int32))
        picked = probabilities.cast(FLOAT32).where(chosen).sum([1])
        losses = -picked.op("Max", probabilities.type.smallest_normal).op("Log")
        if ignored is None:
            return self.identity_loss(losses, mean)
        kept = label.op("Equal", ignored).op("Not")
        total = losses.where(kept).sum()
        return total / kept.cast(FLOAT32).sum().op("Max", 1) if mean else total

    def finish(self, *outputs: Tensor) -> Network:
        model = named_model(outputs, self.builder)
        return Network(model, tuple(self._weights), tuple(self._activations), tuple(self._masks), self.type.bits == 16)

    def with_loss(self, loss: Tensor, gain: bool = False) -> Network:
        if gain:
            loss = loss * self.builder.input(GAIN, np.ones((), np.float32))
        return self.finish(loss.named(LOSS))


def any_precision(draw: Draw, options: Sequence[str] = PRECISIONS) -> str:
    """Draw one of these precisions: one that the backend has, if it has any of them."""
    return draw.choice([each for each in options if each == "float32" or draw.has_type(FLOAT16)] or options)


def network(
    draw: Draw, precision: str, dropout: bool = False, gain: bool = False, per_sample: bool = False, depth: int = 1
) -> Network:
    """Draw at least `depth` dense layers, perhaps after a convolution. `per_sample` keeps samples from mixing."""
    layers = Layers(draw, precision)
    normalises = not per_sample and draw.boolean(0.2)
    samples = draw.integer(4, 6) if normalises else draw.integer(1, 4)
    x = _convolution(draw, layers, samples) if draw.boolean(0.2) else layers.input((samples, _width(draw)))
    count = depth + draw.integer(0, 2)
    has_labels = draw.boolean(0.3)
    dropped = draw.integer(0, count - 1) if dropout else None
    for index in range(count):
        width = max(_width(draw), CLASSES if has_labels else 1)
        if normalises and index == 0:
            x = layers.activation(layers.batch_norm(layers.matmul(x, width), draw.choice((0.9, 0.5))).op("Tanh"))
        else:
            x = _dense(draw, layers, x, width)
        if index == dropped or (dropout and draw.boolean(0.3)):
            x = layers.dropout(x, draw.choice((0.5, 0.25, 0.4, 0.1)))
    mean = not draw.boolean(0.3)
    if has_labels:
        ignored = None if per_sample else draw.choice((None, 1))
        return layers.with_loss(layers.likelihood_loss(layers.activation(x.op("Softmax")), ignored, mean), gain)
    kind = draw.choice(("identity", "squared", "l1"))
    if kind == "squared":
        return layers.with_loss(layers.squared_loss(x), gain)
    return layers.with_loss(layers.l1_loss(x, 0.5, mean) if kind == "l1" else layers.identity_loss(x, mean), gain)


def transformer(draw: Draw, precision: str) -> Network:
    """Draw a transformer as exporters write it: an embedding, a layer or two, and a cross-entropy."""
    layers, (heads, tokens, size) = Layers(draw, precision), draw.choice(((2, 3, 2), (1, 4, 4), (2, 5, 4)))
    width, keep = heads * size, layers.activation
    labels = layers.builder.input(LABEL, np.zeros(tokens, np.int64))

    def normed(x: Tensor) -> Tensor:
        gain = layers.weight(layers.rng.uniform(0.5, 1.5, width), "scale")
        if draw.opset >= 23 and draw.boolean():
            return keep(x.op("RMSNormalization", gain))
        return keep(x.op("LayerNormalization", gain, layers.random_weight([width], 4, "b")))

    x = keep(keep(layers.random_weight((CLASSES + 2, width), 1).op("Gather", labels)) + layers.input((tokens, width)))
    for _ in range(draw.integer(1, 2)):
        parts = layers.builder.op_with_outputs(
            3, "Split", layers.matmul(normed(x), 3 * width), int64s([width] * 3), axis=1
        )
        q, k, v = (keep(each.reshape((1, tokens, heads, size)).transpose(0, 2, 1, 3)) for each in parts)
        if draw.opset >= 23 and draw.boolean():
            context = q.op("Attention", k, v, is_causal=1)
        else:
            scores = keep(
                q.op("Einsum", k, equation="bhqd,bhkd->bhqk") if draw.boolean() else q @ k.transpose(0, 1, 3, 2)
            )
            mask = scores.like(np.triu(np.full((tokens, tokens), -1000), 1))
            context = keep(keep(scores * 0.5 + mask).op("Softmax", axis=-1)) @ v
        x = keep(x + layers.matmul(keep(context).transpose(0, 2, 1, 3).reshape((tokens, width)), width))
        hidden = layers.gemm(normed(x), 2 * width)
        hidden = keep(
            hidden.op("Gelu") if draw.opset >= 20 and draw.boolean() else hidden * (keep((hidden * 0.75).op("Erf")) + 1)
        )
        x = keep(x + layers.matmul(hidden, width))
    return layers.with_loss(layers.matmul(x, CLASSES).cast(FLOAT32).op("SoftmaxCrossEntropyLoss", labels))


def regression(draw: Draw, precision: str, widths: Sequence[int], samples: int = 3, dropout: bool = False) -> Network:
    """Build dense layers under a squared error. No value in them is round, and the gain can make all overflow."""
    layers = Layers(draw, precision)
    x = layers.input((samples, widths[0]))
    for number, width in enumerate(widths[1:]):
        if number:
            x = layers.activation(x.op("Tanh"))
            x = layers.dropout(x, 0.25) if dropout else x
        x = layers.activation(layers.matmul(x, width) + layers.random_weight([width], 4, "b"))
    return layers.with_loss(layers.squared_loss(x), gain=True)


def shallow_network(draw: Draw, precision: str, gain: bool = False) -> Network:
    """Draw one layer whose gradients are exact on exact inputs, so that bounds are tight with nothing observed."""
    layers = Layers(draw, precision)
    y = layers.gemm(layers.input((draw.integer(1, 3), draw.integer(1, 5))), _width(draw), draw.boolean())
    y = layers.activation(y.op("Relu")) if draw.boolean() else y
    return layers.with_loss(layers.l1_loss(y, 0.5, False) if draw.boolean() else layers.identity_loss(y, False), gain)


def _width(draw: Draw) -> int:
    return draw.choice((1, 2, 3, 4, 5, 7, 8, 9, 17))


def _convolution(draw: Draw, layers: Layers, samples: int) -> Tensor:
    x = layers.input((samples, draw.integer(1, 2), draw.integer(3, 4), 3))
    pads = [draw.integer(0, 1) for _ in range(4)]
    y = layers.conv(x, draw.integer(1, 2), (draw.integer(1, 3), 2), strides=[draw.integer(1, 2), 2], pads=pads)
    return layers.activation(y.reshape((samples, math.prod(y.shape[1:]))))


def _dense(draw: Draw, layers: Layers, x: Tensor, width: int) -> Tensor:
    form = draw.choice(("matmul", "gemm", "gemm", "bias", "shared"))
    y = layers.gemm(x, width, draw.boolean()) if form == "gemm" else layers.matmul(x, width)
    if form == "bias":
        y = layers.activation(y + layers.random_weight([width], 4, "b"))
    if form == "shared":  # a weight and an activation with two users each, whose gradients must be added
        weight = layers.random_weight((width, width), 2 * width)
        y = layers.activation(y + layers.activation(layers.activation(y @ weight) @ weight))
    function = draw.choice((None, "Relu", "Tanh", "Sigmoid"))
    return layers.activation(y.op(function)) if function else y
