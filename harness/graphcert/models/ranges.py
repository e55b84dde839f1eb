"""Cutting a range of nodes out of a user's model.

In `--nodes FIRST..LAST`, each is a node's name, the name of a result, or a position from 0. Either end may be left out.
graphcert computes what the nodes read of earlier ones.
"""

from dataclasses import replace

from graphcert.interface.errors import CannotJudge, SetupError, unknown
from graphcert.models.cutting import folded, stretch_case
from graphcert.models.testdata import DataSet
from graphcert.models.values import plain_values
from graphcert.ops.custom import read_model
from graphcert.ops.graph import Graph, needed_for


def _position(graph: Graph, text: str) -> int:
    """Find a node by its name, by that of a result, or by its position from 0."""
    for names in ([[node.name] for node in graph.nodes], [node.outputs for node in graph.nodes]):
        if found := [at for at, own in enumerate(names) if text in own]:
            return found[0]
    if not text.isdecimal():
        raise SetupError(
            unknown("node", text, [node.name or node.outputs[0] for node in graph.nodes], "give its name or number")
        )
    if int(text[:12]) >= len(graph.nodes):
        raise SetupError(f"there is no node {text}: the model has {len(graph.nodes)}, counted from 0")
    return int(text)


def in_range(data: DataSet, text: str) -> DataSet:
    """Keep the nodes FIRST..LAST of a data set's model. What they read of the others comes from our own evaluation."""
    try:
        graph = read_model(data.case.model)
    except CannotJudge as gap:
        raise SetupError(f"--nodes {text} cannot be cut out: {gap}") from gap
    first, dots, last = text.partition("..")
    start = _position(graph, first) if first else 0
    end = _position(graph, last) if last else len(graph.nodes) - 1 if dots else start
    if start > end or not text:
        raise SetupError(f"--nodes {text} is empty, since its first node comes after its last")
    chosen, weights = graph.nodes[start : end + 1], folded(graph)
    # What is computed from constants stays a part of the model, so that it can be fused as before.
    constant = needed_for(graph.nodes[:start], [name for node in chosen for name in node.inputs if name in weights])[0]
    later, inside = ({name for node in nodes for name in node.inputs} for nodes in (graph.nodes[end + 1 :], chosen))
    internal = inside - later - graph.outputs.keys()
    results = [name for node in chosen for name in node.outputs if name and name not in internal]
    returned = [name for name in results if name not in weights] or results
    if (values := data.values) is None:
        values = plain_values(replace(graph, nodes=graph.nodes[: end + 1]), data.case.inputs)
    try:
        case = stretch_case(graph, [*constant, *chosen], values, returned)
    except CannotJudge as gap:
        raise SetupError(f"--nodes {text} cannot be cut out: {gap}, since a node before it has no rule") from gap
    if not case.model.graph.output:
        raise SetupError(f"--nodes {text} cannot be cut out: none of its results is a tensor of numbers")
    note = f"only nodes {start} to {end} of {len(graph.nodes)} are checked, on operands that we computed"
    note += ", and in no decode step" * bool(data.decoder)
    return replace(data, case=case, outputs={}, notes=[*data.notes, note], values=None, decoder=None)
