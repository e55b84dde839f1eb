"""Trying one case of a hunt, and turning a failure into a finding unless its cause is known."""

import contextlib
import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial

from graphcert.driver.checks import AnsweredCase, check_graph, outputs_of
from graphcert.driver.counts import CaseCounts
from graphcert.driver.target import Target
from graphcert.findings.causes import element_types
from graphcert.findings.counterexample import Counterexample
from graphcert.findings.fingerprint import Fingerprint, conditions, symptom
from graphcert.findings.rules import ALLOWED, LARGE_FINDING, STRICT_RULES, StrictRule
from graphcert.generate.large.recipe import SizedCase
from graphcert.generate.validation import validated
from graphcert.generate.wrapping import WrappedCase
from graphcert.hunt.options import CorpusEntry, Options
from graphcert.hunt.yields import Yields
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge, InvalidGraph, Undeclared, Unsupported
from graphcert.interface.failure import Cause, Failure
from graphcert.ops.custom import read_model
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node
from graphcert.oracle.evidence import Evidence
from graphcert.reduce.smaller_graphs import without
from graphcert.results.records import Outcome, UsedWaiver, Verdict
from graphcert.results.waivers import for_hunt
from graphcert.tensors.types import TYPES

GRACE_SECONDS = 10  # to finish a reduction when the time is up


class Attempt(Enum):
    """How the trial of one case ended."""

    PASSED = auto()
    FAILED = auto()
    WASTED = auto()  # refused, beyond our rules, or failed for nothing but a known cause


@dataclass
class Report:
    """What a job has seen since it last reported. `errors` are tracebacks of our own errors."""

    counts: CaseCounts = field(default_factory=CaseCounts)
    found: list[tuple[Fingerprint, Outcome]] = field(default_factory=list)
    repeats: Counter[Fingerprint] = field(default_factory=Counter)
    yields: Yields = field(default_factory=Yields)
    errors: list[str] = field(default_factory=list)
    fired: Counter[str] = field(default_factory=Counter)
    turns: int = 0
    seeds: dict[str, list[CorpusEntry]] = field(default_factory=dict)  # only in a job's last one


