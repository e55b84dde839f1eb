"""The two levels at which a backend can be written."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any, Protocol, TypeAlias

from onnx import ModelProto

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.optimizer import Optimizer

Compiled: TypeAlias = Callable[[dict[str, Array]], Arrays]


class Manner(StrEnum):
    """How the worker calls a compiled model. `isolation/manners.py` describes each."""

    PLAIN = "plain"
    RELOADED = "reloaded"
    LOADED_BY_NEW_WORKER = "loaded by a new worker"
    REFILLING_INPUTS = "refilling inputs"
    KEEPING_RESULTS = "keeping results"

    @property
    def saves(self) -> bool:
        return self in (Manner.RELOADED, Manner.LOADED_BY_NEW_WORKER)


class Session(Protocol):
    """One program on a backend that trains. A method may be left out when its feature is not declared."""

    def prepare(self) -> None:
        """Compile, or raise `Unsupported`. Preparing twice is harmless."""

    def run(self, inputs: Arrays) -> Arrays:
        """Take inputs of shape [B, A, R, ...] and return the observed tensors."""

    def checkpoint(self) -> ModelProto:
        """Return the program's model, with the current value of everything in `Program.state()` as an initializer."""

    def update_optimizer(self, optimizer: Optimizer) -> None:
        """Use these variable hyperparameters from the next step on, or raise `SessionError`."""

    def get_seed(self) -> int:
        """Return the 64-bit seed, as far as it has advanced."""

    def set_seed(self, seed: int) -> None:
        """Set the seed and reset the generator state. Raises `SessionError` before `prepare`."""

    def get_generator_state(self) -> bytes:
        """Return the state behind stochastic rounding, in the backend's own format."""

    def set_generator_state(self, state: bytes) -> None:
        """Restore that state, or raise `SessionError` if it is malformed."""

    def provenance(self) -> list[dict[str, Any]]:
        """Return records that lead from each compiled operator back to the model or the optimizer."""

    def close(self) -> None:
        """Free whatever the session holds."""
