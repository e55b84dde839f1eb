"""A graph case that takes its bounds along, from its generator to each backend that declares the same."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Self

from onnx import ModelProto

from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import are_all_identical
from graphcert.interface.failure import Failure, FailureLog
from graphcert.interface.numerics import Numerics
from graphcert.ops.blocks import Index
from graphcert.ops.custom import read_model
from graphcert.ops.graph import Graph
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.oracle.bounds import Bounder, Deviation, points
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import judge_graph, random_results
from graphcert.oracle.large import LARGE, LargeRun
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
        """Make a case of a graph. `model` is the graph's own, if that has been made already."""
        case = cls(model or graph.to_model(), inputs)
        case.graph = graph
        return case

    @cached_property
    def graph(self) -> Graph:
        return read_model(self.model)

    @cached_property
    def is_large(self) -> bool:
        """True if the inputs and constants are large. A caller who knows of larger tensors inside sets this."""
        constants = sum(math.prod(tensor.dims) for tensor in self.model.graph.initializer)
        return constants + max(sum(array.size for array in inputs.values()) for inputs in self.runs) > LARGE

    @cached_property
    def _known(self) -> dict[tuple[int, Numerics, bool, Deviation], dict[str, Interval]]:
        return {}

    def share_bounds(self, other: "BoundedCase") -> None:
        """Take the bounds of a case with the same nodes and values, though others may be constant or returned."""
        self._known, self.is_large = other._known, other.is_large

    def adopt(self, numerics: Numerics, bounds: dict[str, Interval]) -> None:
        """Take the bounds of the first run from a generator that has them already."""
        self._known[0, _for_bounds(numerics), False, Deviation.USUAL] = bounds

    def keep_only_outputs(self) -> None:
        """Drop all bounds but the outputs', which are all that judging needs and a small part of the memory."""
        self._known = {
            key: {name: bounds.settled() for name, bounds in known.items() if name in self.graph.outputs}
            for key, known in self._known.items()
        }

    def forget_bounds(self) -> None:
        self._known = {}

    def bounds(
        self, numerics: Numerics, run: int = 0, strict_casts: bool = False, deviation: Deviation = Deviation.USUAL
    ) -> dict[str, Interval]:
        key = run, _for_bounds(numerics), strict_casts, deviation
        if key not in self._known:
            bounder = Bounder(numerics, strict_casts, deviation=deviation)
            self._known[key] = bounder.graph(self.graph, points(self.runs[run]))
        return self._known[key]

    def large_run(self, numerics: Numerics, run: int = 0) -> LargeRun | None:
        """Return one run as a `LargeRun`, or None if the case is not to be judged that way."""
        if not self.is_large or random_results(self.graph) or not _comes_apart(self.graph):
            return None
        return LargeRun(self.graph, self.runs[run], numerics)

    def output_bounds(self, numerics: Numerics, name: str, run: int = 0) -> Iterator[tuple[Index, Interval]]:
        """Yield the index and the bounds of each block of an output. A small case has one block."""
        if not (large := self.large_run(numerics, run)):
            yield (...,), self.bounds(numerics, run)[name]
            return
        for block, inputs in large.blocks(name):
            yield block.index(name), Bounder(numerics).graph(block.graph, points(inputs), keeps_all=False)[name]

    def judge(
        self,
        answers: Sequence[Arrays],
        numerics: Numerics,
        strict_casts: bool = False,
        deviation: Deviation = Deviation.LEGAL,
    ) -> Evidence:
        """Raise `Failure` unless the outputs of each run are acceptable."""
        evidence, judged = Evidence(), dict[int, Arrays]()
        with FailureLog() as log:
            for run, (inputs, outputs) in enumerate(zip(self.runs, answers, strict=True)):
                earlier = judged.get(id(inputs))
                if earlier is not None and self.is_large and are_all_identical(earlier, outputs):
                    continue
                judged[id(inputs)] = outputs
                try:
                    shown = self._judge_run(run, outputs, numerics, strict_casts, deviation)
                except Failure as failure:
                    log.add(failure.amended(run=run) if self.later else failure)
                else:
                    evidence += shown.as_run() if self.later and earlier is None else shown
        return evidence

    def _judge_run(
        self, run: int, outputs: Arrays, numerics: Numerics, strict_casts: bool, deviation: Deviation
    ) -> Evidence:
        if large := self.large_run(numerics, run):
            return large.judge(outputs, strict_casts, deviation)
        known = None if random_results(self.graph) else partial(self.bounds, numerics, run, strict_casts)
        return judge_graph(self.graph, self.runs[run], outputs, numerics, strict_casts, known, deviation)


def _comes_apart(graph: Graph) -> bool:
    """Tell whether a graph has only tensors, and only nodes that compute the same whatever their values."""
    is_plain = not any(each.type.nesting for each in graph.inputs.values())
    return is_plain and not any(has_trait(node.op, Trait.HAS_BODY | Trait.CONTAINS) for node in graph.nodes)


@cache
def _for_bounds(numerics: Numerics) -> Numerics:
    return replace(numerics, repeatable=False)
