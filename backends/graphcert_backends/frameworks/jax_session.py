"""A session on JAX: one XLA program for a whole step, with a replica on each device."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from graphcert import BackoffScaling, Feature, Optimizer, Program, Unsupported
from graphcert_backends.frameworks import scaling
from graphcert_backends.frameworks.batch import GRADIENT, MicroBatch
from graphcert_backends.frameworks.jax_kernels import JaxKernels
from graphcert_backends.frameworks.jax_optimizers import update
from graphcert_backends.frameworks.kernels import Array, Tensor
from graphcert_backends.frameworks.session import STEP, LastCompiled, Session, slot

Tensors = dict[str, Tensor]
_AXIS = "replica"
_LOSS_SCALE = ("", "ls")


class JaxSession(Session):
    """A native session on JAX and optax."""

    def __init__(
        self, program: Program, devices: Sequence[Any], last: LastCompiled, options: Mapping[str, str]
    ) -> None:
        super().__init__(program)
        self._devices, self._last, self._options = devices, last, dict(options)

    def compile(self, batch: MicroBatch) -> None:
        program = self.program
        if program.replicas > len(self._devices):
            raise Unsupported(f"{program.replicas} replicas need as many devices, and there are {len(self._devices)}")
        mesh = jax.sharding.Mesh(self._devices[: program.replicas], (_AXIS,))
        each = jax.sharding.PartitionSpec(_AXIS)

        def on_a_device(*arguments: Any) -> Any:
            results = _step(program, batch, *jax.tree.map(lambda block: block[0], arguments))
            return jax.tree.map(lambda result: result[None], results)

        # With `check_vma`, the gradient of a replicated weight would come back already summed over the replicas.
        step = jax.jit(jax.shard_map(on_a_device, mesh=mesh, in_specs=each, out_specs=each, check_vma=False))
        self._sharding = jax.sharding.NamedSharding(mesh, each)
        self._state = jax.device_put(self._replicated(program.state()), self._sharding)
        outer = (program.accumulation, program.replicas)
        example = self._arguments({name: np.broadcast_to(x, outer + x.shape) for name, x in batch.inputs.items()})
        options = [value for name, value in vars(replace(program, steps=1, observe={})).items() if name != "model"]
        key = (batch.key, list(program.observe), options)
        self._step = self._last.get(key, lambda: step.lower(*example).compile(self._options))

    def step(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        self._state, seed, observed = self._step(*self._arguments(inputs))
        self.seed = int(np.asarray(seed)[0].view(np.uint64)[0])
        shown = {name: np.asarray(values).swapaxes(0, 1) for name, values in observed.items()}
        for name in self._state.keys() & self.program.observe.keys():
            shown[name] = np.stack([np.asarray(self._state[name])] * self.program.accumulation)
        return shown

    def state(self) -> dict[str, Array]:
        return {name: np.asarray(values)[0, ...] for name, values in self._state.items()}

    def _replicated(self, arrays: Any) -> Any:
        return jax.tree.map(lambda array: np.stack([array] * self.program.replicas), arrays)

    def _arguments(self, inputs: Mapping[str, Array]) -> Any:
        """Return the step's arguments, with replicas on axis 0. A threefry key is exactly the seed's 64 bits."""
        seed = np.array([self.seed], np.uint64).view(np.uint32)
        variables = _hyperparameters(self.optimizer, self.program.weights, variable=True) if self.optimizer else {}
        fed = {name: values.swapaxes(0, 1) for name, values in inputs.items()}
        return self._state, *jax.device_put((*self._replicated((seed, variables)), fed), self._sharding)


def _low_precision() -> Any:
    """Import `jax_precision` only when it is needed, since its libraries are an extra."""
    return import_module("graphcert_backends.frameworks.jax_precision")


def _hyperparameters(optimizer: Optimizer, weights: Sequence[str], variable: bool) -> dict[tuple[str, str], Tensor]:
    """Return the variables, which the compiled step takes as arguments, or the constants, which XLA may fold."""
    given = {(weight, key): h for weight in weights for key, h in optimizer.for_weight(weight).items()}
    given[_LOSS_SCALE] = optimizer.loss_scale
    return {name: np.float32(h.value) for name, h in given.items() if h.variable == variable}


def _step(
    program: Program,
    batch: MicroBatch,
    state: Tensors,
    seed: Tensor,
    variables: dict[tuple[str, str], Tensor],
    inputs: Tensors,
) -> tuple[Tensors, Tensor, Tensors]:
    """Run one replica's step. Return its next state and seed, and what else is observed in each micro-batch."""
    optimizer = program.optimizer
    h = variables | (_hyperparameters(optimizer, program.weights, variable=False) if optimizer else {})
    scale = jnp.float32(h.get(_LOSS_SCALE, 1)) * state.get(scaling.FACTOR, 1)

    def micro_batch(carried: tuple[Tensor, Tensors], fed: Tensors) -> tuple[tuple[Tensor, Tensors], Tensors]:
        (key, drawn), running = jax.random.split(carried[0]), carried[1]
        drawn = jax.random.fold_in(drawn, jax.lax.axis_index(_AXIS))
        scales = {name: running[name] for name in delayed if name.endswith("/scale")}
        weights = {name: state[name] for name in program.weights}
        tensors = _passes(program, batch, weights | scales, fed | running, drawn, scale)
        moved = {old: tensors[new] for old, new in batch.running.items()}
        if delayed:
            peaks = {name: jax.lax.pmax(tensors[GRADIENT + name], _AXIS) for name in scales}
            moved |= _low_precision().moved_on(program, running, peaks)
        return (key, moved), tensors

    delayed = [name for name in state if name.startswith("float8/")]
    start = (
        jax.random.wrap_key_data(seed, impl="threefry2x32"),
        {name: state[name] for name in (*batch.running, *delayed)},
    )
    (key, running), tensors = jax.lax.scan(micro_batch, start, inputs, length=program.accumulation)
    state = state | running
    if optimizer:
        state |= _learn(program, optimizer, h, state, tensors, scale)
    tensors[scaling.IN_USE] = jnp.full(program.accumulation, scale)
    # A seed that drives nothing stays as it is, which spares compiling the generator.
    seed = jax.random.key_data(key) if Feature.SEED in program.features() else seed
    return state, seed, {name: tensors[name] for name in program.observe if name not in state}


