"""The arithmetic that a backend can declare. Each field states here which values it takes, and how they compare."""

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
    wording: str  # for values that are too many to list

    @property
    def values(self) -> list[Any]:
        return [value for level in self.levels for value in level]

    def level_of(self, value: object) -> int | None:
        return next((position for position, level in enumerate(self.levels) if value in level), None)


def _scaled(default: T, *levels: Any, rarity: int = 0, wording: str = "", **ends: Any) -> T:
    steps = tuple(level if isinstance(level, tuple) else (level,) for level in levels)
    scale = Scale(steps, "usual" in ends, ends.get("usual"), ends.get("loosest", steps[-1][0]), rarity, wording)
    return field(default=default, metadata={"scale": scale})


_ROUNDINGS = ("nearest-even", "toward-zero"), "either"


@dataclass(frozen=True, kw_only=True)
class Numerics:
    """A backend's declared arithmetic. It sets the bounds, and is recorded with every result."""

    cast_rounding: str = _scaled("nearest-even", *_ROUNDINGS, rarity=4)
    float_to_int: str = _scaled("toward-zero", *_ROUNDINGS, rarity=2)
    accumulator: str = _scaled("same", "float64", "float32", "same", usual="float32", rarity=3)
    flushes_subnormals: bool = _scaled(False, False, True, usual=False)
    saturates_float16: bool = _scaled(False, False, True)
    product_bits: int | None = _scaled(
        None, None, *range(53, 1, -1), usual=None, loosest=8, rarity=5, wording="counts significand bits, from 2 to 53"
    )
    transform_convolution: bool = _scaled(False, False, True, usual=False, rarity=6)
    float32_in: str = _scaled("float32", "float32", "tf32", ("bfloat16", "float16"), usual="float32", rarity=8)
    float64_in: str = _scaled("float64", "float64", "float32", usual="float64", rarity=7)
    casts_via_float32: bool = _scaled(False, False, True, rarity=1)
    repeatable: bool = _scaled(False, True, False)

    def __post_init__(self) -> None:
        for name, scale in SCALES.items():
            if scale.level_of(value := getattr(self, name)) is None and scale.wording:
                raise ValueError(f"{name} {scale.wording}, not {value}")
            if scale.level_of(value) is None and isinstance(scale.loosest, str):
                raise ValueError(unknown(name, str(value), scale.values))

    @cached_property
    def changes_any_float(self) -> bool:
        """Whether a float may be other than it was given or computed: flushed, saturated, or held in fewer bits."""
        is_narrowed = (self.float32_in, self.float64_in) != ("float32", "float64")
        return is_narrowed or self.flushes_subnormals or self.saturates_float16


SCALES: dict[str, Scale] = {each.name: each.metadata["scale"] for each in fields(Numerics)}


def is_looser(name: str, old: Any, new: Any) -> bool:
    """Tell whether the new value of a field allows an answer that the old one did not.

    Any change counts as that in a field or to a value of a later release.
    """
    before, after = (SCALES[name].level_of(each) if name in SCALES else None for each in (old, new))
    return bool(new != old) and (before is None or after is None or after >= before)
