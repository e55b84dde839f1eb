"""Backends that are right on small cases only, or that compute in ways which a declaration describes."""

import numpy as np

from graphcert import Description, Numerics, Unsupported
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.tensors.rounding import as_float64, round_to, store
from graphcert.tensors.types import type_of


class Plain:
    """Right, unless a subclass changes a `node`."""

    def describe(self):
        return Description(version="1", opset=99, numerics=Numerics(accumulator="float32"))

    def compile(self, model):
        graph = Graph.from_model(model)

        def run(inputs):
            values = {**graph.constants, **inputs}
            for node in graph.nodes:
                values.update(
                    zip(node.outputs, self.node(node, [values.get(name) for name in node.inputs]), strict=False)
                )
            return {name: values[name] for name in graph.outputs}

        return run

    def node(self, node, operands):
        return Evaluator().node(node, operands)


class LongAxis(Plain):
    """A product with an axis of 384 or more, and another of 8 or more, is garbage."""

    def node(self, node, operands):
        results = super().node(node, operands)
        lengths = sorted((*results[0].shape[-2:], operands[0].shape[-1])) if node.op == "MatMul" else [0, 0]
        return [results[0] + 1000] if lengths[-1] >= 384 and lengths[-2:][0] >= 8 else results


class ThirteenthRun(Plain):
    def compile(self, model):
        run, runs = super().compile(model), iter(range(10**9))
        return lambda inputs: {name: y * 0 for name, y in run(inputs).items()} if next(runs) >= 12 else run(inputs)


class LastTerm(Plain):
    """A product loses its 513th term."""

    def node(self, node, operands):
        if node.op == "MatMul" and operands[0].shape[-1] > 512:
            operands = [np.where(np.arange(operands[0].shape[-1]) == 512, 0, operands[0]), operands[1]]
        return super().node(node, operands)


class OneValue(Plain):
    """Tanh is wrong for about one value in 100,000, whatever the size."""

    def node(self, node, operands):
        (y,) = super().node(node, operands)
        return [np.where((operands[0] > 0.5) & (operands[0] < 0.5001), 0, y)]


class CoarseWhenLarge(Plain):
    """Large float32 operands are rounded to float16's 11 bits, which leaves small whole numbers as they are."""

    def node(self, node, operands):
        is_large = any(x is not None and x.size > 20_000 for x in operands)
        return super().node(node, [shortened(x, 11) if is_large else x for x in operands])


class RefusesLarge(Plain):
    def node(self, node, operands):
        if any(x is not None and max(x.shape, default=0) > 8192 for x in operands):
            raise Unsupported(f"an axis of {max(operands[0].shape)} does not fit the DMA engine")
        return super().node(node, operands)


class Threaded(Plain):
    """Wrong on several threads."""

    def __init__(self, threads: int = 1):
        self.threads = threads

    def node(self, node, operands):
        return [y + (self.threads > 1 and y.size > 100) for y in super().node(node, operands)]


class TakesAnyOption(Plain):
    def __init__(self, **options):
        assert not options


def shortened(x, bits):
    if x is None or x.dtype != np.float32:
        return x
    fraction, exponent = np.frexp(x)
    return np.asarray(np.ldexp(np.rint(fraction * 2**bits), exponent - bits))


class Habit(Plain):
    """It computes in one unusual way, and declares nothing."""

    def __init__(self, habit: str):
        self.habit = habit

    def describe(self):
        return Description(opset=99)

    def node(self, node, operands):
        x, is_product = operands[0], node.op in ("MatMul", "Conv")
        if self.habit == "tf32" and is_product:
            operands = [shortened(each, 11) for each in operands]
        if self.habit == "coarse":
            operands = [shortened(each, 11) for each in operands]
        y, *others = super().node(node, operands)
        if self.habit == "truncates" and node.op == "Cast" and type_of(y).is_float:
            x = as_float64(x)
            y = store(np.where(x < 0, round_to(x, type_of(y), "up"), round_to(x, type_of(y), "down")), type_of(y))
        if self.habit == "rounds" and node.op == "Cast" and not type_of(y).is_float:
            y = np.rint(as_float64(x)).astype(y.dtype)
        if self.habit == "narrow-sums" and node.op == "ReduceSum":
            y = np.cumsum(x, 1, x.dtype)[:, -1:]
        if self.habit == "transforms" and node.op == "Conv" and operands[1].shape[-1] > 1:
            y = y + np.float32(2**-14)
        return [y, *others]
