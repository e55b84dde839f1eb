"""Cases for seeds, dropout, stochastic rounding and random nodes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphcert import Hyperparameter, Optimizer, Program
from graphcert.generate import optimizers, programs
from graphcert.generate.graphs import graph_case
from graphcert.generate.networks import PRECISIONS, Layers, any_precision, network
from graphcert.interface.arrays import Array
from graphcert.interface.cases import GraphCase, Reload, Reseed, Run, TrainingCase
from graphcert.ops.builder import Builder, Tensor
from graphcert.tensors.draw import Draw
from graphcert.tensors.rounding import spacing, store
from graphcert.tensors.types import FLOAT16, FLOAT32, FLOAT64, INT64
from graphcert.tensors.values import magnitudes

DROPOUT, ROUNDING, BOTH = "dropout", "rounding", "both"
RANDOM_NODES = (
    "RandomUniform",
    "RandomUniformLike",
    "RandomNormal",
    "RandomNormalLike",
    "Bernoulli",
    "Dropout",
    "Multinomial",
)
_PROBE_SIZE = 8192


def _reseed(draw: Draw) -> Reseed:
    return Reseed(draw.choice((1, 0, 2**64 - 1, 2**63, 2**32)) if draw.boolean(0.3) else draw.integer(0, 2**64 - 1))


def _seeded(draw: Draw, program: Program, runs: int, between: str = "nothing") -> TrainingCase:
    return TrainingCase(program, [_reseed(draw), *programs.history(draw, program, runs, (between,))])


def random_training(draw: Draw, source: str, between: str = "nothing") -> TrainingCase:
    """Train a network whose randomness comes from dropout, from stochastic rounding, or from both."""
    net = network(
        draw, any_precision(draw, PRECISIONS if source == DROPOUT else PRECISIONS[1:]), dropout=source != ROUNDING
    )
    options = {**programs.step_options(draw), "stochastic_rounding": source != DROPOUT}
    return _seeded(
        draw, programs.watched_program(net, optimizers.optimizer(draw), **options), draw.integer(2, 3), between
    )


def resumed(draw: Draw, source: str) -> TrainingCase:
    if source == ROUNDING and draw.boolean(0.3):
        # Its results repeat even on a backend that does not in general.
        reseed, first, *others = (case := roundings(draw, size=257)).history
        return replace(case, history=[reseed, first, Reload(), *others])
    return random_training(draw, source, "reload")


def dropout_then_product(draw: Draw, source: str) -> Iterator[TrainingCase]:
    if source == DROPOUT:
        layers = Layers(draw, "float32")
        net = layers.with_loss(layers.l1_loss(layers.matmul(layers.dropout(layers.input((10, 10)), 0.4), 10), 0.1))
        yield _seeded(draw, programs.watched_program(net, Optimizer("sgd")), 2, "reload")


def rounded_normalisation(draw: Draw, source: str) -> Iterator[TrainingCase]:
    """Yield a batch norm case in which stochastic rounding is the only use of the seed."""
    if source == ROUNDING:
        layers = Layers(draw, "float16")
        net = layers.with_loss(layers.l1_loss(layers.batch_norm(layers.input((4, 3, 2, 2))), 0.5))
        yield _seeded(draw, programs.watched_program(net, Optimizer("sgd"), stochastic_rounding=True), 1)


def dropout_training(draw: Draw, precision: str) -> TrainingCase:
    net = network(draw, precision, dropout=True)
    return _seeded(draw, programs.watched_program(net, optimizers.optimizer(draw), **programs.step_options(draw)), 2)


def masks(draw: Draw, size: int = 2048, replicas: int = 1) -> TrainingCase:
    """Draw two or three Dropout nodes, side by side on one input or one after another."""
    layers = Layers(draw, any_precision(draw, PRECISIONS[:2]))
    x = layers.input((draw.integer(1, 2), size + draw.integer(0, 7)))
    ratio = draw.choice((0.5, 0.25, 0.4, 0.75))
    results = [layers.dropout(x, ratio)]
    for _ in range(draw.integer(1, 2)):
        results.append(layers.dropout(draw.choice((x, results[-1])), draw.choice((ratio, ratio, 0.1))))
    options = {"steps": draw.integer(1, 2), "accumulation": draw.integer(1, 2), "replicas": replicas}
    return _seeded(draw, programs.inference_program(layers.finish(*results), **options), 2)


def _rounding_program(layers: Layers, *results: Tensor, **options: int) -> Program:
    return programs.inference_program(layers.finish(*results), stochastic_rounding=True, **options)


def roundings(draw: Draw, size: int = _PROBE_SIZE, exact: bool = False, replicas: int = 1) -> TrainingCase:
    """Draw two nodes that round their results to float16, each fed with the same values in every step."""
    layers, kind = Layers(draw, "float16"), draw.choice(("Add", "Cast", "Mul"))
    rng = layers.rng
    base = store(rng.choice([-1, 1], size) * magnitudes(rng, 1 / 16, 256, [size]), FLOAT16).astype(np.float64)
    if kind == "Mul":
        other = np.exp2(rng.integers(-2, 3, size)) if exact else rng.uniform(0.5, 2, size)
    else:
        other = spacing(base, FLOAT16) * (
            np.sign(base) * -rng.integers(0, 4, size) if exact else rng.uniform(-1, 1, size)
        )
    if kind == "Cast":
        subnormal = rng.integers(-512, 512, size) + (0 if exact else rng.random(size))
        fed = {"x": store(np.where(rng.random(size) < 0.1, subnormal * FLOAT16.tiny, base + other), FLOAT32)}
    else:
        fed = {"x": store(base, FLOAT16), "e": store(other, FLOAT16)}
    results = []
    for index in range(2):
        # Inputs of its own for each node: a compiler may rightly merge two nodes that are the same.
        x, *others = (layers.builder.input(f"{name}{index}", array) for name, array in fed.items())
        results.append((x.op(kind, *others) if others else x.cast(FLOAT16)).named(f"y{index}"))
    program = _rounding_program(layers, *results, steps=draw.integer(1, 2), replicas=replicas)
    return _repeated(draw, program, layers.builder.inputs)


def _repeated(draw: Draw, program: Program, fed: dict[str, Array]) -> TrainingCase:
    run = Run({name: np.tile(array, (program.steps, 1, program.replicas, 1)) for name, array in fed.items()})
    return TrainingCase(program, [_reseed(draw), run, run])


def one_plus_a_little(draw: Draw) -> Iterator[TrainingCase]:
    layers = Layers(draw, "float16")
    small = store(layers.rng.uniform(-1e-3, 1e-3, _PROBE_SIZE) * 0.999, FLOAT16)
    yield _repeated(draw, _rounding_program(layers, (layers.builder.input("e", small) + 1).named("y")), {"e": small})


def small_updates(draw: Draw) -> TrainingCase:
    """Train by plain SGD with updates of under one float16 step, which rounding to nearest would mostly lose."""
    layers = Layers(draw, "float16")
    start = layers.rng.choice([-1, 1], _PROBE_SIZE // 2) * layers.rng.uniform(1, 2, _PROBE_SIZE // 2)
    x = layers.input(start.shape)
    losses = [layers.identity_loss(x * layers.weight(start), mean=False) for _ in range(2)]
    net = layers.with_loss(losses[0] + losses[1])
    optimizer = Optimizer("sgd", {"lr": Hyperparameter(2.0 ** -draw.integer(11, 12), draw.boolean())})
    return _seeded(
        draw, programs.watched_program(net, optimizer, steps=draw.integer(1, 2), stochastic_rounding=True), 2
    )


def _random_nodes(draw: Draw, op: str, seeds: list[int | None], size: int, even_chances: bool = False) -> GraphCase:
    """Build one node for each seed, alike in all else. Each result is also used by another node."""
    builder, type_ = Builder(draw.opset), draw.type((FLOAT32, FLOAT32, FLOAT16, FLOAT64))
    shape = [draw.integer(1, 2), size + draw.integer(0, 7)]
    centre, width = draw.choice((0.0, -3.0, 10.0)), draw.choice((1.0, 0.5, 4.0))
    attributes: dict[str, object] = {}
    operands: list[Tensor | Array] = []
    if op == "Dropout":
        x = builder.input("x", store(draw.rng().uniform(1, 2, shape), type_))
        operands = [x, np.array(draw.choice((0.5, 0.25, 0.9)), np.float32), np.array(True)]
    elif op == "Multinomial":
        scores = draw.rng().uniform(-1, 1, (shape[0], draw.integer(2, 4))) * (not even_chances) + centre
        operands, attributes = [builder.input("x", store(scores, type_))], {"sample_size": shape[1]}
    elif op == "Bernoulli":
        # With even chances only dependence between nodes can show, and not a wrong rate.
        chances = np.full(shape, 0.5) if even_chances else draw.rng().uniform(0, draw.choice((0.5, 0.8)), shape)
        operands = [builder.input("x", store(chances, type_))]
    else:
        attributes = {"low": centre, "high": centre + width} if "Uniform" in op else {"mean": centre, "scale": width}
        if op.endswith("Like"):
            like = np.zeros(shape, type_.dtype)
            operands = [builder.constant(like, "x") if draw.boolean(0.3) else builder.input("x", like)]
        else:
            attributes |= {"shape": shape, "dtype": type_.code}
    outputs = []
    for index, seed in enumerate(seeds):
        seeding = {} if seed is None else {"seed": seed if op == "Dropout" else float(seed)}
        drawn = builder.op_with_outputs(2 if op == "Dropout" else 1, op, *operands, **attributes, **seeding)
        outputs += [tensor.named(f"{kind}{index}") for kind, tensor in zip(("y", "mask"), drawn, strict=False)]
        outputs.append((-builder[f"y{index}"]).named(f"negated{index}"))
    return graph_case(*outputs)


def random_node(draw: Draw, op: str) -> GraphCase:
    return _random_nodes(draw, op, [draw.integer(0, 1000) if draw.boolean() else None], 4 * _PROBE_SIZE)


def every_option(draw: Draw, op: str) -> Iterator[GraphCase]:
    """Yield one node in which no attribute or optional input has its default."""
    builder, shape = Builder(draw.opset), [4 * _PROBE_SIZE]
    x = builder.input("x", np.full(shape, 0.25, np.float32))
    if op == "Dropout":
        yield graph_case(*builder.op_with_outputs(2, op, x, np.array(0.25, np.float32), np.array(True)))
    elif op == "Bernoulli":
        yield graph_case(x.op(op, dtype=FLOAT64.code))
    elif op == "Multinomial":
        scores = builder.input("scores", np.array([[0, -np.inf, 1, -0.5]], np.float32))
        yield graph_case(scores.op(op, dtype=INT64.code, sample_size=shape[0]))
    else:
        attributes: dict[str, object] = {"low": -3.0, "high": 5.0} if "Uniform" in op else {"mean": -3.0, "scale": 4.0}
        attributes["dtype"] = FLOAT64.code
        yield graph_case(x.op(op, **attributes) if op.endswith("Like") else builder.op(op, shape=shape, **attributes))


def seeded_node(draw: Draw, op: str) -> GraphCase:
    return _random_nodes(draw, op, [draw.integer(1, 1000)], _PROBE_SIZE, even_chances=True)


def twin_nodes(draw: Draw, op: str) -> GraphCase:
    first = draw.integer(2, 1000)
    seeds: list[int | None] = [first, first + draw.choice((1, 1000))] if draw.boolean(0.3) else [None, None]
    return _random_nodes(draw, op, seeds, _PROBE_SIZE, even_chances=True)
