"""The optimizers as chains of optax's transformations."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import optax

from graphcert import Optimizer
from graphcert_backends.frameworks.kernels import Tensor

# The fields of optax's states, by the name of our variable.
_FIELDS = {
    "sgd": {"v": "trace"},
    "nesterov": {"v": "trace"},
    "adagrad": {"v1": "sum_of_squares", "v3": "trace"},
    "rmsprop": {"v1": "nu", "v3": "trace"},
    "centered-rmsprop": {"v1": "nu", "v2": "mu", "v3": "trace"},
    "adadelta": {"v1": "e_g", "v2": "e_x", "v3": "trace"},
    "adam": {"m": "mu", "v": "nu", "step": "count"},
}


def update(
    optimizer: Optimizer, h: Mapping[str, Tensor], w: Tensor, g: Tensor, state: Mapping[str, Tensor]
) -> tuple[Tensor, dict[str, Tensor]]:
    """Return the next weight and state, computed in the type of `g` and not yet rounded for storage."""
    chain, fields, w = _chain(optimizer, h), _FIELDS[optimizer.algorithm], w.astype(g.dtype)
    start = chain.init(w)
    old = {field: state[name].astype(optax.tree.get(start, field).dtype) for name, field in fields.items()}
    change, new = chain.update(g, optax.tree.set(start, **old), w)
    return optax.apply_updates(w, change), {name: optax.tree.get(new, field) for name, field in fields.items()}


def _chain(optimizer: Optimizer, h: Mapping[str, Tensor]) -> Any:
    decay = optax.add_decayed_weights(h["wd"])
    if optimizer.kind == "sgd":
        momentum = optax.trace(h["mm"], nesterov=optimizer.algorithm == "nesterov")
        return optax.chain(decay, optax.scale((1 - h["dm"]) * h["vs"]), momentum, optax.scale(-h["lr"] / h["vs"]))
    if optimizer.kind == "adam":
        direction = optax.scale_by_adam(h["b1"], h["b2"], h["eps"])
    else:
        direction = optax.chain(_adaptive(optimizer.algorithm, h), optax.trace(h["mm"]))
    order = (decay, direction) if optimizer.decay == "l2" else (direction, decay)
    return optax.chain(*order, optax.scale(-h["lr"]))


def _adaptive(algorithm: str, h: Mapping[str, Tensor]) -> Any:
    if algorithm == "adadelta":
        return optax.scale_by_adadelta(h["alpha"], h["eps"])
    if algorithm == "rmsprop":
        return optax.scale_by_rms(h["alpha"], h["eps"], eps_in_sqrt=False)
    if algorithm == "centered-rmsprop":
        return optax.scale_by_stddev(h["alpha"], h["eps"], eps_in_sqrt=False)

    def adagrad(s: Tensor, state: Any, w: Tensor) -> tuple[Tensor, Any]:
        """Scale the gradient as Adagrad does, with eps outside the root. optax's own has it inside."""
        total = state.sum_of_squares + s * s
        return s / (jnp.sqrt(total) + h["eps"]), optax.ScaleByRssState(total)

    return optax.GradientTransformation(optax.scale_by_rss().init, adagrad)
