"""Sequences and optionals. They only hold tensors, so one function of each serves for values and for bounds.

A drawn node gets its containers from nodes before it, and its results are unpacked again: many backends have them only
inside a graph.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.containers import OPTIONAL, SEQUENCE, Nesting, items, type_proto
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.numerics import Numerics
from graphcert.ops import schema
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors.interval import Interval, rearranged
from graphcert.tensors.types import FLOAT32, UNTYPED, ElementType, contained, type_coded, type_nested, type_of

Value = Any  # an array or an interval


class _Arrays:
    """The operations through which a rule, given this class as its `kind`, computes values."""

    type = staticmethod(type_of)
    items = staticmethod(items)
    known = plain = staticmethod(np.asarray)

    @staticmethod
    def holding(type_: ElementType, contents: Sequence[Array]) -> Array:
        assert type_.nesting
        return type_.nesting.holding(contents)

    @staticmethod
    def moved(move: Callable[..., Array], *operands: Array) -> Array:
        return move(*operands)


class _Intervals:
    """The same operations as `_Arrays` has, through which a rule computes bounds."""

    known = staticmethod(Interval.value)
    holding = staticmethod(Interval.holding)
    moved = staticmethod(rearranged)

    @staticmethod
    def type(x: Interval) -> ElementType:
        return x.type

    @staticmethod
    def items(x: Interval) -> list[Interval]:
        return x.items

    @staticmethod
    def plain(number: int) -> Interval:
        return Interval.point(np.asarray(number))


def _position(kind: Any, sequence: Value, position: Value, may_be_end: bool = False) -> int:
    length, given = sequence.shape[0], None if position is None else kind.known(position)
    at = length - 1 + may_be_end if given is None else int(given.item()) if given.size == 1 else length + 1
    if not -length <= at < length + may_be_end:
        raise InvalidGraph(f"a sequence of {length} tensors has no such position")
    return int(at + length * (at < 0))


def _construct(kind: Any, node: Node, *parts: Value) -> Value:
    return kind.holding(contained(SEQUENCE, kind.type(parts[0])), parts)


def _empty(kind: Any, node: Node) -> Value:
    return kind.holding(contained(SEQUENCE, type_coded(node.get("dtype", FLOAT32.code))), [])


def _at(kind: Any, node: Node, sequence: Value, position: Value) -> Value:
    return kind.items(sequence)[_position(kind, sequence, position)]


def _insert(kind: Any, node: Node, sequence: Value, x: Value, position: Value = None) -> Value:
    parts, at = kind.items(sequence), _position(kind, sequence, position, may_be_end=True)
    return kind.holding(kind.type(sequence), [*parts[:at], x, *parts[at:]])


def _erase(kind: Any, node: Node, sequence: Value, position: Value = None) -> Value:
    parts, at = kind.items(sequence), _position(kind, sequence, position)
    return kind.holding(kind.type(sequence), [*parts[:at], *parts[at + 1 :]])


def _split(kind: Any, node: Node, x: Value, split: Value = None) -> Value:
    axis = node.get("axis", 0)
    length, sizes = x.shape[axis], np.array(1) if split is None else kind.known(split)
    if sizes.ndim > 1 or (sizes < 1 - sizes.ndim).any() or (sizes.ndim and sizes.sum() != length):
        raise InvalidGraph("these lengths do not split the axis")
    edges = [0, *np.cumsum(sizes)] if sizes.ndim else [*range(0, length, int(sizes)), length]
    drops_axis = split is None and not node.get("keepdims", 1)
    places = [start if drops_axis else np.arange(start, end) for start, end in pairwise(edges)]
    parts = [kind.moved(partial(np.take, indices=each, axis=axis), x) for each in places]
    return kind.holding(contained(SEQUENCE, kind.type(x)), parts)


def _concat(kind: Any, node: Node, sequence: Value) -> Value:
    axis, is_new, parts = node.get("axis"), node.get("new_axis", 0), kind.items(sequence)
    if not parts:
        raise CannotJudge("ONNX does not say what an empty sequence concatenates to")
    try:
        return kind.moved(lambda *arrays: (np.stack if is_new else np.concatenate)(arrays, axis), *parts)
    except ValueError as error:
        raise InvalidGraph("the tensors of the sequence do not fit together") from error


def _optional(kind: Any, node: Node, x: Value = None) -> Value:
    inner = type_nested(Nesting.declared(node.get("type"))) if x is None else kind.type(x)
    return kind.holding(contained(OPTIONAL, inner), [] if x is None else [x])


def _present(kind: Any, x: Value) -> list[Value]:
    """List what an optional holds. From opset 18 any other value counts as an optional that holds it."""
    nesting = None if x is None else kind.type(x).nesting
    return kind.items(x) if nesting and nesting.kinds[0] == OPTIONAL else [] if x is None else [x]


def _get(kind: Any, node: Node, x: Value) -> Value:
    if not (present := _present(kind, x)):
        raise InvalidGraph("an empty optional has no element")
    return present[0]


def elements(sequence: Tensor) -> list[Tensor]:
    return [sequence.op("SequenceAt", np.array(at)) for at in range(sequence.shape[0])]


def sequence_of(builder: Builder, parts: Sequence[Tensor], type_: ElementType) -> Tensor:
    if not parts and type_ is UNTYPED:
        raise CannotJudge("nothing says what type this empty sequence has")
    return builder.op("SequenceConstruct", *parts) if parts else builder.op("SequenceEmpty", dtype=type_.code)


def _parts(site: Site, length: int, is_ragged: bool = True, axis: int = 0) -> list[Tensor]:
    shapes = [list(site.x.shape) for _ in range(length - 1)]
    for shape in shapes if is_ragged and site.rank and site.draw.boolean(0.4) else ():
        shape[axis] = site.draw.integer(1, 4)
    domain = replace(SEQUENCED.domain, terms=1 if is_ragged else 2**12)
    return [site.x, *(site.like(shape, domain) for shape in shapes)]


def packed(site: Site, length: int = 0, is_ragged: bool = True, axis: int = 0) -> Tensor:
    parts = _parts(site, length or site.draw.choice((3, 2, 1, 4)), is_ragged, axis)
    return site.builder.op("SequenceConstruct", *parts)


def unpacked(sequence: Tensor) -> list[Tensor]:
    """Add nodes that read a sequence's first few tensors, its last one, and its length."""
    length = sequence.shape[0]
    places = sorted({*range(min(length, 4)), *range(length)[-1:]})
    return [*(sequence.op("SequenceAt", np.array(at)) for at in places), sequence.op("SequenceLength")]


