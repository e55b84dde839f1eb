"""The versions in opsets 7 to 10 that differ in form from the later ones, each as a node of the later form."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphcert.interface.errors import CannotJudge
from graphcert.ops.builder import Tensor, int64s
from graphcert.ops.composite import composite, number
from graphcert.ops.families import scattering
from graphcert.ops.families.windows import images
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.traits import Trait
from graphcert.tensors.domains import FINITE, MODERATE, POSITIVE
from graphcert.tensors.types import FLOAT32


def _clip(node: Node, x: Tensor) -> Tensor:
    """Expand a Clip whose limits are attributes. By default they are the ends of float32's range."""
    return x.op("Clip", number(x, node.get("min", FLOAT32.lowest)), number(x, node.get("max", FLOAT32.highest)))


def _pad(node: Node, x: Tensor) -> Tensor:
    return x.op("Pad", int64s(node.get("pads")), number(x, node.get("value", 0.0)), mode=node.get("mode", "constant"))


def _draw_pad(site: Site) -> list[Tensor]:
    mode = site.option("mode", "constant", "edge", "reflect") if site.x.example.size else None
    pads = [site.draw.integer(0, min(size - 1, 2) if mode == "reflect" else 2) for size in site.x.shape * 2]
    return site.node(
        site.x, pads=pads, mode=mode, value=site.option("value", 1.5) if mode in (None, "constant") else None
    )


def _slice(node: Node, x: Tensor) -> Tensor:
    return x.op("Slice", *(int64s(node.get(name)) for name in ("starts", "ends", "axes") if name in node.attributes))


def _draw_slice(site: Site) -> list[Tensor]:
    axes = site.option("axes", site.axes(), site.axes())
    sizes = [site.x.shape[axis] for axis in axes or range(site.rank)]
    starts = [site.draw.integer(-size, max(size - 1, 0)) for size in sizes]
    return site.node(site.x, starts=starts, ends=[site.draw.choice((n, -1, 2**31 - 1)) for n in sizes], axes=axes)


def _top(node: Node, x: Tensor) -> tuple[Tensor, ...]:
    return tuple(x.builder.op_with_outputs(2, "TopK", x, int64s([node.get("k")]), axis=node.get("axis", -1)))


def _draw_top(site: Site) -> list[Tensor]:
    axis = site.option("axis", site.axis())
    return site.node(site.x, outputs=2, axis=axis, k=site.draw.integer(1, site.x.shape[-1 if axis is None else axis]))


