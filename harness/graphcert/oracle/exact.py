"""Evaluating a graph, and finding which of its tensors have only one right value."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from graphcert.interface.arrays import Array, Arrays, shape_and_type
from graphcert.interface.numerics import Numerics
from graphcert.ops.builder import Builder
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Node, walk
from graphcert.ops.registry import operator_for
from graphcert.ops.validity import diagnosed
from graphcert.tensors.exact import Exact, Terms
from graphcert.tensors.types import INT32, as_computed, type_of


@dataclass
class Evaluation:
    """What is kept of a graph's tensors after an evaluation.

    That is the shape and type of each, the exact `outputs`, and the exact `operands` from which other bounds can start.
    """

    shapes_and_types: dict[str, Array] = field(default_factory=dict)
    outputs: dict[str, Array] = field(default_factory=dict)
    operands: dict[str, Array] = field(default_factory=dict)


@np.errstate(all="ignore")
def evaluate(graph: Graph, inputs: Arrays, numerics: Numerics) -> Evaluation:
    values = {**graph.constants, **inputs}
    kept = Evaluation({name: shape_and_type(array) for name, array in values.items()}, {}, dict(values))
    exact: dict[str, Exact | None] = {}
    for _, node, spent in walk(graph):
        exact |= {name: Exact.given(values[name], numerics) for name in node.inputs if name and name not in exact}
        for name, (array, known) in _results(node, values, exact, numerics).items():
            values[name], exact[name], kept.shapes_and_types[name] = array, known, shape_and_type(array)
            if known is None:
                kept.operands |= {each: values[each] for each in node.inputs if _is_settled(exact.get(each))}
            elif name in graph.outputs:
                kept.outputs[name] = array
        for name in spent:
            values.pop(name, None)
            exact.pop(name, None)
    return kept


def _is_settled(x: Exact | None) -> bool:
    return x is not None and x.expression is None


def _results(
    node: Node, values: Arrays, exact: Mapping[str, Exact | None], numerics: Numerics
) -> dict[str, tuple[Array, Exact | None]]:
    operator, arrays = operator_for(node), [values[name] if name else None for name in node.inputs]
    has_one_reading = not (operator.readings or operator.poor_readings)
    may_be_exact = has_one_reading and all(exact[name] for name in node.inputs if name)
    if not (may_be_exact and operator.bound is None):
        results = dict(zip(node.outputs, Evaluator().node(node, arrays), strict=False))
        known = _known(node, results, exact, numerics)
        return {name: (results[name], known[name]) for name in node.outputs if name}
    builder, known = Builder(node.opset, reserved=node.outputs, prefix=f"{node.outputs[0]}/"), {}
    for name in filter(None, node.inputs):
        known[builder.input(name, values[name]).name] = exact[name]
    try:
        builder.add_plainly(node)
    except Exception as error:
        raise diagnosed(error, node, arrays)  # noqa: B904  (often it is the same error)
    known |= {name: Exact.given(array, numerics) for name, array in builder.constants.items()}
    for part in builder.nodes:
        known |= _known(part, {name: builder[name].example for name in part.outputs if name}, known, numerics)
    return {name: (builder[name].example, known[name]) for name in node.outputs if name}


def _known(
    node: Node, results: Arrays, exact: Mapping[str, Exact | None], numerics: Numerics
) -> dict[str, Exact | None]:
    operator = operator_for(node)
    if operator.exact is None or node.op in numerics.functions or not all(exact[name] for name in node.inputs if name):
        return dict.fromkeys(results)
    answer = operator.exact(operator.values, node, numerics, *(exact.get(name) for name in node.inputs))
    if not isinstance(answer, Terms):
        wrap = partial(Exact.given, numerics=numerics) if numerics.changes_values else Exact
        return {name: wrap(array) if answer else None for name, array in results.items()}
    type_ = as_computed(type_of(results[node.outputs[0]]), numerics)
    expression = answer if type_.is_float else None  # integers are exact in any grouping
    type_ = INT32 if type_.is_integer and numerics.integer_bits < type_.bits else type_
    return {name: Exact(array, expression) if answer.fit(type_) else None for name, array in results.items()}
