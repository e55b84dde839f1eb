"""Every operator that we cover, by name."""

from graphcert.interface.errors import CannotJudge
from graphcert.ops.families import (
    activations,
    attention,
    bitwise,
    casts,
    convolution,
    einsum,
    elementwise,
    indexing,
    layout,
    logic,
    losses,
    movement,
    normalization,
    ordering,
    pooling,
    products,
    quantization,
    quantized,
    random,
    reductions,
    resize,
    scans,
    scattering,
    shapes,
    softmax,
    standardization,
    steps,
    transcendental,
    transposed,
)
from graphcert.ops.operator import Operator

FAMILIES = (
    *(activations, attention, bitwise, casts, convolution, einsum, elementwise),
    *(indexing, layout, logic, losses, movement, normalization, ordering),
    *(pooling, products, quantization, quantized, random, reductions, resize),
    *(scans, scattering, shapes, softmax, standardization, steps, transcendental, transposed),
)
OPERATORS: dict[str, Operator] = {operator.name: operator for family in FAMILIES for operator in family.OPERATORS}


def operator_named(name: str) -> Operator:
    if name not in OPERATORS:
        raise CannotJudge(f"there is no rule for operator {name}")
    return OPERATORS[name]
