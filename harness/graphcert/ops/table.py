"""Every operator that we cover, by name."""

from graphcert.interface.errors import CannotJudge
from graphcert.ops.families import (
    casts,
    convolution,
    elementwise,
    logic,
    movement,
    normalization,
    products,
    quantization,
    random,
    reductions,
)
from graphcert.ops.operator import Operator

_FAMILIES = (
    *(casts, convolution, elementwise, logic, movement),
    *(normalization, products, quantization, random, reductions),
)
OPERATORS: dict[str, Operator] = {operator.name: operator for family in _FAMILIES for operator in family.OPERATORS}


def operator_named(name: str) -> Operator:
    if name not in OPERATORS:
        raise CannotJudge(f"there is no rule for operator {name}")
    return OPERATORS[name]
