"""Cast."""

from typing import TYPE_CHECKING

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops.drawing import Site
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.tensors.conversion import convert
from graphcert.tensors.rounding import as_float64, integers_to_float64
from graphcert.tensors.types import BOOL, FLOAT64, ElementType, type_coded

if TYPE_CHECKING:
    from graphcert.ops.builder import Tensor


def _values(node: Node, x: Array) -> Array:
    target = type_coded(node.get("to"))
    if target is BOOL:
        return np.asarray(x != 0)
    if target.is_float and x.dtype.kind != "f":
        return integers_to_float64(x, "nearest-even" if target is FLOAT64 else "odd")
    return x


def _draw(site: Site) -> "list[Tensor] | None":
    values = as_float64(site.x.example)

    def is_defined(target: ElementType) -> bool:
        if not (site.x.type.is_float and target.is_integer):
            return True
        return bool(((values >= target.lowest) & (values <= target.highest)).all())

    targets = [target for target in site.types(None) if is_defined(target)]
    return site.node(site.x, to=site.draw.choice(targets).code) if targets else None


OPERATORS = [
    Operator(
        "Cast",
        _values,
        bound=lambda node, numerics, x: convert(x, type_coded(node.get("to")), numerics),
        gradient=lambda node, dy, y, x: [dy.cast(x.type)],
        draw=_draw,
        rounds=True,
        result_types=lambda node, types: [type_coded(node.get("to"))],
    )
]
