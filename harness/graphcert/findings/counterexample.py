"""A failing case on its way to becoming a finding."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Generic, Self, TypeVar, cast

from graphcert.driver.target import Target
from graphcert.findings.causes import Diagnosis
from graphcert.findings.fingerprint import Fingerprint, symptom
from graphcert.findings.general_causes import general_cause
from graphcert.findings.hints import excusing_declaration
from graphcert.findings.passes import curing_passes
from graphcert.findings.sizing import Sizing
from graphcert.findings.writing import Finding, finding_files, plain_case
from graphcert.findings.wrong_map import wrong_map
from graphcert.generate.large.recipe import SizedCase, in_symbols
from graphcert.interface.cases import Case, GraphCase, TrainingCase
from graphcert.interface.errors import CannotJudge, InvalidGraph, Unsupported
from graphcert.interface.failure import Cause, Details, Failure
from graphcert.oracle.bounded_case import BoundedCase
from graphcert.reduce.reduction import lost_nodes, reduce_case
from graphcert.results.records import BackendRecord, Outcome, Result, Verdict

C = TypeVar("C", bound=GraphCase | TrainingCase)

# The share of a reduction's budget that one failing call uses. A crash costs a restart, and a timeout the whole limit.
_SHARES = {Cause.CRASH: 1 / 8, Cause.TIMEOUT: 1, Cause.UNSTABLE: 1}
_CHANCES = 3


@dataclass
class Counterexample(Generic[C]):
    """A case that a backend fails. `check` raises `Failure` for such a case, and reduction keeps the smallest."""

    backend: Target
    check: Callable[[C], object]
    case: C
    failure: Failure
    may_run: bool = True  # whether the backend may run again to explain it: not after an interrupt or our own error
    _severities: Sequence[str] | None = field(default=None, init=False)
    _fingerprint: tuple[Failure, Fingerprint] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.sizing = Sizing(self.case.sizes if isinstance(self.case, SizedCase) else {})
        self._as_found = self.failure, in_symbols(self.sizing.sizes)

    @classmethod
    def of(cls, backend: Target, check: Callable[[C], object], case: C) -> Self | None:
        """None if the case passes, is refused or cannot be judged, as a reduced one may be."""
        with contextlib.suppress(Unsupported, CannotJudge, InvalidGraph):
            try:
                backend.attempt(lambda: check(case))
            except Failure as failure:
                return cls(backend, check, case, failure)
        return None

    @property
    def fingerprint(self) -> Fingerprint:
        if self._fingerprint is None or self._fingerprint[0] is not self.failure:
            self._fingerprint = self.failure, Fingerprint.of(self.case, self.failure, self.sizing.is_large)
        return self._fingerprint[1]

    @property
    def signatures(self) -> list[str]:
        return self.fingerprint.signatures(self._severities or self.failure.details.get("severities", ()))

    def confirm(self) -> None:
        """A wrong value that does not come back is a failure of another kind. A race gets a few chances."""
        sizing, elements = self.sizing, self.failure.details.get("elements")
        if self.failure.cause is Cause.CRASH and sizing.is_large:
            sizing.varies = self.failure_of(self.case) is None
        if self.failure.cause is not Cause.WRONG_VALUE:
            return
        for chance in range(_CHANCES if sizing.is_large else 1):
            if again := self.failure_of(self.case):
                sizing.varies = sizing.is_large and (chance > 0 or again.details.get("elements") != elements)
                return
        summary = f"{self.failure.summary}; the same case passed when run again"
        self.failure = self.failure.amended(Cause.UNSTABLE, summary)

    def reduce(self, may_go_on: Callable[[], bool] = lambda: True, calls: int = 200) -> None:
        left, wanted = calls * (1 - _SHARES.get(self.failure.cause, 0)), symptom(self.failure)

        def has_calls() -> bool:
            return left > 0 and may_go_on()

        def still_fails(variant: Case) -> bool | None:
            """None if it fails in another way, or not reliably."""
            nonlocal left
            failures = self._failures_of(cast(C, variant))
            failure = failures[0]
            left -= max(calls * _SHARES.get(failure.cause, 0), 1) if failure else 1
            if not all(each and symptom(each) == wanted for each in failures):
                return None if any(failures) else False
            # Cutting elements away must not take a severity out of the signature.
            keeps_nodes = isinstance(variant, GraphCase) and not lost_nodes(self.case, variant)
            self._severities = (self._severities or self.failure.details.get("severities")) if keeps_nodes else None
            self.case, self.failure = cast(C, variant), cast(Failure, failure)
            if isinstance(variant, SizedCase):
                self.sizing.sizes = variant.sizes
            return True

        def reduced(keeps_values: bool) -> GraphCase:
            return cast(
                GraphCase, reduce_case(self.case, lambda each: bool(still_fails(each)), has_calls, keeps_values)
            )

        if isinstance(sized := self.case, SizedCase):
            self.sizing.lessen(sized, lambda sizes: still_fails(sized.variant.at(sizes)) if has_calls() else None)
            if self.sizing.varies and self.sizing.is_large:
                return
        if isinstance(case := self.case, GraphCase) and (run := self.failure.details.get("run")) is not None and calls:
            # Of dozens of runs, the one that went wrong is the one to try alone, or else after the one before.
            needed = case.runs[max(run - 1, 0) : run + 1]
            if not still_fails(GraphCase(case.model, needed[-1])) and run and len(case.later) > 1:
                still_fails(GraphCase(case.model, needed[0], needed[1:]))
        if self.sizing.is_large:
            self.sizing.note_cut(cast(GraphCase, self.case), reduced(keeps_values=True))
        if not self.sizing.is_large:
            reduced(keeps_values=False)

    def failure_of(self, case: C) -> Failure | None:
        other = Counterexample.of(self.backend, self.check, case)
        return other.failure if other else None

    def outcome(self, name: str, rule: str, seed: int, record: BackendRecord, route: str = "direct") -> Outcome:
        """A failed result with the files of its finding. `record` is the backend's."""
        diagnosis = self._diagnosis()
        group, failure = diagnosis.group(name), self._explained(diagnosis)
        finding = Finding(
            name,
            rule,
            route,
            seed,
            self.case,
            failure,
            self.signatures,
            passes=diagnosis.passes,
            title=diagnosis.title(name),
            group=group,
            reproducer=self._reproducer(),
        )
        folder, files = finding_files(finding, record.heading(), self.backend.description.numerics)
        result = Result(
            id=name,
            verdict=Verdict.FAIL,
            cause=self.failure.cause,
            route=route,
            cases=1,
            findings=[folder],
            signatures=list(finding.signatures),
            passes=diagnosis.passes,
            group=group,
            priority=diagnosis.priority(name),
            message=finding.headline(),
        )
        return Outcome(result, {f"{folder}/{path}": content for path, content in files.items()})

    def _diagnosis(self) -> Diagnosis:
        backend, cause = self.backend, self.failure.cause
        plain = Diagnosis(self.case, self.failure, self.fingerprint)
        if self.may_run and self._needs_threads():
            return replace(plain, threads=backend.threads)
        if not self.may_run or self.sizing.varies or cause in (Cause.TIMEOUT, Cause.UNSTABLE):
            return plain
        case = cast(C, BoundedCase.of(self.case) if isinstance(self.case, GraphCase) else self.case)
        passes = curing_passes(backend, lambda: self.check(case))
        declaration = excusing_declaration(backend, self.check, case) if cause is Cause.WRONG_VALUE else {}
        general = general_cause(backend, case, cause) if isinstance(case, GraphCase) and not passes else None
        return replace(plain, passes=passes, declaration=declaration, general_cause=general)

    def _reproducer(self) -> str:
        with contextlib.suppress(Failure, Unsupported):  # the finding is worth more than its script
            if self.may_run and (plain := plain_case(self.case, self.failure)):
                return self.backend.attempt(lambda: self.backend.reproducer(plain.model, plain.inputs))
        return ""

    def _explained(self, diagnosis: Diagnosis) -> Failure:
        (found, sizes), details = self._as_found, Details()
        if places := wrong_map(found.details.get("tensor", ""), found.wrong_places, sizes):
            details["map"] = places
        notes = list(self.sizing.notes(cast(GraphCase, self.case))) if self.sizing.is_large else []
        if notes := [*notes, *diagnosis.notes()]:
            details["notes"] = notes
        return self.failure.amended(**details)

    def _needs_threads(self) -> bool:
        backend = self.backend
        if not backend.threads or "threads" in backend.spec.options:
            return False
        backend.set_up(for_large=True, threads=1)
        try:
            return not any(self._failures_of(self.case))
        finally:
            backend.set_up(for_large=True)

    def _failures_of(self, case: C) -> list[Failure | None]:
        return [self.failure_of(case) for _ in range(_CHANCES if self.sizing.varies else 1)]
