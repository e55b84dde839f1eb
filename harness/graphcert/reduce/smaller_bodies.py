"""Simpler variants of the nodes that have subgraphs."""

from collections.abc import Iterator
from dataclasses import replace

from graphcert.interface.arrays import Arrays
from graphcert.interface.errors import CannotJudge
from graphcert.models.unrolling import spelled_out
from graphcert.ops.graph import Graph, Node


def simpler_bodies(graph: Graph, values: Arrays) -> Iterator[Graph]:
    """Yield the graph with each node that has subgraphs replaced by the nodes that run, then with simpler subgraphs."""
    for at, node in enumerate(graph.nodes):
        if node.bodies:
            try:
                builder = spelled_out(node, values)
            except CannotJudge:
                continue
            nodes = (*graph.nodes[:at], *builder.nodes, *graph.nodes[at + 1 :])
            yield replace(graph, nodes=nodes, constants={**graph.constants, **builder.constants})
    yield from _with_simpler_bodies(graph)


def _with_simpler_bodies(graph: Graph) -> Iterator[Graph]:
    for at, node in enumerate(graph.nodes):
        for name, body in node.bodies.items():
            for simpler in _edited(body):
                pruned = replace(simpler.pruned(), inputs=simpler.inputs)
                edited = replace(node, attributes={**node.attributes, name: pruned}).capturing()
                yield replace(graph, nodes=(*graph.nodes[:at], edited, *graph.nodes[at + 1 :]))


def _edited(body: Graph) -> Iterator[Graph]:
    """Yield simpler variants of a body, made blindly since most of its types are not known.
    The last declares no lengths, so that its operands can be cut."""
    for node in reversed(body.nodes):
        for operand in dict.fromkeys(filter(None, node.inputs)) if len(node.outputs) == 1 else ():
            if node.outputs[0] not in body.outputs:
                others = (each.renamed({node.outputs[0]: operand}) for each in body.nodes if each is not node)
                yield replace(body, nodes=tuple(others))
            elif node.op != "Identity":
                copy = Node("Identity", (operand,), node.outputs, opset=node.opset)
                yield replace(body, nodes=tuple(copy if each is node else each for each in body.nodes))
    yield from _with_simpler_bodies(body)
    inputs, outputs = (
        {name: type_.with_open_lengths() for name, type_ in side.items()} for side in (body.inputs, body.outputs)
    )
    if (inputs, outputs) != (body.inputs, body.outputs):
        yield replace(body, inputs=inputs, outputs=outputs)
