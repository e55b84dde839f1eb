"""Values for large tensors. Most are small whole numbers, on which nothing rounds and every wrong element shows."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from graphcert.interface.arrays import Array
from graphcert.tensors import values
from graphcert.tensors.types import ElementType

# No shift by a power of two, or by a small multiple of one, maps a code with such a period onto itself.
_PRIMES = (3, 7, 13, 31, 61, 127, 251, 509, 1021, 2039, 4093, 65521, 1048573, 4194301, 16777213)


def room(type_: ElementType) -> int:
    """Return the greatest magnitude up to which whole numbers are exact.

    Sums of integers are held to that of float32.
    """
    return 2**type_.precision - 1 if type_.is_float else min(int(type_.highest), 2**24 - 1)


def codes(shape: Sequence[int], most: int, start: int = 0) -> Array:
    """Number the elements by position, from 1 up to at most `most`. Each further period starts one later."""
    period = max(prime for prime in _PRIMES if prime <= max(most, _PRIMES[0]))
    count = math.prod(shape)
    if start + count <= period:
        return np.arange(start + 1, start + count + 1, dtype=np.int32).reshape(shape)
    positions = np.arange(start, start + count, dtype=np.uint32)
    positions += positions // np.uint32(period)
    positions -= positions // np.uint32(period) * np.uint32(period)
    return (positions.view(np.int32) + 1).reshape(shape)


def whole(rng: Generator, shape: Sequence[int], most: int, signed: bool = True) -> Array:
    """Draw whole numbers up to `most` in size. None is zero, so that any term that is lost or doubled counts."""
    dtype = np.int16 if most < 2**14 else np.int32
    numbers = rng.integers(-most * signed, most, tuple(shape), dtype)
    return np.asarray(numbers + (numbers >= 0))


def thinned(rng: Generator, rows: Array, most: int) -> Array:
    """Zero all but at most `most` elements along the last axis, keeping the two ends and a comb that each row shifts.

    So every stretch of that axis has a term in every row, and with enough rows each of its positions has one.
    """
    *others, length = rows.shape
    if length <= most:
        return rows
    stride = -(-length // max(most - 2, 1))
    shifts = (np.arange(math.prod(others)) + rng.integers(stride)) % stride
    is_kept = (np.arange(length) % stride).astype(np.int32) == shifts.astype(np.int32)[:, None]
    is_kept[:, [0, -1]] |= most > 2
    return np.asarray(rows * is_kept.reshape(rows.shape))


def revealing_places(rng: Generator, shape: Sequence[int], length: int) -> Array:
    """Draw positions along an axis: the last one first, and then as many at the edges of tiles as anywhere else."""
    edges = [at for power in range(3, length.bit_length()) for at in (2**power - 1, 2**power) if at < length]
    count = math.prod(shape)
    places = np.where(
        rng.random(count) < 0.5, rng.integers(0, length, count), rng.choice([0, *edges, length - 1], count)
    )
    places[0] = length - 1
    return places.reshape(shape)


def planted(rng: Generator, rows: Array, peaks: Array) -> Array:
    """Write the `peaks` of each row into `rows`, at revealing places along the last axis."""
    np.put_along_axis(rows, revealing_places(rng, peaks.shape, rows.shape[-1]), peaks, -1)
    return rows


def normal(rng: Generator, shape: Sequence[int]) -> Array:
    return values.normal(rng, shape, np.float32)


def spiky(rng: Generator, shape: Sequence[int]) -> Array:
    """Draw normal values, with a few in each row that hold as much of its sum of squares as all the others."""
    *others, length = shape
    height = max(math.sqrt(length) / 2, 2)
    return planted(rng, normal(rng, shape), height * rng.uniform(1, 1.5, (*others, 3)))
