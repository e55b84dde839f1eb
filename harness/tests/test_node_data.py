"""ONNX's own node tests, read from the installed package, as an outside check on our bounds and values."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests

from graphcert import Numerics
from graphcert.interface.arrays import fed_inputs
from graphcert.interface.errors import CannotJudge
from graphcert.interface.failure import Failure
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.ops.registry import OPERATORS
from graphcert.oracle.judge import allowing_double_rounding, judge_graph

# Cases in which ONNX's stored answer is the less exact side. docs/operators.md explains each.
LESS_EXACT = {
    "test_averagepool_2d_ceil_last_window_starts_on_pad",
    "test_mish_expanded_ver29",
    "test_softplus_example_expanded_ver29",
    "test_softplus_expanded_ver29",
}
NOT_JUDGED = {"test_maxunpool_export_with_output_shape"}


def _arrays(names, values):
    tensors = (numpy_helper.to_array(v) if isinstance(v, TensorProto) else np.asarray(v) for v in values)
    return dict(zip(names, tensors, strict=True))


def covered_cases():
    """Those whose operators and types we all cover."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = load_model_tests(kind="node")
    for case in cases:
        try:
            graph = Graph.from_model(case.model)
        except CannotJudge:
            continue
        for inputs, outputs in case.data_sets if all(node.op in OPERATORS for node in graph.nodes) else ():
            yield case.name, graph, _arrays(fed_inputs(case.model), inputs), _arrays(graph.outputs, outputs)


@pytest.mark.thorough
def test_stored_answers_and_our_own_values_are_within_the_bounds():
    outside, unjudged, operators, numerics = {}, set(), set(), allowing_double_rounding(Numerics())
    for name, graph, inputs, outputs in covered_cases():
        try:
            if len(graph.nodes) == 1:  # the others are the same cases, spelled out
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
    assert {name for name, operator in OPERATORS.items() if not operator.random} <= operators
