"""Faults that show only at the counts of real practice, or where several features meet."""

from collections.abc import Sequence

from graphcert import Float8Scaling
from graphcert.toolkit import Array, Tensor
from graphcert_backends.simulator.faults.planting import fault, passing_on, rewrite
from graphcert_backends.simulator.machine.machine import Machine
from graphcert_backends.simulator.module import Module, Op, Phase
from graphcert_backends.simulator.passes.float8 import Products
from graphcert_backends.simulator.passes.optimizer import Decomposition


@fault("history.replicas")
class TreeHasTwoLevels(Machine):
    """Beyond four replicas, the all-reduce takes only the greatest power of two of them."""

    def all_reduce(self, shares: Sequence[Array]) -> list[Array]:
        count = len(shares) if len(shares) < 4 else 2 ** (len(shares).bit_length() - 1)
        return super().all_reduce(shares[:count])[:1] * len(shares)


@fault("history.amax")
class PeakOfOneWarp(Products):
    """The peak of an amax history is taken over its newest 32 entries."""

    def fitted(self, how: Float8Scaling, role: str, peak: Tensor, filled: Tensor, old: Tensor) -> Tensor:
        newest = filled.part(0, 0, 1).op("Concat", filled.part(0, max(how.history - 31, 0), how.history), axis=0)
        return super().fitted(how, role, peak, newest, old)


@fault("history.many-weights[clipping")
class NormOfFirstLaunch(Decomposition):
    """A kernel takes 32 tensors at a time, and the norm of a group comes from its first launch alone."""

    def norm(self, gradients: list[Tensor]) -> Tensor:
        return super().norm(gradients[:32])


@fault("history.tied", after="gradients")
def tied_gradient_overwritten(module: Module) -> None:
    """A weight that is read by both a Gather and a Transpose gets only one of its two gradients."""
    gathered, transposed = ({n.inputs[0] for n in module.graph.nodes if n.op == op} for op in ("Gather", "Transpose"))
    shapes = {module[name].shape for name in gathered & transposed}

    def overwriting(op: Op) -> Op:
        is_sum = op.phase is Phase.BACKWARD and op.node.op in ("Add", "Sum") and module[op.writes[0]].shape in shapes
        return passing_on(op, op.reads[0]) if is_sum else op

    rewrite(module, overwriting)


@fault("history.together")
class ClippedMeanForgetsMicroBatches(Decomposition):
    """Clipping on two replicas uses a gradient norm that is too large by the number of micro-batches."""

    def norm(self, gradients: list[Tensor]) -> Tensor:
        is_wrong = self.program.replicas == 2 and self.program.accumulation > 1
        return super().norm(gradients) * (self.program.accumulation if is_wrong else 1)
