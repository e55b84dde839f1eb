"""A device is held to what its profile declares, and as tightly as that allows."""

import numpy as np
import pytest

from graphcert import Numerics
from graphcert.testing import Failure, judge
from harnessing import model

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
