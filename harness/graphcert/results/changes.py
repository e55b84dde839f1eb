"""What has changed from one run to another.

Backends are paired by label, or directly if each run has just one.

These changes give status 1:

- A new failure. With the same seed, effort, suite and library versions, so is one with other signatures or a larger
  error.
- A pass that is now waived, or a waived failure whose error has grown.
- Lost support: a requirement that passed, was waived or failed is now `unsupported` or `undecided`; one that passed or
  was waived is left out of a complete run; or a type, operator or size is no longer declared.
- More refused cases in a requirement that passes or is waived. If the runs tried other cases, an unchanged verdict
  needs a quarter of them more.
- Packs, where each case had a model of its own. They can hide a bug, which would then seem fixed.
- A claim that held does not, has shrunk, or is no longer made.
- A declaration that allows an answer which the old one did not.

A requirement that has an `error` or was not reached gives status 3. A fix, gained support and a newly waived failure
give 0.

On the same cases, an error counts as larger if it has grown by 5%, and a new signature under a waiver counts as worse.
On other cases the error must be beyond the limit of a drafted waiver.
"""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from enum import StrEnum

from graphcert.interface.description import declares
from graphcert.interface.errors import SetupError
from graphcert.interface.numerics import Numerics, is_looser
from graphcert.interface.publishing import is_published_as
from graphcert.results.records import MET, BackendRecord, ExitStatus, Result, Results, Verdict
from graphcert.results.status import State, claim_statuses
from graphcert.results.text import listed
from graphcert.results.waiver_drafts import limit_on


class Kind(StrEnum):
    FAILURE = "new failure"
    WORSE = "worse under a waiver"
    LOST = "lost support"
    CLAIM = "lost claim"
    LOOSENED = "loosened numerics"
    OPEN = "no verdict"  # graphcert failed, or the run did not get that far
    WAIVED = "newly waived"
    FIXED = "fixed"
    GAINED = "gained support"


REGRESSIONS = frozenset({Kind.FAILURE, Kind.WORSE, Kind.LOST, Kind.CLAIM, Kind.LOOSENED})
_MORE_REFUSED = 1 / 4  # of a requirement's cases: more than other cases alone would explain
_JITTER = 1.05  # by which an error may differ on the same case, as with sums in another order


@dataclass(frozen=True)
class Change:
    """One difference between two runs."""

    kind: Kind
    backend: str
    id: str
    old: str
    new: str
    message: str = ""


def changes(old: Results, new: Results) -> list[Change]:
    """List what has changed between two runs. Backends are paired by label, unless each run has just one."""
    before, after = ({run.backend: run for run in each.runs} for each in (old, new))
    if len(before) == len(after) == 1:
        before = dict(zip(after, before.values(), strict=True))
    # Earlier formats spell out the options that a label now hides.
    before = {next((x for x in after if is_published_as(label, x)), label): run for label, run in before.items()}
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
    if kinds & REGRESSIONS:
        return ExitStatus.FAILED
    return ExitStatus.INCONCLUSIVE if Kind.OPEN in kinds or not new.complete else ExitStatus.OK


def _of_backend(
    label: str, old: BackendRecord | None, new: BackendRecord | None, same_cases: bool, complete: bool
) -> Iterator[Change]:
    before, after = ({result.id: result for result in run.results} if run else {} for run in (old, new))
    for name in after | before:
        was, now = before.get(name), after.get(name)
        if kind := _kind(was, now, same_cases, complete):
            why = now and (now.message or next(iter(now.refusals), ""))
            state = "skipped" if new and name in new.skipped else _state(now)
            yield Change(kind, label, name, _state(was), state, why or "")
    if old:
        yield from _lost_claims(label, old, new, complete)
    if old and new:
        yield from _of_declarations(label, old, new)


def _of_declarations(label: str, old: BackendRecord, new: BackendRecord) -> Iterator[Change]:
    # An earlier release held every backend to the default of a field that it did not have.
    for name, value in (asdict(Numerics()) | old.numerics).items():
        if is_looser(name, value, new.numerics.get(name, value)):
            yield Change(Kind.LOOSENED, label, name, str(value), str(new.numerics[name]))
    for field in ("element_types", "op_types"):
        was, now = getattr(old, field), getattr(new, field)
        named = ["any other", *(each.removeprefix("-") for each in (*(was or ()), *(now or ())))]
        if any(declares(was, each) and not declares(now, each) for each in named):
            yield Change(Kind.LOST, label, field, " ".join(was or ["all"]), " ".join(now))
    was_fixed, is_fixed = ({*each.constant_operands, *["static_shapes"] * each.static_shapes} for each in (old, new))
    if added := sorted(is_fixed - was_fixed):
        yield Change(Kind.LOST, label, " ".join(added), "free", "fixed")
    if new.reuses_results and not old.reuses_results:
        yield Change(Kind.LOST, label, "results", "kept", "reused")
    if new.pack > old.pack == 1:
        yield Change(Kind.LOST, label, "cases", "each in its own model", f"in packs of {new.pack}")
    if new.opset < old.opset:
        yield Change(Kind.LOST, label, "opset", str(old.opset), str(new.opset))
    for measure, limit in new.size_limits.items():
        if limit < old.size_limits.get(measure, math.inf):
            before = old.size_limits.get(measure, "none")
            yield Change(Kind.LOST, label, f"size_limits {measure}", str(before), str(limit))


