"""Trying one case of a hunt, and turning a failure into a finding unless its cause is known."""

import contextlib
import random
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import NamedTuple

from graphcert.driver.checks import check_graph
from graphcert.driver.counts import CaseCounts
from graphcert.driver.target import Target
from graphcert.findings.counterexample import Counterexample
from graphcert.findings.fingerprint import Fingerprint, conditions, further_attributes, symptom
from graphcert.findings.investigation import Inquiry, Investigation, OnFound, WaiversFor
from graphcert.findings.reduction import Budget
from graphcert.findings.rules import ALLOWED, LARGE_FINDING, STRICT_RULES, StrictRule
from graphcert.generate.large.recipe import sized
from graphcert.generate.wrapping import Wrapped
from graphcert.hunt.groups import Known
from graphcert.hunt.options import HuntState, Options
from graphcert.hunt.setting_aside import failures_like, limit_among, waivers_for
from graphcert.hunt.yields import Yields
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import Answers, GraphCase
from graphcert.interface.errors import CannotJudge, InvalidGraph, Undeclared, Unsupported
from graphcert.interface.failure import Cause, Failure
from graphcert.ops.custom import read_model
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node
from graphcert.oracle.case_judge import judge_case
from graphcert.oracle.evidence import Evidence
from graphcert.reduce.smaller_graphs import case_without
from graphcert.results.records import Occurrence, Outcome, UsedWaiver, Verdict
from graphcert.tensors.types import type_of

GRACE_SECONDS = 10  # to finish a reduction when the time is up
_BUDGET = Budget(calls=200, seconds=120)
_LARGE_TIMEOUT_FACTOR = 0.25  # for a first try
# Whatever fails only one of these has that one cause.
_STRICT: dict[object, StrictRule] = {rule.check: rule for rule in STRICT_RULES}


def unreduced_id(job: int) -> str:
    return f"hunt.unreduced[{job + 1}]"


class Attempt(Enum):
    """How the attempt at one case ended."""

    PASSED = auto()
    FAILED = auto()
    WASTED = auto()  # refused, beyond our rules, or failed for nothing but a known cause


class Repeat(NamedTuple):
    """A failure with a known cause. If it was reduced, it has its occurrences, and any waivers that excuse them."""

    known: Known
    occurrences: list[Occurrence]
    waivers: list[UsedWaiver]


@dataclass
class Report:
    """What a job has seen since it last reported. `errors` are tracebacks of our own errors.

    `unreduced` is the failure that the job is about to reduce. Only a job's last report has seeds in its `progress`.
    """

    counts: CaseCounts = field(default_factory=CaseCounts)
    found: list[tuple[Known, Outcome]] = field(default_factory=list)
    repeats: list[Repeat] = field(default_factory=list)
    job: int = 0
    yields: Yields = field(default_factory=Yields)
    errors: list[str] = field(default_factory=list)
    fired: Counter[str] = field(default_factory=Counter)
    progress: HuntState = field(default_factory=HuntState)
    unreduced: Outcome | None = None


