"""Answers that libraries are known to give in low precision, from each of our routes."""

import ml_dtypes
import numpy as np
import pytest

from graphcert import ClipNorm, Float8Scaling, Hyperparameter, Microscaling, Observe, Optimizer, Program
from graphcert.ops.builder import Builder
from graphcert.testing import Run, TrainingCase, check, open_backend
from harnessing import local

SCALE = "float8/y/input/scale"


@pytest.fixture(
    scope="module",
    params=["reference", "simulator", local("Plain", "large_backends")],
    ids=["reference", "simulator", "lowered"],
)
def backend(request):
    with open_backend(request.param) as opened:
        yield opened


def linear(weight, optimizer, observe, opset=21, **options):
    """The loss is the sum of x times the weight."""
    builder = Builder(opset)
    x = builder.input("x", np.ones((1, len(weight)), weight.dtype))
    loss = (x @ builder.constant(weight, "w")).named("y").op("Cast", to=1).sum().named("loss")
    observed = dict.fromkeys(observe, Observe("all"))
    return Program(
        builder.graph([loss]).to_model(), loss="loss", weights=["w"], optimizer=optimizer, observe=observed, **options
    )


def sgd(rate):
    return Optimizer("sgd", {"lr": Hyperparameter(rate)})


def answers(backend, program, rows):
    """Which the oracle must accept too."""
    inputs = {"x": rows.reshape(program.steps, 1, 1, 1, -1)}
    check(backend, TrainingCase(program, [Run(inputs)]))
    with backend.open(program) as session:
        session.prepare()
        if program.stochastic_rounding:
            session.set_seed(1)
        return session.run(inputs)


def test_one_infinity_freezes_a_delayed_scale_for_the_length_of_its_history(backend):
    program = linear(np.ones((1, 1), np.float32), sgd(0), [SCALE], steps=7, quantization=Float8Scaling(history=3))
    scales = answers(backend, program, np.float32([7, 14, 0, np.inf, 3.5, 3.5, 3.5]))[SCALE]
    assert scales.ravel().tolist() == [64, 32, 32, 32, 32, 32, 128]  # as in Flax


@pytest.mark.parametrize(("round_up", "expected"), [(False, 448), (True, 512)])
def test_the_floor_rule_saturates_a_peak_of_500_and_rounding_up_does_not(backend, round_up, expected):
    program = linear(np.ones((1, 1), np.float32), sgd(0), ["y"], quantization=Microscaling(round_up=round_up))
    assert answers(backend, program, np.float32([500]))["y"].item() == expected  # as in torchao


@pytest.mark.parametrize(("eps", "share"), [(0, 1), (1e-6, 5 / 6)])
def test_torchs_eps_takes_a_sixth_off_a_tiny_gradient(backend, eps, share):
    program = linear(np.zeros((1, 1), np.float32), sgd(1), ["w"], clipping=[ClipNorm(5e-6, eps=eps)])
    assert answers(backend, program, np.float32([5e-6]))["w"].item() == pytest.approx(-5e-6 * share, rel=1e-5)


@pytest.mark.parametrize(
    ("options", "expected", "tolerance"),
    [({}, 1, 0), ({"compensation": True}, 0.95, 2**-8), ({"stochastic_rounding": True}, 0.95, 2**-8)],
)
def test_small_steps_are_lost_in_plain_bfloat16_alone(backend, options, expected, tolerance):
    program = linear(np.ones((1, 64), ml_dtypes.bfloat16), sgd(0.001), ["w"], 22, steps=50, **options)
    last = answers(backend, program, np.ones(50, ml_dtypes.bfloat16))["w"][-1]
    assert last.astype(float).mean() == pytest.approx(expected, abs=tolerance)
