"""The cases that each single operator gets under every seed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import TypeVar

import numpy as np

from graphcert.generate.graphs import defined_for, graph_case
from graphcert.interface.arrays import Array
from graphcert.interface.cases import GraphCase
from graphcert.ops.builder import Builder
from graphcert.ops.operator import Operator
from graphcert.ops.traits import Trait
from graphcert.oracle.evidence import Evidence
from graphcert.tensors import values
from graphcert.tensors.domains import Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import BFLOAT16, FLOAT16, FLOAT32, NARROW, ElementType
from graphcert_conformance.cases.op import ATTEMPTS, FEW_ELEMENTS, SingleNode, evidence_of, opsets_for
from graphcert_conformance.cases.op_roundings import with_many_roundings

T = TypeVar("T")
_LONG_SUM = 4096


class _SimpleDraw(Draw):
    """A draw that keeps to the first few options."""

    def boolean(self, chance: float = 0.5) -> bool:
        return False

    def choice(self, options: Sequence[T]) -> T:
        return super().choice(options[:3])


class _Plain(SingleNode):
    """A node with no optional attribute or input. A backend that refuses it does not have the operator."""

    def option(self, name: str, *values: T) -> T | None:
        return None


def _plain(
    draw: Draw, operator: Operator, type_: ElementType, style: Style, wanted: Callable[[Evidence], bool]
) -> GraphCase:
    """Draw plain nodes, and return the first that shows what is `wanted`, or else the last that was tried."""
    opset, simple, attempts = opsets_for(draw, operator, type_)[0], _SimpleDraw(draw.integer, draw.opset), count()
    while True:
        site = _Plain(simple, opset, style, type_)
        if (graph := site.graph(operator)) and site.x.example.size > 3:
            inputs = site.inputs(graph)
            if wanted(evidence_of(graph, inputs)) or next(attempts) >= ATTEMPTS:
                return GraphCase(graph.to_model(), inputs)


def can_be_exact(operator: Operator, type_: ElementType) -> bool:
    """Tell whether the operator rounds, but need not on suitable values."""
    return type_.is_float and Trait.SUMS_PRODUCTS in operator.traits


def pinned(draw: Draw, operator: Operator, type_: ElementType) -> Iterator[GraphCase]:
    """Yield a plain node or, where there are both kinds, one with exact results and one with rounded ones."""
    plain, opset = partial(_plain, draw, operator, type_), opsets_for(draw, operator, type_)[0]
    if can_be_exact(operator, type_):
        yield plain(Style.EXACT, lambda shown: shown.exact == shown.elements > 0)
        yield plain(Style.ORDINARY, lambda shown: shown.decided > shown.exact)
    else:
        yield plain(Style.ORDINARY, lambda shown: shown.decided > shown.elements / 2)
    if type_.is_integer and type_.bits >= 32:  # too wide for a float32, in which a backend may compute them
        yield plain(Style.LARGE, lambda shown: shown.decided > FEW_ELEMENTS)
    if Trait.ACCUMULATES in operator.traits and type_ in (FLOAT16, BFLOAT16):
        # Only a long sum of one sign shows the accumulator's type. With few results, a loose bound costs little.
        site = _Plain(_SimpleDraw(draw.integer, draw.opset), opset, Style.ORDINARY, type_)
        if graph := site.graph(operator, (1, _LONG_SUM)):
            constants, inputs = (
                {k: np.abs(v) for k, v in each.items()} for each in (graph.constants, site.inputs(graph))
            )
            yield GraphCase(replace(graph, constants=constants).to_model(), inputs)
    if operator.name == "Cast" and type_ in NARROW:
        yield from _every_edge(draw, opset, type_)
    yield from with_many_roundings(draw, operator, type_)


def _every_edge(draw: Draw, opset: int, narrow: ElementType) -> Iterator[GraphCase]:
    def converted(x: Array, target: ElementType, **attributes: int) -> GraphCase:
        return graph_case(Builder(opset).input("x", x).op("Cast", to=target.code, **attributes).named("y"))

    yield converted(values.every_value(narrow), FLOAT32)
    pool = values.awkward(draw.rng(), FLOAT32, [narrow], 1024)
    if not narrow.is_float:  # ONNX does not settle how a fraction is rounded to 4 bits
        pool = np.rint(pool[np.isfinite(pool)])
    yield converted(defined_for(lambda x: x.cast(narrow), pool, draw), narrow)
    if narrow.bits == 8:
        yield converted(pool, narrow, saturate=0)
