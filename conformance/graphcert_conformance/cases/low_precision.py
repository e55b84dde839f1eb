"""Cases for bfloat16, FP8, microscaling and clipping."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from graphcert import ClipNorm, Float8Scaling, Hyperparameter, Microscaling, Optimizer, Unsupported
from graphcert.generate import optimizers
from graphcert.generate.graphs import graph_case
from graphcert.generate.histories import history_of, program_with
from graphcert.generate.networks import GAIN, Layers, network, regression
from graphcert.generate.programs import batches, history, step_options, watched_program
from graphcert.interface.precision import FORMATS
from graphcert.ops.builder import Builder
from graphcert.ops.quantized_products import microscaled
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT4, FLOAT8_E4M3
from graphcert.testing import Checkpoint, GraphCase, Reload, Reseed, Run, TrainingCase

SCHEMES = {"master": "bfloat16-master", "plain": "bfloat16", "stochastic": "bfloat16", "kahan": "bfloat16"}
RECIPES = {
    "mxfp8-floor": Microscaling("mxfp8"),
    "mxfp8-round-up": Microscaling("mxfp8", round_up=True),
    "mxfp4-floor": Microscaling("mxfp4"),
    "mxfp4-round-up": Microscaling("mxfp4", round_up=True),
    "nvfp4": Microscaling("nvfp4"),
}
_BETWEEN = ("nothing", "checkpoint", "reload", "update")


def _scheme_options(scheme: str) -> dict[str, Any]:
    return {"stochastic_rounding": scheme == "stochastic", "compensation": scheme == "kahan"}


def in_bfloat16(draw: Draw, scheme: str, algorithm: str) -> TrainingCase:
    net = network(draw, SCHEMES[scheme])
    program = watched_program(
        net, optimizers.optimizer(draw, algorithm), **step_options(draw), **_scheme_options(scheme)
    )
    return TrainingCase(program, history(draw, program, 2, _BETWEEN))


def small_steps(draw: Draw, scheme: str) -> TrainingCase:
    """Draw steps that each move a weight by a fraction of its last bit, which only a plain update may lose."""
    layers, count = Layers(draw, SCHEMES[scheme]), 1024 if scheme == "stochastic" else draw.choice((17, 64))
    weight = layers.weight(layers.rng.uniform(1, 2, count) * layers.rng.choice([-1, 1], count))
    net = layers.with_loss(layers.identity_loss(layers.activation(layers.input([count]) * weight), mean=False))
    optimizer = Optimizer("sgd", {"lr": Hyperparameter(2.0 ** -draw.integer(8, 10))})
    program = watched_program(net, optimizer, steps=3, **_scheme_options(scheme))
    seeding = [Reseed(draw.integer(0, 2**64 - 1))] if scheme == "stochastic" else []
    return TrainingCase(program, [*seeding, *history(draw, program, 3, ("reload", "nothing"))])


def _require_opset(draw: Draw, needed: int) -> None:
    if draw.opset < needed:
        raise Unsupported(f"these types need opset {needed}, and the backend ends at {draw.opset}")


def _varied(draw: Draw, case: TrainingCase, extremes: bool = False) -> TrainingCase:
    """Vary the magnitude of inputs and gradients from one micro-batch and replica to the next."""
    rng, events = draw.rng(), []
    for event in case.history:
        if isinstance(event, Run):
            x, gain = event.inputs["x"], event.inputs[GAIN]
            sizes = rng.choice([1 / 7, 1, 1, 3, *[0] * 2 * extremes], (2, *gain.shape)).astype(np.float32)
            gain = np.where(np.isfinite(gain), sizes[1], gain)
            event = Run({**event.inputs, "x": x * sizes[0][..., None, None], GAIN: gain})
        events.append(event)
    return replace(case, history=events)


def current_scaling(draw: Draw, scales: str) -> TrainingCase:
    _require_opset(draw, 19)
    how = Float8Scaling(power_of_two=scales == "power-of-two", margin=draw.choice((0, 0, 2)))
    program = program_with(draw, ["float32"], (5, 4, 2), quantization=how, scaling=None, **step_options(draw))
    return _varied(draw, TrainingCase(program, history_of(draw, program, ["run"])), extremes=draw.boolean())


def delayed_scaling(draw: Draw, aspect: str) -> TrainingCase:
    _require_opset(draw, 19)
    how = Float8Scaling(
        history=draw.choice((3, 1, 2, 4)),
        margin=draw.integer(0, 2),
        power_of_two=draw.boolean(0.3),
        most_recent=draw.boolean(0.3),
        rotates_on_zero=draw.boolean() == (aspect == "extremes"),  # its simplest case has zeros, and must not rotate
    )
    features = [aspect] if aspect in ("accumulation", "replicas", "recomputation") else []
    program = program_with(draw, ["float32", *features], (5, 4, 2), quantization=how, steps=2)
    between = {"extremes": "overflow", "resume": "reload"}.get(aspect, "checkpoint")
    case = TrainingCase(program, history_of(draw, program, ["run", between, "run"]))
    return _varied(draw, case, extremes=aspect == "extremes")


def microscaled_training(draw: Draw, recipe: str) -> TrainingCase:
    """Draw a microscaled training case. In some, each of the three summed axes has several blocks, the last partial."""
    _require_opset(draw, FORMATS[RECIPES[recipe].format])
    net = regression(draw, "float32", [draw.choice((40, 64, 5)), draw.choice((33, 4)), 2], draw.choice((3, 35)))
    program = watched_program(net, optimizers.optimizer(draw, "sgd"), quantization=RECIPES[recipe])
    return _varied(draw, TrainingCase(program, history(draw, program, 2, _BETWEEN)))


def microscaled_pair(draw: Draw, recipe: str) -> GraphCase:
    """Quantise and dequantise in blocks.

    The scales are computed in the graph or, for an MX format, may be given to ONNX's own blocked operators.
    """
    how, builder, rng = RECIPES[recipe], Builder(draw.opset), draw.rng()
    _require_opset(draw, max(FORMATS[how.format], 21))
    type_, blocks = FLOAT8_E4M3 if how.format == "mxfp8" else FLOAT4, (draw.integer(2, 5), draw.integer(1, 3), 32)
    values = rng.standard_normal(blocks) * np.exp2(
        rng.integers(-6, 3, (*blocks[:2], 1)) * (1 if how.format == "nvfp4" else 5)
    )
    values[0, 0] = 0
    if how.format != "nvfp4":  # a peak at a power of two, at the type's greatest value, or just beyond that
        top = type_.highest / 2 ** math.frexp(type_.highest)[1]
        values[1, 0] = rng.uniform(-0.4, 0.4, 32)
        values[1, 0, 31] = draw.choice((top * 1.0625, 0.5, top))
    x = builder.input("x", values.reshape(blocks[0], -1).astype(np.float32))
    if how.format == "nvfp4" or not draw.boolean():
        return graph_case(microscaled(x, how).named("y"))
    peaks = np.maximum(np.abs(values).max(2), 2.0**-100)
    exponents = (
        np.ceil(np.log2(peaks / type_.highest))
        if how.round_up
        else np.floor(np.log2(peaks)) - np.floor(np.log2(type_.highest))
    )
    operands = builder.input("scale", np.exp2(exponents).astype(np.float32)), np.zeros(blocks[:2], type_.dtype)
    quantized = x.op("QuantizeLinear", *operands, axis=1, block_size=32)
    return graph_case(quantized.op("DequantizeLinear", *operands, axis=1, block_size=32).named("y"))


def clipping(draw: Draw, aspect: str) -> TrainingCase:
    features = [aspect] if aspect in ("accumulation", "replicas") else []
    precision = aspect if aspect in ("master", "bfloat16") else "float32"
    scaling: dict[str, Any] = {} if aspect == "skipped-steps" else {"scaling": None}
    program = program_with(draw, [precision, *features], (5, 4, 2), **scaling)
    first, *others = draw.shuffled(program.weights)
    groups = {
        "groups": [ClipNorm(0.125, weights=[first]), ClipNorm(0.25, weights=others[: draw.integer(2, 3)])],
        "eps": [ClipNorm(2e-6, eps=draw.choice((1e-6, 4e-6)))],
    }.get(aspect, [ClipNorm(draw.choice((0.5, 1.0)), eps=draw.choice((0, 1e-6)))])
    program, rng = replace(program, clipping=groups), draw.rng()
    # One step is far over the limit, and one far under it.
    gains = [4.0, 2.0**-6, *([np.inf, 4.0] if aspect == "skipped-steps" else [])]
    runs = [batches(rng, program, gain * (2e-6 if aspect == "eps" else 1)) for gain in gains]
    return TrainingCase(program, [runs[0], Reload() if draw.boolean() else Checkpoint(), *runs[1:], Checkpoint()])
