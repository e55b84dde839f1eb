"""Versions of `any` and `all` that are four times as fast. On small tensors, NumPy's cost more than the arithmetic."""

import inspect
from collections.abc import Callable

import numpy as np

from graphcert.interface.arrays import Array

# Without the dispatch to other kinds of array, which takes longer than the counting.
count: Callable[[Array | np.bool_], int] = inspect.unwrap(np.count_nonzero)


def some(mask: Array | np.bool_) -> bool:
    return bool(count(mask))


def every(mask: Array | np.bool_) -> bool:
    return bool(count(mask) == mask.size)
