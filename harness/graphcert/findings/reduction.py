"""Making a counterexample small without letting it turn into another bug.

A step of reduction is kept only if the case stays valid and defined, and fails with the same cause, message and
severity, and an error that is about as large. So a wrong sign never turns into a rounding error. Beyond that:

- A change of type needs an error that is larger than four roundings in either type.
- Later nodes may enlarge or damp an error. They are still dropped if the backend's own wrong tensor explains what they
  returned.

Two errors are about as large if they are within a factor of 4. All errors beyond 1/4, or 16 steps, count as alike,
since their size depends only on the data. A gross error may shrink 16 times with the sizes of a large case, as it does
in a shorter sum.

A reduction ends after so many calls of the backend or seconds: 40 or 120 at `smoke`; 150 or 600 at `ci`, and at `smoke`
with waivers; 600 or 1,800 at `certify`; 200 or 120 in a hunt; 150 or 30 in `check`. With waivers, `run` allows four
times the seconds, so that a slow machine finds the same signature. A crash uses an eighth of the calls, and a timeout
all. A reduction also ends once the harness has grown by 1 GiB. The finding says if time or memory ended it.

Hypothesis does not shrink a requirement's case. It cannot shrink a tensor's values, and a waiver must be recognised at
every effort, so one reducer with a fixed order does all of it.
"""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Generic, cast

from graphcert.findings.counterexample import C, Counterexample
from graphcert.findings.fingerprint import element_types, symptom
from graphcert.findings.sizing import Sizing
from graphcert.generate.large.recipe import sized
from graphcert.interface.cases import Case, GraphCase
from graphcert.interface.errors import CannotJudge, InvalidGraph, Unsupported
from graphcert.interface.failure import Cause, Failure
from graphcert.isolation.worker import peak_kib
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import TensorType
from graphcert.oracle.case_bounds import bounds_of
from graphcert.oracle.error_size import are_about_as_large
from graphcert.oracle.judge import allowing_double_rounding, judge_graph
from graphcert.oracle.restarts import is_deep
from graphcert.reduce.reduction import lost_nodes, reduce_case
from graphcert.reduce.smaller_graphs import case_without, stretches_to

# The share of the calls that one failing call uses. A crash costs a restart, and a timeout the whole limit.
_SHARES = {Cause.CRASH: 1 / 8, Cause.TIMEOUT: 1, Cause.UNSTABLE: 1}
_MOST_GROWTH_KIB = 2**20  # of the harness's peak memory
_ROUNDINGS = 4
_LONG_SUMS = 4  # the further factor by which a gross error may shrink with a large case, as it does in a shorter sum
CHANCES = 3  # for a race to show


@dataclass(frozen=True)
class Budget:
    """How many calls of the backend a reduction may make, and for how long."""

    calls: int = 0
    seconds: float = 0


