"""A device is held to what its profile declares, and as tightly as that allows."""

from pathlib import Path

import numpy as np
import pytest

from graphcert import Numerics
from graphcert.oracle.bias import bias_of
from graphcert.testing import Failure, judge
from harnessing import examine, model, not_passed

X = np.linspace(-4, 4, 33, dtype=np.float32)
LAYER = """(uint8[N, 1] x) => (uint8[N, 1] y{outputs})
    <float s = {{1.0}}, float t = {{7.3}}, uint8 z = {{0}}, uint8[1, 1] w = {{3}}> {{
    a = DequantizeLinear(x, s, z)
    b = DequantizeLinear(w, s, z)
    c = MatMul(a, b)
    y = QuantizeLinear(c, t, z)
}}"""


def passes(graph, inputs, outputs, **declared):
    try:
        judge(model(graph), inputs, outputs, Numerics(**declared))
    except Failure:
        return False
    return True


def function_passes(op, y, **error):
    graph = f"(float[33] x) => (float[33] y) {{ y = {op}(x) }}"
    return passes(graph, {"x": X}, {"y": y.astype(np.float32)}, functions={op: error} if error else {})


def test_a_table_is_held_to_its_declared_error():
    true = np.tanh(X.astype(np.float64))
    answers = [true + 9e-4, true - 9e-4, true + 1.1e-3, true * 1.01]
    assert [function_passes("Tanh", y, absolute=1e-3) for y in answers] == [True, True, False, False]
    assert not function_passes("Tanh", answers[0])


def test_a_relative_error_allows_nothing_absolute():
    true = np.exp(X.astype(np.float64))
    assert [function_passes("Exp", y, relative=1e-3) for y in (true * 1.0009, true + 9e-4)] == [True, False]


def test_a_declaration_can_be_tighter_than_the_budget():
    y = np.exp(X.astype(np.float64)) * (1 + 2.5e-7)
    assert (function_passes("Exp", y), function_passes("Exp", y, relative=0)) == (True, False)


def test_a_declared_function_excuses_no_other():
    graph, y = "(float[33] x) => (float[33] y) { y = Sin(x) }", np.sin(X) + np.float32(9e-4)
    assert not passes(graph, {"x": X}, {"y": y}, functions={"Tanh": {"absolute": 1e-3}})


def test_a_quantised_layer_is_held_to_its_distance_from_the_real_value():
    x = np.uint8([[4], [6]])  # the real values are 1.64 and 2.47

    def layer_passes(y, **declared):
        return passes(LAYER.format(outputs=""), {"x": x}, {"y": np.uint8(y)[:, None]}, **declared)

    assert [layer_passes(y) for y in ([2, 2], [2, 3])] == [True, False]
    assert [layer_passes(y, requantization=0.55) for y in ([2, 3], [1, 2])] == [True, False]
    assert [layer_passes(y, requantization=0.75) for y in ([1, 3], [3, 2])] == [True, False]


def test_a_layer_whose_inner_tensor_is_returned_is_no_integer_layer():
    outputs = {"y": np.uint8([[3]]), "c": np.float32([[18]])}
    assert not passes(LAYER.format(outputs=", float[N, 1] c"), {"x": np.uint8([[6]])}, outputs, requantization=1)


@pytest.mark.parametrize(
    ("declared", "type_", "x", "wrong"),
    [({"finite_only": True}, "float", [1, np.inf], [2, 65504]), ({"integer_bits": 32}, "int64", [1, 2**30], [2, 0])],
)
def test_only_the_values_that_a_device_cannot_hold_are_left_unjudged(declared, type_, x, wrong):
    graph, dtype = f"({type_}[2] x) => ({type_}[2] y) {{ y = Add(x, x) }}", {"float": np.float32}.get(type_, np.int64)
    inputs, y = {"x": np.array(x, dtype)}, np.array(wrong, dtype)
    assert (passes(graph, inputs, {"y": y}), passes(graph, inputs, {"y": y}, **declared)) == (False, True)
    assert not passes(graph, inputs, {"y": y + 1}, **declared)


@pytest.mark.parametrize(("x", "last_bit"), [(1.5, 2**-23), (2**-24, 2**-37)])
def test_the_way_back_from_the_working_type_may_cost_the_last_bit_only(x, last_bit):
    graph, inputs = "(float[1] x) => (float[1] y) { y = Relu(x) }", {"x": np.float32([x])}
    answers = [{"y": np.float32([x + bits * last_bit])} for bits in (1, 4)]
    assert [passes(graph, inputs, y, float32_in="float16") for y in answers] == [True, False]
    assert not passes(graph, inputs, answers[0])


def test_a_whole_number_may_lose_its_last_bit_too():
    graph, inputs = "(float[1] x) => (float[1] y) { y = Ceil(x) }", {"x": np.float32([4072.5])}
    answers = [{"y": np.float32([y])} for y in (4072.0002, 4072.5)]
    assert [passes(graph, inputs, y, float32_in="float16") for y in answers] == [True, False]


@pytest.mark.parametrize(
    ("options", "requirement"),
    [
        ("float32_in=bfloat16,fault=working-type-truncates", "op.Mul[float32]"),
        ("requantization=double,fault=requantization-truncates", "op.QLinearMatMul[uint8]"),
    ],
)
def test_a_size_limit_does_not_hide_truncation(options, requirement):
    Path("npu.toml").write_text("requantization = 1.5\nsize_limits = { axis = 8, elements = 512 }")
    (result,) = examine(f"simulator:{options},profile=npu.toml,isolate=false", requirement).values()
    assert (result.verdict, "not to nearest" in result.message) == ("fail", True)


@pytest.mark.parametrize(
    ("rounding", "way"),
    [(np.floor, "down"), (np.trunc, "towards zero"), (lambda x: np.sign(x) * np.ceil(abs(x)), "away from zero")],
)
def test_each_directed_rounding_is_a_bias(rounding, way):
    true = np.random.default_rng(0).uniform(-100, 100, 2048)
    assert (way in bias_of(true, rounding(true)), bias_of(true, np.rint(true))) == (True, None)


def test_a_flushed_operand_is_no_bias():
    assert (
        not_passed(examine("simulator:float32_in=float16,flush=true,isolate=false", "op.Mul[float32]", effort="ci"))
        == {}
    )


def test_a_function_that_is_declared_within_the_floor_is_still_decided():
    Path("npu.toml").write_text("[functions]\nTanh.absolute = 1e-3\nSigmoid.absolute = 5e-3\nSoftmax.absolute = 1e-3")
    rules = [f"op.{name}[float32]" for name in ("Tanh", "Sigmoid", "Softmax")]
    assert not_passed(examine("reference:profile=npu.toml,isolate=false", *rules)) == {}
