"""The bounds of a graph case, worked out once for its generator and for all backends that declare the same."""

import contextlib
import weakref
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial

from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.description import Numerics
from graphcert.interface.errors import CannotJudge, Failure
from graphcert.ops.graph import Graph
from graphcert.oracle.bounds import Bounder, points
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import judge_graph, random_results
from graphcert.tensors.interval import Interval

# Not a WeakValueDictionary, whose callback is Python code, in which a Ctrl-C would be swallowed.
_held: dict[int, "weakref.ref[Expectation]"] = {}


class Expectation:
    """`of` finds it again for as long as somebody holds it, so whoever does must leave the case unchanged."""

    def __init__(self, case: GraphCase, graph: Graph | None = None) -> None:
        self.case, self.graph = case, graph or Graph.from_model(case.model)
        self._known: dict[tuple[int, Numerics, bool], dict[str, Interval]] = {}
        _held[id(case)] = weakref.ref(self, partial(_held.pop, id(case)))

    @classmethod
    def of(cls, case: GraphCase, graph: Graph | None = None) -> "Expectation":
        held = _held.get(id(case))
        return (held() if held else None) or cls(case, graph)

    def share(self, other: "Expectation") -> None:
        """With a case that has the same nodes and values, though others may be constant or returned."""
        self._known = other._known

    def adopt(self, numerics: Numerics, bounds: dict[str, Interval]) -> None:
        """Those of the first run, where its generator has them already."""
        self._known[0, _for_bounds(numerics), False] = bounds

    def keep_only_outputs(self) -> None:
        """They are all that judging needs, and a small part of the memory."""
        self._known = {
            key: {name: bounds.settled() for name, bounds in known.items() if name in self.graph.outputs}
            for key, known in self._known.items()
        }

    def bounds(self, numerics: Numerics, run: int = 0, strict_casts: bool = False) -> dict[str, Interval]:
        key = run, _for_bounds(numerics), strict_casts
        if key not in self._known:
            self._known[key] = Bounder(numerics, strict_casts).graph(self.graph, points(self.case.runs[run]))
        return self._known[key]

    def judge(self, answers: Sequence[Arrays], numerics: Numerics, strict_casts: bool = False) -> Evidence:
        """Raise `Failure` unless the outputs of each run are acceptable."""
        evidence, runs = Evidence(), self.case.runs
        for run, (inputs, outputs) in enumerate(zip(runs, answers, strict=True)):
            known = None
            with contextlib.suppress(CannotJudge):  # an output before the node without a rule may still be wrong
                known = None if random_results(self.graph) else self.bounds(numerics, run, strict_casts)
            try:
                shown = judge_graph(self.graph, inputs, outputs, numerics, strict_casts, known)
            except Failure as failure:
                failure.details |= {"run": run} if self.case.later else {}
                raise
            is_new = bool(self.case.later) and all(inputs is not earlier for earlier in runs[:run])
            evidence += shown.as_run() if is_new else shown
        return evidence


@cache
def _for_bounds(numerics: Numerics) -> Numerics:
    return replace(numerics, repeatable=False)
