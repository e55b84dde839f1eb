"""One whole step as a graph whose state goes in and out as tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

import numpy as np

from graphcert.interface import names
from graphcert.interface.arrays import Array
from graphcert.interface.errors import Unsupported
from graphcert.interface.memo import remembering
from graphcert.interface.optimizer import Hyperparameter, Optimizer
from graphcert.interface.precision import ROLES, Float8Scaling
from graphcert.interface.program import Program
from graphcert.lowering.float8 import lower_delayed
from graphcert.lowering.optimizers import lower_clipping, lower_update
from graphcert.lowering.rounding import on_grid
from graphcert.lowering.scaling import all_finite, lower_scaling
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.graph import Graph, Node
from graphcert.ops.microbatch import micro_batch
from graphcert.ops.registry import operator_named
from graphcert.tensors.types import BFLOAT16, FLOAT16, FLOAT32, ElementType

LOSS_SCALE = "loss_scale"
_HALVES = (FLOAT16, BFLOAT16)


def in_batch(name: str, micro: int, replica: int) -> str:
    """Return the step's name for a tensor of one micro-batch."""
    return f"a{micro}r{replica}/{name}"


def on_replica(name: str, replica: int) -> str:
    return f"r{replica}/{name}"


def after_step(name: str) -> str:
    return f"next/{name}"


def returned(name: str) -> str:
    return f"out/{name}"


def variable_inputs(optimizer: Optimizer) -> dict[str, Array]:
    """Return the variable hyperparameters, under their names as inputs of the step."""
    named = {LOSS_SCALE: optimizer.loss_scale} | {f"hyper/{key}": h for key, h in optimizer.hyperparameters.items()}
    for weight in optimizer.overrides:
        named |= {f"hyper/{weight}/{key}": h for key, h in optimizer.for_weight(weight).items()}
    return {name: np.array(h.value, np.float32) for name, h in named.items() if h.variable}


@dataclass(frozen=True)
class Step:
    """One training step as a plain graph.

    `uniforms` has the shape of each input that takes random numbers from [0, 1).

    `decided` lists the tensors that have such an input in each micro-batch, as `uniform/<tensor>`.
    """

    graph: Graph
    uniforms: Mapping[str, tuple[int, ...]]
    decided: tuple[str, ...]


@remembering(64, lambda program: program)  # for the next backend of the run
def lower_step(program: Program) -> Step:
    return _Lowering(program).lower()


