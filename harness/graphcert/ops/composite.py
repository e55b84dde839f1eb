"""Operators that ONNX defines by a formula in plainer ones."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator, several
from graphcert.tensors.types import FLOAT32, wider

Reading = tuple[Callable[..., Any], Callable[[Node], object]]  # another formula, and the nodes on which it differs


def composite(
    name: str, expand: Callable[..., Tensor | tuple[Tensor, ...]], rounds: bool = True, **others: Any
) -> Operator:
    """Make a record whose values and bound both come from its expansion."""

    def values(node: Node, *arrays: Array | None) -> tuple[Array, ...]:
        builder = Builder(node.opset)
        inputs = [None if array is None else builder.input(builder.fresh_name(), array) for array in arrays]
        return tuple(result.example for result in several(expand(node, *inputs)))

    return Operator(name, values, expand=expand, rounds=rounds, **others)


def in_float32(name: str, expand: Callable[..., Any], others: Sequence[Reading] = (), **fields: Any) -> Operator:
    """Make the record of a long formula that implementations may, but need not, compute in float32 for 16-bit floats.

    Rounding each of its steps to 16 bits would give bounds too loose to decide anything, so that is only a reading.
    """

    def widened(formula: Callable[..., Any], node: Node, x: Tensor, *rest: Tensor | None) -> tuple[Tensor, ...]:
        wide = (y.cast(wider(y.type, FLOAT32)) if y and y.type.is_float else y for y in (x, *rest))
        return tuple(result.cast(x.type) for result in several(formula(node, *wide)))

    readings = [composite(name, expand)]
    for formula, differs in others:
        readings += [composite(name, each, differs=differs) for each in (partial(widened, formula), formula)]
    return composite(name, partial(widened, expand), readings=readings, **fields)


def number(beside: Tensor, value: float) -> Tensor:
    """Add a float32 attribute as a constant, which an implementation may or may not round to the type of `beside`."""
    return beside.builder.constant(np.array(value, wider(beside.type, FLOAT32).dtype)).cast(beside.type)


def real(node: Node, attribute: str, default: float) -> float:
    """Read a float attribute. Its default is rounded to float32 too."""
    return float(np.float32(node.get(attribute, default)))
