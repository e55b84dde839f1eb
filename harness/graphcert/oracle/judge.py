"""Judging what a backend returned: names, then types, then shapes, then values."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Unpack

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.description import Numerics
from graphcert.interface.failure import Cause, Failure, Place, WrongElement
from graphcert.ops.graph import Graph, Node
from graphcert.ops.registry import OPERATORS, has_draws
from graphcert.oracle.bounds import Bounder, Latitude, around_observed, points
from graphcert.oracle.dropout import judge_dropouts
from graphcert.oracle.evidence import Evidence, best_decided
from graphcert.tensors.form import require_form, require_names
from graphcert.tensors.interval import Interval
from graphcert.tensors.masks import every, some
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import FLOAT64

_LISTED_ELEMENTS = 8


@cache
def allowing_double_rounding(numerics: Numerics) -> Numerics:
    """Rounding twice on the way to a 16-bit float fails `cast.single-rounding`, and no other requirement."""
    return replace(numerics, casts_via_float32=True)


def random_results(graph: Graph) -> set[str]:
    return {name for node in graph.nodes if has_draws(node.op) for name in node.outputs}


def judge_graph(
    graph: Graph,
    inputs: Arrays,
    outputs: Arrays,
    numerics: Numerics,
    strict_casts: bool = False,
    known: Mapping[str, Interval] | None = None,
    latitude: Latitude = Latitude.LEGAL,
) -> Evidence:
    """Raise `Failure` unless every output is acceptable. Without random nodes, the usual bounds may be `known`."""
    require_names(outputs, graph.outputs)
    try:
        if known is None:
            return _judge_by(Bounder(numerics, strict_casts), graph, inputs, outputs)
        return sum(
            (judge_tensor(name, outputs[name], known[name]) for name in known if name in graph.outputs), Evidence()
        )
    except Failure as failure:
        if not has_readings(graph.nodes, latitude):
            raise
        usual = failure.details
    try:
        return _judge_by(Bounder(numerics, strict_casts, latitude=latitude), graph, inputs, outputs)
    except Failure as failure:
        # Waivers name the severities, so those must not change when a reading is added.
        is_same = "severities" in usual and failure.details.get("tensor") == usual.get("tensor")
        raise (failure.amended(severities=usual["severities"]) if is_same else failure) from None


def has_readings(nodes: Iterable[Node], latitude: Latitude) -> bool:
    return any(len(latitude.of(OPERATORS[node.op])) > 1 for node in nodes if node.op in OPERATORS)


def _judge_by(bounder: Bounder, graph: Graph, inputs: Arrays, outputs: Arrays) -> Evidence:
    random, shown = random_results(graph), dict[str, Evidence]()

    def refine(name: str, bounds: Interval) -> Interval:
        if name not in graph.outputs:
            return bounds
        shown[name] = judge_tensor(name, outputs[name], bounds)
        # What was drawn is known only from the backend, and the nodes after it must agree with it.
        return around_observed(outputs[name], bounds) if name in random else bounds

    replace(bounder, refine=refine).graph(graph, points(inputs))
    for name, decided in judge_dropouts(graph, inputs, outputs, bounder.numerics).items():
        shown[name] = replace(shown[name], decided=max(shown[name].decided, min(decided, shown[name].elements)))
    return sum(shown.values(), Evidence())


def judge_tensor(name: str, actual: Array, bounds: Interval, **where: Unpack[Place]) -> Evidence:
    """`where` says which step or rule the tensor belongs to, and goes into the failure."""
    require_form(name, actual, bounds.type.dtype, bounds.shape, **where)
    acceptable = bounds.contains(actual)
    if every(acceptable):
        shown = Evidence.of(bounds)
        if shown.decided < shown.elements:
            met = (Evidence.of(option) for option in bounds.options if every(option.contains(actual)))
            shown = best_decided(shown, *met)
        return Evidence(shown.elements, shown.decided, shown.exact, used=_share_used(actual, bounds))
    wrong, inner = np.argwhere(~acceptable), bounds.representable()
    options = [option.representable() for option in bounds.options] or [inner]
    elements = [_element(tuple(index), actual, inner, options) for index in wrong[:_LISTED_ELEMENTS].tolist()]
    first = elements[0]
    summary = f"{name}{first['index'] or ''} is {first['actual']}, but must be {first['expected']}"
    if len(wrong) > 1:
        summary += f" ({len(wrong)} of {actual.size} elements are wrong)"
    severities = _severities(
        bounds.type.is_float, *(as_float64(each[~acceptable]) for each in (actual, inner.lo, inner.hi))
    )
    raise Failure(
        Cause.WRONG_VALUE,
        summary,
        tensor=name,
        wrong=len(wrong),
        size=actual.size,
        elements=elements,
        severities=severities,
        **where,
    )


@np.errstate(all="ignore")
def _share_used(actual: Array, bounds: Interval) -> float | None:
    """A bound of an ULP or two is left out, since any rounding ends at its edge."""
    if not bounds.type.is_float or bounds.lo is bounds.hi:
        return None
    width, middle = bounds.hi - bounds.lo, bounds.lo / 2 + bounds.hi / 2
    is_roomy = (width > 4 * (bounds.type.epsilon * np.abs(middle) + bounds.type.smallest_normal)) & (width < np.inf)
    shares = np.asarray(2 * np.abs(as_float64(actual) - middle) / width)[is_roomy]
    return min(float(np.fmax.reduce(shares, initial=0.0)), 1.0) if shares.size else None


@np.errstate(all="ignore")
def _severities(is_float: bool, actual: Array, lo: Array, hi: Array) -> list[str]:
    """How badly these wrong elements miss their bounds."""
    nearest = np.clip(actual, lo, hi)
    miss = np.abs(actual - nearest)
    is_slight, is_finite = miss <= np.maximum(np.abs(nearest) / 64, not is_float), np.isfinite(miss)
    found = {"slight": is_finite & is_slight, "gross": is_finite & ~is_slight, "not finite": ~is_finite}
    return [severity for severity, where in found.items() if some(where)]


def require_identical(name: str, actual: Array, expected: Array, **where: Unpack[Place]) -> Evidence:
    """Equal values. As everywhere, one NaN is as good as another, and so is one zero."""
    return judge_tensor(name, actual, Interval.point(expected), **where)


def _element(index: tuple[int, ...], actual: Array, bounds: Interval, options: Sequence[Interval]) -> WrongElement:
    def text(values: Array) -> str:
        value = values[index]
        if not bounds.type.is_float:
            return str(value)
        # The shortest decimal that tells this value from its neighbours; 16-bit values are shown in float32.
        return str(np.float64(value) if bounds.type is FLOAT64 else np.float32(value))

    lo, hi = text(bounds.lo), text(bounds.hi)
    ends = dict.fromkeys((text(option.lo), text(option.hi)) for option in options)
    expected = " or ".join(
        low if low == high else f"from {low} to {high}" for low, high in list(ends)[:_LISTED_ELEMENTS]
    )
    if any(option.lo[index] <= actual[index].astype(option.lo.dtype) <= option.hi[index] for option in options):
        expected = f"one of the values {expected} that the operator can give"
    if bounds.nan[index] and not bounds.only_nan[index]:
        expected += ", or nan"
    return {"index": list(index), "actual": text(actual), "lo": lo, "hi": hi, "expected": expected}
