"""Softmax and its relatives."""

import math
from collections.abc import Sequence

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.ops import exactness
from graphcert.ops.alignment import Alignment, across_axis
from graphcert.ops.builder import Tensor
from graphcert.ops.families.ordering import may_be_first_peak
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import at_least
from graphcert.ops.traits import Trait
from graphcert.tensors import budgets, row_bounds
from graphcert.tensors.arithmetic import subtract
from graphcert.tensors.domains import NUMBERS
from graphcert.tensors.interval import Interval, rearranged, restricted


def _rows(node: Node, shape: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
    """Return a shape and its one axis along which Softmax works. Before opset 13 it flattens from `axis` on."""
    if node.opset >= 13:
        return shape, node.get("axis", -1) % len(shape)
    axis = node.get("axis", 1) % len(shape)
    return (math.prod(shape[:axis]), math.prod(shape[axis:])), 1


def _alignment(node: Node, rank: int, x: Array) -> Alignment:
    return across_axis(-1)(node, rank, x) if node.opset >= 13 else [range(node.get("axis", 1) % rank)]


def _softmax(node: Node, x: Array) -> Array:
    shape, axis = _rows(node, x.shape)
    rows = x.reshape(shape)
    powers = np.exp(rows - rows.max(axis, keepdims=True, initial=-np.inf))
    return np.asarray(powers / powers.sum(axis, keepdims=True)).reshape(x.shape)


def _softmax_bound(node: Node, numerics: Numerics, x: Interval) -> Interval:
    shape, axis = _rows(node, x.shape)
    rows = row_bounds.softmax(rearranged(lambda part: part.reshape(shape), x.settled()), axis, numerics)
    return rearranged(lambda part: part.reshape(x.shape), rows)


def _softmax_gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor) -> Sequence[Tensor]:
    shape, axis = _rows(node, x.shape)
    dy, y = dy.reshape(shape), y.reshape(shape)
    return [(y * (dy - (dy * y).sum([axis], keepdims=True))).reshape(x.shape)]


def _draw_along_axis(site: Site) -> list[Tensor]:
    return site.node(site.x, axis=None if site.rank > 1 and site.draw.boolean(0.25) else site.axis())


def _log_softmax(node: Node, x: Array) -> Array:
    shape, axis = _rows(node, x.shape)
    rows = x.reshape(shape)
    rows = rows - rows.max(axis, keepdims=True, initial=-np.inf)
    return np.asarray(rows - row_bounds.log_of_summed_powers(rows, (axis,), True)).reshape(x.shape)


def _log_softmax_bound(node: Node, numerics: Numerics, x: Interval) -> Interval:
    shape, axis = _rows(node, x.shape)
    rows = rearranged(lambda part: part.reshape(shape), x.settled())
    total = row_bounds.log_sum_exp(rows, (axis,), True, numerics)
    y = subtract(rows, total)
    # The distance to the peak is rounded too, and is no larger than the result.
    lo, hi = budgets.within(x.type, y.lo, y.hi, 1)
    y = Interval.between(x.type, lo, hi, y.nan | total.reaches_infinity, y.undefined)
    return rearranged(lambda part: part.reshape(x.shape), y)


def _log_softmax_gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor) -> Sequence[Tensor]:
    shape, axis = _rows(node, x.shape)
    dy, y = dy.reshape(shape), y.reshape(shape)
    return [(dy - y.op("Exp") * dy.sum([axis], keepdims=True)).reshape(x.shape)]


def _hardmax(node: Node, x: Array) -> Array:
    shape, axis = _rows(node, x.shape)
    return may_be_first_peak(x.reshape(shape), x.reshape(shape), axis).astype(x.dtype).reshape(x.shape)


def _hardmax_bound(node: Node, numerics: Numerics, x: Interval) -> Interval:
    shape, axis = _rows(node, x.shape)
    possibly = may_be_first_peak(x.lo.reshape(shape), x.hi.reshape(shape), axis)
    surely = possibly & (possibly.sum(axis, keepdims=True) == 1)
    undefined = x.nan.reshape(shape).any(axis, keepdims=True)
    y = rearranged(lambda part: part.reshape(x.shape), Interval.between(x.type, surely, possibly, False, undefined))

    def has_a_single_one(values: Array) -> Array:
        rows = values.reshape(shape)
        return np.asarray((rows == np.floor(rows)) & (rows.sum(axis, keepdims=True) == 1)).reshape(x.shape)

    return restricted(y, has_a_single_one)


OPERATORS = [
    Operator(
        "Softmax",
        _softmax,
        bound=_softmax_bound,
        gradient=_softmax_gradient,
        aligned=_alignment,
        draw=_draw_along_axis,
        subject=at_least(1),
        rounds=True,
    ),
    Operator(
        "LogSoftmax",
        _log_softmax,
        bound=_log_softmax_bound,
        gradient=_log_softmax_gradient,
        aligned=_alignment,
        draw=_draw_along_axis,
        subject=at_least(1),
        rounds=True,
    ),
    Operator(
        "Hardmax",
        _hardmax,
        bound=_hardmax_bound,
        draw=_draw_along_axis,
        subject=at_least(1, NUMBERS),
        rounds=True,
        traits=Trait.JUMPS,
        exact=exactness.determined,
        aligned=_alignment,
    ),
]
