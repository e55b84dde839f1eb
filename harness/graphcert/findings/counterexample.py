"""A failing case on its way to becoming a finding."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar, cast

from graphcert.driver.target import Target
from graphcert.findings.fingerprint import Fingerprint, symptom
from graphcert.findings.writing import Finding, finding_files
from graphcert.interface.cases import Case, GraphCase, TrainingCase
from graphcert.interface.errors import CannotJudge, InvalidGraph, Unsupported
from graphcert.interface.failure import Cause, Failure
from graphcert.reduce.reduction import lost_nodes, reduce_case
from graphcert.results.records import BackendRecord, Outcome, Result, Verdict

C = TypeVar("C", bound=GraphCase | TrainingCase)

# Of the calls for a reduction, a crash uses this share, as it takes a restart; a timeout takes the whole time limit.
_SHARES = {Cause.CRASH: 1 / 8, Cause.TIMEOUT: 1, Cause.UNSTABLE: 1}


@dataclass
class Counterexample(Generic[C]):
    """A case that a backend fails. `check` raises `Failure` for such a case, and reduction keeps the smallest."""

    backend: Target
    check: Callable[[C], object]
    case: C
    failure: Failure
    _severities: Sequence[str] | None = field(default=None, init=False)

    @classmethod
    def of(cls, backend: Target, check: Callable[[C], object], case: C) -> Self | None:
        """If the case fails. A reduced one may be refused, invalid or beyond our rules; all else is an error."""
        with contextlib.suppress(Unsupported, CannotJudge, InvalidGraph):
            try:
                backend.attempt(lambda: check(case))
            except Failure as failure:
                return cls(backend, check, case, failure)
        return None

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint.of(self.case, self.failure)

    @property
    def signatures(self) -> list[str]:
        return self.fingerprint.signatures(self._severities or self.failure.details.get("severities", ()))

    def confirm(self) -> None:
        """A wrong value that does not come back is a failure of another kind."""
        if self.failure.cause is Cause.WRONG_VALUE and self.failure_of(self.case) is None:
            summary = f"{self.failure.summary}; the same case passed when run again"
            self.failure = self.failure.amended(Cause.UNSTABLE, summary)

    def reduce(self, may_go_on: Callable[[], bool] = lambda: True, calls: int = 200) -> None:
        left, wanted = calls * (1 - _SHARES.get(self.failure.cause, 0)), symptom(self.failure)

        def still_fails(variant: Case) -> bool:
            nonlocal left
            failure = self.failure_of(cast(C, variant))
            left -= max(calls * _SHARES.get(failure.cause, 0), 1) if failure else 1
            if failure is None or symptom(failure) != wanted:
                return False
            # Cutting elements away must not take a severity out of the signature.
            keeps_nodes = isinstance(variant, GraphCase) and not lost_nodes(self.case, variant)
            self._severities = (self._severities or self.failure.details.get("severities")) if keeps_nodes else None
            self.case, self.failure = cast(C, variant), failure
            return True

        if isinstance(case := self.case, GraphCase) and (run := self.failure.details.get("run")) is not None and calls:
            # Of dozens of runs, the one that went wrong is the one to try alone, or else after the one before.
            needed = case.runs[max(run - 1, 0) : run + 1]
            if not still_fails(GraphCase(case.model, needed[-1])) and run and len(case.later) > 1:
                still_fails(GraphCase(case.model, needed[0], needed[1:]))
        reduce_case(self.case, still_fails, lambda: left > 0 and may_go_on())

    def failure_of(self, case: C) -> Failure | None:
        other = Counterexample.of(self.backend, self.check, case)
        return other.failure if other else None

    def outcome(self, name: str, rule: str, seed: int, record: BackendRecord, route: str = "direct") -> Outcome:
        """A failed result with the files of its finding. `record` is the backend's."""
        finding = Finding(name, rule, route, seed, self.case, self.failure, self.signatures)
        folder, files = finding_files(finding, record.heading(), self.backend.description.numerics)
        result = Result(
            id=name,
            verdict=Verdict.FAIL,
            cause=self.failure.cause,
            route=route,
            cases=1,
            findings=[folder],
            signatures=list(finding.signatures),
            message=finding.headline(),
        )
        return Outcome(result, {f"{folder}/{path}": content for path, content in files.items()})
