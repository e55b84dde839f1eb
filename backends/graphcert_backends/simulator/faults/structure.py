"""Faults in what lies around plain nodes: bodies, functions, containers, old opsets and other domains."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from onnx import ModelProto

from graphcert import Program
from graphcert.toolkit import Array, Arrays, Node, types
from graphcert_backends.simulator.faults.planting import fault, import_edited, with_attributes
from graphcert_backends.simulator.module import Module
from graphcert_backends.simulator.plain_model import PlainModel
from graphcert_backends.simulator.session import SimulatorSession


def _without_input(node: Node, position: int) -> Node:
    return replace(node, inputs=(*node.inputs[:position], "", *node.inputs[position + 1 :]))


def _with_trips(module: Module, changed: Callable[[Array], Array], node: Node) -> Node:
    limit = module.builder.tensors.get(node.inputs[0]) if node.op == "Loop" else None
    return node if limit is None else replace(node, inputs=(limit.like(changed(limit.example)).name, *node.inputs[1:]))


@fault("op.If[float32", "graph.wrapped[else", instead_of="import")
def known_condition_taken_as_true(module: Module) -> None:
    """An If on a constant is replaced by its first branch."""

    def folded(node: Node) -> Node:
        is_known = node.op == "If" and node.inputs[0] in module.graph.constants
        return with_attributes(node, else_branch=node.get("then_branch")) if is_known else node

    import_edited(module, folded)


@fault("op.Loop[float32", instead_of="import")
def loop_runs_at_least_once(module: Module) -> None:
    """A Loop looks at its trip count only after the first trip."""
    import_edited(module, partial(_with_trips, module, partial(np.maximum, 1)))


@fault("graph.wrapped[function", "graph.wrapped[nested-function")
class FunctionDefaultsAreZero(PlainModel):
    """A number that a call leaves to the function's default is taken as zero."""

    def __init__(self, model: ModelProto, open_session: Callable[[Program], SimulatorSession]) -> None:
        for default in (each for function in model.functions for each in function.attribute_proto):
            for number in {"i", "f"} & {field.name for field, _ in default.ListFields()}:
                setattr(default, number, 0)
        super().__init__(model, open_session)


@fault("graph.control[long-loop", instead_of="import")
def loop_unrolled_sixteen_times(module: Module) -> None:
    """A Loop ends after 16 trips."""
    import_edited(module, partial(_with_trips, module, partial(np.minimum, 16)))


@fault("graph.control[then", "graph.control[loop")
class FirstPathKept(PlainModel):
    """The conditions of a model's first run are used in all later ones."""

    @cached_property
    def _conditions(self) -> dict[str, Array]:
        return {}

    def run(self, inputs: Arrays) -> dict[str, Array]:
        kept = {
            name: self._conditions.setdefault(name, x) for name, x in inputs.items() if x.dtype == bool and not x.ndim
        }
        return super().run({**inputs, **kept})


@fault("graph.control[calls")
class FunctionSpecialisedOnce(PlainModel):
    """Every call of a function gets the factors of its first call."""

    def __init__(self, model: ModelProto, open_session: Callable[[Program], SimulatorSession]) -> None:
        first: dict[tuple[str, str], float] = {}
        for call in (node for node in model.graph.node if any(node.op_type == each.name for each in model.functions)):
            for factor in (each for each in call.attribute if each.HasField("f")):
                factor.f = first.setdefault((call.op_type, factor.name), factor.f)
        super().__init__(model, open_session)


@fault("graph.recurrent", instead_of="import")
def wide_layer_loses_bias(module: Module) -> None:
    """A recurrent layer of 16 units or more runs without its bias."""

    def stripped(node: Node) -> Node:
        is_wide = node.op in ("RNN", "GRU", "LSTM") and node.get("hidden_size", 0) >= 16
        return _without_input(node, 3) if is_wide else node

    import_edited(module, stripped)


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
        return with_attributes(node, kernel_shape=np.minimum(node.get("kernel_shape"), image.shape[2:]).tolist())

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


@fault("domain.operator[com.microsoft.GroupQueryAttention", instead_of="import")
def window_one_key_too_long(module: Module) -> None:
    """The local window of GroupQueryAttention does not count the query's own token."""

    def widened(node: Node) -> Node:
        size = node.get("local_window_size", -1)
        return with_attributes(node, local_window_size=size + 1) if size > 0 else node

    import_edited(module, widened)


@fault("domain.operator[com.microsoft.MatMulNBits", instead_of="import")
def packed_zero_points_ignored(module: Module) -> None:
    """MatMulNBits takes the middle of its range for every zero point."""

    def symmetric(node: Node) -> Node:
        is_affected = node.op.endswith("MatMulNBits") and node.inputs[3:]
        return _without_input(node, 3) if is_affected else node

    import_edited(module, symmetric)
