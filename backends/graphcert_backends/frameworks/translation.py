"""Turning ONNX's nodes into those of the table, for one set of input shapes.

A framework traces with fixed shapes. So shapes, axes and the like are worked out here, by ONNX's own inference and
evaluator, and an operator that the table lacks is replaced by the function body in its schema.
"""

import contextlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from onnx import FunctionProto, GraphProto, NodeProto, TypeProto, helper, numpy_helper, shape_inference

from graphcert import Unsupported
from graphcert_backends.frameworks.kernels import Array
from graphcert_backends.frameworks.layers import needs_its_body
from graphcert_backends.frameworks.nodes import TYPES, Node
from graphcert_backends.frameworks.operators import FOLDED, OPERATORS, SETTINGS
from graphcert_backends.frameworks.quantized import Grid, grid_of
from graphcert_backends.frameworks.windows import resize_plan

DOMAINS = ("", "ai.onnx")
_QUANTIZING = ("QuantizeLinear", "DequantizeLinear")


def require_type(code: int) -> None:
    if code not in TYPES:
        raise Unsupported(f"type {onnx.TensorProto.DataType.Name(code).lower()} is not implemented")


class Translation:
    """A graph's `nodes` in the table's form, and its `constants`, which include the results of folded nodes.

    The `variable` initializers are left out of the constants. `inputs` has an example of each input that is fed.
    """

    def __init__(
        self, graph: GraphProto, opset: int, variable: Collection[str], shapes: Mapping[str, Sequence[int]]
    ) -> None:
        self.nodes: list[Node] = []
        self.constants = {x.name: numpy_helper.to_array(x) for x in graph.initializer if x.name not in variable}
        self._types = {x.name: helper.make_tensor_type_proto(x.data_type, x.dims) for x in graph.initializer}
        for value in graph.input:
            code = value.type.tensor_type.elem_type
            self._types[value.name] = (
                helper.make_tensor_type_proto(code, shapes[value.name]) if value.name in shapes else value.type
            )
        for each in self._types.values():
            require_type(each.tensor_type.elem_type)
        fed, weights = {value.name for value in graph.input}, {x.name for x in graph.initializer}
        self.inputs = {x.name: self._ones(x.name) for x in graph.input if x.name not in weights}
        self._known: dict[str, Array | None] = {name: x for name, x in self.constants.items() if name not in fed}
        self._makers: dict[str, tuple[NodeProto, int]] = {}
        self._sources: dict[tuple[str, Grid], str] = {}  # what each quantised tensor was made from
        self._add(graph.node, opset)

    def _add(self, protos: Iterable[NodeProto], opset: int) -> None:
        for proto in protos:
            if proto.domain not in DOMAINS or not onnx.defs.has(proto.op_type, opset):
                raise Unsupported(f"operator {proto.op_type} is not translated")
            schema = onnx.defs.get_schema(proto.op_type, opset)
            attributes = {each.name: helper.get_attribute_value(each) for each in proto.attribute}
            node = Node(proto.op_type, list(proto.input), list(proto.output), attributes, opset)
            codes = [self._code(name) for name in node.inputs]
            if node.op not in (*OPERATORS, *FOLDED) or needs_its_body(node, [*map(self._shape, node.inputs)], codes):
                self._add_body(proto, schema)
                continue
            self._makers |= dict.fromkeys(node.outputs, (proto, opset))
            if node.op in FOLDED:
                self._fold(node)
            else:
                node = self._with_settings(node)
                self._infer(proto, schema, opset)
                self.nodes.append(self._with_grid(node) if node.op in _QUANTIZING else node)

    def _fold(self, node: Node) -> None:
        if "sparse_value" in node.attributes:
            raise Unsupported("a sparse Constant is not implemented")
        if (value := self._value(name := node.outputs[0])) is None:
            raise Unsupported(f"the operands of {node.op} must be constants, or follow from fixed shapes")
        require_type(code := helper.np_dtype_to_tensor_dtype(value.dtype))
        self.constants[name], self._types[name] = value, helper.make_tensor_type_proto(code, value.shape)

    def _with_settings(self, node: Node) -> Node:
        attributes, settings = dict(node.attributes), SETTINGS.get(node.op, {})
        if node.op == "ConstantOfShape" and "value" in attributes:
            value = attributes["value"]
            attributes |= {"dtype": value.data_type, "value": numpy_helper.to_array(value).item()}
        for key in ("to", "dtype", "output_dtype"):
            if attributes.get(key):
                require_type(attributes[key])
        for at, key in settings.items():
            is_idle = key == "roi" or (key == "ratio" and not attributes.get("training_mode"))
            if any(node.inputs[at : at + 1]) and not is_idle:
                if (value := self._value(node.inputs[at])) is None:
                    raise Unsupported(f"the {key} of {node.op} must be a constant, or follow from fixed shapes")
                attributes[key] = value.tolist()
        kept = [name for at, name in enumerate(node.inputs) if at not in settings]
        node = replace(node, inputs=kept, attributes=attributes)
        if node.op == "Resize":  # in exact fractions, which a tracer cannot follow
            if (shape := self._shape(kept[0])) is None:
                raise Unsupported("the shape of Resize's operand is not known")
            attributes["plan"] = resize_plan(node, shape)
        return node

    def _with_grid(self, node: Node) -> Node:
        """Note a constant grid. A node that undoes a quantisation gets what was quantised as a fourth operand."""
        x, y = node.inputs[0], node.outputs[0]
        floats, steps = (x, y) if node.op == "QuantizeLinear" else (y, x)
        types = [TYPES.get(self._code(name), "") for name in (floats, steps)]
        parameters = [value for name in node.inputs[1:] if (value := self._known.get(name)) is not None]
        is_constant = len(parameters) == len(list(filter(None, node.inputs[1:])))
        if not (is_constant and types[0] == "float32" and (grid := grid_of(node, types[1], *parameters))):
            return node
        inputs = [*node.inputs, ""][:3]
        if node.op == "QuantizeLinear":
            self._sources[steps, grid] = floats
        elif source := self._sources.get((steps, grid)):
            inputs.append(source)
        return replace(node, inputs=inputs, attributes={**node.attributes, "grid": grid})

    def _infer(self, proto: NodeProto, schema: Any, opset: int) -> None:
        names = list(filter(None, proto.input))
        if all(name in self._types for name in names):
            settings = (name for at, name in enumerate(proto.input) if at in SETTINGS.get(proto.op_type, ()))
            data = {name: numpy_helper.from_array(x) for name in settings if (x := self._known.get(name)) is not None}
            types, imports = {name: self._types[name] for name in names}, [helper.make_opsetid("", opset)]
            with contextlib.suppress(shape_inference.InferenceError, onnx.checker.ValidationError):  # the shape is open
                self._types |= shape_inference.infer_node_outputs(schema, proto, types, data, opset_imports=imports)

    def _code(self, name: str) -> int:
        """Return ONNX's code for a tensor's element type, or 0 if that is not known."""
        return self._types.get(name, TypeProto()).tensor_type.elem_type

    def _shape(self, name: str) -> list[int] | None:
        tensor = self._types.get(name, TypeProto()).tensor_type
        is_known = tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)
        return [dim.dim_value for dim in tensor.shape.dim] if is_known else None

    def _ones(self, name: str) -> Array:
        dtype = helper.tensor_dtype_to_np_dtype(self._code(name))
        return np.broadcast_to(np.ones((), dtype), self._shape(name) or ())

    def _value(self, name: str) -> Array | None:
        """Work out a tensor that follows from constants and shapes, or give None."""
        if name not in self._known and name in self._makers:
            proto, opset = self._makers[name]
            if proto.op_type in ("Shape", "Size"):
                shape = self._shape(proto.input[0])
                operands = {proto.input[0]: None if shape is None else np.broadcast_to(False, shape)}
            else:
                operands = {each: self._value(each) for each in proto.input if each}
            is_random = proto.op_type.startswith(("Random", "Bernoulli", "Dropout"))
            if is_random or any(each is None for each in operands.values()):
                self._known[name] = None
            else:
                from onnx.reference import ReferenceEvaluator  # which takes long to import

                ends = ([onnx.ValueInfoProto(name=each) for each in side] for side in (operands, proto.output))
                alone = GraphProto(node=[proto], input=next(ends), output=next(ends))
                results = ReferenceEvaluator(alone, opsets={"": opset}).run(None, operands)
                self._known |= dict(zip(proto.output, map(np.asarray, results), strict=False))
        return self._known.get(name)

    def _add_body(self, proto: NodeProto, schema: Any) -> None:
        call = NodeProto()
        call.CopyFrom(proto)
        given = {each.name for each in proto.attribute}
        call.attribute.extend(
            x.default_value for x in schema.attributes.values() if x.default_value.name and x.name not in given
        )
        body = schema.function_body if schema.has_function else FunctionProto()
        if schema.has_context_dependent_function:
            types = [self._types.get(name, TypeProto()).SerializeToString() for name in proto.input]
            body = FunctionProto.FromString(schema.get_context_dependent_function(call.SerializeToString(), types))
        if not body.node:
            raise Unsupported(f"operator {proto.op_type} is not translated")
        values, prefix = {each.name: each for each in call.attribute}, next(filter(None, proto.output))
        names = {"": ""} | dict.fromkeys(body.input, "") | dict(zip(body.input, proto.input, strict=False))
        names |= {inner: outer for inner, outer in zip(body.output, proto.output, strict=False) if outer}
        nodes = []
        for each in body.node:
            inputs, outputs = ([names.get(x, f"{prefix}/{x}") for x in side] for side in (each.input, each.output))
            nodes.append(helper.make_node(each.op_type, inputs, outputs, domain=each.domain))
            for attribute in each.attribute:
                if value := values.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
                    nodes[-1].attribute.append(value)
                    nodes[-1].attribute[-1].name = attribute.name
        self._add(nodes, next(each.version for each in body.opset_import if each.domain in DOMAINS))
