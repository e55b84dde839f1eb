"""The record that describes an operator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

from graphcert.interface.arrays import Array
from graphcert.ops import schema
from graphcert.ops.constraints import broadcast
from graphcert.ops.graph import Node
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors.exact import Terms
from graphcert.tensors.interval import Interval
from graphcert.tensors.types import TYPES, ElementType

_ANY_SUBJECT = Subject()


def _like_first_input(node: Node, types: Sequence[Any]) -> Sequence[ElementType]:
    return [types[0]] * len(node.outputs)


@dataclass(frozen=True)
class Operator:
    """What we know about one ONNX operator. Each function takes an absent optional input as None.

    values(node, *arrays)
        The results. An operator that `rounds` gets its floats widened, and its results are then rounded to
        `result_types(node, input_types)`; any other gets and returns arrays in their own types. A `random` operator
        takes a NumPy generator after the node.
    bound(node, numerics, *intervals)
        The acceptable results.
    expand(node, *tensors)
        The same results from plainer operators. They then give the bound and the gradient, if the record has none.
    gradient(node, dy, y, *tensors)
        The gradient for each input, or None, from that of the first output `y`. Broadcasting is undone by the caller.
    exact, aligned
        Rules from `exactness` and `alignment`, which make large tensors quick to judge, and in little memory. A record
        with an expansion needs no `exact`, and an elementwise one no `aligned`. Leaving them out is always safe.
    shape(node, *arrays)
        The shape of the only result, which has the first operand's type. It is for operators that ONNX does not know.
    constraint(node, *arrays)
        Whether the node meets what ONNX's text asks of it, as far as ONNX's checker does not see to that.
    strict_constraint(node, *arrays)
        Whether it also meets what the text asks and most runtimes do not. A user's model is judged without that, but
        no generated or reduced graph breaks it, since a compiler may rely on it.
    draw(site)
        Adds one valid node on `site.x`, a tensor that the site `accepts`, and returns its outputs; or adds none and
        returns None. Call it through `Site.apply`. An operator with one input and no attributes needs none.
    readings, poor_readings
        Records whose bounds are legal too: where ONNX can be read in another way, and where its own formula is
        numerically poor. An answer is held against them only if it misses this record's. One that `differs` on only
        some nodes says so, which saves time.
    earlier
        The record for the versions before `since`.
    """

    name: str
    values: Callable[..., Array | tuple[Array, ...]]
    _: KW_ONLY
    bound: Callable[..., Interval | tuple[Interval, ...]] | None = None
    expand: Callable[..., Any] | None = None
    gradient: Callable[..., Sequence[Any]] | None = None
    exact: Callable[..., Terms | bool] | None = None
    aligned: Callable[..., Sequence[Sequence[int | None]]] | None = None
    shape: Callable[..., tuple[int, ...]] | None = None
    draw: Callable[[Any], Any] | None = None
    subject: Subject = _ANY_SUBJECT
    rounds: bool = False
    random: bool = False
    result_types: Callable[[Node, Sequence[Any]], Sequence[ElementType]] = _like_first_input
    constraint: Callable[..., object] | None = None
    strict_constraint: Callable[..., object] = lambda node, *arrays: True
    choices: Mapping[str, Sequence[str | int]] = field(default_factory=dict)  # of its enumerated attributes
    traits: Trait = Trait.NONE
    any_value_at: tuple[int, ...] = ()  # operands for which every value is valid, beside those that broadcast
    rewritten_like: str = ""  # an operator that one rewrite usually treats alike
    since: int = 7  # the record holds for the version in this opset, and for later ones
    readings: Sequence["Operator"] = ()
    poor_readings: Sequence["Operator"] = ()
    differs: Callable[[Node], object] = lambda node: True
    earlier: "Operator | None" = None
    own_types: Sequence[ElementType] = ()  # of a subject, outside the default domain
    weakness: str = "long-sum"  # the rule of the `stability` family that a legal but poor result breaks

    def having(self, traits: Trait = Trait.NONE, **fields: Any) -> Self:
        return replace(self, traits=self.traits | traits, **fields)

    def admits(self, node: Node, operands: Sequence[Array | None]) -> bool:
        """Tell whether the subject has enough axes, the operands broadcast if they must, and `constraint` is met."""
        position = self.subject.position
        subject = operands[position] if position is not None and position < len(operands) else None
        if subject is not None and subject.ndim < self.subject.ranks.start:
            return False
        if Trait.BROADCASTS in self.traits and broadcast(*(x.shape for x in operands if x is not None)) is None:
            return False
        return self.constraint is None or bool(self.constraint(node, *operands))

    def types(self, opset: int, among: tuple[ElementType, ...] = TYPES) -> Sequence[ElementType]:
        """Return the types that a subject may have. There are none in an opset that lacks the operator."""
        if self.own_types:
            return [type_ for type_ in self.own_types if type_ in among]
        allowed = schema.allowed_types(self.name, opset, self.subject.position, among)
        return [
            type_
            for type_ in allowed
            if (type_.is_float or not self.subject.floats) and not self.subject.unless(type_, opset)
        ]


def no_gradient(node: Node, dy: object, y: object, *inputs: object) -> Sequence[None]:
    """Give no gradient to any input. This is the rule for results that are constant between jumps."""
    return [None] * len(inputs)


def several(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)
