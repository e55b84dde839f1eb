"""Each tensor is judged from the observed ones before it, or from further back where fusion may recompute."""

import numpy as np
import pytest

from graphcert import Numerics
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.oracle.bounds import Bounder
from graphcert.oracle.observed import Decided, ObservedJudge
from harnessing import model

GELU = """(float[64] x) => (float[64] y) <float one = {1}, float half = {0.5}> {
    e = Erf(x)  s = Add(e, one)  p = Mul(x, s)  y = Mul(p, half) }"""


def wrong_nodes(change, fails_alone=False):
    graph, x = Graph.from_model(model(GELU)), np.linspace(-3, -2, 64, dtype=np.float32)
    values = Evaluator().tensors(graph, {"x": x})
    observed = {name: values[name] for name in "esp"} | {"y": change(x, values)}
    judge = ObservedJudge(
        graph,
        {**graph.constants, "x": x},
        observed,
        Bounder(Numerics()),
        lambda piece: Decided(piece.shown.decided),
        fails_alone=lambda node: fails_alone,
    )
    return list(judge.coverage().wrong)


def fused(x, values):
    return x / 2 * (np.nextafter(values["e"], np.float32(0)) + 1)


@pytest.mark.parametrize(
    ("change", "fails_alone", "wrong"),
    [
        (lambda x, values: values["y"], True, []),
        (fused, False, []),
        (fused, True, [3]),
        (lambda x, values: values["y"] * np.float32(1.01), False, [3]),
    ],
)
def test_a_fused_chain_may_round_in_its_own_way_and_no_more(change, fails_alone, wrong):
    assert wrong_nodes(change, fails_alone) == wrong
