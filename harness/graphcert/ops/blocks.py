"""Cutting the work on a large tensor into blocks, each of which is a small graph of its own."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple, TypeAlias

from graphcert.interface.arrays import Array, Arrays
from graphcert.ops import alignment
from graphcert.ops.builder import int64s
from graphcert.ops.graph import Graph, Node, TensorType
from graphcert.ops.registry import has_trait, operator_for
from graphcert.ops.traits import Trait

Region: TypeAlias = Mapping[int, range]  # by axis; any other axis is whole
Index: TypeAlias = tuple[Any, ...]  # slices and an ellipsis

_QUICK = 2**17  # elements at one node, whose bounds then stay in the processor's cache
AFFORDABLE = 2**21  # beyond this, a block is halved even if some work is then done twice
_MOST_REPEATS = 64


@dataclass(frozen=True)
class Block:
    """A graph that computes a region of some tensors, from regions of others. `peak` is its largest node's elements."""

    graph: Graph
    regions: Mapping[str, Region]
    peak: int

    def index(self, name: str) -> Index:
        return _index(self.regions[name])

    def take(self, arrays: Arrays, names: Iterable[str]) -> dict[str, Array]:
        return {name: arrays[name][self.index(name)] for name in names}


class _Needs(NamedTuple):
    regions: dict[str, Region]  # of each tensor that is involved
    reads: list[list[Region]]  # of each operand of each node
    work: int
    peak: int


