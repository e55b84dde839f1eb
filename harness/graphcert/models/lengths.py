"""The lengths of a model's symbolic dimensions: those that the user gives, and those that we choose.

Without `--dim`, a first axis has length 2 and any other 32. Other usual lengths are tried if those do not fit the
model. A dimension that is named `a + b` is their sum, and one without a name goes by its input and axis, as in `x:1`.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product

from graphcert.interface.arrays import Array
from graphcert.interface.errors import SetupError, unknown
from graphcert.models.rehearsal import Rehearsal
from graphcert.models.values import Unsuitable
from graphcert.ops.graph import Graph, Node, TensorType, needed_for

_LEADING_LENGTH, _OTHER_LENGTH = 2, 32
_USUAL_LENGTHS = (64, 128, 3, 16, 8, 4, 96, 80, 224, 256, 28, 1)  # 1 is last, since it broadcasts and shows little
_MOST_TRIES = 120  # for one node


def with_named_lengths(graph: Graph) -> Graph:
    """Name each open length of an input that has no name as `INPUT:AXIS`, so that it can be chosen like any other."""
    inputs = {
        name: TensorType(type_, shape and tuple(f"{name}:{at}" if n is None else n for at, n in enumerate(shape)))
        for name, (type_, shape) in graph.inputs.items()
    }
    return replace(graph, inputs=inputs)


def suitable_lengths(
    graph: Graph,
    given: Mapping[str, Array],
    dims: Sequence[str],
    usual: Mapping[str, int],
    rehearse: Callable[[Mapping[str, int]], Rehearsal],
) -> tuple[dict[str, int], Rehearsal, list[str]]:
    """Return the length of each dimension, the rehearsal on those, and notes. Raises `SetupError` if none suit.

    Some dimensions may have a `usual` length, which is tried first.
    """
    defaults, chosen = _lengths(graph, given, dims, usual)
    order = {id(node): position for position, node in enumerate(graph.nodes)}

    def attempt(changes: Mapping[str, int]) -> tuple[dict[str, int], Rehearsal | Unsuitable]:
        lengths, _ = _lengths(graph, given, [*dims, *(f"{name}={n}" for name, n in changes.items())], usual)
        try:
            run = rehearse(lengths)
        except Unsuitable as refusal:
            return lengths, refusal.with_traceback(None)  # which would keep the tensors of the run
        return lengths, run.objection if run.objection and _suspects(graph, run.objection, chosen) else run

    def is_past(outcome: Rehearsal | Unsuitable, node: Node) -> bool:
        if isinstance(outcome, Rehearsal):
            return node.outputs not in outcome.doubted
        return order[id(outcome.node)] > order[id(node)]

    changes: dict[str, int] = {}
    lengths, outcome = attempt(changes)
    while isinstance(refusal := outcome, Unsuitable):
        if not (groups := _suspects(graph, refusal, chosen)):
            raise refusal
        for other in islice(_other_lengths(refusal, groups, lengths), _MOST_TRIES):
            with contextlib.suppress(SetupError):  # they are past a limit, or do not add up
                tried, outcome = attempt(changes | other)
                if is_past(outcome, refusal.node):
                    lengths, changes = tried, changes | other
                    break
        else:
            ours = ", ".join(f"{name}={lengths[name]}" for name, *others in groups if not others)
            advice = "if the node is valid, give lengths that suit with --dim NAME=N, or use --inputs"
            raise SetupError(f"{refusal}. We chose {ours}; {advice}")
    assert isinstance(outcome, Rehearsal)
    notes = [f"{name} is {n}, since {defaults[name]} does not suit the model" for name, n in changes.items()]
    return lengths, outcome, notes


def _suspects(graph: Graph, refusal: Unsuitable, chosen: Sequence[str]) -> list[tuple[str, ...]]:
    """List our dimensions that reach the node: each alone, the last axes first, and then pairs such as an image's."""
    _, used = needed_for(graph.nodes, filter(None, refusal.node.outputs))
    by_input = [
        [term for size in shape or () if isinstance(size, str) for term in _terms(size) if term in chosen]
        for name, (_, shape) in graph.inputs.items()
        if name in used
    ]
    alone: list[tuple[str, ...]] = [(name,) for names in reversed(by_input) for name in reversed(names)]
    return list(dict.fromkeys(alone + [tuple(names[-2:]) for names in by_input if len(names) > 1]))


def _other_lengths(
    refusal: Unsuitable, groups: Sequence[tuple[str, ...]], lengths: Mapping[str, int]
) -> Iterator[dict[str, int]]:
    """Yield changes to try, first to the lengths that the node asks for or meets in its other operands."""
    asked = [int(n) for wanted in re.findall(r", not \[([\d, ]+)\]", str(refusal)) for n in re.findall(r"\d+", wanted)]
    others = [n for shape in refusal.shapes for n in shape if isinstance(n, int) and n not in lengths.values()]
    met = [n for n in (*reversed(asked), *others) if n > 1]
    for n, group in product(dict.fromkeys([*met, *_USUAL_LENGTHS, _OTHER_LENGTH, _LEADING_LENGTH]), groups):
        if all(lengths[name] != n for name in group):
            yield dict.fromkeys(group, n)


def _terms(symbol: str) -> list[str]:
    """Split a length's name into terms, as exporters use sums like `past_sequence_length + sequence_length`."""
    return [term.strip() for term in symbol.split("+")]


def _lengths(
    graph: Graph, given: Mapping[str, Array], dims: Sequence[str], usual: Mapping[str, int]
) -> tuple[dict[str, int], list[str]]:
    """Return the length of every dimension of the inputs, and the names of those that got a default."""
    axes = [
        (size, axis)
        for _, shape in graph.inputs.values()
        for axis, size in enumerate(shape or ())
        if isinstance(size, str)
    ]
    symbols = {name for size, _ in axes for name in (size, *_terms(size)) if not name.isdecimal()}
    lengths = {
        size: actual
        for name, array in given.items()
        for size, actual in zip(graph.inputs[name].shape or (), array.shape, strict=False)
        if isinstance(size, str)
    }
    for text in dims:
        if not (match := re.fullmatch(r"(.+)=([0-9]{1,12})", text)):
            raise SetupError(f"write --dim as NAME=N with a whole number, not {text!r}")
        name, length = match[1], int(match[2])
        if name not in symbols:
            raise SetupError(unknown("dimension", name, symbols))
        if lengths.setdefault(name, length) != length:
            raise SetupError(f"dimension {name} cannot be both {lengths[name]} and {length}")
    lengths |= {term: int(term) for size, _ in axes for term in _terms(size) if term.isdecimal()}
    chosen = []
    # Sums that are known come first, as they settle their last open term.
    for size, axis in sorted(axes, key=lambda each: (each[0] not in lengths, len(_terms(each[0])))):
        terms = _terms(size)
        unset = [term for term in terms if term not in lengths]
        chosen += [] if size in lengths else unset
        for term in unset:
            rest = lengths.get(size, 0) - sum(lengths.get(each, 0) for each in terms)
            share = max(rest, 0) // len(unset[unset.index(term) :])
            lengths[term] = share if size in lengths else usual.get(term, _OTHER_LENGTH if axis else _LEADING_LENGTH)
        if lengths.setdefault(size, total := sum(lengths[term] for term in terms)) != total:
            raise SetupError(f"dimension {size} cannot be both {lengths[size]} and {total}")
    return lengths, chosen
