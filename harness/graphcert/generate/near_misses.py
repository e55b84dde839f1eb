"""Small edits that leave a graph looking like an idiom, though the idiom's rewrite may no longer be right for it.

An edit changes one of these:

- An attribute: Another axis, permutation, switch or factor; or the default.
- A constant: 0, 1, -1 and the like; a number just beside it; one element different; a Constant node.
- A shape: A one-element operand of higher rank; an axis added, dropped, empty or symbolic.
- An operand: Swapped with the other; another tensor; fed and not constant, or the reverse; one sign, zeros, infinities.
- An operator: A sibling, such as Sub for Add.
- The surroundings: A further consumer or output; a no-op in between.
- The element type: float16, bfloat16, float64 or an integer.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from graphcert.generate.attributes import FACTORS, FLAGS, any_axes, with_other_attribute
from graphcert.generate.draft import Draft
from graphcert.generate.graph_generator import FOLDABLE_NUMBERS, filled
from graphcert.generate.situations import Spot, removable_node
from graphcert.generate.validation import ValidGraph
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.ops import schema
from graphcert.ops.builder import int64s
from graphcert.ops.graph import Node, TensorType
from graphcert.ops.registry import has_trait, operator_named
from graphcert.ops.traits import ANY_SHAPES, Trait
from graphcert.tensors.domains import ANY, Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.rounding import as_float64, store
from graphcert.tensors.types import type_of

_SIBLINGS = (
    ("Add", "Sub", "Mul", "Div", "Max", "Min"),
    ("Relu", "Abs", "Neg", "Sigmoid", "Tanh", "Erf", "Identity", "Softplus"),
    ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceL2", "ReduceSumSquare"),
    ("Less", "LessOrEqual", "Greater", "GreaterOrEqual", "Equal"),
    ("And", "Or", "Xor"),
    ("Softmax", "LogSoftmax"),
    ("Floor", "Ceil", "Round"),
    ("Sqrt", "Reciprocal", "Exp", "Log"),
)
_ATTEMPTS = 6


def near_miss(draw: Draw, original: ValidGraph, edits: Sequence[Callable[[Draft], None]] = ()) -> ValidGraph:
    """Return the graph after one edit, or as it was if no valid edit is found."""
    for _ in range(_ATTEMPTS):
        draft = Draft(draw, original)
        try:
            draw.choice(edits or EDITS)(draft)
            return draft.finished()
        except (CannotJudge, InvalidGraph):
            continue
    return original


def _other_attribute(draft: Draft) -> None:
    keys = (*FLAGS, *FACTORS, "axis", "perm")
    index = draft.pick(
        index
        for index, node in enumerate(draft.nodes)
        if node.inputs and any(schema.has_attribute(node.op, node.opset, key) for key in keys)
    )
    node = draft.nodes[index]
    rank = draft.values[node.inputs[0]].ndim
    if node.op.startswith("Reduce") and len(node.inputs) > 1 and draft.draw.boolean():
        draft.rewire(index, 1, draft.constant(int64s(any_axes(draft.draw, rank))))
    else:
        draft.nodes[index] = with_other_attribute(draft.draw, node, rank)


def _other_constant(draft: Draft) -> None:
    def is_free(node: Node, position: int, name: str) -> bool:
        return name in draft.constants and (
            has_trait(node.op, Trait.BROADCASTS) or position in operator_named(node.op).any_value_at
        )

    index, position, name = draft.pick(draft.uses(is_free))
    old, draw = draft.values[name], draft.draw
    new = filled(old.shape, draw.choice(FOLDABLE_NUMBERS), type_of(old))
    if type_of(old).is_float and draw.boolean(0.4):  # near enough for a careless comparison
        new = store(as_float64(old) * draw.choice((1 + 2**-7, 1 + 2**-12, 1)) + draw.choice((0, 2**-10)), type_of(old))
    elif old.size > 1 and draw.boolean():  # the same but for its last element
        new = np.append(old.ravel()[:-1], new.ravel()[-1:]).reshape(old.shape)
    draft.rewire(index, position, draft.constant(new))


def _higher_rank(draft: Draft) -> None:
    """Give a constant operand leading axes of length 1, so that even a single number adds axes to the result."""
    index, position, name = draft.pick(
        draft.uses(lambda node, _, name: has_trait(node.op, Trait.BROADCASTS) and name in draft.constants)
    )
    old, result = draft.values[name], draft.values[draft.nodes[index].outputs[0]]
    extra = max(result.ndim - old.ndim + draft.draw.choice((1, 1, 0, 2)), 1)
    draft.rewire(index, position, draft.constant(old.reshape((1,) * extra + old.shape)))


def _other_shape(draft: Draft) -> None:
    index, position, name = draft.pick(
        draft.uses(lambda node, _, name: has_trait(node.op, ANY_SHAPES) and draft.is_given(name))
    )
    old, draw, result = draft.values[name], draft.draw, draft.values[draft.nodes[index].outputs[0]].shape
    axis = draw.integer(0, max(old.ndim - 1, 0))
    shape = draw.choice(
        (
            *(old.shape[:axis] + old.shape[axis + 1 :], old.shape[-1:], old.shape[-2:-1]),
            *((*old.shape[:axis], 1, *old.shape[axis + 1 :]), (*old.shape, 1), (draw.integer(1, 2), *old.shape)),
            *(result, result[-1:], tuple(draw.choice((1, size)) for size in result), tuple(draw.shuffled(old.shape))),
        )
    )
    new = np.resize(old, shape) if old.size > 1 else ANY.values(draw.rng(), type_of(old), shape, Style.EXACT)
    if name in draft.constants:
        draft.rewire(index, position, draft.constant(new))
    else:
        draft.values[name] = new


def _degenerate_length(draft: Draft) -> None:
    """Make every axis of one length empty, or leave it a single element."""
    data = [name for name in (*draft.inputs, *sorted(draft.constants)) if draft.values[name].dtype != np.int64]
    length = draft.pick(size for name in data for size in draft.values[name].shape if size > 1)
    if not all(has_trait(node.op, ANY_SHAPES | Trait.TAKES_EMPTY) for node in draft.nodes):
        raise InvalidGraph("ONNX says little of windows and norms over next to nothing")
    kept = slice(draft.draw.integer(0, 1))
    for name in data:
        array = draft.values[name]
        draft.values[name] = array[(*(kept if size == length else slice(None) for size in array.shape), ...)]


def _default_option(draft: Draft) -> None:
    def options(node: Node) -> list[str]:
        keys = [key for key in node.attributes if key in (*FLAGS, *FACTORS, "perm", "axes", "strides")]
        return keys + [""] * (has_trait(node.op, Trait.OPTIONAL_LAST) and len(node.inputs) > 2)

    index, key = draft.pick((index, key) for index, node in enumerate(draft.nodes) for key in options(node))
    node = draft.nodes[index]
    attributes = {other: value for other, value in node.attributes.items() if other != key}
    draft.nodes[index] = replace(node, attributes=attributes, inputs=node.inputs if key else node.inputs[:-1])


def _constant_nodes(draft: Draft) -> None:
    """Turn the initializers into Constant nodes, which exporters write just as often."""
    names = sorted(draft.constants)
    draft.nodes[:0] = [Node("Constant", (), (n,), {"value": draft.values[n]}, draft.graph.opset) for n in names]
    draft.constants.clear()


def _other_values(draft: Draft) -> None:
    """Change an input's values, since a rewrite may be wrong only on one sign, on zeros, or at the ends of a range."""
    name = draft.pick(name for name in draft.inputs if type_of(draft.values[name]).is_float)
    old, draw = as_float64(draft.values[name]), draft.draw
    spots = draw.rng().random(old.shape) < 0.3
    special = np.where(spots, draw.choice((0, 0, np.inf, -np.inf, np.nan)), old)
    with np.errstate(all="ignore"):
        new = draw.choice((-np.abs(old) - 0.25, np.abs(old) + 0.25, old * 64, old / 1024, special))
    if any(not has_trait(node.op, ANY_SHAPES) and name in node.inputs[1:] for node in draft.nodes):
        raise InvalidGraph("this may be a scale or the like, which cannot be just anything")
    draft.values[name] = store(np.asarray(new), type_of(draft.values[name]))


