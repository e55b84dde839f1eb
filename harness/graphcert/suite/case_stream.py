"""The cases of one requirement, drawn when first needed, and kept for the next backend and the next run."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

from graphcert.generate.fitting import fitted, fitting_terms
from graphcert.generate.large.recipe import sized
from graphcert.interface.cache import Cache
from graphcert.interface.cases import Case, GraphCase
from graphcert.interface.codec import digest, pack, unpack
from graphcert.interface.description import Description
from graphcert.oracle.case_bounds import bounds_of
from graphcert.oracle.evidence import Evidence
from graphcert.suite.requirement import Requirement
from graphcert.tensors.draw import Scope
from graphcert.tensors.types import ElementType, type_coded

_KEPT_ANSWERS = 4  # of each case, for as many backends or versions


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
    """The pinned cases of a requirement, and then generated ones.

    With a `cache`, it starts from what an earlier run drew, and knows which answers to those were accepted.
    """

    def __init__(
        self, requirement: Requirement, seed: int, scope: Scope, device: Description, cache: Cache | None = None
    ) -> None:
        self._requirement, self._seed, self._scope, self._device = requirement, seed, scope, device
        self._cache, self._key = cache, [requirement.id, seed, scope.opset, scope.reuse, fitting_terms(device)]
        self._asked: dict[ElementType, bool] = {}
        self._options: list[QueuedCase] | None = None
        self._error: Exception | None = None
        if not (cache and (entry := cache.get(self._key)) and self._restore(*unpack(entry))):
            self._queued = [self._fitted(case) for case in requirement.pinned(scope.opset)]
            self.pinned, self._stored = len(self._queued), 0
        self._rest = self._drawn_after(len(self._queued) - self.pinned)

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
            while not self._error and len(self._queued) < position + count and (case := next(self._rest, None)):
                self._queued.append(self._fitted(case))
        except Exception as error:
            self._error = error
        return self._queued[position : position + count]

    @property
    def options(self) -> list[QueuedCase]:
        if self._options is None:
            self._options = [self._fitted(case) for case in self._requirement.option_cases(self._scope.opset)]
        return self._options

    @property
    def is_broken(self) -> bool:
        return self._error is not None

    def store(self) -> None:
        """Put what is new into the cache. A case with an `origin` would lose it there, and be reduced less far."""
        cases = [each.case for each in (*self._queued, *(self._options or ()))]
        if self._cache and all(isinstance(case, GraphCase) and not case.origin for case in cases):
            if self._stored != (size := self._size()):
                asked = [(type_.code, answer) for type_, answer in self._asked.items()]
                options = None if self._options is None else list(map(_plain, self._options))
                self._cache.put(self._key, pack([asked, self.pinned, list(map(_plain, self._queued)), options]))
            self._stored = size

    def _restore(self, asked: list[Any], pinned: int, queued: list[Any], options: list[Any] | None) -> bool:
        if not all(self._has_type(type_coded(code)) == answer for code, answer in asked):
            self._asked.clear()
            return False
        self.pinned, self._queued = pinned, [_restored(*each) for each in queued]
        self._options = None if options is None else [_restored(*each) for each in options]
        self._stored = self._size()
        return True

    def _size(self) -> int:
        return sum(1 + len(_accepted(each.case)) for each in (*self._queued, *(self._options or ())))

    def _drawn_after(self, count: int) -> Iterator[Case]:
        scope = self._scope._replace(has_type=self._has_type)
        yield from islice(self._requirement.generated(self._seed, scope), count, None)

    def _fitted(self, case: Case) -> QueuedCase:
        case = fitted(case, self._device)
        if self._cache and isinstance(case, GraphCase):
            bounds_of(case).accepted = {}
        return QueuedCase.of(case)

    def _has_type(self, type_: ElementType) -> bool:
        self._asked[type_] = self._scope.has_type(type_)
        return self._asked[type_]


def _accepted(case: Case) -> dict[str, Evidence]:
    return (bounds_of(case).accepted or {}) if isinstance(case, GraphCase) else {}


def _plain(queued: QueuedCase) -> list[Any]:
    latest = list(_accepted(queued.case).items())[-_KEPT_ANSWERS:]
    return [queued.case, queued.digest, {key: list(vars(evidence).values()) for key, evidence in latest}]


def _restored(case: GraphCase, digest: str, accepted: dict[str, list[Any]]) -> QueuedCase:
    bounds_of(case).accepted = {key: Evidence(*counts) for key, counts in accepted.items()}
    return QueuedCase(case, digest)


class SharedCases:
    """The streams of the latest requirement and its bundle. The backends of a run take each requirement in turn.

    Those of the `cached` requirements also go into the `cache`.
    """

    def __init__(self, cache: Cache | None = None, cached: Collection[Requirement] = ()) -> None:
        self._cache, self._cached = cache, cached
        self._streams: dict[tuple[Requirement, int], list[CaseStream]] = {}

    def keep_only(self, requirements: Collection[Requirement]) -> None:
        self._streams = {key: streams for key, streams in self._streams.items() if key[0] in requirements}

    def stream(self, requirement: Requirement, seed: int, scope: Scope, device: Description) -> CaseStream:
        streams = self._streams.setdefault((requirement, seed), [])
        # The error that broke a stream may have come from a probe of the earlier backend.
        stream = next((each for each in streams if not each.is_broken and each.hand_over(scope, device)), None)
        if stream is None:
            cache = self._cache if requirement in self._cached else None
            streams.append(stream := CaseStream(requirement, seed, scope, device, cache))
        return stream
