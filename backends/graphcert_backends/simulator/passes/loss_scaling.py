"""The end of a step: skip it if it overflowed, adjust the loss scale, and store what has changed."""

from functools import partial, reduce

import numpy as np

from graphcert import BackoffScaling, HistogramScaling
from graphcert.toolkit import Tensor, names, types
from graphcert_backends.simulator import hyperparameters
from graphcert_backends.simulator.module import Module, Phase


class Scaling:
    """The pass that guards the update and adjusts the loss scale."""

    least, greatest = 2.0**-14, 2.0**15

    def __init__(self, module: Module) -> None:
        self.module, self.program = module, module.program

    @classmethod
    def run(cls, module: Module) -> None:
        if module.program.scaling:
            cls(module).adjust(module.program.scaling)
        for name, value in module.updates.items():
            with module.emitting("loss-scaling", Phase.UPDATE, name, module.optimizer_record):
                module.instruct("store", value, module[name])

    def adjust(self, policy: HistogramScaling | BackoffScaling) -> None:
        module, parent = self.module, self.module.optimizer_record
        counts = self.counts(policy) if isinstance(policy, HistogramScaling) else []
        with module.emitting("loss-scaling", Phase.UPDATE, "", parent):
            finite, factor, counter = self.finite(), module[names.FACTOR], module[names.COUNTER]
            if isinstance(policy, HistogramScaling):
                change, counter = self.histogram(policy, reduce(Tensor.__add__, counts), counter)
            else:
                change, counter = self.backoff(policy, finite, counter)
            scale = module[hyperparameters.LOSS_SCALE] * factor * change
            allowed = scale.op("GreaterOrEqual", self.least).op("And", scale.op("LessOrEqual", self.greatest))
            factor = (factor * change).where(allowed, factor)
        for name, value in module.updates.items():
            with module.emitting("loss-scaling", Phase.UPDATE, name, parent):
                module.updates[name] = self.unless_skipped(name, value, finite)
        module.updates |= {names.FACTOR: factor, names.COUNTER: counter}

    def unless_skipped(self, name: str, value: Tensor, finite: Tensor) -> Tensor:
        return value.where(finite, self.module[name])

    def finite(self) -> Tensor:
        return reduce(Tensor.__add__, (self.large(g, np.inf) for g in self.module.consumed)).op("Equal", 0)

    def large(self, gradient: Tensor, edge: float) -> Tensor:
        """Count the values whose magnitude is not below the edge, which includes NaN."""
        return gradient.op("Abs").op("Less", edge).op("Not").cast(types.FLOAT32).sum()

    def counts(self, policy: HistogramScaling) -> list[Tensor]:
        module, edge = self.module, float(np.float16(65504 * policy.edge))
        for name in self.program.tracked():
            gradient = names.gradient(name)
            module.accumulate("loss-scaling", f"large/{name}", gradient, partial(self.large, module[gradient], edge))
        return [
            module.total("loss-scaling", f"large/{name}", module.optimizer_record) for name in self.program.tracked()
        ]

    def population(self) -> int:
        program = self.program
        return (
            program.accumulation * program.replicas * sum(self.module[name].example.size for name in program.tracked())
        )

    def histogram(self, policy: HistogramScaling, large: Tensor, counter: Tensor) -> tuple[Tensor, Tensor]:
        """Return the multiplier of the factor under the histogram policy, and the next counter."""
        counter = (counter + 1).where((counter + 1).op("Less", policy.period))
        change = large.like(0.5).where(large.op("Greater", policy.threshold * self.population()), 2)
        return change.where(counter.op("Equal", 0), 1), counter

    def backoff(self, policy: BackoffScaling, finite: Tensor, counter: Tensor) -> tuple[Tensor, Tensor]:
        waiting = (counter + 1).op("Less", policy.interval)
        change = self.module[names.FACTOR].like(1).where(waiting, 2).where(finite, 0.5)
        return change, (counter + 1).where(waiting.op("And", finite))
