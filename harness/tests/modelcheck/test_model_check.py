"""`graphcert check` on a user's own model."""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import pytest

from graphcert import Numerics
from graphcert.driver.runner import Runner
from graphcert.estimates.perturbation import Perturber
from graphcert.generate.graphs import named_model
from graphcert.interface.arrays import to_tensor
from graphcert.ops.builder import Builder
from graphcert.ops.graph import Graph, TensorType
from graphcert.tensors.types import FLOAT32, INT64
from harnessing import in_process, local, model

REFERENCE = "reference:isolate=false"
WIDTH, LAYERS, WORDS = 24, 12, 50


def deep_model():
    """An embedding and layers of nine nodes, of which `MatMul_{9 * layer + 1}` is the first."""
    builder, rng = Builder(), np.random.default_rng(0)

    def weights(rows):
        return builder.constant((rng.normal(size=(rows, WIDTH)) / 5).astype(np.float32))

    y = weights(WORDS).op("Gather", builder.input("ids", np.zeros((1, 1), np.int64)))
    for _ in range(LAYERS):
        y = ((y @ weights(WIDTH)) * 1.5 + 0.25 + 0.125).op("Tanh") @ weights(WIDTH) * 0.5 + y
        y = y.transpose(1, 0, 2)
    graph = Graph.from_model(named_model([y], builder))
    inputs, outputs = (
        {"ids": TensorType(INT64, ("batch", "length"))},
        {y.name: TensorType(FLOAT32, (None, None, WIDTH))},
    )
    return replace(graph, inputs=inputs, outputs=outputs).to_model()


@pytest.fixture
def deep():
    onnx.save(deep_model(), "net.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    return Path("net.onnx")


def check(path, spec, *options):
    done = in_process("check", path, "--backend", spec, "--out", "out", *options)
    return done, done.verdicts("out") if done.status != 2 else {}


@pytest.mark.parametrize(
    "spec",
    [
        REFERENCE,
        local("Awkward", "legal_backends", rounding="up", isolate="false"),
        local("Regrouping", "rewriting_backends", isolate="false"),
    ],
    ids=["reference", "rounding up", "regrouping"],
)
def test_a_deep_model_passes_on_legal_backends_with_every_node_judged(deep, spec):
    done, results = check(deep, spec, "--dim", "length=3")
    assert (done.status, results["check.nodes"]["verdict"], results["check.end-to-end"]["verdict"]) == (
        0,
        "pass",
        "pass",
    )
    assert results["check.nodes"]["message"] == "109 of 109 nodes were judged"


def test_the_wrong_node_is_named_and_cut_out(deep):
    spec = local("Skewed", "rewriting_backends", node="MatMul_46", isolate="false")
    done, results = check(deep, spec, "--dim", "length=3")
    assert (done.status, "the first wrong node is MatMul 'MatMul_46'" in done.out) == (1, True)
    finding = Path("out", results["check.nodes"]["findings"][0])
    assert [node.name for node in onnx.load(finding / "model.onnx").graph.node] == ["MatMul_46"]
    assert [in_process("check", finding, "--backend", each).status for each in (spec, REFERENCE)] == [1, 0]


def test_an_error_that_vanishes_when_observed_is_still_cut_out(deep):
    spec = local("Skewed", "rewriting_backends", node="MatMul_46", fused_only="true", isolate="false")
    done, results = check(deep, spec, "--dim", "length=3")
    (failed,) = (result for result in results.values() if result["verdict"] == "fail")
    assert (done.status, results["check.nodes"]["verdict"]) == (1, "pass")
    names = [node.name for node in onnx.load(Path("out", failed["findings"][0], "model.onnx")).graph.node]
    assert (names[0], len(names)) == ("MatMul_46", 2)


def test_such_an_error_is_found_in_the_outputs_and_its_node_named(deep):
    spec = local("Skewed", "rewriting_backends", node="MatMul_10", fused_only="true", isolate="false")
    _, results = check(deep, spec, "--dim", "length=3")
    assert results["check.end-to-end"]["message"].startswith("the wrong node is MatMul 'MatMul_10'")


def test_nodes_without_a_rule_are_listed_and_the_others_judged(deep, operators):
    del operators["Tanh"]
    done, results = check(deep, "onnx-reference:isolate=false", "--dim", "length=2")
    assert results["check.nodes"]["message"] == "97 of 109 nodes were judged"
    assert [results[f"check.{name}"]["verdict"] for name in ("unjudged-nodes", "end-to-end")] == ["undecided"] * 2
    assert "and 7 more: there is no rule for operator Tanh" in done.out
    assert (done.status, "What would decide it: stored outputs" in results["check.outputs"]["message"]) == (3, True)
    accepted = check(deep, "onnx-reference:isolate=false", "--dim", "length=2", "--accept-undecided")[0]
    assert (accepted.status, "inconclusive" in accepted.out) == (0, False)


def test_a_jump_that_rounding_may_cross_is_crossed_by_some_run():
    text = "(float[1] x) => (float[1] y) <float c = {3}> { a = Div(x, c)  b = Mul(a, c)  f = Floor(b)  y = Neg(f) }"

    def ensemble(x):
        return dict(Perturber(Graph.from_model(model(text)), {"x": np.float32([x])}, Numerics(), {}).ensembles("y"))[
            "y"
        ]

    assert (ensemble(2.5).tolerance, ensemble(2.5).is_decisive, ensemble(2).is_decisive) == (0, True, False)
    assert [bool(ensemble(2).envelope().contains(np.float32([y]))) for y in (-1, -2)] == [True, True]


@pytest.fixture
def small():
    onnx.save(model("(float[n] a, float[n] b) => (float[n] y) { [root] r = Sqrt(a)  y = Add(r, b) }"), "small.onnx")
    np.save("a.npy", np.float32([4, 9]))
    np.save("other.npy", np.float32([1, 2]))
    np.savez("both.npz", a=np.float32([4, 9]), b=np.float32([1, 2]))
    Path("tensor.pb").write_bytes(to_tensor(np.float32([4, 9]), "a").SerializeToString())
    return Path("small.onnx")


@pytest.mark.parametrize("files", [["both.npz"], ["a.npy", "other.npy"], ["tensor.pb"], ["b=other.npy", "a=a.npy"]])
def test_given_inputs_reach_the_backend(small, files, monkeypatch):
    monkeypatch.setattr("graphcert.findings.reduction.reduce_case", lambda *arguments: None)
    spec = local("Skewed", "rewriting_backends", node="root", isolate="false")
    _, results = check(small, spec, *(f"--inputs={file}" for file in files))
    assert "a: float32[2] = [4. 9.]" in Path("out", results["check.given"]["findings"][0], "README.txt").read_text()


def test_a_small_model_is_reduced_to_its_wrong_node(small):
    done, _ = check(small, local("Skewed", "rewriting_backends", node="root", isolate="false"), "--inputs", "both.npz")
    assert (done.status, "reduced to Sqrt 'root'\n" in done.out) == (1, True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--inputs", "missing.npy"], "cannot read missing.npy"),
        (["--inputs", "small.onnx"], "must be in .npz, .npy or .pb"),
        (["--inputs", "junk.npz"], "is not a NumPy file"),
        (["--inputs", "objects.npy"], "is not a NumPy file"),
        (["--inputs", "other.npy"], "say which input"),
        (["--inputs", "c=a.npy"], "unknown input 'c'"),
        (["--inputs", "a=both.npz"], "holds 2 arrays"),
        (["--inputs", "a.npy", "--inputs", "both.npz"], "given twice"),
        (["--inputs", "a=wide.npy"], "input a is float64[2], but the model takes float32"),
        (["--inputs", "a.npy", "--dim", "n=3"], "cannot be both 2 and 3"),
        (["--dim", "m=3"], "unknown dimension 'm'"),
        (["--dim", "n=-1"], "NAME=N"),
        (["--dim", "n=99999999999"], "too large to generate"),
    ],
)
def test_bad_input_gets_a_one_line_cause(small, options, message):
    Path("junk.npz").write_bytes(b"PK\x03\x04 and no more")
    np.save("objects.npy", np.array([{}]))
    np.save("wide.npy", np.ones(2))
    done, _ = check(small, REFERENCE, *options)
    assert (done.status, done.err.count("\n"), message in done.err) == (2, 1, True), done.err


