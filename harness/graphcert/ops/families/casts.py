"""Cast."""

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.tensors.conversion import convert
from graphcert.tensors.rounding import integers_to_float64
from graphcert.tensors.types import BOOL, FLOAT64, type_coded


def _values(node: Node, x: Array) -> Array:
    target = type_coded(node.get("to"))
    if target is BOOL:
        return np.asarray(x != 0)
    if target.is_float and x.dtype.kind != "f":
        return integers_to_float64(x, "nearest-even" if target is FLOAT64 else "odd")
    return x


OPERATORS = [
    Operator(
        "Cast",
        _values,
        bound=lambda node, numerics, x: convert(x, type_coded(node.get("to")), numerics),
        gradient=lambda node, dy, y, x: [dy.cast(x.type)],
        rounds=True,
        result_types=lambda node, types: [type_coded(node.get("to"))],
    )
]
