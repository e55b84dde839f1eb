"""Judging the answers to a graph case. Each judge is a pure function of the case, its answers and the numerics."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from graphcert.estimates.drift import is_wide, judge_drift, most_drift
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import Answers, GraphCase
from graphcert.interface.containers import are_all_identical
from graphcert.interface.failure import Failure, FailureLog
from graphcert.interface.numerics import Numerics
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.oracle.bounds import Bounder, Deviation, points
from graphcert.oracle.case_bounds import CaseBounds, bounds_of
from graphcert.oracle.evidence import Evidence, best_decided
from graphcert.oracle.judge import allowing_double_rounding, judge_graph, random_results
from graphcert.tensors.interval import Interval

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
    return evidence


def _judge_run(
    bounds: CaseBounds, run: int, outputs: Arrays, numerics: Numerics, strict_casts: bool, deviation: Deviation
) -> Evidence:
    if large := bounds.large_run(numerics, run):
        return large.judge(outputs, strict_casts, deviation)
    known = None if random_results(bounds.graph) else partial(bounds.of_run, numerics, run, strict_casts)
    return judge_graph(bounds.graph, bounds.runs[run], outputs, numerics, strict_casts, known, deviation)


def judge_stability(case: GraphCase, answers: Answers, numerics: Numerics) -> Evidence:
    """Judge a case like `judge_case`, but allow no numerically poor formula, and no drift of a single node."""
    evidence = judge_case(case, answers, numerics, deviation=Deviation.ACCURATE)
    bounds, numerics = bounds_of(case), allowing_double_rounding(numerics)
    graph, estimated = bounds.graph, Evidence()
    if len(graph.nodes) != 1 or (name := graph.nodes[0].outputs[0]) not in graph.outputs:
        return evidence
    for run, (inputs, outputs) in enumerate(zip(case.runs, answers, strict=True)):
        if not (large := bounds.large_run(numerics, run)):
            estimated += _drift(graph, inputs, outputs, bounds.of_run(numerics, run)[name], numerics)
            continue
        for block, operands in large.blocks(name):
            part = Bounder(numerics).graph(block.graph, points(operands))[name]
            estimated += _drift(block.graph, operands, block.take(outputs, [name]), part, numerics)
    return best_decided(evidence, estimated)


def _drift(graph: Graph, inputs: Arrays, outputs: Arrays, bounds: Interval, numerics: Numerics) -> Evidence:
    """Check the last node's result against float64, where its bounds are loose."""
    if not is_wide(bounds, most_drift(graph.nodes[-1], bounds)):
        return Evidence.checked(Evidence.of(bounds).elements * bounds.type.is_float)
    values = Evaluator().tensors(replace(graph, nodes=graph.nodes[:-1]), inputs)
    return judge_drift(graph.nodes[-1], values, outputs, bounds, numerics)
