"""The bounds of a graph case. They follow from its model and inputs alone, and are remembered only to save time."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from weakref import WeakKeyDictionary

from onnx import ModelProto

from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.codec import digest
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.numerics import Numerics
from graphcert.ops.blocks import Index
from graphcert.ops.custom import read_model
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.oracle.bounds import Bounder, Deviation, points
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import random_results
from graphcert.oracle.large import LARGE, LargeRun
from graphcert.tensors.interval import Interval

_LONG = 256  # nodes times runs, whose bounds take as long as those of a large tensor


class CaseBounds:
    """The bounds on the tensors of a model in each of its `runs`, worked out once for each set of numerics.

    For a case in the user's cache, `accepted` has what the answers that passed have shown, by their digest.
    """

    def __init__(self, model: ModelProto, runs: Sequence[Arrays]) -> None:
        self.accepted: dict[str, Evidence] | None = None
        self._model, self.runs = model, runs
        self._known: dict[tuple[int, Numerics, bool, Deviation], dict[str, Interval]] = {}

    @cached_property
    def graph(self) -> Graph:
        return read_model(self._model)

    @cached_property
    def elements(self) -> int:
        """The number of elements in the tensors of the run with the largest inputs, counted as far as `LARGE`."""
        inputs = max(self.runs, key=lambda each: sum(array.size for array in each.values()))
        values = {**self.graph.constants, **inputs}
        count, steps = sum(array.size for array in values.values()), Evaluator().steps(self.graph, values)
        with contextlib.suppress(CannotJudge, InvalidGraph):
            while count <= LARGE and (node := next(steps, None)):
                count += sum(values[name].size for name in node.outputs if name)
        return count

    @property
    def is_large(self) -> bool:
        """Tell whether the case has so many elements, nodes or runs that the cheaper oracle judges it."""
        return len(self.graph.nodes) * len(self.runs) > _LONG or self.elements > LARGE

    @cached_property
    def first_runs(self) -> list[int]:
        """List for each run of the case the number of the earliest run that has the same inputs."""
        if len(self.runs) == 1:
            return [0]
        distinct = {id(inputs): inputs for inputs in self.runs}  # a large case holds one set many times
        digests, firsts = {key: digest(inputs) for key, inputs in distinct.items()}, dict[str, int]()
        return [firsts.setdefault(digests[id(inputs)], run) for run, inputs in enumerate(self.runs)]

    def of_run(
        self, numerics: Numerics, run: int = 0, strict_casts: bool = False, deviation: Deviation = Deviation.USUAL
    ) -> dict[str, Interval]:
        key = run, _for_bounds(numerics), strict_casts, deviation
        if key not in self._known:
            bounder = Bounder(numerics, strict_casts, deviation=deviation)
            self._known[key] = bounder.graph(self.graph, points(self.runs[run]))
        return self._known[key]

    def large_run(self, numerics: Numerics, run: int) -> LargeRun | None:
        """Return one run as a `LargeRun`, or None if the case is not to be judged that way."""
        if not self.is_large or random_results(self.graph) or not _comes_apart(self.graph):
            return None
        return LargeRun(self.graph, self.runs[run], numerics)

    def of_output(self, numerics: Numerics, name: str, run: int = 0) -> Iterator[tuple[Index, Interval]]:
        """Yield the index and the bounds of each block of an output. A small case has one block."""
        if not (large := self.large_run(numerics, run)):
            yield (...,), self.of_run(numerics, run)[name]
            return
        for block, inputs in large.blocks(name):
            yield block.index(name), Bounder(numerics).graph(block.graph, points(inputs), keeps_all=False)[name]

    def share(self, other: "CaseBounds") -> None:
        """Take the bounds of a case with the same nodes and values, though others may be constant or returned."""
        self._known = other._known

    def adopt(self, numerics: Numerics, bounds: dict[str, Interval]) -> None:
        """Take the bounds of the first run from a generator that has them already."""
        self._known[0, _for_bounds(numerics), False, Deviation.USUAL] = bounds

    def shed(self, keeps_outputs: bool) -> None:
        """Free the memory of the bounds. Those of the outputs are a small part of it, and all that judging needs."""
        self._known = {
            key: {name: bounds.settled() for name, bounds in known.items() if name in self.graph.outputs}
            for key, known in self._known.items()
            if keeps_outputs
        }


_REMEMBERED: WeakKeyDictionary[GraphCase, CaseBounds] = WeakKeyDictionary()


def bounds_of(case: GraphCase) -> CaseBounds:
    """Return the bounds of a case, which its generator and each backend share for as long as the case lives."""
    if (bounds := _REMEMBERED.get(case)) is None:
        bounds = _REMEMBERED[case] = CaseBounds(case.model, case.runs)
    return bounds


def knowing(case: GraphCase, graph: Graph, values: Arrays | None = None) -> GraphCase:
    """Return a case, with a note of its graph and of the `values` of its tensors, which saves working them out."""
    bounds_of(case).graph = graph
    if values is not None:
        bounds_of(case).elements = sum(array.size for array in values.values())
    return case


def case_of(graph: Graph, inputs: Arrays) -> GraphCase:
    return knowing(GraphCase(graph.to_model(), inputs), graph)


def _comes_apart(graph: Graph) -> bool:
    """Tell whether a graph has only tensors, and only nodes that compute the same whatever their values."""
    is_plain = not any(each.type.nesting for each in graph.inputs.values())
    return is_plain and not any(has_trait(node.op, Trait.HAS_BODY | Trait.CONTAINS) for node in graph.nodes)


@cache
def _for_bounds(numerics: Numerics) -> Numerics:
    return replace(numerics, repeatable=False)
