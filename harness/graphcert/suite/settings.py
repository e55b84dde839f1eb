"""What a run is asked to do: the command line, over the defaults in `[tool.graphcert]`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from graphcert.interface.errors import SetupError, unknown
from graphcert.interface.toml_file import TomlFile

EFFORTS = ("smoke", "ci", "certify")
_TEXTS = {"out": "a folder", "against": "one backend", "write_waivers": "a file"}


@dataclass(frozen=True)
class Settings:
    backend: Sequence[str] = ("simulator",)
    only: Sequence[str] = ()
    effort: str = "smoke"
    seed: int = 0
    out: str = "graphcert-results"
    against: str | None = None
    max_ulp: int | None = None
    waivers: Sequence[str] = ()
    known_bugs: bool = False
    write_waivers: str | None = None
    claim: Sequence[str] = ()
    shard: str | None = None
    resume: bool = False
    jobs: int | None = None
    host: Sequence[str] = ()

    def without_suite(self) -> "Settings":
        """For a command that examines no requirements, and so takes none of the defaults about them."""
        return Settings(self.backend, (), self.effort, self.seed, self.out, self.against, self.max_ulp)

    @property
    def part(self) -> tuple[int, int] | None:
        """The shard, and how many there are."""
        return _shard(self.shard) if self.shard else None


def _shard(text: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    return (int(match[1]), int(match[2])) if match and 1 <= int(match[1]) <= int(match[2]) else None


def load_settings(given: Mapping[str, Any], folder: Path) -> Settings:
    """`given` has None or an empty list for each option that was left out."""
    chosen = {key: value for key, value in given.items() if value is not False and value not in (None, (), [])}
    settings = Settings(**(_defaults(folder) | {key: _checked(key, value, "") for key, value in chosen.items()}))
    if settings.max_ulp is not None and not settings.against:
        raise SetupError("--max-ulp limits the distance from another backend; name that one with --against")
    return settings


def _defaults(folder: Path) -> dict[str, Any]:
    path = next((path for parent in (folder, *folder.parents) if (path := parent / "pyproject.toml").is_file()), None)
    if path is None:
        return {}
    file = TomlFile(path)
    tools = file.data.get("tool", {})
    table = tools.get("graphcert", {}) if isinstance(tools, dict) else {}
    if not isinstance(table, dict):
        raise SetupError(f"{file.place('tool.graphcert')}: write [tool.graphcert] once, as a table")
    table = {key.replace("-", "_"): value for key, value in table.items()}
    defaults = {key: _checked(key, value, f"{file.place('tool.graphcert', key)}: ") for key, value in table.items()}
    if "out" in defaults:
        defaults["out"] = str(path.parent / Path(defaults["out"]).expanduser())
    if "waivers" in defaults:
        defaults["waivers"] = tuple(str(path.parent / Path(each).expanduser()) for each in defaults["waivers"])
    return defaults


def _checked(key: str, value: Any, source: str) -> Any:
    known = {field.name: field.default for field in fields(Settings)}
    if key not in known:
        raise SetupError(source + unknown("key", key, known))
    if isinstance(known[key], tuple):
        value = [value] if isinstance(value, str) else value
        if not isinstance(value, list | tuple) or not all(isinstance(item, str) and item.strip() for item in value):
            raise SetupError(f"{source}{key} must be a name or a list of names, not {value!r}")
        return tuple(item.strip() for item in value) or known[key]
    if key == "effort" and value not in EFFORTS:
        raise SetupError(source + unknown("effort", str(value), EFFORTS))
    if key in ("seed", "max_ulp") and (type(value) is not int or value < 0):
        raise SetupError(f"{source}{key.replace('_', '-')} must be a whole number from 0 up, not {value!r}")
    if key == "jobs" and (type(value) is not int or not 1 <= value <= 1024):
        raise SetupError(f"{source}the number of jobs must be from 1 to 1024, not {value!r}")
    if key == "shard" and not (isinstance(value, str) and _shard(value)):
        raise SetupError(f"{source}write a shard as I/N, with I from 1 to N, not {value!r}")
    if known[key] is False and type(value) is not bool:
        raise SetupError(f"{source}{key.replace('_', '-')} must be true or false, not {value!r}")
    if key in _TEXTS and not (isinstance(value, str) and value):
        raise SetupError(f"{source}{key.replace('_', '-')} must be {_TEXTS[key]}, not {value!r}")
    return value
