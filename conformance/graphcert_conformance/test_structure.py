"""Graphs inside bodies and functions, containers at a model's edge, old opsets, rare corners and other domains."""

from graphcert.driver.checks import check_graph
from graphcert.driver.target import Target
from graphcert.generate import control, corners, structured
from graphcert.generate.wide_recurrence import wide_layer
from graphcert.interface.errors import Undeclared, Unsupported
from graphcert.ops import schema
from graphcert.ops.custom import load_plugins
from graphcert.ops.registry import FOREIGN, OPERATORS
from graphcert.suite.requirement import requirement
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import ElementType
from graphcert.testing import Evidence, GraphCase
from graphcert_conformance.cases.graph import first_found

load_plugins()

_OLD_VERSIONS = [
    (name, opset)
    for name, operator in sorted(OPERATORS.items())
    for opset in schema.old_versions(name)
    if (not operator.random or name == "Dropout") and operator.types(opset)
]


def _wrapped(draw: Draw, kind: str) -> GraphCase:
    return first_found(draw, lambda seeded: structured.in_wrapping(seeded, kind))


def _controlled(draw: Draw, kind: str) -> GraphCase:
    return first_found(draw, lambda seeded: control.controlled(seeded, kind))


def _wide_layer(draw: Draw, op: str) -> GraphCase:
    return first_found(draw, lambda seeded: wide_layer(seeded, op))


def _with_containers(draw: Draw, kinds: str) -> GraphCase:
    return first_found(draw, lambda seeded: structured.with_containers(seeded, tuple(kinds.split("-"))))


def _corner(draw: Draw, name: str) -> GraphCase:
    return first_found(draw, lambda seeded: corners.corner(seeded, name))


def _old_node(draw: Draw, name: str, opset: int) -> GraphCase:
    return first_found(draw, lambda seeded: structured.old_node(seeded, OPERATORS[name], opset))


def _old_graph(draw: Draw, opset: int) -> GraphCase:
    return first_found(draw, lambda seeded: structured.old_graph(seeded, opset))


def _foreign_node(draw: Draw, name: str, type_: ElementType) -> GraphCase:
    return first_found(draw, lambda seeded: structured.foreign_node(seeded, FOREIGN[name], type_))


@requirement("graph.wrapped", over=structured.WRAPPINGS, cases=_wrapped, smoke={"then", "function"})
def test_wrapped(backend: Target, case: GraphCase) -> Evidence:
    """A graph computes the same inside a branch, a loop or a function, wherever its constants are."""
    return check_graph(backend, case)


@requirement("graph.control", over=control.KINDS, cases=_controlled, smoke=(), share=0.5)
def test_control(backend: Target, case: GraphCase) -> Evidence:
    """A body follows the condition and trip count of each run, and a function the attributes of each call."""
    return check_graph(backend, case)


@requirement("graph.recurrent", over=("RNN", "GRU", "LSTM"), cases=_wide_layer, smoke=(), share=0.4)
def test_recurrent(backend: Target, case: GraphCase) -> Evidence:
    """A recurrent layer is right with hundreds of units, and after a hundred steps."""
    return check_graph(backend, case)


@requirement(
    "graph.containers", over=("sequence", "optional", "optional-sequence"), cases=_with_containers, smoke=(), share=0.5
)
def test_containers(backend: Target, case: GraphCase) -> Evidence:
    """A model takes and returns sequences and optionals, empty ones too."""
    try:
        return check_graph(backend, case)
    except Undeclared as gap:  # every case needs the same declaration, so none is looked for that does without
        raise Unsupported(str(gap)) from None


@requirement("graph.corner", over=corners.CORNERS, cases=_corner, smoke=())
def test_corner(backend: Target, case: GraphCase) -> Evidence:
    """A valid node that exporters seldom write means what ONNX says."""
    return check_graph(backend, case)


@requirement("opset.node", over=_OLD_VERSIONS, cases=_old_node, smoke={"Clip-7"}, share=0.2)
def test_old_node(backend: Target, case: GraphCase) -> Evidence:
    """An operator of opsets 7 to 10 means what the text of that version says."""
    return check_graph(backend, case)


@requirement("opset.graph", over=schema.OLD_OPSETS, cases=_old_graph, smoke=(), share=0.5)
def test_old_graph(backend: Target, case: GraphCase) -> Evidence:
    """So does a graph of several such nodes, which a compiler may first convert to a newer opset."""
    return check_graph(backend, case)


@requirement(
    "domain.operator",
    over=[(name, type_) for name, operator in sorted(FOREIGN.items()) for type_ in operator.own_types],
    cases=_foreign_node,
    smoke=(),
)
def test_foreign(backend: Target, case: GraphCase) -> Evidence:
    """An operator outside the default domain computes what its function body does."""
    for node in case.model.graph.node:
        if not backend.repertoire.has_domain(node.domain):
            raise Unsupported(f"the backend does not declare the domain {node.domain}")
    return check_graph(backend, case)
