"""A tensor's stored type and the precision that it is computed in are two things."""

import numpy as np
import pytest

from graphcert import Numerics
from graphcert.estimates.drift import judge_stability
from graphcert.oracle.bounds import Deviation
from graphcert.testing import Failure, GraphCase, judge
from harnessing import examine, local, model, not_passed, started

TRAINING = "ai.onnx.preview.training"
THIRD = np.float32([1 / 3])
REQUIREMENTS = [f"op.{name}[float32]" for name in ("Add", "Exp", "MatMul", "Softmax", "Resize", "Pad", "Floor")]


def narrow(working, **options):
    return local("Narrow", "legal_backends", working=working, isolate="false", **options)


def passes(graph, x, y, **declared):
    try:
        judge(model(graph), {"x": x}, {"y": np.asarray(y, x.dtype)}, Numerics(**declared))
    except Failure:
        return False
    return True


@pytest.mark.parametrize(
    ("working", "lower", "upper"),
    [("tf32", 1365 / 4096, 1366 / 4096), ("float16", 1365 / 4096, 1366 / 4096), ("bfloat16", 170 / 512, 171 / 512)],
)
def test_a_value_may_be_either_neighbour_in_the_working_type_and_no_further(working, lower, upper):
    answers = [lower, THIRD[0], upper, lower - 2**-23, upper + 2**-23]
    graph = "(float[1] x) => (float[1] y) { y = Identity(x) }"
    assert [passes(graph, THIRD, [each], float32_in=working) for each in answers] == [True, True, True, False, False]
    assert not passes(graph, THIRD, [lower])


def test_only_float16_has_a_smaller_range():
    graph, x = "(float[1] x) => (float[1] y) { y = Add(x, x) }", np.float32([40000])
    assert [passes(graph, x, [np.inf], float32_in=each) for each in ("float16", "tf32")] == [True, False]


def test_float64_is_computed_as_float32_is():
    graph, x = "(double[1] x) => (double[1] y) { y = Identity(x) }", np.float64([1 / 3])
    assert [passes(graph, x, y, float64_in="float32") for y in (THIRD, np.float16(x))] == [True, False]
    assert passes(graph, x, np.float16(x), float64_in="float32", float32_in="float16")
    assert not passes(graph, x, THIRD, float32_in="float16")


def test_the_answer_still_has_the_stored_type():
    graph = model("(float[1] x) => (float[1] y) { y = Identity(x) }")
    with pytest.raises(Failure, match="wrong-type"):
        judge(graph, {"x": THIRD}, {"y": np.float16(THIRD)}, Numerics(float32_in="float16"))


def test_a_large_tensor_is_exact_only_if_the_working_type_holds_it():
    graph, x = "(float[600, 600] x) => (float[600, 600] y) { y = Add(x, x) }", np.full((600, 600), 2049, np.float32)
    assert [passes(graph, x, np.full_like(x, y), float32_in="float16") for y in (4096, 4092)] == [True, False]


@pytest.mark.parametrize("working", ["tf32", "float16", "bfloat16"])
def test_a_device_that_declares_its_precision_is_not_accused(working):
    assert "fail" not in [each.verdict for each in examine(narrow(working), *REQUIREMENTS).values()]


def test_a_device_is_held_to_the_precision_that_it_declares():
    assert not_passed(examine(narrow("float16"), *REQUIREMENTS[:3])) == {}
    for spec in (narrow("bfloat16", declares="tf32"), narrow("float16", op="Add", factor=1.004)):
        assert examine(spec, REQUIREMENTS[0])[REQUIREMENTS[0]].verdict == "fail"


def test_a_skipped_step_of_lowered_training_may_round_the_state_to_the_working_type():
    assert not_passed(examine(narrow("tf32"), "loss-scaling.backoff")) == {}


def test_lowered_stochastic_rounding_is_not_asked_of_a_device_without_float32():
    assert examine(narrow("float16"), "rng.rounding-law")["rng.rounding-law"].verdict == "unsupported"


def test_random_draws_may_be_rounded_to_the_working_type():
    spec = "simulator:float32_in=bfloat16,isolate=false"
    assert not_passed(examine(spec, "rng.random-node[RandomUniform]", effort="ci")) == {}


def test_steps_from_a_16_bit_working_type_are_decided_and_a_few_steps_off_fail():
    text = "(float[200] x) => (uint8[200] y) <float s = {0.0137}, uint8 z = {128}> { y = QuantizeLinear(x, s, z) }"
    x, numerics = np.linspace(-1.7, 1.7, 200, dtype=np.float32), Numerics(float32_in="bfloat16")
    right = (np.rint(x / np.float32(0.0137)) + 128).astype(np.uint8)
    evidence = judge(model(text), {"x": x}, {"y": right}, numerics)
    assert evidence.exact < evidence.decided == evidence.elements
    with pytest.raises(Failure):
        judge(model(text), {"x": x}, {"y": right - 2}, numerics)


def test_a_constant_of_a_function_body_may_be_rounded_to_the_working_type():
    operands = "float r = {1}, int64 t = {1}, float[1] g = {1}, float[1] v = {1}, float[1] h = {1}"
    text = f"(float[1] x) => (float[1] y) <{operands}> {{ y, w, k = {TRAINING}.Adam(r, t, x, g, v, h) }}"
    case = GraphCase(model(text, domain=TRAINING), {"x": np.float32([1])})
    unmoved = [{"y": np.float32([1])}]  # as it is where 0.999 has become 1
    judge_stability(case, unmoved, Numerics(float32_in="bfloat16"), Deviation.LEGAL)
    with pytest.raises(Failure):
        judge_stability(case, unmoved, Numerics(float32_in="float16"), Deviation.LEGAL)


def test_a_length_in_a_function_body_is_not_rounded_to_the_working_type():
    shapes = {"q": (1, 1, 48), "k": (1, 1, 300, 16), "v": (1, 1, 300, 16)}
    fed = ", ".join(f"float{list(shape)} {name}" for name, shape in shapes.items())
    node = 'com.microsoft.GroupQueryAttention <num_heads = 1, kv_num_heads = 1> (q, "", "", k, v, last, total)'
    text = f"({fed}) => (float[1, 1, 16] y) <int32[1] last = {{300}}, int32 total = {{301}}> {{ y, a, b = {node} }}"
    inputs = {name: np.ones(shape, np.float32) for name, shape in shapes.items()}
    with started("simulator:float32_in=bfloat16,isolate=false") as backend:
        assert backend.run(model(text, domain="com.microsoft"), inputs)["y"] == pytest.approx(1, abs=0.02)
