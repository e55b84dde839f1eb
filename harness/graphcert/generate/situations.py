"""The situations that a compiler's analyses depend on. Each can be brought about at an operand of any node."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from graphcert.generate.attributes import with_other_attribute
from graphcert.generate.draft import Draft
from graphcert.generate.graph_generator import per_channel
from graphcert.generate.validation import ValidGraph
from graphcert.interface.arrays import Array
from graphcert.interface.errors import InvalidGraph
from graphcert.ops import schema
from graphcert.ops.builder import int64s
from graphcert.ops.graph import Graph, Node, TensorType, needed_for
from graphcert.ops.registry import has_trait, operator_named
from graphcert.ops.traits import Trait
from graphcert.tensors import types as t
from graphcert.tensors.domains import ANY, Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.rounding import as_float64, store


class Spot:
    """One operand of one node in a draft. `x` is the operand's value, and `y` that of the node's first result."""

    def __init__(self, draft: Draft, index: int, position: int) -> None:
        self.draft, self.index, self.position = draft, index, position
        self.x, self.y = draft.values[self.operand], draft.values[next(filter(None, self.node.outputs))]

    @property
    def node(self) -> Node:
        return self.draft.nodes[self.index]

    @property
    def operand(self) -> str:
        return self.node.inputs[self.position]

    @property
    def result(self) -> str:
        return self.node.outputs[0]

    def before(self, op: str, *inputs: str | Array, **attributes: Any) -> str:
        self.index += 1
        return self.draft.insert(self.index - 1, op, *map(self._named, inputs), **attributes)

    def at_the_end(self, op: str, *inputs: str | Array, **attributes: Any) -> str:
        return self.draft.insert(len(self.draft.nodes), op, *map(self._named, inputs), **attributes)

    def after(self, op: str, *inputs: str | Array, **attributes: Any) -> str:
        """Put a node on the result, in its place if that is an output, and return what it gives."""
        if self.result in self.draft.outputs:
            self.draft.outputs.remove(self.result)
        return self.returned(self.at_the_end(op, self.result, *inputs, **attributes))

    def returned(self, name: str) -> str:
        self.draft.outputs.append(name)
        return name

    def read(self, name: str) -> None:
        self.draft.rewire(self.index, self.position, name)

    def arranged(self, rearrange: Callable[[Array], Array], op: str, *inputs: Array, **attributes: Any) -> str:
        """Return a tensor with the operand's values in another arrangement. Of an input, that is fed."""
        if self.operand in self.draft.constants:
            return self.draft.constant(rearrange(self.x).copy())
        if self.operand in self.draft.inputs:
            return self.draft.input(rearrange(self.x))
        return self.before(op, self.operand, *inputs, **attributes)

    def computed(self) -> str:
        """Make the operand the result of a node, since no compiler overwrites an input or a weight."""
        if self.draft.is_given(self.operand):
            if not t.type_of(self.x).is_float:
                raise InvalidGraph("only floats are negated without loss")
            self.read(self.before("Neg", self.draft.input(np.asarray(-self.x))))
        return self.operand

    def read_last(self, name: str, like: Array) -> None:
        """Have a node read a tensor that cannot run before this one's result is there."""
        peak = self.at_the_end("ReduceMax", self.result, keepdims=0)
        peak = peak if like.dtype == self.y.dtype else self.at_the_end("Cast", peak, to=t.type_of(like).code)
        self.returned(self.at_the_end("Sub", name, peak))

    def weight(self) -> tuple[int, str]:
        """Pick a constant of the node for which any values are valid."""
        node = self.node
        free = {0, *operator_named(node.op).any_value_at, *(1, 2) * node.op.endswith("Normalization")}
        is_any = has_trait(node.op, Trait.BROADCASTS | Trait.SUMS_PRODUCTS) or node.op == "Concat"
        named = ((at, x) for at, x in enumerate(node.inputs) if x in self.draft.constants and (is_any or at in free))
        return self.draft.pick((at, name) for at, name in named if t.type_of(self.draft.values[name]).is_float)

    def sibling(self, node: Node) -> str:
        outputs = tuple(name and f"{self.draft.fresh_name()}_{at}" for at, name in enumerate(node.outputs))
        first = self.draft.fresh_name()
        self.draft.nodes.insert(self.index + 1, replace(node, outputs=(first, *outputs[1:])))
        return first

    def _named(self, operand: str | Array) -> str:
        return operand if isinstance(operand, str) else self.draft.constant(operand)


