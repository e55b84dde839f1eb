"""Running our generators from a plain seed, and vendors' strategies under Hypothesis. Both repeat on any install."""

import contextlib
import random
from collections.abc import Callable, Iterator
from typing import TypeVar

import hypothesis
from hypothesis import strategies as st

from graphcert.interface.errors import IncompatibleHypothesis, one_line
from graphcert.ops.graph import DEFAULT_OPSET
from graphcert.tensors.draw import Draw, Scope

T = TypeVar("T")

_FIRST_BATCH = 3  # small, since a failure often ends the search at once


class _Enough(BaseException):
    """The end of a search. Hypothesis would take an Exception for a failure."""


def seeded_examples(generator: Callable[[Draw], T], scope: Scope, seed: str, simplest: bool = True) -> Iterator[T]:
    """Yield the simplest example, and then others without end."""
    if simplest:
        yield generator(Draw.simplest(*scope))
    draw = Draw(random.Random(seed).randint, *scope)
    while True:
        yield generator(draw)


def as_strategy(generator: Callable[[Draw], T]) -> st.SearchStrategy[T]:
    @st.composite
    def cases(draw: st.DrawFn) -> T:
        return generator(Draw(lambda low, high: draw(st.integers(low, high)), DEFAULT_OPSET))

    return cases()


def strategy_examples(strategy: st.SearchStrategy[T], seed: str) -> Iterator[T]:
    """Yield Hypothesis's examples, edge cases included. None is shrunk: the reducer works on the cases themselves.

    Hypothesis cannot be paused, so each batch is a longer run of the same search.
    """
    backend, done, wanted = _repeatable_backend(), 0, _FIRST_BATCH
    while True:
        batch, error = _batch(strategy, backend, seed, wanted)
        yield from batch[done:]
        if error:
            raise error
        if len(batch) < wanted:
            return
        done, wanted = wanted, 3 * wanted


def _repeatable_backend() -> str:
    """Load our provider and return its name.
    It is loaded late, so that a change inside Hypothesis stops only the requirements that use a strategy."""
    try:
        from graphcert.generate import provider

        provider.require_working()
    except (AttributeError, ImportError, TypeError) as error:
        raise IncompatibleHypothesis(
            f"Hypothesis {hypothesis.__version__} has changed the provider interface that graphcert uses to draw from "
            f"strategies ({one_line(error)}); install an earlier Hypothesis, or a later graphcert"
        ) from error
    return provider.NAME


def _batch(strategy: st.SearchStrategy[T], backend: str, seed: str, count: int) -> tuple[list[T], Exception | None]:
    # Every setting is given, since a profile or a CI variable would otherwise change it.
    @hypothesis.seed(seed)
    @hypothesis.settings(
        backend=backend,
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
    try:
        with contextlib.suppress(_Enough):
            collect()
    except Exception as error:  # raised again once the examples before it have been tried
        return batch, error
    return batch, None
