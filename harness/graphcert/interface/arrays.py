"""Arrays, and their conversion to and from ONNX tensors with the same dtypes under every supported onnx version."""

from collections import ChainMap
from collections.abc import Mapping
from functools import cache
from typing import Any, TypeAlias, cast

import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from onnx import ModelProto, SparseTensorProto, TensorProto, numpy_helper

from graphcert.interface.errors import InvalidGraph
from graphcert.interface.weights import weight_of

Array: TypeAlias = NDArray[Any]
Arrays: TypeAlias = Mapping[str, Array]

_LONGEST_SETTING = 4096


def shape_and_type(array: Array) -> Array:
    """Return a stand-in of the same shape and type that takes no memory. A possible list of axes or such is kept."""
    return array if array.size <= _LONGEST_SETTING else np.broadcast_to(np.zeros((), array.dtype), array.shape)


@cache
def dtype_named(name: str) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(getattr(ml_dtypes, name, name))
    if dtype.kind in "OSU" or dtype.fields:
        raise ValueError(f"{name} is not a numeric type")
    return dtype


@cache
def name_of(dtype: np.dtype[Any]) -> str:
    """Return a numeric type's name, cached: NumPy takes longer to work it out than a small array takes to send."""
    return dtype_named(dtype.name).name


def are_identical(first: Array, second: Array) -> bool:
    """Tell whether two arrays have the same type, shape and bits."""
    if first.size < 4096:  # copying those costs less than a call of NumPy
        return (first.dtype, first.shape) == (second.dtype, second.shape) and first.tobytes() == second.tobytes()
    bits = f"V{first.itemsize}" if first.itemsize > 8 else f"u{first.itemsize}"
    return first.dtype == second.dtype and np.array_equal(first.view(bits), second.view(bits))


def to_array(tensor: TensorProto) -> Array:
    if weight := weight_of(tensor):
        return weight.array
    array = numpy_helper.to_array(tensor)
    if tensor.data_type != TensorProto.BFLOAT16:
        return array
    # A worker may have onnx before 1.19, where bfloat16 arrives as float32 or as tagged integers.
    return array.view(ml_dtypes.bfloat16) if array.itemsize == 2 else array.astype(ml_dtypes.bfloat16)


def to_dense(sparse: SparseTensorProto) -> Array:
    values, places = to_array(sparse.values), to_array(sparse.indices)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    dense[np.unravel_index(places, dense.shape) if places.ndim == 1 else tuple(places.T)] = values
    return dense


def to_tensor(array: Array, name: str = "") -> TensorProto:
    if array.dtype.metadata:
        raise InvalidGraph("a sequence or an optional cannot be a constant")
    if array.dtype == ml_dtypes.bfloat16:
        return TensorProto(name=name, data_type=TensorProto.BFLOAT16, dims=array.shape, raw_data=array.tobytes())
    return numpy_helper.from_array(array, name)


def initializers(model: ModelProto) -> dict[str, Array]:
    return {tensor.name: to_array(tensor) for tensor in model.graph.initializer}


def with_initializers(model: ModelProto, arrays: Arrays) -> ModelProto:
    """Return a copy of `model` in which `arrays` replace or join the initializers."""
    copy = ModelProto()
    copy.CopyFrom(model)
    present = {tensor.name: tensor for tensor in copy.graph.initializer}
    for name, array in arrays.items():
        slot = present[name] if name in present else copy.graph.initializer.add()
        slot.CopyFrom(to_tensor(np.asarray(array), name))
    return copy


def fed_inputs(model: ModelProto) -> list[str]:
    """Return the inputs that have no initializer to fall back on."""
    given = {tensor.name for tensor in model.graph.initializer}
    return [value.name for value in model.graph.input if value.name not in given]


def overlaid(*layers: Arrays) -> Arrays:
    """Return a merged view of the layers, the first on top, without opening any tensor."""
    return ChainMap(*cast(list[dict[str, Array]], layers))
