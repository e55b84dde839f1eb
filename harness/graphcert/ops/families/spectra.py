"""Fourier transforms, mel filters and determinants, whose errors go by the size of a whole row or matrix."""

import math
from functools import partial

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.interface.numerics import Numerics
from graphcert.ops.builder import Tensor
from graphcert.ops.composite import composite
from graphcert.ops.constraints import are_single, have_shape
from graphcert.ops.graph import Node
from graphcert.ops.operator import Operator
from graphcert.ops.site import Site
from graphcert.ops.subject import Subject
from graphcert.ops.traits import Trait
from graphcert.tensors.domains import MODERATE
from graphcert.tensors.draw import Draw
from graphcert.tensors.interval import Interval
from graphcert.tensors.radii import around, middle_and_radius
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import FLOAT32, INT32, INT64, type_coded, wider

_SIGMAS = 16  # roundings of many terms add up like a random walk, and stay within this many of its deviations


def _layout(node: Node, shape: tuple[int, ...], length: Array | None, axis: Array | None) -> tuple[int, int]:
    """Return the axis and the length of the transform."""
    at = (node.get("axis", 1 if node.opset < 20 else -2) if axis is None else int(axis.item())) % len(shape)
    is_half = node.get("inverse") and node.get("onesided")
    return at, int(length.item()) if length is not None else 2 * (shape[at] - 1) if is_half else shape[at]