Situation: TypeAlias = Callable[[Spot], None]


def _like(spot: Spot, array: Array, shape: Sequence[int] | None = None) -> Array:
    return ANY.values(spot.draft.draw.rng(), t.type_of(array), array.shape if shape is None else shape, Style.EXACT)


def read_earlier(spot: Spot) -> None:
    """Have the operand read first by a node that could work in place."""
    spot.returned(spot.before(spot.draft.pick(("Relu", "Neg", "Abs")), spot.computed()))


def read_later(spot: Spot) -> None:
    spot.read_last(spot.computed(), spot.x)


def result_read_twice(spot: Spot) -> None:
    """Give the result a reader that may be fused with the node, and a second reader or a place among the outputs."""
    op = spot.draft.pick(("Relu", "Add", "Mul"))
    other = _like(spot, spot.y, spot.draft.pick((per_channel(spot.y.shape), spot.y.shape[-1:], ())))
    spot.after(op, *([] if op == "Relu" else [other]))
    spot.returned(spot.at_the_end("Neg", spot.result) if spot.draft.draw.boolean() else spot.result)


def weight_shared(spot: Spot) -> None:
    """Give the node's weights to a sibling on other data, and scale its result, which a compiler may fold in."""
    position, _ = spot.weight()
    if not t.type_of(spot.y).is_float:
        raise InvalidGraph("only floats are scaled")
    inputs = list(spot.node.inputs)
    if position != spot.position:
        # The last bits of a computed operand differ between processors, and a seed's cases must not.
        # So it is rounded, at points that round numbers keep clear of.
        is_computed = not spot.draft.is_given(spot.operand) and t.type_of(spot.x).is_float
        values = store(np.floor(as_float64(spot.x) * 4 + 0.37) / 4, t.type_of(spot.x)) if is_computed else spot.x
        inputs[spot.position] = spot.draft.input(np.roll(values, 1))
    sibling, draw = spot.sibling(replace(spot.node, inputs=tuple(inputs))), spot.draft.draw
    factor = store(draw.rng().choice([2.0, -1, 4], draw.choice((per_channel(spot.y.shape), ()))), t.type_of(spot.y))
    spot.returned(spot.at_the_end(draw.choice(("Mul", "Mul", "Add")), sibling, factor))
    if draw.boolean():
        spot.after("Mul", np.asarray(-factor))


def weight_read_otherwise(spot: Spot) -> None:
    """Read a weight as plain data too, so that it cannot be packed or rewritten in its place."""
    _, name = spot.weight()
    spot.returned(spot.at_the_end("Sub", name, spot.draft.input(_like(spot, spot.draft.values[name]))))


def view_of_live_base(spot: Spot) -> None:
    """Make the operand a view, whole or at an offset, of a tensor that is read later."""
    operand, flat = spot.computed(), int64s([-1])
    if spot.x.ndim and spot.draft.draw.boolean():
        base = spot.before("Concat", spot.draft.input(_like(spot, spot.x)), operand, axis=0)
        spot.read(spot.before("Slice", base, int64s([len(spot.x)]), int64s([2 * len(spot.x)]), int64s([0])))
    else:
        base = spot.before("Abs" if (spot.x >= 0).all() else "Identity", spot.before("Reshape", operand, flat))
        spot.read(spot.before("Reshape", base, int64s(spot.x.shape)))
    spot.read_last(base, spot.x)


