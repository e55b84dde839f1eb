"""ONNX-to-ONNX optimisers."""

from importlib.util import find_spec

import numpy as np
import pytest

from graphcert import Unsupported
from graphcert.testing import Failure, GraphCase, check
from harnessing import HERE, examine, in_process, model, not_passed, started

NEGATION = GraphCase(model("(float[n] x) => (float[n] y) { y = Neg(x) }"), {"x": np.float32([1, -2])})
SHIPPED = [
    pytest.param(name, marks=pytest.mark.skipif(not find_spec(name), reason=f"needs the {name} extra"))
    for name in ("onnxscript", "onnxslim", "onnxoptimizer", "onnxsim")
]


def spec(function):
    return f"optimizer:function={HERE / 'optimizers.py'}:{function},isolate=false"


def test_a_right_rewrite_passes():
    assert not_passed(examine(spec("adds_identities"), "graph.idiom[dense-layer]", "op.Split[float32]")) == {}


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("drops_the_sign", "must be"),
        ("leaves_a_gap", "model is invalid"),
        ("uses_its_own_operator", "model is invalid"),
        ("renames_an_input", "has other inputs"),
        ("changes_a_type", "another type for 'x'"),
        ("guesses_a_length", r"declares \[1\]"),
    ],
)
def test_a_wrong_rewrite_fails(function, words):
    with started(spec(function)) as backend, pytest.raises(Failure, match=words):
        check(backend, NEGATION)


def test_a_result_that_we_cannot_evaluate_is_no_pass():
    with started(spec("declares_its_own_operator")) as backend, pytest.raises(Unsupported, match="cannot evaluate"):
        check(backend, NEGATION)


def test_a_function_that_returns_no_model_is_one_line():
    done = in_process("run", "--backend", spec("forgets_to_return"))
    assert (done.status != 0, done.err.count("\n"), "must return an onnx.ModelProto" in done.err) == (True, 1, True)


@pytest.mark.parametrize("name", SHIPPED)
def test_a_shipped_optimiser_runs_with_all_its_passes_and_with_none(name):
    text = "(float[2] x) => (float[2] y) <float[2] k = {1, 2}> { c = Neg(k)  s = Add(x, c)  y = Identity(s) }"
    case = GraphCase(model(text), {"x": np.float32([1, -2])})
    with started(name) as backend:
        assert check(backend, case).decided
        assert check(backend.without(backend.passes), case).decided
