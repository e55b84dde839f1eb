"""Measuring how far the results of quantised layers lie from their real values."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.ops.builder import Tensor
from graphcert.oracle.bias import bias_of
from graphcert.probe.bench import Bench
from graphcert.tensors.types import UINT8

NOT_TO_EVEN = 0.501  # the distance that stands for ties which go another way than ONNX says
_ZERO = 128
_ROWS, _LENGTH = 64, 16
# Rounding twice costs the most where the factor from the accumulator to the result is large.
_FACTORS = {0.3712: 3, 0.0873: 8, 0.0011: 100}  # each with the largest operand that suits it


def distances(bench: Bench) -> Iterator[tuple[str, float, bool, str | None]]:
    """Yield for each kind of layer its greatest distance in steps, whether it works in integers, and any bias.

    A layer works in integers if it keeps a small result after large terms cancel, which a 16-bit float does not.
    """
    rng, shape = np.random.default_rng(0), (_ROWS, _LENGTH)
    drawn = [
        (factor, rng.integers(-most, most + 1, shape), rng.integers(-most, most + 1, shape))
        for factor, most in _FACTORS.items()
    ]
    large = rng.integers(90, 127, (_ROWS, _LENGTH // 2))
    weights = np.repeat([[111, -111]], _LENGTH // 2, 1) // rng.choice([1, 3], (_ROWS, 1))
    cancelling = 0.1, np.hstack([large, large + rng.integers(-1, 2, large.shape)]), weights
    for op, is_fused in product(("MatMul", "Conv"), (True, False)):
        what = f"QLinear{op}" if is_fused else f"{op} between DQ and Q"
        *found, cancelled = (_steps(bench, what, op, is_fused, *each) for each in (*drawn, cancelling))
        if measured := [each for each in found if each is not None]:
            real, actual = np.hstack(measured)
            distance = float(np.abs(actual - real).max())
            ties = _steps(bench, what, op, is_fused, 1 / 4, *drawn[0][1:], scales=(2**-6, 2**-5))
            if ties is not None and (np.rint(ties[0]) != ties[1]).any():
                distance = max(distance, NOT_TO_EVEN)
            is_integer = cancelled is not None and np.abs(np.diff(cancelled, axis=0)).max() < distance + 0.25
            yield what, distance, bool(is_integer), bias_of(real, actual)


def _steps(
    bench: Bench,
    what: str,
    op: str,
    is_fused: bool,
    factor: float,
    a: Array,
    b: Array,
    scales: Sequence[float] = (0.0173, 0.0291),
) -> Array | None:
    """Run a product of `a` and the transpose of `b` as a MatMul or a 1x1 Conv, and stack its real and actual values."""
    scales = np.array([*scales, scales[0] * scales[1] / factor], np.float32).tolist()
    data, weights = (a.T[None, :, :, None], b[:, :, None, None]) if op == "Conv" else (a, b.T)
    attributes: dict[str, Any] = {"kernel_shape": [1, 1]} if op == "Conv" else {}

    def layer(x: Tensor) -> Tensor:
        w, zero = (x.builder.constant(np.array(each + _ZERO, np.uint8, order="C")) for each in (weights, 0))
        first, second, result = ((x.builder.constant(np.array(each, np.float32)), zero) for each in scales)
        if is_fused:
            return x.op(f"QLinear{op}", *first, w, *second, *result, **attributes)
        y = x.op("DequantizeLinear", *first).op(op, w.op("DequantizeLinear", *second), **attributes)
        return y.op("QuantizeLinear", *result)

    if (y := bench.run(what, UINT8, layer, data + _ZERO)) is None:
        return None
    real = np.clip(a @ b.T * (scales[0] * scales[1] / scales[2]) + _ZERO, 0, UINT8.highest)
    return np.stack([real.ravel() - _ZERO, (y[0, :, :, 0].T if op == "Conv" else y).ravel() - _ZERO])
