"""Small whole networks, in which many rewrites meet and buffers are used again."""

from itertools import product

from graphcert.driver.checks import check_graph
from graphcert.driver.target import Target
from graphcert.generate.architectures import ARCHITECTURES, FORMS
from graphcert.suite.requirement import requirement
from graphcert.testing import Evidence, GraphCase
from graphcert_conformance.cases import graph as cases


@requirement(
    "network.whole",
    over=product(ARCHITECTURES, FORMS),
    cases=cases.network,
    smoke={"residual-float32", "decoder-float32", "u-shaped-quantized"},
    share=0.75,
    starts_simplest=False,
)
def test_whole(backend: Target, case: GraphCase) -> Evidence:
    """A network as exporters and quantisers write it, or with an edit or two, computes what its nodes would."""
    return check_graph(backend, case)
