"""Generated cases for single operators."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import cast

import numpy as np
from numpy.random import PCG64, Generator

from graphcert import Numerics, Unsupported
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.codec import digest
from graphcert.ops import schema
from graphcert.ops.builder import Builder
from graphcert.ops.graph import DEFAULT_OPSET, Graph, TensorType
from graphcert.ops.operator import Operator
from graphcert.ops.registry import has_trait
from graphcert.ops.site import Site
from graphcert.ops.traits import Trait
from graphcert.oracle.bounds import Bounder, points
from graphcert.oracle.evidence import Evidence, shown_by
from graphcert.tensors.domains import Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import ALL_TYPES, BFLOAT16, FLOAT16, FLOAT32, NARROW, TYPES, ElementType

_STYLES = (Style.EXACT, Style.ORDINARY, Style.ORDINARY, Style.SPREAD, Style.LARGE, Style.SPECIAL, Style.SPECIAL)
ATTEMPTS = 24
FEW_ELEMENTS = 12


def opsets_with(operator: Operator, type_: ElementType) -> list[int]:
    """Return the first opset of each version of the operator that has the type."""
    if Trait.CONVERTS in operator.traits and type_ in NARROW:
        return [
            opset
            for opset in schema.versions(operator.name)
            if schema.allowed_types(operator.name, opset, None, (type_,))
        ]
    return [opset for opset in schema.versions(operator.name) if operator.types(opset, (type_,))]


def types_of(operator: Operator) -> list[ElementType]:
    return [type_ for type_ in ALL_TYPES if opsets_with(operator, type_)]


def main_type(operator: Operator, opset: int | None = None) -> ElementType:
    """Return the type that gets most cases, since a compiler mostly treats attributes and shapes alike in all types."""
    known = ((type_, opsets_with(operator, type_)) for type_ in (FLOAT32, *ALL_TYPES))
    return next(type_ for type_, opsets in known if opsets and (opset is None or opsets[0] <= opset))


def opsets_for(draw: Draw, operator: Operator, type_: ElementType) -> list[int]:
    """List the backend's opsets that have the operator in this type, with the one nearest to the usual first."""
    known = opsets_with(operator, type_)
    if known[0] > draw.opset:
        raise Unsupported(f"{operator.name} on {type_} needs opset {known[0]}, and the backend ends at {draw.opset}")
    return [max(min(draw.opset, DEFAULT_OPSET), known[0]), *(opset for opset in known if opset <= draw.opset)]


class SingleNode(Site):
    """A node on its own. Each `run` has other values in its fed operands."""

    feeds_settings = True

    def __init__(self, draw: Draw, opset: int, style: Style, type_: ElementType, run: int = 0) -> None:
        super().__init__(draw, Builder(opset), style)
        self._type, self._run = type_, run
        self.known_types = (*TYPES, type_) if type_ in NARROW else TYPES

    def rng(self, fed: bool = False) -> Generator:
        rng = super().rng()
        if fed and self._run:
            cast(PCG64, rng.bit_generator).advance(self._run << 96)
        return rng

    def types(self, position: int | None) -> Sequence[ElementType]:
        return [self._type] if position is None and self._makes_narrow() else super().types(position)

    def _makes_narrow(self) -> bool:
        return has_trait(self.op, Trait.CONVERTS) and self._type in NARROW and self.x.type is not self._type

    def graph(self, operator: Operator, shape: Sequence[int] | None = None) -> Graph | None:
        type_ = self._type
        if (
            Trait.CONVERTS in operator.traits and type_ in NARROW
        ):  # that is the result's type, and the operand may differ
            type_ = self.draw.choice(
                [t for t in (FLOAT32, type_, FLOAT16, BFLOAT16) if operator.types(self.opset, (t,))]
            )
        results = self.apply(operator, self.subject(operator, type_, shape))
        if results is None:
            return None
        return self.builder.graph(result.named(f"y{index or ''}") for index, result in enumerate(results))

    def inputs(self, graph: Graph) -> dict[str, Array]:
        return {name: self.builder.inputs[name] for name in graph.inputs}


class _Repeatable:
    """Choices that can be made again, as far as they still fit, for a subject of another shape."""

    def __init__(self, draw: Draw) -> None:
        self.draw = draw
        self._made: list[int] = []

    def again(self, may_extend: bool = True) -> Draw:
        positions = count()

        def integer(low: int, high: int) -> int:
            position = next(positions)
            if position >= len(self._made) and not may_extend:
                return low
            if position == len(self._made):
                self._made.append(self.draw.integer(low, high))
            return min(max(self._made[position], low), high)

        return Draw(integer, self.draw.opset)


@dataclass(frozen=True)
class _Drawn:
    """A node, with all that it takes to draw it again on other values."""

    choices: _Repeatable
    operator: Operator
    type: ElementType
    opset: int
    style: Style
    shape: tuple[int, ...]

    def run(self, number: int, shape: tuple[int, ...], may_extend: bool = True) -> tuple[Graph | None, Arrays]:
        site = SingleNode(self.choices.again(may_extend), self.opset, self.style, self.type, number)
        graph = site.graph(self.operator, shape)
        return graph, site.inputs(graph) if graph else {}