def _draw_position(site: Site, length: int, may_be_end: bool = False) -> Tensor:
    at = site.draw.integer(-length, length - 1 + may_be_end)
    return site.setting(np.array(at, site.draw.choice((np.int64, np.int32))))


def _draw_empty(site: Site) -> list[Tensor]:
    (empty,) = site.node(dtype=site.option("dtype", FLOAT32.code) if site.x.type is FLOAT32 else site.x.type.code)
    return [*unpacked(empty.op("SequenceInsert", site.x)), *unpacked(empty)]


def _draw_at(site: Site) -> list[Tensor]:
    sequence = packed(site)
    return site.node(sequence, _draw_position(site, sequence.shape[0]))


def _draw_change(site: Site) -> list[Tensor]:
    """Draw an insertion or an erasure. The old sequence is sometimes read afterwards, since it must not change."""
    sequence, inserted = packed(site), [site.like(site.x.shape)] if site.has("tensor") else []
    position = _draw_position(site, sequence.shape[0], bool(inserted)) if site.draw.boolean(0.7) else None
    (changed,) = site.node(sequence, *inserted, position)
    return [*unpacked(changed), *(unpacked(sequence) if site.draw.boolean(0.3) else ())]


def _draw_split(site: Site) -> list[Tensor]:
    draw, axis = site.draw, site.option("axis", site.axis(), site.axis())
    length = site.x.shape[axis or 0]
    cuts = sorted({0, length, *(draw.integer(1, length) for _ in range(2))})
    sizes = draw.choice((None, np.array(draw.integer(1, length)), np.diff(cuts)))
    split = None if sizes is None else site.setting(sizes.astype(draw.choice((np.int64, np.int32))))
    return unpacked(site.node(site.x, split, axis=axis, keepdims=site.option("keepdims", 0, 1))[0])


def _draw_concat(site: Site) -> list[Tensor]:
    is_new = site.option("new_axis", 1, 0)
    axis = site.axis(site.rank + (is_new or 0))
    return site.node(packed(site, is_ragged=not is_new, axis=axis), axis=axis, new_axis=is_new)


def _held(site: Site) -> Tensor:
    return packed(site) if site.draw.boolean(0.3) else site.x


def _taken_out(x: Tensor) -> list[Tensor]:
    return unpacked(x) if x.type.nesting else [x]


def _nothing(site: Site) -> Tensor:
    return site.builder.op("Optional", type=type_proto(Nesting((), site.x.type.code), site.x.shape))


def _draw_optional(site: Site) -> list[Tensor]:
    full = site.node(_held(site))[0]
    tested = [full, *([_nothing(site)] if site.draw.boolean() else [])]
    return [*_taken_out(full.op("OptionalGetElement")), *(each.op("OptionalHasElement") for each in tested)]


def _draw_get(site: Site) -> list[Tensor]:
    held = _held(site)
    return _taken_out(site.node(held if site.opset >= 18 and site.draw.boolean(0.3) else held.op("Optional"))[0])


def _draw_has(site: Site) -> list[Tensor]:
    operands = [_held(site).op("Optional"), _nothing(site), *([_held(site)] if site.opset >= 18 else [])]
    return [site.node(each)[0] for each in operands]


def _lacks_sequences(type_: ElementType, opset: int) -> bool:
    return not schema.allowed_types("SequenceAt", opset, 0, (type_,))


SEQUENCED = Subject(range(5), unless=_lacks_sequences)
_WITH_AXES = replace(SEQUENCED, ranks=range(1, 5), empty=False)


def _record(
    name: str, rule: Callable[..., Value], draw: Callable[[Site], Any], subject: Subject = SEQUENCED
) -> Operator:
    def bound(node: Node, numerics: Numerics, *operands: Interval | None) -> Any:
        return rule(_Intervals, node, *operands)

    traits = Trait.CONTAINS | Trait.TAKES_SETTINGS
    return Operator(name, partial(rule, _Arrays), bound=bound, draw=draw, subject=subject, traits=traits)


OPERATORS = [
    _record("SequenceConstruct", _construct, lambda site: unpacked(packed(site))),
    _record("SequenceEmpty", _empty, _draw_empty, replace(SEQUENCED, position=None)),
    _record("SequenceAt", _at, _draw_at),
    _record("SequenceInsert", _insert, _draw_change),
    _record("SequenceErase", _erase, _draw_change),
    _record("SequenceLength", lambda kind, node, x: kind.plain(x.shape[0]), lambda site: site.node(packed(site))),
    _record("SplitToSequence", _split, _draw_split, _WITH_AXES),
    _record("ConcatFromSequence", _concat, _draw_concat, _WITH_AXES),
    _record("Optional", _optional, _draw_optional),
    _record("OptionalGetElement", _get, _draw_get),
    _record("OptionalHasElement", lambda kind, node, x=None: kind.plain(bool(_present(kind, x))), _draw_has),
]
