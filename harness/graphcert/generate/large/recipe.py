"""A large case as a function of a few named sizes, so that it can be made again at any others."""

import gc
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

import numpy as np

from graphcert.generate.fitting import fitted
from graphcert.generate.large import data
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.cases import Case, GraphCase
from graphcert.interface.description import Description
from graphcert.interface.errors import Unsupported
from graphcert.interface.extent import Extent, extent_of
from graphcert.ops import schema
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.graph import DEFAULT_OPSET, TensorType
from graphcert.ops.operator import several
from graphcert.ops.registry import OPERATORS
from graphcert.oracle.case_bounds import knowing
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import BFLOAT16, FLOAT16, FLOAT32, INT8, UINT8, ElementType, as_computed

T = TypeVar("T")
Sizes: TypeAlias = Mapping[str, int]

FLOATS, BYTES = (FLOAT32, FLOAT16, BFLOAT16), (INT8, UINT8)
INEXACT = 1 / 2  # the `share` of a recipe whose results are held to intervals
MANY_OPERANDS: dict[str, Any] = {"minor": ["operands"], "most": {"operands": 1025}}  # for a variadic operator


@dataclass(frozen=True)
class Recipe:
    """One kind of large case. `build` takes a `Stage` and the sizes, and returns the outputs.

    tensors
        The products of sizes and numbers, as in `M*K K*N`, that count against an effort's budget of elements.
    real
        Sizes from real models. A size that is left out is 1.
    minor
        Sizes that are mostly 1 or small, such as a batch.
    fixed
        Sizes that never vary with the others, such as a number of runs, each with its value at `ci`.
    rule
        The rule of the `large` family that the cases count for. Without one, `name` is an operator and the rule.
    sweep
        How many further cases `ci` has, each with one size beside a power of two.
    is_costly
        Whether it is to be tried only at its real sizes, and with all sizes large.
    """

    name: str
    build: Callable[..., Tensor | tuple[Tensor, ...]]
    tensors: str
    real: Sequence[Sizes] = ()
    minor: Sequence[str] = ()
    fixed: Sizes = field(default_factory=dict)
    most: Sizes = field(default_factory=dict)
    among: tuple[ElementType, ...] = (*FLOATS, *BYTES)
    needs: Sequence[str] = ()  # the operators that must take the type
    rule: str = ""
    since: int = 13
    share: float = 1
    sweep: int = 2
    has_weights: bool = False
    is_costly: bool = False

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def _products(self) -> list[list[str]]:
        return [word.split("*") for word in self.tensors.split()]

    @cached_property
    def names(self) -> list[str]:
        """The names of the sizes that vary."""
        factors = (each for product in self._products for each in product)
        return list(dict.fromkeys(each for each in factors if each.isalpha() and each not in self.fixed))

    @cached_property
    def small(self) -> Sizes:
        return dict.fromkeys(self.names, 5) | dict.fromkeys(self.minor, 1) | dict.fromkeys(self.fixed, 2)

    def elements(self, sizes: Sizes) -> float:
        return max(math.prod(sizes.get(each) or float(each) for each in product) for product in self._products)

    @cached_property
    def opsets(self) -> dict[ElementType, int]:
        """The types that the recipe can have, each with the first opset that allows it."""
        operators = [OPERATORS[name] for name in self.needs or [self.name]]
        known = range(schema.newest_opset(), self.since - 1, -1)
        found = {
            type_: opset
            for opset in known
            for type_ in self.among
            if all(each.types(opset, (type_,)) for each in operators)
        }
        return {type_: found[type_] for type_ in self.among if type_ in found}

    def opset_for(self, type_: ElementType, highest: int) -> int:
        if (needed := self.opsets[type_]) > highest:
            raise Unsupported(f"{self.name} on {type_} needs opset {needed}, and the backend ends at {highest}")
        return max(min(highest, DEFAULT_OPSET), needed)


