"""Trying planted faults against the requirements that should notice them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from graphcert.driver.target import Target
from graphcert.findings.investigation import Inquiry
from graphcert.interface.failure import Cause
from graphcert.interface.hooks import PlantedFault
from graphcert.interface.registry import Registry
from graphcert.interface.spec import parse_spec
from graphcert.results.records import Result, Verdict, family_of, rule_id
from graphcert.suite.case_stream import SharedCases
from graphcert.suite.catalog import select
from graphcert.suite.examination import Examination, Terms
from graphcert.suite.requirement import Requirement


@dataclass(frozen=True)
class FaultResult:
    """A planted fault, with the requirements that it failed, and those on which we had an error of our own."""

    fault: PlantedFault
    failures: list[Result]
    errors: list[Result]

    @property
    def is_expected(self) -> bool:
        return not self.errors and bool(self.failures) != bool(self.fault.survives_because)

    @property
    def only_threw(self) -> bool:
        """Tell whether the faulty backend only failed to compute some case, which any test of it would notice."""
        return bool(self.failures) and all(result.cause == Cause.REFUSED for result in self.failures)


class FaultTester:
    """The requirements at one effort and seed, to be run on one fault after another."""

    def __init__(self, registry: Registry, requirements: Sequence[Requirement], effort: str, seed: int) -> None:
        self._registry, self._requirements, self._effort, self._seed = registry, requirements, effort, seed
        self._cases = SharedCases()

    def test(self, fault: PlantedFault) -> FaultResult:
        """Return the first failure in each rule that should notice, or else the first in the rest of the family."""
        spec, results = parse_spec(fault.spec), list[Result]()
        with contextlib.closing(Target.start(spec, self._registry.backend(spec.name))) as backend:
            expected = select(self._requirements, fault.breaks, self._effort)
            for _, rule in groupby(expected, lambda each: rule_id(each.id)):
                results += self._until_failure(backend, list(rule))
            # A mechanical fault is in one operator, so the rest of the family has nothing to notice.
            if not (fault.kind or _with(Verdict.FAIL, results)):
                family = select(self._requirements, [family_of(fault.breaks[0]) + "."], self._effort)
                results += self._until_failure(backend, [each for each in family if each not in expected])
        return FaultResult(fault, _with(Verdict.FAIL, results), _with(Verdict.ERROR, results))

    def _until_failure(self, backend: Target, requirements: Sequence[Requirement]) -> list[Result]:
        results: list[Result] = []
        inquiry = Inquiry(record=backend.record(), seed=self._seed, explains=False)
        terms = Terms(effort=self._effort, inquiry=inquiry, shared=self._cases, keeps_bounds=True)
        # Those with the most cases are the likeliest to notice.
        for each in sorted(requirements, key=lambda each: -each.count(self._effort)):
            results.append(Examination(each, backend, terms).run().result)
            if results[-1].verdict is Verdict.FAIL:
                break
        return results


def _with(verdict: Verdict, results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.verdict is verdict]
