"""Finding what a backend takes: its operators and types, dynamic shapes, and operands that are not constant."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, product
from typing import Any, TypeAlias

import numpy as np

from graphcert.driver.target import Target
from graphcert.generate.graphs import graph_case
from graphcert.interface.arrays import Array
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge, InvalidGraph, Unsupported
from graphcert.interface.failure import Failure
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.graph import DEFAULT_OPSET, TensorType
from graphcert.ops.operands import operand_names
from graphcert.ops.operator import Operator
from graphcert.ops.registry import OPERATORS
from graphcert.ops.site import Site
from graphcert.oracle.case_bounds import bounds_of, case_of
from graphcert.probe.bench import builder_for
from graphcert.tensors import types as t
from graphcert.tensors.draw import Draw

_TRIED_TYPES = (t.FLOAT32, t.FLOAT16, t.INT32, t.UINT8, t.INT8, t.BOOL, t.INT64)
_MOST_TYPES, _DRAWS = 3, 5
_Draw: TypeAlias = Callable[[Operator, t.ElementType, int], GraphCase | None]


def coverage(backend: Target) -> Iterator[tuple[str, Any, str]]:
    """Yield each key of a profile that the backend needs, with its value and the evidence for that."""
    description, seen = backend.description, set[t.ElementType]()
    has_relu = bool(_is_taken(backend, graph_case(_relu(builder_for(backend), "x"))))
    draw = partial(_drawn, highest_opset=description.opset, has_relu=has_relu)
    found = {name: _constant_operands(backend, operator, draw, seen) for name, operator in sorted(OPERATORS.items())}
    taken = [OPERATORS[name] for name, operands in found.items() if operands is not None]
    for type_ in t.TYPES:
        cases = islice(filter(None, (draw(operator, type_, 0) for operator in taken)), _DRAWS)
        if type_ in seen or backend.has_type(type_) or any(_is_taken(backend, case) is not False for case in cases):
            seen.add(type_)
    layers = {type_: _quantized_layer(backend, type_) for type_ in (t.INT8, t.UINT8)}
    if quantized := {type_ for type_, layer in layers.items() if _is_taken(backend, layer) is not False}:
        # A backend may take these two only around another node.
        found |= {name: found[name] or set() for name in ("QuantizeLinear", "DequantizeLinear")}
    lacking = [f"-{each}" for each in t.TYPES if each not in seen | quantized]
    if lacking and description.element_types is None:
        yield "element_types", lacking, "No node that takes or gives one of these was accepted"
    if (lacking := [f"-{name}" for name, operands in found.items() if operands is None]) and not description.op_types:
        yield "op_types", lacking, f"Each was refused in {_DRAWS} drawn nodes of each of up to {_MOST_TYPES} types"
    if _needs_static_shapes(backend):
        yield "static_shapes", True, "A sum was refused with a symbolic length, and taken with a fixed one"
    if constant := sorted(name for operands in found.values() for name in operands or ()):
        yield "constant_operands", constant, "Each was taken as a constant, and refused as an input of the same node"


def _is_taken(backend: Target, case: GraphCase) -> bool | None:
    """Tell whether a case is taken. None means that it fails, which is for a requirement to report."""
    try:
        backend.attempt(lambda: backend.answers(case))
    except Unsupported:
        return False
    except Failure:
        return None
    return True


def _relu(builder: Builder, name: str) -> Tensor:
    return builder.input(name, np.ones(4, np.float32)).op("Relu")


def _needs_static_shapes(backend: Target) -> bool:
    builder = builder_for(backend)
    graph = builder.graph([(builder.input("x", np.ones((3, 4), np.float32)) + 1).named("y")])
    free = TensorType(t.FLOAT32, ("n", 4))
    symbolic = replace(graph, inputs={"x": free}, outputs={"y": free})
    taken = [_is_taken(backend, case_of(each, builder.inputs)) for each in (graph, symbolic)]
    return taken == [True, False]


def _quantized_layer(backend: Target, type_: t.ElementType) -> GraphCase:
    builder = builder_for(backend)
    pair = builder.constant(np.array(0.25, np.float32)), builder.constant(np.array(0, type_.dtype))
    x = builder.input("x", np.ones((1, 8), type_.dtype)).op("DequantizeLinear", *pair)
    return graph_case((x + x).op("QuantizeLinear", *pair))


class _Constants(Site):
    """A node whose operands are all constant but for the first that is drawn, which is its subject."""

    def place(self, array: Array, fed: bool) -> Tensor:
        return super().place(array, fed=not self.builder.inputs)


def _constant_operands(backend: Target, operator: Operator, draw: _Draw, seen: set[t.ElementType]) -> set[str] | None:
    """Find the operands that are taken only as constants. None means that no node of the operator was taken.

    The types of the inputs and outputs that were taken are added to `seen`.
    """
    needs, is_refused = dict[str, bool](), False
    opset = min(backend.description.opset, max(DEFAULT_OPSET, operator.since))
    types = [each for each in _TRIED_TYPES if operator.types(opset, (each,))]
    types = [each for each in types if backend.has_type(each)] or types
    names, was_taken = operand_names(operator.name, opset), False
    for type_, seed in product(types[:_MOST_TYPES], range(_DRAWS)):
        if was_taken and (type_ is not types[0] or len(needs) >= len(names) - 1):
            break
        if (case := draw(operator, type_, seed)) is None:
            continue
        if (is_taken := _is_taken(backend, case)) is False:
            is_refused = True
            continue
        was_taken, graph = True, bounds_of(case).graph
        own = next(node for node in reversed(graph.nodes) if node.op == operator.name)
        seen.update(each.type for each in (*graph.inputs.values(), *graph.outputs.values()))
        for name, tensor in zip(names, own.inputs, strict=False) if is_taken else ():
            if tensor in graph.constants and name not in needs:
                constants = {key: x for key, x in graph.constants.items() if key != tensor}
                inputs = {**graph.inputs, tensor: TensorType.of(fed := graph.constants[tensor])}
                other = case_of(replace(graph, inputs=inputs, constants=constants), {**case.inputs, tensor: fed})
                needs[name] = _is_taken(backend, other) is False
                seen.update([] if needs[name] else [t.type_of(fed)])
    return None if is_refused and not was_taken else {name for name, is_needed in needs.items() if is_needed}


def _drawn(operator: Operator, type_: t.ElementType, seed: int, highest_opset: int, has_relu: bool) -> GraphCase | None:
    opset = min(highest_opset, max(DEFAULT_OPSET, operator.since))
    if not operator.types(opset, (type_,)):
        return None
    site = _Constants(Draw.seeded(f"{operator.name}/{seed}", opset) if seed else Draw.simplest(opset), Builder(opset))
    site.known_types = _TRIED_TYPES
    with contextlib.suppress(CannotJudge, InvalidGraph):
        if results := site.apply(operator, site.subject(operator, type_)):
            own = site.builder.nodes[-1]
            is_fed = not site.builder.inputs.keys().isdisjoint(own.inputs)  # or the host would fold it
            # With other work beside it, a node counts as taken even where the compiler removes it.
            beside = [_relu(site.builder, "beside")] if has_relu else []
            return graph_case(*beside, *results) if is_fed and own.op == operator.name else None
    return None