def node(draw: Draw, operator: Operator, type_: ElementType) -> GraphCase:
    """Draw one node, which runs again on other values. Now and then it gets another shape, and then the first again."""
    drawn, graph, inputs = _first_node(draw, operator, type_)
    if not graph.inputs:
        return GraphCase(graph.to_model(), inputs)
    declared, runs = _in_another_shape(drawn, graph, inputs)
    seen = set(map(_contents, runs))
    for number in range(2, 2 + draw.reuse - len(seen)):
        # These take no choices of their own, so that the nodes to come do not depend on `reuse`.
        other, inputs = drawn.run(number, drawn.shape, may_extend=False)
        if other and _is_same(graph, other) and _contents(inputs) not in seen:
            seen.add(_contents(inputs))
            runs.append(inputs)
    return GraphCase(declared.to_model(), runs[0], runs[1:])


def _first_node(draw: Draw, operator: Operator, type_: ElementType) -> tuple[_Drawn, Graph, Arrays]:
    opsets, attempts = opsets_for(draw, operator, type_), 0
    while True:
        if attempts == 1:  # the first example always takes the first option, and a second attempt would too
            draw = Draw.seeded(draw.integer(0, 2**32), draw.opset)
        opset, style = draw.choice(opsets) if draw.boolean() else opsets[0], draw.choice(_STYLES)
        shape = operator.subject.fresh_shape(Draw(draw.integer, opset))
        drawn = _Drawn(_Repeatable(draw), operator, type_, opset, style, shape)
        graph, inputs = drawn.run(0, shape)
        if graph and (attempts >= ATTEMPTS or not _is_wasted(draw, operator, graph, inputs)):
            return drawn, graph, inputs
        attempts += 1


def _in_another_shape(drawn: _Drawn, graph: Graph, first: Arrays) -> tuple[Graph, list[Arrays]]:
    """Return the graph to declare and its first runs, now and then with a second shape, but most often as given."""
    draw, shapes = drawn.choices.draw, [drawn.shape]
    if not draw.boolean(0.3):
        return graph, [first]
    if drawn.shape and draw.boolean(0.7):
        shapes.insert(0, _one_axis_longer(draw, drawn.shape))
    for shape in shapes:
        other, inputs = drawn.run(1, shape)
        if other and (shared := _in_either_shape(graph, other)):
            if _contents(inputs) == _contents(first):
                return shared, [first, first]
            return shared, [first, inputs] if shape == drawn.shape else [first, inputs, first]
    return graph, [first]


def _contents(arrays: Arrays) -> object:
    return tuple((array.shape, array.tobytes()) for array in arrays.values())


def _form(graph: Graph) -> object:
    """Return a graph's contents for comparison, without the types and shapes of its inputs and outputs."""
    attributes = [{key: _comparable(value) for key, value in node.attributes.items()} for node in graph.nodes]
    constants = {name: (array.dtype, array.shape, array.tobytes()) for name, array in graph.constants.items()}
    return [(node.op, node.inputs, node.outputs) for node in graph.nodes], attributes, constants


def _comparable(attribute: object) -> object:
    if isinstance(attribute, Graph):
        return attribute.inputs, attribute.outputs, _form(attribute)
    return digest(attribute) if isinstance(attribute, np.ndarray) else attribute


def _is_same(first: Graph, second: Graph) -> bool:
    return (first.inputs, first.outputs, _form(first)) == (second.inputs, second.outputs, _form(second))


def _is_wasted(draw: Draw, operator: Operator, graph: Graph, inputs: Arrays) -> bool:
    """Tell whether many bounds are loose, as they soon are in 16 bits, or where a float becomes an integer.

    Now and then a few may be: a long sum with few results is what shows a backend that sums in less than it declares.
    """
    if not operator.rounds or all(type_.is_float and type_.bits > 16 for type_, _ in graph.outputs.values()):
        return False
    shown = evidence_of(graph, inputs)
    loose = shown.elements - shown.decided
    return loose > shown.elements / 3 and (loose > FEW_ELEMENTS or not draw.boolean(0.25))


def evidence_of(graph: Graph, inputs: Arrays) -> Evidence:
    """Return what a case shows about a backend that declares nothing."""
    bounds = Bounder(Numerics()).graph(graph, points(inputs))
    return shown_by(bounds, graph.outputs)


def _one_axis_longer(draw: Draw, shape: tuple[int, ...]) -> tuple[int, ...]:
    axis = draw.choice((0, draw.integer(0, len(shape) - 1)))
    return *shape[:axis], shape[axis] + draw.choice((1, 2, 5)), *shape[axis + 1 :]


def _in_either_shape(first: Graph, second: Graph) -> Graph | None:
    """Return one graph for both, with symbolic dimensions, or None if they differ in more than the lengths of axes."""

    def ranks(graph: Graph) -> object:
        return {name: (type_, len(shape or ())) for name, (type_, shape) in {**graph.inputs, **graph.outputs}.items()}

    if (_form(first), ranks(first)) != (_form(second), ranks(second)):
        return None
    symbols: dict[object, str] = {}

    def joined(one: TensorType, other: TensorType) -> TensorType:
        sizes = zip(one.shape or (), other.shape or (), strict=True)
        return TensorType(
            one.type, tuple(a if a == b else symbols.setdefault((a, b), f"n{len(symbols)}") for a, b in sizes)
        )

    inputs = {name: joined(tensor_type, second.inputs[name]) for name, tensor_type in first.inputs.items()}
    # An output's lengths may agree by chance, so none is promised.
    outputs = {
        name: TensorType(type_, (None,) * len(shape or ()))
        if symbols
        else joined(TensorType(type_, shape), second.outputs[name])
        for name, (type_, shape) in first.outputs.items()
    }
    return replace(first, inputs=inputs, outputs=outputs)
