"""What a run is asked to do: the command line, over the defaults in `[tool.graphcert]`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, get_args

import msgspec
from msgspec import Meta

from graphcert.interface.errors import SetupError, unknown
from graphcert.interface.toml_file import TomlFile

EFFORTS = ("smoke", "ci", "certify")
_Count = Annotated[int, Meta(ge=0)]
_Text = Annotated[str, Meta(pattern=r"\S")]
_Names = Annotated[tuple[_Text, ...], "a name or a list of names"]
_Flag = Annotated[bool, "true or false"]


@dataclass(frozen=True)
class Settings:
    """The options of a run. Beside each type stands how an error message describes it."""

    backend: _Names = ("simulator",)
    only: _Names = ()
    skip: _Names = ()
    inference_only: _Flag = False
    effort: Annotated[str, "smoke, ci or certify"] = "smoke"
    seed: Annotated[_Count, "a whole number from 0 up"] = 0
    out: Annotated[_Text, "a folder"] = "graphcert-results"
    against: Annotated[_Text | None, "one backend"] = None
    max_ulp: Annotated[_Count | None, "a whole number from 0 up"] = None
    waivers: _Names = ()
    known_bugs: _Flag = False
    write_waivers: Annotated[_Text | None, "a file"] = None
    claim: _Names = ()
    shard: Annotated[str | None, "written as I/N"] = None
    resume: _Flag = False
    jobs: Annotated[Annotated[int, Meta(ge=1, le=1024)] | None, "a number from 1 to 1024"] = None
    host: _Names = ()
    exitfirst: _Flag = False

    def without_suite(self) -> "Settings":
        """Drop the settings about requirements, for a command that examines none."""
        kept = ("backend", "effort", "seed", "out", "against", "max_ulp")
        return Settings(**{key: getattr(self, key) for key in kept})

    @property
    def part(self) -> tuple[int, int] | None:
        """The shard, and how many there are."""
        return _shard(self.shard) if self.shard else None


def is_claim_file(text: str) -> bool:
    return text.lower().endswith(".toml")


def _shard(text: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", text)
    return (int(match[1]), int(match[2])) if match and 1 <= int(match[1]) <= int(match[2]) else None


def load_settings(given: Mapping[str, Any], folder: Path) -> Settings:
    """Join the given options with the project's. `given` has None or an empty list for each that was left out."""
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
    if "claim" in defaults:
        claims = defaults["claim"]
        defaults["claim"] = tuple(str(path.parent / Path(x).expanduser()) if is_claim_file(x) else x for x in claims)
    return defaults


def _checked(key: str, value: Any, source: str) -> Any:
    known = {field.name: field for field in fields(Settings)}
    if key not in known:
        raise SetupError(source + unknown("key", key, known))
    type_, is_list = known[key].type, known[key].type == _Names
    try:
        value = msgspec.convert([value] if is_list and isinstance(value, str) else value, type_)
    except msgspec.ValidationError:
        raise SetupError(f"{source}{key.replace('_', '-')} must be {get_args(type_)[-1]}, not {value!r}") from None
    if key == "effort" and value not in EFFORTS:
        raise SetupError(source + unknown("effort", value, EFFORTS))
    if key == "shard" and not _shard(value):
        raise SetupError(f"{source}write a shard as I/N, with I from 1 to N, not {value!r}")
    return (tuple(name.strip() for name in value) or known[key].default) if is_list else value
