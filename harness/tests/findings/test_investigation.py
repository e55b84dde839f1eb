"""A finding shows the bug that was found, whatever harmless deviation stands beside it."""

import json
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import onnx
import pytest

from flawed_backends import BUGS, DEVIATIONS
from graphcert.driver.checks import check_graph
from graphcert.findings import reduction
from graphcert.findings.counterexample import Counterexample
from graphcert.oracle.error_size import element_errors
from graphcert.results.files import read_results
from graphcert.tensors.types import FLOAT32, INT8
from graphcert.testing import Failure, GraphCase, judge
from harnessing import (
    HERE,
    checked,
    command,
    examine,
    flawed,
    in_process,
    launched,
    local,
    model,
    saved_model,
    started,
    until,
)

GRAPHS = {
    "Tanh": "(float16[3,5] x) => (float16[3,5] y) { y = Tanh(x) }",
    "MatMul": """(float[4,6] x, float[6,3] w, float[3] b) => (float[3] e, float[4,3] y) {
        s = Sigmoid(x)  p = MatMul(s, w)  e = Exp(b)  q = Add(p, e)  y = Mul(q, q) }""",
}
PAIRS = list(product(DEVIATIONS, BUGS, GRAPHS))
RELU = "(float[{0}] x) => (float[{0}] y) {{ y = Relu(x) }}"


def finding(results, name="check.given"):
    folder = Path("out", results[name]["findings"][0])
    return folder, json.loads((folder / "finding.json").read_text())


def test_there_are_enough_pairs():
    assert len(PAIRS) >= 50


@pytest.mark.parametrize(("deviation", "bug", "op"), PAIRS)
def test_the_reproducer_fails_with_the_real_bug_alone(deviation, bug, op):
    real = {"op": op, "bug": bug, "above": 3}
    _, results = checked(saved_model(GRAPHS[op]), flawed(deviation=deviation, **real))
    folder, record = finding(results)
    done, replayed = checked(folder, flawed(**real), out="replay")
    assert done.status == 1
    assert set(replayed["check.given"]["signatures"]) <= set(record["signatures"])


def test_the_signature_describes_the_stored_case_and_the_original_lies_beside_it():
    spec = flawed(deviation="half", op="Tanh", gain=-1, above=3)
    result = command("run", "--backend", spec, "--only", "op.Tanh[float16]", "--out", "out").verdicts("out")
    folder, record = finding(result, "op.Tanh[float16]")
    assert record["signatures"] == ["wrong-value (gross): Tanh [float]"]
    assert checked(folder, spec, out="again")[1]["op.Tanh[float16]"]["signatures"] == record["signatures"]
    assert (
        onnx.load(folder / "original/model.onnx").graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT16
    )
    statuses = [checked(folder / "original", each, out="again")[0].status for each in (spec, flawed(deviation="half"))]
    assert statuses == [1, 0]


def test_a_slight_error_keeps_its_type_since_another_type_may_have_its_own():
    spec = flawed(deviation="bfloat16", op="Neg", gain=1.002, dtype="float16")
    _, record = finding(checked(saved_model(GRAPHS["Tanh"].replace("Tanh", "Neg")), spec)[1])
    assert record["types"] == ["float16"]


def test_nodes_that_only_enlarge_an_error_are_still_cut_off():
    text = "(float[40] x) => (float[40] y) <float k = {300}> { t = Tanh(x)  m = Mul(t, k)  y = Sin(m) }"
    _, record = finding(checked(saved_model(text), flawed(op="Tanh", gain=1.002))[1])
    assert record["signatures"] == ["wrong-value (slight): Tanh [float]"]


@pytest.mark.parametrize(("deviation", "passes"), [({}, ["Fuse"]), ({"deviation": "half"}, None)])
def test_a_pass_is_named_only_if_the_original_is_right_without_it(deviation, passes):
    text = "(float[2] x, float[2] w) => (float[2] y, float[2] z) { y = Neg(x)  z = Exp(w) }"
    np.savez("x.npz", x=np.float32([1, 2]), w=np.float32([1, 2]))
    spec = flawed(op="Neg", bug="offset", in_pass="Fuse", **deviation)
    assert finding(checked(saved_model(text), spec, "--inputs", "x.npz")[1])[1]["passes"] == passes


