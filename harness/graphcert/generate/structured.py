"""Cases beyond one plain graph of today's operators: in old opsets, in bodies, in other domains, with containers."""

from collections.abc import Callable
from copy import copy

import numpy as np

from graphcert.generate import compositions
from graphcert.generate.compositions import first_fit, valid_graph
from graphcert.generate.idioms import IDIOMS
from graphcert.generate.validation import ValidGraph, validated
from graphcert.generate.wrapping import BODIES, FUNCTIONS, Wrapper, wrapped
from graphcert.interface.arrays import Array
from graphcert.interface.containers import OPTIONAL, SEQUENCE, Nesting
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.graph import DEFAULT_OPSET, Graph
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.tensors.domains import FINITE, Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32, INT64, ElementType

WRAPPINGS = (*BODIES, *FUNCTIONS, "nested")
_STYLES = (Style.ORDINARY, Style.EXACT, Style.ORDINARY)


def in_old_text(graph: ValidGraph | None) -> ValidGraph:
    """Read the graph back, so that each node means what it does in its old opset.
    Raise `InvalidGraph` unless that opset defines the graph."""
    if graph is None or not graph.is_in_its_text:
        raise InvalidGraph("this version does not define it")
    return validated(Graph.from_model(graph.case.model), graph.values)


def old_node(draw: Draw, operator: Operator, opset: int) -> ValidGraph | None:
    types = operator.types(opset)

    def attempt() -> ValidGraph:
        site = Site(draw, Builder(opset), draw.choice(_STYLES))
        site.builder.is_literal = True
        type_ = FLOAT32 if FLOAT32 in types else INT64 if INT64 in types else types[0]
        return in_old_text(valid_graph(site.apply(operator, site.subject(operator, type_)) or []))

    return first_fit(attempt, 12)


def _any_graph(draw: Draw) -> ValidGraph | None:
    if draw.boolean(0.3):
        return compositions.free_graph(draw, 2, 5)
    return compositions.idiom(draw, draw.choice(list(IDIOMS)), draw.choice((0, 0, 1)))


def old_graph(draw: Draw, opset: int, inner: Callable[[Draw], ValidGraph | None] = _any_graph) -> ValidGraph | None:
    old = copy(draw)
    old.opset = opset
    return first_fit(lambda: in_old_text(inner(old)), 12)


def in_wrapping(draw: Draw, kind: str, inner: Callable[[Draw], ValidGraph | None] = _any_graph) -> ValidGraph | None:
    def attempt() -> ValidGraph:
        kinds = [draw.choice(BODIES), draw.choice((*BODIES, *FUNCTIONS))] if kind == "nested" else [kind]
        if (graph := inner(draw)) is None:
            raise InvalidGraph("there is nothing to wrap")
        return wrapped(graph, [Wrapper.drawn(draw, each) for each in kinds])

    return first_fit(attempt, 6)


def foreign_node(draw: Draw, operator: Operator, type_: ElementType) -> ValidGraph | None:
    """Draw one example of an operator. Its author means each to be valid, so one that is not is an error."""

    def attempt() -> ValidGraph:
        site = Site(draw, Builder(min(draw.opset, DEFAULT_OPSET)), draw.choice(_STYLES))
        try:
            return valid_graph(site.apply(operator, site.subject(operator, type_)) or [])
        except (CannotJudge, InvalidGraph) as objection:
            raise RuntimeError(f"{operator.name} does not take its own example: {objection}") from objection

    # A part may rightly be left open, as the spare room of a cache is, and an estimate may decide what bounds do not.
    for _ in range(5):
        if 2 * (graph := attempt()).evidence.decided >= graph.evidence.elements > 0 or draw.boolean():
            break
    return graph if graph.evidence.elements else None


def _sequence_results(draw: Draw, sequence: Tensor, x: Tensor) -> list[Tensor]:
    edits: list[Callable[[], Tensor]] = [
        lambda: sequence.op("SequenceInsert", x),
        lambda: sequence.op("SequenceLength"),
        lambda: x.builder.op("SequenceConstruct", x, x),
        lambda: x.builder.op("SequenceEmpty", dtype=x.type.code),
    ]
    if sequence.shape[0]:
        edits += [lambda: sequence.op("SequenceErase"), lambda: sequence.op("SequenceAt", np.array(-1))]
    return [edit() for edit in (edits[0], *draw.subset(edits[1:]))]


def with_containers(draw: Draw, kinds: tuple[str, ...]) -> ValidGraph | None:
    """Draw a model that takes and returns containers. Their tensors differ in length, and some containers are empty."""

    def attempt() -> ValidGraph:
        builder, rng, type_ = Builder(min(draw.opset, DEFAULT_OPSET)), draw.rng(), draw.type((FLOAT32, FLOAT32, INT64))

        def value(nesting: Nesting) -> Array:
            if not nesting.kinds:
                return FINITE.values(rng, type_, (draw.integer(1, 3), 2), Style.ORDINARY)
            count = draw.choice((2, 1, 0, 3)) if nesting.kinds[0] == SEQUENCE else 1 - draw.boolean(0.3)
            return nesting.holding(value(nesting.inner) for _ in range(count))

        x, held = (builder.input(name, value(Nesting(each, type_.code))) for name, each in (("x", ()), ("held", kinds)))
        results = []
        if kinds[0] == OPTIONAL:
            results = [held.op("OptionalHasElement"), held.op("Identity")]
            if not held.shape[0]:
                return valid_graph(results)
            held = held.op("OptionalGetElement")
        return valid_graph(
            [*results, *(_sequence_results(draw, held, x) if SEQUENCE in kinds else [held, x.op("Optional")])]
        )

    return first_fit(attempt, 6)
