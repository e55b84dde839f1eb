"""Short chains of the operators that compilers merge, and every single way in which a pattern can miss a rewrite."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from graphcert.generate.attributes import FACTORS, FLAGS, with_other_attribute
from graphcert.generate.compositions import first_fit, valid_graph
from graphcert.generate.draft import Draft
from graphcert.generate.graph_generator import GraphGenerator, per_channel
from graphcert.generate.situations import Spot, shape_from_data, weight_shared
from graphcert.generate.validation import ValidGraph
from graphcert.interface.arrays import Array
from graphcert.interface.errors import InvalidGraph
from graphcert.ops import schema
from graphcert.ops.builder import Tensor, int64s
from graphcert.ops.graph import TensorType
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.tensors.domains import ANY, Domain
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32, INT64, ElementType

VIEWS = ("Reshape", "Squeeze", "Unsqueeze", "Transpose", "Flatten")
MERGED = (
    *(*VIEWS, "Slice", "Concat", "Gather", "Expand", "Pad", "Cast", "ReduceSum"),
    *("Add", "Mul", "Relu", "Clip", "Min", "Max", "MatMul", "Gemm", "Conv", "ConvTranspose", "BatchNormalization"),
)
# Any whole numbers in these operands are valid, or are refused by the operator's own constraint.
_NUDGED = ("Slice", "Gather", "Tile", "Unsqueeze", "Squeeze", "ReduceSum", "ReduceMean")


class _WithWeights(GraphGenerator):
    """A generator whose further operands are all constant, as most rewrites need them."""

    def operand(self, type_: ElementType, shape: Sequence[int], domain: Domain = ANY) -> Tensor:
        return self.fresh(type_, shape, domain, fed=False)

    def given(self, array: Array) -> Tensor:
        return self.place(array, fed=False)

    def compatible(self, shape: Sequence[int]) -> tuple[int, ...]:
        return self.draw.choice(((), tuple(shape[-1:]), per_channel(shape), super().compatible(shape)))


def chain(draw: Draw, ops: Sequence[str]) -> ValidGraph | None:
    """Draw nodes of these operators, each on the result of the one before."""

    def attempt() -> ValidGraph:
        g = _WithWeights(draw, FLOAT32)
        is_image = any(op.startswith(("Conv", "Batch")) for op in ops[:2])
        shape = (
            [*g.shape(2, 2), *(g.size() + 1 for _ in range(2))]
            if is_image
            else list(g.shape(2, 2 if ops[0] == "Gemm" else 4))
        )
        if "Squeeze" in ops:
            shape[draw.integer(0, len(shape) - 1)] = 1
        y = g.fresh(FLOAT32, shape, ANY, fed=True)
        for op in ops:
            y = g.one_of(y, op)
        return valid_graph([y])

    return first_fit(attempt, 4)


def after_transpose(draw: Draw, order: Sequence[int], op: str, source: ElementType) -> ValidGraph | None:
    """Draw a node in float32 on a tensor that is transposed in this order, and widened if it is of another type."""

    def attempt() -> ValidGraph:
        g = _WithWeights(draw, FLOAT32)
        y = g.fresh(source, g.shape(len(order), len(order)), ANY, fed=True).transpose(*order)
        return valid_graph([g.one_of(y if source is FLOAT32 else y.cast(FLOAT32), op)])

    return first_fit(attempt, 4)


def each_miss(draw: Draw, original: ValidGraph) -> list[Callable[[], ValidGraph | None]]:
    """List a maker for each graph that differs from this one in one thing that a rewrite may ask about."""
    return [partial(_edited, draw, original, edit) for edit in _edits(original)]


def each_unknown_rank(draw: Draw, original: ValidGraph) -> Iterator[ValidGraph | None]:
    """Yield the graph once for each operand that is fed, with the rank of that operand unknown until it runs."""
    uses = Draft(draw, original).uses(lambda node, position, name: name in original.graph.inputs)
    return (_edited(draw, original, partial(_with_unknown_rank, index, position)) for index, position, _ in uses)


def _edited(draw: Draw, original: ValidGraph, edit: Callable[[Draft], None]) -> ValidGraph | None:
    def attempt() -> ValidGraph:
        edit(draft := Draft(draw, original))
        return draft.finished()

    return first_fit(attempt, 2)


def _edits(original: ValidGraph) -> Iterator[Callable[[Draft], None]]:
    graph = original.graph
    yield from (partial(Draft.feed, name=name) for name in graph.constants)
    yield from (partial(_with_open_length, name) for name in graph.inputs if original.values[name].ndim)
    for index, node in enumerate(graph.nodes):
        if node.outputs[0] and node.outputs[0] not in graph.outputs:
            yield partial(_read_again, node.outputs[0])
        if node.inputs and any(schema.has_attribute(node.op, node.opset, key) for key in (*FLAGS, *FACTORS, "axis")):
            yield partial(_with_other_attribute, index)
        for position, name in enumerate(node.inputs):
            if name in graph.constants and (has_trait(node.op, Trait.BROADCASTS) or (position and node.op in _NUDGED)):
                yield partial(_with_other_constant, index, position)
            elif name in graph.inputs:
                yield partial(_with_unknown_shape, index, position)
        if any(name in graph.constants and original.values[name].ndim > 1 for name in node.inputs):
            yield partial(_with_shared_weight, index)


def _with_open_length(name: str, draft: Draft) -> None:
    draft.open_axes(name, [draft.draw.integer(0, len(draft.inputs[name].shape or ()) - 1)])


def _with_unknown_shape(index: int, position: int, draft: Draft) -> None:
    shape_from_data(Spot(draft, index, position))


def _with_unknown_rank(index: int, position: int, draft: Draft) -> None:
    """Reshape an operand to its own shape, which is fed as a list of open length."""
    spot = Spot(draft, index, position)
    lengths = draft.input(int64s(spot.x.shape))
    draft.inputs[lengths] = TensorType(INT64, ("rank",))
    spot.read(spot.before("Reshape", spot.operand, lengths))


def _with_shared_weight(index: int, draft: Draft) -> None:
    weight_shared(Spot(draft, index, 0))


def _read_again(name: str, draft: Draft) -> None:
    draft.outputs.append(
        draft.insert(len(draft.nodes), draft.pick(("Neg", "Identity")), name) if draft.draw.boolean(0.7) else name
    )


def _with_other_attribute(index: int, draft: Draft) -> None:
    node = draft.nodes[index]
    draft.nodes[index] = with_other_attribute(draft.draw, node, draft.values[node.first_given].ndim)


def _with_other_constant(index: int, position: int, draft: Draft) -> None:
    """Move a setting by one, or lay an operand that broadcasts along another axis."""
    node, draw = draft.nodes[index], draft.draw
    old = draft.values[node.inputs[position]]
    if node.op not in _NUDGED:
        result = draft.values[node.outputs[0]].shape
        if old.size < 2 and len(result) > old.ndim and draw.boolean():
            new = np.resize(
                old, [size if axis == draw.integer(0, len(result) - 1) else 1 for axis, size in enumerate(result)]
            )
        else:
            new = old.reshape(
                draw.choice(((*old.shape, 1), old.squeeze().shape, (*[1] * len(result), *old.squeeze().shape)))
            )
    elif old.size and np.abs(old).max() < 2**11:
        new = old.copy()
        new.flat[draw.integer(0, old.size - 1)] += draw.choice((1, -1))
    else:
        raise InvalidGraph("this setting stands for no limit")
    draft.rewire(index, position, draft.constant(new))