def _passes(
    program: Program, batch: MicroBatch, weights: Tensors, given: Tensors, key: Tensor, scale: Tensor
) -> Tensors:
    """Return the results of a micro-batch's forward pass, and its gradients."""

    def forward(weights: Tensors, taps: Tensors) -> tuple[Tensor, Tensors]:
        products = _low_precision().products(program, weights) if program.quantization else {}
        constants = jax.tree.map(jnp.asarray, batch.graph.constants)
        return batch.forward(JaxKernels(key), constants | given | weights, taps, products)

    if not program.optimizer:
        return forward({}, {})[1]
    function = jax.checkpoint(forward) if program.recomputation else forward
    loss, backward, tensors = jax.vjp(function, weights, batch.taps, has_aux=True)
    of_weights, of_taps = backward(scale.astype(loss.dtype))
    return dict(tensors) | {GRADIENT + name: gradient for name, gradient in (of_weights | of_taps).items()}


def _learn(
    program: Program,
    optimizer: Optimizer,
    h: Mapping[tuple[str, str], Tensor],
    state: Tensors,
    tensors: Tensors,
    scale: Tensor,
) -> Tensors:
    """Apply the optimizer, and return the part of the state that it changes."""
    divisor = scale * (program.accumulation * program.replicas if program.reduction == "mean" else 1)
    new: Tensors = {STEP: state[STEP] + 1} if STEP in state and not program.weights else {}
    finite, gradients = True, {}
    for weight in program.weights:
        wide = jnp.promote_types(state[weight].dtype, jnp.float32)
        gradients[weight] = jax.lax.psum(tensors[GRADIENT + weight].astype(wide).sum(0), _AXIS) / divisor
        finite &= jnp.isfinite(gradients[weight]).all()
    for group in program.clipping:
        members = {weight: gradients[weight] for weight in group.weights or gradients}
        if group.eps:  # which optax lacks
            factor = jnp.minimum(group.limit / (optax.tree.norm(members) + group.eps), 1)
            gradients |= optax.tree.scale(factor, members)
        else:
            gradients |= optax.clip_by_global_norm(group.limit).update(members, optax.EmptyState())[0]
    for weight, g in gradients.items():
        names = {name: slot(weight, name) for name in optimizer.slots} | ({"step": STEP} if STEP in state else {})
        own = {key: h[weight, key] for key in optimizer.hyperparameters}
        new[weight], slots = update(optimizer, own, state[weight], g, {name: state[names[name]] for name in names})
        new |= {names[name]: value for name, value in slots.items()}
    new = {name: value.astype(state[name].dtype) for name, value in new.items()}
    if not program.scaling:
        return new
    kept = {name: jnp.where(finite, value, state[name]) for name, value in new.items()}
    return kept | _rescale(program, state, tensors, scale, finite)


def _rescale(program: Program, state: Tensors, tensors: Tensors, scale: Tensor, finite: Tensor) -> Tensors:
    policy, counter = program.scaling, state[scaling.COUNTER]
    if isinstance(policy, BackoffScaling):
        grows = counter + 1 >= policy.interval
        change, counter = jnp.where(finite, jnp.where(grows, 2.0, 1.0), 0.5), jnp.where(finite & ~grows, counter + 1, 0)
    elif policy:
        tracked = [tensors[GRADIENT + name] for name in program.tracked()]
        large = jax.lax.psum(scaling.count_large(policy, tracked), _AXIS)
        share = large / (program.replicas * sum(gradient.size for gradient in tracked))
        change, counter = scaling.histogram_change(jnp, policy, counter, share)
    return {scaling.FACTOR: scaling.next_factor(jnp, state[scaling.FACTOR], scale, change), scaling.COUNTER: counter}
