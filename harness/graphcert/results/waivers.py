"""Waivers: known failures that do not fail a run."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from graphcert.interface.errors import unknown
from graphcert.interface.publishing import is_published_as
from graphcert.results.records import MET, BackendRecord, LapsedWaiver, Occurrence, UsedWaiver, Verdict
from graphcert.tensors.types import ALL_TYPES

COMPARISONS = ("<", ">", "=", "!", "~")
GoesAway: TypeAlias = Callable[[Sequence[str]], bool]  # whether a failing case is right without these passes


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How far a waiver goes. None sets no limit.

    A waiver excuses a failure only if it keeps each limit:

    - `max_error`: Its error is no larger. Give one number, or one for each severity, as in `{ slight = 0.001, gross =
      0.5, not-finite = 1.5 }`.
    - `types`: The reduced case has no other element types.
    - `attributes`: The reduced case needs no other attributes.
    - `passes`: The case is right without these passes. Whatever is still wrong in the original case without them is a
      failure of its own.

    The summary, `verify` and the report name each waiver that was used and has no limit: none at all, or no `max_error`
    for a wrong value. One with none at all also covers a failure whose case can be cut down to its signature with an
    error of another size. For that, the error must be at most 1/64, or the operators, rule and severity must stay the
    same.
    """

    max_error: float | Mapping[str, float] | None = None
    types: Sequence[str] | None = None
    attributes: Sequence[str] | None = None
    passes: Sequence[str] | None = None

    def stated(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if value is not None}

    def objection(self, found: Occurrence, goes_away: GoesAway) -> str:
        """Say how a failure goes beyond these limits, if it does."""
        most = self.max_error.get(found.severity, 0) if isinstance(self.max_error, Mapping) else self.max_error
        if most is not None and found.error is not None and found.error > most:
            return f"its error is {found.error:.3g}, and max_error is {most:g}"
        for key, allowed, needed in (
            ("types", self.types, found.types),
            ("attributes", self.attributes, found.attributes),
        ):
            if allowed is not None and (others := [each for each in needed if each not in allowed]):
                return f"it has {' and '.join(others)}, which {key} does not list"
        if self.passes and not goes_away(self.passes):
            return f"it does not go away without {' and '.join(self.passes)}"
        return ""


@dataclass(frozen=True, kw_only=True)
class Waiver:
    """One entry of a waiver file.

    `source` is the file and line. `expires` is the last day on which it applies, as YYYY-MM-DD.

    The keys of a `[[waiver]]` table are:

    - `requirement`: An id, or a list of them.
    - `signature`: The failure's signature, or a list of them. It is in the finding's `README.txt`, and in
      `results.json`.
    - `versions`: The backend's version as it describes it, a range, or a list of those.
    - `reason`: What is wrong. It goes on the certificate.
    - `backend`: Optional. A backend's name or label. Without it, the waiver is for every backend of the run.
    - `max_error`, `types`, `attributes`, `passes`: Optional, and described under `Limits`.
    - `link`, `expires`: Optional.

    In an id, a signature or a version, `*` stands for any text. `backend` and `versions` may also stand at the top of
    the file, for all its waivers.

    A failure with elements that are wrong in two ways has two signatures, and needs both waived. Under a waiver with
    limits, so does the worst error in a later output, run or training step of the same case, and any wrong value in a
    plain graph's tensor of a wrong type or shape. After a waived crash or exception, the runs or steps before it are
    tried again and judged.
    """

    source: str
    requirements: Sequence[str] = ()
    signatures: Sequence[str]
    versions: Sequence[str] = ()
    reason: str
    backend: str | None = None
    link: str | None = None
    expires: str | None = None
    limits: Limits = field(default_factory=Limits)

    def is_for(self, backend: BackendRecord) -> bool:
        name = backend.spec.partition(":")[0]
        return self.backend in (None, name) or is_published_as(str(self.backend), backend.backend)

    def applies_to(self, backend: BackendRecord) -> bool:
        """Tell whether the waiver applies to this backend today, and in this version."""
        return self.is_for(backend) and not self.lapse(backend.version)

    def names(self, requirement: str) -> bool:
        return any(matches(pattern, requirement) for pattern in self.requirements)

    def covers(self, signature: str) -> bool:
        """Tell whether one of the waiver's signatures matches this one, with or without its conditions.

        A signature has no conditions while an operator has no rule, and such a waiver outlives the gap.
        """
        bare = re.sub(r"^([^:]*: [^:[]*) \[[^]]*\]", r"\1", signature)
        return any(matches(pattern, signature) or pattern == bare for pattern in self.signatures)

    def excuses(self, found: Occurrence, goes_away: GoesAway) -> bool:
        return self.covers(found.signature) and not self.limits.objection(found, goes_away)

    def lapse(self, version: str) -> tuple[str, str] | None:
        """Say why the waiver does not apply today to this version, as a state and an explanation, or return None."""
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
            limits=self.limits.stated(),
        )


