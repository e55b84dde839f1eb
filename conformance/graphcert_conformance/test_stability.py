"""Answers that ONNX allows, but that are numerically poor. No claim has these rules.

`check` and `hunt` report them under the same ids, without parameters. Each rule rejects one kind of answer:

- `stability.overflow`: Softplus and ReduceLogSumExp by a plain exponential, which overflows.
- `stability.variance`: A norm that takes its variance as E[x^2] - E[x]^2, which loses every digit under a large mean;
  InstanceNormalization with statistics in 16 bits.
- `stability.rounded-operand`: A MatMulNBits that may round its operand, and is off by more than that noise: by 2.5
  standard deviations on average, by 7 at one element, or in its scale by over 1/64. Only `check` and `hunt` have this
  id.
- `stability.long-sum`: A node whose worst-case bounds are wide, and whose result is off by 1/8 of its root mean square,
  or by half at one element. For ReduceSum, ReduceMean and GlobalAveragePool in 32 bits or more, by 1/1024.
- `stability.fourier`: A DFT or STFT that works out its angles in the tensor's type, so that its error grows with the
  length.
- `stability.ties`: A Resize to the nearest pixel whose float coordinates miss a tie that the given sizes make exact.

`stability.long-sum` is an estimate. It first excuses 8 times what moving the operands by one ULP does to the float64
result.
"""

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
