"""The failure for elements that are outside their bounds."""

from collections.abc import Sequence
from typing import Unpack

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.failure import Cause, Failure, Place, WrongElement
from graphcert.ops.blocks import Index
from graphcert.tensors.interval import Interval
from graphcert.tensors.masks import some
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import FLOAT64

_LISTED_ELEMENTS = 8
_SEVERITIES = ("slight", "gross", "not finite")


def wrong_values(name: str, actual: Array, bounds: Interval, is_wrong: Array, **where: Unpack[Place]) -> Failure:
    inner = bounds.representable()
    options = [option.representable() for option in bounds.options] or [inner]
    places = (np.unravel_index(at, actual.shape) for at in np.flatnonzero(is_wrong)[:_LISTED_ELEMENTS])
    elements = [_element(tuple(map(int, index)), actual, inner, options) for index in places]
    ends = (as_float64(each[is_wrong]) for each in (actual, inner.lo, inner.hi))
    return _failure(name, elements, np.asarray(is_wrong), _severities(bounds.type.is_float, *ends), **where)


def joined(shape: tuple[int, ...], parts: Sequence[tuple[Index, Failure]]) -> Failure:
    """One failure for a tensor, from those for blocks of it, each with its index."""
    is_wrong, elements = np.zeros(shape, bool), list[WrongElement]()
    for index, failure in parts:
        is_wrong[index] = failure.wrong_places
        starts = [*(each.start or 0 for each in index[:-1]), *[0] * len(shape)]
        for element in failure.details["elements"]:
            elements.append(
                element | {"index": [at + start for at, start in zip(element["index"], starts, strict=False)]}
            )
    severities = [each for each in _SEVERITIES if any(each in failure.details["severities"] for _, failure in parts)]
    first = sorted(elements, key=lambda element: element["index"])[:_LISTED_ELEMENTS]
    return _failure(parts[0][1].details["tensor"], first, is_wrong, severities)


def _failure(
    name: str, elements: list[WrongElement], is_wrong: Array, severities: list[str], **where: Unpack[Place]
) -> Failure:
    first, count, size = elements[0], int(np.count_nonzero(is_wrong)), is_wrong.size
    summary = f"{name}{first['index'] or ''} is {first['actual']}, but must be {first['expected']}"
    if count > 1:
        summary += f" ({count} of {size} elements are wrong)"
    failure = Failure(
        Cause.WRONG_VALUE,
        summary,
        tensor=name,
        wrong=count,
        size=size,
        elements=elements,
        severities=severities,
        **where,
    )
    failure.wrong_places = is_wrong
    return failure


@np.errstate(all="ignore")
def _severities(is_float: bool, actual: Array, lo: Array, hi: Array) -> list[str]:
    """How badly these wrong elements miss their bounds."""
    nearest = np.clip(actual, lo, hi)
    miss = np.abs(actual - nearest)
    is_slight, is_finite = miss <= np.maximum(np.abs(nearest) / 64, not is_float), np.isfinite(miss)
    found = is_finite & is_slight, is_finite & ~is_slight, ~is_finite
    return [severity for severity, where in zip(_SEVERITIES, found, strict=True) if some(where)]


def _element(index: tuple[int, ...], actual: Array, bounds: Interval, options: Sequence[Interval]) -> WrongElement:
    def text(values: Array) -> str:
        value = values[index]
        if not bounds.type.is_float:
            return str(value)
        # The shortest decimal that tells this value from its neighbours; 16-bit values are shown in float32.
        return str(np.float64(value) if bounds.type is FLOAT64 else np.float32(value))

    lo, hi = text(bounds.lo), text(bounds.hi)
    ends = dict.fromkeys((text(option.lo), text(option.hi)) for option in options)
    expected = " or ".join(
        low if low == high else f"from {low} to {high}" for low, high in list(ends)[:_LISTED_ELEMENTS]
    )
    if any(option.lo[index] <= actual[index].astype(option.lo.dtype) <= option.hi[index] for option in options):
        expected = f"one of the values {expected} that the operator can give"
    if bounds.nan[index] and not bounds.only_nan[index]:
        expected += ", or nan"
    return {"index": list(index), "actual": text(actual), "lo": lo, "hi": hi, "expected": expected}
