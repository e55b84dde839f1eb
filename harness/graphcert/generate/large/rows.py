"""Large operators that work along an axis of length L, which has A elements before it and I after it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphcert.generate.large import data
from graphcert.generate.large.products import few_positive, peaked
from graphcert.generate.large.recipe import INEXACT, Recipe, Stage, sizes
from graphcert.interface.arrays import Array
from graphcert.ops.builder import Tensor, int64s
from graphcert.tensors.types import BOOL, FLOAT32, INT64

_REAL = sizes("A L I", (512, 768, 1), (8, 50257, 1), (2364, 197, 1), (1, 21, 65536), (2048, 4096, 1), (256, 128256, 1))
_WIDTHS = sizes("A L", (512, 768), (197, 1024), (77, 4096), (4096, 4096))
_FEATURE_MAPS = sizes(
    "B C H W", (1, 64, 112, 112), (2, 320, 32, 32), (2, 512, 7, 7), (2, 320, 64, 64), (1, 8, 320, 320)
)
_TIGHT_MAP = {"H": 33, "W": 33}  # the bounds on a larger one's variance are loose, so only the real sizes go beyond


def _addends(stage: Stage, shape: Sequence[int], power: int = 1) -> Array:
    """Draw the terms of exact sums. In float32, one in each row has too many digits for a narrower type."""
    wide = int((stage.room // 2) ** (1 / power)) * (stage.type is FLOAT32 and stage.room > 2**11)
    room = stage.room - wide**power
    most = max(min(int((room / shape[-1]) ** (1 / power)), 7), 2)
    values = data.thinned(stage.rng, stage.whole(shape, most), room // most**power)
    return data.planted(stage.rng, values.astype(np.int32), stage.whole((*shape[:-1], 1), wide)) if wide else values


def _factors(stage: Stage, shape: Sequence[int]) -> Array:
    """Draw factors that are mostly 1 or -1. Each -1 turns the sign, and a few larger ones show more."""
    return data.planted(stage.rng, stage.whole(shape, 1), stage.whole((*shape[:-1], 3), 3))


def _logits(stage: Stage, shape: Sequence[int]) -> Array:
    """Draw logits of which a few in each row have as much weight as all the others."""
    peaks = math.log(shape[-1]) + stage.rng.uniform(0, 1, (*shape[:-1], 3))
    return data.planted(stage.rng, data.normal(stage.rng, shape), peaks)


def _log_odds(stage: Stage, shape: Sequence[int]) -> Array:
    """Draw logits whose peaks are near 0, so that little is lost when their total is taken off."""
    return np.asarray(_logits(stage, shape) - math.log(shape[-1]) - 1.5)


def _troughs(stage: Stage, shape: Sequence[int]) -> Array:
    return np.asarray(min(stage.room, 2**20) - peaked(stage, shape))


def _spiky(stage: Stage, shape: Sequence[int]) -> Array:
    return data.spiky(stage.rng, shape)


Values = Callable[[Stage, Sequence[int]], Array]


def _along(name: str, values: Values, node: Callable[[Tensor], Any] | None = None, **others: Any) -> Recipe:
    def build(stage: Stage, A: int, I: int, L: int) -> Tensor:
        x = stage.rows(values(stage, (A, I, L)))
        y: Tensor = node(x) if node else x.op(name, axis=1)
        return y.named("y")

    return Recipe(name, build, "A*I*L", _REAL, minor="I", **others)


def _reduction(name: str, values: Values, **others: Any) -> Recipe:
    return _along(name, values, lambda x: x.reduce(name, [1]), **others)


def _scan(name: str, values: Values) -> Recipe:
    def build(stage: Stage, A: int, I: int, L: int) -> Tensor:
        exclusive, reverse = stage.in_turn((0, 0), (0, 0), (1, 0), (0, 1))
        return (
            stage.rows(values(stage, (A, I, L))).op(name, np.array(1), exclusive=exclusive, reverse=reverse).named("y")
        )

    return Recipe(name, build, "A*I*L", _REAL, minor="I", since=14)


def _top(stage: Stage, A: int, I: int, L: int) -> tuple[Tensor, ...]:
    """Build a TopK. The share that it keeps varies, since kernels choose a heap, a selection or a whole sort by it."""
    count = max(min(stage.in_turn(5, 50, L // 2, 1, L), L), 1)
    x = stage.rows(peaked(stage, (A, I, L), min(count, 50)))
    return tuple(stage.builder.op_with_outputs(2, "TopK", x, int64s([count]), axis=1))


def _gains(stage: Stage, length: int) -> tuple[Tensor, Tensor]:
    return stage.weight("scale", stage.whole([length], 4) / 2), stage.weight("bias", stage.whole([length], 4) / 4)


def _trailing_norm(op: str, stage: Stage, A: int, L: int) -> Tensor:
    x, gains = stage.fed("x", data.spiky(stage.rng, (A, L))), _gains(stage, L)
    return x.op(op, *gains[: 1 if op == "RMSNormalization" else 2]).named("y")


def _image_norm(op: str, stage: Stage, B: int, C: int, H: int, W: int) -> Tensor:
    if op == "BatchNormalization":
        roots = data.normal(stage.rng, (B, C, H, W))
        x = stage.fed("x", roots * roots * roots)  # NumPy's power differs between processors
        moments = stage.weight("mean", stage.whole([C], 4) / 16), stage.weight("variance", stage.rng.uniform(0.5, 2, C))
        return x.op(op, *_gains(stage, C), *moments).named("y")
    x = stage.fed("x", data.spiky(stage.rng, (B, C, H * W + 1))[..., 1:].reshape(B, C, H, W))
    size = C // 32 if C % 32 == 0 and C > 256 else next((n for n in (2, 3) if C % n == 0), 1)
    groups = {"num_groups": C // size} if op == "GroupNormalization" else {}
    return x.op(op, *_gains(stage, C), **groups).named("y")


def _of_maps(op: str, **others: Any) -> Recipe:
    return Recipe(op, partial(_image_norm, op), "B*C*H*W", _FEATURE_MAPS, minor="B", share=INEXACT, **others)


def _cross_entropy(stage: Stage, A: int, L: int) -> Tensor:
    labels = stage.fed("labels", data.revealing_places(stage.rng, [A], L), INT64)
    return stage.fed("x", _log_odds(stage, (A, L))).op("SoftmaxCrossEntropyLoss", labels, reduction="none").named("y")


def _attention(stage: Stage, B: int, heads: int, Q: int, L: int) -> Tensor:
    """Build an Attention, sometimes causal. Each query is a multiple of one key, and so attends mostly to that one."""
    width, is_causal, shares_keys = stage.draw.choice((64, 32, 128)), stage.in_turn(0, 0, 1), stage.draw.boolean(0.3)
    keys = stage.whole((B, 1 if shares_keys else heads, L, width), 1)
    chosen = data.revealing_places(stage.rng, (B, heads, Q), L)
    chosen = chosen % np.arange(1, Q + 1) if is_causal else chosen
    if stage.type is FLOAT32:
        lead, values, mask = math.log(L) + 2, stage.whole(keys.shape, 3), None
    else:  # where the rounding of a high score would loosen the bounds, a mask does the choosing
        is_seen = (np.arange(L) == chosen[..., None]) | (np.arange(L) == chosen[..., None] // 2)
        lead, values, mask = 1 / 16, 8.0 ** (data.codes(keys.shape, 7) - 4), stage.fed("mask", is_seen, BOOL)
    queries = stage.fed("q", np.take_along_axis(keys, chosen[..., None], 2) * lead / width)
    return queries.op(
        "Attention", stage.fed("k", keys), stage.fed("v", values), mask, scale=1.0, is_causal=is_causal
    ).named("y")


def _rotary(stage: Stage, B: int, heads: int, L: int) -> Tensor:
    x, places = stage.fed("x", stage.whole((B, heads, L, 64), 7)), np.tile(np.arange(L)[::-1], (B, 1))
    tables = (stage.weight(name, stage.whole((L, 32), 4) / 4) for name in ("cos", "sin"))
    return x.op("RotaryEmbedding", *tables, stage.fed("places", places, INT64), interleaved=stage.in_turn(0, 1)).named(
        "y"
    )


RECIPES = [
    _reduction("ReduceSum", _addends, sweep=16),
    _reduction("ReduceL1", _addends),
    _reduction("ReduceSumSquare", partial(_addends, power=2)),
    _reduction("ReduceProd", _factors),
    _reduction("ReduceMax", peaked),
    _reduction("ReduceMin", _troughs),
    _reduction("ReduceMean", few_positive, share=INEXACT),
    _reduction("ReduceL2", partial(_addends, power=2), share=INEXACT),
    _reduction("ReduceLogSum", few_positive, share=INEXACT),
    _reduction("ReduceLogSumExp", _logits, share=INEXACT),
    _along("ArgMax", peaked),
    _along("ArgMin", _troughs),
    _along("Hardmax", peaked),
    Recipe("TopK", _top, "A*I*L", _REAL, minor="I", share=INEXACT),
    _scan("CumSum", _addends),
    _scan("CumProd", _factors),
    _along("Softmax", _logits, share=INEXACT, sweep=8),
    _along("LogSoftmax", _log_odds, share=INEXACT),
    _along("LpNormalization", _spiky, share=INEXACT),
    Recipe("SoftmaxCrossEntropyLoss", _cross_entropy, "A*L", sizes("A L", (16, 50257), (256, 1000)), share=INEXACT),
    *(
        Recipe(op, partial(_trailing_norm, op), "A*L", _WIDTHS, share=INEXACT)
        for op in ("LayerNormalization", "RMSNormalization")
    ),
    _of_maps("BatchNormalization"),
    _of_maps("InstanceNormalization", most=_TIGHT_MAP),
    _of_maps("GroupNormalization", most=_TIGHT_MAP, since=21),
    Recipe(
        "Attention",
        _attention,
        "B*heads*Q*L 64*B*heads*Q 64*B*heads*L",
        sizes("B heads Q L", (1, 12, 197, 197), (1, 8, 1, 2048), (1, 32, 1024, 1024)),
        minor=("B", "heads"),
        most={"Q": 2049, "L": 2**16 + 1},
        share=INEXACT,
    ),
    Recipe("RotaryEmbedding", _rotary, "64*B*heads*L", sizes("B heads L", (1, 32, 512), (1, 32, 8192)), minor="B"),
]
