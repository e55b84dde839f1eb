"""A model of a conforming training accelerator: a compiler of named passes, and a machine that runs its output."""

from collections.abc import Callable

import onnx

import graphcert
from graphcert import Description, Feature, Numerics, Observe, Program, SetupError
from graphcert.toolkit import Array, Arrays, unknown
from graphcert_backends.simulator.design import Design
from graphcert_backends.simulator.hardware import Hardware
from graphcert_backends.simulator.session import SimulatorSession


class Simulator:
    def __init__(
        self, devices: int = 16, memory: int = 256, saturate: bool = False, flush: bool = False, fault: str = ""
    ) -> None:
        """`memory` is in MiB for each device."""
        if min(devices, memory) < 1:
            raise SetupError("the options devices and memory must be 1 or more")
        self._hardware = Hardware(devices, memory << 20, saturate, flush)
        self._design = _with_fault(fault) if fault else Design()

    def describe(self) -> Description:
        hardware = self._hardware
        return Description(
            version=graphcert.__version__,
            device=f"{hardware.devices} simulated",
            opset=onnx.defs.onnx_opset_version(),
            features=set(Feature) - {Feature.SESSIONS},
            numerics=Numerics(
                accumulator="float32",
                flushes_subnormals=hardware.flushes,
                saturates_float16=hardware.saturates,
                repeatable=True,
            ),
        )

    def open(self, program: Program) -> SimulatorSession:
        return self._design.open(program, self._hardware)

    def compile(self, model: onnx.ModelProto) -> Callable[[Arrays], dict[str, Array]]:
        """A plain model may take its shapes from its inputs, so it is compiled for each set of them."""
        program = Program(model, observe={value.name: Observe("final") for value in model.graph.output})

        def run(inputs: Arrays) -> dict[str, Array]:
            session = self.open(program)
            session.prepare(inputs)
            outputs = session.run({name: values[None, None, None] for name, values in inputs.items()})
            return {name: values[0, ...] for name, values in outputs.items()}

        return run


def _with_fault(name: str) -> Design:
    from graphcert_backends.simulator.faults import FAULTS

    if name not in FAULTS:
        raise SetupError(unknown("fault", name, FAULTS, "`graphcert faults --list` names them"))
    return FAULTS[name].design
