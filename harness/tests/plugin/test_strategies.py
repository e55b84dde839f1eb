"""The strategies keep to what they are asked for, and graphs shrink under a plain `@given`."""

import numpy as np
import onnx
import pytest
from hypothesis import given, settings

from graphcert import strategies
from graphcert.interface.containers import tensors_in
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.ops.registry import OPERATORS
from graphcert.tensors.types import FLOAT32
from graphcert.testing import Failure, judge
from harnessing import model
from legal_backends import Awkward
from rewriting_backends import Careless

SEEDED = settings(max_examples=60, derandomize=True, database=None, deadline=None, report_multiple_bugs=False)
EVERY_OPERATOR = [name for name, operator in OPERATORS.items() if operator.types(21, (FLOAT32,))]


def judged(backend, case):
    return judge(case.model, case.inputs, backend.compile(case.model)(case.inputs))


@pytest.mark.parametrize("options", [{}, {"operators": EVERY_OPERATOR}, {"dtypes": ["float16", np.int32], "opset": 13}])
def test_graphs_are_valid_and_decide_what_a_legal_backend_returns(options):
    @SEEDED
    @given(strategies.graphs(**options))
    def holds(case):
        onnx.checker.check_model(case.model, full_check=True)
        shown.append(judged(Awkward(), case))

    shown = []
    holds()
    assert sum(each.decided for each in shown) > 0.9 * sum(each.elements for each in shown)


def test_operators_types_and_sizes_are_those_asked_for():
    operators, seen = {"Conv", "Relu", "Cast", "Concat"}, set()

    @SEEDED
    @given(
        strategies.graphs(operators=operators, dtypes=["float16", "float64"], min_nodes=3, max_nodes=5, max_elements=99)
    )
    def holds(case):
        graph = Graph.from_model(case.model)
        values = Evaluator().tensors(graph, case.inputs).values()
        assert 3 <= len(graph.nodes) <= 5
        assert max(array.size for array in values) <= 99
        seen.update([*(node.op for node in graph.nodes), *(array.dtype.name for array in values)])

    holds()
    assert seen == operators | {"float16", "float64"}


def test_a_wrong_rewrite_shrinks_to_its_two_nodes():
    tried = []

    @settings(SEEDED, max_examples=300)
    @given(strategies.graphs(operators=["Add", "Relu", "Transpose"], max_nodes=12))
    def holds(case):
        tried.append([node.op_type for node in case.model.graph.node])
        judged(Careless(), case)

    with pytest.raises(Failure) as caught:
        holds()
    assert (max(map(len, tried)) > 4, tried[-1]) == (True, ["Transpose", "Transpose"])
    assert "= Transpose" in "\n".join(caught.value.__notes__)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"operators": ["Matmul"]}, "did you mean 'MatMul'"),
        ({"operators": ["Not"]}, "Not takes none of the types"),
        ({"operators": []}, "at least one operator"),
        ({"min_nodes": 9}, "min_nodes <= max_nodes"),
        ({"opset": 7}, "the opset must be from 11"),
    ],
)
def test_what_cannot_be_drawn_is_refused_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        strategies.graphs(**options)


@pytest.mark.parametrize(
    "text",
    [
        "(seq(float[n, 2]) x) => (float[m, 2] y) { y = ConcatFromSequence<axis=0>(x) }",
        "(optional(float[3, 2]) x) => (float[3, 2] y) { y = OptionalGetElement(x) }",
        "(float[-1, 2] x) => (float[-1, 2] y) { y = Neg(x) }",
    ],
    ids=["sequence", "optional", "negative length"],
)
def test_cases_for_a_model_have_the_types_that_it_declares(text):
    @settings(SEEDED, max_examples=10)
    @given(strategies.cases_for(model(text), special=True))
    def holds(case):
        assert {(each.dtype.name, each.shape[1:]) for each in tensors_in(case.inputs["x"])} == {("float32", (2,))}
        assert judged(Awkward(), case).decided

    holds()
