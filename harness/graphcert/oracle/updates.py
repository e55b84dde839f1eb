"""Judging which optimizer updates a session accepted, after which constancy plays no further part."""

from collections.abc import Mapping
from dataclasses import replace

from graphcert.interface.cases import Event, Reload, Run, TrainingCase, Update
from graphcert.interface.failure import Cause, Failure, Place
from graphcert.interface.optimizer import Hyperparameter, Optimizer
from graphcert.oracle.semantics import forbidden_change
from graphcert.oracle.transcript import Transcript


def mathematics_of(transcript: Transcript) -> Transcript:
    """Strip from a transcript what may never change a result: constancy, outlining and refused updates.

    Raises `Failure` if an update was wrongly accepted or refused.
    """
    program = transcript.case.program
    optimizer, steps, step = program.optimizer, program.steps, 0
    history: list[Event] = []
    for event, answer in zip(transcript.case.history, transcript.answers, strict=True):
        if isinstance(event, Update) and optimizer:
            objection = forbidden_change(optimizer, event.optimizer)
            where = Place(step=step, rule="updating the optimizer")
            if objection and answer.refusal is None:
                raise Failure(Cause.NOT_REFUSED, f"an update was accepted in which {objection}", **where)
            if not objection and answer.refusal is not None:
                raise Failure(Cause.REFUSED, f"a legal update was refused: {answer.refusal}", **where)
            optimizer = optimizer if objection else event.optimizer
            event = Update(_all_variable(optimizer))
        steps = event.steps or steps if isinstance(event, Reload) else steps
        step += steps if isinstance(event, Run) else 0
        history.append(event)
    plain = replace(program, optimizer=program.optimizer and _all_variable(program.optimizer), outlining=False)
    return replace(transcript, case=TrainingCase(plain, history))


def _all_variable(optimizer: Optimizer) -> Optimizer:
    def variable(given: Mapping[str, Hyperparameter]) -> dict[str, Hyperparameter]:
        return {key: Hyperparameter(h.value, True) for key, h in given.items()}

    return replace(
        optimizer,
        hyperparameters=variable(optimizer.hyperparameters),
        loss_scale=Hyperparameter(optimizer.loss_scale.value, True),
        overrides={weight: variable(given) for weight, given in optimizer.overrides.items()},
    )
