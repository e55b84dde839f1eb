"""ONNX's test-data layout: `model.onnx`, beside folders of numbered input and output tensors.

A model may be binary, or text in a file that ends in `.onnxtxt`, `.textproto` or `.json`. External data is loaded from
beside it. That may be a link only if the model is one too, and both lead into one folder, as in a Hugging Face
snapshot.
"""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from google.protobuf import json_format, text_format
from google.protobuf.message import DecodeError
from onnx import ModelProto, OptionalProto, SequenceProto, TensorProto, numpy_helper, serialization

from graphcert.interface.arrays import Array, Arrays, fed_inputs, to_array, to_tensor
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import SEQUENCE, Nesting, from_user, items, nesting_of, nestings, tensors_in
from graphcert.interface.errors import CannotJudge, SetupError, one_line
from graphcert.interface.weights import Weight
from graphcert.models.decoders import Decoder
from graphcert.models.limits import require_few_bytes, require_modest_model
from graphcert.models.objections import checked
from graphcert.models.repairs import declare_inputs, lacks_shape, repair
from graphcert.models.weight_files import MOST_HELD, load_weights, map_weights, weight_count
from graphcert.ops.graph import Graph
from graphcert.ops.validity import ONNX_ERRORS
from graphcert.tensors.types import type_coded

MODEL_FILE = "model.onnx"
_UNREADABLE = (DecodeError, UnicodeDecodeError, json_format.ParseError, text_format.ParseError, onnx.parser.ParseError)


@dataclass(frozen=True)
class DataSet:
    """A model with one set of inputs, and perhaps the outputs that are stored for it."""

    name: str
    case: GraphCase
    outputs: Arrays  # empty if none are given
    notes: Sequence[str] = ()  # on what was repaired or chosen in reading it
    constant_inputs: Sequence[str] = ()  # generated integers and booleans that do not vary, and so may hide errors
    is_made_up: bool = False  # whether the values or lengths of any input were generated
    objections: Sequence[str] = ()  # of ONNX's checker, to single nodes
    weights: Sequence[Weight] = ()  # to which the model refers
    values: Arrays | None = None  # of its tensors, if our own evaluation is at hand
    decoder: Decoder | None = None  # if the model is one, and its cache was generated


def layout_files(case: GraphCase, outputs: Arrays, number: int = 0) -> dict[str, bytes]:
    files = {MODEL_FILE: case.model.SerializeToString()}
    inputs = {name: case.inputs[name] for name in fed_inputs(case.model)}
    for kind, arrays in (("input", inputs), ("output", outputs)):
        for index, (name, array) in enumerate(arrays.items()):
            proto = _to_proto(array, name)
            if isinstance(proto, TensorProto) and case.model.doc_string:  # which may say whose data this is
                proto.doc_string = case.model.doc_string
            files[f"test_data_set_{number}/{kind}_{index}.pb"] = proto.SerializeToString()
    return files


def _to_proto(value: Array, name: str = "") -> TensorProto | SequenceProto | OptionalProto:
    if not (nesting := nesting_of(value)):
        return to_tensor(value, name)
    kind, contents = "sequence" if nesting.inner.kinds else "tensor", list(map(_to_proto, items(value)))
    fields: dict[str, Any] = {"name": name, "elem_type": SequenceProto.DataType.Value(kind.upper())}
    if nesting.kinds[0] == SEQUENCE:
        fields[f"{kind}_values"] = contents
        return SequenceProto(**fields)
    fields.update((f"{kind}_value", each) for each in contents)
    return OptionalProto(**fields)


