"""The user's cache folder, for what takes long to make and can always be made again."""

import contextlib
import hashlib
import os
import platform
import tempfile
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Self

from graphcert.interface.codec import digest
from graphcert.interface.hooks import OWN_PACKAGES

RECORDED_LIBRARIES = ("hypothesis", "numpy", "onnx")  # on which cases depend, so results name their versions
_MOST_BYTES = 2**30
_SUFFIX = ".graphcert-cache"  # so that trimming touches no other file, whatever folder the user has named


@cache
def source_digest() -> str:
    """Digest our own source. A seed's cases may change with any line of it, whatever the version number says."""
    packages = (Path(str(files(name))) for name in OWN_PACKAGES)
    return digest([path.read_text("utf-8") for package in packages for path in sorted(package.rglob("*.py"))])


@cache
def _installation() -> list[str]:
    libraries = map(version, (*RECORDED_LIBRARIES, "ml_dtypes"))
    return [source_digest(), platform.python_version(), platform.machine(), *libraries]


class Cache:
    """A folder of entries, each keyed by plain data and by our own source and libraries.

    An entry that is damaged counts as absent, and one that cannot be written is left out. Entries appear whole, so
    several runs may share the folder. Beyond `most_bytes`, those that have gone unused for longest are deleted.
    """

    def __init__(self, folder: Path, most_bytes: int = _MOST_BYTES) -> None:
        self._folder, self._most_bytes, self._room = folder, most_bytes, 0

    @classmethod
    def of_user(cls) -> Self | None:
        """Return the cache that `GRAPHCERT_CACHE` names, or the usual one, or None if that variable is `off`."""
        if (named := os.environ.get("GRAPHCERT_CACHE", "")).lower() == "off":
            return None
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "graphcert")
        return cls(Path(os.path.expanduser(named or usual)).absolute())  # noqa: PTH111  (which needs no home)

    def get(self, key: object) -> bytes | None:
        path = self._path(key)
        with contextlib.suppress(OSError):
            stored = path.read_bytes()
            if stored[:32] == _checksum(path, content := stored[32:]):
                with contextlib.suppress(OSError):
                    os.utime(path)
                return content
        return None

    def put(self, key: object, content: bytes) -> None:
        path = self._path(key)
        with contextlib.suppress(OSError):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            self._room -= len(content)
            if self._room < 0:
                self._trim(len(content))
            if len(content) <= self._most_bytes // 4:
                with tempfile.NamedTemporaryFile(dir=self._folder, suffix=_SUFFIX, delete=False) as partial:
                    partial.writelines([_checksum(path, content), content])
                Path(partial.name).replace(path)

    def _path(self, key: object) -> Path:
        return self._folder / (digest([_installation(), key]) + _SUFFIX)

    def _trim(self, wanted: int) -> None:
        """Free an eighth of the limit, of which this process then fills a part before it looks again."""
        entries = []
        for path in self._folder.glob(f"*{_SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):
                entries.append(((status := path.stat()).st_mtime, status.st_size, path))
        total = min(wanted, self._most_bytes // 4)
        for _, size, path in sorted(entries, reverse=True):
            if (total := total + size) > self._most_bytes * 7 // 8:
                path.unlink(missing_ok=True)
        self._room = self._most_bytes // 64


def _checksum(path: Path, content: bytes) -> bytes:
    """Digest an entry with its name, so that one under another's name is damaged too."""
    hashed = hashlib.sha256(path.name.encode())
    hashed.update(content)
    return hashed.digest()
