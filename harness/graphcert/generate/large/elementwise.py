"""Large elementwise operators, with each kind of broadcast."""

from functools import partial

import numpy as np

from graphcert.generate.large import data
from graphcert.generate.large.recipe import FLOATS, INEXACT, MANY_OPERANDS, Recipe, Stage, sizes
from graphcert.ops.builder import Tensor
from graphcert.tensors.types import BOOL, FLOAT32, INT32, INT64, UINT8

_REAL = sizes("A L I", (8, 197, 768), (64, 112, 112), (1, 256, 3072), (2, 2048, 4096))


def _shapes(stage: Stage, A: int, L: int, I: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    full = (A, L, I)
    return stage.in_turn(
        *((full, full), (full, (I,)), (full, full), (full, (L, 1)), ((A, L, 1), (A, 1, I))),
        *((full, (A, 1, I)), ((I,), full), (full, ()), (full, (A, 1, 1))),
    )


def _binary(op: str, stage: Stage, A: int, L: int, I: int) -> Tensor:
    first, second = _shapes(stage, A, L, I)
    if op in ("Mul", "Div"):
        a, b = data.codes(first, stage.room // 4), stage.whole(second, 4)
    elif op in ("Add", "Sub"):
        a, b = data.codes(first, stage.room // 2), stage.whole(second, stage.room // 2)
    else:  # of one range, so that either may be the greater, and often they are equal
        base = 2**20 * (stage.type is FLOAT32)
        a, b = (stage.whole(shape, 2 if op == "Equal" else 100) + np.int32(base) for shape in (first, second))
    if op == "Sub" and stage.type is UINT8:
        a = a + stage.room // 2
    return stage.fed("a", a).op(op, stage.weight("b", b)).named("y")


def _where(stage: Stage, A: int, L: int, I: int) -> Tensor:
    first, second = _shapes(stage, A, L, I)
    condition = stage.weight("condition", stage.whole(second, 2) % 2, BOOL)
    other = stage.fed("b", stage.codes(stage.draw.choice((first, ())), start=101))
    return stage.fed("a", stage.codes(first)).where(condition, other).named("y")


def _variadic(op: str, stage: Stage, L: int, operands: int) -> Tensor:
    values = stage.whole((L, max(operands, 2)), 3).astype(np.int32)
    if op == "Max":
        values = data.planted(stage.rng, values, 4 + data.codes((L, 1), stage.room - 4))
    elif op == "Sum":
        values = data.planted(
            stage.rng, data.thinned(stage.rng, values, stage.room // 6), data.codes((L, 1), stage.room // 2)
        )
    first, *others = (stage.fed(f"x{number}", each) for number, each in enumerate(values.T))
    return first.op(op, *others).named("y")


def _function(op: str, stage: Stage, A: int, L: int) -> Tensor:
    values = data.normal(stage.rng, (A, L))
    return stage.fed("x", np.abs(values) + 0.25 if op == "Sqrt" else values).op(op).named("y")


def _clamp(op: str, stage: Stage, A: int, L: int) -> Tensor:
    x = stage.fed("x", stage.whole((A, L), stage.room))
    return (x.op(op, 3, stage.room * 3 // 4) if op == "Clip" else x.op(op)).named("y")


def _cast(stage: Stage, A: int, L: int) -> Tensor:
    if stage.type is FLOAT32:
        source, target = FLOAT32, stage.in_turn(INT32, INT64)
    elif stage.draw.boolean():
        source, target = stage.type, stage.in_turn(FLOAT32, INT32)
    else:
        source, target = FLOAT32, stage.type
    return stage.fed("x", data.codes((A, L), stage.room), source).cast(target).named("y")


_FLAT = sizes("A L", (256, 3072), (4096, 4096))
RECIPES = [
    *(
        Recipe(op, partial(_binary, op), "A*L*I", _REAL, minor="A", sweep=8 if op == "Add" else 2)
        for op in ("Add", "Sub", "Mul", "Min", "Less", "Equal")
    ),
    Recipe("Div", partial(_binary, "Div"), "A*L*I", _REAL, minor="A", share=INEXACT),
    Recipe("Where", _where, "A*L*I", _REAL, minor="A"),
    *(
        Recipe(op, partial(_variadic, op), "L*operands 2*L", sizes("L operands", (200704, 4)), **MANY_OPERANDS)
        for op in ("Sum", "Max")
    ),
    *(Recipe(op, partial(_clamp, op), "A*L", _FLAT, minor="A", since=14) for op in ("Relu", "Clip")),
    *(
        Recipe(op, partial(_function, op), "A*L", _FLAT, minor="A", among=FLOATS, share=INEXACT)
        for op in ("Exp", "Sqrt", "Tanh", "Sigmoid", "Erf", "Gelu")
    ),
    Recipe("Cast", _cast, "A*L", _FLAT, minor="A"),
]