class Triage:
    """The cases of one job on its backend. A failure that the `baseline` has too is set aside.

    `on_found` gets each failure before it is reduced, under an id of this job's own.
    """

    def __init__(
        self,
        backend: Target,
        seed: int,
        chance: random.Random,
        options: Options,
        baseline: Target | None,
        job: int,
        on_found: OnFound,
    ) -> None:
        self._backend, self._chance, self._job = backend, chance, job
        self._inquiry = Inquiry(record=backend.record(), seed=seed, on_found=on_found)
        self.deadline = 0.0
        # The cases that have passed or failed since it was last emptied, and whether each is from a user's model.
        self.judged: list[tuple[GraphCase, bool]] = []
        self._options, self._baseline = options, baseline
        self._known: list[Known] = []
        # How often nodes with these traits have been reduced to this finding, and their largest error of each severity.
        self._reduced: dict[tuple[Known, frozenset[object]], tuple[int, dict[str, float]]] = {}
        self.report = Report(fired=Counter(dict.fromkeys(backend.passes if backend.reports_passes else (), 0)))

    def attempt(self, case: GraphCase, fired: set[str] | None = None, is_users_model: bool = False) -> Attempt:
        """Try a case, and file its failure if it has one. Then try what is left of it without the nodes to blame.

        The passes that change the case are added to `fired`.
        """
        try:
            counterexample = self._first_failure(case, fired)
        except Undeclared:
            return Attempt.WASTED
        except Unsupported as refusal:
            self.report.counts.add_refusal(refusal)
            return Attempt.WASTED
        except CannotJudge:
            self.report.counts.idle_cases += 1
            return Attempt.WASTED
        self.judged.append((case, is_users_model))
        if counterexample is None:
            return Attempt.PASSED
        before = len(self._known)
        if sized(case):
            confirmed = (
                self._hanging(counterexample) if counterexample.failure.cause is Cause.TIMEOUT else counterexample
            )
            if confirmed:
                self._file(is_users_model, confirmed)
            self.report.counts.idle_cases += not confirmed
            return Attempt.FAILED if len(self._known) > before else Attempt.WASTED
        graph, values = _evaluated(case)
        if not isinstance(case.origin, Wrapped) and self._is_repeat(counterexample, graph, values):
            return Attempt.WASTED
        known, reduced = self._file(is_users_model, counterexample)
        key = known, _traits(self._nodes_like(known, graph, values), values)
        times, errors = self._reduced.get(key, (0, {}))
        larger = {each: max(x, errors.get(each, 0)) for each, x in counterexample.failure.errors.items()}
        self._reduced[key] = times + 1, errors | larger
        is_new = len(self._known) > before
        culprits = {name for node in reduced.model.graph.node for name in node.output}
        gone = [node for node in graph.nodes if culprits.intersection(node.outputs)]
        rest = case_without(graph, values, gone) if gone else None
        is_rest_useful = (
            rest is not None
            and time.monotonic() < self.deadline
            and self.attempt(rest, None, is_users_model) is not Attempt.WASTED
        )
        return Attempt.FAILED if is_new or is_rest_useful else Attempt.WASTED

    def _first_failure(self, case: GraphCase, fired: set[str] | None) -> Counterexample[GraphCase] | None:
        backend = self._backend.for_large_cases(timeout_factor=_LARGE_TIMEOUT_FACTOR) if sized(case) else self._backend

        def judged() -> tuple[Answers, Evidence]:
            answers = (backend if fired is None else backend.watching(fired)).answers(case)
            self.report.fired.update(fired or ())
            return answers, judge_case(case, answers, backend.numerics)

        try:
            answers, evidence = backend.attempt(judged)
        except Failure as failure:
            return Counterexample(backend, check_graph, case, failure)
        for rule in (rule for rule in STRICT_RULES if not sized(case) and rule.applies_to(case)):
            with contextlib.suppress(CannotJudge, InvalidGraph):
                try:
                    rule.strict_judge(case, answers, backend.numerics)
                except Failure as failure:
                    return Counterexample(backend, rule.check, case, failure)
        self.report.counts.add(evidence)
        return None

    def _nodes_like(self, known: Known, graph: Graph, values: Arrays) -> list[Node]:
        """Find the nodes that could fail like a known finding. For a strict rule, the one cause may be in any node."""
        if known.fingerprint.operators is None:
            return list(graph.nodes)
        return known.fingerprint.matching_nodes(graph, values)

    def _is_repeat(self, found: Counterexample[GraphCase], graph: Graph, values: Arrays) -> bool:
        """Tell whether the graph holds a known finding and passes without it. That is far cheaper than reducing."""
        rule, failure = _STRICT.get(found.check), found.failure
        for known in (
            each for each in self._known if each.fingerprint.symptom == symptom(failure, rule.id if rule else None)
        ):
            nodes = self._nodes_like(known, graph, values)
            times, errors = self._reduced.get((known, _traits(nodes, values)), (0, {}))
            worst = failure.behind or failure
            if known.is_waived or self._options.drafts:
                is_within = all(x <= errors.get(key, -1) for each in (failure, worst) for key, x in each.errors.items())
            else:
                is_within = known.is_as_large_as(worst.error)
            # Ever more rarely it is reduced all the same, since a new bug may need the nodes of an old one.
            is_familiar = (rule and not known.is_waived) or self._chance.random() * times > 1
            if nodes and is_within and is_familiar and worst.cause is failure.cause:
                rest = case_without(graph, values, nodes)
                if (rest is None or not found.on(rest)) and (
                    not known.is_waived or self._is_still_set_aside(known, found)
                ):
                    self.report.repeats.append(Repeat(known, [], []))
                    return True
        return False

    def _is_still_set_aside(self, known: Known, found: Counterexample[GraphCase]) -> bool:
        """Tell whether the passes and the baseline explain this case too, and not just the first of its kind."""
        if known.passes and not found.is_right_without(known.passes):
            return False
        theirs = failures_like(found, self._on_baseline) if self._baseline else None
        return theirs is None or (
            bool(theirs) and all(x <= limit_among(theirs, key) for key, x in found.failure.errors.items())
        )

    def _hanging(self, found: Counterexample[GraphCase]) -> Counterexample[GraphCase] | None:
        """Confirm a timeout of a large case, which first got little time, with its whole limit if the hunt has time."""
        patient = self._backend.for_large_cases()
        has_time = time.monotonic() + patient.config.spec.timeout < self.deadline + GRACE_SECONDS
        return found.with_backend(patient) if has_time else None

    def _file(
        self, is_users_model: bool, found: Counterexample[GraphCase], severity: str | None = None
    ) -> tuple[Known, GraphCase]:
        """Give the finding that a failure belongs to, old or new, and its reduced case."""
        seconds = min(_BUDGET.seconds, self.deadline + GRACE_SECONDS - time.monotonic())
        inquiry = replace(self._inquiry, budget=replace(_BUDGET, seconds=seconds), is_users_model=is_users_model)
        strict = _STRICT.get(found.check)
        statement = strict.statement if strict else ALLOWED
        investigation = Investigation(found, unreduced_id(self._job), statement, inquiry, severity)
        try:
            investigation.run()
        finally:  # one that is interrupted half reduced is filed as it is
            known, waivers = self._filed(investigation, strict, bool(sized(found.case)))
        if known.is_waived or self._options.drafts:
            for other in investigation.others(waivers):
                self._file(is_users_model, *other)
        return known, investigation.reduced.case

    def _filed(
        self, investigation: Investigation[GraphCase], strict: StrictRule | None, is_large: bool
    ) -> tuple[Known, WaiversFor]:
        fingerprint = (
            Fingerprint(symptom(investigation.reduced.failure, strict.id)) if strict else investigation.fingerprint
        )
        kind, found = LARGE_FINDING if is_large else "hunt.finding", investigation.occurrences()
        name = strict.id if strict else f"{kind}[{'-'.join(fingerprint.operators or ())}]"
        error = max(each.error or 0 for each in found)
        on_baseline = self._on_baseline if self._baseline and investigation.may_run else None
        for known in (each for each in self._known if each.covers(fingerprint, error)):
            waivers = waivers_for(investigation, name, known.group, self._options, on_baseline)
            if investigation.is_excused(waivers) == known.is_waived:
                passes = list(known.passes) if known.passes and investigation.goes_away(known.passes) else None
                found = [replace(each, passes=passes, group=known.group) for each in found]
                self.report.repeats.append(Repeat(known, *investigation.held_against(found, waivers)))
                return known, waivers
        waivers = waivers_for(investigation, name, investigation.diagnosis.group(name), self._options, on_baseline)
        result = (outcome := investigation.outcome(waivers, name)).result
        known = Known(fingerprint, error, result.verdict is Verdict.WAIVED, result.group, tuple(result.passes or ()))
        self._known.append(known)
        if self._backend.reports_passes:  # a pass that throws or crashes cannot say that it has fired
            self.report.fired.update(known.passes)
        self.report.found.append((known, outcome))
        return known, waivers

    def _on_baseline(self, found: Counterexample[GraphCase]) -> Counterexample[GraphCase] | None:
        assert self._baseline
        is_large = found.backend.config != self._backend.config
        return found.with_backend(self._baseline.for_large_cases() if is_large else self._baseline)


def _traits(nodes: list[Node], values: Arrays) -> frozenset[object]:
    """Gather all about some nodes that a signature names, or that a waiver can set a limit on."""
    types = {type_of(values[name]).name for node in nodes for name in (*node.inputs, *node.outputs) if name}
    return frozenset({*conditions(nodes, values), *types, *further_attributes(nodes)})


def _evaluated(case: GraphCase) -> tuple[Graph, Arrays]:
    graph = read_model(case.model)
    return graph, Evaluator().tensors(graph, case.inputs)
