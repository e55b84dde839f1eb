"""Fixed and automatic loss scaling."""

from dataclasses import replace
from itertools import pairwise, product

import numpy as np

from graphcert import Feature
from graphcert.driver.checks import check_training, judge_session
from graphcert.driver.play import play
from graphcert.driver.target import Target
from graphcert.generate.networks import PRECISIONS
from graphcert.interface import names
from graphcert.oracle.scaling import GREATEST_SCALE, LEAST_SCALE
from graphcert.suite.requirement import requirement
from graphcert.tensors.types import FLOAT16
from graphcert.testing import Evidence, Reload, TrainingCase, Update
from graphcert_conformance.cases import loss_scaling as cases
from graphcert_conformance.comparing import require_as_uninterrupted, without

POLICIES = ("histogram", "backoff")


def policy(kind: str, *others: str) -> set[Feature]:
    return {Feature.TRAINING} | ({Feature(f"{kind}-scaling")} if kind in POLICIES else set())


@requirement("loss-scaling.invariance", over=PRECISIONS, needs={Feature.TRAINING}, cases=cases.scaled)
def test_invariance(backend: Target, case: TrainingCase) -> Evidence:
    """Gradients carry the loss scale and the optimizer divides it out, so the update does not depend on it."""
    optimizer = case.program.optimizer
    assert optimizer is not None
    unscaled = replace(case.program, optimizer=replace(optimizer, loss_scale=replace(optimizer.loss_scale, value=1)))
    return check_training(backend, case) + check_training(
        backend, TrainingCase(unscaled, without(case, Update).history)
    )


@requirement(
    "loss-scaling.small-gradients", over=cases.HALF_PRECISIONS, needs={Feature.TRAINING}, cases=cases.small_gradients
)
def test_small_gradients(backend: Target, case: TrainingCase) -> Evidence:
    """A gradient that would underflow in float16 without the scale reaches the optimizer."""
    transcript = play(backend, case)
    session = judge_session(backend, transcript)
    gradients = (run for weight in case.program.weights for run in transcript.series(names.gradient(weight)))
    sizes = np.abs(np.concatenate([run.ravel() for run in gradients]).astype(np.float64))
    rescued = (sizes >= FLOAT16.smallest_normal) & (sizes / session.scales[0] < FLOAT16.tiny / 2)
    return session.evidence.non_vacuous_if(rescued.any())


@requirement("loss-scaling.histogram", needs=policy("histogram"), cases=cases.histogram)
def test_histogram(backend: Target, case: TrainingCase) -> Evidence:
    """The histogram policy halves the scale if too many tracked gradients reach the edge, or else doubles it."""
    session = judge_session(backend, play(backend, case))
    return session.evidence.non_vacuous_if(any(after < before for before, after in pairwise(session.scales)))


@requirement("loss-scaling.backoff", needs=policy("backoff"), cases=cases.backoff)
def test_backoff(backend: Target, case: TrainingCase) -> Evidence:
    """The backoff policy halves the scale after a non-finite step, and doubles it after enough clean steps in a row."""
    session = judge_session(backend, play(backend, case))
    changes = {after / before for before, after in pairwise(session.scales)}
    return session.evidence.non_vacuous_if({0.5, 2.0} <= changes)


@requirement("loss-scaling.period", needs=policy("histogram"), cases=cases.period, pinned=cases.documented_periods)
def test_period(backend: Target, case: TrainingCase) -> Evidence:
    """The histogram policy acts on the first step and once a period from then on, and its counter says where it is."""
    session = judge_session(backend, play(backend, case))
    return session.evidence.non_vacuous_if(len(set(session.scales)) > 2)


@requirement(
    "loss-scaling.limits",
    over=product(POLICIES, ("upper", "lower")),
    smoke={"histogram-upper", "backoff-lower"},
    needs=policy,
    cases=cases.at_limit,
    share=0.25,
)
def test_limits(backend: Target, case: TrainingCase) -> Evidence:
    """The factor stays as it is when a change would take the scale outside [2^-14, 2^15]."""
    session = judge_session(backend, play(backend, case))
    held = (after for before, after in pairwise(session.scales) if after == before)
    return session.evidence.non_vacuous_if(any(2 * scale > GREATEST_SCALE or scale / 2 < LEAST_SCALE for scale in held))


@requirement("loss-scaling.overflow", over=POLICIES, needs=policy, cases=cases.overflow)
def test_overflow(backend: Target, case: TrainingCase) -> Evidence:
    """A step with a non-finite gradient changes no weight and no optimizer state, and training goes on after it."""
    session = judge_session(backend, play(backend, case))
    return session.evidence.non_vacuous_if((True, False) in pairwise(session.skipped))


@requirement("loss-scaling.split", over=POLICIES, needs=policy, cases=cases.split, pinned=cases.normalised_convolution)
def test_split(backend: Target, case: TrainingCase) -> Evidence:
    """The factor and the counter carry on however the steps are split into runs, checkpoints and sessions."""
    transcript = play(backend, case)
    session = judge_session(backend, transcript)
    evidence = session.evidence + check_training(backend, cases.in_one_run(case))
    if not any(isinstance(event, Reload) and event.steps for event in case.history):
        evidence += require_as_uninterrupted(backend, transcript, "a checkpoint goes on where the session stopped")
    return evidence.non_vacuous_if(len(set(session.scales)) > 1)


@requirement("loss-scaling.whole-step", over=("fixed", *POLICIES), needs=policy, cases=cases.whole_steps)
def test_whole_step(backend: Target, case: TrainingCase) -> Evidence:
    """Scaled steps are right with no gradient observed, when the compiler is free to fuse all of them."""
    return check_training(backend, case)
