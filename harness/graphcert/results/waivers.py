"""Waivers: known failures that do not fail a run."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from graphcert.interface.errors import unknown
from graphcert.results.records import MET, BackendRecord, LapsedWaiver, Result, UsedWaiver, Verdict

COMPARISONS = ("<", ">", "=", "!", "~")


@dataclass(frozen=True, kw_only=True)
class Waiver:
    """One entry of a waiver file.

    `source` is the file and line. `expires` is the last day on which it applies, as YYYY-MM-DD.
    """

    source: str
    requirements: Sequence[str]
    signatures: Sequence[str]
    versions: Sequence[str]
    reason: str
    backend: str | None = None
    link: str | None = None
    expires: str | None = None

    def is_for(self, backend: BackendRecord) -> bool:
        return self.backend in (None, backend.backend, backend.spec.partition(":")[0])

    def applies_to(self, backend: BackendRecord) -> bool:
        """Today, and in this version."""
        return self.is_for(backend) and not self.lapse(backend.version)

    def names(self, requirement: str) -> bool:
        return any(matches(pattern, requirement) for pattern in self.requirements)

    def covers(self, signature: str) -> bool:
        """A signature has no conditions while an operator has no rule, and such a waiver outlives the gap."""
        bare = re.sub(r"^([^:]*: [^:[]*) \[[^]]*\]", r"\1", signature)
        return any(matches(pattern, signature) or pattern == bare for pattern in self.signatures)

    def lapse(self, version: str) -> tuple[str, str] | None:
        """Why it does not apply today to this version, as a state and an explanation."""
        if self.expires and self.expires < date.today().isoformat():
            return "expired", f"it ended on {self.expires}"
        if not any(_admits(wanted, version) for wanted in self.versions):
            return "stale", f"it is for version {' or '.join(self.versions)}, and this is {version}"
        return None

    def used_for(self, signatures: list[str]) -> UsedWaiver:
        return UsedWaiver(
            source=self.source,
            reason=self.reason,
            signatures=signatures,
            link=self.link,
            expires=self.expires,
            is_blanket=any(self.covers(_anonymous(each)) for each in signatures),
        )


def _anonymous(signature: str) -> str:
    """That of a failure with the same cause and conditions, but of other operators and with another message."""
    cause, _, rest = signature.partition(": ")
    subject, colon, _ = rest.partition(": ")
    _, bracket, conditions = subject.partition(" [")
    return f"{cause}: {'session' if subject == 'session' and colon else '#'}{bracket}{conditions}{colon and ': #'}"


def matches(pattern: str, text: str) -> bool:
    """Only `*` is special, since ids and signatures are full of brackets."""
    return fnmatchcase(text, re.sub(r"[?[]", r"[\g<0>]", pattern)) if "*" in pattern else text == pattern


def _admits(wanted: str, version: str) -> bool:
    if not wanted.startswith(COMPARISONS):
        return matches(wanted, version)
    release = release_of(version)
    return bool(release and SpecifierSet(wanted).contains(Version(release)))


def release_of(version: str) -> str | None:
    """Its leading numbers. Build numbers and hashes often follow, in forms that Python's versions do not have."""
    release = re.match(r"v?([0-9]+(?:\.[0-9]+)*)", version)
    return release[1] if release else None


def used(waivers: Iterable[Waiver], signatures: Collection[str]) -> list[UsedWaiver]:
    covered = ((waiver, list(filter(waiver.covers, signatures))) for waiver in waivers)
    return [waiver.used_for(own) for waiver, own in covered if own]


def in_force(waivers: Iterable[Waiver], backend: BackendRecord, requirement: str) -> list[Waiver]:
    return [each for each in waivers if each.names(requirement) and each.applies_to(backend)]


def for_hunt(
    waivers: Iterable[Waiver], result: Result, types: Collection[str], all_types: Collection[str]
) -> list[UsedWaiver]:
    """A hunt meets a bug under other ids than the suite does, so there a waiver goes by its signatures.

    That is unless they would match anything, or all its ids name element types and none of those is in the finding.
    """

    def fits(requirement: str) -> bool:
        named = set(re.findall(r"\w+", requirement.partition("[")[2])) & set(all_types)
        return not named or not named.isdisjoint(types)

    return [
        use
        for waiver in waivers
        for use in used([waiver], result.signatures)
        if waiver.names(result.id) or (not use.is_blanket and any(map(fits, waiver.requirements)))
    ]


def lapsed(waivers: Iterable[Waiver], run: BackendRecord, known: Collection[str]) -> Iterator[LapsedWaiver]:
    """The waivers that a run shows to be stale or expired. One goes unused only if all its requirements ran."""
    in_use = {waiver.source for result in run.results for waiver in result.all_waivers}
    left_out = set(known) - {result.id for result in run.results}
    for waiver in (each for each in waivers if each.is_for(run) and each.source not in in_use):
        verdicts = {result.verdict for result in run.results if waiver.names(result.id)}
        lapse = waiver.lapse(run.version)
        if any(each.startswith("hunt.") for each in waiver.requirements):
            pass  # no search is sure to meet a bug again
        elif not verdicts and not any(map(waiver.names, known)):
            lapse = "stale", unknown("requirement", waiver.requirements[0], known, "no installed plugin defines it")
        elif not lapse and verdicts & {*MET, Verdict.FAIL} and not any(map(waiver.names, left_out)):
            lapse = "stale", "no failure in this run had its signature"
        if lapse:
            yield LapsedWaiver(state=lapse[0], source=waiver.source, requirement=waiver.requirements[0], why=lapse[1])
