"""Inputs for a user's model: read from the files that they name, and generated for the rest."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from onnx import ModelProto, TensorShapeProto

from graphcert.interface.arrays import Array, Arrays, fed_inputs
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import SEQUENCE, nesting_of
from graphcert.interface.errors import CannotJudge, SetupError, unknown
from graphcert.interface.room import require_room
from graphcert.models.cutting import with_late_weights
from graphcert.models.input_files import read_input_files
from graphcert.models.limits import MOST_JUDGED
from graphcert.models.mending import declare_inputs, declare_outputs
from graphcert.models.testdata import DataSet, read_mended_model, require_fitting_inputs, require_valid_file
from graphcert.models.values import plain_results
from graphcert.ops.functions import inlined
from graphcert.ops.graph import Graph, TensorType
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.tensors.rounding import store
from graphcert.tensors.types import BOOL, type_nested

_LEADING_LENGTH, _OTHER_LENGTH = 2, 32
_Floats = Callable[[Generator, tuple[int, ...]], Array]
# Tried in turn, until the outputs are finite.
_FLOATS: dict[str, _Floats] = {
    "standard normal": lambda rng, shape: rng.standard_normal(shape),
    "between 0.1 and 0.9": lambda rng, shape: rng.uniform(0.1, 0.9, shape),
    "between 1.1 and 2": lambda rng, shape: rng.uniform(1.1, 2, shape),
    "between 0.001 and 0.01": lambda rng, shape: rng.uniform(0.001, 0.01, shape),
}


def data_set(path: Path, files: Sequence[str], dims: Sequence[str], seed: int) -> DataSet:
    """`files` are FILE or NAME=FILE, and `dims` NAME=N. Raises `SetupError` for whatever does not fit."""
    model, notes = read_mended_model(path)
    names = fed_inputs(model)
    given = read_input_files(files, names, [value.name for value in model.graph.input if value.name not in names])
    if given:
        notes += declare_inputs(model, given)
    notes += _guess_shapes(model, path)
    require_valid_file(model, path)
    try:
        graph = with_late_weights(Graph.from_model(inlined(model)))
    except CannotJudge as gap:
        raise SetupError(f"{path} cannot be checked: {gap}") from gap
    lengths, tried = _lengths(graph, given, dims), {}
    for kind, floats in _FLOATS.items():
        rng = np.random.default_rng(seed)
        inputs = {
            name: given[name] if name in given else _generated_value(graph, name, lengths, rng, floats)
            for name in graph.inputs
        }
        require_fitting_inputs(case := GraphCase(model, inputs), path)
        tried[kind] = _finite_share(graph, inputs), case
        if tried[kind][0] == 1 or not any(
            type_.is_float for name, (type_, _) in graph.inputs.items() if name not in given
        ):
            break
    best = max(tried, key=lambda kind: tried[kind][0])
    if best != next(iter(_FLOATS)):
        notes.append(f"the generated floats are {best}, since normal ones make the outputs NaN or infinite")
    return DataSet("", tried[best][1], {}, notes)


def _generated_value(graph: Graph, name: str, *how: Any) -> Any:
    """A sequence gets two tensors, and an optional is filled."""
    type_, shape = graph.inputs[name]
    if not type_.nesting:
        return _generated(graph, name, *how)
    inner = replace(
        graph, inputs={name: TensorType(type_nested(type_.nesting.inner), (4,) if shape is None else shape)}
    )
    return type_.nesting.holding(
        _generated_value(inner, name, *how) for _ in range(1 + (type_.nesting.kinds[0] == SEQUENCE))
    )


def _finite_share(graph: Graph, inputs: Arrays) -> float:
    outputs = (array for name, array in plain_results(graph, inputs) if name in graph.outputs and array.size)
    return min((np.count_nonzero(np.isfinite(each)) / each.size for each in outputs if not nesting_of(each)), default=1)


def _guess_shapes(model: ModelProto, path: Path) -> list[str]:
    """An input without a shape that is multiplied by a matrix is taken for rows of that length."""
    matrices = {tensor.name: tensor.dims for tensor in model.graph.initializer if len(tensor.dims) == 2}
    notes, fed = [], fed_inputs(model)
    for value in model.graph.input:
        if value.name in fed and value.type.HasField("tensor_type") and not value.type.tensor_type.HasField("shape"):
            products = (
                node for node in model.graph.node if node.op_type == "MatMul" and node.input[:1] == [value.name]
            )
            length = next((matrices[name][0] for node in products for name in node.input[1:] if name in matrices), None)
            if length is None:
                raise SetupError(f"{path}: input {value.name} has no shape; give it as --inputs {value.name}=FILE")
            value.type.tensor_type.shape.dim.extend(
                [TensorShapeProto.Dimension(), TensorShapeProto.Dimension(dim_value=length)]
            )
            notes.append(f"{value.name} had no shape, and was taken for rows of {length}")
    return [*notes, *declare_outputs(model)] if notes else []


def _terms(symbol: str) -> list[str]:
    """Exporters name a length by a sum, as in `past_sequence_length + sequence_length`."""
    return [term.strip() for term in symbol.split("+")]


def _lengths(graph: Graph, given: Mapping[str, Array], dims: Sequence[str]) -> dict[str, int]:
    """Of every named dimension of the inputs."""
    axes = [
        (size, axis)
        for _, shape in graph.inputs.values()
        for axis, size in enumerate(shape or ())
        if isinstance(size, str)
    ]
    symbols = {name for size, _ in axes for name in (size, *_terms(size)) if not name.isdecimal()}
    lengths = {
        size: actual
        for name, array in given.items()
        for size, actual in zip(graph.inputs[name].shape or (), array.shape, strict=False)
        if isinstance(size, str)
    }
    for text in dims:
        if not (match := re.fullmatch(r"(.+)=([0-9]{1,12})", text)):
            raise SetupError(f"write --dim as NAME=N with a whole number, not {text!r}")
        name, length = match[1], int(match[2])
        if name not in symbols:
            raise SetupError(unknown("dimension", name, symbols))
        if lengths.setdefault(name, length) != length:
            raise SetupError(f"dimension {name} cannot be both {lengths[name]} and {length}")
    lengths |= {term: int(term) for size, _ in axes for term in _terms(size) if term.isdecimal()}
    # Sums that are known come first, as they settle their last open term.
    for size, axis in sorted(axes, key=lambda each: (each[0] not in lengths, len(_terms(each[0])))):
        terms = _terms(size)
        unset = [term for term in terms if term not in lengths]
        for term in unset:
            rest = lengths.get(size, 0) - sum(lengths.get(each, 0) for each in terms)
            share = max(rest, 0) // len(unset[unset.index(term) :])
            lengths[term] = share if size in lengths else _OTHER_LENGTH if axis else _LEADING_LENGTH
        if lengths.setdefault(size, total := sum(lengths[term] for term in terms)) != total:
            raise SetupError(f"dimension {size} cannot be both {lengths[size]} and {total}")
    return lengths


def _generated(graph: Graph, name: str, lengths: Mapping[str, int], rng: Generator, floats: _Floats) -> Array:
    type_, shape = graph.inputs[name].type, _shape(graph.inputs[name], lengths)
    if np.prod(shape, dtype=float) > MOST_JUDGED:
        raise SetupError(f"input {name} would have shape {list(shape)}, which is too large to generate")
    require_room(24 * np.prod(shape, dtype=float), f"input {name} of shape {list(shape)}")
    if type_.is_float:
        return store(np.asarray(floats(rng, shape)), type_)
    if rows := _table_rows(graph, name) or (type_.highest + 1 if type_.bits == 8 else 0):
        return np.asarray(rng.integers(0, min(rows, type_.highest + 1), shape)).astype(type_.dtype)
    ones = np.ones(shape, type_.dtype)  # which is valid as a count, a divisor and most often as an index
    if ones.ndim and ones.size and (type_ is BOOL or "mask" in name.lower()):
        ones.reshape(-1, shape[-1])[-1, shape[-1] - shape[-1] // 4 :] = 0  # the end of the last row, as padding does
    return ones


def _shape(tensor_type: TensorType, lengths: Mapping[str, int]) -> tuple[int, ...]:
    def length(axis: int, size: int | str | None) -> int:
        if size is None:
            return _OTHER_LENGTH if axis else _LEADING_LENGTH
        return lengths[size] if isinstance(size, str) else size

    return tuple(length(axis, size) for axis, size in enumerate(tensor_type.shape or ()))


def _table_rows(graph: Graph, name: str) -> int:
    """The length of the shortest constant table that this input indexes, or 0."""
    carriers, rows = {name}, []
    for node in graph.nodes:
        if (has_trait(node.op, Trait.MOVES) or node.op == "Cast") and node.inputs[0] in carriers:
            carriers.add(node.outputs[0])
        elif node.op == "Gather" and node.inputs[1] in carriers and node.inputs[0] in graph.constants:
            rows.append(graph.constants[node.inputs[0]].shape[node.get("axis", 0)])
    return min(rows, default=0)
