"""Choosing the inner tensors that a deep graph returns, so that bounds can start afresh from them."""

from copy import deepcopy
from dataclasses import replace

import numpy as np

from graphcert.generate.validation import GENERATOR_NUMERICS, ValidGraph, has_fixed_shapes
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics
from graphcert.interface.thresholds import FINE, NEAR
from graphcert.ops.graph import Graph, TensorType, declared, declared_type, walk
from graphcert.oracle.bounds import Bounder, around_observed, points
from graphcert.oracle.case_bounds import knowing
from graphcert.oracle.declared import inside_layers, quantized_layers
from graphcert.tensors.interval import Interval
from graphcert.tensors.masks import some

_LOOSE_SHARE = 0.1
_AT_BORDERS = 1 / 8  # of the width at which any other tensor is cut


def with_cuts(original: ValidGraph, patience: float) -> ValidGraph:
    """Return the graph with its cuts among its outputs. Raises `CannotJudge` if ONNX leaves a tensor undefined."""
    case = cut_case(original.case, original.graph, original.values, GENERATOR_NUMERICS, patience, must_be_defined=True)
    return replace(original, graph=_returning(original.graph, case), case=case)


def cut_case(
    case: GraphCase,
    graph: Graph,
    values: Arrays,
    numerics: Numerics,
    patience: float = 1,
    must_be_defined: bool = False,
) -> GraphCase:
    """Have a case also return each tensor whose bounds are about to become loose. `values` has those of its first run.

    A returned tensor ends a fusion. So the borders between blocks go first, no quantised layer is cut, and another
    `patience`, which is a factor on the widths, leaves other patterns whole.
    """
    uncut = {*graph.inputs, *graph.constants, *inside_layers(graph, quantized_layers(graph))}
    borders, cuts = _borders(graph, values), list[str]()

    def refine(name: str, bounds: Interval) -> Interval:
        if must_be_defined and some(bounds.undefined):
            raise CannotJudge(f"ONNX does not define {name}")
        if name not in values or name in uncut or bounds.type.nesting:
            return bounds
        if name not in graph.outputs:
            if not _is_wide(bounds, values[name], patience * (_AT_BORDERS if name in borders else 1)):
                return bounds
            cuts.append(name)
        if not bounds.type.is_float:
            return Interval.point(bounds.lo)
        # Our own values need not lie in the bounds, as they round in another type and were never cut.
        middle = np.where(np.isfinite(bounds.hi - bounds.lo), bounds.lo / 2 + bounds.hi / 2, values[name])
        return around_observed(middle, bounds)

    Bounder(numerics, refine=refine).graph(graph, points(case.inputs), keeps_all=False)
    if not cuts:
        return case
    model = deepcopy(case.model)
    is_fixed = has_fixed_shapes(graph.inputs, values)
    for name in cuts:
        type_, shape = fixed = TensorType.of(values[name])
        model.graph.output.append(declared(name, fixed if is_fixed else TensorType(type_, (None,) * len(shape or ()))))
    other = replace(case, model=model)
    return knowing(other, _returning(graph, other), values)


def _returning(graph: Graph, case: GraphCase) -> Graph:
    return replace(graph, outputs={each.name: declared_type(each) for each in case.model.graph.output})


def _is_wide(bounds: Interval, values: Array, patience: float) -> bool:
    if bounds.lo is bounds.hi or not values.size:
        return False
    if not bounds.type.is_float:
        return bool(np.mean(bounds.lo != bounds.hi) > _LOOSE_SHARE)
    sizes = np.abs(values.astype(np.float64))
    # What a mask has made huge may be infinite too. A softmax makes 0 of either, so that is no reason to part them.
    is_kept = sizes < bounds.type.highest / 4
    typical = np.median(usual) if (usual := sizes[is_kept & (sizes > 0)]).size else 0
    limit = NEAR / 4 * max(patience, 0.5) if bounds.type.is_coarse else FINE / 8 * patience
    return bool(np.mean(is_kept & (bounds.hi - bounds.lo > limit * np.maximum(sizes, typical))) > _LOOSE_SHARE)


def _borders(graph: Graph, values: Arrays) -> set[str]:
    """Find the results that several nodes read, and beside which nothing of their size is still needed."""
    live, borders, readers = dict[str, int](), set[str](), [name for node in graph.nodes for name in set(node.inputs)]
    for _, node, spent in walk(graph):
        live = {name: size for name, size in live.items() if name not in spent}
        if (name := node.outputs[0]) in values and values[name].dtype.kind == "f":
            if readers.count(name) > 1 and values[name].size > max(live.values(), default=0):
                borders.add(name)
            live[name] = values[name].size
    return borders
