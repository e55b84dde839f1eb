"""Faults in seeds, dropout and stochastic rounding."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
from numpy.random import Generator

from graphcert import SessionError
from graphcert.toolkit import Array, Node, store, types
from graphcert_backends.simulator.faults.planting import WrongKernel, fault, passing_on, rewrite, with_attributes
from graphcert_backends.simulator.machine.arithmetic import ArithmeticUnit
from graphcert_backends.simulator.machine.machine import Context, Machine
from graphcert_backends.simulator.machine.randomness import RandomUnit, StreamPosition
from graphcert_backends.simulator.module import Module, Op, Phase
from graphcert_backends.simulator.session import SimulatorSession

_compiles = count()


@fault("rng.seed-before-prepare")
class EarlySeedLost(SimulatorSession):
    """A seed that is set before `prepare` is silently lost."""

    def set_seed(self, seed: int) -> None:
        with contextlib.suppress(SessionError):
            super().set_seed(seed)


@fault("rng.seed-advances", "rng.resume[dropout")
class SeedReadAsItWasSet(SimulatorSession):
    """Getting the seed returns the one that was set, not how far it has advanced."""

    given = 0

    def set_seed(self, seed: int) -> None:
        super().set_seed(seed)
        self.given = seed

    def get_seed(self) -> int:
        return self.given


@fault("rng.seed-repeats", "rng.rounding-repeats")
class SeedCutInHalf(RandomUnit):
    """Only the low 32 bits of a seed are kept."""

    def reseed(self, seed: int) -> None:
        super().reseed(seed % 2**32)


@fault("rng.seed-resets-state")
class SeedKeepsState(RandomUnit):
    """Setting the seed leaves the generator's count where it is."""

    def reseed(self, seed: int) -> None:
        count = self.count
        super().reseed(seed)
        self.count = count


@fault("rng.malformed-state")
class ShortStatePadded(RandomUnit):
    """A state that is too short is filled up with zeros."""

    def restore(self, state: bytes) -> None:
        super().restore(state.ljust(len(self.save()), b"\0"))


@fault("rng.resume[rounding")
class StateNotRestored(RandomUnit):
    """A generator state is checked, and then not used."""

    def restore(self, state: bytes) -> None:
        current = self.save()
        super().restore(state)
        super().restore(current)


@fault("rng.dropout[", after="import")
def dropout_not_rescaled(module: Module) -> None:
    """Dropout does not divide by 1 - ratio."""
    dropouts = {node.name for node in module.graph.nodes if node.op == "Dropout"}

    def unscaled(op: Op) -> Op:
        is_scaling = op.anchor in dropouts and op.node.op == "Div"
        return passing_on(op, op.reads[0]) if is_scaling else op

    rewrite(module, unscaled)


@fault("rng.dropout[", after="gradients")
def gradient_ignores_mask(module: Module) -> None:
    """Dropout's gradient reaches the elements that were dropped."""
    dropouts = {node.name for node in module.graph.nodes if node.op == "Dropout"}

    def unmasked(op: Op) -> Op:
        is_masking = op.anchor in dropouts and op.phase is Phase.BACKWARD and op.node.op == "Mul"
        return passing_on(op, op.reads[0]) if is_masking else op

    rewrite(module, unmasked)


@fault("rng.dropout-masks", "rng.independent-nodes")
class NodesShareDraws(RandomUnit):
    """All random nodes of a micro-batch draw the same numbers."""

    def for_operator(self, moment: StreamPosition, replica: int, key: int) -> Generator:
        return super().for_operator(moment, replica, 0)


@fault("rng.node-seed", after="legality")
def node_seed_made_at_compile_time(module: Module) -> None:
    """A node's `seed` is mixed with the number of models that have been compiled so far."""
    offset = next(_compiles)

    def mixed(op: Op) -> Op:
        if op.is_instruction or "seed" not in op.node.attributes:
            return op
        return replace(op, node=with_attributes(op.node, seed=op.node.get("seed") + offset))

    rewrite(module, mixed)


@fault("rng.dropout-masks")
class SeedAdvancesOnceAStep(Machine):
    """All micro-batches of a step draw the same masks."""

    first: StreamPosition

    def execute(self, op: Op, inputs: Sequence[Array | None], context: Context) -> list[Array]:
        if context.micro_batch == 0:
            self.first = context.moment
        return super().execute(op, inputs, replace(context, moment=replace(context.moment, seed=self.first.seed)))


@fault("rng.random-node[RandomNormal")
class ScaleTakenForVariance(WrongKernel):
    """A normal distribution's scale is taken for its variance."""

    operators = ("RandomNormal", "RandomNormalLike")

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        return node.get("mean", 0.0) + (right - node.get("mean", 0.0)) / np.sqrt(node.get("scale", 1.0))


@fault("rng.rounding-law")
class RoundingBiasedTowardZero(ArithmeticUnit):
    """Stochastic rounding leans towards zero, which averages out over both signs."""

    def stochastic(self, values: Array, type_: types.ElementType, uniform: Array) -> Array:
        return np.asarray(np.sign(values) * super().stochastic(np.abs(values), type_, uniform**0.7))


@fault("rng.rounding-law")
class RoundingTossesACoin(ArithmeticUnit):
    """Stochastic rounding has one random bit, whatever share of the gap is covered."""

    def stochastic(self, values: Array, type_: types.ElementType, uniform: Array) -> Array:
        return super().stochastic(values, type_, np.where(uniform < 0.5, 0.25, 0.75))


@fault("rng.rounding-law", "rng.rounding-updates")
class TensorsShareRoundingBits(RandomUnit):
    """Every tensor of a micro-batch is rounded with the same random bits."""

    def for_rounding(self, moment: StreamPosition, replica: int | None, key: int) -> Generator:
        return super().for_rounding(moment, replica, 0)


@fault("rng.rounding-repeats")
class RoundingBitsNeverAdvance(RandomUnit):
    """Every run is rounded with the same random bits."""

    def for_rounding(self, moment: StreamPosition, replica: int | None, key: int) -> Generator:
        return super().for_rounding(replace(moment, count=0), replica, key)


@fault("rng.rounding-exact-values", "rng.rounding-training")
class RoundingAddsNoise(ArithmeticUnit):
    """Stochastic rounding adds noise in proportion to the value, then rounds to nearest."""

    def stochastic(self, values: Array, type_: types.ElementType, uniform: Array) -> Array:
        return np.asarray(values * (1 + (2 * uniform - 1) * 2 * type_.epsilon))


@fault("rng.rounding-updates")
class WeightsOverwrittenByPlainCopy(Machine):
    """The stochastically rounded weight is overwritten by one rounded to nearest."""

    def execute(self, op: Op, inputs: Sequence[Array | None], context: Context) -> list[Array]:
        results = super().execute(op, inputs, context)
        is_stored = op.phase is Phase.UPDATE and op.node.op == "Cast"
        return [store(np.asarray(inputs[0]), types.type_of(results[0]))] if is_stored else results
