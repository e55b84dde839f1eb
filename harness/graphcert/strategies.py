"""Hypothesis strategies for vendors' own tests."""

import math
from collections.abc import Iterable, Sequence, Set
from functools import partial
from typing import TypeGuard

import numpy as np
from hypothesis import reject
from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy
from numpy.typing import DTypeLike
from onnx import ModelProto
from onnx.defs import onnx_opset_version

from graphcert.generate.composed import Limits, Step, composed
from graphcert.generate.graph_generator import COMMON_OPERATORS
from graphcert.generate.networks import TYPES_BY_PRECISION
from graphcert.generate.programs import training_case
from graphcert.generate.search import as_strategy
from graphcert.interface.arrays import Array, dtype_named
from graphcert.interface.cases import GraphCase, TrainingCase
from graphcert.interface.containers import SEQUENCE
from graphcert.interface.errors import unknown
from graphcert.interface.optimizer import ALGORITHMS
from graphcert.ops.graph import DEFAULT_OPSET, Graph, TensorType
from graphcert.ops.operator import Operator
from graphcert.ops.registry import OPERATORS
from graphcert.ops.schema import OLDEST_OPSET
from graphcert.tensors.domains import Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT16, INT8, ElementType, type_nested, type_of
from graphcert.tensors.values import awkward, ordinary, vector_shape

__all__ = ["cases_for", "graphs", "tensors", "training_cases"]

_STYLES = (Style.EXACT, Style.ORDINARY, Style.SPECIAL)


def tensors(dtype: DTypeLike, shape: Sequence[int] | None = None, *, special: bool = False) -> SearchStrategy[Array]:
    """Draw moderate values; half the time, arithmetic on them is exact. `special` adds edges, ties, infinities and NaN.

    Without a shape, lengths lie on both sides of common vector widths.
    """
    type_ = _element_type(dtype)
    return as_strategy(lambda draw: _tensor(draw, type_, vector_shape(draw) if shape is None else shape, special))


def cases_for(model: ModelProto, *, special: bool = False) -> SearchStrategy[GraphCase]:
    """Draw cases for the model, with inputs like those of `tensors`. Symbolic dimensions are drawn too."""
    inputs = Graph.from_model(model).inputs
    sizes = dict.fromkeys(size for _, shape in inputs.values() for size in shape or ())

    def case(draw: Draw) -> GraphCase:
        lengths = {size: size if _is_fixed(size) else draw.integer(1, 9) for size in sizes}
        arrays = {
            name: _value(draw, type_, [lengths[size] for size in shape or ()], special)
            for name, (type_, shape) in inputs.items()
        }
        return GraphCase(model, arrays)

    return as_strategy(case)


def graphs(
    *,
    operators: Iterable[str] | None = None,
    dtypes: Iterable[DTypeLike] = ("float32",),
    min_nodes: int = 1,
    max_nodes: int = 8,
    max_elements: int = 4096,
    opset: int = DEFAULT_OPSET,
) -> SearchStrategy[GraphCase]:
    """Draw valid graphs with inputs, whose results are defined and tightly bounded. They shrink to few, plain nodes.

    By default they have the operators that exporters write most. `dtypes` are those of the data: indices, shapes and
    conditions keep their own. No tensor has more than `max_elements`.
    """
    if not (1 <= min_nodes <= max_nodes and max_elements >= 1):
        raise ValueError("graphs need 1 <= min_nodes <= max_nodes, and max_elements of 1 or more")
    if not OLDEST_OPSET <= opset <= onnx_opset_version():
        raise ValueError(f"the opset must be from {OLDEST_OPSET} to {onnx_opset_version()}, not {opset}")
    types = tuple(map(_element_type, [dtypes] if isinstance(dtypes, str | type | np.dtype) else dtypes))
    limits = Limits(types, opset, max_elements)
    steps = st.builds(Step, st.sampled_from(_chosen(operators, limits)), st.integers(0, 3), st.integers(0, 2**32))
    shapes = st.lists(st.integers(1, 9), min_size=1, max_size=4).filter(lambda shape: math.prod(shape) <= max_elements)

    @st.composite
    def graph_cases(draw: st.DrawFn) -> GraphCase:
        first = TensorType(draw(st.sampled_from(types)), tuple(draw(shapes)))
        style = draw(st.sampled_from(_STYLES))
        graph = composed(draw(st.lists(steps, min_size=min_nodes, max_size=max_nodes)), first, style, limits)
        if graph is None or len(graph.graph.nodes) < min_nodes:
            reject()
        return GraphCase(graph.case.model, graph.case.inputs)

    return graph_cases()


def training_cases(*, precision: str | None = None, optimizer: str | None = None) -> SearchStrategy[TrainingCase]:
    """Draw small networks, with histories of runs, checkpoints, reloads and updates.

    `precision` is `float32`, `float16`, `master`, `bfloat16` or `bfloat16-master`, and `optimizer` an algorithm.
    If one is not given, it is drawn too.
    """
    for what, given, known in (("precision", precision, TYPES_BY_PRECISION), ("optimizer", optimizer, ALGORITHMS)):
        if given is not None and given not in known:
            raise ValueError(unknown(what, given, known))
    return as_strategy(partial(training_case, precision=precision, algorithm=optimizer))


def _element_type(dtype: DTypeLike) -> ElementType:
    return type_of(np.zeros((), dtype_named(dtype) if isinstance(dtype, str) else dtype))


def _chosen(names: Iterable[str] | None, limits: Limits) -> list[Operator]:
    def fits(name: str) -> bool:
        return bool(OPERATORS[name].types(limits.opset, limits.types))

    if isinstance(names, str | Set):  # a set's order would differ from one process to the next
        names = [names] if isinstance(names, str) else sorted(names)
    listed = list(filter(fits, COMMON_OPERATORS) if names is None else names)
    for name in listed:
        if name not in OPERATORS:
            raise ValueError(unknown("operator", name, OPERATORS, "docs/reference/operators.md lists them"))
        if not fits(name):
            raise ValueError(f"in opset {limits.opset}, {name} takes none of the types {list(limits.types)}")
    if not listed:
        raise ValueError("graphs need at least one operator and one type")
    return [OPERATORS[name] for name in listed]


def _is_fixed(size: int | str | None) -> TypeGuard[int]:
    """Tell whether a declared length is a number. Some exporters write -1 for one that is open."""
    return isinstance(size, int) and size >= 0


def _value(draw: Draw, type_: ElementType, shape: Sequence[int], special: bool) -> Array:
    """Draw a tensor, or a sequence or a filled optional of tensors with this shape."""
    if not (nesting := type_.nesting):
        return _tensor(draw, type_, shape, special)
    count = draw.integer(1, 3) if nesting.kinds[0] == SEQUENCE else 1
    return nesting.holding(_value(draw, type_nested(nesting.inner), shape, special) for _ in range(count))


def _tensor(draw: Draw, type_: ElementType, shape: Sequence[int], special: bool) -> Array:
    rng = draw.rng()
    if special and draw.boolean(0.75):
        return rng.choice(awkward(rng, type_, [FLOAT16, INT8]), math.prod(shape)).reshape(shape)
    return ordinary(rng, type_, shape, exact=not draw.boolean())
