"""The reference backend's sessions."""

import numpy as np
from onnx import ModelProto

from graphcert import Float8Scaling, Optimizer, Program, SessionError, Unsupported
from graphcert.toolkit import Array, Arrays, CannotJudge, Evaluator, Graph, micro_batch, names, types, with_initializers
from graphcert_backends.reference.optimizers import step_weight
from graphcert_backends.reference.precision import advance, clip
from graphcert_backends.reference.randomness import Randomness
from graphcert_backends.reference.scaling import adjust


class ReferenceSession:
    def __init__(self, program: Program) -> None:
        self._program, self._optimizer = program, program.optimizer
        self._state = program.state()
        running = {name: self._state.pop(name) for name in program.running_statistics()}
        self._running = [dict(running) for _ in range(program.replicas)]
        self._random = Randomness(program.stochastic_rounding)
        self._batch: Graph | None = None

    def prepare(self) -> None:
        try:
            self._batch = micro_batch(self._program)
        except CannotJudge as gap:
            raise Unsupported(gap) from gap

    @np.errstate(all="ignore")
    def run(self, inputs: Arrays) -> dict[str, Array]:
        steps = [
            self._step({name: values[step] for name, values in inputs.items()}) for step in range(self._program.steps)
        ]
        return {
            name: how.select(np.array([[[tensors[name] for tensors in row] for row in step] for step in steps]))
            for name, how in self._program.observe.items()
        }

    def checkpoint(self) -> ModelProto:
        return with_initializers(self._program.model, self._state | self._running[0])

    def update_optimizer(self, optimizer: Optimizer) -> None:
        if self._optimizer is None:
            raise SessionError("the program has no optimizer")
        if objection := self._optimizer.objection_to(optimizer):
            raise SessionError(objection)
        self._optimizer = optimizer

    def get_seed(self) -> int:
        return self._random.seed

    def set_seed(self, seed: int) -> None:
        self._prepared("set the seed")
        self._random.reseed(seed)

    def get_generator_state(self) -> bytes:
        return self._random.save()

    def set_generator_state(self, state: bytes) -> None:
        self._prepared("set the generator state")
        self._random.restore(state)

    def _prepared(self, action: str) -> Graph:
        if self._batch is None:
            raise SessionError(f"prepare the session before you {action}")
        return self._batch

    def _step(self, inputs: Arrays) -> list[list[dict[str, Array]]]:
        """Run one step. Return every tensor, by micro-batch and replica, with the state as the step leaves it."""
        program, graph = self._program, self._prepared("run it")
        loss_scale = self._optimizer.loss_scale.value if self._optimizer else 1.0
        scale = np.array(loss_scale * float(self._state.get(names.FACTOR, 1)), np.float32)
        grid: list[list[dict[str, Array]]] = []
        for micro in range(program.accumulation):
            grid.append([])
            for replica, running in enumerate(self._running):
                fed = {name: values[micro, replica, ...] for name, values in inputs.items()}
                evaluator = Evaluator(rounding=self._random.round, generator=self._random.for_replica(replica))
                tensors = evaluator.tensors(graph, fed | self._state | running | {names.SCALE_IN_USE: scale})
                running.update((old, tensors[new]) for old, new in program.running_statistics().items())
                grid[-1].append(tensors)
            self._random.advance()
            self._advance_float8_scales(grid[-1])
        if self._optimizer:
            self._learn(self._optimizer, scale, [tensors for row in grid for tensors in row])
        return [
            [each | self._state | running for each, running in zip(row, self._running, strict=True)] for row in grid
        ]

    def _advance_float8_scales(self, replicas: list[dict[str, Array]]) -> None:
        how, state = self._program.quantization, self._state
        for result in self._program.quantized_products():
            for role, top in (("input", 448), ("weight", 448), ("gradient", 57344)):
                scale, history, amax = (names.float8(result, role, each) for each in ("scale", "history", "amax"))
                if isinstance(how, Float8Scaling) and amax in replicas[0]:
                    peak = np.max([tensors[amax] for tensors in replicas])
                    state[scale], state[history] = advance(how, top, state[scale], state[history], peak)

    def _learn(self, optimizer: Optimizer, scale: Array, batches: list[dict[str, Array]]) -> None:
        program, state = self._program, self._state
        divisor = scale * np.float32(len(batches) if program.reduction == "mean" else 1)
        gradients = {
            weight: np.sum([batch[names.gradient(weight)] for batch in batches], axis=0, dtype=np.float32) / divisor
            for weight in program.weights
        }
        finite = all(np.isfinite(gradient).all() for gradient in gradients.values())
        if finite or not program.scaling:
            self._apply(
                optimizer, gradients | {w: g for group in program.clipping for w, g in clip(group, gradients).items()}
            )
        if program.scaling:
            tracked = [batch[names.gradient(name)] for batch in batches for name in program.tracked()]
            change, counter = adjust(program.scaling, int(state[names.COUNTER]), finite, tracked)
            state[names.COUNTER] = np.array(counter, np.int64)
            if 2.0**-14 <= float(scale) * change <= 2.0**15:
                state[names.FACTOR] = np.array(float(state[names.FACTOR]) * change, np.float32)

    def _apply(self, optimizer: Optimizer, gradients: Arrays) -> None:
        state, t = self._state, int(self._state.get(names.STEP, 0)) + 1
        if names.STEP in state:
            state[names.STEP] = np.array(t, np.int64)
        for weight, gradient in gradients.items():
            old = {slot: state[names.slot(weight, slot)].astype(np.float32) for slot in optimizer.slots}
            updated, new = step_weight(optimizer, weight, state[weight].astype(np.float32), gradient, old, t)
            if (rest := names.compensation(weight)) in state:
                target = updated + state[rest].astype(np.float32)
                updated = target.astype(state[weight].dtype).astype(np.float32)
                state[rest] = np.asarray(target - updated).astype(state[rest].dtype)
            for name, value in ({weight: updated} | {names.slot(weight, slot): new[slot] for slot in new}).items():
                state[name] = self._random.round(np.asarray(value), types.type_of(state[name]))
