"""Comparing a model's outputs with those that are stored beside it, or with another backend's.

Agreement decides an output only if it is close: each element within a share of its value plus a typical one, which is
2^-10 for types of 32 bits or more, 2^-6 for float16, and 1/16 for narrower floats. Integers must be equal, or in a
quantised tensor one step apart. Between close and gross, the output stays undecided. So does one that is mostly NaN, or
that is compared with the same backend and options. What depends on a random draw never fails here. `check.against`
gives the distance in ULP, the signal-to-noise ratio (SQNR) and the cosine of each output and each inner tensor, and the
nodes at which the two backends first part and first differ grossly. The terminal shows the first lines, and
`results.json` has them all.
"""

import math
from collections.abc import Collection
from dataclasses import astuple, dataclass, replace
from functools import partial

import numpy as np

from graphcert.driver.comparison import Comparison
from graphcert.driver.target import Target
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.containers import itemized, nesting_of
from graphcert.interface.errors import CannotJudge, InvalidGraph, SetupError, Unsupported
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.thresholds import GROSS
from graphcert.modelcheck.trial import Trial, judged, saying, verdict
from graphcert.models.cutting import label
from graphcert.models.testdata import MODEL_FILE, layout_files
from graphcert.oracle.distance import Distance, is_close, is_mostly_nan, random_tensors
from graphcert.oracle.evidence import Evidence
from graphcert.results.records import Outcome, Verdict
from graphcert.results.text import listed
from graphcert.tensors.form import require_form
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import type_of

STORED, AGAINST = "check.stored", "check.against"
_FEW_CHOICES = 8  # integers or booleans, any of which a near tie may have tipped


@dataclass(frozen=True)
class Tolerance:
    """The tolerance for stored outputs that no rule reaches. The defaults are those of ONNX's own tests."""

    rtol: float = 1e-3
    atol: float = 1e-7

    def __post_init__(self) -> None:
        if not (math.isfinite(self.rtol) and math.isfinite(self.atol)):
            raise SetupError("--rtol and --atol must be finite")


@dataclass(frozen=True)
class Agreement:
    """The outcome of a comparison, and the outputs that it decides."""

    outcome: Outcome
    decided: Collection[str] = ()


def _random(trial: Trial) -> set[str]:
    try:
        return random_tensors(trial.graph)
    except CannotJudge:
        return set()


def with_stored(trial: Trial, stored: Arrays, tolerance: Tolerance, unruled: Collection[str]) -> Agreement:
    """Compare with stored outputs. A mismatch fails only where there is no rule, since a rule may allow both."""
    name, mismatches, decided, random = STORED, [], [], _random(trial)
    for key, expected in stored.items():
        try:
            _require_all_close(key, expected, tolerance, trial.outputs)
        except Failure as failure:
            if key in unruled and key not in random:
                judge = partial(_require_all_close, key, expected, tolerance)
                found = trial.shown_by(judge, trial.sequence, failure.amended(tolerance=list(astuple(tolerance))))
                outcome = trial.investigated(name, found, "Where no rule applies, the outputs match the stored ones.")
                files = layout_files(trial.case, stored, len(trial.earlier))
                files = {f"{outcome.result.findings[0]}/{at}": data for at, data in files.items() if at != MODEL_FILE}
                return Agreement(replace(outcome, files={**outcome.files, **files}))
            mismatches.append(failure.summary)
        else:
            ours, theirs = (itemized({key: each}) for each in (trial.outputs[key], expected))
            decided += [key] * all(_is_decided_by(x, ours[part], tolerance) for part, x in theirs.items())
    if mismatches:
        reason = (
            "That is no failure where ONNX allows the backend's answer: the stored one may be another, or out of date."
        )
        return Agreement(verdict(name, Verdict.UNDECIDED, "\n".join([*mismatches[:10], reason])), decided)
    sizes = {key: max(expected.size, 1) for key, expected in stored.items()}
    evidence = Evidence(sum(sizes.values()), sum(sizes[key] for key in decided))
    return Agreement(
        judged(name, evidence, f"they match within rtol {tolerance.rtol:g} and atol {tolerance.atol:g}"), decided
    )


def _is_decided_by(stored: Array, actual: Array, tolerance: Tolerance) -> bool:
    """Tell whether a match with a stored output shows anything.

    The default `atol` would let any tiny output pass. One that the user has chosen may, short of a gross error.
    """
    is_chosen = tolerance != Tolerance() and Distance.between(actual, stored).share < GROSS
    return not is_mostly_nan(stored) and (is_chosen or is_close(actual, stored))


def _require_all_close(name: str, expected: Array, tolerance: Tolerance, outputs: Arrays) -> None:
    ours, theirs = (itemized({name: each}) for each in (outputs[name], expected))
    for part in theirs:  # a length comes before the items
        _require_close(part, ours[part], theirs[part], tolerance)


