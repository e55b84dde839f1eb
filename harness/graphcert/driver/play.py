"""Taking a session through a history."""

import contextlib
from dataclasses import replace

import onnx
from onnx import ModelProto

from graphcert.driver.target import Target
from graphcert.interface.arrays import initializers
from graphcert.interface.backend import Session
from graphcert.interface.cases import Checkpoint, Event, GraphCase, Reload, Reseed, Run, TrainingCase
from graphcert.interface.description import Feature
from graphcert.interface.errors import SessionError, one_line
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.program import Program
from graphcert.lowering.session import LoweredSession
from graphcert.oracle.semantics import (
    forbidden_change,
    starting_state,
)
from graphcert.oracle.transcript import Answer, Transcript
from graphcert.tensors.form import require_form, require_names


class Player(contextlib.ExitStack):
    """Takes a session through a history, event by event, so that a requirement can call the `session` in between."""

    def __init__(self, backend: Target, program: Program, prepare: bool = True) -> None:
        super().__init__()
        self._backend, self._first, self.program = backend, program, program
        self._events: list[Event] = []
        self._answers: list[Answer] = []
        self._sessions: list[Session] = []
        self._prepare = prepare

    def __enter__(self) -> "Player":
        with contextlib.ExitStack() as unless_opened:
            unless_opened.push(self)
            self._open(self._prepare)
            unless_opened.pop_all()
        return self

    @property
    def session(self) -> Session:
        return self._sessions[-1]

    def play(self, *events: Event) -> Transcript:
        """Play these events, and return the transcript of all that has been played so far."""
        for event in events:
            try:
                self._answers.append(self._answer(event))
            except Failure as failure:
                raise failure.amended(lowered_step=next(reversed(self._lowered_steps()), None)) from None
            self._events.append(event)
        case = TrainingCase(self._first, tuple(self._events))
        return Transcript(case, tuple(self._answers), self._lowered_steps())

    def _lowered_steps(self) -> list[GraphCase]:
        return [step for each in self._sessions if isinstance(each, LoweredSession) for step in each.steps_run]

    def _open(self, prepare: bool = True) -> None:
        self._sessions.append(self.enter_context(self._backend.open(self.program)))
        if prepare:
            self.session.prepare()

    def _answer(self, event: Event) -> Answer:
        if isinstance(event, Run):
            return Answer(self.session.run(event.inputs))
        if isinstance(event, Reseed):
            self.session.set_seed(event.seed)
            return Answer()
        if isinstance(event, Checkpoint | Reload):
            model = self.session.checkpoint()
            answer = self._saved(model)
            if isinstance(event, Reload):
                self._reload(model, event.steps or self.program.steps)
            return answer
        try:
            self.session.update_optimizer(event.optimizer)
        except SessionError as error:
            return Answer(refusal=str(error))
        if self.program.optimizer and not forbidden_change(self.program.optimizer, event.optimizer):
            self.program = replace(self.program, optimizer=event.optimizer)
        return Answer()

    def _saved(self, checkpoint: ModelProto) -> Answer:
        rule = "a checkpoint is the program's model with its state"
        try:
            onnx.checker.check_model(checkpoint)
            saved = initializers(checkpoint)
        except (onnx.checker.ValidationError, ValueError, TypeError) as error:
            raise Failure(
                Cause.WRONG_VALUE, f"the checkpoint is not valid ONNX: {one_line(error)}", rule=rule
            ) from error
        state = starting_state(self.program)
        require_names(saved, state, rule=rule)
        for name, start in state.items():
            require_form(name, saved[name], start.dtype, start.shape, rule=rule)
        return Answer(saved)

    def _reload(self, checkpoint: ModelProto, steps: int) -> None:
        seed = self.session.get_seed() if Feature.SEED in self.program.features() else None
        has_state = self.program.stochastic_rounding and Feature.GENERATOR_STATE in self._backend.features
        state = self.session.get_generator_state() if has_state else None
        self.close()
        try:
            self.program = replace(self.program, model=checkpoint, steps=steps)
        except ValueError as error:
            raise Failure(Cause.WRONG_VALUE, f"the program cannot be opened on its checkpoint: {error}") from error
        self._open()
        if seed is not None:
            self.session.set_seed(seed)
        if state is not None:
            self.session.set_generator_state(state)


def play(backend: Target, case: TrainingCase) -> Transcript:
    with Player(backend, case.program) as player:
        return player.play(*case.history)
