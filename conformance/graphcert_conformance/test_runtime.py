"""What applications do with a runtime, beyond compiling one model and running it."""

import contextlib
from collections.abc import Iterator
from copy import deepcopy

from graphcert.driver.checks import check_graph
from graphcert.driver.target import Target
from graphcert.interface.backend import Manner
from graphcert.interface.errors import Undeclared
from graphcert.oracle.case_judge import judge_case
from graphcert.suite.requirement import requirement
from graphcert.testing import Evidence, Failure, GraphCase
from graphcert_conformance.cases import runtime as cases


@contextlib.contextmanager
def _only(circumstance: str) -> Iterator[None]:
    """Add to a failure the circumstance in which it came about, which its case alone does not show."""
    try:
        yield
    except Failure as failure:
        raise failure.amended(circumstance=circumstance, rule=f"it is right {circumstance}") from None


def _among_others(backend: Target, case: GraphCase) -> Evidence:
    """Run a model in turn with two that have other weights, while copies of it come and go."""
    others = [other for change in ("all", "one") if (other := cases.changed(case, change))]
    copy, answers = GraphCase(deepcopy(case.model), case.inputs), []
    copy.model.doc_string += "a copy"
    for inputs in (case.inputs, *case.runs):
        answers.append(backend.run(case.model, inputs))
        backend.answers(copy)
        for other in others:
            backend.run(other.model, inputs)
    return judge_case(case, answers[1:], backend.numerics).non_vacuous_if(bool(others))


@requirement("runtime.alive", cases=cases.several_runs, share=0.25)
def test_alive(backend: Target, case: GraphCase) -> Evidence:
    """Models that are alive together, and run in turn, keep their own weights and results, also when one is freed."""
    with _only("beside other models with the same names"):
        return _among_others(backend.calling(Manner.PLAIN), case)


@requirement("runtime.recompiled", over=cases.CHANGES, cases=cases.worth_caching, smoke={"one"}, share=0.25)
def test_recompiled(backend: Target, case: GraphCase, change: str) -> Evidence:
    """A graph that was compiled before with other weights, wherever they stand, or other attributes, gets its own."""
    backend = backend.calling(Manner.PLAIN)
    if not (other := cases.changed(case, change)):
        return Evidence(is_non_vacuous=False)
    with _only("after the same graph with other numbers"):
        check_graph(backend, other)
        return check_graph(backend, case)


def _require_open_shapes(backend: Target) -> None:
    if backend.description.static_shapes:
        raise Undeclared("the backend declares static_shapes")


@requirement("runtime.reshaped", over=("both", "each"), cases=cases.other_shapes, smoke={"both"}, share=0.25)
def test_reshaped(backend: Target, case: GraphCase) -> Evidence:
    """A model follows its symbolic lengths when both change and keep their product, and when each changes alone."""
    _require_open_shapes(backend)
    return check_graph(backend, case)


@requirement("runtime.constants", over=cases.IN_PLACE, cases=cases.on_a_constant, smoke=(), share=0.5)
def test_constants(backend: Target, case: GraphCase) -> Evidence:
    """A node that could work in place leaves a constant operand as it is for the next run."""
    return check_graph(backend, case)


@requirement("runtime.refilled", cases=cases.small_changes, share=0.25)
def test_refilled(backend: Target, case: GraphCase) -> Evidence:
    """A run sees the one element that has changed since the last, also if it gets the same arrays again."""
    evidence, refilling = check_graph(backend, case), backend.calling(Manner.REFILLING_INPUTS)
    with _only("when the arrays of its inputs are filled again"):
        return evidence + check_graph(refilling, case)


@requirement("runtime.results", cases=cases.several_runs, options=cases.long_kept, share=0.25)
def test_results(backend: Target, case: GraphCase) -> Evidence:
    """A result stays as it is through later runs, unless the backend declares that it reuses its results."""
    return check_graph(
        backend.calling(Manner.PLAIN if backend.description.reuses_results else Manner.KEEPING_RESULTS), case
    )


@requirement("runtime.reloaded", over=cases.SAVED_KINDS, cases=cases.worth_saving, smoke={"idiom"})
def test_reloaded(backend: Target, case: GraphCase, kind: str) -> Evidence:
    """A compiled model that is saved, moved and loaded again is still right, in other shapes and beside others too."""
    reloading = backend.calling(Manner.RELOADED)
    if kind == "reshaped":
        _require_open_shapes(backend)
    try:
        with _only("after it is saved and loaded"):
            return _among_others(reloading, case) if kind == "alive" else check_graph(reloading, case)
    except Failure:
        check_graph(backend, case)  # a bug that needs no saving is reported as itself
        raise


@requirement("runtime.restarted", cases=cases.several_runs, smoke=(), share=1 / 16)
def test_restarted(backend: Target, case: GraphCase) -> Evidence:
    """A saved model is right in another process than the one that saved it."""
    evidence, restarting = check_graph(backend, case), backend.calling(Manner.LOADED_BY_NEW_WORKER)
    with _only("after it is saved, and loaded by another process"):
        return evidence + check_graph(restarting, case)
