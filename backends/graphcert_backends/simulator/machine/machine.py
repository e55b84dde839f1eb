"""Running a step: the pipeline's schedule, and each instruction."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from graphcert.toolkit import Array, Arrays, Node
from graphcert_backends.simulator.machine.arithmetic import ArithmeticUnit
from graphcert_backends.simulator.machine.device import Device
from graphcert_backends.simulator.machine.randomness import RandomUnit, StreamPosition
from graphcert_backends.simulator.module import Module, Op, Phase


class Slot(NamedTuple):
    """One stage at work on one micro-batch."""

    tick: int
    stage: int
    micro_batch: int


@dataclass(frozen=True)
class Context:
    """What an operator needs to know of where and when it runs."""

    replica: int
    micro_batch: int
    moment: StreamPosition


class Machine:
    """The accelerator, loaded with one compiled program.

    Each replica has devices of its own. `trace` has the slots of the last step.
    """

    def __init__(self, module: Module, arithmetic: ArithmeticUnit, random: RandomUnit) -> None:
        self.module, self.program, self.arithmetic, self.random = module, module.program, arithmetic, random
        numbers = range(max(self.program.devices, default=0) + 1)
        self.devices = [[Device(n, module.hardware.memory) for n in numbers] for _ in range(self.program.replicas)]
        self.trace: list[Slot] = []
        self._stages = [[op for op in module.ops if op.stage == stage] for stage in range(module.stages + 1)]
        self._inputs: Arrays = {}
        self._outputs: dict[tuple[str, int, int], Array] = {}
        for name in module.homes:
            self.write(name, module.variables[name])
        constants = module.builder.constants
        for devices in self.devices:
            for number, name in {(op.source, name) for op in module.ops for name in op.reads if name in constants}:
                devices[number][name] = constants[name]

    def read(self, variable: str, replica: int) -> Array:
        return self.devices[replica][self.module.homes[variable]][variable]

    def write(self, variable: str, value: Array) -> None:
        for devices in self.devices:
            devices[self.module.homes[variable]][variable] = value

    def schedule(self) -> Iterator[Slot]:
        """Yield slots, with every stage on its next micro-batch at each tick: the pipeline fills, runs, and drains."""
        stages, micro_batches = self.module.stages, self.program.accumulation
        for tick in range(micro_batches + stages - 1):
            yield from (Slot(tick, stage, tick - stage) for stage in range(stages) if 0 <= tick - stage < micro_batches)

    @np.errstate(all="ignore")
    def step(self, inputs: Arrays) -> dict[str, Array]:
        """Run one step. The inputs and the observed tensors have shape [A, R, ...]."""
        micro_batches, replicas = range(self.program.accumulation), range(self.program.replicas)
        self._inputs, self._outputs, self.trace = inputs, {}, list(self.schedule())
        moments = [self.random.micro_batch() for _ in micro_batches]
        for _, stage, micro_batch in self.trace:
            self._run(
                self._stages[stage], [Context(replica, micro_batch, moments[micro_batch]) for replica in replicas]
            )
        moment = self.random.tick()
        self._run(self._stages[-1], [Context(replica, 0, moment) for replica in replicas])

        def observed(name: str, micro_batch: int, replica: int) -> Array:
            return self.read(name, replica) if name in self.module.homes else self._outputs[name, micro_batch, replica]

        grid = {
            name: [[observed(name, a, r) for r in replicas] for a in micro_batches] for name in self.program.observe
        }
        return {name: np.array(rows) for name, rows in grid.items()}

    def all_reduce(self, shares: Sequence[Array]) -> list[Array]:
        """Give every replica the same sum of the shares, so that none sees another rounding of it."""
        return [np.asarray(np.sum(shares, axis=0))] * len(shares)

    def _run(self, ops: Sequence[Op], contexts: Sequence[Context]) -> None:
        for op in ops:
            operands = [
                [devices[op.source][name] if name else None for name in op.node.inputs] for devices in self.devices
            ]
            if op.node.op == "all-reduce":
                results = [[total] for total in self.all_reduce([np.asarray(each[0]) for each in operands])]
            elif op.node.op == "all-max":
                results = [[np.asarray(np.max([np.asarray(each[0]) for each in operands]))]] * len(operands)
            else:
                results = [
                    self.execute(op, inputs, context) for inputs, context in zip(operands, contexts, strict=True)
                ]
            for devices, values in zip(self.devices, results, strict=True):
                for name, value in zip(op.node.outputs, values, strict=False):
                    if name:
                        devices[op.device][name] = value
                for number, name in op.frees:
                    devices[number].free(name)

    def execute(self, op: Op, inputs: Sequence[Array | None], context: Context) -> list[Array]:
        if not op.is_instruction:
            return self._compute(op.node, inputs, op.keys[0], op.phase, context)
        given = [np.asarray(value) for value in inputs]
        if op.node.op == "call":
            return self._call(op, given, context)
        device, (name, *_) = self.devices[context.replica][op.device], (*op.reads, *op.writes)
        match op.node.op:
            case "stream-in":
                return [self._inputs[name][context.micro_batch, context.replica, ...]]
            case "stream-out":
                self._outputs[name, context.micro_batch, context.replica] = given[0]
            case "copy" | "load":
                return given
            case "stash":
                device[self._slot(op, name, context)] = given[0]
            case "restore":
                return [device[self._slot(op, name, context)]]
            case "store":
                device[op.reads[1]] = given[0]
            case "accumulate":
                device[op.reads[1]] = np.asarray(given[1] + given[0])
            case "clear":
                device[name] = np.zeros_like(given[0])
        return []

    def _slot(self, op: Op, name: str, context: Context) -> str:
        return f"{name}[{context.micro_batch % self.module.rings[op.device, name]}]"

    def _call(self, op: Op, arguments: Sequence[Array], context: Context) -> list[Array]:
        function = self.module.functions[op.node.get("function")]
        local = dict(zip(function.parameters, arguments, strict=True))
        for node, key in zip(function.nodes, op.keys, strict=True):
            results = self._compute(node, [local.get(name) for name in node.inputs], key, op.phase, context)
            local.update((name, value) for name, value in zip(node.outputs, results, strict=False) if name)
        return [local[name] for name in function.results]

    def _compute(
        self, node: Node, inputs: Sequence[Array | None], key: int, phase: Phase, context: Context
    ) -> list[Array]:
        draws = partial(self.random.for_operator, context.moment, context.replica, key)
        roundings = partial(
            self.random.for_rounding, context.moment, None if phase is Phase.UPDATE else context.replica, key
        )
        return self.arithmetic.execute(node, inputs, draws, roundings if self.program.stochastic_rounding else None)
