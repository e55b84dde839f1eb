"""The worker process: `python worker.py CHANNEL LIFELINE PATHS`, where the first two are file descriptors.

It is run by path, and loads our packages by path, so another interpreter needs only numpy, onnx, pluggy and ml_dtypes.
"""

import faulthandler
import functools
import importlib.util
import json
import os
import resource
import signal
import socket
import struct
import sys
from pathlib import Path

# The size of a message, and in a reply the worker's memory in KiB.
HEADER = struct.Struct("!QQ")


def _guard(lifeline: int, channel: int) -> None:
    """Fork a process that ends the whole group when the supervisor is gone, even if the backend is stuck."""
    if os.fork() == 0:
        for descriptor in (channel, 1, 2):
            os.close(descriptor)
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)
    os.close(lifeline)


def _load_packages(packages: dict[str, str]) -> None:
    for name, folder in packages.items():
        spec = importlib.util.spec_from_file_location(name, Path(folder, "__init__.py"))
        assert spec is not None
        assert spec.loader is not None
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


@functools.cache
def _statm() -> int:
    return os.open("/proc/self/statm", os.O_RDONLY)


def _memory_kib() -> int:
    """Linux starts `ru_maxrss` at the size of the process that launched us, so there we take what is resident."""
    if sys.platform == "linux":
        return int(os.pread(_statm(), 128, 0).split()[1]) * resource.getpagesize() // 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // 1024 if sys.platform == "darwin" else peak


def main() -> None:
    channel, lifeline, paths = int(sys.argv[1]), int(sys.argv[2]), json.loads(sys.argv[3])
    _guard(lifeline, channel)
    os.set_inheritable(channel, False)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.enable()
    del sys.path[0]  # this folder, whose modules would hide others of the same name
    sys.path += [entry for entry in paths["search"] if entry not in sys.path]
    _load_packages(paths["packages"])
    from graphcert.isolation.service import Service

    service = Service()
    with socket.socket(fileno=channel) as connection, connection.makefile("rb") as requests:
        while header := requests.read(HEADER.size):
            reply = service.answer(requests.read(HEADER.unpack(header)[0]))
            connection.sendall(HEADER.pack(len(reply), _memory_kib()) + reply)


if __name__ == "__main__":
    main()
