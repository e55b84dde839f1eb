"""Cases for the `graph` family. Each has a seed of its own, so that its failed attempts do not shift the next."""

from collections.abc import Callable
from functools import partial

from graphcert import Unsupported
from graphcert.generate import architectures, compositions
from graphcert.generate.graph_generator import COMMON_OPERATORS
from graphcert.generate.validation import ValidGraph
from graphcert.ops.graph import DEFAULT_OPSET
from graphcert.ops.registry import OPERATORS
from graphcert.ops.traits import Trait
from graphcert.tensors.draw import Draw
from graphcert.testing import CannotJudge, GraphCase

SIZES = {"small": (2, 5), "medium": (6, 14), "large": (15, 30)}
# Nothing can be rewritten through an operator that has no operand, or whose result is not known beforehand.
PAIRED = [
    name
    for name, operator in OPERATORS.items()
    if operator.types(DEFAULT_OPSET)
    and (operator.subject.position is not None or Trait.UNROLLS in operator.traits)
    and not operator.random
]

_ATTEMPTS = 60


def idiom(draw: Draw, name: str) -> GraphCase:
    return first_found(draw, partial(compositions.idiom, name=name, misses=0))


def near_miss(draw: Draw, name: str) -> GraphCase:
    return first_found(draw, lambda seeded: compositions.idiom(seeded, name, seeded.choice((1, 1, 1, 2))))


def pair(draw: Draw, name: str) -> GraphCase:
    """Draw the operator before or after another, which is a common one half of the time."""

    def attempt(seeded: Draw) -> ValidGraph | None:
        partner = seeded.choice(seeded.choice((PAIRED, [each for each in PAIRED if each in COMMON_OPERATORS])))
        return compositions.pair(seeded, *seeded.shuffled((OPERATORS[name], OPERATORS[partner])))

    return first_found(draw, attempt)


def free_form(draw: Draw, size: str) -> GraphCase:
    return first_found(draw, lambda seeded: compositions.free_graph(seeded, *SIZES[size]))


def network(draw: Draw, architecture: str, form: str) -> GraphCase:
    return first_found(
        draw, lambda seeded: architectures.network(seeded, architecture, form, seeded.choice((0, 0, 1, 2)))
    )


def first_found(draw: Draw, attempt: Callable[[Draw], ValidGraph | None]) -> GraphCase:
    seeded = Draw.seeded(draw.integer(0, 2**32 - 1), draw.opset)
    for _ in range(_ATTEMPTS):
        if graph := attempt(seeded):
            return graph.case
    if draw.opset < DEFAULT_OPSET:
        raise Unsupported(f"such graphs need an opset above {draw.opset}")
    raise CannotJudge("no valid graph of this kind was found")
