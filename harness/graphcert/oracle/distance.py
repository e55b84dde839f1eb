"""How far apart two backends' results are, and which of them can be compared at all."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np

from graphcert.interface.arrays import Array, Arrays, are_identical
from graphcert.interface.failure import Cause, Failure, FailureLog, Place
from graphcert.interface.mapped import in_parts
from graphcert.interface.thresholds import FINE, NEAR
from graphcert.ops.graph import Graph, Node
from graphcert.ops.registry import is_random, operator_named
from graphcert.oracle.error_size import counts_steps, largest_error
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import type_of

_CLOSE_ROUNDINGS = 16
_MOST_UNEVEN = 16


def ulp_distance(first: Array, second: Array) -> Array:
    """Return the number of steps from one value of the type to the other.

    Only equal bits are 0 apart, so the two zeros are one step from each other. But all NaNs count as the same, and as
    further from any number than two numbers can be.
    """
    type_ = type_of(first)
    exact = object if type_.bits == 64 else np.int64
    if not type_.is_float:
        a, b = (np.atleast_1d(x).astype(exact) for x in (first, second))
        return np.asarray(abs(a - b)).reshape(first.shape)
    sign = 1 << (type_.bits - 1)
    bits = (np.atleast_1d(x).view(f"uint{8 * x.itemsize}").astype(exact) for x in (first, second))
    a, b = (np.where(each >= sign, sign - 1 - each, each) for each in bits)
    a_nan, b_nan = (np.isnan(as_float64(np.atleast_1d(x))) for x in (first, second))
    steps = np.where(a_nan | b_nan, np.array(2 * sign, exact), abs(a - b))
    return np.where(a_nan & b_nan, 0, steps).reshape(first.shape)


@np.errstate(all="ignore")
def rms(x: Array) -> float:
    peak = float(np.abs(x).max(initial=0))
    return peak * float(np.sqrt(np.mean(np.square(x / peak)))) if 0 < peak < np.inf else peak


def scale_of(x: Array) -> float:
    """Return the scale for errors in a tensor: its RMS. Integers lose their mean, as a zero point says nothing."""
    values = as_float64(x)
    values = values[np.isfinite(values)]
    return rms(values if type_of(x).is_float or not values.size else values - values.mean())


@dataclass(frozen=True)
class Distance:
    """How far a tensor is from a reference of the same type and shape.

    `share` is the RMS of their difference over that of the reference, and infinite where only one is finite.
    """

    ulp: int
    share: float
    cosine: float
    peak: float = 0.0  # the largest difference, likewise

    @classmethod
    @np.errstate(all="ignore")
    def between(cls, ours: Array, theirs: Array) -> "Distance":
        if all(are_identical(*each) for each in in_parts(ours, theirs)):
            return cls(0, 0.0, 1.0)
        ulps, *columns = zip(*(_measured(*each) for each in in_parts(ours, theirs)), strict=True)
        counts, peaks, cosines, *sizes = map(np.array, columns)
        weights = counts / counts.mean()
        error, scale, a, b = (rms(each * np.sqrt(weights)) for each in sizes)
        cosine = float(np.mean(weights * cosines * (sizes[2] / a) * (sizes[3] / b))) if a and b else float(not error)
        share, peak = (each and float(np.divide(each, scale)) for each in (error, float(peaks.max())))
        return cls(max(ulps), share, cosine, peak)

    def is_within(self, share: float) -> bool:
        """Tell whether the difference is within this share, and is spread over the tensor as that of rounding is."""
        return self.share <= share and self.peak <= _MOST_UNEVEN * share

    def __str__(self) -> str:
        sqnr = -20 * math.log10(self.share) if self.share else math.inf
        return f"{self.ulp:,} ULP, SQNR {sqnr:.1f} dB, cosine {self.cosine:.6f}"


def _measured(ours: Array, theirs: Array) -> tuple[Any, ...]:
    """Measure one part of a distance: its ULP, its size, its peak, its cosine, and then four root mean squares."""
    a, b = as_float64(ours), as_float64(theirs)
    is_alike = (a == b) | (np.isnan(a) & np.isnan(b))
    error = np.where(is_alike, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))
    a, b = (np.where(np.isfinite(a) & np.isfinite(b), x, 0) for x in (a, b))
    size_a, size_b = rms(a), rms(b)
    cosine = np.mean(a / size_a * (b / size_b)) if size_a and size_b else 0
    ulp = int(np.max(ulp_distance(ours, theirs)))
    return ulp, a.size, error.max(), cosine, rms(error), scale_of(theirs), size_a, size_b


@np.errstate(all="ignore")
def is_close(ours: Array, theirs: Array) -> bool:
    """Tell whether each element is as near the reference as rounding in its type would leave it.

    A typical element sets the scale near zero. The RMS would not do, since one huge value can outweigh all others.
    """
    type_, a, b = type_of(theirs), as_float64(ours), as_float64(theirs)
    if not type_.is_float:
        is_quantized = type_.bits == 8 and scale_of(theirs) >= 16
        return bool(np.all(np.abs(a - b) <= 1 if is_quantized else ours == theirs))
    sizes = np.abs(b[np.isfinite(b) & (b != 0)])
    typical = float(np.quantile(sizes, 0.25)) * 2 if sizes.size else 0
    share = max(FINE, min(_CLOSE_ROUNDINGS * type_.epsilon, NEAR))
    is_near = np.isfinite(b) & (np.abs(a - b) <= share * (np.abs(b) + typical))
    return bool(np.all(is_near | (a == b) | (np.isnan(a) & np.isnan(b))))


def random_tensors(graph: Graph, stochastic_rounding: bool = False) -> set[str]:
    """Find the tensors that depend on a random draw."""
    random: set[str] = set()
    for node in graph.nodes:
        rounds = stochastic_rounding and operator_named(node.op).rounds
        if _draws(node, graph) or random.intersection(node.inputs) or rounds:
            random.update(filter(None, node.outputs))
    return random


def _draws(node: Node, graph: Graph) -> bool:
    if node.op == "Dropout":
        training = (*node.inputs, "", "")[2]
        return bool(training and graph.constants.get(training, True))
    return is_random(node.op)


def greatest_distance(
    names: Iterable[str],
    ours: Arrays,
    theirs: Arrays,
    undefined: Callable[[str], Array],
    limit: int | None,
    **where: Unpack[Place],
) -> int | None:
    """Return the greatest distance over the named tensors, or None if all are empty. Raises `Failure` past `limit`."""
    greatest = None
    with FailureLog() as log:
        for name in names:
            with log.going_on(**where):
                if ours[name].size:
                    greatest = max(greatest or 0, _distance(name, ours[name], theirs[name], undefined, limit))
    return greatest


def _distance(name: str, ours: Array, theirs: Array, undefined: Callable[[str], Array], limit: int | None) -> int:
    if ours.tobytes() == theirs.tobytes():
        return 0
    distance = np.where(undefined(name), 0, ulp_distance(ours, theirs))
    worst = np.unravel_index(np.argmax(distance), distance.shape)
    ulp = int(distance[worst])
    if limit is not None and ulp > limit:
        place, is_far = f"{name}{[int(index) for index in worst] or ''}", np.asarray(distance > limit)
        summary = f"{place} is {ours[worst]} here and {theirs[worst]} there, {ulp} ULP apart"
        errors, in_steps = {"": largest_error(ours[is_far], theirs[is_far])}, counts_steps(type_of(ours))
        raise Failure(Cause.WRONG_VALUE, summary, tensor=name, ulp=ulp, errors=errors, counts_steps=in_steps)
    return ulp


def is_mostly_nan(reference: Array) -> bool:
    """Tell whether most elements are NaN. To agree with such a tensor shows nothing."""
    return 2 * sum(int(np.count_nonzero(np.isnan(as_float64(*each)))) for each in in_parts(reference)) > reference.size
