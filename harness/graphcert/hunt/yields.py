"""Which generators gave no graph. What a hunt never tried, it must not seem to have passed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from onnx import ModelProto

from graphcert.hunt.options import Options
from graphcert.hunt.sweep import CaseGenerator
from graphcert.ops.graph import nested_nodes, nodes_with_functions
from graphcert.ops.registry import OPERATORS
from graphcert.results.records import Result, Verdict
from graphcert.results.text import listed

DRAWS_BEFORE_EMPTY = 8  # draws, before a generator that has given nothing counts as empty
# Only one pair in nine with Xor has a graph. So many draws all miss by chance once in three million times.
_DRAWS_BEFORE_EMPTY_GROUP = 128
_LISTED = 40
_IN_MODEL = "the model's {}"


@dataclass
class Yields:
    """The draws of each generator, and how many of them gave a graph."""

    draws: Counter[str] = field(default_factory=Counter)
    graphs: Counter[str] = field(default_factory=Counter)
    groups: set[str] = field(default_factory=set)
    checked: set[str] = field(default_factory=set)  # the words of `--only`, and the models, of which a case was judged
    wanted: set[str] = field(default_factory=set)  # the operators in the pieces of a user's model

    def add(self, generator: CaseGenerator, gave_graph: bool) -> None:
        self.groups.update(generator.groups)
        for name in generator.groups or (generator.name,):
            self.draws[name] += 1
            self.graphs[name] += gave_graph

    def add_piece(self, piece: ModelProto) -> None:
        self.wanted.update(map(_IN_MODEL.format, _operators(piece)))

    def add_judged(self, model: ModelProto, asked: Sequence[str], is_users_model: bool) -> None:
        """Record what a judged model has checked. An operator that was asked for counts only if no edit took it out."""
        operators = _operators(model) if asked or is_users_model else set()
        absent = {name.lower() for name in OPERATORS.keys() - operators} if asked else set()
        self.checked.update(word for word in asked if word.lower() not in absent)
        self.checked.update(map(_IN_MODEL.format, operators) if is_users_model else ())

    def merge(self, other: "Yields") -> None:
        self.draws.update(other.draws)
        self.graphs.update(other.graphs)
        self.groups.update(other.groups)
        self.checked.update(other.checked)
        self.wanted.update(other.wanted)

    def result(self) -> Result | None:
        empty = [name for name, _ in self.draws.most_common() if self._is_empty(name)]
        if not empty:
            return None
        message = f"no valid graph was drawn for {listed(empty, _LISTED)}"
        return Result(id="hunt.empty-topics", verdict=Verdict.UNDECIDED, route="direct", message=message)

    def skipped(self, options: Options, is_mostly_refused: bool) -> Result | None:
        """Name what was asked for, and never judged."""
        asked = [*options.only, *(f"pieces of {name}" for name in options.named_models), *sorted(self.wanted)]
        if missed := [each for each in asked if each not in self.checked]:
            message = f"no case of {listed(missed, _LISTED)} was judged: each was refused, or the time was too short"
        elif is_mostly_refused:
            message = "more cases were refused than judged"
        else:
            return None
        return Result(id="hunt.skipped", verdict=Verdict.UNDECIDED, route="direct", message=message)

    def _is_empty(self, name: str) -> bool:
        least = _DRAWS_BEFORE_EMPTY_GROUP if name in self.groups else DRAWS_BEFORE_EMPTY
        return self.draws[name] >= least and not self.graphs[name]


def _operators(model: ModelProto) -> set[str]:
    return {node.op_type for node in nested_nodes(nodes_with_functions(model))}
