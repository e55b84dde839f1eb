"""The `graphcert` marker of vendors' own tests."""

import pytest

from graphcert.driver.target import Target
from graphcert.interface.description import Feature
from graphcert.interface.errors import unknown
from graphcert.interface.hooks import KINDS


def unmet(marker: pytest.Mark, backend: Target) -> str | None:
    """Say why a test with this marker is not for the backend, or return None if it is."""

    def listed(key: str) -> list[str]:
        value = marker.kwargs.get(key, ())
        return [value] if isinstance(value, str) else list(value)

    if marker.args or set(marker.kwargs) - {"kind", "needs"}:
        raise pytest.UsageError("the graphcert marker takes only the keywords `kind` and `needs`")
    if strays := set(listed("kind")) - set(KINDS):
        raise pytest.UsageError(unknown("kind of backend", strays.pop(), KINDS))
    missing = set(map(Feature, listed("needs"))) - backend.features
    if listed("kind") and backend.kind not in listed("kind"):
        return f"the test is for {' or '.join(listed('kind'))}, and {backend.name} is a {backend.kind} backend"
    return f"{backend.name} lacks {', '.join(sorted(missing))}" if missing else None
