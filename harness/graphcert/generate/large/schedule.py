"""The sizes at which a recipe is tried."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from graphcert.generate.large.recipe import Recipe, Sizes, Variant, sized
from graphcert.interface.cases import GraphCase
from graphcert.interface.description import Description
from graphcert.interface.extent import Extent, exceeded
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32, ElementType

# Elements in one tensor. Each is a little over a power of two, so that the sizes beside that fit.
_BUDGETS = {"smoke": 300_000, "hunt": 1_200_000, "ci": 2_400_000, "certify": 36_000_000}
_SCALES = {"smoke": 1 / 2, "hunt": 1, "ci": 1, "certify": 2}  # of the fixed sizes
_LONG = 2**16 + 1  # beyond any 16-bit index, and a grid's second axis on a GPU
_LONGEST_INEXACT = 2**20 + 1  # the bounds along one axis are worked out at once
# Tiles, vectors and thread splits change at powers of two.
_EDGES = tuple(2**power + step for power in range(4, 13) for step in (-1, 0, 1))
_SWEPT = 300_000


def schedule(draw: Draw, recipe: Recipe, type_: ElementType, effort: str, device: Description) -> Iterator[GraphCase]:
    """Yield a recipe's cases. The first is small, and shows whether the backend has the operator at all."""
    opset, fitter = recipe.opset_for(type_, draw.opset), _Fitter(draw, recipe, effort, device.size_limits)
    yield _within(Variant(recipe, type_, opset, 0, 0, False, device), recipe.small)
    turns, flip = count(1), draw.boolean()
    for sizes, both_ways in fitter.planned(type_ is FLOAT32 or len(recipe.opsets) < 3):
        turn = next(turns)
        variant = Variant(recipe, type_, opset, draw.integer(0, 2**32), turn, flip ^ bool(turn.bit_count() % 2), device)
        yield _within(variant, sizes)
        if both_ways and recipe.has_weights:
            yield _within(replace(variant, has_constant_weights=not variant.has_constant_weights), sizes)


def drawn(draw: Draw, recipe: Recipe, type_: ElementType, device: Description, is_first: bool) -> GraphCase:
    """Draw any one case of the recipe, for a hunt. The first has every size large."""
    planned = _Fitter(draw, recipe, "hunt", device.size_limits).planned(True)
    sizes, _ = next(planned) if is_first else draw.choice(list(planned))
    opset, seed = recipe.opset_for(type_, draw.opset), draw.integer(0, 2**32)
    return _within(Variant(recipe, type_, opset, seed, draw.integer(1, 840), draw.boolean(), device), sizes)


def _within(variant: Variant, sizes: Sizes) -> GraphCase:
    """Make the case, shrunk to fit the backend's limits. A size that has a limit of its own goes right up to it."""
    limits = variant.device.size_limits
    sizes = {
        name: min(size, limits.get(name, limits.get("axis", size) if name != "runs" else size))
        for name, size in sizes.items()
    }
    case = variant.at(sizes)
    while (origin := sized(case)) and exceeded(origin.extent, limits):
        largest = max((name for name in sizes if name != "runs"), key=sizes.__getitem__)
        if sizes[largest] == 1:
            break
        case = variant.at(sizes := sizes | {largest: sizes[largest] * 3 // 4})
    return case


class _Fitter:
    """Sizes that use up a budget in several ways."""

    def __init__(self, draw: Draw, recipe: Recipe, effort: str, limits: Extent) -> None:
        self._draw, self._recipe, self._effort = draw, recipe, effort
        self._budget = min(_BUDGETS[effort] * recipe.share, limits.get("elements", _BUDGETS[effort]))
        self._fixed = {name: max(round(size * _SCALES[effort]), 1) for name, size in recipe.fixed.items()}
        self._major = [name for name in recipe.names if name not in recipe.minor]

    def planned(self, is_main_type: bool) -> Iterator[tuple[Sizes, bool]]:
        """Yield each set of sizes, and whether it is worth trying with both fed and constant weights."""
        draw, recipe, budget = self._draw, self._recipe, self._budget
        yield self._all_large(budget, 1), True
        if self._effort == "smoke":
            yield from [(self._with(self._major[-1], _LONG, budget), False)] * (not recipe.is_costly)
            return
        is_thorough = self._effort != "ci"
        ones = dict.fromkeys(recipe.names, 1) | self._fixed
        real = [ones | dict(each) for each in recipe.real]
        real = draw.shuffled(each for each in real if recipe.elements(each) <= budget / recipe.share)
        yield from (
            (each, is_thorough) for each in real[: None if is_thorough or (is_main_type and recipe.share == 1) else 1]
        )
        if recipe.is_costly:
            yield from ((self._all_large(budget / 8, step), False) for step in (0, -1)[: 2 if is_thorough else 1])
            return
        yield from ((self._with(name, _LONG + draw.choice((0, 2, 36)), _SWEPT * 1.5), False) for name in recipe.names)
        yield from ((self._all_large(budget / 8, step), False) for step in (0, -1))
        longest = min(2 ** int(budget).bit_length() // 2 + 1, _LONGEST_INEXACT if recipe.share < 1 else 2**30)
        for name in self._major if is_thorough else [self._major[-1]] * is_main_type:
            yield self._with(name, longest, budget), False
        edges = draw.shuffled((name, edge) for name in self._major for edge in _EDGES)
        for name, edge in edges[: None if is_thorough else recipe.sweep if is_main_type else max(recipe.sweep // 8, 1)]:
            yield self._with(name, edge, min(budget / 4, _SWEPT), beside=True), False

    def _fits(self, sizes: Sizes, budget: float) -> bool:
        recipe = self._recipe
        return recipe.elements(sizes) <= budget and all(sizes[name] <= most for name, most in recipe.most.items())

    def _all_large(self, budget: float, step: int) -> Sizes:
        """Return sizes that fill the budget, with each major size `step` away from a power of two."""
        minor = {name: 1 if step > 0 else self._draw.choice((1, 2, 3)) for name in self._recipe.minor}
        sizes, order = dict.fromkeys(self._major, 2 + step) | minor | self._fixed, self._draw.shuffled(self._major)
        for name in order * 24:
            if self._fits(doubled := sizes | {name: 2 * (sizes[name] - step) + step}, budget):
                sizes = doubled
        return sizes

    def _with(self, name: str, size: int, budget: float, beside: bool = False) -> Sizes:
        """Return sizes with `name` as near to `size` as fits. The others are small, or `beside` powers of two."""
        recipe, draw = self._recipe, self._draw
        sizes = {
            other: draw.choice(
                (1, 1, 2, 3) if other in recipe.minor else (1, 3, *_EDGES[:18]) if beside else (3, 5, 7, 9)
            )
            for other in recipe.names
        }
        sizes = {
            other: min(each, recipe.most.get(other, each)) for other, each in (sizes | {name: size}).items()
        } | self._fixed
        while not self._fits(sizes, budget):
            largest = max((other for other in recipe.names if other != name), key=sizes.__getitem__, default=name)
            shrunk = largest if sizes[largest] > 1 else name
            if sizes[shrunk] == 1:
                break
            sizes[shrunk] = (sizes[shrunk] + (sizes[shrunk] > 3)) // 2
        return sizes
