"""Whole blocks of real models, and graphs of very many nodes."""

import math
from typing import Any

import numpy as np

from graphcert.generate.large import data
from graphcert.generate.large.recipe import FLOATS, Recipe, Stage, sizes
from graphcert.interface.arrays import Arrays
from graphcert.ops.builder import Tensor, int64s
from graphcert.tensors.types import FLOAT32

_SETTLED_EVERY = 12  # steps, before which no sum can leave the whole numbers of bfloat16


def _residual(stage: Stage, B: int, C: int, H: int, W: int) -> Tensor:
    """Build ResNet's basic block or its bottleneck. The norms are there, or folded away as in an exported model."""
    has_norms = stage.in_turn(False, False, True) and stage.type is FLOAT32
    narrow, terms = max(C // 4, 1), 64 if stage.type is FLOAT32 and not has_norms else 3
    layers = stage.draw.choice((((C, 3), (C, 3)), ((narrow, 1), (narrow, 3), (C, 1))))
    y = x = stage.fed("x", data.whole(stage.rng, (B, C, H, W), 3, signed=False))
    for number, (maps, kernel) in enumerate(layers):
        shape = (maps, y.shape[1], kernel, kernel)
        weights = data.thinned(stage.rng, stage.whole((maps, math.prod(shape[1:])), 1), terms).reshape(shape)
        bias = stage.weight(f"b{number}", data.whole(stage.rng, [maps], 3, signed=False))
        y = y.op("Conv", stage.weight(f"w{number}", weights), None if has_norms else bias, pads=[kernel // 2] * 4)
        if has_norms:
            scale, mean, variance = (stage.weight(f"{name}{number}", stage.rng.uniform(0.5, 2, maps)) for name in "smv")
            y = y.op("BatchNormalization", scale, bias, mean, variance)
        y = (y + x if number == len(layers) - 1 else y).op("Relu")
    return y.named("y")


def _linear(stage: Stage, x: Tensor, name: str, width: int, scale: float = 1, every: int = 1) -> Tensor:
    """Apply a dense layer in which one result in `every` has a term.
    Bounds stay tight, since that is its only term. Each term comes from a place of its own."""
    length, weights, columns = x.shape[-1], np.zeros((x.shape[-1], width), np.float32), np.arange(0, width, every)
    rows = stage.rng.permutation(max(length, width))[columns] % length
    weights[rows, columns] = stage.whole(columns.shape, 1) * scale
    y = x @ stage.constant(f"{name}_w", weights)
    return y + stage.constant(f"{name}_b", stage.whole([width], 2) * scale / 8) if name in ("up", "v") else y


def _transformer(stage: Stage, heads: int, T: int, runs: int) -> tuple[Tensor, ...]:
    """Build a decoder's layer with its cache, for a prompt of T tokens and then a token or a few in each run.

    Attention and the dense layers read the same norm, as in GPT-J. One after the other, their bounds would be loose.
    """
    width, counts = 64 * heads, [T, *((1, 1, 3)[run % 3] for run in range(runs - 1))]
    cached = np.cumsum([1, *counts]).tolist()
    history = [stage.stored(data.normal(stage.rng, (1, heads, cached[-1], 64))) for _ in range(2)]

    def inputs(past: int, new: int) -> Arrays:
        mask = np.triu(np.full((new, past + new), -1000.0), past + 1)
        tokens = stage.stored(data.normal(stage.rng, (1, new, width)))
        return {
            "x": tokens,
            "mask": stage.stored(mask),
            "past_k": history[0][:, :, :past],
            "past_v": history[1][:, :, :past],
        }

    stage.runs = list(map(inputs, cached, counts))
    x, mask, *pasts = (stage.fed(name, values) for name, values in inputs(cached[-1] - T, T).items())
    normed = x.op("LayerNormalization", stage.constant("gain", stage.rng.uniform(0.5, 1, width)))
    q, k, v = (
        _linear(stage, normed, name, width, every=31 if name == "q" else 1)
        .op("Reshape", int64s([0, 0, heads, 64]))
        .transpose(0, 2, 1, 3)
        for name in "qkv"
    )
    k, v = (past.op("Concat", new, axis=2).named(name) for past, new, name in zip(pasts, (k, v), "kv", strict=True))
    context = ((q @ k.transpose(0, 1, 3, 2) * 0.25 + mask).op("Softmax", axis=-1) @ v).transpose(0, 2, 1, 3)
    hidden = _linear(stage, normed, "up", 4 * width)
    hidden = hidden * (hidden * 1.75).op("Sigmoid")
    attended = _linear(stage, context.op("Reshape", int64s([0, 0, width])), "out", width, 1 / 4)
    y = (x + (attended + _linear(stage, hidden, "down", width, 1 / 4))).named("y")
    stage.symbolic = {
        **dict.fromkeys(("x", "y"), (1, "new", width)),
        **dict.fromkeys(("past_k", "past_v"), (1, heads, "past", 64)),
        **dict.fromkeys("kv", (1, heads, "total", 64)),
        "mask": ("new", "total"),
    }
    return y, k, v


def _step(stage: Stage, x: Tensor, number: int, choice: int) -> Tensor:
    """Add a few nodes that mix the elements of a square, and end in values from -3 to 3."""
    length = x.shape[0]
    if choice == 0:
        x = x @ stage.constant(f"w{number}", np.eye(length)[stage.rng.permutation(length)] * stage.whole([length], 1))
    elif choice == 1:
        x = -x.transpose(1, 0)
    elif choice == 2 and length > 1:
        x = x.part(1, 1, length).op("Concat", x.part(1, 0, 1), axis=1)
    elif choice == 3:
        x = x.op("Abs") - stage.constant(f"c{number}", 4 + stage.whole([length], 3))
    else:
        x = x * stage.constant(f"s{number}", stage.whole((length, 1), 1)) + stage.constant(
            f"c{number}", stage.whole([length], 2)
        )
    return x.op("Max", -3).op("Min", 3)


def _chain(stage: Stage, L: int, nodes: int) -> tuple[Tensor, ...]:
    """Build a chain in which each step adds a function of one half to the other.

    That can be undone, so an error anywhere reaches the end. Some results are used again hundreds of nodes later, which
    a plan for reusing memory must allow for.
    """
    a, b = (stage.fed(name, stage.whole((L, L), 3)) for name in "ab")
    earlier, number = list[Tensor](), 0
    while not number or len(stage.builder.nodes) < nodes - 10:
        earlier.append(_step(stage, b, number, stage.draw.integer(0, 4)))
        a, b, number = b, a - earlier[-1] if number % 2 else a + earlier[-1], number + 1
        if stage.draw.boolean(0.2):
            b = b + earlier[stage.draw.integer(0, 2**16) % len(earlier)]
        if number % _SETTLED_EVERY < 2:
            b = b.op("Max", -120).op("Min", 120)
    return (b,) if number == 1 else (a, b)


def _branches(stage: Stage, L: int, nodes: int) -> Tensor:
    """Build many branches that are all live at once, until a tree of sums joins them."""
    x, parts = stage.fed("x", stage.whole((L, L), 3)), list[Tensor]()
    while not parts or len(stage.builder.nodes) + len(parts) * 1.2 < nodes - 10:
        parts.append(_step(stage, x, len(parts), stage.draw.choice((0, 3, 4))))
    groups = [sum(parts[at + 1 : at + 16], parts[at]) for at in range(0, len(parts), 16)]
    return groups[0].op("Concat", *groups[1:], axis=0).named("y")


_BLOCK: dict[str, Any] = {"rule": "block", "is_costly": True}
_DEEP: dict[str, Any] = {
    "rule": "deep",
    "among": FLOATS,
    "needs": ["MatMul"],
    "fixed": {"nodes": 2100},
    "is_costly": True,
}
RECIPES = [
    Recipe(
        "residual",
        _residual,
        "4*B*C*H*W 9*C*C 0.016*B*C*C*H*W",
        sizes("B C H W", (1, 64, 56, 56), (1, 256, 14, 14), (1, 512, 7, 7), (8, 256, 56, 56)),
        minor="B",
        needs=["Conv"],
        among=FLOATS,
        has_weights=True,
        **_BLOCK,
    ),
    Recipe(
        "transformer",
        _transformer,
        "16384*heads*heads 32*heads*T*T 4096*heads*T",
        sizes("heads T", (12, 40), (16, 256), (32, 128)),
        fixed={"runs": 4},
        needs=["LayerNormalization"],
        **_BLOCK,
        among=FLOATS[:2],  # in bfloat16 the bounds on its result are loose
    ),
    Recipe("chain", _chain, "2048*L*L", most={"L": 65}, **_DEEP),
    Recipe("branches", _branches, "2048*L*L", most={"L": 65}, **_DEEP),
]
