"""Starting a worker, and holding it to its limits on time and memory."""

import contextlib
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from graphcert.interface.errors import SetupError
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.room import usable_memory
from graphcert.isolation import worker
from graphcert.isolation.service import Service
from graphcert.isolation.wire import Wire

_ALLOWED_GROWTH_KIB = 2**20
_PAGE_KIB = os.sysconf("SC_PAGE_SIZE") // 1024


class InProcess:
    """A stand-in for `Supervisor` that keeps the backend in this very process, for a debugger. It has no limits."""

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
    """A channel to a worker process, with its limits.

    The memory limit is on what is resident. Drivers reserve far more address space than they ever use.
    """

    def __init__(self, python: str | None, memory_mib: float | None) -> None:
        self._limit_kib = memory_mib * 1024 if memory_mib else usable_memory() / 1024 / 2
        self._at_start_kib = 0
        watched, self._lifeline = os.pipe()
        self._stage_file = tempfile.TemporaryFile()  # noqa: SIM115  (it lasts as long as the worker)
        self._stage_file.truncate(worker.STAGE.size)

        def launch(channel: int) -> tuple[list[str], dict[str, Any]]:
            # Our search path would bring our numpy and onnx along, so another interpreter gets just our packages.
            search = [*map(str, () if python else sys.path), str(Path.cwd())]
            paths = json.dumps({"search": search, "packages": {name: str(at) for name, at in our_packages().items()}})
            interpreter = str(Path(python).expanduser()) if python else sys.executable
            files = channel, watched, self._stage_file.fileno()
            return [interpreter, "-u", worker.__file__, *map(str, files), paths], {"pass_fds": files}

        try:
            self._wire = Wire(launch)
        except OSError as error:
            os.close(self._lifeline)
            self._stage_file.close()
            raise SetupError(f"cannot run python={python}: {error.strerror}") from error
        finally:
            os.close(watched)

    def exchange(self, request: bytes, seconds: float) -> bytearray:
        """Send a request and return the reply. Raises `Failure` on a crash or timeout, and must then be closed."""
        try:
            reply = self._wire.exchange(request, seconds, self._watch)
            self._at_start_kib = self._at_start_kib or self._wire.memory_kib
            self._require_room(self._wire.peak_kib)  # a quick case frees its memory between two looks
        except Failure as failure:
            raise failure.amended(stage=self._stage()) from None
        return reply

    def take_output(self) -> str:
        """Return the end of what the backend has printed since this was last called."""
        return self._wire.take_output()

    def is_worn_out(self) -> bool:
        """Tell whether the worker has grown enough for a restart, so that no case is blamed for a slow leak."""
        growth = self._wire.memory_kib - self._at_start_kib
        return growth > min(_ALLOWED_GROWTH_KIB, (self._limit_kib - self._at_start_kib) / 2)

    def close(self) -> None:
        if self._wire.is_running:
            worker.kill_descendants(self._wire.pid)
            self._wire.hang_up(2)  # the guard ends by itself, and the worker's time then counts as our children's
        self._wire.close()
        os.close(self._lifeline)
        self._stage_file.close()

    def _stage(self) -> str:
        name: bytes = worker.STAGE.unpack(os.pread(self._stage_file.fileno(), worker.STAGE.size, 0))[0]
        return name.decode()

    def _watch(self) -> str:
        self._require_room(self._resident_kib())
        return self._stage()

    def _require_room(self, used_kib: int) -> None:
        if used_kib > self._limit_kib:
            limit = round(self._limit_kib / 1024)
            raise Failure(Cause.CRASH, f"the worker went over its memory limit of {limit} MiB", memory_limit=limit)

    def _resident_kib(self) -> int:
        if not worker.has_proc():
            return _resident_by_ps(self._wire.pid)
        total = 0
        for pid in (self._wire.pid, *worker.descendants(self._wire.pid)):
            with contextlib.suppress(OSError):
                total += int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * _PAGE_KIB
        return total


def _resident_by_ps(root: int) -> int:
    """Ask `ps` for the resident memory of a process and its descendants, in KiB."""
    table = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,rss="], capture_output=True, text=True, check=False).stdout
    rows = [tuple(map(int, line.split())) for line in table.splitlines()]
    family = {root}
    while children := {pid for pid, parent, _ in rows if parent in family} - family:
        family |= children
    return sum(kib for pid, _, kib in rows if pid in family)


def our_packages() -> dict[str, Path]:
    specs = [importlib.util.find_spec(name) for name in ("graphcert", "graphcert_backends")]
    return {spec.name: Path(spec.origin).parent for spec in specs if spec and spec.origin}
