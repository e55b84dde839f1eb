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


class ScaledOutput(Undeclared):
    """The output of this name is too large by a factor."""

    def __init__(self, output: str, factor: float):
        super().__init__()
        self.output, self.factor = output, factor

    def compile(self, model):
        run = super().compile(model)
        return lambda inputs: {name: x * self.factor if name == self.output else x for name, x in run(inputs).items()}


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


class WrongDecoder(OnnxRuntime):
    """One node of an int4 decoder has a fault; if `hidden`, only while its first result is not returned.

    `gain` makes its result 2% too large. An attention may also rotate by the next `position`, have a `mask` that shows
    each of 16 tokens the next, or a `window` that hides the first from the last, or give one `head` a scale that is
    1.5 times too large.
    """

    def __init__(self, node: str, fault: str, hidden: bool = False):
        super().__init__()
        self.node, self.fault, self.hidden = node, fault, hidden

    def compile(self, model):
        returned, nodes = {value.name for value in model.graph.output}, []

        def step(op, x, *constants):
            names = [f"fault{len(model.graph.initializer) + at}" for at in range(len(constants))]
            model.graph.initializer.extend(map(onnx.numpy_helper.from_array, constants, names))
            return helper.make_node(op, [x, *names], [f"{x}/{names[0]}"])

        for node in onnx.GraphProto(node=model.graph.node).node:
            before, after = [], []
            if node.name != self.node or (self.hidden and node.output[0] in returned):
                pass
            elif self.fault == "gain":
                after = [step("Mul", f"{node.output[0]}/right", np.float32(1.02))]
                after[0].output[0], node.output[0] = node.output[0], after[0].input[0]
            elif self.fault == "position":
                before = [step("Slice", table, np.array([1]), np.array([2**20])) for table in node.input[7:9]]
                node.input[7:9] = [each.output[0] for each in before]
            elif self.fault == "mask":
                model.graph.initializer.append(
                    onnx.numpy_helper.from_array(np.triu(np.full((1, 1, 16, 16), -1e9, "f"), 2), "ahead")
                )
                node.input[9:] = ["", "ahead"]
                node.attribute.append(helper.make_attribute("causal", 0))
            elif self.fault == "window":
                kept = onnx.NodeProto(attribute=[each for each in node.attribute if each.name != "local_window_size"])
                del node.attribute[:]
                node.attribute.extend([*kept.attribute, helper.make_attribute("local_window_size", 15)])
            else:
                heads, shared = (helper.get_node_attr_value(node, name) for name in ("num_heads", "kv_num_heads"))
                size = 2 * next(each for each in model.graph.initializer if each.name == node.input[7]).dims[1]
                before = [step("Mul", node.input[0], np.float32([1.5, *[1] * (heads + 2 * shared - 1)]).repeat(size))]
                node.input[0] = before[0].output[0]
            nodes += [*before, node, *after]
        del model.graph.node[:]
        model.graph.node.extend(nodes)
        return super().compile(model)
