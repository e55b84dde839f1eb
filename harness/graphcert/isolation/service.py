"""The worker's side: it holds the backend, and turns each request into a reply of plain data."""

import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import ModelProto

from graphcert.interface.arrays import Array, are_identical, name_of
from graphcert.interface.backend import Manner
from graphcert.interface.codec import unpack
from graphcert.interface.containers import SEQUENCE, Nesting, from_user, itemized, items, nesting_of, nestings, to_user
from graphcert.interface.description import Description
from graphcert.interface.errors import SetupError, Unsupported, unknown
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.profile import declaring, read_profile
from graphcert.interface.program import Program
from graphcert.isolation.loading import Built, build_backend, loading_source
from graphcert.isolation.manners import Function, keeping_results, loaded, refilling_inputs, saved
from graphcert.isolation.replies import reply_of

_BATCH_SECONDS = 0.02
_WRAPPERS: dict[str, Callable[[Function], Function]] = {
    Manner.REFILLING_INPUTS: refilling_inputs,
    Manner.KEEPING_RESULTS: keeping_results,
}


class _Compiled(NamedTuple):
    function: Function
    containers: Mapping[str, Nesting]
    folder: object  # the temporary one that it was loaded from, which must last as long as it does


class Service:
    """The worker's side of a link. Compiled models and sessions are known to the other side by number.

    A request of several stages tells each to `announce`, so that a crash or a hang can be put down to one.
    """

    def __init__(self, announce: Callable[[str], None] = lambda stage: None) -> None:
        self._backend: Any = None
        self._announce, self._stage = announce, ""
        self._latest: _Compiled | None = None
        self._held: dict[int, Any] = {}
        self._numbers = count()
        self._bulk: Path | None = None  # the file through which large messages go

    def answer(self, request: bytes) -> bytes:
        method, *arguments = unpack(request, self._bulk)
        self._enter("")
        reply = reply_of(lambda: getattr(self, f"_{method}")(*arguments), self._bulk, stage=lambda: self._stage)
        if self._latest:
            self._announce("release")
            self._latest = None
            self._announce(self._stage)  # which is to blame if the worker now holds too much memory
        return reply

    def _enter(self, stage: str) -> None:
        self._stage = stage
        self._announce(stage)

    def _start(
        self, factory: str, options: Mapping[str, str], install: str, dump_folder: str, bulk: str
    ) -> dict[str, Any]:
        self._bulk = Path(bulk)
        try:
            self._built = build_backend(factory, options, Path(dump_folder))
        except ImportError as error:
            raise SetupError(f"{error}; install it with: {install}" if install else str(error)) from error
        self._backend = self._built.backend
        passes = self._passes()
        description = self._backend.describe() if hasattr(self._backend, "describe") else Description()
        if not isinstance(description, Description):
            raise SetupError(f"`describe` must return a graphcert.Description, not {type(description).__name__}")
        if description.profile:
            description = declaring(description, read_profile(Path(description.profile)) | {"profile": ""})
        capabilities = _capabilities(self._built)
        if len(description.devices) > 1 and "use" not in capabilities:
            raise SetupError("it lists several devices, so it needs a `use` method to be told which are leased to it")
        self._public_options = description.public_options
        has_build = "save" in capabilities and hasattr(self._backend, "build_id")
        build = str(self._backend.build_id() or "") if has_build else ""
        return {"description": description, "capabilities": capabilities, "passes": passes, "build": build}

    def _passes(self) -> list[str]:
        """Disable the passes that the user has named, and return those that can still be disabled."""
        listed = list(dict.fromkeys(self._backend.passes())) if _has_methods(self._backend, "passes", "disable") else []
        if bad := [name for name in listed if not isinstance(name, str) or not name or set(name) & set("+,= \n")]:
            raise SetupError(f"`passes` must return names without spaces, '+', ',' or '=', not {bad[0]!r}")
        self._without = [name.strip() for name in self._built.without.split("+") if name.strip()]
        if self._built.without and not listed:
            raise SetupError("without= needs an adapter with the methods `passes` and `disable`")
        for name in (name for name in self._without if name not in listed):
            raise SetupError(unknown("pass", name, listed, "`graphcert passes` lists them"))
        if self._without:
            self._disable([])
        return [name for name in listed if name not in self._without]

    def _disable(self, names: Sequence[str]) -> None:
        self._backend.disable([*self._without, *names])

    def _reproducer(self, model: ModelProto, inputs: dict[str, Array]) -> str:
        write = getattr(self._backend, "reproducer", None)
        source = write(model, {name: to_user(array) for name, array in inputs.items()}) if callable(write) else None
        return str(source or loading_source(self._built, self._public_options))

    def _use(self, devices: list[str]) -> None:
        self._backend.use(devices)

    def _reset(self, devices: list[str]) -> None:
        self._backend.reset(devices)

    def _hold(self, item: Any) -> int:
        number = next(self._numbers)
        self._held[number] = item
        return number

    def _save(self, model: ModelProto) -> bytes:
        return saved(self._backend, model)

    def _compile_and_execute(
        self,
        given: ModelProto | str,
        runs: list[dict[str, Array]],
        is_watched: bool,
        keeps: bool,
        manner: str,
        archive: bytes | None,
        is_baseline: bool,
    ) -> tuple[list[dict[str, Array]], int | None, list[str]]:
        """Compile and run. Return the first answers, the model's number if still needed, and the passes that fired."""
        is_by_path = isinstance(given, str) and _takes_files(self._backend) and not (is_watched or is_baseline)
        model = onnx.load(given, load_external_data=not is_by_path) if isinstance(given, str) else given
        containers = nestings(model.graph.output)  # first, since the backend may change the model
        fired: set[str] = set()
        if is_baseline:
            function, folder = self._backend.compile_baseline(model), None
        elif archive is not None:  # still in the stage `compile`, a word that stored waivers' signatures hold
            function, folder = loaded(self._backend, model, archive)
        elif is_by_path:
            function, folder = self._backend.compile_file(Path(str(given))), None
        else:
            function, folder = self._backend.compile(model, **{"fired": fired} if is_watched else {}), None
        self._latest = _Compiled(_WRAPPERS.get(manner, lambda plain: plain)(function), containers, folder)
        self._enter("run")
        answers = _first_answers(self._latest, runs)
        number = self._hold(self._latest) if keeps or len(answers) < len(runs) else None
        return answers, number, sorted(map(str, fired))

    def _execute(self, number: int, runs: list[dict[str, Array]]) -> list[dict[str, Array]]:
        return _first_answers(self._held[number], runs)

    def _open(self, program: Program) -> int:
        return self._hold(self._backend.open(program))

    def _session(self, number: int, method: str, *arguments: Any) -> Any:
        session = self._held[number]
        if not hasattr(session, method):
            if method == "close":
                return None
            raise Unsupported(f"the backend's sessions have no `{method}` method")
        if method == "run":
            return _checked_call(session.run, *arguments)
        result = getattr(session, method)(*arguments)
        expected = _RESULTS.get(method)
        if expected is None:
            return None
        if not isinstance(result, expected):
            raise Failure(Cause.WRONG_TYPE, f"`{method}` returned a {type(result).__name__}")
        return result

    def _release(self, numbers: list[int]) -> None:
        for number in numbers:
            self._held.pop(number, None)


