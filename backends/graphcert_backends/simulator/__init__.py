"""A model of a conforming training accelerator: a compiler of named passes, and a machine that runs its output."""

from collections.abc import Callable, Sequence
from functools import partial

import onnx

import graphcert
from graphcert import Description, Feature, Numerics, Program, SetupError
from graphcert.toolkit import Array, Arrays, unknown
from graphcert_backends.simulator.design import Design
from graphcert_backends.simulator.hardware import Hardware
from graphcert_backends.simulator.session import SimulatorSession


class Simulator:
    def __init__(
        self,
        devices: int = 16,
        memory: int = 2048,
        saturate: bool = False,
        flush: bool = False,
        fault: str = "",
        threads: int = 1,
    ) -> None:
        """Set up the simulator. `memory` is in MiB for each device."""
        if min(devices, memory, threads) < 1:
            raise SetupError("the options devices, memory and threads must be 1 or more")
        self._hardware = Hardware(devices, memory << 20, saturate, flush, threads)
        self._whole = self._design = _with_fault(fault) if fault else Design()

    def describe(self) -> Description:
        hardware = self._hardware
        return Description(
            version=graphcert.__version__,
            device=f"{hardware.devices} simulated",
            opset=onnx.defs.onnx_opset_version(),
            features=set(Feature) - {Feature.SESSIONS},
            public_options=("devices", "memory", "saturate", "flush", "fault"),
            numerics=Numerics(
                accumulator="float32",
                flushes_subnormals=hardware.flushes,
                saturates_float16=hardware.saturates,
                repeatable=True,
            ),
            containers=("sequence", "optional"),
            domains=("*",),
        )

    def passes(self) -> list[str]:
        return self._whole.optional_passes

    def disable(self, passes: Sequence[str]) -> None:
        self._design = self._whole.without(passes)

    def open(self, program: Program) -> SimulatorSession:
        return self._design.open(program, self._hardware)

    def compile(self, model: onnx.ModelProto, fired: set[str] | None = None) -> Callable[[Arrays], dict[str, Array]]:
        return self._design.plain_model(model, partial(self._design.open, hardware=self._hardware, fired=fired)).run


def _with_fault(name: str) -> Design:
    from graphcert_backends.simulator.faults import FAULTS

    if name not in FAULTS:
        raise SetupError(unknown("fault", name, FAULTS, "`graphcert faults --list` names them"))
    return FAULTS[name].design
