"""What has changed from one run to another."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

from graphcert.interface.errors import SetupError
from graphcert.results.records import MET, BackendRecord, ExitStatus, Result, Results, Verdict


class Kind(StrEnum):
    FAILURE = "new failure"
    LOST = "lost support"
    OPEN = "no verdict"  # graphcert failed, or the run did not get that far
    WAIVED = "newly waived"
    FIXED = "fixed"
    GAINED = "gained support"


@dataclass(frozen=True)
class Change:
    """One difference between two runs."""

    kind: Kind
    backend: str
    id: str
    old: str
    new: str
    message: str


def changes(old: Results, new: Results) -> list[Change]:
    """Backends are paired by label, unless each run has just one."""
    before, after = ({run.backend: run for run in each.runs} for each in (old, new))
    if len(before) == len(after) == 1:
        before = dict(zip(after, before.values(), strict=True))
    if before.keys().isdisjoint(after):
        names = (", ".join(each) or "none" for each in (before, after))
        raise SetupError("the runs have no backend in common: one has {}, the other {}".format(*names))
    # Other cases may show another symptom of the same bug.
    same_cases = not old.difference(new)
    found = (
        change
        for label in after | before
        for change in _of_backend(label, before.get(label), after.get(label), same_cases, new.complete)
    )
    return sorted(found, key=lambda change: list(Kind).index(change.kind))


def gate(found: list[Change], new: Results) -> ExitStatus:
    kinds = {change.kind for change in found}
    if kinds & {Kind.FAILURE, Kind.LOST}:
        return ExitStatus.FAILED
    return ExitStatus.INCONCLUSIVE if Kind.OPEN in kinds or not new.complete else ExitStatus.OK


def _of_backend(
    label: str, old: BackendRecord | None, new: BackendRecord | None, same_cases: bool, complete: bool
) -> Iterator[Change]:
    before, after = ({result.id: result for result in run.results} if run else {} for run in (old, new))
    for name in after | before:
        was, now = before.get(name), after.get(name)
        if kind := _kind(was, now, same_cases, complete):
            yield Change(kind, label, name, _state(was), _state(now), now.message if now else "")


def _state(result: Result | None) -> str:
    if result is None:
        return "not run"
    return f"{result.verdict} ({result.cause})" if result.cause else str(result.verdict)


def _kind(was: Result | None, now: Result | None, same_cases: bool, complete: bool) -> Kind | None:
    old, new = was and was.verdict, now and now.verdict
    if now and new == Verdict.FAIL:
        is_other = was and same_cases and (was.cause != now.cause or not set(now.signatures) <= set(was.signatures))
        return Kind.FAILURE if old != Verdict.FAIL or is_other else None
    if new in MET and new == old:
        return None
    if new == Verdict.PASS:
        return Kind.FIXED if old in (Verdict.FAIL, Verdict.WAIVED) else Kind.GAINED
    if new == Verdict.WAIVED:
        return Kind.WAIVED
    if new == Verdict.ERROR or (new is None and not complete):
        return Kind.OPEN
    return Kind.LOST if old in MET or (old == Verdict.FAIL and new) else None
