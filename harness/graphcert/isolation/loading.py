"""Building a backend from its factory's import string and the options that the user typed."""

import importlib
import importlib.util
import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from graphcert.interface.errors import SetupError, unknown
from graphcert.interface.publishing import without_paths
from graphcert.interface.spec import COMMON_OPTIONS, TRUE_WORDS, parse_flag

DUMP_FOLDER, WITHOUT = "dump_folder", "without"


def load_object(reference: str) -> Any:
    """Import the object that `package.module:name` or `path/to/file.py:name` refers to."""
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
    """A factory returns this to have another factory build the backend."""

    reference: str
    options: Mapping[str, str]


class Built(NamedTuple):
    """A backend, with the factory that made it. `without` is that option, unless the factory has taken it."""

    backend: Any
    reference: str
    arguments: Mapping[str, Any]
    takes_threads: bool
    without: str


def build_backend(reference: str, options: Mapping[str, str], dump_folder: Path) -> Built:
    factory = load_object(reference)
    if not callable(factory) or ("model" in inspect.signature(factory).parameters and "model" not in options):
        raise SetupError(f"{reference} must be a class or function that returns an object with a `compile` method")
    arguments = _arguments(factory, options, dump_folder)
    backend = factory(**arguments)
    if isinstance(backend, Elsewhere):
        return build_backend(*backend, dump_folder)
    if not (hasattr(backend, "compile") or hasattr(backend, "open")):
        raise SetupError(f"{reference} gave a {type(backend).__name__}, which has no `compile` or `open` method")
    without = "" if WITHOUT in arguments else options.get(WITHOUT, "")
    return Built(backend, reference, arguments, "threads" in inspect.signature(factory).parameters, without)


def _arguments(factory: Callable[..., Any], options: Mapping[str, str], dump_folder: Path) -> dict[str, Any]:
    parameters = inspect.signature(factory).parameters.values()
    named = {p.name: p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    arguments: dict[str, Any] = {DUMP_FOLDER: dump_folder} if named.pop(DUMP_FOLDER, None) else {}
    for key, text in options.items():
        if key in named or takes_any:
            arguments[key] = _converted(key, text, named[key]) if key in named else text
        elif key != WITHOUT:
            raise SetupError(unknown("option", key, (*named, *COMMON_OPTIONS, WITHOUT)))
    for key, parameter in named.items():
        if key not in arguments and parameter.default is parameter.empty:
            raise SetupError(f"option {key} is required, as in NAME:{key}=VALUE")
    return arguments


def _converted(key: str, text: str, parameter: inspect.Parameter) -> Any:
    """Convert an option's text to the type of its annotation or, failing that, of its default."""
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


def private_source(option: str, convert: str = "") -> str:
    """Write the expression by which a bug report's script reads a private option from the environment."""
    source = f"private_option({option!r})"
    return f"{convert}({source})" if convert else source


def import_source(reference: str, alias: str, option: str) -> str:
    """Write Python source that does what `load_object` does. An absolute path is asked for, as that `option`."""
    location, _, name = reference.rpartition(":")
    if not location.endswith(".py"):
        return f"from {location} import {name} as {alias}"
    given = f'{private_source(option)}.rpartition(":")[0]' if Path(location).is_absolute() else repr(location)
    lines = f"path = Path({given}).expanduser()", "sys.path.append(str(path.parent))"
    return "\n".join(["import runpy\nimport sys\n", *lines, f"{alias} = runpy.run_path(str(path))[{name!r}]"])


def loading_source(built: Built, public_options: Collection[str]) -> str:
    """Write the part of a bug report's script that builds an adapter which has no `reproducer` of its own."""

    def source(key: str, value: object) -> str:
        if key in (*public_options, "threads", WITHOUT) and without_paths(str(value)) == str(value):
            return repr(value)
        if isinstance(value, bool):
            return f"{private_source(key)}.lower() in {TRUE_WORDS!r}"
        return private_source(key, type(value).__name__ if isinstance(value, int | float) else "")

    lines = [import_source(built.reference, "factory", "factory")]
    given = [f"{key!r}: {source(key, value)}" for key, value in built.arguments.items() if key != DUMP_FOLDER]
    dumps = f", {DUMP_FOLDER}=Path()" * (DUMP_FOLDER in built.arguments)
    lines.append(f"adapter = factory(**{{{', '.join(given)}}}{dumps})" if given or dumps else "adapter = factory()")
    if built.without:
        lines.append(f"adapter.disable({built.without.split('+')!r})")
    return "\n".join(["# This goes through the adapter, and needs what that imports.", *lines, _THROUGH_ADAPTER])


_THROUGH_ADAPTER = """

def build(model):
    run = adapter.compile(model)
    return lambda inputs: list(map(run(inputs).get, [value.name for value in model.graph.output]))
"""
