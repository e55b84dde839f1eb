"""One model with one set of inputs on one backend, as all checks of it need it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from onnx import ModelProto

from graphcert.driver.comparison import Comparison
from graphcert.driver.counts import CaseCounts
from graphcert.driver.target import Target
from graphcert.findings.counterexample import Counterexample
from graphcert.findings.investigation import Inquiry, Investigation
from graphcert.findings.rules import ALLOWED
from graphcert.interface.arrays import Array, Arrays, overlaid, shape_and_type
from graphcert.interface.cases import Answers, GraphCase
from graphcert.interface.errors import CannotJudge
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.numerics import Numerics
from graphcert.interface.progress import counted
from graphcert.models.cutting import (
    label,
    observing,
    referring_model,
    size_of,
    stretch_case,
    stretches,
    with_late_weights,
)
from graphcert.models.store import TensorStore
from graphcert.models.unrolling import unrolled
from graphcert.models.values import plain_values
from graphcert.ops.custom import read_model
from graphcert.ops.functions import inlined
from graphcert.ops.graph import Graph, Node, declared_type, nodes_with_functions
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.oracle.declared import inside_layers, quantized_layers
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import allowing_double_rounding
from graphcert.results.records import Outcome, Result, Verdict
from graphcert.tensors.form import require_form, require_names

MOST_RETURNED = 2**25  # elements, from one run


@dataclass
class Trial:
    """A case on a backend, whose compiled model has run on the `earlier` inputs before. `answer` is what it gave.

    Our own values of its tensors may already be `known`. If it `follows_on`, as a decoder's step does on another, the
    models that return inner tensors run on the last earlier inputs first, so that stale state shows at its node.
    """

    backend: Target
    case: GraphCase
    inquiry: Inquiry
    comparison: Comparison | None
    earlier: Sequence[Arrays] = ()
    answer: Arrays | None = None
    known: Arrays | None = None
    follows_on: bool = False

    @cached_property
    def sequence(self) -> GraphCase:
        """The case with its earlier runs."""
        first, *later = *self.earlier, self.case.inputs
        return GraphCase(self.case.model, first, later) if later else self.case

    @cached_property
    def model(self) -> ModelProto:
        """The model, rewritten so that it has the tensors of `graph`."""
        model = inlined(self.case.model)
        if not self.has_bodies:
            return model
        plain = referring_model(self.graph)
        plain.ir_version = max(plain.ir_version, model.ir_version)
        return plain

    @property
    def has_bodies(self) -> bool:
        return any(has_trait(node.op_type, Trait.UNROLLS) for node in nodes_with_functions(self.case.model))

    @cached_property
    def graph(self) -> Graph:
        """The graph with its control flow unrolled. Raises `CannotJudge` if it has values that are not numbers."""
        return with_late_weights(unrolled(read_model(self.case.model), self.case.inputs))

    @cached_property
    def values(self) -> Arrays:
        """The value of every tensor that we can compute."""
        return plain_values(self.graph, self.case.inputs) if self.known is None or self.has_bodies else self.known

    @cached_property
    def shapes_and_types(self) -> dict[str, Array]:
        """The shape and type of each result that we can compute."""
        return {name: shape_and_type(self.values[name]) for name in self.tensors if name in self.values}

    def elements(self, names: Iterable[str]) -> int:
        return sum(size_of(name, self.shapes_and_types) for name in names)

    @property
    def needs_several_runs(self) -> bool:
        """Tell whether it must run in stretches, since it has only tensors, and too many to hold at once."""
        has_containers = any(has_trait(node.op, Trait.CONTAINS) for node in self.graph.nodes)
        return not has_containers and self.elements(self.tensors) > MOST_RETURNED

    @cached_property
    def outputs(self) -> dict[str, Array]:
        """The outputs of the model as its user runs it."""
        return self.run(self.backend, self.sequence) if self.answer is None else dict(self.answer)

    @property
    def numerics(self) -> Numerics:
        return allowing_double_rounding(self.backend.numerics)

    @property
    def tensors(self) -> list[str]:
        return [name for node in self.graph.nodes for name in node.outputs if name]

    @cached_property
    def layers(self) -> dict[str, Graph]:
        """The quantised layers that the backend declares that it computes as one, by their results."""
        return quantized_layers(self.graph) if self.numerics.requantization else {}

    @cached_property
    def inside_layers(self) -> set[str]:
        return inside_layers(self.graph, self.layers)

    def label(self, node: Node) -> str:
        """Name a node, and before it the main one of any layer that it ends."""
        layer = self.layers.get(node.outputs[0])
        inner = [each for each in layer.nodes[:-1] if each.op not in ("DequantizeLinear", "Constant")] if layer else []
        return " with ".join(map(label, [*inner[:1], node]))

    def observing(self, names: Iterable[str]) -> GraphCase:
        returned = (name for name in names if name not in self.inside_layers)
        first, *later = *(self.earlier[-1:] if self.follows_on and not self.has_bodies else ()), self.case.inputs
        return GraphCase(observing(self.model, returned, self.values), first, later)

    def stretches(self, observed: Arrays) -> Iterator[GraphCase]:
        """Yield cases that together return every tensor. Each is fed from what has been `observed` until then."""
        if not self.needs_several_runs:
            yield self.observing(self.tensors)
            return
        parts = list(stretches(self.graph, self.shapes_and_types, MOST_RETURNED // 2))
        for nodes in counted("running it in stretches", parts, len(parts)):
            made = [name for node in nodes for name in node.outputs if name]
            yield stretch_case(self.graph, nodes, overlaid(observed, self.values), made)

    def every_tensor(self, backend: Target) -> Arrays:
        """Return every tensor as a backend computes it."""
        observed = TensorStore()
        for case in self.stretches(observed):
            observed.add(self.run(backend, case).items())
        return observed

    def run(self, backend: Target, case: GraphCase) -> dict[str, Array]:
        """Get the outputs of a case's last run."""
        return dict(backend.attempt(lambda: self.run_and_check_shapes(backend, case))[-1])

    def run_and_check_shapes(self, backend: Target, case: GraphCase) -> Answers:
        """Run a case, and require each output to have the type and the lengths that the model declares."""
        answers = backend.answers(case)
        for run, outputs in enumerate(answers):
            try:
                self._require_declared_form(case, outputs)
            except Failure as failure:
                raise (failure.amended(run=run) if case.later else failure) from None
        return answers

    def _require_declared_form(self, case: GraphCase, outputs: Arrays) -> None:
        require_names(outputs, (value.name for value in case.model.graph.output))
        own = {value.name for value in self.case.model.graph.output}
        for value in (each for each in case.model.graph.output if each.name in own):
            try:
                type_, shape = declared_type(value)
            except CannotJudge:
                continue
            actual, shape = outputs[value.name], None if type_.nesting else shape
            if shape is not None and len(shape) != actual.ndim:
                summary = f"{value.name} has shape {list(actual.shape)}, and the model declares {list(shape)}"
                raise Failure(Cause.WRONG_SHAPE, summary, tensor=value.name)
            sizes = zip(actual.shape if shape is None else shape, actual.shape, strict=True)
            require_form(value.name, actual, type_.dtype, tuple(a if isinstance(a, int) else b for a, b in sizes))

    def shown_by(
        self, judge: Callable[[Arrays], object], case: GraphCase, failure: Failure
    ) -> Counterexample[GraphCase]:
        """Make a counterexample of a case whose last run this judge has failed. It knows no other case."""
        failure = failure.amended(run=len(case.later)) if case.later else failure
        return Counterexample(self.backend, lambda *both: judge(self.run(*both)), case, failure, is_fixed=True)

    def misshapen(self, name: str, case: GraphCase, failure: Failure) -> Outcome:
        """Investigate a case that did not even give outputs of the declared form."""
        return self.investigated(name, Counterexample(self.backend, self.run_and_check_shapes, case, failure))

    def investigated(
        self,
        name: str,
        found: Counterexample[GraphCase],
        statement: str = ALLOWED,
        pieces: Iterable[Counterexample[GraphCase]] = (),
        are_proven: bool = False,
    ) -> Outcome:
        """Turn a failure into an outcome, whose message ends with the size of the reproducer."""
        investigation = Investigation(found, name, statement, self.inquiry)
        investigation.run(pieces=pieces, are_proven=are_proven)
        outcome, size = investigation.outcome(), len(investigation.reduced.case.model.graph.node)
        return saying(outcome, outcome.result.message, f"The reproducer has {size} {'node' if size == 1 else 'nodes'}.")


def verdict(name: str, verdict: Verdict, message: str) -> Outcome:
    return Outcome(Result(id=name, verdict=verdict, route="direct", message=message))


def judged(name: str, evidence: Evidence, note: str = "") -> Outcome:
    counts = CaseCounts()
    counts.add(evidence)
    found, reason = counts.verdict()
    return Outcome(counts.result(name, found, "; ".join(filter(None, (reason, note)))))


def saying(outcome: Outcome, *lines: str) -> Outcome:
    return replace(outcome, result=replace(outcome.result, message="\n".join(filter(None, lines))))
