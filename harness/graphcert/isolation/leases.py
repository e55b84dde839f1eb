"""Leases on a host's devices. Each is a lock on a file, which the system frees when its holder dies."""

import contextlib
import fcntl
import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

from graphcert.interface.errors import Unavailable

# Not under TMPDIR, which differs between users and jobs that must still see each other's leases.
_DEFAULT_FOLDER = "/tmp/graphcert-leases"
_POLL_SECONDS = 0.01


class Lease:
    """A claim on some of the `devices`, which other runs on this host respect.

    A lock file is not empty while its device is in use, or was left so. Backends that are compared take turns,
    so each may use a device that its `partner` holds.
    """

    def __init__(self, devices: Sequence[str], seconds: float) -> None:
        self._devices, self._seconds = devices, seconds
        self._folder = Path(os.environ.get("GRAPHCERT_LEASES") or _DEFAULT_FOLDER)
        self._held: dict[str, int] = {}
        self.partner: Lease | None = None

    @property
    def names(self) -> list[str]:
        return list(self._held)

    def extend(self, count: int) -> list[str]:
        """Wait until `count` devices are held. Returns those whose last holder did not give them back."""
        deadline, queue, taken = time.monotonic() + self._seconds, None, dict[str, int]()
        # A copy of a descriptor keeps its lock for as long as either is open.
        shared = self.partner._held if self.partner else {}
        lent = [name for name in self._devices if name in shared and name not in self._held][: count - len(self._held)]
        self._held |= {name: os.dup(shared[name]) for name in lent}
        try:
            while len(self._held) < count:
                # Whoever waits holds the queue, so that a run which gives a device back cannot take it again first.
                queue = self._lock(f"queue for {sorted(self._devices)}") if queue is None else queue
                for name in self._devices if queue is not None else ():
                    is_wanted = len(self._held) + len(taken) < count and name not in self._held | taken
                    if is_wanted and (descriptor := self._lock(name)) is not None:
                        taken[name] = descriptor
                if len(self._held) + len(taken) >= count:
                    break
                if time.monotonic() > deadline:
                    wanted = f"{count} of {', '.join(self._devices)}"
                    raise Unavailable(f"others have held the devices for {self._seconds:g} s, and we need {wanted}")
                time.sleep(_POLL_SECONDS)
            abandoned = [name for name, descriptor in taken.items() if os.fstat(descriptor).st_size]
            for descriptor in taken.values():
                os.pwrite(descriptor, f"{os.getpid():<10}\n".encode(), 0)
            self._held, taken = self._held | taken, {}
            return abandoned
        except OSError as error:
            hint = "set GRAPHCERT_LEASES to a folder that all users of this host can write"
            raise Unavailable(f"cannot keep leases in {self._folder}: {error.strerror}; {hint}") from error
        finally:
            for descriptor in (*taken.values(), *([] if queue is None else [queue])):
                os.close(descriptor)

    def end(self, clean: bool) -> None:
        """Give the devices back. Unless they are `clean`, their next holder resets them."""
        while self._held:
            descriptor = self._held.popitem()[1]
            if clean:
                os.ftruncate(descriptor, 0)
            os.close(descriptor)

    def _lock(self, name: str) -> int | None:
        with contextlib.suppress(FileExistsError):
            self._folder.mkdir(parents=True)
            self._folder.chmod(0o1777)
        path = self._folder / f"{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:24]}.lock"
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
            os.fchmod(descriptor, 0o666)
        except FileExistsError:
            descriptor = os.open(path, os.O_RDWR | os.O_NOFOLLOW)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        return descriptor
