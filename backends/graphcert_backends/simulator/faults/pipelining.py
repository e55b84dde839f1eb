"""Faults in pipelining and recomputation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphcert.toolkit import Array
from graphcert_backends.simulator.faults.planting import fault, passing_on, rewrite
from graphcert_backends.simulator.machine.machine import Context, Machine, Slot
from graphcert_backends.simulator.module import Module, Op, Phase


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
