"""Telling a node that a backend does not have from a graph that it should have compiled."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from onnx import ModelProto

from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import CannotJudge, Cause, Failure, Unsupported
from graphcert.interface.memo import remembering
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph, Signature


class Refusals:
    """Retries each node of a refused graph alone, with its own attributes, shapes and constants."""

    def __init__(self, run: Callable[[ModelProto, Arrays], object]) -> None:
        self._run = run
        self._reason = remembering(4096, lambda case: case.model)(self._refusal_of)

    def explain(self, model: ModelProto, inputs: Arrays, refusal: Unsupported) -> Unsupported | Failure:
        if len(model.graph.node) <= 1:
            return refusal
        try:
            for case in _single_nodes(Graph.from_model(model), inputs):
                if (reason := self._reason(case)) is not None:
                    return Unsupported(reason, refusal.stage)
        except CannotJudge:
            return refusal
        return refused_together(refusal)

    def _refusal_of(self, case: GraphCase) -> str | None:
        try:
            self._run(case.model, case.inputs)
        except Unsupported as refusal:
            return str(refusal)
        return None


def refused_together(refusal: Unsupported) -> Failure:
    summary = f"the graph was refused, though each of its nodes is accepted alone: {refusal}"
    return Failure(Cause.REFUSED, summary, stage=refusal.stage)


def _single_nodes(graph: Graph, inputs: Arrays) -> Iterator[GraphCase]:
    values = Evaluator().tensors(graph, inputs)
    for node in graph.nodes:
        # Names by position, so that equal nodes give equal models.
        names = {name: f"v{index}" for index, name in enumerate((*node.inputs, *node.outputs)) if name}
        given = [name for name in node.inputs if name]
        constants = {names[name]: values[name] for name in given if name in graph.constants}
        fed = {names[name]: values[name] for name in given if name not in graph.constants}
        outputs = {names[name]: Signature.of(values[name]) for name in node.outputs if name}
        signatures = {name: Signature.of(array) for name, array in fed.items()}
        alone = Graph(signatures, constants, (replace(node.renamed(names), name=""),), outputs, graph.opset)
        yield GraphCase(alone.to_model(), fed)