class Trials:
    """The cases of one job on its backend. A failure that the `baseline` has too is set aside."""

    def __init__(
        self, backend: Target, seed: int, chance: random.Random, options: Options, baseline: Target | None
    ) -> None:
        self._backend, self._seed, self._chance = backend, seed, chance
        self.deadline = 0.0
        self._options, self._baseline = options, baseline
        self._known: list[Fingerprint] = []
        # How often nodes with these conditions have been reduced to this finding.
        self._reduced: Counter[tuple[Fingerprint, frozenset[str]]] = Counter()
        self.report = Report()
        self.fired: set[str] = set()  # in the latest case, if it was watched
        self._check = partial(check_graph, backend)
        # Whatever fails only one of these has that one cause.
        self._strict: dict[Callable[[GraphCase], object], StrictRule] = {
            partial(rule.check, backend): rule for rule in STRICT_RULES
        }

    def learn(self, fingerprint: Fingerprint) -> None:
        """Of another job's finding."""
        if fingerprint not in self._known:
            self._known.append(fingerprint)

    def attempt(self, case: GraphCase, is_watched: bool = False) -> Attempt:
        """What is left of a failing case without the nodes to blame is tried in turn."""
        try:
            counterexample = self._first_failure(case, is_watched)
        except Undeclared:
            return Attempt.WASTED
        except Unsupported as refusal:
            self.report.counts.add_refusal(refusal)
            return Attempt.WASTED
        except CannotJudge:
            self.report.counts.idle_cases += 1
            return Attempt.WASTED
        if counterexample is None:
            return Attempt.PASSED
        before = len(self._known)
        if isinstance(case, SizedCase):
            if counterexample.failure.cause is Cause.TIMEOUT and not self._hangs(counterexample):
                self.report.counts.idle_cases += 1
                return Attempt.WASTED
            self._file(counterexample)
            return Attempt.FAILED if len(self._known) > before else Attempt.WASTED
        graph, values = _evaluated(case)
        if not isinstance(case, WrappedCase) and self._is_repeat(counterexample, graph, values):
            return Attempt.WASTED
        known = self._file(counterexample)
        self._reduced[known, conditions(known.matching_nodes(graph, values), values)] += 1
        is_new = len(self._known) > before
        culprits = {name for node in counterexample.case.model.graph.node for name in node.output}
        rest = _rest(graph, values, [node for node in graph.nodes if culprits.intersection(node.outputs)])
        is_rest_useful = (
            rest is not None and time.monotonic() < self.deadline and self.attempt(rest) is not Attempt.WASTED
        )
        return Attempt.FAILED if is_new or is_rest_useful else Attempt.WASTED

    def _first_failure(self, case: GraphCase, is_watched: bool) -> Counterexample[GraphCase] | None:
        backend = self._backend

        def judged() -> tuple[AnsweredCase, Evidence]:
            with backend.watching() if is_watched else contextlib.nullcontext(set[str]()) as self.fired:
                answered = AnsweredCase.with_answers(case, outputs_of(backend, case))
            self.report.fired.update(self.fired)
            return answered, check_graph(backend, answered)

        try:
            answered, evidence = backend.attempt(judged)
        except Failure as failure:
            return Counterexample(backend, self._check, case, failure)
        for check, rule in () if isinstance(case, SizedCase) else self._strict.items():
            if rule.applies_to(case) and (strict := Counterexample[GraphCase].of(backend, check, answered)):
                return replace(strict, case=case)
        self.report.counts.add(evidence)
        return None

    def _is_repeat(self, counterexample: Counterexample[GraphCase], graph: Graph, values: Arrays) -> bool:
        """Whether the graph holds a known finding, and passes without it. That is far cheaper than reducing it."""
        if rule := self._strict.get(counterexample.check):
            is_known = Fingerprint(rule.id) in self._known
            if is_known:
                self.report.repeats[Fingerprint(rule.id)] += 1
            return is_known
        wanted = symptom(counterexample.failure)
        for known in self._known:
            nodes = known.matching_nodes(graph, values) if known.symptom == wanted else []
            # Ever more rarely it is reduced all the same, since a new bug may need the nodes of an old one.
            if nodes and self._chance.random() * self._reduced[known, conditions(nodes, values)] > 1:
                rest = _rest(graph, values, nodes)
                if rest is None or counterexample.failure_of(rest) is None:
                    self.report.repeats[known] += 1
                    return True
        return False

    def _hangs(self, counterexample: Counterexample[GraphCase]) -> bool:
        """A large case is first given little time. It gets its whole limit only if the hunt has that much left."""
        self._backend.set_up(for_large=True)
        has_time = time.monotonic() + self._backend.timeout < self.deadline + GRACE_SECONDS
        failure = counterexample.failure_of(counterexample.case) if has_time else None
        counterexample.failure = failure or counterexample.failure
        return failure is not None

    def _has_time(self) -> bool:
        return time.monotonic() < self.deadline + GRACE_SECONDS

    def _blames_one_node(self, counterexample: Counterexample[GraphCase]) -> bool:
        """Move on to a node that fails alone, in whatever way: its wrong shape may be what makes the next one throw."""
        graph, values = _evaluated(counterexample.case)
        for node in graph.nodes if len(graph.nodes) > 1 and counterexample.failure.cause is not Cause.TIMEOUT else ():
            alone = _rest(graph, values, [other for other in graph.nodes if other is not node])
            if alone and (failure := counterexample.failure_of(alone)):
                counterexample.case, counterexample.failure = alone, failure
                return True
        return False

    def _file(self, counterexample: Counterexample[GraphCase]) -> Fingerprint:
        """The finding that it belongs to, old or new. One that is interrupted half reduced is filed as it is."""
        is_large = isinstance(counterexample.case, SizedCase)
        try:
            counterexample.confirm()
            counterexample.reduce(self._has_time)
            if not counterexample.sizing.is_large and self._blames_one_node(counterexample):
                counterexample.reduce(self._has_time)
        except BaseException:
            counterexample.may_run = False
            raise
        finally:
            strict = self._strict.get(counterexample.check)
            fingerprint = Fingerprint(strict.id) if strict else counterexample.fingerprint
            known = next((each for each in self._known if each.covers(fingerprint)), None)
            if known:
                self.report.repeats[known] += 1
            else:
                self._known.append(fingerprint)
                kind = LARGE_FINDING if is_large else "hunt.finding"
                name = f"{kind}[{'-'.join(fingerprint.operators or ())}]"
                name, rule = (strict.id, strict.statement) if strict else (name, ALLOWED)
                outcome = counterexample.outcome(name, rule, self._seed, self._backend.record())
                self.report.found.append((fingerprint, self._set_aside(counterexample, outcome)))
        return known or fingerprint

    def _set_aside(self, counterexample: Counterexample[GraphCase], outcome: Outcome) -> Outcome:
        """As waived, if it is known from a waiver, an earlier hunt or the baseline."""
        result, earlier = outcome.result, self._options.earlier
        types = [each.name for each in element_types(counterexample.case)]
        waivers = for_hunt(self._options.waivers, result, types, [each.name for each in TYPES])
        if result.group in earlier.groups or set(result.signatures) <= set(earlier.signatures):
            waivers.append(
                UsedWaiver(source="--since", reason="An earlier hunt found it.", signatures=result.signatures)
            )
        elif self._baseline and counterexample.may_run and self._fails_on(self._baseline, counterexample):
            reason = f"{self._baseline.name} fails this case too."
            waivers.append(UsedWaiver(source="--baseline", reason=reason, signatures=result.signatures))
        result = replace(result, waivers=waivers)
        is_waived = result.waived_signatures.issuperset(result.signatures)
        return replace(outcome, result=replace(result, verdict=Verdict.WAIVED) if is_waived else result)

    def _fails_on(self, other: Target, counterexample: Counterexample[GraphCase]) -> bool:
        """In the same way: an error there excuses no wrong value here."""
        rule = self._strict.get(counterexample.check)
        other.set_up(for_large=counterexample.sizing.is_large)
        there = Counterexample.of(other, partial(rule.check if rule else check_graph, other), counterexample.case)
        return there is not None and there.failure.cause is counterexample.failure.cause


def _evaluated(case: GraphCase) -> tuple[Graph, Arrays]:
    graph = read_model(case.model)
    return graph, Evaluator().tensors(graph, case.inputs)


def _rest(graph: Graph, values: Arrays, gone: list[Node]) -> GraphCase | None:
    try:
        return validated(without(graph, values, gone), values).case if gone else None
    except (CannotJudge, InvalidGraph):
        return None
