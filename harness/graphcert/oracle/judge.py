"""Judging what a backend returned: names, then types, then shapes, then values."""

import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import TypeAlias, Unpack

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.containers import are_all_identical, items
from graphcert.interface.errors import CannotJudge
from graphcert.interface.failure import Failure, FailureLog, Place
from graphcert.interface.numerics import Numerics
from graphcert.ops.graph import Graph, Node
from graphcert.ops.registry import OPERATORS, has_trait, is_random
from graphcert.ops.traits import Trait
from graphcert.oracle.bounds import Bounder, Deviation, around_observed, points
from graphcert.oracle.dropout import judge_dropouts
from graphcert.oracle.evidence import Evidence, best_decided
from graphcert.oracle.wrong_values import wrong_values
from graphcert.tensors.form import require_form_and_values, require_names
from graphcert.tensors.interval import Interval
from graphcert.tensors.masks import every
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import ElementType

Accepted: TypeAlias = tuple[Array, Interval]  # a tensor, and the bounds that it has met
_SMALL = 4096


@cache
def allowing_double_rounding(numerics: Numerics) -> Numerics:
    """Allow rounding twice on the way to a 16-bit float, which fails only the `cast.single-rounding` requirement."""
    return replace(numerics, casts_via_float32=True)


def random_results(graph: Graph) -> set[str]:
    return {name for node in graph.nodes if is_random(node.op) for name in node.outputs}


def judge_graph(
    graph: Graph,
    inputs: Arrays,
    outputs: Arrays,
    numerics: Numerics,
    strict_casts: bool = False,
    known: Callable[[Deviation], Mapping[str, Interval]] | None = None,
    deviation: Deviation = Deviation.LEGAL,
) -> Evidence:
    """Raise `Failure` unless every output is acceptable. Without random nodes, the bounds may be `known`."""

    def judged(allowed: Deviation) -> Evidence:
        bounds = None
        with contextlib.suppress(CannotJudge):  # an output before the node without a rule may still be wrong
            bounds = known(allowed) if known else None
        if bounds is None:
            return _judge_by(Bounder(numerics, strict_casts, deviation=allowed), graph, inputs, outputs)
        evidence = Evidence()
        with FailureLog() as log:
            for name in (name for name in bounds if name in graph.outputs):
                try:
                    evidence += judge_tensor(name, outputs[name], bounds[name])
                except Failure as failure:
                    log.add(failure)
        return evidence

    require_names(outputs, graph.outputs)
    try:
        return judged(Deviation.USUAL)
    except Failure:
        if not has_readings(graph.nodes, deviation):
            raise
    return judged(deviation)


def judge_given_outputs(graph: Graph, inputs: Arrays, outputs: Arrays, numerics: Numerics) -> None:
    """Raise `Failure` for a wrong output that is an input or a constant. Judging node by node never reaches those."""
    given = {name: x for name, x in {**graph.constants, **inputs}.items() if name in graph.outputs}
    changed = {name: x for name, x in given.items() if not are_all_identical({name: x}, {name: outputs[name]})}
    judge_graph(Graph({}, {}, (), {name: graph.outputs[name] for name in changed}), changed, outputs, numerics)


def has_readings(nodes: Iterable[Node], deviation: Deviation) -> bool:
    """Tell whether any node has further readings under this deviation. A node with a body may hold one that does."""
    return deviation > Deviation.USUAL and any(
        has_trait(node.op, Trait.HAS_BODY) or (node.op in OPERATORS and _has_readings(node, deviation))
        for node in nodes
    )


def _has_readings(node: Node, deviation: Deviation) -> bool:
    usual = OPERATORS[node.op]
    return any(len(deviation.of(each, node)) > 1 for each in (usual, usual.earlier) if each)


