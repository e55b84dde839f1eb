"""Losses for classification."""

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops.alignment import Alignment
from graphcert.ops.builder import Tensor
from graphcert.ops.composite import composite
from graphcert.ops.constraints import are_indices, have_shape
from graphcert.ops.graph import Node
from graphcert.ops.site import Site
from graphcert.ops.subject import at_least
from graphcert.tensors.domains import FINITE, POSITIVE
from graphcert.tensors.types import INT64


def _likelihood(node: Node, scores: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
    labels = labels.cast(INT64)
    counted = labels.op("Equal", node.get("ignore_index", INT64.lowest)).op("Not")
    labels = labels.where(counted)
    column = labels.reshape((labels.shape[0], 1, *labels.shape[1:]))
    losses = -scores.op("GatherElements", column, axis=1).reshape(labels.shape)
    shares = (scores.like(1) if weights is None else weights.op("Gather", labels)).where(counted)
    losses = (losses if weights is None else losses * shares).where(counted)
    reduction = node.get("reduction", "mean")
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.sum() / shares.sum()


def _cross_entropy(node: Node, scores: Tensor, labels: Tensor, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
    # Along the last axis, where every opset means the same by it.
    order = (0, *range(2, len(scores.shape)), 1)
    logarithms = scores.transpose(*order).op("LogSoftmax", axis=-1).transpose(*np.argsort(order).tolist())
    return _likelihood(node, logarithms, labels, weights), logarithms


def _draw(site: Site) -> list[Tensor]:
    (batch, classes, *others), draw = site.x.shape, site.draw
    labels = site.rng().integers(0, classes, (batch, *others))
    ignored = site.option("ignore_index", -1, 0, -100, classes)
    if ignored is not None:
        labels = np.where(site.rng().random(labels.shape) < 0.3, ignored, labels)
    reduction = site.option("reduction", "none", "sum", "mean")
    return site.node(
        site.x,
        site.given(labels.astype(draw.choice(site.types(1)).dtype)),
        site.optional([classes], POSITIVE),
        outputs=draw.integer(1, 2) if site.has("scores") else 1,
        ignore_index=ignored,
        reduction="sum" if (labels == ignored).all() else reduction,  # a mean of nothing is undefined
    )


def _alignment(node: Node, rank: int, *operands: Array | None) -> Alignment:
    return [[0], [0]] if node.get("reduction") == "none" else []


def _labels_fit(node: Node, scores: Array, labels: Array, weights: Array | None = None) -> bool:
    batch, classes, *others = scores.shape
    counted = labels[labels.astype(np.int64) != node.get("ignore_index", INT64.lowest)]
    return have_shape((batch, *others), labels) and have_shape([classes], weights) and are_indices(counted, classes)


OPERATORS = [
    composite(
        name,
        expand,
        aligned=_alignment,
        draw=_draw,
        subject=at_least(2, FINITE, empty=False),
        constraint=_labels_fit,
        choices={"reduction": ("none", "sum", "mean")},
    )
    for name, expand in (("NegativeLogLikelihoodLoss", _likelihood), ("SoftmaxCrossEntropyLoss", _cross_entropy))
]
