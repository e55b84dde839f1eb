"""The parts of automatic loss scaling that neither framework has, over the array functions of either."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcert import HistogramScaling
from graphcert_backends.frameworks.kernels import Tensor

FACTOR, COUNTER, IN_USE = "loss_scale/factor", "loss_scale/counter", "loss_scale/in_use"


def count_large(policy: HistogramScaling, gradients: Sequence[Tensor]) -> Tensor:
    edge = float(np.float16(65504 * policy.edge))
    return sum((~(abs(gradient) < edge)).sum() for gradient in gradients)


def histogram_change(xp: Any, policy: HistogramScaling, counter: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    """Return the scale's multiplier after a step with this share of large gradients, and the next counter."""
    counter = (counter + 1) % policy.period
    return xp.where(counter == 0, xp.where(share > policy.threshold, 0.5, 2.0), 1.0), counter


def next_factor(xp: Any, factor: Tensor, scale: Tensor, change: Tensor) -> Tensor:
    return xp.where((scale * change >= 2.0**-14) & (scale * change <= 2.0**15), factor * change, factor)
