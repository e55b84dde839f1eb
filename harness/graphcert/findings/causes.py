"""What the trials on a reduced failure say about its cause, and so which failures go together and come first."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from graphcert.findings.fingerprint import Fingerprint
from graphcert.findings.hints import Changes, as_arguments
from graphcert.interface.cases import Case
from graphcert.interface.failure import Failure


@dataclass(frozen=True)
class Diagnosis:
    case: Case
    failure: Failure
    fingerprint: Fingerprint
    passes: list[str] | None = None
    declaration: Changes = field(default_factory=dict)
    narrowed: str | None = None
    threads: int | None = None

    def notes(self) -> Iterator[str]:
        if self.passes:
            yield f"It goes away without {' and '.join(self.passes)}."
        if self.threads:
            yield f"It was run with threads={self.threads}, and is right with threads=1."
        if self.declaration:
            yield (
                f"It would pass with Numerics({as_arguments(self.declaration)}); "
                "`graphcert probe` shows how the backend computes."
            )

    def group(self, requirement):
        return ""

    def priority(self, requirement):
        return 1


def narrowed_type(backend, case):
    return None
