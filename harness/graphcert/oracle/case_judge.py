"""Judging the answers to a graph case. Each judge is a pure function of the case, its answers and the numerics."""

from collections.abc import Callable
from functools import cache, partial
from typing import TypeAlias

from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import Answers, GraphCase
from graphcert.interface.codec import digest
from graphcert.interface.containers import are_all_identical
from graphcert.interface.failure import Failure, FailureLog
from graphcert.interface.numerics import Numerics
from graphcert.oracle.bias import judge_bias
from graphcert.oracle.bounds import Deviation
from graphcert.oracle.case_bounds import CaseBounds, bounds_of
from graphcert.oracle.evidence import Evidence, best_decided
from graphcert.oracle.judge import allowing_double_rounding, judge_graph, random_results
from graphcert.oracle.large import LARGE
from graphcert.oracle.restarts import has_restarts, is_deep, judge_with_restarts

Judge: TypeAlias = Callable[[GraphCase, Answers, Numerics], Evidence]


def judge_case(
    case: GraphCase,
    answers: Answers,
    numerics: Numerics,
    strict_casts: bool = False,
    deviation: Deviation = Deviation.LEGAL,
) -> Evidence:
    """Raise `Failure` unless the outputs of each run are acceptable. A repeat of earlier inputs is no new case."""
    if (accepted := bounds_of(case).accepted) is None:
        return _judge_case(case, answers, numerics, strict_casts, deviation)
    key = digest([_digest_of(numerics), strict_casts, deviation.name, answers])
    if key not in accepted:
        accepted[key] = _judge_case(case, answers, numerics, strict_casts, deviation)
    return accepted[key]


@cache
def _digest_of(numerics: Numerics) -> str:
    return digest(numerics)


def _judge_case(
    case: GraphCase, answers: Answers, numerics: Numerics, strict_casts: bool, deviation: Deviation
) -> Evidence:
    bounds, numerics, evidence = bounds_of(case), allowing_double_rounding(numerics), Evidence()
    with FailureLog() as log:
        for run, (first, outputs) in enumerate(zip(bounds.first_runs, answers, strict=True)):
            if first < run and bounds.is_large and are_all_identical(answers[first], outputs):
                continue
            try:
                shown = _judge_run(bounds, first, outputs, numerics, strict_casts, deviation)
            except Failure as failure:
                log.add(failure.amended(run=run) if case.later else failure)
            else:
                evidence += shown.as_run() if case.later and first == run else shown
    if numerics.narrows or numerics.requantization:
        judge_bias(bounds.graph, bounds.runs, answers, numerics)
    return evidence


def _judge_run(
    bounds: CaseBounds, run: int, outputs: Arrays, numerics: Numerics, strict_casts: bool, deviation: Deviation
) -> Evidence:
    graph, inputs = bounds.graph, bounds.runs[run]
    can_restart = not strict_casts and bounds.elements <= LARGE and has_restarts(graph)
    restarted = partial(judge_with_restarts, graph, inputs, outputs, numerics, deviation)
    if can_restart and is_deep(graph.nodes) and (evidence := restarted()):
        return evidence
    if large := bounds.large_run(numerics, run):
        return large.judge(outputs, strict_casts, deviation)
    known = None if random_results(graph) else partial(bounds.of_run, numerics, run, strict_casts)
    evidence = judge_graph(graph, inputs, outputs, numerics, strict_casts, known, deviation)
    is_loose = 10 * evidence.decided < 9 * evidence.elements
    if can_restart and is_loose and not is_deep(graph.nodes):  # a deep one was tried above
        return best_decided(evidence, restarted() or evidence)
    return evidence
