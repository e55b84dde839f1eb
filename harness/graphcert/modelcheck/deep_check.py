"""Judging a model that is too deep for bounds to stay tight from its inputs to its outputs.

- `check.nodes` returns every tensor. It holds each to bounds, from the backend's own operands widened by one ULP. A
  node that misses them, but is right as a model of its own, may have computed the few tensors before it again, with one
  long sum among them. Where those could hide an error of 1/8, or less in a plain sum, it is also held to the float64
  result, under `stability`.
- `check.end-to-end` returns only the outputs, and holds them to the float64 result, with an estimated tolerance.
- `check.segments` returns what crosses every 24th node, and does the same for each segment, from the backend's own
  values at its start. If the outputs' tolerance is over 1/64, it does so once more with other borders.
- `check.pairs` returns in turn all but some results, with each node fed from the first run. It judges each node
  together with those that it reads. This runs only if some node rounds its operand, and the outputs differ from those
  of the first run.

The outputs need no tolerance if they are as near to those of `check.nodes` as two legal runs are to each other: within
twice the distance between that run and our own evaluation, and within 1/16. Nor does a segment's result that is within
0.0015% of either.

If only the backend's own errors explain an output that is off by over 1/8, it fails `stability.long-sum`.

An output is decided if its tolerance is under a quarter of its RMS, and at most half of it is NaN or undefined. It is
also decided if it is within 1/16 of the same output in `check.nodes`, and no node there was unjudged or loose.

If all tensors come to over 2^25 elements, `check.nodes` runs the model in stretches, each fed with the backend's own
results. The tensors inside a quantised layer are never returned under a declared `requantization`, since that would
take the layer apart.
"""

import contextlib
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from graphcert.estimates.ensemble import Ensemble, percent
from graphcert.estimates.perturbation import Perturber, require_room_to_perturb, without_observed_errors
from graphcert.findings.rules import STABILITY
from graphcert.interface.arrays import Array, Arrays, overlaid
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import nesting_of
from graphcert.interface.errors import SetupError, Unsupported
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.thresholds import FINE, MOST_DRIFT, NEAR, SLIGHT
from graphcert.modelcheck import blame
from graphcert.modelcheck.node_reports import passed, with_layers
from graphcert.modelcheck.pairs import PAIRS, PairCheck
from graphcert.modelcheck.trial import MOST_RETURNED, Trial, judged, verdict
from graphcert.models.cutting import crossing
from graphcert.models.store import TensorStore
from graphcert.models.values import Unsuitable, plain_steps
from graphcert.oracle.distance import Distance, is_mostly_nan, random_tensors
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import judge_given_outputs
from graphcert.oracle.observed import Coverage
from graphcert.results.records import FAILED, Outcome, Verdict
from graphcert.tensors.types import type_of

_SEGMENT_NODES = 24
_LOCAL = FINE / 64  # up to which an inner tensor agrees, since a segment alone would be held about as tightly


class Doubt(NamedTuple):
    """The reason why an output is not decided."""

    source: Literal["inputs", "rounding", "no rule"]
    why: str


