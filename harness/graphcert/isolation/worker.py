"""The worker process: `python worker.py CHANNEL LIFELINE STAGE PATHS`, where the first three are file descriptors.

It is run by path, and loads our packages by path, so another interpreter needs only numpy, onnx, pluggy and ml_dtypes.
"""

import contextlib
import ctypes
import faulthandler
import functools
import importlib.util
import json
import mmap
import os
import resource
import signal
import socket
import struct
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

# The size of a message, and in a reply the KiB that the worker holds and the most that it has held.
HEADER = struct.Struct("!QQQ")
# In memory that the supervisor shares, since a message for each stage would cost more than a small compile.
STAGE = struct.Struct("16p")
_SET_CHILD_SUBREAPER = 36


def descendants(pid: int) -> Iterator[int]:
    """Yield the ids of a process's descendants. They can be seen only on Linux; elsewhere this yields nothing."""
    with contextlib.suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                yield child
                yield from descendants(child)


def kill_descendants(pid: int) -> None:
    for each in list(descendants(pid)):
        with contextlib.suppress(OSError):
            os.kill(each, signal.SIGKILL)


def _fork_under_guard(lifeline: int, channel: int) -> None:
    """Fork the worker, and stay behind as its guard. Only the child returns.

    The parent ends as the child does, or when the supervisor is gone, and leaves no process behind.
    """
    if sys.platform == "linux":  # so that a daemon, which leaves its parent and our group, still comes to us
        ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if (worker := os.fork()) == 0:
        os.close(lifeline)
        return
    os.close(channel)

    def watch_supervisor() -> None:
        os.read(lifeline, 1)
        kill_descendants(os.getpid())
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch_supervisor, daemon=True).start()
    while (ended := os.wait())[0] != worker:
        pass
    kill_descendants(os.getpid())
    status = os.waitstatus_to_exitcode(ended[1])
    if status < 0:
        with contextlib.suppress(OSError):  # SIGKILL has no handler to take away
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    os._exit(status)


def _load_packages(packages: dict[str, str]) -> None:
    for name, folder in packages.items():
        spec = importlib.util.spec_from_file_location(name, Path(folder, "__init__.py"))
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


@functools.cache
def has_proc() -> bool:
    return Path("/proc/self/statm").exists()


@functools.cache
def _statm() -> int:
    return os.open("/proc/self/statm", os.O_RDONLY)


def _resident_kib() -> int:
    if not has_proc():
        return peak_kib()
    return int(os.pread(_statm(), 128, 0).split()[1]) * resource.getpagesize() // 1024


def peak_kib() -> int:
    """Return this process's peak resident memory in KiB.

    Linux starts this at the size of the process that launched us, but the guard's fork starts it anew.
    """
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // 1024 if sys.platform == "darwin" else peak


def main() -> None:
    (channel, lifeline, stage_file), paths = map(int, sys.argv[1:4]), json.loads(sys.argv[4])
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _fork_under_guard(lifeline, channel)
    os.set_inheritable(channel, False)
    faulthandler.enable()
    del sys.path[0]  # this folder, whose modules would hide others of the same name
    sys.path += [entry for entry in paths["search"] if entry not in sys.path]
    _load_packages(paths["packages"])
    from graphcert.isolation.service import Service

    shared = mmap.mmap(stage_file, STAGE.size)
    service = Service(lambda stage: STAGE.pack_into(shared, 0, stage.encode()))
    with socket.socket(fileno=channel) as connection, connection.makefile("rb") as requests:
        while header := requests.read(HEADER.size):
            reply = service.answer(requests.read(HEADER.unpack(header)[0]))
            connection.sendall(HEADER.pack(len(reply), _resident_kib(), peak_kib()) + reply)


if __name__ == "__main__":
    main()