def _anonymous(signature: str) -> str:
    """Return the signature of a failure with the same cause and conditions, but other operators and another message."""
    cause, _, rest = signature.partition(": ")
    subject, colon, _ = rest.partition(": ")
    _, bracket, conditions = subject.partition(" [")
    return f"{cause}: {'session' if subject == 'session' and colon else '#'}{bracket}{conditions}{colon and ': #'}"


def matches(pattern: str, text: str) -> bool:
    """Tell whether text matches a pattern. Only `*` is special, since ids and signatures are full of brackets."""
    return fnmatchcase(text, re.sub(r"[?[]", r"[\g<0>]", pattern)) if "*" in pattern else text == pattern


def _admits(wanted: str, version: str) -> bool:
    if not wanted.startswith(COMPARISONS):
        return matches(wanted, version)
    release = release_of(version)
    return bool(release and SpecifierSet(wanted).contains(Version(release)))


def release_of(version: str) -> str | None:
    """Return a version's leading numbers, without the build number or hash, which may not fit a Python version."""
    release = re.match(r"v?([0-9]+(?:\.[0-9]+)*)", version)
    return release[1] if release else None


def used_for_refusals(waivers: Iterable[Waiver], signatures: Collection[str]) -> list[UsedWaiver]:
    covered = ((waiver, list(filter(waiver.covers, signatures))) for waiver in waivers)
    return [waiver.used_for(own) for waiver, own in covered if own]


def joined(uses: Iterable[UsedWaiver]) -> list[UsedWaiver]:
    """List each waiver once, with all the signatures that it has covered."""
    by_source: dict[object, UsedWaiver] = {}
    for use in uses:
        known = by_source.get(key := (use.source, repr(use.limits)), use)
        signatures = list(dict.fromkeys([*known.signatures, *use.signatures]))
        by_source[key] = replace(known, signatures=signatures, is_blanket=known.is_blanket or use.is_blanket)
    return list(by_source.values())


def in_force(waivers: Iterable[Waiver], backend: BackendRecord, requirement: str) -> list[Waiver]:
    return [each for each in waivers if each.names(requirement) and each.applies_to(backend)]


def for_hunt(waivers: Iterable[Waiver], name: str, found: Occurrence) -> list[Waiver]:
    """Select the waivers for a hunt's finding. They go by signature, as a hunt meets a bug under other ids.

    That is unless they would match anything, or all its ids name element types and none of those is in the finding.
    """

    def fits(requirement: str) -> bool:
        named = set(re.findall(r"\w+", requirement.partition("[")[2])) & {each.name for each in ALL_TYPES}
        return not named or not named.isdisjoint(found.types)

    def carries_over(waiver: Waiver) -> bool:
        return not waiver.covers(_anonymous(found.signature)) and any(map(fits, waiver.requirements))

    return [each for each in waivers if each.covers(found.signature) and (each.names(name) or carries_over(each))]


def lapsed(waivers: Iterable[Waiver], run: BackendRecord, known: Collection[str]) -> Iterator[LapsedWaiver]:
    """Yield the waivers that a run shows to be stale or expired. One is unused only if all its requirements ran."""
    in_use = {waiver.source for result in run.results for waiver in result.all_waivers}
    left_out = set(known) - {result.id for result in run.results}
    for waiver in (each for each in waivers if each.is_for(run) and each.source not in in_use):
        named = [result for result in run.results if waiver.names(result.id)]
        verdicts = {result.verdict for result in named}
        lapse = waiver.lapse(run.version)
        if any(each.startswith(("hunt.", "check.")) for each in waiver.requirements):
            pass  # no search or model is sure to meet a bug again
        elif not verdicts and not any(map(waiver.names, known)):
            lapse = "stale", unknown("requirement", waiver.requirements[0], known, "no installed plugin defines it")
        elif not lapse and any(waiver.covers(signature) for result in named for signature in result.signatures):
            pass  # the bug is still there, and the failure says why it is not excused
        elif not lapse and verdicts & {*MET, Verdict.FAIL} and not any(map(waiver.names, left_out)):
            lapse = "stale", "no failure in this run had its signature"
        if lapse:
            yield LapsedWaiver(state=lapse[0], source=waiver.source, requirement=waiver.requirements[0], why=lapse[1])
