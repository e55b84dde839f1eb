"""How much memory this process can have, so that work which would not fit is refused before it starts."""

import os
import resource
from pathlib import Path

from graphcert.interface.errors import SetupError

_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")
_ALWAYS_THERE = 2**28


def require_room(count: float, what: str) -> None:
    """Raises `SetupError` unless there are this many bytes for it."""
    if count > _ALWAYS_THERE and count > (room := _room()):
        raise SetupError(f"{what} would take about {count / 1e9:.1f} GB, and there is room for {room / 1e9:.1f} GB")


def _room() -> float:
    """Half of the least limit, since the backend and our own data need theirs."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    if _CGROUP_LIMIT.is_file() and (text := _CGROUP_LIMIT.read_text().strip()).isdecimal():
        limits.append(int(text))
    return min(limit for limit in limits if limit != resource.RLIM_INFINITY) / 2
