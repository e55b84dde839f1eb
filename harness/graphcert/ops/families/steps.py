"""Functions with jumps and corners: rounding, clipping, remainders and tests of a value."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import product

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.ops import alignment, exactness
from graphcert.ops.builder import Tensor
from graphcert.ops.constraints import are_single, have_shape
from graphcert.ops.families.elementwise import can_divide, draw_quotient, elementwise
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors import arithmetic
from graphcert.tensors.arithmetic import DIVISION_ROUNDINGS, multiply, subtract
from graphcert.tensors.domains import NUMBERS
from graphcert.tensors.interval import Interval, any_undefined, one_of, opened, rearranged, restricted
from graphcert.tensors.rounding import as_float64, round_to, spacing
from graphcert.tensors.types import BOOL, FLOAT32, FLOAT64, type_of


def _clip(node: Node, x: Array, low: Array | None = None, high: Array | None = None) -> Array:
    x = x if low is None else np.maximum(x, low.reshape(()))
    return x if high is None else np.minimum(x, high.reshape(()))


def _clip_gradient(
    node: Node, dy: Tensor, y: Tensor, x: Tensor, low: Tensor | None = None, high: Tensor | None = None
) -> Sequence[Tensor | None]:
    """Build Clip's gradients. Where the operand equals a limit, the operand gets the gradient."""
    to_low = to_high = None
    if high:
        is_over = (x.op("Max", low.reshape(())) if low else x).op("Greater", high.reshape(()))
        to_high, dy = dy.where(is_over), dy.where(is_over.op("Not"))
    if low:
        is_under = x.op("Less", low.reshape(()))
        to_low, dy = dy.where(is_under), dy.where(is_under.op("Not"))
    return (
        dy,
        to_low and to_low.sum().reshape(low.shape if low else ()),
        to_high and to_high.sum().reshape(high.shape if high else ()),
    )


def _clip_bound(
    node: Node, numerics: Numerics, x: Interval, low: Interval | None = None, high: Interval | None = None
) -> Interval:
    for pick, limit, end in ((np.maximum, low, x.type.lowest), (np.minimum, high, x.type.highest)):
        if limit is None:  # an absent limit is the type's largest value to ONNX, and none at all to most compilers
            x = one_of(x, arithmetic.extreme(pick, x, Interval.constant(end, x.type)))
        else:
            x = arithmetic.extreme(pick, x, rearranged(lambda part: part.reshape(()), limit))
    return x


def _draw_clip(site: Site) -> list[Tensor]:
    limits = [site.like((), NUMBERS) for _ in range(2)]
    if not site.draw.boolean(0.15):  # a lower limit above the upper one is defined, but hides the operand
        limits.sort(key=lambda limit: as_float64(limit.example).item())
    return site.node(site.x, *(limit if site.draw.boolean(0.8) else None for limit in limits))


def _remainder(node: Node, a: Array, b: Array) -> Array:
    return np.asarray((np.fmod if node.get("fmod") else np.mod)(a, b))


def _remainder_bound(node: Node, numerics: Numerics, a: Interval, b: Interval, by_formula: bool = False) -> Interval:
    known, undefined = a.is_point & b.is_point, any_undefined(a, b)
    exact = _remainder(node, a.lo, b.lo)
    if not a.type.is_float:
        undefined = undefined | arithmetic.divide(a, b).undefined
        return opened(Interval.between(a.type, exact, exact, False, undefined), ~known)
    # The remainder of a truncated quotient is exact. Otherwise ONNX's formula may be followed step by step.
    to_whole = np.trunc if node.get("fmod") else np.floor
    formula = subtract(a, multiply(arithmetic.stepwise(to_whole, arithmetic.divide(a.settled(), b)), b))
    special = ~(np.isfinite(a.lo) & np.isfinite(b.lo) & (b.lo != 0))
    is_exact = known & (special | bool(node.get("fmod") and not (by_formula and node.opset >= 28)))
    formula = opened(formula, ~is_exact & (formula.nan | special))
    lo, hi = np.where(is_exact, exact, formula.lo), np.where(is_exact, exact, formula.hi)
    y = Interval.between(a.type, lo, hi, formula.nan & ~is_exact, undefined)
    # In float64 we cannot follow the steps more finely than the backend does.
    is_traced = known & ~is_exact & np.isfinite(hi - lo) & (a.type is not FLOAT64) & (not numerics.flushes_subnormals)
    if not is_traced.any():
        return y

    @np.errstate(all="ignore")
    def is_reachable(values: Array) -> Array:
        ends = ((round_to(r, a.type, "down"), round_to(r, a.type, "up")) for r in (exact, *_by_formula(a, b, to_whole)))
        return np.asarray(reduce(np.logical_or, ((low <= values) & (values <= high) for low, high in ends), ~is_traced))

    return restricted(y, is_reachable)


