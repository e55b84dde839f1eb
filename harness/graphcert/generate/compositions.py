"""Cases for finding miscompilations: single nodes, pairs, idioms and their near misses, and free-form graphs.

Each generator returns None if its attempts yield nothing that is valid, defined, and sharply bounded.
"""

from collections.abc import Callable, Sequence

import numpy as np

from graphcert.generate.attributes import with_defaults_written
from graphcert.generate.idioms import IDIOMS
from graphcert.generate.idioms.layout import shape_of
from graphcert.generate.near_misses import near_miss
from graphcert.generate.vetting import INVALID, VETTING_NUMERICS, Vetted, vetted
from graphcert.generate.weaver import COMMON_OPERATORS, SHARP_SHARE, Weaver
from graphcert.ops import schema
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.drawing import Site
from graphcert.ops.operator import Operator
from graphcert.ops.table import OPERATORS
from graphcert.oracle.dropout import training_dropouts
from graphcert.oracle.judge import random_results
from graphcert.tensors.domains import Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32, ElementType

MOST_NODES = 30


def lone_node(draw: Draw, operator: Operator, type_: ElementType) -> Vetted | None:
    """In any version of the operator, and often on an empty tensor."""
    opsets = [each for each in schema.versions(operator.name) if each <= draw.opset and type_ in operator.types(each)]

    def attempt() -> Vetted:
        site = Site(draw, Builder(draw.choice(opsets)), draw.choice(list(Style)))
        site.feeds_settings = True
        shape = list(operator.subject.fresh_shape(draw))
        if shape and operator.subject.empty and draw.boolean(0.2):
            shape[draw.integer(0, len(shape) - 1)] = 0
        return _vetted(site.apply(operator, site.subject(operator, type_, shape)) or [])

    return _first_fit(attempt, 3) if opsets else None


def pair(draw: Draw, first: Operator, second: Operator) -> Vetted | None:
    """The second operator on a result of the first."""

    def attempt() -> Vetted:
        w = Weaver(draw)
        types = first.types(w.opset, w.known_types)
        type_ = w.type if w.type in types else FLOAT32 if FLOAT32 in types else draw.choice(types or [FLOAT32])
        shape = draw.choice((w.shape(), first.subject.fresh_shape(draw), second.subject.fresh_shape(draw)))
        x = w.subject(first, type_, shape if len(shape) in first.subject.ranks else None)
        between = (w.apply(first, x) if first.accepts(x) else None) or []
        fitting = [y for y in between if second.accepts(y)]
        graph = _vetted((w.apply(second, draw.choice(fitting)) if fitting else None) or [])
        if len(graph.graph.nodes) < 2:
            raise ValueError("the second operator does not read the first")
        graph = with_defaults_written(graph) if draw.boolean(0.25) else graph
        return near_miss(draw, graph) if draw.boolean(0.4) else graph

    return _first_fit(attempt, 6)


def idiom(draw: Draw, name: str, misses: int, sharp_share: float = SHARP_SHARE) -> Vetted | None:
    """With no misses it is in float32, as written. Otherwise its type may differ, and it is edited that often."""

    def attempt() -> Vetted:
        w = Weaver(draw, None if misses else FLOAT32)
        graph = _vetted(_listed(IDIOMS[name](w)))
        graph = with_defaults_written(graph) if draw.boolean(0.35) else graph
        for _ in range(misses - (w.type is not FLOAT32 and draw.boolean())):
            graph = near_miss(draw, graph)
        return graph

    return _first_fit(attempt, 12, sharp_share)


def free_graph(draw: Draw, least: int = 2, most: int = MOST_NODES) -> Vetted | None:
    """Grown node by node, with shared values, twins, computed shapes, and intermediates that are also outputs."""

    def attempt() -> Vetted:
        w, wanted = Weaver(draw, FLOAT32 if draw.boolean(0.6) else None), draw.integer(least, most)
        if wanted > 8 and draw.boolean(0.3):
            w.keep(0, _listed(IDIOMS[draw.choice(list(IDIOMS))](w)))
        start = w.fed()
        for _ in range(6 * wanted):
            if len(w.builder.nodes) >= wanted:
                break
            _extend(w, start)
        read = {name for node in w.builder.nodes for name in node.inputs}
        graph = _vetted([x for x in w.made if x.name not in read or draw.boolean(0.08)])
        graph.expectation.adopt(VETTING_NUMERICS, {name: w.bounds[name] for name in graph.values})
        graph = near_miss(draw, graph) if draw.boolean(0.3) else graph
        if not least <= len(graph.graph.nodes) <= most:
            raise ValueError("the graph has the wrong size")
        return graph

    return _first_fit(attempt, 12)


def _extend(w: Weaver, start: Tensor) -> None:
    draw, first = w.draw, len(w.builder.nodes)
    # Backends have few operators for the other types, and one that is missing loses the whole graph.
    usual = [x for x in (start, *w.made) if x.example.size and (x.type is w.type or draw.boolean(0.15))]
    x = usual[-1] if draw.boolean(0.6) else draw.choice(usual)
    if not draw.boolean(0.12):
        names: Sequence[str] = COMMON_OPERATORS if draw.boolean(0.75) else list(OPERATORS)
        if x.type is not w.type:
            names = ("Cast", "Not", "Where", "DequantizeLinear", "Reshape", "Transpose", "Concat", "Gather")
        w.grow(OPERATORS[draw.choice(names)], x)
        return
    try:
        results = [x.op("Reshape", shape_of(w, x))] if draw.boolean(0.3) else w.twin(draw.choice(w.builder.nodes))
    except INVALID:
        results = []
    w.keep(first, results)


def _listed(results: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [results] if isinstance(results, Tensor) else results


def _vetted(outputs: Sequence[Tensor]) -> Vetted:
    builder = outputs[0].builder
    graph = builder.graph(outputs)
    # What a random node drew in the builder depends on the nodes that were tried and taken back.
    examples = {name: tensor.example for name, tensor in builder.tensors.items()}
    return vetted(graph, examples, is_evaluated=not random_results(graph))


@np.errstate(all="ignore")
def _first_fit(attempt: Callable[[], Vetted], attempts: int, sharp_share: float = SHARP_SHARE) -> Vetted | None:
    for _ in range(attempts):
        try:
            graph = attempt()
            evidence = graph.evidence
            is_sharp = evidence.decided >= sharp_share * evidence.elements
            if graph.is_defined and (is_sharp or training_dropouts(graph.graph, graph.values)):
                return graph
        except INVALID:
            continue
    return None
