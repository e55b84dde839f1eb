"""How far apart two backends' results are, and which of them can be compared at all."""

from collections.abc import Callable, Iterable
from typing import Unpack

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.failure import Cause, Failure, Place
from graphcert.ops.graph import Graph
from graphcert.ops.registry import operator_named
from graphcert.tensors.form import require_form, require_names
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import type_of


def ulp_distance(first: Array, second: Array) -> Array:
    """The number of steps from one value of the type to the other, as Python integers.

    Only equal bits are 0 apart, so the two zeros are one step from each other. But all NaNs count as the same, and as
    further from any number than two numbers can be.
    """
    type_ = type_of(first)
    if not type_.is_float:
        a, b = (np.array(np.atleast_1d(x).tolist(), object) for x in (first, second))
        return np.asarray(abs(a - b)).reshape(first.shape)
    sign = 1 << (type_.bits - 1)
    bits = (np.atleast_1d(x).view(f"uint{8 * x.itemsize}").astype(object) for x in (first, second))
    a, b = (np.where(each >= sign, sign - 1 - each, each) for each in bits)
    a_nan, b_nan = (np.isnan(as_float64(np.atleast_1d(x))) for x in (first, second))
    return np.where(a_nan & b_nan, 0, np.where(a_nan | b_nan, np.array(2 * sign, object), abs(a - b))).reshape(
        first.shape
    )


def random_tensors(graph: Graph, stochastic_rounding: bool = False) -> set[str]:
    """Those that depend on a draw."""
    random: set[str] = set()
    for node in graph.nodes:
        operator = operator_named(node.op)
        if operator.random or random.intersection(node.inputs) or (stochastic_rounding and operator.rounds):
            random.update(filter(None, node.outputs))
    return random


def greatest_distance(
    names: Iterable[str],
    ours: Arrays,
    theirs: Arrays,
    undefined: Callable[[str], Array],
    limit: int | None,
    **where: Unpack[Place],
) -> int | None:
    """Over the named tensors, or None if there is nothing to compare. Raises `Failure` beyond the limit."""
    greatest = None
    for name in names:
        require_names(ours, [name], **where)
        require_form(name, ours[name], theirs[name].dtype, theirs[name].shape, **where)
        if ours[name].size:
            greatest = greatest or 0
        if ours[name].tobytes() == theirs[name].tobytes():
            continue
        distance = np.where(undefined(name), 0, ulp_distance(ours[name], theirs[name]))
        worst = np.unravel_index(np.argmax(distance), distance.shape)
        greatest = max(greatest or 0, int(distance[worst]))
        if limit is not None and greatest > limit:
            place = f"{name}{[int(index) for index in worst] or ''}"
            summary = f"{place} is {ours[name][worst]} here and {theirs[name][worst]} there, {greatest} ULP apart"
            raise Failure(Cause.WRONG_VALUE, summary, tensor=name, ulp=greatest, **where)
    return greatest
