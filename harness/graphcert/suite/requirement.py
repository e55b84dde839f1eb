"""Requirements: a stable id, a rule in one sentence, the cases to try, and the check."""

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pytest
from hypothesis.strategies import SearchStrategy, nothing

from graphcert.driver.comparison import Comparison
from graphcert.driver.target import Target
from graphcert.generate.search import seeded_examples, strategy_examples
from graphcert.interface.cases import Case, GraphCase, TrainingCase
from graphcert.interface.description import Description, Feature
from graphcert.interface.numerics import Numerics
from graphcert.ops.graph import DEFAULT_OPSET
from graphcert.oracle.evidence import Evidence
from graphcert.results.records import family_of
from graphcert.tensors.draw import Draw, Scope

_CASES = {"smoke": 2, "ci": 16, "certify": 160}
_NO_CASES = nothing()


@dataclass(frozen=True, eq=False, kw_only=True)
class Requirement:
    """A rule with a stable id, its cases and its check. `requirement` describes the fields."""

    id: str
    rule: str
    _check: Callable[..., Evidence]
    _cases: Callable[..., Case] | SearchStrategy[Case]
    _pinned: Callable[..., Iterable[Case]] = lambda draw: ()
    _options: Callable[..., Iterable[Case]] = lambda draw: ()
    _schedule: Callable[..., Iterator[GraphCase]] | None = None
    _share: float = 1
    starts_simplest: bool = True
    parameters: tuple[Any, ...] = ()
    needs: frozenset[Feature] = frozenset()
    unless: Callable[[Numerics], str | None] = lambda numerics: None
    in_smoke: bool = True
    newest_opset: int = DEFAULT_OPSET
    needs_both: Callable[[Numerics], bool] = lambda numerics: False

    def __repr__(self) -> str:
        return self.id

    @property
    def family(self) -> str:
        return family_of(self.id)

    @property
    def is_large(self) -> bool:
        return self._schedule is not None

    @property
    def uses_programs(self) -> bool:
        """Tell whether its cases are programs: it needs a feature, or its check is annotated to take one."""
        annotations = inspect.get_annotations(self._check).values()
        return bool(self.needs) or any(each in (TrainingCase, TrainingCase.__name__) for each in annotations)

    def scheduled(self, seed: int, opset: int, effort: str, device: Description) -> Iterator[GraphCase]:
        """Return all cases of a large requirement."""
        assert self._schedule is not None
        return self._schedule(Draw.seeded(f"{seed}/{self.id}", opset), *self.parameters, effort, device)

    def count(self, effort: str) -> int:
        """Return how many generated cases must count towards the verdict."""
        return max(round(_CASES[effort] * self._share), 1)

    def expected(self, effort: str) -> int:
        """Guess how many models it tries, without drawing any."""
        return self.count(effort) + 2

    def generated(self, seed: int, scope: Scope) -> Iterator[Case]:
        cases, source = self._cases, f"{seed}/{self.id}"
        if isinstance(cases, SearchStrategy):
            return strategy_examples(cases, source)
        return seeded_examples(lambda draw: cases(draw, *self.parameters), scope, source, self.starts_simplest)

    def option_cases(self, opset: int) -> Iterable[Case]:
        """Return the further pinned cases of `ci` and `certify`."""
        return self._options(Draw.seeded(f"{self.id}/options", opset), *self.parameters)

    def pinned(self, opset: int) -> Iterable[Case]:
        """Return the cases that run at every effort and under every seed."""
        return self._pinned(Draw.seeded(self.id, opset), *self.parameters)

    @cached_property
    def _check_parameters(self) -> tuple[Any, ...]:
        return self.parameters if len(inspect.signature(self._check).parameters) > 2 else ()

    def check(self, backend: Target, case: Case, comparison: Comparison | None = None) -> Evidence:
        def judged() -> Evidence:
            answered = backend.answering(case) if comparison and isinstance(case, GraphCase) else backend
            evidence = self._check(answered, case, *self._check_parameters)
            if not isinstance(evidence, Evidence):
                raise TypeError(f"the check of {self.id} must return the Evidence of what it judged")
            if comparison:
                evidence += Evidence(ulp=comparison.distance(answered, case))
            return evidence

        return backend.attempt(judged)


