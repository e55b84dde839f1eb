"""An ONNX model as a function that a framework can trace and differentiate."""

import zlib
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any, Self

import onnx
from onnx.inliner import inline_local_functions

from graphcert import Unsupported
from graphcert_backends._adapting import Compiled, Positional
from graphcert_backends.frameworks.kernels import Kernels, Shape, Tensor
from graphcert_backends.frameworks.operators import OPERATORS
from graphcert_backends.frameworks.translation import DOMAINS, Translation

OPSETS = range(7, 24)
# By their results, the MatMul nodes that are quantised, each with what multiplies two float32 matrices for it.
Products = Mapping[str, Callable[[Tensor, Tensor], Tensor]]


class Graph:
    """A model in the form that the frameworks evaluate.

    Raises `Unsupported` for an operator or a type outside the table. `variable` initializers are given later.
    `shapes` gives the shape of each input whose lengths the model leaves open.
    """

    def __init__(
        self, model: onnx.ModelProto, variable: Collection[str] = (), shapes: Mapping[str, Shape] | None = None
    ) -> None:
        graph = (_inlined(model) if model.functions else model).graph
        opset = next((entry.version for entry in model.opset_import if entry.domain in DOMAINS), OPSETS[-1])
        if opset not in OPSETS:
            raise Unsupported(f"opset {opset} is not implemented")
        translation = Translation(graph, opset, variable, shapes or {})
        self.constants, self.nodes = translation.constants, translation.nodes
        self.inputs = translation.inputs  # each with an example
        self.outputs = [value.name for value in graph.output]
        # Inductor has one generator for a whole graph, so the nodes' seeds decide where that starts.
        seeds = [node.get("seed") for node in self.nodes if node.get("seed") is not None]
        self.seed = zlib.crc32(repr(seeds).encode()) if seeds else 0

    @classmethod
    def for_inputs(cls, model: onnx.ModelProto, inputs: Mapping[str, Any]) -> Self:
        return cls(model, shapes={name: x.shape for name, x in inputs.items()})

    def require_no_draws(self) -> None:
        """Raise `Unsupported` for a random node. A route calls this if its programs keep no generator between runs."""
        if any(
            node.op.startswith(("Random", "Bernoulli")) or (node.op == "Dropout" and node.get("training_mode"))
            for node in self.nodes
        ):
            raise Unsupported("random nodes are not translated on this route")

    def by_name(self, function: Positional) -> Compiled:
        """Wrap a function that takes the inputs and gives the outputs by position."""
        return lambda inputs: dict(zip(self.outputs, function(*map(inputs.get, self.inputs)), strict=True))

    def results(self, kernels: Kernels, given: Mapping[str, Tensor]) -> list[Tensor]:
        """Compute the outputs, in order, from the inputs and the constants."""
        values = self.evaluate(kernels, given, {}, {})
        return [values[name] for name in self.outputs]

    def evaluate(
        self, kernels: Kernels, given: Mapping[str, Tensor], taps: Mapping[str, Tensor], products: Products
    ) -> dict[str, Tensor]:
        """Compute every tensor. A tap is a zero added to a tensor, so that autodiff gives that tensor's gradient."""
        values = {name: value + taps[name] if name in taps else value for name, value in given.items()}
        for node in self.nodes:
            operands = [values[name] if name else None for name in node.inputs]
            if node.outputs[0] in products:
                a, b = (kernels.cast(each, kernels.xp.float32) for each in operands)
                y = products[node.outputs[0]](a.reshape(-1, b.shape[0]), b)
                results = kernels.cast(y.reshape(*a.shape[:-1], -1), values[node.inputs[0]].dtype)
            else:
                results = kernels.forms[node.op](kernels, node, *operands) if node.op in kernels.forms else None
                results = OPERATORS[node.op](kernels, node, *operands) if results is None else results
            for name, value in zip(node.outputs, results if isinstance(results, tuple) else (results,), strict=False):
                values[name] = value + taps[name] if name in taps else value
        return values


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    if any(function.attribute_proto for function in model.functions):
        raise Unsupported("ONNX's inliner loses the defaults of a function's attributes")
    return inline_local_functions(model)


def for_each_shape(model: onnx.ModelProto, build: Callable[[Graph], Compiled]) -> Compiled:
    """Build a function for each set of input shapes when it is first needed, and at once if the model fixes them."""
    built = cache(lambda shapes: build(Graph(model, shapes=dict(shapes))))
    declared = {value.name: value.type.tensor_type.shape.dim for value in model.graph.input}
    if all(dim.HasField("dim_value") for dims in declared.values() for dim in dims):
        return built(())
    return lambda inputs: built(tuple((name, x.shape) for name, x in inputs.items()))(inputs)
