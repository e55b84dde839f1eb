"""Judging the answers to a graph case. Each judge is a pure function of the case, its answers and the numerics."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import Answers, GraphCase
from graphcert.interface.containers import are_all_identical
from graphcert.interface.failure import Failure, FailureLog
from graphcert.interface.numerics import Numerics
from graphcert.oracle.bias import judge_bias
from graphcert.oracle.bounds import Deviation
from graphcert.oracle.case_bounds import CaseBounds, bounds_of
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import allowing_double_rounding, judge_graph, random_results

Judge: TypeAlias = Callable[[GraphCase, Answers, Numerics], Evidence]


def judge_case(
    case: GraphCase,
    answers: Answers,
    numerics: Numerics,
    strict_casts: bool = False,
    deviation: Deviation = Deviation.LEGAL,
) -> Evidence:
    """Raise `Failure` unless the outputs of each run are acceptable. A repeat of earlier inputs is no new case."""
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
    if large := bounds.large_run(numerics, run):
        return large.judge(outputs, strict_casts, deviation)
    known = None if random_results(bounds.graph) else partial(bounds.of_run, numerics, run, strict_casts)
    return judge_graph(bounds.graph, bounds.runs[run], outputs, numerics, strict_casts, known, deviation)