def view_outlives_base(spot: Spot) -> None:
    """Keep a view of the result beyond its last direct reader, which could work in place."""
    view = spot.at_the_end("Reshape", spot.result, int64s([-1]))
    last = spot.after(spot.draft.pick(("Relu", "Neg")))
    spot.draft.outputs.remove(last)
    spot.returned(spot.at_the_end("Concat", view, spot.at_the_end("Reshape", last, int64s([-1])), axis=0))


def kept_by_subgraph(spot: Spot) -> None:
    """Read the operand, the result or a weight once more, from a branch alone."""
    draft, opset = spot.draft, spot.node.opset
    name, value = draft.pick(
        ((spot.operand, spot.x), (spot.result, spot.y), *((x, draft.values[x]) for x in spot.node.inputs[1:2] if x))
    )
    name = spot.computed() if name == spot.operand and name in draft.inputs else name
    spot.after("Neg" if t.type_of(spot.y).lowest else "Identity")
    result = draft.fresh_name()

    def branch(op: str) -> Graph:
        return Graph(
            {}, {}, (Node(op, (name,), (result + op,), opset=opset),), {result + op: TensorType.of(value)}, opset
        )

    branches = {"then_branch": branch("Identity"), "else_branch": branch("Abs")}
    choice = Node("If", (draft.input(np.array(True)),), (), branches, opset)
    draft.nodes.append(replace(choice, outputs=(spot.returned(draft.fresh_name()),)).capturing())


def transposed(spot: Spot) -> None:
    """Give the node a transposed operand, and transpose its result back, so that its axes must follow."""
    rank, draw = spot.x.ndim, spot.draft.draw
    if rank < 2:
        raise InvalidGraph("a vector has no other layout")
    swapped, channels_first = [*range(rank - 2), rank - 1, rank - 2], [0, rank - 1, *range(1, rank - 1)]
    order = draw.choice((swapped, channels_first, draw.shuffled(range(rank))))
    back = np.argsort(order).tolist()
    source = spot.arranged(lambda x: x.transpose(back), "Transpose", perm=back)
    spot.read(spot.before("Transpose", source, perm=order))
    if spot.y.ndim == rank and draw.boolean(0.7):
        spot.after("Transpose", perm=back)


def between_convolutions(spot: Spot) -> None:
    """Put the node between two convolutions that keep their values, and whose blocked layout it may take on."""

    def neutral(x: Array) -> Array:
        return np.eye(x.shape[1], dtype=x.dtype).reshape(*x.shape[1:2] * 2, *[1] * (x.ndim - 2))

    if spot.x.ndim < 3 or not t.type_of(spot.x).is_float or not (spot.x.size and spot.y.size):
        raise InvalidGraph("only an image has a blocked layout")
    spot.read(spot.before("Conv", spot.operand, neutral(spot.x)))
    if spot.y.ndim > 2 and spot.y.dtype == spot.x.dtype:
        spot.after("Conv", np.roll(neutral(spot.y), 1, 0))


def twin_by_attribute(spot: Spot) -> None:
    """Add a sibling that differs in one attribute or setting, or in the order of its operands."""
    node, rank = spot.node, spot.draft.values[spot.node.first_given].ndim
    has_free_window = node.attributes.keys().isdisjoint({"auto_pad", "output_shape"})
    if has_trait(node.op, Trait.BROADCASTS) and node.inputs[1:]:
        twin = replace(node, inputs=(*node.inputs[:-2], node.inputs[-1], node.inputs[-2]))
    elif schema.has_attribute(node.op, node.opset, "dilations") and has_free_window:
        key = spot.draft.pick(("strides", "dilations"))
        first, *others = node.get(key, [1] * (rank - 2))
        twin = replace(node, attributes={**node.attributes, key: [first + 1, *others]})
    elif node.op in ("Slice", "Gather", "Tile") and node.inputs[1] in spot.draft.constants:
        nudged = spot.draft.constant(np.asarray(np.minimum(spot.draft.values[node.inputs[1]], 98) + 1))
        twin = replace(node, inputs=(node.inputs[0], nudged, *node.inputs[2:]))
    else:
        twin = with_other_attribute(spot.draft.draw, node, rank)
    spot.returned(spot.sibling(twin))


