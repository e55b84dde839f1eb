"""Faults in loss scaling."""

from dataclasses import replace

import numpy as np

from graphcert import BackoffScaling, HistogramScaling
from graphcert.toolkit import Array, Tensor, names, types
from graphcert_backends.simulator.faults.planting import fault, rewrite
from graphcert_backends.simulator.module import Module
from graphcert_backends.simulator.passes.loss_scaling import Scaling
from graphcert_backends.simulator.passes.optimizer import Decomposition
from graphcert_backends.simulator.session import SimulatorSession


@fault("loss-scaling.invariance")
class ScaleNotDividedOut(Decomposition):
    """The optimizer takes the gradients with the loss scale still in them."""

    def scale(self) -> Tensor:
        return super().scale().like(1)


@fault("loss-scaling.invariance", after="gradients")
def scale_never_applied(module: Module) -> None:
    """Backpropagation starts from 1, but the optimizer still divides by the scale."""
    one = module.builder.constant(np.ones((), np.float32))
    renamed = {names.SCALE_IN_USE: one.name}
    rewrite(module, lambda op: replace(op, node=op.node.renamed(renamed)) if names.SCALE_IN_USE in op.reads else op)


@fault("loss-scaling.small-gradients")
class UnscaledInFloat16(Decomposition):
    """The scale is divided out while the gradient is still float16."""

    def term(self, weight: str) -> Tensor:
        return (super().term(weight) / self.scale()).cast(types.FLOAT16).cast(types.FLOAT32) * self.scale()


@fault("loss-scaling.whole-step", "mixed-mode.whole-step")
class FusedStepLosesScale(Decomposition):
    """When no gradient is observed, the fused step divides by the scale twice."""

    def divisor(self) -> Tensor:
        is_fused = not any(name.startswith(names.GRADIENT) for name in self.program.observe)
        return super().divisor() * self.scale() if is_fused else super().divisor()


@fault("loss-scaling.histogram")
class HistogramIgnoresThreshold(Scaling):
    """One large gradient halves the scale, whatever the threshold."""

    def population(self) -> int:
        return 0


@fault("loss-scaling.histogram")
class HistogramIgnoresNegatives(Scaling):
    """The histogram counts only positive gradients."""

    def large(self, gradient: Tensor, edge: float) -> Tensor:
        return super().large(gradient if edge == np.inf else gradient.op("Relu"), edge)


@fault("loss-scaling.period")
class PeriodOffByOne(Scaling):
    """The histogram policy acts on the last step of a period, not the first."""

    def histogram(self, policy: HistogramScaling, large: Tensor, counter: Tensor) -> tuple[Tensor, Tensor]:
        following = super().histogram(policy, large, counter)[1]
        return super().histogram(policy, large, following)[0], following


@fault("loss-scaling.backoff")
class BackoffGrowsLate(Scaling):
    """The scale doubles one clean step too late."""

    def backoff(self, policy: BackoffScaling, finite: Tensor, counter: Tensor) -> tuple[Tensor, Tensor]:
        return super().backoff(replace(policy, interval=policy.interval + 1), finite, counter)


@fault("loss-scaling.backoff")
class BackoffKeepsCounting(Scaling):
    """An overflow does not reset the count of clean steps."""

    def backoff(self, policy: BackoffScaling, finite: Tensor, counter: Tensor) -> tuple[Tensor, Tensor]:
        change, following = super().backoff(policy, finite, counter)
        return change, following.where(finite, counter)


@fault("loss-scaling.limits")
class ScaleCeilingTooHigh(Scaling):
    """The scale may reach 2^16, which float16 cannot hold."""

    greatest = 2.0**16


@fault("loss-scaling.limits")
class ScaleHasNoFloor(Scaling):
    """The scale is halved without end."""

    least = 0


@fault("loss-scaling.overflow")
class SkipSparesOnlyWeights(Scaling):
    """A non-finite step leaves the weights alone, but gets into the optimizer's state."""

    def unless_skipped(self, name: str, value: Tensor, finite: Tensor) -> Tensor:
        return super().unless_skipped(name, value, finite) if name in self.program.weights else value


@fault("loss-scaling.overflow")
class SkippedStepCounted(Scaling):
    """Adam's step count advances on a skipped step."""

    def unless_skipped(self, name: str, value: Tensor, finite: Tensor) -> Tensor:
        return value if name == names.STEP else super().unless_skipped(name, value, finite)


@fault("loss-scaling.overflow")
class OverflowCheckMissesNan(Scaling):
    """The check for non-finite gradients compares with infinity, which NaN passes."""

    def large(self, gradient: Tensor, edge: float) -> Tensor:
        return gradient.op("Abs").op("GreaterOrEqual", edge).cast(types.FLOAT32).sum()


class SavesTooLittle(SimulatorSession):
    """A session whose checkpoints hold the first values of the state that it `forgets`."""

    def forgets(self, name: str) -> bool:
        raise NotImplementedError

    def saved_state(self) -> dict[str, Array]:
        return super().saved_state() | {
            name: start for name, start in self.program.state().items() if self.forgets(name)
        }


@fault("loss-scaling.split")
class FactorNotSaved(SavesTooLittle):
    """The loss scale is missing from the checkpoint."""

    def forgets(self, name: str) -> bool:
        return name == names.FACTOR


@fault("loss-scaling.split")
class CounterNotSaved(SavesTooLittle):
    """Only the loss scale's counter is missing from the checkpoint."""

    def forgets(self, name: str) -> bool:
        return name == names.COUNTER


@fault("loss-scaling.split", after="import")
def counter_not_restored(module: Module) -> None:
    """The counter is saved, but a new session starts it afresh."""
    if module.program.scaling:
        module.variables[names.COUNTER] = np.array(-isinstance(module.program.scaling, HistogramScaling), np.int64)


@fault("loss-scaling.histogram")
class HistogramShareOfOneMicroBatch(Scaling):
    """Large gradients are counted over the step, but divided by the size of one micro-batch."""

    def population(self) -> int:
        return super().population() // self.program.accumulation
