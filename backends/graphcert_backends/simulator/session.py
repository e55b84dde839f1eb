"""The host's side of a session."""

from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import ModelProto

from graphcert import Optimizer, Program, SessionError
from graphcert.toolkit import Array, Arrays, with_initializers
from graphcert_backends.simulator import hyperparameters
from graphcert_backends.simulator.machine.machine import Machine


class SimulatorSession:
    def __init__(self, program: Program, load: Callable[[Program, Arrays | None], Machine]) -> None:
        self.program, self.optimizer = program, program.optimizer
        self._load = load
        self._machine: Machine | None = None

    @property
    def machine(self) -> Machine:
        if self._machine is None:
            raise SessionError("the session has to be prepared first")
        return self._machine

    def prepare(self, examples: Arrays | None = None) -> None:
        if self._machine is None:
            self._machine = self._load(self.program, examples)

    def run(self, inputs: Arrays) -> dict[str, Array]:
        machine, program = self.machine, self.program
        steps = [machine.step({name: values[step] for name, values in inputs.items()}) for step in range(program.steps)]
        return {name: how.select(np.stack([step[name] for step in steps])) for name, how in program.observe.items()}

    def saved_state(self) -> dict[str, Array]:
        return {name: self.machine.read(name, replica=0) for name in self.program.state()}

    def checkpoint(self) -> ModelProto:
        return with_initializers(self.program.model, self.saved_state())

    def update_optimizer(self, optimizer: Optimizer) -> None:
        if self.optimizer is None:
            raise SessionError("the program has no optimizer")
        if objection := self.optimizer.objection_to(optimizer):
            raise SessionError(objection)
        self.write_hyperparameters(optimizer)
        self.optimizer = optimizer

    def write_hyperparameters(self, optimizer: Optimizer) -> None:
        for name, hyperparameter in hyperparameters.by_name(self.program, optimizer).items():
            if name in self.machine.module.homes:  # one that is constant, or that nothing uses, has no home
                self.machine.write(name, np.array(hyperparameter.value, np.float32))

    def get_seed(self) -> int:
        return self.machine.random.seed

    def set_seed(self, seed: int) -> None:
        self.machine.random.reseed(seed)

    def get_generator_state(self) -> bytes:
        return self.machine.random.save()

    def set_generator_state(self, state: bytes) -> None:
        self.machine.random.restore(state)

    def provenance(self) -> list[dict[str, Any]]:
        module = self.machine.module
        records = module.provenance.records
        compiled = (records[op.record] | {"parents": [op.record], "layer": "compiled"} for op in module.ops)
        return [*records, *(record | {"id": number} for number, record in enumerate(compiled, len(records)))]
