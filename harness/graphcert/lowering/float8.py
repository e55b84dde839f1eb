"""Delayed scaling as ONNX nodes."""

import numpy as np

from graphcert.interface.precision import Float8Scaling
from graphcert.ops.builder import Tensor
from graphcert.ops.quantized_products import element_type, tensor_scale


def lower_delayed(how: Float8Scaling, role: str, scale: Tensor, history: Tensor, peak: Tensor) -> tuple[Tensor, Tensor]:
    """Return the next scale and history, from the greatest amax of all replicas."""
    length, newest, empty = how.history, peak.reshape([1]), peak.like(np.zeros(1))
    known = peak if how.most_recent or length == 1 else peak.op("Max", history.part(0, 1, length).reduce("ReduceMax"))
    kept = [history.part(0, 2, length)] if length > 2 else []
    rotated = empty.op("Concat", *kept, newest, axis=0) if length > 1 else history
    return (
        tensor_scale(known, element_type(role), how, scale),
        rotated if how.rotates_on_zero else rotated.where(peak.op("Greater", 0), history),
    )
