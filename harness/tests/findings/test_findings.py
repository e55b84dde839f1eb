"""Findings and test-data folders: reduced, stored, read back and replayed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from graphcert import Numerics
from graphcert.findings.reading import read_finding
from graphcert.findings.writing import _test_data
from graphcert.models.testdata import layout_files, read_data_sets
from graphcert.testing import GraphCase, Run, judge
from harnessing import catalog, examination, in_process, local, model, started

SCALED = local("Scaled", isolate="false")
REFERENCE = "reference:isolate=false"


def write(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def found(requirement, folder):
    with started(SCALED) as backend:
        outcome = examination(catalog()[requirement], backend, "ci", 0).run()
    return write(outcome.files, folder) / outcome.result.findings[0]


@pytest.fixture(scope="module")
def training_finding(tmp_path_factory):
    return found("mixed-mode.overrides[float32]", tmp_path_factory.mktemp("finding"))


def test_a_graph_finding_is_small_and_holds_a_right_answer(tmp_path):
    (data,) = read_data_sets(found("cast.float-to-float[float16-float32]", tmp_path) / "model.onnx")
    assert data.case.inputs["x"].size == 1
    assert judge(data.case.model, data.case.inputs, data.outputs).exact == 1


def test_a_training_finding_is_reduced_and_names_step_tensor_and_rule(training_finding):
    _, case = read_finding(training_finding)
    assert (case.program.steps, [type(event) for event in case.history]) == (1, [Run])
    assert len(case.program.model.graph.node) <= 3
    assert not case.program.optimizer.overrides
    details = json.loads((training_finding / "finding.json").read_text())["details"]
    assert (details["step"], bool(details["tensor"]), bool(details["rule"])) == (0, True, True)


def test_a_training_finding_replays_as_a_program_and_as_its_lowered_step(training_finding):
    for path in (training_finding, training_finding / "step"):
        assert in_process("check", path, "--backend", SCALED).status == 1
        assert in_process("check", path, "--backend", REFERENCE).status == 0


def edit_json(change):
    def edit(folder):
        record = json.loads((folder / "finding.json").read_text())
        change(record)
        (folder / "finding.json").write_text(json.dumps(record))

    return edit


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (edit_json(lambda r: r.update(format=99)), "has format 99"),
        (edit_json(lambda r: r.update(requirement="acme.rule")), "which no installed plugin defines"),
        (edit_json(lambda r: r["training"].update({"$": "Popen"})), "unknown kind of record 'Popen'"),
        (edit_json(lambda r: r["training"]["program"].update(steps=2)), "damaged program or history"),
        (edit_json(lambda r: r["training"]["program"]["model"].update(at="../x")), "outside the finding"),
        (lambda folder: (folder / "finding.json").write_text("{"), "not valid JSON"),
        (lambda folder: (folder / "model.onnx").write_text("hello"), "is not an ONNX model"),
        (lambda folder: (folder / "history/0.pb").unlink(), "cannot read"),
    ],
)
def test_a_damaged_finding_gets_a_one_line_cause(training_finding, tmp_path, damage, message):
    damage(shutil.copytree(training_finding, tmp_path / "copy"))
    done = in_process("check", "copy", "--backend", REFERENCE)
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert message in done.err


def data_folder(text, x, y=None):
    return write(layout_files(GraphCase(model(text), {"x": x}), {} if y is None else {"y": y}), Path("data"))


def test_test_data_is_judged_by_the_oracle_with_no_outputs_given():
    folder = data_folder("(float[2] x) => (float[2] y) { y = Exp(x) }", np.ones(2, np.float32))
    assert [in_process("check", folder, "--backend", spec).status for spec in (REFERENCE, SCALED)] == [0, 1]


def test_inputs_that_do_not_fit_are_not_the_backends_fault():
    done = in_process("check", data_folder("(float[2] x) => (float[2] y) { y = Exp(x) }", np.ones(3)))
    assert (done.status, "input x is float64[3], but the model takes float32[2]" in done.err) == (2, True)


@pytest.mark.parametrize(("expected", "status"), [(np.float32([1]), 0), (np.float32([1.5]), 1), (None, 3)])
def test_without_a_rule_the_stored_outputs_decide(expected, status, operators):
    del operators["Exp"]
    folder = data_folder("(float[1] x) => (float[1] y) { y = Exp(x) }", np.float32([0]), expected)
    assert in_process("check", folder, "--backend", "onnx-reference:isolate=false").status == status


def test_a_dropped_narrowing_cast_is_reported_under_its_own_requirement():
    text = "(float[1] x) => (float[1] y) { h = Cast<to=10>(x)  y = Cast<to=1>(h) }"
    spec = local("Lavish", "legal_backends", isolate="false")
    done = in_process("check", data_folder(text, np.float32([0.1])), "--backend", spec, "--out", "out")
    failed = [name for name, result in done.verdicts("out").items() if result["verdict"] == "fail"]
    assert (done.status, failed) == (1, ["cast.narrowing"])
    (finding,) = Path("out/findings").iterdir()
    assert in_process("check", finding, "--backend", spec).status == 1


def test_a_run_that_repeats_the_first_is_stored_with_the_firsts_answer():
    first, second = {"x": np.float32([1])}, {"x": np.float32([2])}
    case = GraphCase(model("(float[1] x) => (float[1] y) { y = Neg(x) }"), first, [second, first])
    files, right = _test_data(case, Numerics(), run=2)
    answers = [files[f"test_data_set_{run}/output_0.pb"] for run in range(3)]
    assert (answers[0] == answers[2] != answers[1], right["y"].tolist()) == (True, [-1])
