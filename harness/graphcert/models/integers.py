"""Varied values for a model's generated integer and boolean inputs, since constant ones hide errors."""

import contextlib
import math
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.random import Generator

from graphcert.interface.arrays import Array
from graphcert.interface.containers import items, nesting_of, tensors_in
from graphcert.interface.errors import SetupError
from graphcert.models.decoders import POSITIONS, is_mask
from graphcert.models.rehearsal import Rehearsal
from graphcert.models.substitution import REFUSALS, is_as_good, is_in_range, substituted
from graphcert.ops.graph import Node
from graphcert.tensors.types import BOOL, type_of

_LARGEST_DATUM = 9  # whose exponential is still finite in float16
_MOST_COUNTS = 4  # an input with no more elements is likely to hold lengths or counts, which are best kept positive
_RISING = [2 * 16**power for power in range(7)]  # in steps, since a value that sets a length must never be huge
_MOST_COLUMNS = 8  # a last axis up to this length may hold an index for each of several tables or axes


def with_varied_integers(plain: Rehearsal, past: int, rng: Generator) -> Rehearsal:
    """Rehearse with the first values for each integer input that suit the model. Positions start at `past`."""
    if (varied := _varied(plain, past, rng, is_thorough=False)) is plain:
        return plain
    with contextlib.suppress(SetupError):
        if is_as_good(whole := Rehearsal(plain.graph, varied.inputs, plain.integers), plain):
            return whole
    # The harm was done by way of floats, which only a run of the whole model follows.
    return _varied(plain, past, rng, is_thorough=True)


def is_constant(value: Array) -> bool:
    """Tell whether all elements are the same. A single one counts only if it is 0 or 1, which most mistakes keep."""
    flat = np.concatenate([x.ravel() for x in tensors_in(value)])
    return bool(flat.size and (flat == flat[0]).all() and (flat.size > 1 or flat[0] in (0, 1)))


def filled(like: Array, values: Array | int) -> Array:
    """Return a tensor or container of the same form, with these values in each tensor."""
    if nesting := nesting_of(like):
        return nesting.holding(filled(each, values) for each in items(like))
    return np.broadcast_to(values, like.shape).astype(like.dtype)


def _varied(run: Rehearsal, past: int, rng: Generator, is_thorough: bool) -> Rehearsal:
    for name in run.integers:
        like = run.inputs[name]
        for values in _Input(run, name, rng).candidates(past) if tensors_in(like)[0].size else ():
            if not is_constant(value := filled(like, values)):
                with contextlib.suppress(*REFUSALS):
                    run = substituted(run, name, value, is_thorough)
                    break
    return run


class _Input:
    """One generated input, and the values that are worth trying for it."""

    def __init__(self, run: Rehearsal, name: str, rng: Generator) -> None:
        self.run, self.name, self.rng = run, name, rng
        tensor = tensors_in(run.inputs[name])[0]
        self.shape, self.size, self.type = tensor.shape, tensor.size, type_of(tensor)
        self.length = self.shape[-1] if self.shape else 1
        self.reached = {name}  # and the integers that are computed from it
        self.readers: list[Node] = []  # of those
        for node in run.readers:
            if not self.reached.isdisjoint(node.inputs):
                self.reached.update(run.carriers.intersection(node.outputs))
                self.readers.append(node)

    def candidates(self, past: int) -> Iterator[Array]:
        """Yield values from the most revealing to the most harmless."""
        counting = np.arange(self.size).reshape(self.shape)
        if self.type is BOOL or is_mask(self.name):
            if not is_mask(self.name):
                yield self._spread(0, 1)
            if self.length > 1:
                yield counting < self.size - max(self.length // 4, 1)  # the end of the last row, as padding does
            return
        if POSITIONS.search(self.name) and past + self.size <= self.type.highest:
            row, column = np.divmod(counting, self.length)
            yield from (abs(past - row) + column, column)  # rows differ, as they do after padding on the left
        if (tops := self._highest_indices()) is not None:
            for low in (0, 1):
                columns = [self._spread(low, top, self.shape[:-1]) for top in tops] if len(set(tops)) > 1 else []
                yield np.stack(columns, -1) if columns else self._spread(low, tops[0])
            yield np.indices(self.shape).sum(0) % (min(tops) + 1)  # no index twice along an axis, for a scatter
        elif self.type.bits <= 8:
            yield self._spread(0, self.type.highest)
        if self.size > _MOST_COUNTS:
            yield from (self._spread(max(low, self.type.lowest), _LARGEST_DATUM) for low in (-_LARGEST_DATUM, 0, 1))
        yield from (self._spread(low, low + span) for low, span in ((2, 3), (1, 1), (0, 1)))

    def _spread(self, low: int, top: int, shape: tuple[int, ...] | None = None) -> Array:
        """Return random values that cover a range evenly. They include its ends, and repeat only if they must."""
        shape, top = self.shape if shape is None else shape, min(top, self.type.highest)
        edges = low + np.arange((size := math.prod(shape)) + 1) * (top + 1 - low) // size
        values = self.rng.integers(edges[:-1], np.maximum(edges[1:], edges[:-1] + 1))
        values[0], values[-1] = low, top
        return self.rng.permutation(values).reshape(shape)

    def _highest_indices(self) -> list[int] | None:
        """Return the largest value that the model takes, for all elements or for each column, or None for data."""
        readers, values = self.readers, self.run.values
        # Guessing a table's length saves most runs, which count where the reader is a branch with the whole model.
        lengths = {
            len(values[name]) for node in readers for name in node.inputs if name in values and values[name].ndim
        }
        guesses = sorted(lengths, reverse=True) if self._fits(2) else [2]
        top = next((n - 1 for n in guesses if n and self._fits(n - 1)), 0)
        if self._is_unbounded(self._fits, top):  # it may be clipped or wrapped before it reaches a table
            rows = max((self._rows(node) for node in readers), default=0)
            return [rows - 1] if rows else None
        tops = [_highest(self._fits, top)] * (self.length if 1 < self.length <= _MOST_COLUMNS else 1)
        for column in range(len(tops)) if len(tops) > 1 else ():
            if not self._is_unbounded(fits := partial(self._column_fits, tops, column), tops[column]):
                tops[column] = _highest(fits, tops[column])
        return tops

    def _is_unbounded(self, fits: Callable[[int], bool], top: int) -> bool:
        return all(fits(min(n, self.type.highest)) for n in (top + 1, *_RISING) if n > top)

    def _fits(self, values: Array | int) -> bool:
        is_held = np.max(values) <= min(_RISING[-1], self.type.highest)
        return bool(is_held) and is_in_range(self.run, self.name, filled(self.run.inputs[self.name], values))

    def _column_fits(self, tops: list[int], column: int, top: int) -> bool:
        return self._fits(np.array([*tops[:column], top, *tops[column + 1 :]]))

    def _rows(self, node: Node) -> int:
        """Return the length of the table that a node indexes with this input's values, or 0."""
        values = self.run.values
        if node.op == "OneHot" and node.inputs[0] in self.reached and node.outputs[0] in values:
            return int(values[node.inputs[1]].item())
        if node.op in ("Gather", "GatherElements") and node.inputs[1] in self.reached and node.outputs[0] in values:
            return int(values[node.inputs[0]].shape[node.get("axis", 0)])
        return 0


def _highest(fits: Callable[[int], bool], start: int) -> int:
    """Return the last number that `fits`, going up from one that does."""
    step = 1
    while fits(start + step):
        start, step = start + step, 2 * step
    return start + bisect_left(range(start + 1, start + step), True, key=lambda n: not fits(n))