def for_given_cases(name: str, rule: str, check: Callable[..., Evidence]) -> Requirement:
    """Return a requirement with no cases of its own."""
    return Requirement(id=name, rule=rule, _check=check, _cases=_NO_CASES)


def requirement(
    name: str,
    *,
    cases: Callable[..., Case] | SearchStrategy[Case] = _NO_CASES,
    schedule: Callable[..., Iterator[GraphCase]] | None = None,
    pinned: Callable[..., Iterable[Case]] = lambda draw, *parameters: (),
    options: Callable[..., Iterable[Case]] = lambda draw, *parameters: (),
    over: Iterable[Any] = ((),),
    smoke: Collection[str] | None = None,
    needs: Iterable[Feature | str] | Callable[..., Iterable[Feature]] = (),
    unless: Callable[[Numerics], str | None] = lambda numerics: None,
    share: float = 1.0,
    starts_simplest: bool = True,
    newest_opset: int = DEFAULT_OPSET,
    needs_both: Callable[[Numerics], bool] = lambda numerics: False,
) -> Callable[[Callable[..., Evidence]], Callable[..., None]]:
    """Turn a check `(backend, case) -> Evidence`, whose docstring states the rule, into a pytest test.

    The check must be sound for any case, since it is also given reduced ones.

    schedule
        In place of all other cases, the large ones for an effort and the backend's description.
    pinned
        Cases that come first under every seed. A backend that refuses one does not support the requirement.
    options
        Pinned cases for what a backend may lack and still support it. They come last, and `smoke` leaves them out.
    over
        One requirement is made for each item, a parameter or a tuple of them, with the id `name[a-b]`. The parameters
        follow the draw in calls for cases, are all that `needs` gets, and go to a check that takes them.
    smoke
        The parameters, as `a-b`, that `smoke` samples. By default, all.
    unless
        Gives the reason why the rule does not apply under some declared numerics.
    share
        Of the usual number of cases.
    starts_simplest
        Whether the simplest case comes before those. Where each case is long, it is not worth its time.
    newest_opset
        Cases are drawn for this opset, or for the backend's highest if that is lower.
    needs_both
        Whether, under some declared numerics, a pass needs both an exact and an inexact case.
    """
    if not re.fullmatch(r"[a-z][a-z0-9-]*\.[A-Za-z0-9-]+", name):
        raise ValueError(f"a requirement is named family.rule, not {name!r}")
    rows = [item if isinstance(item, tuple) else (item,) for item in over]
    labels = ["-".join(map(str, row)) for row in rows]
    if strays := set(smoke or ()) - set(labels):
        raise ValueError(f"{name} has no parameters {sorted(strays)} for smoke to sample")

    def decorate(check: Callable[..., Evidence]) -> Callable[..., None]:
        rule = " ".join((inspect.getdoc(check) or "").partition("\n\n")[0].split())
        if not rule:
            raise ValueError(f"{name} needs a docstring that states its rule")
        requirements = [
            Requirement(
                id=f"{name}[{label}]" if label else name,
                rule=rule,
                _check=check,
                _cases=cases,
                _pinned=pinned,
                _schedule=schedule,
                _share=share,
                starts_simplest=starts_simplest,
                _options=options,
                parameters=row,
                needs=frozenset(map(Feature, needs(*row) if callable(needs) else needs)),
                unless=unless,
                in_smoke=smoke is None or label in smoke,
                newest_opset=newest_opset,
                needs_both=needs_both,
            )
            for row, label in zip(rows, labels, strict=True)
        ]

        def test(graphcert_backend: object, _graphcert_requirement: Requirement, _graphcert_examine: Any) -> None:
            _graphcert_examine(_graphcert_requirement, graphcert_backend)

        test.__name__, test.__doc__, test.__module__ = check.__name__, check.__doc__, check.__module__
        vars(test)["graphcert_requirements"] = requirements
        pytest.mark.parametrize("_graphcert_requirement", requirements, ids=str)(test)  # marks it in place
        return test

    return decorate