def _fed_or_constant(draft: Draft) -> None:
    name = draft.pick([*draft.inputs, *sorted(draft.constants)])
    if name in draft.inputs:
        draft.freeze(name)
    else:
        draft.feed(name)


def _symbolic_lengths(draft: Draft) -> None:
    leading_only = draft.draw.boolean()
    for name, (_, shape) in draft.inputs.items():
        draft.open_axes(name, range(1 if leading_only else len(shape or ())))


def open_batch_and_length(draft: Draft) -> None:
    """Make the batch and length axes symbolic, as in most exported models.
    Rewrites that need every length then do not apply, and others have their turn."""
    for name, (type_, shape) in draft.inputs.items():
        count = 2 if len(shape or ()) == 3 or not type_.is_float else 1  # never the channels of an image
        draft.open_axes(name, range(count))


def _swapped_operands(draft: Draft) -> None:
    index = draft.pick(
        index for index, node in enumerate(draft.nodes) if has_trait(node.op, ANY_SHAPES) and node.inputs[1:]
    )
    *others, first, second = draft.nodes[index].inputs
    draft.nodes[index] = replace(draft.nodes[index], inputs=(*others, second, first))


def _other_operand(draft: Draft) -> None:
    """Replace an operand, so that a pattern that reads one tensor twice now reads two, or the reverse."""
    index, position, name = draft.pick(draft.uses(lambda node, position, _: has_trait(node.op, ANY_SHAPES)))
    earlier = [*draft.inputs, *(result for node in draft.nodes[:index] for result in node.outputs if result)]
    tensor_type = TensorType.of(draft.values[name])
    alike = [other for other in earlier if other != name and TensorType.of(draft.values[other]) == tensor_type]
    if alike and draft.draw.boolean():
        draft.rewire(index, position, draft.pick(alike))
        return
    values = ANY.values(draft.draw.rng(), tensor_type.type, draft.values[name].shape, Style.EXACT)
    draft.rewire(index, position, draft.input(values))


