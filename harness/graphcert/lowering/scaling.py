"""Automatic loss scaling as ONNX nodes."""

from collections.abc import Iterable, Sequence
from functools import reduce

import numpy as np

from graphcert.interface.program import BackoffScaling, HistogramScaling
from graphcert.ops.builder import Tensor
from graphcert.tensors.types import FLOAT16, FLOAT32


def _count_not_below(tensors: Iterable[Tensor], edge: float) -> Tensor:
    """Count the elements whose absolute value is not below `edge`. NaN is not below anything, so it counts."""
    counts = (x.cast(FLOAT32).op("Abs").op("Less", edge).op("Not").cast(FLOAT32).sum() for x in tensors)
    return reduce(Tensor.__add__, counts)


def all_finite(tensors: Iterable[Tensor]) -> Tensor:
    return _count_not_below(tensors, np.inf).op("Less", 0.5)


def lower_scaling(
    policy: HistogramScaling | BackoffScaling,
    loss_scale: Tensor,
    factor: Tensor,
    counter: Tensor,
    finite: Tensor,
    tracked: Sequence[Tensor],
) -> tuple[Tensor, Tensor]:
    """Add the nodes that give the next factor and counter of automatic loss scaling."""
    advanced = counter + 1
    if isinstance(policy, BackoffScaling):
        counting = advanced.op("Less", policy.interval)
        counter = advanced.where(counting.op("And", finite))
        proposed = factor.where(counting, factor * 2).where(finite, factor * 0.5)
    else:
        counter = advanced.where(advanced.op("Less", policy.period))
        large = _count_not_below(tracked, float(np.float16(FLOAT16.highest * policy.edge)))
        crowded = large.op("Greater", policy.threshold * sum(tensor.example.size for tensor in tracked))
        proposed = (factor * 0.5).where(crowded, factor * 2).where(counter.op("Equal", 0), factor)
    scale = loss_scale * proposed
    outside = scale.op("Less", 2.0**-14).op("Or", scale.op("Greater", 2.0**15))
    return factor.where(outside, proposed), counter
