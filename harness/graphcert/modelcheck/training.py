"""`graphcert check --train`: the steps of a user's model, in lockstep.

Where the bounds of `check.training` are wide, a tensor is decided only if it is also within 1/16 of the float64 result
from the same operands.

Since returning a tensor changes what gets compiled, `check.training-fused` runs the first step again for its loss,
gradients and state alone. That is compared with the judged step, so an error under 1/8 of the RMS passes, and a larger
one leaves the outputs undecided. An operator without a gradient is named, with status 2.
"""

from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from graphcert.driver.checks import check_graph
from graphcert.driver.target import Target
from graphcert.estimates.drift import estimate_in_training
from graphcert.estimates.ensemble import percent
from graphcert.findings.counterexample import Counterexample
from graphcert.findings.investigation import Inquiry, Investigation
from graphcert.interface import names
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import Run, TrainingCase
from graphcert.interface.description import Feature
from graphcert.interface.errors import CannotJudge, Unsupported
from graphcert.interface.failure import Failure
from graphcert.interface.program import Program
from graphcert.interface.thresholds import MOST_DRIFT, SLIGHT
from graphcert.lowering.session import LoweredSession
from graphcert.modelcheck.trial import judged, saying, verdict
from graphcert.models.cutting import label
from graphcert.models.store import TensorStore
from graphcert.ops.graph import Graph
from graphcert.ops.microbatch import micro_batch
from graphcert.oracle.distance import rms
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.large_step import StepJudge
from graphcert.oracle.observations import Observations
from graphcert.oracle.semantics import starting_state
from graphcert.results.records import OUTPUTS, Outcome, Verdict
from graphcert.results.text import listed
from graphcert.suite.requirement import for_given_cases
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import type_of


