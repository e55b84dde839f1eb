"""Each reading of ONNX is accepted, nothing between them is, and no version is judged by another's rule."""

import numpy as np
import onnx
import pytest

from graphcert.ops import schema
from graphcert.testing import CannotJudge, Failure, judge
from harnessing import examine, local, model, not_passed

f32 = np.float32
BOTH = "(float[{0}] x) => (float[{1}] y, int64[{1}] i)"
RESIZE = '(float[1,4] x) => (float[1,2] y) <float[2] s = {1, 0.6}> { y = Resize<mode = "linear">(x, "", s) }'
ATTENTION = "(float[1,1,2,1] q, float[1,1,2,1] v, float[2,1] m) => (float[1,1,2,1] y) { y = Attention(q, q, v, m) }"
QUERIES = {"q": np.zeros((1, 1, 2, 1), f32), "v": f32([0, 4]).reshape(1, 1, 2, 1), "m": np.zeros((2, 1), f32)}
MOD = "(float a, float b) => (float y) {{ y = Mod<fmod = {}>(a, b) }}"
LARGE_MEAN = (4096 + np.array([[[-1, 1, -1, 1.25]]])).astype(f32)


def in_one_pass(x):
    mean = x.mean(-1, keepdims=True)
    return (x - mean) / np.sqrt((x * x).mean(-1, keepdims=True) - mean * mean + f32(1e-5))


def norm(op, width):
    ones, zeros = (f"float[{width}] {name} = {{{', '.join(digit * width)}}}" for name, digit in ("g1", "b0"))
    return f"(float[1,1,4] x) => (float[1,1,4] y) <{ones}, {zeros}> {{ y = {op}(x, g, b) }}"


# The model, its opset and inputs, answers that are right, and answers that are not.
CASES = {
    "Floor": (
        "(float a, float b) => (float y) { q = Div(a, b)  y = Floor(q) }",
        21,
        {"a": f32(6), "b": f32(3)},
        [1, 2],
        [1.5],
    ),
    "nearest": (
        "(float[2] x) => (float[3] y) <int64[1] s = {3}> { y = Resize(x, , , s) }",
        21,
        {"x": f32([10, 20])},
        [[10, 10, 20], [10, 20, 20]],
        [[10, 13.7, 20]],
    ),
    "an overflow in Resize": (
        '(float[2,8] x) => (float[2,16] y) <int64[2] s = {2, 16}> { y = Resize<mode = "cubic">(x, "", "", s) }',
        21,
        {"x": f32([[1] * 8, [1] * 7 + [3.4e38]])},
        [[[1] * 11 + [np.nan] * 5] * 2],
        [[[1] * 10 + [np.nan] * 6] * 2],
    ),
    "Bernoulli": ("(float x) => (float y) { y = Bernoulli(x) }", 21, {"x": f32(0.5)}, [0, 1], [0.37]),
    "Clip": ("(float x) => (float y) { y = Clip(x) }", 21, {"x": f32(np.inf)}, [np.inf, np.finfo(f32).max], [1e38]),
    "Where": (
        "(float a, float b) => (float y) <float k = {2}> { q = Div(a, b)  c = Less(q, k)  y = Where(c, a, b) }",
        21,
        {"a": f32(6), "b": f32(3)},
        [6, 3],
        [4],
    ),
    "MaxPool": (
        BOTH.format("1,1,3", "1,1,1") + "{ y, i = MaxPool<kernel_shape = [3]>(x) }",
        21,
        {"x": f32([[[5, 0, 5]]])},
        [(5, 0), (5, 2)],
        [(5, 1)],
    ),
    "ArgMax": (
        "(float[3] x) => (int64[1] y) { e = Exp(x)  y = ArgMax(e) }",
        21,
        {"x": f32([1, 0, 1])},
        [0, 2],
        [1],
    ),
    "TopK": (
        BOTH.format(3, 2) + "<int64[1] k = {2}> { y, i = TopK<sorted = 0>(x, k) }",
        21,
        {"x": f32([1, 2, 3])},
        [([3, 2], [2, 1]), ([2, 3], [1, 2])],
        [([77, -5], [9, 9]), ([3, 3], [2, 1]), ([2.5, 3], [1, 2]), ([3, 2], [2, 2]), ([3, 2], [2, 0])],
    ),
    "ScatterElements": (
        "(float[1] x, float[3] u) => (float[1] y) <int64[3] at = {0, 0, 0}> { y = ScatterElements(x, at, u) }",
        21,
        {"x": f32([0]), "u": f32([1, 2, 4])},
        [1, 2, 4],
        [99, 0, 3],
    ),
    "Mod": (MOD.format(0), 28, {"a": f32(1e9), "b": f32(3)}, [1, 0], [-100, 2]),
    "fmod": (
        MOD.format(1),
        28,
        {"a": f32(5.3), "b": f32(0.7)},
        [np.fmod(f32(5.3), f32(0.7)), f32(5.3) - f32(7) * f32(0.7)],
        [0.41],
    ),
    "int4": (
        "(float[2] x) => (int4[2] y) { y = Cast<to = 22>(x) }",
        21,
        {"x": f32([2.1, 2.9])},
        [[2, 2], [2, 3]],
        [[3, 3]],
    ),
    "ReduceMean": (
        "(int32[2] x) => (int32[1] y) { y = ReduceMean(x) }",
        21,
        {"x": np.int32([-1, -2])},
        [-1, -2],
        [0, -3],
    ),
    "scale": (RESIZE, 19, {"x": f32([[0, 6, 12, 18]])}, [[2, 12], [3, 15]], [[2.5, 13.5]]),
    "mask at 23": (ATTENTION, 23, QUERIES, [2], [0]),
    "mask at 24": (ATTENTION, 24, QUERIES, [0, 2], [1]),
    "Softplus": ("(float x) => (float y) { y = Softplus(x) }", 21, {"x": f32(100)}, [100, np.inf], [1000, np.nan]),
    "ReduceLogSumExp": (
        "(float[2] x) => (float[1] y) { y = ReduceLogSumExp(x) }",
        28,
        {"x": f32([1000, 0])},
        [1000, np.inf],
        [2000],
    ),
    "LayerNormalization": (norm("LayerNormalization", 4), 21, {"x": LARGE_MEAN}, [in_one_pass(LARGE_MEAN)], []),
    "InstanceNormalization": (norm("InstanceNormalization", 1), 21, {"x": LARGE_MEAN}, [in_one_pass(LARGE_MEAN)], []),
    "moderate mean": (
        norm("LayerNormalization", 4),
        21,
        {"x": LARGE_MEAN - 4090},
        [],
        [1.01 * in_one_pass(LARGE_MEAN - 4090)],
    ),
}


