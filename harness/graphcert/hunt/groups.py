"""The findings of a hunt, gathered into one result for each cause."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace

from graphcert.findings.fingerprint import Fingerprint
from graphcert.oracle.error_size import are_about_as_large
from graphcert.reduce.smaller_graphs import STAND_IN
from graphcert.results.records import Occurrence, Result, UsedWaiver
from graphcert.results.waiver_drafts import merged
from graphcert.results.waivers import joined

MOST_FINDINGS = 4  # that are kept of one group, unless a later one is more serious
CASES_LINE = "\nCases with this cause: "


@dataclass(frozen=True)
class Known:
    """A failure that has its finding, so that others of its kind need only be counted."""

    fingerprint: Fingerprint
    error: float
    is_waived: bool
    group: str
    passes: tuple[str, ...]

    def covers(self, fingerprint: Fingerprint, error: float) -> bool:
        """Tell whether a failure is one of this kind, by its fingerprint and the size of its error.

        A waived finding covers an error of any size here, since each of those is held against the waivers again.
        """
        return self.fingerprint.covers(fingerprint) and (self.is_waived or self.is_as_large_as(error))

    def is_as_large_as(self, error: float) -> bool:
        return error <= self.error or are_about_as_large(error, self.error)


class Groups:
    """A hunt's findings, grouped by cause. What is waived is never in one group with what is not."""

    def __init__(self) -> None:
        self.cases: Counter[Known] = Counter()
        self.results_of: dict[Known, Result] = {}
        self._members: dict[tuple[str, str], list[Known]] = {}
        self._ids: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._members)

    def _known_as(self, found: Known) -> Known | None:
        alike = (each for each in self.results_of if each.is_waived == found.is_waived)
        return next((each for each in alike if each.covers(found.fingerprint, found.error)), None)

    def add(self, found: Known, result: Result, cases: int = 1) -> tuple[Result, bool]:
        """Give the result, without its finding if that is not to be kept, and tell whether it starts a group."""
        if self._known_as(found):  # another job or shard has found it too
            self.add_repeat(found, result.occurrences, result.waivers, cases)
            return replace(result, findings=[]), False
        self.cases[found] += cases
        alike = (
            key
            for key, members in self._members.items()
            if any(_is_alike(each.fingerprint, self.results_of[each], found.fingerprint, result) for each in members)
        )
        members = self._members.setdefault(next(alike, (result.group, result.verdict)), [])
        is_worst = not any(each.is_as_large_as(found.error) for each in members)
        is_gravest = all(_priority(result) < _priority(self.results_of[each]) for each in members)
        if len(members) >= MOST_FINDINGS and not (is_worst or is_gravest):
            result = replace(result, findings=[])
        if not members:
            self._ids[result.id] += 1
            number, stem = self._ids[result.id], result.id.removesuffix("]")
            result = replace(result, id=f"{stem}{',' if '[' in stem else '['}{number}]") if number > 1 else result
        self.results_of[found] = result
        members.append(found)
        return result, len(members) == 1

    def add_repeat(self, known: Known, found: Iterable[Occurrence], used: Iterable[UsedWaiver], cases: int = 1) -> None:
        """Note what a failure without a finding of its own was like, so that a waiver can be drafted for it too."""
        known = self._known_as(known) or known
        self.cases[known] += cases
        result = self.results_of[known]
        self.results_of[known] = replace(
            result, occurrences=merged([*result.occurrences, *found]), waivers=joined([*result.waivers, *used])
        )

    def results(self) -> list[Result]:
        """Return one result for each group, the most serious first."""
        return sorted(map(self._joined, self._members.values()), key=_priority)

    def _joined(self, members: list[Known]) -> Result:
        ranked = sorted(
            members, key=lambda x: (_priority(self.results_of[x]), not self.results_of[x].findings, -x.error)
        )
        results, cases = [self.results_of[each] for each in ranked], sum(self.cases[each] for each in members)
        occurrences = merged(found for each in results for found in each.occurrences)
        forms = f", in {len(results)} forms" if results[1:] else ""
        return replace(
            results[0],
            id=self.results_of[members[0]].id,
            cases=cases,
            findings=list(dict.fromkeys(folder for each in results for folder in each.findings)),
            signatures=list(dict.fromkeys(each.signature for each in occurrences)),
            occurrences=occurrences,
            waivers=joined(waiver for each in results for waiver in each.waivers),
            holds_users_model=any(each.holds_users_model for each in results),
            message=f"{results[0].message}{CASES_LINE}{cases}{forms}",
        )


def _is_alike(fingerprint: Fingerprint, result: Result, other_fingerprint: Fingerprint, other: Result) -> bool:
    """Tell whether the same passes go wrong in the same way on a pattern, and on that pattern with more operators."""
    ours, theirs = (each.kinds - {STAND_IN} for each in (fingerprint, other_fingerprint))
    is_same = (result.passes, result.verdict) == (other.passes, other.verdict)
    is_same &= (fingerprint.symptom, fingerprint.needs) == (other_fingerprint.symptom, other_fingerprint.needs)
    return bool(result.passes and ours and theirs) and is_same and (ours <= theirs or theirs <= ours)


def _priority(result: Result) -> int:
    return result.priority or 0
