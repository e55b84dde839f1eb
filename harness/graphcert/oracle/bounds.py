"""Carrying intervals of acceptable values through a graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cache
from typing import TypeAlias

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.numerics import Numerics
from graphcert.interface.thresholds import FINE
from graphcert.ops.builder import Builder
from graphcert.ops.graph import Graph, Node, walk
from graphcert.ops.operator import Operator, several
from graphcert.ops.registry import operator_for, operator_named
from graphcert.ops.traits import Trait
from graphcert.ops.validity import diagnosed
from graphcert.oracle.declared import as_given, for_integers, in_float64, quantized_layers, within_error
from graphcert.tensors.conversion import widened
from graphcert.tensors.interval import Interval, one_of
from graphcert.tensors.masks import every
from graphcert.tensors.rounding import round_stochastically, spacing
from graphcert.tensors.settling import as_declared
from graphcert.tensors.types import BFLOAT16, FLOAT8_E8M0, FLOAT16, FLOAT32, FLOAT64

# For finding what is undefined, which must not depend on the backend.
ANY_NUMERICS = Numerics(cast_rounding="either", float_to_int="either", casts_via_float32=True)
# By a node's outputs: the bounds of its operands, and those of its results.
NodeCache: TypeAlias = dict[tuple[str, ...], tuple[list[Interval], list[Interval]]]


class Deviation(IntEnum):
    """Which of an operator's readings are allowed. Each takes in the one before."""

    USUAL = 0
    ACCURATE = 1  # every reading that is numerically sound
    LEGAL = 2

    def of(self, operator: Operator, node: Node) -> list[Operator]:
        others = [operator.readings, operator.poor_readings][:self]
        return [operator, *(reading for group in others for reading in group if reading.differs(node))]


