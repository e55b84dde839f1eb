"""Cases for finding miscompilations: single nodes, pairs, idioms and their near misses, and free-form graphs.

Each generator returns None if its attempts yield nothing that is valid, defined, and tightly bounded.
"""

from collections.abc import Callable, Sequence

import numpy as np

from graphcert.generate.attributes import with_defaults_written
from graphcert.generate.graph_generator import COMMON_OPERATORS, TIGHT_SHARE, GraphGenerator
from graphcert.generate.idioms import HUNTED_IDIOMS, IDIOMS
from graphcert.generate.idioms.layout import shape_of
from graphcert.generate.near_misses import near_miss
from graphcert.generate.situations import SITUATIONS, situated
from graphcert.generate.validation import GENERATOR_NUMERICS, ValidGraph, validated
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.ops import schema
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.operator import Operator
from graphcert.ops.registry import OPERATORS
from graphcert.ops.site import Site
from graphcert.oracle.case_bounds import bounds_of
from graphcert.oracle.dropout import training_dropouts
from graphcert.oracle.judge import random_results
from graphcert.tensors.domains import Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32, ElementType


def single_node(
    draw: Draw, operator: Operator, type_: ElementType, tight_share: float = TIGHT_SHARE
) -> ValidGraph | None:
    """Draw a graph of one node, in any version of the operator, and often on an empty tensor."""
    opsets = [each for each in schema.versions(operator.name) if each <= draw.opset and type_ in operator.types(each)]

    def attempt() -> ValidGraph:
        site = Site(draw, Builder(draw.choice(opsets)), draw.choice(list(Style)))
        site.feeds_settings = True
        shape = list(operator.subject.fresh_shape(draw))
        if shape and operator.subject.empty and draw.boolean(0.2):
            shape[draw.integer(0, len(shape) - 1)] = 0
        return valid_graph(site.apply(operator, site.subject(operator, type_, shape)) or [])

    return first_fit(attempt, 3, tight_share) if opsets else None


def pair(draw: Draw, first: Operator, second: Operator) -> ValidGraph | None:
    """Draw a graph in which the second operator reads a result of the first."""

    def attempt() -> ValidGraph:
        g = GraphGenerator(draw)
        types = first.types(g.opset, g.known_types)
        type_ = g.type if g.type in types else FLOAT32 if FLOAT32 in types else draw.choice(types or [FLOAT32])
        shape = draw.choice((g.shape(), first.subject.fresh_shape(draw), second.subject.fresh_shape(draw)))
        x = g.subject(first, type_, shape if len(shape) in first.subject.ranks else None)
        between = (g.apply(first, x) if g.accepts(first, x) else None) or []
        fitting = [y for y in between if g.accepts(second, y)]
        graph = valid_graph((g.apply(second, draw.choice(fitting)) if fitting else None) or [])
        if not any(y.name in graph.values for y in fitting):
            raise InvalidGraph("the second operator does not read the first")
        graph = with_defaults_written(graph) if draw.boolean(0.25) else graph
        return near_miss(draw, graph) if draw.boolean(0.4) else graph

    return first_fit(attempt, 6)


def idiom(draw: Draw, name: str, misses: int, tight_share: float = TIGHT_SHARE) -> ValidGraph | None:
    """Draw an idiom with `misses` edits, perhaps of its type too. With no misses it is in float32, as written."""

    def attempt() -> ValidGraph:
        g = GraphGenerator(draw, None if misses else FLOAT32)
        graph = valid_graph(listed(HUNTED_IDIOMS[name](g)))
        graph = with_defaults_written(graph) if draw.boolean(0.35) else graph
        for _ in range(misses - (g.type is not FLOAT32 and draw.boolean())):
            graph = near_miss(draw, graph)
        return graph

    return first_fit(attempt, 12, tight_share)


def node_in_situation(draw: Draw, name: str, operator: Operator) -> ValidGraph | None:
    """Draw a node of this operator in a situation."""
    return first_fit(lambda: situated(draw, usual_node(draw, operator), name, operator.name), 10)


def idiom_in_situation(draw: Draw, name: str, idiom: str) -> ValidGraph | None:
    """Draw an idiom with one of its nodes in a situation. Now and then a second one meets it there."""

    def attempt() -> ValidGraph:
        graph = valid_graph(listed(HUNTED_IDIOMS[idiom](GraphGenerator(draw, FLOAT32))))
        op = draw.choice(graph.graph.nodes).op
        graph = with_defaults_written(graph) if draw.boolean(0.35) else graph
        graph = situated(draw, graph, draw.choice(list(SITUATIONS)), op) if draw.boolean(0.3) else graph
        return situated(draw, graph, name, op)

    return first_fit(attempt, 6)


