"""An ONNX model as a function that a framework can trace and differentiate."""

import zlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import onnx

from graphcert import Unsupported
from graphcert_backends.frameworks.kernels import Array, Kernels, Tensor
from graphcert_backends.frameworks.operators import OPERATORS, SETTINGS, TYPES, Node

OPSETS = range(7, 24)
_DOMAINS = ("", "ai.onnx")
# By their results, the MatMul nodes that are quantised, each with what multiplies two float32 matrices for it.
Products = Mapping[str, Callable[[Tensor, Tensor], Tensor]]
_NONE: Products = {}


class Graph:
    """A model in the form that the frameworks evaluate.

    Raises `Unsupported` for an operator or a type outside the table. `variable` initializers are given later.
    """

    def __init__(self, model: onnx.ModelProto, variable: Collection[str] = ()) -> None:
        graph = model.graph
        opset = next((entry.version for entry in model.opset_import if entry.domain in _DOMAINS), OPSETS[-1])
        if opset not in OPSETS:
            raise Unsupported(f"opset {opset} is not implemented")
        for value in graph.input:
            _require_type(value.type.tensor_type.elem_type)
        for tensor in graph.initializer:
            _require_type(tensor.data_type)
        self.constants = {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer if t.name not in variable}
        fed = {value.name for value in graph.input}
        fixed = {name: array for name, array in self.constants.items() if name not in fed}
        self.nodes = [_node(node, opset, fixed) for node in graph.node]
        self.outputs = [value.name for value in graph.output]
        # Inductor has one generator for a whole graph, so the nodes' seeds decide where that starts.
        seeds = [node.get("seed") for node in self.nodes if node.get("seed") is not None]
        self.seed = zlib.crc32(repr(seeds).encode()) if seeds else 0

    def evaluate(
        self, kernels: Kernels, given: Mapping[str, Tensor], taps: Mapping[str, Tensor], products: Products = _NONE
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
                results = OPERATORS[node.op](kernels, node, *operands)
            for name, value in zip(node.outputs, results if isinstance(results, tuple) else (results,), strict=False):
                values[name] = value + taps[name] if name in taps else value
        return values


def _require_type(code: int) -> None:
    if code not in TYPES:
        raise Unsupported(f"type {onnx.TensorProto.DataType.Name(code).lower()} is not implemented")


def _node(node: onnx.NodeProto, opset: int, constants: Mapping[str, Array]) -> Node:
    if node.domain not in _DOMAINS or node.op_type not in OPERATORS:
        raise Unsupported(f"operator {node.op_type} is not among the training suite's")
    attributes: dict[str, Any] = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    for key in ("to", "dtype", "output_dtype"):
        if attributes.get(key):
            _require_type(attributes[key])
    inputs = list(node.input)
    if node.op_type in SETTINGS:
        settings = {key: name for key, name in zip(SETTINGS[node.op_type], inputs[1:], strict=False) if name}
        if not constants.get(settings.get("training_mode", ""), False):
            settings.pop("ratio", None)  # outside training it has no effect
        for key, name in settings.items():
            if name not in constants:
                raise Unsupported(f"the {key} of {node.op_type} must be a constant")
            attributes[key] = constants[name].tolist()
        inputs = inputs[:1]
    return Node(node.op_type, inputs, list(node.output), attributes, opset)
