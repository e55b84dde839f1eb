"""Chains of operators that only move elements, and shapes that are computed in the graph."""

from itertools import pairwise

import numpy as np

from graphcert.generate.weaver import Weaver
from graphcert.ops import schema
from graphcert.ops.builder import Tensor, int64s

_RESHAPES = ("Reshape", "Reshape", "Squeeze", "Unsqueeze", "Flatten")
_MOVES = ("Slice", "Pad", "Concat", "Gather", "Expand", "Tile", "Transpose", "Split")


def reshape_chain(w: Weaver) -> Tensor:
    y = w.fed()
    for _ in range(w.draw.integer(2, 3)):
        y = w.one_of(y, *_RESHAPES, "Transpose", "Expand")
    return y


def repeated_move(w: Weaver) -> Tensor:
    op = w.draw.choice(_MOVES)
    return w.one_of(w.one_of(w.fed(), op), *w.draw.choice(((op,), _MOVES)))


def transposes_around(w: Weaver) -> Tensor:
    """Pushing one Transpose through a node to cancel the other means rewriting the node's axes and operands."""
    x = w.fed(w.shape(2))
    rank = len(x.shape)
    order = w.draw.choice((w.draw.shuffled(range(rank)), [0, rank - 1, *range(1, rank - 1)]))
    y = x.transpose(*order)
    if w.draw.boolean(0.2):
        y = y.op(w.draw.choice(("Add", "Mul", "Sub")), w.fed(x.shape).transpose(*order))
    y = w.one_of(y)
    if len(y.shape) == rank and w.draw.boolean(0.7):
        return y.transpose(*np.argsort(order).tolist())
    return w.one_of(y, "Transpose")


def reshapes_around(w: Weaver) -> Tensor:
    x = w.fed(w.shape(2))
    y = w.one_of(w.one_of(x, *_RESHAPES))
    return y.op("Reshape", int64s(x.shape)) if y.example.size == x.example.size else w.one_of(y, *_RESHAPES)


def shuffle(w: Weaver) -> Tensor:
    """Channel shuffles, and depth-to-space in both directions."""
    batch, channels, height, width = w.shape(4, 4)
    forms = (
        ((batch, 2, channels, height, width), (0, 2, 1, 3, 4), (2 * channels, height, width), None),
        ((batch, 2, 2, channels, height, width), (0, 3, 4, 1, 5, 2), (4 * channels, height, width), 2),
        ((batch, channels, 2, 2, height, width), (0, 1, 4, 2, 5, 3), (4 * channels, height, width), 2),
        ((batch, channels, height, 2, width, 2), (0, 3, 5, 1, 2, 4), (channels, 2 * height, 2 * width), 0.5),
    )
    split, order, source, zoom = w.draw.choice(forms)
    y = w.fed((batch, *source)).reshape(split).transpose(*order)
    return y.reshape((batch, -1, *(int(size * (zoom or 1)) for size in source[1:])))


def split_and_join(w: Weaver) -> list[Tensor]:
    """Pieces from Split, Slice or Gather, which are joined again or used apart."""
    x = w.fed()
    axis = w.axis(len(x.shape))
    length = x.shape[axis]
    borders = [0, *w.draw.subset(range(1, length), 0.7), length]
    how = w.draw.choice(("Split", "Slice", "Gather"))
    if how == "Split":
        sizes = np.diff(borders).tolist()
        if schema.has_attribute("Split", w.opset, "split"):
            pieces = w.builder.op_with_outputs(len(sizes), "Split", x, axis=axis, split=sizes)
        else:
            pieces = w.builder.op_with_outputs(len(sizes), "Split", x, int64s(sizes), axis=axis)
    elif how == "Slice":
        pieces = [x.op("Slice", int64s([start]), int64s([end]), int64s([axis])) for start, end in pairwise(borders)]
    else:
        shape = w.draw.choice(((), (1,)))
        indices = (np.full(shape, index - length * w.draw.boolean(0.2), np.int64) for index in range(length))
        pieces = [x.op("Gather", index, axis=axis) for index in indices]
    if w.draw.boolean(0.4):
        pieces = w.draw.shuffled(pieces)[w.draw.boolean(0.3) :]
    if w.draw.boolean(0.4):
        return [piece.op("Abs") for piece in pieces]
    return [w.builder.op("Concat", *pieces, axis=axis if w.draw.boolean(0.8) else 0)]


