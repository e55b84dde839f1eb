"""Sessions that live long, and in which every event meets every feature.

The events are a run, a run that overflows, an update of the optimizer, a new seed, a checkpoint, and a reload from one.
`history.transitions` has one requirement for each of the 97 pairs of features that a program can have. In each of its
cases every event follows every other, itself included. The family walks that circuit and does not run `HistoryMachine`,
since a random walk would not cover every transition.
"""

from functools import partial
from itertools import product

from graphcert import Feature
from graphcert.driver.checks import check_training, judge_session
from graphcert.driver.play import play
from graphcert.driver.target import Target
from graphcert.generate.histories import PAIRS
from graphcert.interface.errors import CannotJudge
from graphcert.suite import requirement as requirements
from graphcert.testing import Evidence, Reseed, TrainingCase
from graphcert_conformance import chance
from graphcert_conformance.cases import history as cases
from graphcert_conformance.cases import practice

requirement = partial(requirements.requirement, share=1 / 16, starts_simplest=False)  # one case at `ci`


@requirement("history.transitions", over=PAIRS, smoke={"backoff-accumulation"}, cases=cases.with_every_transition)
def test_transitions(backend: Target, case: TrainingCase) -> Evidence:
    """With both features on, each of run, overflow, update, reseed, checkpoint and reload can follow each other."""
    return check_training(backend, case)


@requirement("history.long", over=("backoff", "histogram", "float8"), smoke=(), cases=cases.long_session)
def test_long(backend: Target, case: TrainingCase) -> Evidence:
    """Each of over 500 steps is right, and so are the events that come late."""
    return check_training(backend, case)


@requirement(
    "history.large-counters",
    over=product(("backoff", "histogram"), cases.LARGE_COUNTS),
    smoke={f"backoff-{cases.LARGE_COUNTS[2]}"},
    cases=cases.from_large_counters,
)
def test_large_counters(backend: Target, case: TrainingCase) -> Evidence:
    """A session goes on from a checkpoint whose counters are about to outgrow a narrow type."""
    return check_training(backend, case)


@requirement("history.accumulation", over=("float32", "master"), smoke=(), cases=cases.accumulating)
def test_accumulation(backend: Target, case: TrainingCase) -> Evidence:
    """All of 64 micro-batches count, and an overflow in any one of them skips the step."""
    return check_training(backend, case)


@requirement("history.wide", over=("float32", "master", "clipping"), smoke=(), cases=cases.wide)
def test_wide(backend: Target, case: TrainingCase) -> Evidence:
    """Every element of a weight of 100,000 is updated, skipped and restored."""
    return check_training(backend, case)


@requirement(
    "history.fresh",
    over=product(
        ("dropout", "float16", "bfloat16"), ("alone", "accumulation", "replicas", "pipelining", "recomputation", "long")
    ),
    smoke={"dropout-alone"},
    needs={Feature.SESSIONS},
    cases=cases.with_many_draws,
)
def test_fresh(backend: Target, case: TrainingCase) -> Evidence:
    """Masks and rounding bits never come back, whatever events lie between, unless a seed is set again."""
    seeds = [event.seed for event in case.history if isinstance(event, Reseed)]
    if len(set(seeds)) < len(seeds):
        raise CannotJudge("the same seed is set twice")
    if case.program.stochastic_rounding:
        backend.require(frozenset({Feature.GENERATOR_STATE}))
    transcript = play(backend, case)
    judge_session(backend, transcript)
    streams = [*chance.mask_events(transcript), *chance.rounding_events(transcript)]
    return chance.require_fresh(streams) + chance.require_rates(streams, "draws keep their rate")


@requirement(
    "history.together",
    over=practice.QUADRUPLES,
    smoke=(),
    cases=practice.with_features,
    options=practice.in_each_precision,
)
def test_together(backend: Target, case: TrainingCase) -> Evidence:
    """Any three features work together, and any two of them in each precision, through each kind of event."""
    return check_training(backend, case)


@requirement("history.replicas", over=range(4, 9), smoke=(), cases=practice.many_replicas)
def test_replicas(backend: Target, case: TrainingCase) -> Evidence:
    """Each of up to 8 replicas counts, also of an odd number, and an overflow on any one skips the step."""
    return check_training(backend, case)


@requirement("history.amax", over=(16, 100, 1024), smoke=(), cases=practice.long_amax_history)
def test_amax(backend: Target, case: TrainingCase) -> Evidence:
    """A delayed scale follows the peak of the whole of a long history, until that drops out."""
    return check_training(backend, case)


@requirement("history.many-weights", over=("plain", "overrides", "clipping"), smoke=(), cases=practice.many_weights)
def test_many_weights(backend: Target, case: TrainingCase) -> Evidence:
    """Each of dozens of weights gets its own update and overrides, and counts towards the norm of its group."""
    return check_training(backend, case)


@requirement(
    "history.tied",
    over=("float32", "master", "bfloat16", "float8", "microscaling"),
    smoke=(),
    cases=practice.tied_and_batched,
    share=1 / 8,
)
def test_tied(backend: Target, case: TrainingCase) -> Evidence:
    """A weight that embeds tokens and also scores them gets both gradients, through batched products."""
    return check_training(backend, case)
