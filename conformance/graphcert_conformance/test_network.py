"""Small whole networks, in which many rewrites meet and buffers are used again.

A network has up to 360 nodes. It is grown from the blocks of real ones, as exporters write them, with their shape
arithmetic and with widths on both sides of 8, 16 and 32.

Bounds grow with depth, so a network also returns each inner tensor whose bounds are about to become loose. Later
tensors are bounded from the values that came back, and the first that does not follow from the ones before it fails. A
returned tensor ends a fusion, so the cuts go to the borders between blocks first, differ from case to case, and never
part a quantised layer. An imprecise device gets more cuts.
"""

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
