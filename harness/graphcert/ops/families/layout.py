"""Operators that cut, repeat or regroup a tensor."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.ops import alignment, exactness
from graphcert.ops.builder import Tensor
from graphcert.ops.constraints import are_axes, are_lengths, are_single, have_shape
from graphcert.ops.families.movement import back_in_shape, filling, movement
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject, at_least
from graphcert.ops.traits import Trait
from graphcert.tensors.draw import Draw
from graphcert.tensors.interval import Interval, rearranged


def _flatten(node: Node, x: Array) -> Array:
    axis = node.get("axis", 1)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def _draw_flatten(site: Site) -> list[Tensor]:
    axis = site.draw.integer(-site.rank, site.rank)
    return site.node(site.x, axis=site.option("axis", 1) if axis == 1 else axis)


def _draw_tile(site: Site) -> list[Tensor]:
    repeats = (1, 2, 1, 3) if site.x.example.size < 256 and site.rank < 4 else (1, 1, 1, 2)
    return site.node(
        site.x, site.integers(0 if site.draw.boolean(0.03) else site.draw.choice(repeats) for _ in site.x.shape)
    )


def _tile_gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor, repeats: Tensor) -> Sequence[Tensor]:
    shape = [each for pair in zip(repeats.example.tolist(), x.shape, strict=True) for each in pair]
    return [dy.reshape(shape).sum(range(0, len(shape), 2))]


def _split(node: Node, x: Array, sizes: Array | None = None) -> tuple[Array, ...]:
    axis, count = node.get("axis", 0), len(node.outputs)
    lengths = node.get("split", [-(-x.shape[axis] // count)] * count) if sizes is None else sizes
    return tuple(np.split(x, np.cumsum(lengths)[:-1], axis))


def _split_bound(node: Node, numerics: Numerics, x: Interval, sizes: Interval | None = None) -> tuple[Interval, ...]:
    def piece(index: int, part: Array) -> Array:
        return _split(node, part, sizes.value() if sizes else None)[index]

    return tuple(rearranged(partial(piece, index), x) for index in range(len(node.outputs)))


def _draw_split(site: Site) -> list[Tensor]:
    axis, count = site.axis(), site.draw.choice((2, 2, 3, 4, 1))
    size, chosen = site.x.shape[axis], axis or site.option("axis", 0)
    fits = size > (count - 1) * -(-size // count) if site.has("num_outputs") else size % count == 0
    if fits and site.draw.boolean():
        return site.node(site.x, outputs=count, axis=chosen, num_outputs=count)
    lengths = np.diff([0, *sorted(site.draw.integer(0, size) for _ in range(count - 1)), size]).tolist()
    if site.opset < 13:
        return site.node(site.x, outputs=count, axis=chosen, split=lengths)
    return site.node(site.x, site.integers(lengths), outputs=count, axis=chosen)


def _depth_to_space(node: Node, x: Array) -> Array:
    (batch, channels, height, width), block = x.shape, node.get("blocksize")
    depth = channels // block**2
    if node.get("mode", "DCR") == "DCR":
        blocks = x.reshape(batch, block, block, depth, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, depth, block, block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, depth, height * block, width * block)


def _space_to_depth(node: Node, x: Array) -> Array:
    (batch, channels, height, width), block = x.shape, node.get("blocksize")
    blocks = x.reshape(batch, channels, height // block, block, width // block, block)
    order = (0, 3, 5, 1, 2, 4) if node.get("mode", "DCR") == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * block**2, height // block, width // block)


def _has_whole_blocks(shape: tuple[int, ...], block: int, powers: tuple[int, ...]) -> bool:
    return not any(size % block**power for size, power in zip(shape, powers, strict=True))


def _in_blocks(name: str, values: Callable[..., Array], powers: tuple[int, ...]) -> Operator:
    """Make the record of an operator that moves blocks. Axis i must be a multiple of blocksize ** powers[i]."""

    def shape(draw: Draw) -> tuple[int, ...]:
        block = draw.choice((2, 3))
        return tuple(draw.integer(1, 3) * block**power for power in powers)

    def draw(site: Site) -> list[Tensor]:
        blocks = [n for n in (2, 3, 4) if _has_whole_blocks(site.x.shape, n, powers)]
        return site.node(
            site.x, blocksize=site.draw.choice(blocks or [1]), mode=site.option("mode", "CRD", "DCR", "CRD")
        )

    def fits(node: Node, x: Array) -> bool:
        return x.ndim == 4 and _has_whole_blocks(x.shape, node.get("blocksize"), powers)

    return movement(name, values, draw, subject=Subject(range(4, 5), empty=False, shape=shape)).having(
        constraint=fits, choices={"mode": ("DCR", "CRD")}
    )


def _centred(node: Node, zero: Array, x: Array, shape: Array) -> Array:
    for axis, length in zip(node.get("axes", range(x.ndim)), shape.tolist(), strict=True):
        rows, size = np.moveaxis(x, axis, 0), x.shape[axis]
        result, start, kept = np.full((length, *rows.shape[1:]), zero), abs(size - length) // 2, min(size, length)
        result[start * (length > size) :][:kept] = rows[start * (size > length) :][:kept]
        x = np.moveaxis(result, 0, axis)
    return x


def _draw_centred(site: Site) -> list[Tensor]:
    axes = site.axes() if site.draw.boolean() else None
    lengths = [max(site.x.shape[axis] + site.draw.integer(-3, 3), 1) for axis in axes or range(site.rank)]
    return site.node(site.x, site.integers(lengths), axes=axes)  # ONNX's own definition is invalid for int32


def _triangle(node: Node, zero: Array, x: Array, k: Array | None = None) -> Array:
    columns, rows = np.arange(x.shape[-1]), np.arange(x.shape[-2])[:, None]
    diagonal = rows + (0 if k is None else min(max(k.item(), -x.shape[-2]), x.shape[-1]))
    return np.where(columns >= diagonal if node.get("upper", 1) else columns <= diagonal, x, zero)


def _draw_triangle(site: Site) -> list[Tensor]:
    k = site.given(np.array(site.draw.integer(-6, 6), np.int64)) if site.draw.boolean(0.75) else None
    return site.node(site.x, k, upper=site.option("upper", 0, 1, 0))


def _reversed_sequences(node: Node, x: Array, lengths: Array) -> Array:
    axes = node.get("batch_axis", 1), node.get("time_axis", 0)
    rows = np.moveaxis(x, axes, (0, 1))
    times = np.arange(rows.shape[1])
    rows = rows[np.arange(len(rows))[:, None], np.where(times < lengths[:, None], lengths[:, None] - 1 - times, times)]
    return np.moveaxis(rows, (0, 1), axes)


def _draw_reversed_sequences(site: Site) -> list[Tensor]:
    batch = site.draw.choice((1, 0))
    lengths = site.given(site.rng().integers(0, site.x.shape[1 - batch] + 1, site.x.shape[batch]))
    if batch and site.draw.boolean():
        return site.node(site.x, lengths)
    return site.node(site.x, lengths, batch_axis=batch, time_axis=1 - batch)


def _split_fits(node: Node, x: Array, split: Array | None = None) -> bool:
    if not are_axes([node.get("axis", 0)], x.ndim) or not (split is None or are_lengths(split)):
        return False
    sizes, length = node.get("split") if split is None else split.tolist(), x.shape[node.get("axis", 0)]
    if sizes is None:
        # From opset 18 the last part may be smaller, but ONNX does not say that it may be empty.
        parts = len(node.outputs)
        return length % parts == 0 or (node.opset >= 18 and -(-length // parts) * (parts - 1) < length)
    return len(sizes) == len(node.outputs) and sum(sizes) == length


def _sequences_fit(node: Node, x: Array, lengths: Array) -> bool:
    batch, time = node.get("batch_axis", 1), node.get("time_axis", 0)
    if {batch, time} != {0, 1} or lengths.shape != (x.shape[batch],):
        return False
    return bool(((lengths >= 0) & (lengths <= x.shape[time])).all())


def _crop_fits(node: Node, x: Array, shape: Array) -> bool:
    axes = node.get("axes", range(x.ndim))
    return are_axes(axes, x.ndim) and are_lengths(shape) and len(shape) == len(axes)


OPERATORS = [
    movement("Flatten", _flatten, _draw_flatten, back_in_shape).having(Trait.MOVES, rewritten_like="Reshape"),
    movement(
        "Tile", lambda node, x, repeats: np.tile(x, repeats), _draw_tile, _tile_gradient, subject=at_least(1)
    ).having(
        Trait.TAKES_SETTINGS | Trait.TAKES_ANY_DATA,
        constraint=lambda node, x, repeats: are_lengths(repeats) and len(repeats) == x.ndim,
    ),
    Operator(
        "Split",
        _split,
        bound=_split_bound,
        gradient=lambda node, dys, *_: [dys[0].op("Concat", *dys[1:], axis=node.get("axis", 0))],
        draw=_draw_split,
        subject=at_least(1),
        constraint=_split_fits,
        exact=exactness.copied,
        aligned=alignment.across_axis(0),
        traits=Trait.TAKES_SETTINGS | Trait.TAKES_ANY_DATA | Trait.ANY_AXIS | Trait.SPLITS,
    ),
    _in_blocks("DepthToSpace", _depth_to_space, (0, 2, 0, 0)),
    _in_blocks("SpaceToDepth", _space_to_depth, (0, 0, 1, 1)),
    filling("CenterCropPad", _centred, _draw_centred, at_least(1, empty=False)).having(constraint=_crop_fits),
    filling("Trilu", _triangle, _draw_triangle, at_least(2)).having(
        gradient=lambda node, dy, y, x, k=None: [dy.op("Trilu", k, **node.attributes)],
        constraint=lambda node, x, k=None: are_single(k),
        strict_constraint=lambda node, x, k=None: have_shape((), k),
    ),
    movement("ReverseSequence", _reversed_sequences, _draw_reversed_sequences, subject=at_least(2, empty=False)).having(
        constraint=_sequences_fit
    ),
]
