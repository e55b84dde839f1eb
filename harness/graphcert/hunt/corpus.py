"""The graphs that have reached each of the backend's passes. A hunt mutates them."""

import random
from collections.abc import Iterable
from typing import NamedTuple

from graphcert.generate.validation import ValidGraph
from graphcert.tensors.types import type_of

_MOST_GRAPHS = 48  # for each pass


class Seed(NamedTuple):
    """A graph that reaches a pass, and whether it derives from a model that the user gave."""

    graph: ValidGraph
    is_users_model: bool


class Corpus:
    """For each pass, one graph for each set of operators and element types with which it has fired."""

    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._graphs: dict[str, dict[object, Seed]] = {}

    def __bool__(self) -> bool:
        return bool(self._graphs)

    def add(self, seed: Seed, passes: Iterable[str]) -> None:
        graph = seed.graph
        kind = frozenset(node.op for node in graph.graph.nodes), frozenset(map(type_of, graph.values.values()))
        for name in passes:
            kept = self._graphs.setdefault(name, {})
            if kind in kept and (_nodes(seed) > _nodes(kept[kind]) + 1 or self._chance.random() < 0.7):
                continue
            kept[kind] = seed
            if len(kept) > _MOST_GRAPHS:  # of a few, the largest: a mutant of a small one more often reaches the pass
                del kept[max(self._chance.sample(list(kept), 4), key=lambda key: _nodes(kept[key]))]

    def pick(self) -> tuple[str, Seed]:
        """Pick a pass and one of its seeds. Once a pass has fired it gets an equal share, however rare it is."""
        name = self._chance.choice(list(self._graphs))
        return name, min(self._chance.choices(list(self._graphs[name].values()), k=2), key=_nodes)

    def smallest(self, count: int) -> dict[str, list[ValidGraph]]:
        """Give a few graphs for each pass to store, none of them a piece of a user's model."""
        ranked = {name: sorted(kept.values(), key=_nodes) for name, kept in self._graphs.items()}
        return {
            name: [each.graph for each in seeds if not each.is_users_model][:count] for name, seeds in ranked.items()
        }


def _nodes(seed: Seed) -> int:
    return len(seed.graph.graph.nodes)
