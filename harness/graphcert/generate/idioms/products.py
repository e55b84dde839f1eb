"""Matrix products, convolutions and pools, with the neighbours that get folded into them."""

import numpy as np

from graphcert.generate.idioms.layers import normalized_batch
from graphcert.generate.weaver import Weaver
from graphcert.ops.builder import Tensor, int64s

ACTIVATIONS = ("Relu", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Elu", "Softplus", "Selu")
POOLS = ("MaxPool", "AveragePool", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "LpPool")


def product_shapes(w: Weaver) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Matrices, stacks of them that broadcast, and vectors."""
    rows, inner, columns = w.shape(3, 3)
    batch = w.shape(0, 2) if w.draw.boolean() else ()
    left = w.draw.choice((*[(*batch, rows, inner)] * 4, (rows, inner), (inner,)))
    return left, w.draw.choice((*[(inner, columns)] * 3, *[(*w.narrower(batch), inner, columns)] * 2, (inner,)))


def image(w: Weaver) -> Tensor:
    """Some have enough channels for a blocked layout."""
    channels = w.draw.choice((w.size(), w.size(), w.size(), 8, 16))
    return w.fed((w.draw.integer(1, 2), channels, *(w.size() + 2 for _ in range(w.draw.choice((2, 2, 2, 2, 1, 3))))))


def convolved(w: Weaver, x: Tensor) -> Tensor:
    """With constant weights, which is what lets a compiler fold its neighbours in."""
    if w.draw.boolean(0.3):
        return w.one_of(x, "Conv", "ConvTranspose")
    channels, rank = x.shape[1], len(x.shape) - 2
    groups = w.draw.choice((1, 1, channels))
    maps, kernel = groups * w.draw.choice((1, w.size(), 8)), [w.draw.integer(1, min(size, 3)) for size in x.shape[2:]]
    attributes = {"pads": [w.draw.integer(0, 1) for _ in range(2 * rank)]} if w.draw.boolean() else {}
    attributes |= {"strides": [w.draw.integer(1, 2) for _ in range(rank)]} if w.draw.boolean(0.3) else {}
    bias = w.weight([maps]) if w.draw.boolean() else None
    return x.op("Conv", w.weight((maps, channels // groups, *kernel)), bias, group=groups, **attributes)


def _scaled(w: Weaver, x: Tensor) -> Tensor:
    factor = w.number(2, 0.5, -1, 3, 1)
    return x / factor if w.draw.boolean(0.4) else w.commuted("Mul", x, factor)


def _transposed(w: Weaver, shape: tuple[int, ...]) -> Tensor:
    """A tensor of this shape, as the result of a Transpose."""
    rank = len(shape)
    swap = [*range(rank - 2), rank - 1, rank - 2] if rank > 1 else [0]
    order = w.draw.choice((swap, swap, swap, [*range(1, rank), 0], w.draw.shuffled(range(rank))))
    x = w.fed([shape[order.index(axis)] for axis in range(rank)])
    return x.op("Transpose") if order == [*range(rank)][::-1] and w.draw.boolean() else x.transpose(*order)


def scaled_product(w: Weaver) -> Tensor:
    left, right = product_shapes(w)
    places = w.draw.subset(range(3), 0.3) or [w.draw.integer(0, 2)]
    a, b = w.fed(left), w.either(right)
    y = (_scaled(w, a) if 0 in places else a) @ (_scaled(w, b) if 1 in places else b)
    return _scaled(w, y) if 2 in places else y


def transposed_product(w: Weaver) -> Tensor:
    left, right = product_shapes(w)
    places = w.draw.subset(range(3), 0.3) or [w.draw.integer(0, 2)]
    y = (_transposed(w, left) if 0 in places else w.fed(left)) @ (
        _transposed(w, right) if 1 in places else w.either(right)
    )
    y = _scaled(w, y) if w.draw.boolean(0.2) else y
    return w.one_of(y, "Transpose") if 2 in places else y


def dense_layer(w: Weaver) -> Tensor:
    left, right = product_shapes(w)
    y = w.fed(left) @ w.either(right)
    if len(y.shape) > 1 and w.draw.boolean(0.25):
        return normalized_batch(w, y)
    y = w.commuted("Add", y, w.either(w.draw.choice((y.shape[-1:], w.compatible(y.shape)))))
    return w.one_of(y, *ACTIVATIONS) if w.draw.boolean(0.4) else y


def gemm_neighbours(w: Weaver) -> Tensor:
    rows, inner, columns = w.shape(3, 3)
    flags = {"transA": int(w.draw.boolean()), "transB": int(w.draw.boolean())}
    shapes = (rows, inner)[:: -1 if flags["transA"] else 1], (inner, columns)[:: -1 if flags["transB"] else 1]
    a, b = (_transposed(w, shape) if w.draw.boolean(0.3) else w.either(shape) for shape in shapes)
    c = w.either(w.narrower((rows, columns))) if w.draw.boolean() else None
    y = a.op("Gemm", b, c, alpha=w.draw.choice((1.0, 1.0, 0.5)), beta=w.draw.choice((1.0, 1.0, 2.0, 0.0)), **flags)
    if w.draw.boolean(0.15):
        return normalized_batch(w, y)
    return w.one_of(y, *w.draw.choice((("Add", "Sum", "Mul"), ("Transpose",), ACTIVATIONS)))


def several_products(w: Weaver) -> list[Tensor]:
    """In a row, or side by side on one operand."""
    left, right = product_shapes(w)
    x = w.fed(left)
    first, second = x @ w.weight(right), x @ w.weight(right)
    forms = (
        lambda: [first @ w.weight((first.shape[-1], w.size()))],
        lambda: [first + second],
        lambda: [first.op("Concat", second, axis=w.axis(len(first.shape)))],
        lambda: [first + w.weight(first.shape[-1:]), second + w.weight(w.narrower(second.shape))],
    )
    return w.one_form(*forms)


def conv_affine(w: Weaver) -> Tensor:
    y = convolved(w, image(w))
    for _ in range(w.draw.integer(1, 2)):
        channels = (y.shape[1], *[1] * (len(y.shape) - 2))
        constant = w.weight(w.draw.choice((channels, channels, (1, *channels), ())))
        op = w.draw.choice(("Add", "Mul", "Add", "Mul", "Sub", None, None))
        y = normalized_batch(w, y) if op is None else y.op(op, constant)
    return y


def affine_conv(w: Weaver) -> Tensor:
    x = image(w)
    constant = w.weight(w.draw.choice(((x.shape[1], *[1] * (len(x.shape) - 2)), ())))
    op = w.draw.choice(("Mul", "Add", "Sub", None))
    return convolved(w, normalized_batch(w, x) if op is None else x.op(op, constant))


def conv_activation(w: Weaver) -> Tensor:
    x = image(w)
    y = convolved(w, x)
    if w.draw.boolean():
        others = (lambda: w.fed(y.shape), lambda: w.fed(w.narrower(y.shape)), lambda: convolved(w, x), lambda: y)
        y = w.commuted("Add", y, w.one_form(*others))
    return w.one_of(y, *ACTIVATIONS)


def conv_stack(w: Weaver) -> Tensor:
    """What follows a convolution may be moved into its blocked layout."""
    y = convolved(w, image(w))
    y = w.one_of(y, *w.draw.choice((POOLS, ("Concat", "Resize", "Transpose", "Mul", "Split", "Slice", "ReduceMean"))))
    return convolved(w, y) if len(y.shape) > 2 and w.draw.boolean(0.4) else y


def padded_window(w: Weaver) -> Tensor:
    x = image(w)
    spatial = len(x.shape) - 2
    widths = (0, 1, 1, 2, *([-1] if w.draw.boolean(0.1) else []))
    pads = [
        pad
        for _ in range(2)
        for pad in (0, int(w.draw.boolean(0.05)), *(w.draw.choice(widths) for _ in range(spatial)))
    ]
    value = w.draw.choice((None, None, x.like(0), w.number(), x.like(np.array(w.type.lowest))))
    y = x.op("Pad", int64s(pads), value, mode=w.draw.choice((*["constant"] * 6, "reflect", "edge")))
    if w.draw.boolean(0.3):
        return convolved(w, y)
    if w.draw.boolean():
        return w.one_of(y, *POOLS)
    return y.op(w.draw.choice(POOLS[:2]), kernel_shape=[w.draw.integer(2, 3)] * spatial)


def pool_neighbours(w: Weaver) -> Tensor:
    neighbours = ("Relu", "Mul", "Add", "Neg", "Clip", "Cast", *POOLS[:2])
    if w.draw.boolean():
        return w.one_of(w.one_of(image(w), *neighbours), *POOLS)
    return w.one_of(w.one_of(image(w), *POOLS), *neighbours)


IDIOMS = (
    *(scaled_product, transposed_product, dense_layer, gemm_neighbours, several_products),
    *(conv_affine, affine_conv, conv_activation, conv_stack, padded_window, pool_neighbours),
)
