"""Operators that move, copy or drop elements without computing."""

import math
from collections.abc import Callable, Container, Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array, to_dense
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.numerics import Numerics
from graphcert.ops import alignment, exactness
from graphcert.ops.alignment import Alignment
from graphcert.ops.builder import Tensor
from graphcert.ops.constraints import are_axes, are_indices, are_lengths, are_single, broadcast, have_shape
from graphcert.ops.families import movement_draws as draws
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject, at_least
from graphcert.ops.traits import Trait
from graphcert.tensors.exact import Exact
from graphcert.tensors.interval import Interval, rearranged


def movement(
    name: str,
    values: Callable[..., Array],
    draw: Callable[[Site], list[Tensor] | None],
    gradient: Callable[..., Sequence[Tensor | None]] | None = None,
    data: Container[int] = (0,),
    subject: Subject | None = None,
) -> Operator:
    """Make the record of an operator that moves the elements of the inputs at the positions in `data`.

    The other inputs say how, and must be known exactly.
    """

    def bound(node: Node, numerics: Numerics, *inputs: Interval | None) -> Interval:
        moved = {index: x for index, x in enumerate(inputs) if x is not None and index in data}
        operands = [None if x is None or index in moved else x.value() for index, x in enumerate(inputs)]

        def move(*parts: Array) -> Array:
            for index, part in zip(moved, parts, strict=True):
                operands[index] = part
            return values(node, *operands)

        return rearranged(move, *moved.values())

    return Operator(
        name, values, bound=bound, gradient=gradient, draw=draw, subject=subject or Subject(), exact=exactness.copied
    )


def in_range(indices: Array, size: Array | int) -> Array:
    """Return the indices counted from the front. Raise `InvalidGraph` if one is out of range."""
    if not are_indices(indices, size):
        raise InvalidGraph("an index is out of range")
    return np.where(indices < 0, indices + size, indices).astype(np.int64)


def filling(
    name: str, values: Callable[..., Array], draw: Callable[[Site], list[Tensor] | None], subject: Subject
) -> Operator:
    """Make the record of an operator that moves its first input and fills the rest with zeros.

    `values` takes that zero after the node.
    """

    def bound(node: Node, numerics: Numerics, x: Interval, *others: Interval | None) -> Interval:
        fixed = [other.value() if other else None for other in others]
        return rearranged(lambda data, zero: values(node, zero, data, *fixed), x, Interval.constant(0, x.type))

    return Operator(
        name,
        lambda node, x, *others: values(node, np.zeros((), x.dtype), x, *others),
        bound=bound,
        draw=draw,
        subject=subject,
        exact=exactness.copied,
    )


def gather_or_zero(x: Tensor, axis: int, positions: Array) -> Tensor:
    """Return the elements at these positions along an axis, with zeros where a position is negative."""
    size, rank = x.shape[axis], len(x.shape)
    if np.array_equal(positions, np.arange(size)):
        return x
    if (positions < 0).any():
        x = x.op("Pad", np.array([index == rank + axis for index in range(2 * rank)], np.int64))
    return x.op("Gather", np.where(positions < 0, size, positions).astype(np.int64), axis=axis)


def back_in_shape(node: Node, dy: Tensor, y: Tensor, x: Tensor, *others: Any) -> Sequence[Tensor]:
    return [dy.reshape(x.shape)]


def _passed_on(node: Node, dy: Tensor, *others: Any) -> Sequence[Tensor]:
    return [dy]


def _reshape(node: Node, x: Array, shape: Array) -> Array:
    keep_zeros = node.get("allowzero")
    return x.reshape(
        [x.shape[axis] if size == 0 and not keep_zeros else size for axis, size in enumerate(shape.tolist())]
    )


def _axes(node: Node, given: Array | None) -> tuple[int, ...] | None:
    axes = node.get("axes") if given is None else given.tolist()
    return None if axes is None else tuple(axes)


def _order(node: Node, rank: int) -> list[int]:
    return list(node.get("perm", range(rank)[::-1]))


def _concat_gradient(node: Node, dy: Tensor, y: Tensor, *parts: Tensor) -> Sequence[Tensor]:
    axis = node.get("axis")
    ends = np.cumsum([part.shape[axis] for part in parts]).tolist()
    return [dy.part(axis, end - part.shape[axis], end) for part, end in zip(parts, ends, strict=True)]


