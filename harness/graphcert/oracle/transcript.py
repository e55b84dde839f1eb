"""What a session answered to each event of a history."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import GraphCase, Run, TrainingCase


@dataclass(frozen=True)
class Answer:
    """A session's reply to one event.

    `tensors` are a run's outputs or a checkpoint's initializers. `refusal` is why an update was refused.
    """

    tensors: Arrays = field(default_factory=dict)
    refusal: str | None = None


@dataclass(frozen=True)
class Transcript:
    """A training case, with the session's answer to each event."""

    case: TrainingCase
    answers: Sequence[Answer]
    lowered_steps: Sequence[GraphCase] = ()

    def series(self, name: str) -> list[Array]:
        """List a tensor's value as each run returned it."""
        pairs = zip(self.case.history, self.answers, strict=True)
        return [answer.tensors[name] for event, answer in pairs if isinstance(event, Run)]
