"""Comparing two sessions on one program."""

from collections.abc import Iterator
from dataclasses import replace

from graphcert import Program
from graphcert.driver.play import play
from graphcert.driver.target import Target
from graphcert.interface.arrays import Array
from graphcert.interface.cases import Run
from graphcert.oracle.judge import require_identical
from graphcert.oracle.semantics import moving_statistics
from graphcert.oracle.transcript import Transcript
from graphcert.testing import Evidence, Reload, Reseed, TrainingCase

# A program made only of these has no sum whose order could change.
_ORDERLESS = {"Add", "Cast", "Identity", "Mul", "Sub"}


def without(case: TrainingCase, *kinds: type) -> TrainingCase:
    return replace(case, history=[event for event in case.history if not isinstance(event, kinds)])


def is_seeded(case: TrainingCase) -> bool:
    """Tell whether the history starts by setting a seed. A reduced case may have lost that event."""
    return isinstance(case.history[0], Reseed)


def _masks_of(program: Program) -> list[str]:
    """Return the observed masks of the program's Dropout nodes."""
    nodes = (node for node in program.model.graph.node if node.op_type == "Dropout")
    return [mask for node in nodes for mask in node.output[1:] if mask in program.observe]


def reproducible_tensors(backend: Target, program: Program) -> list[str]:
    """Return the observed tensors that must be the same when the program runs again from the same state and seed."""
    # Only the first replica's running statistics survive a checkpoint.
    lost = moving_statistics(program) if program.replicas > 1 else {}
    if backend.numerics.repeatable or {node.op_type for node in program.model.graph.node} <= _ORDERLESS:
        return [name for name in program.observe if name not in lost]
    return _masks_of(program)


def require_same_runs(backend: Target, actual: Transcript, expected: Transcript, rule: str) -> Evidence:
    """Check that the runs of two sessions agree bit for bit, as far as this backend can be held to that."""
    evidence, program = Evidence(), expected.case.program
    for index, (ours, theirs) in enumerate(zip(_runs(actual), _runs(expected), strict=True)):
        for name in reproducible_tensors(backend, program):
            evidence += require_identical(name, ours[name], theirs[name], step=index * program.steps, rule=rule)
    return evidence


def require_as_uninterrupted(backend: Target, transcript: Transcript, rule: str) -> Evidence:
    """Check that the runs agree with those of one session that is never reloaded."""
    return require_same_runs(backend, transcript, play(backend, without(transcript.case, Reload)), rule)


def _runs(transcript: Transcript) -> Iterator[dict[str, Array]]:
    pairs = zip(transcript.case.history, transcript.answers, strict=True)
    return (dict(answer.tensors) for event, answer in pairs if isinstance(event, Run))
