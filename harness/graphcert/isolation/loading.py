"""Building a backend from its factory's import string and the options that the user typed."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from graphcert.interface.errors import SetupError, unknown
from graphcert.interface.spec import COMMON_OPTIONS, parse_flag

DUMP_FOLDER = "dump_folder"


def load_object(reference: str) -> Any:
    """What `package.module:name` or `path/to/file.py:name` refers to."""
    location, _, name = reference.rpartition(":")
    if not location or not name:
        raise SetupError(f"write the factory as file.py:name or package.module:name, not {reference!r}")
    module = _load_file(Path(location).expanduser()) if location.endswith(".py") else importlib.import_module(location)
    if not hasattr(module, name):
        raise SetupError(f"{location}: " + unknown("name", name, (n for n in vars(module) if not n.startswith("_"))))
    return getattr(module, name)


def _load_file(path: Path) -> Any:
    if not path.is_file():
        raise SetupError(f"there is no file {path}")
    spec = importlib.util.spec_from_file_location(f"graphcert_adapter_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.append(str(path.resolve().parent))  # for the modules beside it
    spec.loader.exec_module(module)
    return module


class Elsewhere(NamedTuple):
    """What a factory returns to have the backend built by another."""

    reference: str
    options: Mapping[str, str]


def build_backend(reference: str, options: Mapping[str, str], dump_folder: Path) -> tuple[Any, bool]:
    """The backend, and whether its factory has the option `threads`."""
    factory = load_object(reference)
    if not callable(factory) or ("model" in inspect.signature(factory).parameters and "model" not in options):
        raise SetupError(f"{reference} must be a class or function that returns an object with a `compile` method")
    backend = factory(**_arguments(factory, options, dump_folder))
    if isinstance(backend, Elsewhere):
        return build_backend(*backend, dump_folder)
    if not (hasattr(backend, "compile") or hasattr(backend, "open")):
        raise SetupError(f"{reference} gave a {type(backend).__name__}, which has no `compile` or `open` method")
    return backend, "threads" in inspect.signature(factory).parameters


def _arguments(factory: Callable[..., Any], options: Mapping[str, str], dump_folder: Path) -> dict[str, Any]:
    parameters = inspect.signature(factory).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    arguments: dict[str, Any] = {DUMP_FOLDER: dump_folder} if named.pop(DUMP_FOLDER, None) else {}
    for key, text in options.items():
        if key not in named and not takes_any:
            raise SetupError(unknown("option", key, (*named, *COMMON_OPTIONS)))
        arguments[key] = _converted(key, text, named[key]) if key in named else text
    for key, parameter in named.items():
        if key not in arguments and parameter.default is parameter.empty:
            raise SetupError(f"option {key} is required, as in NAME:{key}=VALUE")
    return arguments


def _converted(key: str, text: str, parameter: inspect.Parameter) -> Any:
    """The option in the type of its annotation or, failing that, of its default."""
    annotation = parameter.annotation if parameter.annotation is not parameter.empty else type(parameter.default)
    kinds = str(getattr(annotation, "__name__", annotation)).replace(" ", "").split("|")
    if "bool" in kinds:
        return parse_flag(key, text)
    for number, word in ((int, "a whole number"), (float, "a number")):
        if number.__name__ in kinds:
            try:
                return number(text)
            except ValueError:
                raise SetupError(f"option {key} must be {word}, not {text!r}") from None
    return text
