"""Shapes and values that tell right from wrong.

The last bit of exp, log, pow and sin depends on the processor, and a seed's cases must not. So values are drawn with
plain arithmetic only.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from graphcert.interface.arrays import Array
from graphcert.tensors.draw import Draw
from graphcert.tensors.rounding import as_float64, round_to, spacing, store
from graphcert.tensors.types import BOOL, ElementType

# Kernels treat whole vectors and what is left over in different code.
VECTOR_LENGTHS = (1, 2, 3, *(width + offset for width in (4, 8, 16, 32, 64, 128, 256) for offset in (-1, 0, 1)), 1031)
_TAIL = 3.625


def vector_shape(draw: Draw) -> tuple[int, ...]:
    """Draw a shape whose last axis is near a vector width, or now and then that of a scalar."""
    leading = [draw.integer(1, 3) for _ in range(draw.choice((0, 0, 1, 2)))]
    return () if draw.boolean(0.04) else (*leading, draw.choice(VECTOR_LENGTHS))


def any_bits(rng: Generator, type_: ElementType, count: int) -> Array:
    """Draw values with every bit pattern equally likely, which covers all exponents."""
    if type_ is BOOL:
        return rng.random(count) < 0.5
    if type_.bits < 8:
        return rng.choice(every_value(type_), count)
    return np.frombuffer(rng.bytes(count * type_.dtype.itemsize), type_.dtype).copy()


def every_value(type_: ElementType) -> Array:
    return np.arange(2**type_.bits, dtype=f"uint{type_.dtype.itemsize * 8}").view(type_.dtype)


def normal(rng: Generator, shape: Sequence[int], dtype: type[np.float32 | np.float64] = np.float64) -> Array:
    """Draw normal values without the far tails, which NumPy computes with a logarithm."""
    return np.asarray(rng.standard_normal(tuple(shape), dtype).clip(-_TAIL, _TAIL))


def magnitudes(rng: Generator, least: float, most: float, shape: Sequence[int] = ()) -> Array:
    """Draw positive numbers from `least` to `most`, evenly over the powers of two between them."""
    low, high = (exponent + 2 * fraction for fraction, exponent in map(math.frexp, (least, most)))
    whole, part = np.divmod(rng.uniform(low, high, tuple(shape)), 1)
    return np.asarray(np.ldexp(1 + part, whole.astype(np.int32) - 2))


def ordinary(rng: Generator, type_: ElementType, shape: Sequence[int], exact: bool = False) -> Array:
    """Draw moderate values. `exact` ones are small multiples of 1/4, whose short sums and products need no rounding."""
    size = tuple(shape)
    if type_ is BOOL:
        return np.asarray(rng.random(size) < 0.5)
    if type_.is_integer:
        return np.asarray(rng.integers(max(type_.lowest, -9), min(type_.highest, 9) + 1, size)).astype(type_.dtype)
    return store(np.asarray(rng.integers(-8, 9, size) / 4 if exact else normal(rng, size)), type_)


@np.errstate(all="ignore")
def with_neighbours(values: Sequence[float] | Array, type_: ElementType) -> Array:
    """Return each number as near as the type comes to it, with the type's value on either side."""
    if not type_.is_float:
        finite = [int(value) for value in np.asarray(values, object).tolist() if math.isfinite(value)]
        near = {value + offset for value in finite for offset in (-1, 0, 1)}
        return np.array(sorted(value for value in near if type_.lowest <= value <= type_.highest), type_.dtype)
    near_values = round_to(np.asarray(values, np.float64), type_)
    outward, inward = spacing(near_values, type_), spacing(near_values * (1 - type_.epsilon / 2), type_)
    sign = np.copysign(1.0, near_values)
    return store(np.concatenate([near_values - sign * inward, near_values, near_values + sign * outward]), type_)


def edges(type_: ElementType) -> list[float]:
    """Return the ends of the type's range, and for floats the borders of its special regions."""
    if not type_.is_float:
        return [0, 1, type_.lowest, type_.highest]
    top_gap = float(spacing(np.array(type_.highest), type_))
    sizes = [0.0, 1.0, type_.tiny / 2, type_.tiny, type_.smallest_normal, 2.0**type_.precision, type_.highest]
    sizes += [type_.highest + top_gap / 2, math.inf]
    return [*sizes, *(-size for size in sizes), math.nan]


@np.errstate(all="ignore")
def ties(rng: Generator, source: ElementType, target: ElementType, count: int) -> Array:
    """Draw numbers that lie halfway between two values of the target, within the range of the source."""
    if target.is_float:
        least = 2.0**target.precision if source.is_integer else max(source.tiny, target.tiny)
        top = max(min(float(source.highest), target.highest), least)
    else:
        least, top = 0.5, float(target.highest)
    sizes = magnitudes(rng, least, top, [count])
    if target.is_float:
        sizes = round_to(sizes, target, "down")
        if source.is_integer:  # in Python integers, since float64 cannot hold a tie between its own values
            gaps = spacing(sizes, target).tolist()
            exact = np.array(
                [int(size) + int(gap) // 2 for size, gap in zip(sizes.tolist(), gaps, strict=True)], object
            )
            return np.asarray(exact * rng.choice([1, -1], count).astype(object))
    halfway = sizes + spacing(sizes, target) / 2 if target.is_float else np.floor(sizes) + 0.5
    return np.asarray(halfway * rng.choice([1, -1], count))


def awkward(rng: Generator, source: ElementType, targets: Sequence[ElementType], count: int = 64) -> Array:
    """Return a pool of source values at which a conversion to one of the targets is likely to go wrong."""
    powers = [sign * 2**exponent for exponent in range(source.bits + 1) for sign in (1, -1)]
    numbers = [*edges(source), *powers, 0.5, -0.5, 1.5, -1.5, 2.5]
    parts = [any_bits(rng, source, count), ordinary(rng, source, [count])]
    for target in targets:
        parts.append(with_neighbours(edges(target), source))
        if source is not BOOL and (source.is_float or target.is_float):
            parts.append(with_neighbours(ties(rng, source, target, count), source))
        if source.is_float and target.is_integer:
            parts.append(store(as_float64(any_bits(rng, target, count)) * rng.random(count), source))
    return np.concatenate([with_neighbours(numbers, source), *parts])
