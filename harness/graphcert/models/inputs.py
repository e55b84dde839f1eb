"""Inputs for a user's model: read from the files that they name, and generated for the rest."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from onnx import ModelProto

from graphcert.interface.arrays import Array, fed_inputs
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge, SetupError, one_line, unknown
from graphcert.models.limits import MOST_ELEMENTS, require_few_bytes
from graphcert.models.testdata import read_tensor, require_fitting_inputs
from graphcert.ops.graph import Graph, TensorType
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.tensors.rounding import store
from graphcert.tensors.types import BOOL

_LEADING_LENGTH, _OTHER_LENGTH = 2, 32


def model_case(path: Path, model: ModelProto, files: Sequence[str], dims: Sequence[str], seed: int) -> GraphCase:
    """`files` are FILE or NAME=FILE, and `dims` NAME=N. Raises `SetupError` for whatever does not fit."""
    names = fed_inputs(model)
    given = _read_all(files, names)
    try:
        graph = Graph.from_model(model)
    except CannotJudge as gap:
        raise SetupError(f"{path} cannot be checked: {gap}") from gap
    lengths, rng = _lengths(graph, given, dims), np.random.default_rng(seed)
    inputs = {name: given[name] if name in given else _generated(graph, name, lengths, rng) for name in names}
    case = GraphCase(model, inputs)
    require_fitting_inputs(case, path)
    return case


def _read_all(files: Sequence[str], names: Sequence[str]) -> dict[str, Array]:
    given: dict[str, Array] = {}
    unnamed = []
    for text in files:
        label, equals, rest = text.partition("=")
        label, path = (label, Path(rest)) if equals and not Path(text).exists() else ("", Path(text))
        arrays = _read(path.expanduser())
        if label and len(arrays) != 1:
            raise SetupError(f"{path} holds {len(arrays)} arrays, so it cannot stand for {label} alone")
        for stored, array in arrays.items():
            name = label or stored or (path.stem if path.stem in names else "")
            if not name:
                unnamed.append(array)
            elif name not in names:
                raise SetupError(f"{path}: {unknown('input', name, names)}")
            elif given.setdefault(name, array) is not array:
                raise SetupError(f"input {name} is given twice")
    missing = [name for name in names if name not in given]
    if unnamed and len(unnamed) != len(missing):
        raise SetupError(f"say which input each file is for, as --inputs NAME=FILE; the model has {', '.join(names)}")
    return given | dict(zip(missing, unnamed, strict=False))


def _read(path: Path) -> dict[str, Array]:
    if path.suffix == ".pb":
        return dict([read_tensor(path)])
    if path.suffix not in (".npy", ".npz"):
        raise SetupError(f"{path}: inputs must be in .npz, .npy or .pb files")
    try:
        require_few_bytes(path.stat().st_size, path)
        with path.open("rb") as file:
            loaded = np.load(file, allow_pickle=False)
            if not isinstance(loaded, np.ndarray):
                require_few_bytes(sum(member.file_size for member in loaded.zip.infolist()), path)
            arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror or error}") from error
    except SetupError:
        raise
    except Exception as error:  # NumPy passes on whatever its parser of headers, zipfile or zlib raises
        raise SetupError(f"{path} is not a NumPy file of plain arrays: {one_line(error)}") from error
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise SetupError(f"{path} is not a NumPy file of plain arrays")
    return {name: array.astype(array.dtype.newbyteorder("="), copy=False) for name, array in arrays.items()}


def _lengths(graph: Graph, given: Mapping[str, Array], dims: Sequence[str]) -> dict[str, int]:
    symbols = {size for _, shape in graph.inputs.values() for size in shape or () if isinstance(size, str)}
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
    return lengths


def _generated(graph: Graph, name: str, lengths: dict[str, int], rng: Generator) -> Array:
    type_, shape = graph.inputs[name].type, _shape(graph.inputs[name], lengths)
    if np.prod(shape, dtype=float) > MOST_ELEMENTS:
        raise SetupError(f"input {name} would have shape {list(shape)}, which is too large to generate")
    if type_.is_float:
        return store(np.asarray(rng.standard_normal(shape)), type_)
    if rows := _table_rows(graph, name) or (type_.highest + 1 if type_.bits == 8 else 0):
        return np.asarray(rng.integers(0, min(rows, type_.highest + 1), shape)).astype(type_.dtype)
    ones = np.ones(shape, type_.dtype)  # which is valid as a count, a divisor and most often as an index
    if ones.ndim and ones.size and (type_ is BOOL or "mask" in name.lower()):
        ones.reshape(-1, shape[-1])[-1, shape[-1] - shape[-1] // 4 :] = 0  # the end of the last row, as padding does
    return ones


def _shape(tensor_type: TensorType, lengths: dict[str, int]) -> tuple[int, ...]:
    def length(axis: int, size: int | str | None) -> int:
        default = _OTHER_LENGTH if axis else _LEADING_LENGTH
        if isinstance(size, str):
            return lengths.setdefault(size, default)
        return default if size is None or size < 0 else size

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