class Reduction(Generic[C]):
    """The way from a counterexample to a smaller one with an error of the same kind, and about as large.

    It follows the wrong elements of one `severity`, by default those with the largest error. `basis` is the case in
    which their error was measured. `whole` is the first case that had no more nodes than the `current` one.
    """

    def __init__(self, start: Counterexample[C], severity: str | None = None) -> None:
        self.current = self.basis = self.whole = start
        errors = start.failure.errors
        self.severity = max(errors, key=errors.__getitem__, default=None) if severity is None else severity
        self.sizing = Sizing(origin.sizes if (origin := sized(start.case)) else {})
        self.limit = ""  # the one that ended it, if any

    @property
    def errors(self) -> dict[str, float]:
        """The error of each severity as it was found, with those that have since been cut away."""
        followed = {key: error for key, error in self.basis.failure.errors.items() if key == self.severity}
        return self.current.failure.errors | self.whole.failure.errors | followed

    def is_alike(self, failure: Failure) -> bool:
        """Tell whether a failure has the same cause and message, and an error that is about as large."""
        wanted = self.basis.failure
        if symptom(failure) != symptom(wanted) or bool(failure.errors) != bool(wanted.errors):
            return False
        in_steps = wanted.details.get("counts_steps", False)
        slack = _LONG_SUMS if sized(self.basis.case) and self.severity == "gross" else 1
        return self.severity is None or (
            self.severity in failure.errors
            and failure.details.get("counts_steps", False) == in_steps
            and are_about_as_large(failure.errors[self.severity], wanted.errors[self.severity], in_steps, slack)
        )

    def run(self, budget: Budget, is_known: Callable[[], bool]) -> None:
        """Reduce the case until nothing simpler fails alike, the budget is spent, or the failure `is_known`."""
        self._calls, self._left = budget.calls, budget.calls * (1 - _SHARES.get(self.current.failure.cause, 0))
        self._deadline, self._most_kib = time.monotonic() + budget.seconds, peak_kib() + _MOST_GROWTH_KIB
        self._is_known, self._has_arrived = is_known, is_known()
        if not self._may_go_on():
            return
        if origin := sized(large := cast(GraphCase, self.current.case)):
            self.sizing.lessen(
                origin,
                lambda sizes: self._step(origin.variant.at(sizes)) if self._may_go_on() else None,
                # Runs that repeat the first are there to give a race its chance.
                keeps_runs=self.sizing.varies and not any(bounds_of(large).first_runs),
            )
            if self.sizing.varies and self.sizing.is_large:
                return
        case, run = self.current.case, self.current.failure.details.get("run")
        if isinstance(case, GraphCase) and run is not None and self._may_go_on():
            # Of dozens of runs, the one that went wrong is the one to try alone, or else after the one before.
            needed = case.runs[max(run - 1, 0) : run + 1]
            if not self._step(GraphCase(case.model, needed[-1])) and run and len(case.later) > 1:
                self._step(GraphCase(case.model, needed[0], needed[1:]))
        if self.sizing.is_large:
            self.sizing.note_cut(cast(GraphCase, self.current.case), cast(GraphCase, self._reduced(keeps_values=True)))
        if not self.sizing.is_large:
            self._has_arrived = is_known()
            self._cut_to_wrong_tensor()
            self._reduced(keeps_values=False)
            if self._blames_one_node():
                self._reduced(keeps_values=False)

    def _cut_to_wrong_tensor(self) -> None:
        """Try the last nodes before the wrong tensor of a deep graph, on the backend's own values where it has them."""
        case, backend, tensor = self.current.case, self.current.backend, self.current.failure.details.get("tensor", "")
        if not (
            isinstance(case, GraphCase) and is_deep(case.model.graph.node) and self.current.failure.is_measured_value
        ):
            return
        with contextlib.suppress(Failure, Unsupported, CannotJudge, InvalidGraph):
            graph = bounds_of(case).graph
            values = Evaluator().tensors(graph, case.inputs) | dict(backend.attempt(lambda: backend.answers(case))[0])
            for stretch in stretches_to(graph, values, tensor) if tensor in graph.outputs else ():
                if not self._may_go_on() or self._step(stretch):
                    return

    def _may_go_on(self) -> bool:
        if self._has_arrived or self._left <= 0:
            return False
        if time.monotonic() > self._deadline or peak_kib() > self._most_kib:
            self.limit = "time" if time.monotonic() > self._deadline else "memory"
        return not self.limit

    def _reduced(self, keeps_values: bool) -> Case:
        return reduce_case(self.current.case, lambda each: bool(self._step(each)), self._may_go_on, keeps_values)

    def _step(self, variant: Case) -> bool | None:
        """Go on from a variant if it fails alike. None means that it fails in another way, or not reliably."""
        first, *repeats = tried = [
            self.current.on(cast(C, variant)) for _ in range(CHANCES if self.sizing.varies else 1)
        ]
        self._left -= max(self._calls * _SHARES.get(first.failure.cause, 0), 1) if first else 1
        if not first:
            return None if any(repeats) else False
        alike = [each and next(self._alike_in(each), None) for each in tried]
        has_fewer_nodes = lost_nodes(self.current.case, variant)
        if all(alike) and alike[0]:
            self._take(alike[0], has_fewer_nodes or not isinstance(variant, GraphCase))
        elif has_fewer_nodes and not repeats and self._is_caused_by(first):
            self._start_from(first)
        else:
            return None
        return True

    def _alike_in(self, found: Counterexample[C]) -> Iterator[Counterexample[C]]:
        rule = self.basis.failure.details.get("rule")
        for failure in found.failure.with_behind:
            if (
                failure.details.get("rule") == rule
                and self.is_alike(failure)
                and self._outlasts_retyping(found, failure)
            ):
                yield replace(found, failure=failure)

    def _outlasts_retyping(self, found: Counterexample[C], failure: Failure) -> bool:
        """Tell whether the error is beyond the rounding of the float types that a variant has exchanged.

        An error that either type's rounding could explain may come from something else in the other type.
        """
        before, after = (element_types(each.case) for each in (self.current, found))
        floats = [each for each in before ^ after if each.is_float] if after - before else []
        return not failure.is_measured_value or all(
            failure.errors[str(self.severity)] > _ROUNDINGS * x.epsilon for x in floats
        )

    def _take(self, found: Counterexample[C], is_whole: bool) -> None:
        self.current, self.whole = found, found if is_whole else self.whole
        if origin := sized(found.case):
            self.sizing.sizes = origin.sizes
        self._has_arrived = self._is_known()

    def _start_from(self, cause: Counterexample[C]) -> None:
        errors = cause.failure.errors
        self.basis, self.severity = cause, max(errors, key=errors.__getitem__, default=None)
        self._take(cause, is_whole=True)

    def _is_caused_by(self, part: Counterexample[C]) -> bool:
        """Tell whether a part's error explains this one. Its size may differ, as later nodes enlarge or damp it."""
        whole = self.current
        if not all(_is_small(each.case) and each.failure.is_measured_value for each in (whole, part)):
            return False
        with contextlib.suppress(Failure, Unsupported, CannotJudge, InvalidGraph):
            return _explains(cast(Counterexample[GraphCase], part), cast(Counterexample[GraphCase], whole))
        return False

    def _blames_one_node(self) -> bool:
        """Look for one node whose result has the wrong shape or type, go on from it, and tell whether there was one.

        Such a node is what makes the next one throw, or go wrong.
        """
        case = self.current.case
        if not (self._may_go_on() and _is_small(case) and isinstance(case, GraphCase)):
            return False
        with contextlib.suppress(CannotJudge, InvalidGraph):
            graph = bounds_of(case).graph
            values = Evaluator().tensors(graph, case.inputs)
            for node in graph.nodes[:-1]:
                alone = case_without(graph, values, [other for other in graph.nodes if other is not node])
                found = self.current.on(cast(C, alone)) if alone and self._may_go_on() else None
                if found and found.failure.cause in (Cause.WRONG_SHAPE, Cause.WRONG_TYPE):
                    self._start_from(found)
                    return True
        return False


