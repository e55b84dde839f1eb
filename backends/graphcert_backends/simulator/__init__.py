"""A model of a conforming training accelerator: a compiler of named passes, and a machine that runs its output.

Each replica has devices of its own, and each device its own memory: reading a tensor that is elsewhere is an error.
Operators compute in float32 or better, and round each result to its type. 8-bit integers can be streamed, cast,
quantised, moved, stashed, copied, and multiplied as matrices.

Random bits are a function of the seed or generator state, the micro-batch, the replica and the operator. They do not
depend on the schedule, so a recomputed operator draws the same ones again, and outlining and recomputation change no
bit. The update is rounded with bits that all replicas share.
"""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import onnx

import graphcert
from graphcert import Description, Feature, Numerics, Program, SetupError
from graphcert.toolkit import unknown
from graphcert_backends.simulator.design import Design
from graphcert_backends.simulator.hardware import Hardware
from graphcert_backends.simulator.machine.arithmetic import TABLES
from graphcert_backends.simulator.runtime import Compiled
from graphcert_backends.simulator.session import SimulatorSession

# By the option `requantization`, how many steps of a quantised result it declares that it may be off.
_STEPS = {"float": None, "single": 0.55, "double": 0.75}


class Simulator:
    """A simulated training accelerator that keeps all of the training semantics.

    - `devices`: A program needs its highest device number plus one, times its replicas.
    - `memory`: MiB on each device.
    - `saturate`: Float16 results stop at 65504. `flush`: Subnormal operands and results count as zero.
    - `fault`: The name of a planted fault.
    - `threads`: It changes no result, except with a planted race.
    - `float32_in`, `float64_in`, `finite_only`, `integer_bits`: It computes as these fields of `Numerics` say.
    - `table_error`: Exp, Sigmoid, Tanh, Erf and Gelu are read from tables with this error, which is relative for Exp.
    - `requantization`: With `single` or `double`, quantised products work in integers, and round once or twice.
    - `declares`: If false, it declares none of the options in the three lines above, like a device without a profile.
    """

    def __init__(
        self,
        devices: int = 16,
        memory: int = 2048,
        saturate: bool = False,
        flush: bool = False,
        fault: str = "",
        threads: int = 1,
        float32_in: str = "float32",
        float64_in: str = "float64",
        finite_only: bool = False,
        integer_bits: int = 64,
        table_error: float = 0,
        requantization: str = "float",
        declares: bool = True,
    ) -> None:
        if min(devices, memory, threads) < 1:
            raise SetupError("the options devices, memory and threads must be 1 or more")
        if requantization not in _STEPS:
            raise SetupError(unknown("requantization", requantization, _STEPS))
        try:
            working = Numerics(
                float32_in=float32_in, float64_in=float64_in, finite_only=finite_only, integer_bits=integer_bits
            )
            errors = {op: {"relative" if op == "Exp" else "absolute": table_error} for op in TABLES if table_error}
            self._numerics = replace(working, functions=errors, requantization=_STEPS[requantization])
        except ValueError as error:
            raise SetupError(f"option {error}") from None
        self._numerics = self._numerics if declares else Numerics()
        self._hardware = Hardware(devices, memory << 20, saturate, flush, threads, working, table_error, requantization)
        self._whole = self._design = _with_fault(fault) if fault else Design()
        self._runtime = self._design.runtime()

    def describe(self) -> Description:
        hardware = self._hardware
        return Description(
            version=graphcert.__version__,
            device=f"{hardware.devices} simulated",
            opset=onnx.defs.onnx_opset_version(),
            features=set(Feature) - {Feature.SESSIONS},
            public_options=list(inspect.signature(Simulator).parameters),
            numerics=replace(
                self._numerics,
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

    def compile(self, model: onnx.ModelProto, fired: set[str] | None = None) -> Compiled:
        return self._runtime.compile(model, partial(self._compiled, fired=fired))

    def save(self, model: onnx.ModelProto, folder: Path) -> None:
        self._runtime.save(model, folder)

    def load(self, folder: Path, interface: onnx.ModelProto) -> Compiled:
        return self._runtime.load(folder, self._compiled)

    def _compiled(self, model: onnx.ModelProto, fired: set[str] | None = None) -> Compiled:
        return self._design.plain_model(model, partial(self._design.open, hardware=self._hardware, fired=fired)).run


def _with_fault(name: str) -> Design:
    from graphcert_backends.simulator.faults import FAULTS

    if name not in FAULTS:
        raise SetupError(unknown("fault", name, FAULTS, "`graphcert faults --list` names them"))
    return FAULTS[name].design
