"""The one path from a failure to its finding: record, confirm, cut, reduce, diagnose."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Generic, TypeAlias, cast

from graphcert.findings.causes import Diagnosis
from graphcert.findings.counterexample import C, Counterexample
from graphcert.findings.fingerprint import Fingerprint, element_types
from graphcert.findings.general_causes import general_cause
from graphcert.findings.hints import as_arguments, excusing_declaration
from graphcert.findings.passes import curing_passes
from graphcert.findings.reduction import CHANCES, Budget, LooseReduction, Reduction
from graphcert.findings.writing import Finding, finding_files, plain_case
from graphcert.findings.wrong_map import wrong_map
from graphcert.generate.large.recipe import in_symbols
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import Unsupported
from graphcert.interface.failure import Cause, Details, Failure
from graphcert.interface.thresholds import SLIGHT
from graphcert.interface.weights import is_heavy
from graphcert.oracle.error_size import is_far_worse
from graphcert.results.records import BackendRecord, Occurrence, Outcome, Result, UsedWaiver, Verdict
from graphcert.results.waivers import Waiver, for_hunt, joined

OnFound: TypeAlias = Callable[[str, Outcome | None], None]
WaiversFor: TypeAlias = Callable[[Occurrence], Sequence[Waiver]]


@dataclass(frozen=True, kw_only=True)
class Inquiry:
    """The terms on which a command looks into the failures of one backend.

    `on_found` gets an id with a provisional outcome before a failure is reduced, and with None to withdraw that.
    Only an inquiry that `explains` makes the further runs that name a pass or a declaration. Its `waivers` go by
    signature, under whichever rule a failure is found.
    """

    record: BackendRecord
    seed: int
    budget: Budget = field(default_factory=Budget)
    explains: bool = True
    is_users_model: bool = False
    on_found: OnFound | None = None
    waivers: Sequence[Waiver] = ()


class Investigation(Generic[C]):
    """One failure of the rule with this `name` and `statement`, on its way to becoming a finding.

    It is about the case's first failure, unless a later output or run is far worse, or a `severity` is named.
    """

    def __init__(
        self, found: Counterexample[C], name: str, statement: str, inquiry: Inquiry, severity: str | None = None
    ) -> None:
        self.name, self._statement, self._inquiry, self._is_follow_up = name, statement, inquiry, severity is not None
        first, self._other = found.failure.amended(), None if self._is_follow_up else found.failure.behind
        first.behind = None
        # In training, a later error may only be what the first has grown into.
        if self._other and isinstance(found.case, GraphCase) and is_far_worse(self._other, first):
            first, self._other = self._other, first
        self.original = replace(found, failure=first)
        self.reduction = Reduction(self.original, severity)
        self._sizes_as_found = in_symbols(self.reduction.sizing.sizes)
        self.may_run, self._varies, self._is_recorded = True, False, False
        self._loose_waivers: list[Waiver] = []
        self._notes: list[str] = []
        self._known_of: tuple[object, bool, Fingerprint, dict[tuple[str, ...], bool]] | None = None

    @property
    def reduced(self) -> Counterexample[C]:
        return self.reduction.current

    def run(
        self,
        is_known: Callable[["Investigation[C]"], bool] = lambda investigation: False,
        pieces: Iterable[Counterexample[C]] = (),
        are_proven: bool = False,
    ) -> None:
        """Record the failure, confirm it, cut its case, and reduce that until it is small or `is_known`.

        The cut is the first of the `pieces` that fails alike, or the very first if they `are_proven` to show the bug.
        """
        try:
            if self._inquiry.on_found and not is_known(self):
                self._inquiry.on_found(self.name, self._provisional())
                self._is_recorded = True
            self._confirm()
            if not self._inquiry.budget.calls or self.original.failure.cause is Cause.UNSTABLE:
                return
            if piece := next((each for each in pieces if are_proven or self.reduction.is_alike(each.failure)), None):
                self.reduction = Reduction(piece, None if are_proven else self.reduction.severity)
            if not (self.reduced.is_fixed or self._is_heavy):
                self.reduction.run(self._inquiry.budget, lambda: is_known(self))
        except BaseException:
            self.may_run = False
            raise

    @property
    def _is_heavy(self) -> bool:
        return isinstance(case := self.reduced.case, GraphCase) and is_heavy(case.model)

    def withdraw(self) -> None:
        """Take back the provisional record."""
        if self._inquiry.on_found and self._is_recorded:
            self._inquiry.on_found(self.name, None)

    @property
    def fingerprint(self) -> Fingerprint:
        return self._known()[0]

    def goes_away(self, passes: Sequence[str]) -> bool:
        """Tell whether the case, as far as it is reduced, is right without these passes."""
        cures = self._known()[1]
        if (key := tuple(passes)) not in cures:
            cures[key] = self.may_run and bool(self.reduced.is_right_without(passes))
        return cures[key]

    def occurrences(self, with_lost: bool = False) -> list[Occurrence]:
        """Describe the stored case, once for each severity in it, and if asked for each that was cut away."""
        errors, stored = self.reduction.errors, self.reduced.failure.errors
        shown = {key: errors[key] for key in errors if key in stored or (with_lost and not self._is_follow_up)}
        types, attributes = sorted(each.name for each in element_types(self.reduced.case)), self.fingerprint.attributes
        plain = Occurrence(signature=self.fingerprint.signature(), types=types, attributes=sorted(attributes))
        return [
            replace(plain, signature=self.fingerprint.signature(key), severity=key, error=error, varies=self._varies)
            for key, error in shown.items()
        ] or [plain]

    def excusing(self, found: Occurrence, waivers: WaiversFor) -> list[Waiver]:
        return [waiver for waiver in waivers(found) if waiver.excuses(found, self.goes_away)] or self._loose_waivers

    def match_loosely(self, waivers: Sequence[Waiver]) -> None:
        """Look for signatures of these waivers among the smaller cases that fail with an error of any size.

        A waiver without limits may have been written for such a case. That is taken for the same bug only if the
        error was small to begin with, or the operators, the rule and the severity are still the same.
        """
        loose, ours = LooseReduction(self.original), self.fingerprint
        is_small = 0 < self.original.failure.error <= SLIGHT

        def matches() -> bool:
            theirs = Fingerprint.of(loose.current.case, loose.current.failure, loose.sizing.is_large)
            severities = list(loose.whole.failure.errors) or [""]
            covering = [[each for each in waivers if each.covers(theirs.signature(key))] for key in severities]
            is_same = (theirs.operators, theirs.rule) == (ours.operators, ours.rule)
            if all(covering) and (is_small or (is_same and (self.reduction.severity or "") in severities)):
                self._loose_waivers = [each for found in covering for each in found]
            return bool(self._loose_waivers)

        if self._inquiry.budget.calls and self.original.failure.errors and not self.original.is_fixed:
            loose.sizing.varies = self.reduction.sizing.varies
            loose.run(self._inquiry.budget, matches)

    def is_excused(self, waivers: WaiversFor, with_lost: bool = False) -> bool:
        return all(self.excusing(each, waivers) for each in self.occurrences(with_lost))

    def held_against(
        self, found: Sequence[Occurrence], waivers: WaiversFor
    ) -> tuple[list[Occurrence], list[UsedWaiver]]:
        """Mark the occurrences that are waived, and return them with the waivers that were used."""
        excusing = [(each, self.excusing(each, waivers)) for each in found]
        used = joined(waiver.used_for([each.signature]) for each, excused in excusing for waiver in excused)
        return [replace(each, is_waived=bool(excused)) for each, excused in excusing], used

    def others(self, waivers: WaiversFor) -> Iterator[tuple[Counterexample[C], str | None]]:
        """Find what else was wrong in the case, which setting this failure aside must not hide.

        Each comes with the severity to follow in it, if that is not simply its largest error.
        """
        stored, whole = self.occurrences(), self.reduction.whole
        for lost in (each for each in self.occurrences(with_lost=True) if each not in stored):
            if not self.excusing(lost, waivers):
                yield whole, lost.severity
        limits = [waiver.limits for each in stored for waiver in self.excusing(each, waivers)]
        are_limited = all(each.stated() for each in limits)
        if self._other and are_limited:
            yield replace(self.original, failure=self._other.amended()), None
        has_ended_early = self.original.failure.cause in (Cause.REFUSED, Cause.CRASH) and self._inquiry.budget.calls
        if has_ended_early and self.may_run and are_limited and (earlier := self.original.before_it_ended()):
            yield earlier, None
        if limits and all(each.passes for each in limits) and self.reduced.case is not self.original.case:
            cures = dict.fromkeys(tuple(each.passes or ()) for each in limits)
            left = [self.original.with_backend(whole.backend.without(passes)) for passes in cures]
            if left[0] and all(left):
                yield left[0], None

    @cached_property
    def diagnosis(self) -> Diagnosis:
        reduced, cause = self.reduced, self.reduced.failure.cause
        plain = Diagnosis(reduced.case, reduced.failure, self.fingerprint)
        if not (self.may_run and self._inquiry.explains) or self._is_heavy:
            return plain
        is_plain = isinstance(reduced.case, GraphCase) or reduced.backend.program_route == "lowered"
        baseline = reduced.backend.baseline() if is_plain else None
        if baseline and (there := reduced.with_backend(baseline)) and there.failure.cause == cause:
            return replace(plain, is_in_baseline=True)
        if self._needs_threads():
            return replace(plain, threads=reduced.backend.threads)
        if self.reduction.sizing.varies or cause in (Cause.TIMEOUT, Cause.UNSTABLE):
            return plain
        passes = curing_passes(reduced, self.original)
        declaration = {} if reduced.is_fixed else excusing_declaration(reduced, self.original)
        is_open = isinstance(reduced.case, GraphCase) and not (passes or reduced.is_fixed)
        general = general_cause(reduced.backend, cast(GraphCase, reduced.case)) if is_open else None
        return replace(plain, passes=passes, declaration=declaration, general_cause=general)

    def outcome(self, waivers: WaiversFor = lambda found: (), name: str = "") -> Outcome:
        """Diagnose the failure, and give its result with the files of its finding. `name` replaces the rule's."""
        name, diagnosis = name or self.name, self.diagnosis
        group, has_changed = diagnosis.group(name), self.reduced.case is not self.original.case
        found = [replace(each, passes=diagnosis.passes, group=group) for each in self.occurrences()]
        finding = replace(
            self._finding(name, self.reduced, self._explained(diagnosis), found),
            passes=diagnosis.passes,
            title=diagnosis.title(name),
            group=group,
            reproducer=self._reproducer(),
            original=self._finding(name, self.original, self.original.failure, []) if has_changed else None,
        )
        outcome = self._outcome(finding)

        def applying(each: Occurrence) -> list[Waiver]:
            return [*waivers(each), *for_hunt(self._inquiry.waivers, name, each)]

        found, used = self.held_against(found, applying)
        beyond = (
            f"It is beyond {waiver.source}: {waiver.limits.objection(each, self.goes_away)}."
            for each in found
            for waiver in ([] if each.is_waived else applying(each))
            if waiver.covers(each.signature)
        )
        result = replace(
            outcome.result,
            verdict=Verdict.WAIVED if all(each.is_waived for each in found) else Verdict.FAIL,
            occurrences=found,
            waivers=used,
            priority=diagnosis.priority(name),
            declaration=as_arguments(diagnosis.declaration),
            message="\n".join([finding.headline(), *islice(beyond, 1)]),
        )
        return replace(outcome, result=result)

    def _known(self) -> tuple[Fingerprint, dict[tuple[str, ...], bool]]:
        """Return the fingerprint of the case as far as it is reduced, and the passes that have been tried on it."""
        reduced, is_large = self.reduced, self.reduction.sizing.is_large
        if not self._known_of or self._known_of[0] is not reduced or self._known_of[1] != is_large:
            self._known_of = reduced, is_large, Fingerprint.of(reduced.case, reduced.failure, is_large), {}
        return self._known_of[2:]

    def _confirm(self) -> None:
        """Run a failed case again. A wrong value that does not come back is unstable; a race gets a few chances."""
        original, sizing = self.original, self.reduction.sizing
        if original.failure.cause is Cause.CRASH and original.on(original.case) is None:
            sizing.varies = sizing.is_large
            self._notes.append("It did not crash again in a new worker, so an earlier case may have corrupted memory.")
        if original.failure.cause is not Cause.WRONG_VALUE:
            return
        for chance in range(CHANCES if sizing.is_large else 1):
            if again := original.on(original.case):
                failures = again.failure.with_behind
                if again.failure.dumps and not original.failure.dumps:  # it was found in answers that were at hand
                    self.original = replace(original, failure=original.failure.amended(dumps=again.failure.dumps))
                    self.reduction.current = self.original
                elements = [each.details.get("elements") for each in failures]
                sizing.varies = sizing.is_large and (
                    chance > 0 or original.failure.details.get("elements") not in elements
                )
                self._varies = sizing.varies or not any(map(self.reduction.is_alike, failures))
                self._varies |= original.failure.details.get("is_sampled", False)
                return
        summary = f"{original.failure.summary}; the same case passed when run again"
        errors = {"": original.failure.error} if original.failure.errors else {}
        self.original = replace(original, failure=original.failure.amended(Cause.UNSTABLE, summary, errors=errors))
        self.reduction, self._other, self._varies = Reduction(self.original), None, True

    def _finding(self, name: str, found: Counterexample[C], failure: Failure, seen: Sequence[Occurrence]) -> Finding:
        route = "direct" if isinstance(found.case, GraphCase) else found.backend.program_route
        terms = self._statement, route, self._inquiry.seed
        return Finding(name, *terms, found.case, failure, seen, holds_users_model=self._inquiry.is_users_model)

    def _provisional(self) -> Outcome:
        note = "It is shown as it was found: the run ended before it was reduced, or held against any waiver."
        finding = self._finding(self.name, self.original, self.original.failure.amended(notes=[note]), [])
        return self._outcome(replace(finding, is_provisional=True))

    def _outcome(self, finding: Finding) -> Outcome:
        numerics = self.original.backend.numerics
        folder, files = finding_files(finding, self._inquiry.record.heading(), numerics)
        result = Result(
            id=finding.requirement,
            verdict=Verdict.FAIL,
            cause=finding.failure.cause,
            route=finding.route,
            cases=1,
            ulp=self.original.failure.details.get("ulp"),
            findings=[folder],
            signatures=finding.signatures,
            passes=None if finding.passes is None else list(finding.passes),
            group=finding.group,
            is_provisional=finding.is_provisional,
            holds_users_model=finding.holds_users_model,
            message=finding.headline(),
        )
        return Outcome(result, {f"{folder}/{path}": content for path, content in files.items()})

    def _reproducer(self) -> str:
        backend, plain = self.reduced.backend, plain_case(self.reduced.case, self.reduced.failure)
        with contextlib.suppress(Failure, Unsupported):  # the finding is worth more than its script
            if self.may_run and self._inquiry.explains and plain and not self._is_heavy:
                return backend.attempt(lambda: backend.source.reproducer(plain.model, plain.inputs, backend.config))
        return ""

    def _explained(self, diagnosis: Diagnosis) -> Failure:
        found, sizing, details = self.original.failure, self.reduction.sizing, Details()
        if places := wrong_map(found.details.get("tensor", ""), found.wrong_places, self._sizes_as_found):
            details["map"] = places
        notes = list(sizing.notes(cast(GraphCase, self.reduced.case))) if sizing.is_large else []
        ending = [f"Its reduction ended at the limit on {self.reduction.limit}."] if self.reduction.limit else []
        if notes := [*self._notes, *notes, *diagnosis.notes(), *ending]:
            details["notes"] = notes
        return self.reduced.failure.amended(**details)

    def _needs_threads(self) -> bool:
        backend = self.reduced.backend
        if (backend.threads or 1) == 1 or "threads" in backend.spec.options:
            return False
        alone = backend.for_large_cases(threads=1)
        return not any(self.reduced.with_backend(alone) for _ in range(CHANCES if self.reduction.sizing.varies else 1))