@dataclass(frozen=True)
class Bounder:
    """An interpreter on intervals, under one set of rules.

    `strict_casts` holds every Cast to really rounding. `draws` has the uniform numbers that the host fed for random
    and stochastically rounded tensors. `refine` sees each tensor's bounds, and returns those that later nodes build on.
    `cache` holds each node's last operands and results, so a node with unchanged operands is not bounded again.
    Only `in_layer`, which is quantised, does a declared requantisation apply.
    """

    numerics: Numerics
    strict_casts: bool = False
    draws: Arrays = field(default_factory=dict)
    refine: Callable[[str, Interval], Interval] = lambda name, bounds: bounds
    deviation: Deviation = Deviation.USUAL
    cache: NodeCache | None = None
    in_layer: bool = False

    @np.errstate(all="ignore")
    def graph(self, graph: Graph, inputs: Mapping[str, Interval], keeps_all: bool = True) -> dict[str, Interval]:
        """Compute the bounds of every tensor, or of the outputs only. `inputs` may have those of constants too."""
        given = {name: Interval.point(array) for name, array in graph.constants.items() if name not in inputs}
        given.update(inputs)
        known = {name: self._admit(name, bounds) for name, bounds in given.items()}
        layers = quantized_layers(graph) if self.numerics.requantization and not self.in_layer else {}
        may_be_coarse = bool(layers or self.numerics.functions or self.numerics.narrows)
        kept = {"", *graph.outputs, *(name for each in layers.values() for node in each.nodes for name in node.inputs)}
        steps = ((node, ()) for node in graph.nodes) if keeps_all else ((node, spent) for _, node, spent in walk(graph))
        for node, spent in steps:
            if layer := layers.get(node.outputs[0]):
                self._layer(layer, known)
            else:
                self._diagnosing(node, known)
                if may_be_coarse and any(known[name].is_declared_coarse for name in node.inputs if name):
                    known |= {name: replace(known[name], is_declared_coarse=True) for name in node.outputs if name}
            for name in spent and set(spent) - kept:
                del known[name]
        return known

    def _layer(self, layer: Graph, known: dict[str, Interval]) -> None:
        """Bound a quantised layer as one, by its distance from the real value."""
        operands, result = {name: as_given(known[name]) for name in layer.inputs}, layer.nodes[-1].outputs[0]
        bounds = Bounder(for_integers(self.numerics), deviation=self.deviation, in_layer=True).graph(layer, operands)
        if bounds[result].type.is_integer and bounds[result].type.bits == 8:
            known[result] = self.refine(result, replace(bounds[result], is_declared_coarse=True))
        else:
            self._diagnosing(layer.nodes[-1], known)

    def _diagnosing(self, node: Node, known: dict[str, Interval]) -> None:
        try:
            self._node(node, known)
        except Exception as error:
            operands = [known[name].example() if name else None for name in node.inputs]
            raise diagnosed(error, node, operands)  # noqa: B904  (often it is the same error)

    def node(self, node: Node, operands: Mapping[str, Interval]) -> dict[str, Interval]:
        """Return the bounds of one node's results."""
        known = self.graph(Graph({}, {}, (node,), {}, node.opset), operands)
        return {name: known[name] for name in node.outputs if name}

    def _admit(self, name: str, bounds: Interval) -> Interval:
        return self.refine(name, as_declared(bounds, self.numerics))

    def _node(self, node: Node, known: dict[str, Interval]) -> None:
        if self.deviation is Deviation.USUAL:
            results = self._usual(node, known)
        else:
            readings = [self._by(reading, node, known) for reading in self.deviation.of(operator_for(node), node)]
            options = zip(*readings, strict=True)
            results = [one_of(*(as_declared(each, self.numerics) for each in group)) for group in options]
        for name, bounds in zip(node.outputs, results, strict=False):
            if name:
                known[name] = self.refine(name, bounds)

    def _usual(self, node: Node, known: Mapping[str, Interval]) -> Sequence[Interval]:
        cache = {} if self.cache is None or node.outputs[0] in self.draws else self.cache
        operands = [known[name] for name in node.inputs if name]
        if (last := cache.get(node.outputs)) is None or last[0] != operands:  # intervals compare by identity
            results = [as_declared(each, self.numerics) for each in self._by(operator_for(node), node, known)]
            last = cache[node.outputs] = operands, results
        return last[1]

    def _by(self, operator: Operator, node: Node, known: Mapping[str, Interval]) -> Sequence[Interval]:
        results = self._by_rule(operator, node, known)
        if self.numerics.narrows and node.op in ("QuantizeLinear", "DynamicQuantizeLinear"):
            # Steps are decided as closely as the floats that they stand for.
            return [replace(each, is_declared_coarse=known[node.inputs[0]].type.is_coarse) for each in results]
        error = self.numerics.functions.get(node.op)
        if error is None or not results[0].type.is_float or results[0].type is FLOAT64:
            return results
        wide = {name: in_float64(known[name]) for name in node.inputs if name}
        bounds = within_error(results[0], Bounder(Numerics())._by_rule(operator, node, wide)[0], error)
        return [replace(bounds, is_declared_coarse=sum(error.values()) > FINE / 16)]

    def _by_rule(self, operator: Operator, node: Node, known: Mapping[str, Interval]) -> Sequence[Interval]:
        if operator.bound is None:
            return self._spelled_out(operator, node, known)
        inputs = [known[name] if name else None for name in node.inputs]
        drawn = self.draws.get(node.outputs[0])
        if drawn is not None and operator.random:
            results: tuple[Interval, ...] = (Interval.point(drawn),)
        elif drawn is not None:
            results = (self._stochastic(node, inputs, drawn),)
        else:
            is_plain = node.op == "QuantizeLinear" and self.numerics.requantization and not self.in_layer
            numerics = replace(self.numerics, requantization=None) if is_plain else self.numerics
            results = several(operator.bound(node, numerics, *inputs))
        if self.strict_casts and node.op == "Cast":
            # Flushing comes first: IEEE 754 lets hardware call a result tiny before it is rounded up to a normal one.
            results = (as_declared(results[0], self.numerics).representable(),)
        return results

    def _spelled_out(self, operator: Operator, node: Node, known: Mapping[str, Interval]) -> Sequence[Interval]:
        builder = Builder(node.opset, reserved=node.outputs, prefix=f"{node.outputs[0]}/")
        for name in filter(None, node.inputs):
            builder.input(name, known[name].example())
        builder.add_plainly(node, operator)
        # The casts and infinities of a formula are not the model's.
        is_formula = Trait.UNROLLS not in operator.traits
        numerics = _inside_formula(self.numerics) if is_formula else self.numerics
        local = {name: known[name] for name in builder.inputs}
        local |= {name: as_declared(Interval.point(array), numerics) for name, array in builder.constants.items()}

        for name in builder.assumed & local.keys():
            local[name].value()

        def refine(name: str, bounds: Interval) -> Interval:
            if name in builder.assumed:
                bounds.value()
            return bounds if name in node.outputs else self.refine(name, bounds)

        strict_casts = self.strict_casts and not is_formula
        inner = replace(self, numerics=numerics, strict_casts=strict_casts, refine=refine, cache=None)
        for _, part, spent in walk(Graph({}, {}, tuple(builder.nodes), {})):
            inner._node(part, local)
            for name in set(spent) - {"", *node.outputs}:
                del local[name]
        first = next(filter(None, node.outputs))  # stands in for the outputs that are left out
        return [local[name or first] for name in node.outputs]

    def _stochastic(self, node: Node, inputs: list[Interval | None], uniform: Array) -> Interval:
        """Bound a 16-bit result of the lowered route: computed in float32, then rounded as the fed numbers say."""
        type_ = operator_named(node.op).result_types(node, [x and x.type for x in inputs])[0]
        wide = [widened(x, FLOAT32) if x and x.type in (FLOAT16, BFLOAT16) else x for x in inputs]
        if node.op == "Cast":
            node = replace(node, attributes={"to": FLOAT32.code})
        bound = operator_named(node.op).bound
        assert bound is not None
        (exact,) = several(bound(node, self.numerics, *wide))
        # Only the share of the gap that a tiny negative number has covered is not exact in float32.
        lo = round_stochastically(exact.lo, type_, np.minimum(uniform + 2.0**-24, 1 - 2.0**-53))
        hi = round_stochastically(exact.hi, type_, np.maximum(uniform - 2.0**-24, 0))
        return Interval.between(type_, lo, hi, exact.nan, exact.undefined)


