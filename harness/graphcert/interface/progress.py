"""Telling whoever listens how far a long pass over a model has come."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

# Gets what is being done, how many of its parts are done, and how many there are.
LISTENER: ContextVar[Callable[[str, int, int], None] | None] = ContextVar("listener", default=None)


def counted(work: str, parts: Iterable[T], total: int) -> Iterator[T]:
    listener = LISTENER.get()
    for done, part in enumerate(parts):
        if listener:
            listener(work, done, total)
        yield part
