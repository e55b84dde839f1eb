"""A failing case on its way to becoming a finding."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, Self, TypeVar, cast

from graphcert.driver.target import Target
from graphcert.findings.fingerprint import Fingerprint, symptom
from graphcert.findings.hints import excusing_declaration
from graphcert.findings.writing import Finding, finding_files
from graphcert.findings.wrong_map import wrong_map
from graphcert.generate.large.recipe import SizedCase, Sizes, in_symbols
from graphcert.interface.cases import Case, GraphCase, TrainingCase
from graphcert.interface.errors import CannotJudge, InvalidGraph, Unsupported
from graphcert.interface.failure import Cause, Details, Failure
from graphcert.reduce.reduction import lost_nodes, reduce_case
from graphcert.reduce.smaller_sizes import SizeSearch
from graphcert.results.records import BackendRecord, Outcome, Result, Verdict

C = TypeVar("C", bound=GraphCase | TrainingCase)

# Of the calls for a reduction, a crash uses this share, as it takes a restart; a timeout takes the whole time limit.
_SHARES = {Cause.CRASH: 1 / 8, Cause.TIMEOUT: 1, Cause.UNSTABLE: 1}
_SMALL, _CHANCES = 8, 3


@dataclass
class Counterexample(Generic[C]):
    """A case that a backend fails. `check` raises `Failure` for such a case, and reduction keeps the smallest."""

    backend: Target
    check: Callable[[C], object]
    case: C
    failure: Failure
    may_run: bool = True  # again, to explain it: not after an error of ours, or once the user has interrupted
    _severities: Sequence[str] | None = field(default=None, init=False)
    _varies: bool = field(default=False, init=False)  # whether a large case went wrong in two ways
    _fingerprint: tuple[Failure, Fingerprint] | None = field(default=None, init=False)
    _edges: Sizes = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self._sizes = self.case.sizes if isinstance(self.case, SizedCase) else {}
        self._as_found = self.failure, in_symbols(self._sizes)

    @classmethod
    def of(cls, backend: Target, check: Callable[[C], object], case: C) -> Self | None:
        """If the case fails. A reduced one may be refused, invalid or beyond our rules; all else is an error."""
        with contextlib.suppress(Unsupported, CannotJudge, InvalidGraph):
            try:
                backend.attempt(lambda: check(case))
            except Failure as failure:
                return cls(backend, check, case, failure)
        return None

    @property
    def needs_size(self) -> bool:
        """Whether it is a large case, and has not been seen to fail at sizes that the other families reach."""
        return any(size > _SMALL for size in self._sizes.values())

    @property
    def fingerprint(self) -> Fingerprint:
        if self._fingerprint is None or self._fingerprint[0] is not self.failure:
            self._fingerprint = self.failure, Fingerprint.of(self.case, self.failure, self.needs_size)
        return self._fingerprint[1]

    @property
    def signatures(self) -> list[str]:
        return self.fingerprint.signatures(self._severities or self.failure.details.get("severities", ()))

    def confirm(self) -> None:
        """A wrong value that does not come back is a failure of another kind. A race gets a few chances."""
        if self.failure.cause is not Cause.WRONG_VALUE:
            return
        for chance in range(_CHANCES if self._sizes else 1):
            if again := self.failure_of(self.case):
                self._varies = bool(self._sizes) and (
                    chance > 0 or again.details.get("elements") != self.failure.details.get("elements")
                )
                return
        summary = f"{self.failure.summary}; the same case passed when run again"
        self.failure = self.failure.amended(Cause.UNSTABLE, summary)

    def reduce(self, may_go_on: Callable[[], bool] = lambda: True, calls: int = 200) -> None:
        left, wanted = calls * (1 - _SHARES.get(self.failure.cause, 0)), symptom(self.failure)

        def has_calls() -> bool:
            return left > 0 and may_go_on()

        def still_fails(variant: Case) -> bool | None:
            """None if it fails in another way, or not reliably."""
            nonlocal left
            for again in range(_CHANCES if self._varies else 1):
                failure = self.failure_of(cast(C, variant))
                left -= 0 if again else max(calls * _SHARES.get(failure.cause, 0), 1) if failure else 1
                if failure is None or symptom(failure) != wanted:
                    return None if failure or again else False
            # Cutting elements away must not take a severity out of the signature.
            keeps_nodes = isinstance(variant, GraphCase) and not lost_nodes(self.case, variant)
            self._severities = (self._severities or self.failure.details.get("severities")) if keeps_nodes else None
            self.case, self.failure = cast(C, variant), cast(Failure, failure)
            self._sizes = variant.sizes if isinstance(variant, SizedCase) else self._sizes
            return True

        if isinstance(sized := self.case, SizedCase):
            search = SizeSearch(
                sized.sizes, lambda sizes: still_fails(sized.variant.at(sizes)) if has_calls() else None
            )
            search.fails_at({name: min(size, sized.sizes[name]) for name, size in sized.variant.recipe.small.items()})
            names = sorted(sized.sizes, key=lambda name: (name not in sized.variant.recipe.fixed, -sized.sizes[name]))
            if self.needs_size:
                names = [name for name in names if not (name == "runs" and self._varies and sized.repeats)]
                search.lessen([name for name in names if name in sized.variant.recipe.fixed])
                search.lessen(names)
            self._edges = search.edges()
            if self._varies and self.needs_size:
                return
        if isinstance(case := self.case, GraphCase) and (run := self.failure.details.get("run")) is not None and calls:
            # Of dozens of runs, the one that went wrong is the one to try alone, or else after the one before.
            needed = case.runs[max(run - 1, 0) : run + 1]
            if not still_fails(GraphCase(case.model, needed[-1])) and run and len(case.later) > 1:
                still_fails(GraphCase(case.model, needed[0], needed[1:]))
        if self.needs_size:
            longest = _longest_axis(self.case)
            reduce_case(self.case, lambda variant: bool(still_fails(variant)), has_calls, keeps_values=True)
            if 2 * _longest_axis(self.case) <= longest and not self._sizes.keys() & {"runs", "nodes", "operands"}:
                # It needs a rare value, which smaller sizes just did not have.
                self._sizes, self._edges = {"a longest axis": _longest_axis(self.case)}, {}
        if not self.needs_size:
            reduce_case(self.case, lambda variant: bool(still_fails(variant)), has_calls)

    def failure_of(self, case: C) -> Failure | None:
        other = Counterexample.of(self.backend, self.check, case)
        return other.failure if other else None

    def outcome(self, name: str, rule: str, seed: int, record: BackendRecord, route: str = "direct") -> Outcome:
        """A failed result with the files of its finding. `record` is the backend's."""
        finding = Finding(name, rule, route, seed, self.case, self._explained(), self.signatures)
        folder, files = finding_files(finding, record.heading(), self.backend.description.numerics)
        result = Result(
            id=name,
            verdict=Verdict.FAIL,
            cause=self.failure.cause,
            route=route,
            cases=1,
            findings=[folder],
            signatures=list(finding.signatures),
            message=finding.headline(),
        )
        return Outcome(result, {f"{folder}/{path}": content for path, content in files.items()})

    def _explained(self) -> Failure:
        (found, sizes), details = self._as_found, Details()
        if places := wrong_map(found.details.get("tensor", ""), found.wrong_places, sizes):
            details["map"] = places
        notes = list(self._size_notes()) if self.needs_size else []
        if self.failure.cause is Cause.WRONG_VALUE and self.may_run and not self._varies:
            notes += filter(None, [excusing_declaration(self.backend, self.check, self.case)])
        if notes:
            details["notes"] = notes
        return self.failure.amended(**details)

    def _size_notes(self) -> Iterator[str]:
        assert isinstance(self.case, GraphCase)
        # Runs and nodes may have been taken out since, one by one.
        kept = {"runs": len(self.case.runs) == self._sizes.get("runs"), "nodes": isinstance(self.case, SizedCase)}
        sizes = {name: size for name, size in self._sizes.items() if kept.get(name, True)}
        edges = [name for name in sizes if name in self._edges]
        said = "; ".join(f"right at {name} = {sizes[name] - 1}, wrong at {sizes[name]}" for name in edges)
        others = in_symbols({name: sizes[name] for name in sizes if name not in edges})
        yield f"It is {said}{others and f' (with {others})'}." if said else f"It is wrong at {others}."
        if self._varies:
            yield "The wrong elements change from run to run, as with a race or memory that was never written."
        if (threads := self.backend.threads or 1) > 1 and self.may_run and "threads" not in self.backend.spec.options:
            self.backend.set_up(for_large=True, threads=1)
            if not any(self.failure_of(self.case) for _ in range(_CHANCES if self._varies else 1)):
                yield f"It was run with threads={threads}, and is right with threads=1."
            self.backend.set_up(for_large=True)


def _longest_axis(case: Case) -> int:
    assert isinstance(case, GraphCase)
    shapes = (*(x.shape for x in case.inputs.values()), *(tensor.dims for tensor in case.model.graph.initializer))
    return max((length for shape in shapes for length in shape), default=0)
