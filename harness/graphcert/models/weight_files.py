"""Reading a model's weights: into the model itself, or by mapping them, so that they take no memory."""

import math
import tempfile
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, external_data_helper, helper

from graphcert.interface.arrays import Array, to_array, to_tensor
from graphcert.interface.mapped import mapped
from graphcert.interface.weights import Weight, all_tensors
from graphcert.tensors.types import ALL_TYPES

MOST_HELD = 4_000_000  # weights in a model that holds them itself
_LEAST_MAPPED = 4096  # elements. Shapes and other settings have fewer, and ONNX's inference must see them.
_MOST_FILES = 128  # each takes a file descriptor
_BITS = {each.code: each.bits for each in ALL_TYPES}


def weight_count(model: ModelProto) -> int:
    return sum(math.prod(tensor.dims) for tensor in all_tensors(model))


def load_weights(model: ModelProto, path: Path) -> None:
    for tensor in filter(external_data_helper.uses_external_data, all_tensors(model)):
        _load(tensor, _folder_of(tensor, path))


def map_weights(model: ModelProto, path: Path) -> list[Weight]:
    """Make the model refer to its large tensors, and return those. Any that cannot be mapped where it is, is copied."""
    weights, files, copied = [], dict[Path, Array](), []
    with tempfile.TemporaryFile() as copies:

        def copy(content: bytes) -> slice:
            start = copies.seek(-(-copies.seek(0, 2) // 64) * 64)
            return slice(start, start + copies.write(content))

        for tensor in all_tensors(model):
            loaded = tensor
            is_large = math.prod(tensor.dims) >= _LEAST_MAPPED and tensor.data_type in _BITS
            if external_data_helper.uses_external_data(tensor):
                folder = _folder_of(tensor, path)
                if is_large and _BITS[tensor.data_type] >= 8 and len(files) < _MOST_FILES:
                    stored = _in_its_file(tensor, folder, files)
                    weights.append(Weight(stored, _viewed(stored, tensor)))
                    weights[-1].refer(tensor)
                    continue
                loaded = _loaded_copy(tensor, folder) if is_large else _load(tensor, folder)
            if is_large:
                array = to_array(loaded)
                place = copy(content := to_tensor(array).raw_data)
                copied.append((tensor, place, place if len(content) == array.nbytes else copy(array.tobytes())))
        copies.flush()
        whole = mapped(copies) if copied else np.zeros(0, np.uint8)
    whole.flags.writeable = False
    for tensor, stored_at, array_at in copied:
        weights.append(Weight(whole[stored_at], _viewed(whole[array_at], tensor)))
        weights[-1].refer(tensor)
    return weights


def _viewed(content: Array, tensor: TensorProto) -> Array:
    return content.view(helper.tensor_dtype_to_np_dtype(tensor.data_type)).reshape(tuple(tensor.dims))


def _in_its_file(tensor: TensorProto, folder: Path, files: dict[Path, Array]) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, size = entries.get("location", ""), math.prod(tensor.dims) * _BITS[tensor.data_type] // 8
    if (path := folder / location) not in files:
        first_byte = TensorProto(name=tensor.name, raw_data=b"0")
        external_data_helper.set_external_data(first_byte, location, length=1)
        first_byte.ClearField("raw_data")
        _load(first_byte, folder)  # so that ONNX refuses a location that leads out of the folder
        with path.open("rb") as file:
            files[path] = mapped(file)
    start, length = int(entries.get("offset", 0)), int(entries.get("length", 0)) or size
    if length != size or not 0 <= start <= files[path].size - size:
        raise ValueError(f"{location} does not have the {size:,} bytes of {tensor.name} from byte {start:,} on")
    return files[path][start : start + size]


def _folder_of(tensor: TensorProto, path: Path) -> Path:
    """Find a tensor's folder. A linked model may have linked data in the same one, as a Hugging Face snapshot does."""
    for entry in (entry for entry in tensor.external_data if entry.key == "location"):
        link = path.parent / entry.value
        if path.is_symlink() and link.is_symlink() and link.resolve().parent == path.resolve().parent:
            entry.value = link.resolve().name
            return link.resolve().parent
    return path.parent


def _loaded_copy(tensor: TensorProto, folder: Path) -> TensorProto:
    """Load a tensor apart, since protobuf frees nothing of a model before it frees the whole."""
    return _load(TensorProto.FromString(tensor.SerializeToString()), folder)


def _load(tensor: TensorProto, folder: Path) -> TensorProto:
    external_data_helper.load_external_data_for_tensor(tensor, str(folder))
    tensor.data_location = TensorProto.DEFAULT
    del tensor.external_data[:]
    return tensor
