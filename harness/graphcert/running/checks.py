"""Running a case on a backend and judging it: what most requirements come down to."""

from dataclasses import replace

from graphcert.interface.cases import Case, GraphCase, TrainingCase
from graphcert.interface.errors import Failure
from graphcert.ops.graph import Graph
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import judge_graph, lenient
from graphcert.oracle.lockstep import Reading, judge_transcript
from graphcert.oracle.transcript import Transcript
from graphcert.running.play import play
from graphcert.running.target import Target


def check_graph(backend: Target, case: GraphCase, strict_casts: bool = False) -> Evidence:
    graph, numerics = Graph.from_model(case.model), lenient(backend.description.numerics)
    judged = (judge_graph(graph, each, backend.run(case.model, each), numerics, strict_casts) for each in case.runs)
    return sum(judged, Evidence())


def read(backend: Target, transcript: Transcript) -> Reading:
    """Judge a transcript in lockstep. A failure on the lowered route takes the graph of its step along."""
    try:
        return judge_transcript(transcript, backend.description.numerics)
    except Failure as failure:
        steps = transcript.lowered_steps[: failure.details.get("step", 0) + 1]
        failure.lowered_step = steps[-1] if steps else None
        raise


def check_training(backend: Target, case: TrainingCase) -> Evidence:
    return read(backend, play(backend, case)).evidence


def check_case(backend: Target, case: Case) -> Evidence:
    return check_graph(backend, case) if isinstance(case, GraphCase) else check_training(backend, case)


def would_notice(backend: Target, transcript: Transcript, other: TrainingCase) -> bool:
    """Whether the same answers are rejected as answers to another case, such as one that ignores a setting."""
    try:
        judge_transcript(replace(transcript, case=other), backend.description.numerics)
    except Failure:
        return True
    return False
