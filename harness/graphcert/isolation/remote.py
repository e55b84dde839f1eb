"""A backend on another host, reached with the user's own ssh. Our code goes along, so the two sides always match."""

import base64
import io
import json
import shlex
import time
import zipfile
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import graphcert
from graphcert.interface.codec import pack, unpack
from graphcert.interface.description import Description
from graphcert.interface.errors import ConnectionLost, SetupError, Unavailable
from graphcert.interface.failure import Failure
from graphcert.interface.hooks import Registration
from graphcert.interface.spec import Spec
from graphcert.isolation import bootstrap
from graphcert.isolation.connection import LEAST_START_SECONDS
from graphcert.isolation.replies import value_of
from graphcert.isolation.supervisor import our_packages
from graphcert.isolation.wire import Wire
from graphcert.isolation.worker import HEADER

# Nobody is there to answer a prompt, so an unknown host key or a password fails at once.
_SSH_OPTIONS = ("-T", "-oBatchMode=yes", "-oConnectTimeout=15", "-oServerAliveInterval=10")
_BOOTSTRAP = f'import sys,struct;r=sys.stdin.buffer.read;exec(r(struct.unpack("{HEADER.format}",r({HEADER.size}))[0]))'
_PAUSES = (0, 1, 2, 4, 8)  # in seconds, before each attempt to connect again


def ssh_options(configuration: str | None) -> list[str]:
    return [*_SSH_OPTIONS, *(["-F", str(Path(configuration).expanduser())] if configuration else [])]


def far_python(path: str | None) -> str:
    """Quote the path of a Python for the far side's shell, which is left to expand a leading `~/`."""
    path = path or "python3"
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)


class RemoteConnection:
    """A link to a worker on another host, through ssh and a relay."""

    def __init__(self, spec: Spec, registration: Registration) -> None:
        self._spec, self._registration = spec, registration
        self._wire: Wire | None = None
        self._earlier_workers = self.generation = 0
        self.note = ""
        greeting = self._connect()
        self.description: Description = greeting["description"]
        self.capabilities: list[str] = greeting["capabilities"]
        self.passes: list[str] = greeting["passes"]
        self.build: str = greeting["build"]

    def call(self, stage: str, *request: Any) -> Any:
        self._reconnect()
        return value_of(self._ask("call", stage, *request), stage)

    def lease(self, count: int) -> None:
        if self.description.devices and (count or self._wire):
            self._reconnect()
            value_of(self._ask("lease", count), "lease")

    def traces(self) -> tuple[str, dict[str, bytes]]:
        output, dumps = self._ask("traces").get("value", ("", {})) if self._wire else ("", {})
        return output, dumps

    def tidy(self) -> None:
        if self._wire:
            self._ask("tidy")

    def renew(self) -> None:
        if self._wire:
            self._ask("renew")

    def close(self) -> None:
        if self._wire:
            wire, self._wire = self._wire, None
            self._earlier_workers = self.generation = self.generation + 1
            wire.hang_up(3)
            wire.close()

    def _ask(self, *request: Any) -> dict[str, Any]:
        # The far side keeps the real deadlines. This one is for a far side that has stopped altogether.
        seconds = 5 * max(self._spec.timeout, LEAST_START_SECONDS) + self._spec.lease_wait
        reply: dict[str, Any] = unpack(self._exchange(pack(request), seconds))
        self.generation = self._earlier_workers + reply["generation"]
        return reply

    def _exchange(self, request: bytes, seconds: float, after: bytes = b"") -> bytearray:
        assert self._wire is not None
        try:
            return self._wire.exchange(request, seconds, after=after)
        except Failure:
            said = " ".join(self._wire.take_output().strip().splitlines()[-3:])
            self.close()
            raise ConnectionLost(f"ssh to {self._spec.ssh} failed: {said or 'the connection was lost'}") from None
        except BaseException:  # after Ctrl-C, the reply would be taken for the next one
            self.close()
            raise

    def _reconnect(self) -> None:
        trouble = ""
        for pause in _PAUSES if self._wire is None else ():
            time.sleep(pause)
            try:
                if self._connect()["description"] == self.description:
                    return
                self.close()
                raise Unavailable(f"the backend on {self._spec.ssh} has changed since the run began")
            except Unavailable:
                raise
            except SetupError as error:
                trouble = str(error)
        if trouble:
            raise Unavailable(f"the connection was lost, and {len(_PAUSES)} attempts did not restore it: {trouble}")

    def _connect(self) -> dict[str, Any]:
        spec = self._spec
        try:
            self._wire = Wire(self._launch)
            far = json.loads(self._exchange(self._first_request, LEAST_START_SECONDS, bootstrap.MARK))
            if far["problems"]:
                problems = "; ".join(far["problems"])
                raise SetupError(f"{far['python']} on {spec.ssh} does not fit: {problems}. Choose another with python=")
            self.note = far["note"] and f"{far['python']} on {spec.ssh}: {far['note']}"
            options = {key: _there(far, text) if key == "factory" else text for key, text in spec.options.items()}
            registration = replace(self._registration, factory=_there(far, self._registration.factory))
            far_spec = replace(spec, options=options, python=None, profile=None)  # a profile is read on this side
            reply = self._ask("start", asdict(far_spec), asdict(registration))
            if "error" in reply:
                raise SetupError(f"on {spec.ssh}, {reply['message']}")
        except OSError as error:
            raise SetupError(f"cannot run ssh: {error.strerror}") from error
        except SetupError as error:
            self.close()
            raise SetupError(str(error)) from None
        greeting: dict[str, Any] = reply["value"]
        return greeting

    def _launch(self, channel: int) -> tuple[list[str], dict[str, Any]]:
        spec = self._spec
        launcher = f"{far_python(spec.python)} -c {shlex.quote(_BOOTSTRAP)}"
        command = ["ssh", *ssh_options(spec.ssh_config), "--", str(spec.ssh), launcher]
        return command, {"stdin": channel, "stdout": channel}

    @cached_property
    def _first_request(self) -> bytes:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
            for name, folder in our_packages().items():
                for path in (*folder.rglob("*.py"), *folder.rglob("profiles/*.toml")):
                    archive.write(path, f"{name}/{path.relative_to(folder)}")
            factories = self._registration.factory, self._spec.options.get("factory", "")
            for adapter in set(filter(None, map(_local_file, factories))):
                archive.write(adapter, f"adapter/{adapter.name}")
        call = f"start_relay({graphcert.__version__!r}, {base64.b64encode(content.getvalue()).decode()!r})"
        return Path(bootstrap.__file__).read_bytes() + call.encode()


def _local_file(factory: str) -> Path | None:
    path = Path(factory.rpartition(":")[0]).expanduser()
    return path if path.suffix == ".py" and path.is_file() else None


def _there(far: dict[str, Any], factory: str) -> str:
    """Name a factory for the far side. An adapter's file that exists here is sent along; others are sought there."""
    path = _local_file(factory)
    return f"{far['folder']}/adapter/{path.name}:{factory.rpartition(':')[2]}" if path else factory