def usual_node(draw: Draw, operator: Operator) -> ValidGraph:
    """Draw a node on a tensor of several axes, in float32 if the operator has that."""
    g = GraphGenerator(draw, FLOAT32)
    types = operator.types(g.opset, g.known_types) or [FLOAT32]
    rank = draw.choice([each for each in (4, 4, 3, 2) if each in operator.subject.ranks] or [0])
    shape = g.shape(rank, rank) if rank and operator.subject.shape is None else None
    x = g.subject(operator, FLOAT32 if FLOAT32 in types else draw.choice(types), shape)
    return valid_graph((g.apply(operator, x) if g.accepts(operator, x) else None) or [])


def free_graph(draw: Draw, least: int, most: int) -> ValidGraph | None:
    """Grow a graph node by node, with shared values, twins, computed shapes, and intermediates that are outputs."""

    def attempt() -> ValidGraph:
        g, wanted = GraphGenerator(draw, FLOAT32 if draw.boolean(0.6) else None), draw.integer(least, most)
        if wanted > 8 and draw.boolean(0.3):
            g.keep(0, listed(IDIOMS[draw.choice(list(IDIOMS))](g)))
        start = g.fed()
        for _ in range(6 * wanted):
            if len(g.builder.nodes) >= wanted:
                break
            _extend(g, start)
        read = {name for node in g.builder.nodes for name in node.inputs}
        graph = valid_graph([x for x in g.made if x.name not in read or draw.boolean(0.08)])
        bounds_of(graph.case).adopt(GENERATOR_NUMERICS, {name: g.bounds[name] for name in graph.values})
        graph = near_miss(draw, graph) if draw.boolean(0.3) else graph
        if not least <= len(graph.graph.nodes) <= most:
            raise InvalidGraph("the graph has the wrong size")
        return graph

    return first_fit(attempt, 12)


def _extend(g: GraphGenerator, start: Tensor) -> None:
    draw, first = g.draw, len(g.builder.nodes)
    # Backends have few operators for the other types, and one that is missing loses the whole graph.
    usual = [x for x in (start, *g.made) if x.example.size and (x.type is g.type or draw.boolean(0.15))]
    x = usual[-1] if draw.boolean(0.6) else draw.choice(usual)
    if not draw.boolean(0.12):
        names: Sequence[str] = COMMON_OPERATORS if draw.boolean(0.75) else list(OPERATORS)
        if x.type is not g.type:
            names = ("Cast", "Not", "Where", "DequantizeLinear", "Reshape", "Transpose", "Concat", "Gather")
        g.grow(OPERATORS[draw.choice(names)], x)
        return
    try:
        if draw.boolean(0.3):
            results = [x.op("Reshape", shape_of(g, x))]
        else:
            results = g.twin(draw.choice(g.builder.nodes)) if g.builder.nodes else []
    except (CannotJudge, InvalidGraph):
        results = []
    g.keep(first, results)


def listed(results: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [results] if isinstance(results, Tensor) else results


def valid_graph(outputs: Sequence[Tensor]) -> ValidGraph:
    """Return the graph that computes these tensors of a builder, or raise `InvalidGraph`."""
    if not outputs:
        raise InvalidGraph("no node was added")
    builder = outputs[0].builder
    graph = builder.graph(outputs)
    # What a random node drew in the builder depends on the nodes that were tried and taken back.
    examples = {name: tensor.example for name, tensor in builder.tensors.items()}
    return validated(graph, examples, is_evaluated=not random_results(graph))


@np.errstate(all="ignore")
def first_fit(attempt: Callable[[], ValidGraph], attempts: int, tight_share: float = TIGHT_SHARE) -> ValidGraph | None:
    """Return the first attempt that is valid and defined, and whose bounds decide this share of its outputs."""
    for _ in range(attempts):
        try:
            graph = attempt()
            evidence = graph.evidence
            is_tight = evidence.decided >= tight_share * evidence.elements
            if graph.is_defined and (is_tight or training_dropouts(graph.graph, graph.values)):
                return graph
        except (CannotJudge, InvalidGraph):
            continue
    return None
