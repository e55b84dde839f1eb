"""A compiler of two passes, one of them wrong, in front of ONNX's own evaluator."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import graphcert


def drop_unused(graph: onnx.GraphProto) -> None:
    if any(attribute.HasField("g") for node in graph.node for attribute in node.attribute):
        return  # a subgraph may use any value
    used = {name for node in graph.node for name in node.input} | {value.name for value in graph.output}
    for node in [node for node in graph.node if used.isdisjoint(node.output)]:
        graph.node.remove(node)


def merge_casts(graph: onnx.GraphProto) -> None:
    sources = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Cast"}
    for node in graph.node:
        if node.op_type == "Cast":
            node.input[0] = sources.get(node.input[0], node.input[0])


PASSES = {"merge_casts": merge_casts, "drop_unused": drop_unused}


class Acme:
    disabled: tuple[str, ...] = ()

    def describe(self) -> graphcert.Description:
        return graphcert.Description(version="1.0", device="cpu")

    def passes(self) -> list[str]:
        return list(PASSES)

    def disable(self, names: list[str]) -> None:
        self.disabled = tuple(names)

    def compile(self, model: onnx.ModelProto) -> Callable[[dict[str, np.ndarray]], dict[str, np.ndarray]]:
        for name, rewrite in PASSES.items():
            if name not in self.disabled:
                rewrite(model.graph)
        evaluator = ReferenceEvaluator(model)
        return lambda inputs: dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))