_RESULTS: dict[str, Any] = {
    "checkpoint": ModelProto,
    "get_seed": int | np.integer,
    "get_generator_state": bytes,
    "provenance": list,
}


def _capabilities(built: Built) -> list[str]:
    backend, saves = built.backend, _has_methods(built.backend, "save", "load")
    found = {
        **{name: hasattr(backend, name) for name in ("compile", "open", "use", "reset", "compile_baseline")},
        "save": saves,
        "saves anywhere": saves and getattr(backend, "saves_without_device", False) is True,
        "compile_file": _takes_files(backend),
        "threads": built.takes_threads,
        "all runs": hasattr(backend, "needs_all_runs_at_once"),  # only our own adapters have that
        "fired": hasattr(backend, "compile") and "fired" in inspect.signature(backend.compile).parameters,
    }
    return [name for name, is_there in found.items() if is_there]


def _has_methods(backend: Any, *names: str) -> bool:
    return all(callable(getattr(backend, name, None)) for name in names)


def _takes_files(backend: Any) -> bool:
    """Tell whether an adapter has `compile_file`. One that it inherits would go round a `compile` of its own."""
    owners = (vars(each) for each in type(backend).__mro__ if vars(each).keys() & {"compile", "compile_file"})
    return "compile_file" in next(owners, ())


def _first_answers(compiled: _Compiled, runs: list[dict[str, Array]]) -> list[dict[str, Array]]:
    """Answer the runs that fit in a short time. The rest are asked for again, so each slow one has its own limit."""
    if run_all := getattr(compiled.function, "run_all_at_once", None):  # only our own adapters have it
        return list(run_all(runs))
    answers, started = [], time.monotonic()
    for inputs in runs:
        answers.append(_checked_call(compiled.function, inputs, compiled.containers))
        if time.monotonic() > started + _BATCH_SECONDS:
            break
    return answers


def _checked_call(
    function: Function, inputs: dict[str, Array], containers: Mapping[str, Nesting] | None = None
) -> dict[str, Array]:
    """Call a compiled model, and check that it keeps its inputs and returns arrays by name.

    `containers` has the outputs that are not tensors.
    """
    copies = {name: _copied(array) for name, array in inputs.items()}
    outputs = function({name: to_user(array) for name, array in copies.items()})
    for (name, array), copy in zip(itemized(inputs).items(), itemized(copies).values(), strict=True):
        if not are_identical(copy.ravel(), array.ravel()):
            raise Failure(Cause.WRONG_VALUE, f"the backend wrote into its input {name}")
    if not isinstance(outputs, Mapping):
        raise Failure(Cause.WRONG_TYPE, f"outputs must be a dict from names to arrays, not a {type(outputs).__name__}")
    return {str(name): _as_array(str(name), value, (containers or {}).get(name)) for name, value in outputs.items()}


def _copied(array: Array) -> Array:
    """Copy a tensor or container. Raises `ValueError` unless it holds numbers."""
    if nesting := nesting_of(array):
        return nesting.holding(map(_copied, items(array)))
    name_of(array.dtype)
    return array.copy()


def _as_array(name: str, value: Any, nesting: Nesting | None) -> Array:
    try:
        return _copied(from_user(value, nesting) if nesting else np.asarray(value))  # the next run may reuse a buffer
    except (TypeError, ValueError):
        wanted = "a list of arrays" if nesting and SEQUENCE in nesting.kinds else "an array of numbers"
        raise Failure(Cause.WRONG_TYPE, f"{name} is a {type(value).__name__}, not {wanted}") from None
