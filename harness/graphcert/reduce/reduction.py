"""Making a failing case small: take the first simpler variant that still fails, and go on from there."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice

from graphcert.interface.cases import Case, GraphCase
from graphcert.interface.codec import digest
from graphcert.reduce import smaller_graphs, smaller_programs


def size_of(case: Case) -> tuple[int, ...]:
    """Return a key that orders the cases of one kind, the simplest first."""
    return smaller_graphs.size_of(case) if isinstance(case, GraphCase) else smaller_programs.size_of(case)


def reduce_case(
    case: Case, still_fails: Callable[[Case], bool], may_go_on: Callable[[], bool], keeps_values: bool = False
) -> Case:
    """Return the simplest variant found to fail. With `keeps_values`, graphs lose only nodes, options and elements."""
    seen, position = {digest(case)}, 0
    while may_go_on():
        size = size_of(case)
        # Variants before the last success have mostly been tried in a larger form, so they come last.
        for index, variant in _rotated(case, position, keeps_values):
            if not may_go_on():
                return case
            key = digest(variant)
            if key not in seen and size_of(variant) <= size:
                seen.add(key)
                if still_fails(variant):
                    # Once a node is gone, others may follow, and that matters more than any later edit.
                    case, position = variant, 0 if lost_nodes(case, variant) else index
                    break
        else:
            break
    return case


def beginnings(case: Case) -> Sequence[Callable[[], Case]]:
    """List ever longer beginnings of a case's runs or steps. Each is made when it is called."""
    if isinstance(case, GraphCase):
        return [partial(GraphCase, case.model, case.inputs, case.later[:count]) for count in range(len(case.later))]
    return smaller_programs.beginnings(case)


def lost_nodes(case: Case, variant: Case) -> bool:
    """Tell whether a variant of a graph has fewer bodies, or as many and fewer nodes."""
    return isinstance(case, GraphCase) and size_of(variant)[:2] < size_of(case)[:2]


def _rotated(case: Case, position: int, keeps_values: bool) -> Iterator[tuple[int, Case]]:
    for start, stop in ((position, None), (0, position)):
        if isinstance(case, GraphCase):
            built = (
                (index, build())
                for index, build in islice(enumerate(smaller_graphs.variants(case, keeps_values)), start, stop)
            )
            yield from ((index, variant) for index, variant in built if variant is not None)
        else:
            yield from islice(enumerate(smaller_programs.variants(case)), start, stop)
