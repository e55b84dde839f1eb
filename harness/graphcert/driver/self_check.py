"""A tiny model, run before anything else, whose answers tell the usual mistakes in an adapter apart."""

import contextlib
import time

import numpy as np

from graphcert.driver.target import Target
from graphcert.generate.graphs import graph_case
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.errors import SetupError, Unsupported
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.hooks import Registration
from graphcert.interface.spec import Spec
from graphcert.ops.builder import Builder

_QUICK_SECONDS = 0.02
_COUNTING = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
# Neither the inputs nor the outputs are declared in alphabetical order.
_FIRST = {"weight": 16 * _COUNTING, "bias": _COUNTING}
_SECOND = {name: -values for name, values in reversed(_FIRST.items())}


def start_checked(spec: Spec, registration: Registration) -> Target:
    """Start a backend, and put it through the self-check unless its SPEC says otherwise."""
    with contextlib.ExitStack() as unless_fit:
        backend = unless_fit.enter_context(contextlib.closing(Target.start(spec, registration)))
        if spec.self_check:
            _self_check(backend)
        unless_fit.pop_all()
    return backend


def _self_check(backend: Target) -> None:
    """Raise `SetupError` for a known mistake in an adapter. Any other failure is left to the requirements."""
    try:
        mistake = _mistake(*probe(backend))
    except Unsupported:
        return
    except Failure as failure:
        backend.note_crash(failure, "the self-check's Add and Sub")
        mistake = _mistake_behind(failure)
    if mistake:
        otherwise = "if the mistake is the compiler's, self_check=false lets the requirements show it"
        raise SetupError(f"the adapter of {backend.name} fails its self-check: {mistake} ({otherwise})")


def probe(backend: Target) -> list[Arrays]:
    builder = Builder(backend.usual_opset)
    weight, bias = (builder.input(name, values) for name, values in _FIRST.items())
    model = graph_case((weight + bias).named("total"), (weight - bias).named("difference")).model
    started = time.monotonic()
    answers: list[Arrays] = backend.attempt(lambda: [backend.run(model, inputs) for inputs in (_FIRST, _SECOND)])
    backend.source.probe_seconds = time.monotonic() - started
    return answers


def seconds_for_a_model(backend: Target) -> float:
    """Tell how long the self-check took. A slow one is repeated, since a first compile may load libraries."""
    if backend.source.probe_seconds > _QUICK_SECONDS:
        with contextlib.suppress(Unsupported, Failure):
            probe(backend)
    return backend.source.probe_seconds


def _mistake_behind(failure: Failure) -> str | None:
    if failure.cause is Cause.WRONG_TYPE:
        return f"{failure.summary}. Return each output as a NumPy array, under its name in model.graph.output"
    if (failure.details.get("stage"), failure.details.get("exception")) == ("run", "KeyError"):
        return f"{failure.summary}. Inputs come in a dict, under their names in model.graph.input: {list(_FIRST)}"
    return None


def _mistake(first: Arrays, second: Arrays) -> str | None:
    weight, bias = _FIRST.values()
    right = {"total": weight + bias, "difference": weight - bias}
    if not (right.keys() <= first.keys() and right.keys() <= second.keys()):
        return f"the outputs are named {list(first)}. They must have their names in model.graph.output: {list(right)}"
    if wrong := [values.dtype for name, values in first.items() if name in right and values.dtype != np.float32]:
        return f"a float32 output came back as {wrong[0]}. Return each in the element type that the model declares"

    def gave(outputs: Arrays, total: Array, difference: Array) -> bool:
        return np.array_equal(outputs["total"], total) and np.array_equal(outputs["difference"], difference)

    total, difference = right.values()
    if gave(first, difference, total) or gave(first, -difference, total):
        return "two outputs are swapped. Pair them with their names in the order of model.graph.output"
    if gave(first, total, -difference) or gave(second, -total, difference):
        return "two inputs are swapped. Look each up by name, in the order of model.graph.input, and not of the dict"
    if gave(first, total, total) or gave(first, difference, difference):
        return "two outputs came back in one reused buffer. Copy each before the buffer is written again"
    if gave(second, total, difference):
        return "a second run returned the first one's answer. A reused buffer must be filled and read again each time"
    return None
