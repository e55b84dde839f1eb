"""Declarations of numerics under which a failure, or a blunt verdict, would go away."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from graphcert.driver.checks import AnsweredCase, outputs_of
from graphcert.driver.counts import is_sharp
from graphcert.driver.target import Target
from graphcert.interface.cases import GraphCase, TrainingCase
from graphcert.interface.description import Numerics
from graphcert.interface.errors import CannotJudge, InvalidGraph, Unsupported
from graphcert.interface.failure import Failure
from graphcert.oracle.evidence import Evidence

C = TypeVar("C", bound=GraphCase | TrainingCase)
Changes = Mapping[str, Any]

# In the order in which they are given up, so the least usual is named only if nothing else will do.
_LOOSEST = {
    "transform_convolution": True,
    "product_bits": 8,
    "cast_rounding": "either",
    "accumulator": "same",
    "float_to_int": "either",
    "casts_via_float32": True,
    "flushes_subnormals": True,
}
_NARROWER = {"product_bits": 11, "cast_rounding": "toward-zero", "float_to_int": "nearest-even"}
_TIGHTEST = {
    "accumulator": "float32",
    "product_bits": None,
    "transform_convolution": False,
    "flushes_subnormals": False,
}


def as_arguments(changes: Changes) -> str:
    return ", ".join(
        f'{key}="{value}"' if isinstance(value, str) else f"{key}={value}" for key, value in changes.items()
    )


def excusing_declaration(backend: Target, check: Callable[[C], object], case: C) -> Changes:
    """The fewest changes with which a failing case passes, if there are any."""
    outcome = _Rechecker(backend, check, case)

    def passes(changes: Changes) -> bool:
        return outcome(changes) is not None

    numerics = backend.description.numerics
    changes = _fewest(numerics, _LOOSEST, passes) or _fewest(numerics, {"saturates_float16": True}, passes)
    for key in changes.keys() & _NARROWER.keys():
        if passes(narrower := changes | {key: _NARROWER[key]}):
            changes = narrower
    return changes if changes and not passes({}) else {}  # the failure may have come from an estimate, or by chance


def deciding_declaration(backend: Target, check: Callable[[C], Evidence], case: C) -> str:
    """A clause about the case, which passes with blunt bounds, or nothing."""
    outcome = _Rechecker(backend, check, case)

    def decides(changes: Changes) -> bool:
        evidence = outcome(changes)
        return isinstance(evidence, Evidence) and is_sharp(evidence)

    changes = tighter(backend.description.numerics, decides)
    return f"; the bluntest case is decided, and passes, with Numerics({as_arguments(changes)})" if changes else ""


def tighter(numerics: Numerics, helps: Callable[[Changes], bool]) -> dict[str, Any]:
    """The fewest changes that help, among those that a usual backend could declare."""
    wanted = _TIGHTEST | ({"accumulator": "float64"} if numerics.accumulator == "float64" else {})
    return _fewest(numerics, wanted, helps)


def _fewest(numerics: Numerics, most: Changes, helps: Callable[[Changes], bool]) -> dict[str, Any]:
    changes = {key: value for key, value in most.items() if getattr(numerics, key) != value}
    if not (changes and helps(changes)):
        return {}
    for key in list(changes):
        if (others := {name: value for name, value in changes.items() if name != key}) and helps(others):
            changes = others
    return changes


class _Rechecker:
    """What the check of one case returns under other declarations, or None. A plain graph is run only once."""

    def __init__(self, backend: Target, check: Callable[[Any], object], case: GraphCase | TrainingCase) -> None:
        self._backend, self._check, self._case = backend, check, case

    def __call__(self, changes: Changes) -> object:
        backend = self._backend
        with contextlib.suppress(Failure, Unsupported, CannotJudge, InvalidGraph):
            if isinstance(case := self._case, GraphCase) and not isinstance(case, AnsweredCase):
                self._case = AnsweredCase.with_answers(case, backend.attempt(lambda: outputs_of(backend, case)))
            with backend.declaring(replace(backend.description.numerics, **changes)):
                return backend.attempt(lambda: self._check(self._case))
        return None
