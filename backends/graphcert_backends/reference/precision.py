"""Clipping and delayed scaling."""

import math

import numpy as np

from graphcert import ClipNorm, Float8Scaling
from graphcert.toolkit import Array, Arrays


def clip(group: ClipNorm, gradients: Arrays) -> dict[str, Array]:
    members = {weight: gradients[weight] for weight in group.weights or gradients}
    norm = np.linalg.norm(np.concatenate([g.ravel() for g in members.values()]))
    factor = np.minimum(np.float32(group.limit) / (norm + np.float32(group.eps)), np.float32(1))
    return {weight: g * factor for weight, g in members.items()}


def advance(how: Float8Scaling, top: float, scale: Array, history: Array, amax: Array) -> tuple[Array, Array]:
    """Return the scale and history that follow a micro-batch. `top` is the greatest value of the tensor's type."""
    filled = history.copy()
    filled[0] = amax
    peak = float(amax if how.most_recent else filled.max())
    if 0 < peak < math.inf:
        fitting = top / max(peak, 2.0**-100) / 2**how.margin
        scale = np.array(2.0 ** math.floor(math.log2(fitting)) if how.power_of_two else fitting, np.float32)
    if amax or how.rotates_on_zero:
        history = np.roll(filled, -1)
        history[0] = 0
    return scale, history
