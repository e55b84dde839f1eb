"""A graph case that takes its bounds along, from its generator to each backend that declares the same."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import Self

from onnx import ModelProto

from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.description import Numerics
from graphcert.interface.errors import CannotJudge
from graphcert.interface.failure import Failure
from graphcert.ops.graph import Graph, inlined
from graphcert.oracle.bounds import Bounder, Latitude, points
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import judge_graph, random_results
from graphcert.tensors.interval import Interval


class BoundedCase(GraphCase):
    """A graph case with the bounds on its tensors, worked out once for each set of declared numerics.

    The bounds are no field of it, so they are never stored or sent, and an edited copy starts without them.
    """

    @classmethod
    def of(cls, case: GraphCase) -> "BoundedCase":
        return case if isinstance(case, BoundedCase) else cls(case.model, case.inputs, case.later)

    @classmethod
    def of_graph(cls, graph: Graph, inputs: Arrays, model: ModelProto | None = None) -> Self:
        """`model` is the graph's own, if that has been made already."""
        case = cls(model or graph.to_model(), inputs)
        case.graph = graph
        return case

    @cached_property
    def graph(self) -> Graph:
        return Graph.from_model(inlined(self.model))

    @cached_property
    def _known(self) -> dict[tuple[int, Numerics, bool], dict[str, Interval]]:
        return {}

    def share_bounds(self, other: "BoundedCase") -> None:
        """Take those of a case with the same nodes and values, though others may be constant or returned."""
        self._known = other._known

    def adopt(self, numerics: Numerics, bounds: dict[str, Interval]) -> None:
        """Take those of the first run from a generator that has them already."""
        self._known[0, _for_bounds(numerics), False] = bounds

    def keep_only_outputs(self) -> None:
        """Their bounds are all that judging needs, and a small part of the memory."""
        self._known = {
            key: {name: bounds.settled() for name, bounds in known.items() if name in self.graph.outputs}
            for key, known in self._known.items()
        }

    def forget_bounds(self) -> None:
        self._known = {}

    def bounds(self, numerics: Numerics, run: int = 0, strict_casts: bool = False) -> dict[str, Interval]:
        key = run, _for_bounds(numerics), strict_casts
        if key not in self._known:
            self._known[key] = Bounder(numerics, strict_casts).graph(self.graph, points(self.runs[run]))
        return self._known[key]

    def judge(
        self,
        answers: Sequence[Arrays],
        numerics: Numerics,
        strict_casts: bool = False,
        latitude: Latitude = Latitude.LEGAL,
    ) -> Evidence:
        """Raise `Failure` unless the outputs of each run are acceptable."""
        evidence, runs = Evidence(), self.runs
        for run, (inputs, outputs) in enumerate(zip(runs, answers, strict=True)):
            known = None
            with contextlib.suppress(CannotJudge):  # an output before the node without a rule may still be wrong
                known = None if random_results(self.graph) else self.bounds(numerics, run, strict_casts)
            try:
                shown = judge_graph(self.graph, inputs, outputs, numerics, strict_casts, known, latitude)
            except Failure as failure:
                raise (failure.amended(run=run) if self.later else failure) from None
            is_new = bool(self.later) and all(inputs is not earlier for earlier in runs[:run])
            evidence += shown.as_run() if is_new else shown
        return evidence


@cache
def _for_bounds(numerics: Numerics) -> Numerics:
    return replace(numerics, repeatable=False)