class LooseReduction(Reduction[C]):
    """A reduction that keeps only the cause and the message. It may end in another bug, so it makes no finding."""

    def _alike_in(self, found: Counterexample[C]) -> Iterator[Counterexample[C]]:
        return iter([found] * (symptom(found.failure) == symptom(self.basis.failure)))

    def _blames_one_node(self) -> bool:
        return False


def _explains(part: Counterexample[GraphCase], whole: Counterexample[GraphCase]) -> bool:
    """Judge the whole's wrong tensor from the part's, as the backend computes that. Raises `Failure` if it is wrong."""
    backend, graph = whole.backend, bounds_of(whole.case).graph
    inner, outer = (each.failure.details.get("tensor", "") for each in (part, whole))
    if inner == outer or outer not in graph.outputs or not any(inner in node.outputs for node in graph.nodes):
        return False
    wrong = backend.attempt(lambda: backend.answers(part.case))[0][inner]
    nodes = (replace(n, outputs=tuple(x + "/unused" * (x == inner) for x in n.outputs)) for n in graph.nodes)
    inputs, given = {**graph.inputs, inner: TensorType.of(wrong)}, {**whole.case.inputs, inner: wrong}
    rest = replace(graph, inputs=inputs, nodes=tuple(nodes), outputs={outer: graph.outputs[outer]}).pruned()
    if inner not in rest.inputs:
        return False
    answers = backend.attempt(lambda: backend.answers(whole.case))[0]
    numerics = allowing_double_rounding(backend.numerics)
    judge_graph(rest, {name: given[name] for name in rest.inputs}, answers, numerics)
    return True


def _is_small(case: Case) -> bool:
    """Tell whether it is a plain graph with one run, all of whose tensors can be held at once."""
    with contextlib.suppress(CannotJudge):
        return isinstance(case, GraphCase) and not (case.later or bounds_of(case).is_large)
    return False
