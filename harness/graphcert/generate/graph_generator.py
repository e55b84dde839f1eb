"""The site at which larger graphs are built: it reuses tensors, and favours constants that invite rewrites."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from graphcert.generate.attributes import with_other_attribute
from graphcert.generate.validation import GENERATOR_NUMERICS
from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.ops import schema
from graphcert.ops.builder import Builder, Tensor, int64s
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.registry import OPERATORS
from graphcert.ops.site import Site
from graphcert.oracle.bounds import Bounder
from graphcert.oracle.evidence import Evidence
from graphcert.tensors import types as t
from graphcert.tensors.domains import ANY, Domain, Style
from graphcert.tensors.draw import Draw
from graphcert.tensors.interval import Interval
from graphcert.tensors.masks import some
from graphcert.tensors.rounding import as_float64, store

T = TypeVar("T")

FOLDABLE_NUMBERS = (1, 0, -1, 2, 0.5, 3, -2)
TIGHT_SHARE = 0.9

# Those that exporters write most, and that compilers therefore rewrite most.
COMMON_OPERATORS = (
    *("Add", "Sub", "Mul", "Div", "Neg", "Abs", "Pow", "Sqrt", "Reciprocal", "Exp", "Log", "Min", "Max", "Clip"),
    *("Relu", "LeakyRelu", "Sigmoid", "Tanh", "Softmax", "Where", "Equal", "Less", "Not", "Cast", "Identity"),
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Expand", "Concat", "Split", "Slice", "Gather"),
    *("Pad", "Tile", "Shape", "MatMul", "Gemm", "Conv", "MaxPool", "AveragePool", "BatchNormalization"),
    *("LayerNormalization", "ReduceSum", "ReduceMean", "ReduceMax", "QuantizeLinear", "DequantizeLinear"),
)

_TYPES = (*[t.FLOAT32] * 10, *[t.FLOAT16, t.FLOAT64, t.INT32] * 2, t.INT64, t.INT8, t.UINT8, t.BFLOAT16)
_STYLES = (*[Style.EXACT] * 8, *[Style.ORDINARY] * 8, Style.SPREAD, Style.LARGE, Style.SPECIAL)
# Compilers match each rewrite to a range of opsets, so old ones reach other code.
_OPSETS = (17, 17, 17, 18, 19, 21, 21, 13, 13, 11, 14, 20)
_MOST_ELEMENTS = 20_000


class GraphGenerator(Site):
    """A site that builds a graph of several nodes.

    `type` is the graph's main element type. In some graphs all axes have one length, so that mixing them up
    gives wrong values and not an error.
    """

    known_types = (t.BOOL, t.INT8, t.UINT8, t.INT32, t.INT64, t.FLOAT16, t.FLOAT32, t.FLOAT64)

    def __init__(self, draw: Draw, type_: t.ElementType | None = None) -> None:
        opset = min(draw.choice((*_OPSETS, draw.opset)), draw.opset)
        super().__init__(draw, Builder(opset), draw.choice(_STYLES))
        self.type = type_ or draw.choice(_TYPES)
        self.made: list[Tensor] = []  # what `keep` has kept
        self._length = draw.choice((None, None, None, 2, 3, 4))
        self.bounds: dict[str, Interval] = {}  # of all that `made` depends on
        self._bounded_nodes = 0

    def size(self) -> int:
        return self._length or self.draw.choice((2, 3, 4, 2, 3, 4, 5, 1, 1, 8))

    def operand(self, type_: t.ElementType, shape: Sequence[int], domain: Domain = ANY) -> Tensor:
        if self.draw.boolean(0.4):
            known = [*self.made, *(self.builder[name] for name in self.builder.inputs)]
            fitting = [x for x in known if x.type is type_ and x.shape == tuple(shape) and domain.holds(x.example)]
            if fitting:
                return self.draw.choice(fitting)
        if self.draw.boolean(0.25):
            foldable = filled(shape, self.draw.choice(FOLDABLE_NUMBERS), type_)
            if domain.holds(foldable):
                return self.place(foldable, fed=False)
        return super().operand(type_, shape, domain)

    def fresh(self, type_: t.ElementType, shape: Sequence[int], domain: Domain, fed: bool) -> Tensor:
        """Make a new tensor. Special values are only fed, and are zeros, infinities and NaN.

        At the ends of a float's range, and with infinite weights, it depends on the grouping whether a result
        overflows, and compilers are free to regroup.
        """
        is_plain = self.style is Style.SPECIAL and type_.is_float and not fed
        values = domain.values(self.rng(), type_, shape, Style.ORDINARY if is_plain else self.style)
        if self.style is Style.SPECIAL and type_.is_float:
            sizes, limit = np.abs(as_float64(values)), type_.highest**0.25
            is_extreme = np.isfinite(sizes) & (sizes != 0) & ((sizes > limit) | (sizes < 1 / limit))
            values = np.where(is_extreme, domain.values(self.rng(), type_, shape, Style.ORDINARY), values)
        return self.place(values, fed)

    def given(self, array: Array) -> Tensor:
        return self.place(array, fed=self.draw.boolean(0.1))

    def certain_values(self) -> Array:
        bounds, values = self._bounded(self.x), self.x.example
        return np.where((bounds.lo == bounds.hi) & (bounds.lo != 0) & ~bounds.nan, values, np.zeros_like(values))

    def compatible(self, shape: Sequence[int]) -> tuple[int, ...]:
        return (1,) * self.draw.integer(0, len(shape) + 1) if self.draw.boolean(0.3) else super().compatible(shape)

    def grow(self, operator: Operator, x: Tensor) -> list[Tensor]:
        """Add a drawn node on `x` and return its results. Add nothing unless they are defined, with tight bounds."""
        first = len(self.builder.nodes)
        results = (self.apply(operator, x) if self.accepts(operator, x) else None) or []
        return results if self.keep(first, results) else []

    def keep(self, first: int, results: Sequence[Tensor]) -> bool:
        """Tell whether the results are worth judging. If they are not, take back the nodes from `first` on."""
        try:
            is_worthwhile = bool(results) and all(self._is_worthwhile(result) for result in results)
        except (CannotJudge, InvalidGraph):
            is_worthwhile = False
        if is_worthwhile:
            self.made += results
        else:
            del self.builder.nodes[first:]
            self._bounded_nodes = min(self._bounded_nodes, first)
        return is_worthwhile

    def _is_worthwhile(self, x: Tensor) -> bool:
        if x.type.nesting or x.example.size > _MOST_ELEMENTS:
            return False
        evidence = Evidence.of(self._bounded(x))
        return evidence.decided >= TIGHT_SHARE * evidence.elements

    def _bounded(self, x: Tensor) -> Interval:
        for node in self.builder.nodes[self._bounded_nodes :]:
            names = filter(None, node.inputs)
            operands = {name: self.bounds.get(name) or Interval.point(self.builder[name].example) for name in names}
            results = Bounder(GENERATOR_NUMERICS).node(node, operands)
            if any(some(bounds.undefined) for bounds in results.values()):
                raise CannotJudge(f"ONNX does not define this {node.op}")
            self.bounds |= operands | results
            self._bounded_nodes += 1
        return self.bounds.get(x.name) or Interval.point(x.example)

    # The rest is the vocabulary of idioms.

    def shape(self, least_rank: int = 1, most_rank: int = 4) -> tuple[int, ...]:
        return tuple(self.size() for _ in range(self.draw.integer(least_rank, most_rank)))

    def fed(self, shape: Sequence[int] | None = None, domain: Domain = ANY) -> Tensor:
        """Return a new input, or now and then a node's result on one, since some rewrites leave inputs alone."""
        x = self.fresh(self.type, self.shape() if shape is None else shape, domain, fed=True)
        return x.op("Neg" if domain is ANY and self.type.lowest else "Abs") if self.draw.boolean(0.15) else x

    def weight(self, shape: Sequence[int], domain: Domain = ANY) -> Tensor:
        return self.fresh(self.type, shape, domain, fed=False)

    def either(self, shape: Sequence[int], domain: Domain = ANY) -> Tensor:
        return self.fed(shape, domain) if self.draw.boolean() else self.weight(shape, domain)

    def number(self, *options: float) -> Tensor:
        return self.place(filled((), self.draw.choice(options or FOLDABLE_NUMBERS), self.type), fed=False)

    def one_of(self, x: Tensor, *names: str) -> Tensor:
        """Apply one of the named operators to `x`. With no names, apply any, but mostly a common one."""
        names = names or (COMMON_OPERATORS if self.draw.boolean(0.6) else tuple(OPERATORS))
        for _ in range(8):
            operator = OPERATORS[self.draw.choice(names)]
            if self.accepts(operator, x) and (results := self.apply(operator, x)):
                return results[0]
        raise InvalidGraph("no operator takes this tensor")

    def twin(self, node: Node, rank: int | None = None) -> list[Tensor]:
        """Add the node again, most often with one attribute changed. `rank` defaults to its first operand's."""
        first = self.builder[node.first_given]
        twin = replace(node, outputs=tuple(self.builder.fresh_name() for _ in node.outputs))
        rank = len(first.shape) if rank is None else rank
        return self.builder.add(with_other_attribute(self.draw, twin, rank) if self.draw.boolean(0.8) else twin)

    def one_form(self, *forms: Callable[[], T]) -> T:
        """Choose one form and build only that one, since the others may not suit the type or the opset."""
        return self.draw.choice(forms)()

    def commuted(self, op: str, a: Tensor, b: Tensor) -> Tensor:
        return b.op(op, a) if self.draw.boolean() else a.op(op, b)

    def split(self, x: Tensor, axis: int, sizes: Sequence[int]) -> list[Tensor]:
        """Split a tensor into parts whose sizes are an attribute in old opsets, and an input in new ones."""
        if schema.has_attribute("Split", self.opset, "split"):
            return self.builder.op_with_outputs(len(sizes), "Split", x, axis=axis, split=list(sizes))
        return self.builder.op_with_outputs(len(sizes), "Split", x, int64s(sizes), axis=axis)

    def with_axes(self, op: str, x: Tensor, axes: Sequence[int], **attributes: Any) -> Tensor:
        """Apply an operator whose axes are an attribute in old opsets, and an input in new ones."""
        if schema.has_attribute(op, self.opset, "axes"):
            return x.op(op, axes=list(axes), **attributes)
        return x.op(op, int64s(axes), **attributes)


def per_channel(shape: Sequence[int]) -> tuple[int, ...]:
    """Give the shape of an operand that has one value for each channel of a tensor of this shape."""
    return tuple(size if axis == 1 else 1 for axis, size in enumerate(shape))[1:]


@np.errstate(all="ignore")
def filled(shape: Sequence[int], number: float, type_: t.ElementType) -> Array:
    """Return an array filled with the value of the type that is nearest to the number."""
    return store(np.full(tuple(shape), number if type_.is_float else max(round(number), type_.lowest)), type_)
