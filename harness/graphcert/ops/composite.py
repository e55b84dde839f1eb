"""Operators that ONNX defines by a formula in plainer ones."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator, several
from graphcert.tensors.types import FLOAT32, wider


def composite(name: str, expand: Callable[..., Tensor | tuple[Tensor, ...]], **others: Any) -> Operator:
    """A record whose values and bound both come from its expansion."""

    def values(node: Node, *arrays: Array | None) -> tuple[Array, ...]:
        builder = Builder(node.opset)
        inputs = [None if array is None else builder.input(builder.fresh_name(), array) for array in arrays]
        return tuple(result.example for result in several(expand(node, *inputs)))

    return Operator(name, values, expand=expand, rounds=True, **others)


def number(beside: Tensor, value: float) -> Tensor:
    """A float32 attribute, which an implementation may or may not round to the tensor's type."""
    return beside.builder.constant(np.array(value, wider(beside.type, FLOAT32).dtype)).cast(beside.type)


def real(node: Node, attribute: str, default: float) -> float:
    """A float attribute. Its default is a float32 too."""
    return float(np.float32(node.get(attribute, default)))
