"""Replicas and gradient accumulation."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

from graphcert import Feature
from graphcert.driver.checks import check_training, judge_session, would_notice
from graphcert.driver.play import play
from graphcert.driver.target import Target
from graphcert.suite.requirement import requirement
from graphcert.testing import Evidence, TrainingCase
from graphcert_conformance import chance
from graphcert_conformance.cases import replication as cases
from graphcert_conformance.cases.rng import DROPOUT, ROUNDING
from graphcert_conformance.comparing import is_seeded, reproducible_tensors, require_as_uninterrupted

REDUCTIONS = ("sum", "mean")
REPLICAS = {Feature.TRAINING, Feature.REPLICATION}
RANDOM = {Feature.SESSIONS, Feature.REPLICATION, Feature.SEED}


def _check_reduction(backend: Target, case: TrainingCase) -> Evidence:
    transcript = play(backend, case)
    evidence = judge_session(backend, transcript).evidence
    other = replace(case.program, reduction="sum" if case.program.reduction == "mean" else "mean")
    return evidence.non_vacuous_if(would_notice(backend, transcript, replace(case, program=other)))


@requirement("replication.reduction", over=REDUCTIONS, needs=REPLICAS, cases=cases.replicated, share=0.5)
def test_reduction(backend: Target, case: TrainingCase) -> Evidence:
    """The optimizer takes the sum, or the mean, of the gradients of all micro-batches on all replicas."""
    return _check_reduction(backend, case)


@requirement(
    "replication.accumulation",
    over=REDUCTIONS,
    needs={Feature.TRAINING, Feature.ACCUMULATION},
    cases=cases.accumulated,
    share=0.5,
)
def test_accumulation(backend: Target, case: TrainingCase) -> Evidence:
    """However many micro-batches a step has, it is one update, and the next step starts its sums from zero."""
    return _check_reduction(backend, case)


@requirement(
    "replication.large-batch", over=REDUCTIONS, smoke={"mean"}, needs=REPLICAS, cases=cases.per_sample, share=0.5
)
def test_large_batch(backend: Target, case: TrainingCase) -> Evidence:
    """Where samples do not mix, micro-batches on replicas train as one large batch does."""
    return check_training(backend, case) + check_training(backend, cases.as_one_batch(case))


@requirement(
    "replication.input-gradient", needs=REPLICAS, cases=cases.input_gradient, pinned=cases.l1_of_the_input, share=0.5
)
def test_input_gradient(backend: Target, case: TrainingCase) -> Evidence:
    """An observed gradient includes the loss scale, and no share for the number of replicas or micro-batches."""
    return check_training(backend, case)


@requirement(
    "replication.loss-scale",
    over=("histogram", "backoff"),
    smoke={"histogram"},
    needs=lambda kind: {*REPLICAS, Feature(f"{kind}-scaling")},
    cases=cases.automatic_scaling,
)
def test_loss_scale(backend: Target, case: TrainingCase) -> Evidence:
    """Replicas share one loss scale: what overflows on one of them counts, and is skipped, on all."""
    session = judge_session(backend, play(backend, case))
    return session.evidence.non_vacuous_if(any(session.skipped) and any(a != b for a, b in pairwise(session.scales)))


@requirement(
    "replication.independence",
    over=(DROPOUT, ROUNDING),
    needs=lambda source: RANDOM | ({Feature.STOCHASTIC_ROUNDING} if source == ROUNDING else set()),
    cases=cases.random_replicas,
    share=0.5,
)
def test_independence(backend: Target, case: TrainingCase) -> Evidence:
    """Each replica draws masks and roundings of its own."""
    transcript = play(backend, case)
    evidence = judge_session(backend, transcript).evidence
    draws = chance.rounding_events(transcript) if case.program.stochastic_rounding else chance.mask_events(transcript)
    return evidence + chance.require_unrelated(draws, "replicas draw independently")


@requirement(
    "replication.identical-weights",
    needs={*RANDOM, *REPLICAS, Feature.STOCHASTIC_ROUNDING},
    cases=cases.rounded_weights,
    share=0.5,
)
def test_identical_weights(backend: Target, case: TrainingCase) -> Evidence:
    """All replicas hold the same weights and optimizer state after each step, under stochastic rounding too."""
    return check_training(backend, case)


@requirement(
    "replication.resume",
    needs={*RANDOM, *REPLICAS, Feature.STOCHASTIC_ROUNDING, Feature.GENERATOR_STATE},
    cases=partial(cases.rounded_weights, between="reload"),
    share=0.5,
)
def test_resume(backend: Target, case: TrainingCase) -> Evidence:
    """Each replica of a restored session goes on with its own random stream."""
    transcript = play(backend, case)
    evidence = judge_session(backend, transcript).evidence
    if not is_seeded(case) or not reproducible_tensors(backend, case.program):
        return evidence.non_vacuous_if(False)
    return evidence + require_as_uninterrupted(backend, transcript, "each replica resumes its stream")


@requirement(
    "replication.observation",
    over=("all", "final", "sum", "every"),
    smoke={"final", "sum", "every"},
    needs={*REPLICAS, Feature.ACCUMULATION},
    cases=cases.observed,
    share=0.25,
)
def test_observation(backend: Target, case: TrainingCase) -> Evidence:
    """Inputs, activations, gradients, the loss scale and state come back for each replica, in the way asked."""
    return check_training(backend, case)


@requirement("replication.running-statistics", needs=REPLICAS, cases=cases.normalised, share=0.5)
def test_running_statistics(backend: Target, case: TrainingCase) -> Evidence:
    """Each replica moves its own running statistics on every micro-batch, and a checkpoint holds replica 0's."""
    return check_training(backend, case)
