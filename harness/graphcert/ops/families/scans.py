"""Running sums and products along an axis."""

from collections.abc import Callable
from functools import partial

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.ops import alignment, exactness
from graphcert.ops.builder import Tensor
from graphcert.ops.constraints import are_axes, are_single, have_shape
from graphcert.ops.families.reductions import few_factors
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject, at_least
from graphcert.ops.traits import Trait
from graphcert.tensors import contraction
from graphcert.tensors.arithmetic import running_products
from graphcert.tensors.domains import SUMMED, Domain
from graphcert.tensors.interval import Interval, rearranged


def _lined_up(node: Node, axis: Array, x: Array, start: Array) -> Array:
    """Return the operands in the order in which they are taken, along the last axis."""
    rows = np.moveaxis(x, axis.item(), -1)[..., :: -1 if node.get("reverse") else 1]
    if node.get("exclusive"):
        rows = np.concatenate([np.broadcast_to(start, (*rows.shape[:-1], 1)), rows], -1)[..., :-1]
    return rows


def _put_back(node: Node, axis: Array, rows: Array) -> Array:
    return np.moveaxis(rows[..., :: -1 if node.get("reverse") else 1], -1, axis.item())


def _scan(
    name: str, operation: np.ufunc, running: Callable[[Interval, Numerics], Interval], subject: Subject
) -> Operator:
    def values(node: Node, x: Array, axis: Array) -> Array:
        rows = _lined_up(node, axis, x, np.array(operation.identity, x.dtype))
        return _put_back(node, axis, operation.accumulate(rows, -1))

    def bound(node: Node, numerics: Numerics, x: Interval, axis: Interval) -> Interval:
        rows = rearranged(partial(_lined_up, node, axis.value()), x, Interval.constant(operation.identity, x.type))
        return rearranged(partial(_put_back, node, axis.value()), running(rows, numerics))

    def draw(site: Site) -> list[Tensor]:
        axis = site.setting(np.array(site.axis(), site.draw.choice(site.types(1)).dtype))
        return site.node(site.x, axis, exclusive=site.option("exclusive", 1, 0), reverse=site.option("reverse", 1, 0))

    def fits(node: Node, x: Array, axis: Array) -> bool:
        return are_single(axis) and are_axes(axis.reshape(1), x.ndim)

    return Operator(
        name,
        values,
        bound=bound,
        draw=draw,
        subject=subject,
        rounds=True,
        constraint=fits,
        strict_constraint=lambda node, x, axis: have_shape((), axis),
        traits=Trait.SUMS_PRODUCTS,
        exact=exactness.summed if operation is np.add else exactness.all_multiplied,
        aligned=lambda node, rank, x, axis: [alignment.from_the_back(x, rank, [axis.item() % rank])],
    )


OPERATORS = [
    _scan(
        "CumSum",
        np.add,
        lambda x, numerics: contraction.sums(lambda rows: rows.cumsum(-1), x, x.shape[-1], numerics),
        at_least(1, SUMMED),
    ),
    _scan(
        "CumProd",
        np.multiply,
        lambda x, numerics: running_products(x),
        Subject(range(1, 9), Domain(factors=12), shape=few_factors),
    ),
]
