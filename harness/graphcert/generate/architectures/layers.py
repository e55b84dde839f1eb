"""The layers that networks are made of, with weights under which deep bounds stay tight."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from graphcert.generate.architectures.tracer import Tracer
from graphcert.generate.graph_generator import per_channel
from graphcert.ops.builder import Tensor, int64s
from graphcert.tensors.domains import Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.rounding import store
from graphcert.tensors.types import FLOAT32, ElementType

# On both sides of the lengths that kernels and layouts are blocked by.
_WIDTHS = (8, 16, 7, 9, 12, 15, 16, 17, 24, 31, 32, 33)
_TERMS = 3


class Layers(Tracer):
    """A tracer with one model's habits: its norms, its activations, and how it writes a dense layer."""

    def __init__(self, draw: Draw, type_: ElementType) -> None:
        super().__init__(draw, type_)
        self.batch = draw.choice((1, 2))
        self.has_biases, self._is_gemm = draw.boolean(0.75), draw.boolean(0.25)
        self.image_norm = draw.choice((*[self._folded] * 4, self.batch_norm, self._per_channel, self.group_norm))
        self.activation = draw.choice((*[_relu] * 5, _relu6, silu, silu, self._hard_swish, self.gelu, leaky))

    def width(self) -> int:
        return self.draw.choice(_WIDTHS)

    def data(self, *shape: int) -> Tensor:
        values = self.rng().standard_normal(shape)
        return self.place(store(np.rint(2 * values) if self.style is Style.EXACT else values, self.type), fed=True)

    def parameter(self, *shape: int, around: float = 0) -> Tensor:
        """Add a bias or a table, or with `around=1` a gain."""
        rng = self.rng()
        exact = rng.choice([1, 1, -1, 2], shape) if around else rng.integers(-1, 3, shape)
        values = exact if self.style is Style.EXACT else around + rng.uniform(-0.5, 0.5, shape)
        return self.place(store(values.astype(float), self.type), fed=False)

    def kernel(self, shape: Sequence[int], results: int = 0) -> Tensor:
        """Add weights with few terms for each index of the axis of `results`. A long sum would loosen the bounds."""
        rng, count = self.rng(), shape[results]
        rows = np.zeros((count, math.prod(shape) // count))
        sizes = 1 if self.style is Style.EXACT else rng.uniform(0.3, 1, (count, _TERMS))
        places = np.arange(count)[:, None], rng.integers(0, rows.shape[1], (count, _TERMS))
        rows[places] = rng.choice([-1, 1], (count, _TERMS)) * sizes
        weights = np.moveaxis(rows.reshape(count, *np.delete(shape, results)), 0, results)
        return self.place(store(np.ascontiguousarray(weights), self.type), fed=False)

    def conv(self, x: Tensor, maps: int, size: int = 3, *, bias: bool = True, **options: int) -> Tensor:
        """Add a convolution. Its `options` are `stride`, `dilation`, `groups` and `pad`, which defaults to half."""
        rank, groups, dilation = len(x.shape) - 2, options.get("groups", 1), options.get("dilation", 1)
        return x.op(
            "Conv",
            self.kernel((maps, x.shape[1] // groups, *[size] * rank)),
            self.parameter(maps) if bias else None,
            dilations=[dilation] * rank,
            group=groups,
            kernel_shape=[size] * rank,
            pads=[options.get("pad", size // 2 * dilation)] * 2 * rank,
            strides=[options.get("stride", 1)] * rank,
        )

    def up_conv(self, x: Tensor, maps: int) -> Tensor:
        rank, size = len(x.shape) - 2, self.draw.choice((2, 4))
        window = {"kernel_shape": [size] * rank, "pads": [size // 4] * 2 * rank, "strides": [2] * rank}
        return x.op("ConvTranspose", self.kernel((x.shape[1], maps, *[size] * rank), 1), self.parameter(maps), **window)

    def conv_norm(self, x: Tensor, maps: int, size: int = 3, **options: int) -> Tensor:
        return self.image_norm(self.conv(x, maps, size, bias=self.image_norm == self._folded, **options))

    def conv_block(self, x: Tensor, maps: int, size: int = 3, **options: int) -> Tensor:
        return self.activation(self.conv_norm(x, maps, size, **options))

    def pool(self, op: str, x: Tensor, size: int, stride: int) -> Tensor:
        rank = len(x.shape) - 2
        return x.op(op, kernel_shape=[size] * rank, pads=[(size - 1) // 2] * 2 * rank, strides=[stride] * rank)

    def linear(self, x: Tensor, columns: int) -> Tensor:
        bias = self.parameter(columns) if self.has_biases else None
        if len(x.shape) == 2:
            return x.op("Gemm", self.kernel((columns, x.shape[1])), bias, alpha=1.0, beta=1.0, transB=1)
        weights = self.kernel((x.shape[-1], columns), 1)
        if self._is_gemm:
            y = self.view(x, -1, self.length(x, -1)).op("Gemm", weights, bias)
            return self.view(y, *self.lengths(x)[:-1], columns)
        return bias + x @ weights if bias else x @ weights

    def _folded(self, x: Tensor) -> Tensor:
        return x

    def _per_channel(self, x: Tensor) -> Tensor:
        shape = per_channel(x.shape)
        return x * self.parameter(*shape, around=1) + self.parameter(*shape)

    def batch_norm(self, x: Tensor) -> Tensor:
        gain, bias, mean = (self.parameter(x.shape[1], around=each) for each in (1, 0, 0))
        return x.op(
            "BatchNormalization", gain, bias, mean, x.like(self.rng().uniform(0.5, 2, x.shape[1])), epsilon=1e-5
        )

    def group_norm(self, x: Tensor) -> Tensor:
        groups = self.draw.choice([count for count in range(1, 5) if x.shape[1] % count == 0])
        rows, neutral = x.op("Reshape", int64s([0, groups, -1])), (x.like(np.full(groups, each)) for each in (1.0, 0.0))
        return self._per_channel(rows.op("InstanceNormalization", *neutral, epsilon=1e-5).op("Reshape", x.op("Shape")))

    def layer_norm(self, x: Tensor, is_by_hand: bool = False) -> Tensor:
        gain, bias = self.parameter(x.shape[-1], around=1), self.parameter(x.shape[-1])
        if self.opset >= 17 and not is_by_hand:
            return x.op("LayerNormalization", gain, bias, axis=-1, epsilon=1e-5)
        centred = x - self.with_axes("ReduceMean", x, [-1])
        return centred / self._root_mean_square(centred) * gain + bias

    def rms_norm(self, x: Tensor) -> Tensor:
        wide = self.to(x, FLOAT32)
        y = self.draw.choice((wide, x.cast(FLOAT32))) * (wide.like(1) / self._root_mean_square(wide))
        return self.parameter(x.shape[-1], around=1) * (self.to(y, x.type) if self.draw.boolean() else y.cast(x.type))

    def _root_mean_square(self, x: Tensor) -> Tensor:
        return (self.with_axes("ReduceMean", x.op("Pow", 2), [-1]) + 1e-5).op("Sqrt")

    def gelu(self, x: Tensor) -> Tensor:
        if self.opset >= 20:
            return x.op("Gelu", approximate=self.draw.choice(("none", "tanh")))
        if self.draw.boolean(0.7):
            return x * ((x / math.sqrt(2)).op("Erf") + 1) * 0.5
        return x * 0.5 * (((x + x.op("Pow", 3) * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh") + 1)

    def _hard_swish(self, x: Tensor) -> Tensor:
        return x.op("HardSwish") if self.opset >= 14 else x * hard_sigmoid(x)


Block = Callable[[Layers, Tensor], Tensor]


def _relu(x: Tensor) -> Tensor:
    return x.op("Relu")


def _relu6(x: Tensor) -> Tensor:
    return x.op("Clip", 0, 6)


def leaky(x: Tensor) -> Tensor:
    return x.op("LeakyRelu", alpha=0.125)


def silu(x: Tensor) -> Tensor:
    return x * x.op("Sigmoid")


def hard_sigmoid(x: Tensor) -> Tensor:
    return x.op("HardSigmoid", alpha=1 / 6)
