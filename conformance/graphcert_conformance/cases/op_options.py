"""Pinned cases in which each attribute, each of its values and each optional input makes a difference."""

from collections.abc import Iterator
from dataclasses import replace
from enum import IntEnum
from functools import cached_property, partial
from typing import Self, TypeVar

from graphcert import Numerics
from graphcert.generate.option_pairs import Drawn, covering, has_option_pairs
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import are_all_identical
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.ops import schema
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.ops.mutations import MisreadValue, Mutation, mutations
from graphcert.ops.operator import Operator
from graphcert.ops.traits import LAYER, Trait
from graphcert.oracle.case_bounds import bounds_of, case_of
from graphcert.oracle.case_judge import judge_case
from graphcert.oracle.evidence import shown_by
from graphcert.oracle.judge import allowing_double_rounding
from graphcert.tensors.domains import Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import ElementType
from graphcert.testing import Failure
from graphcert_conformance.cases.op import SingleNode, main_type, opsets_for
from graphcert_conformance.cases.op_corners import CORNERS

T = TypeVar("T")
_NUMERICS = allowing_double_rounding(Numerics())
_STYLES = (Style.ORDINARY, Style.ORDINARY, Style.EXACT, Style.SPECIAL)
_PATIENCE = 150  # draws in a row that show nothing new
_PAIRS_PATIENCE = 60


class Shown(IntEnum):
    """How a case tells a mutated node from the right one."""

    NOT = 0
    BY_REFUSAL = 1  # the mutated node cannot be computed, so a backend that makes this mistake has to guess or throw
    BY_ANSWER = 2


class _Candidate:
    """A node with its `right` answer. Its bounds cost far more than its values, so they wait until they are needed."""

    def __init__(self, graph: Graph, inputs: Arrays, right: Arrays) -> None:
        self._graph, self._inputs, self._right = graph, inputs, right

    @classmethod
    def of(cls, case: GraphCase) -> Self:
        graph = bounds_of(case).graph
        candidate = cls(graph, case.inputs, Evaluator().outputs(graph, case.inputs))
        candidate.case = case
        return candidate

    @cached_property
    def case(self) -> GraphCase:
        return case_of(self._graph, self._inputs)

    @cached_property
    def is_tight(self) -> bool:
        bounds = bounds_of(self.case).of_run(_NUMERICS)
        shown = shown_by(bounds, self._graph.outputs)
        return shown.decided > shown.elements / 2

    def shows(self, mutation: Mutation) -> Shown:
        graph = self._graph
        nodes = tuple(mutation.applied_to(node) or node for node in graph.nodes)
        if all(new is old for new, old in zip(nodes, graph.nodes, strict=True)):
            return Shown.NOT
        try:
            outputs = Evaluator().outputs(replace(graph, nodes=nodes), self._inputs)
        except (CannotJudge, InvalidGraph):
            return Shown.BY_REFUSAL
        try:
            if not are_all_identical(outputs, self._right):
                judge_case(self.case, [outputs], _NUMERICS)
        except Failure:
            return Shown.BY_ANSWER
        return Shown.NOT


def how_shown(mutation: Mutation, case: GraphCase) -> Shown:
    return _Candidate.of(case).shows(mutation)


def option_cases(draw: Draw, operator: Operator, type_: ElementType) -> Iterator[GraphCase]:
    """Yield this type's written-out corners, and drawn nodes for the other options: each type has its own kernel.

    A layer that is spelled out in hundreds of nodes takes far longer to bound, so only its main type is searched.
    """
    opsets = opsets_for(draw, operator, type_)
    corners = [each for each in CORNERS if (each.op, each.type) == (operator.name, type_) and each.since <= draw.opset]
    known = [corner.case(draw.opset) for corner in corners]
    yield from known
    is_main = type_ is main_type(operator)
    if is_main or not operator.traits & LAYER:
        yield from _drawn(draw, operator, type_, opsets, known)
    if is_main:
        yield from (_candidate(each).case for each in in_pairs(draw, operator, type_))


