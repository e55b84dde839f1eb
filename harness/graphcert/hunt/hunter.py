"""One job of a hunt: it tries cases on a backend of its own, and reduces what fails."""

import random
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field

from graphcert.driver.checks import check_graph
from graphcert.driver.counts import CaseCounts
from graphcert.driver.target import Target
from graphcert.findings.counterexample import Counterexample
from graphcert.findings.grouping import Fingerprint, symptom, traits
from graphcert.findings.rules import ALLOWED, NARROWING, NARROWING_RULE
from graphcert.generate.validation import INVALID, validated
from graphcert.hunt.equivalents import equivalents
from graphcert.hunt.sweep import Topic, sweep
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.codec import digest
from graphcert.interface.errors import CannotJudge, Cause, Failure, SetupError, Unsupported
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.expectation import Expectation
from graphcert.oracle.judge import allowing_double_rounding
from graphcert.reduce.smaller_graphs import without
from graphcert.results.records import Outcome
from graphcert.tensors.draw import Draw

# Whatever fails only with casts held strict has this one cause.
_UNROUNDED = Fingerprint(NARROWING, frozenset(), frozenset(), frozenset())
GRACE_SECONDS = 10  # to finish a reduction when the time is up
_MOST_SKIPPED = 0.9
_MOST_SEEN = 1_000_000  # 70 MB, after which a few cases may be tried twice


@dataclass
class Report:
    """What a job has seen since it last reported. `errors` are tracebacks of our own errors."""

    counts: CaseCounts = field(default_factory=CaseCounts)
    found: list[tuple[Fingerprint, Outcome]] = field(default_factory=list)
    repeats: Counter[Fingerprint] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)


