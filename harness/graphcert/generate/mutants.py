"""Graphs that need several things at once: stacked edits, and idioms that feed or overlap each other."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from graphcert.generate.attributes import with_defaults_written
from graphcert.generate.compositions import first_fit, listed, valid_graph
from graphcert.generate.draft import Draft
from graphcert.generate.graph_generator import COMMON_OPERATORS, GraphGenerator
from graphcert.generate.idioms import HUNTED_IDIOMS, IDIOMS, Idiom
from graphcert.generate.near_misses import EDITS, near_miss, open_batch_and_length
from graphcert.generate.situations import any_situation
from graphcert.generate.structured import in_old_text
from graphcert.generate.validation import ValidGraph
from graphcert.interface.arrays import Array
from graphcert.interface.errors import InvalidGraph
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.graph import TensorType
from graphcert.ops.registry import OPERATORS
from graphcert.ops.schema import OLD_OPSETS
from graphcert.tensors import types as t
from graphcert.tensors.domains import ANY, Domain
from graphcert.tensors.draw import Draw
from graphcert.tensors.rounding import as_float64, store

_MOST_NODES, _MOST_ELEMENTS = 80, 50_000
_FUSED_OPSET = 13  # the larger fusions were written for the exports of that time, and some match no later ones
_OPSETS = (11, 12, 13, 14, 17, 18, 19, 20, 21, 23)
_OTHER_TYPES = {
    t.FLOAT32: (t.FLOAT16, t.FLOAT16, t.FLOAT64, t.FLOAT64, t.BFLOAT16, t.INT32, t.INT64),
    t.FLOAT16: (t.FLOAT32,),
    t.INT32: (t.INT64, t.INT8, t.UINT8),
    t.INT8: (t.UINT8, t.UINT8, t.INT16, t.INT4),
    t.UINT8: (t.INT8, t.INT8, t.UINT16, t.UINT4),
}


class _Continuation(GraphGenerator):
    """A generator on top of a graph. The first input that an idiom asks for is the `source`, if its rank fits."""

    def __init__(self, draw: Draw, builder: Builder, source: Tensor) -> None:
        super().__init__(draw, source.type)
        self.builder, self._source = builder, source
        self.has_read = False

    def shape(self, least_rank: int = 1, most_rank: int = 4) -> tuple[int, ...]:
        fits = not self.has_read and least_rank <= len(self._source.shape) <= most_rank
        return self._source.shape if fits else super().shape(least_rank, most_rank)

    def fed(self, shape: Sequence[int] | None = None, domain: Domain = ANY) -> Tensor:
        x = self._source
        if self.has_read or (shape is not None and len(shape) != len(x.shape)) or not domain.holds(x.example):
            return super().fed(shape, domain)
        self.has_read = True
        return x

    def certain_values(self) -> Array:
        # The builder may have a node's result as an input, whose bounds then hide its rounding.
        return np.zeros_like(self.x.example) if self.x.type.is_float else super().certain_values()


def mutant(draw: Draw, original: ValidGraph) -> ValidGraph | None:
    """Return the graph with one to four edits, and now and then a further idiom or operator."""

    def attempt() -> ValidGraph:
        graph = _continued(draw, original, _any_idiom(draw)) if draw.boolean(0.2) else original
        graph = _edited(draw, graph, draw.choice((1, 1, 2, 2, 3, 4)) - (graph is not original))
        if graph is original:
            raise InvalidGraph("no edit was valid")
        return in_old_text(graph) if graph.graph.opset in OLD_OPSETS else graph

    return first_fit(attempt, 4, tight_share=0)


def stacked(draw: Draw, name: str) -> ValidGraph | None:
    """Draw an idiom with up to four edits."""

    def attempt() -> ValidGraph:
        graph = _idiom(draw, name)
        return _edited(draw, graph, draw.choice((0, 1, 2, 2, 3, 4) if name in IDIOMS else (0, 0, 0, 1, 2)))

    return first_fit(attempt, 8, tight_share=0)


def chained(draw: Draw, name: str) -> ValidGraph | None:
    """Draw an idiom, and a second one that reads its result or one of its inner tensors."""

    def attempt() -> ValidGraph:
        graph = _continued(draw, _idiom(draw, name), draw.choice(list(HUNTED_IDIOMS.values())))
        return _edited(draw, graph, draw.choice((0, 0, 1, 2)))

    return first_fit(attempt, 8, tight_share=0)


def _idiom(draw: Draw, name: str) -> ValidGraph:
    if name not in IDIOMS and draw.boolean(0.3):
        draw = copy(draw)
        draw.opset = min(draw.opset, _FUSED_OPSET)
    graph = valid_graph(listed(HUNTED_IDIOMS[name](GraphGenerator(draw, t.FLOAT32 if draw.boolean(0.7) else None))))
    graph = with_defaults_written(graph) if draw.boolean(0.35) else graph
    return near_miss(draw, graph, [open_batch_and_length]) if draw.boolean(0.15 if name in IDIOMS else 0.6) else graph


def _any_idiom(draw: Draw) -> Idiom:
    return draw.choice(list(HUNTED_IDIOMS.values())) if draw.boolean() else lambda g: g.one_of(g.fed())


def _edited(draw: Draw, graph: ValidGraph, count: int) -> ValidGraph:
    for _ in range(count):
        graph = near_miss(draw, graph, _ALL_EDITS)
    if len(graph.graph.nodes) > _MOST_NODES or any(x.size > _MOST_ELEMENTS for x in graph.values.values()):
        raise InvalidGraph("the graph has grown too large")
    return graph


def _continued(draw: Draw, first: ValidGraph, idiom: Idiom) -> ValidGraph:
    """Add an idiom on a tensor of the graph. It replaces an output that it reads, or else overlaps with the graph."""
    graph, builder = first.graph, Builder.around(first.graph, first.values)
    for node in graph.nodes:
        builder.add(node)
    names = list(graph.outputs) if draw.boolean(0.6) else [*graph.inputs, *(node.outputs[0] for node in graph.nodes)]
    fitting = [x for name in names if name and (x := builder[name]).example.size and x.shape and x.type in _OTHER_TYPES]
    if not fitting:
        raise InvalidGraph("no tensor can feed an idiom")
    g = _Continuation(draw, builder, source := draw.choice(fitting))
    results = listed(idiom(g))
    if not g.has_read:
        raise InvalidGraph("the idiom does not read the graph")
    return valid_graph([*results, *(builder[name] for name in graph.outputs if name != source.name)])


def _drawn_on(draft: Draft, name: str, op: str) -> tuple[Builder, Tensor]:
    """Draw a new node on a tensor of the draft. Its further operands join the draft."""
    builder = Builder(draft.graph.opset, reserved=[*draft.values, *(n for node in draft.nodes for n in node.outputs)])
    x = builder.input(name, draft.values[name])
    result = _Continuation(draft.draw, builder, x).one_of(x, op)
    draft.values |= builder.inputs | builder.constants
    draft.inputs |= {other: TensorType.of(array) for other, array in builder.inputs.items() if other != name}
    draft.constants |= builder.constants.keys()
    return builder, result


def _redrawn_node(draft: Draft) -> None:
    """Draw one node anew, with any of its operator's options and further operands."""
    index = draft.pick(
        index
        for index, node in enumerate(draft.nodes)
        if node.op in COMMON_OPERATORS and node.inputs and len(node.outputs) == 1
    )
    old = draft.nodes[index]
    builder, result = _drawn_on(draft, old.inputs[0], old.op)
    draft.nodes[index : index + 1] = [node.renamed({result.name: old.outputs[0]}) for node in builder.nodes]


