"""Training in bfloat16, in FP8 and in microscaled blocks, and clipping.

The `jax` and `torch` backends pass these rules through code that is not ours: optax, Flax's `fp8_ops`, gfloat (MX under
the floor rule), `torch.optim`, optimi (Kahan's sum), torchao (current FP8, MX and NVFP4) and `clip_grad_norm_`.

torchao raises an FP8 amax to 1e-12, and an NVFP4 block's scale to 2^-6. The semantics follow Transformer Engine, so a
backend that copies torchao fails on such small values. The `torch` adapter corrects both.

These have no such witness, and rest on the agreement of our own four implementations:

- Stochastic rounding in bfloat16, which is held to its law by statistics instead.
- `most_recent`, `rotates_on_zero=False` and the reduction of amax over replicas. Transformer Engine has them, but needs
  a GPU.
- `power_of_two` under delayed scaling, and the scale of a tensor that is not finite under current scaling, where
  torchao gives 0.
- NVFP4 of a tensor of zeros, where torchao gives NaN, and weight decay under compensation, which optimi leaves out of
  the sum.
"""

from dataclasses import replace
from itertools import product

from graphcert import Feature
from graphcert.driver.checks import check_graph, check_training, judge_session, would_notice
from graphcert.driver.play import play
from graphcert.driver.target import Target
from graphcert.suite.requirement import requirement
from graphcert.testing import Evidence, GraphCase, TrainingCase
from graphcert_conformance import chance
from graphcert_conformance.cases import low_precision as cases


@requirement(
    "bfloat16.optimizer",
    over=product(cases.SCHEMES, ("sgd", "rmsprop", "adam")),
    smoke={"master-adam"},
    needs={Feature.TRAINING},
    cases=cases.in_bfloat16,
    share=0.25,
)
def test_bfloat16(backend: Target, case: TrainingCase) -> Evidence:
    """A network trains in bfloat16: with float32 masters, plainly, with stochastic rounding, or with Kahan's sum."""
    return check_training(backend, case)


@requirement(
    "bfloat16.small-steps",
    over=("master", "stochastic", "kahan"),
    smoke={"kahan"},
    needs={Feature.TRAINING},
    cases=cases.small_steps,
    share=0.125,
)
def test_small_steps(backend: Target, case: TrainingCase) -> Evidence:
    """Steps below a weight's last bit are kept in its master or its compensation, or taken at their rate."""
    transcript = play(backend, case)
    evidence = judge_session(backend, transcript).evidence
    if case.program.stochastic_rounding:
        evidence += chance.require_rates(list(chance.update_events(transcript)), "updates are rounded stochastically")
    return evidence


@requirement(
    "float8.current",
    over=("any-scale", "power-of-two"),
    smoke={"any-scale"},
    needs={Feature.FLOAT8},
    cases=cases.current_scaling,
    share=0.25,
)
def test_current(backend: Target, case: TrainingCase) -> Evidence:
    """Inputs and weights are rounded to E4M3, and gradients to E5M2, each under the scale that its own amax gives."""
    return check_training(backend, case)


@requirement(
    "float8.delayed",
    over=("steps", "accumulation", "replicas", "recomputation", "extremes", "resume"),
    smoke={"accumulation"},
    needs={Feature.FLOAT8},
    cases=cases.delayed_scaling,
    share=0.375,
)
def test_delayed(backend: Target, case: TrainingCase) -> Evidence:
    """Scales come from a history that moves with each micro-batch, over all replicas, and through a checkpoint."""
    return check_training(backend, case)


@requirement(
    "microscaling.training",
    over=cases.RECIPES,
    smoke=(),
    needs={Feature.MICROSCALING},
    cases=cases.microscaled_training,
    share=0.125,
    newest_opset=23,
)
def test_microscaled_training(backend: Target, case: TrainingCase) -> Evidence:
    """Each of a product's three multiplications quantises its operands in blocks along the axis that it sums."""
    return check_training(backend, case)


@requirement(
    "microscaling.pair",
    over=cases.RECIPES,
    smoke={"mxfp8-round-up"},
    cases=cases.microscaled_pair,
    share=0.5,
    newest_opset=23,
)
def test_microscaled_pair(backend: Target, case: GraphCase) -> Evidence:
    """A plain graph that quantises and dequantises blocks gives each element its one right value."""
    return check_graph(backend, case)


@requirement(
    "clipping.norm",
    over=("global", "groups", "eps", "accumulation", "replicas", "skipped-steps", "master", "bfloat16"),
    smoke={"groups"},
    needs={Feature.CLIPPING},
    cases=cases.clipping,
    share=0.25,
)
def test_clipping(backend: Target, case: TrainingCase) -> Evidence:
    """Gradients are accumulated, reduced over replicas, unscaled, and only then clipped by their group's norm."""
    transcript = play(backend, case)
    unclipped = replace(case, program=replace(case.program, clipping=()))
    return judge_session(backend, transcript).evidence.non_vacuous_if(would_notice(backend, transcript, unclipped))
