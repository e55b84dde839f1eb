"""The cases of one requirement, drawn when first needed and kept for the next backend."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

from graphcert.interface.cases import Case, GraphCase
from graphcert.interface.codec import digest
from graphcert.interface.errors import CannotJudge
from graphcert.oracle.expectation import Expectation
from graphcert.suite.requirement import Requirement
from graphcert.tensors.draw import Scope
from graphcert.tensors.types import ElementType


@dataclass(frozen=True)
class Trial:
    case: Case
    digest: str
    expectation: Expectation | None  # held, so that each check of the case finds the same one

    @classmethod
    def of(cls, case: Case) -> "Trial":
        expectation = None
        with contextlib.suppress(CannotJudge):  # which is for the check to find
            expectation = Expectation.of(case) if isinstance(case, GraphCase) else None
        return cls(case, digest(case), expectation)


class CaseStream:
    """The pinned cases, and then generated ones. `expected` is how many of those will probably be wanted."""

    def __init__(self, requirement: Requirement, seed: int, scope: Scope, expected: int) -> None:
        self._scope = scope
        self._asked: dict[ElementType, bool] = {}
        self._trials = [Trial.of(case) for case in requirement.pinned(scope.opset)]
        self.pinned = len(self._trials)
        self._rest: Iterator[Case] = requirement.generated(seed, scope._replace(has_type=self._has_type), expected)
        self._error: Exception | None = None

    def hand_over(self, scope: Scope) -> bool:
        """Whether another backend would have got the same cases so far. If so, the rest are drawn for that one."""
        is_alike = (scope.opset, scope.reuse) == (self._scope.opset, self._scope.reuse)
        if is_alike and all(scope.has_type(type_) == answer for type_, answer in self._asked.items()):
            self._scope = scope
        return self._scope is scope

    def at(self, position: int) -> Trial | None:
        """None at the end. Raises what the generator did, if that is why there are no more."""
        trials = self.ahead(position, 1)
        if not trials and self._error:
            raise self._error
        return trials[0] if trials else None

    def ahead(self, position: int, count: int) -> list[Trial]:
        try:
            while len(self._trials) < position + count and (case := next(self._rest, None)):
                self._trials.append(Trial.of(case))
        except Exception as error:
            self._error = error
        return self._trials[position : position + count]

    def forget_bounds(self, position: int) -> None:
        self._trials[position] = replace(self._trials[position], expectation=None)

    @property
    def is_broken(self) -> bool:
        return self._error is not None

    def _has_type(self, type_: ElementType) -> bool:
        self._asked[type_] = self._scope.has_type(type_)
        return self._asked[type_]


class SharedCases:
    """The streams of the latest requirement. The backends of a run take each requirement in turn."""

    def __init__(self) -> None:
        self._subject: tuple[Requirement, int] | None = None
        self._streams: list[CaseStream] = []

    def stream(self, requirement: Requirement, seed: int, scope: Scope, expected: int) -> CaseStream:
        if self._subject != (requirement, seed):
            self._subject, self._streams = (requirement, seed), []
        # The error that broke a stream may have come from a probe of the earlier backend.
        stream = next((each for each in self._streams if not each.is_broken and each.hand_over(scope)), None)
        if stream is None:
            self._streams.append(stream := CaseStream(requirement, seed, scope, expected))
        return stream
