"""Parts of the constraints that several records share. An absent operand meets each of them."""

from collections.abc import Sequence

import numpy as np

from graphcert.interface.arrays import Array


def are_axes(axes: Sequence[int] | Array | None, rank: int) -> bool:
    """Tell whether `axes` is a list of axes of a tensor of this rank, with none of them twice."""
    if axes is None:
        return True
    if np.ndim(axes) != 1:
        return False
    return all(-rank <= axis < rank for axis in axes) and len({axis % rank for axis in axes}) == len(axes)


def are_indices(indices: Array, size: Array | int) -> bool:
    return not ((indices < -size) | (indices >= size)).any()


def are_distinct(places: Array, size: int) -> bool:
    """Tell whether these flat positions, in a tensor of `size` elements, all differ."""
    is_taken = np.zeros(size, bool)
    is_taken[places] = True
    return bool(np.count_nonzero(is_taken) == places.size)


def are_lengths(shape: Array, least: int = 0) -> bool:
    return shape.ndim == 1 and shape.min(initial=least) >= least


def are_single(*arrays: Array | None) -> bool:
    return all(array is None or array.size == 1 for array in arrays)


def have_shape(shape: Sequence[int], *arrays: Array | None) -> bool:
    return all(array is None or array.shape == tuple(shape) for array in arrays)


def broadcast(*shapes: Sequence[int]) -> tuple[int, ...] | None:
    """Return the shape to which these shapes broadcast, or None if there is none."""
    try:
        return np.broadcast_shapes(*map(tuple, shapes))
    except ValueError:
        return None


def broadcast_to(shape: Sequence[int], *arrays: Array | None) -> bool:
    return all(array is None or broadcast(shape, array.shape) == tuple(shape) for array in arrays)
