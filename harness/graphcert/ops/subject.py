"""The tensors that an operator can be applied to."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from graphcert.interface.arrays import Array
from graphcert.tensors.domains import ANY, Domain
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import ElementType
from graphcert.tensors.values import VECTOR_LENGTHS

_MOST_ELEMENTS = 4096


@dataclass(frozen=True)
class Subject:
    """What an operator asks of its main operand, beyond the types in its schema.

    position
        The input that takes the subject. With None there is no such input, and the subject only suggests the type
        and shape of the result, as for ConstantOfShape.
    empty
        Whether an axis may have length 0.
    floats
        Whether only floats will do, as where the schema allows integers but does not say how to round to them.
    unless
        Rules out a type in an opset for any other reason.
    shape
        Draws the shape of a fresh subject, where few of those with the right rank would do.
    """

    ranks: range = range(9)
    domain: Domain = ANY
    position: int | None = 0
    empty: bool = True
    floats: bool = False
    unless: Callable[[ElementType, int], bool] = lambda type_, opset: False
    shape: Callable[[Draw], tuple[int, ...]] | None = None

    def admits(self, example: Array) -> bool:
        return example.ndim in self.ranks and (self.empty or example.size > 0) and self.domain.holds(example)

    def fresh_shape(self, draw: Draw) -> tuple[int, ...]:
        """Draw a shape of mostly short axes. One may be long or near a vector width, and now and then one is empty."""
        if self.shape:
            return self.shape(draw)
        rank = draw.choice([rank for rank in (1, 2, 2, 3, 3, 4, 4, 0, 5) if rank in self.ranks])
        shape = [draw.integer(1, 5 if rank < 4 else 3) for _ in range(rank)]
        if shape and draw.boolean(0.45):
            axis = draw.choice((-1, draw.integer(0, rank - 1)))
            others = math.prod(shape) // shape[axis]
            shape[axis] = draw.choice([size for size in VECTOR_LENGTHS if size * others <= _MOST_ELEMENTS])
        if shape and self.empty and draw.boolean(0.06):
            shape[draw.integer(0, rank - 1)] = 0
        return tuple(shape)


def at_least(rank: int, domain: Domain = ANY, empty: bool = True) -> Subject:
    return Subject(range(rank, 9), domain, empty=empty)