class Hunter:
    def __init__(self, backend: Target, seed: int, deadline: float, job: int = 0, jobs: int = 1) -> None:
        self._backend, self._seed = backend, seed
        self._deadline = deadline  # by `time.monotonic`, which all processes share
        self._cases = sweep(seed, backend.description.opset, job, jobs)
        self._chance = random.Random(f"{seed}/{job}")
        self._known: list[Fingerprint] = []
        # How often nodes with these traits have been reduced to this finding.
        self._reduced: Counter[tuple[Fingerprint, frozenset[str]]] = Counter()
        self._tried: Counter[str] = Counter()
        self._wasted: Counter[str] = Counter()
        self._seen: set[int] = set()
        self._report = Report()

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
            topic, draw = next(self._cases)
            # A topic that mostly ends in refusals or known findings gets less of the time, but never none.
            if self._chance.random() < min(self._wasted[topic.name] / (self._tried[topic.name] + 0.5), _MOST_SKIPPED):
                continue
            self._tried[topic.name] += 1
            try:
                self._wasted[topic.name] += not self.explore(topic, draw)
            except SetupError:
                raise
            except Exception:
                self._report.errors.append(f"in {topic.name}: {traceback.format_exc()}")

    def explore(self, topic: Topic, draw: Draw) -> bool:
        """Whether the draw told anything. A graph that passes is tried as equivalent models, until one does not."""
        graph, passed = topic.generate(draw), self._report.counts.cases
        if not (graph and self._is_new(graph.case) and self.attempt(graph.case)):
            return False
        for equivalent in equivalents(draw, graph, topic.equivalents) if topic.equivalents else ():
            if self._report.counts.cases == passed or self._report.found:
                break
            if self._is_new(equivalent.case):
                passed = self._report.counts.cases
                self.attempt(equivalent.case)
        return True

    def attempt(self, case: GraphCase) -> bool:
        """Whether the case told anything. What is left of it without the failing nodes is tried in turn."""
        try:
            counterexample = self._first_failure(case)
        except Unsupported as refusal:
            self._report.counts.refusals.append(str(refusal))
            return False
        except CannotJudge:
            self._report.counts.idle_cases += 1
            return False
        if counterexample is None:
            return True
        graph, values = _evaluated(case)
        if self._is_repeat(counterexample, graph, values):
            return False
        before = len(self._known)
        known = self._file(counterexample)
        self._reduced[known, traits(known.matching_nodes(graph, values), values)] += 1
        is_new = len(self._known) > before
        culprits = {name for node in counterexample.case.model.graph.node for name in node.output}
        rest = _rest(graph, values, [node for node in graph.nodes if culprits.intersection(node.outputs)])
        return (rest is not None and not self.is_done and self.attempt(rest)) or is_new

    def _is_new(self, case: GraphCase) -> bool:
        if len(self._seen) >= _MOST_SEEN:
            self._seen.clear()
        key, before = int(digest(case)[:15], 16), len(self._seen)
        self._seen.add(key)
        return len(self._seen) > before

    def _first_failure(self, case: GraphCase) -> Counterexample[GraphCase] | None:
        backend, expectation = self._backend, Expectation.of(case)
        numerics, check = allowing_double_rounding(backend.description.numerics), self._check

        def judged() -> Evidence:
            nonlocal check
            answers = backend.run_each(case.model, case.runs)
            evidence = expectation.judge(answers, numerics)
            if any(node.op == "Cast" for node in expectation.graph.nodes):
                check = self._check_narrowing
                expectation.judge(answers, numerics, strict_casts=True)
                check = self._check  # freeing the model may still fail
            return evidence

        try:
            self._report.counts.add(backend.attempt(judged))
        except Failure as failure:
            return Counterexample(backend, check, case, failure)
        return None

    def _check(self, case: GraphCase) -> None:
        check_graph(self._backend, case)

    def _check_narrowing(self, case: GraphCase) -> None:
        try:
            check_graph(self._backend, case)
        except Failure as failure:
            raise CannotJudge("it fails under any reading of its casts") from failure
        check_graph(self._backend, case, strict_casts=True)

    def _is_repeat(self, counterexample: Counterexample[GraphCase], graph: Graph, values: Arrays) -> bool:
        """Whether the graph holds a known finding, and passes without it. That is far cheaper than reducing it."""
        if counterexample.check == self._check_narrowing:
            is_known = _UNROUNDED in self._known
            if is_known:
                self._report.repeats[_UNROUNDED] += 1
            return is_known
        wanted = symptom(counterexample.failure)
        for known in self._known:
            nodes = known.matching_nodes(graph, values) if known.symptom == wanted else []
            # Ever more rarely it is reduced all the same, since a new bug may need the nodes of an old one.
            if nodes and self._chance.random() * self._reduced[known, traits(nodes, values)] > 1:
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
        try:
            counterexample.confirm()
            counterexample.reduce(self._has_time)
            if self._blames_one_node(counterexample):
                counterexample.reduce(self._has_time)
        finally:
            graph, values = _evaluated(counterexample.case)
            is_narrowing = counterexample.check == self._check_narrowing
            fingerprint = _UNROUNDED if is_narrowing else Fingerprint.of(graph, values, counterexample.failure)
            known = next((each for each in self._known if each.covers(fingerprint)), None)
            if known:
                self._report.repeats[known] += 1
            else:
                self._known.append(fingerprint)
                name = f"hunt.finding[{'-'.join(dict.fromkeys(node.op for node in graph.nodes))}]"
                name, rule = (NARROWING, NARROWING_RULE) if is_narrowing else (name, ALLOWED)
                self._report.found.append((fingerprint, counterexample.outcome(name, rule, self._seed)))
        return known or fingerprint


def _evaluated(case: GraphCase) -> tuple[Graph, Arrays]:
    graph = Graph.from_model(case.model)
    return graph, Evaluator().tensors(graph, case.inputs)


def _rest(graph: Graph, values: Arrays, gone: list[Node]) -> GraphCase | None:
    try:
        return validated(without(graph, values, gone), values).case if gone else None
    except INVALID:
        return None