@cache
def _inside_formula(numerics: Numerics) -> Numerics:
    return replace(numerics, cast_rounding="either", finite_only=False)


@np.errstate(all="ignore")
def around_observed(observed: Array, bounds: Interval) -> Interval:
    """Bound what a backend may hold where it returned `observed`: within one ULP, as it may keep extra precision."""
    type_ = bounds.type
    if not type_.is_float or type_ is FLOAT8_E8M0:
        return Interval.point(observed)
    values = np.array(observed, np.float64)
    gap = spacing(values, type_)
    lo, hi = values - gap, values + gap
    if not every(np.abs(values) < type_.highest):
        # Infinity and the largest value each stand for anything beyond the range.
        lo = np.where(lo < type_.lowest, -np.inf, np.minimum(lo, type_.highest))
        hi = np.where(hi > type_.highest, np.inf, np.maximum(hi, type_.lowest))
    elif bounds.is_ordinary:
        return Interval.ordinary(type_, np.maximum(lo, bounds.lo), np.minimum(hi, bounds.hi))
    return Interval.between(type_, np.maximum(lo, bounds.lo), np.minimum(hi, bounds.hi))


def points(arrays: Arrays) -> dict[str, Interval]:
    return {name: Interval.point(np.asarray(array)) for name, array in arrays.items()}
