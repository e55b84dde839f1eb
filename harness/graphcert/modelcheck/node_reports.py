"""Putting into words what judging a model node by node has shown."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from graphcert.estimates.ensemble import percent
from graphcert.findings.hints import as_arguments, tighter
from graphcert.interface.arrays import Arrays
from graphcert.interface.thresholds import MOST_DRIFT
from graphcert.modelcheck import blame
from graphcert.modelcheck.trial import Trial, judged, verdict
from graphcert.models.cutting import label
from graphcert.ops.graph import Graph
from graphcert.oracle.observed import Coverage
from graphcert.results.records import Outcome, Verdict
from graphcert.results.text import listed

_MOST_REASONS = 200
_MUCH_TIGHTER = 8  # times
_WORTH_TIGHTENING = 1 / 256  # of a node's RMS


def passed(name: str, trial: Trial, graph: Graph, coverage: Coverage, observed: Arrays) -> list[Outcome]:
    """Give the outcome for nodes of which none is wrong, and another that lists any unjudged ones by reason."""
    nodes = graph.nodes
    note = f"{len(nodes) - len(coverage.unjudged)} of {len(trial.graph.nodes)} nodes were judged"
    if trial.has_bodies:
        note += ", which are those that its branches and loops run on these inputs"
    if coverage.estimated:
        note += f", {len(coverage.estimated)} also by an estimate that shows errors of {percent(MOST_DRIFT)}"
    if coverage.loose:
        note += f"; these have loose bounds: {listed([label(nodes[at]) for at in coverage.loose], 10)}"
    note = "\n".join(filter(None, [note, _tightening(trial, graph, coverage, observed)]))
    outcomes, by_reason = [with_layers(judged(name, coverage.evidence, note), graph, coverage)], dict[str, list[str]]()
    for position, reason in coverage.unjudged.items():
        by_reason.setdefault(reason, []).append(label(nodes[position]))
    if lines := [f"{listed(labels, 5)}: {reason}" for reason, labels in by_reason.items()]:
        more = [f"and {len(lines) - _MOST_REASONS} more reasons"] * (len(lines) > _MOST_REASONS)
        outcomes.append(verdict("check.unjudged-nodes", Verdict.UNDECIDED, "\n".join([*lines[:_MOST_REASONS], *more])))
    return outcomes


def with_layers(outcome: Outcome, graph: Graph, coverage: Coverage) -> Outcome:
    """Add each node's error and its allowance, for the report's plot."""
    shares = ((at, (float(f"{x:.3g}") for x in each)) for at, each in sorted(coverage.errors.items()))
    layers = [(label(graph.nodes[at]), next(each), next(each)) for at, each in shares]
    return replace(outcome, result=replace(outcome.result, layers=layers))


def _tightening(trial: Trial, graph: Graph, coverage: Coverage, observed: Arrays) -> str:
    """Name a declaration that would narrow the bounds on the loosest node much, and say if it would then fail."""
    widths = {at: allowed for at, (_, allowed) in coverage.errors.items() if at not in coverage.noisy}
    if not widths or widths[at := max(widths, key=widths.__getitem__)] < _WORTH_TIGHTENING:
        return ""
    alone = replace(graph, nodes=graph.nodes[at : at + 1], outputs={})

    def under(changes: Mapping[str, Any]) -> Coverage:
        declaring = replace(trial, backend=trial.backend.declaring(**changes), known=trial.values)
        return blame.judge_nodes(declaring, alone, observed, may_run=False)

    def helps(changes: Mapping[str, Any]) -> bool:
        tried = under(changes)
        return bool(tried.wrong) or _MUCH_TIGHTER * tried.errors.get(0, (0, widths[at]))[1] < widths[at]

    if not (changes := tighter(trial.numerics, helps)):
        return ""
    tried, start = under(changes), f"The bounds on {label(graph.nodes[at])} allow an error of {percent(widths[at])}."
    effect = "it would fail" if tried.wrong else f"they would allow {percent(tried.errors[0][1])}"
    return f"{start} If the backend declared Numerics({as_arguments(changes)}), {effect}."
