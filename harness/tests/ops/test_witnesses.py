"""Our operators, held against what we did not write: ONNX's node tests and evaluator, and onnxruntime.

These have no witness:

- `LayerNormalization-ignores-stash_type`: No witness computes the statistics in bfloat16.
- `CastLike-ignores-round_mode`, `CastLike-reads-round_mode-down-as-up`, `CastLike-reads-round_mode-down-as-nearest`,
  `CastLike-reads-round_mode-nearest-as-up`, `CastLike-reads-round_mode-nearest-as-down`: Both drop the attribute. It
  shares its code with Cast, which has witnesses.
- Those that no case can show: `graphcert faults --mechanical` lists them.

These node tests of onnx 1.24 are not accepted:

- Strings, ImageDecoder, `ai.onnx.ml` (39 tests): Not covered.
- `test_dequantizepacked_` `iq4_nl_float16`, `mxfp4` and `empty` (3): Their formats are not covered.
- `test_range_*_expanded` on floats (3): Not judged. The trip count depends on rounding.
- `test_nonmaxsuppression_identical_boxes`: Not judged. The specification orders no equal scores.
- `test_maxunpool_export_with_output_shape`: Not judged. Its indices count in the shape that the kernel implies, and the
  specification does not say so.
- `test_averagepool_2d_ceil_last_window_starts_on_pad`, `test_roialign_aligned_false` and `_true` (3): Their answers are
  written to four digits.
- The `_expanded_ver29` tests of Mish, Softplus and Selu (6): The graph computes in float64 and rounds once. The answer
  was computed in float32, and is a neighbour of the right one.
"""

from itertools import product

import numpy as np
import pytest

import witnesses
from graphcert import Numerics
from graphcert.interface.containers import items, nesting_of
from graphcert.interface.errors import CannotJudge
from graphcert.interface.failure import Failure
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.families import convolution
from graphcert.ops.registry import OPERATORS, operator_for
from graphcert.oracle.judge import allowing_double_rounding, judge_graph
from harnessing import examine
from witnesses import stored_answers, unwitnessed

# Cases in which ONNX's stored answer is the less exact side. This module's docstring explains each.
LESS_EXACT = {
    "test_averagepool_2d_ceil_last_window_starts_on_pad",
    "test_mish_expanded_ver29",
    "test_softplus_example_expanded_ver29",
    "test_softplus_expanded_ver29",
    *(f"test_selu{name}_expanded_ver29" for name in ("", "_default", "_example")),
    *(f"test_roialign_aligned_{name}" for name in ("false", "true")),
}
# Our constraints keep generators away from these: negative padding, a zero point in another shape than its scale, and
# an Einsum of a scalar.
NOT_GENERATED = {
    "test_convtranspose_output_shape",
    *(
        f"test_dequantizelinear_{name}"
        for name in ("e4m3fn_zero_point", "uint4", "int4", "uint2", "int2", "float4e2m1")
    ),
    *("test_quantizelinear_e4m3fn", "test_quantizelinear_e5m2", "test_einsum_scalar"),
}
# These have no node test of their own, and onnxruntime is their witness.
UNTESTED = {"ConcatFromSequence", "MaxRoiPool", "SequenceErase"}
# A legal formula overflows on these, or divides rounding errors by nearly nothing, so that any answer is accepted.
LEFT_OPEN = {
    *("test_instancenorm_float16_large_values", "test_lrn_float16_large_values"),
    "test_reduce_log_sum_exp_float16_large_sum",
    *(f"test_mvn_zero_variance{name}" for name in ("", "_expanded_ver13", "_expanded_ver18")),
}
NOT_JUDGED = {
    "test_maxunpool_export_with_output_shape",
    "test_nonmaxsuppression_identical_boxes",
    *(f"test_dequantizepacked_{name}" for name in ("iq4_nl_float16", "mxfp4", "empty")),
    *(f"test_range_{name}_type_positive_delta_expanded" for name in ("float", "float16", "bfloat16")),
}


@pytest.mark.thorough
def test_stored_answers_and_our_own_values_are_within_the_bounds():
    outside, unjudged, operators, numerics = {}, set(), set(), allowing_double_rounding(Numerics())
    inadmissible = set()
    for name, graph, inputs, outputs in stored_answers():
        try:
            if len(graph.nodes) == 1:  # the others are the same cases, spelled out
                (node,), given = graph.nodes, {**graph.constants, **inputs}
                if not operator_for(node).admits(node, [given.get(each) for each in node.inputs]):
                    inadmissible.add(name)
                judge_graph(graph, inputs, Evaluator().outputs(graph, inputs), numerics)
            judge_graph(graph, inputs, outputs, numerics)
        except CannotJudge:
            unjudged.add(name)
            continue
        except Failure as failure:
            outside[name] = str(failure)
        operators.update(node.op for node in graph.all_nodes())
    assert {name: why for name, why in outside.items() if name not in LESS_EXACT} == {}
    assert set(outside) == LESS_EXACT
    assert unjudged == NOT_JUDGED
    assert inadmissible == NOT_GENERATED
    assert {name for name, operator in OPERATORS.items() if not operator.random} - operators == UNTESTED


def corrupted(array):
    """With one element wrong, in several ways, since ONNX leaves some open. What has no element gets one."""
    if nesting := nesting_of(array):
        *others, last = items(array) or [np.zeros(0, np.float32)]
        yield from (nesting.holding([*others, each]) for each in corrupted(last))
    elif not array.size:
        yield np.zeros(1, array.dtype)
    else:
        for place, value in product((0, array.size // 2, -1), (0, 1, 4)):
            wrong = array.copy()
            wrong.flat[place] = np.array(value).astype(array.dtype)
            yield wrong


@pytest.mark.thorough
def test_each_accepted_answer_is_rejected_with_one_element_corrupted():
    def is_rejected(graph, inputs, outputs):
        try:
            judge_graph(graph, inputs, outputs, witnesses.NUMERICS)
        except Failure:
            return True
        return False

    accepted = [each for each in stored_answers() if each[0] not in LESS_EXACT | NOT_JUDGED]
    unnoticed = {
        name
        for name, graph, inputs, outputs in accepted
        if not any(is_rejected(graph, inputs, outputs | {key: x}) for key in outputs for x in corrupted(outputs[key]))
    }
    assert (unnoticed, len(accepted) - len(unnoticed) >= 2150) == (LEFT_OPEN, True)


@pytest.mark.thorough
def test_every_operator_and_option_has_a_witness_or_is_listed():
    assert [name for name in unwitnessed(OPERATORS) if f"`{name}`" not in __doc__] == []


@pytest.mark.thorough
def test_a_flipped_kernel_passes_our_own_backends_and_finds_no_witness(monkeypatch):
    right = convolution.correlate
    monkeypatch.setattr(convolution, "correlate", lambda node, x, w: right(node, x, np.flip(w, range(2, w.ndim))))
    monkeypatch.setattr(witnesses, "single_node_tests", witnesses.single_node_tests.__wrapped__)
    monkeypatch.setattr(witnesses, "stored_answers", lambda: [each for each in stored_answers() if "conv" in each[0]])
    assert examine("reference:isolate=false", "op.Conv[float32]")["op.Conv[float32]"].verdict == "pass"
    assert unwitnessed(["Conv"])
