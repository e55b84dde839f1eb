"""Faults that show only late, at large counts, or where two features or two events meet."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from graphcert import BackoffScaling, Optimizer
from graphcert.toolkit import Array, Arrays, Tensor, names, types
from graphcert_backends.simulator.faults.planting import fault
from graphcert_backends.simulator.machine.machine import Context, Machine
from graphcert_backends.simulator.machine.randomness import RandomUnit, StreamPosition
from graphcert_backends.simulator.module import Op
from graphcert_backends.simulator.passes.loss_scaling import Scaling
from graphcert_backends.simulator.passes.optimizer import Decomposition
from graphcert_backends.simulator.session import SimulatorSession


@fault("history.transitions[backoff-kahan")
class SkippedStepMovesCompensation(Scaling):
    """A skipped step clears Kahan's compensation."""

    def unless_skipped(self, name: str, value: Tensor, finite: Tensor) -> Tensor:
        return value.where(finite) if name.endswith("/c") else super().unless_skipped(name, value, finite)


@fault("history.transitions[replicas-recomputation")
class SecondUpdateInARowLost(SimulatorSession):
    """With replicas and recomputation, an update is dropped while the one before it has not been used."""

    is_pending = False

    def write_hyperparameters(self, optimizer: Optimizer) -> None:
        if not (self.is_pending and self.program.replicas > 1 and self.program.recomputation):
            super().write_hyperparameters(optimizer)
        self.is_pending = True

    def run(self, inputs: Arrays) -> dict[str, Array]:
        self.is_pending = False
        return super().run(inputs)


@fault("history.transitions[dropout-backoff")
class ReseedingClearsCounter(SimulatorSession):
    """Setting the seed also starts the loss scale's counter afresh."""

    def set_seed(self, seed: int) -> None:
        super().set_seed(seed)
        if isinstance(self.program.scaling, BackoffScaling):
            self.machine.write(names.COUNTER, np.array(0, np.int64))


@fault("history.long[backoff")
class RunsCountedInAByte(Machine):
    """The 256th step of a session leaves the weights alone, as a count of steps in 8 bits is then 0."""

    steps = 0

    def step(self, inputs: Arrays) -> dict[str, Array]:
        self.steps += 1
        return super().step(inputs)

    def execute(self, op: Op, inputs: Sequence[Array | None], context: Context) -> list[Array]:
        is_lost = op.node.op == "store" and op.reads[1] in self.program.weights and not self.steps % 256
        return [] if is_lost else super().execute(op, inputs, context)


@fault("history.large-counters[backoff-16777213")
class StepCountedInFloat32(Decomposition):
    """Adam's step count is a float32, which stops at 2^24."""

    def next_step(self, step: Tensor) -> Tensor:
        return (step.cast(types.FLOAT32) + 1).cast(step.type)


@fault("history.large-counters[backoff-32765")
class CounterTooNarrow(Scaling):
    """The count of clean steps wraps around at 2^15."""

    def backoff(self, policy: BackoffScaling, finite: Tensor, counter: Tensor) -> tuple[Tensor, Tensor]:
        change, counter = super().backoff(policy, finite, counter)
        return change, counter.cast(types.INT16).cast(counter.type)


@fault("history.accumulation")
class LateMicroBatchesDropped(Machine):
    """Micro-batches after the 32nd are not added."""

    def execute(self, op: Op, inputs: Sequence[Array | None], context: Context) -> list[Array]:
        is_lost = op.node.op == "accumulate" and context.micro_batch >= 32
        return [] if is_lost else super().execute(op, inputs, context)


@fault("history.wide")
class UpdateStopsEarly(Machine):
    """Only the first 2^16 elements of a variable are stored."""

    def execute(self, op: Op, inputs: Sequence[Array | None], context: Context) -> list[Array]:
        if op.node.op == "store":
            new, old = (np.asarray(each) for each in inputs)
            inputs = [np.where(np.arange(new.size).reshape(new.shape) < 2**16, new, old), old]
        return super().execute(op, inputs, context)


@fault("history.fresh[float16-long")
class RoundingCounterWraps(RandomUnit):
    """The count behind the rounding bits has 8 bits."""

    def for_rounding(self, moment: StreamPosition, replica: int | None, key: int) -> Generator:
        return super().for_rounding(replace(moment, count=moment.count % 256), replica, key)


@fault("history.fresh[dropout-alone")
class SkippedStepRewindsSeed(SimulatorSession):
    """A skipped step is undone with its seed, so the next one has the same masks."""

    def run(self, inputs: Arrays) -> dict[str, Array]:
        seed, outputs = self.get_seed(), super().run(inputs)
        if not all(np.isfinite(each.astype(np.float32)).all() for each in inputs.values()):
            self.machine.random.seed = seed
        return outputs


@fault("history.fresh[bfloat16-alone")
class UpdateRewindsRoundingBits(SimulatorSession):
    """Updating the optimizer starts the rounding bits from their beginning."""

    def write_hyperparameters(self, optimizer: Optimizer) -> None:
        super().write_hyperparameters(optimizer)
        self.machine.random.count = 0
