"""The adapters for real compilers and for the onnx.backend interface."""

import sys
import unittest

import numpy as np
import pytest

from graphcert import Unsupported
from graphcert.testing import Failure, GraphCase, check
from harnessing import examine, model, not_passed, started

NEGATE = GraphCase(model("(float[2] x) => (float[2] y) { y = Neg(x) }"), {"x": np.float32([1, -2])})


@pytest.mark.parametrize("spec", ["onnxruntime", "onnx-reference", "onnx-backend:module=onnxruntime.backend"])
def test_casts_and_lowered_training_pass(spec):
    only = ["cast.float-to-int", "cast.from-bool", "loss-scaling.overflow[backoff]", "rng.dropout[master]"]
    assert not_passed(examine(spec, *only)) == {}


def test_onnxruntime_takes_and_returns_bfloat16():
    only = ["cast.float-to-float[bfloat16-float32]", "cast.float-to-float[float32-bfloat16]"]
    assert not_passed(examine("onnxruntime", *only)) == {}


def test_a_kernel_that_onnxruntime_lacks_is_unsupported():
    lacking = model("(int16[2] x) => (int16[2] y) { y = Relu(x) }")
    with started("onnxruntime") as backend, pytest.raises(Unsupported, match="Relu"):
        check(backend, GraphCase(lacking, {"x": np.int16([1, -2])}))


class Module:
    error, compatible = None, True

    @classmethod
    def is_compatible(cls, model, device):
        return cls.compatible

    @classmethod
    def prepare(cls, model, device):
        raise cls.error


@pytest.mark.parametrize(
    ("settings", "outcome"),
    [
        ({"error": NotImplementedError()}, Unsupported),
        ({"error": unittest.SkipTest()}, Unsupported),
        ({"compatible": False}, Unsupported),
        ({"error": RuntimeError()}, Failure),
    ],
)
def test_how_an_onnx_backend_module_says_unsupported(settings, outcome, monkeypatch):
    for name, value in settings.items():
        monkeypatch.setattr(Module, name, value)
    monkeypatch.setitem(sys.modules, "vendor", Module)
    with started("onnx-backend:module=vendor,isolate=false") as backend, pytest.raises(outcome):
        check(backend, NEGATE)
