"""Weights that stay in their files. In a model, each is an external tensor whose location is a key of ours."""

import tempfile
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, ModelProto, NodeProto, TensorProto

MOST_BYTES = 2_000_000_000  # in one protobuf message
_MOST_COPIED = 2**28  # bytes
_ALIGNMENT = 4096  # a page, at which runtimes can map a weight in their turn
_numbers = count()


@dataclass(eq=False)
class Weight:
    """A tensor's bytes as ONNX stores them, and its array. Its key holds for as long as this object lives."""

    stored: NDArray[np.uint8]
    array: NDArray[Any]

    def __post_init__(self) -> None:
        self.key = f"#{next(_numbers)}"  # ONNX's checker does not look for a file whose name starts so
        _WEIGHTS[self.key] = self

    def refer(self, tensor: TensorProto) -> None:
        """Make a tensor stand for this weight."""
        bare = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
        tensor.CopyFrom(bare)
        _locate(tensor, location=self.key)


_WEIGHTS: WeakValueDictionary[str, Weight] = WeakValueDictionary()


def _locate(tensor: TensorProto, **place: object) -> None:
    tensor.data_location = TensorProto.EXTERNAL
    del tensor.external_data[:]
    for key, value in place.items():
        tensor.external_data.add(key=key, value=str(value))


def weight_of(tensor: TensorProto) -> Weight | None:
    return _WEIGHTS.get(tensor.external_data[0].value) if tensor.external_data else None


def weights_by_array() -> dict[int, Weight]:
    """Return the living weights, by the `id` of their arrays."""
    return {id(each.array): each for each in _WEIGHTS.values()}


def _in_graph(graph: GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from _in_node(node)


def _in_node(node: NodeProto) -> Iterator[TensorProto]:
    for attribute in node.attribute:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield from _in_graph(graph)


def all_tensors(model: ModelProto) -> list[TensorProto]:
    in_functions = (tensor for each in model.functions for node in each.node for tensor in _in_node(node))
    return [*_in_graph(model.graph), *in_functions]


def _references(model: ModelProto) -> list[tuple[TensorProto, Weight]]:
    return [(each, weight) for each in all_tensors(model) if (weight := weight_of(each))] if _WEIGHTS else []


def mapped_bytes(model: ModelProto) -> int:
    return sum(weight.stored.size for _, weight in _references(model))


def is_heavy(model: ModelProto) -> bool:
    """Tell whether a model's mapped weights are too many to copy for each of its variants, or into a finding."""
    return mapped_bytes(model) > _MOST_COPIED


def fits_one_message(model: ModelProto) -> bool:
    size = mapped_bytes(model)
    return not size or size + model.ByteSize() < MOST_BYTES


def with_weights(model: ModelProto) -> ModelProto:
    """Return a model that holds its weights itself, and so means the same outside this process."""
    if not _references(model):
        return model
    copy = deepcopy(model)
    for tensor, weight in _references(copy):
        tensor.ClearField("data_location")
        tensor.ClearField("external_data")
        tensor.raw_data = weight.stored.tobytes()
    return copy


class ModelFolder:
    """A temporary folder in which a backend finds one model after another, with a copy of their weights.

    Runtimes take weights only from beside the model, and one that writes into them must not change what it is held to.
    """

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="graphcert-")
        self._offsets: dict[str, int] = {}
        self.close = self._folder.cleanup

    def write(self, model: ModelProto) -> Path:
        """Write a model in place of the last, and return its path. Each weight is copied only once."""
        path, data, copy = Path(self._folder.name, "model.onnx"), Path(self._folder.name, "model.data"), deepcopy(model)
        if self._offsets.keys().isdisjoint(_WEIGHTS):  # those of an earlier model are gone
            self._offsets.clear()
            data.unlink(missing_ok=True)
        with data.open("ab") as file:
            for tensor, weight in _references(copy):
                if weight.key not in self._offsets:
                    file.write(bytes(-file.tell() % _ALIGNMENT))
                    file.write(weight.stored.data)
                    self._offsets[weight.key] = file.tell() - weight.stored.size
                _locate(tensor, location=data.name, offset=self._offsets[weight.key], length=weight.stored.size)
        path.write_bytes(copy.SerializeToString())
        return path
