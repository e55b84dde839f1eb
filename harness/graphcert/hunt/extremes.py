"""Cases about values and not structure: what kernels and conversions do at the edges of a type."""

import math

import numpy as np

from graphcert.generate import compositions
from graphcert.generate.validation import ValidGraph, validated
from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.ops.builder import Builder
from graphcert.ops.graph import DEFAULT_OPSET, Graph
from graphcert.ops.operator import Operator
from graphcert.tensors import types as t
from graphcert.tensors.draw import Draw
from graphcert.tensors.values import awkward

CONVERTED_TYPES = (t.FLOAT32, t.FLOAT16, t.BFLOAT16, t.INT32, t.INT8, t.UINT8, t.BOOL)

_SPECIAL = (-math.inf, math.inf, math.nan, 0.0)


@np.errstate(all="ignore")
def masked_node(draw: Draw, operator: Operator) -> ValidGraph | None:
    """Draw a float32 node whose operand has whole slices of one special value, as masks and overflows leave them.

    Scattered ones seldom fill a window or a reduced axis, so they miss a wrong starting value.
    """
    allowed = [value for value in _SPECIAL if operator.subject.domain.holds(np.array(value))]
    for _ in range(6 if allowed else 0):
        plain = compositions.single_node(draw, operator, t.FLOAT32)
        if plain is None:
            return None
        graph, case = plain.graph, plain.case
        subject = next(iter(graph.nodes[-1].inputs[operator.subject.position or 0 :]), "")
        if subject in case.inputs and case.inputs[subject].size:
            try:
                masked = validated(graph, {**case.inputs, subject: _masked(draw, case.inputs[subject], allowed)})
                if masked.is_defined:
                    return masked
            except (CannotJudge, InvalidGraph):
                continue
    return None


def _masked(draw: Draw, array: Array, values: list[float]) -> Array:
    masked = array.copy()
    if array.ndim == 0 or draw.boolean(0.3):
        masked[...] = draw.choice(values)
        return masked
    slices, rng = np.moveaxis(masked, draw.integer(0, array.ndim - 1), 0), draw.rng()
    for index, value in zip(rng.permutation(len(slices)), rng.permutation(values), strict=False):
        slices[index] = value
    return masked


@np.errstate(all="ignore")
def conversion(draw: Draw, source: t.ElementType, target: t.ElementType) -> ValidGraph | None:
    """Draw a Cast of awkward values: alone, there and back, or with arithmetic in the other type."""
    returns = draw.boolean(0.75)
    between = draw.choice(("", "", "Neg", "Add", "Mul")) if returns and target.is_float else ""

    def built(values: Array) -> tuple[Graph, dict[str, Array]]:
        builder = Builder(min(draw.opset, DEFAULT_OPSET))
        y = builder.input("x", values).cast(target)
        if between:
            y = y.op(between) if between == "Neg" else y.op(between, 3)
        return builder.graph([y.cast(source) if returns else y]), {"x": values}

    pool = awkward(draw.rng(), source, [target], count=8)
    try:
        undefined = np.any([each.undefined for each in validated(*built(pool)).bounds.values() if each.shape], axis=0)
        return validated(*built(pool[~undefined]))
    except (CannotJudge, InvalidGraph):
        return None
