"""`any` and `all` at a quarter of their cost, which on small tensors is more than that of the arithmetic."""

import numpy as np

from graphcert.interface.arrays import Array


def some(mask: Array | np.bool_) -> bool:
    return bool(np.count_nonzero(mask))


def every(mask: Array | np.bool_) -> bool:
    return bool(np.count_nonzero(mask) == mask.size)