@pytest.mark.parametrize(
    ("text", "flaws"),
    [
        # A sum that may be taken in any order has wide bounds, but the probe finds no transform.
        (
            "(float[1,2,6,6] x, float[2,2,3,3] w) => (float[1,2,4,4] y) { y = Conv(x, w) }",
            {"gain": 1.00001, "above": 0},
        ),
        ("(float[9] x) => (float16[9] y) { y = Cast<to = 10>(x) }", {"gain": 1.0008, "above": 0, "attribute": "to"}),
    ],
)
def test_no_declaration_is_advised_that_the_probe_does_not_bear_out(text, flaws):
    op = "Conv" if "Conv" in text else "Cast"
    done, _ = checked(saved_model(text), local("Narrow", "flawed_backends", op=op, isolate="false", **flaws))
    assert (done.status, "It would pass with" in done.out) == (1, False)


def test_a_declaration_that_the_probe_measures_is_advised():
    result = examine(
        local("Truncating", "flawed_backends", isolate="false"), "cast.float-to-float[float32-float16]", reduce=True
    )
    assert "It would pass with Numerics(cast_rounding=" in next(iter(result.values())).message


def test_a_long_tensor_is_reduced_by_halving_and_its_original_is_kept_within_a_limit(monkeypatch):
    calls = []
    monkeypatch.setattr("graphcert.findings.writing._MOST_ORIGINAL_BYTES", 2**17)
    monkeypatch.setattr(Counterexample, "on", lambda *both, on=Counterexample.on: calls.append(0) or on(*both))
    folder, record = finding(checked(saved_model(RELU.format(100_000)), flawed(op="Relu", gain=2, above=5000))[1])
    assert (5000 < record["details"]["size"] < 5400, len(calls) < 80) == (True, True)
    assert sorted(each.name for each in (folder / "original").iterdir()) == ["README.txt", "finding.json"]


@pytest.mark.parametrize(("seconds", "growth", "limit"), [(0, 2**30, "time"), (600, -1, "memory")])
def test_reduction_ends_at_its_limits(seconds, growth, limit, monkeypatch):
    monkeypatch.setattr(reduction, "_MOST_GROWTH_KIB", growth)
    case = GraphCase(model(RELU.format(9)), {"x": np.arange(9, dtype=np.float32)})
    with started(flawed(op="Relu", gain=2)) as backend:
        reducing = reduction.Reduction(Counterexample.of(backend, check_graph, case))
        reducing.run(reduction.Budget(100, seconds), lambda: False)
    assert (reducing.limit, reducing.current.case is case) == (limit, True)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        (("check", "model.onnx"), "SIGTERM"),
        (("run", "--only", "op.Relu[float32]", "-n", 2), "SIGKILL"),
        (("hunt", "--only", "Relu[float32]", "--seconds", 100, "-n", 1), "SIGKILL"),
    ],
)
def test_a_failure_is_on_record_before_it_is_reduced(arguments, name):
    saved_model(RELU.format(9))
    spec = flawed(op="Relu", bug="offset", stalls=3, isolate="true")

    def recorded():
        runs = read_results(Path("out")).runs if Path("out/results.json").exists() else []
        return [each for run in runs for each in run.results if each.verdict == "fail"]

    with launched(*arguments, "--backend", spec, "--out", "out") as running:
        assert until(lambda: Path("stalled").exists() and recorded())
        running.send_signal(signal.Signals[name])
        running.communicate(timeout=60)
    (result,) = recorded()
    assert (result.is_provisional, in_process("verify", "out").status) == (True, 3)
    assert checked(Path("out", result.findings[0]), flawed(op="Relu", bug="offset"), out="again")[0].status == 1


