"""The cases of one requirement, drawn when first needed and kept for the next backend."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from graphcert.generate.fitting import fitted, fitting_terms
from graphcert.generate.large.recipe import sized
from graphcert.interface.cases import Case
from graphcert.interface.codec import digest
from graphcert.interface.description import Description
from graphcert.suite.requirement import Requirement
from graphcert.tensors.draw import Scope
from graphcert.tensors.types import ElementType


@dataclass(frozen=True)
class QueuedCase:
    """A case that is about to be tried, with the digest by which a repeat is recognised."""

    case: Case
    digest: str

    @classmethod
    def of(cls, case: Case) -> Self:
        origin = sized(case)  # which says the same as a large case's data, in far fewer bytes
        terms = fitting_terms(origin.variant.device) if origin else []
        return cls(case, digest([repr(origin.variant), origin.sizes, *terms] if origin else case))


class CaseStream:
    """The pinned cases of a requirement, and then generated ones."""

    def __init__(self, requirement: Requirement, seed: int, scope: Scope, device: Description) -> None:
        self._requirement, self._scope, self._device = requirement, scope, device
        self._asked: dict[ElementType, bool] = {}
        self._queued = [self._fitted(case) for case in requirement.pinned(scope.opset)]
        self.pinned = len(self._queued)
        self._rest: Iterator[Case] = requirement.generated(seed, scope._replace(has_type=self._has_type))
        self._error: Exception | None = None

    def hand_over(self, scope: Scope, device: Description) -> bool:
        """Draw the remaining cases for another backend, if it would have got the same ones so far, and say so."""
        is_alike = (scope.opset, scope.reuse) == (self._scope.opset, self._scope.reuse)
        is_alike &= fitting_terms(device) == fitting_terms(self._device)
        if is_alike and all(scope.has_type(type_) == answer for type_, answer in self._asked.items()):
            self._scope = scope
        return self._scope is scope

    def at(self, position: int) -> QueuedCase | None:
        """Return the case at a position, or None past the end. If the generator failed there, raise its error."""
        queued = self.ahead(position, 1)
        if not queued and self._error:
            raise self._error
        return queued[0] if queued else None

    def ahead(self, position: int, count: int) -> list[QueuedCase]:
        try:
            while len(self._queued) < position + count and (case := next(self._rest, None)):
                self._queued.append(self._fitted(case))
        except Exception as error:
            self._error = error
        return self._queued[position : position + count]

    @cached_property
    def options(self) -> list[QueuedCase]:
        return [self._fitted(case) for case in self._requirement.option_cases(self._scope.opset)]

    @property
    def is_broken(self) -> bool:
        return self._error is not None

    def _fitted(self, case: Case) -> QueuedCase:
        return QueuedCase.of(fitted(case, self._device))

    def _has_type(self, type_: ElementType) -> bool:
        self._asked[type_] = self._scope.has_type(type_)
        return self._asked[type_]


class SharedCases:
    """The streams of the latest requirement. The backends of a run take each requirement in turn."""

    def __init__(self) -> None:
        self._subject: tuple[Requirement, int] | None = None
        self._streams: list[CaseStream] = []

    def stream(self, requirement: Requirement, seed: int, scope: Scope, device: Description) -> CaseStream:
        if self._subject != (requirement, seed):
            self._subject, self._streams = (requirement, seed), []
        # The error that broke a stream may have come from a probe of the earlier backend.
        stream = next((each for each in self._streams if not each.is_broken and each.hand_over(scope, device)), None)
        if stream is None:
            self._streams.append(stream := CaseStream(requirement, seed, scope, device))
        return stream
