"""`any` and `all` at a quarter of their cost, which on small tensors is more than that of the arithmetic."""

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