@np.errstate(all="ignore")
def _require_close(name: str, actual: Array, expected: Array, tolerance: Tolerance) -> None:
    require_form(name, actual, expected.dtype, expected.shape)
    close = np.asarray(actual == expected)
    if type_of(expected).is_float:
        close = np.isclose(as_float64(actual), as_float64(expected), tolerance.rtol, tolerance.atol, equal_nan=True)
    if not close.all():
        index = np.argwhere(~close)[0].tolist()
        summary = f"{name}{index or ''} is {actual[tuple(index)]!s}, and {expected[tuple(index)]!s} is stored"
        counts = f"{np.count_nonzero(~close)} of {close.size} elements differ; {Distance.between(actual, expected)}"
        raise Failure(Cause.WRONG_VALUE, f"{summary} ({counts})", tensor=name)


def with_other(trial: Trial, comparison: Comparison, doubted: Collection[str], unruled: Collection[str]) -> Agreement:
    """Compare with another backend.

    A limit holds for all outputs. Without one, only a gross difference fails, and only where there is no rule.
    """
    name, other = AGAINST, comparison.other
    golden = other.public.label
    try:
        theirs = trial.run(other, trial.case)
    except (Unsupported, Failure) as trouble:
        return Agreement(verdict(name, Verdict.UNSUPPORTED, f"{golden} cannot be compared with: {trouble}"))
    random = _random(trial)
    compared = [
        value.name for value in trial.case.model.graph.output if comparison.limit == 0 or value.name not in random
    ]
    compared = [key for key in compared if not nesting_of(theirs[key])]

    def distance(ours: Arrays) -> int | None:
        known = replace(comparison, other=other.answering(trial.case, lambda: [theirs]))
        ulp = known.distance(trial.backend.answering(trial.case, lambda: [ours]), trial.case)
        for key in (key for key in compared if key in unruled and comparison.limit is None):
            gap = Distance.between(ours[key], theirs[key])
            if gap.share >= GROSS and (type_of(theirs[key]).is_float or theirs[key].size > _FEW_CHOICES):
                raise Failure(Cause.WRONG_VALUE, f"{key} is grossly unlike {golden}'s: {gap}", tensor=key)
        return ulp

    lines = _inner_tensors(trial, other, random)
    try:
        ulp = trial.backend.attempt(partial(distance, trial.outputs))
    except Unsupported as refusal:
        return Agreement(verdict(name, Verdict.UNSUPPORTED, str(refusal)))
    except (CannotJudge, InvalidGraph) as gap:
        return Agreement(verdict(name, Verdict.UNDECIDED, f"it is not known which outputs can be compared: {gap}"))
    except Failure as failure:
        found = trial.shown_by(distance, trial.sequence, failure)
        outcome = trial.investigated(name, found, f"The outputs agree with those of {golden}.")
        return Agreement(saying(outcome, *lines[:2], outcome.result.message, *lines[2:]))
    close = [key for key in compared if is_close(trial.outputs[key], theirs[key])]
    # A backend agrees with itself, right or wrong.
    is_other = not _are_one(trial.backend, other)
    decided = [key for key in close if is_other and not is_mostly_nan(theirs[key])]
    outcome = judged(name, Evidence() if ulp is None else Evidence.checked() + Evidence(ulp=ulp))
    if far := [key for key in compared if key in doubted and key not in close]:
        message = f"{listed(far)} is too far from {golden}'s for that to decide it"
        outcome = Outcome(replace(outcome.result, verdict=Verdict.UNDECIDED, decided=0, message=message))
    summary = [f"output {key}: {Distance.between(trial.outputs[key], theirs[key])}" for key in compared]
    return Agreement(saying(outcome, outcome.result.message, *lines[:2], *summary, *lines[2:]), decided)


def _are_one(first: Target, second: Target) -> bool:
    """Tell whether two targets are the same backend. Another label or time limit does not make another one."""
    identities = (
        (each.spec.name, each.spec.options, each.spec.ssh, each.description.version) for each in (first, second)
    )
    return next(identities) == next(identities)


def _inner_tensors(trial: Trial, other: Target, random: Collection[str]) -> list[str]:
    """Say where the two backends first part, and then compare each tensor, from runs that return them all."""
    try:
        ours, theirs = trial.every_tensor(trial.backend), trial.every_tensor(other)
    except (CannotJudge, Unsupported, Failure) as trouble:
        return [f"The inner tensors cannot be compared: {trouble}"]
    lines, first, first_gross = [], "", ""
    for node in trial.graph.nodes:
        for key in node.outputs:
            if key not in ours or key not in theirs or key in random or nesting_of(ours[key]):
                continue
            is_alike = (ours[key].dtype, ours[key].shape) == (theirs[key].dtype, theirs[key].shape)
            distance = Distance.between(ours[key], theirs[key]) if is_alike else None
            gap = distance or "another type or shape"
            lines.append(f"{key}: {gap}")
            if not distance or distance.ulp:
                first = first or f"They first part at {label(node)}: {gap}"
            if not distance or distance.share >= GROSS:
                first_gross = first_gross or f"They first differ grossly at {label(node)}: {gap}"
    return [first or "With every tensor returned, they agree bit for bit.", first_gross, *lines]
