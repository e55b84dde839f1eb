"""Delayed scaling: each quantised tensor reads its scale, and then moves the scale and its history on."""

from functools import partial

import numpy as np

from graphcert import Float8Scaling
from graphcert.toolkit import QuantizedProducts, Tensor, element_type, names, tensor_scale
from graphcert_backends.simulator.module import Module


class Products(QuantizedProducts):
    """The part of importing and of the backward pass that quantises products."""

    def __init__(self, module: Module) -> None:
        super().__init__(module.program, module.builder)
        self.module = module

    def delayed_scale(self, peak: Tensor, result: str, role: str) -> Tensor:
        assert isinstance(self.how, Float8Scaling)
        module, name = self.module, partial(names.float8, result, role)
        scale, history = module[name("scale")], module[name("history")]
        in_use, peak = self.loaded(scale), self.reduced(peak)
        filled = peak.where(module.builder.constant(np.arange(self.how.history) == 0), history)
        module.instruct("store", self.fitted(self.how, role, peak, filled, in_use), scale)
        module.instruct("store", self.rotated(self.how, peak, filled, history), history)
        return in_use

    def loaded(self, scale: Tensor) -> Tensor:
        """Load the scale. An instruction is never recomputed, so the backward pass gets this scale and not the next."""
        return self.module.result_of("load", scale)

    def reduced(self, peak: Tensor) -> Tensor:
        return self.module.result_of("all-max", peak)

    def fitted(self, how: Float8Scaling, role: str, peak: Tensor, filled: Tensor, old: Tensor) -> Tensor:
        return tensor_scale(peak if how.most_recent else filled.reduce("ReduceMax"), element_type(role), how, old)

    def rotated(self, how: Float8Scaling, peak: Tensor, filled: Tensor, old: Tensor) -> Tensor:
        places = np.arange(how.history)
        moved = filled.op("Gather", np.roll(places, -1)).where(self.builder.constant(places > 0))
        return moved if how.rotates_on_zero else moved.where(peak.op("Greater", 0), old)
