"""The findings of a hunt, gathered into one result for each cause."""

from collections import Counter
from dataclasses import replace

from graphcert.findings.fingerprint import Fingerprint
from graphcert.reduce.smaller_graphs import STAND_IN
from graphcert.results.records import Result

_MOST_FINDINGS = 4  # that are kept of one group, unless a later one is more serious


class Groups:
    """What is waived is never in one group with what is not."""

    def __init__(self) -> None:
        self.fingerprints: list[Fingerprint] = []
        self.cases: Counter[Fingerprint] = Counter()
        self._members: dict[tuple[str, str], list[tuple[Fingerprint, Result]]] = {}
        self._ids: Counter[str] = Counter()

    def __len__(self) -> int:
        return len(self._members)

    def known_as(self, fingerprint: Fingerprint) -> Fingerprint | None:
        return next((known for known in self.fingerprints if known.covers(fingerprint)), None)

    def add(self, fingerprint: Fingerprint, result: Result) -> tuple[Result, bool]:
        """The result, without its finding if that is not to be kept, and whether it starts a group."""
        key = next(
            (
                key
                for key, members in self._members.items()
                if any(_is_alike(*each, fingerprint, result) for each in members)
            ),
            None,
        )
        members = self._members.setdefault(key or (result.group, result.verdict), [])
        if len(members) >= _MOST_FINDINGS and all(_priority(each) <= _priority(result) for _, each in members):
            result = replace(result, findings=[])
        if not members:
            self._ids[result.id] += 1
            number, stem = self._ids[result.id], result.id.removesuffix("]")
            result = replace(result, id=f"{stem}{',' if '[' in stem else '['}{number}]") if number > 1 else result
        self.fingerprints.append(fingerprint)
        members.append((fingerprint, result))
        return result, len(members) == 1

    def results(self) -> list[Result]:
        """The most serious first."""
        return sorted(map(self._joined, self._members.values()), key=_priority)

    def _joined(self, members: list[tuple[Fingerprint, Result]]) -> Result:
        results = sorted((result for _, result in members), key=lambda each: (_priority(each), not each.findings))
        cases = sum(self.cases[fingerprint] for fingerprint, _ in members)
        forms = f", in {len(results)} forms" if results[1:] else ""
        return replace(
            results[0],
            id=members[0][1].id,
            cases=cases,
            findings=list(dict.fromkeys(folder for each in results for folder in each.findings)),
            signatures=list(dict.fromkeys(signature for each in results for signature in each.signatures)),
            waivers=[waiver for each in results for waiver in each.waivers],
            message=f"{results[0].message}\nCases with this cause: {cases}{forms}",
        )


def _is_alike(fingerprint: Fingerprint, result: Result, other_fingerprint: Fingerprint, other: Result) -> bool:
    """One pass may go wrong in the same way on a pattern, and on that pattern with a further operator."""
    ours, theirs = (each.kinds - {STAND_IN} for each in (fingerprint, other_fingerprint))
    is_same = (result.passes, result.verdict, fingerprint.symptom, fingerprint.needs) == (
        other.passes,
        other.verdict,
        other_fingerprint.symptom,
        other_fingerprint.needs,
    )
    return bool(result.passes and ours and theirs) and is_same and (ours <= theirs or theirs <= ours)


def _priority(result: Result) -> int:
    return result.priority or 0
