"""Cases for the `graph` and `network` families."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import permutations, product

from graphcert import Unsupported
from graphcert.generate import architectures, chains, compositions, quantizing
from graphcert.generate.graph_generator import COMMON_OPERATORS
from graphcert.generate.idioms import HUNTED_IDIOMS
from graphcert.generate.validation import ValidGraph, validated
from graphcert.ops.graph import DEFAULT_OPSET
from graphcert.ops.registry import OPERATORS, has_trait
from graphcert.ops.traits import Trait
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT16, FLOAT32
from graphcert.testing import CannotJudge, GraphCase
from graphcert_conformance.cases import op_options, op_roundings

SIZES = {"small": (2, 5), "medium": (6, 14), "large": (15, 30)}
# Nothing can be rewritten through an operator that has no operand, or whose result is not known beforehand.
PAIRED = [
    name
    for name, operator in OPERATORS.items()
    if operator.types(DEFAULT_OPSET)
    and (operator.subject.position is not None or Trait.UNROLLS in operator.traits)
    and not operator.random
]

QUANTIZABLE = [name for name in PAIRED if quantizing.is_quantizable(OPERATORS[name])]
SITUATED = (*COMMON_OPERATORS, "ConvTranspose", "InstanceNormalization", "Resize", "GlobalAveragePool", "ScatterND")

_ATTEMPTS, _MISSES = 60, 32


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


def situation(draw: Draw, name: str) -> GraphCase:
    return first_found(draw, lambda x: compositions.idiom_in_situation(x, name, x.choice(list(HUNTED_IDIOMS))))


def situation_everywhere(draw: Draw, name: str) -> Iterator[GraphCase]:
    """Yield the situation beside each common operator and in each idiom, where it can come about."""
    graphs = [compositions.node_in_situation(_own(draw), name, OPERATORS[op]) for op in SITUATED]
    graphs += [compositions.idiom_in_situation(_own(draw), name, idiom) for idiom in HUNTED_IDIOMS]
    return (graph.case for graph in graphs if graph)


def one_miss(draw: Draw, name: str) -> GraphCase:
    def attempt(seeded: Draw) -> ValidGraph | None:
        makers = chains.each_miss(seeded, graph) if (graph := compositions.idiom(seeded, name, 0)) else []
        return seeded.choice(makers)() if makers else None

    return first_found(draw, attempt)


def every_miss(draw: Draw, name: str) -> Iterator[GraphCase]:
    """Yield variants of an idiom, and each single miss of the first few."""
    left = _MISSES
    for _ in range(_MISSES // 4):
        if graph := compositions.idiom(seeded := _own(draw), name, 0):
            makers = seeded.shuffled(chains.each_miss(seeded, graph))[: _MISSES // 2 if left > 0 else 0]
            yield from (each.case for each in (graph, *(make() for make in makers)) if each)
            left -= len(makers)


def unknown_rank(draw: Draw) -> GraphCase:
    return first_found(draw, lambda x: next(_with_unknown_ranks(x, x.choice(list(HUNTED_IDIOMS))), None))


def every_unknown_rank(draw: Draw) -> Iterator[GraphCase]:
    return (graph.case for name in [*HUNTED_IDIOMS] * 3 for graph in _with_unknown_ranks(_own(draw), name))


def _with_unknown_ranks(draw: Draw, idiom: str) -> Iterator[ValidGraph]:
    graph = compositions.idiom(draw, idiom, 0)
    return filter(None, chains.each_unknown_rank(draw, graph) if graph else ())


def chain(draw: Draw, op: str) -> GraphCase:
    return first_found(
        draw, lambda x: chains.chain(x, [op, *(x.choice(chains.MERGED) for _ in range(x.integer(2, 3)))])
    )


def every_chain(draw: Draw, first: str) -> Iterator[GraphCase]:
    """Yield the operator before each other, directly and through a view, and each time with a miss or two.

    Twice the same operator, or two views around one, is what compilers merge most. A Transpose is folded into its
    reader by rules for single orders, also across a Cast, so it comes in each order of three axes.
    """
    for second in chains.MERGED:
        seeded, is_likely = _own(draw), second == first
        view = seeded.choice(chains.VIEWS[:3] if second == "Transpose" else ["Reshape"])
        forms = [(first, second), (first, view, second)] * (4 if is_likely else 1)
        for ops in (*forms, *[(first, second, first)] * (first in chains.VIEWS)):
            if graph := chains.chain(seeded, ops):
                misses = seeded.shuffled(chains.each_miss(seeded, graph))[: 5 if is_likely else 2]
                yield from (each.case for each in (graph, *(make() for make in misses)) if each)
        orders = product(list(permutations(range(3)))[1:], (FLOAT32, FLOAT16)) if first == "Transpose" else ()
        yield from (x.case for order, type_ in orders if (x := chains.after_transpose(seeded, order, second, type_)))


def between_pairs(draw: Draw, op: str) -> GraphCase:
    return first_found(draw, lambda seeded: quantizing.node_between_pairs(seeded, OPERATORS[op]))


def quantized_options(draw: Draw, op: str) -> Iterator[GraphCase]:
    """Yield a common operator with scales on each axis of each operand and result, and with each pair of options."""
    if op not in SITUATED:
        return
    operator, has_two = OPERATORS[op], has_trait(op, Trait.BROADCASTS | Trait.SUMS_PRODUCTS) or op == "Concat"
    axes = product((0, -1, 1)[: 2 + has_two], range(4))
    graphs = [quantizing.node_between_pairs(_own(draw), operator, each) for each in axes]
    for axis in (0, 1) * 3 * (op in quantizing.PRODUCTS):
        seeded = _own(draw)
        # Products have the most fused kernels, and each takes only some sets of options.
        graphs += [quantizing.node_between_pairs(seeded, operator) for _ in range(8)]
        graphs.append(
            quantizing.between_pairs(seeded, partial(quantizing.with_square_weights, seeded, operator), (1, axis))
        )
    graphs += [quantizing.twins_between_pairs(_own(draw), operator) for _ in range(3)]
    yield from op_roundings.layer_with_many_roundings(draw, op)
    if has_trait(op, Trait.SUMS_PRODUCTS) or "Pool" in op or op == "Pad":
        nodes = op_options.in_pairs(draw, operator, FLOAT32)
        graphs += [quantizing.between_pairs(_own(draw), partial(validated, *each)) for each in nodes]
    yield from (graph.case for graph in graphs if graph)


def network(draw: Draw, architecture: str, form: str) -> GraphCase:
    return first_found(
        draw, lambda seeded: architectures.network(seeded, architecture, form, seeded.choice((0, 0, 1, 2)))
    )


def _own(draw: Draw) -> Draw:
    """Return a draw with a seed of its own, so that its choices do not shift those that come after."""
    return Draw.seeded(draw.integer(0, 2**32 - 1), draw.opset)


def first_found(draw: Draw, attempt: Callable[[Draw], ValidGraph | None]) -> GraphCase:
    """Return the case of the first attempt that gives a valid graph."""
    seeded = _own(draw)
    for _ in range(_ATTEMPTS):
        if graph := attempt(seeded):
            return graph.case
    if draw.opset < DEFAULT_OPSET:
        raise Unsupported(f"such graphs need an opset above {draw.opset}")
    raise CannotJudge("no valid graph of this kind was found")
