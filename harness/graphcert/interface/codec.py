"""Our plain data as JSON, for the wire and for findings. Decoding builds only the listed classes and runs no code."""

import dataclasses
import hashlib
import json
import math
from collections.abc import Callable, Iterator, Mapping, Set
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from onnx import ModelProto

from graphcert.interface.arrays import Array, dtype_named, name_of
from graphcert.interface.cases import Checkpoint, GraphCase, Reload, Reseed, Run, TrainingCase, Update
from graphcert.interface.containers import Nesting, items, nesting_of
from graphcert.interface.description import Description
from graphcert.interface.mapped import mapped
from graphcert.interface.numerics import Numerics
from graphcert.interface.optimizer import Hyperparameter, Optimizer
from graphcert.interface.precision import ClipNorm, Float8Scaling, Microscaling
from graphcert.interface.program import BackoffScaling, HistogramScaling, Observe, Program

Blob: TypeAlias = Array | ModelProto | bytes

_CLASSES: dict[str, type] = {
    cls.__name__: cls
    for cls in (
        *(Description, Numerics, Hyperparameter, Optimizer, Observe, HistogramScaling, BackoffScaling, Program),
        *(ClipNorm, Float8Scaling, Microscaling),
        *(GraphCase, TrainingCase, Run, Checkpoint, Reload, Reseed, Update),
    )
}
_TAG = "$"
_WORTH_A_VIEW = 4096  # elements
_WORTH_A_FILE = 2**25  # bytes
_IN_THE_FILE = b"="  # starts a message whose bytes are there
_AS_THEY_ARE = frozenset({str, int, bool, type(None)})
_BLOBS = (np.ndarray, ModelProto, bytes)


def encode(value: Any, put: Callable[[Blob], Any]) -> Any:
    """Turn `value` into JSON data. `put` stores each array, model and byte string, and returns a reference to it."""
    if type(value) in _AS_THEY_ARE:
        return value
    if isinstance(value, np.ndarray) and (nesting := nesting_of(value)):
        return {_TAG: "container", "kinds": list(nesting.kinds), "code": nesting.code, "of": encode(items(value), put)}
    if isinstance(value, _BLOBS):
        return {_TAG: "bulk", "at": put(value)}
    if isinstance(value, (list, tuple)):
        return [encode(item, put) for item in value]
    if isinstance(value, np.generic):
        return encode(value.item(), put)
    if isinstance(value, float) and not math.isfinite(value):
        return {_TAG: "float", "value": repr(value)}
    if isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Mapping):
        entries = {str(key): encode(item, put) for key, item in value.items()}
        return {_TAG: "mapping", "entries": list(entries.items())} if _TAG in entries else entries
    if isinstance(value, Set):
        return [encode(item, put) for item in sorted(value)]
    if kind := next((cls for cls in type(value).__mro__ if cls in _CLASSES.values()), None):
        fields = {each.name: encode(getattr(value, each.name), put) for each in _stored_fields(kind, value)}
        return {_TAG: kind.__name__, **fields}
    raise TypeError(f"{type(value).__name__} is not plain data")


def _stored_fields(kind: type, record: object) -> Iterator[dataclasses.Field[Any]]:
    for each in dataclasses.fields(kind):
        is_left_out = each.metadata.get("is_optional") and not getattr(record, each.name)
        if each.metadata.get("is_stored", True) and not is_left_out:
            yield each


def decode(data: Any, get: Callable[[Any], Blob]) -> Any:
    """Undo `encode`; `get` fetches what `put` stored."""
    if isinstance(data, list):
        return [decode(item, get) for item in data]
    if not isinstance(data, dict):
        return data
    tag = data.get(_TAG)
    if tag == "bulk":
        return get(data["at"])
    if tag == "container":
        return Nesting(tuple(data["kinds"]), data["code"]).holding(decode(data["of"], get))
    if tag == "float":
        return float(data["value"])
    if tag == "mapping":
        return {key: decode(item, get) for key, item in data["entries"]}
    fields = {key: decode(item, get) for key, item in data.items() if key != _TAG}
    if tag is None:
        return fields
    if tag not in _CLASSES:
        raise ValueError(f"unknown kind of record {tag!r}")
    return _CLASSES[tag](**fields)


def _pieces(value: Any, alignment: int = 1) -> list[bytes | memoryview]:
    pieces: list[bytes | memoryview] = []
    size = 0

    def put(blob: Blob) -> list[Any]:
        nonlocal size
        if size % alignment and isinstance(blob, np.ndarray) and blob.size >= _WORTH_A_VIEW:
            pieces.append(bytes(-size % alignment))
            size += len(pieces[-1])
        if isinstance(blob, np.ndarray):
            native = blob if blob.dtype.isnative else blob.astype(blob.dtype.newbyteorder("="))
            pieces.append(native.tobytes() if blob.size < _WORTH_A_VIEW else native.ravel().view(np.uint8).data)
            kind, shape = name_of(blob.dtype), blob.shape
        else:
            pieces.append(blob if isinstance(blob, bytes) else blob.SerializeToString(deterministic=True))
            kind, shape = "bytes" if isinstance(blob, bytes) else "model", None
        start, size = size, size + len(pieces[-1])
        return [start, size, kind, shape]

    header = json.dumps(encode(value, put)).encode() + b"\n"
    return [header, *pieces]


def pack(value: Any, file: Path | None = None) -> bytes:
    """Serialise `value` as one line of JSON, followed by the bytes that the line refers to.

    Many bytes go into the `file` instead, if there is one and it has room. Its reader then maps them.
    """
    header, *payload = _pieces(value, 64 if file else 1)
    if file and sum(map(len, payload)) >= _WORTH_A_FILE:
        try:
            with file.open("wb") as written:
                written.writelines(payload)
            return _IN_THE_FILE + header
        except OSError:
            file.unlink(missing_ok=True)
    return b"".join([header, *payload])


def unpack(message: bytes | bytearray, file: Path | None = None) -> Any:
    header = message[: message.index(b"\n")]
    payload: memoryview | Array = memoryview(message)[len(header) + 1 :]
    if is_in_file := file and header.startswith(_IN_THE_FILE):
        with file.open("r+b") as written:
            header, payload = header[1:], mapped(written)
        file.unlink()

    def get(reference: list[Any]) -> Blob:
        start, end, kind, shape = reference
        if kind == "bytes":
            return bytes(payload[start:end])
        if kind == "model":
            return ModelProto.FromString(bytes(payload[start:end]))
        array = np.frombuffer(payload[start:end], dtype_named(kind)).reshape(shape)
        return array if is_in_file and array.size >= _WORTH_A_VIEW else array.copy()

    return decode(json.loads(header.decode()), get)


def digest(value: Any) -> str:
    hashed = hashlib.sha256()
    for piece in _pieces(value):
        hashed.update(piece)
    return hashed.hexdigest()
