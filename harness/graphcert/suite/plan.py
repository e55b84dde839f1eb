"""What a run is to examine: its prefixes, claims, skips and shard, applied to the requirements."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from graphcert.interface.errors import SetupError
from graphcert.results.records import Claimed, digest_of, in_shard
from graphcert.suite.catalog import select
from graphcert.suite.requirement import Requirement
from graphcert.suite.settings import Settings


@dataclass(frozen=True)
class Plan:
    """The requirements and claims that a run is to examine."""

    planned: list[str]  # in all shards
    claims: list[Claimed]
    shard: tuple[int, int] | None
    skipped: list[str] = field(default_factory=list)  # which would otherwise be planned
    order: list[str] = field(default_factory=list)  # in which they run, if not that of the plan

    @cached_property
    def ours(self) -> frozenset[str]:
        return frozenset(in_shard(self.planned, self.shard))


def plan_for(
    settings: Settings, offered: Sequence[Requirement], claims: list[Claimed], installed: Iterable[Requirement]
) -> Plan:
    """Choose the requirements of a run. A claim is never sampled, whatever the effort.

    A prefix to skip need not match what is `offered`, as long as it matches something that is `installed`.
    """
    chosen = select(offered, settings.only, "ci" if claims else settings.effort)
    if claims:
        wanted = {name for claim in claims for name in claim.requirements}
        chosen = [each for each in chosen if each.id in wanted]
        if not chosen and settings.only:
            raise SetupError(f"--only leaves no requirement of {', '.join(claim.title for claim in claims)}")
    left_out = set(select([*offered, *installed], settings.skip, "ci") if settings.skip else ())
    left_out.update(each for each in chosen if settings.inference_only and each.uses_programs)
    if chosen and left_out.issuperset(chosen):
        raise SetupError("every chosen requirement is skipped, by --skip or --inference-only")
    planned, skipped = ([x.id for x in chosen if (x in left_out) is is_skipped] for is_skipped in (False, True))
    return Plan(planned, claims, settings.part, skipped)


def suite_digest(catalog: Mapping[str, Requirement]) -> str:
    return digest_of(sorted((each.id, each.rule) for each in catalog.values()))