def _sibling_operator(draft: Draft) -> None:
    index, family = draft.pick(
        (index, family) for index, node in enumerate(draft.nodes) for family in _SIBLINGS if node.op in family
    )
    draft.nodes[index] = replace(draft.nodes[index], op=draft.pick(op for op in family if op != draft.nodes[index].op))


def _extra_consumer(draft: Draft) -> None:
    made = (name for node in draft.nodes for name in node.outputs if name and name not in draft.outputs)
    inner = (name for name in made if not type_of(draft.values[name]).nesting)
    name = draft.pick([*inner, *sorted(draft.constants)] if draft.draw.boolean(0.3) else inner)
    if draft.is_given(name) or draft.draw.boolean():
        name = draft.insert(len(draft.nodes), draft.pick(("Neg", "Abs", "Identity")), name)
    draft.outputs.append(name)


def _no_op_between(draft: Draft) -> None:
    index, position, _ = draft.pick(draft.uses(lambda node, position, name: name not in draft.constants))
    removable_node(Spot(draft, index, position))


EDITS: Sequence[Callable[[Draft], None]] = (
    *(_other_attribute, _other_attribute, _other_attribute, _other_constant, _other_constant),
    *(_higher_rank, _higher_rank, _other_shape, _other_shape, _other_shape, _other_values, _fed_or_constant),
    *(_symbolic_lengths, _swapped_operands, _other_operand, _sibling_operator),
    *(_extra_consumer, _extra_consumer, _no_op_between, _degenerate_length, _default_option, _constant_nodes),
)
