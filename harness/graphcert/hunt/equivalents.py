"""One computation as other models. They invite other rewrites, and cost no new bounds."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphcert.generate.validation import ValidGraph, has_fixed_shapes
from graphcert.interface.cases import GraphCase
from graphcert.ops.graph import TensorType
from graphcert.oracle.case_bounds import bounds_of, knowing
from graphcert.tensors.draw import Draw
from graphcert.tensors.masks import every
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import type_of


def equivalents(draw: Draw, original: ValidGraph, count: int) -> Iterator[ValidGraph]:
    """Yield up to `count` models that compute the same as the original.

    In each, some floats are constant that were fed or the reverse, and some intermediates may be returned too.
    """
    graph, values = original.graph, original.values
    if not has_fixed_shapes(graph.inputs, values):
        return
    given = [*graph.inputs, *graph.constants]
    # With infinite weights, it depends on a legal regrouping what comes out.
    movable = [
        name for name in given if type_of(values[name]).is_float and every(np.isfinite(as_float64(values[name])))
    ]
    inner = [name for node in graph.nodes for name in node.outputs if name and name not in graph.outputs]
    edits = [*movable, *inner]
    for first in draw.shuffled(edits)[:count]:
        chosen = {first, *draw.subset(movable, 0.3), *draw.subset(inner, 0.1)}
        fed = {name: values[name] for name in given if (name in graph.inputs) != (name in chosen)}
        equivalent = replace(
            graph,
            inputs={name: TensorType.of(array) for name, array in fed.items()},
            constants={name: values[name] for name in given if name not in fed},
            outputs={**graph.outputs, **{name: TensorType.of(values[name]) for name in inner if name in chosen}},
        )
        case = knowing(GraphCase(equivalent.to_model(), fed), equivalent, values)
        bounds_of(case).share(bounds_of(original.case))
        yield ValidGraph(equivalent, values, case)
