"""Backends that rewrite graphs as an optimiser does: one legally, and the others with a planted bug."""

import numpy as np

from graphcert import Description, Numerics
from graphcert.ops.custom import read_model
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Node
from graphcert.tensors.types import type_of


class Rewriting:
    """Computes one node after another, unless `fused` has a result for a node from the operands of its producers."""

    def describe(self):
        return Description(opset=99, numerics=Numerics(accumulator="float32"))

    def compile(self, model):
        graph = read_model(model)
        makers = {node.outputs[0]: node for node in graph.nodes}

        def run(inputs):
            values, evaluator = {**graph.constants, **inputs}, Evaluator()
            for node in graph.nodes:
                results = evaluator.node(node, [values[name] if name else None for name in node.inputs])
                fused = self.fused(graph, node, [makers.get(name) for name in node.inputs], values)
                values.update(zip(node.outputs, results if fused is None else [fused], strict=False))
            return {name: values[name] for name in graph.outputs}

        return run


def compute(op, *operands):
    return Evaluator().node(Node(op, ("",) * len(operands), ("y",)), operands)[0]


class Regrouping(Rewriting):
    """Reassociates and distributes float arithmetic across nodes, also across those whose results are returned."""

    def fused(self, graph, node, makers, values):
        if len(makers) != 2 or makers[0] is None or len(makers[0].inputs) != 2 or "" in node.inputs + makers[0].inputs:
            return None
        (a, b), c, pair = (values[name] for name in makers[0].inputs), values[node.inputs[1]], (makers[0].op, node.op)
        # No reading of ONNX lets a compiler regroup its way into, or out of, the ends of a type's range.
        if not all(type_of(x).is_float and _is_moderate(x) for x in (a, b, c)):
            return None
        if pair in (("Add", "Add"), ("Add", "Sub"), ("Mul", "Mul"), ("Mul", "Div")):
            return compute(pair[0], a, compute(pair[1], b, c))
        if pair in (("Sub", "Sub"), ("Div", "Div")):
            return compute(pair[0], a, compute("Add" if pair[0] == "Sub" else "Mul", b, c))
        if pair[0] in ("Add", "Sub") and (pair[1] in ("Mul", "Div") or (pair[1] == "MatMul" and a.shape == b.shape)):
            return compute(pair[0], compute(pair[1], a, c), compute(pair[1], b, c))
        if pair == ("Mul", "MatMul") and b.ndim == 0:
            return compute("Mul", compute("MatMul", a, c), b)
        if pair == ("MatMul", "Mul") and c.ndim == 0:
            return compute("MatMul", a, compute("Mul", b, c))
        if pair == ("MatMul", "MatMul") and b.ndim == c.ndim == 2:
            return compute("MatMul", a, compute("MatMul", b, c))
        return None


def _is_moderate(x):
    sizes, limit = np.abs(x.astype(np.float64)), type_of(x).smallest_normal ** -0.4
    return bool(((sizes == 0) | ((sizes > 1 / limit) & (sizes < limit))).all())


def _is_inner(graph, maker, op):
    return maker is not None and maker.op == op and maker.outputs[0] not in graph.outputs


class Careless(Rewriting):
    """Has three bugs. Two need a pair of nodes with nothing observed in between."""

    def fused(self, graph, node, makers, values):
        if node.op == "Transpose" and _is_inner(graph, makers[0], "Transpose"):  # taken to cancel
            x = values[makers[0].inputs[0]]
            return x.reshape(Evaluator().node(node, [values[node.inputs[0]]])[0].shape)
        if node.op == "MatMul" and _is_inner(graph, makers[0], "Mul"):  # the factor is lost
            x, scaled = values[makers[0].inputs[0]], values[node.inputs[0]]
            return compute("MatMul", np.broadcast_to(x, scaled.shape), values[node.inputs[1]])
        if node.op == "Sqrt" and values[node.inputs[0]].size:
            raise RuntimeError(f"no tile for '{node.inputs[0]}' of {values[node.inputs[0]].size} elements")
        return None


class Skewed(Rewriting):
    """The node of this name is 0.1% off; if `fused_only`, just when its result is not an output."""

    def __init__(self, node: str, fused_only: bool = False):
        self.node, self.fused_only = node, fused_only

    def fused(self, graph, node, makers, values):
        if node.name != self.node or (self.fused_only and node.outputs[0] in graph.outputs):
            return None
        plain = Evaluator().node(node, [values[name] for name in node.inputs])[0]
        return plain * plain.dtype.type(1.001)


class Forgetful(Rewriting):
    """Removes every Dropout."""

    def fused(self, graph, node, makers, values):
        return values[node.inputs[0]] if node.op == "Dropout" and len(node.outputs) == 1 else None


class Pipeline(Careless):
    """Each of its bugs is in passes that can be disabled, but for the one in Abs, which is a kernel's."""

    def __init__(self):
        self.disabled = set()

    def passes(self):
        return ["Tidy", "CancelTransposes", "FoldScale", "FoldScaleAgain", "LowerSqrt"]

    def disable(self, passes):
        self.disabled = set(passes)

    def compile(self, model, fired=None):
        ops = {node.op_type for node in model.graph.node}
        if fired is not None:
            fired.update(name for op in ops for name in _PASSES.get(op, ()) if name not in self.disabled)
        return super().compile(model)

    def fused(self, graph, node, makers, values):
        if node.op == "Abs":
            return values[node.inputs[0]]
        return super().fused(graph, node, makers, values) if set(_PASSES.get(node.op, ())) - self.disabled else None


_PASSES = {"Transpose": ["CancelTransposes"], "MatMul": ["FoldScale", "FoldScaleAgain"], "Sqrt": ["LowerSqrt"]}


class Single(Rewriting):
    """Computes float64 in float32. Its Floor is wrong besides."""

    def fused(self, graph, node, makers, values):
        operands = [values[name] for name in node.inputs]
        if node.op == "Floor":
            return operands[0]
        return compute(node.op, *(x.astype(np.float32) for x in operands)).astype(operands[0].dtype)
