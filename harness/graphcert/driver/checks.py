"""Running a case on a backend and judging it: what most requirements come down to."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from graphcert.driver.play import play
from graphcert.driver.target import Target
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import Case, GraphCase, TrainingCase
from graphcert.interface.failure import Details, Failure
from graphcert.interface.numerics import Numerics
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.oracle.bounded_case import BoundedCase
from graphcert.oracle.bounds import Bounder, Deviation, points
from graphcert.oracle.evidence import Evidence, best_decided
from graphcert.oracle.judge import allowing_double_rounding
from graphcert.oracle.lockstep import Possibility, judge_transcript, rejects
from graphcert.oracle.stability import is_wide, judge_drift, most_drift
from graphcert.oracle.transcript import Transcript
from graphcert.tensors.interval import Interval
from graphcert.tensors.rounding import as_float64


class AnsweredCase(BoundedCase):
    """A case that has already run as part of a larger model, with the outputs that it got there."""

    answers: Sequence[Arrays] = ()  # an edited copy has none, and so runs by itself

    @classmethod
    def with_answers(cls, case: GraphCase, answers: Sequence[Arrays]) -> Self:
        answered = cls(case.model, case.inputs, case.later)
        answered.share_bounds(bounded := BoundedCase.of(case))
        if "graph" in vars(bounded):
            answered.graph = bounded.graph
        answered.answers = answers
        return answered


def outputs_of(backend: Target, case: GraphCase) -> Sequence[Arrays]:
    """Return the outputs of each run of a case, and run it unless it has its answers already."""
    return (isinstance(case, AnsweredCase) and case.answers) or backend.run_each(case.model, case.runs)


def check_graph(backend: Target, case: GraphCase, strict_casts: bool = False) -> Evidence:
    numerics = allowing_double_rounding(backend.description.numerics)
    return BoundedCase.of(case).judge(outputs_of(backend, case), numerics, strict_casts)


def check_stability(backend: Target, case: GraphCase) -> Evidence:
    """Check a graph like `check_graph`, but allow no numerically poor formula, and no drift of a single node."""
    bounded, answers = BoundedCase.of(case), outputs_of(backend, case)
    graph, numerics = bounded.graph, allowing_double_rounding(backend.description.numerics)
    evidence = bounded.judge(answers, numerics, deviation=Deviation.ACCURATE)
    if len(graph.nodes) != 1 or (name := graph.nodes[0].outputs[0]) not in graph.outputs:
        return evidence
    estimated = Evidence()
    for run, (inputs, outputs) in enumerate(zip(case.runs, answers, strict=True)):
        if not (large := bounded.large_run(numerics, run)):
            estimated += _drift(graph, inputs, outputs, bounded.bounds(numerics, run)[name], numerics)
            continue
        for block, operands in large.blocks(name):
            bounds = Bounder(numerics).graph(block.graph, points(operands))[name]
            estimated += _drift(block.graph, operands, block.take(outputs, [name]), bounds, numerics)
    return best_decided(evidence, estimated)


def _drift(graph: Graph, inputs: Arrays, outputs: Arrays, bounds: Interval, numerics: Numerics) -> Evidence:
    """Check the last node's result against float64, where its bounds are loose."""
    if not is_wide(bounds, most_drift(graph.nodes[-1], bounds)):
        return Evidence.checked(Evidence.of(bounds).elements * bounds.type.is_float)
    values = Evaluator().tensors(replace(graph, nodes=graph.nodes[:-1]), inputs)
    return judge_drift(graph.nodes[-1], values, outputs, bounds, numerics)


def judge_session(backend: Target, transcript: Transcript) -> Possibility:
    """Judge a transcript in lockstep. A failure on the lowered route takes the graph of its step along."""
    try:
        return judge_transcript(transcript, backend.description.numerics)
    except Failure as failure:
        explained = _with_steps(transcript, failure)
        explained.behind = failure.behind and _with_steps(transcript, failure.behind)
        raise explained from None


def _with_steps(transcript: Transcript, failure: Failure) -> Failure:
    steps = transcript.lowered_steps[: failure.details.get("step", 0) + 1]
    return failure.amended(
        lowered_step=steps[-1] if steps else None, trajectory=_trajectory(transcript, failure.details)
    )


@np.errstate(all="ignore")
def _trajectory(transcript: Transcript, details: Details) -> dict[str, list[float]]:
    """The loss and the first wrong element in each step up to the failure, as far as they were observed."""
    program, trajectory = transcript.case.program, {}
    place = details.get("micro_batch", 0), details.get("replica", 0)
    element = next((each["index"] for each in details.get("elements", ())), None)
    for key, name, index in (("loss", program.loss or "", ...), ("element", details.get("tensor", ""), element)):
        if index is not None and name in program.observe and program.observe[name].kind == "all":
            with contextlib.suppress(IndexError, KeyError):  # what came back may have any shape
                steps = [step[place] for run in transcript.series(name) for step in run][: details.get("step", 0) + 1]
                chosen = (np.asarray(step)[index if index is ... else tuple(index)] for step in steps)
                trajectory[key] = [float(as_float64(values).mean()) for values in chosen]
    return trajectory


def check_training(backend: Target, case: TrainingCase) -> Evidence:
    return judge_session(backend, play(backend, case)).evidence


def check_case(backend: Target, case: Case) -> Evidence:
    return check_graph(backend, case) if isinstance(case, GraphCase) else check_training(backend, case)


def would_notice(backend: Target, transcript: Transcript, other: TrainingCase) -> bool:
    """Tell whether the same answers are rejected for another case, such as one that ignores a setting."""
    return rejects(replace(transcript, case=other), backend.description.numerics)
