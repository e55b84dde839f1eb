"""Putting one requirement to one backend, from the first case to the verdict."""

import time
import traceback
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

from graphcert.generate.search import Enough, search
from graphcert.interface.cases import Case, TrainingCase
from graphcert.interface.codec import digest
from graphcert.interface.errors import CannotJudge, Failure, SetupError, Unsupported, one_line
from graphcert.results.records import Outcome, Result, Verdict
from graphcert.results.waivers import Waiver
from graphcert.running.failures import Failures
from graphcert.running.requirement import Requirement
from graphcert.running.suspect import Suspect
from graphcert.running.tally import Tally
from graphcert.running.target import Target

_ATTEMPTS_PER_CASE = 4  # some cases turn out to be repeats, refused or not telling
_PATIENCE = 16  # times as many graphs while bounds are blunt, since one large case can outweigh dozens


class Examination:
    """It ends at the first failure that none of the `waivers` covers, unless it is to `gather` them all."""

    def __init__(
        self,
        requirement: Requirement,
        backend: Target,
        effort: str,
        seed: int,
        reduce: bool = True,
        waivers: Sequence[Waiver] = (),
        gather: bool = False,
    ) -> None:
        self._requirement, self._backend, self._effort, self._seed = requirement, backend, effort, seed
        self._tally, self._failures = Tally(), Failures(effort, reduce, waivers, gather)
        self._tried: set[str] = set()  # digests
        self._uses_programs = bool(requirement.needs)
        self._is_replay = False

    def run(self, cases: Iterable[Case] | None = None) -> Outcome:
        """Try the requirement's own cases, or just the given ones. Raises `SetupError` if the backend is gone."""
        # A given case is asked only whether it fails, not whether it would have been worth generating.
        started, self._is_replay = time.monotonic(), cases is not None
        try:
            outcome = Outcome(self._result(*self._verdict(cases)))
            if self._failures:
                outcome = self._failures.outcome(self._requirement, self._seed, outcome.result)
        except SetupError:
            raise
        except Exception as error:
            outcome = Outcome(replace(self._result(Verdict.ERROR, one_line(error)), traceback=traceback.format_exc()))
        return replace(outcome, result=replace(outcome.result, seconds=round(time.monotonic() - started, 3)))

    def _verdict(self, cases: Iterable[Case] | None) -> tuple[Verdict, str]:
        """What it is if nothing has failed."""
        try:
            self._try_all(cases)
        except Unsupported as refusal:
            return Verdict.UNSUPPORTED, str(refusal)
        except CannotJudge as gap:
            return Verdict.UNDECIDED, str(gap)
        return self._tally.verdict()

    def _try_all(self, cases: Iterable[Case] | None) -> None:
        requirement, description = self._requirement, self._backend.description
        self._backend.require(requirement.needs)
        if reason := requirement.unless(description.numerics):
            raise Unsupported(reason)
        compared = [self._backend.comparison.other.description] if self._backend.comparison else []
        opset = min(requirement.newest_opset, *(each.opset for each in (description, *compared)))
        self._tally.needs_both = cases is None and requirement.needs_both(description.numerics)
        for case in requirement.pinned(opset) if cases is None else cases:
            self._try(case)
            if self._failures.are_final:
                return
            if self._tally.refusals and cases is None:
                raise Unsupported(self._tally.refusals[0])
        if cases is None:
            self._generate(opset)

    def _generate(self, opset: int) -> None:
        count = self._requirement.count(self._effort)
        wanted = self._tally.cases + count + 1  # Hypothesis starts with the same example under any seed
        attempts, limit = 0, _ATTEMPTS_PER_CASE * (count + 2)

        def attempt(case: Case) -> None:
            nonlocal attempts
            attempts += 1
            self._try(case)
            # A few cases with blunt bounds are a reason to try more, not yet to give up.
            is_decided = self._failures or self._tally.verdict()[0] is not Verdict.UNDECIDED
            is_settled = self._failures.are_final or (self._tally.cases >= wanted and is_decided)
            is_spent = attempts >= limit and (is_decided or self._uses_programs or not self._tally.is_blunt)
            if is_settled or is_spent or len(self._tally.refusals) > count + 1:
                raise Enough

        strategy = self._requirement.strategy(opset, self._backend.has_type)
        search(strategy, attempt, f"{self._seed}/{self._requirement.id}", _PATIENCE * limit)

    def _try(self, case: Case) -> None:
        key = digest(case)
        if key in self._tried:
            return
        self._tried.add(key)
        self._uses_programs |= isinstance(case, TrainingCase)
        check = partial(self._requirement.check, self._backend)
        try:
            evidence = check(case)
        except Unsupported as refusal:
            self._tally.refusals.append(str(refusal))
        except Failure as failure:
            self._tally.cases += 1
            self._failures.add(Suspect(self._backend, check, case, failure))
        else:
            self._tally.add(replace(evidence, telling=True) if self._is_replay else evidence)

    def _result(self, verdict: Verdict, reason: str) -> Result:
        tally = self._tally
        return Result(
            id=self._requirement.id,
            verdict=verdict,
            route=self._backend.program_route if self._uses_programs else "direct",
            cases=tally.cases,
            exact_cases=tally.exact_cases,
            unsupported_cases=len(tally.refusals),
            decided=round(tally.decided, 4),
            bound_used=tally.evidence.used and round(tally.evidence.used, 3),
            ulp=tally.evidence.ulp,
            digest=digest(sorted(self._tried))[:32],
            message=reason,
        )
