"""Which topics gave no graph. What a hunt never tried, it must not seem to have passed."""

from collections import Counter
from dataclasses import dataclass, field

from graphcert.hunt.sweep import Topic
from graphcert.results.records import Result, Verdict
from graphcert.results.text import listed

DRAWS_BEFORE_EMPTY = 8  # draws, before a topic that has given nothing counts as empty
_LISTED = 40


@dataclass
class Yields:
    """The draws of each topic, and how many of them gave a graph."""

    draws: Counter[str] = field(default_factory=Counter)
    graphs: Counter[str] = field(default_factory=Counter)

    def add(self, topic: Topic, gave_graph: bool) -> None:
        for name in topic.groups or (topic.name,):
            self.draws[name] += 1
            self.graphs[name] += gave_graph

    def merge(self, other: "Yields") -> None:
        self.draws.update(other.draws)
        self.graphs.update(other.graphs)

    def result(self) -> Result | None:
        empty = [
            name for name, draws in self.draws.most_common() if draws >= DRAWS_BEFORE_EMPTY and not self.graphs[name]
        ]
        if not empty:
            return None
        message = f"no valid graph was drawn for {listed(empty, _LISTED)}"
        return Result(id="hunt.empty-topics", verdict=Verdict.UNDECIDED, route="direct", message=message)
