"""Where Resize samples each axis, and with which weights."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.ops.graph import Node
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import FLOAT32

_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_COORDINATE_ROUNDINGS = 4  # the scale, its reciprocal, a product and a sum, all in float32
CUBIC_COEFFICIENT = -0.75


def cubic_weights(d: Array, a: float = CUBIC_COEFFICIENT) -> Array:
    """Return the weights of cubic interpolation for taps at the distances `d`."""
    return np.where(d < 1, ((a + 2) * d - (a + 3)) * d * d + 1, a * (((d - 5) * d + 8) * d - 4) * (d < 2))


@dataclass(frozen=True)
class Sampling:
    """The sampling of one axis, whose results lie `at` these coordinates of the operand, give or take `slack`."""

    axis: int
    size: int
    scale: float
    at: Array
    slack: Array

    def nearest(self, node: Node, side: int = 0) -> Array:
        rounded = _NEAREST[node.get("nearest_mode", "round_prefer_floor")](self.at + side * self.slack)
        return np.clip(rounded, 0, self.size - 1).astype(np.int64)

    def outside(self, side: int = 0) -> Array:
        return np.asarray((self.at < -side * self.slack) | (self.at > self.size - 1 + side * self.slack))

    def taps(self, node: Node) -> "Taps":
        is_cubic = node.get("mode") == "cubic"
        stretch = max(1 / self.scale, 1) if node.get("antialias") else 1
        reach = math.ceil((1 + is_cubic) * stretch) + 1
        taps = np.floor(self.at)[:, None] + np.arange(-reach, reach + 1)
        d = np.abs(taps - self.at[:, None]) / stretch
        weights = np.maximum(1 - d, 0)
        if is_cubic:
            weights = cubic_weights(d, node.get("cubic_coeff_a", CUBIC_COEFFICIENT))
        if node.get("exclude_outside"):
            weights = weights * ((taps >= 0) & (taps < self.size))
        sums = weights.sum(1, keepdims=True)
        places = np.clip(taps, 0, self.size - 1).astype(np.int64)
        return Taps(self.axis, places, weights / np.where(sums, sums, 1), d <= 1 + is_cubic + self.slack[:, None])


class Taps(NamedTuple):
    """For each result along an axis: the places that it reads, their weights, and which may be read at all."""

    axis: int
    places: Array
    weights: Array
    touched: Array


def crops(node: Node) -> bool:
    return bool(node.get("coordinate_transformation_mode") == "tf_crop_and_resize")


def _coordinates(node: Node, size: int, count: int, scale: float, width: float, region: Sequence[float]) -> Array:
    x, mode = np.arange(count, dtype=np.float64), node.get("coordinate_transformation_mode", "half_pixel")
    if mode in ("align_corners", "tf_crop_and_resize"):
        start, end = region
        if count == 1:
            return x + (start + end) / 2 * (size - 1) * crops(node)
        return np.asarray(start * (size - 1) + x * (end - start) * (size - 1) / (width - 1))
    if mode == "asymmetric" or (mode == "pytorch_half_pixel" and count == 1):
        return x / scale
    offsets = {"half_pixel_symmetric": size / 2 * (1 - count / (size * scale)) - 0.5, "tf_half_pixel_for_nn": 0}
    return np.asarray((x + 0.5) / scale + offsets.get(mode, -0.5))


def _scales_and_counts(
    node: Node, old: Sequence[int], scales: Array | None, sizes: Array | None
) -> tuple[list[float], list[int]]:
    if sizes is None:
        assert scales is not None
        counts = [math.floor(size * scale) for size, scale in zip(old, scales.tolist(), strict=True)]
        if counts != np.floor(np.array(old, np.float32) * scales.astype(np.float32)).tolist():
            raise CannotJudge("the shape that Resize gives depends on rounding")
        return scales.tolist(), counts
    ratios = [count / size for count, size in zip(sizes.tolist(), old, strict=True)]
    policy = node.get("keep_aspect_ratio_policy", "stretch")
    if policy == "stretch":
        return ratios, sizes.tolist()
    scale = min(ratios) if policy == "not_larger" else max(ratios)
    return [scale] * len(old), [math.floor(scale * size + 0.5) for size in old]


def samplings(
    node: Node,
    shape: tuple[int, ...],
    roi: Array | None,
    scales: Array | None,
    sizes: Array | None,
    whole: bool = True,
    by_lengths: bool = False,
    keeps_ties: bool = False,
) -> list[Sampling]:
    """Return the sampling of each axis that a Resize changes.

    ONNX's text goes by the length of the result, and its tests by that length before it is rounded down. With `whole`,
    corners align with the former, and an axis that keeps its length is left alone. With `by_lengths`, the scale is
    the ratio of the two lengths, as the text defines it, and not the one that was given. With `keeps_ties`, a
    coordinate that the given sizes put exactly on a tie gets no slack, as in integer arithmetic.
    """
    if 0 in shape:
        raise CannotJudge("there is no rule for Resize of an empty tensor")
    if crops(node) and (sizes is None or roi is None):
        raise CannotJudge("ONNX's text and its shape inference disagree on a Resize that crops and has no sizes")
    axes = [axis % len(shape) for axis in node.get("axes", range(len(shape)))]
    old, result = [shape[axis] for axis in axes], []
    regions = as_float64(roi).reshape(2, -1).T.tolist() if crops(node) and roi is not None else [[0, 1]] * len(axes)
    for axis, size, scale, count, region in zip(
        axes, old, *_scales_and_counts(node, old, scales, sizes), regions, strict=True
    ):
        scale = count / size if by_lengths and count else scale
        at = _coordinates(node, size, count, scale, count if whole else size * scale, region)
        if np.array_equal(at, np.arange(size)) or (whole and count == size and not crops(node)):
            continue
        # Halving and doubling need no rounding, so there a tie between two neighbours is judged.
        is_exact = count > 1 and math.frexp(at[1] - at[0])[0] == 0.5 and not (at * 2**8 % 1).any() and not crops(node)
        slack = (
            (np.abs(at) + 1 + size * (crops(node) or count != size * scale)) * _COORDINATE_ROUNDINGS * FLOAT32.epsilon
        )
        if keeps_ties and sizes is not None and scale == count / size and not crops(node):
            is_tie = np.abs(2 * at - np.rint(2 * at)) < 0.25 / count
            at, slack = np.where(is_tie, np.rint(2 * at) / 2, at), np.where(is_tie, 0.0, slack)
        at_origin = crops(node) and region[0] == 0  # where a product with zero needs no rounding either
        result.append(Sampling(axis, size, scale, at, np.where(is_exact | (at_origin & (at == 0)), 0.0, slack)))
    return result
