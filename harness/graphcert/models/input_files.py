"""The files in which users keep a model's inputs."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import SetupError, one_line, unknown
from graphcert.models.limits import require_few_bytes
from graphcert.models.testdata import read_inputs, read_tensor


def read_input_files(files: Sequence[str], names: Sequence[str], optional: Sequence[str]) -> dict[str, Array]:
    """`files` are FILE or NAME=FILE. An `optional` input has an initializer, and is fed only if it is named."""
    given: dict[str, Array] = {}
    unnamed = []
    for text in files:
        label, equals, rest = text.partition("=")
        label, path = (label, Path(rest)) if equals and not Path(text).exists() else ("", Path(text))
        path = path.expanduser()
        arrays = read_inputs(path, names) if path.is_dir() else _read(path)
        if label and len(arrays) != 1:
            raise SetupError(f"{path} holds {len(arrays)} arrays, so it cannot stand for {label} alone")
        for stored, array in arrays.items():
            # NumPy numbers the arrays that it is given without names.
            is_named = stored in names or not re.fullmatch(r"arr_\d+", stored)
            name = (
                label
                or (stored if is_named else "")
                or (path.stem if path.stem in (*names, *optional) and not stored else "")
            )
            if not name:
                unnamed.append(array)
            elif name not in (*names, *optional):
                raise SetupError(f"{path}: {unknown('input', name, names)}")
            elif given.setdefault(name, array) is not array:
                raise SetupError(f"input {name} is given twice")
    missing = [name for name in names if name not in given]
    if unnamed and len(unnamed) != len(missing):
        raise SetupError(f"say which input each file is for, as --inputs NAME=FILE; the model has {', '.join(names)}")
    return given | dict(zip(missing, unnamed, strict=False))


def _read(path: Path) -> dict[str, Array]:
    if path.suffix.lower() == ".pb":
        return dict([read_tensor(path)])
    if path.suffix.lower() not in (".npy", ".npz"):
        raise SetupError(f"{path}: inputs must be in .npz, .npy or .pb files, or in a data set's folder")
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
