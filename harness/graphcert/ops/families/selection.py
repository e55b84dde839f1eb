"""Operators whose results are chosen by the values of their operands, so that no rounding may change the choice."""

from collections import Counter
from collections.abc import Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics
from graphcert.ops.builder import Tensor
from graphcert.ops.composite import composite
from graphcert.ops.constraints import are_axes, are_single
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject, at_least
from graphcert.ops.traits import Trait
from graphcert.tensors.domains import FINITE, Domain
from graphcert.tensors.interval import Interval
from graphcert.tensors.radii import middle_and_radius
from graphcert.tensors.rounding import as_float64, lowest_bit
from graphcert.tensors.types import FLOAT32, type_of

_OVERLAP_ROUNDINGS = 8


def _unique(node: Node, x: Array) -> tuple[Array, ...]:
    axis = node.get("axis")
    rows = x.reshape(-1) if axis is None else np.moveaxis(x, axis, 0)
    numbers = as_float64(rows) if type_of(x).is_float else rows
    if (numbers != numbers).any():
        raise CannotJudge("ONNX does not say whether one NaN equals another")
    ranks = np.unique(numbers, return_inverse=True)[1].reshape(len(rows), -1)
    _, first, inverse, counts = np.unique(ranks, True, True, True, axis=0)
    order = np.arange(len(first)) if node.get("sorted", 1) else np.argsort(first)
    return x.take(first[order], axis), first[order], np.argsort(order)[inverse.reshape(-1)], counts[order]


