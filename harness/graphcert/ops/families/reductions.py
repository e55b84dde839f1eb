"""Reductions over axes."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics
from graphcert.ops import alignment, exactness
from graphcert.ops.builder import Tensor
from graphcert.ops.constraints import are_axes
from graphcert.ops.exactness import Values
from graphcert.ops.families.movement_draws import with_axes
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors import arithmetic, budgets, contraction, integers, row_bounds
from graphcert.tensors.arithmetic import running_products
from graphcert.tensors.conversion import convert, converted_either_way, rounded_either_way, widened
from graphcert.tensors.domains import NUMBERS, SUMMED, Domain
from graphcert.tensors.draw import Draw
from graphcert.tensors.exact import Exact, Terms
from graphcert.tensors.interval import Interval, hull, one_of, rearranged
from graphcert.tensors.types import FLOAT32, FLOAT64, ElementType, type_of


def reduced_axes(node: Node, rank: int, given: Array | None) -> tuple[int, ...]:
    axes = node.get("axes", []) if given is None else given.tolist()
    if not axes:
        return () if node.get("noop_with_empty_axes") else tuple(range(rank))
    return tuple(sorted({axis % rank for axis in axes}))


def _draw(site: Site) -> list[Tensor]:
    axes = site.axes() if site.draw.boolean(0.8) else [] if site.draw.boolean() else None
    noop = site.option("noop_with_empty_axes", 0, 1)
    return with_axes(site, axes, keepdims=site.option("keepdims", 0, 0, 1), noop_with_empty_axes=noop)


def _has_valid_axes(node: Node, x: Array, axes: Array | None = None) -> bool:
    return are_axes(node.get("axes", axes), x.ndim)


def reduction(
    name: str,
    values: Callable[[Array, tuple[int, ...], bool], Any],
    bound: Callable[[Interval, tuple[int, ...], bool, Numerics], Interval],
    gradient: Callable[[Tensor, Tensor, Tensor, tuple[int, ...]], Tensor] | None,
    subject: Subject,
    rounds: bool = True,
) -> Operator:
    """Make the record of a reduction. `gradient` takes (dy, y, x, axes), with the reduced axes kept in dy and y."""

    def node_values(node: Node, x: Array, axes: Array | None = None) -> Array:
        return np.asarray(values(x, reduced_axes(node, x.ndim, axes), bool(node.get("keepdims", 1))))

    def node_bound(node: Node, numerics: Numerics, x: Interval, axes: Interval | None = None) -> Interval:
        if subject.floats and not x.type.is_float:
            raise CannotJudge(f"ONNX does not say how {name} rounds to an integer")
        chosen = reduced_axes(node, len(x.shape), axes.value() if axes else None)
        return bound(x, chosen, bool(node.get("keepdims", 1)), numerics)

    def node_gradient(node: Node, dy: Tensor, y: Tensor, x: Tensor, axes: Tensor | None = None) -> Sequence[Tensor]:
        assert gradient is not None
        chosen = reduced_axes(node, len(x.shape), axes.example if axes else None)
        kept = [1 if axis in chosen else size for axis, size in enumerate(x.shape)]
        return [gradient(dy.reshape(kept), y.reshape(kept), x, chosen).broadcast_to(x.shape)]

    return Operator(
        name,
        node_values,
        bound=node_bound,
        gradient=node_gradient if gradient else None,
        draw=_draw,
        subject=subject,
        rounds=rounds,
        constraint=_has_valid_axes,
        aligned=lambda node, rank, x, axes=None: alignment.reducing(x, reduced_axes(node, x.ndim, axes), rank),
        traits=Trait.TAKES_SETTINGS | Trait.TAKES_ANY_DATA,
    )


def _count(shape: tuple[int, ...], axes: tuple[int, ...]) -> int:
    return math.prod(shape[axis] for axis in axes)


def _mean(x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
    total, count = np.asarray(x.sum(axes, keepdims=keepdims)), _count(x.shape, axes)
    return total / count if x.dtype.kind == "f" else integers.truncated_quotient(total, np.array(count, total.dtype))


def _either_neighbour(x: Interval, axes: tuple[int, ...], keepdims: bool, numerics: Numerics) -> Interval:
    """Bound a mean. For integers either neighbour will do, since ONNX does not say how their mean rounds."""
    if x.type.is_float:
        return contraction.mean(x, axes, keepdims, numerics)
    total, count = contraction.total(x, axes, keepdims, numerics), max(_count(x.shape, axes), 1)
    return hull(
        integers.corners(lambda sums: sums // count, total), integers.corners(lambda sums: -(-sums // count), total)
    )


def _log_sum_exp(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
    """Compute ReduceLogSumExp. The schema allows integers too, which are computed in float64."""
    return row_bounds.log_of_summed_powers(x if x.dtype.kind == "f" else x.astype(np.float64), axes, keepdims)


def _unshifted_log_sum_exp(working: ElementType | None) -> Operator:
    """Make a reading of ReduceLogSumExp that does not subtract the peak, so the exponential may overflow.

    ONNX's function body does that in float64.
    """

    def bound(x: Interval, axes: tuple[int, ...], keepdims: bool, numerics: Numerics) -> Interval:
        powers = budgets.exp(widened(x, working or x.type))
        y = budgets.log_after_overflow(contraction.total(powers, axes, keepdims, numerics))
        return one_of(*(rounded_either_way(option, x.type) for option in y.options))

    return reduction("ReduceLogSumExp", _log_sum_exp, bound, None, Subject(floats=True))


def _extreme(name: str, pick: np.ufunc) -> Operator:
    def values(x: Array, axes: tuple[int, ...], keepdims: bool) -> Array:
        type_ = type_of(x)
        lowest, highest = type_.ends
        start = np.array(lowest if pick is np.maximum else highest, x.dtype)
        return np.asarray(pick.reduce(x, axes, keepdims=keepdims, initial=start))

    def bound(x: Interval, axes: tuple[int, ...], keepdims: bool, numerics: Numerics) -> Interval:
        undefined = np.asarray((x.undefined | x.nan).any(axes, keepdims=keepdims))
        return Interval.between(x.type, values(x.lo, axes, keepdims), values(x.hi, axes, keepdims), False, undefined)

    def gradient(dy: Tensor, y: Tensor, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        """Pass `dy` to the extreme elements. Ties share it evenly."""
        chosen = x.op("Equal", y).cast(x.type)
        return dy * chosen / chosen.sum(axes, keepdims=True)

    return reduction(name, values, bound, gradient, Subject(domain=NUMBERS), rounds=False).having(
        Trait.PICKS, exact=lambda values, node, numerics, x, axes=None: x.values.size > 0
    )


def sum_of_powers(x: Interval, power: int, summed: Callable[[Interval], Interval]) -> Interval:
    size = arithmetic.absolute(x)
    return summed(reduce(arithmetic.multiply, [size] * power))


def norm(x: Interval, power: int, summed: Callable[[Interval], Interval]) -> Interval:
    """Bound the Lp norm, where `summed` says over which elements."""
    total = sum_of_powers(x, power, summed)
    if power == 1:
        return total
    return budgets.sqrt(total) if power == 2 else budgets.root(total, power)


def _of_powers(name: str, power: int, rooted: bool) -> Operator:
    def values(x: Array, axes: tuple[int, ...], keepdims: bool) -> Any:
        total = (np.abs(x) ** power).sum(axes, keepdims=keepdims)
        return np.sqrt(total) if rooted else total

    def bound(
        x: Interval, axes: tuple[int, ...], keepdims: bool, numerics: Numerics, as_body: bool = False
    ) -> Interval:
        summed = partial(contraction.total, axes=axes, keepdims=keepdims, numerics=numerics)
        total = sum_of_powers(x, power, summed)
        if not rooted:
            return total
        # ONNX's function body takes the root in float32, and casts it back. For integers there is no other rule.
        real = total if x.type.is_float and not as_body else converted_either_way(total, FLOAT32)
        return convert(budgets.sqrt(real), x.type, numerics)

    def gradient(dy: Tensor, y: Tensor, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        if rooted:
            return (dy * x / y).where(y.op("Greater", 0))
        return dy * (x * 2 if power == 2 else x.op("Sign"))

    subject = Subject(domain=replace(SUMMED, factors=5 if rooted else power))
    readings = [reduction(name, values, partial(bound, as_body=True), None, subject)] if rooted else []
    return reduction(name, values, bound, gradient, subject).having(readings=readings)


def _exact_squares(values: Values, node: Node, numerics: Numerics, x: Exact, axes: Exact | None = None) -> Terms:
    return Terms(np.asarray(values(node, x.terms.magnitudes, axes and axes.values)), x.terms.quantum**2)


def _product_bound(x: Interval, axes: tuple[int, ...], keepdims: bool, numerics: Numerics) -> Interval:
    shape = np.empty(x.shape, bool).any(axes, keepdims=keepdims).shape
    last = range(-len(axes), 0)
    rows = rearranged(lambda part: np.moveaxis(part, axes, last).reshape(*shape, _count(x.shape, axes)), x)
    if not rows.shape[-1]:
        return Interval.point(np.ones(shape, x.type.dtype))
    return rearranged(lambda part: part[..., -1], running_products(rows))


def few_factors(draw: Draw) -> tuple[int, ...]:
    """Draw a shape with few elements, since a long product would leave the range of its type."""
    return draw.choice(((3,), (2, 2), (2, 3), (4, 2), (2, 2, 3), (1, 5), (9,), (2, 1, 2, 2), (3, 4), (17,), (2, 0)))


OPERATORS = [
    reduction(
        "ReduceSum",
        lambda x, axes, keep: x.sum(axes, keepdims=keep),
        contraction.total,
        lambda dy, *_: dy,
        Subject(domain=SUMMED),
    ).having(Trait.SUMS_PRODUCTS | Trait.ACCUMULATES | Trait.TAKES_EMPTY, exact=exactness.summed),
    reduction(
        "ReduceMean",
        _mean,
        contraction.mean,
        lambda dy, y, x, axes: dy / _count(x.shape, axes),
        Subject(domain=SUMMED, empty=False),
    ).having(Trait.ACCUMULATES, readings=[reduction("ReduceMean", _mean, _either_neighbour, None, Subject())]),
    _of_powers("ReduceL1", 1, rooted=False).having(Trait.SUMS_PRODUCTS | Trait.ACCUMULATES, exact=exactness.summed),
    _of_powers("ReduceL2", 2, rooted=True),
    _of_powers("ReduceSumSquare", 2, rooted=False).having(
        Trait.SUMS_PRODUCTS | Trait.ACCUMULATES, exact=_exact_squares
    ),
    reduction(
        "ReduceLogSum",
        lambda x, axes, keep: np.log(x.sum(axes, keepdims=keep)),
        lambda x, axes, keep, numerics: budgets.log(contraction.total(x, axes, keep, numerics)),
        None,
        Subject(domain=Domain(low=0), floats=True),
    ),
    reduction("ReduceLogSumExp", _log_sum_exp, row_bounds.log_sum_exp, None, Subject(floats=True)).having(
        poor_readings=[_unshifted_log_sum_exp(None), _unshifted_log_sum_exp(FLOAT64)], weakness="overflow"
    ),
    reduction(
        "ReduceProd",
        lambda x, axes, keep: x.prod(axes, keepdims=keep),
        _product_bound,
        None,
        Subject(domain=Domain(factors=12), shape=few_factors),
    ).having(Trait.SUMS_PRODUCTS, exact=exactness.all_multiplied),
    _extreme("ReduceMax", np.maximum),
    _extreme("ReduceMin", np.minimum),
]
