"""One compiled model that runs again and again: on new shapes and values, or on the same ones under threads."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphcert.generate.large import data
from graphcert.generate.large.movement import scatter
from graphcert.generate.large.products import transposed_conv
from graphcert.generate.large.recipe import FLOATS, Recipe, Stage, sizes
from graphcert.ops.builder import Tensor
from graphcert.tensors.types import FLOAT32


def _lengths(stage: Stage, longest: int, runs: int) -> list[int]:
    """Draw lengths that grow, shrink, stay and come back. Few are different, since a backend may compile for each."""
    ladder = sorted({max(longest * share // 16, 1) for share in (0, 1, 2, 5, 8, 13, 16)} | {max(longest - 1, 1)})
    opening = [*ladder[1::2], *ladder[::-1], ladder[-1], ladder[0], ladder[0]]
    walk = np.random.default_rng(stage.draw.integer(0, 2**32)).integers(0, 8, runs) % len(ladder)
    return [opening[run] if run < len(opening) else ladder[walk[run]] for run in range(runs)]


def _varying(stage: Stage, name: str, shape: Sequence[int], axis: int, runs: int) -> Tensor:
    """Add an input with new values in each run. In two cases of three, its length along the axis changes too."""
    is_dynamic = stage.in_turn(False, True, True)
    lengths = _lengths(stage, shape[axis], runs) if is_dynamic else [shape[axis]] * runs
    seed = stage.draw.integer(0, 2**32)
    for run, length in enumerate(lengths):
        values = data.whole(np.random.default_rng([seed, run]), (*shape[:axis], length, *shape[axis + 1 :]), 2)
        stage.runs.append({name: stage.stored(values)})
    if is_dynamic:
        stage.symbolic[name] = (*shape[:axis], "n", *shape[axis + 1 :])
    return stage.fed(name, np.ones(shape))


def _like_input(stage: Stage, y: Tensor, axis: int) -> Tensor:
    if stage.symbolic:
        stage.symbolic[y.name] = (*y.shape[:axis], None, *y.shape[axis + 1 :])
    return y


def _dense(stage: Stage, M: int, K: int, runs: int) -> tuple[Tensor, ...]:
    """Build a dense layer and each column's maximum, which would show a row left over from a longer run."""
    x, weights = _varying(stage, "x", (M, K), 0, runs), stage.factors((1,), (K, K))[1]
    y = ((x @ stage.constant("w", weights.T) + stage.constant("b", stage.whole([K], 3))).op("Relu")).named("y")
    return _like_input(stage, y, 0), y.reduce("ReduceMax", [0]).named("peaks")


def _image(stage: Stage, C: int, W: int, runs: int) -> Tensor:
    """Convolve and pool an image. Padding that is written once, into a kept buffer, goes stale if the size changes."""
    x, weights = _varying(stage, "x", (1, C, 6, W), 3, runs), stage.factors((1,), (C, 9 * C))[1]
    y = x.op("Conv", stage.constant("w", weights.reshape(C, C, 3, 3)), pads=[1] * 4).op("Relu")
    return _like_input(stage, y.op("MaxPool", kernel_shape=[3, 3], pads=[1] * 4).named("y"), 3)


def _cache(stage: Stage, L: int, K: int, runs: int) -> tuple[Tensor, ...]:
    keys = (
        _varying(stage, "past", (L, K), 0, runs)
        .op("Concat", stage.constant("new", stage.whole((1, K), 2)), axis=0)
        .named("keys")
    )
    scores = (stage.constant("q", stage.factors((1,), (2, K))[1]) @ keys.transpose(1, 0)).named("scores")
    return _like_input(stage, keys, 0), _like_input(stage, scores, 1)


def _repeated(build: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def repeated(stage: Stage, runs: int, **lengths: int) -> Tensor:
        stage.runs = [{}] * runs
        return build(stage, **lengths)

    return repeated


def _total(stage: Stage, A: int, L: int) -> Tensor:
    return (
        stage.fed("x", data.whole(stage.rng, (A, L), 1 if A * L > 2**21 else 3, signed=False))
        .sum([0, 1][: stage.in_turn(2, 1)])
        .named("y")
    )


def _long_product(stage: Stage, M: int, K: int) -> Tensor:
    a, b = stage.factors((M, K), (M, K))
    return (stage.fed("a", a) @ stage.weight("b", b.T)).named("y")


_RUNS: dict[str, Any] = {"rule": "many-runs", "among": FLOATS, "fixed": {"runs": 300}, "is_costly": True}
_RACE: dict[str, Any] = {"rule": "contention", "among": (FLOAT32,), "fixed": {"runs": 24}, "is_costly": True}
RECIPES = [
    Recipe(
        "dense", _dense, "256*M*K 256*K*K", sizes("M K", (48, 96)), most={"M": 257, "K": 257}, needs=["MatMul"], **_RUNS
    ),
    Recipe(
        "image", _image, "1024*C*W 1024*C*C", sizes("C W", (16, 56)), most={"C": 65, "W": 129}, needs=["Conv"], **_RUNS
    ),
    Recipe("cache", _cache, "256*L*K", sizes("L K", (128, 64)), most={"L": 513, "K": 129}, needs=["MatMul"], **_RUNS),
    *(
        Recipe(
            op,
            _repeated(partial(scatter, op, adds=True)),
            "4*L*I 4*count*I",
            sizes("L I count", (2, 64, 8192), (1, 8, 65536)),
            most={"L": 3, "I": 257},
            since=16,
            **_RACE,
        )
        for op in ("ScatterND", "ScatterElements")
    ),
    Recipe("ReduceSum", _repeated(_total), "4*A*L", sizes("A L", (65536, 8)), **_RACE),
    Recipe("MatMul", _repeated(_long_product), "4*M*K", sizes("M K", (4, 131072)), most={"M": 17}, **_RACE),
    Recipe(
        "ConvTranspose",
        _repeated(partial(transposed_conv, B=1, M=4)),
        "16*C*H*W 64*H*W",
        sizes("C H W", (32, 56, 56)),
        **_RACE,
    ),
]
