"""The errors that carry a meaning. Any other exception from a backend is a failure of that backend."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class Unsupported(Exception):
    """A backend does not implement this operator, type or option. The case is counted, and never as a pass.

    It counts as unsupported only if some node of the graph is also refused alone, and otherwise as a failure.
    """

    def __init__(self, reason: object = "", stage: str = "") -> None:
        super().__init__(reason)
        self.stage = stage  # filled in by the harness


class Undeclared(Unsupported):
    """A case has an operator or element type that the backend says it lacks, so the backend was not asked."""


class LacksMeans(Undeclared):
    """The adapter lacks a method that every case of a requirement needs."""


class BeyondLimit(Undeclared):
    """A case is larger than the backend says it takes."""


class NotExported(Undeclared):
    """A device without a link was never given this case, so there is no answer to it."""


class SessionError(Exception):
    """A session turns down a call that the training semantics forbid, and stays as it was."""


class SetupError(Exception):
    """The user has something to put right: an option, an input file, an installation. The message says what."""


class Unavailable(SetupError):
    """A backend that did start can no longer be used. The run is incomplete, and the compiler is not to blame."""


class ConnectionLost(Unavailable):
    """The connection to a backend has broken. The case is worth trying again."""


class OwnError(Exception):
    """Our own code went wrong in a worker. The case ends as an error, and the backend is not blamed."""


class IncompatibleHypothesis(Exception):
    """The installed Hypothesis cannot draw from a strategy for us. The requirement ends as an error."""


class CannotJudge(Exception):
    """The oracle has no rule for this operator, attribute or type."""


class InvalidGraph(ValueError):
    """A graph breaks ONNX's rules, or an attempt to build or edit one came to nothing.

    Generators and the reducer expect this and `CannotJudge`, and try again. Any other exception is an error of ours.
    """


def unknown(what: str, name: str, known: Iterable[str], hint: str = "") -> str:
    """Say that `name` is not one of `known`, and what the user may have meant."""
    choices = sorted(known)
    if close := get_close_matches(name, choices, n=1):
        return f"unknown {what} {name!r}; did you mean {close[0]!r}?"
    return f"unknown {what} {name!r}; " + (hint or f"choose from {', '.join(choices) or 'nothing'}")


def one_line(error: BaseException) -> str:
    return " ".join(f"{type(error).__name__}: {error}".split()).removesuffix(":")


def require_empty(out: Path) -> None:
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise SetupError(f"{out} exists and is not an empty folder; choose another with --out")


def require_posix() -> None:
    try:
        import fcntl  # noqa: F401
    except ImportError:
        raise SetupError("this needs a POSIX system for its workers and locks; on Windows, use WSL") from None
