"""Judging a Dropout in training, which either drops an element or scales it.

An interval from one result to the other also holds the unchanged element, which is what comes back when a compiler
removes the node.
"""

from dataclasses import replace

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.numerics import Numerics
from graphcert.ops.builder import Builder
from graphcert.ops.graph import Graph, Node
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.oracle.bounds import Bounder, points
from graphcert.oracle.evidence import Evidence
from graphcert.tensors.interval import Interval
from graphcert.tensors.rounding import as_float64


def training_dropouts(graph: Graph, given: Arrays) -> list[Node]:
    """Find the Dropout nodes whose training mode is a constant or an input, and is true."""
    known = {**graph.constants, **given}
    return [n for n in graph.nodes if n.op == "Dropout" and len(n.inputs) > 2 and known.get(n.inputs[2], False)]


def judge_dropouts(graph: Graph, inputs: Arrays, outputs: Arrays, numerics: Numerics) -> dict[str, int]:
    """Judge the outputs whose elements each depend on one draw. Returns how many elements of each this decides."""
    dropouts = training_dropouts(graph, inputs)
    sources = _sources(graph, dropouts) if dropouts else {}
    if sources.keys().isdisjoint(graph.outputs):
        return {}
    kept, dropped = (_bounds(graph, inputs, numerics, dropouts, uniform) for uniform in (1.0, 0.0))
    decided = {}
    for name in (name for name in graph.outputs if name in sources):
        actual, options = outputs[name], (kept[sources[name]], dropped[sources[name]])
        if sources[name] == name:
            acceptable = options[0].contains(actual) | options[1].contains(actual)
            decided[name] = min(Evidence.of(each).decided for each in options)
        elif all(each.is_ordinary and each.lo.size for each in options):
            acceptable = _is_among(actual, options[0]) | _is_among(actual, options[1])
            decided[name] = actual.size * all(Evidence.of(each).decided == each.lo.size for each in options)
        else:
            continue
        if not acceptable.all():
            index = np.argwhere(~acceptable)[0].tolist()
            summary = f"{name}{index or ''} is {actual[tuple(index)]}, which Dropout can neither drop nor scale to"
            raise Failure(Cause.WRONG_VALUE, summary, tensor=name)
    return decided


def _sources(graph: Graph, dropouts: list[Node]) -> dict[str, str]:
    """Map each tensor that can be judged to itself, or to the tensor from which its elements are picked."""
    sources: dict[str, str] = {}
    drawn: set[str] = set()
    for node in graph.nodes:
        operands, result = [name for name in node.inputs if name in drawn], node.outputs[0]
        is_dropout = any(node is each for each in dropouts)
        if is_dropout and not operands:
            sources[result] = result
        elif len(operands) == 1 and operands[0] in sources:
            is_one_to_one = has_trait(node.op, Trait.MOVES | Trait.ELEMENTWISE) or node.op == "Cast"
            if is_one_to_one and sources[operands[0]] == operands[0]:
                sources[result] = result
            elif has_trait(node.op, Trait.MOVES | Trait.PICKS) and operands[0] == node.inputs[0]:
                sources[result] = sources[operands[0]]
        if is_dropout or operands:
            drawn.update(node.outputs)
    return sources


def _bounds(
    graph: Graph, inputs: Arrays, numerics: Numerics, dropouts: list[Node], uniform: float
) -> dict[str, Interval]:
    """Compute the graph's bounds with every draw of these Dropout nodes at one end of its range."""
    builder, draws = Builder.around(graph, inputs), {}
    for node in graph.nodes:
        first = len(builder.nodes)
        if not any(node is each for each in dropouts):
            builder.add(node)
            continue
        builder.add_plainly(node)
        for part in builder.nodes[first:]:
            if part.op == "RandomUniform":
                draws[part.outputs[0]] = np.full(part.get("shape"), uniform, np.float32)
    plain = replace(graph, nodes=tuple(builder.nodes), constants=builder.constants)
    return Bounder(replace(numerics, cast_rounding="either"), draws=draws).graph(plain, points(inputs))


def _is_among(actual: Array, bounds: Interval) -> Array:
    order = np.argsort(bounds.lo, axis=None)
    starts, reach = bounds.lo.ravel()[order], np.maximum.accumulate(bounds.hi.ravel()[order])
    values = as_float64(actual) if bounds.type.is_float else actual
    last = np.searchsorted(starts, values, side="right") - 1
    return np.asarray((last >= 0) & (values <= reach[last]))
