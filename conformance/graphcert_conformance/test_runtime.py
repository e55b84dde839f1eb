"""What applications do with a runtime, beyond compiling one model and running it."""

import contextlib
from collections.abc import Iterator

from graphcert import Unsupported
from graphcert.driver.checks import check_graph
from graphcert.driver.target import Target
from graphcert.interface.backend import Manner
from graphcert.oracle.case_judge import judge_case
from graphcert.suite.requirement import requirement
from graphcert.testing import Evidence, Failure, GraphCase
from graphcert_conformance.cases import runtime as cases


@contextlib.contextmanager
def _only(circumstance: str) -> Iterator[None]:
    """Say of a failure what it takes beside its own case."""
    try:
        yield
    except Failure as failure:
        raise failure.amended(circumstance=circumstance, rule=f"it is right {circumstance}") from None


@requirement("runtime.alive", cases=cases.several_runs, share=0.25)
def test_alive(backend: Target, case: GraphCase) -> Evidence:
    """Models that are alive together, and run in turn, keep their own weights and results."""
    others = [other for extent in ("all", "one") if (other := cases.with_other_weights(case, extent))]
    backend, answers = backend.calling(Manner.PLAIN), []
    with _only("beside other models with the same names"):
        for inputs in (case.inputs, *case.runs):
            answers.append(backend.run(case.model, inputs))
            for other in others:
                backend.run(other.model, inputs)
        return judge_case(case, answers[1:], backend.numerics).non_vacuous_if(bool(others))


@requirement("runtime.recompiled", over=("all", "one"), cases=cases.several_runs, smoke={"one"}, share=0.25)
def test_recompiled(backend: Target, case: GraphCase, extent: str) -> Evidence:
    """A graph that was compiled before with other weights, all of them or one element, gets its own."""
    backend = backend.calling(Manner.PLAIN)
    if not (other := cases.with_other_weights(case, extent)):
        return Evidence(is_non_vacuous=False)
    with _only("after the same graph with other weights"):
        check_graph(backend, other)
        return check_graph(backend, case)


@requirement("runtime.reshaped", cases=cases.other_shapes, share=0.25)
def test_reshaped(backend: Target, case: GraphCase) -> Evidence:
    """A model with symbolic lengths follows inputs of another shape that have as many elements."""
    if backend.description.static_shapes:
        raise Unsupported("the backend declares static_shapes")
    return check_graph(backend, case)


@requirement("runtime.refilled", cases=cases.small_changes, share=0.25)
def test_refilled(backend: Target, case: GraphCase) -> Evidence:
    """A run sees the one element that has changed since the last, also if it gets the same arrays again."""
    evidence, refilling = check_graph(backend, case), backend.calling(Manner.REFILLING_INPUTS)
    with _only("when the arrays of its inputs are filled again"):
        return evidence + check_graph(refilling, case)


@requirement("runtime.results", cases=cases.several_runs, options=cases.returning_an_input, share=0.25)
def test_results(backend: Target, case: GraphCase) -> Evidence:
    """A result stays as it is through later runs, unless the backend declares that it reuses its results."""
    return check_graph(
        backend.calling(Manner.PLAIN if backend.description.reuses_results else Manner.KEEPING_RESULTS), case
    )


@requirement("runtime.reloaded", over=("idiom", "body", "network"), cases=cases.worth_saving, smoke={"idiom"})
def test_reloaded(backend: Target, case: GraphCase) -> Evidence:
    """A compiled model that is saved, moved and loaded again is still right."""
    reloading = backend.calling(Manner.RELOADED)
    try:
        with _only("after it is saved and loaded"):
            return check_graph(reloading, case)
    except Failure:
        check_graph(backend, case)  # a bug that needs no saving is reported as itself
        raise
