"""Answers that ONNX allows, but that are numerically poor. No claim has these rules."""

from itertools import product

from graphcert.driver.checks import check_stability
from graphcert.driver.target import Target
from graphcert.suite.requirement import requirement
from graphcert.tensors.types import BFLOAT16, FLOAT16, FLOAT32
from graphcert.testing import Evidence, GraphCase
from graphcert_conformance.cases import stability as cases

_NORMS = ("LayerNormalization", "InstanceNormalization", "GroupNormalization", "MeanVarianceNormalization")


@requirement(
    "stability.overflow",
    over=product(("Softplus", "ReduceLogSumExp"), (FLOAT32, FLOAT16)),
    smoke={"Softplus-float32"},
    cases=cases.large_exponents,
    share=0.25,
)
def test_overflow(backend: Target, case: GraphCase) -> Evidence:
    """An exponential on the way to a moderate result does not overflow."""
    return check_stability(backend, case)


@requirement(
    "stability.variance",
    over=product(_NORMS, [FLOAT32]),
    smoke={"LayerNormalization-float32"},
    cases=cases.large_mean,
    unless=lambda numerics: None if numerics.float32_in == "float32" else "it needs all the digits of float32",
    share=0.25,
)
def test_variance(backend: Target, case: GraphCase) -> Evidence:
    """A variance keeps its digits under a large mean."""
    return check_stability(backend, case)


@requirement(
    "stability.long-sum",
    over=product(("ReduceSum", "ReduceMean", "MatMul"), (FLOAT16, BFLOAT16)),
    smoke={"ReduceSum-float16"},
    cases=cases.long_sum,
    share=0.25,
)
def test_long_sum(backend: Target, case: GraphCase) -> Evidence:
    """A long sum does not drift from its exact value."""
    return check_stability(backend, case)


@requirement(
    "stability.fourier", over=product(("DFT", "STFT"), [FLOAT32]), cases=cases.long_transform, smoke=(), share=0.1
)
def test_fourier(backend: Target, case: GraphCase) -> Evidence:
    """A long Fourier transform keeps its digits."""
    return check_stability(backend, case)


@requirement("stability.ties", over=product(["Resize"], [FLOAT32]), cases=cases.exact_ties, smoke=())
def test_ties(backend: Target, case: GraphCase) -> Evidence:
    """A coordinate that lies exactly on a pixel, or halfway between two, is rounded as the node says."""
    return check_stability(backend, case)