class DeepCheck:
    """The checks of one deep model.

    Observing a tensor changes what gets compiled, so the model is run with all, none and some of them observed.
    """

    def __init__(self, trial: Trial) -> None:
        self._trial, self._graph = trial, trial.graph
        self._observed: Arrays = {}  # every tensor, from the run that was judged node by node
        self._loose_nodes: set[int] = set()  # the nodes in which that run could hide a gross error
        self._is_noisy = False  # whether any node may round its operand
        self._tolerance = 0.0
        self.has_failed = False
        self.open: dict[str, Doubt] = {}  # the outputs that are not decided

    def outcomes(self) -> Iterator[Outcome]:
        """Run the checks up to the first that fails, since the later ones would only repeat it."""
        for check in (self._nodes, self._pairs, self._end_to_end, self._segments):
            outcomes = check()
            yield from outcomes
            self.has_failed = any(outcome.result.verdict in FAILED for outcome in outcomes)
            if self.has_failed:
                return

    def decides_outputs(self) -> bool:
        return all(
            outcome.result.verdict == Verdict.PASS for check in (self._nodes, self._end_to_end) for outcome in check()
        )

    def wrong_nodes(self, least: int) -> list[Outcome]:
        """Return the failures of the run that returns every tensor, if at least so many nodes are wrong in it."""
        with contextlib.suppress(Unsupported, Failure):
            return self._by_bounds("check.nodes", self._trial.every_tensor(self._trial.backend), least)[1]
        return []

    def _nodes(self) -> list[Outcome]:
        name, observed = "check.nodes", TensorStore()
        for case in self._trial.stretches(observed):
            if isinstance(returned := self._run(name, case), Outcome):
                return [returned]
            observed.add(returned.items())
        coverage, failures = self._by_bounds(name, observed)
        if failures:
            return failures
        self._observed, self._loose_nodes = observed, {*coverage.unjudged, *coverage.loose}
        self._is_noisy = bool(coverage.noisy)
        return passed(name, self._trial, self._graph, coverage, observed)

    def _pairs(self) -> list[Outcome]:
        """Look closely at what fusion changes, if it changes anything in a model whose noise would hide that."""
        trial = self._trial
        is_known = self._observed.keys() >= set(trial.tensors) and not any(map(nesting_of, self._observed.values()))
        if self._is_noisy and is_known and any(self._agrees(*each, _LOCAL) is None for each in trial.outputs.items()):
            return [PairCheck(trial, self._observed).outcome(partial(self._run, PAIRS))]
        return []

    def _agrees(self, name: str, actual: Array, most: float) -> float | None:
        """Return how near a tensor is to the run that was judged node by node, if perturbed runs could add nothing.

        That run and our own evaluation are both legal, so a tolerance would be wider than their distance. The tensor
        may be twice as far from the first, if that is within `most` and no node on the way has gone unjudged.
        """
        observed, own = self._observed.get(name), self._trial.values.get(name)
        if observed is None or own is None or nesting_of(observed) or name in self._random or name in self._doubtful:
            return None
        is_alike = actual.dtype == observed.dtype and actual.shape == own.shape == observed.shape
        if not is_alike or is_mostly_nan(observed):
            return None
        legal, type_ = Distance.between(own, observed).share, type_of(observed)
        allowed = min(2 * legal + 2 * (type_.epsilon if type_.is_float else 0), most)
        distance = Distance.between(actual, observed)
        return distance.share if legal < MOST_DRIFT and distance.is_within(allowed) else None

    @cached_property
    def _random(self) -> set[str]:
        return random_tensors(self._graph)

    @cached_property
    def _doubtful(self) -> set[str]:
        """The tensors that depend on a node in which the judged run could hide a gross error."""
        found = set[str]()
        for position, node in enumerate(self._graph.nodes):
            if position in self._loose_nodes or not found.isdisjoint(node.inputs):
                found.update(filter(None, node.outputs))
        return found

    def _end_to_end(self) -> list[Outcome]:
        name, trial, outputs = "check.end-to-end", self._trial, self._graph.outputs
        judge = partial(judge_given_outputs, self._graph, trial.case.inputs, numerics=trial.numerics)
        try:
            judge(trial.outputs)
        except Failure as failure:
            return [trial.investigated(name, trial.shown_by(judge, trial.sequence, failure))]
        near = {key: share for key in outputs if (share := self._agrees(key, trial.outputs[key], NEAR)) is not None}
        if len(near) == len(outputs):
            self._tolerance, size = max(near.values(), default=0), sum(max(x.size, 1) for x in trial.outputs.values())
            how = f"are within {percent(self._tolerance)} of" if self._tolerance else "have the same bits as"
            return [
                judged(name, Evidence(size, size), f"the outputs {how} those of the run that was judged node by node")
            ]
        perturbed = dict(self._ensembles(outputs))
        # Our own plain evaluation is a legal one, and so is the run that was judged node by node.
        ensembles = {
            key: _beside(each, trial.values.get(key), self._observed.get(key)) for key, each in perturbed.items()
        }
        try:
            shown = {key: each.judge(key, trial.outputs[key]) for key, each in ensembles.items()}
        except Failure as failure:
            return [self._hidden(name, trial.case, failure, ensembles)]
        for key, each in perturbed.items():
            if drift := self._drift(key, _beside(without_observed_errors(each), trial.values.get(key))):
                return [drift]
        notes, self._tolerance = [], max(ensembles[key].tolerance if key in ensembles else math.inf for key in outputs)
        for key in outputs:
            size, ensemble = trial.outputs[key].size, ensembles.get(key)
            if ensemble and ensemble.is_decisive:
                continue
            distance = self._from_observed(key)
            if distance and distance.share < NEAR:
                shown[key] = Evidence(size, size)
                notes.append(f"{key} is within {percent(distance.share)} of the run that was judged node by node")
                continue
            shown[key] = Evidence(size)
            source, why = _doubt(ensemble) if ensemble else Doubt("no rule", self._perturber.gaps[key])
            if distance:
                why += f", and it is {percent(distance.share)} off the run that was judged node by node"
            self.open[key] = Doubt(source, why)
        if tolerances := {key: each.tolerance for key, each in ensembles.items() if each.is_decisive}:
            widest = max(tolerances, key=tolerances.__getitem__)
            note = f"by an estimate, an error of {percent(tolerances[widest])} of the RMS of {widest} would have shown"
            notes.insert(0, note + ", and a smaller one in the other outputs" * (len(tolerances) > 1))
        if self.open:
            notes += [f"{key} is not decided: {doubt.why}" for key, doubt in list(self.open.items())[:3]]
            return [verdict(name, Verdict.UNDECIDED, "\n".join(notes))]
        return [judged(name, sum(shown.values(), Evidence()), "; ".join(notes[:3]))]

    def _drift(self, name: str, unwidened: Ensemble) -> Outcome | None:
        """Check that small errors at many nodes, which widen the tolerance, do not add up to a gross one unseen."""
        trial, rule = self._trial, STABILITY["long-sum"]

        def judge(outputs: Arrays) -> None:
            if (error := unwidened.error_of(outputs[name])) > max(unwidened.tolerance, MOST_DRIFT):
                summary = f"{name} is off by {percent(error)} of its RMS. No one node is wrong, but their errors add up"
                raise Failure(Cause.WRONG_VALUE, summary, tensor=name, errors={"gross": min(error, 1e300)})

        try:
            judge(trial.outputs)
        except Failure as failure:
            return trial.investigated(rule.id, trial.shown_by(judge, trial.sequence, failure), rule.statement)
        return None

    def _from_observed(self, name: str) -> Distance | None:
        """Measure an output's distance from the observed run, if no gross error could hide in any of its nodes."""
        if name not in self._observed or nesting_of(self._observed[name]) or name in {*self._random, *self._doubtful}:
            return None
        ours, theirs = self._trial.outputs[name], self._observed[name]
        return None if is_mostly_nan(theirs) or ours.shape != theirs.shape else Distance.between(ours, theirs)

    def _segments(self) -> list[Outcome]:
        """Judge the model in segments, in which most fusions survive, and errors grow less than in the whole model.

        Where the outputs' tolerance is wide, the model is cut again at other places, for the fusions at the borders.
        """
        name, count = "check.segments", len(self._graph.nodes)
        length = _SEGMENT_NODES
        while (
            length < 2 * count
            and self._trial.elements(crossing(self._graph, range(length // 2, count, length))) > 2 * MOST_RETURNED
        ):
            length *= 2
        starts = (length, length // 2)[: 1 if self._tolerance < SLIGHT else 2]
        evidence, tolerances = Evidence(), []
        for start in (start for start in starts if start < count):
            case = self._trial.observing(crossing(self._graph, range(start, count, length)))
            observed = self._run(name, case)
            if isinstance(observed, Outcome):
                return [observed]
            wanted = self._departing(observed)
            size = sum(actual.size for key, actual in observed.items() if key not in wanted)
            evidence += Evidence(size, size)
            for key, ensemble in self._ensembles(wanted, restarts=observed):
                try:
                    evidence += ensemble.judge(key, observed[key])
                except Failure as failure:
                    # What is returned after it changes with a cure, so only the first wrong tensor can tell.
                    return [self._hidden(name, case, failure, {key: ensemble})]
                tolerances += [ensemble.tolerance] if ensemble.is_decisive and ensemble.runs else []
        note = f"by estimates, typically of {percent(float(np.median(tolerances or [0])))} of a tensor's RMS"
        note = note if tolerances else f"each is within {percent(_LOCAL)} of the judged run, or of our own evaluation"
        return [judged(name, evidence, note)] if evidence.elements else []

    def _departing(self, returned: Arrays) -> list[str]:
        """List the tensors that are neither as in the judged run, nor as we compute them from the ones before."""
        left = {key: x for key, x in returned.items() if self._agrees(key, x, _LOCAL) is None}
        with contextlib.suppress(Unsuitable):
            for _, _, results in plain_steps(self._graph, self._trial.case.inputs, returned) if left else ():
                for key, own in results.items():
                    is_alike = key in left and (own.dtype, own.shape) == (left[key].dtype, left[key].shape)
                    is_comparable = is_alike and not (nesting_of(own) or is_mostly_nan(own))
                    if is_comparable and Distance.between(left[key], own).is_within(_LOCAL):
                        del left[key]
        return list(left)

    def _ensembles(self, wanted: Collection[str], restarts: Arrays | None = None) -> Iterable[tuple[str, Ensemble]]:
        """Perturb the model, unless it is too large for that, which leaves its tensors to the judged run."""
        if not wanted:
            return ()
        try:
            require_room_to_perturb(self._graph, self._trial.values)
        except SetupError as lack:
            self._perturber.gaps |= dict.fromkeys(wanted, str(lack))
            return ()
        return self._perturber.ensembles(wanted, restarts)

    @cached_property
    def _perturber(self) -> Perturber:
        return Perturber(self._graph, self._trial.case.inputs, self._trial.numerics, self._observed)

    def _run(self, name: str, case: GraphCase) -> Arrays | Outcome:
        trial = self._trial
        try:
            return trial.run(trial.backend, case)
        except Unsupported as refusal:
            return verdict(name, Verdict.UNSUPPORTED, str(refusal))
        except Failure as failure:
            return trial.misshapen(
                name, case, failure.amended(summary=f"with inner tensors as outputs, {failure.summary}")
            )

    def _by_bounds(self, name: str, observed: Arrays, least: int = 1) -> tuple[Coverage, list[Outcome]]:
        trial = self._trial
        values = overlaid(observed, trial.values)
        coverage = blame.judge_nodes(trial, self._graph, observed)
        if len(coverage.wrong) + len(coverage.poor) < least:
            return coverage, []
        case = trial.case if trial.needs_several_runs else trial.observing(trial.tensors)
        failures = [blame.wrong_nodes(trial, name, coverage.wrong, values, case)] if coverage.wrong else []
        failures += blame.poor_nodes(trial, coverage.poor, values, case)
        return coverage, [*(with_layers(each, self._graph, coverage) for each in failures[:1]), *failures[1:]]

    def _hidden(self, name: str, case: GraphCase, failure: Failure, ensembles: Mapping[str, Ensemble]) -> Outcome:
        failure = failure.amended(summary=f"{failure.summary}, by an estimate")
        values = overlaid(self._observed, self._trial.values)
        return blame.hidden_node(self._trial, name, case, failure, partial(_judge_all, ensembles), values)


def _beside(ensemble: Ensemble, *observations: Array | None) -> Ensemble:
    for observed in observations:
        if observed is not None and observed.shape == ensemble.centre.shape:
            ensemble = ensemble.beside(observed)
    return ensemble


def _judge_all(ensembles: Mapping[str, Ensemble], outputs: Arrays) -> None:
    for name, ensemble in ensembles.items():
        ensemble.judge(name, outputs[name])


def _doubt(ensemble: Ensemble) -> Doubt:
    if is_mostly_nan(ensemble.centre):
        return Doubt("inputs", "it is NaN on these inputs")
    if 2 * np.count_nonzero(ensemble.is_lost()) > ensemble.centre.size:
        return Doubt("inputs", "it may overflow, or is undefined, on these inputs")
    return Doubt("rounding", f"rounding errors or random draws may move it by {percent(ensemble.tolerance)} of its RMS")
