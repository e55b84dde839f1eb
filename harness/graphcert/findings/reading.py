"""Reading a finding back."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphcert.findings.writing import FORMAT
from graphcert.interface.cases import Case, Checkpoint, Reload, Reseed, Run, TrainingCase, Update
from graphcert.interface.codec import Blob, decode
from graphcert.interface.errors import CannotJudge, SetupError, one_line
from graphcert.models.testdata import MODEL_FILE, load_model, read_data_sets, read_tensor
from graphcert.ops.graph import Graph, TensorType
from graphcert.results.files import FINDING_FILE, read_json


def read_finding(folder: Path) -> tuple[dict[str, Any], Case]:
    """Read the record, which names the requirement that failed, and the case."""
    path = folder / FINDING_FILE
    record = read_json(path, FORMAT, "finding")
    if not isinstance(record.get("requirement"), str):
        raise SetupError(f"{path} does not name its requirement")
    if "training" not in record:
        first, *later = (each.case for each in read_data_sets(folder / MODEL_FILE))
        return record, replace(first, later=[each.inputs for each in later])

    def get(name: Any) -> Blob:
        if not (folder / name).resolve().is_relative_to(folder.resolve()):
            raise SetupError(f"{path} refers to {name}, which is outside the finding")
        return load_model(folder / name) if name == MODEL_FILE else read_tensor(folder / name)[1]

    try:
        case = decode(record["training"], get)
        _require_playable(case)
    except (AttributeError, CannotJudge, KeyError, TypeError, ValueError) as error:
        raise SetupError(f"{path} has a damaged program or history: {one_line(error)}") from error
    return record, case


def _require_playable(case: TrainingCase) -> None:
    program = case.program
    steps, inputs = program.steps, Graph.from_model(program.model).inputs
    for event in case.history:
        if not isinstance(event, Run | Checkpoint | Reload | Reseed | Update):
            raise ValueError(f"{event!r} is not an event")
        if isinstance(event, Reload):
            steps = event.steps or steps
        if isinstance(event, Run):
            _require_inputs(event, inputs, (steps, program.accumulation, program.replicas))


def _require_inputs(run: Run, inputs: Mapping[str, TensorType], leading: tuple[int, ...]) -> None:
    for name, tensor_type in inputs.items():
        given, shape = run.inputs[name], (*leading, *tensor_type.zeros().shape)
        if (given.dtype, given.shape) != (tensor_type.type.dtype, shape):
            raise ValueError(f"input {name} is {given.dtype}{list(given.shape)}, not {tensor_type.type}{list(shape)}")
