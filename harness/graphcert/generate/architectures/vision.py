"""Convolutional networks: classifiers, U-shaped ones, and detectors."""

from collections.abc import Callable, Sequence

import numpy as np

from graphcert.generate.architectures.layers import Block, Layers, hard_sigmoid
from graphcert.ops.builder import Tensor


def stem(g: Layers, side: int = 0) -> Tensor:
    """Feed an image, and bring it to feature maps with this side."""
    side, stride, pools = side or g.draw.integer(3, 6), g.draw.choice((1, 1, 2)), g.draw.boolean(0.4)
    x = g.data(g.batch, 3, *[side * (2 if pools else stride)] * 2)
    y = g.conv_block(x, g.width(), stride=1 if pools else stride)
    return g.pool("MaxPool", y, 3, 2) if pools else y


def _classified(g: Layers, x: Tensor) -> Tensor:
    pooled = g.one_form(
        lambda: g.flatten(x.op("GlobalAveragePool"), 1),
        lambda: g.flatten(x.op("GlobalAveragePool"), 1),
        lambda: g.layer_norm(x.reduce("ReduceMean", [-2, -1])),
        lambda: g.view(g.pool("AveragePool", x, 2, 2), g.length(x, 0), -1),
    )
    y = g.linear(g.activation(g.linear(pooled, g.width())) if g.draw.boolean(0.3) else pooled, g.width())
    return y.op("Softmax", axis=1) if g.draw.boolean(0.2) else y


def _stacked(g: Layers, blocks: Sequence[Block], x: Tensor) -> Tensor:
    """Apply blocks of one kind, now and then with one of another."""
    usual = g.draw.choice(blocks)
    for _ in range(g.draw.integer(2, 3)):
        x = (usual if g.draw.boolean(0.7) else g.draw.choice(blocks))(g, x)
    return x


def _basic(g: Layers, x: Tensor) -> Tensor:
    maps, stride = (
        g.draw.choice((x.shape[1], x.shape[1], g.width())),
        g.draw.choice((1, 1, 2) if x.shape[2] > 3 else [1]),
    )
    is_narrowed = g.draw.boolean()
    y = g.conv_block(g.conv_block(x, g.width(), 1) if is_narrowed else x, maps, stride=stride)
    y = g.conv_norm(y, maps, 1 if is_narrowed else 3)
    return g.activation(y + (x if y.shape == x.shape else g.conv_norm(x, maps, 1, stride=stride)))


def _inverted(g: Layers, x: Tensor) -> Tensor:
    """Widen, filter each channel by itself, perhaps weigh the channels, and narrow again."""
    y = g.conv_block(x, g.width(), 1) if g.draw.boolean(0.7) else x
    y = g.conv_block(y, y.shape[1], g.draw.choice((3, 5)), groups=y.shape[1])
    if g.draw.boolean(0.7):
        gate = g.conv(g.activation(g.conv(y.op("GlobalAveragePool"), 8, 1)), y.shape[1], 1)
        y = (hard_sigmoid(gate) if g.draw.boolean() else gate.op("Sigmoid")) * y
    return g.conv_norm(y, x.shape[1], 1) + x if g.draw.boolean(0.7) else g.conv_norm(y, g.width(), 1)


def _channels_last(g: Layers, x: Tensor) -> Tensor:
    """Filter each channel by itself, and mix the channels as a transformer does."""
    y = g.layer_norm(g.conv(x, x.shape[1], groups=x.shape[1]).transpose(0, 2, 3, 1))
    y = g.parameter(x.shape[1], around=1) * g.linear(g.gelu(g.linear(y, g.width())), x.shape[1])
    y = x + y.transpose(0, 3, 1, 2)
    if g.draw.boolean(0.4):
        y = g.conv(g.layer_norm(y.transpose(0, 2, 3, 1), g.draw.boolean()).transpose(0, 3, 1, 2), g.width(), 1)
    return y


def residual(g: Layers) -> Tensor:
    return _classified(g, _stacked(g, (_basic, _basic, _inverted, _inverted, _channels_last), stem(g)))


def dense_skip(g: Layers) -> Tensor:
    """Build a network in which each layer reads the results of all before it."""
    x, growth = stem(g), g.draw.choice((4, 8, 7, 16))
    for is_last in (False, True)[g.draw.boolean() :]:
        features = [x]
        for _ in range(g.draw.integer(2, 3)):
            y = g.activation(g.batch_norm(g.cat(features, 1)))
            features.append(g.conv(g.conv_block(y, g.width(), 1), growth, bias=False))
        x = g.activation(g.batch_norm(g.cat(features, 1)))
        x = x if is_last else g.pool("AveragePool", g.conv(x, g.width(), 1, bias=False), 2, 2)
    return _classified(g, x)


def _inception(g: Layers, x: Tensor) -> Tensor:
    branches: tuple[Callable[[], Tensor], ...] = (
        lambda: g.conv_block(x, g.width(), 1),
        lambda: g.conv_block(g.conv_block(x, 8, 1), g.width(), dilation=g.draw.choice((1, 1, 2))),
        lambda: g.conv_block(g.pool(g.draw.choice(("MaxPool", "MaxPool", "AveragePool")), x, 3, 1), 8, 1),
    )
    y = g.cat([branch() for branch in (*branches, g.draw.choice(branches))[g.draw.boolean() :]], 1)
    return g.pool("MaxPool", y, 3, 2) if y.shape[2] > 3 and g.draw.boolean(0.4) else y


