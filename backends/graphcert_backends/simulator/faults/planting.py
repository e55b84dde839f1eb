"""How a wrong part becomes a named fault."""

import inspect
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from graphcert.toolkit import Array, Node
from graphcert_backends.simulator.design import Design
from graphcert_backends.simulator.machine.arithmetic import ArithmeticUnit, Bits
from graphcert_backends.simulator.module import Module, Op
from graphcert_backends.simulator.passes import importing
from graphcert_backends.simulator.passes.loss_scaling import Scaling
from graphcert_backends.simulator.passes.optimizer import Decomposition

Part = TypeVar("Part", bound=Callable[..., Any])


@dataclass(frozen=True)
class Fault:
    """A wrong design. `PlantedFault` describes the other fields."""

    summary: str
    design: Design
    breaks: tuple[str, ...]
    kind: str = ""
    survives_because: str = ""
    is_equivalent: bool = False
    options: str = ""  # of the simulator that has it


FAULTS: dict[str, Fault] = {}


def fault(
    *breaks: str, after: str = "", instead_of: str = "", without: str = "", on: str = ""
) -> Callable[[Part], Part]:
    """Plant a subclass of a unit or a pass, or a function that runs `after` a pass or `instead_of` it.

    The fault takes its name from the part, and its summary from the docstring. It may also do `without` a pass,
    or be `on` a simulator with further options.
    """

    def plant(part: Part) -> Part:
        design, passes = Design(), dict(Design().passes)
        name = re.sub(r"(?<=.)([A-Z])", r"-\1", part.__name__).replace("_", "-").lower()
        if instead_of:
            passes[instead_of] = part
        elif after:
            entries = list(passes.items())
            entries.insert(list(passes).index(after) + 1, (name, part))
            passes = dict(entries)
        elif isinstance(part, type) and issubclass(part, Decomposition | Scaling):
            passes["optimizer" if issubclass(part, Decomposition) else "loss-scaling"] = part.run
        else:
            units = {key: unit for key, unit in vars(design).items() if isinstance(unit, type)}
            (swapped,) = (key for key, unit in units.items() if isinstance(part, type) and issubclass(part, unit))
            design = replace(design, **dict[str, Any]({swapped: part}))
        passes.pop(without, None)
        FAULTS[name] = Fault(inspect.getdoc(part) or "", replace(design, passes=passes), breaks, options=on)
        return part

    return plant


def rewrite(module: Module, change: Callable[[Op], Op]) -> None:
    module.ops = [change(op) for op in module.ops]


def import_edited(module: Module, edit: Callable[[Node], Node]) -> None:
    module.graph = replace(module.graph, nodes=tuple(map(edit, module.graph.nodes)))
    importing.run(module)


def reading(op: Op, *inputs: str) -> Op:
    return replace(op, node=replace(op.node, inputs=inputs))


def with_attributes(node: Node, **attributes: object) -> Node:
    return replace(node, attributes={**node.attributes, **attributes})


def passing_on(op: Op, tensor: str) -> Op:
    return replace(op, node=Node("Identity", (tensor,), op.node.outputs))


def operand_before(module: Module, op: Op, first: str, second: str) -> str | None:
    """Return the operand of a `first` node, if `op` is a `second` node that reads its result."""
    maker = module.producer(op.reads[0]) if op.node.op == second else None
    return maker.reads[0] if maker and maker.node.op == first else None


class WrongKernel(ArithmeticUnit):
    """An arithmetic unit in which the kernels of `operators` give what `instead` returns."""

    operators: Sequence[str] = ("Cast",)

    def execute(self, node: Node, inputs: Sequence[Array | None], draws: Bits, roundings: Bits | None) -> list[Array]:
        right, *others = super().execute(node, inputs, draws, roundings)
        if node.op not in self.operators:
            return [right, *others]
        wrong = self.instead(node, right, *(x for x in inputs if x is not None))
        return [np.asarray(wrong).astype(right.dtype), *others]

    def instead(self, node: Node, right: Array, *inputs: Array) -> Any:
        raise NotImplementedError
