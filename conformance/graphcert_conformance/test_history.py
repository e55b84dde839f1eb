"""Sessions that live long, and in which every event meets every feature."""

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
