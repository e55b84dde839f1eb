"""The conformance suite. The `test_*` modules state the requirements, and `cases/` has what they are tried on."""

from graphcert import hookimpl
from graphcert.interface.hooks import Claim


@hookimpl
def graphcert_requirements() -> list[str]:
    return [__name__]


@hookimpl
def graphcert_private_claims() -> tuple[Claim, ...]:
    from graphcert_conformance.claims import CLAIMS

    return CLAIMS