class Blocks:
    """The blocks of the `wanted` tensors, which these nodes compute. `shapes_and_types` has each tensor of theirs."""

    def __init__(self, nodes: Sequence[Node], shapes_and_types: Arrays, wanted: Sequence[str]) -> None:
        self._nodes, self._shapes_and_types, self._wanted = nodes, shapes_and_types, wanted
        self._alignments = [self._alignment(node) for node in nodes]
        self._shape = shapes_and_types[wanted[0]].shape

    def split(self, least: int = _QUICK, finest: int = _QUICK) -> Iterator[Block]:
        """Yield the blocks. Work that has at most `least` elements at every node stays in one block.

        A block of at most `finest` elements is not halved. With an operator of another domain that limit is
        `AFFORDABLE`, since the rule for packed weights works in parts by itself.
        """
        finest = AFFORDABLE if any(node.domain for node in self._nodes) else finest
        lengths, whole = dict[int, int](), self._needs({})
        needs, count = whole, 1
        shapes = [self._shapes_and_types[name].shape for name in self._wanted]
        axes = [axis for axis in range(min(map(len, shapes))) if len({shape[axis] for shape in shapes}) == 1]
        while whole.peak > least and needs.peak > finest:
            halved = [lengths | {axis: -(-(lengths.get(axis) or self._shape[axis]) // 2)} for axis in axes]
            options = [(self._needs({axis: range(n) for axis, n in each.items()}), each) for each in halved]
            worthwhile = [each for each in options if _is_gain(needs, each[0], 2 * count * each[0].work / whole.work)]
            if not worthwhile:
                break
            # Of equals the first, since a leading axis keeps the elements of a block together.
            (needs, lengths), count = min(worthwhile, key=lambda each: each[0].work), 2 * count
        ranges = (
            [range(self._shape[axis])[at : at + n] for at in range(0, self._shape[axis], n)]
            for axis, n in sorted(lengths.items())
        )
        for parts in product(*ranges):
            yield self._block(self._needs(dict(zip(sorted(lengths), parts, strict=True))))

    def _alignment(self, node: Node) -> list[dict[int, int]]:
        """Map, for each operand, the axes that can be cut to the axes of the results that they are cut with."""
        operands = [self._shapes_and_types[name] if name else None for name in node.inputs]
        first, *others = (self._shapes_and_types[name].shape for name in node.outputs if name)
        is_elementwise = has_trait(node.op, Trait.ELEMENTWISE | Trait.BROADCASTS)
        rule = operator_for(node).aligned or (alignment.broadcasting if is_elementwise else None)
        listed = [*(rule(node, len(first), *operands) if rule and first else ()), *([] for _ in operands)]
        shared = {
            axis: n for axis, n in enumerate(first) if n > 1 and all(each[axis : axis + 1] == (n,) for each in others)
        }
        return [
            {
                axis: to
                for axis, (n, to) in enumerate(zip(x.shape, axes, strict=False))
                if to is not None and shared.get(to) == n
            }
            if x is not None
            else {}
            for x, axes in zip(operands, listed, strict=False)
        ]

    def _needs(self, region: Region) -> _Needs:
        regions, reads, work, peak = dict.fromkeys(self._wanted, region), list[list[Region]](), 0, 0
        for node, aligned in zip(reversed(self._nodes), reversed(self._alignments), strict=True):
            cuttable = {axis for each in aligned for axis in each.values()}
            if node.op == "Expand":  # whose new axes come from no operand
                cuttable.update(range(self._shapes_and_types[node.outputs[0]].ndim))
            asked = _hull([regions[name] for name in node.outputs if name in regions])
            made = {axis: part for axis, part in asked.items() if axis in cuttable}
            regions |= {name: made for name in node.outputs if name}
            reads.append([{axis: made[to] for axis, to in each.items() if to in made} for each in aligned])
            operands = [(name, read) for name, read in zip(node.inputs, reads[-1], strict=True) if name]
            for name, read in operands:
                regions[name] = _hull([read, regions.get(name, read)])
            parts = (*operands, *((name, made) for name in node.outputs if name))
            elements = sum(math.prod(self._shape_of(*part)) for part in parts)
            work, peak = work + elements, max(peak, elements)
        return _Needs(regions, reads[::-1], work, peak)

    def _shape_of(self, name: str, region: Region) -> tuple[int, ...]:
        return tuple(len(region.get(axis, range(n))) for axis, n in enumerate(self._shapes_and_types[name].shape))

    def _block(self, needs: _Needs) -> Block:
        nodes, constants, narrowed = list[Node](), dict[str, Array](), set[str]()

        def setting(name: str, values: Sequence[int]) -> str:
            constants[name] = int64s(values)
            return name

        def part(name: str, read: Region) -> str:
            """Name the region `read` of a tensor, and slice it out if another reader needs more of the tensor."""
            if not name or read == (held := needs.regions[name]):
                return name
            if (new := f"{name}/{sorted(read.items())}") not in narrowed:
                starts = [at.start - held.get(axis, range(0)).start for axis, at in read.items()]
                ends = [start + len(at) for start, at in zip(starts, read.values(), strict=True)]
                limits = (setting(f"{new}/{at}", each) for at, each in enumerate((starts, ends, list(read))))
                nodes.append(Node("Slice", (name, *limits), (new,)))
                narrowed.add(new)
            return new

        for node, reads in zip(self._nodes, needs.reads, strict=True):
            inputs, result = list(map(part, node.inputs, reads)), node.outputs[0]
            if has_trait(node.op, Trait.TAKES_SHAPE) and needs.regions[result]:
                inputs[1] = setting(f"{result}/shape", self._shape_of(result, needs.regions[result]))
            nodes.append(replace(node, inputs=tuple(inputs)))
        made = {name for node in self._nodes for name in node.outputs}
        types = {
            name: TensorType.of(self._shapes_and_types[name])._replace(shape=self._shape_of(name, region))
            for name, region in needs.regions.items()
        }
        inputs_ = {name: each for name, each in types.items() if name not in made}
        graph = Graph(inputs_, constants, tuple(nodes), {name: types[name] for name in self._wanted})
        return Block(graph, needs.regions, needs.peak)


def _is_gain(before: _Needs, after: _Needs, repeats: float) -> bool:
    if after.work <= 0.55 * before.work:
        return True
    return before.peak > AFFORDABLE and after.peak <= 0.8 * before.peak and repeats <= _MOST_REPEATS


def _hull(regions: Sequence[Region]) -> Region:
    shared = (axis for axis in regions[0] if all(axis in each for each in regions))
    return {
        axis: range(min(each[axis].start for each in regions), max(each[axis].stop for each in regions))
        for axis in shared
    }


def _index(region: Region) -> Index:
    parts = (region.get(axis) for axis in range(max(region, default=-1) + 1))
    return *(slice(None) if part is None else slice(part.start, part.stop) for part in parts), ...
