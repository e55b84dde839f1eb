"""Whether the tensors that came back have the right names, types and shapes."""

from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.containers import nesting_of
from graphcert.interface.failure import Cause, Failure, Place


def require_names(returned: Arrays, expected: Iterable[str], **where: Unpack[Place]) -> None:
    for name in expected:
        if name not in returned:
            present = ", ".join(returned) or "nothing"
            raise Failure(Cause.WRONG_SHAPE, f"{name} is missing; what came back is {present}", tensor=name, **where)


def require_form(name: str, actual: Array, dtype: np.dtype[Any], shape: Any, **where: Unpack[Place]) -> None:
    if actual.dtype != dtype:
        raise Failure(Cause.WRONG_TYPE, f"{name} is {actual.dtype}, not {dtype}", tensor=name, **where)
    if actual.shape != shape:
        summary = f"{name} has shape {list(actual.shape)}, not {list(shape)}"
        if nesting_of(actual):
            summary = f"{name} holds {len(actual)} values, not {shape[0]}"
        raise Failure(Cause.WRONG_SHAPE, summary, tensor=name, **where)