def _lost_claims(label: str, old: BackendRecord, new: BackendRecord | None, complete: bool) -> Iterator[Change]:
    """Yield a change for each claim that no longer holds, or has shrunk. A later version stands in for an earlier."""
    later = claim_statuses(new) if new else []
    for was in claim_statuses(old):
        same = [each for each in later if each.name == was.name and each.version >= was.version]
        if was.state is not State.HOLDS:
            continue
        if holding := [each for each in same if each.state is State.HOLDS]:
            if lost := sorted(set(was.members).difference(*(each.members for each in holding))):
                why = f"it has shrunk by {listed(lost)}"
                yield Change(Kind.CLAIM, label, was.title, was.wording, holding[0].wording, why)
            continue
        state, why = (same[0].state, same[0].explanation) if same else ("not claimed", "")
        kind = Kind.CLAIM if complete or state is State.FAILS else Kind.OPEN
        yield Change(kind, label, was.title, was.wording, state, why)


def _refuses_more(was: Result, now: Result, same_cases: bool) -> bool:
    """Tell whether more cases are refused now. A failure that became a refusal is no fix, whichever the cases."""
    if now.unsupported_cases <= was.unsupported_cases:
        return False
    before, after = (each.unsupported_cases / max(each.cases + each.unsupported_cases, 1) for each in (was, now))
    return same_cases or was.verdict != now.verdict or after - before > _MORE_REFUSED


def _has_grown(was: Result, now: Result, same_cases: bool) -> bool:
    """Tell whether an error has grown from one result to the next.

    Any growth counts on the same cases. On others, an error must be beyond what a drafted waiver would excuse.
    """
    if was.verdict == Verdict.FAIL and was.digest != now.digest:
        return False  # it stopped at its first failure, and never tried the other cases
    for found in (each for each in now.occurrences if each.error is not None):
        known = [each for each in was.occurrences if each.severity == found.severity and each.error is not None]
        varies = any(each.varies for each in (found, *known))
        if (varies and found.severity) or not (before := known or was.occurrences):
            continue
        largest = max(before, key=lambda each: each.error or 0)
        most = (
            (largest.error or 0) * _JITTER if same_cases and not varies else limit_on(replace(largest, varies=varies))
        )
        if (found.error or 0) > most:
            return True
    return False


def _state(result: Result | None) -> str:
    if result is None:
        return "not run"
    refused = result.unsupported_cases and result.verdict in MET and f"{result.unsupported_cases} refused"
    error = max((each.error or 0 for each in result.occurrences), default=0)
    notes = ", ".join(str(each) for each in (result.cause, error and f"error {error:.3g}", refused) if each)
    return f"{result.verdict} ({notes})" if notes else str(result.verdict)


def _kind(was: Result | None, now: Result | None, same_cases: bool, complete: bool) -> Kind | None:
    old, new = was and was.verdict, now and now.verdict
    if now and new == Verdict.FAIL:
        is_other = was and same_cases and (was.cause != now.cause or not set(now.signatures) <= set(was.signatures))
        return Kind.FAILURE if old != Verdict.FAIL or is_other or (was and _has_grown(was, now, same_cases)) else None
    if was and now and new == Verdict.WAIVED:
        is_other = old == Verdict.WAIVED and same_cases and not set(now.signatures) <= set(was.signatures)
        if old == Verdict.PASS or is_other or _has_grown(was, now, same_cases):
            return Kind.WORSE
    # A failure that is now waived lets the run go on, to cases that it never reached before.
    is_comparable = new in MET and (old in MET or (old, new) == (Verdict.FAIL, Verdict.PASS))
    if was and now and is_comparable and _refuses_more(was, now, same_cases):
        return Kind.LOST
    if new in MET and new == old:
        return None
    if new == Verdict.PASS:
        return Kind.FIXED if old in (Verdict.FAIL, Verdict.WAIVED) else Kind.GAINED
    if new == Verdict.WAIVED:
        return Kind.WAIVED
    if new == Verdict.ERROR or (new is None and not complete):
        return Kind.OPEN
    return Kind.LOST if old in MET or (old == Verdict.FAIL and new) else None
