"""The optimizers, in float32."""

from collections.abc import Mapping

import numpy as np

from graphcert import Optimizer
from graphcert.toolkit import Array


def step_weight(
    optimizer: Optimizer, weight: str, w: Array, g: Array, state: Mapping[str, Array], t: int
) -> tuple[Array, dict[str, Array]]:
    """Return the weight and its state after step number `t`, counting from 1."""
    h = {key: np.float32(hyperparameter.value) for key, hyperparameter in optimizer.for_weight(weight).items()}
    lr, wd, new = h["lr"], h["wd"], {}
    if optimizer.kind == "sgd":
        d = g + wd * w
        v = h["mm"] * state["v"] + (1 - h["dm"]) * h["vs"] * d
        return w - lr / h["vs"] * (h["vs"] * d + h["mm"] * v if optimizer.algorithm == "nesterov" else v), {"v": v}

    s, eps = g + wd * w if optimizer.decay == "l2" else g, h["eps"]
    if optimizer.kind == "adam":
        new["m"] = h["b1"] * state["m"] + (1 - h["b1"]) * s
        new["v"] = h["b2"] * state["v"] + (1 - h["b2"]) * (s * s)
        x = new["m"] / (1 - h["b1"] ** np.float32(t)) / (np.sqrt(new["v"] / (1 - h["b2"] ** np.float32(t))) + eps)
    else:
        kept, taken = (np.float32(1),) * 2 if optimizer.algorithm == "adagrad" else (h["alpha"], 1 - h["alpha"])
        v1 = new["v1"] = kept * state["v1"] + taken * (s * s)
        if optimizer.algorithm == "adadelta":
            x = s * np.sqrt(state["v2"] + eps) / np.sqrt(v1 + eps)
            new["v2"] = kept * state["v2"] + taken * (x * x)
        elif optimizer.algorithm == "centered-rmsprop":
            v2 = new["v2"] = kept * state["v2"] + taken * s
            x = s / (np.sqrt(np.maximum(v1 - v2 * v2, np.float32(0))) + eps)
        else:
            x = s / (np.sqrt(v1) + eps)
        x = new["v3"] = h["mm"] * state["v3"] + x
    return (w if optimizer.decay == "l2" else (1 - lr * wd) * w) - lr * x, new
