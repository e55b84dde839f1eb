"""Parts of the constraints that several records share."""

from collections.abc import Sequence


def are_axes(axes: Sequence[int], rank: int) -> bool:
    return all(-rank <= axis < rank for axis in axes) and len({axis % rank for axis in axes}) == len(axes)