def _slice_positions(
    shape: tuple[int, ...], starts: Array, ends: Array, axes: Array | None = None, steps: Array | None = None
) -> dict[int, Array]:
    positions = {}
    for index, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
        axis = index if axes is None else int(axes[index]) % len(shape)
        size, step = shape[axis], 1 if steps is None else int(steps[index])
        start, end = (bound + size if bound < 0 else bound for bound in (start, end))
        # Unlike Python, ONNX clamps a backward slice's start to the first element.
        top, bottom = (size, 0) if step > 0 else (size - 1, -1)
        kept = range(min(max(start, 0), top), min(max(end, bottom), top), step)
        positions[axis] = kept.start + np.arange(len(kept)) * step
    return positions


def _slice(node: Node, x: Array, *limits: Any) -> Array:
    for axis, positions in _slice_positions(x.shape, *limits).items():
        x = np.take(x, positions, axis)
    return x


def _slice_gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor, *limits: Any) -> Sequence[Tensor]:
    for axis, positions in _slice_positions(x.shape, *(limit and limit.example for limit in limits)).items():
        sources = np.full(x.shape[axis], -1)
        sources[positions] = np.arange(len(positions))
        dy = gather_or_zero(dy, axis, sources)
    return [dy]


def _pad_widths(rank: int, pads: Array, axes: Array | None) -> list[tuple[int, int]]:
    widths = [(0, 0)] * rank
    for index, axis in enumerate(range(rank) if axes is None else axes.tolist()):
        widths[axis] = (int(pads[index]), int(pads[index + len(pads) // 2]))
    return widths


def _pad(node: Node, x: Array, pads: Array, value: Array | None = None, axes: Array | None = None) -> Array:
    widths, mode = _pad_widths(x.ndim, pads, axes), node.get("mode", "constant")
    if not widths:
        return x
    grown = [(max(before, 0), max(after, 0)) for before, after in widths]
    if mode != "constant":
        return np.asarray(np.pad(_cropped(x, widths), grown, mode))  # in the order that ONNX's tests have
    fill = np.zeros((), x.dtype) if value is None else value.reshape(())
    return _cropped(np.pad(x, grown, constant_values=fill), widths)


def _cropped(x: Array, widths: Sequence[tuple[int, int]]) -> Array:
    crops = (
        slice(max(-before, 0), size - max(-after, 0)) for size, (before, after) in zip(x.shape, widths, strict=True)
    )
    return np.asarray(x[tuple(crops)])


def _pad_bound(
    node: Node,
    numerics: Numerics,
    x: Interval,
    pads: Interval,
    value: Interval | None = None,
    axes: Interval | None = None,
) -> Interval:
    widths, chosen = pads.value(), axes.value() if axes else None
    return rearranged(
        lambda data, fill: _pad(node, data, widths, fill, chosen), x, value or Interval.constant(0, x.type)
    )


def _pad_gradient(
    node: Node, dy: Tensor, y: Tensor, x: Tensor, pads: Tensor, value: Any = None, axes: Tensor | None = None
) -> Sequence[Tensor]:
    if node.get("mode", "constant") != "constant":
        raise CannotJudge("only constant padding has a gradient")
    for axis, (before, _) in enumerate(_pad_widths(len(x.shape), pads.example, axes.example if axes else None)):
        positions = np.arange(x.shape[axis]) + before
        dy = gather_or_zero(dy, axis, np.where(positions < dy.shape[axis], positions, -1))
    return [dy]


def gather_gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor, indices: Tensor) -> Sequence[Tensor]:
    """Build Gather's gradient as a product with the one-hot indices, which sums the shares of repeated ones."""
    axis, count = node.get("axis", 0) % len(x.shape), indices.example.size
    hits = one_hot(indices.reshape((1, count)), x.shape[axis], 0)
    stacked = dy.reshape((*[math.prod(x.shape[:axis])] * bool(axis), count, math.prod(x.shape[axis + 1 :])))
    return [(hits.cast(x.type) @ stacked).reshape(x.shape)]


def one_hot(indices: Tensor, length: int, axis: int) -> Tensor:
    """Encode indices, which may count from the back, as one-hot booleans along an axis on which they have length 1."""
    slots = np.arange(length, dtype=indices.type.dtype).reshape(length, *[1] * (len(indices.shape) - axis - 1))
    return indices.op("Equal", slots).op("Or", indices.op("Equal", slots - slots.dtype.type(length)))


def summed_back(shares: Tensor, sources: Array, length: int) -> Tensor:
    """Sum, along the last axis, the shares that come from each position. A share with a negative source is dropped."""
    order = np.argsort(sources, kind="stable")
    order = order[sources[order] >= 0]
    ranks = np.arange(len(order)) - np.searchsorted(sources[order], sources[order])
    table = np.full((length, ranks.max(initial=0) + 1), -1)
    table[sources[order], ranks] = order
    *leading, _ = shares.shape
    return gather_or_zero(shares, len(leading), table.ravel()).reshape((*leading, *table.shape)).sum([len(leading) + 1])


def _constant(node: Node) -> Array:
    ((kind, value),) = node.attributes.items()
    if kind == "value":
        return np.asarray(value)
    if kind == "sparse_value":
        return to_dense(value)
    if kind not in ("value_int", "value_ints", "value_float", "value_floats"):
        raise CannotJudge(f"there is no rule for Constant with {kind}")
    return np.array(value, np.int64 if "int" in kind else np.float32)


def _reshape_alignment(node: Node, rank: int, x: Array, shape: Array) -> Alignment:
    """Align the leading axes that a Reshape leaves as they are."""
    pairs = zip(x.shape, _reshape(node, np.broadcast_to(False, x.shape), shape).shape, strict=False)
    return [range(len(list(takewhile(lambda pair: pair[0] == pair[1], pairs))))]


def _gather_alignment(node: Node, rank: int, x: Array, indices: Array) -> Alignment:
    axis = node.get("axis", 0) % x.ndim
    return [[*range(axis), None, *range(axis + indices.ndim, rank)], range(axis, axis + indices.ndim)]


def _slice_alignment(node: Node, rank: int, x: Array, *limits: Any) -> Alignment:
    return [alignment.from_the_back(x, rank, _slice_positions(x.shape, *limits))]


def _pad_alignment(node: Node, rank: int, x: Array, pads: Array, value: Any = None, axes: Any = None) -> Alignment:
    return [[None if any(widths) else axis for axis, widths in enumerate(_pad_widths(rank, pads, axes))]]


def _reshape_fits(node: Node, x: Array, shape: Array) -> bool:
    copies = not node.get("allowzero")
    if not are_lengths(shape, -1) or (shape == -1).sum() > 1 or (copies and not shape[x.ndim :].all()):
        return False
    known = math.prod(
        x.shape[axis] if size == 0 and copies else int(size) for axis, size in enumerate(shape) if size >= 0
    )
    return known > 0 and x.size % known == 0 if -1 in shape else known == x.size


def _squeeze_fits(node: Node, x: Array, axes: Array | None = None) -> bool:
    return are_axes(node.get("axes", axes), x.ndim) and all(x.shape[axis] == 1 for axis in _axes(node, axes) or ())


def _unsqueeze_fits(node: Node, x: Array, axes: Array | None = None) -> bool:
    added = node.get("axes", axes)
    return are_axes(added, x.ndim + np.size(added))


def _gather_fits(node: Node, x: Array, indices: Array) -> bool:
    return are_axes([node.get("axis", 0)], x.ndim) and are_indices(indices, x.shape[node.get("axis", 0)])


def _slice_fits(node: Node, x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Any = None) -> bool:
    if starts.ndim != 1 or not have_shape(starts.shape, ends, axes, steps) or (steps is not None and not steps.all()):
        return False
    return are_axes(range(len(starts)) if axes is None else axes, x.ndim)


def _pad_fits(node: Node, x: Array, pads: Array, value: Any = None, axes: Array | None = None) -> bool:
    chosen = np.arange(x.ndim) if axes is None else axes
    if not (are_axes(chosen, x.ndim) and pads.shape == (2 * len(chosen),) and are_single(value)):
        return False
    mode, widths = node.get("mode", "constant"), _pad_widths(x.ndim, pads, axes)
    if mode == "constant":
        return True
    # There must be something to copy, and ONNX does not say what lies beyond one whole reflection.
    sizes = zip(x.shape, _cropped(x, widths).shape, map(max, widths), strict=True)
    return all(width <= 0 or (kept and (mode != "reflect" or width < size)) for size, kept, width in sizes)


OPERATORS = [
    Operator(
        "Constant",
        _constant,
        bound=lambda node, numerics: Interval.point(_constant(node)),
        draw=draws.constant,
        subject=Subject(position=None),
        exact=lambda values, node, numerics: Exact.given(_constant(node), numerics) is not None,
    ),
    Operator(
        "Identity",
        lambda node, x: x,
        bound=lambda node, numerics, x: x,
        gradient=_passed_on,
        exact=exactness.copied,
        aligned=alignment.first_operand,
        traits=Trait.MOVES | Trait.TAKES_EMPTY,
    ),
    movement("Reshape", _reshape, draws.reshape, back_in_shape).having(
        constraint=_reshape_fits,
        aligned=_reshape_alignment,
        traits=Trait.MOVES | Trait.TAKES_SETTINGS | Trait.TAKES_SHAPE | Trait.TAKES_ANY_DATA | Trait.TAKES_EMPTY,
    ),
    movement(
        "Squeeze", lambda node, x, axes=None: np.squeeze(x, _axes(node, axes)), draws.squeeze, back_in_shape
    ).having(
        Trait.MOVES | Trait.TAKES_SETTINGS | Trait.TAKES_ANY_DATA | Trait.TAKES_EMPTY,
        rewritten_like="Reshape",
        constraint=_squeeze_fits,
    ),
    movement(
        "Unsqueeze",
        lambda node, x, axes=None: np.expand_dims(x, _axes(node, None if axes is None else axes.reshape(-1)) or ()),
        draws.unsqueeze,
        back_in_shape,
        subject=Subject(range(5)),
    ).having(
        Trait.MOVES | Trait.TAKES_SETTINGS | Trait.TAKES_ANY_DATA | Trait.TAKES_EMPTY,
        rewritten_like="Reshape",
        constraint=_unsqueeze_fits,
    ),
    movement(
        "Transpose",
        lambda node, x: x.transpose(_order(node, x.ndim)),
        draws.transpose,
        lambda node, dy, y, x: [dy.transpose(*np.argsort(_order(node, len(x.shape))).tolist())],
    ).having(
        Trait.MOVES | Trait.TAKES_EMPTY,
        aligned=lambda node, rank, x: [np.argsort(_order(node, rank)).tolist()],
        constraint=lambda node, x: sorted(_order(node, x.ndim)) == list(range(x.ndim)),
    ),
    movement(
        "Expand",
        lambda node, x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
        draws.expand,
        _passed_on,
    ).having(
        Trait.MOVES | Trait.TAKES_SETTINGS | Trait.TAKES_SHAPE | Trait.TAKES_ANY_DATA | Trait.TAKES_EMPTY,
        aligned=alignment.first_operand,
        constraint=lambda node, x, shape: are_lengths(shape) and broadcast(x.shape, shape) is not None,
    ),
    movement(
        "Concat",
        lambda node, *parts: np.concatenate(parts, node.get("axis")),
        draws.concat,
        _concat_gradient,
        range(2**31),
        at_least(1),
    ).having(Trait.CHECKS_SHAPES | Trait.ANY_AXIS, aligned=alignment.across_axis(0, operands=None)),
    movement("Slice", _slice, draws.slice_, _slice_gradient, subject=at_least(1)).having(
        constraint=_slice_fits,
        aligned=_slice_alignment,
        since=10,
        traits=Trait.MOVES | Trait.TAKES_SETTINGS | Trait.TAKES_ANY_DATA | Trait.TAKES_EMPTY,
    ),
    movement(
        "Gather",
        lambda node, x, indices: np.take(x, in_range(indices, x.shape[node.get("axis", 0)]), node.get("axis", 0)),
        draws.gather,
        gather_gradient,
        subject=Subject(range(1, 5), empty=False),
    ).having(Trait.PICKS | Trait.TAKES_ANY_DATA | Trait.ANY_AXIS, constraint=_gather_fits, aligned=_gather_alignment),
    Operator(
        "Pad",
        _pad,
        bound=_pad_bound,
        gradient=_pad_gradient,
        draw=draws.pad,
        subject=at_least(1),
        constraint=_pad_fits,
        strict_constraint=lambda node, x, pads, value=None, axes=None: have_shape((), value),
        exact=exactness.copied,
        aligned=_pad_alignment,
        traits=Trait.TAKES_SETTINGS | Trait.TAKES_ANY_DATA,
        any_value_at=(2,),
        since=11,
        choices={"mode": ("constant", "reflect", "edge", "wrap")},
    ),
]
