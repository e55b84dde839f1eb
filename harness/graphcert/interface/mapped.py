"""Arrays that lie in files, so that this process holds only the pages that it has touched a moment ago."""

import math
import mmap
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

_SWEEP_SECONDS = 0.05
_PART = 2**18  # elements

_mappings: list[weakref.ref[mmap.mmap]] = []
_lock = threading.Lock()


def _sweep() -> None:
    """Give touched pages back until no mapping is left. The system would keep them for as long as memory lasts."""
    while True:
        time.sleep(_SWEEP_SECONDS)
        with _lock:
            _mappings[:] = [each for each in _mappings if _is_swept(each())]
            if not _mappings:
                return


def _is_swept(mapping: mmap.mmap | None) -> bool:
    if mapping is not None:
        mapping.madvise(mmap.MADV_DONTNEED)  # which loses nothing, since the mapping is shared with its file
    return mapping is not None


def mapped(file: IO[bytes]) -> NDArray[np.uint8]:
    """Map a file that is not empty, for writing too if it was opened so. It may then be closed, and removed."""
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_WRITE if file.writable() else mmap.ACCESS_READ)
    with _lock:
        if not _mappings:
            threading.Thread(target=_sweep, daemon=True).start()
        _mappings.append(weakref.ref(mapping))
    return np.frombuffer(mapping, np.uint8)


def in_a_file(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Make an array of zeros in a temporary file, which lasts as long as the array."""
    with tempfile.TemporaryFile() as file:
        file.truncate(math.prod(shape) * dtype.itemsize)
        return mapped(file).view(dtype).reshape(shape)


def is_mapped(array: NDArray[Any]) -> bool:
    base: Any = array
    while isinstance(base, np.ndarray):
        base = base.base
    return isinstance(base, memoryview) and isinstance(base.obj, mmap.mmap)


def in_parts(*arrays: NDArray[Any]) -> Iterator[tuple[NDArray[Any], ...]]:
    """Yield the same flat part of each of these arrays of one shape, in parts that are small enough to work on."""
    if not arrays[0].size:
        return
    if arrays[0].size > _PART and not all(x.flags.c_contiguous for x in arrays) and arrays[0][0].size >= _PART:
        for items in zip(*arrays, strict=True):  # since flattening would copy the whole
            yield from in_parts(*items)
        return
    flat = [x.reshape(-1) for x in arrays]
    for start in range(0, arrays[0].size, _PART):
        yield tuple(x[start : start + _PART] for x in flat)
