"""Reading waiver files."""

from datetime import date, datetime
from functools import partial
from pathlib import Path
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from graphcert.interface.errors import SetupError, unknown
from graphcert.interface.toml_file import TomlFile
from graphcert.results.waivers import COMPARISONS, Waiver

FORMAT = 1
_REQUIRED = ("requirement", "signature", "versions", "reason")
_KEYS = (*_REQUIRED, "backend", "link", "expires")
_SHARED = ("backend", "versions")  # may stand at the top, for every waiver of the file


def read_waivers(path: Path, by_name_alone: bool = False) -> list[Waiver]:
    file = TomlFile(path, path.name if by_name_alone else str(path))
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
    return [_waiver(file, index, table) for index, table in enumerate(tables)]


def _waiver(file: TomlFile, index: int, table: dict[str, Any]) -> Waiver:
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
    source = place() if place() != file.name else f"{file.name}, waiver {index + 1}"
    return Waiver(source=source, requirements=values.pop("requirement"), signatures=values.pop("signature"), **values)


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


_READERS: dict[str, Any] = {"requirement": _texts, "signature": _texts, "versions": _versions, "expires": _day}
