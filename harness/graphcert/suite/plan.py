"""What a run is to examine: its prefixes, claims and shard, applied to the requirements."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from graphcert.interface.errors import SetupError, unknown
from graphcert.interface.hooks import Claim
from graphcert.results.records import FORMAT, Claimed, digest_of, in_shard
from graphcert.suite.catalog import select
from graphcert.suite.requirement import Requirement
from graphcert.suite.settings import Settings


@dataclass(frozen=True)
class Plan:
    """The requirements and claims that a run is to examine."""

    planned: list[str]  # in all shards
    claims: list[Claimed]
    shard: tuple[int, int] | None

    @cached_property
    def ours(self) -> frozenset[str]:
        return frozenset(in_shard(self.planned, self.shard))


def plan_for(settings: Settings, offered: Iterable[Requirement], claims: Sequence[Claim]) -> Plan:
    """Choose the requirements and claims of a run. A claim is never sampled, whatever the effort."""
    claimed = [_claimed(_named(text, claims)) for text in settings.claim]
    claimed = list({(claim.name, claim.version): claim for claim in claimed}.values())
    ids = [each.id for each in select(offered, settings.only, "ci" if claimed else settings.effort)]
    if claimed:
        wanted = {name for claim in claimed for name in claim.requirements}
        ids = [name for name in ids if name in wanted]
        if not ids and settings.only:
            raise SetupError(f"--only leaves no requirement of {', '.join(settings.claim)}")
    return Plan(ids, claimed, settings.part)


def suite_digest(catalog: Mapping[str, Requirement]) -> str:
    return digest_of(sorted((each.id, each.rule) for each in catalog.values()))


def _claimed(claim: Claim) -> Claimed:
    return Claimed(
        name=claim.name,
        version=claim.version,
        native=claim.native,
        requirements=list(claim.requirements),
        rules=FORMAT,
        is_strict=claim.is_strict,
    )


def _named(text: str, claims: Sequence[Claim]) -> Claim:
    """Find a claim. NAME is its newest version, and NAME@N that one."""
    known = {each.name: each for each in sorted(claims, key=lambda each: each.version)}
    versioned = {f"{each.name}@{each.version}": each for each in claims}
    if text not in known | versioned:
        raise SetupError(unknown("claim", text, versioned if "@" in text else known))
    return (known | versioned)[text]
