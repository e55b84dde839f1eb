"""What xdist's controller tells its workers, which may be on hosts that have none of its files."""

from dataclasses import dataclass
from typing import Self

import msgspec

from graphcert.results.folder import library_versions
from graphcert.results.records import Claimed
from graphcert.results.waivers import Waiver
from graphcert.suite.certification import Certification
from graphcert.suite.plan import Plan
from graphcert.suite.settings import Settings


@dataclass(frozen=True)
class WorkerInput:
    """The run as xdist's controller hands it to a worker."""

    settings: Settings
    waivers: list[Waiver]
    claims: list[Claimed]
    plan: Plan
    finished: list[tuple[str, str]]
    versions: dict[str, str]

    @classmethod
    def of(cls, certification: Certification) -> Self:
        return cls(
            certification.settings,
            certification.waivers,
            certification.claims,
            certification.plan,
            certification.finished(),
            library_versions(),
        )

    @classmethod
    def decoded(cls, content: bytes) -> Self:
        return msgspec.json.decode(content, type=cls)

    def encoded(self) -> bytes:
        return msgspec.json.encode(self)

    def mismatch(self) -> str | None:
        """Say which library versions differ on this host, if any do, since other versions would draw other cases."""
        here = library_versions()
        differing = [f"{name} {here.get(name)}, not {v}" for name, v in self.versions.items() if here.get(name) != v]
        return f"a worker's host has {'; '.join(differing)}" if differing else None
