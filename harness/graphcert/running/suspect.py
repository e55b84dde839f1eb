"""A failing graph on its way to becoming a finding."""

import contextlib
from collections.abc import Callable
from dataclasses import asdict, dataclass

from graphcert.findings.grouping import symptom
from graphcert.findings.reduction import reduce_case
from graphcert.findings.writing import Finding, finding_files
from graphcert.interface.cases import Case, GraphCase
from graphcert.interface.errors import CannotJudge, Cause, Failure, Unsupported
from graphcert.results.records import Outcome, Result, Verdict
from graphcert.running.target import Target

_CALLS = 200
# Of a call that ends so: a crash takes a restart, and a timeout the whole time limit.
_COSTS = {Cause.CRASH: 25, Cause.TIMEOUT: _CALLS, Cause.UNSTABLE: _CALLS}


@dataclass
class Suspect:
    """`check` raises `Failure` for a case that is wrong. `case` and `failure` are always the smallest so far."""

    backend: Target
    check: Callable[[GraphCase], object]
    case: GraphCase
    failure: Failure

    def confirm(self) -> None:
        """A wrong value that does not come back is a failure of another kind."""
        if self.failure.cause is Cause.WRONG_VALUE and self.failure_of(self.case) is None:
            self.failure.cause = Cause.UNSTABLE
            self.failure.summary += "; the same case passed when run again"

    def reduce(self, may_go_on: Callable[[], bool] = lambda: True) -> None:
        calls, wanted = _CALLS - _COSTS.get(self.failure.cause, 0), symptom(self.failure)

        def still_fails(case: Case) -> bool:
            nonlocal calls
            assert isinstance(case, GraphCase)
            failure = self.failure_of(case)
            calls -= _COSTS.get(failure.cause, 1) if failure else 1
            if failure is None or symptom(failure) != wanted:
                return False
            self.case, self.failure = case, failure
            return True

        reduce_case(self.case, still_fails, lambda: calls > 0 and may_go_on())

    def failure_of(self, case: GraphCase) -> Failure | None:
        with contextlib.suppress(Unsupported, CannotJudge):
            try:
                with self.backend.case():
                    self.check(case)
            except Failure as failure:
                return failure
        return None

    def outcome(self, name: str, rule: str, seed: int) -> Outcome:
        finding = Finding(name, rule, "direct", seed, self.case, self.failure)
        backend = {key: value for key, value in asdict(self.backend.record()).items() if key != "results"}
        folder, files = finding_files(finding, backend, self.backend.description.numerics)
        result = Result(
            id=name,
            verdict=Verdict.FAIL,
            cause=self.failure.cause,
            route="direct",
            cases=1,
            findings=[folder],
            message=finding.headline(),
        )
        return Outcome(result, {f"{folder}/{path}": content for path, content in files.items()})
