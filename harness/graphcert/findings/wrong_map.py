"""Where in a tensor the wrong elements lie, coarsely enough to be stored and drawn."""

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.failure import Picture, WrongMap

RIGHT, MIXED, WRONG = ".+#"
_LEAST_ELEMENTS, _MOST_CELLS, _LISTED_RANGES = 64, 72, 4


def wrong_map(tensor: str, is_wrong: Array | None, sizes: str = "") -> WrongMap | None:
    """Map where a tensor's wrong elements lie. Return None if it is small enough to be read as a list."""
    if is_wrong is None or is_wrong.size < _LEAST_ELEMENTS:
        return None
    long = [axis for axis, length in enumerate(is_wrong.shape) if length > 1]
    pairs = [long[-2:], *([long[:2]] if len(long) > 2 else [])]
    return {
        "tensor": tensor,
        "shape": list(is_wrong.shape),
        "sizes": sizes,
        "wrong": int(np.count_nonzero(is_wrong)),
        "ranges": [f"axis {axis}: {_ranges(_onto(is_wrong, [axis]))}" for axis in long],
        "pictures": [_picture(_onto(is_wrong, axes), axes) for axes in pairs],
    }


def _onto(is_wrong: Array, axes: list[int]) -> Array:
    return np.asarray(is_wrong.any(tuple(axis for axis in range(is_wrong.ndim) if axis not in axes)))


def _ranges(line: Array) -> str:
    if line.all():
        return "all"
    edges = np.flatnonzero(np.diff(line, prepend=False, append=False)).reshape(-1, 2)
    listed = [f"{start} to {end - 1}" if end - start > 1 else str(start) for start, end in edges[:_LISTED_RANGES]]
    return ", ".join(listed) + (f" and {len(edges) - len(listed):,} more ranges" if len(edges) > len(listed) else "")


def _picture(plane: Array, axes: list[int]) -> Picture:
    """Draw a plane as cells. Each spans a power of two each way, so that a tile's edge falls between cells."""
    some = every = np.atleast_2d(plane)
    steps = [1 << ((length - 1) // _MOST_CELLS).bit_length() for length in some.shape]
    for axis, step in enumerate(steps):
        starts = np.arange(0, some.shape[axis], step)
        some, every = np.logical_or.reduceat(some, starts, axis), np.logical_and.reduceat(every, starts, axis)
    cells = np.where(every, WRONG, np.where(some, MIXED, RIGHT))
    return {"axes": axes, "steps": steps, "rows": ["".join(row) for row in cells]}
