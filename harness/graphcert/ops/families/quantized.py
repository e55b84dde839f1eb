"""Products of quantised tensors, and quantisation by a tensor's own range."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops import alignment
from graphcert.ops.alignment import Alignment
from graphcert.ops.builder import Tensor
from graphcert.ops.composite import composite
from graphcert.ops.constraints import are_single, broadcast_to
from graphcert.ops.families.convolution import draw_filters, filters_fit
from graphcert.ops.families.products import partner_shape, product_shape
from graphcert.ops.families.quantization import draw_scale, draw_zero
from graphcert.ops.families.windows import images
from graphcert.ops.graph import Node
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject, at_least
from graphcert.ops.traits import Trait
from graphcert.tensors.domains import FINITE, Domain, Style
from graphcert.tensors.rounding import as_float64, store
from graphcert.tensors.types import FLOAT32, INT32, UINT8, ElementType


def _along(values: Tensor, later_axes: int) -> Tensor:
    """Return a scale or zero point for each row or filter, in a shape that broadcasts."""
    if values.example.size == 1:
        return values.reshape(())
    return values.reshape([*values.shape] + [1] * later_axes) if len(values.shape) == 1 else values


def _steps(x: Tensor, zero: Tensor | None, later_axes: int, type_: ElementType = INT32) -> Tensor:
    return x.cast(type_) if zero is None else x.cast(type_) - _along(zero, later_axes).cast(type_)


def _integer_product(
    node: Node, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return _steps(a, a_zero, 1) @ _steps(b, b_zero, 0)


def _integer_convolution(
    node: Node, x: Tensor, w: Tensor, x_zero: Tensor | None = None, w_zero: Tensor | None = None
) -> Tensor:
    return _steps(x, x_zero, 0).op("Conv", _steps(w, w_zero, len(w.shape) - 1), **node.attributes)


def _linear_product(node: Node, *inputs: Tensor) -> Tensor:
    """Expand QLinearMatMul into a product of floats.

    That also admits an integer product which is scaled afterwards, since it rounds less.
    """
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    left, right = _steps(a, a_zero, 1, FLOAT32), _steps(b, b_zero, 0, FLOAT32)
    a_scale, b_scale = _along(a_scale, 1), _along(b_scale, 0)
    if scale.type is FLOAT32:
        return ((left * a_scale) @ (right * b_scale)).op("QuantizeLinear", scale, zero)
    factor = (a_scale * b_scale / _along(scale, 0)).cast(FLOAT32)  # 16-bit scales may be combined in their own type
    return ((left @ right) * factor).op("QuantizeLinear", 1.0, zero)


def _linear_convolution(node: Node, *inputs: Tensor) -> Tensor:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *biases = inputs
    x_scale, later = _along(x_scale, 0), len(w.shape) - 1
    weights = _steps(w, w_zero, later, FLOAT32) * _along(w_scale, later)
    biases = [bias.cast(FLOAT32) * x_scale * w_scale for bias in biases if bias]
    y = (_steps(x, x_zero, 0, FLOAT32) * x_scale).op("Conv", weights, *biases, **node.attributes)
    return y.op("QuantizeLinear", scale, zero)


def _dynamic(node: Node, x: Tensor) -> tuple[Tensor, ...]:
    low, high = x.reduce("ReduceMin").op("Min", 0), x.reduce("ReduceMax").op("Max", 0)
    scale = x.like(1).where(high.op("Equal", low), (high - low) / 255)
    zero = (-low).op("QuantizeLinear", scale)
    return x.op("QuantizeLinear", scale, zero), scale, zero


def _second_operand(site: Site) -> tuple[tuple[int, ...], tuple[int, ...], dict[str, Any]]:
    """Draw the shape of the second operand, that of its scale and zero point, and the node's attributes."""
    if site.has("group"):
        shape, attributes = draw_filters(site)
        return shape, site.draw.choice(((), shape[:1])), attributes
    shape = partner_shape(site)
    return shape, site.draw.choice(((), shape[-1:])) if len(shape) == 2 else (), {}


def _draw_integer(site: Site) -> list[Tensor]:
    (shape, each, attributes), type_ = _second_operand(site), site.draw.choice(site.types(1))
    zeros = (draw_zero(site, *form) if site.draw.boolean(0.7) else None for form in ((site.x.type, ()), (type_, each)))
    return site.node(site.x, site.operand(type_, shape), *zeros, **attributes)


