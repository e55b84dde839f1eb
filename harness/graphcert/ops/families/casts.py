"""Cast and CastLike."""

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.ops import alignment
from graphcert.ops.builder import Tensor
from graphcert.ops.exactness import Values
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.traits import Trait
from graphcert.tensors.conversion import as_scale, convert, narrowed
from graphcert.tensors.exact import Exact, Terms
from graphcert.tensors.interval import Interval
from graphcert.tensors.rounding import as_float64, integers_to_float64, round_narrow, round_to_scale
from graphcert.tensors.types import BOOL, FLOAT8_E8M0, FLOAT64, FLOATS, INTEGERS, ElementType, type_coded, type_of

_ROUND_MODES = {"round_mode": ("up", "down", "nearest")}


def _converted(node: Node, x: Array, target: ElementType) -> Array:
    source = type_of(x)
    x = as_float64(x) if source.is_float and source.bits <= 8 else x.astype(np.int8) if source.bits in (2, 4) else x
    if target is FLOAT8_E8M0:
        return round_to_scale(as_float64(x), node.get("round_mode", "up"), node.get("saturate", 1))
    if target is BOOL:
        return np.asarray(x != 0)
    if target.is_float and not source.is_float:
        x = integers_to_float64(x, "nearest-even" if target is FLOAT64 else "odd")
    if target.is_float and target.bits <= 8:
        return round_narrow(as_float64(x), target, node.get("saturate", 1))
    return x.astype(np.int64) if target.bits in (2, 4) else x


def _bound(node: Node, numerics: Numerics, x: Interval, target: ElementType) -> Interval:
    if target is FLOAT8_E8M0:
        return as_scale(x, node.get("round_mode", "up"), node.get("saturate", 1))
    if not (target.is_float and target.bits <= 8):
        return convert(x, target, numerics)
    return narrowed(x, target, numerics, node.get("saturate", 1), loses_infinity=node.opset < 24)


def _exact(values: Values, node: Node, numerics: Numerics, x: Exact) -> Terms | bool:
    target = type_coded(node.get("to"))
    if target is x.type:
        return x.expression or True
    is_in_range = target.lowest < 0 or bool(x.numbers.min(initial=0) >= 0)
    return target in (*INTEGERS, *FLOATS) and is_in_range and x.terms.fit(target)


def _draw(site: Site) -> list[Tensor] | None:
    values = as_float64(site.x.example)

    def is_defined(target: ElementType) -> bool:
        if not (site.x.type.is_float and target.is_integer):
            return True
        return bool(((values >= target.lowest) & (values < target.highest + 1)).all())

    targets = [target for target in site.types(None) if is_defined(target)]
    if not targets:
        return None
    target = site.draw.choice(targets)
    saturate = site.option("saturate", 0, 1) if target.is_float and target.bits == 8 else None
    if site.has("target_type"):
        return site.node(site.x, site.operand(target, site.draw.choice(((), (2,), (0,)))), saturate=saturate)
    return site.node(site.x, to=target.code, saturate=saturate)


OPERATORS = [
    Operator(
        "Cast",
        lambda node, x: _converted(node, x, type_coded(node.get("to"))),
        bound=lambda node, numerics, x: _bound(node, numerics, x, type_coded(node.get("to"))),
        gradient=lambda node, dy, y, x: [dy.cast(x.type)],
        draw=_draw,
        rounds=True,
        result_types=lambda node, types: [type_coded(node.get("to"))],
        traits=Trait.CONVERTS | Trait.TAKES_EMPTY,
        choices=_ROUND_MODES,
        exact=_exact,
        aligned=alignment.first_operand,
    ),
    Operator(
        "CastLike",
        lambda node, x, like: _converted(node, x, type_of(like)),
        bound=lambda node, numerics, x, like: _bound(node, numerics, x, like.type),
        gradient=lambda node, dy, y, x, like: [dy.cast(x.type), None],
        draw=_draw,
        rounds=True,
        result_types=lambda node, types: [types[1]],
        traits=Trait.CONVERTS | Trait.CHECKS_SHAPES,
        choices=_ROUND_MODES,
        rewritten_like="Cast",
        aligned=alignment.first_operand,
    ),
]