def accepts(built, inputs, answer):
    outputs = {}
    for value, given in zip(built.graph.output, answer if isinstance(answer, tuple) else [answer], strict=True):
        tensor = value.type.tensor_type
        shape = [dim.dim_value for dim in tensor.shape.dim]
        outputs[value.name] = np.broadcast_to(given, shape).astype(
            onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        )
    try:
        judge(built, {name: np.asarray(x) for name, x in inputs.items()}, outputs)
    except Failure:
        return False
    return True


@pytest.mark.parametrize("name", CASES)
def test_each_reading_and_nothing_between(name):
    text, opset, inputs, right, wrong = CASES[name]
    verdicts = [accepts(model(text, opset), inputs, answer) for answer in (*right, *wrong)]
    assert verdicts == [True] * len(right) + [False] * len(wrong)


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (99, "y = Relu(x)"),
        (21, "y = Relu<negate = 1>(x)"),
        (21, 'y = Pad<mode = "mirror">(x, k)'),
        (6, "y = Add<broadcast = 1, axis = 0>(x, x)"),
        (6, "y = PRelu(x, x)"),
        (6, "y = Dropout(x)"),
        (4, "y = Reshape<shape = [2]>(x)"),
        (13, "y = Gelu(x)"),
    ],
)
def test_what_has_no_rule_is_unjudged(opset, node):
    header = f'<ir_version: 10, opset_import: ["" : {opset}]>'
    text = f"{header} g (float[2] x) => (float[2] y) <int64[2] k = {{0, 0}}> {{ {node} }}"
    with pytest.raises(CannotJudge, match="no rule"):
        judge(onnx.parser.parse_model(text), {"x": f32([1, 2])}, {"y": f32([1, 2])})


def test_a_newer_onnx_brings_no_opset_that_the_rules_were_not_written_for(monkeypatch):
    monkeypatch.setattr(onnx.defs, "onnx_opset_version", lambda: 99)
    assert schema.newest_opset() == schema.NEWEST_OPSET


def test_judge_takes_local_functions_and_sequences():
    text = """<ir_version: 10, opset_import: ["" : 21, "own" : 1]> case (float x) => (float y) { y = own.f(x) }
        <domain: "own", opset_import: ["" : 21]> f (p) => (q) { q = Neg(p) }"""
    assert [accepts(onnx.parser.parse_model(text), {"x": f32(1)}, y) for y in (-1, 1)] == [True, False]
    built = model("(float[2] x) => (seq(float[2]) y) { y = SequenceConstruct(x) }")
    assert judge(built, {"x": f32([1, 2])}, {"y": [f32([1, 2])]}).decided
    with pytest.raises(Failure, match="y holds 2 values, not 1"):
        judge(built, {"x": f32([1, 2])}, {"y": [f32([1]), f32([1, 2])]})


def test_onnxs_function_bodies_fail_stability_and_not_the_operator():
    bodies, names = (
        local("Bodies", "corrupted_backends", isolate="false"),
        ("Softplus", "ReduceLogSumExp", "LayerNormalization"),
    )
    assert not_passed(examine(bodies, *(f"op.{name}[float32]" for name in names[:2]), effort="ci")) == {}
    rules = [f"stability.{'variance' if 'Norm' in name else 'overflow'}[{name}-float32]" for name in names]
    assert {result.verdict for result in examine(bodies, *rules, effort="ci").values()} == {"fail"}
