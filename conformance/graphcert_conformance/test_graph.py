"""Graphs of several nodes, where a compiler folds, fuses and reorders."""

from graphcert.driver.checks import check_graph
from graphcert.driver.target import Target
from graphcert.generate.idioms import IDIOMS
from graphcert.suite.requirement import requirement
from graphcert.testing import Evidence, GraphCase
from graphcert_conformance.cases import graph as cases


@requirement(
    "graph.idiom",
    over=IDIOMS,
    cases=cases.idiom,
    smoke={"layer-norm", "gated-activation", "attention", "dense-layer", "conv-affine", "transposes-around"},
    share=0.75,
)
def test_idiom(backend: Target, case: GraphCase) -> Evidence:
    """A pattern that compilers rewrite computes what its nodes would, one after another."""
    return check_graph(backend, case)


@requirement(
    "graph.near-miss",
    over=IDIOMS,
    cases=cases.near_miss,
    smoke={"neutral-element", "constant-chain", "scaled-product", "padded-window", "reshape-chain", "twins"},
    share=1.5,
)
def test_near_miss(backend: Target, case: GraphCase) -> Evidence:
    """A graph that differs from an idiom in an attribute, constant, rank, type or use is not taken for that idiom."""
    return check_graph(backend, case)


@requirement("graph.pair", over=cases.PAIRED, cases=cases.pair, smoke={"Add", "Transpose", "MatMul"}, share=0.5)
def test_pair(backend: Target, case: GraphCase) -> Evidence:
    """An operator keeps its meaning directly before or after any other."""
    return check_graph(backend, case)


@requirement("graph.free-form", over=cases.SIZES, cases=cases.free_form, share=2)
def test_free_form(backend: Target, case: GraphCase) -> Evidence:
    """Any graph of 2 to 30 nodes, with shared values, twins and computed shapes, gives outputs that ONNX allows."""
    return check_graph(backend, case)
