"""The source of choices for generators, which can then run under Hypothesis or from a plain seed.

The suite and `hunt` use the seed: Hypothesis would cost as much as a small case does, and add nothing.
"""

import random
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from graphcert.interface.description import LEAST_REUSE
from graphcert.tensors.types import ElementType

T = TypeVar("T")
HasType = Callable[[ElementType], bool]


def every_type(type_: ElementType) -> bool:
    return True


class Scope(NamedTuple):
    """The facts about a backend that generated cases depend on. `Draw` explains each field."""

    opset: int
    has_type: HasType = every_type
    reuse: int = LEAST_REUSE


class Draw:
    """A source of choices. They shrink towards 0, False and the first option, so generators list the simplest first.

    `opset` is the one to build graphs in, `has_type` tells which element types the backend has, and `reuse` is how
    many sets of inputs one compiled node may get.
    """

    def __init__(
        self, integer: Callable[[int, int], int], opset: int, has_type: HasType = every_type, reuse: int = LEAST_REUSE
    ) -> None:
        self._integer = integer
        self.opset, self.has_type, self.reuse = opset, has_type, reuse

    @classmethod
    def seeded(cls, seed: int | str, opset: int) -> "Draw":
        return cls(random.Random(seed).randint, opset)

    @classmethod
    def simplest(cls, opset: int, has_type: HasType = every_type, reuse: int = LEAST_REUSE) -> "Draw":
        """Return a source that always makes the simplest choice."""
        return cls(lambda low, high: min(max(low, 0), high), opset, has_type, reuse)

    def integer(self, low: int, high: int) -> int:
        """Draw an integer from `low` to `high`, both included."""
        return low if low == high else self._integer(low, high)

    def boolean(self, chance: float = 0.5) -> bool:
        return self.integer(0, 99) >= 100 - round(100 * chance)

    def choice(self, options: Sequence[T]) -> T:
        return options[self.integer(0, len(options) - 1)]

    def type(self, options: Sequence[ElementType]) -> ElementType:
        """Draw one of these types: one that the backend has, if it has any of them."""
        return self.choice([each for each in options if self.has_type(each)] or options)

    def subset(self, options: Iterable[T], chance: float = 0.5) -> list[T]:
        return [option for option in options if self.boolean(chance)]

    def shuffled(self, options: Iterable[T]) -> list[T]:
        remaining = list(options)
        return [remaining.pop(self.integer(0, len(remaining) - 1)) for _ in range(len(remaining))]

    def rng(self) -> np.random.Generator:
        """Return a generator to fill tensors from, which is far faster than drawing each element."""
        # With a key of its own, so that a backend that also seeds NumPy does not draw our inputs again.
        return np.random.default_rng(np.random.SeedSequence(self.integer(0, 2**32 - 1), spawn_key=(0x6763,)))
