"""Telling whether two failures have one cause, from their reduced graphs and from what the backend said."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np

from graphcert.interface.arrays import Arrays
from graphcert.interface.errors import Cause, Failure
from graphcert.ops.graph import Graph, Node
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import BOOL, type_of

# The parts of a message that change from graph to graph: quotations, lists, element types, and words with digits.
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\{[^}]*\}|\[[^\]]*\]|\b(?:float|double|bool)\b|[\w.-]*\d[\w.-]*""")
_SIGNIFICANT_WORDS = 24  # at the end of a message; what comes before tells how the error was passed on
_NOT_SWITCHES = ("axis", "to", "dtype", "size")
# One rewrite usually treats these alike.
_KINDRED = {
    **dict.fromkeys(("Sub", "Sum"), "Add"),
    **dict.fromkeys(("Squeeze", "Unsqueeze", "Flatten"), "Reshape"),
    "CastLike": "Cast",
}


def symptom(failure: Failure) -> str:
    """What must stay the same while a case is reduced."""
    if failure.cause not in (Cause.REFUSED, Cause.CRASH):
        return failure.cause
    words = re.findall(r"[A-Za-z_]+", _PARTICULARS.sub("", failure.summary))
    return f"{failure.cause}: {' '.join(words[-_SIGNIFICANT_WORDS:])}"


@dataclass(frozen=True)
class Fingerprint:
    """What is left of a failure after reduction, and so is what it needs.

    `links` has each operator with those that feed it.
    """

    symptom: str
    operators: frozenset[str]
    links: frozenset[tuple[str, str]]
    traits: frozenset[str]

    @classmethod
    def of(cls, graph: Graph, values: Arrays, failure: Failure) -> Self:
        links = frozenset((_kind(maker), _kind(user)) for maker, user in _links(graph))
        return cls(symptom(failure), frozenset(map(_kind, graph.nodes)), links, traits(graph.nodes, values))

    def covers(self, other: "Fingerprint") -> bool:
        """Whether the other failure is taken to have the same cause."""
        if self.symptom != other.symptom:
            return False
        if self.symptom.startswith(Cause.REFUSED):  # the message says much, but may be the same for every refusal
            return not self.operators.isdisjoint(other.operators)
        is_nested = self.links <= other.links or other.links <= self.links
        differing = self.traits ^ other.traits
        if self.symptom == Cause.WRONG_SHAPE:  # shapes are worked out before any kernel, whatever the elements
            differing &= {"empty"}
        return is_nested and self.operators == other.operators and not differing

    def matching_nodes(self, graph: Graph, values: Arrays) -> list[Node]:
        """The nodes of a larger graph that could fail in this way."""
        linked = [(maker, user) for maker, user in _links(graph) if (_kind(maker), _kind(user)) in self.links]
        if len({(_kind(maker), _kind(user)) for maker, user in linked}) < len(self.links):
            return []
        if self.links:
            nodes = [node for node in graph.nodes if any(node is each for pair in linked for each in pair)]
        else:
            nodes = [node for node in graph.nodes if _kind(node) in self.operators]
        return nodes if self.traits <= traits(nodes, values) else []


def traits(nodes: Iterable[Node], values: Arrays) -> frozenset[str]:
    """Their kinds of element, their attributes that are words or switches, and empty or infinite tensors."""
    return frozenset(trait for node in nodes for trait in _traits(node, values))


def _kind(node: Node) -> str:
    return _KINDRED.get(node.op, node.op)


def _links(graph: Graph) -> list[tuple[Node, Node]]:
    makers = {name: node for node in graph.nodes for name in node.outputs if name}
    return [(makers[name], node) for node in graph.nodes for name in node.inputs if name in makers]


def _traits(node: Node, values: Arrays) -> Iterator[str]:
    for key, value in node.attributes.items():
        if isinstance(value, str) and key != "equation":
            yield f"{key}={value.removesuffix('_UPPER').removesuffix('_LOWER')}"
        elif isinstance(value, int) and key not in _NOT_SWITCHES and value in (0, 1):
            yield f"{key}={value}"
    for array in (values[name] for name in (*node.inputs[:1], *node.outputs[:1]) if name):
        type_ = type_of(array)
        yield "float" if type_.is_float else "bool" if type_ is BOOL else "integer"
        if not array.size:
            yield "empty"
        elif type_.is_float and not np.isfinite(as_float64(array)).all():
            yield "not finite"
