"""Clipping, compensated updates and delayed scaling, on intervals. They share nothing with any backend."""

from collections.abc import Mapping, Sequence

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.interface.precision import ClipNorm, Float8Scaling
from graphcert.tensors import arithmetic, budgets, contraction
from graphcert.tensors.conversion import rounded_either_way
from graphcert.tensors.interval import Interval, any_undefined, finite_reach, hull, rearranged, undefined_at
from graphcert.tensors.settling import as_declared
from graphcert.tensors.types import FLOAT32, ElementType

_FACTOR_ULPS = 12  # a norm of norms has a second root, and then there are a sum and a division


def clipped_by_norm(group: ClipNorm, gradients: Mapping[str, Interval], numerics: Numerics) -> dict[str, Interval]:
    """Clip the gradients of the group's weights by their norm. They are undefined if that may not be finite."""
    members = {weight: gradients[weight].settled() for weight in group.weights or gradients}
    sizes = arithmetic.absolute(
        rearranged(lambda *parts: np.concatenate([each.ravel() for each in parts]), *members.values())
    )
    squares = as_declared(arithmetic.multiply(sizes, sizes), numerics)
    norm = budgets.sqrt(contraction.total(squares, (0,), False, numerics))
    if not norm.is_ordinary:
        return {weight: undefined_at(g, np.array(True)) for weight, g in members.items()}
    ends = (np.asarray(group.limit / np.maximum(end + group.eps, group.limit)) for end in (norm.hi, norm.lo))
    factor = Interval.between(FLOAT32, *budgets.within(FLOAT32, next(ends), next(ends), _FACTOR_ULPS))
    return {weight: as_declared(arithmetic.multiply(g, factor), numerics) for weight, g in members.items()}


def compensated_target(old: Interval, updated: Interval, rest: Interval) -> Interval:
    """Bound the sum of a weight and its compensation. The move, and its sum with the old rest, may be rounded."""
    move = finite_reach(updated.lo - old.hi, updated.hi - old.lo)
    slack = rest.type.epsilon * (2 * move + finite_reach(rest.lo, rest.hi)) + 2 * rest.type.tiny
    slack = slack + 2 * FLOAT32.epsilon * finite_reach(updated.lo, updated.hi)
    lo, hi = updated.lo + rest.lo - slack, updated.hi + rest.hi + slack
    return Interval.between(FLOAT32, lo, hi, updated.nan | rest.nan, any_undefined(updated, rest))


def remainder(target: Interval, weight: Interval, numerics: Numerics) -> Interval:
    """Return the compensation that goes with a stored weight."""
    is_lost = target.nan | target.reaches_infinity | weight.reaches_infinity | any_undefined(target, weight)
    rest = Interval.between(FLOAT32, target.lo - weight.hi, target.hi - weight.lo, False, is_lost)
    return as_declared(rounded_either_way(rest, weight.type), numerics)


def delayed(
    how: Float8Scaling, type_: ElementType, scale: Interval, history: Interval, peaks: Sequence[Interval]
) -> tuple[Interval, Interval]:
    """Bound the next scale and history of delayed scaling, from the amax of each replica."""
    ends = [max(float(each.lo) for each in peaks), max(float(each.hi) for each in peaks)]
    is_undefined = any(each.undefined.any() for each in (*peaks, history))
    low, high = (np.append(end, old[1:]) for end, old in zip(ends, (history.lo, history.hi), strict=True))
    least, most = ends if how.most_recent else (low.max(), high.max())
    options = [scale] if least <= 0 or most == np.inf else []
    if most > 0 and least < np.inf:
        options.append(_fitting(how, type_, least, min(most, FLOAT32.highest)))
    rotated = Interval.between(FLOAT32, _rotated(low), _rotated(high), False, is_undefined)
    if not how.rotates_on_zero and ends[0] <= 0:
        rotated = history if ends[1] <= 0 and not is_undefined else hull(rotated, history)
    return undefined_at(hull(options[0], options[-1]), np.array(is_undefined)), rotated


def _rotated(history: Array) -> Array:
    return np.append(0.0, np.roll(history, -1)[1:])


def _fitting(how: Float8Scaling, type_: ElementType, least: float, most: float) -> Interval:
    lo, hi = (np.array(type_.highest / max(peak, 2.0**-100) / 2**how.margin) for peak in (most, least))
    if how.power_of_two:
        return Interval.between(FLOAT32, *(np.asarray(np.ldexp(0.5, np.frexp(end)[1])) for end in (lo, hi)))
    return Interval.between(FLOAT32, *budgets.within(FLOAT32, lo, hi, arithmetic.DIVISION_ROUNDINGS))
