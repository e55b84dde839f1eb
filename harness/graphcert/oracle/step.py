"""The states that one training step may lead to, given bounds on its gradients."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np

from graphcert.interface import names
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.description import Numerics
from graphcert.interface.optimizer import Optimizer
from graphcert.interface.precision import Float8Scaling
from graphcert.interface.program import Program
from graphcert.oracle.bounds import points
from graphcert.oracle.equations import Value, update
from graphcert.oracle.precision import clipped, compensated_target, delayed, remainder
from graphcert.oracle.scaling import next_factors
from graphcert.oracle.semantics import (
    compensated,
    delayed_tensors,
    histogram_tensors,
    in_force,
    moving_statistics,
    starting_state,
    state_variables,
)
from graphcert.tensors import arithmetic
from graphcert.tensors.conversion import rounded_either_way, widened
from graphcert.tensors.interval import Interval, rearranged
from graphcert.tensors.settling import as_declared
from graphcert.tensors.types import FLOAT8_E4M3, FLOAT8_E5M2, FLOAT32, wider


@dataclass(frozen=True)
class State:
    """What a session may hold between steps. Counters and the factor are always single values."""

    shared: Mapping[str, Interval]
    running: Sequence[Mapping[str, Interval]]  # running statistics, for each replica
    skipped: bool = False  # whether the last step was
    targets: Mapping[str, Interval] = field(default_factory=dict)  # of compensated weights that have not been seen yet

    @classmethod
    def at_start(cls, program: Program) -> "State":
        start = points(starting_state(program))
        running = {name: start.pop(name) for name in moving_statistics(program)}
        return cls(start, [running] * program.replicas)

    def seen_by(self, replica: int) -> dict[str, Interval]:
        return {**self.shared, **self.running[replica]}

    def knowing(self, weights: Arrays, numerics: Numerics) -> "State":
        """A compensation is what its weight, as it was stored, leaves of their target."""
        seen = self.targets.keys() & weights.keys()
        rests = {
            names.compensation(name): remainder(self.targets[name], Interval.point(weights[name]), numerics)
            for name in seen
        }
        targets = {name: target for name, target in self.targets.items() if name not in seen}
        return replace(self, shared={**self.shared, **rests}, targets=targets)

    def after_micro_batch(self, program: Program, replicas: Sequence[Mapping[str, Interval]]) -> "State":
        shared = dict(self.shared)
        for result, role in delayed_tensors(program):
            assert isinstance(program.quantization, Float8Scaling)
            scale, history, peak = (names.float8(result, role, each) for each in ("scale", "history", "amax"))
            if peak in replicas[0]:
                type_, peaks = FLOAT8_E5M2 if role == "gradient" else FLOAT8_E4M3, [each[peak] for each in replicas]
                shared[scale], shared[history] = delayed(
                    program.quantization, type_, shared[scale], shared[history], peaks
                )
        return replace(self, shared=shared)

    def number(self, name: str, default: float = 0) -> float:
        return float(self.shared[name].lo) if name in self.shared else default

    def scale_in_use(self, optimizer: Optimizer) -> Array:
        return np.array(optimizer.loss_scale.value * self.number(names.FACTOR, 1), np.float32)


def successors(
    program: Program, optimizer: Optimizer, numerics: Numerics, state: State, batches: Sequence[Mapping[str, Interval]]
) -> Iterator[State]:
    """`batches` has the bounds of each micro-batch on each replica. Where bounds leave a decision open, both follow."""
    divisor = Value(Interval.point(state.scale_in_use(optimizer)), numerics)
    if program.reduction == "mean":
        divisor = divisor * divisor.of(len(batches))
    gradients = {}
    for weight in program.weights:
        # A backend may accumulate in the gradient's own type.
        total = reduce(arithmetic.add, (batch[names.gradient(weight)].settled() for batch in batches))
        total = widened(as_declared(total, numerics), wider(total.type, FLOAT32))
        gradients[weight] = (divisor.of(total) / divisor.of(widened(divisor.bounds, total.type))).bounds

    if program.scaling is None:
        yield _applied(program, optimizer, numerics, state, gradients)
        return
    tracked = [batch[names.gradient(name)] for batch in batches for name in histogram_tensors(program)]
    factor, counter = state.number(names.FACTOR), int(state.number(names.COUNTER))
    for finite in _finiteness(list(gradients.values())):
        if finite:
            after = _applied(program, optimizer, numerics, state, {w: _finite(g) for w, g in gradients.items()})
        else:
            after = replace(state, skipped=True)
        factors, count = next_factors(program.scaling, optimizer.loss_scale.value, factor, counter, finite, tracked)
        for value in factors:
            scaling = points({names.FACTOR: np.array(value, np.float32), names.COUNTER: np.array(count, np.int64)})
            yield replace(after, shared={**after.shared, **scaling})


def _finiteness(gradients: Sequence[Interval]) -> list[bool]:
    possibly = all(((g.lo < np.inf) & (g.hi > -np.inf)).all() for g in gradients)
    surely = all(g.is_ordinary for g in gradients)
    return [True] * possibly + [False] * (not surely)


def _finite(g: Interval) -> Interval:
    if g.is_ordinary:
        return g
    return Interval.between(g.type, np.maximum(g.lo, g.type.lowest), np.minimum(g.hi, g.type.highest))


def _part(vector: Interval, where: slice, shape: tuple[int, ...]) -> Interval:
    return rearranged(lambda part: part[where].reshape(shape), vector.settled())


def _applied(
    program: Program, optimizer: Optimizer, numerics: Numerics, state: State, gradients: Mapping[str, Interval]
) -> State:
    shared, step = dict(state.shared), int(state.number(names.STEP)) + 1
    if names.STEP in shared:
        shared[names.STEP] = Interval.point(np.array(step, np.int64))
    if not program.weights:
        return replace(state, shared=shared)
    gradients = {
        **gradients,
        **{w: g for group in program.clipping for w, g in clipped(group, gradients, numerics).items()},
    }
    # Every equation is elementwise, so all weights go through it together, end to end in one vector.
    weights = program.weights
    sizes = [shared[weight].lo.size for weight in weights]
    unit = Value(Interval.constant(1, FLOAT32), numerics)

    def joined(parts: Sequence[Interval]) -> Value:
        wide = [widened(as_declared(part, numerics), FLOAT32) for part in parts]
        return unit.of(rearranged(lambda *fields: np.concatenate([each.ravel() for each in fields]), *wide))

    def keep(value: Value, targets: Sequence[str]) -> None:
        for name, end, size in zip(targets, np.cumsum(sizes), sizes, strict=True):
            part = _part(value.bounds, slice(end - size, end), shared[name].shape)
            shared[name] = as_declared(rounded_either_way(part, shared[name].type), numerics)

    def values(key: str) -> list[float]:
        return [in_force(optimizer, weight, key).value for weight in weights]

    hyperparameters = {
        key: unit.of(Interval.point(np.repeat(np.array(values(key), np.float32), sizes)))
        for key in optimizer.hyperparameters
    }
    slots = {slot: [names.slot(weight, slot) for weight in weights] for slot in state_variables(optimizer)}
    old = {slot: joined([shared[name] for name in members]) for slot, members in slots.items()}
    w, g = joined([shared[weight] for weight in weights]), joined([gradients[weight] for weight in weights])
    new_weights, new = update(optimizer, hyperparameters, w, g, old, step)
    keep(new_weights, weights)
    targets, ends = {}, dict(zip(weights, np.cumsum(sizes), strict=True))
    for name in compensated(program):
        before, rest = state.shared[name], names.compensation(name)
        updated = _part(new_weights.bounds, slice(ends[name] - before.lo.size, ends[name]), before.shape)
        targets[name] = compensated_target(before, updated, as_declared(shared[rest], numerics))
        shared[name] = as_declared(rounded_either_way(targets[name], before.type), numerics)
        shared[rest] = remainder(targets[name], shared[name], numerics)
    for slot, members in slots.items():
        keep(new[slot], members)
    return replace(state, shared=shared, skipped=False, targets=targets)
