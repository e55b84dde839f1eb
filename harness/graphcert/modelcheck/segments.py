"""Judging a deep graph piece by piece: bounds start afresh from each tensor that the backend returned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.description import Numerics
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.failure import Failure
from graphcert.ops.graph import Graph, Node, walk
from graphcert.oracle.bounds import Bounder, around_observed
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import judge_tensor
from graphcert.tensors.interval import Interval
from graphcert.tensors.types import type_of

_REGROUPED_NODES = 4


@dataclass
class Coverage:
    """How much of a graph was judged. Nodes go by position: the `unjudged` with why, and the under half decided."""

    evidence: Evidence = field(default_factory=Evidence)
    unjudged: dict[int, str] = field(default_factory=dict)
    blunt: list[int] = field(default_factory=list)


@dataclass(frozen=True)
class WrongNode:
    """The first node of a graph whose result is wrong."""

    position: int
    failure: Failure


def judge_segments(
    graph: Graph, inputs: Arrays, observed: Arrays, numerics: Numerics, fails_alone: Callable[[Node], bool]
) -> Coverage | WrongNode:
    """The first node with a wrong result, or if there is none, how much was judged.

    A result outside its bounds may come from regrouping with earlier nodes, unless the node also `fails_alone`.
    """
    coverage, given = Coverage(), {**graph.constants, **inputs}
    known: dict[str, Interval] = {}
    for position, node, spent in walk(graph):
        try:
            results = _bounds_of(node, known, given, observed, numerics)
        except (CannotJudge, InvalidGraph) as gap:
            coverage.unjudged[position], results = str(gap), {}
        evidence = Evidence()
        for name, bounds in results.items():
            if name in observed:
                if not _is_within(observed[name], bounds) and not fails_alone(node):
                    bounds = _regrouped(graph, position, given, observed, numerics).get(name, bounds)
                try:
                    evidence += judge_tensor(name, observed[name], bounds)
                except Failure as failure:
                    return WrongNode(position, failure)
                if bounds.undefined.size and bounds.undefined.all():
                    coverage.unjudged[position] = "ONNX does not define its result for these inputs"
                bounds = around_observed(observed[name], bounds)
            known[name] = bounds
        coverage.evidence += evidence
        if 2 * evidence.decided < evidence.elements:
            coverage.blunt.append(position)
        for name in spent:
            known.pop(name, None)
    return coverage


def _bounds_of(
    node: Node, known: Mapping[str, Interval], given: Arrays, observed: Arrays, numerics: Numerics
) -> dict[str, Interval]:
    operands = {name: known.get(name) or _start(name, given, observed) for name in node.inputs if name}
    return Bounder(numerics).node(node, operands)


def _start(name: str, given: Arrays, observed: Arrays) -> Interval:
    if name in given:
        return Interval.point(given[name])
    if name not in observed:
        raise CannotJudge(f"its operand {name} is not known")
    array = observed[name]
    return around_observed(array, Interval.between(type_of(array), array, array, undefined=True))


def _is_within(array: Array, bounds: Interval) -> bool:
    return (array.dtype, array.shape) == (bounds.type.dtype, bounds.shape) and bool(np.all(bounds.contains(array)))


def _regrouped(graph: Graph, position: int, given: Arrays, observed: Arrays, numerics: Numerics) -> dict[str, Interval]:
    """Bounds from further back: a compiler may return an operand, and yet regroup the arithmetic across it."""
    depths, nodes = dict.fromkeys(graph.nodes[position].outputs, 0), []
    for node in reversed(graph.nodes[: position + 1]):
        depth = min((depths[name] for name in node.outputs if name and name in depths), default=None)
        if depth is not None and (depth <= _REGROUPED_NODES or node.outputs[0] not in observed):
            nodes.append(node)
            depths.update({name: min(depth + 1, depths.get(name, depth + 1)) for name in node.inputs})
    known: dict[str, Interval] = {}
    for node in reversed(nodes):
        try:
            results = _bounds_of(node, known, given, observed, numerics)
        except (CannotJudge, InvalidGraph):
            continue
        # Only sums and products regroup. Anything else would just blunt the bounds, and excuse a real error.
        known |= {name: x for name, x in results.items() if x.expression is not None or name not in observed}
    return known