def _fourier(node: Node, x: Array, length: Array | None = None, axis: Array | None = None) -> Array:
    at, count = _layout(node, x.shape, length, axis)
    signal = as_float64(x) @ np.array([1, 1j])[: x.shape[-1]]
    if node.get("inverse") and node.get("onesided"):
        return np.fft.irfft(signal, count, at)[..., None]
    y = (np.fft.ifft if node.get("inverse") else np.fft.fft)(signal, count, at)
    y = y.take(range(count // 2 + 1), at) if node.get("onesided") else y
    return np.stack([y.real, y.imag], -1)


def _fourier_bound(
    node: Node, numerics: Numerics, x: Interval, *settings: Interval | None, is_poor: bool = False
) -> Interval:
    """Bound a DFT. One that `is_poor` computes angles in the tensor's type, so their error grows with the length."""
    length, axis = (each.value() if each else None for each in (*settings, None, None)[:2])
    (at, count), (middle, radius, is_corrupted) = _layout(node, x.shape, length, axis), middle_and_radius(x)
    y, axes = _fourier(node, middle, length, axis), (at, x.lo.ndim - 1)
    total, norm = np.abs(middle).sum(axes, keepdims=True), np.sqrt(np.square(middle).sum(axes, keepdims=True))
    eps, scale = wider(x.type, FLOAT32).epsilon, (1 + node.get("onesided", 0)) / count if node.get("inverse") else 1
    error = eps * (2 * math.log2(count) + 8) * np.minimum(total, _SIGMAS * norm)
    error = error + is_poor * x.type.epsilon * 8 * (count + 2) * total + radius.sum(axes, keepdims=True)
    # An inverse may be scaled last, and overflow before that.
    is_corrupted = is_corrupted.any(axes, keepdims=True) | (total > x.type.highest / 4)
    return around(x.type, y, scale * error + eps * math.sqrt(count) * np.abs(y) + count * x.type.tiny, is_corrupted)


def _fourier_fits(node: Node, x: Array, length: Array | None = None, axis: Array | None = None) -> bool:
    given = node.get("axis", 0) if axis is None or axis.ndim else axis.item()
    if any(each is not None and each.ndim for each in (length, axis)) or not -x.ndim <= given < x.ndim:
        return False
    at, count = _layout(node, x.shape, length, axis)
    widths = (1 + node.get("inverse", 0),) if node.get("onesided") else (1, 2)
    return at < x.ndim - 1 and count > 0 and x.shape[-1] in widths


def _signal_shape(draw: Draw) -> tuple[int, ...]:
    length = draw.choice((8, 5, 4, 6, 1, 2, 3, 7, 12, 16, 17, 32))
    return draw.integer(1, 2), *draw.choice(((length,), (length,), (length, 3), (2, length))), draw.integer(1, 2)


def _draw_fourier(site: Site) -> list[Tensor] | None:
    draw, inverse, width = site.draw, site.option("inverse", 1, 0), site.x.shape[-1]
    onesided = site.option("onesided", int(width == 1 + (inverse or 0)), 0)
    axis = site.signed(draw.integer(0, site.rank - 2)) if draw.boolean(0.6) else None
    size = site.x.shape[(1 if site.opset < 20 else -2) if axis is None else axis]
    is_half = inverse and onesided
    if width > 2 or (is_half and size < 2):
        return None
    lengths = (2 * size - 2, 2 * size - 1) if is_half else (size, size + 3, max(size - 2, 1), 2 * size)
    length = (
        site.setting(np.array(draw.choice(lengths), draw.choice((INT64, INT32)).dtype)) if draw.boolean(0.4) else None
    )
    operands = [site.setting(np.array(axis))] if site.opset >= 20 and axis is not None else []
    return site.node(site.x, length, *operands, axis=axis, inverse=inverse, onesided=onesided)


def _frames(signal: Array, step: Array, window: Array | None, length: Array | None) -> Array:
    size = int(length.item()) if length is not None else signal.shape[1] if window is None else len(window)
    return np.add.outer(np.arange(0, signal.shape[1] - size + 1, step.item()), np.arange(size))


def _short_time(
    node: Node, signal: Tensor, step: Tensor, window: Tensor | None = None, length: Tensor | None = None
) -> Tensor:
    known = signal.builder.assume
    signal = signal.unsqueeze(2) if len(signal.shape) == 2 else signal  # as PyTorch exports a real one
    places = _frames(signal.example, known(step), window.example if window else None, known(length) if length else None)
    frames = signal.op("Gather", places, axis=1)
    return (frames * window.unsqueeze(1) if window else frames).op("DFT", axis=2, onesided=node.get("onesided", 1))


def _frames_fit(
    node: Node, signal: Array, step: Array, window: Array | None = None, length: Array | None = None
) -> bool:
    if (
        signal.ndim != 3
        or not are_single(step, length)
        or step.item() < 1
        or signal.shape[2] > 2 - node.get("onesided", 1)
    ):
        return False
    places = _frames(signal, step, window, length)
    return places.size > 0 and (window is None or window.shape == places.shape[1:])


def _draw_short_time(site: Site) -> list[Tensor] | None:
    draw, (_, samples, width) = site.draw, site.x.shape
    size, type_ = min(draw.choice((4, 8, 5, 3, 16)), samples), draw.choice((INT64, INT32))
    window = site.like([size], MODERATE) if draw.boolean() else None
    length = site.setting(np.array(size, type_.dtype)) if not window or draw.boolean() else None
    step, onesided = site.setting(np.array(draw.integer(1, 5), type_.dtype)), site.option("onesided", 0, 1)
    return site.node(site.x, step, window, length, onesided=0 if width == 2 else onesided) if width <= 2 else None


def _mel(node: Node, *settings: Tensor) -> Tensor:
    """Expand MelWeightMatrix. The text does not place the triangles; ONNX's tests put their corners on whole bins."""
    builder = settings[0].builder
    bands, length, rate, low, high = (as_float64(builder.assume(each)).item() for each in settings)
    low, high = (2595 * math.log10(1 + hertz / 700) for hertz in (low, high))
    mels = low + np.arange(bands + 2) * (high - low) / (bands + 2)
    exact = (length + 1) * 700 * (10 ** (mels / 2595) - 1) / rate
    if (np.abs(exact - np.rint(exact)) < exact * 2.0**-16).any():
        raise CannotJudge("the corner of a mel band depends on rounding")
    corners, bins = np.floor(exact), np.arange(length // 2 + 1)[:, None]
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    slopes = np.where(
        bins < peak, (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    )
    weights = builder.constant(np.where(bins == peak, 1, np.maximum(slopes, 0))) / 1
    return weights.cast(FLOAT32).cast(type_coded(node.get("output_datatype", FLOAT32.code)))


def _draw_mel(site: Site) -> list[Tensor]:
    draw, type_ = site.draw, site.draw.choice((INT64, INT32))
    counts = draw.choice((4, 8, 3)), draw.choice((32, 64, 17)), 8192
    edges = [site.given(np.array(draw.choice(each), np.float32)) for each in ((0, 310), (4000, 3010))]
    code = site.option("output_datatype", FLOAT32.code) if site.x.type is FLOAT32 else site.x.type.code
    return site.node(*(site.setting(np.array(each, type_.dtype)) for each in counts), *edges, output_datatype=code)


def _determinant_bound(node: Node, numerics: Numerics, x: Interval, is_poor: bool = False) -> Interval:
    """Bound Det by Hadamard's inequality. That covers elimination with pivoting, cofactors, and a sum of logarithms."""
    middle, radius, is_corrupted = middle_and_radius(x)
    norms, spreads = (np.sqrt(np.square(each).sum(-2)) for each in (middle, radius))
    logarithms = np.abs(np.log(np.where(norms, norms, 1))).sum(-1)
    eps = (x.type if is_poor else wider(x.type, FLOAT32)).epsilon
    error = (norms + spreads).prod(-1) * (1 + eps * (2 * x.shape[-1] ** 2 + 8 + logarithms)) - norms.prod(-1)
    leaves_range = logarithms > math.log(wider(x.type, FLOAT32).highest) / 2
    return around(x.type, np.asarray(np.linalg.det(middle)), error, is_corrupted.any((-2, -1)) | leaves_range)


def _square_shape(draw: Draw) -> tuple[int, ...]:
    size = draw.choice((2, 3, 3, 4, 1, 5))
    return *draw.choice(((3,), (), (2, 2))), size, size


OPERATORS = [
    Operator(
        "DFT",
        _fourier,
        bound=_fourier_bound,
        poor_readings=[Operator("DFT", _fourier, bound=partial(_fourier_bound, is_poor=True))],
        weakness="fourier",
        rounds=True,
        draw=_draw_fourier,
        subject=Subject(range(2, 6), MODERATE, empty=False, shape=_signal_shape),
        constraint=_fourier_fits,
        choices={"inverse": (0, 1), "onesided": (0, 1)},
        traits=Trait.TAKES_SETTINGS,
    ),
    composite(
        "STFT",
        _short_time,
        poor_readings=[composite("STFT", _short_time)],  # which lets its DFT be poor
        weakness="fourier",
        draw=_draw_short_time,
        subject=Subject(
            range(3, 4),
            MODERATE,
            empty=False,
            shape=lambda draw: (draw.integer(1, 2), draw.integer(8, 24), draw.integer(1, 2)),
        ),
        constraint=_frames_fit,
        strict_constraint=lambda node, signal, step, window=None, length=None: have_shape((), step, length),
        choices={"onesided": (0, 1)},
        traits=Trait.TAKES_SETTINGS,
    ),
    composite(
        "MelWeightMatrix",
        _mel,
        rounds=False,
        draw=_draw_mel,
        subject=Subject(position=None, floats=True),
        constraint=lambda node, *each: (
            are_single(*each) and min(each[:3]) > 0 and 0 <= each[3] < each[4] <= each[2] / 2
        ),
        strict_constraint=lambda node, *each: have_shape((), *each),
        traits=Trait.TAKES_SETTINGS,
    ),
    Operator(
        "Det",
        lambda node, x: np.linalg.det(as_float64(x)),
        bound=_determinant_bound,
        readings=[Operator("Det", np.linalg.det, bound=partial(_determinant_bound, is_poor=True))],
        rounds=True,
        draw=lambda site: site.node(site.x) if site.x.shape[-1] == site.x.shape[-2] else None,
        subject=Subject(range(2, 6), MODERATE, empty=False, shape=_square_shape),
        constraint=lambda node, x: x.shape[-1] == x.shape[-2],
    ),
]
