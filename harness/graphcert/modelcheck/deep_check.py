"""Judging a model that is too deep for bounds to stay sharp from its inputs to its outputs."""

import contextlib
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from onnx.inliner import inline_local_functions

from graphcert.driver.checks import check_graph
from graphcert.driver.comparison import Comparison, record_of
from graphcert.driver.counts import CaseCounts
from graphcert.driver.target import Target
from graphcert.findings.counterexample import Counterexample
from graphcert.findings.rules import ALLOWED
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge, InvalidGraph, SetupError, Unsupported
from graphcert.interface.failure import Failure
from graphcert.modelcheck.perturbation import envelopes
from graphcert.modelcheck.segments import Coverage, WrongNode, judge_segments
from graphcert.models.cutting import crossing, label, observing, piece
from graphcert.models.limits import require_modest_results
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import allowing_double_rounding, judge_tensor
from graphcert.results.records import Outcome, Result, Verdict
from graphcert.tensors.form import require_names
from graphcert.tensors.interval import Interval

_SEGMENT_NODES = 24
_PIECE_NODES = (1, 4, 16, 48)
_REDUCTION_SECONDS = 30
_LISTED_NODES = 10


def plain_values(graph: Graph, inputs: Arrays) -> dict[str, Array]:
    """Of every tensor that we can compute. Raises `SetupError` if the model makes no sense on these inputs."""
    values, evaluator = {**graph.constants, **inputs}, Evaluator()
    for node in graph.nodes:
        if all(name in values for name in node.inputs if name):
            if (
                has_trait(node.op, Trait.DIVIDES)
                and (divisor := values[node.inputs[1]]).dtype.kind in "iu"
                and not divisor.all()
            ):
                raise SetupError(f"the inputs do not suit {label(node)}: it would divide an integer by zero")
            operands = [values[name] if name else None for name in node.inputs]
            try:
                require_modest_results(node, operands)
                results = evaluator.node(node, operands)
            except CannotJudge:
                continue
            except InvalidGraph as error:
                raise SetupError(f"the inputs do not suit {label(node)}: {error}") from error
            values.update(zip(node.outputs, results, strict=False))
    return values


