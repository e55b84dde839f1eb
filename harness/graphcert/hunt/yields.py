"""Which topics gave no graph. What a hunt never tried, it must not seem to have passed."""

from collections import Counter
from dataclasses import dataclass, field

from graphcert.hunt.options import Options
from graphcert.hunt.sweep import Topic
from graphcert.results.records import Result, Verdict
from graphcert.results.text import listed

DRAWS_BEFORE_EMPTY = 8  # draws, before a topic that has given nothing counts as empty
# Only one pair in nine with Xor has a graph. So many draws all miss by chance once in three million times.
_DRAWS_BEFORE_EMPTY_GROUP = 128
_LISTED = 40


@dataclass
class Yields:
    """The draws of each topic, and how many of them gave a graph."""

    draws: Counter[str] = field(default_factory=Counter)
    graphs: Counter[str] = field(default_factory=Counter)
    groups: set[str] = field(default_factory=set)
    checked: set[str] = field(default_factory=set)  # the words of `--only`, and the models, of which a case was judged

    def add(self, topic: Topic, gave_graph: bool) -> None:
        self.groups.update(topic.groups)
        for name in topic.groups or (topic.name,):
            self.draws[name] += 1
            self.graphs[name] += gave_graph

    def merge(self, other: "Yields") -> None:
        self.draws.update(other.draws)
        self.graphs.update(other.graphs)
        self.groups.update(other.groups)
        self.checked.update(other.checked)

    def result(self) -> Result | None:
        empty = [name for name, _ in self.draws.most_common() if self._is_empty(name)]
        if not empty:
            return None
        message = f"no valid graph was drawn for {listed(empty, _LISTED)}"
        return Result(id="hunt.empty-topics", verdict=Verdict.UNDECIDED, route="direct", message=message)

    def skipped(self, options: Options) -> Result | None:
        """Name what was asked for, and never judged."""
        asked = [*options.only, *(f"pieces of {path.name}" for path in options.models)]
        if not (missed := [each for each in asked if each not in self.checked]):
            return None
        message = f"no case of {listed(missed, _LISTED)} was judged: each was refused, or the time was too short"
        return Result(id="hunt.skipped", verdict=Verdict.UNDECIDED, route="direct", message=message)

    def _is_empty(self, name: str) -> bool:
        least = _DRAWS_BEFORE_EMPTY_GROUP if name in self.groups else DRAWS_BEFORE_EMPTY
        return self.draws[name] >= least and not self.graphs[name]
