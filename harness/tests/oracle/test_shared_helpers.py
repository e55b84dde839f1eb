"""`Program` and `Optimizer` have helpers for adapters. The oracle has its own, so a mistake in one does not pass."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from graphcert import Float8Scaling, Hyperparameter, Observe, Optimizer, Program
from graphcert.interface import names
from graphcert.oracle.semantics import forbidden_change, starting_state
from graphcert.strategies import training_cases
from graphcert.testing import Checkpoint, Run, TrainingCase, check
from harnessing import examine, model, started


def counting_from_five(state):
    return state | {name: np.array(5) for name in (names.STEP,) if name in state}


MISTAKES = [
    (Optimizer, "objection_to", lambda right: lambda self, update: None, "mixed-mode.refused-update"),
    (Optimizer, "objection_to", lambda right: lambda self, update: "no", "mixed-mode.update[sgd]"),
    (Optimizer, "for_weight", lambda right: lambda self, weight: right(self, ""), "mixed-mode.overrides[float32]"),
    (
        Program,
        "state",
        lambda right: lambda self: counting_from_five(right(self)),
        "mixed-mode.optimizer[adam-float32]",
    ),
    (Program, "running_statistics", lambda right: lambda self: {}, "replication.running-statistics"),
    (Program, "tracked", lambda right: lambda self: right(self)[:1], "loss-scaling.histogram"),
    (Observe, "select", lambda right: lambda self, values: right(self, values[::-1]), "replication.observation[final]"),
]


@pytest.mark.parametrize(("owner", "helper", "mistaken", "prefix"), MISTAKES, ids=[each[1] for each in MISTAKES])
def test_a_mistake_in_a_helper_does_not_pass(owner, helper, mistaken, prefix, monkeypatch):
    monkeypatch.setattr(owner, helper, mistaken(getattr(owner, helper)))
    verdicts = {result.verdict for result in examine("reference:isolate=false", prefix, effort="ci").values()}
    assert verdicts <= {"fail", "error"}


def edited(optimizer):
    """Every update that differs from it in one thing."""
    yield replace(optimizer, decay="l2" if optimizer.decay == "decoupled" else "decoupled")
    yield replace(optimizer, overrides={**optimizer.overrides, "other": {}})
    yield Optimizer("adam" if optimizer.algorithm == "sgd" else "sgd")
    for edit in (lambda h: replace(h, variable=not h.variable), lambda h: Hyperparameter(h.value + 1, h.variable)):
        yield replace(optimizer, loss_scale=edit(optimizer.loss_scale))
        for key in set(optimizer.hyperparameters) - {"dm"}:
            own = optimizer.hyperparameters
            yield replace(optimizer, hyperparameters={**own, key: edit(own[key])})
            for weight, given_ in optimizer.overrides.items():
                changed = {**given_, key: edit(given_.get(key, own[key]))}
                yield replace(optimizer, overrides={**optimizer.overrides, weight: changed})


@settings(max_examples=40, derandomize=True, database=None, deadline=None)
@given(training_cases())
def test_the_two_statements_of_which_updates_are_legal_agree(case):
    optimizer = case.program.optimizer
    for update in (optimizer, *edited(optimizer)):
        assert (forbidden_change(optimizer, update) is None) == (optimizer.objection_to(update) is None)


@pytest.mark.parametrize("backend", ["reference", "simulator"])
def test_delayed_scaling_follows_a_weight_through_casts_and_transposes(backend):
    text = """(float[2,3] x) => (float loss) <float[2,3] w = {1, -2, 3, 0.5, 4, -1}> {
        c = Cast<to = 1>(w)  t = Transpose(c)  y = MatMul(x, t)  loss = ReduceSum<keepdims = 0>(y) }"""
    options = {"loss": "loss", "weights": ["w"], "optimizer": Optimizer("sgd")}
    program = Program(model(text), quantization=Float8Scaling(history=2), **options)
    assert starting_state(program).keys() == program.state().keys()
    run = Run({"x": np.ones((1, 1, 1, 2, 3), np.float32)})
    with started(f"{backend}:isolate=false") as target:
        assert check(target, TrainingCase(program, [run, run, Checkpoint()])).decided
