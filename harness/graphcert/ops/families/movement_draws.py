"""Drawing nodes of the operators in `movement`."""

import math

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops import schema
from graphcert.ops.builder import Tensor
from graphcert.ops.site import Site
from graphcert.tensors.types import FLOAT32, INT64


def with_axes(site: Site, axes: list[int] | None, **attributes: int | None) -> list[Tensor]:
    """Add a node whose axes are an attribute in older opsets and an input in newer ones."""
    if axes is None or schema.has_attribute(site.op, site.opset, "axes"):
        return site.node(site.x, outputs=1, axes=axes or None, **attributes)
    return site.node(site.x, site.integers(axes), outputs=1, **attributes)


def indices(site: Site, size: int, shape: tuple[int, ...]) -> Array:
    """Draw positions along an axis, in a type that the second input allows, now and then counted from the back."""
    positions = site.rng().integers(-size if site.draw.boolean() else 0, size, shape)
    return np.asarray(positions).astype(site.draw.choice(site.types(1)[::-1]).dtype)


def constant(site: Site) -> list[Tensor]:
    value = site.certain_values()
    if site.has("value_int") and site.x.type in (INT64, FLOAT32) and value.size and value.ndim < 2:
        name = f"value_{'int' if site.x.type is INT64 else 'float'}{'s' * value.ndim}"
        if site.draw.boolean():
            return site.node(**{name: value.tolist()})
    return site.node(value=value)


def _factors(number: int) -> list[int]:
    divisor = next((n for n in range(2, math.isqrt(number) + 1) if number % n == 0), number)
    return [divisor, *_factors(number // divisor)] if number > 1 else []


def reshape(site: Site) -> list[Tensor]:
    draw, old = site.draw, site.x.shape
    kept = draw.integer(0, len(old))
    if 0 in old[kept:] and not site.has("allowzero"):
        kept = len(old)
    rest = [1] * draw.integer(int(math.prod(old[kept:]) != 1), max(min(3, 5 - kept), 1))
    for factor in (factor for size in old[kept:] for factor in (_factors(size) if size else [0])):
        rest[draw.integer(0, len(rest) - 1)] *= factor
    if 0 in rest:
        return site.node(site.x, site.integers([*old[:kept], *rest]), allowzero=1)
    shape = [*(draw.choice((size, 0)) for size in old[:kept]), *rest]
    if shape and 0 not in old and draw.boolean(0.4):
        shape[draw.integer(0, len(shape) - 1)] = -1
    return site.node(site.x, site.integers(shape), allowzero=site.option("allowzero", int(0 not in shape)))


def squeeze(site: Site) -> list[Tensor]:
    ones = site.draw.shuffled(axis for axis, size in enumerate(site.x.shape) if size == 1)
    if not ones or site.draw.boolean(0.2):
        return site.node(site.x)
    return with_axes(site, [site.signed(axis) for axis in ones[: site.draw.integer(1, len(ones))]])


def unsqueeze(site: Site) -> list[Tensor]:
    count = site.draw.integer(1, 2)
    rank = site.rank + count
    return with_axes(site, [site.signed(axis, rank) for axis in site.draw.shuffled(range(rank))[:count]])


def transpose(site: Site) -> list[Tensor]:
    return site.node(
        site.x, perm=site.draw.shuffled(range(site.rank)) if site.rank and site.draw.boolean(0.85) else None
    )


def expand(site: Site) -> list[Tensor]:
    draw = site.draw
    shape = [draw.integer(1, 4) if size == 1 else draw.choice((size, 1)) for size in site.x.shape]
    leading = [draw.integer(1, 3)] if site.rank < 5 and draw.boolean() else []
    return site.node(site.x, site.integers([*leading, *shape] if draw.boolean(0.8) else shape[1:]))


def concat(site: Site) -> list[Tensor]:
    axis, parts = site.axis(), [site.x]
    for _ in range(site.draw.choice((1, 1, 2, 3, 0))):
        shape = list(site.x.shape)
        shape[axis] = site.draw.choice((shape[axis], shape[axis], 1, 2, 3, 0))
        parts.append(site.like(shape))
    return site.node(*site.draw.shuffled(parts), axis=axis)


def slice_(site: Site) -> list[Tensor]:
    draw, type_ = site.draw, site.draw.choice(site.types(1)[::-1])
    named, stepped = draw.boolean(0.75), draw.boolean()
    axes = site.axes() if named else list(range(site.rank))
    limits = []
    for size in (site.x.shape[axis] for axis in axes):
        step = draw.choice((1, 2, -1, 3, -2)) if stepped else 1
        first = draw.integer(0, max(size - 1, 0))
        last = draw.integer(first, max(size - 1, 0))
        # Each end as it is, counted from the back, or beyond the axis, where it is clamped.
        lower, upper = (first, last + 1) if step > 0 else (first - 1 if first else -size - 1, last)
        lower = draw.choice((lower, lower, lower - size if lower >= 0 else lower, -size - 2, type_.lowest))
        upper = draw.choice((upper, upper, upper - size if upper < size else upper, size + 2, type_.highest))
        limits.append((lower, upper, step) if (step > 0) != draw.boolean(0.04) else (upper, lower, step))
    starts, ends, steps = (site.integers(each, type_.dtype) for each in zip(*limits, strict=True))
    return site.node(
        site.x, starts, ends, site.integers(axes, type_.dtype) if named else None, steps if stepped else None
    )


def gather(site: Site) -> list[Tensor]:
    axis = site.axis()
    shape = tuple(site.draw.integer(1, 4) for _ in range(site.draw.choice((1, 0, 1, 2))))
    chosen = site.given(indices(site, site.x.shape[axis], shape))
    return site.node(site.x, chosen, axis=axis or site.option("axis", 0))


def pad(site: Site) -> list[Tensor]:
    draw, x = site.draw, site.x
    modes = ("constant", "constant", "edge", "reflect", *(["wrap"] if site.opset >= 19 else []))
    mode = site.option("mode", *(modes if x.example.size else modes[:1]))
    is_constant, named = mode in (None, "constant"), site.has("axes") and draw.boolean(0.4)
    axes = site.axes() if named else list(range(site.rank))
    crops = is_constant and draw.boolean(0.25)

    def width(size: int) -> int:
        # ONNX does not say how a reflection goes on past the far end.
        most = min(size - 1, 3) if mode == "reflect" else 3 if site.rank < 4 else 2
        return draw.integer(-min(size // 2, 2) * crops, most) if draw.boolean(0.6) else 0

    pads = site.integers(width(x.shape[axis]) for axis in axes * 2)
    chosen = site.integers(axes) if named else None  # the checker refuses int32 here, though the schema has it
    return site.node(x, pads, site.optional(()) if is_constant else None, chosen, mode=mode)
