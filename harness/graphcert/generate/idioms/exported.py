"""Whole blocks, node for node as exporters and quantisers write them. The larger fusions match nothing less."""

import math

import numpy as np

from graphcert.generate.graph_generator import GraphGenerator
from graphcert.generate.idioms.products import ACTIVATIONS, convolved, image
from graphcert.interface.errors import InvalidGraph
from graphcert.ops.builder import Tensor, int64s
from graphcert.tensors.rounding import store
from graphcert.tensors.types import INT4, INT64


def _normalized(g: GraphGenerator, x: Tensor) -> Tensor:
    """Apply a layer norm, which is spelled out in the opsets that have no operator for it."""
    scale, bias = g.weight(x.shape[-1:]), g.weight(x.shape[-1:])
    if g.opset >= 17:
        return x.op("LayerNormalization", scale, bias, axis=-1)
    centred = x - g.with_axes("ReduceMean", x, [-1])
    variance = g.with_axes("ReduceMean", centred.op("Pow", 2), [-1])
    return centred / (variance + g.number(1e-5, 0.25)).op("Sqrt") * scale + bias


def _dense(g: GraphGenerator, x: Tensor, columns: int) -> Tensor:
    weights = g.weight((x.shape[-1], columns)).example
    return x @ g.place(weights / weights.dtype.type(4) if g.type.is_float else weights, fed=False) + g.weight([columns])


