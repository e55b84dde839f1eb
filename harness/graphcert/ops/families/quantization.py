"""QuantizeLinear and DequantizeLinear.

ONNX fixes how the quotient becomes an integer, but not how operands reach the type in which it is computed.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics
from graphcert.ops import alignment
from graphcert.ops.alignment import Alignment
from graphcert.ops.builder import Tensor
from graphcert.ops.constraints import are_axes
from graphcert.ops.exactness import Values
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator, no_gradient
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors.arithmetic import add, divide, multiply, subtract
from graphcert.tensors.conversion import converted_either_way, narrowed
from graphcert.tensors.domains import NUMBERS, Style
from graphcert.tensors.exact import Exact, Terms
from graphcert.tensors.interval import Interval, any_undefined, rearranged
from graphcert.tensors.rounding import as_float64, lowest_bit, round_narrow, round_to, store
from graphcert.tensors.types import FLOAT32, FLOAT64, INT8, UINT8, ElementType, as_computed, type_coded, type_of


def _spread(node: Node, shape: tuple[int, ...], parameter: Array) -> Array:
    """Return a scale or zero point in a shape that broadcasts against the data: per tensor, per axis or per block."""
    if parameter.size == 1 and not node.get("block_size"):
        return parameter.reshape(())
    axis = node.get("axis", 1) % len(shape)
    if block := node.get("block_size"):
        return np.asarray(np.take(parameter, np.arange(shape[axis]) // block, axis))
    return parameter.reshape([-1] + [1] * (len(shape) - axis - 1))


def _spread_bounds(node: Node, x: Interval, parameter: Interval) -> Interval:
    return rearranged(lambda part: _spread(node, x.shape, part), parameter)


def _quantized_type(node: Node, zero_type: ElementType | None) -> ElementType:
    return zero_type or (type_coded(node.get("output_dtype")) if node.get("output_dtype") else UINT8)


def _quantize(node: Node, x: Array, scale: Array, zero: Array | None = None) -> Array:
    type_ = _quantized_type(node, None if zero is None else type_of(zero))
    offset = 0 if zero is None else _spread(node, x.shape, zero).astype(np.float64)
    x = as_float64(x) if node.get("precision") == FLOAT64.code else x
    steps = as_float64(x / _spread(node, x.shape, scale))
    if type_.is_float:
        return round_narrow(steps + offset, type_, node.get("saturate", 1))
    return np.asarray(np.clip(np.nan_to_num(np.rint(steps)) + offset, type_.lowest, type_.highest))


def _quantize_bound(
    node: Node, numerics: Numerics, x: Interval, scale: Interval, zero: Interval | None = None
) -> Interval:
    type_ = _quantized_type(node, zero.type if zero else None)
    working = as_computed(type_coded(node.get("precision")), numerics) if node.get("precision") else scale.type
    if not working.is_float:
        raise CannotJudge("there is no rule for an integer scale")
    dividend, divisor = (converted_either_way(part, working) for part in (x, _spread_bounds(node, x, scale)))
    quotient = divide(dividend.settled(), divisor)
    # Dividing by a power of two is exact, also through a reciprocal, so there a tie must go to the even side.
    size = np.abs(divisor.lo)
    exact = divisor.is_point & (lowest_bit(size) == size) & (size >= working.smallest_normal)
    exact &= size * working.smallest_normal <= 1
    ends = dividend.lo / divisor.lo, dividend.hi / divisor.lo
    lo = np.where(exact, round_to(np.minimum(*ends), working, "down"), quotient.lo)
    hi = np.where(exact, round_to(np.maximum(*ends), working, "up"), quotient.hi)
    offset = _spread_bounds(node, x, zero) if zero else Interval.constant(0, type_)
    if type_.is_float:
        steps = Interval.between(working, lo, hi, quotient.nan, quotient.undefined)
        steps = add(steps, converted_either_way(offset, working)) if offset.lo.any() or offset.hi.any() else steps
        return narrowed(steps, type_, numerics, node.get("saturate", 1), loses_infinity=True)
    if numerics.requantization and type_.bits == 8:  # a tie at the limit may go either way
        lo, hi = np.ceil(lo - numerics.requantization), np.floor(hi + numerics.requantization)
    lo, hi = (
        np.clip(np.rint(q) + as_float64(z), type_.lowest, type_.highest) for q, z in ((lo, offset.lo), (hi, offset.hi))
    )
    return Interval.between(type_, lo, hi, False, quotient.nan | any_undefined(quotient, offset))


def _dequantized_type(node: Node, types: Sequence[Any]) -> Sequence[ElementType]:
    return [type_coded(node.get("output_dtype")) if node.get("output_dtype") else types[1]]


def _dequantize(node: Node, x: Array, scale: Array, zero: Array | None = None) -> Array:
    offset = 0 if zero is None else _spread(node, x.shape, zero).astype(np.float64)
    return np.asarray((x.astype(np.float64) - offset) * _spread(node, x.shape, scale))


def _dequantize_bound(
    node: Node, numerics: Numerics, x: Interval, scale: Interval, zero: Interval | None = None
) -> Interval:
    working = as_computed(_dequantized_type(node, (x.type, scale.type))[0], numerics)
    steps = converted_either_way(x, working)
    if zero is not None:
        steps = subtract(steps, converted_either_way(_spread_bounds(node, x, zero), working))
    return multiply(steps, converted_either_way(_spread_bounds(node, x, scale), working))


def _exact_quotient(values: Values, node: Node, numerics: Numerics, x: Exact, scale: Exact, zero: Any = None) -> bool:
    """Tell whether a QuantizeLinear is exact: it must divide by a power of two, and give an 8-bit integer."""
    sizes, least = as_float64(scale.values), as_computed(x.type, numerics).smallest_normal
    is_plain = x.type is scale.type and x.type.is_float and not node.get("precision")
    is_byte = _quantized_type(node, zero and zero.type) in (INT8, UINT8)
    is_plain = is_plain and not numerics.requantization
    return is_plain and is_byte and bool(((lowest_bit(sizes) == sizes) & (sizes >= least) & (sizes * least <= 1)).all())


def _exact_product(
    values: Values, node: Node, numerics: Numerics, x: Exact, scale: Exact, zero: Exact | None = None
) -> Terms | bool:
    offset = _spread(node, x.values.shape, zero.terms.magnitudes) if zero else 0
    steps = Terms(np.asarray(x.terms.magnitudes + offset), 1.0)
    magnitudes = steps.magnitudes * _spread(node, x.values.shape, scale.terms.magnitudes)
    return (
        not (node.get("output_dtype") or numerics.requantization)  # a quantised layer is bounded as a whole
        and steps.fit(as_computed(scale.type, numerics))
        and Terms(magnitudes, scale.terms.quantum)
    )


def _alignment(node: Node, rank: int, x: Array, *parameters: Array | None) -> Alignment:
    axis = node.get("axis", 1) % rank
    if node.get("block_size"):
        return [alignment.from_the_back(each, rank, [axis]) for each in (x, *parameters)]
    return [range(rank), *([axis] for _ in parameters)]


def draw_scale(site: Site, type_: ElementType, shape: Sequence[int] = ()) -> Tensor:
    """Draw a scale, often of powers of two: they make the quotient exact, and only then can a tie be judged."""
    rng, exact = site.rng(), site.style is Style.EXACT or site.draw.boolean(0.3)
    scales = np.exp2(rng.integers(-5, 1, shape)) if exact else rng.uniform(0.01, 0.5, shape)
    return site.given(store(np.asarray(scales), type_))


def draw_zero(site: Site, type_: ElementType, shape: Sequence[int] = ()) -> Tensor:
    if type_.is_float or type_.bits == 32 or site.draw.boolean(0.2):
        return site.given(np.zeros(shape, type_.dtype))
    return site.given(np.asarray(site.rng().integers(type_.lowest, type_.highest + 1, shape)).astype(type_.dtype))


def _draw_granularity(site: Site) -> tuple[tuple[int, ...], dict[str, Any]]:
    """Draw the shape of the scale, and the attributes that go with it."""
    shape = list(site.x.shape)
    if not (site.x.example.size and shape and site.has("axis") and site.draw.boolean(0.4)):
        return (), {}
    axis = site.axis()
    if not (site.has("block_size") and site.draw.boolean(0.3)):
        return (shape[axis],), {"axis": None if axis == 1 and site.draw.boolean() else axis}
    block = site.draw.choice((2, 3, 4, 16))
    shape[axis] = -(-shape[axis] // block)
    return tuple(shape), {"axis": axis, "block_size": block}


def _draw_quantize(site: Site) -> list[Tensor]:
    stored, (shape, attributes) = site.draw.choice(site.types(None)), _draw_granularity(site)
    scale = draw_scale(site, site.x.type, shape)
    if stored.is_float and stored.bits == 8:
        attributes["saturate"] = site.option("saturate", 0, 1)
    attributes["precision"] = site.option("precision", site.x.type.code)
    if site.draw.boolean(0.25) and (stored is UINT8 or site.has("output_dtype")):
        return site.node(site.x, scale, output_dtype=None if stored is UINT8 else stored.code, **attributes)
    return site.node(site.x, scale, draw_zero(site, stored, shape), **attributes)


def _draw_dequantize(site: Site) -> list[Tensor]:
    shape, attributes = _draw_granularity(site)
    scale = draw_scale(site, site.draw.choice([FLOAT32, *site.types(1)]), shape)
    zero = draw_zero(site, site.x.type, shape) if site.draw.boolean(0.75) else None
    return site.node(site.x, scale, zero, output_dtype=site.option("output_dtype", scale.type.code), **attributes)


def _scale_fits(node: Node, x: Array, scale: Array, zero: Array | None = None) -> bool:
    axis, block = node.get("axis", 1), node.get("block_size")
    if zero is not None and zero.shape != scale.shape:
        return False
    # ONNX gives no meaning to a scale below zero, and says that int32 data has no zero point.
    takes_no_zero = node.op == "DequantizeLinear" and x.dtype == "int32"
    if (as_float64(scale) <= 0).any() or (takes_no_zero and zero is not None and zero.any()):
        return False
    if scale.ndim == 0:
        return not block
    if not are_axes([axis], x.ndim):
        return False
    if not block:
        return scale.shape == (x.shape[axis],)
    return scale.shape == tuple(-(-size // block) if at == axis % x.ndim else size for at, size in enumerate(x.shape))


OPERATORS = [
    Operator(
        "QuantizeLinear",
        _quantize,
        bound=_quantize_bound,
        gradient=no_gradient,
        draw=_draw_quantize,
        subject=Subject(domain=NUMBERS, floats=True),
        rounds=True,
        result_types=lambda node, types: [_quantized_type(node, types[2] if len(types) > 2 else None)],
        constraint=_scale_fits,
        exact=_exact_quotient,
        aligned=_alignment,
        traits=Trait.CONVERTS | Trait.TAKES_EMPTY | Trait.OPTIONAL_LAST,
    ),
    Operator(
        "DequantizeLinear",
        _dequantize,
        bound=_dequantize_bound,
        draw=_draw_dequantize,
        rounds=True,
        result_types=_dequantized_type,
        exact=_exact_product,
        aligned=_alignment,
        constraint=_scale_fits,
        traits=Trait.TAKES_EMPTY | Trait.OPTIONAL_LAST,
    ),
]
