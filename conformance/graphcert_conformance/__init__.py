"""The conformance suite. Each `test_*` module is a family of requirements, and `cases/` has what they are tried on."""

from graphcert import hookimpl


@hookimpl
def graphcert_requirements() -> list[str]:
    return [__name__]
