"""For vendors' own tests and requirements: the judge, and the cases that it takes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import replace
from typing import Any, Protocol, cast

import hypothesis
from hypothesis.strategies import SearchStrategy
from onnx import ModelProto

from graphcert.driver.checks import check_case
from graphcert.driver.fixture import FixtureBackend
from graphcert.driver.machine import HistoryMachine
from graphcert.driver.self_check import start_checked
from graphcert.driver.target import Target
from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.backend import Session
from graphcert.interface.cases import Case, Checkpoint, GraphCase, Reload, Reseed, Run, TrainingCase, Update
from graphcert.interface.containers import all_from_user
from graphcert.interface.description import Description, Feature
from graphcert.interface.errors import CannotJudge, Unsupported
from graphcert.interface.failure import Failure
from graphcert.interface.numerics import Numerics
from graphcert.interface.program import Program
from graphcert.interface.registry import Registry
from graphcert.interface.spec import parse_spec
from graphcert.oracle.case_judge import judge_case
from graphcert.oracle.evidence import Evidence
from graphcert.suite import requirement as requirements

__all__ = [
    "Backend",
    "CannotJudge",
    "Checkpoint",
    "Evidence",
    "Failure",
    "GraphCase",
    "HistoryMachine",
    "Reload",
    "Reseed",
    "Run",
    "TrainingCase",
    "Update",
    "check",
    "judge",
    "open_backend",
    "requirement",
]


class Backend(Protocol):
    """The backend under test, as the `graphcert_backend` fixture and a requirement get it.

    A backend that only compiles has the `features` of the lowered route: `training`, `accumulation`, `replication`,
    both scaling policies, `seed`, `stochastic-rounding`, `input-gradients`, and those of low precision and clipping.
    """

    name: str
    kind: str
    description: Description
    features: frozenset[Feature]

    def run(self, model: ModelProto, inputs: Arrays) -> dict[str, Array]:
        """Run a plain model and return its outputs. Raises `Unsupported` or `Failure`."""

    def open(self, program: Program) -> AbstractContextManager[Session]:
        """Open a session, which is not yet prepared."""


@contextmanager
def open_backend(spec: str) -> Iterator[Backend]:
    """Start the backend that a SPEC names, for a `with` block outside pytest. Raises `SetupError` if that fails."""
    parsed = parse_spec(spec)
    with closing(start_checked(parsed, Registry().backend(parsed.name))) as target:
        yield FixtureBackend(target)


def requirement(
    name: str, *, cases: SearchStrategy[Case], needs: str | Iterable[str] = ()
) -> Callable[[Callable[[Backend, Any], Evidence]], Callable[..., None]]:
    """Turn a check `(backend, case) -> Evidence`, whose docstring states the rule, into a test with a verdict.

    - Its id is `family.rule`, in letters, digits and hyphens, with a lower-case family.
    - The function's name starts with `test`, and in a package its module's name with `test_`.
    - It returns `Evidence`, or raises `Failure`. A plain `assert` that fails gives the verdict `error`.
    - It must hold for any case, since it is also given reduced ones. For one that it is not meant for, it raises
      `CannotJudge`.
    - Its strategy gets Hypothesis's usual edge cases, and the same ones for one seed and one version of Hypothesis.
    """
    if not isinstance(cases, SearchStrategy):
        raise TypeError(f"the cases of {name} must be a Hypothesis strategy")
    return requirements.requirement(name, cases=cases, needs=[needs] if isinstance(needs, str) else needs)


def check(backend: Backend, case: Case) -> Evidence:
    """Run a case on the backend, and raise `Failure` unless all that comes back is acceptable.

    A test whose cases are mostly unsupported or undecided is skipped. Under `@given`, an unsupported example is
    rejected, since a skip there would hide the failures of other examples.
    """
    __tracebackhide__ = True
    if not isinstance(backend, FixtureBackend):  # a requirement's examination does the counting
        target = cast(Target, backend)
        return target.attempt(lambda: check_case(target, case))
    target, case = backend.target, replace(case)  # a test may have edited it since its bounds were worked out
    try:
        evidence = target.attempt(lambda: check_case(target, case))
    except Unsupported as refusal:
        backend.counts.add_refusal(refusal)
        if hypothesis.currently_in_test_context():
            hypothesis.reject()
        raise
    except Failure as failure:
        raise failure.with_traceback(None) from None
    backend.counts.add(evidence)
    return evidence


def judge(model: ModelProto, inputs: Arrays, outputs: Arrays, numerics: Numerics | None = None) -> Evidence:
    """Raise `Failure` unless `outputs`, however they were computed, are acceptable for the model and inputs.

    Raises `CannotJudge` for an operator without a rule.
    """
    __tracebackhide__ = True
    case = GraphCase(model, all_from_user(inputs, model.graph.input))
    return judge_case(case, [all_from_user(outputs, model.graph.output)], numerics or Numerics())
