"""What `graphcert check` does with a model, a test-data folder or a finding."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from onnx import ModelProto

from graphcert.driver.checks import check_case
from graphcert.driver.comparison import Comparison
from graphcert.driver.target import Target
from graphcert.findings.hints import as_arguments, tighter
from graphcert.findings.investigation import Inquiry
from graphcert.findings.reduction import Budget
from graphcert.findings.rules import ALLOWED, STRICT_RULES
from graphcert.generate.fitting import as_taken
from graphcert.interface.cases import GraphCase
from graphcert.interface.description import Description
from graphcert.interface.errors import CannotJudge, InvalidGraph, SetupError, Unsupported
from graphcert.interface.failure import WRONG_ANSWERS, Cause, Failure
from graphcert.modelcheck.decoding import Decoded, decoded
from graphcert.modelcheck.deep_check import DeepCheck, Doubt
from graphcert.modelcheck.references import Agreement, Tolerance, with_other, with_stored
from graphcert.modelcheck.subjects import CheckInput
from graphcert.modelcheck.trial import Trial, saying, verdict
from graphcert.models.cutting import label
from graphcert.models.decoders import cache_outputs
from graphcert.models.testdata import MODEL_FILE, DataSet
from graphcert.models.weight_files import MOST_HELD, weight_count
from graphcert.ops.graph import OBJECTION, Graph, nested_nodes
from graphcert.ops.validity import require_valid
from graphcert.oracle.case_bounds import bounds_of
from graphcert.oracle.evidence import Evidence
from graphcert.results.records import FAILED, OUTPUTS, SKIPPED, Outcome, Verdict
from graphcert.results.text import listed
from graphcert.suite.examination import Examination, Terms
from graphcert.suite.requirement import Requirement, for_given_cases

_MOST_NODES = 100  # beyond which bounds carried through the whole graph cost much and say nothing
_TIGHT_ENOUGH = 0.9


@dataclass
class Replay:
    """One subject on one backend. A decoder whose cache we generate gets `steps` further tokens."""

    subject: CheckInput
    backend: Target
    inquiry: Inquiry
    comparison: Comparison | None
    tolerance: Tolerance
    steps: int = 0

    def __post_init__(self) -> None:
        """Fix the model's shapes for a device that needs that, if all its data sets have the same."""
        self._decoded: Decoded | None = None
        if (sets := self.subject.sets) and self.backend.description.static_shapes:
            with contextlib.suppress(CannotJudge, InvalidGraph):
                first, *later = (each.case.inputs for each in sets)
                fixed = as_taken(GraphCase(sets[0].case.model, first, later), Description(static_shapes=True))
                if len(fixed.runs) == len(sets):
                    sets = [replace(each, case=GraphCase(fixed.model, each.case.inputs), decoder=None) for each in sets]
                    self.subject = replace(self.subject, sets=sets)

    def outcomes(self) -> Iterator[Outcome]:
        subject, whole, other = self.subject, None, self.comparison
        if (subject.needs_other and not other) or (subject.needs_limit and other and other.limit is None):
            options = "--against and --max-ulp" if subject.needs_limit else "--against"
            advice = f"this finding is a distance from another backend, so its replay needs {options}"
            yield verdict(SKIPPED, Verdict.UNDECIDED, advice)
        if subject.requirement or subject.is_large or not subject.sets:
            yield self._examined(
                subject.requirement or for_given_cases("check.given", ALLOWED, check_case), self.comparison
            )
            return
        first, prompt = subject.sets[0].case, subject.sets[0]
        if prompt.decoder and self.steps:
            self._decoded = decoded(self.backend, prompt, prompt.decoder, self.steps, self.inquiry.seed)
            self.subject = replace(subject, sets=self._decoded.sets)
            yield from [verdict(SKIPPED, Verdict.UNDECIDED, self._decoded.ending)] * bool(self._decoded.ending)
        if rejection := self._rejection_of_made_up_inputs():
            yield verdict(SKIPPED, Verdict.UNDECIDED, rejection)
            return
        has_objection = any(node.doc_string.startswith(OBJECTION) for node in first.model.graph.node)
        if _is_small(first.model) and not (self._is_vast or has_objection):
            whole = self._examined(for_given_cases("check.given", ALLOWED, check_case))
            if whole.result.verdict in FAILED and not subject.is_finding:
                yield from self._with_every_wrong_node(whole)
                return
            if whole.result.verdict != Verdict.UNDECIDED:
                yield whole
            if whole.result.verdict not in (Verdict.PASS, Verdict.UNDECIDED):
                return
        has_failed = False
        for rule in (rule for rule in STRICT_RULES if whole and rule.applies_to(first)):
            strict = self._examined(for_given_cases(rule.id, rule.statement, rule.check))
            if strict.result.verdict in (*FAILED, Verdict.ERROR):
                has_failed = True
                yield strict
        if not has_failed:
            yield from self._of_sets(is_judged=bool(whole and whole.result.verdict == Verdict.PASS))

    def _rejection_of_made_up_inputs(self) -> str:
        """Say why the backend rejects inputs that we generated and cannot show to be valid. That is no failure.

        Nor is it one to reject a model to which ONNX's checker objects, for which this raises `SetupError`.
        """
        trial, first = self._trials[0], self.subject.sets[0]
        try:
            if first.is_made_up or first.objections:
                trial.run(self._answered, self._sequence)
        except (Unsupported, Failure) as failure:
            if first.objections and (isinstance(failure, Unsupported) or failure.cause not in WRONG_ANSWERS):
                said = failure.summary if isinstance(failure, Failure) else failure
                raise SetupError(
                    f"it is not a valid ONNX model. {first.objections[0]}. The backend does not take it either: {said}"
                ) from None
            if isinstance(failure, Unsupported):
                return ""
            if failure.cause not in WRONG_ANSWERS and failure.details.get("stage") == "run" and not _are_valid(trial):
                advice = "The inputs were generated, and may not suit the model; give some with --inputs or --dim."
                return f"{failure.summary}\n{advice}"
        return ""

    def _examined(self, requirement: Requirement, comparison: Comparison | None = None) -> Outcome:
        inquiry = replace(self.inquiry, budget=Budget()) if self._is_vast else self.inquiry
        terms = Terms(effort="ci", inquiry=inquiry, comparison=comparison, is_replay=True)
        if self.subject.sets:
            outcome = Examination(requirement, self._answered, terms).run([self._sequence])
        else:
            outcome = Examination(requirement, self.backend, terms).run(self.subject.cases)
        return _with_culprits(outcome) if inquiry.budget.calls else outcome

    @cached_property
    def _trials(self) -> list[Trial]:
        """The trials, one for each data set."""
        runs = [data.case.inputs for data in self.subject.sets]
        trial, later_steps = partial(Trial, self.backend), range(2, self.steps + 1) if self._decoded else ()
        return [
            trial(x.case, self.inquiry, self.comparison, runs[:at], known=x.values, follows_on=at in later_steps)
            for at, x in enumerate(self.subject.sets)
        ]

    @property
    def _sequence(self) -> GraphCase:
        """The case in which one compiled model runs all data sets in order."""
        return self._trials[-1].sequence

    @cached_property
    def _answered(self) -> Target:
        """The backend, which runs the model as its user does only once, for all the checks of that run."""
        answers = self._decoded.answers if self._decoded else []
        return self.backend.answering(
            self._sequence, (lambda: answers) if answers and len(answers) == len(self._trials) else None
        )

    @property
    def _is_vast(self) -> bool:
        """Tell whether the model is too large to reduce as a whole, which would hold all its tensors at once."""
        with contextlib.suppress(CannotJudge):
            return any(trial.needs_several_runs for trial in self._trials)
        return False

    def _with_every_wrong_node(self, whole: Outcome) -> Iterator[Outcome]:
        """Look for further wrong nodes one by one, since reduction keeps only one cause of several."""
        yield whole
        trial = self._trials[0]
        with contextlib.suppress(CannotJudge):
            if whole.result.cause == Cause.WRONG_VALUE and len(trial.graph.nodes) > 1:
                # A single wrong node mostly repeats the failure, but it may be another bug than the waived one.
                is_waived = whole.result.verdict == Verdict.WAIVED
                yield from DeepCheck(trial).wrong_nodes(least=1 if self._is_vast or is_waived else 2)

    def _of_sets(self, is_judged: bool) -> Iterator[Outcome]:
        """Judge each data set. `is_judged` says that worst-case bounds on the whole model were met."""
        last, sets = self._trials[-1], self.subject.sets
        try:
            answers = self.backend.attempt(lambda: last.run_and_check_shapes(self._answered, last.sequence))
        except Unsupported as refusal:
            yield verdict("check.end-to-end", Verdict.UNSUPPORTED, str(refusal))
            return
        except Failure as failure:
            yield last.misshapen("check.end-to-end", last.sequence, failure)
            return
        for data, trial, answer in zip(sets, self._trials, answers, strict=True):
            has_failed = False
            # The trial is copied, so that one data set's tensors are gone before the next one's are made.
            for outcome in self._of_set(data, replace(trial, answer=answer), is_judged):
                has_failed |= outcome.result.verdict in FAILED
                yield named(outcome, data.name if len(sets) > 1 else "")
            if has_failed and self._decoded:  # later steps would repeat it
                return

    def _of_set(self, data: DataSet, trial: Trial, is_judged: bool) -> Iterator[Outcome]:
        doubts, has_failed = dict[str, Doubt](), False
        if not (is_judged and self._has_tight_bounds(trial)):
            try:
                deep = DeepCheck(trial)
            except CannotJudge as gap:
                doubts = dict.fromkeys(trial.outputs, Doubt("no rule", str(gap)))
            else:
                for outcome in deep.outcomes():
                    is_estimate = outcome.result.id == "check.end-to-end" and outcome.result.verdict == Verdict.PASS
                    caveat = f"That holds only for these inputs, in which {listed(data.constant_inputs)} did not vary."
                    needs_caveat = is_estimate and data.constant_inputs
                    yield saying(outcome, outcome.result.message, caveat) if needs_caveat else outcome
                doubts, has_failed = deep.open, deep.has_failed
        without_rule = {name for name, doubt in doubts.items() if doubt.source == "no rule"}
        agreements: list[Agreement] = []
        if data.outputs:
            agreements.append(with_stored(trial, data.outputs, self.tolerance, without_rule))
        if self.comparison:
            agreements.append(
                with_other(trial, replace(self.comparison, knows_undefined=is_judged), doubts, without_rule)
            )
        yield from (each.outcome for each in agreements)
        left = [name for name in doubts if not any(name in each.decided for each in agreements)]
        if left and not has_failed and not any(each.outcome.result.verdict in FAILED for each in agreements):
            doubt = doubts[left[0]]
            message = f"a gross error in {listed(left)} would not have shown: {doubt.why}. "
            message += f"What would decide it: {_remedy(trial, doubt)}."
            yield verdict(OUTPUTS, Verdict.UNDECIDED, message)

    def _has_tight_bounds(self, trial: Trial) -> bool:
        """Tell whether each output has tight bounds.

        NaN is nearly any mistake's answer too, so it counts only where a finding is about it.
        """
        for name in trial.graph.outputs:
            shown, nans = Evidence(), 0
            for _, each in bounds_of(self._sequence).of_output(trial.numerics, name, len(trial.earlier)):
                nans += 0 if self.subject.is_finding or not each.type.is_float else int(np.count_nonzero(each.only_nan))
                shown += Evidence.of(each)
            size = max(shown.elements, 1) if name in cache_outputs(trial.graph) else trial.outputs[name].size
            if shown.decided < _TIGHT_ENOUGH * shown.elements or 2 * (shown.decided - nans) < size:
                return False
        return True


