"""Running generators, under Hypothesis or without it, so that one seed gives the same cases on every install."""

import contextlib
import random
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

import hypothesis
from hypothesis import strategies as st
from hypothesis.internal.conjecture.providers import AVAILABLE_PROVIDERS, PrimitiveProvider

from graphcert.ops.graph import DEFAULT_OPSET
from graphcert.tensors.draw import Draw, Scope

T = TypeVar("T")

_BACKEND = "graphcert"
_ANY_BACKEND = Scope(DEFAULT_OPSET)
_source: ContextVar[random.Random] = ContextVar("source")


class _Enough(BaseException):
    """Ends a search. Hypothesis would take an Exception for a failure."""


def _integer(source: random.Random, least: int | None, most: int | None) -> int:
    reach = 2 ** source.choice((4, 8, 32, 64))
    low = least if least is not None else (most or 0) - reach
    return source.randint(low, most if most is not None else max(low, 0) + reach)


class _EvenProvider(PrimitiveProvider):
    """Makes each choice evenly and from our seed alone.

    Hypothesis's own provider mixes in literals from whichever modules are imported, and spends many of its first
    examples on near copies of each other, which a slow compiler cannot afford.
    """

    def draw_boolean(self, p: float = 0.5) -> bool:
        return _source.get().random() < p

    def draw_integer(self, min_value: int | None = None, max_value: int | None = None, **_: Any) -> int:
        return _integer(_source.get(), min_value, max_value)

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


def as_strategy(generator: Callable[[Draw], T], scope: Scope = _ANY_BACKEND) -> st.SearchStrategy[T]:
    @st.composite
    def cases(draw: st.DrawFn) -> T:
        return generator(Draw(lambda low, high: draw(st.integers(low, high)), *scope))

    return cases()


def plain_examples(generator: Callable[[Draw], T], scope: Scope, seed: str) -> Iterator[T]:
    """The `examples` of the generator's strategy, without Hypothesis, which would cost as much as a small case."""
    yield generator(Draw(lambda low, high: min(max(low, 0), high), *scope))
    draw = Draw(partial(_integer, random.Random(seed)), *scope)
    while True:
        yield generator(draw)


def examples(strategy: st.SearchStrategy[T], seed: str, expected: int) -> Iterator[T]:
    """The simplest example, and then others. Nothing is shrunk: the reducer works on the cases themselves.

    They are drawn in batches, the first of them small, since a failure often ends the search at once.
    """
    source, drawn, wanted = random.Random(seed), 0, min(expected, 3)
    while True:
        repeated = 1 if drawn else 0  # Hypothesis starts every search with the simplest
        batch, error = _batch(strategy, source, repeated + wanted)
        yield from batch[repeated:]
        if error:
            raise error
        if len(batch) < repeated + wanted:
            return
        drawn += wanted
        wanted = min(expected - drawn if drawn < expected else 2, 32)


def _batch(strategy: st.SearchStrategy[T], source: random.Random, count: int) -> tuple[list[T], Exception | None]:
    # Every setting is given, since a profile or a CI variable would otherwise change it.
    @hypothesis.seed(0)
    @hypothesis.settings(
        backend=_BACKEND,
        max_examples=count + 10,  # it also sets how many examples a filter may reject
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
    def collect(example: T) -> None:
        batch.append(example)
        if len(batch) == count:
            raise _Enough

    batch: list[T] = []
    token = _source.set(source)
    try:
        with contextlib.suppress(_Enough):
            collect()
    except Exception as error:
        return batch, error
    finally:
        _source.reset(token)
    return batch, None
