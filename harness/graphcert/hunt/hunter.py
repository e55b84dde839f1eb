"""One job of a hunt: it tries cases on a backend of its own, and reduces what fails."""

import random
import time
import traceback
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial

from graphcert.driver.checks import AnsweredCase, check_graph, outputs_of
from graphcert.driver.counts import CaseCounts
from graphcert.driver.target import Target
from graphcert.findings.counterexample import Counterexample
from graphcert.findings.fingerprint import Fingerprint, conditions, symptom
from graphcert.findings.rules import ALLOWED, LARGE_FINDING, STRICT_RULES, StrictRule
from graphcert.generate.large.recipe import Recipe, SizedCase
from graphcert.generate.large.schedule import drawn
from graphcert.generate.validation import ValidGraph, validated
from graphcert.generate.wrapping import WrappedCase
from graphcert.hunt.equivalents import equivalents
from graphcert.hunt.large import Timetable, large_sweep
from graphcert.hunt.sweep import Topic, sweep
from graphcert.hunt.yields import PATIENCE, Yields
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.codec import digest
from graphcert.interface.errors import CannotJudge, InvalidGraph, SetupError, Undeclared, Unsupported
from graphcert.interface.failure import Cause, Failure
from graphcert.ops.custom import load_plugins, read_model
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node
from graphcert.ops.schema import newest_opset
from graphcert.oracle.evidence import Evidence
from graphcert.reduce.smaller_graphs import without
from graphcert.results.records import Outcome
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import ElementType

GRACE_SECONDS = 10  # to finish a reduction when the time is up
_MOST_SKIPPED = 0.9
_MOST_SEEN = 1_000_000  # 70 MB, after which a few cases may be tried twice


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


