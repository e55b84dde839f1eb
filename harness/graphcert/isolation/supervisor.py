"""Starting a worker, holding it to its deadline, and ending it with everything that it started."""

import contextlib
import importlib.util
import json
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Protocol

from graphcert.interface.errors import Cause, Failure, SetupError
from graphcert.isolation import worker
from graphcert.isolation.service import Service

_KEPT_OUTPUT = 16_384
_ALLOWED_GROWTH_KIB = 2**20
_POLL_SECONDS = 0.1


class Channel(Protocol):
    def exchange(self, request: bytes, seconds: float) -> bytes:
        """Send a request and return the reply. Raises `Failure` on a crash or timeout, and is then closed."""

    def take_output(self) -> str:
        """The end of what the backend has printed since this was last called."""

    def is_worn_out(self) -> bool:
        """Whether the backend has grown enough to be worth restarting."""

    def close(self) -> None: ...


class InProcess:
    """For a debugger: no process, so no deadline either."""

    def __init__(self) -> None:
        self._service = Service()

    def exchange(self, request: bytes, seconds: float) -> bytes:
        return self._service.answer(request)

    def take_output(self) -> str:
        return ""

    def is_worn_out(self) -> bool:
        return False

    def close(self) -> None:
        pass


class Supervisor:
    def __init__(self, python: str | None) -> None:
        self._socket, theirs = socket.socketpair()
        watched, self._lifeline = os.pipe()
        arguments = [str(theirs.fileno()), str(watched), json.dumps(_paths(same_interpreter=python is None))]
        try:
            self._process = subprocess.Popen(
                [str(Path(python).expanduser()) if python else sys.executable, "-u", worker.__file__, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=(theirs.fileno(), watched),
                start_new_session=True,
            )
        except OSError as error:
            self._socket.close()
            os.close(self._lifeline)
            raise SetupError(f"cannot run python={python}: {error.strerror}") from error
        finally:
            theirs.close()
            os.close(watched)
        assert self._process.stdout is not None
        self._pipe = self._process.stdout
        os.set_blocking(self._pipe.fileno(), False)
        self._socket.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._pipe, selectors.EVENT_READ)
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._output = b""
        self._memory: list[int] = []  # after starting, and now

    def exchange(self, request: bytes, seconds: float) -> bytes:
        deadline = time.monotonic() + seconds
        unsent, reply = memoryview(worker.HEADER.pack(len(request), 0) + request), bytearray()
        while len(reply) < worker.HEADER.size or len(reply) < worker.HEADER.size + worker.HEADER.unpack_from(reply)[0]:
            if time.monotonic() > deadline:
                self.close()
                raise Failure(Cause.TIMEOUT, f"no answer within {seconds:g} s")
            try:
                unsent = self._send(unsent)
                reply += self._receive()
            except (EOFError, ConnectionError):
                raise Failure(Cause.CRASH, self._manner_of_death()) from None
        self._memory[1:] = [worker.HEADER.unpack_from(reply)[1]]
        return bytes(reply[worker.HEADER.size :])

    def take_output(self) -> str:
        if not self._pipe.closed:
            self._drain()
        output, self._output = self._output, b""
        return output.decode(errors="replace")

    def is_worn_out(self) -> bool:
        return len(self._memory) == 2 and self._memory[1] - self._memory[0] > _ALLOWED_GROWTH_KIB

    def close(self) -> None:
        if self._pipe.closed:
            return
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._drain()
        for resource in (self._selector, self._socket, self._pipe):
            resource.close()
        os.close(self._lifeline)

    def _send(self, unsent: memoryview) -> memoryview:
        if unsent:
            with contextlib.suppress(BlockingIOError):
                unsent = unsent[self._socket.send(unsent) :]
            self._selector.modify(self._socket, selectors.EVENT_READ | (selectors.EVENT_WRITE if unsent else 0))
        return unsent

    def _receive(self) -> bytes:
        ready = {key.fileobj: events for key, events in self._selector.select(_POLL_SECONDS)}
        if self._pipe in ready:
            self._drain()
        if ready.get(self._socket, 0) & selectors.EVENT_READ:
            if received := self._socket.recv(1 << 20):
                return received
            raise EOFError
        # A child of the backend can keep the socket open after the worker has died.
        if self._socket not in ready and self._process.poll() is not None:
            raise EOFError
        return b""

    def _drain(self) -> None:
        try:
            chunk = os.read(self._pipe.fileno(), 1 << 20)
        except BlockingIOError:
            return
        if not chunk and self._pipe in self._selector.get_map():
            self._selector.unregister(self._pipe)
        self._output = (self._output + chunk)[-_KEPT_OUTPUT:]

    def _manner_of_death(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(2)
        self.close()
        status = self._process.returncode
        if status >= 0:
            return f"the worker exited with status {status}"
        known = -status in list(signal.Signals)
        return f"the worker was killed by {signal.Signals(-status).name if known else f'signal {-status}'}"


def _paths(same_interpreter: bool) -> dict[str, object]:
    if same_interpreter:
        return {"search": [*map(str, sys.path), str(Path.cwd())], "packages": {}}
    # Our search path would bring our numpy and onnx along, so the other interpreter gets just our packages.
    specs = [importlib.util.find_spec(name) for name in ("graphcert", "graphcert_backends")]
    folders = {spec.name: str(Path(spec.origin).parent) for spec in specs if spec and spec.origin}
    return {"search": [str(Path.cwd())], "packages": folders}
