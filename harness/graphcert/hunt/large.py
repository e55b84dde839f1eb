"""The large cases of a hunt, and the times at which they have their turn."""

import random
import time
from collections.abc import Iterator, Sequence

from graphcert.driver.repertoire import Repertoire
from graphcert.generate.large import RECIPES
from graphcert.generate.large.recipe import Recipe
from graphcert.hunt.sweep import is_chosen
from graphcert.tensors.types import FLOAT32, ElementType

_SHARE, _LONGEST_PERIOD, _SHORTEST_HUNT = 1 / 4, 60, 6  # the last two in seconds
_OPENING = ("MatMul", "Conv", "dense", "ScatterND")


class Timetable:
    """The times at which large cases have their turn, which is the end of each period.

    They come together, since a change of threads takes a new worker.
    """

    def __init__(self, deadline: float) -> None:
        self._deadline, self._length = deadline, deadline - time.monotonic()

    @property
    def is_large(self) -> bool:
        period = min(self._length, _LONGEST_PERIOD)
        return period > _SHORTEST_HUNT and (self._deadline - time.monotonic()) % period < _SHARE * period


def large_sweep(
    seed: int, opset: int, job: int, declared: Repertoire, only: Sequence[str] = ()
) -> Iterator[tuple[Recipe, ElementType]]:
    """Yield every recipe and type in turn, and between them the ones that have the most kernels."""
    generators = [
        (recipe, type_)
        for recipe in RECIPES
        for type_, first in recipe.opsets.items()
        if is_chosen("large", f"{recipe.name}[{type_}]", only)
        and first <= opset
        and declared.has_type(type_)
        and all(map(declared.has_op, recipe.needs or [recipe.name]))
    ]
    chance = random.Random(f"{seed}/{job}/large")
    weights = [each.sweep * (1 + (type_ is FLOAT32)) for each, type_ in generators]
    yield from ((each, type_) for each, type_ in generators if each.name in _OPENING and type_ is FLOAT32 and not job)
    while generators:
        for generator in chance.sample(generators, len(generators)):
            yield generator
            yield chance.choices(generators, weights)[0]
