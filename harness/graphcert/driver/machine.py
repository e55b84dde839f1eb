"""A session as a Hypothesis state machine, for vendors to run and extend."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any, cast

import hypothesis
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from graphcert.driver.checks import judge_session
from graphcert.driver.counts import CaseCounts
from graphcert.driver.fixture import FixtureBackend
from graphcert.driver.play import Player
from graphcert.driver.target import Target
from graphcert.generate.histories import FEATURES, PAIRS, PRECISIONS, Events, precisions_for, program_with
from graphcert.interface.backend import Session
from graphcert.interface.cases import Event
from graphcert.interface.errors import Unsupported, unknown
from graphcert.interface.program import Program
from graphcert.oracle.evidence import Evidence
from graphcert.tensors.draw import Draw

_SEEDS = st.integers(0, 2**32)


class HistoryMachine(RuleBasedStateMachine):
    """Events in any order on one live session. The whole history is judged in lockstep when it ends.

    A subclass adds rules of its own. They call `play` for an event, or do something that must change no result.
    """

    def __init__(self, target: Target, features: Collection[str], counts: CaseCounts) -> None:
        super().__init__()
        self._target, self._features, self._counts = target, features, counts
        self._stack, self._is_live = contextlib.ExitStack(), False
        self.history: list[Event] = []
        self._evidence = Evidence()
        self._refusal: Unsupported | None = None

    @classmethod
    def check(
        cls, backend: Any, *, features: Collection[str] = (), settings: hypothesis.settings | None = None
    ) -> Evidence:
        """Raise `Failure` with a shortest history that goes wrong. Without `features`, each history draws two."""
        __tracebackhide__ = True
        features = [features] if isinstance(features, str) else list(features)
        for name in (each for each in features if each not in (*FEATURES, *PRECISIONS)):
            raise ValueError(unknown("feature", name, (*FEATURES, *PRECISIONS)))
        if not precisions_for(features):
            raise ValueError(f"no program has all of {', '.join(features)}")
        is_fixture = isinstance(backend, FixtureBackend)
        target, counts = (backend.target, backend.counts) if is_fixture else (cast(Target, backend), CaseCounts())
        machines: list[HistoryMachine] = []

        def machine() -> HistoryMachine:
            machines.append(cls(target, features, counts))
            return machines[-1]

        few = settings or hypothesis.settings(max_examples=25, stateful_step_count=20)
        patient = hypothesis.settings(
            few, deadline=None, report_multiple_bugs=False, suppress_health_check=list(hypothesis.HealthCheck)
        )
        try:
            run_state_machine_as_test(machine, settings=patient)  # type: ignore[arg-type]
        except hypothesis.errors.Unsatisfiable:
            refusals = [each._refusal for each in machines if each._refusal]
            if not refusals:
                raise
            raise refusals[-1] from None
        return sum((each._evidence for each in machines), Evidence())

    @property
    def program(self) -> Program:
        """The program as the updates and reloads so far have left it."""
        return self._player.program

    @property
    def session(self) -> Session:
        """The current session, which a reload replaces."""
        return self._player.session

    def play(self, *events: Event) -> None:
        with self._ending_on_trouble():
            self._player.play(*events)
        self.history += events

    @initialize(pair=st.sampled_from(PAIRS), seed=_SEEDS)
    def open(self, pair: tuple[str, str], seed: int) -> None:
        with self._ending_on_trouble():
            self._stack.enter_context(self._target.case())
            program = program_with(self._draw(seed), self._features or pair)
            self._player = self._stack.enter_context(Player(self._target, program))
        self._is_live = True

    @rule(seed=_SEEDS)
    def run(self, seed: int) -> None:
        self._happen("run", seed)

    @rule(seed=_SEEDS)
    def overflow(self, seed: int) -> None:
        self._happen("overflow", seed)

    @rule(seed=_SEEDS)
    def update(self, seed: int) -> None:
        self._happen("update", seed)

    @rule(seed=_SEEDS)
    def reseed(self, seed: int) -> None:
        self._happen("reseed", seed)

    @rule()
    def checkpoint(self) -> None:
        self._happen("checkpoint")

    @rule()
    def reload(self) -> None:
        self._happen("reload")

    def teardown(self) -> None:
        if not self._is_live:
            return
        for kind in ("run", "checkpoint"):  # which show what the last rule did
            self._happen(kind)
        with self._stack:
            self._evidence = judge_session(self._target, self._player.play()).evidence
        self._counts.add(self._evidence)

    def _happen(self, kind: str, seed: int = 0) -> None:
        draw = self._draw(seed)
        self.play(Events(self.program).make(draw, kind, draw.rng()))

    def _draw(self, seed: int) -> Draw:
        draw = Draw.seeded(seed, self._target.usual_opset)
        draw.has_type = self._target.has_type
        return draw

    @contextlib.contextmanager
    def _ending_on_trouble(self) -> Iterator[None]:
        """End the history on an error. A refusal rejects it, since a skip would hide the failures of others."""
        was_live, self._is_live = self._is_live, False
        try:
            with contextlib.ExitStack() as unless_done:
                unless_done.push(self._stack)
                yield
                unless_done.pop_all()
        except Unsupported as refusal:
            self._refusal = refusal
            self._counts.add_refusal(refusal)
            hypothesis.reject()
        self._is_live = was_live
