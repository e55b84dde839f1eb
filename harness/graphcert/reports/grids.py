"""The geometry of a picture of where a tensor's wrong elements lie."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from graphcert.findings.wrong_map import MIXED, WRONG
from graphcert.interface.failure import Picture

_SIDE, _LINE_HEIGHT, _LEAST_GAP = 260, 28, 44


@dataclass(frozen=True)
class Grid:
    """A picture of wrong elements, laid out for drawing.

    `marks` are rectangles, each with whether all of it is wrong. Ticks stand at multiples of a power of two.
    """

    title: str
    width: float
    height: float
    marks: list[tuple[float, float, float, float, bool]]
    across: list[tuple[float, int]]
    down: list[tuple[float, int]]


def grid(shape: Sequence[int], picture: Picture) -> Grid:
    """Lay out a picture of wrong elements. Raises `LookupError` or `ValueError` if the picture is corrupted."""
    *first, last = picture["axes"]
    rows, (down, across) = picture["rows"], picture["steps"]
    if not (rows and rows[0] and min(down, across) > 0):
        raise ValueError("a picture has no cells")
    height = _SIDE if first else _LINE_HEIGHT
    wide, high = _SIDE / len(rows[0]), height / len(rows)
    marks = []
    for at, row in enumerate(rows):
        for run in re.finditer(f"[{WRONG}]+|[{MIXED}]+", row):
            x, y, length = run.start() * wide, at * high, len(run[0]) * wide
            marks.append((round(x, 2), round(y, 2), round(length, 2), round(high, 2), WRONG in run[0]))
    title = f"Axis {first[0]} down, axis {last} across" if first else f"Axis {last}"
    ticks = _ticks(shape[first[0]], down, len(rows)) if first else []
    return Grid(title, _SIDE, height, marks, _ticks(shape[last], across, len(rows[0])), ticks)


def _ticks(length: int, step: int, cells: int) -> list[tuple[float, int]]:
    every = 1 << (cells * _LEAST_GAP // _SIDE).bit_length()
    return [(round(_SIDE * at / cells, 2), at * step) for at in range(0, cells, every) if at * step < length]
