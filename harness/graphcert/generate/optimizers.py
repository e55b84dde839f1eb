"""Optimizers, with values large enough that leaving any one of them out shows within a step."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from graphcert.interface.optimizer import ALGORITHMS, Hyperparameter, Optimizer
from graphcert.tensors.draw import Draw

VALUES = {
    "lr": (0.0625, 0.125, 0.05, 0.02),
    "wd": (0.0, 0.5, 0.1, 0.25),
    "mm": (0.0, 0.5, 0.9, 0.75),
    "dm": (0.0, 0.5, 0.2),
    "vs": (1.0, 0.5, 4.0, 3.0),
    "alpha": (0.5, 0.8, 0.9, 0.99),
    "eps": (0.0625, 0.01, 1e-3, 1e-6),
    "b1": (0.5, 0.9, 0.7),
    "b2": (0.75, 0.9, 0.999),
}
LOSS_SCALES = (1.0, 2.5, 10.0, 128.0)


def keys(algorithm: str) -> list[str]:
    """Return the hyperparameters that make a difference to an algorithm."""
    idle = {"nesterov": "dm", "adagrad": "alpha"}.get(algorithm)
    return [key for key in ALGORITHMS[algorithm].defaults if key != idle]


def hyperparameters(draw: Draw, chosen: Iterable[str]) -> dict[str, Hyperparameter]:
    return {key: Hyperparameter(draw.choice(VALUES[key]), draw.boolean()) for key in chosen}


def optimizer(draw: Draw, algorithm: str | None = None, weights: Sequence[str] = ()) -> Optimizer:
    """Draw an optimizer with any mix of constant and variable hyperparameters, and overrides for `weights`."""
    algorithm = algorithm or draw.choice(list(ALGORITHMS))
    own = hyperparameters(draw, keys(algorithm))
    overrides = {weight: hyperparameters(draw, draw.subset(keys(algorithm))) for weight in weights}
    scale = Hyperparameter(draw.choice(LOSS_SCALES), draw.boolean())
    return Optimizer(algorithm, own, scale, overrides, draw.choice(("decoupled", "l2")))


def other_value(draw: Draw, key: str, old: Hyperparameter) -> Hyperparameter:
    values = LOSS_SCALES if key == "ls" else VALUES[key]
    return draw.choice([new for value in values if (new := replace(old, value=value)) != old])


def updated(draw: Draw, current: Optimizer, with_scale: bool = True) -> Optimizer:
    """Draw a legal update, which gives most variable hyperparameters another value."""

    def changed(given: Mapping[str, Hyperparameter]) -> dict[str, Hyperparameter]:
        return {
            key: other_value(draw, key, h) if h.variable and not draw.boolean(0.25) else h for key, h in given.items()
        }

    scale = changed({"ls": current.loss_scale})["ls"] if with_scale else current.loss_scale
    overrides = {weight: changed(given) for weight, given in current.overrides.items()}
    return replace(current, hyperparameters=changed(current.hyperparameters), loss_scale=scale, overrides=overrides)
