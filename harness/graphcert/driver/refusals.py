"""Telling a node that a backend does not have from a graph that it should have compiled."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from onnx import ModelProto, ValueInfoProto, shape_inference

from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge, NotExported, Unsupported
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.memo import remembering
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, TensorType, declared_type
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait

Execute = Callable[[ModelProto, Sequence[Arrays]], object]


class Refusals:
    """Tells whether a backend may refuse a graph, by trying each node alone, with its own shapes and constants."""

    def __init__(self) -> None:
        self._reason = remembering(4096, lambda execute, case: case.model)(_refusal_of)

    def explain(self, execute: Execute, model: ModelProto, inputs: Arrays, refusal: Unsupported) -> Exception:
        """Return the error that a refusal amounts to: `Unsupported` if a node is refused alone, or else `Failure`."""
        # A node alone would have its containers as inputs and outputs, which is more than the backend has declared.
        if len(model.graph.node) <= 1 or any(has_trait(node.op_type, Trait.CONTAINS) for node in model.graph.node):
            return refusal
        try:
            for case in _single_nodes(model, inputs):
                if (reason := self._reason(execute, case)) is not None:
                    return Unsupported(reason, refusal.stage)
        except (CannotJudge, NotExported):
            return refusal
        return refused_together(refusal)


def _refusal_of(execute: Execute, case: GraphCase) -> str | None:
    try:
        execute(case.model, case.runs)
    except NotExported:
        raise
    except Unsupported as refusal:
        return str(refusal)
    return None


def refused_together(refusal: Unsupported) -> Failure:
    summary = f"the graph was refused, though each of its nodes is accepted alone: {refusal}"
    return Failure(Cause.REFUSED, summary, stage=refusal.stage)


def _with_open_lengths(model: ModelProto) -> dict[str, TensorType]:
    """Return the tensors whose lengths depend on symbols or on data. Those may be all that the backend objects to."""

    def open_among(values: Iterable[ValueInfoProto]) -> dict[str, TensorType]:
        tensor_types = {value.name: declared_type(value, may_be_untyped=True) for value in values}
        return {
            name: each
            for name, each in tensor_types.items()
            if each.shape is None or not all(isinstance(n, int) for n in each.shape)
        }

    inferred = shape_inference.infer_shapes(model, data_prop=True).graph
    return open_among([*inferred.input, *inferred.value_info, *inferred.output])


def _single_nodes(model: ModelProto, inputs: Arrays) -> Iterator[GraphCase]:
    graph = Graph.from_model(model)
    values, symbolic = Evaluator().tensors(graph, inputs), _with_open_lengths(model)

    def tensor_type(name: str) -> TensorType:
        own = TensorType.of(values[name])
        return own._replace(shape=symbolic[name].shape or (None,) * values[name].ndim) if name in symbolic else own

    for node in graph.nodes:
        # Names by position, so that equal nodes give equal models.
        names = {name: f"v{index}" for index, name in enumerate((*node.inputs, *node.outputs)) if name}
        given = [name for name in node.inputs if name]
        constants = {names[name]: values[name] for name in given if name in graph.constants}
        fed = {names[name]: values[name] for name in given if name not in graph.constants}
        outputs = {names[name]: tensor_type(name) for name in node.outputs if name}
        tensor_types = {names[name]: tensor_type(name) for name in given if name not in graph.constants}
        alone = Graph(tensor_types, constants, (replace(node.renamed(names), name=""),), outputs, graph.opset)
        yield GraphCase(alone.to_model(), fed)
