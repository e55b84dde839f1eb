"""The errors that carry a meaning. Any other exception from a backend is a failure of that backend."""

from collections.abc import Iterable
from difflib import get_close_matches
from enum import StrEnum
from typing import Any


class Unsupported(Exception):
    """A backend does not implement this operator, type or option. The case is counted, and never as a pass."""

    def __init__(self, reason: object = "", stage: str = "") -> None:
        super().__init__(reason)
        self.stage = stage  # filled in by the harness


class SessionError(Exception):
    """A session turns down a call that the training semantics forbid, and stays as it was."""


class SetupError(Exception):
    """The user has something to put right: an option, an input file, an installation. The message says what."""


class Unavailable(SetupError):
    """A backend that did start can no longer be used. The run is incomplete, and the compiler is not to blame."""


class ConnectionLost(Unavailable):
    """The case is worth trying again."""


class CannotJudge(Exception):
    """The oracle has no rule for this operator, attribute or type."""


class Cause(StrEnum):
    WRONG_VALUE = "wrong-value"
    WRONG_SHAPE = "wrong-shape"
    WRONG_TYPE = "wrong-type"
    REFUSED = "refused"
    NOT_REFUSED = "not-refused"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNSTABLE = "unstable"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise ValueError(unknown("cause", str(value), (cause.value for cause in cls)))


class Failure(AssertionError):
    """A backend broke a rule. `summary` is one line; `details` is plain data that goes into the finding."""

    def __init__(self, cause: str, summary: str, **details: Any) -> None:
        super().__init__(summary)
        self.cause = Cause(cause)
        self.summary = summary
        self.details = details
        self.dumps: dict[str, bytes] = {}
        self.lowered_step: Any = None  # on the lowered route, the GraphCase of the step that went wrong

    def __str__(self) -> str:
        return f"{self.cause}: {self.summary}"


def unknown(what: str, name: str, known: Iterable[str], hint: str = "") -> str:
    """Say that `name` is not one of `known`, and what the user may have meant."""
    choices = sorted(known)
    if close := get_close_matches(name, choices, n=1):
        return f"unknown {what} {name!r}; did you mean {close[0]!r}?"
    return f"unknown {what} {name!r}; " + (hint or f"choose from {', '.join(choices) or 'nothing'}")


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")
