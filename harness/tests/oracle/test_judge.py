"""What the judge accepts and rejects on plain graphs, case by case."""

import numpy as np
import pytest

from graphcert import Numerics
from graphcert.ops.graph import Graph
from graphcert.oracle.judge import judge_graph
from graphcert.testing import Failure, judge
from harnessing import model

PRODUCT = "(float16[1] a, float16[1] b) => (float16[1] y) { y = Mul(a, b) }"
SUM_OF_THREE = "(float[1] a, float[1] b, float[1] c) => (float[1] y) { s = Add(a, b)  y = Add(s, c) }"
DOT = "(float16[64] a, float16[64] b) => (float16 y) { y = MatMul(a, b) }"
SCALED_TWICE = """(float16[2] a, float16[2] b, float16 s, float16 t) => (float16 y) {
    p = MatMul(a, b)  q = Mul(p, s)  y = Mul(q, t) }"""
WIDE_DOT = DOT.replace("float16", "float")
WINDOW = "(float[1, 1, 3] a, float[1, 1, 1] b) => (float[1, 1, 3] y) { y = Conv(a, b) }"
THIRDS = [1 / 3] * 64


def accepts(text, operands, answer, **numerics):
    parsed = model(text)

    def typed(value, data):
        tensor = value.type.tensor_type
        dtype = {1: np.float32, 3: np.int8, 10: np.float16}[tensor.elem_type]
        return np.array(data, dtype).reshape([dim.dim_value for dim in tensor.shape.dim])

    inputs = {value.name: typed(value, data) for value, data in zip(parsed.graph.input, operands, strict=True)}
    try:
        return judge(parsed, inputs, {"y": typed(parsed.graph.output[0], answer)}, Numerics(**numerics))
    except Failure:
        return None


@pytest.mark.parametrize(
    ("text", "operands", "right", "wrong"),
    [
        (PRODUCT, (3, 5), [15], [15.01, np.nan]),
        (PRODUCT, (1.001, 1.001), [1.002, 1.003], [1.001, 1.004]),
        (PRODUCT, (300, 300), [np.inf, 65504], [65472, -np.inf]),
        (PRODUCT, (0, np.inf), [np.nan], [0]),
        (SUM_OF_THREE, (1, 1e8, -1e8), [0, 1], [100]),
        (SUM_OF_THREE, (0.25, 1024, -1024), [0.25], [0.25000003]),
        (SCALED_TWICE, ([3, -3], [1, 1], 0.5, 0.2102), [0, -6e-5, 6e-5], [-0.1]),
        (DOT, ([2] * 64, [0.5] * 64), [64], [64.06]),
        ("(float[1] a) => (int8[1] y) { r = Sqrt(a)  y = Cast<to=3>(r) }", (9,), [2, 3], [4]),
    ],
)
def test_right_answers_pass_and_their_neighbours_fail(text, operands, right, wrong):
    assert [answer for answer in right + wrong if accepts(text, operands, answer)] == right


def test_a_cast_may_flush_what_would_round_up_to_the_smallest_normal():
    narrowing = Graph.from_model(model("(float[2] a) => (float16[2] y) { y = Cast<to=10>(a) }"))
    inputs = {"a": np.float32([2.0**-14 - 2.0**-30, 2.0**-14])}

    def strictly(answer, flushes):
        judge_graph(narrowing, inputs, {"y": np.float16(answer)}, Numerics(flushes_subnormals=flushes), True)

    strictly([0, 2.0**-14], flushes=True)
    for answer, flushes in (([0, 2.0**-14], False), ([0, 0], True)):
        with pytest.raises(Failure):
            strictly(answer, flushes)


def test_a_resize_by_one_may_copy_an_infinity_or_interpolate_it():
    text = '(float[2] a) => (float[2] y) <float[1] s = {1}> { y = Resize<mode="linear">(a, "", s) }'
    assert all(accepts(text, ([np.inf, 1],), answer) for answer in ([np.inf, 1], [np.nan, np.nan]))
    assert not accepts(text, ([2, 1],), [2, np.nan])


def test_what_onnx_leaves_undefined_is_not_judged_and_not_counted():
    assert accepts("(float[2] a) => (int8[2] y) { y = Cast<to=3>(a) }", ([300, 3],), [44, 3]).elements == 1


@pytest.mark.parametrize(
    ("text", "operands", "answer", "strict", "lenient"),
    [
        (PRODUCT, (2.0**-10, 2.0**-10), 0, {}, {"flushes_subnormals": True}),
        (PRODUCT, (np.inf, 1), 65504, {}, {"saturates_float16": True}),
        (DOT, (THIRDS, THIRDS), 7.2, {"accumulator": "float32"}, {}),
        (WIDE_DOT, (THIRDS, THIRDS), 7.108, {}, {"product_bits": 11}),
        (WINDOW, ([1000, 0, 1], 1), [1000, 1e-4, 1], {}, {"transform_convolution": True}),
    ],
)
def test_declared_numerics_set_the_bounds(text, operands, answer, strict, lenient):
    assert not accepts(text, operands, answer, **strict)
    assert accepts(text, operands, answer, **lenient)
