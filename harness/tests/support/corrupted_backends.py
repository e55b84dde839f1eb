"""onnxruntime with one fault, or with ONNX's own function bodies in place of its kernels."""

import numpy as np
import onnx
import onnx.inliner
from onnx import TensorProto, helper

from graphcert import Description, Unsupported
from graphcert_backends.onnxruntime import OnnxRuntime


class Undeclared(OnnxRuntime):
    """Right, and declares no numerics."""

    def describe(self):
        return Description(opset=super().describe().opset)


class Scaled(Undeclared):
    """The nodes of these names or operators are too large by a factor; if `hidden`, only while not returned."""

    def __init__(self, nodes: str, factor: float = 1.5, hidden: bool = False):
        super().__init__()
        self.nodes, self.factor, self.hidden = nodes.split("+"), factor, hidden

    def compile(self, model):
        returned = {value.name for value in model.graph.output}
        corrupted = onnx.ModelProto()
        corrupted.CopyFrom(model)
        del corrupted.graph.node[:]
        for node in model.graph.node:
            corrupted.graph.node.append(node)
            if {node.name, node.op_type}.isdisjoint(self.nodes) or (self.hidden and node.output[0] in returned):
                continue
            name = node.output[0]
            corrupted.graph.node[-1].output[0] = right = f"{name}/right"
            steps = [
                helper.make_node("Cast", [right], [f"{name}/wide"], to=TensorProto.DOUBLE),
                helper.make_node(
                    "Constant", [], [f"{name}/factor"], value=onnx.numpy_helper.from_array(np.float64(self.factor))
                ),
                helper.make_node("Mul", [f"{name}/wide", f"{name}/factor"], [f"{name}/scaled"]),
                helper.make_node("Cast", [f"{name}/scaled"], [name], to=_type_of(node, model)),
            ]
            corrupted.graph.node.extend(steps)
        return super().compile(corrupted)


def _type_of(node, model):
    if node.op_type.endswith("Integer"):
        return TensorProto.INT32
    types = {value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)}
    return TensorProto.FLOAT16 if TensorProto.FLOAT16 in types else TensorProto.FLOAT


class Zeros(OnnxRuntime):
    """All zeros; if `alone`, only when a large model returns a single tensor, as with a bad memory plan."""

    def __init__(self, alone: bool = False):
        super().__init__(optimization="off")
        self.alone = alone

    def compile(self, model):
        run = super().compile(model)
        if self.alone and (len(model.graph.output) > 1 or len(model.graph.node) < 10):
            return run
        return lambda inputs: {name: np.zeros_like(value) for name, value in run(inputs).items()}


class Dodging(OnnxRuntime):
    """It is wrong on a long axis, or else refuses that."""

    def __init__(self, refuses: bool = True, longest: int = 64):
        super().__init__()
        self.refuses, self.longest = refuses, longest

    def compile(self, model):
        run = super().compile(model)

        def dodging(inputs):
            if all(max(value.shape, default=0) <= self.longest for value in inputs.values()):
                return run(inputs)
            if self.refuses:
                raise Unsupported(f"an axis longer than {self.longest}")
            return {name: value + 1 for name, value in run(inputs).items()}

        return dodging


class Bodies(OnnxRuntime):
    def __init__(self):
        super().__init__(optimization="off")

    def compile(self, model):
        typed = onnx.shape_inference.infer_shapes(model)
        for tensor in typed.graph.initializer:
            typed.graph.value_info.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        called = [("", node.op_type) for node in typed.graph.node]
        try:
            expanded = onnx.inliner.inline_selected_functions(
                typed, called, exclude=False, inline_schema_functions=True
            )
        except (RuntimeError, onnx.checker.ValidationError) as error:
            raise Unsupported(error) from error
        return super().compile(expanded)
