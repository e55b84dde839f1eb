"""Running a case on a backend and judging it: what most requirements come down to."""

import contextlib
from dataclasses import replace

import numpy as np

from graphcert.driver.play import play
from graphcert.driver.target import Target
from graphcert.estimates.drift import judge_stability
from graphcert.interface.cases import Case, GraphCase, TrainingCase
from graphcert.interface.failure import Details, Failure
from graphcert.oracle.case_judge import judge_case
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.lockstep import Possibility, judge_transcript, rejects
from graphcert.oracle.transcript import Transcript
from graphcert.tensors.rounding import as_float64


def check_graph(backend: Target, case: GraphCase, strict_casts: bool = False) -> Evidence:
    return judge_case(case, backend.answers(case), backend.numerics, strict_casts)


def check_stability(backend: Target, case: GraphCase) -> Evidence:
    return judge_stability(case, backend.answers(case), backend.numerics)


def judge_session(backend: Target, transcript: Transcript) -> Possibility:
    """Judge a transcript in lockstep. A failure on the lowered route takes the graph of its step along."""
    try:
        return judge_transcript(transcript, backend.numerics)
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
    """Return the loss and the first wrong element in each step up to the failure, as far as they were observed."""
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
    return rejects(replace(transcript, case=other), backend.numerics)
