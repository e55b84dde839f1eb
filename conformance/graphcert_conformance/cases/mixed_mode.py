"""Cases for optimizers whose hyperparameters are partly constant and partly variable."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product

from graphcert import Hyperparameter, Optimizer
from graphcert.generate import optimizers, programs
from graphcert.generate.networks import Layers, Network, any_precision, network, shallow_network
from graphcert.interface.cases import Event, TrainingCase, Update
from graphcert.interface.optimizer import ALGORITHMS
from graphcert.tensors.draw import Draw

OUTLINED = "outlined"
REFUSALS = ("algorithm", "decay", "constant", "to-variable", "to-constant", "overridden-weights")


def _case(
    draw: Draw, net: Network, optimizer: Optimizer, between: Sequence[str], outlining: bool = False
) -> TrainingCase:
    program = programs.watched_program(net, optimizer, **programs.step_options(draw), outlining=outlining)
    return TrainingCase(program, programs.history(draw, program, 2 if program.steps > 1 else 3, between))


def _with(optimizer: Optimizer, **hyperparameters: Hyperparameter) -> Optimizer:
    return replace(optimizer, hyperparameters={**optimizer.hyperparameters, **hyperparameters})


def _any_network(draw: Draw, outlining: bool = False) -> Network:
    return network(draw, any_precision(draw), depth=2 if outlining else 1)


def _algorithm_of(draw: Draw, kind: str) -> str:
    return draw.choice([name for name, each in ALGORITHMS.items() if each.kind == kind])


def by_algorithm(draw: Draw, algorithm: str, precision: str) -> TrainingCase:
    return _case(draw, network(draw, precision), optimizers.optimizer(draw, algorithm), ("nothing", "checkpoint"))


def by_hyperparameter(draw: Draw, key: str, constancy: str) -> TrainingCase:
    algorithm = draw.choice([name for name in ALGORITHMS if key in optimizers.keys(name)])
    unusual = [value for value in optimizers.VALUES[key] if value != ALGORITHMS[algorithm].defaults[key]]
    chosen = Hyperparameter(draw.choice(unusual), variable=constancy == "variable")
    return _case(draw, _any_network(draw), _with(optimizers.optimizer(draw, algorithm), **{key: chosen}), ("nothing",))


def any_constancy(draw: Draw, precision: str, outlined: str = "") -> TrainingCase:
    net = network(draw, precision, depth=2 if outlined else 1)
    optimizer = optimizers.optimizer(draw, weights=draw.subset(net.weights, 0.2))
    return _case(draw, net, optimizer, ("nothing",), bool(outlined))


def four_layers(draw: Draw, precision: str) -> Network:
    layers = Layers(draw, precision)
    x = layers.input((2, 10))
    for _ in range(4):
        x = layers.gemm(x, 10)
    return layers.with_loss(layers.identity_loss(x))


def _same_data(draw: Draw) -> Draw:
    """Return a fixed source of choices, so that the variants of a scenario differ only in how they are compiled."""
    return Draw.seeded(0, draw.opset)


def each_variable_in_turn(draw: Draw, precision: str, outlined: str = "") -> Iterator[TrainingCase]:
    """Yield cases with each hyperparameter variable in turn.

    The second set of values exposes, in float16 too, a misplaced eps, a dropped decay and a 1% error in lr.
    """
    if precision == "master":
        return
    net = four_layers(_same_data(draw), precision)
    usual = {"lr": 0.005, "alpha": 0.8, "mm": 0.5, "wd": 0.1, "eps": 1e-6, "ls": 10}
    for values in (usual, usual | {"lr": 1 / 16, "wd": 0.5, "eps": 1 / 16}):
        for variable in (None, *values):
            given = {key: Hyperparameter(value, key == variable) for key, value in values.items()}
            scale = given.pop("ls")
            optimizer = Optimizer("centered-rmsprop", given, scale)
            program = programs.watched_program(net, optimizer, steps=10, outlining=bool(outlined))
            yield TrainingCase(program, programs.history(_same_data(draw), program, 1))


def overridden(draw: Draw, precision: str, outlined: str = "") -> TrainingCase:
    net = network(draw, precision, depth=2)
    chosen = draw.shuffled(net.weights)[: draw.integer(1, 2)]
    return _case(draw, net, optimizers.optimizer(draw, weights=chosen), ("nothing", "update"), bool(outlined))


def first_layer_overridden(draw: Draw, precision: str, outlined: str = "") -> Iterator[TrainingCase]:
    """Yield ten-step cases with lr halved before step 5, in three mixes of constancy.

    The first layer's overrides equal the optimizer's own values at first, and then differ.
    """
    if precision == "master":
        return
    net = four_layers(_same_data(draw), precision)
    own = {"lr": 1 / 32, "alpha": 0.7, "mm": 0.8, "wd": 0.25, "eps": 1 / 16}
    mixes = ((["lr"], ["lr"]), (["lr"], list(own)), (list(own), ["lr", "mm"]))
    others = {"lr": 1 / 16, "alpha": 0.9, "mm": 0.5, "wd": 0.5, "eps": 1 / 8}
    for special, (own_variables, special_variables) in product((own, others), mixes):
        before, after = (
            Optimizer(
                "rmsprop",
                _given(own, own_variables, rate),
                overrides=dict.fromkeys(net.weights[:2], _given(special, special_variables, rate)),
            )
            for rate in (1, 0.5)
        )
        program = programs.watched_program(net, before, steps=5, outlining=bool(outlined))
        first, second, checkpoint = programs.history(_same_data(draw), program, 2, ("nothing",))
        yield TrainingCase(program, [first, Update(after), second, checkpoint])


def _given(values: Mapping[str, float], variables: Sequence[str], rate: float) -> dict[str, Hyperparameter]:
    return {
        key: Hyperparameter(value * rate if key == "lr" else value, key in variables) for key, value in values.items()
    }


def updated(draw: Draw, kind: str, outlined: str = "") -> TrainingCase:
    net = _any_network(draw, bool(outlined))
    algorithm = _algorithm_of(draw, kind)
    optimizer = optimizers.optimizer(draw, algorithm, draw.subset(net.weights, 0.2))
    key = draw.choice(optimizers.keys(algorithm))
    optimizer = _with(optimizer, **{key: replace(optimizer.hyperparameters[key], variable=True)})
    return _case(draw, net, optimizer, ("update",), bool(outlined))


def refused(draw: Draw, change: str) -> TrainingCase:
    """Draw a case with an illegal update. It also changes lr, which a backend that applies part of it would use."""
    net = _any_network(draw)
    algorithm = draw.choice([name for name in ALGORITHMS if change != "decay" or ALGORITHMS[name].kind != "sgd"])
    key, weight = draw.choice(optimizers.keys(algorithm)[1:]), draw.choice(net.weights)
    target = Hyperparameter(draw.choice(optimizers.VALUES[key]), variable=change == "to-constant")
    in_override = draw.boolean(0.3)
    old = _with(optimizers.optimizer(draw, algorithm), lr=Hyperparameter(0.0625, variable=True))

    def holding(base: Optimizer, value: Hyperparameter) -> Optimizer:
        return replace(base, overrides={weight: {key: value}}) if in_override else _with(base, **{key: value})

    old = holding(old, target)
    new = old.with_values(lr=0.25)
    if change == "algorithm":
        other = draw.choice([name for name in ALGORITHMS if name != algorithm])
        shared = {name: h for name, h in new.hyperparameters.items() if name in optimizers.keys(other)}
        new = Optimizer(other, shared, new.loss_scale, {name: {} for name in new.overrides}, new.decay)
    elif change == "decay":
        new = replace(new, decay="l2" if new.decay == "decoupled" else "decoupled")
    elif change == "overridden-weights":
        new = replace(new, overrides={} if in_override else {weight: {}})
    elif change == "constant":
        new = holding(new, optimizers.other_value(draw, key, target))
    else:
        new = holding(new, replace(target, variable=not target.variable))
    program = programs.watched_program(net, old, steps=draw.integer(1, 2))
    history: list[Event] = [programs.batches(draw.rng(), program), Update(new), programs.batches(draw.rng(), program)]
    return TrainingCase(program, history)


def whole_steps(draw: Draw, precision: str) -> TrainingCase:
    net = network(draw, precision, per_sample=True) if precision == "float32" else shallow_network(draw, precision)
    optimizer = optimizers.optimizer(draw, weights=draw.subset(net.weights, 0.2))
    program = programs.bare_program(net, optimizer, **{**programs.step_options(draw), "steps": 1})
    return TrainingCase(
        program, programs.history(draw, program, draw.integer(2, 3), ("checkpoint",), exact=net.is_half)
    )


def resumed(draw: Draw, kind: str) -> TrainingCase:
    algorithm = _algorithm_of(draw, kind)
    optimizer = optimizers.optimizer(draw, algorithm)
    optimizer = optimizer if kind == "adam" else optimizer.with_values(mm=0.5)
    return _case(draw, _any_network(draw), optimizer, ("reload",))