def _one_hot(node: Node, chosen: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    if (chosen.builder.assume(chosen) < 0).any():
        raise CannotJudge("before opset 11, ONNX both forbids a negative index of OneHot and gives it a meaning")
    return chosen.op("OneHot", depth, values, **node.attributes)


def _draw_one_hot(site: Site) -> list[Tensor]:
    depth = site.draw.integer(1, 9)
    chosen = site.given(site.rng().integers(0, depth, site.x.shape).astype(site.x.type.dtype))
    axis = site.option("axis", site.axis(site.rank + 1))
    return site.node(chosen, site.setting(np.array(depth)), site.operand(FLOAT32, (2,)), axis=axis)


def _resized(node: Node, x: Tensor, scales: Tensor | None = None, **sampling: str) -> Tensor:
    factors = scales or x.builder.constant(np.array(node.get("scales"), np.float32))
    return x.op("Resize", None, factors, mode=node.get("mode", "nearest"), **sampling)


def _draw_resize(site: Site) -> list[Tensor]:
    mode = site.option("mode", "nearest", *(["linear"] if site.x.type.is_float else []))
    options = (2.0, 3.0, 1.0, 1.5, *([0.5] if site.op == "Resize" else []))
    scales = [1.0, 1.0, *(site.draw.choice(options if size > 1 else options[:2]) for size in site.x.shape[2:])]
    operands = [site.setting(np.array(scales, np.float32))] if site.opset >= 9 else []
    return site.node(site.x, *operands, mode=mode, scales=scales)


def _resize(name: str, since: int) -> Operator:
    """Make the record of an early Resize or Upsample, whose text does not say where it samples.

    Its readings are the ways that runtimes and ONNX's converter have.
    """
    usual, *others = (
        composite(name, partial(_resized, coordinate_transformation_mode=transform, nearest_mode=nearest))
        for transform, nearest in (("asymmetric", "floor"), ("half_pixel", "round_prefer_floor"))
    )
    others.append(composite(name, _rounded_away_from_one))
    choices = {"mode": ("nearest", "linear")}
    return usual.having(
        Trait.TAKES_SETTINGS, since=since, readings=others, draw=_draw_resize, subject=images(FINITE), choices=choices
    )


def _rounded_away_from_one(node: Node, x: Tensor, scales: Tensor | None = None) -> Tensor:
    """Resize with coordinates rounded down along the axes that grow, and up along those that shrink."""
    factors = x.builder.assume(scales) if scales else np.array(node.get("scales"), np.float32)
    for pick, nearest in ((np.maximum, "floor"), (np.minimum, "ceil")):
        own = x.builder.constant(pick(factors, 1))
        x = _resized(node, x, own, coordinate_transformation_mode="asymmetric", nearest_mode=nearest)
    return x


def _batch_norm(node: Node, x: Tensor, *statistics: Tensor) -> Tensor:
    """Expand an early BatchNormalization. Unless it is `spatial`, each position has statistics of its own."""
    if len(node.outputs) > 1:
        raise CannotJudge("there is no rule for training BatchNormalization before opset 14")
    rows = x if node.get("spatial", 1) else x.reshape((x.shape[0], -1))
    flat = (each.reshape((rows.shape[1],)) for each in statistics)
    return rows.op("BatchNormalization", *flat, epsilon=node.get("epsilon", 1e-5)).reshape(x.shape)


def _draw_batch_norm(site: Site) -> list[Tensor]:
    spatial = site.option("spatial", 1, 0)
    shape = site.x.shape[1 : None if spatial == 0 else 2]
    statistics = (site.like(shape, domain) for domain in (MODERATE, FINITE, MODERATE, POSITIVE))
    return site.node(site.x, *statistics, spatial=spatial, epsilon=site.option("epsilon", 0.25))


def _statistics_fit(node: Node, x: Any, *statistics: Any) -> bool:
    return all(each.shape == x.shape[1 : 2 if node.get("spatial", 1) else None] for each in statistics)


def _draw_clip(site: Site) -> list[Tensor]:
    return site.node(site.x, min=site.option("min", -0.5, 0.0), max=site.option("max", 0.75, 6.0))


def _moving(name: str, expand: Callable[..., Any], **others: Any) -> Operator:
    """Make the record of an early version that only moves or picks elements, and so rounds nothing."""
    return composite(name, expand, rounds=False, traits=Trait.HAS_BODY | Trait.TAKES_SETTINGS, **others)


_EARLIER = {
    each.name: each
    for each in (
        _moving("Clip", _clip, draw=_draw_clip),
        _moving("Pad", _pad, draw=_draw_pad, choices={"mode": ("constant", "edge", "reflect")}),
        _moving("Slice", _slice, draw=_draw_slice),
        _moving("TopK", _top, draw=_draw_top),
        _moving("OneHot", _one_hot, since=9, draw=_draw_one_hot),
        _resize("Resize", 10),
        composite(
            "BatchNormalization",
            _batch_norm,
            draw=_draw_batch_norm,
            constraint=_statistics_fit,
            readings=[composite("BatchNormalization", _batch_norm)],
        ),
    )
}


def with_earlier(operator: Operator) -> Operator:
    return replace(operator, earlier=_EARLIER.get(operator.name, operator.earlier))


_SCATTER = next(each for each in scattering.OPERATORS if each.name == "ScatterElements")

# Those that ONNX has since replaced by another operator.
OPERATORS = [
    _resize("Upsample", 7),
    _moving(
        "Scatter",
        lambda node, x, *others: x.op("ScatterElements", *others, **node.attributes),
        draw=_SCATTER.draw,
        subject=_SCATTER.subject,
        constraint=_SCATTER.constraint,
        strict_constraint=_SCATTER.strict_constraint,
    ),
]
