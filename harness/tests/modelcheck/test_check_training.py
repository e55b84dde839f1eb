"""`graphcert check --train`."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from graphcert.models.trainable import PRECISIONS
from harnessing import Finished, in_process, local, model

ENCODER = """(int64[n, 6] ids) => (float[n, 3] logits) {
    tokens = Gather(table, ids)
    normal = LayerNormalization(tokens, gain, bias)
    columns = Transpose(dense)
    wide = MatMul(normal, columns)
    left, right = Split<axis = -1, num_outputs = 2>(wide)
    gate = Gelu(left)
    gated = Mul(gate, right)
    one = Constant<value_ints = [1]>()
    pooled = ReduceMean<keepdims = 0>(gated, one)
    scores = Gemm<transB = 1>(pooled, head)
    logits = LogSoftmax(scores) }"""
SHAPES = {"table": (9, 8), "gain": (8,), "bias": (8,), "dense": (10, 8), "head": (3, 5)}
NOISY = """(float[4, 2, 5] x) => (float loss) <float ratio = {0.25}, bool on = {1}, float[3] variance = {1, 1, 1}> {
    c = Conv(x, kernel)
    b, new_mean, new_variance = BatchNormalization<training_mode = 1>(c, gain, bias, mean, variance)
    d = Dropout(b, ratio, on)
    loss = ReduceSumSquare<keepdims = 0>(d) }"""


def save(text, shapes, path="model.onnx"):
    header, rng = '<ir_version: 10, opset_import: ["" : 21]> trained', np.random.default_rng(0)
    parsed = onnx.parser.parse_model(f"{header} {text}")
    for name, shape in shapes.items():
        parsed.graph.initializer.append(numpy_helper.from_array(rng.standard_normal(shape, np.float32), name))
    onnx.save(parsed, path)


@pytest.fixture(autouse=True)
def encoder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(ENCODER, SHAPES)


def train(backend, *options):
    return in_process("check", "model.onnx", "--train", "--backend", backend, "--out", "out", *options)


def results():
    return Finished(0, "", "").verdicts("out")


@pytest.mark.parametrize("backend", ["simulator", "onnxruntime"])
def test_a_model_trains_with_the_defaults(backend):
    finished = train(backend)
    assert finished.status == 0, finished.out
    assert "5 updates were judged in each of 2 steps" in results()["check.training"]["message"]
    assert results()["check.training-fused"]["verdict"] == "pass"


@pytest.mark.parametrize("precision", [name for name in PRECISIONS if name != "given"])
def test_each_precision_is_judged(precision):
    finished = train("reference", "--precision", precision, "--optimizer", "adam:lr=0.01", "--steps", 1)
    assert finished.status == 0, finished.out


@pytest.mark.parametrize("backend", ["simulator", "onnxruntime"])
def test_masks_and_running_statistics_are_followed(backend):
    save(NOISY, {"kernel": (3, 2, 2), "gain": (3,), "bias": (3,), "mean": (3,)})
    finished = train(backend)
    assert finished.status == 0, finished.out
    assert "3 updates" in results()["check.training"]["message"]


def test_the_loss_and_the_weights_can_be_chosen():
    assert train("reference", "--loss", "pooled", "--weights", "d*", "--weights", "gain").status == 0
    assert "2 updates" in results()["check.training"]["message"]


@pytest.mark.parametrize(
    ("fault", "options", "named"),
    [
        ("norm-gradient-misses-a-term", [], "The first wrong gradient is that of tokens, in step 0"),
        ("split-gradients-reversed", [], "The first wrong gradient is that of wide, in step 0"),
        ("log-softmax-gradient-passes-through", [], "The first wrong gradient is that of scores, in step 0"),
        ("bias-correction-off-by-one", ["--optimizer", "adam"], "All gradients are right in step 0"),
        ("scale-not-divided-out", ["--precision", "master"], "The first wrong update is that of optimizer/"),
        ("gradients-not-quantized", ["--precision", "float8"], "The first wrong gradient"),
        ("blocks-along-wrong-axis", ["--precision", "mxfp4"], "The first wrong tensor is wide"),
    ],
)
def test_the_first_wrong_gradient_or_update_is_named(fault, options, named):
    finished = train(f"simulator:fault={fault}", *options)
    assert finished.status == 1, finished.out
    assert named in results()["check.training"]["message"]


def test_a_finding_fails_again_where_it_was_found_and_nowhere_else():
    faulty = "simulator:fault=split-gradients-reversed"
    train(faulty)
    (finding,) = Path("out").glob("**/finding.json")
    again = [in_process("check", finding.parent, "--backend", each, "--out", "again") for each in (faulty, "simulator")]
    assert [each.status for each in again] == [1, 0]


def test_a_backend_that_is_right_only_while_it_is_watched_does_not_pass():
    finished = train(local("WrongUnwatched"))
    assert finished.status == 3, finished.out
    assert "Either a fusion is wrong" in results()["check.outputs"]["message"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--optimizer", "adamw"], "did you mean 'adam'"),
        (["--optimizer", "sgd:lr=fast"], "'fast'"),
        (["--precision", "fp8"], "precision"),
        (["--loss", "pool"], "did you mean 'pooled'"),
        (["--loss", "one"], "no initializer"),
        (["--weights", "decoder.*"], "unknown weight"),
        (["--weights", "gain", "--precision", "float8"], "a MatMul by a trained matrix"),
    ],
)
def test_a_bad_option_is_one_line(options, message):
    finished = train("reference", *options)
    assert finished.status == 2
    assert message in finished.err.splitlines()[-1]


def test_an_option_of_training_needs_the_flag():
    finished = in_process("check", "model.onnx", "--backend", "reference", "--steps", 3)
    assert (finished.status, "--train" in finished.err) == (2, True)


@pytest.mark.parametrize("node", ["Pad(p, fed)", "Reshape(p, fed)", "ReduceSum(p, fed)"])
def test_a_setting_that_is_fed_is_refused_and_not_taken_for_zeros(node):
    weight = "<float[3] w = {1, 2, 3}>"
    values = {"Pad": [1, -1], "Reshape": [3], "ReduceSum": [-1]}[node.partition("(")[0]]
    text = f"(float[3] x, int64[{len(values)}] fed) => (float[N] y) {weight} {{ p = Mul(x, w) y = {node} }}"
    onnx.save(model(text), "model.onnx")
    np.savez("inputs.npz", x=np.ones(3, np.float32), fed=values)
    finished = train("reference", "--inputs", "inputs.npz")
    assert (finished.status, "depend on what is fed" in finished.err) == (2, True)


def test_an_operator_without_a_gradient_is_named():
    onnx.save(
        model("(float[3] x) => (float[3] y) <float[3] w = {1, 2, 3}> { p = Mul(x, w) y = Hardmax(p) }"), "model.onnx"
    )
    finished = train("reference")
    assert (finished.status, "Hardmax" in finished.err) == (2, True)
