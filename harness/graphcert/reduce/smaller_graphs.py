"""Simpler variants of a plain graph and its inputs: fewer nodes, then fewer options, elements and digits."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeAlias

import numpy as np

from graphcert.generate.validation import ValidGraph, validated
from graphcert.generate.wrapping import Wrapped, Wrapper, wrapped
from graphcert.interface.arrays import Array, Arrays, initializers
from graphcert.interface.cases import GraphCase
from graphcert.interface.containers import itemized, nesting_of
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node, TensorType, needed_for, nested_nodes, nodes_with_functions, subgraphs
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.oracle.case_bounds import bounds_of, knowing
from graphcert.oracle.large import LARGE
from graphcert.oracle.restarts import is_deep
from graphcert.reduce.smaller_bodies import simpler_bodies
from graphcert.tensors.rounding import as_float64, store
from graphcert.tensors.types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, type_of

# A graph, with values for at least its inputs.
Edit: TypeAlias = tuple[Graph, Arrays]

STAND_IN = "Neg"
_SHORT_AXIS = 64
_STRETCHES = 6, 16, 40, 100
_OTHER_FLOATS = (FLOAT16, BFLOAT16, FLOAT64)


def size_of(case: GraphCase) -> tuple[int, ...]:
    graph, arrays = case.model.graph, [*itemized(case.inputs).values(), *initializers(case.model).values()]
    nodes = list(nested_nodes(nodes_with_functions(case.model)))
    bodies = len(case.model.functions) + sum(any(True for _ in subgraphs(node)) for node in nodes)
    options = sum(len(node.attribute) + len(list(filter(None, node.input))) for node in nodes)
    options += sum(len(set(attribute.strings)) for node in nodes for attribute in node.attribute)
    unusual = sum(array.dtype == type_.dtype for array in arrays for type_ in _OTHER_FLOATS)
    extent = sum(array.size for array in arrays), sum(array.ndim for array in arrays)
    return (
        bodies,
        len(nodes),
        len(case.later),
        len(graph.output),
        options,
        unusual,
        *extent,
        sum(map(_intricacy, arrays)),
    )


def variants(case: GraphCase, keeps_values: bool = False) -> Iterator[Callable[[], GraphCase | None]]:
    """Yield a function to build each simpler variant.
    It returns None if the variant is invalid, or undefined where the case was defined."""
    if case.later:
        yield from (partial(GraphCase, case.model, inputs) for inputs in case.runs if not keeps_values)
        return
    if isinstance(case.origin, Wrapped):
        yield from _rewrapped(case.origin, keeps_values)
        return
    try:
        graph = bounds_of(case).graph
        values = Evaluator().tensors(graph, case.inputs)
        whole = ValidGraph(graph, values, knowing(replace(case), graph, values))  # a copy has shed no bounds
    except (CannotJudge, InvalidGraph):
        return

    def built(edit: Edit) -> GraphCase | None:
        try:
            variant = validated(*edit, before=whole.values)
            if whole.is_in_its_text and not variant.is_in_its_text:
                return None
            # Bounding a deep graph twice is slow, and only nodes are taken out of one.
            return variant.case if is_deep(variant.graph.nodes) or variant.is_defined or not whole.is_defined else None
        except (CannotJudge, InvalidGraph):
            return None

    kinds = [_fewer_nodes, _simpler_bodies, _fewer_options, _fewer_elements]
    kinds += [] if keeps_values else [_plainer_values]
    if case.model.functions:
        yield partial(built, (graph, whole.values))
    for edit in chain.from_iterable(edits(graph, whole.values) for edits in kinds):
        yield partial(built, edit)


def _rewrapped(origin: Wrapped, keeps_values: bool) -> Iterator[Callable[[], GraphCase | None]]:
    """Yield variants with fewer and plainer wrappers, and then each variant of the graph inside."""
    wrappers = origin.wrappers

    def built(inner: Callable[[], GraphCase | None], around: Sequence[Wrapper] = wrappers) -> GraphCase | None:
        if (plain := inner()) is None or not around:
            return plain
        try:
            return wrapped(validated(bounds_of(plain).graph, plain.inputs), around).case
        except (CannotJudge, InvalidGraph):
            return None

    fewer = [[], *([each] for each in wrappers)]
    for plainer in ({"skips": 0}, {"has_constants": False}, {"is_fed": False}):
        fewer.append([replace(each, **plainer) for each in wrappers])
    yield from (partial(built, lambda: origin.inner.case, each) for each in fewer)
    yield from (partial(built, each) for each in variants(origin.inner.case, keeps_values))


def _simpler_bodies(graph: Graph, values: Arrays) -> Iterator[Edit]:
    return ((each, values) for each in simpler_bodies(graph, values))


def without(graph: Graph, values: Arrays, gone: Collection[Node], as_constants: bool = False) -> Graph:
    """Remove these nodes. What they made is given from `values`, and what only they read becomes an output."""
    results = {name for node in gone for name in node.outputs if name}
    kept = tuple(node for node in graph.nodes if results.isdisjoint(node.outputs))
    read = {name for node in kept for name in node.inputs}
    wanted = {*graph.outputs, *(name for node in gone for name in node.inputs if name not in read)}
    outputs = {name: TensorType.of(values[name]) for node in kept for name in node.outputs if name and name in wanted}
    given = {name: values[name] for name in sorted(results)}
    if any(nesting_of(values[name]) for name in (*(read & results), *outputs.keys() - graph.outputs.keys())):
        return replace(graph, outputs={})  # the backend may not take containers as inputs and outputs
    if as_constants:
        return replace(graph, nodes=kept, outputs=outputs, constants={**graph.constants, **given})
    fed = {name: TensorType.of(array) for name, array in given.items()}
    return replace(graph, nodes=kept, outputs=outputs, inputs={**graph.inputs, **fed})


def case_without(graph: Graph, values: Arrays, gone: Collection[Node]) -> GraphCase | None:
    """Make a case of what is left of the graph without these nodes, if that is valid."""
    try:
        return validated(without(graph, values, gone), values).case
    except (CannotJudge, InvalidGraph):
        return None


def stretches_to(graph: Graph, values: Arrays, tensor: str) -> Iterator[GraphCase]:
    """Yield ever longer stretches of the nodes that lead to a tensor, fed from `values`."""
    needed = needed_for(graph.nodes, [tensor])[0]
    for count in (each for each in _STRETCHES if each < len(graph.nodes)):
        kept = needed[-count:]
        returned = {name: x for name, x in graph.outputs.items() if any(name in node.outputs for node in kept)}
        if case := case_without(replace(graph, nodes=tuple(needed), outputs=returned), values, needed[:-count]):
            yield case


def bypasses(graph: Graph, values: Arrays) -> Iterator[Graph]:
    """Yield the graph with one node taken out, and its users reading an operand of the same type and shape."""
    for node in reversed(graph.nodes):
        result = node.outputs[0]
        for operand in dict.fromkeys(filter(None, node.inputs)) if result else ():
            if result not in graph.outputs and TensorType.of(values[operand]) == TensorType.of(values[result]):
                yield replace(graph, nodes=tuple(n.renamed({result: operand}) for n in graph.nodes if n is not node))


def cut(array: Array, length: int, kept: slice, first_axis: int = 0) -> Array:
    """Return the array with only the `kept` part of each axis that has this length."""
    for axis in range(first_axis, array.ndim):
        if array.shape[axis] == length:
            array = _part(array, axis, kept)
    return array


def _fewer_nodes(graph: Graph, values: Arrays) -> Iterator[Edit]:
    outputs, nodes = graph.outputs, graph.nodes
    if is_deep(nodes):  # whose outputs keep its bounds tight, so they go last
        yield from _without_runs(graph, values, least=len(nodes) // 16)
    for name in outputs if len(outputs) > 1 else ():
        yield replace(graph, outputs={name: outputs[name]}), values
    for name in outputs if len(outputs) > 2 else ():
        yield replace(graph, outputs={other: each for other, each in outputs.items() if other != name}), values
    yield from _without_runs(graph, values, least=1)
    yield from ((bypassed, values) for bypassed in bypasses(graph, values))
    for node in nodes[:-1]:
        yield without(graph, values, [node], as_constants=True), values
        if node.outputs[0] and not nesting_of(values[node.outputs[0]]):
            yield replace(graph, outputs={node.outputs[0]: TensorType.of(values[node.outputs[0]])}), values


def _without_runs(graph: Graph, values: Arrays, least: int) -> Iterator[Edit]:
    """Yield the graph without each half of its nodes, then without each quarter, and so on."""
    run = len(graph.nodes) // 2
    while run >= least:
        for start in reversed(range(0, len(graph.nodes), run)):
            yield without(graph, values, graph.nodes[start : start + run]), values
        run //= 2


def _fewer_options(graph: Graph, values: Arrays) -> Iterator[Edit]:
    def with_node(old: Node, new: Node) -> Edit:
        return replace(graph, nodes=tuple(new if node is old else node for node in graph.nodes)), values

    for node in graph.nodes:
        # A node that only has to be there becomes the same one in every finding.
        for operand in dict.fromkeys(node.inputs) if len(graph.nodes) > 1 and node.op != STAND_IN else ():
            if operand and operand not in graph.constants:
                yield with_node(node, Node(STAND_IN, (operand,), node.outputs[:1], opset=node.opset))
        for key in (key for key in node.attributes if key not in node.bodies):
            yield with_node(node, replace(node, attributes={k: v for k, v in node.attributes.items() if k != key}))
        for name in dict.fromkeys(functions := node.get("activations", ())):
            yield with_node(node, replace(node, attributes={**node.attributes, "activations": [name] * len(functions)}))
        if len(node.inputs) > 1 and not node.captures:
            yield with_node(node, replace(node, inputs=node.inputs[:-1]))
    given = _given(graph, values)
    for type_ in _OTHER_FLOATS:
        retyped = {name: store(array, FLOAT32) for name, array in given.items() if array.dtype == type_.dtype}
        if retyped:
            yield _with_given(graph, values, retyped)


def _fewer_elements(graph: Graph, values: Arrays) -> Iterator[Edit]:
    """Yield edits that cut all axes of one length together, so that operands still fit, and then each axis alone."""
    data = {name: array for name, array in _given(graph, values).items() if not _is_parameter(graph, name)}
    shapes = {node.inputs[1] for node in graph.nodes if has_trait(node.op, Trait.TAKES_SHAPE)} & set(graph.constants)
    for length in sorted({size for array in data.values() for size in array.shape if size > 1}, reverse=True):
        for kept in _parts(length):
            shorter = {name: cut(array, length, kept) for name, array in data.items()}
            resized = {
                name: np.where(values[name] == length, len(range(length)[kept]), values[name]) for name in shapes
            }
            yield _with_given(graph, values, shorter | resized)
    for name, array in data.items():
        for axis, length in enumerate(array.shape):
            if length == 1:
                yield _with_given(graph, values, {name: array.squeeze(axis)})
            for kept in _parts(length)[:2] if length > 1 else ():
                yield _with_given(graph, values, {name: _part(array, axis, kept)})


def _plainer_values(graph: Graph, values: Arrays) -> Iterator[Edit]:
    for name, array in _given(graph, values).items():
        if _is_parameter(graph, name) or not 0 < array.size <= LARGE:
            continue
        plainer = [np.ones_like(array)]
        if type_of(array).is_float:
            with np.errstate(all="ignore"):
                wide = as_float64(array)
                numbers = np.nan_to_num(wide, nan=1, posinf=1, neginf=-1), np.rint(wide), np.rint(wide * 4) / 4
            plainer += [store(each, type_of(array)) for each in numbers]
        for part in _parts(array.size)[:2] if array.size > 1 else ():
            plainer.append(array.flatten())
            plainer[-1][part] = 1
        for each in plainer:
            if _intricacy(each) < _intricacy(array):
                yield _with_given(graph, values, {name: each.reshape(array.shape)})


def _parts(length: int) -> list[slice]:
    """List the parts of an axis to keep, the halves first.
    A long axis then loses ever smaller shares at either end, and never single elements."""
    losses = [length // 4, length // 8, length // 16] if length > _SHORT_AXIS else [1]
    ends = (part for lost in losses for part in (slice(length - lost), slice(lost, None)))
    return [slice(length // 2), slice(length // 2, None), *ends]


def _part(array: Array, axis: int, kept: slice) -> Array:
    return array[(*[slice(None)] * axis, kept)].copy()


def _given(graph: Graph, values: Arrays) -> dict[str, Array]:
    return {name: values[name] for name in (*graph.inputs, *graph.constants) if not nesting_of(values[name])}


def _is_parameter(graph: Graph, name: str) -> bool:
    """Tell whether the tensor is a shape, a list of axes or the like, which cannot be changed blindly."""
    return any(name in node.operands[1:] and has_trait(node.op, Trait.TAKES_SETTINGS) for node in graph.nodes)


def _with_given(graph: Graph, values: Arrays, changed: Arrays) -> Edit:
    given = {**values, **changed}
    return replace(graph, constants={name: given[name] for name in graph.constants}), given


@np.errstate(all="ignore")
def _intricacy(array: Array) -> int:
    """Score how hard the values are to read: each counts for not being 1, whole, a multiple of 1/4, and finite."""
    if array.dtype.kind in "OSUc" or array.size > LARGE:
        return 0
    x = as_float64(array)
    return sum(int(np.count_nonzero(hard)) for hard in (x != 1, x % 1 != 0, x % 0.25 != 0, ~np.isfinite(x)))
