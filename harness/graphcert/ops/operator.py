"""The record that describes an operator."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from graphcert.interface.arrays import Array
from graphcert.ops.graph import Node
from graphcert.tensors.interval import Interval
from graphcert.tensors.types import ElementType

if TYPE_CHECKING:
    from graphcert.ops.builder import Tensor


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
    """

    name: str
    values: Callable[..., Array | tuple[Array, ...]]
    _: KW_ONLY
    bound: Callable[..., Interval | tuple[Interval, ...]] | None = None
    expand: Callable[..., "Tensor | tuple[Tensor, ...]"] | None = None
    gradient: Callable[..., Sequence["Tensor | None"]] | None = None
    rounds: bool = False
    random: bool = False
    result_types: Callable[[Node, Sequence[Any]], Sequence[ElementType]] = _like_first_input


def no_gradient(node: Node, dy: "Tensor", y: "Tensor", *inputs: "Tensor") -> Sequence[None]:
    """For results that are constant between jumps."""
    return [None] * len(inputs)


def several(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)
