"""Faults in what lies around plain nodes: bodies, functions, containers, old opsets and other domains."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from onnx import ModelProto

from graphcert import Program
from graphcert.toolkit import Array, Arrays, Node, types
from graphcert_backends.simulator.faults.planting import fault, import_edited
from graphcert_backends.simulator.module import Module
from graphcert_backends.simulator.plain_model import PlainModel
from graphcert_backends.simulator.session import SimulatorSession


def _with(node: Node, **attributes: object) -> Node:
    return replace(node, attributes={**node.attributes, **attributes})


@fault("op.If[float32", "graph.wrapped[else", instead_of="import")
def known_condition_taken_as_true(module: Module) -> None:
    """An If on a constant is replaced by its first branch."""

    def folded(node: Node) -> Node:
        is_known = node.op == "If" and node.inputs[0] in module.graph.constants
        return _with(node, else_branch=node.get("then_branch")) if is_known else node

    import_edited(module, folded)


@fault("op.Loop[float32", instead_of="import")
def loop_runs_at_least_once(module: Module) -> None:
    """A Loop looks at its trip count only after the first trip."""

    def rotated(node: Node) -> Node:
        limit = module.builder.tensors.get(node.inputs[0]) if node.op == "Loop" else None
        if limit is None:
            return node
        return replace(node, inputs=(limit.like(np.maximum(limit.example, 1)).name, *node.inputs[1:]))

    import_edited(module, rotated)


@fault("graph.wrapped[function", "graph.wrapped[nested-function")
class FunctionDefaultsAreZero(PlainModel):
    """A number that a call leaves to the function's default is taken as zero."""

    def __init__(self, model: ModelProto, open_session: Callable[[Program], SimulatorSession]) -> None:
        for default in (each for function in model.functions for each in function.attribute_proto):
            for number in {"i", "f"} & {field.name for field, _ in default.ListFields()}:
                setattr(default, number, 0)
        super().__init__(model, open_session)


@fault("graph.containers[sequence")
class SequencesLeaveBackwards(PlainModel):
    """The tensors of a sequence are returned from the last to the first."""

    def run(self, inputs: Arrays) -> dict[str, Array]:
        return {name: x[::-1] if types.type_of(x).nesting else x for name, x in super().run(inputs).items()}


@fault("graph.corner[large-window", instead_of="import")
def window_cut_to_image(module: Module) -> None:
    """A pool's window is never larger than its input."""

    def cut(node: Node) -> Node:
        image = module.builder.tensors.get(node.inputs[0]) if node.op in ("MaxPool", "AveragePool") else None
        if image is None:
            return node
        return _with(node, kernel_shape=np.minimum(node.get("kernel_shape"), image.shape[2:]).tolist())

    import_edited(module, cut)


@fault("opset.node[Clip-7", "opset.node[Softmax-7", "opset.graph", instead_of="import")
def old_nodes_read_as_new(module: Module) -> None:
    """Before opset 11, a Clip loses its limits, and a Softmax no longer flattens its operand."""

    def converted(node: Node) -> Node:
        if node.opset >= 11 or node.op not in ("Clip", "Softmax"):
            return node
        return replace(node, opset=13, attributes={} if node.op == "Clip" else {"axis": node.get("axis", 1)})

    import_edited(module, converted)


@fault("domain.operator[com.microsoft.FusedMatMul", instead_of="import")
def foreign_factors_ignored(module: Module) -> None:
    """An operator outside the default domain gets the default of every attribute that is a float."""

    def stripped(node: Node) -> Node:
        kept = {name: value for name, value in node.attributes.items() if not isinstance(value, float)}
        return replace(node, attributes=kept) if node.domain else node

    import_edited(module, stripped)
