"""Adding cases up to a verdict."""

from dataclasses import dataclass, field

from graphcert.oracle.evidence import Evidence
from graphcert.results.records import LEAST_DECIDED, Result, Verdict


@dataclass
class CaseCounts:
    """The counts behind a verdict. A case that is not `telling` passed vacuously, and is idle.

    A rule on accuracy `needs_both`: exact cases, which show a wrong term however small, and inexact ones with sharp
    bounds, which show lost precision.
    """

    evidence: Evidence = field(default_factory=Evidence)
    models: int = 0  # graphs or programs, each of which may have had several inputs
    cases: int = 0
    exact_cases: int = 0
    inexact_cases: int = 0
    idle_cases: int = 0
    needs_both: bool = False
    refusals: list[str] = field(default_factory=list)

    def add(self, evidence: Evidence) -> None:
        if evidence.telling and evidence.elements:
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
        """Of its refusals only the first is kept, since a hunt may see millions."""
        self.evidence += other.evidence
        for count in ("models", "cases", "exact_cases", "inexact_cases", "idle_cases"):
            setattr(self, count, getattr(self, count) + getattr(other, count))
        self.refusals = self.refusals or other.refusals[:1]

    def result(self, name: str, verdict: Verdict, message: str, route: str = "direct") -> Result:
        return Result(
            id=name,
            verdict=verdict,
            route=route,
            cases=self.cases,
            exact_cases=self.exact_cases,
            unsupported_cases=len(self.refusals),
            decided=round(self.decided, 4),
            bound_used=self.evidence.used and round(self.evidence.used, 3),
            ulp=self.evidence.ulp,
            message=message,
        )

    def add_failure(self) -> None:
        self.models += 1
        self.cases += 1

    @property
    def decided(self) -> float:
        return self.evidence.decided / self.evidence.elements if self.evidence.elements else 0.0

    @property
    def is_blunt(self) -> bool:
        return self.cases > 0 and self.decided < LEAST_DECIDED

    def verdict(self) -> tuple[Verdict, str]:
        """The verdict if nothing failed, and the reason for it."""
        if len(self.refusals) > self.models + self.idle_cases:
            return Verdict.UNSUPPORTED, self.refusals[0]
        if not self.cases:
            return Verdict.UNDECIDED, "no case could have shown the rule to be broken"
        if self.is_blunt:
            return Verdict.UNDECIDED, f"only {self.decided:.0%} of the elements have sharp bounds"
        if self.needs_both and not (self.exact_cases and self.inexact_cases):
            return Verdict.UNDECIDED, f"no {'inexact' if self.exact_cases else 'exact'} case was decided"
        return Verdict.PASS, ""
