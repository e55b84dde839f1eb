"""The arithmetic that a backend can declare. Each field states here which values it takes, and how they compare."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, TypeVar

from graphcert.interface.errors import unknown

T = TypeVar("T")


@dataclass(frozen=True)
class Scale:
    """The values of one field, in `levels` from the tightest to the loosest.

    Two values of one level each allow an answer that the other does not. If the field `widens` bounds enough to leave
    a result undecided, `usual` is the tightest that a usual backend can declare. A hint at a declaration tries
    `loosest`, and is slower to name a field with a higher `rarity`.
    """

    levels: tuple[tuple[Any, ...], ...]
    widens: bool
    usual: Any
    loosest: Any
    rarity: int
    floor: Any  # the loosest value under which a claim can hold, if not every one will do
    wording: str  # for values that are too many to list

    @property
    def values(self) -> list[Any]:
        return [value for level in self.levels for value in level]

    def level_of(self, value: object) -> int | None:
        return next((position for position, level in enumerate(self.levels) if value in level), None)


def _scaled(default: T, *levels: Any, rarity: int = 0, wording: str = "", **ends: Any) -> T:
    steps = tuple(level if isinstance(level, tuple) else (level,) for level in levels)
    loosest = ends.get("loosest", steps[-1][0])
    scale = Scale(steps, "usual" in ends, ends.get("usual"), loosest, rarity, ends.get("floor"), wording)
    return field(default=default, metadata={"scale": scale})


_ROUNDINGS = ("nearest-even", "toward-zero"), "either"
_STEPS = 0.5, 0.55, 0.625, 0.75, 0.8, 1, 1.25, 1.5, 2, 3

FUNCTIONS = (
    *("Exp", "Log", "Sqrt", "Reciprocal", "Pow", "Tanh", "Sigmoid", "Erf", "Softmax", "LogSoftmax"),
    *("Gelu", "Elu", "Selu", "Celu", "Softplus", "Softsign", "Mish", "HardSwish"),
    *("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"),
)
# Vulkan allows Sin and Cos this much in float16. No standard that names a figure for one function allows more.
FUNCTION_FLOOR = 2**-7
_KINDS_OF_ERROR = ("absolute", "relative")


class FunctionErrors(dict[str, dict[str, float]]):
    """The absolute and the relative error of single functions, by operator. It is never changed, and can be hashed."""

    def __init__(self, errors: Any = ()) -> None:
        super().__init__((name, _checked(name, each)) for name, each in sorted(dict(errors).items()))

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(str(self))


def _checked(name: str, error: object) -> dict[str, float]:
    if name not in FUNCTIONS:
        raise ValueError(unknown("function", name, FUNCTIONS))
    if not (isinstance(error, Mapping) and error):
        raise ValueError(f"write the error of {name} as {{ absolute = 1e-3, relative = 1e-3 }}, or one of the two")
    for kind, size in error.items():
        if kind not in _KINDS_OF_ERROR:
            raise ValueError(unknown("kind of error", kind, _KINDS_OF_ERROR))
        if type(size) not in (int, float) or not 0 <= size < 1:
            raise ValueError(f"the {kind} error of {name} must be a number from 0 to below 1, not {size!r}")
    return {kind: float(error[kind]) for kind in _KINDS_OF_ERROR if kind in error}


@dataclass(frozen=True, kw_only=True)
class Numerics:
    """A backend's declared arithmetic. It sets the bounds, and is recorded with every result.

    A quantised layer is QLinearConv, QLinearMatMul, or one node between DequantizeLinear and QuantizeLinear with any
    bias and Relu or Clip after it. None of its inner tensors may be read elsewhere. "On average" means a mean error
    under 3/8 of a step, over at least 1,024 values: truncation has 1/2, and rounding twice at most 1/4.

    `functions` takes Exp, Log, Sqrt, Reciprocal, Pow, Tanh, Sigmoid, Erf, Softmax, LogSoftmax, Gelu, Elu, Selu, Celu,
    Softplus, Softsign, Mish, HardSwish, and the trigonometric and hyperbolic ones.
    """

    # How casts to a float round: "nearest-even", "toward-zero" or "either".
    cast_rounding: str = _scaled("nearest-even", *_ROUNDINGS, rarity=4)
    # How casts to an integer round, with the same choices.
    float_to_int: str = _scaled("toward-zero", *_ROUNDINGS, rarity=2)
    # Sums are kept in at least "float32" or "float64", which tightens the bounds.
    accumulator: str = _scaled("same", "float64", "float32", "same", usual="float32", rarity=3)
    # Subnormal operands and results may count as zero.
    flushes_subnormals: bool = _scaled(False, False, True, usual=False)
    # Float16 may stop at 65504 instead of becoming infinite.
    saturates_float16: bool = _scaled(False, False, True)
    # Matrix products and convolutions round their operands to this many significand bits (11 for TF32). No claim holds
    # under 8, which is bfloat16, the narrowest working type.
    product_bits: int | None = _scaled(
        None,
        None,
        *range(53, 1, -1),
        usual=None,
        loosest=8,
        floor=8,
        rarity=5,
        wording="counts significand bits, from 2 to 53",
    )
    # Convolutions use Winograd's algorithm or an FFT.
    transform_convolution: bool = _scaled(False, False, True, usual=False, rarity=6)
    # Float32 is stored as such, but has only the range and precision of "tf32", "float16" or "bfloat16". Add, Sub, Mul,
    # MatMul, Gemm and Conv must round to nearest on average. So must operands, unless `cast_rounding` says otherwise.
    # Other results may be rounded either way. Budgets count in the narrower type's ULP, the stored type's last bit is
    # not judged, and Resize's scales are taken as given.
    float32_in: str = _scaled("float32", "float32", "tf32", ("bfloat16", "float16"), usual="float32", rarity=8)
    # With "float32", float64 is computed as float32 is.
    float64_in: str = _scaled("float64", "float64", "float32", usual="float64", rarity=7)
    # There are no infinities or NaN, so an element that may be one is not judged.
    finite_only: bool = _scaled(False, False, True, rarity=9)
    # With 32, int64 and uint64 are computed in 32 bits, and a value beyond those is not judged.
    integer_bits: int = _scaled(64, 64, 32, rarity=9)
    # A quantised layer with an 8-bit result works in integers. It rounds to nearest on average, and ends within this
    # many steps of its real value: 0.5, 0.55, 0.625, 0.75, 0.8, 1, 1.25, 1.5, 2 or 3. No claim holds beyond 1.5, since
    # LiteRT, NNAPI and WebNN allow one step from the rounded value.
    requantization: float | None = _scaled(None, None, *_STEPS, loosest=1.5, floor=1.5, rarity=2)
    # The error of single functions, as in `{"Exp": {"absolute": 1e-6, "relative": 1e-3}}`. Both are allowed around the
    # true value, with one rounding, in the place of our budget. It covers that operator alone, and none that is built
    # on it. No claim holds beyond 2^-7, which Vulkan allows Sin and Cos in float16.
    functions: Mapping[str, Mapping[str, float]] = field(default_factory=FunctionErrors)
    # A cast to a 16-bit float may round twice.
    casts_via_float32: bool = _scaled(False, False, True, rarity=1)
    # One program on the same inputs and state repeats bit for bit, and is held to that.
    repeatable: bool = _scaled(False, True, False)

    def __post_init__(self) -> None:
        if not isinstance(self.functions, Mapping):
            raise ValueError(f"functions must be a table with the error of each, not {self.functions!r}")
        object.__setattr__(self, "functions", FunctionErrors(self.functions))
        for name, scale in SCALES.items():
            value = getattr(self, name)
            if isinstance(scale.loosest, str) and scale.level_of(value) is None:
                raise ValueError(unknown(name, str(value), scale.values))
            if scale.level_of(value) is None:
                choices = ", ".join(str(each).lower() for each in scale.values if each is not None)
                raise ValueError(f"{name} {scale.wording or f'must be one of {choices}'}, not {value!r}")

    @cached_property
    def narrows(self) -> bool:
        """Tell whether the device holds fewer values than some type has."""
        return self.finite_only or (self.float32_in, self.float64_in, self.integer_bits) != ("float32", "float64", 64)

    @cached_property
    def is_imprecise(self) -> bool:
        """Tell whether bounds are much wider than for a device that declares nothing."""
        return bool(self.narrows or self.requantization or self.functions or self.product_bits)

    @cached_property
    def changes_values(self) -> bool:
        """Tell whether a value may be other than it was given or computed: flushed, saturated or narrowed."""
        return self.narrows or self.flushes_subnormals or self.saturates_float16


SCALES: dict[str, Scale] = {each.name: each.metadata["scale"] for each in fields(Numerics) if each.metadata}


def is_looser(name: str, old: Any, new: Any) -> bool:
    """Tell whether the new value of a field allows an answer that the old one did not.

    Any change counts as that in a field or to a value of a later release. So does a function that is newly
    declared or no longer is, as a declaration and our budget each may allow what the other does not.
    """
    if name == "functions":
        grown = (x > old[op].get(kind, 0) for op in old.keys() & new.keys() for kind, x in new[op].items())
        return old.keys() != new.keys() or any(grown)
    before, after = (SCALES[name].level_of(each) if name in SCALES else None for each in (old, new))
    return bool(new != old) and (before is None or after is None or after >= before)


def concessions(numerics: Mapping[str, Any]) -> list[str]:
    """Put into words the declarations of a record that take something from what ONNX promises."""
    default = Numerics()
    looser = [name for name, x in numerics.items() if name in SCALES and is_looser(name, getattr(default, name), x)]
    said = [name if numerics[name] is True else f"{name}={numerics[name]}" for name in looser]
    errors = numerics.get("functions", {}).items()
    return said + [f"{op} within {' + '.join(f'{x:g} {kind}' for kind, x in each.items())}" for op, each in errors]


def beyond_floors(numerics: Mapping[str, Any]) -> list[str]:
    """Name the declarations of a record that are looser than any standard allows."""
    floors = {name: scale.floor for name, scale in SCALES.items() if scale.floor is not None and name in numerics}
    beyond = [f"{name} beyond {floor}" for name, floor in floors.items() if is_looser(name, floor, numerics[name])]
    errors = numerics.get("functions", {}).items()
    return beyond + [f"{op} beyond {FUNCTION_FLOOR:.2g}" for op, each in errors if max(each.values()) > FUNCTION_FLOOR]
