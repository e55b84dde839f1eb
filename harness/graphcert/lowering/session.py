"""A session on top of a backend that can only compile."""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from onnx import ModelProto

from graphcert.interface import names
from graphcert.interface.arrays import Array, Arrays, with_initializers
from graphcert.interface.cases import GraphCase
from graphcert.interface.description import Feature
from graphcert.interface.errors import SessionError, Unsupported
from graphcert.interface.optimizer import Optimizer
from graphcert.interface.program import Program
from graphcert.lowering.step import after_step, in_batch, lower_step, on_replica, returned, variable_inputs
from graphcert.tensors.form import require_form, require_names

# What the lowering gives every compiler. The rest would test our code and not theirs.
FEATURES = frozenset(
    {
        *(Feature.TRAINING, Feature.ACCUMULATION, Feature.REPLICATION, Feature.INPUT_GRADIENTS),
        *(Feature.HISTOGRAM_SCALING, Feature.BACKOFF_SCALING, Feature.STOCHASTIC_ROUNDING, Feature.SEED),
        *(Feature.CLIPPING, Feature.COMPENSATION, Feature.FLOAT8, Feature.MICROSCALING),
    }
)


class LoweredSession:
    """A session on a backend that only compiles.

    It runs the step's graph once a step, and keeps the state in between. `steps_run` has each of those runs.
    """

    def __init__(self, program: Program, run_model: Callable[[ModelProto, Arrays], Arrays]) -> None:
        self._program, self._run_model, self._optimizer = program, run_model, program.optimizer
        self._step = lower_step(program)
        self._model = self._step.graph.to_model("step")
        self._seed = 0
        self._state = program.state()
        for name in program.running_statistics():
            start = self._state.pop(name)
            self._state |= {on_replica(name, replica): start for replica in range(program.replicas)}
        self.steps_run: list[GraphCase] = []

    def prepare(self) -> None:
        """Do nothing: the step is compiled when it first runs, and the backend may refuse it then."""

    def run(self, inputs: Arrays) -> dict[str, Array]:
        program = self._program
        steps = [
            self._run_step({name: values[index] for name, values in inputs.items()}) for index in range(program.steps)
        ]
        stacked = {name: np.stack([step[name] for step in steps]) for name in steps[0]}
        return stacked | {name: how.select(stacked[name]) for name, how in program.observe.items()}

    def checkpoint(self) -> ModelProto:
        return with_initializers(self._program.model, {name: self._held(name, 0) for name in self._program.state()})

    def update_optimizer(self, optimizer: Optimizer) -> None:
        if self._optimizer is None:
            raise SessionError("the program has no optimizer")
        if objection := self._optimizer.objection_to(optimizer):
            raise SessionError(objection)
        self._optimizer = optimizer

    def get_seed(self) -> int:
        return self._seed

    def set_seed(self, seed: int) -> None:
        self._seed = seed

    def get_generator_state(self) -> bytes:
        raise Unsupported("on the lowered route the host draws the random numbers")

    def set_generator_state(self, state: bytes) -> None:
        self.get_generator_state()

    def provenance(self) -> list[dict[str, Any]]:
        raise Unsupported("the lowered route has no provenance")

    def close(self) -> None:
        """Do nothing: the backend owns the compiled step, and keeps it for the next session on the same program."""

    def _held(self, name: str, replica: int) -> Array:
        return self._state[name if name in self._state else on_replica(name, replica)]

    def _run_step(self, inputs: Arrays) -> dict[str, Array]:
        """Run one step, and return each observed tensor and each fed random number, in shape [A, R, ...]."""
        program, graph = self._program, self._step.graph
        grid = list(product(range(program.accumulation), range(program.replicas)))
        generator = np.random.default_rng(self._seed)
        self._seed = int(generator.integers(2**64, dtype=np.uint64))
        feeds = {name: generator.random(shape, np.float32) for name, shape in self._step.uniforms.items()}
        feeds |= {in_batch(name, *at): np.asarray(values[at]) for name, values in inputs.items() for at in grid}
        feeds |= self._state | (variable_inputs(self._optimizer) if self._optimizer else {})
        self.steps_run.append(GraphCase(self._model, {name: np.asarray(feeds[name]) for name in graph.inputs}))
        outputs = self._run_model(self._model, self.steps_run[-1].inputs)
        self._check_form(outputs)
        self._state = {name: outputs[after_step(name)] for name in self._state}

        def gathered(value_at: Callable[[int, int], Array]) -> Array:
            values = np.stack([value_at(*at) for at in grid])
            return values.reshape(program.accumulation, program.replicas, *values.shape[1:])

        def observed(name: str, micro: int, replica: int) -> Array:
            if name.startswith(names.UNIFORM):
                return np.asarray(feeds[in_batch(name, micro, replica)])
            output = returned(in_batch(name, micro, replica))
            return outputs[output] if output in graph.outputs else self._held(name, replica)

        wanted = [*program.observe, *(names.UNIFORM + name for name in self._step.decided)]
        return {name: gathered(partial(observed, name)) for name in wanted}

    def _check_form(self, outputs: Arrays) -> None:
        """Check the outputs' names, types and shapes, or wrong ones would be fed back and blamed on the next step."""
        require_names(outputs, self._step.graph.outputs)
        for name, (type_, shape) in self._step.graph.outputs.items():
            require_form(name, outputs[name], type_.dtype, shape)
