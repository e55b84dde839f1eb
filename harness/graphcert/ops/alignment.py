"""Along which axes a node can be computed in independent parts. A record names such a rule as its `aligned`.

A rule takes the node, the rank of its results, and the operands, of which only the small ones have real values. For
each axis of each operand it gives the axis of the results that is cut with it, or None if every part reads all of it.
Operands that it leaves out are read whole, and so is an axis that broadcasts.
"""

from collections.abc import Callable, Container, Sequence
from typing import TypeAlias

from graphcert.interface.arrays import Array
from graphcert.ops.graph import Node

Alignment: TypeAlias = Sequence[Sequence[int | None]]
Rule: TypeAlias = Callable[..., Alignment]


def from_the_back(x: Array | None, rank: int, whole: Container[int] = ()) -> list[int | None]:
    axes = range(rank - (0 if x is None else x.ndim), rank)
    return [None if axis < 0 or axis in whole else axis for axis in axes]


def broadcasting(node: Node, rank: int, *operands: Array | None) -> Alignment:
    return [from_the_back(x, rank) for x in operands]


def first_operand(node: Node, rank: int, x: Array, *others: Array | None) -> Alignment:
    return [from_the_back(x, rank)]


def across_axis(default: int, operands: int | None = 1) -> Rule:
    """Make a rule that cuts along every axis but the node's `axis`, for its first `operands` operands (None: all)."""

    def rule(node: Node, rank: int, *given: Array | None) -> Alignment:
        return [from_the_back(x, rank, [node.get("axis", default) % rank]) for x in given[:operands]]

    return rule


def before_axis(node: Node, rank: int, *operands: Array | None) -> Alignment:
    return [from_the_back(x, rank, range(node.get("axis", -1) % rank, rank)) for x in operands]


def images(node: Node, rank: int, x: Array, *others: Array | None) -> Alignment:
    return [[0]]


def channels(node: Node, rank: int, x: Array, *per_channel: Array | None) -> Alignment:
    """Align the batch axis and the channel axis, and cut each per-channel operand with the channels."""
    return [[0, 1], *([1] for _ in per_channel)]


def reducing(x: Array, axes: Container[int], rank: int) -> Alignment:
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    return [[None if axis in axes else axis if rank == x.ndim else kept.index(axis) for axis in range(x.ndim)]]


def matrix_product(node: Node, rank: int, a: Array, b: Array) -> Alignment:
    if min(a.ndim, b.ndim) > 1:
        return [from_the_back(a, rank, [rank - 1]), from_the_back(b, rank, [rank - 2])]
    if a.ndim > 1:
        return [range(rank)]
    return [[], [*range(rank - 1), None, rank - 1]] if b.ndim > 1 else []


def filtering(node: Node, rank: int, x: Array, weights: Array, bias: Array | None = None) -> Alignment:
    """Align the batch axis of a convolution, and also its filters if it has only one group."""
    return [[0], [1], [1]] if node.get("group", 1) == 1 else [[0]]
