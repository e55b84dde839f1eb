"""The two kinds of case. Each is plain data, so it can be reduced, stored in a finding and replayed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from onnx import ModelProto
from onnx.printer import to_text

from graphcert.interface.arrays import Arrays
from graphcert.interface.containers import all_from_user, nestings
from graphcert.interface.optimizer import Optimizer
from graphcert.interface.program import Program

Answers: TypeAlias = Sequence[Arrays]  # the outputs of each run of a graph case


@dataclass(frozen=True, eq=False)
class GraphCase:
    """A plain ONNX model and the inputs to run it on. The same compiled model then runs on each of the `later` ones.

    Its `origin` lets the reducer make it again, smaller. No verdict depends on that, and it is not stored.
    """

    model: ModelProto
    inputs: Arrays
    later: Sequence[Arrays] = ()
    origin: object = field(default=None, kw_only=True, repr=False, metadata={"is_stored": False})

    def __post_init__(self) -> None:
        if nestings(declared := self.model.graph.input):
            object.__setattr__(self, "inputs", all_from_user(self.inputs, declared))
            object.__setattr__(self, "later", [all_from_user(inputs, declared) for inputs in self.later])

    @property
    def runs(self) -> list[Arrays]:
        return [self.inputs, *self.later]

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Show the case for Hypothesis in ONNX's text syntax, which is far shorter than protobuf's."""
        later = f", later={self.later!r}" if self.later else ""
        printer.text(f"GraphCase(\n{to_text(self.model)},\n{self.inputs!r}{later})")


@dataclass(frozen=True)
class Run:
    """An event of a history: run on inputs of shape [B, A, R, ...]."""

    inputs: Arrays


@dataclass(frozen=True)
class Checkpoint:
    """An event of a history: take a checkpoint, and go on in the same session."""


@dataclass(frozen=True)
class Reload:
    """An event of a history.

    Go on in a new session from a checkpoint, the seed and the generator state; with `steps` a run, if given.
    """

    steps: int | None = None


@dataclass(frozen=True)
class Reseed:
    """An event of a history: set the seed."""

    seed: int


@dataclass(frozen=True)
class Update:
    """An event of a history: offer a new optimizer, which the session must accept or refuse as the semantics say."""

    optimizer: Optimizer


Event: TypeAlias = Run | Checkpoint | Reload | Reseed | Update


@dataclass(frozen=True)
class TrainingCase:
    """A program, and what happens to its session.

    The `history` is a list of `Run`, `Checkpoint`, `Reload`, `Reseed` and `Update`.
    """

    program: Program
    history: Sequence[Event]


Case: TypeAlias = GraphCase | TrainingCase


def model_of(case: Case) -> ModelProto:
    return case.model if isinstance(case, GraphCase) else case.program.model
