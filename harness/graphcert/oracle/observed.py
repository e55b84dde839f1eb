"""Judging a graph that is too deep for bounds to stay tight: each tensor from the observed ones before it."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial
from typing import NamedTuple, TypeAlias

from graphcert.interface.arrays import Arrays, overlaid, shape_and_type
from graphcert.interface.containers import nesting_of
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.progress import counted
from graphcert.ops.blocks import Block, Blocks
from graphcert.ops.graph import ANY_TENSOR, Graph, Node, walk
from graphcert.oracle.bounds import Bounder, around_observed
from graphcert.oracle.evidence import Evidence
from graphcert.oracle.judge import judge_tensor
from graphcert.oracle.large import Part, is_splittable, judge_parts, require_room_for
from graphcert.oracle.recomputing import REACH, by_any_formula, may_recompute, steps_through
from graphcert.tensors.interval import Interval
from graphcert.tensors.types import type_of


class Leeway(IntEnum):
    """What a node may have read, where the backend has returned its operands. Each takes in the one before."""

    AS_RETURNED = 0
    EXTRA_PRECISION = 1
    RECOMPUTED = 2


class Piece(NamedTuple):
    """A small graph with its `values`. It gives an observed tensor or a block of it, which has met its `bounds`."""

    graph: Graph
    values: Arrays
    name: str
    bounds: Interval
    shown: Evidence


class Decided(NamedTuple):
    """How many elements of a piece can hide no gross error, and whether it took an estimate to tell."""

    elements: int
    is_estimate: bool = False


Estimate: TypeAlias = Callable[[Piece], Decided]


@dataclass
class Coverage:
    """A record of how a graph was judged, in which nodes go by their positions.

    The `poor` are legal but far from the float64 result. The `estimated` have bounds that could hide a gross error, and
    were held to that result instead. In the `loose` a gross error could still hide. The `noisy` may round an operand.
    `errors` has the error of a sample of each node's floats, and what is allowed, both as shares of their RMS.
    """

    evidence: Evidence = field(default_factory=Evidence)
    wrong: dict[int, Failure] = field(default_factory=dict)
    poor: dict[int, Failure] = field(default_factory=dict)
    unjudged: dict[int, str] = field(default_factory=dict)
    estimated: set[int] = field(default_factory=set)
    loose: list[int] = field(default_factory=list)
    noisy: set[int] = field(default_factory=set)
    errors: dict[int, tuple[float, float]] = field(default_factory=dict)


@dataclass
class ObservedJudge:
    """One run of a graph, from its `given` tensors to those that were `observed`.

    Bounds go on from what the backend returned, right or wrong, so each wrong node is wrong by itself. `estimate`
    raises `Failure` for a poor result. Where the `shapes_and_types` of all tensors are known, those that were not
    observed are bounded only in the blocks that need them. Recomputing does not excuse a node that `fails_alone`.
    """

    graph: Graph
    given: Arrays
    observed: Arrays
    bounder: Bounder
    estimate: Estimate
    shapes_and_types: Arrays = field(default_factory=dict)
    fails_alone: Callable[[Node], bool] = lambda node: False
    inside_layers: Collection[str] = ()  # tensors that are bounded only with the quantised layers that read them
    is_plainly_right: Callable[[Node], bool] = lambda node: False  # a quicker way than bounds, for some nodes
    measure: Callable[[Piece], tuple[float, float] | None] = lambda piece: None  # for the `errors`

    def __post_init__(self) -> None:
        self._values, self._coverage = overlaid(self.given, self.observed), Coverage()
        self._makers = {name: at for at, node in enumerate(self.graph.nodes) for name in node.outputs if name}
        self._held: dict[str, Interval] = {}  # what the backend may hold of each small tensor that is still read

    def coverage(self, goes_on: bool = True) -> Coverage:
        """Judge the nodes in order. Unless it `goes_on`, the first wrong one is the last."""
        coverage = self._coverage
        for position, node, spent in counted("judging each node", walk(self.graph), len(self.graph.nodes)):
            try:
                is_lazy = self.shapes_and_types or node.outputs[0] in self.inside_layers
                if not is_lazy or any(name in self.observed for name in node.outputs):
                    coverage.evidence += (shown := self._judge_node(position))
                    coverage.loose += [position] * (2 * shown.decided < shown.elements)
            except (CannotJudge, InvalidGraph) as gap:
                coverage.unjudged[position] = str(gap)
            except Failure as failure:
                coverage.wrong[position] = failure.with_traceback(None)
                # Later nodes would take the blame for an operand that does not fit them.
                if not (goes_on and failure.cause is Cause.WRONG_VALUE):
                    break
            for name in spent:
                self._held.pop(name, None)
        return coverage

    def segment(self, name: str, leeway: Leeway = Leeway.AS_RETURNED) -> list[Node]:
        """List the nodes from a tensor back to the observed ones, and through those as far as the leeway goes."""
        left, waiting = {self._makers[name]: REACH * (leeway is Leeway.RECOMPUTED)}, [self._makers[name]]
        while waiting:
            node = self.graph.nodes[at := waiting.pop()]
            for operand in (each for each in node.inputs if each in self._makers):
                maker, rest = self.graph.nodes[position := self._makers[operand]], left[at]
                if operand in self.observed:
                    rest = rest - steps_through(maker) if may_recompute(maker, type_of(self.observed[operand])) else -1
                elif 0 < rest < REACH:  # behind an observed tensor, the nodes up to the next one count too
                    rest = max(rest - steps_through(maker), 0)
                is_known = operand in self._held and leeway is not Leeway.RECOMPUTED
                if rest > left.get(position, -1) and not (is_known or position in self._coverage.unjudged):
                    left[position] = rest
                    waiting.append(position)
        return [self.graph.nodes[at] for at in sorted(left)]

    def bounds(self, wanted: Sequence[str], leeway: Leeway) -> Iterator[tuple[Block, dict[str, Interval]]]:
        """Yield the bounds on the results of one node, block by block."""
        for block in self._blocks(self.segment(wanted[0], leeway), wanted):
            operands = {name: self._operand(name, block, leeway) for name in block.graph.inputs}
            known = self.bounder.graph(block.graph, operands, keeps_all=False)
            yield block, {name: by_any_formula(name, known[name]) for name in wanted}

    def _judge_node(self, position: int) -> Evidence:
        """Judge a node with ever more leeway. The least shows the most, and only the most can fail it."""
        node = self.graph.nodes[position]
        wanted = [name for name in node.outputs if name and (name in self.observed or not self.shapes_and_types)]
        if self.is_plainly_right(node):
            return Evidence.checked(sum(self.observed[name].size for name in wanted))

        def parts(leeway: Leeway) -> Iterator[Part]:
            for block, bounds in self.bounds(wanted, leeway):
                yield Part(block.index, partial(self._judge_block, position, block, bounds))

        try:
            return sum((part.judge() for part in parts(Leeway.AS_RETURNED)), Evidence())
        except Failure:
            pass
        try:
            return judge_parts(self.observed, parts(Leeway.EXTRA_PRECISION))
        except Failure:
            if self.fails_alone(node):
                raise
        return judge_parts(self.observed, parts(Leeway.RECOMPUTED))

    def _judge_block(self, position: int, block: Block, results: dict[str, Interval]) -> Evidence:
        values = block.take(self._values, filter(self._values.__contains__, block.regions)) | {**block.graph.constants}
        seen = [Piece(block.graph, values, name, x, Evidence()) for name, x in results.items() if name in self.observed]
        if seen and position not in self._coverage.errors and (measured := self.measure(seen[0])):
            self._coverage.errors[position] = measured
        pieces = [each._replace(shown=judge_tensor(each.name, values[each.name], each.bounds)) for each in seen]
        for name, bounds in results.items():
            if not block.regions[name]:
                self._held[name] = around_observed(values[name], bounds) if name in self.observed else bounds
        return sum((self._weighed(position, piece) for piece in pieces), Evidence())

    def _weighed(self, position: int, piece: Piece) -> Evidence:
        if piece.bounds.undefined.size and piece.bounds.undefined.all():
            self._coverage.unjudged[position] = "ONNX does not define its result for these inputs"
            return piece.shown
        self._coverage.noisy.update([position] * (piece.bounds.deviation is not None))
        try:
            decided = self.estimate(piece)
        except Failure as failure:
            self._coverage.poor[position] = failure
            return piece.shown
        self._coverage.estimated.update([position] * decided.is_estimate)
        return replace(piece.shown, decided=min(decided.elements, piece.shown.elements))

    def _blocks(self, nodes: Sequence[Node], wanted: Sequence[str]) -> Iterator[Block]:
        names = dict.fromkeys(name for node in nodes for name in (*node.inputs, *node.outputs) if name)
        tensors = self.shapes_and_types or {x: shape_and_type(self._values[x]) for x in names if x in self._values}
        if self.shapes_and_types or (len(tensors) == len(names) and is_splittable(nodes[-1], tensors)):
            for block in Blocks(nodes, tensors, wanted).split():
                require_room_for(block, wanted[0])
                yield block
            return
        made = {name for node in nodes for name in node.outputs}
        inputs, outputs = {x: ANY_TENSOR for x in names if x not in made}, dict.fromkeys(wanted, ANY_TENSOR)
        yield Block(Graph(inputs, {}, tuple(nodes), outputs), {name: {} for name in names}, 0)

    def _operand(self, name: str, block: Block, leeway: Leeway) -> Interval:
        if name in self._held and not block.regions[name]:
            return self._held[name]
        if name not in self._values:
            raise CannotJudge(f"its operand {name} is not known")
        array = self._values[name][block.index(name)]
        if leeway is Leeway.AS_RETURNED or name in self.given or nesting_of(array):
            return Interval.point(array)
        return around_observed(array, Interval.between(type_of(array), array, array, undefined=True))
