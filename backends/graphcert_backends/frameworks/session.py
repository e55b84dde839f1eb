"""The book-keeping of a session, which is the same for both frameworks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np
import onnx

from graphcert import Feature, Optimizer, Program, SessionError
from graphcert_backends.frameworks.batch import MicroBatch
from graphcert_backends.frameworks.kernels import Array

STEP = "optimizer/step"
FEATURES = frozenset(
    {
        *(Feature.TRAINING, Feature.ACCUMULATION, Feature.HISTOGRAM_SCALING, Feature.BACKOFF_SCALING),
        *(Feature.SEED, Feature.RECOMPUTATION, Feature.CLIPPING, Feature.INPUT_GRADIENTS),
    }
)


def slot(weight: str, variable: str) -> str:
    return f"optimizer/{weight}/{variable}"


class LastCompiled:
    """A cache of one compiled program.

    It spares a session that is opened on a checkpoint from compiling the same thing again.
    """

    def __init__(self) -> None:
        self._key: object = None
        self._compiled: Any = None

    def get(self, key: object, compile_: Callable[[], Any]) -> Any:
        if key != self._key:
            self._compiled, self._key = compile_(), key
        return self._compiled


class Session(ABC):
    """The part of a session that keeps the rules about calls."""

    def __init__(self, program: Program) -> None:
        self.program, self.optimizer, self.seed = program, program.optimizer, 0
        self._is_prepared = False

    @abstractmethod
    def compile(self, batch: MicroBatch) -> None:
        """Compile the program, and take its starting state to the device."""

    @abstractmethod
    def step(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        """Run one step and advance the seed. The inputs and the observed tensors all have shape [A, R, ...]."""

    @abstractmethod
    def state(self) -> Mapping[str, Array]:
        """Return the state of replica 0, under the names of a checkpoint."""

    def prepare(self) -> None:
        if not self._is_prepared:
            self.compile(MicroBatch(self.program))
            self._is_prepared = True

    def run(self, inputs: Mapping[str, Array]) -> dict[str, Array]:
        self._require_prepared("run it")
        steps = [self.step({name: values[i] for name, values in inputs.items()}) for i in range(self.program.steps)]
        return {
            name: how.select(np.stack([step[name] for step in steps])) for name, how in self.program.observe.items()
        }

    def checkpoint(self) -> onnx.ModelProto:
        state = self.state() if self._is_prepared else self.program.state()
        model = deepcopy(self.program.model)
        del model.graph.initializer[:]
        model.graph.initializer.extend(each for each in self.program.model.graph.initializer if each.name not in state)
        model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(state[name]), name) for name in state)
        return model

    def update_optimizer(self, optimizer: Optimizer) -> None:
        if self.optimizer is None:
            raise SessionError("the program has no optimizer")
        if objection := self.optimizer.objection_to(optimizer):
            raise SessionError(objection)
        self.optimizer = optimizer

    def get_seed(self) -> int:
        return self.seed

    def set_seed(self, seed: int) -> None:
        self._require_prepared("set the seed")
        if not 0 <= seed < 2**64:
            raise SessionError(f"a seed has 64 bits, and {seed} does not fit")
        self.seed = seed

    def _require_prepared(self, action: str) -> None:
        if not self._is_prepared:
            raise SessionError(f"prepare the session before you {action}")
