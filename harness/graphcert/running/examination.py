"""Putting one requirement to one backend, from the first case to the verdict."""

import contextlib
import time
import traceback
from collections.abc import Iterable
from dataclasses import asdict, replace

from hypothesis.errors import HypothesisException

from graphcert.findings.reduction import reduce_case, size_of
from graphcert.findings.writing import Finding, finding_files
from graphcert.generate.search import Enough, search
from graphcert.interface.cases import Case, TrainingCase
from graphcert.interface.codec import digest
from graphcert.interface.errors import CannotJudge, Cause, Failure, Unsupported, one_line
from graphcert.results.records import Outcome, Result, Verdict
from graphcert.running.requirement import Requirement
from graphcert.running.tally import Tally
from graphcert.running.target import Target

# Calls that may go into making a failure small. Each crash costs a restart, and each timeout the whole time limit.
_REDUCTION_CALLS = {"smoke": 40, "ci": 150, "certify": 600}
_COSTLY_CALLS = {Cause.CRASH: 6, Cause.TIMEOUT: 0, Cause.UNSTABLE: 0}
_FULLY_REDUCED = 12  # failures of one backend; each further dozen gets a quarter of the calls
_ATTEMPTS_PER_CASE = 4  # some cases turn out to be repeats, refused or not telling


class _Reproduced(Exception):
    """Tells Hypothesis that an example fails in the way that is being shrunk."""


