"""The optimizers of `docs/training.md`, on intervals. They share nothing with the lowering or with any backend."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphcert.interface.numerics import Numerics
from graphcert.interface.optimizer import Optimizer
from graphcert.oracle.semantics import MOMENTUM_METHODS
from graphcert.tensors import arithmetic, budgets
from graphcert.tensors.interval import Interval
from graphcert.tensors.settling import as_declared, settle
from graphcert.tensors.types import FLOAT32


@dataclass(frozen=True)
class Value:
    """An interval with arithmetic operators, so that the equations read as they are written."""

    bounds: Interval
    numerics: Numerics

    def of(self, other: "Interval | Value | float") -> "Value":
        if isinstance(other, Value):
            return other
        bounds = other if isinstance(other, Interval) else Interval.constant(other, self.bounds.type)
        return Value(as_declared(bounds, self.numerics), self.numerics)

    def __add__(self, other: "Value") -> "Value":
        return self.of(arithmetic.add(self.bounds, other.bounds))

    def __sub__(self, other: "Value") -> "Value":
        return self.of(arithmetic.subtract(self.bounds, other.bounds))

    def __mul__(self, other: "Value") -> "Value":
        return self.of(arithmetic.multiply(self.bounds, other.bounds))

    def __truediv__(self, other: "Value") -> "Value":
        return self.of(arithmetic.divide(self.bounds, other.bounds))

    @cached_property
    def complement(self) -> "Value":
        """The value 1 - x, computed on its own: expanding it into the products around it would only lose accuracy."""
        return self.of((self.of(1) - self).bounds.settled())

    def sqrt(self) -> "Value":
        return self.of(budgets.sqrt(self.bounds))

    def at_least_zero(self) -> "Value":
        x = self.bounds
        # With a NaN operand a maximum may give either operand.
        return self.of(Interval.between(x.type, np.fmax(x.lo, 0), np.fmax(x.hi, 0), x.nan, x.undefined))


def update(
    optimizer: Optimizer, h: Mapping[str, Value], w: Value, g: Value, state: Mapping[str, Value], step: int
) -> tuple[Value, dict[str, Value]]:
    """Compute the next weight and state, before they are rounded for storage. `step` counts this step too."""
    if optimizer.algorithm in MOMENTUM_METHODS:
        d = g + h["wd"] * w
        v = h["mm"] * state["v"] + h["dm"].complement * h["vs"] * d
        direction = h["vs"] * d + h["mm"] * v if optimizer.algorithm == "nesterov" else v
        return w - h["lr"] / h["vs"] * direction, {"v": v}

    s = g + h["wd"] * w if optimizer.decay == "l2" else g
    if optimizer.algorithm == "adam":
        x, new = _adam(h, s, state, step)
    else:
        x, new = _adaptive(optimizer.algorithm, h, s, state)
        x = new["v3"] = h["mm"] * state["v3"] + x
    return w - h["lr"] * (x if optimizer.decay == "l2" else x + h["wd"] * w), new


def _average(old: Value, new: Value, rate: Value) -> Value:
    """Bound rate*old + (1-rate)*new, with room for the form old + (1-rate)*(new-old) that libraries also use."""
    plain = (rate * old + rate.complement * new).bounds
    exact, x, y = plain.as_expression(), old.bounds.as_expression(), new.bounds.as_expression()
    magnitude = x.magnitude + rate.complement.bounds.hi * (x.magnitude + y.magnitude)
    either = replace(exact, magnitude=magnitude, depth=exact.depth + 1)
    # In that form an infinite old value gives inf - inf.
    nan = plain.nan | np.isinf(x.lo) | np.isinf(x.hi)
    return old.of(settle(plain.type, either, nan, plain.undefined, (old.bounds.lo >= 0) & (new.bounds.lo >= 0)))


def _adaptive(
    algorithm: str, h: Mapping[str, Value], s: Value, state: Mapping[str, Value]
) -> tuple[Value, dict[str, Value]]:
    eps = h["eps"]
    v1 = state["v1"] + s * s if algorithm == "adagrad" else _average(state["v1"], s * s, h["alpha"])
    if algorithm == "centered-rmsprop":
        v2 = _average(state["v2"], s, h["alpha"])
        return s / ((v1 - v2 * v2).at_least_zero().sqrt() + eps), {"v1": v1, "v2": v2}
    if algorithm == "adadelta":
        x = s * (state["v2"] + eps).sqrt() / (v1 + eps).sqrt()
        return x, {"v1": v1, "v2": _average(state["v2"], x * x, h["alpha"])}
    return s / (v1.sqrt() + eps), {"v1": v1}


def _adam(h: Mapping[str, Value], s: Value, state: Mapping[str, Value], step: int) -> tuple[Value, dict[str, Value]]:
    def correction(rate: Value) -> Value:
        return rate.of(budgets.power(rate.bounds, Interval.constant(step, FLOAT32))).complement

    m, v = _average(state["m"], s, h["b1"]), _average(state["v"], s * s, h["b2"])
    return m / correction(h["b1"]) / ((v / correction(h["b2"])).sqrt() + h["eps"]), {"m": m, "v": v}
