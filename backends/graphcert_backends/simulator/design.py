"""The parts that the simulator is put together from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from graphcert import Program, Unsupported
from graphcert.toolkit import Arrays, CannotJudge
from graphcert_backends.simulator.hardware import Hardware
from graphcert_backends.simulator.machine.arithmetic import ArithmeticUnit
from graphcert_backends.simulator.machine.machine import Machine
from graphcert_backends.simulator.machine.randomness import RandomUnit
from graphcert_backends.simulator.module import Module
from graphcert_backends.simulator.passes import (
    folding,
    gradients,
    importing,
    integer_layers,
    legality,
    loss_scaling,
    memory,
    optimizer,
    outlining,
    pipelining,
    placement,
    recomputation,
    streams,
)
from graphcert_backends.simulator.passes.float8 import Products
from graphcert_backends.simulator.plain_model import PlainModel
from graphcert_backends.simulator.runtime import Runtime
from graphcert_backends.simulator.session import SimulatorSession

Pass = Callable[[Module], None]
_OPTIMISATIONS = ("folding", "recomputation", "outlining")


def _passes() -> dict[str, Pass]:
    return {
        "import": importing.run,
        "legality": legality.run,
        "gradients": gradients.run,
        "optimizer": optimizer.Decomposition.run,
        "loss-scaling": loss_scaling.Scaling.run,
        "streams": streams.run,
        "folding": folding.run,
        "integer-layers": integer_layers.run,
        "recomputation": recomputation.run,
        "placement": placement.run,
        "pipelining": pipelining.run,
        "outlining": outlining.run,
        "memory": memory.run,
    }


@dataclass(frozen=True)
class Design:
    """The passes and units of one simulator. A planted fault swaps one of them."""

    passes: Mapping[str, Pass] = field(default_factory=_passes)  # in the order in which they run
    products: type[Products] = Products
    arithmetic: type[ArithmeticUnit] = ArithmeticUnit
    random: type[RandomUnit] = RandomUnit
    machine: type[Machine] = Machine
    session: type[SimulatorSession] = SimulatorSession
    plain_model: type[PlainModel] = PlainModel
    runtime: type[Runtime] = Runtime

    @property
    def optional_passes(self) -> list[str]:
        """The optimisations, and any that a fault has added."""
        return [name for name in self.passes if name in _OPTIMISATIONS or name not in _passes()]

    def without(self, names: Sequence[str]) -> "Design":
        return replace(self, passes={name: each for name, each in self.passes.items() if name not in names})

    def open(self, program: Program, hardware: Hardware, fired: set[str] | None = None) -> SimulatorSession:
        return self.session(program, partial(self._loaded, hardware, fired))

    def _loaded(self, hardware: Hardware, fired: set[str] | None, program: Program, examples: Arrays | None) -> Machine:
        try:
            module = Module.of(program, hardware, examples)
            module.products = self.products(module)
            for name, run_pass in self.passes.items():
                before = _wiring(module) if fired is not None and name in self.optional_passes else None
                run_pass(module)
                if fired is not None and before not in (None, _wiring(module)):
                    fired.add(name)
        except CannotJudge as gap:
            raise Unsupported(gap) from gap
        return self.machine(module, self.arithmetic(hardware), self.random(program.replicas))


def _wiring(module: Module) -> list[object]:
    return [(op.node.op, op.node.inputs, op.node.outputs, id(op.node.attributes)) for op in module.ops]
