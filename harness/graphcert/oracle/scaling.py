"""The policies of automatic loss scaling, on gradients that are known only within bounds."""

from collections.abc import Sequence

import numpy as np

from graphcert.interface.program import BackoffScaling, HistogramScaling
from graphcert.tensors.arithmetic import absolute
from graphcert.tensors.interval import Interval
from graphcert.tensors.types import FLOAT16, FLOAT32

LEAST_SCALE, GREATEST_SCALE = 2.0**-14, 2.0**15


def next_factors(
    policy: HistogramScaling | BackoffScaling,
    loss_scale: float,
    factor: float,
    counter: int,
    finite: bool,
    tracked: Sequence[Interval],
) -> tuple[list[float], int]:
    """Return the factors that may follow a step, and the counter that must follow it."""
    if isinstance(policy, BackoffScaling):
        grows = finite and counter + 1 >= policy.interval
        changes = [0.5 if not finite else 2.0 if grows else 1.0]
        counter = counter + 1 if finite and not grows else 0
    else:
        counter = (counter + 1) % policy.period
        changes = _histogram_changes(policy, tracked) if counter == 0 else [1.0]
    factors = []
    for change in changes:
        inside = LEAST_SCALE <= loss_scale * factor * change <= GREATEST_SCALE
        factors.append(factor * change if inside else factor)
    return list(dict.fromkeys(factors)), counter


def _histogram_changes(policy: HistogramScaling, tracked: Sequence[Interval]) -> list[float]:
    edge = float(np.float16(FLOAT16.highest * policy.edge))
    sizes = [absolute(gradient) for gradient in tracked]
    total = sum(size.lo.size for size in sizes)
    surely = sum(int((~(size.lo < edge)).sum()) for size in sizes)
    possibly = sum(int((~(size.hi < edge) | size.nan).sum()) for size in sizes)
    # The share may be computed and compared in float32.
    limit, margin = policy.threshold * total, 4 * FLOAT32.epsilon
    return [
        change
        for change, legal in ((0.5, possibly > limit * (1 - margin)), (2.0, surely <= limit * (1 + margin)))
        if legal
    ]