def _draw_linear(site: Site) -> list[Tensor]:
    (shape, each, attributes), x, draw = _second_operand(site), site.x, site.draw
    type_, real_type = draw.choice((x.type, *site.types(3))), draw.choice((FLOAT32, FLOAT32, FLOAT32, *site.types(1)))
    first = x, draw_scale(site, real_type), draw_zero(site, x.type)
    second = site.operand(type_, shape), draw_scale(site, real_type, each), draw_zero(site, type_, each)

    def size(values: Tensor, scale: Tensor, zero: Tensor) -> float:
        steps = np.abs(as_float64(values.example).reshape(-1, 1) - as_float64(zero.example).reshape(-1))
        return float((steps.mean() + 1) * as_float64(scale.example).mean())

    # A step with which most results are neither saturated nor zero.
    length = math.prod(shape[1:]) if site.has("group") else x.shape[-1]
    step = size(*first) * size(*second) * math.sqrt(length * math.sqrt(length)) / 48
    scale = site.given(store(np.array(2.0 ** round(math.log2(step)) if site.style is Style.EXACT else step), real_type))
    zero = draw_zero(site, draw.choice((x.type, x.type, x.type, *site.types(None))))
    bias = site.operand(INT32, shape[:1], Domain(-9999, 9999)) if site.has("B") and draw.boolean() else None
    return site.node(*first, *second, scale, zero, bias, **attributes)


def _accumulated(node: Node, types: Sequence[Any]) -> Sequence[ElementType]:
    return [INT32]


def _like_zero_point(node: Node, types: Sequence[Any]) -> Sequence[ElementType]:
    return [types[7]]


def _fit_along(x: Array, axis: int, *parameters: Array | None) -> bool:
    """Tell whether each scale and zero point is a single value, or has one for each row, column or filter."""

    def fits(each: Array) -> bool:
        if each.ndim > 1:
            return broadcast_to(x.shape, each)
        return each.size == 1 or (x.ndim > 1 and len(each) == x.shape[axis])

    return all(fits(each) for each in parameters if each is not None)


def _integer_product_fits(node: Node, a: Array, b: Array, a_zero: Any = None, b_zero: Any = None) -> bool:
    return product_shape(a.shape, b.shape) is not None and _fit_along(a, -2, a_zero) and _fit_along(b, -1, b_zero)


def _product_alignment(node: Node, rank: int, a: Array, b: Array, *zeros: Array | None) -> Alignment:
    if min(a.ndim, b.ndim) < 2 or any(zero is not None and zero.ndim > 1 for zero in zeros):
        return []
    return [*alignment.matrix_product(node, rank, a, b), [rank - 2], [rank - 1]]


def _linear_alignment(node: Node, rank: int, *inputs: Array) -> Alignment:
    if not (axes := _product_alignment(node, rank, inputs[0], inputs[3], *inputs[1:3], *inputs[4:6])):
        return []
    a, b, rows, columns = axes
    return [a, rows, rows, b, columns, columns]


def _integer_filters_fit(node: Node, x: Array, w: Array, x_zero: Any = None, w_zero: Any = None) -> bool:
    return filters_fit(node, x, w) and are_single(x_zero) and _fit_along(w, 0, w_zero)


def _linear_product_fits(node: Node, *inputs: Array) -> bool:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    scales_fit = _integer_product_fits(node, a, b, a_scale, b_scale)
    return scales_fit and _integer_product_fits(node, a, b, a_zero, b_zero) and are_single(scale, zero)


def _linear_filters_fit(node: Node, *inputs: Array) -> bool:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, *bias = inputs
    is_per_filter = all(each.ndim <= 1 for each in (w_scale, w_zero)) and _fit_along(w, 0, w_scale, w_zero)
    return filters_fit(node, x, w, *bias) and is_per_filter and are_single(x_scale, x_zero, scale, zero)


_MATRICES = at_least(1, empty=False)

OPERATORS = [
    composite(
        "MatMulInteger",
        _integer_product,
        draw=_draw_integer,
        subject=_MATRICES,
        result_types=_accumulated,
        traits=Trait.OPTIONAL_LAST,
        constraint=_integer_product_fits,
        aligned=_product_alignment,
    ),
    composite(
        "ConvInteger",
        _integer_convolution,
        draw=_draw_integer,
        subject=images(),
        result_types=_accumulated,
        constraint=_integer_filters_fit,
        aligned=alignment.images,
    ),
    composite(
        "QLinearMatMul",
        _linear_product,
        draw=_draw_linear,
        subject=_MATRICES,
        result_types=_like_zero_point,
        constraint=_linear_product_fits,
        aligned=_linear_alignment,
    ),
    composite(
        "QLinearConv",
        _linear_convolution,
        draw=_draw_linear,
        subject=images(),
        result_types=_like_zero_point,
        constraint=_linear_filters_fit,
        aligned=alignment.images,
    ),
    composite(
        "DynamicQuantizeLinear",
        _dynamic,
        draw=lambda site: site.node(site.x, outputs=3),
        subject=Subject(domain=FINITE, empty=False),
        result_types=lambda node, types: [UINT8, FLOAT32, UINT8],
    ),
]
