"""What a backend says about itself."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from enum import StrEnum

from graphcert.interface.containers import KINDS
from graphcert.interface.errors import unknown
from graphcert.interface.extent import parse_limits
from graphcert.interface.numerics import Numerics

LEAST_REUSE = 4


class Feature(StrEnum):
    """Something that a backend's sessions can do."""

    SESSIONS = "sessions"  # never declared: a backend has it when it has an `open` method
    TRAINING = "training"
    ACCUMULATION = "accumulation"
    HISTOGRAM_SCALING = "histogram-scaling"
    BACKOFF_SCALING = "backoff-scaling"
    SEED = "seed"
    GENERATOR_STATE = "generator-state"
    STOCHASTIC_ROUNDING = "stochastic-rounding"
    REPLICATION = "replication"
    PIPELINING = "pipelining"
    RECOMPUTATION = "recomputation"
    OUTLINING = "outlining"
    PROVENANCE = "provenance"
    INPUT_GRADIENTS = "input-gradients"
    CLIPPING = "clipping"
    COMPENSATION = "compensation"
    FLOAT8 = "float8"
    MICROSCALING = "microscaling"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise ValueError(unknown("feature", str(value), (feature.value for feature in cls)))


@dataclass(frozen=True, kw_only=True)
class Description:
    """A backend's version, the device that really runs, its highest opset, its features and its numerics.

    `devices` names the hardware that only one worker may use at a time, by names that hold for the whole host.
    A slow compiler can ask for up to `pack` cases in one model, and for `reuse` sets of inputs to each single node.
    `element_types` and `op_types` name all that it has, or with a minus before each name all that it lacks.
    `size_limits` has the most `elements`, `axis`, `operands` or `nodes` that it takes.
    `containers` has `sequence` or `optional` if a model's inputs and outputs may be those, and `domains` the
    operator sets that it has beside ONNX's default one. `public_options` names the adapter's options whose values
    may stand in a result folder. A device may need `static_shapes`, and its `constant_operands`, such as `Conv.W`,
    known when it compiles. It `reuses_results` if a run may overwrite the arrays that an earlier one returned.
    What a `profile` file declares takes the place of these fields.
    """

    version: str = "unknown"
    device: str = "unknown"
    devices: Sequence[str] = ()
    opset: int = 21
    features: Set[Feature] = frozenset()
    numerics: Numerics = field(default_factory=Numerics)
    pack: int = 1
    reuse: int = LEAST_REUSE
    element_types: Sequence[str] | None = None
    op_types: Sequence[str] | None = None
    size_limits: Mapping[str, int] = field(default_factory=dict, hash=False)
    containers: Sequence[str] = ()
    domains: Sequence[str] = ()
    public_options: Sequence[str] = ()
    static_shapes: bool = False
    constant_operands: Sequence[str] = ()
    reuses_results: bool = False
    profile: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "features", frozenset(map(Feature, self.features)))
        object.__setattr__(self, "version", str(self.version))
        object.__setattr__(self, "device", str(self.device))
        object.__setattr__(self, "profile", str(self.profile or ""))
        object.__setattr__(self, "size_limits", parse_limits(self.size_limits))
        if isinstance(self.devices, str | int):
            raise ValueError(f"devices must be a list of names, not {self.devices!r}")
        object.__setattr__(self, "devices", tuple(dict.fromkeys(map(str, self.devices))))
        for name in ("containers", "domains", "public_options", "constant_operands"):
            object.__setattr__(self, name, _names(getattr(self, name)))
        for kind in set(self.containers) - set(KINDS):
            raise ValueError(unknown("container", kind, KINDS))
        for name in ("element_types", "op_types"):
            if (listed := getattr(self, name)) is not None:
                object.__setattr__(self, name, _names(listed))
                if len({each.startswith("-") for each in getattr(self, name)}) != 1:
                    raise ValueError(f"{name} must list either what is there or, each after a minus, what is not")
        if not isinstance(self.opset, int) or self.opset < 1:
            raise ValueError(f"opset must be a positive integer, not {self.opset!r}")
        for name, least in (("pack", 1), ("reuse", LEAST_REUSE)):
            if type(count := getattr(self, name)) is not int or not least <= count <= 64:
                raise ValueError(f"{name} must be a whole number from {least} to 64, not {count!r}")


def _names(listed: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted(set(re.findall(r"[^\s,+]+", listed) if isinstance(listed, str) else map(str, listed))))


def declares(listed: Sequence[str] | None, name: str) -> bool:
    """Tell whether a description's `element_types` or `op_types` include this name."""
    return not listed or (f"-{name}" not in listed if listed[0].startswith("-") else name in listed)
