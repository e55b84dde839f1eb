"""A script that shows a failure without graphcert. It ends with status 0 once the compiler is right."""

import contextlib
import math
from collections.abc import Iterator
from textwrap import indent
from typing import Any

import onnx

from graphcert.findings.account import graph_text
from graphcert.interface.arrays import Array, Arrays, are_identical, fed_inputs, initializers
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import itemized, nesting_of, to_user
from graphcert.interface.failure import Cause, Failure
from graphcert.lowering.step import after_step
from graphcert.models.testdata import MODEL_FILE
from graphcert.ops.graph import nodes_with_functions
from graphcert.tensors.rounding import as_float64

_MOST_ELEMENTS, _MOST_CHARACTERS = 400, 8000  # in the script itself; more is read from the files beside it
_SHOWN_ELEMENTS, _REPEATS = 3, 200
_PRIVATE = """import os
import sys


def private_option(name):
    variable = f"GRAPHCERT_{name.upper()}"
    if variable not in os.environ:
        print(f"Set {variable} to the value of the option {name}, which is not published.", file=sys.stderr)
        sys.exit(2)
    return os.environ[variable]


"""


def script(
    case: GraphCase, right: Arrays, failure: Failure, backend: str, folder: str = "", varies: bool = False
) -> str:
    """Write a script that shows the failure without graphcert.

    `backend` is source that defines `build`. `right` has acceptable outputs for the run that went wrong. If the
    failure `varies` from run to run, that run is repeated.
    """
    text = _as_text(case.model)
    runs = case.runs[: failure.details.get("run", len(case.runs)) + 1]
    inputs = [_inputs(case.model, each, f"{folder}test_data_set_{number}") for number, each in enumerate(runs)]
    last = "\n".join([f"outputs = run({inputs[-1]})", *_assertions(case.model, right, failure)])
    body = [
        f"model = onnx.parser.parse_model({text})" if text else f"model = onnx.load(HERE / {folder + MODEL_FILE!r})",
        "run = build(model)",
        *(f"run({each})" for each in inputs[:-1]),
        f"for _ in range({_REPEATS}):  # it is not wrong every time\n{indent(last, '    ')}" if varies else last,
    ]
    source = "\n".join([_PRIVATE * ("private_option(" in backend) + backend.strip(), "", "", *body])
    modules = ["import ml_dtypes"] * ("ml_dtypes." in source) + ["import numpy as np", "import onnx"]
    here = ["", "HERE = Path(__file__).parent"] * ("HERE / " in source)
    head = ["from pathlib import Path", ""] * bool(here or "Path(" in source)
    return "\n".join([*head, *modules, *here, "", source, ""])


def _as_text(model: onnx.ModelProto) -> str | None:
    """Return the model as a string literal in ONNX's text syntax, if it is small and parses back unchanged."""
    if model.ByteSize() > _MOST_CHARACTERS:
        return None
    constants = initializers(model)
    with contextlib.suppress(onnx.parser.ParseError, TypeError, ValueError):
        text = graph_text(model, most_elements=math.inf)
        parsed = onnx.parser.parse_model(text)
        again = initializers(parsed)
        is_same = again.keys() == constants.keys() and all(are_identical(again[n], constants[n]) for n in again)
        if is_same and _attributes(parsed) == _attributes(model) and "'''" not in text and "\\" not in text:
            return f"'''\n{text}\n'''"
    return None


def _attributes(model: onnx.ModelProto) -> list[Any]:
    nodes = nodes_with_functions(model)
    return [each.ref_attr_name or onnx.helper.get_attribute_value(each) for node in nodes for each in node.attribute]


def _inputs(model: onnx.ModelProto, inputs: Arrays, folder: str) -> str:
    def source(position: int, array: Array) -> str:
        if array.size > _MOST_ELEMENTS and not nesting_of(array):
            return f"onnx.numpy_helper.to_array(onnx.load_tensor(HERE / '{folder}/input_{position}.pb'))"
        return _literal(to_user(array))

    entries = [f"    {name!r}: {source(position, inputs[name])}," for position, name in enumerate(fed_inputs(model))]
    return "\n".join(["{", *entries, "}"]) if entries else "{}"


def _literal(value: Any) -> str:
    if value is None or isinstance(value, list):
        return "None" if value is None else f"[{', '.join(map(_literal, value))}]"
    is_numpy = value.dtype.isbuiltin == 1
    numbers = ", ".join(_number(each) for each in (value if is_numpy else as_float64(value)).ravel())
    dtype = repr(value.dtype.name) if is_numpy else f"ml_dtypes.{value.dtype.name}"
    flat = f"np.array([{numbers}], {dtype})" if is_numpy else f"np.array([{numbers}]).astype({dtype})"
    return flat if value.ndim == 1 else f"{flat}.reshape({list(value.shape)})"


def _number(value: object) -> str:
    return str(value).replace("nan", "np.nan").replace("inf", "np.inf")


def _assertions(model: onnx.ModelProto, right: Arrays, failure: Failure) -> Iterator[str]:
    details, places = failure.details, dict[str, str]()
    if circumstance := details.get("circumstance"):
        yield f"raise SystemExit({f'It goes wrong {circumstance}. Only `graphcert check` on the finding does that.'!r})"
        return
    for position, name in enumerate(value.name for value in model.graph.output):
        if name in right:
            value, place = to_user(right[name]), f"outputs[{position}]"
            spelled = itemized({name: right[name]})
            keys = [key for key in spelled if key == name or key.startswith(f"{name}[")]
            places |= {key: f"{place}[{at}]" if isinstance(value, list) else place for at, key in enumerate(keys)}
            if value is None or isinstance(value, list):
                yield f"assert {place} is None" if value is None else f"assert len({place}) == {len(value)}"
    name, tensors = details.get("tensor", ""), itemized(right)
    name = after_step(name) if failure.lowered_step and after_step(name) in places and name not in places else name
    if failure.cause in (Cause.REFUSED, Cause.CRASH, Cause.TIMEOUT):
        return
    if name not in places or (failure.cause is Cause.WRONG_VALUE and not details.get("elements")):
        yield "print(outputs)"
        yield f"raise SystemExit({'This script cannot judge them. The failure was: ' + failure.summary!r})"
        return
    yield f"y = np.asarray({places[name]})"
    form = tensors[name].dtype.name, tensors[name].shape
    yield f"assert (y.dtype.name, y.shape) == {form!r}, (y.dtype, y.shape)"
    kind = "int" if "int" in form[0] or form[0] == "bool" else "np.float64" if form[0] == "float64" else "np.float32"
    for element in details.get("elements", [])[:_SHOWN_ELEMENTS]:
        lo, hi, seen = (f"{kind}({_number(element[key])})" for key in ("lo", "hi", "actual"))
        if slack := element.get("slack"):
            lo, hi = f"{lo} - {slack}", f"{hi} + {slack}"
        test = "np.isnan(x)" if element["lo"] == "nan" else f"x == {lo}" if lo == hi else f"{lo} <= x <= {hi}"
        test += f" and x != {seen}" * element.get("is_choice", False)
        test += " or np.isnan(x)" * element.get("may_be_nan", False)
        yield f"x = {kind}(y[{', '.join(map(str, element['index'])) or '()'}])"
        yield f'assert {test}, f"{{x}} must be {element["expected"]}"'