class Examination:
    def __init__(self, requirement: Requirement, backend: Target, effort: str, seed: int, reduce: bool = True) -> None:
        self._requirement, self._backend, self._effort, self._seed = requirement, backend, effort, seed
        self._tally = Tally()
        self._tried: dict[str, bool] = {}  # by digest: whether the case shows the failure
        self._found: tuple[Case, Failure] | None = None
        self._calls = _REDUCTION_CALLS[effort] if reduce else 0
        self._uses_programs = bool(requirement.needs)
        self._is_replay = False

    def run(self, cases: Iterable[Case] | None = None) -> Outcome:
        """Try the requirement's own cases, or just the given ones."""
        # A given case is asked only whether it fails, not whether it would have been worth generating.
        started, self._is_replay = time.monotonic(), cases is not None
        try:
            verdict, reason = self._verdict(cases)
            outcome = Outcome(self._result(verdict, reason)) if self._found is None else self._failed(*self._found)
        except Unsupported as refusal:
            outcome = Outcome(self._result(Verdict.UNSUPPORTED, str(refusal)))
        except CannotJudge as gap:
            outcome = Outcome(self._result(Verdict.UNDECIDED, str(gap)))
        except Exception as error:
            outcome = Outcome(replace(self._result(Verdict.ERROR, one_line(error)), traceback=traceback.format_exc()))
        return replace(outcome, result=replace(outcome.result, seconds=round(time.monotonic() - started, 3)))

    def _verdict(self, cases: Iterable[Case] | None) -> tuple[Verdict, str]:
        requirement, description = self._requirement, self._backend.description
        self._backend.require(requirement.needs)
        if reason := requirement.unless(description.numerics):
            raise Unsupported(reason)
        compared = [self._backend.comparison.other.description] if self._backend.comparison else []
        opset = min(requirement.newest_opset, *(each.opset for each in (description, *compared)))
        self._tally.needs_both = cases is None and requirement.needs_both(description.numerics)
        for case in requirement.pinned(opset) if cases is None else cases:
            self._try(case)
            if self._found:
                return Verdict.FAIL, ""
            if self._tally.refusals and cases is None:
                raise Unsupported(self._tally.refusals[0])
        if cases is None:
            self._generate(opset)
        return self._tally.verdict()

    def _generate(self, opset: int) -> None:
        count = self._requirement.count(self._effort)
        wanted, reserved, simplest = self._tally.cases + count, self._calls // 2, True

        def attempt(case: Case) -> None:
            nonlocal simplest, wanted
            if self._found is None:
                wanted, simplest = wanted + simplest, False  # Hypothesis starts with the same example under any seed
                self._try(case)
                if self._found:
                    raise _Reproduced
                # A few cases with blunt bounds are a reason to try more, not yet to give up.
                is_settled = self._tally.cases >= wanted and self._tally.verdict()[0] is not Verdict.UNDECIDED
                if is_settled or len(self._tally.refusals) > count + 1:
                    raise Enough
            elif self._calls <= reserved:
                raise Enough
            elif self._reproduces(case):
                raise _Reproduced

        seed = f"{self._seed}/{self._requirement.id}"
        try:
            strategy = self._requirement.strategy(opset, self._backend.has_type)
            search(strategy, attempt, seed, _ATTEMPTS_PER_CASE * (count + 2))
        except (_Reproduced, HypothesisException):
            if self._found is None:
                raise

    def _try(self, case: Case) -> None:
        key = digest(case)
        if key in self._tried:
            return
        self._tried[key] = False
        self._uses_programs |= isinstance(case, TrainingCase)
        try:
            evidence = self._requirement.check(self._backend, case)
            self._tally.add(replace(evidence, telling=True) if self._is_replay else evidence)
        except Unsupported as refusal:
            self._tally.refusals.append(str(refusal))
        except Failure as failure:
            self._tally.cases += 1
            self._tried[key] = True
            self._found = case, self._confirmed(case, failure)
            self._calls = min(self._calls, _COSTLY_CALLS.get(self._found[1].cause, self._calls))
            # A backend that fails nearly everything has one cause, and its run should still end soon.
            self._calls //= 4 ** (self._backend.failures // _FULLY_REDUCED)
            self._backend.failures += 1

    def _confirmed(self, case: Case, failure: Failure) -> Failure:
        """A wrong value that does not come back is a failure of another kind, and cannot be reduced."""
        if failure.cause is not Cause.WRONG_VALUE:
            return failure
        try:
            self._requirement.check(self._backend, case)
        except (Failure, Unsupported):
            return failure
        failure.cause, failure.summary = Cause.UNSTABLE, f"{failure.summary}; the same case passed when run again"
        return failure

    def _reproduces(self, case: Case) -> bool:
        """Whether a case fails for the same cause. The smallest one that does is kept."""
        assert self._found is not None
        key = digest(case)
        if key not in self._tried:
            self._tried[key] = False
            self._calls -= 1
            with contextlib.suppress(Unsupported, CannotJudge):
                try:
                    self._requirement.check(self._backend, case)
                except Failure as failure:
                    self._tried[key] = failure.cause is self._found[1].cause
                    if self._tried[key] and size_of(case) <= size_of(self._found[0]):
                        self._found = case, failure
                    if failure.cause is Cause.TIMEOUT:
                        self._calls = 0
        return self._tried[key]

    def _failed(self, case: Case, failure: Failure) -> Outcome:
        reduce_case(case, self._reproduces, lambda: self._calls > 0)
        assert self._found is not None
        case, failure = self._found
        finding = Finding(self._requirement.id, self._requirement.rule, self._route(), self._seed, case, failure)
        backend = {key: value for key, value in asdict(self._backend.record()).items() if key != "results"}
        folder, files = finding_files(finding, backend, self._backend.description.numerics)
        result = replace(self._result(Verdict.FAIL, finding.headline()), cause=failure.cause, findings=[folder])
        return Outcome(result, {f"{folder}/{name}": content for name, content in files.items()})

    def _route(self) -> str:
        return self._backend.program_route if self._uses_programs else "direct"

    def _result(self, verdict: Verdict, reason: str) -> Result:
        tally = self._tally
        return Result(
            id=self._requirement.id,
            verdict=verdict,
            route=self._route(),
            cases=tally.cases,
            exact_cases=tally.exact_cases,
            unsupported_cases=len(tally.refusals),
            decided=round(tally.decided, 4),
            ulp=self._found[1].details.get("ulp") if self._found else tally.evidence.ulp,
            message=reason,
        )
