"""Generated cases with bodies, functions, containers, old opsets and other domains."""

from collections.abc import Iterator

from graphcert.generate import control, corners, structured, wide_recurrence
from graphcert.generate.compositions import valid_graph
from graphcert.interface.cases import GraphCase
from graphcert.ops.builder import Builder
from graphcert.ops.registry import FOREIGN, OPERATORS
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32, ElementType
from graphcert.tensors.values import ordinary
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
    """Yield a graph of two common operators that a converter must rewrite, since later opsets define them anew."""
    builder = Builder(opset)
    builder.is_literal = True
    x = builder.input("x", ordinary(draw.rng(), FLOAT32, (2, 3, 4)))
    yield structured.in_old_text(valid_graph([x.op("Clip", min=-0.5, max=0.75).op("Softmax", axis=1)])).case


def foreign_node(draw: Draw, name: str, type_: ElementType) -> GraphCase:
    return first_found(draw, lambda seeded: structured.foreign_node(seeded, FOREIGN[name], type_))
