"""Finding a smallest set of the backend's passes without which a failure goes away."""

import contextlib
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from graphcert.findings.counterexample import Counterexample

_MOST_SECONDS = 60


class _OutOfTime(Exception):
    pass


def curing_passes(reduced: Counterexample[Any], original: Counterexample[Any]) -> list[str] | None:
    """Find the fewest passes without which both cases are right.

    The list is empty if the failure stays without all of them, and None if that cannot be told.
    """
    backend, deadline = reduced.backend, time.monotonic() + _MOST_SECONDS

    @cache
    def is_right(without: frozenset[str], is_original: bool) -> bool | None:
        if time.monotonic() > deadline:
            raise _OutOfTime
        return (original if is_original else reduced).is_right_without(sorted(without))

    def cures(names: Sequence[str]) -> bool:
        without = frozenset(names)
        return bool(is_right(without, False) and (original.case is reduced.case or is_right(without, True)))

    if not backend.passes:
        return None
    # An early pass often only prepares the ground, so the latest one that cures is named.
    passes = backend.passes[::-1]
    with contextlib.suppress(_OutOfTime):
        if not reduced.with_backend(backend.watching(fired := set[str]())):
            return None
        suspects = [name for name in passes if name in fired]
        if not cures(suspects) and is_right(frozenset(passes), False) is False:
            return []
        # Without all of them the case may be refused, when one stands in for a missing kernel.
        pool = suspects if cures(suspects) else passes if cures(passes) else []
        needed = _minimal(pool, cures)
        if len(needed) != 1:
            needed = next(([name] for name in suspects or passes if cures([name])), needed)
        return [name for name in backend.passes if name in needed] or None
    return None


def _minimal(names: Sequence[str], cures: Callable[[Sequence[str]], bool]) -> list[str]:
    """Find a minimal subset of `names` that cures, given that all of them together do.

    Each bisection finds the last name of the shortest prefix that cures.
    """
    needed: list[str] = []
    while names and not cures(needed):
        last = bisect_left(range(len(names) - 1), True, key=lambda at: cures([*needed, *names[: at + 1]]))
        needed.append(names[last])
        names = names[:last]
    return needed
