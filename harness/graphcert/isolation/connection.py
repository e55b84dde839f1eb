"""Calls into a backend, with its errors sorted by meaning and its worker restarted when needed."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from graphcert.interface.codec import pack, unpack
from graphcert.interface.description import Description
from graphcert.interface.errors import Cause, Failure, SessionError, SetupError, Unsupported
from graphcert.interface.hooks import Registration
from graphcert.interface.spec import Spec
from graphcert.isolation.supervisor import Channel, InProcess, Supervisor

_LEAST_START_SECONDS = 60  # importing a compiler can take far longer than any call
_MOST_DUMPED_BYTES = 32 << 20


class Connection:
    """`generation` counts the workers so far: what an earlier one compiled or opened is gone."""

    def __init__(self, spec: Spec, registration: Registration) -> None:
        self._spec, self._registration = spec, registration
        self._channel: Channel | None = None
        self._dumps = Path(tempfile.mkdtemp(prefix="graphcert-"))
        self.generation = 0
        try:
            greeting = self._start()
        except BaseException:
            self.close()
            raise
        self.description: Description = greeting["description"]
        self.levels: list[str] = greeting["levels"]

    def call(self, stage: str, *request: Any) -> Any:
        """Raises `Unsupported` or `SessionError` where the backend does, and `Failure` for anything else."""
        if self._channel is None:
            self._start()
        try:
            reply = self._exchange(request, self._spec.timeout)
        except Failure as failure:
            raise Failure(failure.cause, f"in {stage}, {failure.summary}", stage=stage, **failure.details) from None
        error, message = reply.get("error"), reply.get("message", "")
        if error is None:
            return reply["value"]
        if error == "Unsupported":
            raise Unsupported(message, stage)
        if error == "SessionError":
            raise SessionError(message)
        if error == "Failure":
            raise Failure(Cause(reply["cause"]), message, stage=stage)
        raise Failure(Cause.REFUSED, f"{stage} raised {message}", stage=stage, traceback=reply.get("traceback", ""))

    def attach_traces(self, failure: Failure) -> None:
        """Add what the backend has printed and dumped during this case."""
        if self._channel and (output := self._channel.take_output()):
            failure.details.setdefault("output", output)
        room = _MOST_DUMPED_BYTES
        for path in sorted(self._dumps.rglob("*")):
            if path.is_file() and not path.is_symlink() and path.stat().st_size <= room:
                room -= path.stat().st_size
                failure.dumps[path.relative_to(self._dumps).as_posix()] = path.read_bytes()

    def tidy(self) -> None:
        """Between cases: forget the last one's traces, and replace a worker whose memory has grown."""
        for path in self._dumps.iterdir():
            shutil.rmtree(path, ignore_errors=True) if path.is_dir() and not path.is_symlink() else path.unlink()
        if self._channel:
            self._channel.take_output()
            if self._channel.is_worn_out():
                self.stop()

    def stop(self) -> None:
        """End the worker. The next call starts another."""
        if self._channel:
            self._channel.close()
            self._channel = None
            self.generation += 1

    def close(self) -> None:
        self.stop()
        shutil.rmtree(self._dumps, ignore_errors=True)

    def _exchange(self, request: tuple[Any, ...], seconds: float) -> dict[str, Any]:
        assert self._channel is not None
        message = pack(request)
        try:
            reply: dict[str, Any] = unpack(self._channel.exchange(message, seconds))
        except BaseException as error:  # after Ctrl-C too, as the reply would be taken for the next one
            if isinstance(error, Failure):
                error.details["output"] = self._channel.take_output()
            self.stop()
            raise
        return reply

    def _start(self) -> dict[str, Any]:
        spec, registration = self._spec, self._registration
        try:
            self._channel = Supervisor(spec.python) if spec.isolate else InProcess()
            request = ("start", registration.factory, spec.options, registration.install, str(self._dumps))
            reply = self._exchange(request, max(spec.timeout, _LEAST_START_SECONDS))
        except Failure as failure:
            last_words = failure.details["output"].strip().splitlines()[-1:]
            reply = {"error": failure.cause, "message": ": ".join([f"while starting, {failure.summary}", *last_words])}
        except SetupError as error:
            reply = {"error": "SetupError", "message": str(error)}
        if "error" in reply:
            self.stop()
            raise SetupError(f"backend {spec.name!r}: {reply['message']}")
        greeting: dict[str, Any] = reply["value"]
        return greeting
