"""Running generators under Hypothesis, so that one seed gives the same cases on every install."""

import contextlib
import random
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import hypothesis
from hypothesis import strategies as st
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

from graphcert.ops.graph import DEFAULT_OPSET
from graphcert.tensors.draw import Draw, HasType, every_type

T = TypeVar("T")

_BACKEND = "graphcert"
_source: ContextVar[random.Random] = ContextVar("source")


class Enough(BaseException):
    """Raised by an attempt to end the search. Hypothesis would take an Exception for a failure."""


class _EvenProvider(PrimitiveProvider):
    """Makes each choice evenly and from our seed alone.

    Hypothesis's own provider mixes in literals from whichever modules are imported, and spends many of its first
    examples on near copies of each other, which a slow compiler cannot afford.
    """

    def draw_boolean(self, p: float = 0.5) -> bool:
        return _source.get().random() < p

    def draw_integer(self, min_value: int | None = None, max_value: int | None = None, **_: Any) -> int:
        reach = 2 ** _source.get().choice((4, 8, 32, 64))
        low = min_value if min_value is not None else (max_value or 0) - reach
        return _source.get().randint(low, max_value if max_value is not None else max(low, 0) + reach)

    def draw_float(
        self, *, min_value: float = -1e300, max_value: float = 1e300, smallest_nonzero_magnitude: float, **_: Any
    ) -> float:
        reach = 2.0 ** _source.get().randint(0, 32)
        low = max(min_value, min(-reach, max_value - reach))
        value = _source.get().uniform(low, min(max_value, max(reach, low + reach)))
        return value if abs(value) >= smallest_nonzero_magnitude else min(max(0.0, min_value), max_value)

    def draw_string(self, intervals: Any, *, min_size: int = 0, max_size: int = 2**30) -> str:
        size = _source.get().randint(min_size, min(max_size, min_size + 8)) if len(intervals) else 0
        return "".join(chr(intervals[_source.get().randrange(len(intervals))]) for _ in range(size))

    def draw_bytes(self, min_size: int = 0, max_size: int = 2**30) -> bytes:
        return _source.get().randbytes(_source.get().randint(min_size, min(max_size, min_size + 8)))


AVAILABLE_PROVIDERS[_BACKEND] = f"{__name__}.{_EvenProvider.__name__}"


def as_strategy(
    generator: Callable[[Draw], T], opset: int = DEFAULT_OPSET, has_type: HasType = every_type
) -> st.SearchStrategy[T]:
    @st.composite
    def cases(draw: st.DrawFn) -> T:
        return generator(Draw(lambda low, high: draw(st.integers(low, high)), opset, has_type))

    return cases()


def search(strategy: st.SearchStrategy[T], attempt: Callable[[T], None], seed: str, limit: int) -> None:
    """Call `attempt` on up to `limit` examples. Nothing is shrunk: the reducer works on the cases themselves."""

    # Every setting is given, since a profile or a CI variable would otherwise change it.
    @hypothesis.seed(seed)
    @hypothesis.settings(
        backend=_BACKEND,
        max_examples=limit,
        database=None,
        deadline=None,
        derandomize=False,
        phases=(hypothesis.Phase.generate,),
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(example=strategy)
    def explore(example: T) -> None:
        try:
            attempt(example)
        except Exception as error:  # Hypothesis would run it again, and the attempt has effects
            errors.append(error)
            raise Enough from None

    errors: list[Exception] = []
    with _seeded(seed), contextlib.suppress(Enough):
        explore()
    if errors:
        raise errors[0]


@contextlib.contextmanager
def _seeded(seed: str) -> Iterator[None]:
    token = _source.set(random.Random(seed))
    try:
        yield
    finally:
        _source.reset(token)
