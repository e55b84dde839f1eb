"""A range of nodes, dumped tensors, nodes that ONNX's checker objects to, and what a passing check says."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from graphcert.driver.target import Target
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from harnessing import in_process, local, model

CHAIN = """(float[4,8] x) => (float[4,8] y) <float two = {2}> {
    [first] "a/b:0" = Tanh (x)  [second] b = Mul ("a/b:0", two)  [third] c = Exp (b)  [last] y = Sub (c, x) }"""
X = np.random.default_rng(0).standard_normal((4, 8), np.float32)


def checked(text, backend, *options, opset=21):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> net {text}'), "net.onnx")
    return in_process("check", "net.onnx", "--backend", backend, "--out", "out", *options)


def results(done):
    return {each["id"]: each for each in done.results(Path("out"))["runs"][0]["results"]}


@pytest.mark.parametrize(("nodes", "status"), [("..second", 0), ("last", 0), ("second..c", 1), ("2..", 1), ("2", 1)])
def test_only_the_nodes_of_a_range_are_checked(nodes, status):
    assert checked(CHAIN, local("Scaled", "corrupted_backends", nodes="third"), "--nodes", nodes).status == status


@pytest.mark.parametrize(("nodes", "words"), [("secnd", "second"), ("3..1", "is empty"), ("4", "has 4"), ("", "empty")])
def test_a_bad_range_is_refused(nodes, words):
    done = checked(CHAIN, "reference", "--nodes", nodes)
    assert (done.status, words in done.err) == (2, True)


def test_a_range_that_makes_only_strings_is_refused():
    text = "(float[8] x) => (float[8] y) { s = Cast <to = 8> (x)  y = Cast <to = 1> (s) }"
    done = checked(text, "onnxruntime", "--nodes", "0")
    assert (done.status, "cannot be cut out" in done.err) == (2, True)


@pytest.mark.parametrize("options", [("--nodes", "0"), ("--dumps", ".")])
def test_a_model_that_returns_strings_is_refused(options):
    Path("test_data_set_0").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(X, "x"), "test_data_set_0/input_0.pb")
    done = checked("(float[4,8] x) => (string[4,8] y) { n = Neg (x)  y = Cast <to = 8> (n) }", "reference", *options)
    assert (done.status, "no rule for type string" in done.err) == (2, True)


def dumped(files, wrong=None):
    """Check the dumps of a run in which one node's result is 1% off, and later nodes go on from it."""
    graph, values = Graph.from_model(model(CHAIN)), {"x": X, "two": np.float32(2)}
    for node in graph.nodes:
        (y,) = Evaluator().node(node, [np.asarray(values[name]) for name in node.inputs])
        values[node.outputs[0]] = y * np.float32(1.01 if node.name == wrong else 1)
    Path("dumps").mkdir(exist_ok=True)
    np.save("x.npy", X)
    for file, name in files.items():
        values[name].tofile(f"dumps/{file}") if file.endswith(".raw") else np.save(f"dumps/{file}", values[name])
    return checked(CHAIN, "reference", "--inputs", "x.npy", "--dumps", "dumps")


EVERY_TENSOR = {"_a_b_0.raw": "a/b:0", "b.npy": "b", "c.npy": "c", "y.raw": "y"}


@pytest.mark.parametrize("files", [EVERY_TENSOR, {"c.npy": "c", "y.npy": "y"}])
def test_dumps_pass_if_right_and_name_the_first_wrong_tensor_otherwise(files):
    assert dumped(files).status == 0
    done = dumped(files, wrong="second")
    (line,) = results(done)["check.dumped"]["message"].splitlines()
    assert (done.status, repr("second" if "b.npy" in files else "third") in line) == (1, True)


def test_dumps_without_the_output_decide_nothing():
    assert dumped({"b.npy": "b"}).status == 3


@pytest.mark.parametrize(
    ("files", "words"),
    [({"other.npy": "b"}, "no file in"), ({"b.raw": "two"}, "has 4 bytes"), ({"b.npy": "b", "b.raw": "b"}, "another")],
)
def test_dumps_that_do_not_fit_the_model_are_refused(files, words):
    done = dumped(files)
    assert (done.status, words in done.err) == (2, True)


@pytest.mark.parametrize("dtype", ["U1", "V2", "f,f"])
def test_a_dump_that_holds_no_numbers_is_refused(dtype):
    Path("dumps").mkdir()
    np.save("dumps/b.npy", np.zeros(X.shape, dtype))
    done = dumped({})
    assert (done.status, "dump it in the model's form" in done.err) == (2, True)


def test_dumps_need_the_inputs_of_their_run():
    assert checked(CHAIN, "reference", "--dumps", ".").status == 2


# onnxruntime has this operator in opsets before ONNX did.
OBJECTED = """(float[2,3] x) => (float[2,3] y) <float[3] g = {1, 2, 3}> {
    [one] a = LayerNormalization (x, g)  [two] b = LayerNormalization (a, g)  [after] y = Exp (b) }"""


def test_what_follows_a_node_that_the_checker_objects_to_is_judged_from_the_backends_values():
    done = checked(OBJECTED, "onnxruntime", opset=13)
    (line,) = results(done)["check.unjudged-nodes"]["message"].splitlines()
    assert (done.status, "'two': ONNX's checker objects" in line) == (3, True)
    assert checked(OBJECTED, local("Scaled", "corrupted_backends", nodes="after"), opset=13).status == 1


def test_a_backend_may_refuse_a_node_that_the_checker_objects_to():
    done = checked(OBJECTED.replace("Layer", "Other"), "onnxruntime", opset=13)
    assert (done.status, "not a valid ONNX model" in done.err) == (2, True)


def test_a_real_signal_of_two_axes_has_a_rule():
    text = '(float[1,32] x) => (float[1,7,5,2] y) <int64 step = {4}, int64 n = {8}> { y = STFT (x, step, "", n) }'
    assert checked(text, "onnxruntime").status == 0


PRODUCT = "(float16[4,512] a, float16[512,4] b) => (float16[4,4] y) { y = MatMul (a, b) }"


@pytest.mark.parametrize(("factor", "words"), [(1, "they would allow"), (1.1, "it would fail")])
def test_a_pass_names_the_declaration_that_would_tighten_it(factor, words):
    done = checked(PRODUCT, local("Scaled", "corrupted_backends", nodes="MatMul", factor=factor))
    assert f'Numerics(accumulator="float32"), {words}' in results(done)["check.nodes"]["message"]


def test_nothing_is_compiled_for_dumps_that_a_tighter_declaration_would_fail(monkeypatch):
    monkeypatch.setattr(Target, "answers", lambda *_: pytest.fail("the backend was asked"))
    a, b = (np.random.default_rng(0).standard_normal(shape).astype(np.float16) for shape in ((4, 512), (512, 4)))
    np.savez("inputs.npz", a=a, b=b)
    Path("dumps").mkdir()
    np.save("dumps/y.npy", a @ b * np.float16(1.1))
    done = checked(PRODUCT, local("Undeclared", "corrupted_backends"), "--inputs", "inputs.npz", "--dumps", "dumps")
    assert "it would fail" in results(done)["check.dumped"]["message"]


def test_the_report_plots_each_nodes_error_and_allowance():
    done = checked(PRODUCT, local("Undeclared", "corrupted_backends"))
    ((label, error, allowed),) = results(done)["check.nodes"]["layers"]
    assert (label, 0 < error < 1e-3 < allowed) == ("the MatMul that makes 'y'", True)
    assert in_process("report", "out").status == 0
    assert "Error and allowance, node by node" in Path("out/report.html").read_text()
