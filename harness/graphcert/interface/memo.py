"""Remembering results for arguments that cannot be hashed."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from graphcert.interface.codec import digest

P = ParamSpec("P")
T = TypeVar("T")


def remembering(most: int, key: Callable[..., object]) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Keep the last results of a function. `key` takes its arguments, and gives as plain data all that matters."""

    def decorate(function: Callable[P, T]) -> Callable[P, T]:
        results: dict[str, T] = {}

        @functools.wraps(function)
        def remembered(*arguments: P.args, **options: P.kwargs) -> T:
            name = digest(key(*arguments, **options))
            if name not in results:
                results[name] = function(*arguments, **options)
                if len(results) > most:
                    del results[next(iter(results))]
            return results[name]

        return remembered

    return decorate
