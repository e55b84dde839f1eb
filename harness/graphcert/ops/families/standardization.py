"""Normalisations by statistics of the tensor itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops import alignment
from graphcert.ops.builder import Tensor
from graphcert.ops.composite import composite, number, real
from graphcert.ops.constraints import are_axes, broadcast_to, have_shape
from graphcert.ops.families.windows import images
from graphcert.ops.graph import Node
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject, at_least
from graphcert.ops.traits import Trait
from graphcert.tensors.domains import FINITE, MODERATE
from graphcert.tensors.types import FLOAT32, ElementType, type_coded, wider

_Moments = Callable[[Tensor, Sequence[int]], tuple[Tensor, Tensor, Tensor]]


def _centred(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Return the mean, the deviations from it, and the variance."""
    mean = x.reduce("ReduceMean", axes, keepdims=True)
    deviations = x - mean
    # Abs keeps the square from being multiplied out, which would admit E[x^2] - E[x]^2 and its cancellation.
    size = deviations.op("Abs")
    return mean, deviations, (size * size).reduce("ReduceMean", axes, keepdims=True)


def _in_one_pass(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
    """Return what `_centred` does, but with the variance as E[x^2] - E[x]^2, as in ONNX's function bodies."""
    mean = x.reduce("ReduceMean", axes, keepdims=True)
    return mean, x - mean, (x * x).reduce("ReduceMean", axes, keepdims=True) - mean * mean


def _root(node: Node, variance: Tensor) -> Tensor:
    return (variance + number(variance, real(node, "epsilon", 1e-5))).op("Sqrt")


def _stash_type(node: Node) -> ElementType:
    return type_coded(node.get("stash_type", FLOAT32.code))


def _trailing(node: Node, x: Tensor) -> range:
    return range(node.get("axis", -1) % len(x.shape), len(x.shape))


def _per_channel(x: Tensor, values: Tensor) -> Tensor:
    return values.reshape([x.shape[1]] + [1] * (len(x.shape) - 2))


def _layer(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor | None = None, moments: _Moments = _centred
) -> tuple[Tensor, ...]:
    mean, deviations, variance = moments(x.cast(_stash_type(node)), _trailing(node, x))
    inverse = _root(node, variance).op("Reciprocal")
    y = (deviations * inverse).cast(x.type) * scale
    return y if bias is None else y + bias, mean, inverse


def _rms(node: Node, x: Tensor, scale: Tensor) -> Tensor:
    wide = x.cast(_stash_type(node))
    y = wide / _root(node, (wide * wide).reduce("ReduceMean", _trailing(node, x), keepdims=True))
    return y.cast(x.type).cast(scale.type) * scale


def _group(node: Node, x: Tensor, scale: Tensor, bias: Tensor, moments: _Moments = _centred) -> Tensor:
    groups = node.get("num_groups")
    rows = x.cast(_stash_type(node)).reshape((x.shape[0], groups, math.prod(x.shape[1:]) // groups))
    _, deviations, variance = moments(rows, [2])
    y = (deviations / _root(node, variance)).reshape(x.shape).cast(x.type)
    return y * _per_channel(x, scale) + _per_channel(x, bias)


def _instance(
    node: Node, x: Tensor, scale: Tensor, bias: Tensor, moments: _Moments = _centred, widens: bool = True
) -> Tensor:
    """Expand InstanceNormalization into plainer operators.

    ONNX asks for statistics in float32 only of GroupNormalization, so here narrower ones are poor but legal.
    """
    _, deviations, variance = moments(x.cast(wider(x.type, FLOAT32) if widens else x.type), range(2, len(x.shape)))
    return (deviations / _root(node, variance)).cast(x.type) * _per_channel(x, scale) + _per_channel(x, bias)


def _mean_variance(node: Node, x: Tensor, moments: _Moments = _centred) -> Tensor:
    axes = node.get("axes", [0, 2, 3]) or range(len(x.shape))
    _, deviations, variance = moments(x, axes) if node.opset < 29 else _centred(x.cast(wider(x.type, FLOAT32)), axes)
    return (deviations / (variance.op("Sqrt") + number(variance, real(node, "epsilon", 1e-9)))).cast(x.type)


def _lp(node: Node, x: Tensor) -> Tensor:
    size = x.reduce("ReduceL1" if node.get("p") == 1 else "ReduceL2", [node.get("axis", -1)], keepdims=True)
    return x.like(0).where(size.op("Equal", 0), x / size)


def _local_response(node: Node, x: Tensor) -> Tensor:
    size, channels, rank = node.get("size"), x.shape[1], len(x.shape)
    pads = np.zeros((2, rank), np.int64)
    pads[:, 1] = (size - 1) // 2, size // 2
    neighbours = (
        (x * x).op("Pad", pads.reshape(-1)).op("Gather", np.arange(channels)[:, None] + np.arange(size), axis=1)
    )
    share = x.builder.constant(np.array(real(node, "alpha", 1e-4) / size)).cast(FLOAT32).cast(x.type)
    base = neighbours.sum([2]) * share + number(x, node.get("bias", 1.0))
    return x / base.op("Pow", number(x, node.get("beta", 0.75)))


def _options(site: Site) -> dict[str, Any]:
    return {"epsilon": site.option("epsilon", 1e-3, 0.25, 1e-12), "stash_type": site.option("stash_type", FLOAT32.code)}


def _draw_trailing(site: Site) -> list[Tensor]:
    axis = site.option("axis", -1, site.axis(), site.axis())
    shape = site.x.shape[-1 if axis is None else axis :]
    scale, bias = (site.narrower(shape) if site.draw.boolean(0.2) else shape for _ in range(2))
    if not site.has("B"):
        return site.node(site.x, site.like(scale, MODERATE), axis=axis, **_options(site))
    operands = site.like(scale, MODERATE), site.optional(bias, FINITE)
    return site.node(site.x, *operands, outputs=site.draw.choice((1, 1, 1, 3)), axis=axis, **_options(site))


def _draw_per_channel(site: Site) -> list[Tensor]:
    channels = site.x.shape[1]
    groups = site.draw.choice([count for count in range(1, channels + 1) if channels % count == 0])
    scale, bias = (site.like([channels], MODERATE) for _ in range(2))
    return site.node(site.x, scale, bias, num_groups=groups, **_options(site))


def _draw_mean_variance(site: Site) -> list[Tensor] | None:
    may_omit = site.rank == 4 and site.opset >= 29  # before that, the checker needs the axes
    axes = None if may_omit and site.draw.boolean() else site.axes()
    if math.prod(site.x.shape[axis] for axis in axes or (0, 2, 3)) == 1:
        return None  # no deviation to divide by
    return site.node(site.x, axes=axes, epsilon=site.option("epsilon", 0.25))


def _draw_local_response(site: Site) -> list[Tensor]:
    alpha, beta, bias = site.option("alpha", 0.5, 2.0), site.option("beta", 0.5, 1.0), site.option("bias", 2.0, 0.5)
    return site.node(site.x, size=site.draw.choice((3, 1, 5, 3, 2, 4)), alpha=alpha, beta=beta, bias=bias)


def _from_rank(rank: int) -> Subject:
    return at_least(rank, FINITE, empty=False)


def _trailing_fit(node: Node, x: Array, *parameters: Array | None) -> bool:
    return are_axes([node.get("axis", -1)], x.ndim) and broadcast_to(x.shape, *parameters)


def _channels_fit(node: Node, x: Array, scale: Array, bias: Array) -> bool:
    return x.shape[1] % node.get("num_groups", 1) == 0 and have_shape(x.shape[1:2], scale, bias)


OPERATORS = [
    composite(
        "LayerNormalization",
        _layer,
        draw=_draw_trailing,
        subject=_from_rank(1),
        result_types=lambda node, types: [types[0], _stash_type(node), _stash_type(node)],
        traits=Trait.OPTIONAL_LAST,
        poor_readings=[composite("LayerNormalization", partial(_layer, moments=_in_one_pass))],
        weakness="variance",
        constraint=_trailing_fit,
        aligned=alignment.before_axis,
    ),
    composite(
        "RMSNormalization",
        _rms,
        draw=_draw_trailing,
        subject=_from_rank(1),
        result_types=lambda node, types: [types[1]],
        aligned=alignment.before_axis,
        constraint=_trailing_fit,
    ),
    composite(
        "GroupNormalization",
        _group,
        poor_readings=[composite("GroupNormalization", partial(_group, moments=_in_one_pass))],
        draw=_draw_per_channel,
        subject=images(FINITE),
        constraint=_channels_fit,
        since=21,
        aligned=alignment.images,
        weakness="variance",
    ),
    composite(
        "InstanceNormalization",
        _instance,
        draw=_draw_per_channel,
        subject=images(FINITE),
        constraint=_channels_fit,
        aligned=alignment.channels,
        poor_readings=[
            composite("InstanceNormalization", partial(_instance, **how))
            for how in ({"moments": _in_one_pass}, {"widens": False})
        ],
        weakness="variance",
    ),
    composite(
        "MeanVarianceNormalization",
        _mean_variance,
        poor_readings=[composite("MeanVarianceNormalization", partial(_mean_variance, moments=_in_one_pass))],
        draw=_draw_mean_variance,
        aligned=lambda node, rank, x: alignment.reducing(
            x, [axis % rank for axis in node.get("axes", [0, 2, 3]) or range(rank)], rank
        ),
        # The older definition has float32 constants, so the checker refuses any other type.
        subject=replace(_from_rank(1), unless=lambda type_, opset: opset < 29 and type_ is not FLOAT32),
        constraint=lambda node, x: are_axes(node.get("axes", [0, 2, 3]), x.ndim),
        weakness="variance",
    ),
    composite(
        "LpNormalization",
        _lp,
        draw=lambda site: site.node(site.x, axis=site.option("axis", site.axis()), p=site.option("p", 1, 2)),
        subject=_from_rank(1),
        constraint=_trailing_fit,
        choices={"p": (1, 2)},
        aligned=alignment.across_axis(-1),
    ),
    composite(
        "LRN",
        _local_response,
        draw=_draw_local_response,
        subject=images(FINITE),
        aligned=lambda node, rank, x: [alignment.from_the_back(x, rank, [1])],
    ),
]