def test_an_index_out_of_range_or_lost_weights_are_not_the_backends_fault(deep):
    np.save("ids.npy", np.full((1, 2), WORDS))
    done, _ = check(deep, REFERENCE, "--inputs", "ids.npy")
    assert (done.status, "the inputs do not suit Gather 'Gather_0'" in done.err) == (2, True)
    Path("weights.bin").unlink()
    done, _ = check(deep, REFERENCE)
    assert (done.status, done.err.count("\n"), "weights.bin" in done.err) == (2, 1, True)


def test_an_integer_division_by_zero_is_not_the_backends_fault():
    onnx.save(model("(int32[8] x, int32[8] d) => (int32[8] y) { y = Div(x, d) }"), "div.onnx")
    assert check("div.onnx", REFERENCE)[0].status == 0
    np.save("d.npy", np.zeros(8, np.int32))
    done, _ = check("div.onnx", REFERENCE, "--inputs", "d.npy")
    assert (done.status, "divide an integer by zero" in done.err) == (2, True)


def test_the_nodes_inside_a_local_function_are_judged():
    text = """<ir_version: 10, opset_import: ["" : 21, "own" : 1]> case (float[2] x) => (float[2] y) { y = own.f(x) }
        <domain: "own", opset_import: ["" : 21]> f (p) => (q) { n = Neg(p)  q = Exp(n) }"""
    onnx.save(onnx.parser.parse_model(text), "function.onnx")
    done, results = check("function.onnx", "onnx-reference:isolate=false")
    assert (done.status, results["check.given"]["decided"]) == (0, 1)


@pytest.mark.parametrize("has_stored_data", [False, True])
def test_a_small_model_that_passes_is_compiled_once(has_stored_data):
    body = "h = Cast<to = 10>(x)  w = Cast<to = 1>(h)  s = Softplus(w)  y = Add(s, x)"  # two strict rules apply
    onnx.save(model(f"(float[8] x) => (float[8] y) {{ {body} }}"), "model.onnx")
    for number in range(2 * has_stored_data):
        Path(folder := f"test_data_set_{number}").mkdir()
        onnx.save_tensor(to_tensor(np.arange(8, dtype=np.float32) + number, "x"), f"{folder}/input_0.pb")
    with patch.object(Runner, "answers", autospec=True, side_effect=Runner.answers) as compiles:
        done, verdicts = check("model.onnx", REFERENCE)
    assert (done.status, list(verdicts), compiles.call_count) == (0, ["check.given"], 1)
