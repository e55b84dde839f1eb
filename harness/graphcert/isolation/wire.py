"""A child process that answers requests over a socket: held to a deadline, and ended with all that it started."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from typing import Any

from graphcert.interface.failure import KEPT_OUTPUT, Cause, Failure
from graphcert.isolation.worker import HEADER

_POLL_SECONDS = 0.1


class Wire:
    """A child process, and the socket on which it answers.

    `launch` gets the child's end of the socket, and returns the command and the options for `Popen`.
    """

    def __init__(self, launch: Callable[[int], tuple[Sequence[str], dict[str, Any]]]) -> None:
        self._socket, theirs = socket.socketpair()
        self._pipe, output = os.pipe()
        try:
            command, options = launch(theirs.fileno())
            streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            self._process = subprocess.Popen(command, start_new_session=True, **(streams | options))
        except OSError:
            self._socket.close()
            os.close(self._pipe)
            raise
        finally:
            theirs.close()
            os.close(output)
        os.set_blocking(self._pipe, False)
        self._socket.setblocking(False)
        self._poll = select.poll()
        self._poll.register(self._pipe, select.POLLIN)
        self._output, self._is_closed = b"", False
        self.pid = self._process.pid
        self.memory_kib = self.peak_kib = 0  # as of the last reply

    @property
    def is_running(self) -> bool:
        return self._process.returncode is None

    def exchange(self, request: bytes, seconds: float, watch: Callable[[], str] = str, after: bytes = b"") -> bytearray:
        """Send a request and return the reply, which follows `after`. Raises `Failure` on death or silence.

        `watch` is called while waiting, and names the child's stage. Each stage gets the time anew.
        """
        started = watched = time.monotonic()
        stage = ""
        unsent, reply = memoryview(HEADER.pack(len(request), 0, 0) + request), bytearray()
        while after or len(reply) < HEADER.size or len(reply) < HEADER.size + HEADER.unpack_from(reply)[0]:
            now = time.monotonic()
            if now > started + seconds:
                raise Failure(Cause.TIMEOUT, f"no answer within {seconds:g} s")
            if now > watched + _POLL_SECONDS:
                watched = now
                if (current := watch()) != stage:
                    stage, started = current, now
            try:
                unsent = self._send(unsent)
                reply += self._receive()
            except (EOFError, ConnectionError):
                raise self._death() from None
            if after and after in reply:
                reply, after = reply.partition(after)[2], b""
        _, self.memory_kib, self.peak_kib = HEADER.unpack_from(reply)
        del reply[: HEADER.size]
        return reply

    def take_output(self) -> str:
        """Return the end of what the child has printed since this was last called."""
        if not self._is_closed:
            self._drain()
        output, self._output = self._output, b""
        return output.decode(errors="replace")

    def hang_up(self, seconds: float) -> None:
        """Give the child time to end by itself."""
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            self._socket.shutdown(socket.SHUT_WR)
            self._process.wait(seconds)

    def close(self) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()
        self._drain()
        self._socket.close()
        os.close(self._pipe)

    def _send(self, unsent: memoryview) -> memoryview:
        if unsent:
            with contextlib.suppress(BlockingIOError):
                unsent = unsent[self._socket.send(unsent) :]
            self._poll.register(self._socket, select.POLLIN | (select.POLLOUT if unsent else 0))
        return unsent

    def _receive(self) -> bytes:
        ready = dict(self._poll.poll(1000 * _POLL_SECONDS))
        events = ready.get(self._socket.fileno(), 0)
        if self._pipe in ready:
            self._drain()
        if events & ~select.POLLOUT:
            if received := self._socket.recv(1 << 18):
                return received
            raise EOFError
        # A child of the backend can keep the socket open after the worker has died.
        if not events and self._process.poll() is not None:
            raise EOFError
        return b""

    def _drain(self) -> None:
        try:
            chunk = os.read(self._pipe, 1 << 16)
        except BlockingIOError:
            return
        if not chunk:
            with contextlib.suppress(KeyError):
                self._poll.unregister(self._pipe)
        self._output = (self._output + chunk)[-KEPT_OUTPUT:]

    def _death(self) -> Failure:
        self.hang_up(2)
        self.close()
        status = self._process.returncode
        if status >= 0:
            return Failure(Cause.CRASH, f"the worker exited with status {status}")
        name = signal.Signals(-status).name if -status in list(signal.Signals) else f"signal {-status}"
        return Failure(Cause.CRASH, f"the worker was killed by {name}", signal=name)
