"""Faults in replication and accumulation."""

from collections.abc import Sequence
from dataclasses import replace

from numpy.random import Generator

from graphcert.toolkit import Array, Arrays, Tensor, names
from graphcert_backends.simulator.faults.planting import fault
from graphcert_backends.simulator.machine.machine import Context, Machine
from graphcert_backends.simulator.machine.randomness import RandomUnit, StreamPosition
from graphcert_backends.simulator.module import Module, Op, Phase
from graphcert_backends.simulator.passes.optimizer import Decomposition, Tensors
from graphcert_backends.simulator.session import SimulatorSession


@fault("replication.reduction[mean", "replication.large-batch[mean")
class MeanForgetsReplicas(Decomposition):
    """The mean divides by the micro-batches, but not by the replicas."""

    def divisor(self) -> Tensor:
        return self.scale() * (self.program.accumulation if self.program.reduction == "mean" else 1)


@fault("replication.reduction")
class AllReduceMissesThirdReplica(Machine):
    """The all-reduce pairs replicas up, and leaves out an odd one."""

    def all_reduce(self, shares: Sequence[Array]) -> list[Array]:
        return super().all_reduce(shares[: max(len(shares) // 2 * 2, 1)])[:1] * len(shares)


@fault("replication.accumulation", after="optimizer")
def sums_not_cleared(module: Module) -> None:
    """With more than one micro-batch, gradients pile up from step to step."""
    module.ops = [op for op in module.ops if op.node.op != "clear" or module.program.accumulation == 1]


@fault("replication.accumulation")
class DecayEveryMicroBatch(Decomposition):
    """Weight decay is applied once for each micro-batch."""

    def decayed(self, h: Tensors, w: Tensor) -> Tensor:
        for _ in range(self.program.accumulation):
            w = super().decayed(h, w)
        return w


@fault("replication.accumulation")
class StepCountsMicroBatches(Decomposition):
    """Adam's step count advances on every micro-batch."""

    def next_step(self, step: Tensor) -> Tensor:
        return step + self.program.accumulation


@fault("replication.input-gradient")
class ObservedGradientsAveraged(SimulatorSession):
    """Under a mean, the gradient of an input comes back divided by the replicas."""

    def run(self, inputs: Arrays) -> dict[str, Array]:
        outputs, share = super().run(inputs), self.program.replicas if self.program.reduction == "mean" else 1
        return outputs | {name: outputs[name] / share for name in map(names.gradient, inputs) if name in outputs}


@fault("replication.loss-scale[histogram")
class HistogramNotReduced(Machine):
    """The histogram has only the first replica's counts."""

    def execute(self, op: Op, inputs: Sequence[Array | None], context: Context) -> list[Array]:
        is_lost = op.node.op == "accumulate" and op.reads[1].startswith("large/") and context.replica
        return [] if is_lost else super().execute(op, inputs, context)


@fault("replication.independence[dropout")
class ReplicasShareMasks(RandomUnit):
    """All replicas draw the same dropout mask."""

    def for_operator(self, moment: StreamPosition, replica: int, key: int) -> Generator:
        return super().for_operator(moment, 0, key)


@fault("replication.independence[rounding")
class ReplicasShareRoundingBits(RandomUnit):
    """All replicas round their activations with the same bits."""

    def for_rounding(self, moment: StreamPosition, replica: int | None, key: int) -> Generator:
        return super().for_rounding(moment, None, key)


@fault("replication.identical-weights")
class ReplicasRoundWeightsApart(Machine):
    """Each replica rounds its weights with its own bits, so they drift apart."""

    def execute(self, op: Op, inputs: Sequence[Array | None], context: Context) -> list[Array]:
        return super().execute(replace(op, phase=Phase.FORWARD), inputs, context)


@fault("replication.resume")
class ReplicasResumeOnFirstStream(RandomUnit):
    """Every replica is restored to the first replica's stream."""

    def restore(self, state: bytes) -> None:
        super().restore(state)
        self.keys[:-1] = self.keys[:1] * (len(self.keys) - 1)


@fault("replication.observation[sum")
class SumRunsOverReplicas(SimulatorSession):
    """A summed observation adds the replicas up too."""

    def run(self, inputs: Arrays) -> dict[str, Array]:
        outputs = super().run(inputs)
        summed = (name for name, how in self.program.observe.items() if how.kind == "sum")
        return outputs | {name: outputs[name] * 0 + outputs[name].sum(axis=0) for name in summed}


@fault("replication.running-statistics")
class CheckpointFromLastReplica(SimulatorSession):
    """The checkpoint has the last replica's running statistics."""

    def saved_state(self) -> dict[str, Array]:
        return {name: self.machine.read(name, replica=-1) for name in self.program.state()}
