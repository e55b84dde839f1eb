"""Hypothesis strategies for vendors' own tests."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from hypothesis.strategies import SearchStrategy
from numpy.typing import DTypeLike
from onnx import ModelProto

from graphcert.generate.networks import PRECISIONS
from graphcert.generate.programs import training_case
from graphcert.generate.search import as_strategy
from graphcert.interface.arrays import Array, dtype_named
from graphcert.interface.cases import GraphCase, TrainingCase
from graphcert.interface.errors import unknown
from graphcert.interface.optimizer import ALGORITHMS
from graphcert.ops.graph import Graph
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT16, INT8, ElementType, type_of
from graphcert.tensors.values import awkward, ordinary, vector_shape

__all__ = ["cases_for", "tensors", "training_cases"]


def tensors(dtype: DTypeLike, shape: Sequence[int] | None = None, *, special: bool = False) -> SearchStrategy[Array]:
    """Moderate values, half the time ones on which arithmetic is exact; `special` adds edges, ties, infinities and NaN.

    Without a shape, lengths lie on both sides of common vector widths.
    """
    type_ = type_of(np.zeros((), dtype_named(dtype) if isinstance(dtype, str) else dtype))
    return as_strategy(lambda draw: _tensor(draw, type_, vector_shape(draw) if shape is None else shape, special))


def cases_for(model: ModelProto, *, special: bool = False) -> SearchStrategy[GraphCase]:
    """The model with inputs like those of `tensors`. Symbolic dimensions are drawn too."""
    inputs = Graph.from_model(model).inputs

    def case(draw: Draw) -> GraphCase:
        symbols = dict.fromkeys(
            size for _, shape in inputs.values() for size in shape or () if not isinstance(size, int)
        )
        sizes = {symbol: draw.integer(1, 9) for symbol in symbols}
        arrays = {
            name: _tensor(
                draw, type_, [size if isinstance(size, int) else sizes[size] for size in shape or ()], special
            )
            for name, (type_, shape) in inputs.items()
        }
        return GraphCase(model, arrays)

    return as_strategy(case)


def training_cases(*, precision: str | None = None, optimizer: str | None = None) -> SearchStrategy[TrainingCase]:
    """Small networks through runs, checkpoints, reloads and updates. By default, any precision and optimizer."""
    for what, given, known in (("precision", precision, PRECISIONS), ("optimizer", optimizer, ALGORITHMS)):
        if given is not None and given not in known:
            raise ValueError(unknown(what, given, known))
    return as_strategy(partial(training_case, precision=precision, algorithm=optimizer))


def _tensor(draw: Draw, type_: ElementType, shape: Sequence[int], special: bool) -> Array:
    rng = draw.rng()
    if special and draw.boolean(0.75):
        return rng.choice(awkward(rng, type_, [FLOAT16, INT8]), math.prod(shape)).reshape(shape)
    return ordinary(rng, type_, shape, exact=not draw.boolean())
