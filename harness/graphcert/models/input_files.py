"""The files in which users keep a model's inputs.

`--inputs FILE` takes an `.npz`, one `.npy` or `.pb`, or a data set's folder. An array is matched by its name, then by
its file's, then by order. If the files' names suggest another match than their order, they are refused. `--inputs
NAME=FILE` gives one array, which may take the place of an initializer that is also an input.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import SetupError, unknown
from graphcert.models.limits import require_few_bytes
from graphcert.models.testdata import read_inputs, read_tensor

_ADVICE = "say which input each file is for, as --inputs NAME=FILE"


def read_input_files(files: Sequence[str], names: Sequence[str], optional: Sequence[str]) -> dict[str, Array]:
    """Read inputs from FILE or NAME=FILE. An `optional` input has an initializer, and is fed only if it is named."""
    given: dict[str, Array] = {}
    unnamed: list[tuple[Path, Array]] = []
    by_file: dict[str, Path] = {}
    for text in files:
        label, equals, rest = text.partition("=")
        label, path = (label, Path(rest)) if equals and not Path(text).exists() else ("", Path(text))
        path = path.expanduser()
        arrays = read_inputs(path, names, optional) if path.is_dir() else read_arrays(path)
        if label and len(arrays) != 1:
            raise SetupError(f"{path} holds {len(arrays)} arrays, so it cannot stand for {label} alone")
        for stored in sorted(arrays, key=lambda stored: _number("arr", stored) or 0):
            # NumPy numbers the arrays that it is given without names.
            name = label or (stored if stored in (*names, *optional) or _number("arr", stored) is None else "")
            if not name and len(arrays) == 1 and path.stem in (*names, *optional):
                name, by_file[path.stem] = path.stem, path
            if not name:
                unnamed.append((path, arrays[stored]))
            elif name not in (*names, *optional):
                raise SetupError(f"{path}: {unknown('input', name, names)}")
            elif given.setdefault(name, arrays[stored]) is not arrays[stored]:
                raise SetupError(f"input {name} is given twice")
    missing = [name for name in names if name not in given]
    if unnamed and len(unnamed) != len(missing):
        raise SetupError(f"{_ADVICE}; the model has {', '.join(names)}")
    for name, (path, array) in zip(missing, unnamed, strict=False):
        given[name], by_file[name] = array, path
    if unnamed:
        _require_no_other_hint(by_file, names)
    return given


def _require_no_other_hint(files: Mapping[str, Path], names: Sequence[str]) -> None:
    """Refuse to match arrays by order if the names of their `files` suggest another match."""
    last: tuple[int, Path] | None = None
    for name in (name for name in names if name in files):
        path = files[name]
        if (number := _number("input", path.stem)) is not None:
            if last and number < last[0]:
                raise SetupError(f"{path} would go to input {name}, which comes after that of {last[1]}; {_ADVICE}")
            last = number, path
        elif list(files.values()).count(path) == 1:
            alike = [each for each in names if _are_alike(each, path.stem)]
            if alike and name not in alike:
                raise SetupError(f"{path} would go to input {name} by order, but is named like {alike[0]}; {_ADVICE}")


def _number(prefix: str, name: str) -> int | None:
    return int(match[1]) if (match := re.fullmatch(rf"{prefix}_?([0-9]{{1,9}})", name)) else None


def _are_alike(first: str, second: str) -> bool:
    """Tell whether the words of one name occur in the other, whatever their case and punctuation."""
    a, b = (" ".join(["", *re.findall(r"[^\W_]+", each.lower()), ""]) for each in (first, second))
    return a in b or b in a


def read_arrays(path: Path) -> dict[str, Array]:
    """Read the arrays in a file by their names. One that the file does not name has the empty name."""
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
        raise SetupError(f"{path} is not a NumPy file of plain arrays") from error
    if not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise SetupError(f"{path} is not a NumPy file of plain arrays")
    return {name: array.astype(array.dtype.newbyteorder("="), copy=False) for name, array in arrays.items()}