def _draw_unique(site: Site) -> list[Tensor]:
    axis, x, own = site.option("axis", site.axis()), site.x, site.certain_values()
    if (is_subnormal := (np.abs(as_float64(own)) < x.type.smallest_normal) & (own != 0)).any():
        x = site.given(own := np.where(is_subnormal, np.zeros_like(own), own))  # a backend may flush them
    if not site.draw.boolean(0.3):  # most values would have no repeats
        length = x.example.size if axis is None else x.shape[axis]
        x = site.given(own.take(site.rng().integers(0, length // 2 + 1, length), axis).reshape(x.shape))
    return site.node(x, outputs=site.draw.choice((4, 4, 1, 2, 3)), axis=axis, sorted=site.option("sorted", 0, 1))


class _Boxes(NamedTuple):
    """The boxes of one image, each as [low or high, axis]. With a `slack` for each, a near miss cannot be judged."""

    corners: Array
    slack: Array | None

    def suppressed(self, others: Array, kept: int, threshold: float) -> Array:
        """Mark which of the other boxes overlap the kept one by more than the threshold."""
        corners, box = self.corners[others], self.corners[kept]
        sides = np.minimum(corners[:, 1], box[1]) - np.maximum(corners[:, 0], box[0])
        common, own = np.maximum(sides, 0).prod(1), corners[:, 1] - corners[:, 0]
        excess = common - threshold * (own.prod(1) + (box[1] - box[0]).prod() - common)
        if self.slack is not None:
            slack = np.maximum(self.slack[others], self.slack[kept])
            reach = np.maximum(np.abs(corners).max((1, 2)), np.abs(box).max())
            quantum = np.minimum(lowest_bit(corners).min((1, 2)), lowest_bit(box).min())
            is_exact = (excess <= 0) & (reach <= 2**9 * quantum) & (slack == 0)
            step = _OVERLAP_ROUNDINGS * FLOAT32.epsilon * reach + 6 * slack
            error = step * (own.sum(1) + (box[1] - box[0]).sum()) + 16 * slack**2
            if ((np.abs(excess) <= error) & (sides.min(1) > -2 * slack) & ~is_exact).any():
                raise CannotJudge("whether two boxes overlap too much depends on rounding")
        return np.asarray((excess > 0) & (common > 0))


def _kept(boxes: _Boxes, at: Array, scores: Array, slack: Array, limits: Sequence[float]) -> list[int]:
    (most, overlap, least), kept, order = limits, list[int](), at[np.argsort(-scores[at], kind="stable")]
    while order.size and len(kept) < most:
        best, others = order[0], order[1:]
        leads = np.append(scores[best] - scores[others], scores[best] - least)
        doubts = np.append(slack[others], 0) + slack[best]
        if ((leads <= doubts) & (doubts > 0)).any():
            raise CannotJudge("which box comes next depends on rounding")
        kept.append(best)
        order = others[~boxes.suppressed(others, best, overlap)]
    return kept


def _suppression(
    node: Node, boxes: Array, scores: Array, *settings: Array | None, slacks: Sequence[Array] = ()
) -> Array:
    """Compute NonMaxSuppression.

    Given `slacks`, how far the boxes and the scores may be off, raise `CannotJudge` if another answer is legal too.
    """
    given = zip((*settings, None, None, None), (0, 0.0, -np.inf), strict=False)
    limits = [default if each is None else each.item() for each, default in given]
    pairs, is_centred = as_float64(boxes).reshape(*boxes.shape[:2], 2, 2), node.get("center_point_box", 0)
    if is_centred:
        pairs = pairs[:, :, :1] + pairs[:, :, 1:] * np.array([[-0.5], [0.5]])
    corners, rows = np.sort(pairs, 2), []
    for image, class_ in product(*map(range, scores.shape[:2])):
        own = as_float64(scores[image, class_])
        in_image = _Boxes(corners[image], slacks[0][image].max(1) * (1 + is_centred / 2) if slacks else None)
        slack = slacks[1][image, class_] if slacks else np.zeros(len(own))
        candidates = np.flatnonzero(own + slack >= limits[2])
        # ONNX orders no tie, and its text keeps a score at the threshold while its evaluator drops it.
        ways = [candidates, *([np.flatnonzero(own + slack > limits[2])[::-1]] if slacks else [])]
        kept, *others = (_kept(in_image, at, own, slack, limits) for at in ways)
        if others and others[0] != kept:
            raise CannotJudge("ONNX does not say which of two equal scores comes first")
        rows += [(image, class_, box) for box in kept]
    return np.array(rows, np.int64).reshape(-1, 3)


def _suppression_bound(node: Node, numerics: Numerics, *operands: Any) -> Interval:
    (boxes, scores), slacks, are_corrupted = zip(*map(middle_and_radius, operands[:2]), strict=True)
    if any(each.any() for each in are_corrupted):
        raise CannotJudge("ONNX does not say what becomes of a box or a score that is not finite")
    settings = (each and each.value() for each in operands[2:])
    return Interval.point(_suppression(node, boxes, scores, *settings, slacks=slacks))


def _draw_suppression(site: Site) -> list[Tensor]:
    """Draw a NonMaxSuppression with boxes on a coarse grid, where an overlap often equals the threshold."""
    draw, rng, batch, count = site.draw, site.rng(), site.x.shape[0] or 1, min(site.x.shape[1], 12) or 1
    centred, classes = site.option("center_point_box", 1, 0), draw.integer(1, 3)
    starts, sides = rng.integers(0, 3, (batch, count, 2)), rng.choice([1, 2, 2, 4], (batch, count, 2))
    pairs = np.stack([starts + sides / 2, sides] if centred else [starts, starts + sides], 2)
    if not centred and draw.boolean(0.3):  # any two opposite corners will do
        pairs = rng.permuted(pairs, axis=2)
    boxes = (pairs.reshape(batch, count, 4) * draw.choice((1, 0.125, 16))).astype(np.float32)
    scores = rng.permuted(
        np.tile(np.arange(1, count + 1) / count - draw.choice((0, 0, 0.5)), (batch, classes, 1)), axis=2
    )
    shape = draw.choice(((), (1,)))
    most = site.setting(np.full(shape, draw.choice((count, 2, count + 3, 1, count, 0))))
    overlap = site.setting(np.full(shape, draw.choice((0.5, 0.25, 0.3, 0.125, 0, 1)), np.float32))
    least = site.setting(np.full(shape, draw.choice((0.37, -0.13)), np.float32)) if draw.boolean() else None
    operands = site.given(boxes), site.given(scores.astype(np.float32)), most, None if draw.boolean(0.1) else overlap
    return site.node(*operands, least, center_point_box=centred)


def _boxes_fit(node: Node, boxes: Array, scores: Array, *settings: Array | None) -> bool:
    overlap = (*settings, None, None)[1]
    is_shaped = scores.ndim == 3 and boxes.shape == (len(scores), scores.shape[2], 4) and are_single(*settings)
    return is_shaped and (overlap is None or 0 <= overlap.item() <= 1)


def _gram_counts(node: Node, row: list[int]) -> Array:
    found: Counter[tuple[int, ...]] = Counter()
    for length in range(node.get("min_gram_length"), node.get("max_gram_length") + 1):
        for step in range(1, 2 + node.get("max_skip_count") * (length > 1)):
            found.update(tuple(row[at : at + length * step : step]) for at in range(len(row) - (length - 1) * step))
    pool, starts = node.get("pool_int64s"), node.get("ngram_counts")
    spans = enumerate(zip(starts, [*starts[1:], len(pool)], strict=True), 1)
    return np.array([found[tuple(pool[at : at + n])] for n, (start, end) in spans for at in range(start, end, n)])


def _term_frequencies(node: Node, x: Tensor) -> Tensor:
    places, mode = np.array(node.get("ngram_indexes")), node.get("mode")
    if "pool_int64s" not in node.attributes:
        raise CannotJudge("there is no rule for strings")
    if mode != "TF" and "weights" in node.attributes and (places != np.arange(len(places))).any():
        raise CannotJudge("ONNX's text weights by the place in the pool, and its evaluator by that in the result")
    rows = x.builder.assume(x).reshape(-1, x.shape[-1]).tolist()
    counts = np.zeros((len(rows), places.max() + 1), np.float32)
    counts[:, places] = [_gram_counts(node, row) for row in rows]
    y = x.builder.constant((np.minimum(counts, 1) if mode == "IDF" else counts).reshape(*x.shape[:-1], -1))
    return y * y.like(np.array(node.get("weights"))) if mode != "TF" and node.get("weights") else y


def _draw_term_frequencies(site: Site) -> list[Tensor]:
    draw, grams = site.draw, [site.draw.shuffled(product(range(3), repeat=n))[: 1 + 2 * n] for n in (1, 2, 3)]
    count, least = sum(map(len, grams)), draw.integer(1, 2)
    weights = site.option("weights", [draw.choice((0.5, 2.0, 3.0)) for _ in range(count)])
    return site.node(
        site.x,
        mode=draw.choice(("TF", "TFIDF", "IDF")),
        pool_int64s=[token for group in grams for gram in group for token in gram],
        ngram_counts=[0, len(grams[0]), len(grams[0]) + 2 * len(grams[1])],
        ngram_indexes=list(range(count)) if weights else draw.shuffled(range(count)),
        weights=weights,
        min_gram_length=least,
        max_gram_length=draw.integer(least, 3),
        max_skip_count=draw.integer(0, 2),
    )


OPERATORS = [
    Operator(
        "Unique",
        _unique,
        bound=lambda node, numerics, x: tuple(map(Interval.point, _unique(node, x.value()))),
        draw=_draw_unique,
        subject=at_least(1, Domain(-64, 64, nan=False), empty=False),
        constraint=lambda node, x: are_axes([node.get("axis", 0)], max(x.ndim, 1)),
    ),
    Operator(
        "NonMaxSuppression",
        _suppression,
        bound=_suppression_bound,
        draw=_draw_suppression,
        subject=Subject(range(3, 4), FINITE, shape=lambda draw: (draw.integer(1, 2), draw.choice((6, 3, 12)), 4)),
        constraint=_boxes_fit,
        choices={"center_point_box": (0, 1)},
        traits=Trait.OPTIONAL_LAST,
    ),
    composite(
        "TfIdfVectorizer",
        _term_frequencies,
        draw=_draw_term_frequencies,
        subject=Subject(
            range(1, 3), Domain(0, 3), empty=False, shape=lambda draw: draw.choice(((12,), (2, 9), (1, 5), (3, 2)))
        ),
        result_types=lambda node, types: [FLOAT32],
        choices={"mode": ("TF", "IDF", "TFIDF")},
    ),
]
