"""Optimizers as plain data. `docs/training.md` has their equations."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from graphcert.interface.errors import unknown


@dataclass(frozen=True)
class Hyperparameter:
    """A float32 value. A constant may be compiled in; a variable can be changed by `update_optimizer`."""

    value: float
    variable: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.value < 2.0**127:
            raise ValueError(f"a hyperparameter must be a finite float32 that is not negative, not {self.value}")
        object.__setattr__(self, "value", struct.unpack("f", struct.pack("f", self.value))[0])


class _Algorithm(NamedTuple):
    kind: str
    defaults: Mapping[str, float]
    slots: tuple[str, ...]


_SGD = {"lr": 0.1, "wd": 0.0, "mm": 0.0, "dm": 0.0, "vs": 1.0}
_ADAPTIVE = {"lr": 0.01, "wd": 0.0, "alpha": 0.99, "mm": 0.0, "eps": 1e-6}
ALGORITHMS = {
    "sgd": _Algorithm("sgd", _SGD, ("v",)),
    "nesterov": _Algorithm("sgd", _SGD, ("v",)),
    "adagrad": _Algorithm("adaptive", _ADAPTIVE, ("v1", "v3")),
    "rmsprop": _Algorithm("adaptive", _ADAPTIVE, ("v1", "v3")),
    "centered-rmsprop": _Algorithm("adaptive", _ADAPTIVE, ("v1", "v2", "v3")),
    "adadelta": _Algorithm("adaptive", _ADAPTIVE, ("v1", "v2", "v3")),
    "adam": _Algorithm("adam", {"lr": 0.001, "wd": 0.0, "b1": 0.9, "b2": 0.999, "eps": 1e-6}, ("m", "v")),
}


@dataclass(frozen=True)
class Optimizer:
    """An algorithm with its hyperparameters. Those left out become constants at their defaults."""

    algorithm: str
    hyperparameters: Mapping[str, Hyperparameter] = field(default_factory=dict)
    loss_scale: Hyperparameter = Hyperparameter(1.0)
    overrides: Mapping[str, Mapping[str, Hyperparameter]] = field(default_factory=dict)
    decay: str = "decoupled"

    def __post_init__(self) -> None:
        if self.algorithm not in ALGORITHMS:
            raise ValueError(unknown("optimizer", self.algorithm, ALGORITHMS))
        if self.decay not in ("decoupled", "l2"):
            raise ValueError(unknown("weight decay", self.decay, ("decoupled", "l2")))
        defaults = {key: Hyperparameter(value) for key, value in ALGORITHMS[self.algorithm].defaults.items()}
        object.__setattr__(self, "hyperparameters", {**defaults, **self.hyperparameters})
        for given in (self.hyperparameters, *self.overrides.values()):
            for key, hyperparameter in given.items():
                if key not in defaults:
                    raise ValueError(unknown(f"{self.algorithm} hyperparameter", key, defaults))
                if not isinstance(hyperparameter, Hyperparameter):
                    raise TypeError(f"{key} must be a Hyperparameter, such as Hyperparameter({hyperparameter!r})")
            if self.algorithm == "nesterov" and "dm" in given and given["dm"].value:
                raise ValueError("Nesterov momentum needs dm = 0")
        if not isinstance(self.loss_scale, Hyperparameter):
            raise TypeError(f"loss_scale must be a Hyperparameter, such as Hyperparameter({self.loss_scale!r})")
        if not self.loss_scale.value:
            raise ValueError("the loss scale must be above zero")

    @property
    def kind(self) -> str:
        """The family of the algorithm: `sgd`, `adaptive` or `adam`."""
        return ALGORITHMS[self.algorithm].kind

    @property
    def slots(self) -> tuple[str, ...]:
        """The state variables that each weight has."""
        return ALGORITHMS[self.algorithm].slots

    def for_weight(self, weight: str) -> dict[str, Hyperparameter]:
        """Return the hyperparameters in force for one weight, overrides applied."""
        return {**self.hyperparameters, **self.overrides.get(weight, {})}

    def with_values(self, **values: float) -> Self:
        """Return a copy with new values, and the same constancy, for some of the optimizer's own hyperparameters."""
        changed = {key: replace(self.hyperparameters[key], value=value) for key, value in values.items()}
        return replace(self, hyperparameters={**self.hyperparameters, **changed})

    def objection_to(self, update: "Optimizer") -> str | None:
        """Say why a session must refuse to replace this optimizer by `update`, or return None if it must accept."""
        if update.algorithm != self.algorithm:
            return f"the algorithm changes from {self.algorithm} to {update.algorithm}"
        if update.decay != self.decay and self.kind != "sgd":
            return f"the weight decay changes from {self.decay} to {update.decay}"
        if set(update.overrides) != set(self.overrides):
            return "the set of overridden weights changes"
        pairs = {"the loss scale": (self.loss_scale, update.loss_scale)}
        pairs |= {key: (old, update.hyperparameters[key]) for key, old in self.hyperparameters.items()}
        for weight in self.overrides:
            after = update.for_weight(weight)
            pairs |= {f"{key} of {weight}": (old, after[key]) for key, old in self.for_weight(weight).items()}
        for name, (old, new) in pairs.items():
            if old.variable != new.variable:
                return f"{name} changes from {'variable to constant' if old.variable else 'constant to variable'}"
            if not old.variable and old.value != new.value:
                return f"{name} is constant, and its value changes"
        return None