def read_container(path: Path, nesting: Nesting) -> tuple[str, Array]:
    """Read the name and value of a sequence or optional. An empty one may be an empty file."""
    content = b"" if path.is_file() and not path.stat().st_size else read_bytes(path)
    try:
        if nesting.kinds[0] == SEQUENCE:
            sequence = SequenceProto.FromString(content)
            return sequence.name, from_user(numpy_helper.to_list(sequence), nesting)
        optional = OptionalProto.FromString(content)
        is_empty = not (optional.HasField("tensor_value") or optional.HasField("sequence_value"))
        return optional.name, from_user(None if is_empty else numpy_helper.to_optional(optional), nesting)
    except (DecodeError, TypeError, ValueError, KeyError) as error:
        raise SetupError(f"{path} is not an ONNX {nesting.kinds[0]}: {one_line(error)}") from error


def read_bytes(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():  # a pipe or a device may never end
            raise SetupError(f"{path} is not a file")
        require_few_bytes(path.stat().st_size, path)
        content = path.read_bytes()
    except OSError as error:
        raise SetupError(f"cannot read {path}: {error.strerror}") from error
    if content.startswith(b"version https://git-lfs"):
        raise SetupError(f"{path} is a Git LFS pointer; fetch the file with `git lfs pull`")
    if not content:
        raise SetupError(f"{path} is empty")
    return content


def load_model(path: Path) -> ModelProto:
    model, _, _ = read_repaired_model(path, maps=False)
    objections_to(model, path, is_lenient=False)
    return model


def read_repaired_model(path: Path, maps: bool) -> tuple[ModelProto, list[str], list[Weight]]:
    """Read and repair a model, with a note on each fix. It is not yet checked, since its inputs may lack shapes.

    If it `maps`, a model with many weights only refers to them. It is then valid only while the returned weights live.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # that the text format is experimental
            model = onnx.load_model_from_string(read_bytes(path), _format(path))
        require_modest_model(model, path, maps := maps and weight_count(model) > MOST_HELD)
        opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
        if opset > (newest := onnx.defs.onnx_opset_version()):
            raise SetupError(f"{path} has opset {opset}, and onnx {onnx.__version__} ends at {newest}; upgrade onnx")
        weights = map_weights(model, path) if maps else []
        if maps:
            model = ModelProto.FromString(model.SerializeToString())  # since protobuf frees only a whole message
        else:
            load_weights(model, path)
        return model, list(repair(model)), weights
    except _UNREADABLE as error:
        raise SetupError(f"{path} is not an ONNX model, or is cut short") from error
    except (*ONNX_ERRORS, OSError, ValueError) as error:
        raise SetupError(f"{path} is not a valid ONNX model: {one_line(error)}") from error


def objections_to(model: ModelProto, path: Path, is_lenient: bool) -> list[str]:
    """Raise `SetupError` unless ONNX's checker takes a model. If it `is_lenient`, list the faulty nodes."""
    try:
        return checked(model, is_lenient)
    except (*ONNX_ERRORS, ValueError) as error:
        raise SetupError(f"{path} is not a valid ONNX model: {one_line(error)}") from error


def is_model_file(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (".onnx", ".onnxtxt", ".onnxtext", ".onnxjson", ".textproto")


def _format(path: Path) -> str:
    return serialization.registry.get_format_from_file_extension(path.suffix.lower()) or "protobuf"


def read_tensor(path: Path) -> tuple[str, Array]:
    try:
        tensor = TensorProto.FromString(read_bytes(path))
        if tensor.data_location == TensorProto.EXTERNAL:
            raise ValueError("its data is in another file")
        return tensor.name, to_array(tensor)
    except (DecodeError, TypeError, ValueError, KeyError) as error:
        raise SetupError(f"{path} is not an ONNX tensor: {one_line(error)}") from error


def read_data_sets(path: Path, maps: bool = False) -> list[DataSet]:
    """Read a model and the data sets beside its file."""
    (model, notes, weights), folder = read_repaired_model(path, maps), path.parent
    inputs, outputs = fed_inputs(model), [value.name for value in model.graph.output]
    containers = nestings((*model.graph.input, *model.graph.output))
    read = partial(_read_tensors, containers=containers, weights=[tensor.name for tensor in model.graph.initializer])
    sets = [
        DataSet(each.name, GraphCase(model, read(each, "input", inputs, True)), read(each, "output", outputs, False))
        for each in data_set_folders(folder)
    ]
    if not sets and inputs:
        raise SetupError(f"{folder} has no test_data_set_0 folder with the model's inputs")
    sets = sets or [DataSet("no inputs", GraphCase(model, {}), {})]
    if any(map(lacks_shape, model.graph.input)):
        notes += declare_inputs(model, sets[0].case.inputs)
    objections = objections_to(model, path, is_lenient=True)
    for each in sets:
        require_fitting_inputs(each.case, folder / each.name)
    return [replace(each, notes=notes, objections=objections, weights=weights) for each in sets]


def data_set_folders(folder: Path) -> list[Path]:
    """List the folders of data sets. The numbered ones come first, in order."""
    numbered = _numbered(folder, r"test_data_set_(\d+)")
    return numbered + sorted(each for each in folder.glob("test_data_set_*/") if each not in numbered)


def read_inputs(folder: Path, names: Sequence[str], weights: Sequence[str]) -> dict[str, Array]:
    return _read_tensors(folder, "input", names, required=True, containers={}, weights=weights)


def require_fitting_inputs(case: GraphCase, source: Path) -> None:
    """Raise `SetupError` for inputs that the model does not take, since a backend must not be blamed for them."""
    try:
        declared = Graph.from_model(case.model).inputs
    except CannotJudge:
        return
    symbols: dict[str, int] = {}
    for name, (type_, shape) in declared.items():
        array = case.inputs[name]
        if type_.nesting:
            if any(each.dtype != type_coded(type_.code).dtype for each in tensors_in(array)):
                raise SetupError(f"{source}: input {name} holds other tensors than those of a {type_}")
            continue
        fits = shape is None or len(shape) == array.ndim
        for size, actual in zip(shape or (), array.shape, strict=False):
            fits &= actual == (symbols.setdefault(size, actual) if isinstance(size, str) else size) or size is None
        if array.dtype != type_.dtype or not fits:
            wanted = f"{type_}{'' if shape is None else list(shape)}"
            raise SetupError(
                f"{source}: input {name} is {array.dtype}{list(array.shape)}, but the model takes {wanted}"
            )


def _numbered(folder: Path, pattern: str) -> list[Path]:
    paths = folder.iterdir() if folder.is_dir() else ()
    numbers = {path: int(match[1]) for path in paths if (match := re.fullmatch(pattern, path.name))}
    return sorted(numbers, key=numbers.__getitem__)


def _read_tensors(
    folder: Path,
    kind: str,
    names: Sequence[str],
    required: bool,
    containers: Mapping[str, Nesting],
    weights: Sequence[str],
) -> dict[str, Array]:
    """Match files to `names` by their numbers, or by the names that they hold if all of those are the model's."""
    paths = _numbered(folder, rf"{kind}_(\d+)\.pb")
    if len({int(path.stem.rpartition("_")[2]) for path in paths}) < len(paths):
        raise SetupError(f"{folder} has two {kind} files with the same number")
    kinds = [containers.get(name) for name in names] if len(names) == len(paths) else [None] * len(paths)
    tensors = [
        read_container(path, each) if each else read_tensor(path) for path, each in zip(paths, kinds, strict=True)
    ]
    if len(tensors) != len(names) and (tensors or required):
        raise SetupError(f"{folder} has {len(tensors)} {kind} files, but the model has {len(names)} {kind}s")
    stored = [name for name, _ in tensors]
    if set(stored) == set(names) and [containers.get(name) for name in stored] == kinds:
        return dict(tensors)
    for path, own, name in zip(paths, stored, names, strict=False):
        if own != name and (own in names or own in weights):
            raise SetupError(f"{path} holds {own}, but its number stands for {kind} {name}; renumber or rename it")
    return {name: array for name, (_, array) in zip(names, tensors, strict=False)}
