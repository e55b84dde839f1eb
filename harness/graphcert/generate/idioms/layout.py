"""Chains of operators that only move elements, and shapes that are computed in the graph."""

from itertools import pairwise

import numpy as np

from graphcert.generate.graph_generator import GraphGenerator
from graphcert.ops.builder import Tensor, int64s

_RESHAPES = ("Reshape", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_MOVES = ("Slice", "Pad", "Concat", "Gather", "Expand", "Tile", "Transpose", "Split")


def reshape_chain(g: GraphGenerator) -> Tensor:
    y = g.fed()
    for _ in range(g.draw.integer(2, 3)):
        y = g.one_of(y, *_RESHAPES, "Transpose", "Expand")
    return y


def repeated_move(g: GraphGenerator) -> Tensor:
    op = g.draw.choice(_MOVES)
    return g.one_of(g.one_of(g.fed(), op), *g.draw.choice(((op,), _MOVES)))


def transposes_around(g: GraphGenerator) -> Tensor:
    """Put a node between two Transposes. To cancel them, a compiler must rewrite the node's axes and operands."""
    x = g.fed(g.shape(2))
    rank = len(x.shape)
    order = g.draw.choice((g.draw.shuffled(range(rank)), [0, rank - 1, *range(1, rank - 1)]))
    y = x.transpose(*order)
    if g.draw.boolean(0.2):
        y = y.op(g.draw.choice(("Add", "Mul", "Sub")), g.fed(x.shape).transpose(*order))
    y = g.one_of(y)
    if len(y.shape) == rank and g.draw.boolean(0.7):
        return y.transpose(*np.argsort(order).tolist())
    return g.one_of(y, "Transpose")


def reshapes_around(g: GraphGenerator) -> Tensor:
    x = g.fed(g.shape(2))
    y = g.one_of(g.one_of(x, *_RESHAPES))
    return y.op("Reshape", int64s(x.shape)) if y.example.size == x.example.size else g.one_of(y, *_RESHAPES)


def shuffle(g: GraphGenerator) -> Tensor:
    """Spell out a channel shuffle, or depth-to-space in either direction."""
    batch, channels, height, width = g.shape(4, 4)
    forms = (
        ((batch, 2, channels, height, width), (0, 2, 1, 3, 4), (2 * channels, height, width), None),
        ((batch, 2, 2, channels, height, width), (0, 3, 4, 1, 5, 2), (4 * channels, height, width), 2),
        ((batch, channels, 2, 2, height, width), (0, 1, 4, 2, 5, 3), (4 * channels, height, width), 2),
        ((batch, channels, height, 2, width, 2), (0, 3, 5, 1, 2, 4), (channels, 2 * height, 2 * width), 0.5),
    )
    split, order, source, zoom = g.draw.choice(forms)
    y = g.fed((batch, *source)).reshape(split).transpose(*order)
    return y.reshape((batch, -1, *(int(size * (zoom or 1)) for size in source[1:])))


def split_and_join(g: GraphGenerator) -> list[Tensor]:
    """Cut a tensor into pieces with Split, Slice or Gather, and join them again or use them apart."""
    x = g.fed()
    axis = g.axis(len(x.shape))
    length = x.shape[axis]
    borders = [0, *g.draw.subset(range(1, length), 0.7), length]
    how = g.draw.choice(("Split", "Slice", "Gather"))
    if how == "Split":
        pieces = g.split(x, axis, np.diff(borders).tolist())
    elif how == "Slice":
        pieces = [x.op("Slice", int64s([start]), int64s([end]), int64s([axis])) for start, end in pairwise(borders)]
    else:
        shape = g.draw.choice(((), (1,)))
        indices = (np.full(shape, index - length * g.draw.boolean(0.2), np.int64) for index in range(length))
        pieces = [x.op("Gather", index, axis=axis) for index in indices]
    if g.draw.boolean(0.4):
        pieces = g.draw.shuffled(pieces)[g.draw.boolean(0.3) :]
    if g.draw.boolean(0.4):
        return [piece.op("Abs") for piece in pieces]
    return [g.builder.op("Concat", *pieces, axis=axis if g.draw.boolean(0.8) else 0)]


def shape_of(g: GraphGenerator, x: Tensor) -> Tensor:
    """Put a tensor's shape together from its lengths as exporters do, with some as -1 or a constant."""
    whole, pieces = x.op("Shape"), []
    inferred = g.draw.integer(0, 2 * len(x.shape))
    for axis, size in enumerate(x.shape):
        if axis == inferred or g.draw.boolean(0.3):
            pieces.append(g.builder.constant(int64s([-1 if axis == inferred else size])))
        elif g.draw.boolean(0.7):
            pieces.append(g.with_axes("Unsqueeze", whole.op("Gather", np.array(g.signed(axis, len(x.shape)))), [0]))
        else:
            pieces.append(whole.op("Slice", int64s([axis]), int64s([axis + 1])))
    return g.builder.op("Concat", *(g.draw.shuffled(pieces) if g.draw.boolean() else pieces), axis=0)


def computed_shape(g: GraphGenerator) -> Tensor:
    x = g.fed(g.shape(2))
    source = g.one_form(lambda: x, lambda: g.fed(g.draw.shuffled(x.shape)), lambda: g.one_of(x, *_MOVES))
    forms = (
        lambda: x.op("Reshape", shape_of(g, source)),
        lambda: x.op("Reshape", shape_of(g, source)),
        lambda: g.one_of(x, *_RESHAPES).op("Reshape", source.op("Shape")),
        lambda: g.either(g.narrower(source.shape)).op("Expand", source.op("Shape")),
        lambda: source + source.op("Shape").op("ConstantOfShape", value=g.number().example.reshape(1)),
        lambda: g.one_of(source.op("Shape"), "Gather", "Slice", "ReduceProd", "Cast", "Div", "Mul"),
    )
    return g.one_form(*forms)


def needless_broadcast(g: GraphGenerator) -> Tensor:
    shape = g.shape()
    x = g.either(g.narrower(shape))
    if g.draw.boolean(0.7):
        spread = x.op("Expand", int64s(g.compatible(shape)))
    else:
        spread = x.op("Tile", int64s(np.array(shape[len(shape) - len(x.shape) :]) // np.array(x.shape, np.int64)))
    if g.draw.boolean(0.3):
        return g.one_of(spread)
    return g.commuted(g.draw.choice(("Add", "Mul", "Max", "Less")), spread, g.fed(g.narrower(shape)))


def idle_move(g: GraphGenerator) -> Tensor:
    """Build a node that looks like a no-op. Most such nodes keep the shape, but only some also keep the elements."""
    x = g.fed()
    rank, axis, far = len(x.shape), g.axis(len(x.shape)), g.draw.choice((2**63 - 1, 2**31 - 1, 99))
    length, shift = x.shape[axis], [int(index == axis % rank) for index in range(rank)]
    forms = (
        lambda: x.op("Slice", int64s([0]), int64s([far]), int64s([axis]), int64s([g.draw.choice((1, 1, 2))])),
        lambda: x.op("Slice", int64s([-1]), int64s([-far]), int64s([axis]), int64s([-1])),
        lambda: x.op("Gather", int64s(g.draw.choice((range(length), g.draw.shuffled(range(length))))), axis=axis),
        lambda: x.op("Pad", int64s([*shift, *(-each for each in shift)]) * g.draw.integer(-1, 1)),
        lambda: x.op("Concat", *g.draw.subset([x.part(axis, 0, 0)]), axis=axis),
        lambda: x.op("Tile", int64s([1] * rank)),
        lambda: x.op(g.draw.choice(("Sum", "Mean", "Max", "Min"))),
        lambda: g.with_axes(
            g.draw.choice(("ReduceSum", "ReduceMax", "ReduceL1", "ReduceL2", "ReduceSumSquare")),
            *(g.with_axes("Unsqueeze", x, [0]), [0]),
            keepdims=0,
        ),
    )
    return g.one_of(g.one_form(*forms), "Abs", "Neg", "Add")


IDIOMS = (
    *(reshape_chain, repeated_move, transposes_around, reshapes_around, shuffle, split_and_join),
    *(computed_shape, needless_broadcast, idle_move),
)
