"""A compiled model that has no session."""

from collections.abc import Callable

from onnx import ModelProto

from graphcert import Observe, Program
from graphcert.toolkit import Array, Arrays, all_from_user
from graphcert_backends.simulator.session import SimulatorSession


class PlainModel:
    """A model without a session. It may take its shapes from its inputs, so it is compiled for each set of them."""

    def __init__(self, model: ModelProto, open_session: Callable[[Program], SimulatorSession]) -> None:
        self.program = Program(model, observe={value.name: Observe("final") for value in model.graph.output})
        self._open = open_session

    def run(self, inputs: Arrays) -> dict[str, Array]:
        session, inputs = self._open(self.program), all_from_user(inputs, self.program.model.graph.input)
        session.prepare(inputs)
        outputs = session.run({name: values[None, None, None] for name, values in inputs.items()})
        return {name: values[0, ...] for name, values in outputs.items()}
