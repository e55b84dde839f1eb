"""How large a case is, in the measures by which a backend can state its limits."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from graphcert.interface.errors import unknown

Extent: TypeAlias = Mapping[str, int]

MEASURES = {
    "elements": "{:,} elements in a tensor",
    "axis": "an axis of {:,}",
    "operands": "{:,} operands or results of a node",
    "nodes": "{:,} nodes",
}


def extent_of(shapes: Iterable[tuple[int, ...]], arities: Iterable[int]) -> dict[str, int]:
    """Measure a case's size. `arities` has, for each node, the greater of its numbers of inputs and outputs."""
    shapes, arities = list(shapes), list(arities)
    return {
        "elements": max(map(math.prod, shapes), default=0),
        "axis": max((length for shape in shapes for length in shape), default=0),
        "operands": max(arities, default=0),
        "nodes": len(arities),
    }


def greatest(extents: Iterable[Extent]) -> dict[str, int]:
    found: dict[str, int] = {}
    for extent in extents:
        found |= {name: max(count, found.get(name, 0)) for name, count in extent.items()}
    return found


def exceeded(extent: Extent, limits: Extent) -> dict[str, int]:
    """Return the limits that an extent exceeds."""
    return {name: limit for name, limit in limits.items() if extent[name] > limit}


def in_words(extent: Extent) -> str:
    return ", ".join(MEASURES.get(name, f"{{:,}} {name}").format(count) for name, count in extent.items())


def parse_limits(given: Extent | str) -> dict[str, int]:
    """Parse size limits from a mapping, or from text like `axis:4096+nodes:500`. Raises `ValueError`."""
    pairs: Iterable[tuple[str, object]]
    if isinstance(given, str):
        words = (word.partition(":") for word in re.findall(r"[^\s,+]+", given))
        pairs = [(name, int(count) if re.fullmatch("[0-9]{1,18}", count) else count) for name, _, count in words]
    else:
        pairs = dict(given).items()
    limits = {}
    for name, count in pairs:
        if name not in MEASURES:
            raise ValueError(f"size_limits has an {unknown('measure', str(name), MEASURES)}")
        if not isinstance(count, int) or isinstance(count, bool) or count < 1:
            raise ValueError(f"size_limits needs a whole number from 1 up, as in {name}:4096, not {count!r}")
        limits[name] = count
    return {name: limits[name] for name in MEASURES if name in limits}
