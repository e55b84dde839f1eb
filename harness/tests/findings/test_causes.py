"""From a failure to its cause: the passes behind it, its group and rank, and the bug report."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphcert.findings.passes import _minimal
from graphcert.hunt.groups import Groups
from graphcert.hunt.hunter import Hunter
from graphcert.interface.spec import parse_spec
from graphcert.testing import GraphCase
from harnessing import command, in_process, local, model, started

PIPELINE = local("Pipeline", "rewriting_backends", isolate="false")
TRANSPOSES = "(float[2,2] x) => (float[2,2] y) { t = Transpose(x)  y = Transpose<perm=[0, 1]>(t) }"
PRODUCT = "(float[2,2] x) => (float[2,2] y) { s = Mul(x, x)  y = MatMul(s, x) }"


def alone(op, type_="float"):
    return f"({type_}[2,2] x) => ({type_}[2,2] y) {{ y = {op}(x) }}"


def found(spec, *graphs, values=((1.1, -2.3), (3.7, 5.9))):
    """What a hunt makes of these graphs."""
    with started(spec) as backend:
        hunter = Hunter(backend, seed=0, deadline=time.monotonic() + 600)
        for text in graphs:
            x = np.array(values, np.float64 if "double" in text else np.float32)
            hunter.attempt(GraphCase(model(text), {"x": np.abs(x) if "Sqrt" in text else x}))
    return hunter.take_report().found


def grouped(findings):
    groups = Groups()
    for fingerprint, outcome in findings:
        groups.add(fingerprint, outcome.result)
    return groups.results()


def file_of(outcome, name):
    return next(content for path, content in outcome.files.items() if path.split("/", 2)[2] == name).decode()


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        (TRANSPOSES, ["CancelTransposes"]),
        (PRODUCT, ["FoldScale", "FoldScaleAgain"]),
        (alone("Sqrt"), ["LowerSqrt"]),
        (alone("Abs"), []),
    ],
)
def test_a_finding_names_the_fewest_passes_without_which_it_goes_away(text, passes):
    ((_, outcome),) = found(PIPELINE, text)
    assert outcome.result.passes == json.loads(file_of(outcome, "finding.json"))["passes"] == passes
    assert (f"goes away without {' and '.join(passes)}." in outcome.result.message) == bool(passes)


def test_an_adapter_without_passes_gets_no_word_on_them():
    ((_, outcome),) = found(local("Careless", "rewriting_backends", isolate="false"), TRANSPOSES)
    assert outcome.result.passes is None


def test_the_search_finds_each_needed_pass_among_many_in_few_trials():
    trials = []
    needed = _minimal([f"p{n}" for n in range(64)], lambda names: trials.append(names) or {"p3", "p40"} <= set(names))
    assert (sorted(needed), len(trials) < 16) == (["p3", "p40"], True)


def test_check_names_the_pass_and_without_replays_that():
    onnx.save(model(TRANSPOSES), "model.onnx")
    done = in_process("check", "model.onnx", "--backend", PIPELINE, "--out", "first")
    assert (done.status, "goes away without CancelTransposes" in done.out) == (1, True)
    finding = next(Path("first/findings").iterdir())
    replays = [
        in_process("check", finding, "--backend", f"{PIPELINE},without={names}")
        for names in ("Tidy+FoldScale", "Tidy+CancelTransposes")
    ]
    assert [each.status for each in replays] == [1, 0]
    in_process("report", "first")
    assert "goes away without CancelTransposes" in Path("first/report.html").read_text()


def test_a_run_names_the_pass_and_can_stop_at_the_first_failure():
    only = "--only", "op.Sqrt[float32]", "--only", "op.Sqrt[float64]", "--only", "op.Tanh[float32]"
    done = command("run", "--backend", PIPELINE, *only, "--effort", "ci", "-x")
    assert (done.status, [each["passes"] for each in done.verdicts().values()]) == (1, [["LowerSqrt"]])
    assert ("goes away without LowerSqrt" in done.out, done.results()["complete"]) == (True, False)


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [(f"{PIPELINE},without=Tidi", "'Tidy'"), ("reference:isolate=false,without=Tidy", "`passes` and `disable`")],
)
def test_a_pass_that_cannot_be_disabled_is_refused(spec, complaint):
    done = in_process("passes", "--backend", spec)
    assert (done.status, complaint in done.err) == (2, True)


def test_the_list_of_passes_leaves_out_those_that_are_disabled():
    listed = json.loads(in_process("passes", "--backend", f"{PIPELINE},without=Tidy+FoldScale", "--json").out)
    assert list(listed.values()) == [["CancelTransposes", "FoldScaleAgain", "LowerSqrt"]]


def test_one_general_cause_is_one_group_and_hides_no_other_bug():
    graphs = [alone(op, "double") for op in ("Exp", "Tanh", "Floor", "Sin")]
    floor, narrow = sorted(grouped(found(local("Single", "rewriting_backends", isolate="false"), *graphs)), key=str)[
        ::-1
    ]
    assert (narrow.group, len(narrow.findings)) == ("float64 is computed in float32", 3)
    assert floor.group.startswith("wrong result in Floor")


def test_a_silent_wrong_value_ranks_before_a_refusal_and_what_a_declaration_allows():
    results = grouped(found(PIPELINE, alone("Sqrt"), TRANSPOSES))
    results += grouped(found(local("Single", "rewriting_backends", isolate="false"), alone("Exp", "double")))
    assert [(each.cause, each.priority) for each in results] == [("wrong-value", 1), ("refused", 4), ("wrong-value", 5)]


@pytest.mark.parametrize("text", [TRANSPOSES, alone("Sqrt")])
def test_the_script_of_a_bug_report_fails_until_the_bug_is_gone(text, monkeypatch):
    monkeypatch.setenv("GRAPHCERT_FACTORY", parse_spec(PIPELINE).options["factory"])
    ((_, outcome),) = found(PIPELINE, text)
    script = file_of(outcome, "reproduce.py")
    assert script.strip() in file_of(outcome, "report.md")
    with pytest.raises((AssertionError, RuntimeError)):
        exec(script, {})
    exec(script.replace("adapter = factory()", f"adapter = factory(); adapter.disable({outcome.result.passes})"), {})


def test_the_script_for_onnxruntime_needs_no_graphcert():
    pytest.importorskip("onnxruntime")
    text = """(float[2,2] x) => (float[2] y) <float[2] v = {1, 1}> { t = Transpose(x)  y = MatMul(t, v) }"""
    ((_, outcome),) = found("onnxruntime", text)
    assert outcome.result.passes == ["MatmulTransposeFusion"]
    script = f"import sys; sys.modules['graphcert'] = None\n{file_of(outcome, 'reproduce.py')}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "must be" in done.stderr.splitlines()[-1]