def test_a_finished_run_keeps_nothing_provisional():
    done = command("run", "--backend", flawed(op="Relu", gain=2), "--only", "op.Relu[float32]")
    (result,) = done.verdicts().values()
    assert [f"findings/{each.name}" for each in Path("graphcert-results/findings").iterdir()] == result["findings"]
    assert not result["is_provisional"]


def deep_model():
    """It has too many nodes to be judged as a whole, and one Exp, far from its output."""
    nodes = ["t0 = Exp(x)", *(f"t{n + 1} = Neg(t{n})" for n in range(120))]
    return saved_model(f"(float[6] x) => (float[6] t120) {{ {'  '.join(nodes)} }}")


def test_a_deep_model_without_a_small_reproducer_is_confirmed_and_has_its_pass_named():
    spec = local("OnlyWhenLong", "flawed_backends", op="Exp", gain=2, in_pass="Tile", isolate="false")
    _, results = checked(deep_model(), spec)
    assert (results["check.nodes"]["passes"], "has 121 nodes" in results["check.nodes"]["message"]) == (["Tile"], True)


@pytest.mark.parametrize("options", [(), ("--train",)])
def test_check_confirms_a_failure(options):
    weighted = "(float[6] x) => (float[6] y) <float[6] w = {1, 2, 3, 4, 5, 6}> { y = Mul(x, w) }"
    path = saved_model(weighted) if options else deep_model()
    spec = local("OnlyOnce", "flawed_backends", op="Mul" if options else "Exp", gain=2, isolate="false")
    _, results = checked(path, spec, *options)
    assert [each["cause"] for each in results.values() if each["verdict"] == "fail"] == ["unstable"]


@pytest.mark.parametrize(
    ("actual", "right", "error"),
    [(3, 2, 0.5), (0.5, 0.25, 0.25), (0, 1e-9, 1e-9), (np.inf, 1e5, 1e-5), (-np.inf, 1e5, 1), (np.nan, 1e5, 1)],
)
def test_the_size_of_an_error(actual, right, error):
    assert element_errors(FLOAT32, np.float64([actual]), np.float64([right])) == [error]
    assert element_errors(INT8, np.float64([119]), np.float64([94])) == [25]


def test_the_worst_element_is_shown_first_and_a_worse_output_is_kept_behind():
    both = model("(float[2] x) => (float[2] a, float[2] b) { a = Neg(x)  b = Abs(x) }")
    with pytest.raises(Failure, match=r"a\[1\] is -2.1") as raised:
        judge(both, {"x": np.float32([1, 2])}, {"a": np.float32([-1.0001, -2.1]), "b": np.float32([1, 7])})
    assert raised.value.behind.errors == {"gross": 2.5}


def raced(**options):
    spec = local("Racing", "flawed_backends", **options)
    return in_process("run", "--backend", spec, "--only", "op.Neg[float32]", "--out", "out").verdicts("out")


def test_a_crash_that_does_not_come_back_says_so():
    (result,) = raced(crashes=True, element_types="float32", self_check="false").values()
    assert (result["verdict"], "did not crash again" in result["message"]) == ("fail", True)


def test_a_crash_in_the_self_check_is_not_lost():
    done = in_process("run", "--backend", local("Racing", "flawed_backends", crashes=True), "--only", "op.Neg[float32]")
    assert "crashed outside any requirement" in done.out + done.err


def test_a_crash_while_a_type_is_tried_out_is_not_lost():
    with started(local("Racing", "flawed_backends", crashes=True, self_check="false")) as backend:
        assert backend.has_type(INT8)
        assert "crashed outside any requirement, on a Cast from int8" in backend.source.notes[0]


def test_the_script_of_a_race_runs_until_it_shows(monkeypatch):
    folder, _ = finding(raced(), "op.Neg[float32]")
    monkeypatch.setenv("GRAPHCERT_FACTORY", f"{HERE / 'flawed_backends.py'}:Racing")
    script = subprocess.run([sys.executable, folder / "reproduce.py"], capture_output=True, text=True)
    assert "AssertionError" in script.stderr