def twin_by_weight(spot: Spot) -> None:
    """Add a sibling whose weight differs in one element, or has the same bytes in another shape."""
    (position, name), draw = spot.weight(), spot.draft.draw
    other = spot.draft.values[name].copy()
    if other.ndim > 1 and has_trait(spot.node.op, Trait.BROADCASTS) and draw.boolean():
        other = other.reshape(other.shape[::-1])
    elif other.size:
        other.flat[draw.choice((-1, other.size // 2))] += other.dtype.type(draw.choice((1, 2**-6)))
    inputs = spot.node.inputs
    twin = (*inputs[:position], spot.draft.constant(other), *inputs[position + 1 :])
    spot.returned(spot.sibling(replace(spot.node, inputs=twin)))


def other_widths(spot: Spot) -> None:
    """Let tensors of the operand's shape, but of other widths, die and come to life around the node."""
    first, second = spot.draft.draw.shuffled((t.INT8, t.FLOAT16, t.INT64, t.FLOAT64, t.INT32))[:2]
    values = as_float64(_like(spot, np.zeros(spot.x.shape, np.float32)))
    numbers = spot.draft.input(np.rint(values * 4).astype(np.float32))
    early = spot.before("Cast", spot.before("Abs", spot.before("Cast", numbers, to=first.code)), to=second.code)
    spot.computed()
    spot.read_last(spot.at_the_end("Cast", early, to=t.FLOAT32.code), spot.draft.values[numbers])


def widened(spot: Spot) -> None:
    """Compute all that leads to the operand in float16, and widen it just before the node."""
    draft = spot.draft
    nodes = needed_for(draft.nodes, [spot.operand])[0]
    given = {spot.operand, *(name for node in nodes for name in node.inputs if name)}
    narrowed = {name for name in given if draft.is_given(name) and draft.values[name].dtype == np.float32}
    if spot.x.dtype != np.float32 or not narrowed:
        raise InvalidGraph("only float32 is widened to")
    for name in narrowed:
        draft.values[name] = store(draft.values[name], t.FLOAT16)
    spot.read(spot.before("Cast", spot.operand, to=t.FLOAT32.code))


def special_weights(spot: Spot) -> None:
    """Give a weight values that invite a short cut: zeros, ones, one number, a dead channel, or an identity."""
    (position, name), draw = spot.weight(), spot.draft.draw
    old = as_float64(spot.draft.values[name])
    first = np.indices(old.shape)[draw.choice((0, -1))] == 0 if old.ndim else np.array(True)
    diagonal = np.equal(*np.indices(old.shape)[:2]) if old.ndim > 1 else first
    forms = (
        0 * old,
        0 * old + 1,
        0 * old - 1,
        np.where(first, 0, old),
        np.where(first, old, 1),
        -np.abs(old),
        1.0 * diagonal,
    )
    new = store(np.asarray(draw.choice(forms), np.float64), t.type_of(spot.draft.values[name]))
    spot.draft.rewire(spot.index, position, spot.draft.constant(new))


def removable_node(spot: Spot) -> None:
    """Put a node that changes nothing on the way to the operand."""
    x = spot.x
    no_ops: list[tuple[str, list[Array], dict[str, Any]]] = [
        *(("Identity", [], {}), ("Dropout", [], {}), ("Cast", [], {"to": t.type_of(x).code})),
        *(("Mul", [np.ones((), x.dtype)], {}), ("Add", [np.zeros((), x.dtype)], {})),
        *(("Reshape", [int64s(x.shape)], {}), ("Expand", [int64s(x.shape)], {})),
        ("Transpose", [], {"perm": list(range(x.ndim))}),
    ]
    op, operands, attributes = spot.draft.pick(no_ops)
    spot.read(spot.before(op, spot.operand, *operands, **attributes))


def shape_from_data(spot: Spot) -> None:
    """Compute a setting of the node, or else the operand's shape, from floats that are fed."""
    draft = spot.draft

    def from_data(numbers: Array) -> str:
        return spot.before("Cast", spot.before("Neg", draft.input(np.asarray(-numbers, np.float32))), to=t.INT64.code)

    constants = ((at, draft.values[name]) for at, name in enumerate(spot.node.inputs) if name in draft.constants)
    settings = [(at, x) for at, x in constants if x.dtype == np.int64 and x.size and np.abs(x).max() < 2**11]
    if settings and draft.draw.boolean(0.7):
        position, numbers = draft.pick(settings)
        name = from_data(numbers)
        draft.rewire(spot.index, position, name)
    elif spot.x.ndim and spot.x.size:
        spot.read(
            spot.before("Reshape", spot.arranged(np.ravel, "Reshape", int64s([-1])), from_data(int64s(spot.x.shape)))
        )
    else:
        raise InvalidGraph("a scalar has no lengths")


def names_out_of_order(spot: Spot) -> None:
    """Name the tensors so that they sort in another order, or become equal once made into identifiers."""
    draft = spot.draft
    if any(node.bodies for node in draft.nodes):
        raise InvalidGraph("the names in a body would have to follow")
    spot.returned(spot.at_the_end("Abs" if t.type_of(spot.x).is_float else "Identity", spot.operand))
    old = [*draft.inputs, *sorted(draft.constants), *(name for node in draft.nodes for name in node.outputs if name)]
    schemes: Sequence[Callable[[int], str]] = (
        lambda n: str(12 - n) if n < 12 else str(n * 7),
        lambda n: f"input.{len(old) - n}",
        lambda n: f"a{'._/:'[n % 4]}{n // 4}",
        lambda n: f"{'xX'[n % 2]}{'_' * (n // 2)}",
    )
    names = dict(zip(old, map(draft.pick(schemes), range(len(old))), strict=True))
    draft.nodes = [node.renamed(names) for node in draft.nodes]
    draft.inputs = {names[name]: draft.inputs[name] for name in reversed(draft.inputs)}
    draft.constants = {names[name] for name in draft.constants}
    draft.outputs = [names[name] for name in reversed(draft.outputs)]
    draft.values = {names[name]: x for name, x in draft.values.items() if name in names}


SITUATIONS: dict[str, Situation] = {
    each.__name__.replace("_", "-"): each
    for each in (
        *(read_earlier, read_later, result_read_twice, weight_shared, weight_read_otherwise),
        *(view_of_live_base, view_outlives_base, kept_by_subgraph, transposed, between_convolutions),
        *(twin_by_attribute, twin_by_weight, other_widths, widened, special_weights, removable_node),
        *(shape_from_data, names_out_of_order),
    )
}


def spot_in(draft: Draft, op: str = "") -> Spot:
    """Pick a tensor of data that a node reads: a node of this operator, if one is named."""

    def is_data(node: Node, position: int, name: str) -> bool:
        is_setting = (
            position > 0 and not has_trait(node.op, Trait.BROADCASTS | Trait.SUMS_PRODUCTS) and node.op != "Concat"
        )
        is_plain = all(x and not t.type_of(draft.values[x]).nesting for x in (name, node.outputs[0]))
        return op in ("", node.op) and is_plain and not (is_setting or node.bodies)

    uses = draft.uses(is_data)
    index, position, _ = draft.pick([use for use in uses if use[2] not in draft.constants] or uses)
    return Spot(draft, index, position)


def any_situation(draft: Draft) -> None:
    draft.pick(SITUATIONS.values())(spot_in(draft))


def situated(draw: Draw, original: ValidGraph, name: str, op: str) -> ValidGraph:
    """Bring about a situation at a node of this operator, or raise `InvalidGraph`."""
    draft = Draft(draw, original)
    SITUATIONS[name](spot_in(draft, op))
    return draft.finished()
