"""A model's control flow as the nodes that run on one set of inputs, so that each can be judged."""

from collections.abc import Iterable
from dataclasses import replace

from graphcert.interface.arrays import Arrays
from graphcert.interface.errors import CannotJudge
from graphcert.models.values import plain_values
from graphcert.ops.builder import Builder
from graphcert.ops.graph import Graph, Node
from graphcert.ops.registry import has_trait, operator_named
from graphcert.ops.traits import Trait
from graphcert.tensors.types import type_of

_MOST_NODES = 20_000


def unrolled(graph: Graph, inputs: Arrays) -> Graph:
    """Replace control flow by the nodes that run on these inputs.

    A node stays whole if its way depends on a rounded float, since a backend may then rightly take another.
    """
    while any(has_trait(node.op, Trait.UNROLLS) for node in graph.nodes):
        values = plain_values(graph, inputs)
        nodes, constants, rounded = list[Node](), dict(graph.constants), set[str]()
        for node in graph.nodes:
            parts = [node]
            if has_trait(node.op, Trait.UNROLLS) and (builder := _spelled_out(node, values, rounded)):
                parts, constants = builder.nodes, constants | builder.constants
                values.add((name, x.example) for name, x in builder.tensors.items() if name not in values)
            rounded = _with_results(rounded, parts, values)
            nodes += parts
        if len(nodes) > _MOST_NODES or all(new is old for new, old in zip(nodes, graph.nodes, strict=False)):
            break
        graph = replace(replace(graph, nodes=tuple(nodes), constants=constants).pruned(), inputs=graph.inputs)
    return graph


def spelled_out(node: Node, values: Arrays) -> Builder:
    """Return a builder with the nodes that run inside this one, under names that no other node's have."""
    builder = Builder(node.opset, reserved=node.outputs, prefix=f"{next(filter(None, node.outputs))}/")
    for name in filter(None, node.inputs):
        builder.input(name, values[name])
    builder.add_plainly(node)
    builder.nodes = [replace(each, name="") for each in builder.nodes]  # each trip would have the same
    return builder


def _spelled_out(node: Node, values: Arrays, rounded: set[str]) -> Builder | None:
    if not all(name in values for name in node.inputs if name):
        return None
    try:
        builder = spelled_out(node, values)
    except CannotJudge:
        return None
    examples = {name: x.example for name, x in builder.tensors.items()}
    return None if builder.assumed & _with_results(set(rounded), builder.nodes, examples) else builder


def _with_results(rounded: set[str], nodes: Iterable[Node], values: Arrays) -> set[str]:
    """Add to `rounded` the results of the nodes that round, or that read what was rounded."""
    for node in nodes:
        results = [values[name] for name in node.outputs if name in values]
        if not results or node.op in ("Shape", "Size", "SequenceLength", "OptionalHasElement"):
            continue
        operator = operator_named(node.op)
        may_round = (operator.rounds and node.op != "Cast") or operator.random or Trait.HAS_BODY in operator.traits
        if not rounded.isdisjoint(node.inputs) or (may_round and any(type_of(x).is_float for x in results)):
            rounded.update(filter(None, node.outputs))
    return rounded
