"""Reading waiver files."""

import math
import re
import sys
from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from graphcert.interface.errors import SetupError, unknown
from graphcert.interface.failure import SEVERITIES
from graphcert.interface.toml_file import TomlFile
from graphcert.results.waivers import COMPARISONS, Limits, Waiver
from graphcert.tensors.types import ALL_TYPES, FLOAT8_E8M0

FORMAT = 1
_REQUIRED = ("requirement", "signature", "versions", "reason")
_LIMITS = tuple(vars(Limits()))
_KEYS = (*_REQUIRED, *_LIMITS, "backend", "link", "expires")
_SHARED = ("backend", "versions")  # may stand at the top, for every waiver of the file


def read_waivers(path: Path, by_name_alone: bool = False) -> list[Waiver]:
    """Read a waiver file. Each `source` goes on the certificate, so it names no folder outside the current one."""
    file, whole = TomlFile(path), path.resolve()
    name = str(whole.relative_to(Path.cwd())) if whole.is_relative_to(Path.cwd()) and not by_name_alone else path.name
    number = file.data.get("format", FORMAT)
    if type(number) is not int or number < 1:
        raise SetupError(f"{file.place(key='format')}: format must be {FORMAT}, not {number!r}")
    if number > FORMAT:
        raise SetupError(f"{path} has format {number}, and this graphcert reads up to {FORMAT}; upgrade it")
    if (key := next((key for key in file.data if key not in ("format", "waiver", *_SHARED)), None)) is not None:
        hint = f"{key} belongs under a [[waiver]] line" if key in _KEYS else ""
        raise SetupError(f"{file.place(key=key)}: {hint or unknown('key', key, ('format', 'waiver', *_SHARED))}")
    tables = file.data.get("waiver", [])
    tables = [tables] if isinstance(tables, dict) else tables
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise SetupError(f"{file.place(key='waiver')}: start each waiver with a line [[waiver]]")
    return [_waiver(file, name, index, table) for index, table in enumerate(tables)]


def _waiver(file: TomlFile, name: str, index: int, table: dict[str, Any]) -> Waiver:
    place = partial(file.place, "waiver", index=index)
    if strays := [key for key in table if key not in _KEYS]:
        raise SetupError(f"{place(strays[0])}: {unknown('key', strays[0], _KEYS)}")
    given, values = {key: file.data[key] for key in _SHARED if key in file.data} | table, {}
    if missing := [key for key in _REQUIRED if key not in given]:
        raise SetupError(f"{place()}: this waiver has no {missing[0]}")
    for key, value in given.items():
        try:
            values[key] = _READERS.get(key, _text)(value)
        except ValueError as error:
            raise SetupError(f"{place(key) if key in table else file.place(key=key)}: {key} {error}") from None
    source = name + (place().removeprefix(file.name) or f", waiver {index + 1}")
    limits = Limits(**{key: values.pop(key) for key in _LIMITS if key in values})
    requirements, signatures = values.pop("requirement"), values.pop("signature")
    return Waiver(source=source, requirements=requirements, signatures=signatures, limits=limits, **values)


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"must be some text in quotes, not {value!r}")
    return " ".join(value.split())


def _texts(value: Any) -> list[str]:
    return [_text(item) for item in (value if isinstance(value, list) and value else [value])]


def _versions(value: Any) -> list[str]:
    for wanted in (each for each in _texts(value) if each.startswith(COMPARISONS)):
        try:
            SpecifierSet(wanted)
        except InvalidSpecifier:
            raise ValueError(f'must be like "1.4.*" or ">=1.2,<1.5", not {wanted!r}') from None
    return _texts(value)


def _day(value: Any) -> str:
    try:
        day = value if isinstance(value, date) else datetime.fromisoformat(value.strip())
    except (AttributeError, ValueError):
        raise ValueError(f"must be a date as YYYY-MM-DD, not {value!r}") from None
    return day.isoformat()[:10]


def _names(value: Any) -> list[str]:
    return [] if value == [] else _texts(value)


def _types(value: Any) -> list[str]:
    known = [each.name for each in (*ALL_TYPES, FLOAT8_E8M0)]
    for name in (name for name in _names(value) if name not in known):
        raise ValueError(f"has an {unknown('type', name, known)}")
    return _names(value)


def _size(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ValueError(f"must be a finite number from 0 up, without quotes, not {value!r}")
    return float(min(value, sys.float_info.max))


def _errors(value: Any) -> float | dict[str, float]:
    if not isinstance(value, dict):
        return _size(value)
    sizes = {re.sub("[-_]", " ", key): _size(size) for key, size in value.items()}
    for key in (key for key in sizes if key not in SEVERITIES):
        raise ValueError(f"has an {unknown('severity', key, SEVERITIES)}")
    return sizes


_READERS: dict[str, Any] = {
    **dict.fromkeys(("requirement", "signature", "passes"), _texts),
    "versions": _versions,
    "expires": _day,
    "max_error": _errors,
    "types": _types,
    "attributes": _names,
}
