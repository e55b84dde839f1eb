"""Tensors that are kept for later, without taking memory."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import IO

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.mapped import is_mapped
from graphcert.interface.room import require_disk

_MOST_HELD, _LEAST_WRITTEN, _SPARE = 2**26, 2**16, 2**29  # bytes


class TensorStore(Mapping[str, Array]):
    """A mapping of tensors. What is added beyond 64 MiB goes to a temporary file, and is mapped only while in use."""

    def __init__(self, given: Arrays | None = None) -> None:
        self._entries: dict[str, Array | tuple[int, Array]] = dict(given or {})  # or an offset, and an array like it
        self._held = 0

    @cached_property
    def _file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def add(self, tensors: Iterable[tuple[str, Array]]) -> None:
        for name, array in tensors:
            if is_mapped(array):
                self._entries[name] = array
                continue
            if array.nbytes < _LEAST_WRITTEN or array.dtype.hasobject or self._held + array.nbytes <= _MOST_HELD:
                self._entries[name], self._held = array, self._held + array.nbytes
                continue
            offset = self._file.seek(-(-self._file.seek(0, 2) // 64) * 64)
            require_disk(array.nbytes + min(offset, _SPARE), "keeping further tensors")
            self._file.write(array.ravel().view(np.uint8).data)
            self._file.flush()
            self._entries[name] = offset, np.broadcast_to(np.zeros((), array.dtype), array.shape)

    def __getitem__(self, name: str) -> Array:
        if not isinstance(entry := self._entries[name], tuple):
            return entry
        offset, like = entry
        return np.asarray(np.memmap(self._file, like.dtype, "r", offset, like.shape))

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)
