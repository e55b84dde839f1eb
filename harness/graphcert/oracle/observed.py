"""Judging a deep graph piece by piece: bounds start afresh from each tensor that the backend returned."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from graphcert.estimates.drift import is_wide, judge_drift, most_drift
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.containers import nesting_of
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.numerics import Numerics
from graphcert.models.store import overlaid
from graphcert.ops.blocks import Index
from graphcert.ops.graph import Graph, Node, walk
from graphcert.oracle.bounds import Bounder, Deviation, around_observed
from graphcert.oracle.evidence import Evidence, best_decided
from graphcert.oracle.judge import has_readings, judge_tensor
from graphcert.oracle.large import node_blocks
from graphcert.oracle.wrong_values import joined
from graphcert.tensors.interval import Interval
from graphcert.tensors.types import type_of

_REGROUPED_NODES = 4


@dataclass
class Coverage:
    """A record of how a graph was judged, in which nodes go by their positions.

    The `poor` are legal but far from the float64 result. The `estimated` have bounds that could hide a gross error, and
    were held to that result instead. In the `loose` a gross error could still hide.
    """

    evidence: Evidence = field(default_factory=Evidence)
    wrong: dict[int, Failure] = field(default_factory=dict)
    poor: dict[int, Failure] = field(default_factory=dict)
    unjudged: dict[int, str] = field(default_factory=dict)
    estimated: list[int] = field(default_factory=list)
    loose: list[int] = field(default_factory=list)

    def take(self, position: int, part: "Coverage") -> None:
        """Add a part's coverage, all of which is about the node at this position."""
        self.evidence += part.evidence
        self.wrong.update(product([position], part.wrong.values()))
        self.poor.update(product([position], part.poor.values()))
        self.unjudged.update(product([position], part.unjudged.values()))
        self.estimated += [position] * (bool(part.estimated) and position not in self.estimated)
        self.loose += [position] * bool(part.loose)


def judge_segments(
    graph: Graph, inputs: Arrays, observed: Arrays, numerics: Numerics, fails_alone: Callable[[Node], bool]
) -> Coverage:
    """Bounds go on from what the backend returned, right or wrong, so each wrong node is wrong by itself.

    A result outside its bounds may come from regrouping with earlier nodes, unless the node also `fails_alone`.
    """
    coverage = _judged(graph, inputs, observed, Bounder(numerics, deviation=Deviation.ACCURATE), fails_alone)
    if coverage.wrong and has_readings(graph.nodes, Deviation.LEGAL):
        illegal = _judged(graph, inputs, observed, Bounder(numerics, deviation=Deviation.LEGAL), fails_alone).wrong
        coverage.poor |= {at: failure for at, failure in coverage.wrong.items() if at not in illegal}
        coverage.wrong = illegal
    return coverage


def _judged(
    graph: Graph, inputs: Arrays, observed: Arrays, bounder: Bounder, fails_alone: Callable[[Node], bool]
) -> Coverage:
    coverage, given = Coverage(), {**graph.constants, **inputs}
    exact = overlaid(given, observed)
    known: dict[str, Interval] = {}
    for position, node, spent in walk(graph):
        parts = _in_blocks(node, given, observed, bounder)
        if parts and not (parts.wrong and not fails_alone(node)):
            coverage.take(position, parts)
            known = {name: bounds for name, bounds in known.items() if name not in spent}
            continue
        try:
            results = _bounds_of(node, known, given, observed, bounder)
        except (CannotJudge, InvalidGraph) as gap:
            coverage.unjudged[position], results = str(gap), {}
        for name, bounds in results.items():
            if name not in observed:
                known[name] = bounds
                continue
            if not _is_within(observed[name], bounds) and not fails_alone(node):
                bounds = _regrouped(graph, position, given, observed, bounder).get(name, bounds)
            try:
                evidence = judge_tensor(name, observed[name], bounds)
            except Failure as failure:
                coverage.wrong.setdefault(position, failure)
                if failure.cause is not Cause.WRONG_VALUE:
                    return coverage  # later nodes would take the blame for an operand that does not fit them
                continue
            known[name] = around_observed(observed[name], bounds)
            if bounds.undefined.size and bounds.undefined.all():
                coverage.unjudged[position] = "ONNX does not define its result for these inputs"
            elif bounds.type.is_float and not is_wide(bounds, most_drift(node, bounds)):
                evidence = replace(evidence, decided=evidence.elements)
            elif bounds.type.is_float and all(each in exact for each in node.inputs if each):
                try:
                    drift = judge_drift(
                        node,
                        {each: exact[each] for each in node.inputs if each},
                        observed,
                        bounds,
                        bounder.numerics,
                        name,
                    )
                except Failure as failure:
                    coverage.poor[position], drift = failure, Evidence()
                evidence = best_decided(evidence, drift)
                coverage.estimated += [position] * (position not in coverage.estimated[-1:])
            coverage.evidence += evidence
            if 2 * evidence.decided < evidence.elements and position not in coverage.loose:
                coverage.loose.append(position)
        for name in spent:
            known.pop(name, None)
    return coverage


def _in_blocks(node: Node, given: Arrays, observed: Arrays, bounder: Bounder) -> Coverage | None:
    """Judge a large node in blocks, if it can be taken apart and its results have the right types and shapes."""
    known, names = overlaid(given, observed), [name for name in (*node.inputs, *node.outputs) if name]
    if not all(name in known for name in names) or len(blocks := node_blocks(node, known)) < 2:
        return None
    whole, wrong = Coverage(), list[tuple[Index, Failure]]()
    for block in blocks:
        inputs, parts = (block.take(known, (name for name in names if name in each)) for each in (given, observed))
        part = _judged(block.graph, inputs, parts, bounder, lambda _: True)
        for failure in part.wrong.values():
            if failure.wrong_places is None:
                return None
            wrong.append((block.index(failure.details["tensor"]), failure.with_traceback(None)))
        whole.take(0, replace(part, loose=[]))
    if wrong:
        name = wrong[0][1].details["tensor"]
        whole.wrong[0] = joined(observed[name].shape, [each for each in wrong if each[1].details["tensor"] == name])
    return replace(whole, loose=[0] * (2 * whole.evidence.decided < whole.evidence.elements))


def _bounds_of(
    node: Node, known: Mapping[str, Interval], given: Arrays, observed: Arrays, bounder: Bounder
) -> dict[str, Interval]:
    operands = {name: known.get(name) or _start(name, given, observed) for name in node.inputs if name}
    return bounder.node(node, operands)


def _start(name: str, given: Arrays, observed: Arrays) -> Interval:
    if name in given:
        return Interval.point(given[name])
    if name not in observed:
        raise CannotJudge(f"its operand {name} is not known")
    if nesting_of(array := observed[name]):
        return Interval.point(array)
    return around_observed(array, Interval.between(type_of(array), array, array, undefined=True))


def _is_within(array: Array, bounds: Interval) -> bool:
    if bounds.type.nesting:
        return True  # nothing regroups across a container, and `judge_tensor` has the last word
    return (array.dtype, array.shape) == (bounds.type.dtype, bounds.shape) and bool(np.all(bounds.contains(array)))


def _regrouped(graph: Graph, position: int, given: Arrays, observed: Arrays, bounder: Bounder) -> dict[str, Interval]:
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
            results = _bounds_of(node, known, given, observed, bounder)
        except (CannotJudge, InvalidGraph):
            continue
        # Only sums and products regroup. Anything else would just loose the bounds, and excuse a real error.
        known |= {name: x for name, x in results.items() if x.expression is not None or name not in observed}
    return known
