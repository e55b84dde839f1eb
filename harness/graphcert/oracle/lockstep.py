"""Judging a session in lockstep: each step from the backend's own previous state, so that bounds never pile up."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

import numpy as np

from graphcert.interface import names
from graphcert.interface.arrays import Array, Arrays, are_identical
from graphcert.interface.cases import Checkpoint, Reload, Run, Update
from graphcert.interface.failure import Failure, FailureLog, Place
from graphcert.interface.memo import remembering
from graphcert.interface.numerics import Numerics
from graphcert.ops.microbatch import micro_batch
from graphcert.oracle.bounds import Bounder, NodeCache, around_observed, points
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import Accepted, accepted, allowing_double_rounding, evidence_of
from graphcert.oracle.observations import Observations
from graphcert.oracle.recomputing import by_any_formula, recomputed_in_session, recomputing_softmax
from graphcert.oracle.semantics import compensated, moving_statistics
from graphcert.oracle.step import State, successors
from graphcert.oracle.transcript import Transcript
from graphcert.oracle.updates import mathematics_of
from graphcert.tensors import contraction
from graphcert.tensors.form import require_names
from graphcert.tensors.interval import Interval, rearranged
from graphcert.tensors.types import FLOAT32

_MOST_POSSIBILITIES = 32


@dataclass(frozen=True)
class Possibility:
    """One way to explain the answers so far. There are several only while bounds leave a decision open."""

    state: State
    evidence: Evidence = field(default_factory=Evidence)
    skipped: tuple[bool, ...] = ()  # for each step
    scales: tuple[float, ...] = ()  # in use at each step
    addends: tuple[tuple[str, int, Interval], ...] = ()  # of this run's `sum` observations, with their replica
    uncounted: tuple[Accepted, ...] = ()  # not yet in the evidence

    def counted(self) -> "Possibility":
        return replace(self, evidence=self.evidence + evidence_of(self.uncounted), uncounted=())


def judge_transcript(transcript: Transcript, numerics: Numerics) -> Possibility:
    """Raise `Failure`, naming the step, the tensor and the rule, unless the semantics allow every answer."""
    return _judged(mathematics_of(transcript), numerics)


def rejects(transcript: Transcript, numerics: Numerics) -> bool:
    """Tell whether `judge_transcript` would raise. If it would, this takes half the time."""
    try:
        _Lockstep(mathematics_of(transcript), numerics, recomputes=True).judge()
    except Failure:
        return True
    return False


def _question(transcript: Transcript, numerics: Numerics) -> object:
    return [allowing_double_rounding(numerics), transcript.case, [answer.tensors for answer in transcript.answers]]


# Other backends, and programs that differ only in how they are compiled, often give the same answers.
@remembering(64, _question)
def _judged(transcript: Transcript, numerics: Numerics) -> Possibility:
    try:
        return _Lockstep(transcript, numerics, recomputes=False).judge()
    except Failure:
        # The wider bounds alone can fail an answer. One that meets the narrower has shown more.
        lockstep = _Lockstep(transcript, numerics, recomputes=True, goes_on=True)
        with lockstep.log:
            return lockstep.judge()


class _Lockstep:
    """One judging of one transcript. If it `goes_on`, a wrong float goes into its `log` and is taken as it came."""

    def __init__(self, transcript: Transcript, numerics: Numerics, recomputes: bool, goes_on: bool = False) -> None:
        self.transcript, self.log, self._goes_on = transcript, FailureLog(), goes_on
        self._wrong: list[Failure] = []  # under the possibility that is being advanced
        self.program = transcript.case.program
        self.optimizer = self.program.optimizer
        self.batch = recomputing_softmax(micro_batch(self.program)) if recomputes else micro_batch(self.program)
        self.recomputed = recomputed_in_session(self.batch, numerics) if recomputes else set()
        self.constants = points(self.batch.constants)
        self.numerics = allowing_double_rounding(numerics)
        if self.program.stochastic_rounding:
            self.numerics = replace(self.numerics, cast_rounding="either")
        self.possibilities = [Possibility(State.at_start(self.program))]
        self.cache: NodeCache = {}
        self.step, self.moved = 0, moving_statistics(self.program)
        # Extra precision in one of a compensated pair would be lost in the other.
        self.as_stored = {names.FACTOR, *compensated(self.program), *map(names.compensation, compensated(self.program))}

    @np.errstate(all="ignore")
    def judge(self) -> Possibility:
        for event, answer in zip(self.transcript.case.history, self.transcript.answers, strict=True):
            if isinstance(event, Run):
                self._run(event.inputs, answer.tensors)
            elif isinstance(event, Checkpoint | Reload):
                self._keep(partial(self._checkpoint, answer.tensors, isinstance(event, Reload)))
            elif isinstance(event, Update):
                self.optimizer = event.optimizer
            if isinstance(event, Reload) and event.steps:
                self.program = replace(self.program, steps=event.steps)
            if len(self.possibilities) > _MOST_POSSIBILITIES:
                first = self.possibilities[0]
                return replace(first, evidence=first.evidence.non_vacuous_if(False)).counted()
        return self.possibilities[0].counted()

    def _keep(self, advance: Callable[[Possibility], Iterable[Possibility]]) -> None:
        """Go on with the possibilities that survive. If none does, the failure of the first one is the verdict."""
        attempts: list[tuple[list[Possibility], list[Failure]]] = []
        for possibility in self.possibilities:
            self._wrong = []
            try:
                attempts.append((list(advance(possibility)), self._wrong))
            except Failure as failure:
                attempts.append(([], [*self._wrong, failure]))
        self.possibilities = [each for possibilities, wrong in attempts if not wrong for each in possibilities]
        if not self.possibilities:
            self.possibilities, wrong = min(attempts, key=lambda each: (not each[0], max(x.error for x in each[1])))
            for each in wrong if self.log.first else [attempts[0][1][0], *wrong]:
                self.log.add(each)
            if not self.possibilities:
                raise self.log.first or wrong[0]

    def _is_accepted(self, judged: list[Accepted], name: str, value: Array, bounds: Interval, where: Place) -> bool:
        """Tell whether a value is within its bounds, and record it. Raises `Failure` if judging cannot go on.

        Nothing can be worked out from a wrong counter, a NaN or another loss scale, so those end the judging.
        """
        try:
            judged.append(accepted(name, value, bounds, **where))
        except Failure as failure:
            is_scale = name in (names.FACTOR, names.SCALE_IN_USE)
            is_usable = failure.errors.keys() == {"slight"} if is_scale else failure.errors and np.isfinite(value).all()
            if not (self._goes_on and bounds.type.is_float and is_usable):
                raise
            self._wrong.append(failure)
            return False
        return True

    def _checkpoint(self, saved: Arrays, reloads: bool, possibility: Possibility) -> list[Possibility]:
        where = Place(step=max(self.step - 1, 0), rule="a checkpoint holds the state that the steps so far lead to")
        state = possibility.state
        require_names(saved, state.seen_by(0), **where)
        state = state.knowing(saved, self.numerics)
        judged: list[Accepted] = []
        for name, bounds in state.seen_by(0).items():
            self._is_accepted(judged, name, saved[name], bounds, where)
        first = points({name: saved[name] for name in state.running[0]})
        running = [first] * len(state.running) if reloads else [first, *state.running[1:]]
        state = replace(state, shared=points({name: saved[name] for name in state.shared}), running=running)
        return [replace(possibility, state=state, uncounted=(*possibility.uncounted, *judged))]

    def _run(self, inputs: Arrays, outputs: Arrays) -> None:
        seen = Observations(self.program, self.batch, outputs, self.step)
        for index in range(self.program.steps):
            self._keep(partial(self._step, inputs, seen, index))
            self._keep(partial(self._stored, seen, index))
            self.step += 1
            if len(self.possibilities) > _MOST_POSSIBILITIES:
                return
        self._keep(partial(self._sums, outputs))

    def _step(self, inputs: Arrays, seen: Observations, index: int, possibility: Possibility) -> list[Possibility]:
        """Judge the forward and backward passes, and return every state that the update may then give."""
        state, judged, addends = possibility.state, list(possibility.uncounted), list(possibility.addends)
        running = [dict(statistics) for statistics in state.running]
        scale = Interval.constant(float(state.scale_in_use(self.optimizer)) if self.optimizer else 1, FLOAT32)
        batches: list[Mapping[str, Interval]] = []

        def refine(micro: int, replica: int, name: str, bounds: Interval) -> Interval:
            bounds = by_any_formula(name, bounds)
            if name not in self.program.observe or name not in self.batch.outputs:
                return bounds
            if self.program.observe[name].kind == "sum":
                addends.append((name, replica, bounds))
            if (value := seen.at(name, index, micro, replica)) is None:
                return bounds
            if not self._is_accepted(judged, name, value, bounds, self._where(name, micro, replica)):
                return Interval.point(value)
            return bounds if name in self.recomputed else around_observed(value, bounds)

        for micro, replica in self._micro_batches():
            fed = points({name: values[index, micro, replica] for name, values in inputs.items()})
            given = {**fed, **state.shared, **running[replica], names.SCALE_IN_USE: scale}
            draws = seen.draws(index, micro, replica)
            bounder = Bounder(self.numerics, draws=draws, refine=partial(refine, micro, replica), cache=self.cache)
            batches.append(
                bounder.graph(self.batch, self.constants | {name: given[name] for name in self.batch.inputs})
            )
            running[replica].update((old, batches[-1][new].settled()) for old, new in self.moved.items())
            if replica == self.program.replicas - 1:
                state = state.after_micro_batch(self.program, batches[-self.program.replicas :])

        state = replace(state, running=running)
        states = successors(self.program, self.optimizer, self.numerics, state, batches) if self.optimizer else [state]
        scales = (*possibility.scales, float(scale.lo))
        possibility = replace(possibility, scales=scales, addends=tuple(addends), uncounted=tuple(judged))
        return [replace(possibility, state=new, skipped=(*possibility.skipped, new.skipped)) for new in states]

    def _stored(self, seen: Observations, index: int, possibility: Possibility) -> list[Possibility]:
        """Judge the observed state after a step. All its micro-batches and replicas must show the same weights."""
        state, judged, addends = possibility.state, list(possibility.uncounted), list(possibility.addends)
        last = self.program.accumulation - 1
        weights = {name: x for name in state.targets if (x := seen.at(name, index, last, 0)) is not None}
        state = state.knowing(weights, self.numerics)
        shared, running = dict(state.shared), [dict(statistics) for statistics in state.running]
        first: dict[tuple[str, int], Array] = {}
        for name, how in self.program.observe.items():
            for micro, replica in self._micro_batches():
                home = shared if name in shared else running[replica]
                if name not in home:
                    break
                if how.kind == "sum":
                    addends.append((name, replica, home[name]))
                if (value := seen.at(name, index, micro, replica)) is None:
                    continue
                where, key = self._where(name, micro, replica, state.skipped), (name, 0 if home is shared else replica)
                if key in first:
                    if not are_identical(value, first[key]):  # though one NaN or zero is as good as another
                        where["rule"] = "all copies of the state agree"
                        accepted(name, value, Interval.point(first[key]), **where)
                    continue
                first[key] = value
                is_wrong = not self._is_accepted(judged, name, value, home[name], where)
                # Within a run a compiler may carry state in extra precision. Between runs it is as stored.
                is_last = index + 1 == self.program.steps or name in self.as_stored
                home[name] = Interval.point(value) if is_last or is_wrong else around_observed(value, home[name])
        state = replace(state, shared=shared, running=running)
        return [replace(possibility, state=state, addends=tuple(addends), uncounted=tuple(judged))]

    def _sums(self, outputs: Arrays, possibility: Possibility) -> list[Possibility]:
        judged = list(possibility.uncounted)
        # The running total may be kept in the tensor's own type.
        numerics = replace(self.numerics, accumulator="same")
        for name, replica in dict.fromkeys(addend[:2] for addend in possibility.addends):
            parts = [bounds.settled() for *key, bounds in possibility.addends if key == [name, replica]]
            total = contraction.total(rearranged(lambda *fields: np.stack(fields), *parts), (0,), False, numerics)
            where: Place = {"step": self.step - 1, "replica": replica, "rule": "`sum` adds all micro-batches of a run"}
            judged.append(accepted(name, np.asarray(outputs[name][replica]), total, **where))
        return [replace(possibility, addends=(), uncounted=tuple(judged)).counted()]

    def _micro_batches(self) -> Iterable[tuple[int, int]]:
        return product(range(self.program.accumulation), range(self.program.replicas))

    def _where(self, name: str, micro: int, replica: int, skipped: bool = False) -> Place:
        where: Place = {"step": self.step, "rule": self._rule(name, skipped)}
        if self.program.accumulation > 1:
            where["micro_batch"] = micro
        if self.program.replicas > 1:
            where["replica"] = replica
        return where

    def _rule(self, name: str, skipped: bool) -> str:
        if name in (names.SCALE_IN_USE, names.FACTOR, names.COUNTER):
            return "the loss-scale policy" if self.program.scaling else "the loss scale"
        if name.startswith(names.GRADIENT):
            return "backpropagation from the loss scale"
        if name.startswith("float8/"):
            return "delayed scaling moves once a micro-batch"
        if name in self.moved:
            return "running statistics move once a micro-batch"
        if self.optimizer and (name in self.program.weights or name.startswith("optimizer/")):
            return "a non-finite step changes nothing" if skipped else f"the {self.optimizer.algorithm} update"
        return "the forward pass"
