"""Every operator's draws are valid ONNX, and its own values are within its bounds."""

import onnx
import pytest

from graphcert import Numerics
from graphcert.generate.graphs import graph_case
from graphcert.ops import schema
from graphcert.ops.builder import Builder
from graphcert.ops.drawing import Site
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.ops.table import OPERATORS
from graphcert.oracle.judge import judge_graph, lenient
from graphcert.tensors.domains import Style
from graphcert.tensors.draw import Draw


def drawn_cases(operator, seeds):
    for seed in seeds:
        draw = Draw.seeded(f"{operator.name}{seed}", 21)
        opset = draw.choice(schema.versions(operator.name))
        site = Site(draw, Builder(opset), draw.choice(list(Style)))
        x = site.subject(operator, draw.choice(operator.types(opset)))
        if results := site.apply(operator, x):
            yield graph_case(*results)


@pytest.mark.parametrize("name", OPERATORS)
def test_drawn_nodes_are_valid_and_their_values_within_bounds(name):
    cases = list(drawn_cases(OPERATORS[name], range(8)))
    assert len(cases) >= 4
    for case in cases:
        onnx.checker.check_model(case.model, full_check=True)
        graph = Graph.from_model(case.model)
        judge_graph(graph, case.inputs, Evaluator().outputs(graph, case.inputs), lenient(Numerics()))
