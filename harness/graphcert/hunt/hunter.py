"""One job of a hunt: it tries cases on a backend of its own, and reduces what fails."""

import random
import time
import traceback
from collections import Counter
from dataclasses import dataclass, field

from graphcert.driver.checks import check_graph
from graphcert.driver.tally import Tally
from graphcert.driver.target import Target
from graphcert.findings.grouping import Fingerprint, symptom, traits
from graphcert.findings.rules import ALLOWED, NARROWING, NARROWING_RULE
from graphcert.findings.suspect import Suspect
from graphcert.generate.vetting import INVALID, vetted
from graphcert.hunt.guises import guises
from graphcert.hunt.sweep import Topic, sweep
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.codec import digest
from graphcert.interface.errors import CannotJudge, Cause, Failure, SetupError, Unsupported
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.expectation import Expectation
from graphcert.oracle.judge import lenient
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
    """What a job has seen since it last reported. `faults` are tracebacks of our own errors."""

    tally: Tally = field(default_factory=Tally)
    found: list[tuple[Fingerprint, Outcome]] = field(default_factory=list)
    repeats: Counter[Fingerprint] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)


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
                self._report.faults.append(f"in {topic.name}: {traceback.format_exc()}")

    def explore(self, topic: Topic, draw: Draw) -> bool:
        """Whether the draw told anything. A graph that passes is tried in other guises, until one does not."""
        graph, passed = topic.generate(draw), self._report.tally.cases
        if not (graph and self._is_new(graph.case) and self.attempt(graph.case)):
            return False
        for guise in guises(draw, graph, topic.guises) if topic.guises else ():
            if self._report.tally.cases == passed or self._report.found:
                break
            if self._is_new(guise.case):
                passed = self._report.tally.cases
                self.attempt(guise.case)
        return True

    def attempt(self, case: GraphCase) -> bool:
        """Whether the case told anything. What is left of it without the failing nodes is tried in turn."""
        try:
            suspect = self._first_failure(case)
        except Unsupported as refusal:
            self._report.tally.refusals.append(str(refusal))
            return False
        except CannotJudge:
            self._report.tally.idle_cases += 1
            return False
        if suspect is None:
            return True
        graph, values = _evaluated(case)
        if self._is_repeat(suspect, graph, values):
            return False
        before = len(self._known)
        known = self._file(suspect)
        self._reduced[known, traits(known.suspects(graph, values), values)] += 1
        is_new = len(self._known) > before
        culprits = {name for node in suspect.case.model.graph.node for name in node.output}
        rest = _rest(graph, values, [node for node in graph.nodes if culprits.intersection(node.outputs)])
        return (rest is not None and not self.is_done and self.attempt(rest)) or is_new

    def _is_new(self, case: GraphCase) -> bool:
        if len(self._seen) >= _MOST_SEEN:
            self._seen.clear()
        key, before = int(digest(case)[:15], 16), len(self._seen)
        self._seen.add(key)
        return len(self._seen) > before

    def _first_failure(self, case: GraphCase) -> Suspect[GraphCase] | None:
        backend, expectation = self._backend, Expectation.of(case)
        numerics, check = lenient(backend.description.numerics), self._check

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
            self._report.tally.add(backend.attempt(judged))
        except Failure as failure:
            return Suspect(backend, check, case, failure)
        return None

    def _check(self, case: GraphCase) -> None:
        check_graph(self._backend, case)

    def _check_narrowing(self, case: GraphCase) -> None:
        try:
            check_graph(self._backend, case)
        except Failure as failure:
            raise CannotJudge("it fails under any reading of its casts") from failure
        check_graph(self._backend, case, strict_casts=True)

    def _is_repeat(self, suspect: Suspect[GraphCase], graph: Graph, values: Arrays) -> bool:
        """Whether the graph holds a known finding, and passes without it. That is far cheaper than reducing it."""
        if suspect.check == self._check_narrowing:
            is_known = _UNROUNDED in self._known
            if is_known:
                self._report.repeats[_UNROUNDED] += 1
            return is_known
        wanted = symptom(suspect.failure)
        for known in self._known:
            nodes = known.suspects(graph, values) if known.symptom == wanted else []
            # Ever more rarely it is reduced all the same, since a new bug may need the nodes of an old one.
            if nodes and self._chance.random() * self._reduced[known, traits(nodes, values)] > 1:
                rest = _rest(graph, values, nodes)
                if rest is None or suspect.failure_of(rest) is None:
                    self._report.repeats[known] += 1
                    return True
        return False

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline + GRACE_SECONDS

    def _blames_one_node(self, suspect: Suspect[GraphCase]) -> bool:
        """Move on to a node that fails alone, in whatever way: its wrong shape may be what makes the next one throw."""
        graph, values = _evaluated(suspect.case)
        for node in graph.nodes if len(graph.nodes) > 1 and suspect.failure.cause is not Cause.TIMEOUT else ():
            alone = _rest(graph, values, [other for other in graph.nodes if other is not node])
            if alone and (failure := suspect.failure_of(alone)):
                suspect.case, suspect.failure = alone, failure
                return True
        return False

    def _file(self, suspect: Suspect[GraphCase]) -> Fingerprint:
        """The finding that it belongs to, old or new. One that is interrupted half reduced is filed as it is."""
        try:
            suspect.confirm()
            suspect.reduce(self._has_time)
            if self._blames_one_node(suspect):
                suspect.reduce(self._has_time)
        finally:
            graph, values = _evaluated(suspect.case)
            is_narrowing = suspect.check == self._check_narrowing
            fingerprint = _UNROUNDED if is_narrowing else Fingerprint.of(graph, values, suspect.failure)
            known = next((each for each in self._known if each.covers(fingerprint)), None)
            if known:
                self._report.repeats[known] += 1
            else:
                self._known.append(fingerprint)
                name = f"hunt.finding[{'-'.join(dict.fromkeys(node.op for node in graph.nodes))}]"
                name, rule = (NARROWING, NARROWING_RULE) if is_narrowing else (name, ALLOWED)
                self._report.found.append((fingerprint, suspect.outcome(name, rule, self._seed)))
        return known or fingerprint


def _evaluated(case: GraphCase) -> tuple[Graph, Arrays]:
    graph = Graph.from_model(case.model)
    return graph, Evaluator().tensors(graph, case.inputs)


def _rest(graph: Graph, values: Arrays, gone: list[Node]) -> GraphCase | None:
    try:
        return vetted(without(graph, values, gone), values).case if gone else None
    except INVALID:
        return None
