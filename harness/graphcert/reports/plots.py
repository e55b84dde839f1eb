"""The geometry of the small pictures in a report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

WIDTH, HEIGHT, LAYERS_WIDTH = 360, 170, 960
_MOST_LAYERS = 450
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


@dataclass(frozen=True)
class LayerPlot:
    """The error of each node of a model and what is allowed, on a scale of powers of ten, laid out for drawing.

    Each of the `nodes` has its place from the left, the heights of the two, and its description.
    """

    nodes: list[tuple[float, float, float, str]]
    levels: list[tuple[float, str]]


def layer_plot(layers: Sequence[tuple[str, float, float]]) -> LayerPlot | None:
    """Lay out at most as many nodes as there is room for. Of neighbours, the nearest to its limit stands for all."""
    shares = [x for _, *pair in layers for x in pair if 0 < x < math.inf]
    if not shares:
        return None
    low, high = math.floor(math.log10(min(shares))), math.floor(math.log10(max(shares))) + 1
    step = math.ceil(len(layers) / _MOST_LAYERS)
    groups = (layers[at : at + step] for at in range(0, len(layers), step))
    shown = [max(group, key=lambda each: each[1] / (each[2] or 10.0**low)) for group in groups]

    def y(share: float) -> float:
        power = min(math.log10(share), high) if share > 0 else low
        return round(_TOP + (HEIGHT - _TOP - _BOTTOM) * (high - power) / (high - low), 1)

    left, room = _LEFT / 2, LAYERS_WIDTH - _LEFT / 2 - _RIGHT
    nodes = [
        (round(left + room * (at + 0.5) / len(shown), 1), y(error), y(most), f"{name}: {error:.2g}, of {most:.2g}")
        for at, (name, error, most) in enumerate(shown)
    ]
    return LayerPlot(nodes, [(y(10.0**n), f"1e{n}") for n in range(low, high + 1, math.ceil((high - low) / 6))])
