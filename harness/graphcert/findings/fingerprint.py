"""Telling whether two failures have one cause, from their reduced graphs and from what the backend said."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import Case, GraphCase, model_of
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.failure import Cause, Failure
from graphcert.ops.custom import read_model
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node
from graphcert.ops.registry import OPERATORS
from graphcert.ops.schema import OLDEST_OPSET, is_required
from graphcert.tensors.types import ALL_TYPES, BOOL, FLOAT8_E8M0, INT64, ElementType, type_of

_NOT_SWITCHES = ("axis", "to", "dtype", "size", "hidden_size", "num_scan_inputs", "sample_size")
# The parts of a message that change from graph to graph: quotations, lists, element types, and words with digits.
_PARTICULARS = re.compile(r"""'[^']*'|"[^"]*"|\{[^}]*\}|\[[^\]]*\]|\b(?:float|double|bool)\b|[\w.-]*\d[\w.-]*""")
_SIGNIFICANT_WORDS = 24  # at the end of a message; what comes before tells how the error was passed on
_QUOTED_WORDS = 10  # of those, in a signature
KINDS_OF_ELEMENT = frozenset({"float", "integer", "bool"})
_INSIDE, _LATER_RUN = "with", "later run"
_WITH_MESSAGE = (Cause.REFUSED, Cause.CRASH)


class Symptom(NamedTuple):
    """How a failure shows, which reduction must keep the same.

    `words` are the end of a message that matters. A `strict_rule` is the only one that the failure breaks.
    """

    cause: Cause
    words: tuple[str, ...] = ()
    strict_rule: str | None = None


class Condition(NamedTuple):
    """Something that a failing graph has: a kind of value, an attribute with its value, or an operator in a body."""

    name: str
    value: object = None

    def __str__(self) -> str:
        return self.name if self.value is None else f"{self.name}{' ' if self.name == _INSIDE else '='}{self.value}"


def symptom(failure: Failure, strict_rule: str | None = None) -> Symptom:
    words = _words(failure.summary)[-_SIGNIFICANT_WORDS:] if failure.cause in _WITH_MESSAGE else ()
    return Symptom(failure.cause, words, strict_rule)


def refusal_signature(reason: str) -> str:
    return f"unsupported: {' '.join(_words(reason)[-_QUOTED_WORDS:]) or 'no reason given'}"


