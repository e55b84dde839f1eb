"""What `docs/training.md` says about a program, stated for the oracle alone.

`Program` and `Optimizer` have methods that answer the same questions, for adapters. An oracle that called those would
agree with every adapter that does, whatever they said.
"""

import numpy as np
from onnx import TensorProto, helper

from graphcert.interface import names
from graphcert.interface.arrays import Array, initializers
from graphcert.interface.optimizer import Hyperparameter, Optimizer
from graphcert.interface.precision import Float8Scaling
from graphcert.interface.program import BackoffScaling, HistogramScaling, Program

MOMENTUM_METHODS = ("sgd", "nesterov")
# For each algorithm: the variables that are float32, and those that have the weight's type.
_STATE_VARIABLES: dict[str, tuple[tuple[str, ...], tuple[str, ...]]] = {
    **dict.fromkeys(MOMENTUM_METHODS, ((), ("v",))),
    **dict.fromkeys(("adagrad", "rmsprop"), (("v1",), ("v3",))),
    **dict.fromkeys(("centered-rmsprop", "adadelta"), (("v1", "v2"), ("v3",))),
    "adam": (("m", "v"), ()),
}


def state_variables(optimizer: Optimizer) -> tuple[str, ...]:
    wide, like_weight = _STATE_VARIABLES[optimizer.algorithm]
    return wide + like_weight


def starting_state(program: Program) -> dict[str, Array]:
    """Return the first value of all that a checkpoint holds. What the model has no initializer for starts afresh."""
    stored = initializers(program.model)
    state = {name: stored[name] for name in (*program.weights, *moving_statistics(program))}
    if optimizer := program.optimizer:
        wide, like_weight = _STATE_VARIABLES[optimizer.algorithm]
        for weight in program.weights:
            state |= {names.slot(weight, each): np.zeros_like(stored[weight], np.float32) for each in wide}
            state |= {names.slot(weight, each): np.zeros_like(stored[weight]) for each in like_weight}
        state |= {names.compensation(weight): np.zeros_like(stored[weight]) for weight in compensated(program)}
        if optimizer.algorithm == "adam":
            state[names.STEP] = np.zeros((), np.int64)
    if program.scaling:
        state[names.FACTOR] = np.ones((), np.float32)
        state[names.COUNTER] = np.array(0 if isinstance(program.scaling, BackoffScaling) else -1, np.int64)
    for result, role in delayed_tensors(program):
        assert isinstance(program.quantization, Float8Scaling)
        state[names.float8(result, role, "scale")] = np.ones((), np.float32)
        state[names.float8(result, role, "history")] = np.zeros(program.quantization.history, np.float32)
    return state | {name: stored[name] for name in state.keys() & stored.keys()}


def moving_statistics(program: Program) -> dict[str, str]:
    """Map each stored running mean and variance to the tensor that replaces it after a micro-batch."""
    stored, moving = {tensor.name for tensor in program.model.graph.initializer}, {}
    for node in program.model.graph.node:
        for position, result in enumerate(node.output) if node.op_type == "BatchNormalization" else ():
            if position in (1, 2) and result and node.input[position + 2] in stored:
                moving[node.input[position + 2]] = result
    return moving


def compensated(program: Program) -> list[str]:
    halves = (
        each.name
        for each in program.model.graph.initializer
        if each.data_type in (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    )
    return [name for name in halves if name in program.weights] if program.compensation else []


def delayed_tensors(program: Program) -> list[tuple[str, str]]:
    """Pair the result of each product under delayed scaling with each role: input, weight and gradient."""
    if not (isinstance(program.quantization, Float8Scaling) and program.quantization.history):
        return []
    graph = program.model.graph
    sources: dict[str, str] = {}
    for node in (node for node in graph.node if node.op_type in ("Cast", "Transpose")):
        sources[node.output[0]] = sources.get(node.input[0], node.input[0])
    ranks = {each.name: len(each.dims) for each in graph.initializer if each.name in program.weights}
    products = (node for node in graph.node if node.op_type == "MatMul")
    chosen = (node for node in products if ranks.get(sources.get(node.input[1], node.input[1])) == 2)
    return [(node.output[0], role) for node in chosen for role in ("input", "weight", "gradient")]


def histogram_tensors(program: Program) -> list[str]:
    """List the tensors whose gradients the histogram policy counts: the named ones, or else each weight in float16."""
    if not isinstance(program.scaling, HistogramScaling):
        return []
    graph = program.model.graph
    types = {tensor.name: tensor.data_type for tensor in graph.initializer if tensor.name in program.weights}
    for node in graph.node:
        if node.op_type == "Cast" and node.input[0] in program.weights:
            types[node.output[0]] = helper.get_node_attr_value(node, "to")
    return list(program.scaling.tracked) or [name for name, code in types.items() if code == TensorProto.FLOAT16]


def in_force(optimizer: Optimizer, weight: str, key: str) -> Hyperparameter:
    overridden = optimizer.overrides.get(weight, {})
    return overridden[key] if key in overridden else optimizer.hyperparameters[key]


def forbidden_change(old: Optimizer, new: Optimizer) -> str | None:
    """Say what makes an update illegal, if anything does. Only the values of variables may change."""
    before, after = _compiled_in(old), _compiled_in(new)
    changed = next((what for what in before if before[what] != after.get(what)), None)
    return changed and f"{changed} changes from {before[changed]} to {after[changed]}"


def _compiled_in(optimizer: Optimizer) -> dict[str, str]:
    """Describe all that a compiler may rely on. An entry comes before those whose presence depends on it."""

    def constancy(h: Hyperparameter) -> str:
        return "variable" if h.variable else f"the constant {h.value + 0.0!r}"

    fixed = {"the algorithm": optimizer.algorithm, "the set of overridden weights": str(sorted(optimizer.overrides))}
    if optimizer.algorithm not in MOMENTUM_METHODS:
        fixed["the weight decay"] = optimizer.decay
    fixed["the loss scale"] = constancy(optimizer.loss_scale)
    for key, own in optimizer.hyperparameters.items():
        fixed[key] = constancy(own)
        fixed |= {f"{key} of {weight}": constancy(in_force(optimizer, weight, key)) for weight in optimizer.overrides}
    return fixed
