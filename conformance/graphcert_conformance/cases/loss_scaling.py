"""Cases for loss scaling."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphcert import BackoffScaling, HistogramScaling, Hyperparameter, Optimizer, Program
from graphcert.generate import optimizers, programs
from graphcert.generate.networks import GAIN, LABEL, Layers, Network, network, shallow_network
from graphcert.interface.cases import Checkpoint, Event, Reload, Run, TrainingCase
from graphcert.tensors.draw import Draw

HALF_PRECISIONS = ("float16", "master")


def _optimizer(draw: Draw, scale: float, algorithm: str | None = None, variable: bool = True) -> Optimizer:
    return replace(optimizers.optimizer(draw, algorithm), loss_scale=Hyperparameter(scale, variable))


def _histogram_policy(draw: Draw, net: Network) -> HistogramScaling:
    tracked = draw.subset(net.activations[:3]) if draw.boolean(0.3) else ()
    edge, threshold = draw.choice((0.125, 2.0**-6, 2.0**-8, 0.5)), draw.choice((1e-7, 0.2, 0.5))
    return HistogramScaling(edge=edge, threshold=threshold, period=draw.choice((1, 1, 2)), tracked=tracked)


def _policy(draw: Draw, kind: str, net: Network) -> HistogramScaling | BackoffScaling:
    return BackoffScaling(interval=draw.integer(1, 3)) if kind == "backoff" else _histogram_policy(draw, net)


def automatic(draw: Draw, kind: str, scale: float, **options: object) -> Program:
    net = network(draw, draw.choice(HALF_PRECISIONS), gain=True)
    chosen = {**programs.step_options(draw), "scaling": _policy(draw, kind, net), **options}
    return programs.watched_program(net, _optimizer(draw, scale), **chosen)


def with_overflows(draw: Draw, history: Sequence[Event], chance: float, first: int | None = None) -> list[Event]:
    """Feed an infinite gain to one micro-batch of some steps; to that of step `first` in any case.

    Half are NaN instead, which stays what it is on hardware that saturates.
    """
    step, events = 0, list(history)
    for index, event in enumerate(history):
        if isinstance(event, Run):
            gain = event.inputs[GAIN].copy()
            for row in gain:
                if step == first or draw.boolean(chance):
                    row[draw.integer(0, len(row) - 1), draw.integer(0, row.shape[1] - 1)] = draw.choice(
                        (np.nan, np.inf, np.nan, -np.inf)
                    )
                step += 1
            events[index] = Run({**event.inputs, GAIN: gain})
    return events


def scaled(draw: Draw, precision: str) -> TrainingCase:
    net = network(draw, precision)
    scale = draw.choice((8.0, 2.5, 100.0, 2.0**-3, 2.0**14 if precision == "float32" else 256.0))
    program = programs.watched_program(
        net, _optimizer(draw, scale, variable=draw.boolean()), **programs.step_options(draw)
    )
    return TrainingCase(program, programs.history(draw, program, 1))


def small_gradients(draw: Draw, precision: str) -> TrainingCase:
    """Draw a case whose gain takes the gradients below float16's range, and whose scale brings them back."""
    layers = Layers(draw, precision)
    x = layers.input((draw.integer(1, 3), draw.integer(2, 8)))
    for _ in range(draw.integer(1, 2)):
        x = layers.gemm(x, draw.integer(2, 8))
    net = layers.with_loss(layers.l1_loss(x, 1.0, mean=False), gain=True)
    # These keep the gradient in float32 state, where it can be seen to have arrived.
    algorithm = draw.choice(("adam", "centered-rmsprop", *(["sgd"] * (precision == "master"))))
    optimizer = _optimizer(draw, 2.0 ** draw.integer(15, 18), algorithm, draw.boolean()).with_values(wd=0)
    program = programs.watched_program(net, optimizer, **programs.step_options(draw))
    return TrainingCase(program, programs.history(draw, program, 1, gain=2.0**-26))


def histogram(draw: Draw) -> TrainingCase:
    """Draw a case whose scale starts near the histogram's edge, so that some gradients reach it and some do not."""
    net = network(draw, draw.choice(HALF_PRECISIONS))
    policy = _histogram_policy(draw, net)
    scale = min(2.0 ** draw.integer(15, 19) * policy.edge, 2.0**14)
    options = {**programs.step_options(draw), "scaling": policy, "steps": draw.integer(2, 3)}
    program = programs.watched_program(net, _optimizer(draw, scale), **options)
    return TrainingCase(program, programs.history(draw, program, 2))


