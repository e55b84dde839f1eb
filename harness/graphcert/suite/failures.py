"""The failures of one requirement on one backend: investigated, told apart, and held against the waivers."""

from collections.abc import Sequence
from dataclasses import replace

from graphcert.findings.counterexample import Counterexample
from graphcert.findings.investigation import Inquiry, Investigation
from graphcert.findings.reduction import Budget
from graphcert.interface.cases import Case
from graphcert.interface.errors import SetupError
from graphcert.results.records import Occurrence, Outcome, Result, UsedWaiver, Verdict
from graphcert.results.waiver_drafts import limits_for, merged
from graphcert.results.waivers import Waiver, joined
from graphcert.suite.requirement import Requirement

_BUDGETS = {"smoke": Budget(40, 120), "ci": Budget(150, 600), "certify": Budget(600, 1800)}
_FULLY_REDUCED = 12  # failures of one backend; each further dozen gets a quarter of the calls
_TIME_WITH_WAIVERS = 4  # times as long, so that even a slower run gets as far as the one that drafted them


def budget_for(effort: str, has_waivers: bool, drafts: bool, earlier_failures: int) -> Budget:
    if not (has_waivers or drafts):
        # A backend that fails nearly everything has one cause, and its run should still end soon.
        return replace(_BUDGETS[effort], calls=_BUDGETS[effort].calls // 4 ** (earlier_failures // _FULLY_REDUCED))
    budget = _BUDGETS["ci" if effort == "smoke" else effort]  # a waiver from `ci` must be recognised at `smoke`
    return replace(budget, seconds=budget.seconds * (_TIME_WITH_WAIVERS if has_waivers else 1))


class Failures:
    """The distinct failures so far. With `gather` none ends the examination, so that all can be given waivers."""

    def __init__(self, requirement: Requirement, inquiry: Inquiry, waivers: Sequence[Waiver], gather: bool) -> None:
        self._requirement, self._inquiry, self._waivers, self._gather = requirement, inquiry, waivers, gather
        self._drafts: list[Waiver] = []  # for the failures that have a finding, and no waiver
        self._outcomes: list[Outcome] = []
        self._occurrences: list[Occurrence] = []
        self._used: list[UsedWaiver] = []

    def __bool__(self) -> bool:
        return bool(self._outcomes)

    @property
    def are_waived(self) -> bool:
        return all(each.is_waived for each in self._occurrences)

    @property
    def are_final(self) -> bool:
        return not (self._gather or self.are_waived)

    def add(self, found: Counterexample[Case], severity: str | None = None) -> None:
        investigation = Investigation(found, self._requirement.id, self._requirement.rule, self._inquiry, severity)
        try:
            # Reduction always takes the same path, so it passes the point at which a waiver was drafted.
            investigation.run(lambda each: bool(self._known()) and each.is_excused(self._known, with_lost=True))
            unlimited = [each for each in self._waivers if not each.limits.stated()]
            if unlimited and not investigation.is_excused(lambda found: self._waivers, with_lost=True):
                investigation.match_loosely(unlimited)
        except SetupError:
            raise
        except Exception:  # an error of ours takes nothing from the failure
            self._keep(investigation)
            raise
        self._keep(investigation)
        if self.are_waived:
            investigation.withdraw()
        for other in () if self.are_final else investigation.others(self._known):
            if not self.are_final:
                self.add(*other)

    def outcome(self, counted: Result) -> Outcome:
        """Join the findings with the route and the counts. The first failure that no waiver excuses comes first."""
        outcomes = sorted(self._outcomes, key=lambda each: each.result.verdict is Verdict.WAIVED)
        first, occurrences = outcomes[0].result, sorted(merged(self._occurrences), key=lambda each: each.is_waived)
        result = replace(
            counted,
            verdict=Verdict.WAIVED if self.are_waived else Verdict.FAIL,
            **{key: getattr(first, key) for key in ("cause", "message", "passes", "group", "priority", "declaration")},
            ulp=max(
                (each.ulp for each in (counted, *(x.result for x in outcomes)) if each.ulp is not None), default=None
            ),
            findings=list(dict.fromkeys(folder for outcome in outcomes for folder in outcome.result.findings)),
            signatures=list(dict.fromkeys(each.signature for each in occurrences)),
            occurrences=occurrences,
            waivers=joined(self._used),
            holds_users_model=first.holds_users_model,
        )
        if self.are_waived and counted.verdict is Verdict.UNSUPPORTED:  # a waiver excuses no refusal of other cases
            result = replace(result, verdict=counted.verdict, message=f"{counted.message}\nWaived: {first.message}")
        return Outcome(result, {name: content for outcome in outcomes for name, content in outcome.files.items()})

    def _known(self, found: Occurrence | None = None) -> list[Waiver]:
        return [*self._waivers, *self._drafts]

    def _keep(self, investigation: Investigation[Case]) -> None:
        """Note a failure, with a finding if it has a new signature or goes beyond all that is known."""
        found, seen = investigation.occurrences(), {each.signature for each in self._occurrences}
        if not (seen.issuperset(each.signature for each in found) and investigation.is_excused(self._known)):
            self._outcomes.append(outcome := investigation.outcome(lambda found: self._waivers))
            self._occurrences += outcome.result.occurrences
            self._used += outcome.result.waivers
            self._drafts += [_draft(each) for each in outcome.result.occurrences if not each.is_waived]
            return
        passes = (investigation.excusing(each, self._known)[0].limits.passes for each in found)
        found = [
            replace(each, passes=list(names) if names else None) for each, names in zip(found, passes, strict=True)
        ]
        occurrences, used = investigation.held_against(found, lambda found: self._waivers)
        self._occurrences += occurrences
        self._used += used


def _draft(found: Occurrence) -> Waiver:
    return Waiver(source="", signatures=[found.signature], reason="", limits=limits_for([found]))
