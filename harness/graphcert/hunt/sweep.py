"""The endless, numbered sequence of cases that `hunt` works through."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, permutations, product
from typing import Any

from graphcert.driver.repertoire import Repertoire
from graphcert.generate import architectures, compositions, corners, mutants, quantizing, structured
from graphcert.generate.graph_generator import COMMON_OPERATORS, TIGHT_SHARE
from graphcert.generate.idioms import HUNTED_IDIOMS, IDIOMS
from graphcert.generate.situations import SITUATIONS
from graphcert.generate.validation import ValidGraph
from graphcert.hunt import extremes
from graphcert.interface.containers import OPTIONAL, SEQUENCE
from graphcert.interface.description import Description
from graphcert.ops import schema
from graphcert.ops.graph import DEFAULT_OPSET
from graphcert.ops.operator import Operator
from graphcert.ops.registry import FOREIGN, OPERATORS, has_trait
from graphcert.ops.traits import LAYER
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32, ElementType

# The kinds of case in one round. Most bugs are in rewrites, and a large graph costs as much as ten small ones.
_ROUND = (*["idiom", "node"] * 7, "idiom", "idiom", "common pair", "common pair", "pair", "graph")
_ROUND += ("masked", "conversion", "masked", "conversion", "masked")
_ROUND += ("layer", "wrapped", "layer", "corner", "layer", "old opset", "layer", "domain")
_ROUND += ("situation", "quantized", "situation", "situation", "network")
_STEERED_ROUND = (*_ROUND, *["stacked", "chained"] * 4, "chained")
_ROUNDS_APART = {"network": 7}  # one costs as much as a whole round of the others, and finds little that they miss
_EQUIVALENTS = 7


@dataclass(frozen=True)
class CaseGenerator:
    """One idiom, pair of operators, or operator and type. Each graph is tried again as so many `equivalents`.

    A pair may have no valid graph at all, as when Sqrt is to follow Not. So it counts only towards the `groups` that
    it is in, and it is those that should give graphs.
    """

    name: str
    generate: Callable[[Draw], ValidGraph | None]
    equivalents: int = 0
    groups: tuple[str, ...] = ()
    turn: int = 0  # the round in which it came up
    kind: str = ""
    is_users_model: bool = False


def sweep(
    seed: int,
    opset: int,
    job: int = 0,
    jobs: int = 1,
    repertoire: Repertoire | None = None,
    only: Sequence[str] = (),
    combines: bool = False,
) -> Iterator[tuple[CaseGenerator, Draw]]:
    """Give this job's share. Each kind goes through all its generators, in a seeded order, before it repeats one.

    A round is one turn of each slot. `job` is the number of the first round, and `jobs` the step to the next.
    With `combines`, a round also has idioms with stacked edits, and idioms that feed each other.
    """
    declared = repertoire or Repertoire(Description())
    round_, rng = _STEERED_ROUND if combines else _ROUND, Draw.seeded(seed, opset).rng()
    offered = (
        (kind, [each for each in listed if is_chosen(kind, each.name, only)])
        for kind, listed in _generators(opset, declared)
    )
    generators = {kind: listed for kind, listed in offered if listed and kind in round_}
    orders = {kind: rng.permutation(len(listed)) for kind, listed in generators.items()}
    for turn in count(job, jobs) if generators else ():
        for slot, kind in ((slot, kind) for slot, kind in enumerate(round_) if kind in generators):
            own_turn, waits = divmod(turn, _ROUNDS_APART.get(kind, 1))
            if waits:
                continue
            position = (own_turn * round_.count(kind) + round_[:slot].count(kind)) % len(generators[kind])
            yield (
                replace(generators[kind][orders[kind][position]], turn=turn, kind=kind),
                Draw.seeded(f"{seed}/{turn}/{slot}", opset),
            )


def is_chosen(kind: str, name: str, only: Sequence[str]) -> bool:
    """Tell whether `only` selects a generator by its kind, its name, or a word of that, such as an operator or type."""
    if not only:
        return True
    name = name.lower()
    words = {kind.replace(" ", "-"), *kind.split(), name, *name.split(), *re.findall(r"[\w.]+", name)}
    return any(each.lower() in words - {"from"} for each in only)  # which stands for the user's models alone


def _generators(opset: int, declared: Repertoire) -> Iterator[tuple[str, Sequence[CaseGenerator]]]:
    versions = {name: [each for each in schema.versions(name) if each <= opset] for name in OPERATORS}
    names = [name for name in OPERATORS if versions[name] and declared.has_op(name)]
    typed = (
        (name, type_)
        for name in names
        for type_ in dict.fromkeys(type_ for each in versions[name] for type_ in OPERATORS[name].types(each))
        if declared.has_type(type_)
    )
    yield "idiom", [_generator(name, _idiom, name) for name in IDIOMS]
    yield "node", [_generator(f"{op}[{type_}]", _node, OPERATORS[op], type_) for op, type_ in typed]
    for kind, among in (("common pair", [name for name in names if name in COMMON_OPERATORS]), ("pair", names)):
        yield kind, [_pair(OPERATORS[a], OPERATORS[b]) for a, b in product(among, among)]
    common = [OPERATORS[name] for name in names if name in COMMON_OPERATORS]
    floats = [each for each in common if FLOAT32 in each.types(opset)]
    yield "masked", [_generator(f"masked {each.name}", extremes.masked_node, each) for each in floats]
    conversions = permutations(filter(declared.has_type, extremes.CONVERTED_TYPES) if "Cast" in names else (), 2)
    yield "conversion", [_generator(f"{a} to {b}", extremes.conversion, a, b) for a, b in conversions]
    placed = product(SITUATIONS, HUNTED_IDIOMS)
    yield (
        "situation",
        [_generator(f"{a} in {b}", compositions.idiom_in_situation, a, b, groups=(a,)) for a, b in placed],
    )
    quantized = filter(quantizing.is_quantizable, common if declared.has_op("QuantizeLinear") else ())
    yield "quantized", [_generator(f"quantized {each.name}", _between_pairs, each) for each in quantized]
    networks = product(architectures.ARCHITECTURES, architectures.FORMS)
    yield "network", [_generator(f"{name} in {form}", _network, name, form) for name, form in networks]
    yield "graph", [free_graphs(2, most) for most in (5, 12, 30)]
    yield from _structured_generators(opset, declared, [OPERATORS[name] for name in names if has_trait(name, LAYER)])
    blocks = [name for name in HUNTED_IDIOMS if name not in IDIOMS]  # few of their variants reach a fusion
    yield "stacked", [_generator(f"stacked {name}", mutants.stacked, name) for name in (*IDIOMS, *blocks * 5)]
    yield "chained", [_generator(f"chained {name}", mutants.chained, name) for name in HUNTED_IDIOMS]


def _structured_generators(
    opset: int, declared: Repertoire, layers: Sequence[Operator]
) -> Iterator[tuple[str, Sequence[CaseGenerator]]]:
    """Yield each kind of structured case with its generators.

    The `layers` have many options, so they get more turns in their main type.
    """
    floats = [each for each in layers if FLOAT32 in each.types(opset)]
    yield "layer", [_generator(f"{each.name}[{FLOAT32}]", _node, each, FLOAT32) for each in floats]
    bodies = {"then": "If", "else": "If", "loop": "Loop", "scan": "Scan", "nested": "If"}
    kinds = [kind for kind in structured.WRAPPINGS if kind not in bodies or declared.has_op(bodies[kind])]
    yield "wrapped", [_generator(f"graphs in {kind}", structured.in_wrapping, kind) for kind in kinds]
    rare = [_generator(name, corners.corner, name) for name in corners.CORNERS if opset >= DEFAULT_OPSET]
    nestings = [
        each for each in ((SEQUENCE,), (OPTIONAL,), (OPTIONAL, SEQUENCE)) if all(map(declared.has_container, each))
    ]
    containers = [_generator("-".join(each), structured.with_containers, each) for each in nestings if opset >= 16]
    yield "corner", rare + containers
    old = [
        _generator(f"{name}-{version}", structured.old_node, operator, version)
        for name, operator in OPERATORS.items()
        for version in schema.old_versions(name)
        if declared.has_op(name) and not operator.random and operator.types(version)
    ]
    old_graphs = [_generator(f"graphs in opset {each}", structured.old_graph, each) for each in schema.OLD_OPSETS]
    yield "old opset", old + old_graphs * 8
    foreign = (
        each for name, each in FOREIGN.items() if declared.has_domain(name.rpartition(".")[0]) and declared.has_op(name)
    )
    typed = ((each, type_) for each in foreign for type_ in each.own_types)
    yield "domain", [_generator(f"{each.name}[{type_}]", structured.foreign_node, each, type_) for each, type_ in typed]


def free_graphs(least: int, most: int) -> CaseGenerator:
    """Return a generator of free graphs. They get equivalents, as growing one costs several times as much as a try."""
    return _generator(f"up to {most} nodes", compositions.free_graph, least, most, equivalents=_EQUIVALENTS)


def _node(draw: Draw, operator: Operator, type_: ElementType) -> ValidGraph | None:
    """Draw one node, with loose bounds if need be: some are seldom tight in 16 bits, and gross errors still show."""
    return compositions.single_node(draw, operator, type_) or compositions.single_node(draw, operator, type_, 0)


def _between_pairs(draw: Draw, operator: Operator) -> ValidGraph | None:
    per_axis = draw.integer(-1, 1), draw.integer(0, 3)
    graph = quantizing.node_between_pairs(draw, operator, per_axis) if draw.boolean() else None
    return graph or quantizing.node_between_pairs(draw, operator)


def _network(draw: Draw, name: str, form: str) -> ValidGraph | None:
    return architectures.network(draw, name, form, edits=draw.integer(0, 3))


def _idiom(draw: Draw, name: str) -> ValidGraph | None:
    # Loose bounds cannot certify anything, but they still catch gross errors, and mixed precision has no others.
    return compositions.idiom(draw, name, draw.choice((0, 1, 1, 1, 1, 2)), draw.choice((TIGHT_SHARE, 0)))


def _pair(first: Operator, second: Operator) -> CaseGenerator:
    groups = tuple(dict.fromkeys(f"pairs with {each.name}" for each in (first, second)))
    return _generator(f"{first.name}-{second.name}", compositions.pair, first, second, groups=groups)


def _generator(
    name: str, generate: Callable[..., ValidGraph | None], *parameters: object, **fields: Any
) -> CaseGenerator:
    return CaseGenerator(name, lambda draw: generate(draw, *parameters), **fields)
