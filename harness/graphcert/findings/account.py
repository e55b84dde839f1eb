"""The readable account in a finding."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from textwrap import indent
from typing import Any

import numpy as np
import onnx

from graphcert.interface.arrays import Arrays, initializers
from graphcert.interface.cases import Case, Event, GraphCase, Run, TrainingCase, Update, model_of
from graphcert.interface.containers import itemized
from graphcert.interface.failure import WrongMap
from graphcert.interface.optimizer import Hyperparameter, Optimizer
from graphcert.interface.program import Program
from graphcert.models.testdata import MODEL_FILE
from graphcert.results.files import ORIGINAL_FOLDER
from graphcert.results.records import USERS_MODEL
from graphcert.results.text import replay_command

_INLINE_ELEMENTS, _LISTED_RUNS = 16, 8


def account(record: Mapping[str, Any], headline: str, case: Case, files: Sequence[str]) -> str:
    backend, details, model = record["backend"], record["details"], model_of(case)
    sections = {
        "Before you pass it on": USERS_MODEL * record["holds_users_model"],
        "Rule": record["rule"],
        "What happened": headline,
        "Signature, for a waiver": "\n".join(record["signatures"]),
        "What a waiver's limits are held against": _measures(record) if record["signatures"] else "",
        "Wrong elements": "\n".join(
            f"{details.get('tensor', '')}{each['index'] or ''} is {each['actual']}; it must be {each['expected']}"
            for each in details.get("elements", ())
        ),
        "Where they lie": _places(details["map"]) if "map" in details else "",
        "Graph": graph_text(model),
        "Constants": _arrays(initializers(model)),
        "Inputs": _arrays(case.inputs) if isinstance(case, GraphCase) else "",
        "Inputs of later runs": _later(case.later) if isinstance(case, GraphCase) else "",
        "Program": "\n".join(_program(case.program)) if isinstance(case, TrainingCase) else "",
        "History": "\n".join(map(_event, case.history)) if isinstance(case, TrainingCase) else "",
        "Traceback": details.get("traceback", ""),
        "The backend's output": details.get("output", ""),
        "Replay, in this folder": replay_command(".", backend["spec"], backend.get("against")),
    }
    if any(name.startswith("step/") for name in files):
        sections["The step as a plain model"] = "step/ has the graph that the compiler was given, with its inputs."
    if dumps := [name for name in files if name.startswith("dumps/")]:
        sections["What the backend dumped, such as the graph in its own format"] = "\n".join(dumps[:10])
    if f"{ORIGINAL_FOLDER}/{MODEL_FILE}" in files:
        sections["The case as it was found"] = f"{ORIGINAL_FOLDER}/ has it, and is replayed in the same way."
    title = (
        f"{record['requirement']}: {record['cause']} on {backend['backend']} {backend['version']} ({record['route']})"
    )
    body = (f"{name}\n{indent(text.rstrip(), '    ')}" for name, text in sections.items() if text)
    return "\n\n".join([title, *body]) + "\n"


def graph_text(model: onnx.ModelProto, most_elements: float = _INLINE_ELEMENTS) -> str:
    """Return the model in ONNX's text syntax. Constants with more elements than this are shown as inputs."""
    short = deepcopy(model)
    del short.graph.initializer[:]
    declared = {value.name for value in short.graph.input}
    for tensor in model.graph.initializer:
        if np.prod(tensor.dims) <= most_elements:
            array = onnx.numpy_helper.to_array(tensor)  # the printer leaves raw data out
            short.graph.initializer.append(onnx.helper.make_tensor(tensor.name, tensor.data_type, tensor.dims, array))
        elif tensor.name not in declared:
            short.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
    return onnx.printer.to_text(short)


def _measures(record: Mapping[str, Any]) -> str:
    errors = [f"{error:.3g}{severity and f' ({severity})'}" for severity, error in record["errors"].items()]
    listed = {"error": errors, **{key: record[key] or () for key in ("types", "attributes", "passes")}}
    return "\n".join(f"{key}: {', '.join(values)}" for key, values in listed.items() if values)


def _places(found: WrongMap) -> str:
    at = f" at {found['sizes']}" if found["sizes"] else ""
    return "\n".join([f"As found{at}, {found['wrong']:,} in {found['tensor']}{found['shape']}", *found["ranges"]])


def _later(runs: Sequence[Arrays]) -> str:
    skipped = [f"{len(runs) - _LISTED_RUNS} runs, and then:"] if len(runs) > _LISTED_RUNS else []
    return "\n\n".join([*skipped, *map(_arrays, runs[-_LISTED_RUNS:])])


def _arrays(arrays: Arrays) -> str:
    def shown(values: Any) -> str:
        plain = values.astype(np.float32) if values.dtype.kind == "V" else values
        return np.array2string(
            plain.ravel(), threshold=_INLINE_ELEMENTS, edgeitems=4, floatmode="unique", max_line_width=200
        )

    return "\n".join(
        f"{name}: {array.dtype}{list(array.shape)} = {shown(array)}" for name, array in itemized(arrays).items()
    )


def _program(program: Program) -> Iterator[str]:
    plain = Program(program.model)
    for field in dataclasses.fields(program):
        value = getattr(program, field.name)
        if field.name == "optimizer" and value:
            yield f"optimizer: {_optimizer(value)}"
        elif field.name == "observe":
            shown = (name if how.kind == "all" else f"{name} ({how.kind})" for name, how in value.items())
            yield f"observe: {', '.join(shown)}"
        elif value and value != getattr(plain, field.name):
            yield f"{field.name}: {', '.join(value) if field.name == 'weights' else value}"


def _optimizer(optimizer: Optimizer) -> str:
    def listed(given: Mapping[str, Hyperparameter]) -> str:
        return ", ".join(f"{key} {h.value:.7g}{' (variable)' * h.variable}" for key, h in given.items())

    decay = "" if optimizer.kind == "sgd" else f", {optimizer.decay} decay"
    parts = [f"{optimizer.algorithm}{decay}, {listed({**optimizer.hyperparameters, 'ls': optimizer.loss_scale})}"]
    return "; ".join(parts + [f"for {weight}: {listed(given)}" for weight, given in optimizer.overrides.items()])


def _event(event: Event) -> str:
    if isinstance(event, Run):
        return f"run\n{indent(_arrays(event.inputs), '    ')}"
    if isinstance(event, Update):
        return f"update to {_optimizer(event.optimizer)}"
    details = "".join(f", {key} {value}" for key, value in vars(event).items() if value is not None)
    return type(event).__name__.lower() + details