@dataclass
class TrainingCheck:
    """One case of `training_case` on one backend."""

    backend: Target
    case: TrainingCase
    _first: Arrays = field(default_factory=dict)  # what the first step returned

    def __post_init__(self) -> None:
        self._judge = StepJudge(self.case.program, self.backend.numerics, estimate_in_training)

    def evidence(self) -> Evidence:
        """Judge all steps, and raise `Failure` for the first wrong tensor, gradient or update."""
        evidence, state = Evidence(), starting_state(self.case.program)
        for step, (run, seen) in enumerate(self._steps(self.backend, self.case.program)):
            try:
                evidence += self._judge.judge({name: x[0, 0, 0, ...] for name, x in run.inputs.items()}, state, seen)
            except Failure as failure:
                raise failure.amended(step=step) from None
            state, self._first = {name: seen[name] for name in state}, self._first or seen
        return evidence

    def outcomes(self, inquiry: Inquiry) -> Iterator[Outcome]:
        try:
            evidence = self.backend.attempt(self.evidence)
        except Unsupported as refusal:
            yield self._routed(verdict(TRAINING.id, Verdict.UNSUPPORTED, str(refusal)))
            yield verdict(OUTPUTS, Verdict.UNDECIDED, "the backend refuses the program")
            return
        except CannotJudge as gap:
            yield verdict(OUTPUTS, Verdict.UNDECIDED, str(gap))
            return
        except Failure as failure:
            yield self._failed(failure, inquiry)
            return
        program, steps = self.case.program, len(self.case.history)
        gradients = sum(name.startswith(names.GRADIENT) for name in program.observe)
        note = f"{gradients} gradients and {len(program.weights)} updates were judged in each of {steps} steps"
        yield self._routed(judged(TRAINING.id, evidence, note))
        if loose := list(self._judge.loose):
            why = "its bounds are wide and it is far from the float64 result, or it is not finite"
            yield verdict(OUTPUTS, Verdict.UNDECIDED, f"a gross error in {listed(loose)} would not have shown: {why}")
        else:
            yield from map(self._routed, self._fused(inquiry))

    def _steps(self, backend: Target, program: Program) -> Generator[tuple[Run, Arrays], None, None]:
        with backend.open(program) as session:
            session.prepare()
            if Feature.SEED in program.features():
                session.set_seed(0)
            for step, run in enumerate(each for each in self.case.history if isinstance(each, Run)):
                outputs, seen = dict(session.run(run.inputs)), TensorStore()
                Observations(program, micro_batch(program), outputs, step)
                seen.add((name, outputs.pop(name)[0, ...]) for name in program.observe)
                if isinstance(session, LoweredSession):
                    session.steps_run.clear()  # each holds all the state
                yield run, seen

    def _fused(self, inquiry: Inquiry) -> Iterator[Outcome]:
        """Run the first step again for its results alone, since observing a tensor changes what gets compiled."""
        name, program = "check.training-fused", self.case.program
        wanted = [str(program.loss), *map(names.gradient, program.weights), *program.state()]
        masks = [each for each in program.observe if self._first[each].dtype == bool]
        bare = replace(program, observe={each: program.observe[each] for each in (*wanted, *masks)})

        def first_step(backend: Target, case: TrainingCase) -> Arrays:
            with closing(self._steps(backend, case.program)) as steps:
                return next(steps)[1]

        case = replace(self.case, program=bare)
        try:
            seen = self.backend.attempt(partial(first_step, self.backend, case))
        except Unsupported as refusal:
            yield verdict(name, Verdict.UNSUPPORTED, str(refusal))
            yield verdict(
                OUTPUTS, Verdict.UNDECIDED, "the backend refuses the program unless inner tensors are returned"
            )
            return
        except Failure as failure:
            found = Counterexample(self.backend, first_step, case, failure, is_fixed=True)
            investigation = Investigation(found, name, TRAINING.rule, inquiry)
            investigation.run()
            yield investigation.outcome()
            return
        if not all(np.array_equal(seen[each], self._first[each]) for each in masks):
            yield verdict(
                name, Verdict.UNDECIDED, "the masks depend on what is observed, so the runs cannot be compared"
            )
            return
        shares = _shares(bare, seen, self._first)
        worst = max(shares, key=shares.__getitem__)
        message = f"with no inner tensor returned, {worst} differs the most from the judged step"
        message += f", by {percent(shares[worst])} of its RMS"
        if shares[worst] <= MOST_DRIFT:
            yield judged(name, Evidence.checked(len(shares)), message)
        else:
            yield verdict(
                OUTPUTS, Verdict.UNDECIDED, f"{message}. Either a fusion is wrong, or rounding errors grow that much."
            )

    def _failed(self, failure: Failure, inquiry: Inquiry) -> Outcome:
        """Investigate a failure. If the wrong tensor's nodes also fail as a plain model, that is the reproducer."""
        name, step = failure.details.get("tensor", ""), failure.details.get("step", len(self.case.history))
        piece = self._judge.piece(name) if "elements" in failure.details else None
        where = self._described(name, step) if "elements" in failure.details else ""
        case = replace(self.case, history=self.case.history[: step + 1])
        found = Counterexample[Any](self.backend, _check, case, failure, is_fixed=True)
        pieces = (Counterexample.of(self.backend, check_graph, x) for x in [piece] if x)
        investigation = Investigation(found, TRAINING.id, TRAINING.rule, inquiry)
        investigation.run(pieces=filter(None, pieces))
        outcome = investigation.outcome()
        if investigation.reduced.case is case:
            return saying(outcome, where, outcome.result.message)
        return saying(outcome, where, failure.summary, f"As a plain model, and reduced: {outcome.result.message}")

    def _described(self, name: str, step: int) -> str:
        program, tensor = self.case.program, name.removeprefix(names.GRADIENT)
        nodes = Graph.from_model(program.model).nodes
        if name.startswith(names.GRADIENT):
            readers = listed([label(node) for node in nodes if tensor in node.inputs] or ["the loss scale"])
            return f"The first wrong gradient is that of {tensor}, in step {step}, through {readers}."
        if makers := [label(node) for node in nodes if name in node.outputs]:
            return f"The first wrong tensor is {name}, in step {step}, from {makers[0]}."
        return f"All gradients are right in step {step}. The first wrong update is that of {name}."

    def _routed(self, outcome: Outcome) -> Outcome:
        return replace(outcome, result=replace(outcome.result, route=self.backend.program_route))


@np.errstate(all="ignore")
def _shares(program: Program, seen: Arrays, judged: Arrays) -> dict[str, float]:
    """Measure how far each result is from that of the judged step, and state by how far that step moved it."""
    start, shares = starting_state(program), {}
    sizes = {weight: rms(as_float64(judged[names.gradient(weight)])) for weight in program.weights}
    least = SLIGHT * float(np.median(list(sizes.values())))  # a smaller gradient may be nothing but rounding errors
    noise = {weight for weight, size in sizes.items() if size < least}
    for name in program.observe:
        is_gradient = name.startswith(names.GRADIENT)
        if not is_gradient and any(name == each or name.startswith(names.slot(each, "")) for each in noise):
            continue  # which an adaptive optimizer blows up to whole steps
        right = as_float64(judged[name])
        last_bit = type_of(judged[name]).epsilon * rms(right) if type_of(judged[name]).is_float else 0
        size = max(rms(right - as_float64(start.get(name, np.zeros(())))), least * is_gradient, 8 * last_bit)
        error = rms(np.nan_to_num(as_float64(seen[name]) - right, nan=np.inf, posinf=np.inf))
        shares[name] = error / size if size else np.inf if error else 0.0
    return shares


def _check(backend: Target, case: TrainingCase) -> Evidence:
    return TrainingCheck(backend, case).evidence()


TRAINING = for_given_cases(
    "check.training", "Each tensor, gradient and update of a step follows from those before it.", _check
)
