"""What a backend did wrong."""

from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType
from typing import TypedDict, Unpack, cast

from graphcert.interface.arrays import Array
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import unknown


class Cause(StrEnum):
    """The way in which a backend failed."""

    WRONG_VALUE = "wrong-value"
    WRONG_SHAPE = "wrong-shape"
    WRONG_TYPE = "wrong-type"
    REFUSED = "refused"
    NOT_REFUSED = "not-refused"
    CRASH = "crash"
    TIMEOUT = "timeout"
    UNSTABLE = "unstable"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise ValueError(unknown("cause", str(value), (cause.value for cause in cls)))


class WrongElement(TypedDict):
    """One element outside its bounds. The values are text, as they are to be shown."""

    index: list[int]
    actual: str
    lo: str
    hi: str
    expected: str


class Picture(TypedDict):
    """Two axes of a tensor, or one, as rows of characters. Each stands for so many `steps` down and across."""

    axes: list[int]
    steps: list[int]
    rows: list[str]


class WrongMap(TypedDict):
    """The wrong elements of a case as it was found. Once it is reduced, there is seldom a pattern left to see."""

    tensor: str
    shape: list[int]
    sizes: str
    wrong: int
    ranges: list[str]
    pictures: list[Picture]


class Place(TypedDict, total=False):
    """The point in a session at which a tensor was judged, and the rule that it was held to."""

    step: int
    micro_batch: int
    replica: int
    rule: str


class Details(Place, total=False):
    """The plain data about a failure that goes into its finding."""

    run: int  # of a compiled model that had several
    tensor: str
    wrong: int  # elements, of `size`
    size: int
    elements: list[WrongElement]  # the first few
    severities: list[str]
    ulp: int
    trajectory: dict[str, list[float]]  # the loss and the first wrong element, step by step
    map: WrongMap
    notes: list[str]  # what reduction and further trials have shown
    stage: str  # the call to the backend
    traceback: str
    output: str
    signal: str
    memory_limit: float


class Failure(AssertionError):
    """A backend broke a rule. `summary` is one line. It never changes: who knows more raises an `amended` one."""

    dumps: Mapping[str, bytes] = MappingProxyType({})  # the backend's own files
    lowered_step: GraphCase | None = None  # the step that went wrong, on the lowered route
    wrong_places: Array | None = None  # a mask of the tensor's wrong elements

    def __init__(self, cause: str, summary: str, **details: Unpack[Details]) -> None:
        super().__init__(summary)
        self.cause = Cause(cause)
        self.summary = summary
        self.details = cast(Details, MappingProxyType(details))

    def __str__(self) -> str:
        return f"{self.cause}: {self.summary}"

    def amended(
        self,
        cause: Cause | None = None,
        summary: str | None = None,
        dumps: Mapping[str, bytes] | None = None,
        lowered_step: GraphCase | None = None,
        **details: Unpack[Details],
    ) -> "Failure":
        other = Failure(cause or self.cause, summary or self.summary, **self.details | details)
        other.dumps, other.lowered_step = dumps or self.dumps, lowered_step or self.lowered_step
        other.wrong_places = self.wrong_places
        return other.with_traceback(self.__traceback__)
