"""The backend as a vendor's own test gets it."""

from typing import Any

from onnx import ModelProto

from graphcert.driver.counts import CaseCounts
from graphcert.driver.target import Target
from graphcert.interface.arrays import Arrays
from graphcert.interface.containers import to_user


class FixtureBackend:
    """The value of the `graphcert_backend` fixture: a backend, and what the current test has checked on it."""

    def __init__(self, target: Target) -> None:
        self.target, self.counts = target, CaseCounts()
        self.name, self.kind = target.name, target.kind
        self.description, self.features = target.description, target.features
        self.open = target.open

    def run(self, model: ModelProto, inputs: Arrays) -> dict[str, Any]:
        return {name: to_user(value) for name, value in self.target.run(model, inputs).items()}

    def __repr__(self) -> str:
        return repr(self.target)
