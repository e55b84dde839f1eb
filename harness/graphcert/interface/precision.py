"""A program's options for clipping and for products in 8 bits or fewer. `docs/training.md` has their semantics."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

from graphcert.interface.errors import unknown
from graphcert.interface.optimizer import Hyperparameter

ROLES = ("input", "weight", "gradient")  # of the three tensors that a product quantises
FORMATS = {"mxfp8": 19, "mxfp4": 23, "nvfp4": 23}  # each with the first opset that has its types


@dataclass(frozen=True)
class ClipNorm:
    """Clipping by the global norm of some weights' gradients, by default of all. torch has an `eps` of 1e-6."""

    limit: float
    _: KW_ONLY
    weights: Sequence[str] = ()
    eps: float = 0.0

    def __post_init__(self) -> None:
        for name in ("limit", "eps"):
            object.__setattr__(self, name, Hyperparameter(getattr(self, name)).value)
        if not self.limit or isinstance(self.weights, str):
            raise ValueError("clipping needs a limit above zero, and its weights as a list")


@dataclass(frozen=True, kw_only=True)
class Float8Scaling:
    """Products in FP8, with one scale for each tensor: from its own amax, or from a `history` of so many."""

    history: int = 0
    margin: int = 0
    power_of_two: bool = False
    most_recent: bool = False
    rotates_on_zero: bool = True

    def __post_init__(self) -> None:
        if self.history < 0 or not 0 <= self.margin <= 16:
            raise ValueError("FP8 scaling needs a history of 0 or more, and a margin from 0 to 16")


@dataclass(frozen=True)
class Microscaling:
    """Products of blocks that each have a scale. An MX scale follows OCP's floor rule, unless it is to `round_up`."""

    format: str = "mxfp8"
    _: KW_ONLY
    round_up: bool = False

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise ValueError(unknown("format", self.format, FORMATS))
        if self.round_up and self.format == "nvfp4":
            raise ValueError("round_up is a rule for MX scales, and NVFP4 has none of those")