class _Lowering:
    """A step's graph under construction."""

    def __init__(self, program: Program) -> None:
        self.program, self.batch = program, micro_batch(program)
        self.builder = Builder(self.batch.opset, self.batch.constants, prefix="step/")
        self.builder.keeps_values = False
        self.uniforms: dict[str, tuple[int, ...]] = {}
        self.decided: dict[str, None] = {}

    def lower(self) -> Step:
        program, builder, moved = self.program, self.builder, self.program.running_statistics()
        for name, array in self.batch.constants.items():
            builder.constant(array, name)
        start = program.state()
        state = {name: builder.input(name, array) for name, array in start.items() if name not in moved}
        running = [
            {name: builder.input(on_replica(name, r), start[name]) for name in moved} for r in range(program.replicas)
        ]
        given = dict(state)
        if program.optimizer:
            scale = self._hyperparameter(LOSS_SCALE, program.optimizer.loss_scale)
            given[names.SCALE_IN_USE] = scale * state[names.FACTOR] if program.scaling else scale

        outputs, batches = [], []
        for micro, replica in product(range(program.accumulation), range(program.replicas)):
            tensors = self._micro_batch(given | running[replica], micro, replica)
            running[replica] = {old: tensors[new] for old, new in moved.items()}
            observed = (name for name in program.observe if name not in start)
            outputs += [builder.alias(tensors[name], returned(in_batch(name, micro, replica))) for name in observed]
            batches.append(tensors)
            if replica == program.replicas - 1:
                state |= self._delayed(state, batches[-program.replicas :])
                given |= state

        if program.optimizer:
            state = self._updated(program.optimizer, state, given[names.SCALE_IN_USE], batches)
        state |= {on_replica(name, r): tensor for r, each in enumerate(running) for name, tensor in each.items()}
        outputs += [builder.alias(tensor, after_step(name)) for name, tensor in state.items()]
        return Step(builder.graph(outputs), self.uniforms, tuple(self.decided))

    def _delayed(self, state: Mapping[str, Tensor], replicas: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        """Return the scales and histories after one micro-batch."""
        how, new = self.program.quantization, dict[str, Tensor]()
        for result, role in product(self.program.quantized_products(), ROLES):
            scale, history, peak = (names.float8(result, role, each) for each in ("scale", "history", "amax"))
            if isinstance(how, Float8Scaling) and peak in self.batch.outputs:
                greatest = reduce(lambda a, b: a.op("Max", b), (tensors[peak] for tensors in replicas))
                new[scale], new[history] = lower_delayed(how, role, state[scale], state[history], greatest)
        return new

    def _hyperparameter(self, name: str, hyperparameter: Hyperparameter) -> Tensor:
        if name in self.builder.tensors:
            return self.builder[name]
        value = np.array(hyperparameter.value, np.float32)
        return self.builder.input(name, value) if hyperparameter.variable else self.builder.constant(value, name)

    def _uniform(self, name: str, shape: tuple[int, ...]) -> Tensor:
        self.uniforms[name] = shape
        return self.builder.input(name, np.zeros(shape, np.float32))

    def _micro_batch(self, given: Mapping[str, Tensor], micro: int, replica: int) -> dict[str, Tensor]:
        tensors = {name: self.builder[name] for name in self.batch.constants}
        for name, tensor_type in self.batch.inputs.items():
            tensors[name] = given.get(name) or self.builder.input(in_batch(name, micro, replica), tensor_type.zeros())
        for node in self.batch.nodes:
            inputs = [tensors[name] if name else None for name in node.inputs]
            results = self._node(node, inputs, in_batch(names.UNIFORM + node.outputs[0], micro, replica))
            tensors.update(zip(node.outputs, results, strict=True))
        return tensors

    def _node(self, node: Node, inputs: list[Tensor | None], uniform: str) -> list[Tensor]:
        operator = operator_named(node.op)
        if operator.random:
            if node.op != "RandomUniform" or set(node.attributes) - {"shape", "seed"}:
                raise Unsupported(f"a lowered program takes no {node.op} node")
            self.decided[node.outputs[0]] = None
            return [self._uniform(uniform, tuple(node.get("shape")))]
        results = self.builder.op_with_outputs(len(node.outputs), node.op, *inputs, **node.attributes)
        if not (self.program.stochastic_rounding and operator.rounds and results[0].type in _HALVES):
            return results
        wide = [x.cast(FLOAT32) if x and x.type in _HALVES else x for x in inputs]
        if node.op == "Cast":
            node = replace(node, attributes={"to": FLOAT32.code})
        self.decided[node.outputs[0]] = None
        exact = self.builder.op(node.op, *wide, **node.attributes)
        return [
            on_grid(exact, results[0].type, self._uniform(uniform, exact.shape)).cast(results[0].type),
            *results[1:],
        ]

    def _stored(self, value: Tensor, type_: ElementType, name: str) -> Tensor:
        if self.program.stochastic_rounding and type_ in _HALVES:
            value = on_grid(value, type_, self._uniform(names.UNIFORM + after_step(name), value.shape))
        return value.cast(type_)

    def _updated(
        self, optimizer: Optimizer, state: dict[str, Tensor], scale: Tensor, batches: list[dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        program, new = self.program, dict(state)
        divisor = scale * len(batches) if program.reduction == "mean" else scale
        step = None
        if names.STEP in state:
            new[names.STEP] = state[names.STEP] + 1
            step = new[names.STEP].cast(FLOAT32)
        gradients = {
            weight: reduce(Tensor.__add__, (batch[names.gradient(weight)].cast(FLOAT32) for batch in batches)) / divisor
            for weight in program.weights
        }
        clipped = {weight: g for group in program.clipping for weight, g in lower_clipping(group, gradients).items()}
        for weight, g in (gradients | clipped).items():
            scope = f"hyper/{weight}" if weight in optimizer.overrides else "hyper"
            h = {
                key: self._hyperparameter(f"{scope}/{key}", value)
                for key, value in optimizer.for_weight(weight).items()
            }
            slots = {slot: state[names.slot(weight, slot)].cast(FLOAT32) for slot in optimizer.slots}
            updated, slots = lower_update(optimizer, h, state[weight].cast(FLOAT32), g, slots, step)
            values = {weight: updated} | {names.slot(weight, slot): value for slot, value in slots.items()}
            if program.compensation and (rest := names.compensation(weight)) in state:
                target = updated + state[rest].cast(FLOAT32)
                values[weight] = on_grid(target, state[weight].type)
                values[rest] = target - values[weight]
            new |= {name: self._stored(value, state[name].type, name) for name, value in values.items()}
        if program.scaling:
            finite = all_finite(gradients.values())
            new = {name: tensor.where(finite, state[name]) for name, tensor in new.items()}
            tracked = [batch[names.gradient(name)] for batch in batches for name in program.tracked()]
            new[names.FACTOR], new[names.COUNTER] = lower_scaling(
                program.scaling, self.builder[LOSS_SCALE], state[names.FACTOR], state[names.COUNTER], finite, tracked
            )
        return new
