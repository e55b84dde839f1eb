"""Optimizers with any mix of constant and variable hyperparameters."""

from dataclasses import replace
from itertools import product

from graphcert import Feature, Optimizer
from graphcert.driver.checks import check_training, judge_session, would_notice
from graphcert.driver.play import Player, play
from graphcert.driver.target import Target
from graphcert.generate import optimizers
from graphcert.generate.networks import PRECISIONS
from graphcert.generate.programs import training_case
from graphcert.interface.optimizer import ALGORITHMS
from graphcert.suite.requirement import requirement
from graphcert.testing import Checkpoint, Evidence, Reload, TrainingCase, Update
from graphcert_conformance.cases import mixed_mode as cases
from graphcert_conformance.comparing import require_as_uninterrupted

KINDS = ("sgd", "adaptive", "adam")
SESSIONS = {Feature.TRAINING, Feature.SESSIONS}


def also_outlined(*parameters: str) -> list[tuple[str, ...]]:
    return [(each,) for each in parameters] + [(each, cases.OUTLINED) for each in parameters]


def training(*parameters: str) -> set[Feature]:
    return {Feature.TRAINING} | ({Feature.OUTLINING} if cases.OUTLINED in parameters else set())


def _optimizer(case: TrainingCase) -> Optimizer:
    assert case.program.optimizer is not None
    return case.program.optimizer


@requirement(
    "mixed-mode.optimizer",
    over=product(ALGORITHMS, PRECISIONS),
    smoke={f"{algorithm}-{PRECISIONS[index % 3]}" for index, algorithm in enumerate(ALGORITHMS)},
    needs=training,
    cases=cases.by_algorithm,
    share=0.5,
)
def test_optimizer(backend: Target, case: TrainingCase) -> Evidence:
    """Each step moves the weights and the optimizer's state as its equations say, with either kind of weight decay."""
    return check_training(backend, case)


@requirement(
    "mixed-mode.hyperparameter",
    over=product(optimizers.VALUES, ("constant", "variable")),
    smoke={"wd-constant", "eps-variable", "vs-constant"},
    needs=training,
    cases=cases.by_hyperparameter,
    share=0.25,
)
def test_hyperparameter(backend: Target, case: TrainingCase, key: str, constancy: str) -> Evidence:
    """Each hyperparameter takes effect, as a constant and as a variable."""
    transcript, optimizer = play(backend, case), _optimizer(case)
    evidence = judge_session(backend, transcript).evidence
    ignored = optimizer.with_values(**{key: ALGORITHMS[optimizer.algorithm].defaults[key]})
    return evidence.non_vacuous_if(
        would_notice(backend, transcript, replace(case, program=replace(case.program, optimizer=ignored)))
    )


@requirement(
    "mixed-mode.constancy",
    over=also_outlined(*PRECISIONS),
    smoke={"float32", "float16", "float32-outlined", "float16-outlined"},
    needs=training,
    cases=cases.any_constancy,
    pinned=cases.each_variable_in_turn,
)
def test_constancy(backend: Target, case: TrainingCase) -> Evidence:
    """Whether a hyperparameter is constant or variable never changes the mathematics, and nor does outlining."""
    return check_training(backend, case)


@requirement(
    "mixed-mode.overrides",
    over=also_outlined(*PRECISIONS),
    smoke={"float32", "float16", "float32-outlined", "float16-outlined"},
    needs=training,
    cases=cases.overridden,
    pinned=cases.first_layer_overridden,
)
def test_overrides(backend: Target, case: TrainingCase) -> Evidence:
    """An override applies to its weight alone, and takes what it leaves out from the optimizer."""

    def plain(optimizer: Optimizer) -> Optimizer:
        return replace(optimizer, overrides={})

    transcript = play(backend, case)
    evidence = judge_session(backend, transcript).evidence
    history = [Update(plain(event.optimizer)) if isinstance(event, Update) else event for event in case.history]
    ignoring = TrainingCase(replace(case.program, optimizer=plain(_optimizer(case))), history)
    return evidence.non_vacuous_if(would_notice(backend, transcript, ignoring))


@requirement(
    "mixed-mode.update",
    over=also_outlined(*KINDS),
    smoke={*KINDS, "adaptive-outlined"},
    needs=training,
    cases=cases.updated,
)
def test_update(backend: Target, case: TrainingCase) -> Evidence:
    """An update changes the variable hyperparameters from the next step on, and touches no state."""
    transcript = play(backend, case)
    evidence = judge_session(backend, transcript).evidence
    unchanged = [Update(_optimizer(case)) if isinstance(event, Update) else event for event in case.history]
    return evidence.non_vacuous_if(would_notice(backend, transcript, replace(case, history=unchanged)))


@requirement("mixed-mode.refused-update", over=cases.REFUSALS, needs=SESSIONS, cases=cases.refused, share=0.5)
def test_refused_update(backend: Target, case: TrainingCase) -> Evidence:
    """An update that changes anything but the value of a variable is refused, and the old optimizer stays in force."""
    transcript = play(backend, case)
    refused = any(answer.refusal is not None for answer in transcript.answers)
    return judge_session(backend, transcript).evidence.non_vacuous_if(refused)


@requirement("mixed-mode.whole-step", over=PRECISIONS, needs=training, cases=cases.whole_steps)
def test_whole_step(backend: Target, case: TrainingCase) -> Evidence:
    """Steps are right with nothing but the loss observed, when the compiler is free to fuse all of them."""
    return check_training(backend, case)


@requirement("mixed-mode.resume", over=KINDS, needs=SESSIONS, cases=cases.resumed, share=0.5)
def test_resume(backend: Target, case: TrainingCase) -> Evidence:
    """A checkpoint holds all of the optimizer's state, and a session opened on it goes on where the old one stopped."""
    transcript = play(backend, case)
    evidence = judge_session(backend, transcript).evidence
    evidence += require_as_uninterrupted(backend, transcript, "a checkpoint goes on where the session stopped")
    return evidence.non_vacuous_if(any(isinstance(event, Reload) for event in case.history))


@requirement("mixed-mode.prepare-again", needs=SESSIONS, cases=training_case, share=0.5)
def test_prepare_again(backend: Target, case: TrainingCase) -> Evidence:
    """Preparing a session again changes nothing, at any point of its history."""
    with Player(backend, case.program) as player:
        for event in case.history:
            player.session.prepare()
            player.play(event)
        transcript = player.play(Checkpoint())
    return judge_session(backend, transcript).evidence
