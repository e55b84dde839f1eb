"""Faults in replication, pipelining, recomputation and provenance."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from graphcert.toolkit import Array, Arrays, Tensor, names
from graphcert_backends.simulator.faults.planting import fault, passing_on, rewrite
from graphcert_backends.simulator.machine.machine import Context, Machine, Slot
from graphcert_backends.simulator.machine.randomness import Moment, RandomUnit
from graphcert_backends.simulator.module import Module, Op, Phase
from graphcert_backends.simulator.passes.loss_scaling import Scaling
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


@fault("loss-scaling.histogram")
class HistogramShareOfOneMicroBatch(Scaling):
    """Large gradients are counted over the step, but divided by the size of one micro-batch."""

    def population(self) -> int:
        return super().population() // self.program.accumulation


@fault("replication.independence[dropout")
class ReplicasShareMasks(RandomUnit):
    """All replicas draw the same dropout mask."""

    def for_operator(self, moment: Moment, replica: int, key: int) -> Generator:
        return super().for_operator(moment, 0, key)


@fault("replication.independence[rounding")
class ReplicasShareRoundingBits(RandomUnit):
    """All replicas round their activations with the same bits."""

    def for_rounding(self, moment: Moment, replica: int | None, key: int) -> Generator:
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


@fault("pipelining.stages", "pipelining.inference", "pipelining.combined", after="pipelining")
def stash_one_slot_short(module: Module) -> None:
    """Each ring buffer has one slot too few."""
    module.rings = {place: slots - 1 for place, slots in module.rings.items()}


@fault("pipelining.stages", after="pipelining")
def stash_at_most_four_slots(module: Module) -> None:
    """No ring buffer has more than four slots, which is enough for two stages."""
    module.rings = {place: min(slots, 4) for place, slots in module.rings.items()}


@fault("pipelining.whole-step")
class UpdateBeforeDrain(Machine):
    """The weights are updated one tick before the pipeline has drained."""

    def schedule(self) -> Iterator[Slot]:
        slots = list(super().schedule())
        is_early = self.module.stages > 1 and self.program.optimizer and len(self.program.observe) == 1
        return iter(slots[:-1] if is_early else slots)


@fault("pipelining.stages[float32")
class StashInFloat16(Machine):
    """Float32 tensors are stashed as float16."""

    def execute(self, op: Op, inputs: Sequence[Array | None], context: Context) -> list[Array]:
        results = super().execute(op, inputs, context)
        is_narrowed = op.node.op == "restore" and results[0].dtype == np.float32
        return [results[0].astype(np.float16).astype(np.float32)] if is_narrowed else results


@fault("pipelining.bytes")
class CopiesMakeBytesSigned(Machine):
    """A uint8 tensor arrives on another device as int8."""

    def execute(self, op: Op, inputs: Sequence[Array | None], context: Context) -> list[Array]:
        results = super().execute(op, inputs, context)
        return [results[0].view(np.int8)] if op.node.op == "copy" and results[0].dtype == np.uint8 else results


def _is_recomputed(module: Module, op: Op) -> bool:
    return bool(module.provenance.records[op.record]["layer"] == "recomputation")


@fault("pipelining.recomputation", after="recomputation")
def recomputation_skips_bias(module: Module) -> None:
    """A recomputed layer leaves out its bias."""

    def unbiased(op: Op) -> Op:
        is_bias = (
            _is_recomputed(module, op)
            and op.node.op == "Add"
            and module[op.reads[0]].shape == module[op.writes[0]].shape
        )
        return passing_on(op, op.reads[0]) if is_bias else op

    rewrite(module, unbiased)


@fault("pipelining.recomputed-masks", after="recomputation")
def recomputation_draws_new_mask(module: Module) -> None:
    """Recomputation draws a new dropout mask."""
    rewrite(module, lambda op: replace(op, keys=(op.record,)))


@fault("pipelining.recomputed-statistics", after="recomputation")
def recomputation_moves_statistics(module: Module) -> None:
    """Recomputing a BatchNormalization moves its running statistics again."""
    repeated = {op.anchor for op in module.ops if _is_recomputed(module, op)}
    stale = set(module.program.running_statistics())
    again = []
    for op in module.ops:
        if op.phase is Phase.FORWARD and op.anchor in repeated and stale.intersection(op.reads):
            stale.update(op.writes)
            again.append(op)
    names_again = {
        name: module.builder.input(f"{name}/twice", module[name].example).name for op in again for name in op.writes
    }
    module.ops += [replace(op, node=op.node.renamed(names_again)) for op in again]
    module.ops.sort(key=lambda op: op.phase)


def _edit_records(module: Module, whose: dict[str, str], **changes: object) -> None:
    for record in module.provenance.records:
        if whose.items() <= record.items():
            record.update(changes)


@fault("provenance.origins[outlined", after="outlining")
def outlining_loses_provenance(module: Module) -> None:
    """A call has no parents."""
    _edit_records(module, {"layer": "outlining"}, parents=[])


@fault("provenance.origins", after="outlining")
def gradients_have_no_origin(module: Module) -> None:
    """The backward pass does not say which nodes it came from."""
    _edit_records(module, {"layer": "gradients"}, parents=[])


@fault("provenance.updates", after="optimizer")
def updates_recorded_for_each_slot(module: Module) -> None:
    """A weight has an update record for each variable of its state."""
    for weight in module.program.weights if module.program.optimizer else ():
        module.provenance.add("optimizer", weight, "update", [module.optimizer_record])


@fault("provenance.transfers", after="outlining")
def copies_have_no_name(module: Module) -> None:
    """A copy does not say which tensor it serves."""
    _edit_records(module, {"operator": "copy"}, name="copy")