def _are_valid(trial: Trial) -> bool:
    """Tell whether our own evaluation reaches every node, and finds no operand that the node does not take."""
    try:
        for node in trial.graph.nodes:
            if not all(name in trial.values for name in node.outputs if name):
                return False
            require_valid(node, [trial.values.get(name) for name in node.inputs])
    except (CannotJudge, InvalidGraph):
        return False
    return True


def _remedy(trial: Trial, doubt: Doubt) -> str:
    if doubt.source == "inputs":
        return "other values with --inputs"
    remedy = "stored outputs that it matches" + ", or a golden backend with --against" * (not trial.comparison)
    if doubt.source == "rounding" and (changes := tighter(trial.numerics, partial(_decides, trial))):
        return f"declaring Numerics({as_arguments(changes)}), with which it passes, or {remedy}"
    return remedy


def _decides(trial: Trial, changes: Mapping[str, Any]) -> bool:
    quiet = replace(trial.inquiry, budget=Budget(), explains=False, on_found=None)
    return DeepCheck(replace(trial, backend=trial.backend.declaring(**changes), inquiry=quiet)).decides_outputs()


def named(outcome: Outcome, part: str) -> Outcome:
    """Add the name of a data set or a folder to an outcome's id."""
    stem, _, inner = outcome.result.id.removesuffix("]").partition("[")
    name = f"{stem}[{'/'.join(filter(None, (part, inner)))}]"
    return replace(outcome, result=replace(outcome.result, id=name)) if part else outcome


def _is_small(model: ModelProto) -> bool:
    return sum(1 for _ in nested_nodes(model.graph.node)) <= _MOST_NODES and weight_count(model) <= MOST_HELD


def _with_culprits(outcome: Outcome) -> Outcome:
    """Return a failure, with the nodes that are left of the user's model once it is reduced."""
    with contextlib.suppress(CannotJudge):
        for folder in outcome.result.findings:
            nodes = Graph.from_model(ModelProto.FromString(outcome.files[f"{folder}/{MODEL_FILE}"])).nodes
            note = f"The reproducer is reduced to {', '.join(map(label, nodes[:12]))}{', ...' * (len(nodes) > 12)}"
            outcome = saying(outcome, outcome.result.message, note)
    return outcome
