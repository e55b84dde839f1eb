"""Matrix products, convolutions and pools, with the neighbours that get folded into them."""

import numpy as np

from graphcert.generate.graph_generator import GraphGenerator, per_channel
from graphcert.generate.idioms.layers import normalized_batch
from graphcert.interface.errors import InvalidGraph
from graphcert.ops.builder import Tensor, int64s

ACTIVATIONS = ("Relu", "Relu", "Clip", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Elu", "Softplus", "Selu")
POOLS = ("MaxPool", "AveragePool", "MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "LpPool")


def product_shapes(g: GraphGenerator) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Draw the shapes of a product's operands: matrices, stacks of them that broadcast, or vectors."""
    rows, inner, columns = g.shape(3, 3)
    batch = g.shape(0, 2) if g.draw.boolean() else ()
    left = g.draw.choice((*[(*batch, rows, inner)] * 4, (rows, inner), (inner,)))
    return left, g.draw.choice((*[(inner, columns)] * 3, *[(*g.narrower(batch), inner, columns)] * 2, (inner,)))


def image(g: GraphGenerator) -> Tensor:
    """Feed an image, sometimes with enough channels for a blocked layout."""
    channels = g.draw.choice((g.size(), g.size(), g.size(), 8, 16))
    return g.fed((g.draw.integer(1, 2), channels, *(g.size() + 2 for _ in range(g.draw.choice((2, 2, 2, 2, 1, 3))))))


def convolved(g: GraphGenerator, x: Tensor) -> Tensor:
    """Convolve `x`, mostly with constant weights, which let a compiler fold the neighbouring nodes in."""
    if g.draw.boolean(0.3):
        return g.one_of(x, "Conv", "ConvTranspose")
    if 0 in x.shape[2:]:
        raise InvalidGraph("no kernel fits an empty image")
    channels, rank = x.shape[1], len(x.shape) - 2
    groups = g.draw.choice((1, 1, channels))
    maps, kernel = groups * g.draw.choice((1, g.size(), 8)), [g.draw.integer(1, min(size, 3)) for size in x.shape[2:]]
    attributes = {"pads": [g.draw.integer(0, 1) for _ in range(2 * rank)]} if g.draw.boolean() else {}
    attributes |= {"strides": [g.draw.integer(1, 2) for _ in range(rank)]} if g.draw.boolean(0.3) else {}
    bias = g.weight([maps]) if g.draw.boolean() else None
    return x.op("Conv", g.weight((maps, channels // groups, *kernel)), bias, group=groups, **attributes)


def _scaled(g: GraphGenerator, x: Tensor) -> Tensor:
    factor = g.number(2, 0.5, -1, 3, 1)
    return x / factor if g.draw.boolean(0.4) else g.commuted("Mul", x, factor)


def _transposed(g: GraphGenerator, shape: tuple[int, ...]) -> Tensor:
    """Feed a tensor through a Transpose whose result has this shape."""
    rank = len(shape)
    swap = [*range(rank - 2), rank - 1, rank - 2] if rank > 1 else [0]
    order = g.draw.choice((swap, swap, swap, [*range(1, rank), 0], g.draw.shuffled(range(rank))))
    x = g.fed([shape[order.index(axis)] for axis in range(rank)])
    return x.op("Transpose") if order == [*range(rank)][::-1] and g.draw.boolean() else x.transpose(*order)


def scaled_product(g: GraphGenerator) -> Tensor:
    left, right = product_shapes(g)
    places = g.draw.subset(range(3), 0.3) or [g.draw.integer(0, 2)]
    a, b = g.fed(left), g.either(right)
    y = (_scaled(g, a) if 0 in places else a) @ (_scaled(g, b) if 1 in places else b)
    return _scaled(g, y) if 2 in places else y


def transposed_product(g: GraphGenerator) -> Tensor:
    left, right = product_shapes(g)
    places = g.draw.subset(range(3), 0.3) or [g.draw.integer(0, 2)]
    y = (_transposed(g, left) if 0 in places else g.fed(left)) @ (
        _transposed(g, right) if 1 in places else g.either(right)
    )
    y = _scaled(g, y) if g.draw.boolean(0.2) else y
    return g.one_of(y, "Transpose") if 2 in places else y


def dense_layer(g: GraphGenerator) -> Tensor:
    left, right = product_shapes(g)
    y = g.fed(left) @ g.either(right)
    if len(y.shape) > 1 and g.draw.boolean(0.25):
        return normalized_batch(g, y)
    y = g.commuted("Add", y, g.either(g.draw.choice((y.shape[-1:], g.compatible(y.shape)))))
    return g.one_of(y, *ACTIVATIONS) if g.draw.boolean(0.4) else y


def gemm_neighbours(g: GraphGenerator) -> Tensor:
    rows, inner, columns = g.shape(3, 3)
    flags = {"transA": int(g.draw.boolean()), "transB": int(g.draw.boolean())}
    shapes = (rows, inner)[:: -1 if flags["transA"] else 1], (inner, columns)[:: -1 if flags["transB"] else 1]
    a, b = (_transposed(g, shape) if g.draw.boolean(0.3) else g.either(shape) for shape in shapes)
    c = g.either(g.narrower((rows, columns))) if g.draw.boolean() else None
    y = a.op("Gemm", b, c, alpha=g.draw.choice((1.0, 1.0, 0.5)), beta=g.draw.choice((1.0, 1.0, 2.0, 0.0)), **flags)
    if g.draw.boolean(0.15):
        return normalized_batch(g, y)
    return g.one_of(y, *g.draw.choice((("Add", "Sum", "Mul"), ("Transpose",), ACTIVATIONS)))


def _columns(x: Tensor) -> int:
    if not x.shape:
        raise InvalidGraph("a scalar is no operand of a product")
    return x.shape[-1]


def several_products(g: GraphGenerator) -> list[Tensor]:
    """Build two matrix products, in a row or side by side on one operand."""
    left, right = product_shapes(g)
    x = g.fed(left)
    first, second = x @ g.weight(right), x @ g.weight(right)
    forms = (
        lambda: [first @ g.weight((_columns(first), g.size()))],
        lambda: [first + second],
        lambda: [first.op("Concat", second, axis=g.axis(len(first.shape)))],
        lambda: [first + g.weight(first.shape[-1:]), second + g.weight(g.narrower(second.shape))],
    )
    return g.one_form(*forms)


def conv_affine(g: GraphGenerator) -> Tensor:
    y = convolved(g, image(g))
    for _ in range(g.draw.integer(1, 2)):
        channels = per_channel(y.shape)
        constant = g.weight(g.draw.choice((channels, channels, (1, *channels), ())))
        op = g.draw.choice(("Add", "Mul", "Add", "Mul", "Sub", None, None))
        y = normalized_batch(g, y) if op is None else y.op(op, constant)
    return y


def affine_conv(g: GraphGenerator) -> Tensor:
    x = image(g)
    constant = g.weight(g.draw.choice((per_channel(x.shape), ())))
    op = g.draw.choice(("Mul", "Add", "Sub", None))
    return convolved(g, normalized_batch(g, x) if op is None else x.op(op, constant))


def conv_activation(g: GraphGenerator) -> Tensor:
    x = image(g)
    y = convolved(g, x)
    if g.draw.boolean():
        others = (lambda: g.fed(y.shape), lambda: g.fed(g.narrower(y.shape)), lambda: convolved(g, x), lambda: y)
        y = g.commuted("Add", y, g.one_form(*others))
    return g.one_of(y, *ACTIVATIONS)


def conv_stack(g: GraphGenerator) -> Tensor:
    """Build a convolution and a node after it, which a compiler may move into the convolution's blocked layout."""
    y = convolved(g, image(g))
    y = g.one_of(y, *g.draw.choice((POOLS, ("Concat", "Resize", "Transpose", "Mul", "Split", "Slice", "ReduceMean"))))
    return convolved(g, y) if len(y.shape) > 2 and g.draw.boolean(0.4) else y


def padded_window(g: GraphGenerator) -> Tensor:
    x = image(g)
    spatial = len(x.shape) - 2
    widths = (0, 1, 1, 2, *([-1] if g.draw.boolean(0.1) else []))
    pads = [
        pad
        for _ in range(2)
        for pad in (0, int(g.draw.boolean(0.05)), *(g.draw.choice(widths) for _ in range(spatial)))
    ]
    value = g.draw.choice((None, None, x.like(0), g.number(), x.like(np.array(g.type.lowest))))
    y = x.op("Pad", int64s(pads), value, mode=g.draw.choice((*["constant"] * 6, "reflect", "edge")))
    if g.draw.boolean(0.3):
        return convolved(g, y)
    if g.draw.boolean():
        return g.one_of(y, *POOLS)
    return y.op(g.draw.choice(POOLS[:2]), kernel_shape=[g.draw.integer(2, 3)] * spatial)


def pool_neighbours(g: GraphGenerator) -> Tensor:
    neighbours = ("Relu", "Mul", "Add", "Neg", "Clip", "Cast", *POOLS[:2])
    if g.draw.boolean():
        return g.one_of(g.one_of(image(g), *neighbours), *POOLS)
    return g.one_of(g.one_of(image(g), *POOLS), *neighbours)


IDIOMS = (
    *(scaled_product, transposed_product, dense_layer, gemm_neighbours, several_products),
    *(conv_affine, affine_conv, conv_activation, conv_stack, padded_window, pool_neighbours),
)
