"""What a backend did wrong."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from enum import StrEnum
from types import MappingProxyType
from typing import NotRequired, Self, TypedDict, Unpack, cast

from graphcert.interface.arrays import Array
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge, InvalidGraph, unknown

SEVERITIES = ("slight", "gross", "not finite")  # of a wrong value
KEPT_OUTPUT = 16_384  # bytes, from the end of what a backend has printed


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


WRONG_ANSWERS = (Cause.WRONG_VALUE, Cause.WRONG_SHAPE, Cause.WRONG_TYPE)
_MEASURED = (Cause.WRONG_VALUE, Cause.WRONG_SHAPE, Cause.UNSTABLE)


class WrongElement(TypedDict):
    """One element outside its bounds. The values are text, as they are to be shown.

    Not all values from `lo` to `hi` will do if it `is_choice`. Either may be missed by `slack`, which is the last bit
    of a value that comes back from a narrower working type.
    """

    index: list[int]
    actual: str
    lo: str
    hi: str
    expected: str
    error: float
    is_choice: NotRequired[bool]
    may_be_nan: NotRequired[bool]
    slack: NotRequired[float]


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
    errors: dict[str, float]  # the largest of each severity, or under "" if a signature is to name none
    counts_steps: bool  # whether those are differences of narrow integers, and not shares
    is_sampled: bool  # whether they come from random draws, and so differ a little in each run
    ulp: int
    tolerance: list[float]  # rtol and atol, of a comparison with stored outputs
    trajectory: dict[str, list[float]]  # the loss and the first wrong element, step by step
    map: WrongMap
    notes: list[str]  # what reduction and further trials have shown
    circumstance: str  # what it needs beside its case, such as other models
    stage: str  # the call to the backend
    exception: str  # the type of one that the backend raised
    traceback: str
    output: str
    signal: str
    memory_limit: float


class Failure(AssertionError):
    """A backend broke a rule. `summary` is one line. It never changes: to add to it, raise an `amended` one."""

    dumps: Mapping[str, bytes] = MappingProxyType({})  # the backend's own files
    lowered_step: GraphCase | None = None  # the step that went wrong, on the lowered route
    wrong_places: Array | None = None  # a mask of the tensor's wrong elements
    behind: "Failure | None" = None  # a worse one in a later output, run or step of the same case

    def __init__(self, cause: str, summary: str, **details: Unpack[Details]) -> None:
        super().__init__(summary)
        self.cause = Cause(cause)
        self.summary = summary
        self.details = cast(Details, MappingProxyType(details))

    def __str__(self) -> str:
        return f"{self.cause}: {self.summary}"

    @property
    def errors(self) -> dict[str, float]:
        """The largest error of each severity.

        A wrong shape has an error of 1 if elements are missing or extra, and of 0 if not.
        """
        return self.details.get("errors", {}) if self.cause in _MEASURED else {}

    @property
    def error(self) -> float:
        return max(self.errors.values(), default=0.0)

    @property
    def is_measured_value(self) -> bool:
        """Tell whether it is a wrong value with an error of known size."""
        return self.cause is Cause.WRONG_VALUE and bool(self.errors)

    @property
    def outside_signal(self) -> str | None:
        """The signal that ended the worker, if it is one that another process may have sent."""
        return signal if (signal := self.details.get("signal")) in ("SIGKILL", "SIGTERM") else None

    @property
    def with_behind(self) -> list["Failure"]:
        """This failure, and then the one `behind` it if there is one."""
        return [self, self.behind] if self.behind else [self]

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
        other.behind = self.behind and self.behind.amended(dumps=dumps, lowered_step=lowered_step, **details)
        return other.with_traceback(self.__traceback__)


class FailureLog:
    """Lets a judge go on past a failure, so that a known error cannot hide a larger one in the same case.

    At the end of its `with` block it raises the first failure, with the worst one `behind` that.
    """

    def __init__(self) -> None:
        self.first: Failure | None = None
        self.worst: Failure | None = None

    def add(self, failure: Failure) -> None:
        for each in failure.with_behind:
            each.__context__ = None  # whose frames hold bounds
            self.first = self.first or each.with_traceback(None)
            if self.worst is None or self._rank(each) > self._rank(self.worst):
                self.worst = each.with_traceback(None)

    def _rank(self, failure: Failure) -> float:
        """Rank a failure: a measured wrong value by its error, and any other as worse unless it repeats the first."""
        if failure.is_measured_value:
            return failure.error
        is_repeat = self.first and failure.cause is self.first.cause and failure.error <= self.first.error
        return -1 if is_repeat else math.inf

    @contextlib.contextmanager
    def going_on(self, **details: Unpack[Details]) -> Iterator[None]:
        """Log a failure of this block with these further details, and do not raise it."""
        try:
            yield
        except Failure as failure:
            self.add(failure.amended(**details))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Failure):
            self.add(error)
        if self.first and (error is None or isinstance(error, Failure | CannotJudge | InvalidGraph)):
            failure = self.first.amended()
            failure.behind = None if self.worst is self.first else self.worst
            raise failure from None
