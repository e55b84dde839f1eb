"""The training oracle, against numbers worked out from the documented equations."""

from dataclasses import replace

import numpy as np
import pytest

from graphcert import BackoffScaling, HistogramScaling, Hyperparameter, Numerics, Observe, Optimizer, Program
from graphcert.driver.play import play
from graphcert.oracle.lockstep import judge_transcript
from graphcert.oracle.transcript import Answer, Transcript
from graphcert.testing import Failure, Run, TrainingCase
from harnessing import model, started

# The loss is w * x, so the gradient is x.
LINEAR = model("(float x) => (float loss) <float w = {2}> { loss = Mul(w, x) }")
HALF = model("(float16 x) => (float loss) <float w = {2}> { h = Cast<to=10>(w)  y = Mul(h, x)  loss = Cast<to=1>(y) }")


def transcript(program, xs, **observed):
    def column(values, dtype=np.float32):
        return np.array(values, dtype).reshape(-1, 1, 1)

    names = {name: {"scale": "loss_scale/in_use"}.get(name, name) for name in observed}
    program = replace(program, steps=len(xs), observe=dict.fromkeys(names.values(), Observe()))
    run = Run({"x": column(xs, np.float16 if program.model is HALF else np.float32)})
    answer = Answer({names[name]: column(values) for name, values in observed.items()})
    return Transcript(TrainingCase(program, [run]), [answer])


def trained(graph, algorithm, decay="decoupled", scale=4, scaling=None, **values):
    given = {key: Hyperparameter(value) for key, value in values.items()}
    optimizer = Optimizer(algorithm, given, Hyperparameter(scale, variable=True), decay=decay)
    return Program(graph, loss="loss", weights=["w"], optimizer=optimizer, scaling=scaling)


@pytest.mark.parametrize(
    ("program", "weights"),
    [
        # d = 3 + 1, v = 4, w = 2 - 4/8; d = 1 + 0.75, v = 2 + 1.75, w = 1.5 - 3.75/8
        (trained(LINEAR, "sgd", lr=0.25, wd=0.5, mm=0.5, dm=0.5, vs=2), [1.5, 1.03125]),
        (trained(LINEAR, "nesterov", lr=0.25, mm=0.5), [2 - 4.5 / 4, 0.875 - 2.25 / 4]),
        (trained(LINEAR, "adagrad", lr=0.5, eps=1), [1.625, 1.625 - 0.5 / (10**0.5 + 1)]),
        (trained(LINEAR, "rmsprop", "l2", lr=0.5, wd=0.5, alpha=0.75, eps=2), [1.5, 1.5 - 0.875 / (3.765625**0.5 + 2)]),
        (
            trained(LINEAR, "centered-rmsprop", lr=0.5, wd=1, alpha=0.5, eps=0.5),
            [0.25, 0.125 - 0.5 / (1.1875**0.5 + 0.5)],
        ),
        (trained(LINEAR, "adadelta", lr=1, alpha=0, eps=16), [-0.4, -0.4 - (21.76 / 17) ** 0.5]),
        (trained(LINEAR, "adam", lr=0.5, b1=0.5, b2=0.5, eps=1), [1.625, 1.625 - (5 / 6) / ((11 / 3) ** 0.5 + 1)]),
    ],
    ids=lambda value: value.optimizer.algorithm if isinstance(value, Program) else "",
)
def test_optimizers(program, weights):
    assert judge_transcript(transcript(program, [3, 1], w=weights), Numerics()).evidence.decided == 2
    with pytest.raises(Failure, match="w is") as caught:
        judge_transcript(transcript(program, [3, 1], w=[weights[0], weights[1] + 1e-4]), Numerics())
    assert caught.value.details["step"] == 1
    assert caught.value.details["rule"] == f"the {program.optimizer.algorithm} update"


@pytest.mark.parametrize(
    ("policy", "xs", "scales"),
    [
        (HistogramScaling(), [1] * 5, [10, 20, 40, 80, 160]),
        (HistogramScaling(period=2), [1] * 5, [10, 20, 20, 40, 40]),
        (HistogramScaling(edge=0.125), [1, 500, 500, 1], [10, 20, 10, 20]),
        (BackoffScaling(interval=2), [1, np.inf, 1, 1, 1], [10, 10, 5, 5, 10]),
    ],
)
def test_scaling_policies(policy, xs, scales):
    program = trained(HALF, "sgd", scale=10, scaling=policy, lr=2.0**-12)
    assert list(judge_transcript(transcript(program, xs, scale=scales), Numerics()).scales) == scales
    with pytest.raises(Failure, match="loss_scale/in_use"):
        judge_transcript(transcript(program, xs, scale=[*scales[:-1], scales[-1] * 2]), Numerics())


def test_an_overflow_that_extra_precision_would_hide_may_skip_the_whole_step_or_none_of_it():
    program = trained(HALF, "sgd", scale=1024, scaling=BackoffScaling(), lr=2.0**-7)
    for weights, scales in (([2, 2], [1024, 512]), ([1, 1], [1024, 1024])):
        judge_transcript(transcript(program, [128, 0], w=weights, scale=scales), Numerics())
    with pytest.raises(Failure):
        judge_transcript(transcript(program, [128, 0], w=[1, 1], scale=[1024, 512]), Numerics())


@pytest.mark.parametrize("spec", ["reference:isolate=false", "onnx-reference:isolate=false"])
def test_each_way_to_observe_on_both_routes(spec):
    ways = {"loss": Observe("sum"), "w": Observe("every", 2), "gradient/w": Observe("final"), "gradient/x": Observe()}
    program = replace(
        trained(LINEAR, "sgd", lr=0.25), steps=2, accumulation=2, replicas=2, reduction="mean", observe=ways
    )
    with started(spec) as backend:
        played = play(backend, TrainingCase(program, [Run({"x": np.arange(8, dtype=np.float32).reshape(2, 2, 2)})]))
    outputs = played.answers[0].tensors
    assert outputs["loss"].tolist() == [2 * 2 + 1.625 * 10, 2 * 4 + 1.625 * 12]
    assert outputs["w"].tolist() == [[[0.25, 0.25], [0.25, 0.25]]]
    assert outputs["gradient/w"].tolist() == [24, 28]
    judge_transcript(played, Numerics())
    for name in ways:
        with pytest.raises(Failure, match=name):
            judge_transcript(replace(played, answers=[Answer(outputs | {name: outputs[name] * 1.001})]), Numerics())
