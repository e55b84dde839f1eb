"""Random operators. Their bounds hold every possible draw; distributions are judged by statistics."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics
from graphcert.ops.builder import Tensor
from graphcert.ops.constraints import are_single, have_shape
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator, no_gradient
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.tensors.conversion import rounded_either_way
from graphcert.tensors.domains import PROBABILITIES
from graphcert.tensors.interval import Interval, whole_numbers
from graphcert.tensors.types import BOOL, FLOAT32, ElementType, type_coded

_PARAMETERS = {"low": (-1.0, 0.5), "high": (2.0,), "mean": (1.0, -3.0), "scale": (0.5, 2.0)}


def _result_types(node: Node, types: Sequence[Any]) -> Sequence[ElementType]:
    return [type_coded(node.get("dtype")) if node.get("dtype") else types[0] if types else FLOAT32]


def generator_of(node: Node, shared: Generator) -> Generator:
    seed = node.get("seed")
    return shared if seed is None else np.random.default_rng(np.array([seed], np.float64).view(np.uint64))


def _distribution(
    name: str,
    sample: Callable[[Node, Generator, Sequence[int]], Array],
    support: Callable[[Node], tuple[float, float]],
) -> Operator:
    def values(node: Node, generator: Generator, like: Array | None = None) -> Array:
        return sample(node, generator_of(node, generator), node.get("shape") if like is None else like.shape)

    def bound(node: Node, numerics: Numerics, like: Interval | None = None) -> Interval:
        (type_,) = _result_types(node, [like.type] if like else [])
        lo, hi = (np.full(like.shape if like else node.get("shape"), end) for end in support(node))
        return rounded_either_way(Interval.between(type_, lo, hi), type_)

    def draw(site: Site) -> list[Tensor] | None:
        x, seed = site.x, site.option("seed", 1.0)
        settings: dict[str, Any] = {key: site.option(key, *options) for key, options in _PARAMETERS.items()}
        if name.endswith("Like"):
            kept = x.type in site.types(None) and site.draw.boolean()
            return site.node(x, dtype=None if kept else site.draw.choice(site.types(None)).code, seed=seed, **settings)
        return site.node(shape=list(x.shape), dtype=x.type.code, seed=seed, **settings)

    return Operator(
        name,
        values,
        bound=bound,
        gradient=no_gradient,
        draw=draw,
        subject=Subject() if name.endswith("Like") else Subject(range(1, 9), position=None),
        rounds=True,
        random=True,
        result_types=_result_types,
    )


def _uniform_range(node: Node) -> tuple[float, float]:
    return node.get("low", 0.0), node.get("high", 1.0)


def _uniform(node: Node, generator: Generator, shape: Sequence[int]) -> Array:
    low, high = _uniform_range(node)
    # In 24 bits, so that a float32 draw from [0, 1) is never rounded up to 1.
    return low + (high - low) * generator.random(tuple(shape), np.float32).astype(np.float64)


def _normal(node: Node, generator: Generator, shape: Sequence[int]) -> Array:
    return np.asarray(generator.normal(node.get("mean", 0.0), node.get("scale", 1.0), tuple(shape)))


def _normal_range(node: Node) -> tuple[float, float]:
    """Return the range within twelve standard deviations of the mean, which one draw in 1e32 exceeds."""
    mean, reach = node.get("mean", 0.0), 12 * node.get("scale", 1.0)
    return mean - reach, mean + reach


def _bernoulli_bound(node: Node, numerics: Numerics, chance: Interval) -> Interval:
    (type_,) = _result_types(node, [chance.type])
    outside = chance.undefined | chance.nan | (chance.lo < 0) | (chance.hi > 1)
    return whole_numbers(Interval.between(type_, chance.lo >= 1, chance.hi > 0, False, outside))


def _dropout(
    node: Node, generator: Generator, x: Array, ratio: Array | None = None, training: Array | None = None
) -> tuple[Array, Array]:
    if training is None or not training:
        return x, np.ones(x.shape, bool)
    share = 0.5 if ratio is None else float(ratio)
    mask = generator_of(node, generator).random(x.shape) >= share
    return x * mask / (1 - share), np.asarray(mask)


def _dropout_expansion(
    node: Node, x: Tensor, ratio: Tensor | None = None, training: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    if node.opset < 10 and len(node.outputs) > 1:
        raise CannotJudge("there is no rule for Dropout's mask before opset 10")
    builder = x.builder
    if node.opset < 12 and any(node.outputs[1:]):  # ONNX does not yet say what the mask holds, so any will do
        return x, builder.op("RandomUniform", shape=list(x.shape)).op("GreaterOrEqual", 0.5)
    if training is None or not training.example:
        return x, builder.constant(np.ones(x.shape, bool))
    ratio = ratio or builder.constant(np.array(0.5, np.float32))
    seed = {} if node.get("seed") is None else {"seed": float(node.get("seed"))}
    mask = builder.op("RandomUniform", shape=list(x.shape), **seed).op("GreaterOrEqual", ratio.cast(FLOAT32))
    kept = x * mask.cast(x.type)
    # ONNX does not say in which type the scale is computed, so the less precise of the two will do.
    if ratio.type.precision < x.type.precision:
        return kept * (ratio.like(1) / (1 - ratio)).cast(x.type), mask
    return kept / (1 - ratio).cast(x.type), mask


def _draw_dropout(site: Site) -> list[Tensor]:
    """Draw a Dropout outside training, where it is not random. The `rng` family covers training."""
    if site.opset < 12:
        return site.node(site.x, ratio=site.option("ratio", 0.25))
    ratio = site.given(np.array(site.draw.choice((0.5, 0, 0.25)), np.float32)) if site.draw.boolean() else None
    training = site.setting(np.array(False)) if site.draw.boolean() else None
    return site.node(site.x, ratio, training, outputs=site.draw.integer(1, 2), seed=site.option("seed", 1))


OPERATORS = [
    _distribution("RandomUniform", _uniform, _uniform_range),
    _distribution("RandomUniformLike", _uniform, _uniform_range),
    _distribution("RandomNormal", _normal, _normal_range),
    _distribution("RandomNormalLike", _normal, _normal_range),
    Operator(
        "Bernoulli",
        lambda node, generator, chance: (generator_of(node, generator).random(chance.shape) < chance).astype(
            np.float32
        ),
        bound=_bernoulli_bound,
        gradient=no_gradient,
        draw=lambda site: site.node(site.x, dtype=site.option("dtype", *(type_.code for type_ in site.types(None)))),
        subject=Subject(domain=PROBABILITIES),
        rounds=True,
        random=True,
        result_types=_result_types,
    ),
    Operator(
        "Dropout",
        _dropout,
        expand=_dropout_expansion,
        draw=_draw_dropout,
        rounds=True,
        random=True,
        result_types=lambda node, types: [types[0], BOOL],
        constraint=lambda node, x, ratio=None, training=None: (
            are_single(ratio, training) and (ratio is None or 0 <= ratio.item() < 1)
        ),
        strict_constraint=lambda node, x, *settings: have_shape((), *settings),
    ),
]
