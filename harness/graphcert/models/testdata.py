"""ONNX's test-data layout: `model.onnx`, beside folders of numbered input and output tensors."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from graphcert.interface.arrays import Array, Arrays, fed_inputs, to_array, to_tensor
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge, SetupError, one_line
from graphcert.models.limits import require_few_bytes, require_modest_model
from graphcert.ops.graph import Graph

MODEL_FILE = "model.onnx"


@dataclass(frozen=True)
class DataSet:
    """A model with one set of inputs, and perhaps the outputs that are stored for it."""

    name: str
    case: GraphCase
    outputs: Arrays  # empty if none are given


def layout_files(case: GraphCase, outputs: Arrays, number: int = 0) -> dict[str, bytes]:
    files = {MODEL_FILE: case.model.SerializeToString()}
    inputs = {name: case.inputs[name] for name in fed_inputs(case.model)}
    for kind, arrays in (("input", inputs), ("output", outputs)):
        for index, (name, array) in enumerate(arrays.items()):
            files[f"test_data_set_{number}/{kind}_{index}.pb"] = to_tensor(array, name).SerializeToString()
    return files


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


def read_model(path: Path) -> ModelProto:
    try:
        model = ModelProto.FromString(read_bytes(path))
        require_modest_model(model, path)
        opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
        if opset > (newest := onnx.defs.onnx_opset_version()):
            raise SetupError(f"{path} has opset {opset}, and onnx {onnx.__version__} ends at {newest}; upgrade onnx")
        onnx.load_external_data_for_model(model, str(path.parent))
        onnx.checker.check_model(model, full_check=True)
    except DecodeError as error:
        raise SetupError(f"{path} is not an ONNX model, or is cut short") from error
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, OSError, ValueError) as error:
        raise SetupError(f"{path} is not a valid ONNX model: {one_line(error)}") from error
    return model


def read_tensor(path: Path) -> tuple[str, Array]:
    try:
        tensor = TensorProto.FromString(read_bytes(path))
        if tensor.data_location == TensorProto.EXTERNAL:
            raise ValueError("its data is in another file")
        return tensor.name, to_array(tensor)
    except (DecodeError, TypeError, ValueError, KeyError) as error:
        raise SetupError(f"{path} is not an ONNX tensor: {one_line(error)}") from error


def read_data_sets(folder: Path) -> list[DataSet]:
    model = read_model(folder / MODEL_FILE)
    inputs, outputs = fed_inputs(model), [value.name for value in model.graph.output]
    sets = []
    for path in _numbered(folder, r"test_data_set_(\d+)"):
        case = GraphCase(model, _read_tensors(path, "input", inputs, required=True))
        require_fitting_inputs(case, path)
        sets.append(DataSet(path.name, case, _read_tensors(path, "output", outputs, required=False)))
    if not sets and inputs:
        raise SetupError(f"{folder} has no test_data_set_0 folder with the model's inputs")
    return sets or [DataSet("no inputs", GraphCase(model, {}), {})]


def require_fitting_inputs(case: GraphCase, source: Path) -> None:
    """A backend must not be blamed for inputs that the model does not take."""
    try:
        declared = Graph.from_model(case.model).inputs
    except CannotJudge:
        return
    symbols: dict[str, int] = {}
    for name, (type_, shape) in declared.items():
        array = case.inputs[name]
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


def _read_tensors(folder: Path, kind: str, names: Sequence[str], required: bool) -> dict[str, Array]:
    tensors = [read_tensor(path) for path in _numbered(folder, rf"{kind}_(\d+)\.pb")]
    if len(tensors) != len(names) and (tensors or required):
        raise SetupError(f"{folder} has {len(tensors)} {kind} files, but the model has {len(names)} {kind}s")
    if {name for name, _ in tensors} == set(names):
        return dict(tensors)
    return {name: array for name, (_, array) in zip(names, tensors, strict=False)}
