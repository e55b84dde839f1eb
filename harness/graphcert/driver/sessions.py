"""A native session, seen from outside its worker."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from onnx import ModelProto

from graphcert.driver.redacting import RedactingLink
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.errors import SessionError, Unsupported
from graphcert.interface.failure import Failure
from graphcert.interface.optimizer import Optimizer
from graphcert.interface.program import Program


@contextlib.contextmanager
def closed_by(close: Callable[[], None]) -> Iterator[None]:
    """Call `close` after the block. If both fail, the block's error is the one that is raised."""
    try:
        yield
    except BaseException:
        with contextlib.suppress(Failure, SessionError, Unsupported):
            close()
        raise
    close()


class RemoteSession:
    """Passes each call on to a session in a worker, unchecked: the rules of a session are the backend's to keep."""

    def __init__(self, connection: RedactingLink, program: Program) -> None:
        self._connection = connection
        self._number: int | None = connection.call("open", "open", program)
        self._generation = connection.generation

    def prepare(self) -> None:
        self._call("prepare")

    def run(self, inputs: Arrays) -> dict[str, Array]:
        return dict(self._call("run", inputs))

    def checkpoint(self) -> ModelProto:
        model: ModelProto = self._call("checkpoint")
        return model

    def update_optimizer(self, optimizer: Optimizer) -> None:
        self._call("update_optimizer", optimizer)

    def get_seed(self) -> int:
        return int(self._call("get_seed"))

    def set_seed(self, seed: int) -> None:
        self._call("set_seed", seed)

    def get_generator_state(self) -> bytes:
        return bytes(self._call("get_generator_state"))

    def set_generator_state(self, state: bytes) -> None:
        self._call("set_generator_state", state)

    def provenance(self) -> list[dict[str, Any]]:
        return list(self._call("provenance"))

    def close(self) -> None:
        if self._is_alive():
            try:
                self._call("close")
            finally:
                if self._is_alive():
                    self._connection.call("close", "release", [self._number])
                self._number = None

    def _is_alive(self) -> bool:
        return self._number is not None and self._generation == self._connection.generation

    def _call(self, method: str, *arguments: Any) -> Any:
        if not self._is_alive():
            raise SessionError("the session is closed")
        return self._connection.call(method, "session", self._number, method, *arguments)