def _attended(g: GraphGenerator, x: Tensor, heads: int) -> Tensor:
    """Apply self-attention, with a mask of ones and zeros for the tokens, and add the residual."""
    batch, length, width = x.shape
    split = int64s(g.draw.choice(([0, 0, heads, width // heads],) * 3 + ([0, -1, heads, width // heads],)))

    def head(*order: int) -> Tensor:
        return _dense(g, x, width).op("Reshape", split).transpose(*order)

    kept = np.arange(length) < g.rng().integers(1, length + 1, (batch, 1))
    kept = g.rng().permuted(kept, axis=1) if g.draw.boolean(0.3) else kept
    mask = g.place(kept.astype(g.draw.choice((np.int32, np.int64))), fed=True).unsqueeze(1).unsqueeze(2).cast(g.type)
    scores = head(0, 2, 1, 3) @ head(0, 2, 3, 1) / math.sqrt(width // heads) + (1 - mask) * g.number(-1e4, -1e4, -4)
    mixed = scores.op("Softmax", axis=3) @ head(0, 2, 1, 3)
    return _dense(g, mixed.transpose(0, 2, 1, 3).op("Reshape", int64s([0, 0, width])), width) + x


def encoder_attention(g: GraphGenerator) -> Tensor:
    batch, length, heads, depth = g.shape(4, 4)
    return _attended(g, _normalized(g, g.fed((batch, length, heads * depth))), heads)


def encoder_start(g: GraphGenerator) -> Tensor:
    """Sum the embeddings of words, positions and perhaps segments, then normalise them and apply attention."""
    batch, length, heads, depth = g.shape(4, 4)

    def indices(rows: int) -> Tensor:
        return g.place(g.rng().integers(-rows * g.draw.boolean(0.2), rows, (batch, length)), fed=True)

    def looked_up(rows: int, at: Tensor) -> Tensor:
        return g.weight((rows, heads * depth)).op("Gather", at)

    words = indices(7)
    count = words.op("Shape").at(0, 1).op("Cast", to=INT64.code)
    positions = g.builder.op("Range", np.array(0), count, np.array(1)).unsqueeze(0).op("Expand", words.op("Shape"))
    y = looked_up(7, words) + looked_up(length + 1, positions)
    return _attended(g, _normalized(g, y + looked_up(2, indices(2)) if g.draw.boolean(0.7) else y), heads)


def feed_forward(g: GraphGenerator) -> Tensor:
    """Build a feed-forward block, plain or gated, with or without the residual sum and the norm after it."""
    x, inner = g.fed(g.shape(2, 3)), g.size()
    y = _dense(g, x, inner)
    forms = (
        lambda: y * (((y / math.sqrt(2)).op("Erf")) + 1) * 0.5,
        lambda: y * 0.5 * (((y + y.op("Pow", 3) * 0.044715) * math.sqrt(2 / math.pi)).op("Tanh") + 1),
        lambda: y.op("Gelu", approximate=g.draw.choice(("none", "tanh"))),
        lambda: y * y.op("Sigmoid") * _dense(g, x, inner),
        lambda: g.one_of(y, *ACTIVATIONS),
    )
    y = g.one_form(*forms)
    y = _dense(g, y, x.shape[-1]) if g.draw.boolean(0.8) else y @ g.weight((inner, x.shape[-1]))
    return _normalized(g, g.commuted("Add", y, x)) if g.draw.boolean(0.7) else y


def focus(g: GraphGenerator) -> Tensor:
    """Stack four interleaved slices as channels, which in one order is SpaceToDepth."""
    batch, channels, height, width = g.shape(4, 4)
    x, end = g.fed((batch, channels, 2 * height, 2 * width)), g.draw.choice((2**63 - 1, 99))
    starts = [(0, 0), (0, 1), (1, 0), (1, 1)]

    def phase(row: int, column: int) -> Tensor:
        return x.op("Slice", int64s([row, column]), int64s([end, end]), int64s([2, 3]), int64s([2, 2]))

    return g.builder.op(
        "Concat", *(phase(*each) for each in (g.draw.shuffled(starts) if g.draw.boolean() else starts)), axis=1
    )


def ranged_gather(g: GraphGenerator) -> Tensor:
    """Build a Gather of a computed range, which is a Slice while the range is in bounds and not negative."""
    x = g.fed()
    axis = g.axis(len(x.shape))
    length = x.shape[axis]
    start = g.draw.integer(-length * g.draw.boolean(0.3), length - 1)
    ends = start, g.draw.integer(start + 1, length), g.draw.choice((1, 1, 2))
    ends = (ends[1] - 1, ends[0] - 1, -1) if g.draw.boolean(0.15) else ends
    limits = [g.place(np.array(each), fed=position == 1 or g.draw.boolean(0.2)) for position, each in enumerate(ends)]
    return x.op("Gather", g.builder.op("Range", *limits), axis=axis)


def _through_steps(g: GraphGenerator, x: Tensor, scale: float, zero: np.integer) -> Tensor:
    grid = store(np.array(scale), g.type), np.array(zero)
    return x.op("QuantizeLinear", *grid).op("DequantizeLinear", *grid)


def half_quantized(g: GraphGenerator) -> Tensor:
    """Put quantise pairs around a node whose other operands the quantiser has left in floats."""
    zero = g.draw.choice((np.uint8(128), np.int8(0), np.uint8(g.draw.integer(100, 150))))
    kind = g.draw.choice(("Conv", "Conv", "Gemm", "Where"))
    x = _through_steps(g, image(g) if kind == "Conv" else g.fed(g.shape(2, 2)), 2**-4, zero)
    if kind == "Where":
        condition, other = g.place(g.rng().random(x.shape) < 0.5, fed=True), g.number(0, 1, -1, 0.3, -100)
        y = g.builder.op("Where", condition, *g.draw.shuffled((x, other)))
    elif kind == "Gemm":
        columns = g.size()
        weights = g.weight((x.shape[1], columns))
        weights = _through_steps(g, weights, 2**-4, np.int8(0)) if g.draw.boolean() else weights
        y = x.op("Gemm", weights, g.weight([columns]))
    else:
        y = convolved(g, x)
    return _through_steps(g, g.one_of(y, "Relu", "Clip") if g.draw.boolean(0.3) else y, 2**-2, zero)


def weight_only_dense(g: GraphGenerator) -> Tensor:
    """Build a dense layer with weights in blocks of 4 bits, and then a bias."""
    if g.opset < 21:
        raise InvalidGraph("4-bit types came with opset 21")
    block, columns = g.draw.choice((16, 32)), g.size()
    steps = store(g.rng().integers(-8, 8, (2 * block, columns)), INT4)
    scales = store(np.exp2(g.rng().integers(-4, -1, (2, columns))), g.type)
    weights = g.place(steps, fed=False).op("DequantizeLinear", scales, axis=0, block_size=block)
    y = g.fed((*g.shape(1, 2), 2 * block)) @ weights
    return g.commuted("Add", y, g.weight(g.draw.choice(((columns,), (columns,), g.narrower(y.shape)))))


def leftovers(g: GraphGenerator) -> Tensor:
    """Build a leftover of tracing: a round trip, a shape read through a cast, a reshaped constant or a whole slice."""
    x, grid = g.fed(), (store(np.array(2**-4), g.type), np.array(128, np.uint8))
    steps = g.place(g.rng().integers(0, 256, x.shape).astype(np.uint8), fed=True)
    forms = (
        lambda: steps.op("DequantizeLinear", *grid).op("QuantizeLinear", *grid).cast(g.type),
        lambda: x.op("Reshape", x.cast(g.draw.choice(g.known_types)).op("Shape")),
        lambda: x + g.with_axes("Unsqueeze", g.weight(x.shape[1:]), [g.draw.choice((0, -len(x.shape)))]),
        lambda: x.op("Slice", int64s([0]), int64s([2**63 - 1]), int64s([g.axis(len(x.shape))])).op("Neg"),
    )
    return g.one_form(*forms)


def summed_gemm(g: GraphGenerator) -> Tensor:
    rows, inner, columns = g.shape(3, 3)
    y = g.fed((rows, inner)).op("Gemm", g.either((inner, columns)), alpha=g.draw.choice((1.0, 0.5)))
    return g.commuted("Sum", y, g.either(g.compatible(y.shape)))


IDIOMS = (
    leftovers,
    summed_gemm,
    encoder_attention,
    encoder_start,
    feed_forward,
    focus,
    ranged_gather,
    half_quantized,
    weight_only_dense,
)
