"""Calls into a backend on this host, with its errors sorted by meaning and its worker restarted when needed."""

import contextlib
import shutil
import tempfile
from pathlib import Path
from typing import Any, Protocol

from graphcert.interface.codec import pack, unpack
from graphcert.interface.description import Description
from graphcert.interface.errors import SetupError, Unavailable, Unsupported
from graphcert.interface.failure import Failure
from graphcert.interface.hooks import Registration
from graphcert.interface.spec import Spec
from graphcert.isolation.leases import Lease
from graphcert.isolation.replies import value_of
from graphcert.isolation.supervisor import InProcess, Supervisor

LEAST_START_SECONDS = 60  # importing a compiler, or resetting a device, can take far longer than any call
_MOST_DUMPED_BYTES = 32 << 20


class Link(Protocol):
    """The way to a backend's worker, here or on another host.

    `generation` counts the workers so far: what an earlier one compiled or opened is gone.
    """

    description: Description
    capabilities: list[str]
    passes: list[str]
    build: str  # names the compiler's build, if its saved models may be kept between runs
    generation: int

    def call(self, stage: str, *request: Any) -> Any:
        """Call the backend. Raises `Unsupported` or `SessionError` where it does, and `Failure` for anything else."""

    def lease(self, count: int) -> None:
        """Hold this many of the backend's devices, or more; or with 0, give them all back."""

    def traces(self) -> tuple[str, dict[str, bytes]]:
        """Return what the backend has printed and dumped during this case."""

    def tidy(self) -> None:
        """Tidy up between cases: forget the last one's traces, and replace a worker whose memory has grown."""

    def renew(self) -> None:
        """End the worker, so that the next call starts a new one."""

    def close(self) -> None: ...


class Connection:
    """A link to a worker on this host, which it restarts when needed."""

    def __init__(self, spec: Spec, registration: Registration) -> None:
        self._spec, self._registration = spec, registration
        self._channel: Supervisor | InProcess | None = None
        self._folder = Path(tempfile.mkdtemp(prefix="graphcert-"))
        self._dumps, self._bulk = self._folder / "dumps", self._folder / "message"
        self._dumps.mkdir()
        self._lease = Lease((), 0)
        self._announced: list[str] = []  # the devices that this worker was told to use
        self.generation = 0
        try:
            greeting = self._start()
        except BaseException:
            self.close()
            raise
        self.description: Description = greeting["description"]
        self.capabilities: list[str] = greeting["capabilities"]
        self.passes: list[str] = greeting["passes"]
        self.build: str = greeting["build"]
        self._lease = Lease(self.description.devices, spec.lease_wait)

    def share_devices(self, other: "Connection") -> None:
        self._lease.partner, other._lease.partner = other._lease, self._lease

    @property
    def holds_devices(self) -> bool:
        return bool(self._lease.names)

    def call(self, stage: str, *request: Any) -> Any:
        self._announce()
        try:
            reply = self._exchange(request, self._spec.timeout)
        except Failure as failure:
            if self._lease.names or not self.description.devices:
                self._reset(self._lease.names)
            stage = failure.details.get("stage") or stage
            raise failure.amended(summary=f"in {stage}, {failure.summary}", stage=stage) from None
        return value_of(reply, stage)

    def lease(self, count: int) -> None:
        listed = len(self.description.devices)
        if listed and count > listed:
            raise Unsupported(f"the program needs {count} devices, and the backend lists {listed}")
        if listed and count > len(self._lease.names) and (abandoned := self._lease.extend(count)):
            self._reset(abandoned)
        if not count:
            if self._announced:
                self._manage("use", [])
                self._announced = []
            self._lease.end(clean=True)

    def traces(self) -> tuple[str, dict[str, bytes]]:
        room, dumps = _MOST_DUMPED_BYTES, {}
        for path in sorted(self._dumps.rglob("*")):
            if path.is_file() and not path.is_symlink() and path.stat().st_size <= room:
                room -= path.stat().st_size
                dumps[path.relative_to(self._dumps).as_posix()] = path.read_bytes()
        return self._channel.take_output() if self._channel else "", dumps

    def tidy(self) -> None:
        for path in self._dumps.iterdir():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink()
        if self._channel:
            self._channel.take_output()
            if self._channel.is_worn_out():
                self._stop()

    def renew(self) -> None:
        self._stop()

    def close(self) -> None:
        self._stop()
        self._lease.end(clean=False)
        shutil.rmtree(self._folder, ignore_errors=True)

    def _announce(self) -> None:
        self._restart()
        if "use" in self.capabilities and self._announced != self._lease.names:
            self._manage("use", self._lease.names)
            self._announced = self._lease.names

    def _reset(self, devices: list[str]) -> None:
        if "reset" in self.capabilities:
            self._restart()
            self._manage("reset", devices)

    def _manage(self, method: str, devices: list[str]) -> None:
        """Take, give back or reset devices. An error is `Unavailable`: it blames the set-up, and not a case."""
        try:
            value_of(self._exchange((method, devices), max(self._spec.timeout, LEAST_START_SECONDS)), method)
        except Exception as error:
            self._stop()
            self._lease.end(clean=False)
            raise Unavailable(f"backend {self._spec.name!r}: `{method}` failed on {devices}: {error}") from error

    def _exchange(self, request: tuple[Any, ...], seconds: float) -> dict[str, Any]:
        assert self._channel is not None
        message = pack(request, self._bulk)
        try:
            reply: dict[str, Any] = unpack(self._channel.exchange(message, seconds), self._bulk)
        except Failure as failure:
            output = self._channel.take_output()
            self._stop()
            raise failure.amended(output=output) from None
        except BaseException:  # after Ctrl-C too, as the reply would be taken for the next one
            self._stop()
            self._lease.end(clean=False)
            raise
        return reply

    def _stop(self) -> None:
        if self._channel:
            channel, self._channel, self._announced = self._channel, None, []
            self.generation += 1
            channel.close()

    def _restart(self) -> None:
        if self._channel is None:
            with contextlib.suppress(SetupError):  # a driver may need a moment after its process was killed
                self._start()
        if self._channel is None:
            try:
                self._start()
            except SetupError as error:
                self._lease.end(clean=False)
                raise Unavailable(str(error)) from error

    def _start(self) -> dict[str, Any]:
        spec, registration = self._spec, self._registration
        try:
            self._channel = Supervisor(spec.python, spec.memory_limit) if spec.isolate else InProcess()
            request = (
                "start",
                registration.factory,
                spec.options,
                registration.install,
                str(self._dumps),
                str(self._bulk),
            )
            reply = self._exchange(request, max(spec.timeout, LEAST_START_SECONDS))
        except Failure as failure:
            last_words = failure.details["output"].strip().splitlines()[-1:]
            reply = {"error": failure.cause, "message": ": ".join([f"while starting, {failure.summary}", *last_words])}
        except SetupError as error:
            reply = {"error": "SetupError", "message": str(error)}
        if "error" in reply:
            self._stop()
            raise SetupError(f"backend {spec.name!r}: {reply['message']}")
        greeting: dict[str, Any] = reply["value"]
        return greeting
