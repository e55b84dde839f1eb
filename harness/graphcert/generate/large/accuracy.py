"""Large sums of values that use every digit of their type, which small whole numbers do not."""

from collections.abc import Sequence
from typing import Any

from graphcert.generate.large import data
from graphcert.generate.large.recipe import FLOATS, INEXACT, Recipe, Stage, sizes
from graphcert.interface.arrays import Array
from graphcert.ops.builder import Tensor

_LONGEST_DENSE = 2049  # up to which the worst-case bounds on a sum of positive float32 terms are tight


def _operands(stage: Stage, first: Sequence[int], second: Sequence[int]) -> tuple[Array, Array]:
    """Draw operands of one of three kinds whose bounds stay tight, unlike those of dense normal values.

    Exact operands that fill the significand show a shortened one. A dense positive sum shows a narrow accumulator,
    whose errors all go one way. A few normal terms in a long row show both, on values like a model's.
    """
    kind, rng = stage.in_turn("sparse", "wide", "positive", "sparse", "wide"), stage.rng
    if kind == "positive" and second[-1] <= _LONGEST_DENSE:
        return rng.uniform(0.5, 1.5, tuple(first)), rng.uniform(0.5, 1.5, tuple(second))
    if kind == "wide":
        return stage.whole(first, stage.room // 4), data.thinned(rng, stage.whole(second, 1), 4)
    return data.normal(rng, first), data.thinned(rng, data.normal(rng, second), 4)


def _matmul(stage: Stage, M: int, K: int, N: int) -> Tensor:
    if stage.draw.boolean():
        b, a = _operands(stage, (N, K), (M, K))
    else:
        a, b = _operands(stage, (M, K), (N, K))
    return (stage.fed("a", a) @ stage.weight("b", b.T)).named("y")


def _gemm(stage: Stage, M: int, K: int, N: int) -> Tensor:
    a, b = _operands(stage, (M, K), (N, K))
    return stage.fed("a", a).op("Gemm", stage.weight("b", b), transB=1).named("y")


def _conv(stage: Stage, C: int, M: int, H: int, W: int) -> Tensor:
    x, w = _operands(stage, (1, C, H, W), (M, C * 9))
    return stage.fed("x", x).op("Conv", stage.weight("w", w.reshape(M, C, 3, 3)), pads=[1] * 4).named("y")


def _sum(stage: Stage, A: int, L: int) -> Tensor:
    values, factors = _operands(stage, (A, L), (A, L))
    return stage.fed("x", values * factors).sum([1]).named("y")


_LAYERS = sizes("M K N", (197, 768, 768), (128, 4096, 4096))
_KIND: dict[str, Any] = {"rule": "accuracy", "among": FLOATS, "share": INEXACT / 2}
RECIPES = [
    *(
        Recipe(op, build, "M*K K*N M*N 0.002*M*K*N", _LAYERS, has_weights=True, **_KIND)
        for op, build in (("MatMul", _matmul), ("Gemm", _gemm))
    ),
    Recipe(
        "Conv", _conv, "C*H*W M*H*W 9*C*M 0.016*C*M*H*W", sizes("C M H W", (64, 64, 56, 56)), has_weights=True, **_KIND
    ),
    Recipe("ReduceSum", _sum, "A*L", sizes("A L", (512, 768)), most={"L": _LONGEST_DENSE}, **_KIND),
]