class Hunter:
    """One job of a hunt."""

    def __init__(self, backend: Target, seed: int, deadline: float, job: int = 0, jobs: int = 1) -> None:
        load_plugins()
        self._backend, self._seed = backend, seed
        self._deadline = deadline  # by `time.monotonic`, which all processes share
        self._opset = min(backend.description.opset, newest_opset())
        self._cases = sweep(seed, self._opset, job, jobs, backend.repertoire)
        self._large_cases, self._timetable = (
            large_sweep(seed, self._opset, job, backend.repertoire),
            Timetable(deadline),
        )
        self._started = time.monotonic()
        self._chance = random.Random(f"{seed}/{job}")
        self._known: list[Fingerprint] = []
        # How often nodes with these conditions have been reduced to this finding.
        self._reduced: Counter[tuple[Fingerprint, frozenset[str]]] = Counter()
        self._tried: Counter[str] = Counter()
        self._wasted: Counter[str] = Counter()
        self._seen: set[int] = set()
        self._report = Report()
        self._check = partial(check_graph, backend)
        # Whatever fails only one of these has that one cause.
        self._strict: dict[Callable[[GraphCase], object], StrictRule] = {
            partial(rule.check, backend): rule for rule in STRICT_RULES
        }

    @property
    def is_done(self) -> bool:
        return time.monotonic() >= self._deadline

    def learn(self, fingerprint: Fingerprint) -> None:
        """Of another job's finding."""
        if fingerprint not in self._known:
            self._known.append(fingerprint)

    def take_report(self) -> Report:
        report, self._report = self._report, Report()
        return report

    def work(self, seconds: float) -> None:
        """For about this long, or until something new is found."""
        until = min(time.monotonic() + seconds, self._deadline)
        while time.monotonic() < until and not self._report.found:
            name, explore = self._next()
            # A topic that mostly ends in refusals or known findings gets less of the time, but never none.
            if self._chance.random() < min(self._wasted[name] / (self._tried[name] + 0.5), _MOST_SKIPPED):
                continue
            self._tried[name] += 1
            try:
                self._wasted[name] += not explore()
            except SetupError:
                raise
            except Exception:
                self._report.errors.append(f"in {name}: {traceback.format_exc()}")

    def _next(self) -> tuple[str, Callable[[], bool]]:
        large = next(self._large_cases, None) if self._timetable.is_large else None
        self._backend.set_up(for_large=large is not None)
        if large:
            name = f"large {large[0].rule} {large[0]}[{large[1]}]"
            return name, lambda: self.explore_large(*large, is_first=self._tried[name] == 1)
        topic, draw = next(self._cases)
        return topic.name, partial(self.explore, topic, draw)

    def explore_large(self, recipe: Recipe, type_: ElementType, is_first: bool) -> bool:
        """Whether it told anything. A graph of very many nodes is left out if it might not compile in time."""
        now = time.monotonic()
        if recipe.fixed.get("nodes", 0) / 4 * (now - self._started) / self._tried.total() > self._deadline - now:
            return True
        draw = Draw.seeded(self._chance.getrandbits(64), self._opset)
        return (
            self.attempt(drawn(draw, recipe, type_, self._backend.description.size_limits, is_first))
            is not Attempt.WASTED
        )

    def explore(self, topic: Topic, draw: Draw) -> bool:
        """Whether the draw told anything. A graph that passes is tried as equivalent models, until one does not."""
        graph = self._generated(topic, draw)
        if not (graph and self._is_new(graph.case)):
            return False
        first = latest = self.attempt(graph.case)
        for equivalent in equivalents(draw, graph, topic.equivalents) if topic.equivalents else ():
            if latest is not Attempt.PASSED:
                break
            if self._is_new(equivalent.case):
                latest = self.attempt(equivalent.case)
        return first is not Attempt.WASTED

    def attempt(self, case: GraphCase) -> Attempt:
        """What is left of a failing case without the nodes to blame is tried in turn."""
        try:
            counterexample = self._first_failure(case)
        except Undeclared:
            return Attempt.WASTED
        except Unsupported as refusal:
            self._report.counts.add_refusal(refusal)
            return Attempt.WASTED
        except CannotJudge:
            self._report.counts.idle_cases += 1
            return Attempt.WASTED
        if counterexample is None:
            return Attempt.PASSED
        before = len(self._known)
        if isinstance(case, SizedCase):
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
        rest_told = rest is not None and not self.is_done and self.attempt(rest) is not Attempt.WASTED
        return Attempt.FAILED if is_new or rest_told else Attempt.WASTED

    def _generated(self, topic: Topic, draw: Draw) -> ValidGraph | None:
        """A topic whose first draw gives nothing is drawn again at once, so that even a short hunt can report it."""
        for _ in range(1 if topic.groups or self._tried[topic.name] > 1 else PATIENCE):
            graph = topic.generate(draw)
            self._report.yields.add(topic, graph is not None)
            if graph:
                return graph
        return None

    def _is_new(self, case: GraphCase) -> bool:
        if len(self._seen) >= _MOST_SEEN:
            self._seen.clear()
        key, before = int(digest(case)[:15], 16), len(self._seen)
        self._seen.add(key)
        return len(self._seen) > before

    def _first_failure(self, case: GraphCase) -> Counterexample[GraphCase] | None:
        backend = self._backend

        def judged() -> tuple[AnsweredCase, Evidence]:
            answered = AnsweredCase.with_answers(case, outputs_of(backend, case))
            return answered, check_graph(backend, answered)

        try:
            answered, evidence = backend.attempt(judged)
        except Failure as failure:
            return Counterexample(backend, self._check, case, failure)
        for check, rule in () if isinstance(case, SizedCase) else self._strict.items():
            if rule.applies_to(case) and (strict := Counterexample[GraphCase].of(backend, check, answered)):
                return replace(strict, case=case)
        self._report.counts.add(evidence)
        return None

    def _is_repeat(self, counterexample: Counterexample[GraphCase], graph: Graph, values: Arrays) -> bool:
        """Whether the graph holds a known finding, and passes without it. That is far cheaper than reducing it."""
        if rule := self._strict.get(counterexample.check):
            is_known = Fingerprint(rule.id) in self._known
            if is_known:
                self._report.repeats[Fingerprint(rule.id)] += 1
            return is_known
        wanted = symptom(counterexample.failure)
        for known in self._known:
            nodes = known.matching_nodes(graph, values) if known.symptom == wanted else []
            # Ever more rarely it is reduced all the same, since a new bug may need the nodes of an old one.
            if nodes and self._chance.random() * self._reduced[known, conditions(nodes, values)] > 1:
                rest = _rest(graph, values, nodes)
                if rest is None or counterexample.failure_of(rest) is None:
                    self._report.repeats[known] += 1
                    return True
        return False

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline + GRACE_SECONDS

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
                self._report.repeats[known] += 1
            else:
                self._known.append(fingerprint)
                kind = LARGE_FINDING if is_large else "hunt.finding"
                name = f"{kind}[{'-'.join(fingerprint.operators or ())}]"
                name, rule = (strict.id, strict.statement) if strict else (name, ALLOWED)
                self._report.found.append(
                    (fingerprint, counterexample.outcome(name, rule, self._seed, self._backend.record()))
                )
        return known or fingerprint


def _evaluated(case: GraphCase) -> tuple[Graph, Arrays]:
    graph = read_model(case.model)
    return graph, Evaluator().tensors(graph, case.inputs)


def _rest(graph: Graph, values: Arrays, gone: list[Node]) -> GraphCase | None:
    try:
        return validated(without(graph, values, gone), values).case if gone else None
    except (CannotJudge, InvalidGraph):
        return None
