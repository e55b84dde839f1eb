"""A profile: a device's datasheet as a TOML file. Its keys are fields of `Numerics` and of `Description`."""

import json
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import msgspec

from graphcert.interface.description import Description
from graphcert.interface.errors import SetupError, unknown
from graphcert.interface.numerics import Numerics
from graphcert.interface.toml_file import TomlFile

_NUMERICS = [each.name for each in fields(Numerics)]
_NAMES = list[str], "a list of names"
_DESCRIBED: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(("element_types", "op_types", "containers", "domains", "constant_operands"), _NAMES),
    **dict.fromkeys(("opset", "pack"), (int, "a whole number")),
    "size_limits": (dict[str, int], "a table of whole numbers"),
    **dict.fromkeys(("static_shapes", "reuses_results"), (bool, "true or false")),
}


def read_profile(path: Path) -> dict[str, Any]:
    """Read what a profile declares. Raises `SetupError` with the line of the first mistake."""
    file, declared = TomlFile(path), dict[str, Any]()
    for typed, value in file.data.items():
        if (key := typed.replace("-", "_")) in declared:
            raise SetupError(f"{file.place(key=typed)}: {key} is given twice")
        # Each function is checked alone, so that the message has its own line.
        parts = value.items() if key == "functions" and isinstance(value, dict) else [(key, None)]
        for name, entry in parts:
            try:
                _require_valid(key, value if entry is None else {name: entry})
            except ValueError as error:
                raise SetupError(f"{file.place(key if entry is not None else '', name)}: {error}") from None
        declared[key] = value
    return declared


def _require_valid(key: str, value: Any) -> None:
    if key not in (*_NUMERICS, *_DESCRIBED):
        raise ValueError(unknown("key", key, (*_NUMERICS, *_DESCRIBED), "`graphcert probe --write` shows them"))
    type_, wording = _DESCRIBED.get(key, (Any, ""))
    try:
        msgspec.convert(value, type_)
    except msgspec.ValidationError:
        raise ValueError(f"{key} must be {wording}, not {value!r}") from None
    declaring(Description(), {key: value})


def declaring(description: Description, declared: Mapping[str, Any]) -> Description:
    """Put declarations in the place of a description's own. A field of `Numerics` goes by its name alone."""
    numerics = replace(description.numerics, **{key: x for key, x in declared.items() if key in _NUMERICS})
    return replace(description, numerics=numerics, **{key: x for key, x in declared.items() if key not in _NUMERICS})


def in_toml(value: Any) -> str:
    """Write a value of a profile. JSON spells numbers, truth values, texts and their lists as TOML does."""
    if isinstance(value, Mapping):
        return f"{{ {', '.join(f'{key} = {in_toml(each)}' for key, each in value.items())} }}"
    return json.dumps(value)
