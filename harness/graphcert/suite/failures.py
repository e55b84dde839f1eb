"""The failures of one requirement on one backend: reduced, told apart by signature, and held against the waivers."""

from collections.abc import Sequence
from dataclasses import replace

from graphcert.findings.counterexample import Counterexample
from graphcert.interface.cases import Case
from graphcert.results.records import BackendRecord, Outcome, Result, Verdict
from graphcert.results.waivers import Waiver, used
from graphcert.suite.requirement import Requirement

_REDUCTION_CALLS = {"smoke": 40, "ci": 150, "certify": 600}
_FULLY_REDUCED = 12  # failures of one backend; each further dozen gets a quarter of the calls


class Failures:
    """The distinct failures so far. With `gather` none ends the examination, so that all can be given waivers.

    `earlier` is how many requirements the backend has failed before this one.
    """

    def __init__(self, effort: str, reduce: bool, waivers: Sequence[Waiver], gather: bool, earlier: int) -> None:
        self._waivers, self._gather = waivers, gather
        # A waiver written at `ci` must be recognised at `smoke`.
        calls = _REDUCTION_CALLS["ci" if waivers and effort == "smoke" else effort]
        if not (waivers or gather):
            # A backend that fails nearly everything has one cause, and its run should still end soon.
            calls //= 4 ** (earlier // _FULLY_REDUCED)
        self._calls = calls if reduce else 0
        self._counterexamples: list[Counterexample[Case]] = []
        self._seen: dict[str, list[Waiver]] = {}  # by signature

    def __bool__(self) -> bool:
        return bool(self._counterexamples)

    @property
    def are_waived(self) -> bool:
        return all(self._seen.values())

    @property
    def are_final(self) -> bool:
        return not (self._gather or self.are_waived)

    def add(self, counterexample: Counterexample[Case]) -> None:
        known = {*self._seen, *(signature for waiver in self._waivers for signature in waiver.signatures)}
        try:
            counterexample.confirm()
            # Reduction always takes the same path, so it passes the point where a shorter one took its signature.
            counterexample.reduce(lambda: not known or not known.issuperset(counterexample.signatures), self._calls)
        except BaseException:
            counterexample.may_run = False
            raise
        finally:
            if new := [signature for signature in counterexample.signatures if signature not in self._seen]:
                self._seen |= {each: [waiver for waiver in self._waivers if waiver.covers(each)] for each in new}
                self._counterexamples.append(counterexample)

    def outcome(self, requirement: Requirement, seed: int, record: BackendRecord, counted: Result) -> Outcome:
        """`counted` has the route and the counts. The failure that no waiver covers comes first."""
        counterexamples = sorted(
            self._counterexamples,
            key=lambda counterexample: all(self._seen[each] for each in counterexample.signatures),
        )
        outcomes = [
            counterexample.outcome(requirement.id, requirement.rule, seed, record, counted.route)
            for counterexample in counterexamples
        ]
        result = replace(
            counted,
            verdict=Verdict.WAIVED if self.are_waived else Verdict.FAIL,
            cause=outcomes[0].result.cause,
            message=outcomes[0].result.message,
            passes=outcomes[0].result.passes,
            group=outcomes[0].result.group,
            priority=outcomes[0].result.priority,
            ulp=counterexamples[0].failure.details.get("ulp"),
            findings=list(dict.fromkeys(folder for outcome in outcomes for folder in outcome.result.findings)),
            signatures=sorted(self._seen, key=lambda signature: bool(self._seen[signature])),
            waivers=used(self._waivers, self._seen),
        )
        return Outcome(result, {name: content for outcome in outcomes for name, content in outcome.files.items()})
