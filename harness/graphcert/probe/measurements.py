"""One measurement for each field of `Numerics` but `functions`.

Each yields, for every kind of model that ran, the value that would describe it. An answer that no value describes
gives a `Beyond`. None of this uses the oracle's bounds, which are what a declaration sets.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import SCALES
from graphcert.ops.builder import Tensor
from graphcert.oracle.bias import bias_of
from graphcert.probe.bench import Bench, convolved
from graphcert.probe.requantization import NOT_TO_EVEN, distances
from graphcert.tensors.rounding import round_to, spacing, without_last_bit
from graphcert.tensors.types import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INT8,
    INT32,
    INT64,
    TF32,
    ElementType,
    computed_in,
)


@dataclass(frozen=True)
class Beyond:
    """Behaviour that cannot be declared."""

    what: str


Observations: TypeAlias = Iterator[tuple[str, Any]]
_FLOATS = (FLOAT32, FLOAT16, BFLOAT16)
_WORKING_TYPES = (FLOAT64, FLOAT32, TF32, FLOAT16, BFLOAT16)  # the finest first


def _cast(bench: Bench, source: ElementType, target: ElementType, values: Array) -> Iterator[tuple[str, Array]]:
    what, is_held = f"Cast from {source} to {target}", bench.holds(source, values) and bench.holds(target, values)
    for constant in (False, True) if is_held else ():
        if (y := bench.run(what, source, lambda x: x.cast(target), values, constant=constant)) is not None:
            yield what, y


def _rounding(y: Array, nearest: Array, down: Array, up: Array) -> str | Beyond:
    if np.array_equal(y, nearest):
        return "nearest-even"
    if np.array_equal(y, np.where(down < 0, up, down)):
        return "toward-zero"
    return "either" if ((y == down) | (y == up)).all() else Beyond("gives neither neighbour of the value")


def cast_rounding(bench: Bench) -> Observations:
    steps = np.arange(67) / 8
    for source, target in ((FLOAT32, FLOAT16), (FLOAT32, BFLOAT16), (FLOAT64, FLOAT32), (INT32, FLOAT16)):
        values = (1 + np.append(steps, steps) * target.epsilon) * np.repeat([8192, -8192], len(steps))
        ends = (
            values.astype(target.dtype).astype(float),
            round_to(values, target, "down"),
            round_to(values, target, "up"),
        )
        yield from ((what, _rounding(y, *ends)) for what, y in _cast(bench, source, target, values))
    for type_ in (each for each in (FLOAT32, FLOAT64) if bench.working(each) is not each):
        x, what = _with_all_digits(type_), f"the operands of Mul in {type_}"
        if (y := bench.run(what, type_, Tensor.__mul__, x, np.ones(x.shape))) is not None:
            yield what, "either" if _bias(x, y, bench.working(type_)) else "nearest-even"


def _with_all_digits(type_: ElementType) -> Array:
    rng = np.random.default_rng(0)
    return round_to(rng.uniform(1, 2, (128, 32)) * rng.choice([-1, 1], (128, 32)), type_)


def _bias(true: Array, actual: Array, type_: ElementType) -> str | None:
    step = spacing(true, type_)
    return bias_of((true / step).ravel(), (actual / step).ravel())


def float_to_int(bench: Bench) -> Observations:
    values = np.arange(-33, 34) / 4
    for source, target in ((FLOAT32, INT32), (FLOAT32, INT8), (FLOAT16, INT32)):
        for what, y in _cast(bench, source, target, values):
            yield what, _rounding(y, np.rint(values), np.floor(values), np.ceil(values))


def casts_via_float32(bench: Bench) -> Observations:
    """Measure whether casts to 16 bits go through float32.

    Each value is a little over a tie, and in float32 it is the tie, which rounds down to even.
    """
    for source, target in ((FLOAT64, FLOAT16), (FLOAT64, BFLOAT16), (INT32, BFLOAT16)):
        scale = 2.0**30 if source is INT32 else 1
        values = np.repeat([1 + target.epsilon / 2 + 2.0**-30, 1 + target.epsilon * 3 / 4], 33) * scale
        for what, y in _cast(bench, source, target, values):
            yield what, bool(y[:33].min() == scale < y[33:].min())


def product_bits(bench: Bench) -> Observations:
    """Measure how many bits of its operands a float32 product keeps.

    Each result is one operand, 1 + 2^-k, times 1. Matrix units may be kept for large products.
    """
    working = bench.working(FLOAT32)
    for size in (24, 264):
        places = np.arange(size) % (working.precision - 1) + 1
        fine, ones = np.diag(1 + 2.0**-places), np.eye(size)
        for what, y in (*bench.products(FLOAT32, fine, ones), *bench.products(FLOAT32, ones, fine)):
            bits = min(places[np.diag(y) != np.diag(fine)], default=None)
            if bits and (bits < 2 or np.abs(y - fine).max() > 2.0 ** (1 - bits)):
                yield what, Beyond("is wrong by more than shortened operands explain")
            else:
                yield what, bits and int(bits)


def _working_type(bench: Bench, type_: ElementType) -> Observations:
    """Measure in which type a sum and a product of float32 or of float64 are computed, whatever is declared for it.

    Each result is an operand unchanged: 1 + 2^-k for each k that the type has, or a number near the end of a range.
    """
    bench = replace(bench, backend=bench.backend.declaring(**{f"{type_.name}_in": type_.name}))
    known = _WORKING_TYPES[_WORKING_TYPES.index(type_) :]
    x = np.append(1 + 2.0 ** -np.arange(1, type_.precision), [2.0**15, 2.0**100])
    for name, node in (("Add", Tensor.__add__), ("Mul", Tensor.__mul__)):
        if (y := bench.run(what := f"{name} in {type_}", type_, node, x, np.full(x.shape, name == "Mul"))) is not None:
            found = next((each for each in known if _is_rounding(x, y, computed_in(type_, each))), None)
            yield what, found.name if found else Beyond("loses more bits than any working type does")
            if name == "Mul" and found and found is not type_:
                yield from _biases(bench, type_, found)


def _biases(bench: Bench, type_: ElementType, working: ElementType) -> Observations:
    """Yield the products whose results are not rounded to the nearest value of the working type."""
    # A matrix unit may keep no more of its operands than bfloat16 has.
    x = round_to(_with_all_digits(type_), FLOAT32 if working is FLOAT32 else BFLOAT16)
    factors = np.arange(131, 195, 2) / 128
    alone = f"Mul in {type_}", bench.run(f"Mul in {type_}", type_, Tensor.__mul__, x, factors)
    for what, y in (alone, *bench.products(type_, x, np.diag(factors))):
        if y is not None and (bias := _bias(x * factors, y, working)):
            yield what, Beyond(bias)


def _is_rounding(x: Array, y: Array, type_: ElementType) -> bool:
    """Tell whether each `y` is a neighbour of its `x` in the type. What overflows may be anything large."""
    y, lo, hi = without_last_bit(y, type_), round_to(x, type_, "down"), round_to(x, type_, "up")
    return bool(((lo <= y) & (y <= hi) | (np.isinf(hi) & np.isnan(y))).all())


def float32_in(bench: Bench) -> Observations:
    return _working_type(bench, FLOAT32)


def float64_in(bench: Bench) -> Observations:
    for what, found in _working_type(bench, FLOAT64):
        yield what, found if found == FLOAT64.name or isinstance(found, Beyond) else FLOAT32.name


def finite_only(bench: Bench) -> Observations:
    """Measure whether NaN and the infinities come through a sum. Saturation in float16 has a field of its own."""
    x = np.repeat([np.nan, np.inf, -np.inf], 11)
    for type_ in (FLOAT32, FLOAT16):
        if (y := bench.run(what := f"Add in {type_}", type_, Tensor.__add__, x, np.ones(x.shape))) is not None:
            top = FLOAT16.highest if bench.working(type_).working is FLOAT16 else np.inf
            yield what, not (np.array_equal(y, x, True) or np.array_equal(y, np.clip(x, -top, top), True))


def integer_bits(bench: Bench) -> Observations:
    x = np.repeat([1, 2**30 - 1, 2**40 + 1], 11)
    if (y := bench.run(what := "Add in int64", INT64, Tensor.__add__, x, x)) is not None:
        is_right = y == 2 * x
        yield what, 64 if is_right.all() else 32 if is_right[x < 2**31].all() else Beyond("is wrong within 32 bits")


def requantization(bench: Bench) -> Observations:
    """Measure the distance of quantised layers from their real values. Floats that round well need no declaration."""
    is_narrow, scale = bench.working(FLOAT32) is not FLOAT32, SCALES["requantization"]
    for what, distance, is_integer, bias in distances(bench):
        if bias:
            yield what, Beyond(bias)
        elif distance > scale.floor and (is_integer or not is_narrow):
            yield what, Beyond(f"is {distance:.3g} steps from the real value")
        elif not is_integer or (distance < NOT_TO_EVEN and not is_narrow):
            yield what, None
        else:
            allowed = (each for each in scale.values[2:] if each >= min(distance + 0.01, scale.floor))
            yield f"{what}, {distance:.3f} steps off", next(allowed)


def accumulator(bench: Bench) -> Observations:
    """Measure the precision in which sums are accumulated.

    Ones are shuffled among large terms that cancel. In the type's own precision, some are lost in any order.
    """
    rng = np.random.default_rng(0)
    for type_ in _FLOATS:
        for length in (64, 2048):
            large = np.tile([1.0, -1.0], (48, length // 4)) * 2.0 ** (working := bench.working(type_)).precision
            rows = rng.permuted(np.hstack([large, rng.choice([-1.0, 1.0], large.shape)]), axis=1)
            what, right = f"ReduceSum in {type_}", rows.sum(1, keepdims=True)
            total = bench.run(what, type_, lambda x: x.sum([1], keepdims=True), rows)
            for name, y in (*bench.products(type_, rows, np.ones((length, 48))), (what, total)):
                if y is not None and working is FLOAT32:
                    yield name, "float64" if (y == right).all() else "float32"
                elif y is not None:
                    # A right sum of coarse floats leaves the limit to float32's, if that is computed as such.
                    wide = "float64" if bench.working(FLOAT32) is FLOAT32 else "float32"
                    yield name, wide if (y == right).all() else "same"


def flushes_subnormals(bench: Bench) -> Observations:
    for type_ in _FLOATS:
        least, each = bench.working(type_).smallest_normal, partial(np.full, 33)
        for a, b in ((least, 1 / 4), (least / 4, 8), (8, least / 4)):
            for constant in (False, True):
                y = bench.run(f"Mul in {type_}", type_, Tensor.__mul__, each(a), each(b), constant=constant)
                if y is not None:
                    yield f"Mul in {type_}", not y.all()
        if (y := bench.run(what := f"Div in {type_}", type_, Tensor.__truediv__, each(1), each(2 / least))) is not None:
            yield what, not y.all()
        for what, y in bench.products(type_, np.eye(24) * 8, np.eye(24) * least / 4):
            yield what, not np.diag(y).all()
        for what, y in _cast(bench, FLOAT32, type_, each(least / 4)) if type_ is not FLOAT32 else ():
            yield what, not y.all()


def saturates_float16(bench: Bench) -> Observations:
    x = np.full(33, 60000)
    if (y := bench.run("Add in float16", FLOAT16, Tensor.__add__, x, x)) is not None:
        yield "Add in float16", bool((y == FLOAT16.highest).any())
    for what, y in _cast(bench, FLOAT32, FLOAT16, np.append(x * 16.0, 1 + FLOAT16.epsilon * 3 / 4)):
        yield what, bool((y[:-1] == FLOAT16.highest).any() and y[-1] > 1)  # a cast toward zero stops there anyway


def transform_convolution(bench: Bench) -> Observations:
    """Detect a convolution by Winograd's or Fourier's transform: only a direct one is exact on small whole numbers."""
    rng = np.random.default_rng(0)
    for kernel in (3, 5):
        x, w = rng.integers(-3, 4, (1, 64, 40, 40)), rng.integers(-3, 4, (64, 64, kernel, kernel))
        patches = np.lib.stride_tricks.sliding_window_view(x[0].astype(float), (kernel, kernel), (1, 2))
        right, what = np.einsum("chwij,mcij->mhw", patches, w, optimize=True), f"Conv with a {kernel}x{kernel} kernel"
        if (y := bench.run(what, FLOAT32, convolved, x, w, constant=True)) is not None:
            lo, hi = (round_to(right, bench.working(FLOAT32), direction) for direction in ("down", "up"))
            error = np.abs(y[0] - np.clip(y[0], lo, hi)).max()
            if bench.backend.numerics.float32_in == "bfloat16" and error < np.abs(right).max() / 4:
                continue  # in bfloat16, the partial sums of a direct convolution may round too
            yield what, bool(error) if error < np.abs(right).max() / 64 else Beyond("is grossly wrong")


def repeatable(bench: Bench) -> Observations:
    """Measure whether long sums of rounded terms give the same bits when compiled and run several times."""
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((16, 65536))
    nodes: dict[str, Callable[..., Tensor]] = {"MatMul": Tensor.__matmul__, "ReduceSum": lambda a, b: (a * b).sum([1])}
    for what, node in nodes.items():
        answers = [bench.run(what, FLOAT32, node, rows, rows.T if what == "MatMul" else rows) for _ in range(4)]
        if distinct := {each.tobytes() for each in answers if each is not None}:
            yield what, len(distinct) == 1


# Each has the name of its field, so a field without one fails at import.
MEASUREMENTS: dict[str, Callable[[Bench], Observations]] = {name: globals()[name] for name in SCALES}
