"""The masks and positions of transformers, which models work out in the graph."""

import math
from typing import NamedTuple

import numpy as np

from graphcert.generate.architectures.layers import Layers
from graphcert.generate.architectures.tracer import Length
from graphcert.ops.builder import Tensor
from graphcert.tensors.types import BOOL, FLOAT32, INT64


class Rotation(NamedTuple):
    """The tables of a rotary embedding."""

    cos: Tensor
    sin: Tensor

    def apply(self, g: Layers, x: Tensor) -> Tensor:
        half = g.halved(g.length(x, 3))
        turned = g.cat([-g.slice(x, 3, half), g.slice(x, 3, 0, half)], -1)
        return x * self.cos + turned * self.sin


def rotation(g: Layers, positions: Tensor, depth: int) -> Rotation:
    rates = g.place((0.25 ** np.arange(depth // 2, dtype=np.float32))[None, :, None], fed=False)
    rates = g.to(g.expand(rates, g.length(positions, 0), -1, 1), FLOAT32)
    angles = (rates @ g.to(positions.unsqueeze(1).cast(FLOAT32), FLOAT32)).transpose(0, 2, 1)
    both, is_scaled = g.cat([angles, angles], -1), g.draw.boolean()
    tables = (both.op(op) * 1 if is_scaled else both.op(op) for op in ("Cos", "Sin"))
    return Rotation(*(g.to(table, g.type).unsqueeze(1) for table in tables))


def kept_tokens(g: Layers, length: int) -> Tensor:
    """Feed a mask of ones and zeros, in which some sequences are padded."""
    return g.place(
        (np.arange(length) < g.rng().integers(-(-length // 2), length + 1, (g.batch, 1))).astype(np.int64), True
    )


def _far_below(g: Layers) -> float:
    return g.draw.choice((-1e4, g.type.lowest, g.type.lowest))


def padding_bias(g: Layers, kept: Tensor, queries: Length) -> Tensor:
    """Turn a mask of the kept tokens into what is added to the scores."""
    rows = kept.unsqueeze(1).unsqueeze(2)
    if g.draw.boolean(0.4):
        return (1 - rows.cast(g.type)) * _far_below(g)
    hidden = 1 - g.expand(rows, g.length(kept, 0), 1, queries, g.length(kept, 1)).cast(g.type)
    return g.masked_fill(hidden, hidden.cast(BOOL), _far_below(g))


def causal_bias(g: Layers, kept: Tensor, past: Tensor, queries: Tensor) -> Tensor:
    """Hide from each query the later tokens, any padding, and perhaps those before a window."""
    keys, least = g.length(kept, 1), _far_below(g)
    columns, rows = g.arange(0, keys), g.view(g.arange(past, past + queries), -1, 1)
    if g.draw.boolean(0.7):
        is_hidden, bias = columns.op("Greater", rows), g.full(least, g.type, queries, keys)
        if g.draw.boolean(0.4):
            is_hidden = is_hidden.op("Or", columns.op("Greater", rows - g.draw.integer(2, 4)).op("Not"))
        elif g.opset >= 14:
            bias = bias.op("Trilu", np.array(1), upper=1)
        bias = bias * is_hidden.cast(g.type)
    else:
        square = g.full(least, g.type, queries, queries)
        own = g.arange(0, g.length(square, -1))
        square = g.to(g.masked_fill(square, own.op("Less", g.view(own + 1, g.length(square, -1), 1)), 0), g.type)
        bias = g.cat([g.full(0, g.type, queries, keys - queries), square], -1)
    bias = g.expand(bias.unsqueeze(0).unsqueeze(1), g.length(kept, 0), 1, -1, -1)
    if g.draw.boolean(0.4):
        return g.masked_fill(bias, g.to(padding_bias(g, kept, queries), g.type).cast(BOOL), least)
    if g.draw.boolean(0.4):
        return bias
    is_padding = (g.slice(bias, 3, 0, keys) + g.to(kept.unsqueeze(1).unsqueeze(2).cast(g.type), g.type)).op("Equal", 0)
    return g.assign(bias, keys, g.masked_fill(g.slice(bias, 3, 0, keys), is_padding, least))


def distance_bias(g: Layers, length: Tensor, heads: int) -> Tensor:
    """Look up a bias by the distance between two tokens. Far ones share a bucket by their logarithm."""
    offsets = g.arange(0, length).unsqueeze(0) - g.arange(0, length).unsqueeze(1)
    distances = offsets.op("Abs")
    coarse = ((distances.op("Max", 1).cast(FLOAT32) / 1.5).op("Log") / math.log(4) * 2).cast(INT64) + 2
    far = coarse.op("Min", coarse.op("Shape").op("ConstantOfShape", value=np.array([3])))
    buckets = offsets.op("Greater", 0).cast(INT64) * 4 + distances.where(distances.op("Less", 2), far)
    return g.parameter(8, heads).op("Gather", buckets).transpose(2, 0, 1).unsqueeze(0)


def sine_positions(g: Layers, x: Tensor, width: int) -> Tensor:
    """Encode the place of each token in sines and cosines."""
    counts = g.full(1, FLOAT32, *g.lengths(x)[:2]).cast(BOOL).cast(FLOAT32).op("CumSum", np.array(1, np.int32))
    angles = (counts / (g.slice(counts, 1, -1) + 1e-6) * 6.25).unsqueeze(2)
    angles = angles / angles.like(1.5 ** np.arange(width))
    waves = [g.slice(angles, 2, start, step=2).op(op).unsqueeze(3) for start, op in enumerate(("Sin", "Cos"))]
    return g.to(g.flatten(g.cat(waves, 3), 2), g.type)
