"""Comparisons, logic and selection."""

from collections.abc import Callable

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops import alignment, exactness
from graphcert.ops.builder import Tensor
from graphcert.ops.families.elementwise import binary, elementwise
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors.arithmetic import equal, less
from graphcert.tensors.interval import Interval, any_undefined, select
from graphcert.tensors.types import BOOL


def _draw_comparison(site: Site) -> list[Tensor]:
    """Draw a comparison, now and then against some of the subject's own values, as ties are rare otherwise."""
    x = site.x
    if not x.example.size or not site.draw.boolean(0.3):
        return binary()(site)
    own = site.certain_values()
    return site.node(x, site.given(np.where(site.rng().random(x.shape) < 0.5, own, own.flat[0])))


def _draw_selection(site: Site) -> list[Tensor]:
    other = site.like(site.compatible(site.x.shape))
    condition = site.operand(BOOL, site.compatible(np.broadcast_shapes(site.x.shape, other.shape)))
    return site.node(condition, *site.draw.shuffled([site.x, other]))


def _exact(name: str, values: Callable[..., Array], bound: Callable[..., Interval]) -> Operator:
    return elementwise(name, values, bound, rounds=False, draw=_draw_comparison, traits=Trait.BROADCASTS).having(
        exact=exactness.determined
    )


def _connective(name: str, function: Callable[[Array, Array], Array]) -> Operator:
    def bound(a: Interval, b: Interval) -> Interval:
        corners = [function(p, q) for p in (a.lo, a.hi) for q in (b.lo, b.hi)]
        return Interval.between(BOOL, np.all(corners, axis=0), np.any(corners, axis=0), False, any_undefined(a, b))

    return _exact(name, function, bound)


OPERATORS = [
    _exact("Equal", np.equal, equal),
    _exact("Less", np.less, less),
    _exact("LessOrEqual", np.less_equal, lambda a, b: less(a, b, or_equal=True)),
    _exact("Greater", np.greater, lambda a, b: less(b, a)),
    _exact("GreaterOrEqual", np.greater_equal, lambda a, b: less(b, a, or_equal=True)),
    elementwise(
        "Not",
        np.logical_not,
        lambda a: Interval.between(BOOL, ~a.hi, ~a.lo, False, a.undefined),
        rounds=False,
        traits=Trait.TAKES_EMPTY,
    ).having(exact=exactness.determined, aligned=alignment.first_operand),
    _connective("And", np.logical_and),
    _connective("Or", np.logical_or),
    _connective("Xor", np.logical_xor),
    Operator(
        "Where",
        lambda node, condition, a, b: np.where(condition, a, b),
        bound=lambda node, numerics, *inputs: select(*inputs),
        gradient=lambda node, dy, y, condition, a, b: (None, dy.where(condition), dy.like(0).where(condition, dy)),
        draw=_draw_selection,
        subject=Subject(position=1),
        exact=exactness.copied,
        traits=Trait.BROADCASTS,
    ),
]
