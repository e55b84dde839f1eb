"""Reducing a failing graph, and telling causes apart."""

import numpy as np
import onnx
import pytest

from graphcert.driver.checks import check_graph
from graphcert.findings.counterexample import Counterexample
from graphcert.findings.fingerprint import Fingerprint, symptom
from graphcert.findings.reduction import Budget, Reduction
from graphcert.generate import compositions
from graphcert.generate.validation import ValidGraph, validated
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.failure import Cause, Failure
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.reduce import smaller_graphs
from graphcert.tensors.draw import Draw
from graphcert.testing import GraphCase
from harnessing import local, model, started

CARELESS = local("Careless", "rewriting_backends", isolate="false")
WRONG = Failure(Cause.WRONG_VALUE, "")


def case_of(text):
    parsed, rng = model(text), np.random.default_rng(0)
    inputs = Graph.from_model(parsed).inputs.items()
    return GraphCase(parsed, {name: (rng.normal(size=shape) * 3).astype(t.dtype) for name, (t, shape) in inputs})


def evaluated(case):
    graph = Graph.from_model(case.model)
    return graph, Evaluator().tensors(graph, case.inputs)


def reduced(text):
    with started(CARELESS) as backend:
        reduction = Reduction(Counterexample.of(backend, check_graph, case_of(text)))
        reduction.run(Budget(200, 600), lambda: False)
    return reduction.current


def test_nodes_shapes_types_and_values_all_shrink():
    suspect = reduced("""(double[7, 5] x, double[7, 5] s, double[5, 9] w) => (double[7, 9] y, double[7, 5] z) {
        a = Tanh(x)  b = Add(a, s)  c = Mul(b, s)  z = Relu(b)  d = MatMul(c, w)  e = Neg(d)  y = Add(e, e) }""")
    assert [node.op_type for node in suspect.case.model.graph.node] == ["Mul", "MatMul"]
    arrays = suspect.case.inputs.values()
    assert {(array.size, array.dtype.name) for array in arrays} == {(1, "float32")}
    assert sum(array.item() != 1 for array in arrays) == 1  # the factor that gets lost


def test_the_symptom_does_not_slip_to_another_bug():
    suspect = reduced("""(float[3, 3] x, float[3, 3] w) => (float[3, 3] y) {
        a = Mul(x, w)  b = MatMul(a, w)  c = Abs(b)  y = Sqrt(c) }""")
    assert (suspect.failure.cause, [node.op_type for node in suspect.case.model.graph.node]) == ("refused", ["Sqrt"])


@pytest.mark.parametrize("seed", range(4))
def test_every_variant_is_valid_and_defined(seed):
    case = compositions.free_graph(Draw.seeded(seed, 21), 4, 6).case
    variants = [variant for build in smaller_graphs.variants(case) if (variant := build())]
    assert len(variants) > 5
    for variant in variants:
        onnx.checker.check_model(variant.model, full_check=True)
        assert ValidGraph(*evaluated(variant), variant).is_defined


def test_no_variant_divides_an_integer_by_zero():
    text = "(int32[2] x, int32[2] d) => (int32[2] y) <int32 one = {1}> { e = Sub(d, one)  y = Div(x, e) }"
    case = GraphCase(model(text), {"x": np.int32([8, 9]), "d": np.int32([3, 5])})
    variants = [variant for build in smaller_graphs.variants(case) if (variant := build())]
    divisors = [values[n.inputs[1]] for graph, values in map(evaluated, variants) for n in graph.nodes if n.op == "Div"]
    assert divisors
    assert all(divisor.all() for divisor in divisors)


def test_a_shape_that_only_numpy_would_broadcast_is_not_valid():
    graph, values = evaluated(
        case_of("(float[1, 2, 4] x, float[3, 2, 1] w, float[3] b) => (float[1, 3, 4] y) { y = Conv(x, w, b) }")
    )
    assert validated(graph, {**values, "x": values["x"][..., :3]}, values).values["y"].shape == (1, 3, 3)
    with pytest.raises((CannotJudge, InvalidGraph)):
        validated(graph, {**values, "b": values["b"][:1]}, values)


@pytest.mark.parametrize(
    ("node", "valid", "invalid"),
    [
        ("y = Reshape(x, p)", np.int64([-1, 2]), np.int64([-7, 2])),
        ("y = ReduceSum(x, p)", np.int64([0, -1]), np.int64([1, -1])),
        ("y, z = Split<axis=1>(x, p)", np.int64([1, 2]), np.int64([1, 1])),
        ('y = Pad<mode="reflect">(x, p)', np.int64([1, 0, 0, 2]), np.int64([2, 0, 0, 2])),
        ("y = Dropout(x, p)", np.float32(0.5), np.float32(1)),
        ("y = QuantizeLinear<axis=-1>(x, p)", np.float32([1, 2, 4]), np.float32([[1, 2, 4]])),
    ],
)
def test_settings_that_the_checker_cannot_see_are_validated(node, valid, invalid):
    header = '<ir_version: 10, opset_import: ["" : 21]> case (float[2, 3] x, float p) => (float y)'
    graph, x = Graph.from_model(onnx.parser.parse_model(f"{header} {{ {node} }}")), np.ones((2, 3), np.float32)
    assert "y" in validated(graph, {"x": x, "p": valid}).values
    with pytest.raises(ValueError, match="does not take these operands"):
        validated(graph, {"x": x, "p": invalid})


def fingerprint(text, failure=WRONG):
    return Fingerprint.of(case_of(text), failure)


def test_one_pattern_is_one_cause_whatever_its_sizes_but_not_whatever_its_kind_of_element():
    text = "({0}[{1}] x) => ({0}[{1}] y) {{ a = Abs(x)  y = Mul(a, x) }}"
    first = fingerprint(text.format("float", 2))
    assert first.covers(fingerprint(text.format("double", 5)))
    assert not first.covers(fingerprint(text.format("int32", 2)))
    assert not first.covers(fingerprint(text.format("float", 2), Failure(Cause.WRONG_SHAPE, "")))
    assert not first.covers(fingerprint("(float[2] x) => (float[2] y) { a = Abs(x)  b = Mul(a, x)  y = Exp(b) }"))


def test_refusals_are_told_apart_by_their_words_alone():
    def said(message):
        return symptom(Failure(Cause.REFUSED, message))

    assert said("no tile for 'x' of 12 float16 {3,4}") == said("no tile for 'other' of 7 double {7}")
    assert said("no tile for 'x'") != said("no kernel for 'x'")


@pytest.mark.parametrize(("opset", "may_be_empty"), [(9, False), (13, True)])
def test_a_variant_keeps_to_what_its_old_opset_defines(opset, may_be_empty):
    node = "Slice <starts = [2], ends = [3]> (x)" if opset == 9 else "Slice(x, a, b)"
    text = f"(float[3] x) => (float[1] y) <int64[1] a = {{2}}, int64[1] b = {{3}}> {{ t = {node}  y = Neg(t) }}"
    case = GraphCase(model(text, opset), {"x": np.float32([1, 2, 3])})
    variants = [evaluated(each) for build in smaller_graphs.variants(case) if (each := build())]
    operands = [values[node.inputs[0]] for graph, values in variants for node in graph.nodes if node.op == "Neg"]
    assert operands
    assert any(not each.size for each in operands) == may_be_empty
