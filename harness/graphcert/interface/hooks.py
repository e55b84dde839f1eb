"""The hooks through which plugins add backends, requirements and operators, and receive results."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pluggy

from graphcert.interface.custom import CustomOperator
from graphcert.interface.errors import unknown

hookspec = pluggy.HookspecMarker("graphcert")
hookimpl = pluggy.HookimplMarker("graphcert")

OWN_PACKAGES = "graphcert", "graphcert_backends", "graphcert_conformance"
KINDS = ("reference", "simulator", "hardware")


@dataclass(frozen=True)
class Registration:
    """A backend's entry in the list. Nothing is imported until a worker needs it.

    `factory` is `package.module:name` or `path/to/file.py:name`. `install` is the command that we show when the
    factory cannot be imported. `requires` names the modules whose presence means that the backend is installed.
    `waivers` is the path of a file with its known bugs.
    """

    name: str
    kind: str
    factory: str
    install: str = ""
    requires: tuple[str, ...] = ()
    summary: str = ""
    waivers: str = ""

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", self.name):
            raise ValueError(f"a backend's name takes letters, digits, '.', '-' and '_', not {self.name!r}")
        if isinstance(self.requires, str):
            object.__setattr__(self, "requires", (self.requires,))
        if self.kind not in KINDS:
            raise ValueError(unknown("kind of backend", self.kind, KINDS))
        if not isinstance(self.factory, str) or ":" not in self.factory:
            raise ValueError(f"the factory must be a string like 'package.module:name', not {self.factory!r}")


@dataclass(frozen=True)
class PlantedFault:
    """A backend that is wrong on purpose. `breaks` has prefixes of the ids that should notice, its own family first.

    Only a mechanical fault has a `kind`. One that `is_equivalent` leaves every answer right, and must not be caught.
    """

    name: str
    summary: str
    spec: str
    breaks: tuple[str, ...]
    kind: str = ""
    survives_because: str = ""
    is_equivalent: bool = False


@dataclass(frozen=True)
class Claim:
    """A named, versioned set of requirement ids.

    A `native` one is about the backend's own sessions. One that `is_strict` needs a waiver for each refusal.
    One that `follows_declaration` has prefixes for ids, and takes what a backend declares of their plain graphs.
    The `conditional` ones among its requirements need more than the claim is about. They count where they are decided.
    """

    name: str
    version: int
    summary: str
    requirements: tuple[str, ...]
    native: bool = False
    is_strict: bool = False
    follows_declaration: bool = False
    conditional: tuple[str, ...] = ()


@dataclass(frozen=True)
class InputFormat:
    """A format that an export hands over beside ONNX. `translate` takes a model and inputs, or raises `Unsupported`."""

    file_name: str
    translate: Callable[[Any, Any], str]
    declared: Mapping[str, Any]  # fields of a description


@hookspec(firstresult=True)
def graphcert_private_input_format(name: str) -> InputFormat | None:
    """Return the format that the option `input` names, or None for ONNX."""
    raise NotImplementedError


@hookspec
def graphcert_private_claims() -> Iterable[Claim]:
    """Return the claims that can be made."""
    raise NotImplementedError


@hookspec
def graphcert_private_faults() -> Iterable[PlantedFault]:
    """Return the faults that `graphcert faults` tries."""
    raise NotImplementedError


@hookspec
def graphcert_backends() -> Iterable[Registration]:
    """Return the backends that this plugin offers."""
    raise NotImplementedError


@hookspec
def graphcert_requirements() -> Iterable[str]:
    """Return the names of modules with requirements, or of packages whose `test_*` modules have them."""
    raise NotImplementedError


@hookspec
def graphcert_operators() -> Iterable[CustomOperator]:
    """Return the operators of this plugin's own domains."""
    raise NotImplementedError


@hookspec
def graphcert_results(results: dict[str, Any], folder: Path) -> None:
    """Receive the contents of `results.json` when a run ends, with the folder that holds it."""
