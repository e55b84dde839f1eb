"""The states that one training step may lead to, given bounds on its gradients."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, reduce

import numpy as np

from graphcert.interface import names
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.numerics import Numerics
from graphcert.interface.optimizer import Optimizer
from graphcert.interface.precision import Float8Scaling
from graphcert.interface.program import Program
from graphcert.oracle.bounds import points
from graphcert.oracle.equations import Value, update
from graphcert.oracle.precision import clipped_by_norm, compensated_target, delayed, remainder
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
from graphcert.tensors.types import FLOAT8_E4M3, FLOAT8_E5M2, FLOAT32, ElementType, wider


@dataclass(frozen=True)
class State:
    """What a session may hold between steps. Counters and the factor are always single values."""

    shared: Mapping[str, Interval]
    running: Sequence[Mapping[str, Interval]]  # running statistics, for each replica
    skipped: bool = False  # whether the last step was skipped
    targets: Mapping[str, Interval] = field(default_factory=dict)  # of compensated weights that have not been seen yet

    @classmethod
    def at_start(cls, program: Program) -> "State":
        start = points(starting_state(program))
        running = {name: start.pop(name) for name in moving_statistics(program)}
        return cls(start, [running] * program.replicas)

    def seen_by(self, replica: int) -> dict[str, Interval]:
        return {**self.shared, **self.running[replica]}

    def knowing(self, weights: Arrays, numerics: Numerics) -> "State":
        """Return the state given these stored weights. A compensation is what its weight leaves of their target."""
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
    """Yield each state that may follow a step. Where bounds leave a decision open, both outcomes follow.

    `batches` has the bounds of each micro-batch on each replica.
    """
    scale, count = state.scale_in_use(optimizer), len(batches) if program.reduction == "mean" else None
    gradients = {}
    for weight in program.weights:
        # A backend may accumulate in the gradient's own type.
        total = reduce(arithmetic.add, (batch[names.gradient(weight)].settled() for batch in batches))
        gradients[weight] = unscaled(total, scale, count, numerics)

    if program.scaling is None:
        yield _applied(program, optimizer, numerics, state, gradients)
        return
    tracked = [batch[names.gradient(name)] for batch in batches for name in histogram_tensors(program)]
    factor, counter = state.number(names.FACTOR), int(state.number(names.COUNTER))
    for finite in _finiteness(list(gradients.values())):
        if finite:
            after = _applied(program, optimizer, numerics, state, {w: _finite(g) for w, g in gradients.items()})
        else:
            # The state still passes through the device, and so through any narrower working type.
            held = {name: as_declared(x, numerics) if numerics.narrows else x for name, x in state.shared.items()}
            after = replace(state, shared=held, skipped=True)
        factors, counted = next_factors(program.scaling, optimizer.loss_scale.value, factor, counter, finite, tracked)
        for value in factors:
            scaling = points({names.FACTOR: np.array(value, np.float32), names.COUNTER: np.array(counted, np.int64)})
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
    cut = {w: g for group in program.clipping for w, g in clipped_by_norm(group, gradients, numerics).items()}
    unrounded, targets = updated(optimizer, numerics, shared, {**gradients, **cut}, step), {}
    shared |= {name: stored(value, shared[name].type, numerics) for name, value in unrounded.items()}
    for name in compensated(program):
        before, rest = state.shared[name], names.compensation(name)
        targets[name] = compensated_target(before, unrounded[name], as_declared(shared[rest], numerics))
        shared[name] = stored(targets[name], before.type, numerics)
        shared[rest] = remainder(targets[name], shared[name], numerics)
    return replace(state, shared=shared, skipped=False, targets=targets)


def unscaled(total: Interval, scale: Array, batches: int | None, numerics: Numerics) -> Interval:
    """Unscale a weight's gradient, as the optimizer takes it. The result is a mean if `batches` are given."""
    divisor = _divisor(float(scale), batches, numerics)
    total = widened(as_declared(total, numerics), wider(total.type, FLOAT32))
    return (divisor.of(total) / divisor.of(widened(divisor.bounds, total.type))).bounds


@lru_cache(16)
def _divisor(scale: float, batches: int | None, numerics: Numerics) -> Value:
    divisor = Value(Interval.constant(scale, FLOAT32), numerics)
    return divisor * divisor.of(batches) if batches else divisor


def stored(value: Interval, type_: ElementType, numerics: Numerics) -> Interval:
    return as_declared(rounded_either_way(value, type_), numerics)


def updated(
    optimizer: Optimizer,
    numerics: Numerics,
    state: Mapping[str, Interval],
    gradients: Mapping[str, Interval],
    step: int,
) -> dict[str, Interval]:
    """Bound the next weights and their optimizer's variables, before they are rounded for storage."""
    # Every equation is elementwise, so all weights go through it together, end to end in one vector.
    weights = list(gradients)
    sizes = [state[weight].lo.size for weight in weights]
    unit = Value(Interval.constant(1, FLOAT32), numerics)

    def joined(parts: Sequence[Interval]) -> Value:
        wide = [widened(as_declared(part, numerics), FLOAT32) for part in parts]
        return unit.of(rearranged(lambda *fields: np.concatenate([each.ravel() for each in fields]), *wide))

    def parted(value: Value, members: Sequence[str]) -> dict[str, Interval]:
        places = zip(members, np.cumsum(sizes), sizes, strict=True)
        return {name: _part(value.bounds, slice(end - size, end), state[name].shape) for name, end, size in places}

    def hyperparameter(key: str) -> Value:
        values = np.array([in_force(optimizer, weight, key).value for weight in weights], np.float32)
        if len(set(values)) == 1:
            return _uniform(float(values[0]), numerics)
        return unit.of(Interval.point(np.repeat(values, sizes)))

    slots = {slot: [names.slot(weight, slot) for weight in weights] for slot in state_variables(optimizer)}
    old = {slot: joined([state[name] for name in members]) for slot, members in slots.items()}
    w, g = joined([state[weight] for weight in weights]), joined(list(gradients.values()))
    new_weights, new = update(
        optimizer, {key: hyperparameter(key) for key in optimizer.hyperparameters}, w, g, old, step
    )
    variables = {name: x for slot, members in slots.items() for name, x in parted(new[slot], members).items()}
    return parted(new_weights, weights) | variables


@lru_cache(64)
def _uniform(value: float, numerics: Numerics) -> Value:
    """Make a hyperparameter's `Value`. It is cached with its complement, since most steps have the same as before."""
    return Value(as_declared(Interval.point(np.array([value], np.float32)), numerics), numerics)