def _halves(g: Layers, x: Tensor) -> list[Tensor]:
    half = g.draw.choice((4, 8, 9, 16))
    y = g.conv_block(x, 2 * half, 1)
    if g.draw.boolean():
        return g.split(y, 1, [half, half])
    middle = (g.length(y, 1) + 1) / 2
    return [g.slice(y, 1, 0, middle * 1), g.slice(y, 1, middle * 1, middle * 2)]


def _shuffled(g: Layers, x: Tensor) -> Tensor:
    kept, other = _halves(g, x)
    y = g.cat([kept, g.conv_block(g.conv_norm(other, kept.shape[1], groups=kept.shape[1]), kept.shape[1], 1)], 1)
    batch, channels, *sides = g.lengths(y)
    return g.view(g.view(y, batch, 2, g.halved(channels), *sides).transpose(0, 2, 1, 3, 4), batch, channels, *sides)


def _cross_stage(g: Layers, x: Tensor) -> Tensor:
    parts = _halves(g, x)
    parts.append(parts[1] + g.conv_block(g.conv_block(parts[1], 8), parts[1].shape[1]))
    return g.conv_block(g.cat(parts, 1), g.width(), 1)


def _pyramid(g: Layers, x: Tensor) -> Tensor:
    parts = [g.conv_block(x, 8, 1)]
    for _ in range(g.draw.integer(2, 3)):
        parts.append(g.pool("MaxPool", parts[-1], 3, 1))
    return g.conv_block(g.cat(parts, 1), g.width(), 1)


def branching(g: Layers) -> Tensor:
    return _classified(g, _stacked(g, (_inception, _inception, _shuffled, _cross_stage, _pyramid), stem(g)))


def _merged(g: Layers, coarse: Tensor, fine: Tensor) -> Tensor:
    """Bring coarse features up to the size of finer ones, and join the two."""
    if g.draw.boolean(0.6):
        y = g.interpolate(coarse, fine)
    else:
        y = g.up_conv(coarse, g.width())
        rows, columns = (g.length(fine, axis) - g.length(y, axis) for axis in (2, 3))
        y = g.pad(y, 0, columns, 0, rows) if y.shape[2:] != fine.shape[2:] or g.draw.boolean(0.3) else y
    return g.conv_block(g.cat([fine, y], 1) if g.draw.boolean(0.7) else y + g.conv(fine, y.shape[1], 1), g.width())


def u_shaped(g: Layers) -> Tensor:
    levels = [stem(g, g.draw.choice((4, 8, 6, 5)))]
    for _ in range(g.draw.integer(1, 2)):
        is_pooled = g.draw.boolean()
        x = g.pool("MaxPool", levels[-1], 2, 2) if is_pooled else levels[-1]
        levels.append(g.conv_block(x, g.width(), stride=1 if is_pooled else 2))
    y = levels.pop()
    while levels:
        y = _merged(g, y, levels.pop())
    y = g.conv(y, 4 * g.draw.integer(1, 2), 1)
    return g.one_form(lambda: y, lambda: y.op("Sigmoid"), lambda: y.op("DepthToSpace", blocksize=2, mode="CRD"))


def detector(g: Layers) -> list[Tensor]:
    """Build a feature pyramid, a head for boxes and scores on each level, and the decoding of the boxes."""
    fine = g.draw.choice((_cross_stage, _basic))(g, stem(g, 4))
    coarse = g.conv_block(fine, g.width(), stride=2)
    levels, classes, bins = [_merged(g, coarse, fine), coarse], g.draw.integer(2, 5), g.draw.choice((1, 4))
    heads = [g.cat([g.conv(g.conv_block(x, 8), maps, 1) for maps in (4 * bins, classes)], 1) for x in levels]
    batch = g.length(heads[0], 0)
    boxes, scores = g.split(g.cat([g.view(x, batch, x.shape[1], -1) for x in heads], 2), 1, [4 * bins, classes])
    if bins > 1:  # each side of a box is the mean of a distribution
        shares = g.view(boxes, batch, 4, bins, -1).transpose(0, 3, 1, 2).op("Softmax", axis=3).transpose(0, 3, 2, 1)
        boxes = g.view(shares.op("Conv", boxes.like(np.arange(float(bins)).reshape(1, -1, 1, 1))), batch, 4, -1)
    else:
        boxes = (boxes.op("Sigmoid") * 2).op("Pow", 2)
    anchors = g.cat([_cells(g, x) for x in levels], 0).transpose(1, 0).unsqueeze(0)
    low, high = anchors - g.slice(boxes, 1, 0, 2), anchors + g.slice(boxes, 1, 2, 4)
    boxes = g.cat([(low + high) / 2, high - low], 1) * g.parameter(1, boxes.shape[2], around=1)
    if g.draw.boolean():
        return [g.cat([boxes, scores.op("Sigmoid")], 1)]
    return [boxes.transpose(0, 2, 1).op("Clip", 0, 6), scores.reduce("ReduceMax", [1]).op("Sigmoid")]


def _cells(g: Layers, x: Tensor) -> Tensor:
    """List the centre of each cell of a feature map."""
    sides = g.lengths(x)[2:]
    rows, columns = (g.arange(0, side).cast(g.type) + 0.5 for side in sides)
    grids = (each.op("Expand", g.vector(*sides)) for each in (g.view(columns, 1, -1), g.view(rows, -1, 1)))
    return g.view(g.cat([grid.unsqueeze(-1) for grid in grids], -1), -1, 2)
