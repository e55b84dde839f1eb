"""PyTorch's operations on shapes and tensors, node for node as its exporter writes them."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from graphcert.generate.graph_generator import GraphGenerator
from graphcert.ops.builder import Builder, Tensor, int64s
from graphcert.tensors.domains import Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import BOOL, INT64, ElementType

Length: TypeAlias = Tensor | int
END = 2**63 - 1

_OPSETS = (17, 17, 17, 14, 14, 13, 11, 18, 20, 21)


class Tracer(GraphGenerator):
    """A generator that writes one exported model.

    If that `is_dynamic`, its lengths are read from tensors, and otherwise they have been folded into constants.
    """

    def __init__(self, draw: Draw, type_: ElementType) -> None:
        super().__init__(draw, type_)
        self.builder = Builder(min(draw.choice(_OPSETS), draw.opset))
        self.style = draw.choice((Style.EXACT, Style.ORDINARY))
        self.is_dynamic, self._has_idle_casts = draw.boolean(0.7), draw.boolean(0.7)

    def to(self, x: Tensor, type_: ElementType) -> Tensor:
        """Cast a tensor. A model that does so to be safe has the node even if the type stays the same."""
        return x.op("Cast", to=type_.code) if self._has_idle_casts else x.cast(type_)

    def length(self, x: Tensor, axis: int) -> Tensor:
        if axis >= 0:
            return x.op("Shape").op("Gather", np.array(axis), axis=0)
        return self.with_axes("Squeeze", self.slice(x.op("Shape"), 0, axis, axis + 1 or END), [0])

    def lengths(self, x: Tensor) -> list[Tensor]:
        return [self.length(x, axis) for axis in range(len(x.shape))]

    def scalar(self, length: Length) -> Tensor:
        if isinstance(length, Tensor) and self.is_dynamic:
            return self.to(length, INT64)
        return self.builder.constant(np.array(_value(length)))

    def vector(self, *lengths: Length) -> Tensor:
        if not (self.is_dynamic and any(isinstance(each, Tensor) for each in lengths)):
            return self.builder.constant(int64s(map(_value, lengths)))
        parts = [each.unsqueeze(0) if isinstance(each, Tensor) else self.vector(each) for each in lengths]
        return self.builder.op("Concat", *parts, axis=0) if parts[1:] else parts[0]

    def halved(self, length: Tensor) -> Tensor:
        return self.to(self.to(length / 2, INT64), INT64)

    def view(self, x: Tensor, *lengths: Length) -> Tensor:
        return x.op("Reshape", self.vector(*lengths))

    def flatten(self, x: Tensor, axis: int) -> Tensor:
        """Join the axes from this one on."""
        if axis == 1:
            return x.op("Flatten", axis=1)
        return x.op("Reshape", self._with_leading(x, axis, self.vector(-1)))

    def _with_leading(self, x: Tensor, count: int, rest: Tensor) -> Tensor:
        shape = self.slice(x.op("Shape"), 0, 0, count).op("Concat", rest, axis=0)
        return shape if self.is_dynamic else self.builder.constant(shape.example)

    def slice(self, x: Tensor, axis: int, start: Length, end: Length = END, step: int = 1) -> Tensor:
        return x.op("Slice", self.vector(start), self.vector(end), int64s([axis]), int64s([step]))

    def cat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return self.builder.op("Concat", *parts, axis=axis)

    def roll(self, x: Tensor, axis: int, shift: int) -> Tensor:
        return self.cat([self.slice(x, axis, -shift), self.slice(x, axis, 0, -shift)], axis)

    def arange(self, start: Length, end: Length) -> Tensor:
        return self.builder.op("Range", self.scalar(start), self.scalar(end), np.array(1))

    def full(self, value: float, type_: ElementType, *lengths: Length) -> Tensor:
        return self.vector(*lengths).op("ConstantOfShape", value=np.array([value], type_.dtype))

    def expand(self, x: Tensor, *lengths: Length) -> Tensor:
        """Broadcast a tensor. A length of -1 keeps its axis, which ONNX asks to be written as 1."""
        return self.expand_to(x, self.vector(*lengths).op("Reshape", int64s([-1])))

    def expand_to(self, x: Tensor, shape: Tensor) -> Tensor:
        ones = shape.op("Shape").op("ConstantOfShape", value=int64s([1]))
        shape = ones.where(shape.op("Equal", ones * -1), shape)
        return x.op("Expand", shape if self.is_dynamic else shape.example)

    def repeat(self, x: Tensor, *counts: Length) -> Tensor:
        ones = self.vector(*counts).op("Shape").op("ConstantOfShape", value=int64s([1]))
        return x.op("Expand", ones).op("Tile", self.vector(*counts))

    def masked_fill(self, x: Tensor, mask: Tensor, value: float) -> Tensor:
        return x.like(value).where(self.to(mask, BOOL), x)

    def pad(self, x: Tensor, *widths: Length, mode: str = "constant") -> Tensor:
        """Pad a tensor. The widths come in pairs from the last axis back, and the graph puts them in ONNX's order."""
        given = self.vector(*widths)
        missing = 2 * len(x.shape) - given.op("Shape").op("Gather", int64s([0]), axis=0)
        pairs = self.cat([self.to(given, INT64), missing.op("ConstantOfShape", value=int64s([0]))], 0).reshape((-1, 2))
        pads = self.to(self.slice(pairs, 0, -1, -END, -1).transpose(1, 0).op("Reshape", int64s([-1])), INT64)
        return x.op("Pad", pads if self.is_dynamic else pads.example, mode=mode)

    def interpolate(self, x: Tensor, like: Tensor) -> Tensor:
        """Resize the spatial axes to those of another tensor, by a factor if there is a whole one."""
        options = self.draw.choice(
            (
                {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"},
                {"mode": "linear", "coordinate_transformation_mode": "half_pixel"},
                {"mode": "linear", "coordinate_transformation_mode": "align_corners"},
            )
        )
        absent = np.zeros(0, np.float32) if self.opset < 13 else None
        factors = np.array([1, 1, *np.divide(like.shape[2:], x.shape[2:])], np.float32)
        if (factors == np.rint(factors)).all() and self.draw.boolean():
            return x.op("Resize", absent, factors, **options)
        sizes = self.to(self.vector(*self.lengths(like)[2:]), INT64)
        return x.op("Resize", absent, absent, self._with_leading(x, 2, sizes), **options)

    def assign(self, x: Tensor, end: Length, values: Tensor) -> Tensor:
        """Write `x[..., :end] = values`, which becomes a scatter with an index for each element."""
        *leading, last = (self.arange(0, length) for length in self.lengths(x))
        rank, last = len(x.shape), self.slice(last, 0, 0, end)
        grids = [*(each.reshape((-1, *[1] * (rank - 1 - axis))) for axis, each in enumerate(leading)), last]
        shape = sum(grids[1:], grids[0]).op("Shape")
        indices = self.cat([self.expand_to(grid, shape).unsqueeze(-1) for grid in grids], -1)
        values = values.op("Expand", self.slice(x, rank - 1, 0, end).op("Shape"))
        return x.op(
            "ScatterND", indices, values.op("Reshape", self.cat([shape, self.slice(x.op("Shape"), 0, rank)], 0))
        )


def _value(length: Length) -> int:
    return int(length.example) if isinstance(length, Tensor) else length
