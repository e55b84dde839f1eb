"""Single nodes on values at which the textbook formula breaks down, though the result is moderate."""

import math
from functools import cache
from itertools import permutations

import numpy as np

from graphcert.generate.graphs import graph_case
from graphcert.interface.cases import GraphCase
from graphcert.ops.builder import Builder
from graphcert.tensors.draw import Draw
from graphcert.tensors.rounding import store
from graphcert.tensors.types import ElementType


def large_exponents(draw: Draw, op: str, type_: ElementType) -> GraphCase:
    """Draw a node with one row whose exponential overflows in the type itself, and one where it does in float64."""
    rng, length = draw.rng(), draw.integer(2, 40)
    peaks = np.array([[round(math.log(type_.highest)) + 4], [1000.0], [-1000.0], [0.0]])
    x = Builder(draw.opset).input("x", store(peaks + rng.uniform(0, 8, (4, length)), type_))
    return graph_case(x.op(op) if op == "Softplus" else x.reduce(op, [1]))


def large_mean(draw: Draw, op: str, type_: ElementType) -> GraphCase:
    """Draw a norm of values with a deviation of 1, under a mean whose square leaves float32 no digit for it."""
    builder, shape = Builder(draw.opset), (2, 2, draw.choice((8, 4, 16, 5)))
    x = builder.input("x", store(draw.choice((4096, 8192, -6000)) + draw.rng().standard_normal(shape), type_))
    ones = np.ones(shape[-1] if op == "LayerNormalization" else shape[1], type_.dtype)
    if op == "MeanVarianceNormalization":
        return graph_case(x.op(op, axes=[2]))
    return graph_case(x.op(op, ones, 0 * ones, **({"num_groups": 2} if op == "GroupNormalization" else {})))


def long_sum(draw: Draw, op: str, type_: ElementType) -> GraphCase:
    """Draw a sum of so many positive terms that a running sum in the type itself stops growing."""
    builder, length = Builder(draw.opset), draw.choice((16384, 8191, 20000))
    x = builder.input("x", store(draw.rng().uniform(0.5, 1.5, (2, length)), type_))
    if op == "MatMul":
        return graph_case(x @ builder.input("w", store(draw.rng().uniform(0.5, 1.5, (length, 2)), type_)))
    return graph_case(x.reduce(op, [1]))


def long_transform(draw: Draw, op: str, type_: ElementType) -> GraphCase:
    """Draw a long transform, mostly of a length for which an FFT has no small factors to go by, or only some."""
    length = draw.choice((1000, 1009, 1024, 1500, 2001))
    x = Builder(draw.opset).input("x", store(draw.rng().standard_normal((1, length, 1)), type_))
    return graph_case(x.op(op) if op == "DFT" else x.op(op, np.array(1), None, np.array(length)))


@cache
def _missed_in_float32(rounding: str, divides: bool) -> list[tuple[int, int]]:
    """Return the old and new lengths at which a float32 ratio, as a factor or as a divisor, leads to another pixel."""
    shift = np.float32(0.5 * rounding.startswith("round"))
    rounded = np.ceil if rounding in ("ceil", "round_prefer_floor") else np.floor
    margin = -shift if rounded is np.ceil else shift

    def is_missed(old: int, new: int) -> bool:
        at = np.arange(new, dtype=np.float32) + shift
        rough = (at / np.float32(new / old) if divides else at * np.float32(old / new)) - shift
        exact = at.astype(np.float64) * old / new - shift
        return bool((rounded(rough + margin) != rounded(exact + margin))[exact <= old - 1].any())

    return [lengths for lengths in permutations(range(2, 80, 2), 2) if is_missed(*lengths)]


def exact_ties(draw: Draw, op: str, type_: ElementType) -> GraphCase:
    """Draw a Resize with a tie that rounding moves. Few pairs of lengths have one, so they are searched for."""
    rounding = draw.choice(("round_prefer_ceil", "round_prefer_floor", "floor", "ceil"))
    old, new = draw.choice(_missed_in_float32(rounding, draw.boolean()))
    x = Builder(draw.opset).input("x", np.arange(old, dtype=type_.dtype).reshape(1, 1, 1, -1))
    transform = "half_pixel" if rounding.startswith("round") else "asymmetric"
    unused = [np.zeros(0, np.float32) if draw.opset < 13 else None] * 2
    sizes = np.array([1, 1, 1, new])
    return graph_case(x.op(op, *unused, sizes, nearest_mode=rounding, coordinate_transformation_mode=transform))
