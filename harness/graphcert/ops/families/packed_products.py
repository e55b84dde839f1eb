"""MatMulNBits of the domain com.microsoft: a product with weights of 2, 4 or 8 bits, scaled in blocks.

Nearly all weights of a language model pass through it. So it has no formula in plainer operators, whose bounds would
take hundreds of bytes for each weight, but unpacks a few rows at a time.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.numerics import Numerics
from graphcert.ops import alignment
from graphcert.ops.builder import Tensor
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors.arithmetic import add
from graphcert.tensors.contraction import accumulator, underflow_error
from graphcert.tensors.interval import Expression, Interval, opened
from graphcert.tensors.rounding import as_float64, spacing, store
from graphcert.tensors.settling import settle, settle_ordinary
from graphcert.tensors.types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, type_of

_ATTRIBUTES = {"K", "N", "bits", "block_size", "accuracy_level"}
_AT_A_TIME = 2**16  # weights, which then stay in the processor's cache
_ROUNDINGS = 4  # of a term: its zero point, its scale, its product, and the result


@cache
def _byte_table(bits: int, zero: int, dtype: np.dtype[Any]) -> Array:
    """Return for each byte its codes minus a zero point, from its low bits up."""
    return np.asarray((np.arange(256)[:, None] >> np.arange(0, 8, bits)) % 2**bits - zero, dtype)


class _Weights:
    """The packed matrix of a node, with one row for each column of the result."""

    def __init__(self, node: Node, packed: Array, scales: Array, zeros: Array | None, groups: Array | None) -> None:
        self.bits, self.depth, self._packed, self._groups = node.get("bits", 4), node.get("K"), packed, groups
        self.scales: Array = scales.reshape(packed.shape[:2])
        self._middle = 2 ** (self.bits - 1) * (zeros is None)
        if zeros is not None and zeros.dtype == np.uint8:
            zeros = _byte_table(self.bits, 0, scales.dtype)[zeros].reshape(len(packed), -1)[:, : packed.shape[1]]
        self._zeros = None if zeros is None else zeros.reshape(self.scales.shape)
        self.zero_sizes = self._middle if self._zeros is None else np.abs(self._zeros)
        self.block_of = np.arange(self.depth) // node.get("block_size") if groups is None else groups[: self.depth]

    def parts(self) -> Iterator[tuple[slice, Array]]:
        """Yield the real values of a few rows at a time, in the type of the scales."""
        table, count = _byte_table(self.bits, self._middle, self.scales.dtype), max(_AT_A_TIME // self.depth, 16)
        for rows in (slice(at, at + count) for at in range(0, len(self._packed), count)):
            scales = self.scales[rows]
            values: Array = table.take(self._packed[rows], 0).reshape(*scales.shape, -1)
            by: slice | Array = slice(None)
            if self._groups is not None:
                values, by = values.reshape(len(scales), -1, 1)[:, : self.depth], self.block_of
            if self._zeros is not None:
                values -= self._zeros[rows][:, by, None]
            values *= scales[:, by, None]
            yield rows, values.reshape(len(scales), -1)[:, : self.depth]

    def block_sums(self, x: Array) -> Array:
        """Sum the elements of each row of `x` that meet one scale."""
        sums = np.zeros((self.scales.shape[1], len(x)))
        np.add.at(sums, self.block_of, x.T)
        return sums.T


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise InvalidGraph(f"MatMulNBits is invalid: {rule}")


def _columns(node: Node, *operands: Any) -> int:
    """Check the shapes, and return the number of columns. A node that `Blocks` has cut has fewer than its `N`."""
    if unknown := [name for name, value in node.attributes.items() if name not in _ATTRIBUTES and value]:
        raise CannotJudge(f"there is no rule for {node.op} with {unknown[0]}")
    _require(node.attributes.keys() >= {"K", "N", "block_size"}, "it lacks K, N or block_size")
    padded: list[Any] = [*operands, *[None] * 6]
    a, b, scales, zeros, groups, bias = padded[:6]
    _require(len(operands) <= 6 and all(x is not None for x in (a, b, scales)), "it takes A, B, scales and three more")
    bits, size = node.get("bits", 4), node.get("block_size")
    _require(bits in (2, 4, 8), "bits must be 2, 4 or 8")
    _require(size >= 16 and size.bit_count() == 1, "block_size must be a power of two, at least 16")
    _require(node.get("accuracy_level", 0) in range(5), "accuracy_level must be from 0 to 4")
    columns, blocks = len(b) if b.ndim and b.size else node.get("N"), math.ceil(node.get("K") / size)
    wanted: dict[str, tuple[Array | None, list[tuple[int, ...]]]] = {
        "A": (a, [(*a.shape[:-1], node.get("K"))]),
        "B": (b, list(product((columns, 0), (blocks, 0), (size * bits // 8, 0)))),
        "bias": (bias, [(columns,)]),
    }
    if b.size:  # empty weights use none of these. Older exporters write them flat.
        count = math.ceil(blocks * bits / 8) if zeros is not None and zeros.dtype == np.uint8 else blocks
        wanted["scales"] = scales, [(columns, blocks), (columns * blocks,)]
        wanted["zero_points"] = zeros, [(columns, count), (columns * count,)]
        wanted["g_idx"] = groups, [(node.get("K"),), (blocks * size,)]
        _require(groups is None or ((groups >= 0) & (groups < blocks)).all(), f"g_idx must be below {blocks}")
    for name, (x, shapes) in wanted.items():
        if x is not None:
            _require(x.shape in shapes, f"{name} has shape {list(x.shape)}, not {list(shapes[0])}")
    return int(columns)


def _fits(node: Node, a: Array, *others: Array | None) -> bool:
    types = [(a.dtype,), (np.uint8,), (a.dtype,), (a.dtype, np.uint8), (np.int32,), (a.dtype,)]
    has_types = all(x is None or x.dtype in own for x, own in zip((a, *others), types, strict=False))
    is_float = type_of(a) in (FLOAT32, FLOAT16, BFLOAT16)
    return _columns(node, a, *others) == node.get("N") and has_types and is_float


def _values(node: Node, a: Array, b: Array, scales: Array, *optional: Array | None) -> Array:
    zeros, groups, bias, *_ = *optional, None, None, None
    y = np.zeros((math.prod(a.shape[:-1]), _columns(node, a, b, scales, *optional)), np.result_type(a, scales))
    if b.size:
        rows = a.reshape(len(y), a.shape[-1])
        for part, weights in _Weights(node, b, scales.astype(y.dtype, copy=False), zeros, groups).parts():
            y[:, part] = rows @ weights.T
    return (y if bias is None else y + bias).reshape(*a.shape[:-1], y.shape[1])


def _operand_step(node: Node, a: Array) -> Array | None:
    """Return the step of the coarsest form that `accuracy_level` allows the first operand: 16 bits, or int8 blocks."""
    if (level := node.get("accuracy_level", 0)) < 2 or not a.size:
        return None
    if level < 4:
        return spacing(as_float64(a), FLOAT16 if level == 2 else BFLOAT16)
    size, depth = node.get("block_size"), a.shape[-1]
    peaks = np.maximum.reduceat(np.abs(as_float64(a)), np.arange(0, depth, size), axis=-1)
    return np.asarray(peaks[..., np.arange(depth) // size] / 127)


def _finite_middle_and_radius(x: Interval) -> tuple[Array, Array]:
    """Return the midpoints and radii of scales or zero points, without a copy if they are known exactly."""
    if not x.is_ordinary:
        raise CannotJudge("a scale or a zero point of MatMulNBits is not finite")
    return (x.lo, np.zeros(())) if x.lo is x.hi else ((x.lo + x.hi) / 2, (x.hi - x.lo) / 2)


def _product_bound(
    node: Node, numerics: Numerics, a: Interval, b: Array, scales: Interval, zeros: Any, groups: Any
) -> Interval:
    """Bound the product as a sum in any order, in which a kernel may subtract the zero points separately."""
    type_, depth, (scale, scale_radius) = a.type, a.shape[-1], _finite_middle_and_radius(scales)
    is_packed = not (zeros and zeros.type.is_float)
    zero, zero_radius = (zeros and zeros.value(), 0.0) if is_packed else _finite_middle_and_radius(zeros)
    weights = _Weights(node, b, scale, zero, groups)
    is_wild = ~(np.maximum(np.abs(a.lo), np.abs(a.hi)) < np.inf) | a.nan
    is_wild |= (node.get("accuracy_level") == 2) & (np.maximum(-a.lo, a.hi) > FLOAT16.highest)
    lo, hi = (np.where(is_wild, 0.0, end).reshape(-1, depth) for end in (a.lo, a.hi))
    middle, step = (lo + hi) / 2, _operand_step(node, np.maximum(-lo, hi))
    radius = (hi - lo) / 2 + (0 if step is None else step)
    sizes = np.abs(middle) + radius
    operands = np.concatenate([sizes, radius]) if radius.any() else sizes
    centre, reach = np.empty((len(lo), len(b))), np.zeros((2 * len(lo), len(b)))
    wide, variance = accumulator(type_, numerics), np.zeros(centre.shape)
    terms = 1 + (depth - 1) * wide.epsilon / type_.epsilon
    # Rounding the operand is uniform noise. The errors of the sum itself add up like a random walk.
    drift = type_.epsilon * (_ROUNDINGS + math.sqrt(terms) / 2)
    noise = None if step is None else step**2 / 12 + (drift * middle) ** 2 + (hi - lo) ** 2
    for part, values in weights.parts():
        centre[:, part] = middle @ values.T
        reach[: len(operands), part] = operands @ np.abs(values, out=values).T
        if noise is not None:
            variance[:, part] = noise @ np.square(values, out=values).T
    (magnitude, spread), sums = np.split(reach, 2), weights.block_sums(sizes)
    magnitude = magnitude + sums @ (2 * weights.zero_sizes * np.abs(weights.scales)).T
    if scale_radius.any() or np.any(zero_radius):
        scale_error, zero_error = (np.resize(x, b.shape[:2]) for x in (scale_radius, zero_radius))
        errors = scale_error * (2**weights.bits + weights.zero_sizes) + zero_error * np.abs(weights.scales)
        spread = spread + sums @ errors.T
    underflow = underflow_error(type_, numerics)  # of a weight, or of a product
    spread = spread + underflow * (depth + sums.sum(1, keepdims=True)) + 4 * FLOAT64.epsilon * magnitude
    shortened = 2 * 2.0 ** (type_.precision - bits) if (bits := numerics.product_bits or 64) < type_.precision else 0
    shape = *a.shape[:-1], len(b)
    least, most, magnitude = (each.reshape(shape) for each in (centre - spread, centre + spread, magnitude + spread))
    expression = Expression(least, most, magnitude, np.zeros(shape), _ROUNDINGS + shortened, terms)
    if is_wild.any() or not (bounds := settle_ordinary(type_, expression)):
        wild, undefined = (np.broadcast_to(each.any(-1, keepdims=True), shape) for each in (is_wild, a.undefined))
        bounds = opened(settle(type_, expression, np.zeros(shape, bool), undefined), wild)
    deviation = np.sqrt(variance) + drift * np.abs(centre) + underflow * depth
    return bounds if noise is None else replace(bounds, deviation=deviation.reshape(shape))


def _bound(node: Node, numerics: Numerics, a: Interval, b: Interval, scales: Interval, *optional: Any) -> Interval:
    zeros, groups, bias, *_ = *optional, None, None, None
    if b.lo.size and a.lo.size:
        packed = b.lo if b.lo is b.hi else b.value()  # `value` would copy the weights
        y = _product_bound(node, numerics, a, packed, scales, zeros, groups and groups.value())
    else:
        y = Interval.point(np.zeros((*a.shape[:-1], len(b.lo) if b.lo.size else node.get("N")), a.type.dtype))
    total = add(y, bias) if bias else y
    if y.deviation is None:
        return total
    deviation = y.deviation + (2 * y.type.epsilon * np.abs(bias.hi) if bias else 0)
    return replace(total, is_declared_coarse=True, deviation=deviation)


def _alignment(node: Node, rank: int, a: Array, b: Array, *others: Array | None) -> alignment.Alignment:
    is_flat = any(x is not None and x.ndim != 2 for x in others[:2]) or not b.size
    columns = [] if is_flat else [rank - 1]
    return [alignment.from_the_back(a, rank, [rank - 1]), columns, columns, columns, [], columns]


def _draw(site: Site) -> Sequence[Tensor]:
    draw, rng, type_ = site.draw, site.rng(), site.x.type
    bits, size, level = (
        draw.choice((4, 4, 8, 2)),
        draw.choice((32, 16, 32, 64, 128, 256)),
        draw.choice((None, 4, 0, 4, 1, 2, 3)),
    )
    # The bounds on a long sum of 16-bit floats decide little, and vector kernels want whole tiles.
    depth = draw.choice(
        (16, 32, 24) if type_.is_coarse and draw.boolean(0.6) else (size, 2 * size, 3 * size, size + 8, 128)
    )
    columns, rows = draw.choice((1, 4, 9, 16, 33, 128)), draw.choice(((1,), (3,), (2, 2), (1, 1), (1, 17)))
    if draw.boolean(0.15):  # one length as in a real model, which kernels cut into tiles
        rows, depth, columns = draw.choice((((1, 130), 32, 4), ((1,), 2048 + size, 4), ((1,), 32, 1030)))
    blocks = math.ceil(depth / size)
    scales = store(rng.standard_normal((columns, blocks)) * 2.0**-bits, type_)
    packed_zeros = rng.integers(0, 256, (columns, math.ceil(blocks * bits / 8)), np.uint8)
    # Kernels have zero points that are floats for 4 bits. No node gets `g_idx`, which the schema has deprecated.
    halves = store(rng.integers(0, 2 << bits, scales.shape) / 2, type_)
    zeros = draw.choice((None, packed_zeros, None, packed_zeros, halves if bits == 4 else None))
    bias = store(rng.standard_normal(columns), type_) if draw.boolean(0.4) else None
    weights = rng.integers(0, 256, (columns, blocks, size * bits // 8), np.uint8), scales, zeros, None, bias
    a = store(rng.standard_normal((*rows, depth)), type_)
    is_fed = draw.boolean(0.15)
    operands = site.place(a, True), *(None if x is None else site.place(x, is_fed) for x in weights)
    settings = {"K": depth, "N": columns, "bits": bits, "block_size": size, "accuracy_level": level}
    return site.builder.op_with_outputs(1, site.op, *operands, **{k: x for k, x in settings.items() if x is not None})


OPERATORS = [
    Operator(
        "com.microsoft.MatMulNBits",
        _values,
        bound=_bound,
        aligned=_alignment,
        shape=lambda node, a, *others: (*a.shape[:-1], _columns(node, a, *others)),
        weakness="rounded-operand",
        draw=_draw,
        subject=Subject(position=None),
        rounds=True,
        constraint=_fits,
        traits=Trait.ACCUMULATES | Trait.BY_ROWS,
        own_types=(FLOAT32, FLOAT16),
    )
]
