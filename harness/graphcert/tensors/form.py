"""Checks that the tensors that came back have the right names, types and shapes."""

import math
from collections.abc import Callable, Iterable
from typing import Any, Unpack

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.containers import nesting_of
from graphcert.interface.failure import Cause, Failure, FailureLog, Place


def require_names(returned: Arrays, expected: Iterable[str], **where: Unpack[Place]) -> None:
    for name in expected:
        if name not in returned:
            present = ", ".join(returned) or "nothing"
            summary = f"{name} is missing; what came back is {present}"
            raise Failure(Cause.WRONG_SHAPE, summary, tensor=name, errors={"": 1.0}, **where)


def require_form(name: str, actual: Array, dtype: np.dtype[Any], shape: Any, **where: Unpack[Place]) -> None:
    if actual.dtype != dtype:
        raise Failure(Cause.WRONG_TYPE, f"{name} is {actual.dtype}, not {dtype}", tensor=name, **where)
    if actual.shape != shape:
        summary = f"{name} has shape {list(actual.shape)}, not {list(shape)}"
        if nesting_of(actual):
            summary = f"{name} holds {len(actual)} values, not {shape[0]}"
        errors = {"": float(actual.size != math.prod(shape))}
        raise Failure(Cause.WRONG_SHAPE, summary, tensor=name, errors=errors, **where)


def require_form_and_values(
    name: str, actual: Array, dtype: np.dtype[Any], shape: Any, judge: Callable[[Array], object], **where: Unpack[Place]
) -> None:
    """Require a type and a shape. If one is wrong, judge the converted values too, or its waiver would excuse any."""
    with FailureLog() as log:
        with log.going_on():
            require_form(name, actual, dtype, shape, **where)
        is_convertible = actual.dtype != dtype or actual.size == math.prod(shape)
        if log.first and is_convertible and not {actual.dtype.kind, dtype.kind} & set("OSUc"):
            with np.errstate(all="ignore"):
                castable = actual if np.can_cast(actual.dtype, dtype, "unsafe") else actual.astype(float)
                converted = castable.astype(dtype)
            judge(converted.reshape(shape) if actual.size == math.prod(shape) else converted)
