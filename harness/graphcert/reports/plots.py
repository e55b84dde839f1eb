"""The geometry of the small pictures in a finding."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

WIDTH, HEIGHT = 360, 170
_LEFT, _RIGHT, _TOP, _BOTTOM = 108, 18, 14, 26


@dataclass(frozen=True)
class Gauge:
    """The ends of a bound and the value that came back, each from 0 to 1 along a line."""

    lo: float
    hi: float
    actual: float


@dataclass(frozen=True)
class Plot:
    """A value over the steps of a session, laid out for drawing.

    `allowed` is the top and the bottom of the bound at the last step.
    """

    title: str
    points: list[tuple[float, float]]
    steps: list[tuple[float, int]]
    levels: list[tuple[float, str]]
    allowed: tuple[float, float] | None
    last_x: float
    last_value: str


def number(text: str) -> float:
    try:
        return float({"True": "1", "False": "0"}.get(text, text))
    except ValueError:
        return math.nan


def gauge(lo: float, hi: float, actual: float) -> Gauge | None:
    least, span = min(lo, actual), max(hi, actual) - min(lo, actual)
    if not (all(map(math.isfinite, (lo, hi, actual, span))) and span > 0):
        return None
    return Gauge(*((value - least) / span for value in (lo, hi, actual)))


def plot(title: str, values: Sequence[float], bound: tuple[float, float] | None = None) -> Plot | None:
    """Lay out a plot of `values`, which has one value for each step, from step 0."""
    bound = bound if bound and all(map(math.isfinite, bound)) else None
    finite = [value for value in (*values, *(bound or ())) if math.isfinite(value)]
    if not (values and finite and math.isfinite(max(finite) - min(finite))):
        return None
    least, most = min(finite), max(finite)

    def x(step: int) -> float:
        return _LEFT + (WIDTH - _LEFT - _RIGHT) * (step + 0.5) / len(values)

    def y(value: float) -> float:
        return _TOP + (HEIGHT - _TOP - _BOTTOM) * ((most - value) / (most - least) if most > least else 0.5)

    # Enough to show how far the two ends are apart.
    digits = next((count for count in range(4, 8) if most - least >= max(-least, most) * 10.0 ** (2 - count)), 8)
    return Plot(
        title=title,
        points=[(x(step), y(value)) for step, value in enumerate(values) if math.isfinite(value)],
        steps=[(x(step), step) for step in range(len(values) - 1, -1, -math.ceil(len(values) / 8))],
        levels=[(y(value), f"{value:.{digits}g}") for value in dict.fromkeys((least, most))],
        allowed=bound and (y(bound[1]), y(bound[0])),
        last_x=x(len(values) - 1),
        last_value="" if math.isfinite(values[-1]) else str(values[-1]),
    )
