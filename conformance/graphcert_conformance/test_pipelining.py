"""Pipelining and recomputation, neither of which may change a result."""

from graphcert import Feature
from graphcert.driver.checks import check_training
from graphcert.driver.target import Target
from graphcert.generate.networks import PRECISIONS
from graphcert.suite.requirement import requirement
from graphcert.tensors.types import INT8, UINT8
from graphcert.testing import Evidence, TrainingCase
from graphcert_conformance.cases import pipelining as cases

WAYS = (cases.ALONE, cases.PIPELINED)
STAGES = {Feature.SESSIONS, Feature.PIPELINING, Feature.ACCUMULATION}
TRAINED = {*STAGES, Feature.TRAINING}


def recomputing(how: str) -> set[Feature]:
    return {Feature.SESSIONS, Feature.TRAINING, Feature.RECOMPUTATION, *(STAGES if how == cases.PIPELINED else ())}


@requirement(
    "pipelining.stages", over=PRECISIONS, smoke={"float32", "float16"}, needs=TRAINED, cases=cases.staged, share=0.5
)
def test_stages(backend: Target, case: TrainingCase) -> Evidence:
    """Under any split into stages, each micro-batch meets its own activations again, and the weights of the step."""
    return check_training(backend, case)


@requirement("pipelining.whole-step", needs=TRAINED, cases=cases.unobserved, share=0.5)
def test_whole_step(backend: Target, case: TrainingCase) -> Evidence:
    """A pipelined step is right with nothing but the loss observed, and the pipeline drains before the update."""
    return check_training(backend, case)


@requirement("pipelining.inference", needs=STAGES, cases=cases.inference, share=0.5)
def test_inference(backend: Target, case: TrainingCase) -> Evidence:
    """A pipelined program without an optimizer returns each micro-batch's results in its place."""
    return check_training(backend, case)


@requirement("pipelining.recomputation", over=WAYS, needs=recomputing, cases=cases.recomputed, share=0.5)
def test_recomputation(backend: Target, case: TrainingCase) -> Evidence:
    """Recomputed activations give the gradients that kept ones would."""
    return check_training(backend, case)


@requirement(
    "pipelining.recomputed-masks",
    over=WAYS,
    smoke={cases.PIPELINED},
    needs=lambda how: {*recomputing(how), Feature.SEED},
    cases=cases.recomputed_dropout,
    share=0.5,
)
def test_recomputed_masks(backend: Target, case: TrainingCase) -> Evidence:
    """Recomputation uses the dropout mask of the forward pass."""
    return check_training(backend, case)


@requirement(
    "pipelining.recomputed-statistics",
    over=WAYS,
    smoke={cases.ALONE},
    needs=recomputing,
    cases=cases.recomputed_normalisation,
    share=0.5,
)
def test_recomputed_statistics(backend: Target, case: TrainingCase) -> Evidence:
    """Recomputation does not move running statistics a second time."""
    return check_training(backend, case)


@requirement(
    "pipelining.bytes",
    over=(INT8, UINT8),
    needs=recomputing(cases.PIPELINED),
    cases=cases.bytes_in_stages,
    pinned=cases.three_stages_on_two_devices,
    share=0.25,
)
def test_bytes(backend: Target, case: TrainingCase) -> Evidence:
    """8-bit integers are stashed and copied between stages unchanged, so the results are those without a pipeline."""
    return check_training(backend, case) + check_training(backend, cases.unpipelined(case))


@requirement("pipelining.combined", needs={*TRAINED, Feature.REPLICATION}, cases=cases.everything_at_once, share=0.5)
def test_combined(backend: Target, case: TrainingCase) -> Evidence:
    """Pipelining goes together with replicas, loss scaling, outlining, recomputation and stochastic rounding."""
    return check_training(backend, case)
