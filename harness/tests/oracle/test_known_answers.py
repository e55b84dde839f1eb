"""Graphs on which released compilers go wrong: the answer worked out from ONNX passes, and the wrong one fails."""

import numpy as np
import pytest

from graphcert import Numerics
from graphcert.interface.failure import Failure
from graphcert.ops.graph import Graph
from graphcert.oracle.judge import judge_graph
from graphcert.testing import judge
from harnessing import model

INF, NAN = np.inf, np.nan

# The graph, its input x, the right y, and a wrong y.
CASES = {
    "narrowing dropped": (
        "(float[2] x) => (float[2] y) { h = Cast<to=10>(x)  y = Cast<to=1>(h) }",
        *([2049, 1e5], [2048, INF], [2049, 1e5]),
    ),
    "narrowing dropped before arithmetic": (
        "(float[1] x) => (float[1] y) { h = Cast<to=10>(x)  f = Floor(h)  d = Sub(h, f)  y = Cast<to=1>(d) }",
        *([1.0002], [0], [0.0002]),
    ),
    "casts merged": ("(float[2] x) => (bool[2] y) { i = Cast<to=6>(x)  y = Cast<to=9>(i) }", [0.25, 2], [0, 1], [1, 1]),
    "nan to bool": ("(float[1] x) => (bool[1] y) { y = Cast<to=9>(x) }", [NAN], [1], [0]),
    "integers as floats": (
        "(int32[1] x) => (int32[1] y) <int32 d = {3}> { y = Div(x, d) }",
        *([100000002], [33333334], [33333332]),
    ),
    "sum as floats": ("(int32[2] x) => (int32[1] y) { y = ReduceSum(x) }", [2**24, 1], [2**24 + 1], [2**24]),
    "rank of a numerator": (
        "(float[2] x) => (float[1, 2] y) <float[1, 1] one = {1}> { r = Div(one, x)  y = Mul(r, x) }",
        *([2, 4], [[1, 1]], [1, 1]),
    ),
    "integer reciprocal": (
        "(int32[1] x) => (int32[1] y) <int32 one = {1}, int32 k = {6}> { r = Div(one, x)  y = Mul(r, k) }",
        *([3], [0], [2]),
    ),
    "transposed by a vector": (
        "(float[2, 2] x) => (float[2] y) <float[2] v = {1, 1}> { t = Transpose(x)  y = MatMul(t, v) }",
        *([[1, 2], [3, 4]], [4, 6], [3, 7]),
    ),
    "products saturated": (
        "(uint8[1, 2] x) => (int32[1, 1] y) <int8[2, 1] w = {100, 100}> { y = MatMulInteger(x, w) }",
        *([[200, 200]], [[40000]], [[32767]]),
    ),
    "padding ignored": (
        """(float[1, 1, 2] x) => (float[1, 1, 2] y) <int64[6] p = {0, 0, 1, 0, 0, 0}> {
            z = Pad(x, p)  y = MaxPool<kernel_shape=[2]>(z) }""",
        *([[[-1, -2]]], [[[0, -1]]], [[[-1, -1]]]),
    ),
    "tie after the zero point": (
        """(uint8[1] x) => (uint8[1] y) <float s = {1}, float t = {4}, uint8 z = {1}> {
            a = DequantizeLinear(x, s)  b = Add(a, a)  y = QuantizeLinear(b, t, z) }""",
        *([1], [1], [2]),
    ),
    "quantisation wraps": (
        "(float[1] x) => (int8[1] y) <float s = {1}, int8 z = {0}> { y = QuantizeLinear(x, s, z) }",
        *([1e10], [127], [-128]),
    ),
    "maximum of nothing": ("(bool[0] x) => (bool[1] y) { y = ReduceMax(x) }", [], [0], [1]),
    "maximum of -inf": ("(float[1] x) => (float[1] y) { y = ReduceMax(x) }", [-INF], [-INF], [-3.4028235e38]),
    "no axes": ("(float[2] x) => (float[2] y) { y = ReduceSum<noop_with_empty_axes=1>(x) }", [1, 2], [1, 2], [3]),
    "norm along the other axis": (
        """(float[2, 2] x) => (float[2, 2] y) <int64[1] last = {-1}> {
            s = Mul(x, x)  m = ReduceMean<keepdims=0>(s, last)  r = Sqrt(m)  y = Div(x, r) }""",
        *([[1, 1], [2, 2]], [[1, 0.5], [2, 1]], [[1, 1], [1, 1]]),
    ),
    "old softmax": (
        "(float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax(x) }",
        *([[[0, 0]] * 2], [[[0.25, 0.25]] * 2], [[[0.5, 0.5]] * 2]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_right_answer_passes_and_the_wrong_one_fails(name):
    text, x, right, wrong = CASES[name]
    graph = Graph.from_model(model(text, opset=11 if name == "old softmax" else 21))

    def judged(y):
        inputs, outputs = (
            {"x": np.array(x, graph.inputs["x"].type.dtype)},
            {"y": np.array(y, graph.outputs["y"].type.dtype)},
        )
        return judge_graph(graph, inputs, outputs, Numerics(), strict_casts=True)

    assert judged(right).elements == np.size(right)
    with pytest.raises(Failure):
        judged(wrong)


@pytest.mark.parametrize("clamp", ["r = Relu(t)  c = Min(r, six)", "c = Clip(t, zero, six)"])
def test_a_spelled_out_hard_sigmoid_may_be_fused_but_not_be_wrong(clamp):
    numbers = "float three = {3}, float zero = {0}, float six = {6}, float sixth = {0.16666667}"
    spelled = model(f"(float[33] x) => (float[33] y) <{numbers}> {{ t = Add(x, three)  {clamp}  y = Mul(c, sixth) }}")
    x = np.arange(-16, 17, dtype=np.float32) / 4
    fused = np.clip(x * np.float32(1 / 6) + np.float32(0.5), 0, 1)
    assert judge(spelled, {"x": x}, {"y": fused}).decided == x.size
    with pytest.raises(Failure):
        judge(spelled, {"x": x}, {"y": fused * np.float32(1.00001)})