def backoff(draw: Draw) -> TrainingCase:
    program = automatic(draw, "backoff", draw.choice((16.0, 10.0, 256.0)), steps=draw.integer(2, 4))
    return TrainingCase(program, with_overflows(draw, programs.history(draw, program, 2), 0.25, draw.integer(0, 3)))


def period(draw: Draw, steps_between: int | None = None) -> TrainingCase:
    policy = HistogramScaling(period=steps_between or draw.integer(2, 4))
    program = automatic(draw, "histogram", 10.0, scaling=policy, steps=5 if steps_between else draw.integer(1, 3))
    runs = 1 if steps_between else -(-(policy.period + 2) // program.steps)
    return TrainingCase(program, programs.history(draw, program, runs, gain=2.0**-4))


def documented_periods(draw: Draw) -> Iterator[TrainingCase]:
    """Yield cases for period 1, where the scale goes 10, 20, 40, 80, 160, and 2, where it goes 10, 20, 20, 40, 40."""
    return (period(draw, steps_between) for steps_between in (1, 2))


def at_limit(draw: Draw, kind: str, end: str) -> TrainingCase:
    """Draw a case in which the policy pushes the scale against its upper or lower limit."""
    policy = HistogramScaling() if kind == "histogram" else BackoffScaling(interval=1)
    scale = draw.choice((1.0, 0.75, 0.5)) * (2.0**14 if end == "upper" else 2.0**-12)
    program = automatic(draw, kind, scale, scaling=policy, steps=4)
    history = programs.history(draw, program, 1, gain=2.0**-12)
    return TrainingCase(program, history if end == "upper" else with_overflows(draw, history, 1.0))


def overflow(draw: Draw, kind: str) -> TrainingCase:
    program = automatic(draw, kind, draw.choice((16.0, 10.0)), steps=draw.integer(2, 3))
    return TrainingCase(program, with_overflows(draw, programs.history(draw, program, 2), 0.1, draw.integer(1, 2)))


def split(draw: Draw, kind: str) -> TrainingCase:
    program = automatic(draw, kind, draw.choice((10.0, 512.0)))
    history = programs.history(draw, program, draw.integer(3, 4), ("reload", "resize", "reload", "checkpoint"))
    return TrainingCase(program, with_overflows(draw, history, 0.15) if kind == "backoff" else history)


def normalised_convolution(draw: Draw, kind: str) -> Iterator[TrainingCase]:
    """Train a normalised convolution for four runs of one step, each in a new session from the last checkpoint."""
    if kind != "histogram":
        return
    layers = Layers(draw, "float16")
    x = layers.activation(layers.matmul(layers.input((2, 4, 2, 2)), 2).op("Relu"))
    x = layers.activation(layers.conv(layers.batch_norm(x), 2, (2, 2)).reshape((2, 2)))
    net = layers.with_loss(layers.likelihood_loss(layers.activation(x.op("Softmax")), ignored=1))
    halves = {key: Hyperparameter(0.5) for key in ("mm", "vs", "dm", "wd")}
    optimizer = Optimizer("sgd", halves, Hyperparameter(10, variable=True))
    program = programs.watched_program(net, optimizer, scaling=HistogramScaling(edge=0.5, threshold=0.2, period=4))
    history: list[Event] = []
    for labels in ((0, 1), (0, 0), (1, 1), (1, 0)):
        run = programs.batches(layers.rng, program)
        history += [Run({**run.inputs, LABEL: np.array([[[labels]]], np.int32)}), Reload()]
    yield TrainingCase(program, history)


def in_one_run(case: TrainingCase) -> TrainingCase:
    runs = [event.inputs for event in case.history if isinstance(event, Run)]
    inputs = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    steps = max(map(len, inputs.values()), default=case.program.steps)  # a reduced case may have no inputs
    return TrainingCase(replace(case.program, steps=steps), [Run(inputs), Checkpoint()])


def whole_steps(draw: Draw, kind: str) -> TrainingCase:
    net = shallow_network(draw, draw.choice(HALF_PRECISIONS), gain=True)
    policy = None if kind == "fixed" else _policy(draw, kind, net)
    optimizer = _optimizer(draw, draw.choice((16.0, 10.0)), variable=bool(policy) or draw.boolean())
    program = programs.bare_program(net, optimizer, **{**programs.step_options(draw), "steps": 1, "scaling": policy})
    history = programs.history(draw, program, draw.integer(2, 4), ("checkpoint",), exact=True)
    return TrainingCase(program, with_overflows(draw, history, 0.2) if policy else history)
