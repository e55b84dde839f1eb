"""A right answer to a graph, for a finding to hold."""

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import items
from graphcert.interface.numerics import Numerics
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.oracle.bounds import Bounder, points
from graphcert.oracle.case_bounds import bounds_of
from graphcert.tensors.interval import Interval
from graphcert.tensors.rounding import round_to
from graphcert.tensors.types import FLOAT64


def right_answer(case: GraphCase, run: int, numerics: Numerics) -> dict[str, Array]:
    """Compute outputs that are acceptable under the strictest reading."""
    bounds = bounds_of(case)
    if not (large := bounds.large_run(numerics, run)):
        return _right_answer(bounds.graph, case.runs[run], numerics)
    answer = {name: large.exact.get(name, large.shapes_and_types[name]).copy() for name in bounds.graph.outputs}
    for name in answer.keys() - large.exact.keys():
        for block, inputs in large.blocks(name):
            answer[name][block.index(name)] = _right_answer(block.graph, inputs, numerics)[name]
    return answer


def _right_answer(graph: Graph, inputs: Arrays, numerics: Numerics) -> dict[str, Array]:
    bounds = Bounder(numerics, strict_casts=True).graph(graph, points(inputs), keeps_all=False)
    values = Evaluator(FLOAT64).outputs(graph, inputs)
    return {name: nearest_within(value, bounds[name]) for name, value in values.items()}


def nearest_within(values: Array, bounds: Interval) -> Array:
    """Make an acceptable answer of `values`, by moving them into the bounds where they are outside."""
    if nesting := bounds.type.nesting:
        return nesting.holding(map(nearest_within, items(values), bounds.items))
    with np.errstate(all="ignore"):
        inner = bounds.representable()
        moved = np.clip(values.astype(inner.lo.dtype), inner.lo, inner.hi)
        if bounds.type.is_float:
            moved = round_to(np.where(np.isnan(moved), inner.lo, moved), bounds.type.stored)
        return np.where(bounds.contains(values), values, moved.astype(values.dtype))
