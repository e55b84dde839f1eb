"""Statistical checks.

Each rests on an inequality that holds for any sample size, so that the chance of a false alarm is below `RISK` by proof
and not by approximation.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.failure import Cause, Failure
from graphcert.oracle.evidence import Evidence

RISK = 1e-9


def margin(count: int) -> float:
    """Return how far the mean of `count` independent values, each in a range of width 1, may stray (Hoeffding)."""
    return math.sqrt(math.log(2 / RISK) / (2 * max(count, 1)))


def _failure(summary: str, deviation: float, **details: Any) -> Failure:
    """Make the failure of a statistical check. Its error is how far the statistic is off, and is 1 at most."""
    errors = {"": deviation if deviation < 1 else 1.0}
    return Failure(Cause.WRONG_VALUE, summary, errors=errors, is_sampled=True, **details)


def require_rate(name: str, events: Array, chances: Array | float, rule: str, **where: Any) -> Evidence:
    """Check that independent events happen as often as their chances say."""
    if not events.size:
        return Evidence()
    seen, expected, allowed = float(np.mean(events)), float(np.mean(chances)), margin(events.size)
    if abs(seen - expected) > allowed:
        summary = f"{name}: the rate is {seen:.4f} in {events.size} draws, but must be {expected:.4f} ± {allowed:.4f}"
        raise _failure(summary, abs(seen - expected), tensor=name, rule=rule, **where)
    return Evidence(events.size, events.size)


def require_distribution(name: str, samples: Array, cdf: Callable[[Array], Array], resolution: Array) -> Evidence:
    """Check that samples follow `cdf` (Dvoretzky-Kiefer-Wolfowitz), apart from rounding by up to `resolution` each."""
    order = np.argsort(samples, axis=None)
    ordered, slack, count = samples.ravel()[order], resolution.ravel()[order], samples.size
    too_low = np.arange(1, count + 1) / count - cdf(ordered + slack)
    too_high = cdf(ordered - slack) - np.arange(count) / count
    distance, allowed = float(max(too_low.max(), too_high.max())), margin(count)
    if not distance <= allowed:
        summary = f"{name}: {count} draws are {distance:.4f} from their distribution, where {allowed:.4f} is allowed"
        raise _failure(summary, distance, tensor=name, rule="random nodes have the stated distribution")
    return Evidence(count, count)


def require_independent(name: str, surprises: Array, rule: str, **where: Any) -> Evidence:
    """Check that no element is correlated with the one at any fixed distance after it.

    `surprises` are events less their chances, with all streams that must be independent laid end to end. A stream that
    repeats or shifts another then shows as a peak at some distance. Each product of two surprises has mean zero given
    the earlier one, and spans no more than that one's size, so Azuma's inequality bounds their sum.
    """
    values = surprises.ravel().astype(np.float64)
    count = len(values)
    if count < 2:
        return Evidence()
    spectrum = np.fft.rfft(values, 2 * count)
    sums = np.fft.irfft(spectrum * spectrum.conj())[1:count]
    # Spans are taken as their greatest possible value, since the bound may not depend on the draws.
    pairs = np.arange(count - 1, 0, -1)
    allowed = np.sqrt(pairs * math.log(2 * count / RISK) / 2)
    lag = int(np.argmax(np.abs(sums) / allowed))
    if abs(sums[lag]) > allowed[lag]:
        summary = (
            f"{name}: draws {lag + 1} apart are related; their products sum to {sums[lag]:.0f}, "
            f"where ±{allowed[lag]:.0f} is allowed"
        )
        raise _failure(summary, float(4 * abs(sums[lag]) / pairs[lag]), tensor=name, rule=rule, **where)
    return Evidence(count, count)
