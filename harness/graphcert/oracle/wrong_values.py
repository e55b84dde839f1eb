"""The failure for elements that are outside their bounds."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.failure import SEVERITIES, Cause, Failure, Place, WrongElement
from graphcert.interface.thresholds import SLIGHT
from graphcert.ops.blocks import Index
from graphcert.oracle.error_size import are_about_as_large, counts_steps, element_errors
from graphcert.tensors.interval import Interval
from graphcert.tensors.masks import some
from graphcert.tensors.rounding import as_float64, last_bit
from graphcert.tensors.types import FLOAT64, ElementType

_LISTED_ELEMENTS = 8


def wrong_values(name: str, actual: Array, bounds: Interval, is_wrong: Array, **where: Unpack[Place]) -> Failure:
    inner, places = bounds.representable(), np.flatnonzero(is_wrong)
    options = [option.representable() for option in bounds.options] or [inner]
    values, lo, hi = (as_float64(each[is_wrong]) for each in (actual, inner.lo, inner.hi))
    nearest = np.where(inner.only_nan[is_wrong], np.nan, np.clip(values, lo, hi))
    for option in options if bounds.options else ():  # a value between two right ones misses the nearer
        other = np.clip(values, as_float64(option.lo[is_wrong]), as_float64(option.hi[is_wrong]))
        with np.errstate(all="ignore"):
            is_nearer = (nearest == values) | (np.abs(other - values) < np.abs(nearest - values))
        nearest = np.where(is_nearer, other, nearest)
    errors = element_errors(bounds.type, values, nearest)
    severities = _severities(bounds.type, values, np.clip(values, lo, hi))
    listed = dict.fromkeys([*range(min(len(places), _LISTED_ELEMENTS)), int(errors.argmax())])
    elements = [
        _element(tuple(map(int, np.unravel_index(places[at], actual.shape))), actual, inner, options, float(errors[at]))
        for at in listed
    ]
    largest = {severity: float(errors[mask].max()) for severity, mask in severities.items() if some(mask)}
    return _failure(name, elements, np.asarray(is_wrong), largest, counts_steps(bounds.type), **where)


def joined(shape: tuple[int, ...], parts: Sequence[tuple[Index, Failure]]) -> Failure:
    """Make one failure for a tensor from those for blocks of it, each with its index."""
    is_wrong, elements = np.zeros(shape, bool), list[WrongElement]()
    for index, failure in parts:
        is_wrong[index] = failure.wrong_places
        starts = [*(each.start or 0 for each in index[:-1]), *[0] * len(shape)]
        for element in failure.details["elements"]:
            elements.append(
                element | {"index": [at + start for at, start in zip(element["index"], starts, strict=False)]}
            )
    by_severity = {each: [part.errors[each] for _, part in parts if each in part.errors] for each in SEVERITIES}
    errors, details = {each: max(found) for each, found in by_severity.items() if found}, parts[0][1].details
    elements.sort(key=lambda element: element["index"])
    return _failure(details["tensor"], elements, is_wrong, errors, details["counts_steps"])


def _failure(
    name: str,
    elements: list[WrongElement],
    is_wrong: Array,
    errors: dict[str, float],
    in_steps: bool,
    **where: Unpack[Place],
) -> Failure:
    """Make the failure for wrong elements. The first one is shown first, unless another one is far worse."""
    first, worst = elements[0], max(elements, key=lambda element: element["error"])
    if not are_about_as_large(first["error"], worst["error"], in_steps):
        first, elements = worst, [worst, *(each for each in elements if each is not worst)]
    summary = f"{name}{first['index'] or ''} is {first['actual']}, but must be {first['expected']}"
    if (count := int(np.count_nonzero(is_wrong))) > 1:
        summary += f" ({count} of {is_wrong.size} elements are wrong)"
    failure = Failure(
        Cause.WRONG_VALUE,
        summary,
        tensor=name,
        wrong=count,
        size=is_wrong.size,
        elements=elements[:_LISTED_ELEMENTS],
        errors=errors,
        counts_steps=in_steps,
        **where,
    )
    failure.wrong_places = is_wrong
    return failure


@np.errstate(all="ignore")
def _severities(type_: ElementType, actual: Array, nearest: Array) -> dict[str, Array]:
    """Find the wrong elements that have each severity."""
    miss = np.abs(actual - nearest)
    is_slight, is_finite = miss <= np.maximum(np.abs(nearest) * SLIGHT, not type_.is_float), np.isfinite(miss)
    return dict(zip(SEVERITIES, (is_finite & is_slight, is_finite & ~is_slight, ~is_finite), strict=True))


def _element(
    index: tuple[int, ...], actual: Array, bounds: Interval, options: Sequence[Interval], error: float
) -> WrongElement:
    def text(values: Array) -> str:
        value = values[index]
        if not bounds.type.is_float:
            return str(value)
        # The shortest decimal that tells this value from its neighbours; 16-bit values are shown in float32.
        return str(np.float64(value) if bounds.type.stored is FLOAT64 else np.float32(value))

    lo, hi = text(bounds.lo), text(bounds.hi)
    ends = dict.fromkeys((text(option.lo), text(option.hi)) for option in options)
    expected = " or ".join(
        low if low == high else f"from {low} to {high}" for low, high in list(ends)[:_LISTED_ELEMENTS]
    )
    element = WrongElement(index=list(index), actual=text(actual), lo=lo, hi=hi, expected=expected, error=error)
    if any(option.lo[index] <= actual[index].astype(option.lo.dtype) <= option.hi[index] for option in options):
        element |= {"expected": f"one of the values {expected} that the operator can give", "is_choice": True}
    if bounds.nan[index] and not bounds.only_nan[index]:
        element |= {"expected": element["expected"] + ", or nan", "may_be_nan": True}
    if bounds.type is not bounds.type.stored:
        size = np.maximum(np.abs(bounds.lo[index]), np.abs(bounds.hi[index]))
        element |= {"slack": float(last_bit(size, bounds.type))} if np.isfinite(size) else {}
    return element
