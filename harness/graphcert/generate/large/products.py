"""Large matrix products, convolutions and pools."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphcert.generate.large import data
from graphcert.generate.large.recipe import FLOATS, INEXACT, Recipe, Stage, sizes
from graphcert.interface.arrays import Array
from graphcert.ops.builder import Tensor
from graphcert.tensors.types import FLOAT32

MATRICES = "B*M*K B*K*N B*M*N 0.001*B*M*K*N"  # the last stands for the time that the products take
REAL_MATRICES = sizes(
    "B M K N",
    *((1, 512, 768, 3072), (1, 197, 768, 768), (1, 1, 2048, 1000), (12, 197, 64, 197), (1, 77, 3072, 768)),
    *((1, 1, 4096, 4096), (1, 128, 768, 30522), (1, 256, 11008, 2048), (32, 1024, 128, 1024)),
)
IMAGES = "B*C*H*W B*M*H*W 9*C*M 0.008*B*C*M*H*W"
REAL_IMAGES = sizes(
    "B C M H W",
    *((1, 3, 32, 224, 224), (1, 64, 64, 56, 56), (1, 256, 256, 14, 14), (2, 512, 512, 7, 7), (1, 96, 96, 112, 112)),
    *((8, 64, 256, 56, 56), (1, 320, 320, 64, 64), (1, 3, 32, 640, 640)),
)
_POOLED = sizes("B C H W", (1, 64, 112, 112), (8, 2048, 7, 7), (1, 256, 20, 20), (32, 64, 112, 112))


def matrices(stage: Stage, B: int, M: int, K: int, N: int) -> tuple[Array, Array]:
    """Draw two factors, the second transposed.
    Either may be the thinned one, since a lost term shows only where it is not zero."""
    stack, is_shared, thins_first = (B,) * (B > 1), stage.draw.boolean(), stage.draw.boolean(0.3)
    first, second = (*stack, M, K), (*(() if is_shared else stack), N, K)
    if thins_first:
        b, a = stage.factors(second, first)
        return a, b
    return stage.factors(first, second)


def _matmul(stage: Stage, **lengths: int) -> Tensor:
    a, b = matrices(stage, **lengths)
    return (stage.fed("a", a) @ stage.weight("b", b.swapaxes(-1, -2))).named("y")


def _gemm(stage: Stage, M: int, K: int, N: int) -> Tensor:
    swaps_a, swaps_b = stage.in_turn((0, 0), (0, 1), (1, 0), (0, 1), (1, 1))
    bias = stage.whole(stage.draw.choice(((N,), (N,), (M, N), (M, 1))), 7)
    a, b = matrices(stage, 1, M, K, N)
    operands = stage.weight("b", b if swaps_b else b.T), stage.weight("c", bias)
    return stage.fed("a", a.T if swaps_a else a).op("Gemm", *operands, transA=swaps_a, transB=swaps_b).named("y")


def _einsum(stage: Stage, B: int, M: int, K: int, N: int) -> Tensor:
    equation, order = stage.in_turn(("bmk,bnk->bmn", (0, 1, 2)), ("mbk,bnk->mbn", (1, 0, 2)))
    a, b = stage.factors((B, M, K), (B, N, K))
    return stage.fed("a", a.transpose(order)).op("Einsum", stage.weight("b", b), equation=equation).named("y")


def filters(stage: Stage, C: int, M: int) -> tuple[tuple[int, ...], dict[str, Any]]:
    """Choose a convolution's weight shape and attributes. Each kind has kernels of its own in most compilers."""
    kernel, stride, dilation, is_depthwise = stage.in_turn(
        *((3, 1, 1, False), (3, 1, 1, False), (1, 1, 1, False), (3, 1, 1, True)),
        *((3, 2, 1, False), (5, 2, 1, True), (3, 1, 2, False)),
    )
    attributes = {"strides": [stride] * 2, "dilations": [dilation] * 2, "pads": [kernel // 2 * dilation] * 4}
    shape = (C, 1, kernel, kernel) if is_depthwise else (M, C, kernel, kernel)
    return shape, {**attributes, "kernel_shape": [kernel] * 2, "group": C if is_depthwise else 1}


def _conv(stage: Stage, B: int, C: int, M: int, H: int, W: int) -> Tensor:
    shape, attributes = filters(stage, C, M)
    x, w = stage.factors((B, C, H, W), (shape[0], math.prod(shape[1:])))
    bias = stage.weight("b", stage.whole(shape[:1], 7)) if stage.draw.boolean(0.7) else None
    return stage.fed("x", x).op("Conv", stage.weight("w", w.reshape(shape)), bias, **attributes).named("y")


def transposed_conv(stage: Stage, B: int, C: int, M: int, H: int, W: int) -> Tensor:
    kernel, stride, pad = stage.in_turn((3, 1, 1), (4, 2, 1), (2, 2, 0))
    x, w = stage.factors((B, C, H, W), (M, C * kernel**2))
    weights = stage.weight("w", w.reshape(M, C, kernel, kernel).swapaxes(0, 1))
    return stage.fed("x", x).op("ConvTranspose", weights, strides=[stride] * 2, pads=[pad] * 4).named("y")


def _pool(op: str, stage: Stage, B: int, C: int, H: int, W: int) -> Tensor:
    kernel, stride = stage.in_turn((3, 1), (3, 2), (2, 2), (3, 1), (5, 1))
    most = min(stage.room, 2**14) if op == "MaxPool" else 3
    x = stage.fed("x", data.whole(stage.rng, (B, C, H, W), most, signed=op == "MaxPool" and stage.type.lowest < 0))
    pads = [(kernel - 1) // 2] * 2 + [kernel // 2] * 2
    return x.op(op, kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=pads).named("y")


def peaked(stage: Stage, shape: Sequence[int], count: int = 1) -> Array:
    """Draw rows in which `count` elements are greater than the rest, in the first rows only just."""
    half = min(stage.room, 2**20) // 2
    peaks = np.int32(half) + data.whole(stage.rng, (*shape[:-1], count), min(half, 127), signed=False)
    return data.planted(stage.rng, half + 1 - data.codes(shape, half), peaks)


def few_positive(stage: Stage, shape: Sequence[int]) -> Array:
    """Draw rows with so few positive elements that losing one takes the row's mean out of its bounds."""
    most = 1024 if stage.type is FLOAT32 else 16
    return data.thinned(stage.rng, data.whole(stage.rng, shape, 3, signed=False) + 2, most)


def _global_pool(op: str, stage: Stage, B: int, C: int, H: int, W: int) -> Tensor:
    values = (peaked if op == "GlobalMaxPool" else few_positive)(stage, (B, C, H * W))
    return stage.fed("x", values.reshape(B, C, H, W)).op(op).named("y")


def _of_images(name: str, build: Callable[..., Tensor], share: float = 1) -> Recipe:
    return Recipe(name, partial(build, name), "B*C*H*W", _POOLED, minor="B", share=share)


_UNSTACKED = [{name: size for name, size in each.items() if name != "B"} for each in REAL_MATRICES if each["B"] == 1]
RECIPES = [
    Recipe("MatMul", _matmul, MATRICES, REAL_MATRICES, minor="B", sweep=81, has_weights=True),
    Recipe("Gemm", _gemm, MATRICES.replace("B*", ""), _UNSTACKED, sweep=16, has_weights=True),
    Recipe("Einsum", _einsum, MATRICES, REAL_MATRICES[3::5], minor="B", among=FLOATS, has_weights=True),
    Recipe("Conv", _conv, IMAGES, REAL_IMAGES, minor="B", sweep=40, has_weights=True),
    Recipe(
        "ConvTranspose",
        transposed_conv,
        "B*C*H*W 4*B*M*H*W 16*C*M 0.008*B*C*M*H*W",
        REAL_IMAGES[1:3],
        minor="B",
        has_weights=True,
    ),
    _of_images("MaxPool", _pool),
    _of_images("AveragePool", _pool, INEXACT),
    _of_images("LpPool", _pool, INEXACT),
    _of_images("GlobalMaxPool", _global_pool),
    _of_images("GlobalAveragePool", _global_pool, INEXACT),
]
