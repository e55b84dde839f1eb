"""The graphs that have reached each of the backend's passes. A hunt mutates them."""

import random
from collections.abc import Iterable

from graphcert.generate.validation import ValidGraph
from graphcert.tensors.types import type_of

_MOST_GRAPHS = 48  # for each pass


class Corpus:
    """For each pass, one graph for each set of operators and element types with which it has fired."""

    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._graphs: dict[str, dict[object, ValidGraph]] = {}

    def __bool__(self) -> bool:
        return bool(self._graphs)

    def add(self, graph: ValidGraph, passes: Iterable[str]) -> None:
        kind = frozenset(node.op for node in graph.graph.nodes), frozenset(map(type_of, graph.values.values()))
        for name in passes:
            kept = self._graphs.setdefault(name, {})
            if kind in kept and (_nodes(graph) > _nodes(kept[kind]) + 1 or self._chance.random() < 0.7):
                continue
            kept[kind] = graph
            if len(kept) > _MOST_GRAPHS:  # of a few, the largest: a mutant of a small one more often reaches the pass
                del kept[max(self._chance.sample(list(kept), 4), key=lambda key: _nodes(kept[key]))]

    def pick(self) -> tuple[str, ValidGraph]:
        """Each pass gets the same share from the time that it first fired, however rare it is."""
        name = self._chance.choice(list(self._graphs))
        return name, min(self._chance.choices(list(self._graphs[name].values()), k=2), key=_nodes)

    def smallest(self, count: int) -> dict[str, list[ValidGraph]]:
        return {name: sorted(kept.values(), key=_nodes)[:count] for name, kept in self._graphs.items()}


def _nodes(graph: ValidGraph) -> int:
    return len(graph.graph.nodes)
