"""The unit that computes: in float32 or better, with each result rounded to its type."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.random import Generator

from graphcert.toolkit import Array, Evaluator, Node, operator_named, round_stochastically, store, types
from graphcert_backends.simulator.hardware import Hardware

Bits = Callable[[], Generator]


class ArithmeticUnit:
    """The unit that runs one operator."""

    def __init__(self, hardware: Hardware) -> None:
        self.hardware = hardware
        self._evaluator = Evaluator()

    def execute(self, node: Node, inputs: Sequence[Array | None], draws: Bits, roundings: Bits | None) -> list[Array]:
        """Compute a node's results. `roundings` gives the bits for stochastic rounding, if that is on."""
        operator = operator_named(node.op)
        if operator.random:
            self._evaluator.generator = draws()
        if operator.rounds and self.hardware.flushes:
            inputs = [x if x is None else self.flushed(x) for x in inputs]
        self._evaluator.rounding = partial(self.round, bits=roundings)
        return self._evaluator.node(node, inputs)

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
        return np.where(np.abs(values) < type_.smallest_normal, values * values.dtype.type(0), values)
