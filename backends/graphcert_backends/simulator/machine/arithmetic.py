"""The unit that computes: in float32 or better, with each result rounded to its type."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from graphcert.toolkit import (
    Array,
    Evaluator,
    Node,
    Trait,
    has_trait,
    operator_named,
    round_stochastically,
    round_to,
    store,
    types,
)
from graphcert_backends.simulator.hardware import Hardware
from graphcert_backends.simulator.passes.integer_layers import INTEGER_UNIT

Bits = Callable[[], Generator]
TABLES = ("Exp", "Sigmoid", "Tanh", "Erf", "Gelu")


class ArithmeticUnit:
    """The unit that runs one operator."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self._evaluator = Evaluator()

    def execute(self, node: Node, inputs: Sequence[Array | None], draws: Bits, roundings: Bits | None) -> list[Array]:
        """Compute a node's results. `roundings` gives the bits for stochastic rounding, if that is on."""
        operator = operator_named(node.op)
        if role := node.get(INTEGER_UNIT):
            return self._in_layer(node, inputs, role == "requantizes")
        if operator.random:
            self._evaluator.generator = draws()
        if self.hardware.working.narrows:
            data = 1 if has_trait(node.op, Trait.TAKES_SETTINGS) else len(inputs)
            inputs = [*(x if x is None else self.narrowed(x) for x in inputs[:data]), *inputs[data:]]
        if operator.rounds and self.hardware.flushes:
            inputs = [x if x is None else self.flushed(x) for x in inputs]
        self._evaluator.rounding = partial(self.round, bits=roundings)
        results = self._evaluator.node(node, inputs)
        if self.hardware.table_error and node.op in TABLES and results[0].dtype != np.float64:
            results = [self.round(self.looked_up(node, np.asarray(inputs[0])), types.type_of(results[0]), None)]
        return list(map(self.narrowed, results)) if self.hardware.working.narrows else results

    @np.errstate(all="ignore")
    def narrowed(self, values: Array) -> Array:
        """Give a tensor the values that the registers hold of it."""
        stored, working = types.type_of(values), self.hardware.working
        if stored.is_integer and stored.bits > working.integer_bits:
            limits = np.iinfo(np.int32 if stored.lowest else np.uint32)  # clipping keeps the open end of a Slice
            return np.asarray(np.clip(values, limits.min, limits.max), values.dtype)
        if stored not in types.FLOATS:
            return values
        type_ = types.as_computed(stored, working)
        held = self.round_to_working(values.astype(np.float64), type_)
        if working.finite_only:
            held = np.nan_to_num(held, nan=type_.highest, posinf=type_.highest, neginf=type_.lowest)
        return np.asarray(held).astype(values.dtype)

    def round_to_working(self, values: Array, type_: types.ElementType) -> Array:
        held = round_to(values, type_)
        is_saturated = self.hardware.saturates and type_.working is types.FLOAT16
        return np.asarray(np.clip(held, type_.lowest, type_.highest)) if is_saturated else held

    @np.errstate(all="ignore")
    def looked_up(self, node: Node, x: Array) -> Array:
        """Read a function from a table, whose error swings between its entries. Exp's is relative."""
        wide = x.astype(np.float64)
        (true,), swing = Evaluator().node(node, [wide]), np.nan_to_num(np.sin(16 * wide)) * self.hardware.table_error
        return np.asarray(true * (1 + swing) if node.op == "Exp" else true + swing)

    def _in_layer(self, node: Node, inputs: Sequence[Array | None], requantizes: bool) -> list[Array]:
        """Compute a node of a quantised layer. The integer unit loses nothing before it scales its accumulator."""
        if requantizes:
            x, scale = (np.asarray(each, np.float64) for each in inputs[:2])
            inputs = [np.asarray(self.requantized(x / scale) * scale), scale, *inputs[2:]]
        own = {key: value for key, value in node.attributes.items() if key != INTEGER_UNIT}
        return Evaluator(types.FLOAT64).node(replace(node, attributes=own), inputs)

    def requantized(self, steps: Array) -> Array:
        """Round as a shift does, with ties away from zero. Double rounding goes by way of half steps."""
        steps = np.floor(2 * steps + 0.5) / 2 if self.hardware.requantization == "double" else steps
        return np.asarray(np.sign(steps) * np.floor(np.abs(steps) + 0.5))

    def round(self, values: Array, type_: types.ElementType, bits: Bits | None) -> Array:
        if self.hardware.saturates and type_ is types.FLOAT16:
            values = np.asarray(np.clip(values, type_.lowest, type_.highest))
        if bits and type_.bits == 16:
            values = self.stochastic(values.astype(np.float64), type_, bits().random(values.shape))
        result = store(values, type_)
        return self.flushed(result) if self.hardware.flushes else result

    def stochastic(self, values: Array, type_: types.ElementType, uniform: Array) -> Array:
        return round_stochastically(values, type_, uniform)

    def flushed(self, values: Array) -> Array:
        type_ = types.type_of(values)
        if type_ not in types.FLOATS:
            return values
        least = types.as_computed(type_, self.hardware.working).smallest_normal
        return np.where(np.abs(values) < least, values * values.dtype.type(0), values)