def in_pairs(draw: Draw, operator: Operator, type_: ElementType) -> Iterator[Drawn]:
    """Yield nodes with every pair of options, in the usual opset and in a later one that has more options."""
    usual, *others = opsets_for(draw, operator, type_)
    newest = max(usual, *others)
    is_richer = len(schema.attributes(operator.name, newest)) > len(schema.attributes(operator.name, usual))

    def drawn(opset: int) -> Drawn | None:
        site = SingleNode(draw, opset, draw.choice(_STYLES[:3]), type_)
        graph = site.graph(operator)
        is_plain = graph and graph.nodes[-1].op == operator.name
        return (graph, {name: x.example for name, x in site.builder.tensors.items()}) if graph and is_plain else None

    for opset in (usual, newest)[: 1 + is_richer]:
        if has_option_pairs(operator.name, opset) and Trait.UNROLLS not in operator.traits and not operator.random:
            patience = _PAIRS_PATIENCE // 6 if operator.traits & LAYER else _PAIRS_PATIENCE
            yield from covering(partial(drawn, opset), lambda each: _candidate(each).is_tight, patience)


def _candidate(drawn: Drawn) -> _Candidate:
    graph, values = drawn
    return _Candidate(graph, *({name: values[name] for name in names} for names in (graph.inputs, graph.outputs)))


def _drawn(
    draw: Draw, operator: Operator, type_: ElementType, opsets: list[int], known: list[GraphCase]
) -> Iterator[GraphCase]:
    corners = list(map(_Candidate.of, known))
    best: dict[Mutation, tuple[Shown, GraphCase | None]] = {
        mutation: (max((each.shows(mutation) for each in corners), default=Shown.NOT), None)
        for mutation in mutations(operator.name)
        if any(map(mutation.exists_in, opsets))
    }
    idle, patience = 0, _PATIENCE // 5 if operator.traits & LAYER else _PATIENCE
    possible = {each: _most_shown(each) for each in best}
    while idle < patience and (pending := [each for each, (shown, _) in best.items() if shown < possible[each]]):
        # Not from `pending` alone: marking a mistake as harmless must not change the cases for the others.
        idle, wanted = idle + 1, draw.choice([each for each, (shown, _) in best.items() if shown < Shown.BY_ANSWER])
        fitting = [opset for opset in opsets if wanted.exists_in(opset)]
        # The usual opset comes first, and is the one that most backends do best.
        site = _Aimed(draw, fitting[0] if idle < patience // 2 else draw.choice(fitting), type_, wanted)
        if not (graph := site.graph(operator)):
            continue
        candidate = _Candidate(graph, site.inputs(graph), {name: site.builder[name].example for name in graph.outputs})
        for mutation in pending:
            if (shown := candidate.shows(mutation)) > best[mutation][0]:
                if not candidate.is_tight:
                    break
                best[mutation], idle = (shown, candidate.case), 0
    yield from dict.fromkeys(case for _, case in best.values() if case)


def _most_shown(mutation: Mutation) -> Shown:
    return Shown.NOT if mutation.why_harmless else Shown.BY_REFUSAL if mutation.is_always_invalid else Shown.BY_ANSWER


class _Aimed(SingleNode):
    """A single node that takes the value which a mutation is about, wherever its operator's draw offers it."""

    def __init__(self, draw: Draw, opset: int, type_: ElementType, wanted: Mutation) -> None:
        super().__init__(draw, opset, draw.choice(_STYLES), type_)
        self._wanted = wanted

    def option(self, name: str, *values: T) -> T | None:
        if name != self._wanted.name or not self.has(name):
            return super().option(name, *values)
        aimed = [value for value in values if isinstance(self._wanted, MisreadValue) and value == self._wanted.value]
        return self.draw.choice(aimed or values)
