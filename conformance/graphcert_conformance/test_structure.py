"""Graphs inside bodies and functions, containers at a model's edge, old opsets, rare corners and other domains.

A node with subgraphs has the bounds of the nodes that run on the inputs at hand. So a graph keeps its bounds inside a
body, and a failure that does not need the body is reduced to a plain graph. There is no rule for a Loop of over 4,096
trips, or for a condition or a trip count that depends on rounding. Dropout's mask may hold anything in opsets 10 and
11.
"""

from graphcert.driver.checks import check_graph
from graphcert.driver.target import Target
from graphcert.estimates.drift import judge_stability
from graphcert.generate import control, corners, structured
from graphcert.interface.errors import Undeclared, Unsupported
from graphcert.ops import schema
from graphcert.ops.custom import load_plugins, read_model
from graphcert.ops.registry import FOREIGN, OPERATORS
from graphcert.oracle.bounds import Deviation
from graphcert.suite.requirement import requirement
from graphcert.testing import Evidence, GraphCase
from graphcert_conformance.cases import structure as cases

load_plugins()

_OLD_VERSIONS = [
    (name, opset)
    for name, operator in sorted(OPERATORS.items())
    for opset in schema.old_versions(name)
    if (not operator.random or name == "Dropout") and operator.types(opset)
]


@requirement("graph.wrapped", over=structured.WRAPPINGS, cases=cases.wrapped, smoke={"then", "function"})
def test_wrapped(backend: Target, case: GraphCase) -> Evidence:
    """A graph computes the same inside a branch, a loop or a function, wherever its constants are."""
    return check_graph(backend, case)


@requirement("graph.control", over=control.KINDS, cases=cases.controlled, smoke=(), share=0.5)
def test_control(backend: Target, case: GraphCase) -> Evidence:
    """A body follows the condition and trip count of each run, and a function the attributes of each call."""
    return check_graph(backend, case)


@requirement("graph.recurrent", over=("RNN", "GRU", "LSTM"), cases=cases.wide_layer, smoke=(), share=0.4)
def test_recurrent(backend: Target, case: GraphCase) -> Evidence:
    """A recurrent layer is right with hundreds of units, and after a hundred steps."""
    return check_graph(backend, case)


@requirement(
    "graph.containers",
    over=("sequence", "optional", "optional-sequence"),
    cases=cases.with_containers,
    smoke=(),
    share=0.5,
)
def test_containers(backend: Target, case: GraphCase) -> Evidence:
    """A model takes and returns sequences and optionals, empty ones too."""
    try:
        return check_graph(backend, case)
    except Undeclared as gap:  # every case needs the same declaration, so none is looked for that does without
        raise Unsupported(str(gap)) from None


@requirement("graph.corner", over=corners.CORNERS, cases=cases.corner, smoke=())
def test_corner(backend: Target, case: GraphCase) -> Evidence:
    """A valid node that exporters seldom write means what ONNX says."""
    return check_graph(backend, case)


@requirement("opset.node", over=_OLD_VERSIONS, cases=cases.old_node, smoke={"Clip-7"}, share=0.2)
def test_old_node(backend: Target, case: GraphCase) -> Evidence:
    """An operator of opsets 7 to 10 means what the text of that version says."""
    return check_graph(backend, case)


@requirement(
    "opset.graph", over=schema.OLD_OPSETS, cases=cases.old_graph, options=cases.changed_operators, smoke=(), share=0.5
)
def test_old_graph(backend: Target, case: GraphCase) -> Evidence:
    """A graph in opsets 7 to 10 keeps its meaning, even if a compiler first converts it to a newer opset."""
    return check_graph(backend, case)


@requirement(
    "domain.operator",
    over=[(name, type_) for name, operator in sorted(FOREIGN.items()) for type_ in operator.own_types],
    cases=cases.foreign_node,
    smoke=(),
)
def test_foreign(backend: Target, case: GraphCase) -> Evidence:
    """An operator outside the default domain computes what its function body does."""
    for node in read_model(case.model).nodes:
        if not backend.repertoire.has_domain(node.domain):
            raise Unsupported(f"the backend does not declare the domain {node.domain}")
    # Worst-case bounds on a long formula, or on a rounded operand, would hide errors that an estimate shows.
    return judge_stability(case, backend.answers(case), backend.numerics, Deviation.LEGAL)
