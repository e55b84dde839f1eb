"""The policies of automatic loss scaling."""

from collections.abc import Sequence

import numpy as np

from graphcert import BackoffScaling, HistogramScaling
from graphcert.toolkit import Array


def adjust(
    policy: HistogramScaling | BackoffScaling, counter: int, finite: bool, tracked: Sequence[Array]
) -> tuple[float, int]:
    """Return the multiplier of the factor after a step, and the next counter."""
    if isinstance(policy, BackoffScaling):
        if not finite:
            return 0.5, 0
        return (2.0, 0) if counter + 1 >= policy.interval else (1.0, counter + 1)
    counter = (counter + 1) % policy.period
    if counter:
        return 1.0, counter
    values = np.concatenate([gradient.ravel() for gradient in tracked])
    large = ~(np.abs(values) < np.float16(65504 * policy.edge))
    return 0.5 if large.mean() > policy.threshold else 2.0, counter
