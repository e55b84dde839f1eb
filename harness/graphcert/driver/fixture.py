"""The backend as a vendor's own test gets it."""

from graphcert.driver.counts import CaseCounts
from graphcert.driver.target import Target


class FixtureBackend:
    """The value of the `graphcert_backend` fixture: a backend, and what the current test has checked on it."""

    def __init__(self, target: Target) -> None:
        self.target, self.counts = target, CaseCounts()
        self.name, self.kind = target.name, target.kind
        self.description, self.features = target.description, target.features
        self.run, self.open = target.run, target.open

    def __repr__(self) -> str:
        return repr(self.target)
