"""What exporters write for one call of a framework where ONNX has no such operator. Optimisers fold each back."""

import math

import numpy as np

from graphcert.generate.graph_generator import GraphGenerator, filled
from graphcert.generate.idioms.products import image
from graphcert.ops.builder import Tensor, int64s


def halves(g: GraphGenerator) -> list[Tensor]:
    """Take a tensor's two halves by Slice, mostly along its last axis."""
    x = g.fed((*g.shape(1, 2), g.draw.choice((4, 4, 6, 5))))
    axis, length = g.draw.choice((-1, -1, len(x.shape) - 1, 0)), x.shape[-1]
    middle = length // 2 + g.draw.boolean(0.15)
    pieces = [x.op("Slice", int64s([a]), int64s([b]), int64s([axis])) for a, b in ((0, middle), (middle, length))]
    return [piece.op("Abs") for piece in pieces]


def flattened_dense(g: GraphGenerator) -> Tensor:
    """Apply a dense layer to a stack of matrices by way of one matrix, and add to or scale the result."""
    batch, rows, inner, columns = g.shape(4, 4)
    flat = g.fed((batch, rows, inner)).reshape((batch * rows, inner))
    bias = g.weight([columns]) if g.draw.boolean() else None
    forms = (
        lambda: flat @ g.either((inner, columns)),
        lambda: flat.op("Gemm", g.weight((columns, inner)), bias, transB=1),
        lambda: flat.op("Gemm", g.weight((inner, columns)), bias),
    )
    shapes = (*[(batch, rows, columns)] * 4, (rows, batch, columns), (batch, columns, rows), (batch, rows * columns))
    y = g.one_form(*forms).reshape(g.draw.choice(shapes))
    operand = g.draw.choice((y.shape[-1:], y.shape[-1:], g.compatible(y.shape)))
    return y.op(g.draw.choice(("Add", "Mul")), g.weight(operand)) if g.draw.boolean(0.7) else y


def assigned_rows(g: GraphGenerator) -> Tensor:
    """Assign to a range of rows by ScatterND, which is a copy if the range is all of them, in order."""
    x = g.fed(g.shape(2, 3))
    axis = g.draw.choice((0, 0, int(np.argmin(x.shape))))
    length = x.op("Shape", **({"start": 0} if g.opset >= 15 else {})).op("Gather", np.array(axis), axis=0)
    count = x.shape[axis]
    forms = (
        lambda: g.with_axes("Unsqueeze", g.builder.op("Range", np.array(0), length, np.array(1)), [-1]),
        lambda: g.builder.constant(int64s(range(count)).reshape(-1, 1)),
        lambda: g.builder.constant(int64s(g.draw.shuffled(range(count))).reshape(-1, 1)),
    )
    reduction = {"reduction": g.draw.choice(("none", "none", "add"))} if g.opset >= 16 else {}
    return x.op("ScatterND", g.one_form(*forms), g.fed((count, *x.shape[1:])), **reduction)


def clamp(g: GraphGenerator) -> Tensor:
    """Bound a tensor on both sides by Min and Max, with bounds that may cross."""
    first, second = g.draw.shuffled(("Min", "Max"))
    return g.fed().op(first, g.number()).op(second, g.number())


def restored_axes(g: GraphGenerator) -> Tensor:
    """Put an axis back after a reduction that dropped it, or add two axes one after the other."""
    x = g.fed(g.shape(2, 3))
    axis = g.axis(len(x.shape))
    if g.draw.boolean():
        return g.with_axes("Unsqueeze", g.with_axes("Unsqueeze", x, [axis]), [g.axis(len(x.shape) + 2)])
    reduced = g.with_axes(g.draw.choice(("ReduceSum", "ReduceSum", "ReduceMean")), x, [axis], keepdims=0)
    return g.with_axes("Unsqueeze", reduced, [axis])


def reshaped_like(g: GraphGenerator) -> Tensor:
    """Give a tensor the shape of another, read length by length, and now and then in another order or only in part."""
    model = g.fed(g.shape(2, 3))
    whole, axes = model.op("Shape"), list(range(len(model.shape)))
    read = g.draw.choice((axes, axes, g.draw.shuffled(axes), axes[:-1]))
    lengths = [g.with_axes("Unsqueeze", whole.op("Gather", np.array(axis)), [0]) for axis in read]
    lengths += [g.builder.constant(int64s([-1]))] * (len(read) < len(axes) or g.draw.boolean(0.15))
    shape = g.builder.op("Concat", *(g.draw.shuffled(lengths) if g.draw.boolean(0.2) else lengths), axis=0)
    return g.fed([math.prod(model.shape)]).op("Reshape", shape)


def regrouped_axes(g: GraphGenerator) -> Tensor:
    """Split an axis, or join two, between two Transposes, as the heads of attention are moved."""
    sizes = g.shape(4, 4)
    at = g.draw.integer(0, 2)
    joined = (*sizes[:at], sizes[at] * sizes[at + 1], *sizes[at + 2 :])
    before, after = g.draw.choice(((joined, sizes), (joined, sizes), (sizes, joined), (joined, sizes[::-1])))
    order = g.draw.shuffled(range(len(before)))
    y = g.fed([before[order.index(axis)] for axis in range(len(before))]).transpose(*order)
    inferred = g.draw.integer(0, 2 * len(after))
    y = y.reshape([-1 if axis == inferred else size for axis, size in enumerate(after)])
    return y.transpose(*g.draw.shuffled(range(len(after))))


def padded_apart(g: GraphGenerator) -> Tensor:
    """Pad in a node of its own, channels too now and then, before a window that may pad by itself as well."""
    x = image(g)
    axes = list(range(2 - g.draw.boolean(0.25), len(x.shape)))
    pads = np.array([[g.draw.integer(0, 2) * (axis in axes) for axis in range(len(x.shape))] for _ in range(2)])
    by_axes = g.opset >= 18 and g.draw.boolean()
    y = x.op("Pad", int64s(pads[:, axes].ravel()), None, int64s(axes)) if by_axes else x.op("Pad", int64s(pads.ravel()))
    kernel = [g.draw.integer(1, 3) for _ in x.shape[2:]]
    auto_pad = g.draw.choice(("NOTSET", "NOTSET", "SAME_UPPER", "VALID"))
    own = {"pads": [g.draw.integer(0, 1)] * 2 * len(kernel)} if auto_pad == "NOTSET" else {}
    if g.draw.boolean():  # with a window that is wider than both paddings together
        window = {"kernel_shape": [4] * len(kernel), "pads": [1] * 2 * len(kernel)}
        return y.op("AveragePool", **window, count_include_pad=int(g.draw.boolean(0.25)))
    return y.op("Conv", g.weight((g.size(), y.shape[1], *kernel)), kernel_shape=kernel, auto_pad=auto_pad, **own)


def lookalikes(g: GraphGenerator) -> list[Tensor]:
    """Build tensors that are almost one: fills of one shape with two numbers, or one vector as a row and a column."""
    size = g.size() + 1
    x, vector = g.fed((size, size)), g.weight([size]).example
    if g.draw.boolean():
        return [x + g.place(vector.reshape(shape), fed=False) for shape in ((size, 1), (1, size))]
    shape = x.op("Shape")
    return [x + shape.op("ConstantOfShape", value=filled([1], number, g.type)) for number in (0, 1)]


IDIOMS = (
    *(halves, flattened_dense, assigned_rows, clamp, restored_axes),
    *(reshaped_like, regrouped_axes, padded_apart, lookalikes),
)
