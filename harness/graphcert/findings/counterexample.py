"""A case that a backend fails, with the check that shows it."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar, cast

from graphcert.driver.target import Target
from graphcert.interface.cases import Case
from graphcert.interface.errors import CannotJudge, InvalidGraph, Unsupported
from graphcert.interface.failure import WRONG_ANSWERS, Failure
from graphcert.reduce.reduction import beginnings

C = TypeVar("C", bound=Case)


@dataclass(frozen=True)
class Counterexample(Generic[C]):
    """A case for which `check` has raised this `failure`.

    A check is sound for any case of its kind, unless it `is_fixed` to this one, which then cannot be reduced.
    """

    backend: Target
    check: Callable[[Target, C], object]
    case: C
    failure: Failure
    is_fixed: bool = False

    @classmethod
    def of(cls, backend: Target, check: Callable[[Target, C], object], case: C) -> Self | None:
        """Try a case. There is no counterexample if it passes, is refused or cannot be judged."""
        with contextlib.suppress(Unsupported, CannotJudge, InvalidGraph):
            try:
                backend.attempt(lambda: check(backend, case))
            except Failure as failure:
                return cls(backend, check, case, failure)
        return None

    def on(self, case: C) -> Self | None:
        """Try the same check on another case, or on this one again."""
        found = self.of(self.backend, self.check, case)
        return found and replace(found, is_fixed=self.is_fixed)

    def before_it_ended(self) -> Self | None:
        """Find a wrong answer in the runs or steps that came before an exception or a crash."""
        parts, found = beginnings(self.case), None
        low, high, middle = 0, len(parts), 0  # most failures are in the very first run
        while low < high:
            try:
                tried = self.on(cast(C, parts[middle]()))
                has_ended = tried and tried.failure.cause not in WRONG_ANSWERS
            except InvalidGraph:
                has_ended = True
            if has_ended:
                high = middle
            else:
                low, found = middle + 1, tried
            middle = (low + high) // 2
        return found

    def is_right_without(self, passes: Sequence[str]) -> bool | None:
        """Try the case with these passes disabled. None means that it is then refused or cannot be judged."""
        if not set(passes) <= set(self.backend.passes):
            return None
        with contextlib.suppress(Unsupported, CannotJudge, InvalidGraph):
            try:
                self.backend.attempt(lambda: self.check(self.backend.without(passes), self.case))
            except Failure:
                return False
            return True
        return None

    def with_backend(self, backend: Target) -> Self | None:
        """Try the same check and case on another backend, or on this one under other terms."""
        return replace(self, backend=backend).on(self.case)
