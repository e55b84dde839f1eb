"""Plain data: specifications, settings, programs, and their encoding."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

import graphcert
from graphcert import BackoffScaling, HistogramScaling, Hyperparameter, Observe, Optimizer, Program, SetupError
from graphcert.interface.codec import pack, unpack
from graphcert.interface.numerics import is_looser
from graphcert.interface.spec import parse_spec
from graphcert.strategies import training_cases
from graphcert.suite.settings import load_settings
from graphcert.tensors.types import TYPES
from harnessing import model

SGD = Optimizer("sgd", {"lr": Hyperparameter(0.1, variable=True)}, overrides={"w": {"mm": Hyperparameter(0.5)}})
MODEL = model("(float[2] x) => (float loss) <float[2] w = {1, 2}> { loss = MatMul(x, w) }")
PROGRAM = Program(MODEL, loss="loss", weights=["w"], optimizer=SGD, steps=4)


def test_every_public_name_loads():
    assert all(getattr(graphcert, name) for name in graphcert.__all__)


def test_a_specification_keeps_commas_and_colons_in_values():
    spec = parse_spec("local:factory=a,b/c.py:make, time-step=1,timeout=2.5,isolate=no")
    assert spec.options == {"factory": "a,b/c.py:make", "time_step": "1"}
    assert (spec.name, spec.timeout, spec.isolate) == ("local", 2.5, False)


def test_the_command_line_overrides_pyproject(tmp_path):
    text = '[tool.graphcert]\r\nbackend = "npu"\r\nseed = 4\r\neffort = "ci"\r\nout = "results"\r\n'
    Path("pyproject.toml").write_bytes(text.encode("utf-8-sig"))
    loaded = load_settings({"seed": 0, "effort": None, "backend": ()}, tmp_path / "src")
    assert (loaded.backend, loaded.seed, loaded.effort, loaded.out) == (("npu",), 0, "ci", str(tmp_path / "results"))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("backends = []", "did you mean 'backend'"),
        ('seed = "4"', "whole number"),
        ("only = [1]", "list of names"),
        ("=", "line 2"),
    ],
)
def test_bad_defaults_name_their_file(tmp_path, line, message):
    Path("pyproject.toml").write_text(f"[tool.graphcert]\n{line}\n")
    with pytest.raises(SetupError, match=f"pyproject.toml.*{message}"):
        load_settings({}, tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"loss": "los"}, "did you mean 'loss'"),
        ({"weights": ["x"]}, "unknown initializer"),
        ({"observe": {"gradient/v": Observe()}}, "unknown tensor to observe"),
        ({"observe": {"loss": Observe("every", 3)}}, "does not divide 4"),
        ({"scaling": BackoffScaling()}, "needs a variable loss scale"),
        ({"scaling": HistogramScaling(), "optimizer": replace(SGD, loss_scale=Hyperparameter(1, True))}, "float16"),
        ({"stages": {"": 1}, "devices": [0, 1]}, "without gaps"),
    ],
)
def test_a_program_that_makes_no_sense_says_why(change, message):
    with pytest.raises(ValueError, match=message):
        replace(PROGRAM, **change)


@pytest.mark.parametrize(
    ("update", "objection"),
    [
        (SGD.with_values(lr=0.5), None),
        (replace(SGD, overrides={"w": {"mm": Hyperparameter(0.5), "lr": Hyperparameter(0.3, True)}}), None),
        (SGD.with_values(wd=0.5), "wd is constant"),
        (replace(SGD, hyperparameters={}), "lr changes from variable to constant"),
        (replace(SGD, loss_scale=Hyperparameter(1, True)), "constant to variable"),
        (replace(SGD, overrides={"w": {}}), "mm of w is constant"),
        (replace(SGD, overrides={}), "set of overridden weights"),
        (replace(SGD, algorithm="nesterov"), "algorithm changes"),
    ],
)
def test_which_updates_must_be_refused(update, objection):
    found = SGD.objection_to(update)
    assert found is None if objection is None else objection in found


@settings(max_examples=15, derandomize=True, database=None, deadline=None)
@given(training_cases())
def test_cases_survive_the_wire(case):
    copy = unpack(pack(case))
    assert (copy.program.optimizer, copy.program.model) == (case.program.optimizer, case.program.model)
    assert pack(copy) == pack(case)


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_arrays_of_every_type_survive_the_wire(shape):
    arrays = {"$": np.ones(shape)[..., None].T} | {type_.name: np.ones(shape, type_.dtype) for type_ in TYPES}
    for name, copy in unpack(pack(arrays)).items():
        np.testing.assert_array_equal(copy, arrays[name], strict=True)


@pytest.mark.parametrize(
    ("name", "tighter", "looser"),
    [
        ("accumulator", "float64", "float32"),
        ("accumulator", "float32", "same"),
        ("product_bits", None, 24),
        ("product_bits", 11, 8),
        ("cast_rounding", "toward-zero", "either"),
        ("flushes_subnormals", False, True),
        ("repeatable", True, False),
    ],
)
def test_declarations_are_ordered(name, tighter, looser):
    pairs = (tighter, looser), (looser, tighter), (looser, looser)
    assert [is_looser(name, *pair) for pair in pairs] == [True, False, False]


def test_another_rounding_and_an_unknown_field_count_as_looser_either_way():
    for name, *values in (("float_to_int", "toward-zero", "nearest-even"), ("later", 1, 2)):
        assert (is_looser(name, *values), is_looser(name, *reversed(values))) == (True, True)