def shape_of(w: Weaver, x: Tensor) -> Tensor:
    """The shape of a tensor, put together from its lengths as exporters do, with some as -1 or a constant."""
    whole, pieces = x.op("Shape"), []
    inferred = w.draw.integer(0, 2 * len(x.shape))
    for axis, size in enumerate(x.shape):
        if axis == inferred or w.draw.boolean(0.3):
            pieces.append(w.builder.constant(int64s([-1 if axis == inferred else size])))
        elif w.draw.boolean(0.7):
            pieces.append(w.with_axes("Unsqueeze", whole.op("Gather", np.array(w.signed(axis, len(x.shape)))), [0]))
        else:
            pieces.append(whole.op("Slice", int64s([axis]), int64s([axis + 1])))
    return w.builder.op("Concat", *(w.draw.shuffled(pieces) if w.draw.boolean() else pieces), axis=0)


def computed_shape(w: Weaver) -> Tensor:
    x = w.fed(w.shape(2))
    source = w.one_form(lambda: x, lambda: w.fed(w.draw.shuffled(x.shape)), lambda: w.one_of(x, *_MOVES))
    forms = (
        lambda: x.op("Reshape", shape_of(w, source)),
        lambda: x.op("Reshape", shape_of(w, source)),
        lambda: w.one_of(x, *_RESHAPES).op("Reshape", source.op("Shape")),
        lambda: w.either(w.narrower(source.shape)).op("Expand", source.op("Shape")),
        lambda: source + source.op("Shape").op("ConstantOfShape", value=w.number().example.reshape(1)),
        lambda: w.one_of(source.op("Shape"), "Gather", "Slice", "ReduceProd", "Cast", "Div", "Mul"),
    )
    return w.one_form(*forms)


def needless_broadcast(w: Weaver) -> Tensor:
    shape = w.shape()
    x = w.either(w.narrower(shape))
    if w.draw.boolean(0.7):
        spread = x.op("Expand", int64s(w.compatible(shape)))
    else:
        spread = x.op("Tile", int64s(np.array(shape[len(shape) - len(x.shape) :]) // np.array(x.shape, np.int64)))
    if w.draw.boolean(0.3):
        return w.one_of(spread)
    return w.commuted(w.draw.choice(("Add", "Mul", "Max", "Less")), spread, w.fed(w.narrower(shape)))


def idle_move(w: Weaver) -> Tensor:
    """Nodes that keep the shape, of which only some also keep the elements."""
    x = w.fed()
    rank, axis, far = len(x.shape), w.axis(len(x.shape)), w.draw.choice((2**63 - 1, 2**31 - 1, 99))
    length, shift = x.shape[axis], [int(index == axis % rank) for index in range(rank)]
    forms = (
        lambda: x.op("Slice", int64s([0]), int64s([far]), int64s([axis]), int64s([w.draw.choice((1, 1, 2))])),
        lambda: x.op("Slice", int64s([-1]), int64s([-far]), int64s([axis]), int64s([-1])),
        lambda: x.op("Gather", int64s(w.draw.choice((range(length), w.draw.shuffled(range(length))))), axis=axis),
        lambda: x.op("Pad", int64s([*shift, *(-each for each in shift)]) * w.draw.integer(-1, 1)),
        lambda: x.op("Concat", *w.draw.subset([x.part(axis, 0, 0)]), axis=axis),
        lambda: x.op("Tile", int64s([1] * rank)),
        lambda: x.op(w.draw.choice(("Sum", "Mean", "Max", "Min"))),
        lambda: w.with_axes(
            w.draw.choice(("ReduceSum", "ReduceMax", "ReduceL1", "ReduceL2", "ReduceSumSquare")),
            *(w.with_axes("Unsqueeze", x, [0]), [0]),
            keepdims=0,
        ),
    )
    return w.one_of(w.one_form(*forms), "Abs", "Neg", "Add")


IDIOMS = (
    *(reshape_chain, repeated_move, transposes_around, reshapes_around, shuffle, split_and_join),
    *(computed_shape, needless_broadcast, idle_move),
)
