"""The ways in which an application may call a compiled model, beside the plain one, which the worker imitates."""

import io
import shutil
import tarfile
from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

import numpy as np
from onnx import ModelProto

from graphcert.interface.arrays import Array, are_identical, fed_inputs
from graphcert.interface.failure import Cause, Failure

Function: TypeAlias = Callable[[dict[str, Any]], Any]


def saved(backend: Any, model: ModelProto) -> bytes:
    """Have a model saved, and return its folder as an archive, so that another worker can load it."""
    with TemporaryDirectory(prefix="graphcert-") as home:
        (folder := Path(home, "saved")).mkdir()
        backend.save(model, folder)
        return Path(shutil.make_archive(str(folder), "tar", folder)).read_bytes()


def loaded(backend: Any, model: ModelProto, archive: bytes) -> tuple[Function, TemporaryDirectory[str]]:
    """Load a saved model from a new folder, which lasts as long as the second result."""
    interface, home = deepcopy(model), TemporaryDirectory(prefix="graphcert-")
    fed = fed_inputs(model)
    for field in ("node", "initializer", "value_info", "input"):
        interface.graph.ClearField(field)
    interface.graph.input.extend(value for value in model.graph.input if value.name in fed)
    interface.ClearField("functions")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extraction_filter = getattr(tarfile, "tar_filter", None)  # which Python before 3.11.4 lacks
        files.extractall(home.name)
    return backend.load(Path(home.name), interface), home


def refilling_inputs(function: Function) -> Function:
    """Pass the same arrays in every run, filled with that run's values."""
    buffers: dict[str, Array] = {}

    def run(inputs: dict[str, Any]) -> Any:
        for name, array in inputs.items():
            if isinstance(array, np.ndarray) and name in buffers and buffers[name].shape == array.shape:
                buffers[name][...] = array
            else:
                buffers[name] = array.copy() if isinstance(array, np.ndarray) else array
        return function(dict(buffers))

    return run


def keeping_results(function: Function) -> Function:
    """Hold on to every result as it was returned, and raise `Failure` when a later run changes one."""
    kept: list[tuple[str, Any, Array]] = []

    def run(inputs: dict[str, Any]) -> Any:
        outputs = function(inputs)
        for name, result, copy in kept:
            if not are_identical(np.asarray(result), copy):
                message = f"a later run has overwritten {name}; return a copy, or declare reuses_results"
                raise Failure(Cause.WRONG_VALUE, message, circumstance="while an earlier result is kept")
        results = outputs.items() if isinstance(outputs, Mapping) else ()
        kept.extend((name, each, np.array(each)) for name, each in results if hasattr(each, "shape"))
        return outputs

    return run