def _by_formula(a: Interval, b: Interval, to_whole: Callable[[Array], Array]) -> Iterator[Array]:
    """Yield the values that A - whole(A / B) * B can give, with each step in the operands' type or a wider one."""
    types, ratio = {a.type, FLOAT32, FLOAT64}, a.lo / b.lo
    for dividing, steps in product(types, range(-2 * DIVISION_ROUNDINGS, 2 * DIVISION_ROUNDINGS + 1)):
        # In half steps, since values are twice as dense below a power of two.
        quotient = to_whole(round_to(ratio + steps * spacing(ratio, dividing) / 2, dividing))
        for multiplying, mode in product(types, ("down", "up")):
            yield a.lo - round_to(quotient * b.lo, multiplying, mode)


def _draw_remainder(site: Site) -> list[Tensor]:
    fmod = site.option("fmod", 0, 1, 1) if site.opset >= 28 else 1 if site.x.type.is_float else site.option("fmod", 0)
    return draw_quotient(site, fmod=fmod)


def _is_infinite(node: Node, x: Array) -> Array:
    values = as_float64(x)
    positive, negative = bool(node.get("detect_positive", 1)), bool(node.get("detect_negative", 1))
    return np.asarray(((values == np.inf) & positive) | ((values == -np.inf) & negative))


def _is_infinite_bound(node: Node, numerics: Numerics, x: Interval) -> Interval:
    low, high = _is_infinite(node, x.lo), _is_infinite(node, x.hi)
    return Interval.between(BOOL, low & x.is_point, low | high, False, x.undefined)


def _draw_is_infinite(site: Site) -> list[Tensor]:
    negative, positive = site.option("detect_negative", 0, 1), site.option("detect_positive", 0, 1)
    return site.node(site.x, detect_negative=negative, detect_positive=positive)


def _remainder_fits(node: Node, a: Array, b: Array) -> bool:
    return bool(node.get("fmod") or node.opset >= 28) if type_of(a).is_float else can_divide(node, a, b)


OPERATORS = [
    elementwise("Floor", np.floor, partial(arithmetic.stepwise, np.floor), rounds=False).having(Trait.JUMPS),
    elementwise("Ceil", np.ceil, partial(arithmetic.stepwise, np.ceil), rounds=False).having(Trait.JUMPS),
    elementwise("Round", np.rint, partial(arithmetic.stepwise, np.rint), rounds=False).having(Trait.JUMPS),
    Operator(
        "Clip",
        _clip,
        bound=_clip_bound,
        gradient=_clip_gradient,
        draw=_draw_clip,
        subject=Subject(domain=NUMBERS),
        traits=Trait.ELEMENTWISE | Trait.TAKES_EMPTY | Trait.OPTIONAL_LAST,
        any_value_at=(1, 2),
        exact=exactness.determined,
        since=11,
        constraint=lambda node, x, *limits: are_single(*limits),
        strict_constraint=lambda node, x, *limits: have_shape((), *limits),
    ),
    Operator(
        "Mod",
        _remainder,
        bound=_remainder_bound,
        draw=_draw_remainder,
        rounds=True,
        constraint=_remainder_fits,
        readings=[Operator("Mod", _remainder, bound=partial(_remainder_bound, by_formula=True))],
        traits=Trait.ELEMENTWISE | Trait.JUMPS | Trait.DIVIDES | Trait.BROADCASTS,
    ),
    elementwise(
        "IsNaN",
        lambda x: np.isnan(as_float64(x)),
        lambda x: Interval.between(BOOL, x.only_nan, x.nan, False, x.undefined),
        rounds=False,
        traits=Trait.NONE,
    ).having(aligned=alignment.first_operand),
    Operator("IsInf", _is_infinite, bound=_is_infinite_bound, draw=_draw_is_infinite, aligned=alignment.first_operand),
]
