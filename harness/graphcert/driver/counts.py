"""Adding cases up to a verdict."""

from collections import Counter
from dataclasses import dataclass, field

from graphcert.oracle.evidence import Evidence
from graphcert.results.records import LEAST_DECIDED, OTHER_REASONS, Result, Verdict
from graphcert.results.text import clipped

_MOST_REASONS, _STORED_REASONS = 1000, 10


def is_tight(evidence: Evidence) -> bool:
    return evidence.decided >= LEAST_DECIDED * evidence.elements


@dataclass
class CaseCounts:
    """The counts behind a verdict. A case that passed vacuously is idle.

    A rule on accuracy `needs_both`: exact cases, which show a wrong term however small, and inexact ones with tight
    bounds, which show lost precision. Where cases differ in size a millionfold, each is weighed as a whole: with
    `by_cases`, one that is mostly loose counts for nothing, and over half of them must be tight.
    """

    evidence: Evidence = field(default_factory=Evidence)
    models: int = 0  # graphs or programs, each of which may have had several inputs
    cases: int = 0
    exact_cases: int = 0
    inexact_cases: int = 0
    idle_cases: int = 0
    loose_cases: int = 0
    needs_both: bool = False
    by_cases: bool = False
    refusals: Counter[str] = field(default_factory=Counter)

    def add(self, evidence: Evidence) -> None:
        if self.by_cases and not is_tight(evidence):
            self.loose_cases += 1
        elif evidence.is_non_vacuous and evidence.elements:
            self.evidence += evidence
            counted = evidence if evidence.runs else evidence.as_run()
            self.models += 1
            self.cases += counted.runs
            self.exact_cases += counted.exact_runs
            self.inexact_cases += counted.inexact_runs
        else:
            self.evidence += Evidence(ulp=evidence.ulp)
            self.idle_cases += 1

    def merge(self, other: "CaseCounts") -> None:
        self.evidence += other.evidence
        for count in ("models", "cases", "exact_cases", "inexact_cases", "idle_cases"):
            setattr(self, count, getattr(self, count) + getattr(other, count))
        for reason, times in other.refusals.items():
            self.add_refusal(reason, times)

    def add_refusal(self, refusal: object, times: int = 1) -> None:
        """Count a refusal. Only so many reasons are kept, since a hunt may see millions with other names in them."""
        reason = str(refusal)
        self.refusals[reason if reason in self.refusals or len(self.refusals) < _MOST_REASONS else OTHER_REASONS] += (
            times
        )

    @property
    def first_refusal(self) -> str:
        return next(iter(self.refusals))

    def result(self, name: str, verdict: Verdict, message: str, route: str = "direct") -> Result:
        return Result(
            id=name,
            verdict=verdict,
            route=route,
            cases=self.cases,
            exact_cases=self.exact_cases,
            unsupported_cases=self.refusals.total(),
            refusals=self._commonest_refusals(),
            decided=round(self.decided, 4),
            bound_used=self.evidence.used and round(self.evidence.used, 3),
            ulp=self.evidence.ulp,
            message=message,
        )

    def _commonest_refusals(self) -> dict[str, int]:
        stored = Counter[str]()
        for rank, (reason, times) in enumerate(self.refusals.most_common()):
            stored[clipped(reason, 300) or "no reason given" if rank < _STORED_REASONS else OTHER_REASONS] += times
        return dict(stored)

    def add_failure(self) -> None:
        self.models += 1
        self.cases += 1

    @property
    def decided(self) -> float:
        return self.evidence.decided / self.evidence.elements if self.evidence.elements else 0.0

    @property
    def is_loose(self) -> bool:
        return self.loose_cases >= max(self.models, 1) or (self.cases > 0 and self.decided < LEAST_DECIDED)

    def verdict(self) -> tuple[Verdict, str]:
        """Return the verdict if nothing failed, and the reason for it."""
        if self.refusals.total() > self.models + self.idle_cases + self.loose_cases:
            return Verdict.UNSUPPORTED, self.first_refusal
        tried = self.loose_cases + self.models
        loose = f"{self.loose_cases} of {tried} models had loose bounds, which show only gross errors"
        if self.loose_cases and self.is_loose:
            return Verdict.UNDECIDED, loose
        if not self.cases:
            return Verdict.UNDECIDED, "no case could have shown the rule to be broken"
        if self.is_loose:
            return Verdict.UNDECIDED, f"only {self.decided:.0%} of the elements have tight bounds"
        if self.needs_both and not (self.exact_cases and self.inexact_cases):
            return Verdict.UNDECIDED, f"no {'inexact' if self.exact_cases else 'exact'} case was decided"
        return Verdict.PASS, loose if self.loose_cases else ""
