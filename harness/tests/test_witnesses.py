"""Our operators, held against what we did not write: ONNX's node tests and evaluator, and onnxruntime."""

from pathlib import Path

import numpy as np

import witnesses
from graphcert import Numerics
from graphcert.interface.errors import CannotJudge
from graphcert.interface.failure import Failure
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.families import convolution
from graphcert.ops.registry import OPERATORS
from graphcert.oracle.judge import allowing_double_rounding, judge_graph
from harnessing import examine
from witnesses import stored_answers, unwitnessed

# Cases in which ONNX's stored answer is the less exact side. docs/operators.md explains each.
LESS_EXACT = {
    "test_averagepool_2d_ceil_last_window_starts_on_pad",
    "test_mish_expanded_ver29",
    "test_softplus_example_expanded_ver29",
    "test_softplus_expanded_ver29",
}
# Our constraints keep generators away from these: negative padding, a zero point in another shape than its scale, and
# an Einsum of a scalar.
NOT_GENERATED = {
    "test_convtranspose_output_shape",
    *(f"test_dequantizelinear_{name}" for name in ("e4m3fn_zero_point", "uint4", "int4", "float4e2m1")),
    *("test_quantizelinear_e4m3fn", "test_quantizelinear_e5m2", "test_einsum_scalar"),
}
NOT_JUDGED = {"test_maxunpool_export_with_output_shape"}


def test_stored_answers_and_our_own_values_are_within_the_bounds():
    outside, unjudged, operators, numerics = {}, set(), set(), allowing_double_rounding(Numerics())
    inadmissible = set()
    for name, graph, inputs, outputs in stored_answers():
        try:
            if len(graph.nodes) == 1:  # the others are the same cases, spelled out
                (node,), given = graph.nodes, {**graph.constants, **inputs}
                if not OPERATORS[node.op].admits(node, [given.get(each) for each in node.inputs]):
                    inadmissible.add(name)
                judge_graph(graph, inputs, Evaluator().outputs(graph, inputs), numerics)
            judge_graph(graph, inputs, outputs, numerics)
        except CannotJudge:
            unjudged.add(name)
            continue
        except Failure as failure:
            outside[name] = str(failure)
        operators.update(node.op for node in graph.nodes)
    assert {name: why for name, why in outside.items() if name not in LESS_EXACT} == {}
    assert set(outside) == LESS_EXACT
    assert unjudged == NOT_JUDGED
    assert inadmissible == NOT_GENERATED
    assert {name for name, operator in OPERATORS.items() if not operator.random} <= operators


def test_every_operator_and_option_has_a_witness_or_is_listed():
    page = (Path(__file__).parents[2] / "docs/operators.md").read_text()
    listed = page.partition("## Witnesses")[2].partition("\n## ")[0]
    assert [name for name in unwitnessed(OPERATORS) if f"`{name}`" not in listed] == []


def test_a_flipped_kernel_passes_our_own_backends_and_finds_no_witness(monkeypatch):
    right = convolution.correlate
    monkeypatch.setattr(convolution, "correlate", lambda node, x, w: right(node, x, np.flip(w, range(2, w.ndim))))
    monkeypatch.setattr(witnesses, "single_node_tests", witnesses.single_node_tests.__wrapped__)
    monkeypatch.setattr(witnesses, "stored_answers", lambda: [each for each in stored_answers() if "conv" in each[0]])
    assert examine("reference:isolate=false", "op.Conv[float32]")["op.Conv[float32]"].verdict == "pass"
    assert unwitnessed(["Conv"])
