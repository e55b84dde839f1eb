"""Transformers on text and on images."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from graphcert.generate.architectures import masks
from graphcert.generate.architectures.layers import Layers, silu
from graphcert.generate.architectures.tracer import Length
from graphcert.generate.architectures.vision import stem
from graphcert.ops.builder import Tensor
from graphcert.tensors.types import FLOAT32

# Heads and their depth, for widths on both sides of 8, 16 and 32.
_HEADS = ((2, 4), (2, 8), (4, 4), (3, 2), (1, 6), (3, 4), (3, 6), (4, 8), (6, 6), (5, 6))
_WORDS = 11


@dataclass
class Transformer:
    """The choices that hold for all layers of one model. `cache` has the keys and values that it returns."""

    g: Layers
    heads: int
    depth: int
    norm: Callable[[Tensor], Tensor]
    norms_first: bool
    bias: Tensor | None = None
    rotation: masks.Rotation | None = None
    past: list[Tensor] = field(default_factory=list)
    cache: list[Tensor] = field(default_factory=list)

    @classmethod
    def drawn(cls, g: Layers, rms_share: float = 0.2) -> "Transformer":
        is_rms = g.draw.boolean(rms_share)
        g.has_biases &= not is_rms
        return cls(g, *g.draw.choice(_HEADS), g.rms_norm if is_rms else g.layer_norm, is_rms or g.draw.boolean())

    @property
    def width(self) -> int:
        return self.heads * self.depth

    def layer(self, x: Tensor, memory: Tensor | None = None) -> Tensor:
        """Apply self-attention, attention to any `memory`, and a feed-forward block."""
        x = self._residual(x, lambda y: self._attention(y, y))
        if memory:
            crossing = Transformer(self.g, self.heads, self.depth, self.norm, self.norms_first)
            x = self._residual(x, lambda y: crossing._attention(y, memory))
        return self._residual(x, self._feed_forward)

    def _residual(self, x: Tensor, block: Callable[[Tensor], Tensor]) -> Tensor:
        y = block(self.norm(x) if self.norms_first else x)
        y = self.g.commuted("Add", x, y * self.g.parameter(self.width, around=1) if self.g.draw.boolean(0.15) else y)
        return y if self.norms_first else self.norm(y)

    def _feed_forward(self, x: Tensor) -> Tensor:
        g, inner = self.g, self.g.width()
        y = g.linear(x, inner)
        forms = (lambda: g.gelu(y), lambda: y.op("Relu"), lambda: silu(y) * g.linear(x, inner))
        return g.linear(
            g.one_form(*forms[: 2 + (self.norm == g.rms_norm)], forms[0 if g.has_biases else 2]), self.width
        )

    def _attention(self, x: Tensor, source: Tensor) -> Tensor:
        g, shared = self.g, self.past[0].shape[1] if self.past else self.heads
        widths, reads_input = [count * self.depth for count in (self.heads, shared, shared)], g.draw.boolean()
        if source is x and g.draw.boolean(0.25):
            projections = g.split(g.linear(x, sum(widths)), 2, widths)
        else:
            projections = [g.linear(each, width) for each, width in zip((x, source, source), widths, strict=True)]

        def in_heads(y: Tensor) -> Tensor:
            batch, length = g.lengths(x if reads_input and source is x else y)[:2]
            lengths: list[Length] = [batch, length, y.shape[2] // self.depth, self.depth]
            inferred = g.draw.choice((None, 1, 2))
            return g.view(y, *(-1 if axis == inferred else each for axis, each in enumerate(lengths)))

        queries, keys, values = map(in_heads, projections)
        queries, values = queries.transpose(0, 2, 1, 3), values.transpose(0, 2, 1, 3)
        if self.past or self.rotation:
            keys = keys.transpose(0, 2, 1, 3)
            queries, keys = (self.rotation.apply(g, y) if self.rotation else y for y in (queries, keys))
            keys, values = self._remembered(keys, values) if self.past else (keys, values)
        keys = keys.transpose(*((0, 1, 3, 2) if self.past or self.rotation else (0, 2, 3, 1)))
        y = self._mixed(queries, keys, values).transpose(0, 2, 1, 3)
        return g.linear(g.view(y, *g.lengths(x if reads_input else y)[:2], g.draw.choice((self.width, -1))), self.width)

    def _remembered(self, *new: Tensor) -> list[Tensor]:
        """Append keys and values to the cache, and repeat each head for the queries that share it."""
        g = self.g
        self.cache = [g.cat(pair, -2) for pair in zip(self.past, new, strict=True)]
        if (sharers := self.heads // new[0].shape[1]) == 1:
            return self.cache

        def repeated(x: Tensor) -> Tensor:
            batch, heads, *rest = g.lengths(x)
            return g.view(g.expand(x.unsqueeze(2), batch, heads, sharers, *rest), batch, heads * sharers, *rest)

        return list(map(repeated, self.cache))

    def _mixed(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        g, root = self.g, math.sqrt(self.depth)

        def by_shape() -> Tensor:
            factor = g.to(
                queries.like(np.ones(1)) / g.slice(queries.op("Shape"), 0, -1).cast(g.type).op("Sqrt"), g.type
            )
            return (queries * factor.op("Sqrt")) @ (keys * factor.op("Sqrt"))

        scores = g.one_form(
            *(by_shape, by_shape, lambda: queries @ keys / root, lambda: (queries / root) @ keys),
            *(lambda: (queries * root**-0.5) @ (keys * root**-0.5), lambda: queries @ keys * (1 / root)),
        )
        if self.bias:
            scores = scores + (g.slice(self.bias, 3, 0, g.length(values, 2)) if self.past else self.bias)
        if g.draw.boolean(0.2):
            return g.to(g.to(scores, FLOAT32).op("Softmax", axis=-1), g.type) @ values
        if g.draw.boolean(0.8):
            return scores.op("Softmax", axis=g.draw.choice((-1, 3))) @ values
        batch, _, *rest = g.lengths(scores)  # older models multiply stacks of matrices
        shares = g.view(scores, batch * self.heads, *rest).op("Softmax", axis=-1)
        return g.view(
            shares @ g.view(values, batch * self.heads, -1, self.depth), batch, self.heads, rest[0], self.depth
        )


def _words(g: Layers, length: int, count: int = _WORDS) -> Tensor:
    return g.place(g.rng().integers(0, count, (g.batch, length)), fed=True)


def encoder(g: Layers) -> list[Tensor]:
    model, words = Transformer.drawn(g), _words(g, length := g.draw.integer(2, 7))
    count, kept = g.length(words, 1), masks.kept_tokens(g, length)
    x, model.bias = g.parameter(_WORDS, model.width).op("Gather", words), masks.padding_bias(g, kept, count)
    if model.norm == g.rms_norm:
        model.bias = masks.distance_bias(g, count, model.heads) + model.bias
    else:
        positions = g.slice(g.place(np.arange(9)[None], fed=False), 1, 0, count)
        x = x + g.parameter(2, model.width).op("Gather", _words(g, length, 2)) if g.draw.boolean() else x
        x = model.norm(x + g.parameter(9, model.width).op("Gather", positions))
    x = model.layer(x)
    x = model.layer(x) if not g.is_dynamic and g.draw.boolean(0.3) else x
    weights = kept.unsqueeze(-1).op("Expand", x.op("Shape")).cast(g.type)
    return g.one_form(
        lambda: [x, g.linear(x.at(1, 0), model.width).op("Tanh")],
        lambda: [g.linear(model.norm(g.gelu(g.linear(x, model.width))), _WORDS)],
        lambda: [(x * weights).sum([1]) / weights.sum([1]).op("Clip", 1e-4)],
    )


def decoder(g: Layers) -> list[Tensor]:
    """Build one step of a language model: its scores for the next word, and its keys and values."""
    model, length, earlier = Transformer.drawn(g, 0.6), g.draw.choice((1, 2, 3, 5)), g.draw.integer(1, 5)
    shared = g.draw.choice([count for count in range(1, model.heads + 1) if model.heads % count == 0])
    words, model.past = _words(g, length), [g.data(g.batch, shared, earlier, model.depth) for _ in range(2)]
    words = g.view(words, -1, g.length(words, 1)) if g.draw.boolean(0.3) else words
    x, past = g.parameter(_WORDS, model.width).op("Gather", words), g.length(model.past[0], g.draw.choice((2, -2)))
    count, kept = g.length(x, 1), masks.kept_tokens(g, earlier + length)
    model.bias = masks.causal_bias(g, kept, past, count)
    positions = g.one_form(
        lambda: g.place(np.tile(np.arange(earlier, earlier + length), (g.batch, 1)), fed=True),
        lambda: g.repeat(g.arange(past, past + count).unsqueeze(0), g.length(words, 0), 1),
        lambda: g.slice(kept.op("CumSum", np.array(1)) - 1, 1, past),
    )
    if model.norm == g.rms_norm:
        model.rotation = masks.rotation(g, positions, model.depth)
    else:
        x = x + g.to(g.parameter(10, model.width).op("Gather", positions), g.type)
    x = model.layer(x, g.data(g.batch, 3, model.width) if g.draw.boolean(0.2) else None)
    return [g.linear(model.norm(x), _WORDS), *model.cache]


def _tokens(g: Layers, image: Tensor) -> Tensor:
    return g.flatten(image, 2).transpose(0, 2, 1)


def vision_transformer(g: Layers) -> Tensor:
    """Build a transformer on patches: with a class token, in shifted windows, or between convolutions."""
    model, kind = Transformer.drawn(g, 0), g.draw.choice(("class", "windows", "hybrid", "queries"))
    if kind == "queries":
        image = g.conv(stem(g, 3), model.width, 1)
    else:
        side = 8 if kind == "windows" else g.draw.choice((4, 6))
        image = g.conv(g.data(g.batch, 3, side, side), model.width, 2, stride=2, pad=0)
    x, (batch, _, *sides) = _tokens(g, image), g.lengths(image)
    if kind == "class":
        x = g.cat([g.expand(g.parameter(1, 1, model.width), batch, -1, -1), x], 1)
        return g.linear(model.norm(model.layer(x + g.parameter(1, *x.shape[1:]))).at(1, 0), g.width())
    if kind == "queries":
        queries = g.repeat(g.parameter(1, 3, model.width), batch, 1, 1)
        x = model.layer(queries, x + masks.sine_positions(g, x, model.width))
        return g.linear(g.linear(model.norm(x), g.width()).op("Relu"), 4).op("Sigmoid")
    if kind == "hybrid":
        maps = g.view(model.layer(model.norm(x)).transpose(0, 2, 1), batch, -1, *sides)
        y = g.linear(g.gelu(_tokens(g, g.conv(maps, model.width, groups=model.width))), model.width)
        maps = g.view(model.norm(y + x), batch, *sides, -1).transpose(0, 3, 1, 2)
        return g.conv_block(g.cat([g.interpolate(g.conv(maps, 8, stride=2), image), maps], 1), g.width(), 1)
    grid, halves = g.roll(g.roll(g.view(x, batch, *sides, -1), 1, -1), 2, -1), [g.halved(side) for side in sides]
    windows = g.view(grid, batch, halves[0], 2, halves[1], 2, model.width).transpose(0, 1, 3, 2, 4, 5)
    model.bias = (
        g.parameter(9, model.heads).op("Gather", g.rng().integers(0, 9, (4, 4))).transpose(2, 0, 1).unsqueeze(0)
    )
    y = g.view(model.layer(g.view(windows, -1, 4, model.width)), batch, *halves, 2, 2, -1).transpose(0, 1, 3, 2, 4, 5)
    return g.roll(g.roll(g.view(y, batch, *sides, -1), 1, 1), 2, 1)
