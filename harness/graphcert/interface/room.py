"""How much memory this process can have, so that work which would not fit is refused before it starts."""

import os
import re
import resource
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from graphcert.interface.errors import SetupError

_PROCESS = Path("/proc/self")
_ALWAYS_THERE = 2**28


def require_room(count: float, what: str) -> None:
    """Raise `SetupError` unless there is room for `count` bytes. `what` names the work in the message."""
    if count > _ALWAYS_THERE and count > (room := _room()):
        raise SetupError(f"{what} would take about {count / 1e9:.1f} GB, and there is room for {room / 1e9:.1f} GB")


def require_disk(count: float, what: str) -> None:
    """Raise `SetupError` unless the folder for temporary files has room for `count` bytes."""
    if count > _ALWAYS_THERE and count > (free := shutil.disk_usage(tempfile.gettempdir()).free):
        need = f"{what} would take about {count / 1e9:.1f} GB of temporary files"
        raise SetupError(f"{need}, and there is room for {free / 1e9:.1f} GB; set TMPDIR to a larger disk")


def usable_memory() -> int:
    """Return the machine's memory in bytes, or the lowest limit of a control group around this process if less."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for group in _control_groups():
        for name in ("memory.max", "memory.limit_in_bytes"):
            limits += map(int, re.findall(r"^\d+$", _text(group / name), re.MULTILINE))
        # Version 1 also tells the limit of the groups above a container's mount.
        limits += map(int, re.findall(r"hierarchical_memory_limit (\d+)", _text(group / "memory.stat")))
    return min(limits)


def _room() -> float:
    """Return the bytes that work may take: half the lowest limit, since the backend and our own data need theirs."""
    limits = [usable_memory(), *(resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))]
    return min(limit for limit in limits if limit != resource.RLIM_INFINITY) / 2


def _control_groups() -> Iterator[Path]:
    """Yield the folder of this process's memory cgroup and of each one above it, in versions 1 and 2."""
    groups, mounts = _text(_PROCESS / "cgroup"), _text(_PROCESS / "mountinfo")
    for controller, system in ((r"[^:]*\bmemory\b[^:]*", r"cgroup \S+ \S*\bmemory\b"), ("", "cgroup2 ")):
        for own in map(Path, re.findall(rf"^\d+:{controller}:(.*)", groups, re.MULTILINE)):
            for root, mount in re.findall(rf"^\S+ \S+ \S+ (\S+) (\S+) .* - {system}", mounts, re.MULTILINE):
                inner = own.relative_to(root) if own.is_relative_to(root) else Path()
                yield from (Path(mount, each) for each in (inner, *inner.parents))


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:  # which files exist depends on the system, the version and the group
        return ""