def _judge_by(bounder: Bounder, graph: Graph, inputs: Arrays, outputs: Arrays) -> Evidence:
    random, shown, log = random_results(graph), dict[str, Evidence](), FailureLog()

    def refine(name: str, bounds: Interval) -> Interval:
        if name in graph.outputs:
            with log.going_on():
                shown[name] = judge_tensor(name, outputs[name], bounds)
                # What was drawn is known only from the backend, and the nodes after it must agree with it.
                return around_observed(outputs[name], bounds) if name in random else bounds
        return bounds

    with log:
        replace(bounder, refine=refine).graph(graph, points(inputs), keeps_all=False)
    for name, decided in judge_dropouts(graph, inputs, outputs, bounder.numerics).items():
        shown[name] = replace(shown[name], decided=max(shown[name].decided, min(decided, shown[name].elements)))
    return sum(shown.values(), Evidence())


def judge_tensor(name: str, actual: Array, bounds: Interval, **where: Unpack[Place]) -> Evidence:
    """Raise `Failure` unless a tensor is within its bounds. `where` names its step or rule in the failure."""
    return _evidence_of_one(*accepted(name, actual, bounds, **where))


def accepted(name: str, actual: Array, bounds: Interval, **where: Unpack[Place]) -> Accepted:
    """Judge a tensor like `judge_tensor`, but leave the counting to `evidence_of`."""
    if actual.dtype != bounds.type.dtype or actual.shape != bounds.shape:
        judge = partial(accepted, name, bounds=bounds, **where)
        require_form_and_values(name, actual, bounds.type.dtype, bounds.shape, judge, **where)
    if bounds.type.nesting:
        with FailureLog() as log:
            for at, pair in enumerate(zip(items(actual), bounds.items, strict=True)):
                with log.going_on():
                    accepted(f"{name}[{at}]", *pair, **where)
    elif not every(acceptable := bounds.contains(actual)):
        raise wrong_values(name, actual, bounds, ~acceptable, **where)
    return actual, bounds


def evidence_of(tensors: Iterable[Accepted]) -> Evidence:
    """Count the evidence in accepted tensors. Small ones go together, as a hundred elements take as long as one."""
    evidence, groups = Evidence(), dict[ElementType, list[Accepted]]()
    for actual, bounds in tensors:
        if bounds.type.is_float and bounds.is_ordinary and not bounds.options and 0 < actual.size <= _SMALL:
            groups.setdefault(bounds.type, []).append((actual, bounds))
        else:
            evidence += _evidence_of_one(actual, bounds)
    for type_, group in groups.items():
        columns = zip(*((actual, bounds.lo, bounds.hi) for actual, bounds in group), strict=True)
        values, lo, hi = (np.concatenate(column, axis=None) for column in columns)
        joined = Interval.ordinary(type_, lo, hi)
        shown = Evidence.counted(joined, [actual.size for actual, _ in group])
        evidence += replace(shown, used=_share_used(values, joined))
    return evidence


def _evidence_of_one(actual: Array, bounds: Interval) -> Evidence:
    if bounds.type.nesting:
        return sum(map(_evidence_of_one, items(actual), bounds.items), Evidence.checked())
    shown = Evidence.of(bounds)
    if shown.decided < shown.elements:
        met = (Evidence.of(option) for option in bounds.options if every(option.contains(actual)))
        shown = best_decided(shown, *met)
    return Evidence(shown.elements, shown.decided, shown.exact, used=_share_used(actual, bounds))


@np.errstate(all="ignore")
def _share_used(actual: Array, bounds: Interval) -> float | None:
    """Return the largest share of its bound that an element uses, or None if no bound is wide enough.

    A bound of an ULP or two is left out, since any rounding ends at its edge.
    """
    if not bounds.type.is_float or bounds.lo is bounds.hi:
        return None
    width, middle = bounds.hi - bounds.lo, bounds.lo / 2 + bounds.hi / 2
    is_roomy = (width > 4 * (bounds.type.epsilon * np.abs(middle) + bounds.type.smallest_normal)) & (width < np.inf)
    shares = np.asarray(2 * np.abs(as_float64(actual) - middle) / width)[is_roomy]
    return min(float(np.fmax.reduce(shares, initial=0.0)), 1.0) if shares.size else None


def require_identical(name: str, actual: Array, expected: Array, **where: Unpack[Place]) -> Evidence:
    """Raise `Failure` unless the values are equal. As everywhere, all NaNs count as equal, and so do both zeros."""
    return judge_tensor(name, actual, Interval.point(expected), **where)