def _words(message: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[A-Za-z_]+", _PARTICULARS.sub("", message)))


@dataclass(frozen=True)
class Fingerprint:
    """What identifies a failure: the operators, attributes and values that remain after reduction.

    Waivers name its `signature`, and a hunt puts into one finding all that it `covers`.
    """

    symptom: Symptom
    rule: str = ""
    operators: tuple[str, ...] | None = None  # a session has none
    links: frozenset[tuple[str, str]] = frozenset()  # each operator with those that feed it
    conditions: frozenset[Condition] | None = None  # none are known of a graph that we cannot evaluate
    attributes: frozenset[str] = field(default=frozenset(), compare=False)

    @classmethod
    def of(cls, case: Case, failure: Failure, needs_size: bool = False) -> Self:
        plain = cls(symptom(failure), failure.details.get("rule", ""))
        if not isinstance(case, GraphCase):
            return plain
        plain = replace(plain, operators=tuple(dict.fromkeys(node.op_type for node in case.model.graph.node)))
        try:
            graph = read_model(case.model)
            values = {**graph.constants, **case.inputs}
            found = frozenset(each for node in Evaluator().steps(graph, values) for each in _conditions(node, values))
        except (CannotJudge, InvalidGraph):
            return plain
        called = [Condition(_INSIDE, node.op) for node in graph.nodes if case.model.functions]
        links = frozenset((_kind(maker.op), _kind(user.op)) for maker, user in _links(graph))
        found = found.union([Condition(_LATER_RUN)] * bool(case.later), [Condition("large")] * needs_size, called)
        return replace(plain, links=links, conditions=found, attributes=frozenset(further_attributes(graph.nodes)))

    def signature(self, severity: str = "") -> str:
        """Give a short text that stays the same for one bug. Stored waivers hold it, so its form must never change."""
        cause = self.symptom.cause
        subject = "session" if self.operators is None else ", ".join(self.operators)
        if self.conditions is not None:
            subject += f" [{', '.join(sorted(map(str, self.conditions)))}]"
        if cause in _WITH_MESSAGE:
            subject += ": " + " ".join(self.symptom.words[-_QUOTED_WORDS:])
        elif self.rule:
            subject += f": {self.rule}"
        return " ".join(f"{cause}{severity and f' ({severity})'}: {subject}".split())

    @property
    def kinds(self) -> set[str]:
        """The kinds of operator in the failure. Operators that compilers rewrite alike count as one kind."""
        return set(map(_kind, self.operators or ()))

    @property
    def condition_names(self) -> set[str]:
        return {each.name for each in self.conditions or ()}

    @property
    def needs(self) -> set[str]:
        """The names of the attributes and rare values that the failure needs."""
        return self.condition_names - KINDS_OF_ELEMENT - {_INSIDE, _LATER_RUN}

    def covers(self, other: "Fingerprint") -> bool:
        """Tell whether the other failure is taken to have the same cause."""
        if self.symptom != other.symptom:
            return False
        if self.symptom.cause is Cause.REFUSED:  # the message says much, but may be the same for every refusal
            return not self.kinds.isdisjoint(other.kinds)
        is_nested = self.links <= other.links or other.links <= self.links
        differing = set(self.conditions or ()).symmetric_difference(other.conditions or ())
        if self.symptom.cause is Cause.WRONG_SHAPE:  # shapes are worked out before any kernel, whatever the elements
            differing &= {Condition("empty")}
        return is_nested and self.kinds == other.kinds and not differing

    def matching_nodes(self, graph: Graph, values: Arrays) -> list[Node]:
        """Return the nodes of a larger graph that could fail in this way."""
        linked = [(maker, user) for maker, user in _links(graph) if (_kind(maker.op), _kind(user.op)) in self.links]
        if len({(_kind(maker.op), _kind(user.op)) for maker, user in linked}) < len(self.links):
            return []
        if self.links:
            nodes = [node for node in graph.nodes if any(node is each for pair in linked for each in pair)]
        else:
            nodes = [node for node in graph.nodes if _kind(node.op) in self.kinds]
        return nodes if conditions(nodes, values).issuperset(self.conditions or ()) else []


def conditions(nodes: Iterable[Node], values: Arrays) -> frozenset[Condition]:
    """Collect these nodes' kinds of element, attributes that are words or switches, and empty or infinite tensors."""
    return frozenset(each for node in nodes for each in _conditions(node, values))


def element_types(case: Case) -> set[ElementType]:
    """Find the types of the inputs, outputs and constants, apart from the int64 that shapes and axes need."""
    graph = model_of(case).graph
    codes = {value.type.tensor_type.elem_type for value in (*graph.input, *graph.output)}
    codes |= {tensor.data_type for tensor in graph.initializer} - {INT64.code}
    return {each for each in (*ALL_TYPES, FLOAT8_E8M0) if each.code in codes}


def further_attributes(nodes: Iterable[Node]) -> set[str]:
    """Find the optional attributes that these nodes set, apart from those that a signature names."""
    return {
        key
        for node in nodes
        for key in node.attributes.keys() - node.bodies.keys() - {each.name for each in _switches(node)}
        if node.domain or not is_required(node.op, node.opset, key)
    }


def _kind(op: str) -> str:
    return (op in OPERATORS and OPERATORS[op].rewritten_like) or op


def _links(graph: Graph) -> list[tuple[Node, Node]]:
    makers = {name: node for node in graph.nodes for name in node.outputs if name}
    return [(makers[name], node) for node in graph.nodes for name in node.inputs if name in makers]


def _switches(node: Node) -> Iterator[Condition]:
    for key, value in node.attributes.items():
        if isinstance(value, str) and key != "equation":
            yield Condition(key, value.removesuffix("_UPPER").removesuffix("_LOWER"))
        elif key == "activations":
            yield from (Condition(key, each) for each in value)
        elif isinstance(value, int) and key not in _NOT_SWITCHES and value in (0, 1):
            yield Condition(key, value)


def _conditions(node: Node, values: Arrays) -> Iterator[Condition]:
    inner = (each.op for body in node.bodies.values() for each in body.all_nodes())
    yield from (Condition(_INSIDE, op) for op in inner if op not in ("Identity", "Constant"))
    if node.opset < OLDEST_OPSET and (operator := OPERATORS.get(node.op)) and node.opset < operator.since:
        yield Condition("old opset")
    yield from _switches(node)
    for array in (values[name] for name in (*node.inputs[:1], *node.outputs[:1]) if name):
        if (type_ := type_of(array)).nesting:
            continue
        yield Condition("float" if type_.is_float else "bool" if type_ is BOOL else "integer")
        if not array.size:
            yield Condition("empty")
        elif type_.is_float and not np.isfinite(array).all():
            yield Condition("not finite")