@dataclass(frozen=True)
class Variant:
    """All that makes a case of a recipe, but for its sizes. In `turn` 0 every choice is the simplest."""

    recipe: Recipe
    type: ElementType
    opset: int
    seed: int
    turn: int
    has_constant_weights: bool
    device: Description = field(default_factory=Description, repr=False)

    def at(self, sizes: Sizes) -> GraphCase:
        case = fitted(self._built(sizes), self.device)
        gc.collect(0)  # a builder and its tensors refer to each other, and the collector counts objects, not bytes
        return case

    def _built(self, sizes: Sizes) -> GraphCase:
        stage, ordered = Stage(self), {name: sizes[name] for name in self.recipe.small}
        outputs = several(self.recipe.build(stage, **sizes))
        builder, graph = stage.builder, stage.builder.graph(outputs)

        def declared(types: Mapping[str, TensorType]) -> dict[str, TensorType]:
            return {name: each._replace(shape=stage.symbolic.get(name, each.shape)) for name, each in types.items()}

        graph = replace(graph, inputs=declared(graph.inputs), outputs=declared(graph.outputs))
        examples = {name: builder.inputs[name] for name in graph.inputs}
        runs = [examples | dict(changed) if changed else examples for changed in stage.runs or [{}]]
        shapes = (builder[name].shape for node in graph.nodes for name in (*node.inputs, *node.outputs) if name)
        arities = (max(len(node.inputs), len(node.outputs)) for node in graph.nodes)
        extent = extent_of(shapes, arities) | ({"runs": len(runs)} if runs[1:] else {})
        return knowing(GraphCase(graph.to_model(), runs[0], runs[1:], origin=Sized(self, ordered, extent)), graph)


@dataclass(frozen=True)
class Sized:
    """The origin of a large case: a variant at some sizes, and the extent that those come to."""

    variant: Variant
    sizes: Sizes
    extent: Extent


def sized(case: Case) -> Sized | None:
    """Return the origin of a case if it was made from a recipe."""
    return case.origin if isinstance(case, GraphCase) and isinstance(case.origin, Sized) else None


class Stage:
    """What a recipe builds on. Its choices must not depend on the sizes, so that they hold while those are reduced.

    `runs` has the inputs of each run that differ from the examples, and `symbolic` the declared shapes that vary.
    """

    def __init__(self, variant: Variant) -> None:
        self.type, self.builder, self._variant = variant.type, Builder(variant.opset), variant
        self.draw = Draw.seeded(variant.seed, variant.opset) if variant.turn else Draw.simplest(variant.opset)
        self.rng, self.room = self.draw.rng(), data.room(as_computed(variant.type, variant.device.numerics))
        self.runs: list[Arrays] = []
        self.symbolic: dict[str, tuple[int | str | None, ...]] = {}

    def in_turn(self, *options: T) -> T:
        """Take the option whose turn it is, so that a few cases cover the choice that matters most."""
        return options[self._variant.turn % len(options)]

    def stored(self, values: Array, type_: ElementType | None = None) -> Array:
        dtype = (type_ or self.type).dtype
        if dtype.kind not in "iub" and values.dtype.kind == "i":  # NumPy is slow from integers to 16-bit floats
            values = values.astype(np.float32)
        return values.astype(dtype, order="C", copy=False)

    def fed(self, name: str, values: Array, type_: ElementType | None = None) -> Tensor:
        return self.builder.input(name, self.stored(values, type_))

    def constant(self, name: str, values: Array | float, type_: ElementType | None = None) -> Tensor:
        return self.builder.constant(self.stored(np.asarray(values), type_), name)

    def weight(self, name: str, values: Array, type_: ElementType | None = None) -> Tensor:
        """Add a weight, fed or constant. A compiler may lay a constant out anew, and give it another kernel."""
        return (self.constant if self._variant.has_constant_weights else self.fed)(name, values, type_)

    def codes(self, shape: Sequence[int], start: int = 0) -> Array:
        """Number the elements by position. Signed bytes wrap, which leaves them as distinct as unsigned ones."""
        return data.codes(shape, max(self.room, 255), start)

    def whole(self, shape: Sequence[int], most: int) -> Array:
        return data.whole(self.rng, shape, most, self.type.lowest < 0)

    def factors(self, first: Sequence[int], second: Sequence[int]) -> tuple[Array, Array]:
        """Draw operands whose products, summed along the last axis of the second, leave some `room` for a bias."""
        length, room = second[-1], self.room - 8
        if (most := min(math.isqrt(room // length), 7)) > 1:
            return self.whole(first, most), self.whole(second, most)
        return self.whole(first, 2), data.thinned(self.rng, self.whole(second, 1), room // 2)

    def rows(self, values: Array, name: str = "x") -> Tensor:
        """Feed values of shape [A, I, L] as an input whose axis 1 is L, and which has no I if that is 1."""
        return self.fed(name, values[:, 0] if values.shape[1] == 1 else values.swapaxes(1, 2))


def sizes(names: str, *rows: Sequence[int]) -> list[dict[str, Any]]:
    """Turn each row of a table into a mapping from the `names` to its sizes."""
    return [dict(zip(names.split(), row, strict=True)) for row in rows]


def in_symbols(lengths: Sizes) -> str:
    return ", ".join(f"{name} = {size}" for name, size in lengths.items())
