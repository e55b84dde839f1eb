"""Multinomial. Its bounds hold every possible draw, like those of the other random operators."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.ops.families.random import generator_of
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator, no_gradient
from graphcert.ops.subject import Subject
from graphcert.tensors.domains import MODERATE
from graphcert.tensors.interval import Interval
from graphcert.tensors.types import INT32, INT64, ElementType, type_coded


def class_chances(scores: Array) -> Array:
    """Return the probability of each class. Multinomial's operand holds the logarithms of their weights."""
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return np.asarray(weights / weights.sum(1, keepdims=True))


def _classes(node: Node, generator: Generator, scores: Array) -> Array:
    uniform = generator_of(node, generator).random((len(scores), node.get("sample_size", 1), 1))
    return np.asarray((uniform >= class_chances(scores).cumsum(1)[:, None, :-1]).sum(2))


def _class_type(node: Node, types: Sequence[Any] = ()) -> Sequence[ElementType]:
    return [type_coded(node.get("dtype", INT32.code))]


def _class_bound(node: Node, numerics: Numerics, scores: Interval) -> Interval:
    """Bound each sample by the first and the last class that has any chance."""
    is_possible, shape = scores.hi > -np.inf, (scores.shape[0], node.get("sample_size", 1))
    is_open = (scores.undefined | scores.nan | (scores.hi == np.inf)).any(1) | (scores.lo == -np.inf).all(1)
    first, last = is_possible.argmax(1), scores.shape[1] - 1 - is_possible[:, ::-1].argmax(1)
    lo, hi, undefined = (np.broadcast_to(each[:, None], shape) for each in (first, last, is_open))
    return Interval.between(_class_type(node)[0], lo, hi, False, undefined)


OPERATORS = [
    Operator(
        "Multinomial",
        _classes,
        bound=_class_bound,
        gradient=no_gradient,
        draw=lambda site: site.node(
            site.x, dtype=site.option("dtype", INT64.code), sample_size=site.option("sample_size", 3, 1)
        ),
        subject=Subject(range(2, 3), MODERATE, empty=False),
        rounds=True,
        random=True,
        result_types=_class_type,
        constraint=lambda node, scores: scores.ndim == 2 and scores.shape[1] > 0,
    )
]