class DeepCheck:
    """The checks of one deep model.

    Observing a tensor changes what gets compiled, so the model is run with all, some and none of them observed.
    """

    def __init__(
        self, backend: Target, case: GraphCase, seed: int, reduce: bool, comparison: Comparison | None
    ) -> None:
        self._backend, self._case, self._seed, self._reduce = backend, case, seed, reduce
        self._comparison, self._record = comparison, record_of(backend, comparison)
        self._inlined = inline_local_functions(case.model) if case.model.functions else case.model
        self._graph = Graph.from_model(self._inlined)
        self._values = plain_values(self._graph, case.inputs)
        self._numerics = allowing_double_rounding(backend.description.numerics)

    def outcomes(self) -> Iterator[Outcome]:
        """They end with the first failure, since the later checks would only repeat it."""
        try:
            outputs = self._run(self._case)
        except Unsupported as refusal:
            yield _outcome("check.end-to-end", Verdict.UNSUPPORTED, str(refusal))
            return
        except Failure as failure:
            yield self._failed("check.end-to-end", Counterexample(self._backend, self._run_bare, self._case, failure))
            return
        checks: list[Callable[[], list[Outcome]]] = [self._nodes, self._segments, partial(self._end_to_end, outputs)]
        for check in [*checks, self._against]:
            outcomes = check()
            yield from outcomes
            if any(outcome.result.verdict == Verdict.FAIL for outcome in outcomes):
                return

    def _run(self, case: GraphCase) -> dict[str, Array]:
        return self._backend.attempt(partial(self._run_bare, case))

    def _run_bare(self, case: GraphCase) -> dict[str, Array]:
        outputs = self._backend.run(case.model, case.inputs)
        require_names(outputs, (value.name for value in case.model.graph.output))
        return outputs

    def _nodes(self) -> list[Outcome]:
        nodes = self._graph.nodes
        coverage = self._observed("check.nodes", (name for node in nodes for name in node.outputs if name))
        if isinstance(coverage, Outcome):
            return [coverage]
        note = f"{len(nodes) - len(coverage.unjudged)} of {len(nodes)} nodes were judged"
        if coverage.blunt:
            blunt = _listed((label(nodes[position]) for position in coverage.blunt), ", ")
            note += f", {len(coverage.blunt)} of them with blunt bounds: {blunt}"
        outcomes = [_judged("check.nodes", coverage.evidence, note)]
        if coverage.unjudged:
            gaps = (f"{label(nodes[position])}: {reason}" for position, reason in coverage.unjudged.items())
            outcomes.append(_outcome("check.unjudged-nodes", Verdict.UNDECIDED, _listed(gaps, "\n", 200)))
        return outcomes

    def _segments(self) -> list[Outcome]:
        """Most fusions survive in a segment, and worst-case bounds still catch their gross errors."""
        borders = range(_SEGMENT_NODES, len(self._graph.nodes), _SEGMENT_NODES)
        names = dict.fromkeys(name for border in borders for name in crossing(self._graph, border))
        coverage = self._observed("check.segments", names)
        outcome = coverage if isinstance(coverage, Outcome) else _judged("check.segments", coverage.evidence)
        return [outcome] if borders or outcome.result.verdict != Verdict.UNDECIDED else []

    def _observed(self, name: str, tensors: Iterable[str]) -> Coverage | Outcome:
        case = GraphCase(observing(self._inlined, tensors, self._values), self._case.inputs)
        try:
            observed = self._run(case)
        except Unsupported as refusal:
            return _outcome(name, Verdict.UNSUPPORTED, str(refusal))
        except Failure as failure:
            observing_failure = failure.amended(summary=f"with inner tensors as outputs, {failure.summary}")
            return self._failed(name, Counterexample(self._backend, self._run_bare, case, observing_failure))
        values = {**self._values, **observed}
        judged = judge_segments(
            self._graph, case.inputs, observed, self._numerics, lambda node: bool(self._cut(node, values, 1))
        )
        if isinstance(judged, WrongNode):
            return self._blame(name, judged.position, values, case, judged.failure)
        return judged

    def _end_to_end(self, outputs: Arrays) -> list[Outcome]:
        name, graph = "check.end-to-end", self._graph
        bounds, gap = envelopes(graph, self._case.inputs, self._numerics)
        # Our own plain evaluation is a legal one. Where the estimate misses even that, it is not to be trusted.
        bounds = {key: x for key, x in bounds.items() if key in self._values and x.contains(self._values[key]).all()}
        try:
            evidence = _judge(outputs, bounds)
        except Failure as failure:
            position, case, first = self._first_wrong(bounds) or (None, self._case, failure)
            if position is None:
                return [
                    Counterexample(self._backend, self._run_bare, case, first).outcome(
                        name, ALLOWED, self._seed, self._record
                    )
                ]
            return [self._blame(name, position, self._values, case, first)]
        if missing := [output for output in graph.outputs if output not in bounds]:
            return [_outcome(name, Verdict.UNDECIDED, f"there is no tolerance for {', '.join(missing)}: {gap}")]
        widths = ", ".join(filter(None, (_tolerance(output, bounds[output]) for output in graph.outputs)))
        return [_judged(name, evidence, widths and f"the outputs are within the tolerance, which is {widths}")]

    def _against(self) -> list[Outcome]:
        name, backend, comparison = "check.against", self._backend, self._comparison
        if comparison is None:
            return []
        measure = partial(comparison.distance, backend)
        try:
            distance = backend.attempt(partial(measure, self._case))
        except Unsupported as refusal:
            return [_outcome(name, Verdict.UNSUPPORTED, str(refusal))]
        except (CannotJudge, InvalidGraph) as gap:
            return [_outcome(name, Verdict.UNDECIDED, f"it is not known which outputs can be compared: {gap}")]
        except Failure as failure:
            return [
                Counterexample(backend, measure, self._case, failure).outcome(name, ALLOWED, self._seed, self._record)
            ]
        return [_judged(name, Evidence() if distance is None else Evidence.checked() + Evidence(ulp=distance))]

    def _first_wrong(self, bounds: Mapping[str, Interval]) -> tuple[int, GraphCase, Failure] | None:
        """The position of the last node in the shortest start of the model that goes wrong."""
        found = {}

        def is_wrong(position: int) -> bool:
            names = [name for name in crossing(self._graph, position + 1) if name in bounds]
            with contextlib.suppress(Unsupported):
                case = piece(self._graph, self._values, names)
                try:
                    _judge(self._run(case) if names else {}, bounds)
                except Failure as failure:
                    found[position] = position, case, failure
            return position in found

        return found.get(bisect_left(range(len(self._graph.nodes)), True, key=is_wrong))

    def _blame(self, name: str, position: int, values: Arrays, case: GraphCase, failure: Failure) -> Outcome:
        """With the smallest piece of the model before the node that fails by itself, or else the case as it is."""
        node = self._graph.nodes[position]
        heading = f"the first wrong node is {label(node)}: {failure.summary}"
        cuts = (self._cut(node, values, count) for count in (_PIECE_NODES if self._reduce else ()))
        if counterexample := next(filter(None, cuts), None):
            outcome = self._failed(name, counterexample)
        else:
            counterexample = Counterexample(self._backend, self._run_bare, case, failure)
            outcome = counterexample.outcome(name, ALLOWED, self._seed, self._record)
        size = len(counterexample.case.model.graph.node)
        message = f"{heading}\nThe reproducer has {size} {'node' if size == 1 else 'nodes'}."
        return replace(outcome, result=replace(outcome.result, message=message))

    def _cut(self, node: Node, values: Arrays, count: int) -> Counterexample[GraphCase] | None:
        """The node and those before it, `count` in all, if they fail as a model of their own."""
        with contextlib.suppress(Unsupported, CannotJudge, InvalidGraph):
            case = piece(self._graph, values, filter(None, node.outputs), count)
            return Counterexample.of(self._backend, partial(check_graph, self._backend), case)
        return None

    def _failed(self, name: str, counterexample: Counterexample[GraphCase]) -> Outcome:
        deadline = time.monotonic() + _REDUCTION_SECONDS
        counterexample.reduce(lambda: self._reduce and time.monotonic() < deadline)
        return counterexample.outcome(name, ALLOWED, self._seed, self._record)


def _judge(outputs: Arrays, bounds: Mapping[str, Interval]) -> Evidence:
    return sum((judge_tensor(name, outputs[name], bounds[name]) for name in outputs if name in bounds), Evidence())


@np.errstate(all="ignore")
def _tolerance(name: str, bounds: Interval) -> str:
    if not (bounds.type.is_float and bounds.is_ordinary and bounds.hi.any()):
        return ""
    share = np.median(bounds.hi - bounds.lo) / np.sqrt(np.mean(np.square(bounds.hi + bounds.lo)))
    return f"typically {share:.1e} of the RMS of {name}"


def _listed(items: Iterable[str], separator: str, most: int = _LISTED_NODES) -> str:
    listed = list(items)
    return separator.join([*listed[:most], f"and {len(listed) - most} more"] if listed[most:] else listed)


def _outcome(name: str, verdict: Verdict, message: str) -> Outcome:
    return Outcome(Result(id=name, verdict=verdict, route="direct", message=message))


def _judged(name: str, evidence: Evidence, note: str = "") -> Outcome:
    counts = CaseCounts()
    counts.add(evidence)
    verdict, reason = counts.verdict()
    return Outcome(counts.result(name, verdict, "; ".join(filter(None, (reason, note)))))
