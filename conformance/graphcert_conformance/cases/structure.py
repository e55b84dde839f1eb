"""Generated cases with bodies, functions, containers, old opsets and other domains."""

from collections.abc import Iterator
from functools import partial

from graphcert.generate import compositions, control, corners, structured, wide_recurrence
from graphcert.generate.graph_generator import COMMON_OPERATORS
from graphcert.interface.cases import GraphCase
from graphcert.ops.registry import FOREIGN, OPERATORS
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import ElementType
from graphcert_conformance.cases.graph import first_found


def wrapped(draw: Draw, kind: str) -> GraphCase:
    return first_found(draw, lambda seeded: structured.in_wrapping(seeded, kind))


def controlled(draw: Draw, kind: str) -> GraphCase:
    return first_found(draw, lambda seeded: control.controlled(seeded, kind))


def wide_layer(draw: Draw, op: str) -> GraphCase:
    return first_found(draw, lambda seeded: wide_recurrence.wide_layer(seeded, op))


def with_containers(draw: Draw, kinds: str) -> GraphCase:
    return first_found(draw, lambda seeded: structured.with_containers(seeded, tuple(kinds.split("-"))))


def corner(draw: Draw, name: str) -> GraphCase:
    return first_found(draw, lambda seeded: corners.corner(seeded, name))


def old_node(draw: Draw, name: str, opset: int) -> GraphCase:
    return first_found(draw, lambda seeded: structured.old_node(seeded, OPERATORS[name], opset))


def old_graph(draw: Draw, opset: int) -> GraphCase:
    return first_found(draw, lambda seeded: structured.old_graph(seeded, opset))


def changed_operators(draw: Draw, opset: int) -> Iterator[GraphCase]:
    """Yield pairs with each common operator that has since changed its form, which a converter must thus rewrite."""
    for operator in (OPERATORS[name] for name in COMMON_OPERATORS * 2 if OPERATORS[name].earlier):
        pair = partial(compositions.pair, first=OPERATORS["Add"], second=operator)
        yield first_found(draw, partial(structured.old_graph, opset=opset, inner=pair))


def foreign_node(draw: Draw, name: str, type_: ElementType) -> GraphCase:
    return first_found(draw, lambda seeded: structured.foreign_node(seeded, FOREIGN[name], type_))
