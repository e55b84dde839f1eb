"""Graphs of several nodes, where a compiler folds, fuses and reorders."""

from graphcert.driver.checks import check_graph
from graphcert.driver.target import Target
from graphcert.generate.chains import MERGED
from graphcert.generate.idioms import HUNTED_IDIOMS, IDIOMS
from graphcert.generate.situations import SITUATIONS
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


@requirement(
    "graph.every-miss",
    over=HUNTED_IDIOMS,
    cases=cases.one_miss,
    options=cases.every_miss,
    smoke=(),
    share=1 / 16,
    starts_simplest=False,
)
def test_every_miss(backend: Target, case: GraphCase) -> Evidence:
    """An idiom stays right with each of its constants fed or changed, each tensor read again, and each length open."""
    return check_graph(backend, case)


@requirement("graph.unknown-rank", cases=cases.unknown_rank, options=cases.every_unknown_rank, smoke=(), share=0.25)
def test_unknown_rank(backend: Target, case: GraphCase) -> Evidence:
    """An idiom stays right when an operand's rank is unknown. Many compilers need ranks, so this is in no claim."""
    return check_graph(backend, case)


@requirement("graph.chain", over=MERGED, cases=cases.chain, options=cases.every_chain, smoke={"Reshape"}, share=0.5)
def test_chain(backend: Target, case: GraphCase) -> Evidence:
    """An operator that compilers merge keeps its meaning before each other such one, also through a view."""
    return check_graph(backend, case)


@requirement("graph.pair", over=cases.PAIRED, cases=cases.pair, smoke={"Add", "Transpose", "MatMul"}, share=0.5)
def test_pair(backend: Target, case: GraphCase) -> Evidence:
    """An operator keeps its meaning directly before or after any other."""
    return check_graph(backend, case)


@requirement(
    "graph.situation",
    over=SITUATIONS,
    cases=cases.situation,
    options=cases.situation_everywhere,
    smoke={"read-later", "weight-shared"},
)
def test_situation(backend: Target, case: GraphCase) -> Evidence:
    """A node keeps its meaning whoever else reads its tensors, and however they are laid out, named or kept alive."""
    return check_graph(backend, case)


@requirement(
    "graph.between-pairs",
    over=cases.QUANTIZABLE,
    cases=cases.between_pairs,
    options=cases.quantized_options,
    smoke={"Conv"},
    share=0.25,
    starts_simplest=False,
)
def test_between_pairs(backend: Target, case: GraphCase) -> Evidence:
    """An operator between DequantizeLinear and QuantizeLinear keeps all its options, with scales on any axis."""
    return check_graph(backend, case)


@requirement("graph.free-form", over=cases.SIZES, cases=cases.free_form, share=2)
def test_free_form(backend: Target, case: GraphCase) -> Evidence:
    """Any graph of 2 to 30 nodes, with shared values, twins and computed shapes, gives outputs that ONNX allows."""
    return check_graph(backend, case)