def _node_between(draft: Draft) -> None:
    index, position, name = draft.pick(
        draft.uses(lambda node, position, name: not position or not draft.is_given(name))
    )
    builder, result = _drawn_on(draft, name, draft.pick(COMMON_OPERATORS))
    if TensorType.of(result.example) != TensorType.of(draft.values[name]):
        raise InvalidGraph("the node changes the type or the shape")
    draft.rewire(index, position, result.name)
    draft.nodes[index:index] = builder.nodes


def _other_type(draft: Draft) -> None:
    """Retype all given tensors of one type, or only those that one node reads, such as a zero point and its data."""
    given = [
        name for name in (*draft.inputs, *sorted(draft.constants)) if t.type_of(draft.values[name]) in _OTHER_TYPES
    ]
    old = t.type_of(draft.values[draft.pick(given)])
    new = draft.pick(_OTHER_TYPES[old])
    if not old.is_float and draft.draw.boolean():
        given = [name for name in draft.pick(node.inputs for node in draft.nodes) if name in given]
    for name in (name for name in given if t.type_of(draft.values[name]) is old):
        values = as_float64(draft.values[name]) + (new.lowest - old.lowest) * (old.bits == new.bits == 8)
        draft.values[name] = store(
            values
            if new.is_float
            else np.clip(np.rint(np.nan_to_num(values)), max(new.lowest, -(2**31)), min(new.highest, 2**31 - 1)),
            new,
        )


def _other_opset(draft: Draft) -> None:
    """Move the graph to another opset, since compilers match each rewrite to some versions of an operator."""
    opset = draft.pick(each for each in _OPSETS if each <= draft.draw.opset and each != draft.graph.opset)
    if any(node.bodies or node.op not in OPERATORS for node in draft.nodes):
        raise InvalidGraph("a body or another domain is tied to its opset")
    draft.graph = replace(draft.graph, opset=opset)
    draft.nodes = [replace(node, opset=opset, is_read=True) for node in draft.nodes]


_ALL_EDITS = (
    *EDITS,
    *[any_situation] * 8,
    *[_redrawn_node] * 4,
    *[_node_between] * 2,
    *[_other_type] * 3,
    _other_opset,
    open_batch_and_length,
)
