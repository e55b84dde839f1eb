"""Where a backend's answers come from: a live worker, or folders that were carried to a device and back."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import TypeVar

from onnx import ModelProto

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.backend import Manner, Session
from graphcert.interface.cases import Answers
from graphcert.interface.description import Description
from graphcert.interface.program import Program
from graphcert.interface.publishing import PublicView
from graphcert.interface.spec import Spec

T = TypeVar("T")
RunModel = Callable[[ModelProto, Arrays], dict[str, Array]]


@dataclass(frozen=True)
class Config:
    """How models are compiled and run. It goes with each call, so no call leaves a setting behind for the next.

    `spec` has the time limit and the options. `fired` collects the passes that change a model.
    With `keeps_models`, what is compiled is there for the later calls of the same case.
    If it `is_baseline`, an adapter that translates models runs them in its plain framework, and not in its compiler.
    Unless it `may_load`, the adapter's `compile` is called, even where `save` and `load` would spare time.
    """

    spec: Spec
    without: tuple[str, ...] = ()
    fired: set[str] | None = None
    keeps_models: bool = False
    manner: Manner = Manner.PLAIN
    is_baseline: bool = False
    may_load: bool = True


class Source(ABC):
    """The answers of one backend to plain models. `notes` gathers what the user should hear of after the run."""

    description: Description
    public: PublicView
    capabilities: Sequence[str] = ("compile",)
    passes: Sequence[str] = ()
    is_live = True
    probe_seconds = 0.0  # that the latest self-check took

    def __init__(self, spec: Spec, kind: str) -> None:
        self.spec, self.kind, self.notes = spec, kind, list[str]()

    @abstractmethod
    def answers(self, model: ModelProto, runs: Sequence[Arrays], config: Config) -> Answers:
        """Return the outputs of one compiled model for each set of inputs. Raises `Unsupported` or `Failure`."""

    @abstractmethod
    def session(self, program: Program, config: Config, run: RunModel) -> AbstractContextManager[Session]:
        """Open a session that is not yet prepared: the backend's own, or else one whose lowered steps go to `run`."""

    @abstractmethod
    def case(self, config: Config) -> AbstractContextManager[None]:
        """Enclose one case, from which nothing is carried over to the next."""

    @abstractmethod
    def attempt(self, work: Callable[[], T], config: Config) -> T:
        """Do the work as one case, unless it is part of one."""

    def reproducer(self, model: ModelProto, inputs: Arrays, config: Config) -> str:
        """Return Python source that defines `build(model)` for the script of a bug report, or an empty string."""
        return ""

    def share_devices(self, other: "Source") -> bool:
        """Let each of the two use a device that the other holds, and tell whether they can."""
        return False

    def close(self) -> None:  # noqa: B027  (most sources hold nothing)
        """Let go of all that the source holds."""
