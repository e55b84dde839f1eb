"""A backend with a harmless deviation, a real bug, or both."""

import itertools
import os
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
from onnx.reference import ReferenceEvaluator

from graphcert import Description, Numerics, Unsupported
from graphcert.ops.custom import read_model
from graphcert.ops.evaluate import Evaluator

DEVIATIONS = {
    "half": lambda y: y.astype(np.float16),
    "bfloat16": lambda y: y.astype(ml_dtypes.bfloat16),
    "noise": lambda y: y * np.float32(1.00002),
    "table": lambda y: np.round(y * 4096) / 4096,
    "flush": lambda y: np.where(np.abs(y) < 2.0**-6, 0, y) if y.size == 1 else np.where(np.abs(y) < 2.0**-14, 0, y),
}
BUGS = {
    "sign": np.negative,
    "double": lambda y: 2 * y,
    "tenth": lambda y: y * 1.1,
    "offset": lambda y: y + 1,
    "tail": lambda y: np.where(np.arange(y.size).reshape(y.shape) < y.size - 1, y, y + 3),
    "nan": lambda y: np.where(y > 0.5, np.nan, y),
}


class Flawed:
    """The `deviation` touches each float32 result. The `bug`, or the `gain`, touches float results of `op`.

    The bug needs over `above` elements, the `attribute` and the `dtype` if those are given, and `after` earlier runs.
    With `fused` it is in the pass Fuse, and goes away when the result is returned.
    """

    def __init__(
        self,
        deviation: str = "",
        op: str = "",
        bug: str = "",
        gain: float = 1.0,
        above: int = 0,
        attribute: str = "",
        dtype: str = "",
        after: int = 0,
        in_pass: str = "",
        fused: bool = False,
        refuses: str = "",
        stalls: int = 0,
        key: str = "",
    ):
        vars(self).update(locals())
        self.disabled, self.compiles = [], 0

    def describe(self):
        public = ("deviation", "op", "bug", "gain", "above", "refuses")
        numerics = Numerics(accumulator="float32")
        return Description(version="1.0", opset=23, numerics=numerics, domains=["*"], public_options=public)

    def passes(self):
        return ["Fold", "Fuse", "Tile"]

    def disable(self, passes):
        self.disabled = passes

    def compile(self, model):
        self.compiles += 1
        if self.stalls and self.compiles > self.stalls:
            Path("stalled").touch()
            while True:
                pass
        graph, runs = read_model(model), []
        if any(node.op == self.refuses for node in graph.nodes):
            raise Unsupported(f"no {self.refuses}")

        @np.errstate(all="ignore")
        def run(inputs):
            values = {**graph.constants, **inputs}
            for node in graph.nodes:
                results = Evaluator().node(node, [values[name] if name else None for name in node.inputs])
                is_hit = self._is_hit(node, graph) and len(runs) >= self.after
                values.update((name, self._flawed(y, is_hit)) for name, y in zip(node.outputs, results, strict=False))
            runs.append(None)
            return {name: values[name] for name in graph.outputs}

        return run

    def _is_hit(self, node, graph):
        is_hidden = self.fused and node.outputs[0] in graph.outputs
        has_attribute = self.attribute in ("", *node.attributes)
        return node.op == self.op and has_attribute and not is_hidden and self.in_pass not in self.disabled

    def _flawed(self, y, is_hit):
        if is_hit and y.dtype.kind == "f" and y.size > self.above and self.dtype in ("", y.dtype.name):
            y = np.asarray(BUGS[self.bug](y) if self.bug else y * self.gain).astype(y.dtype)
        is_touched = self.deviation and y.dtype == np.float32
        return np.asarray(DEVIATIONS[self.deviation](y)).astype(y.dtype) if is_touched else y


class Narrow(Flawed):
    """A backend whose bug spares the sizes that `graphcert probe` tries."""

    def _flawed(self, y, is_hit):
        return super()._flawed(y, is_hit and y.size < 33)


class Truncating(Flawed):
    """A backend that rounds casts to float16 toward zero."""

    def compile(self, model):
        run = super().compile(model)
        graph = read_model(model)

        @np.errstate(all="ignore")
        def truncated(inputs):
            outputs, (x, *_) = run(inputs), {**inputs, **graph.constants}.values()
            for name, y in outputs.items():
                if y.dtype == np.float16 and graph.nodes[0].op == "Cast":
                    outputs[name] = np.where(np.abs(y) > np.abs(x), np.nextafter(y, np.float16(0)), y)
            return outputs

        return truncated


class OnlyWhenLong(Flawed):
    def _is_hit(self, node, graph):
        return len(graph.nodes) > 100 and super()._is_hit(node, graph)


class OnlyOnce(Flawed):
    """A backend whose bug shows in the first model that returns more than one tensor, and never again."""

    victim = None

    def _is_hit(self, node, graph):
        self.victim = self.victim or (len(graph.outputs) > 1 and self.compiles)
        return self.victim == self.compiles and super()._is_hit(node, graph)


class InexactExp(Flawed):
    """A backend whose Exp is 1% off, beside any other bug."""

    def _flawed(self, y, is_hit):
        return super()._flawed(y, True) if is_hit else y * np.float32(1 + 0.01 * (y > 0).all())


class Rescaled:
    """ONNX's own evaluator, which also has operators that graphcert has no rule for, with each output scaled."""

    def __init__(self, gain: float):
        self.gain = np.float32(gain)

    def compile(self, model):
        evaluator = ReferenceEvaluator(model)
        return lambda inputs: {
            n: y * self.gain for n, y in zip(evaluator.output_names, evaluator.run(None, inputs), strict=True)
        }


class Picky:
    def compile(self, model):
        def run(inputs):
            raise ValueError("these inputs do not suit the model")

        return run


class AlwaysFires(Flawed):
    def compile(self, model, fired=None):
        if fired is not None:
            fired.add("Fuse")
        return super().compile(model)


class Reversing(Flawed):
    """A backend that returns the elements of each result in reverse order."""

    def _flawed(self, y, is_hit):
        return np.flip(y)


class Misshapen(Flawed):
    """A backend whose results have the wrong `form`: float64 if wide, an axis more if padded, or else no elements."""

    def __init__(self, form: str, op: str = "", gain: float = 1.0):
        super().__init__(op=op, gain=gain)
        self.change = {"wide": np.float64, "padded": lambda y: y[None], "empty": lambda y: y.ravel()[:0]}[form]

    def compile(self, model):
        run = super().compile(model)
        return lambda inputs: {name: np.asarray(self.change(y)) for name, y in run(inputs).items()}


class Flaky(Flawed):
    """A backend whose bug shows only in the first model that it compiles."""

    def _is_hit(self, node, graph):
        return self.compiles == 1 and super()._is_hit(node, graph)


class Choosy(Flawed):
    """A backend that takes only models of one node, with tensors of one axis at most."""

    def compile(self, model):
        if len(model.graph.node) > 1 or any(len(y.type.tensor_type.shape.dim) > 1 for y in model.graph.output):
            raise Unsupported("too much")
        return super().compile(model)


class Refusing(Flawed):
    """A backend that `refuses` an operator inside bodies and functions too."""

    def compile(self, model):
        if f'op_type: "{self.refuses}"' in str(model):
            raise Unsupported(f"no {self.refuses}")
        return super().compile(model)


class Tiring(Flawed):
    """A backend whose compiled models throw once they have made so many `runs`."""

    def __init__(self, runs: int, op: str = "", gain: float = 1.0, after: int = 0):
        super().__init__(op=op, gain=gain, after=after)
        self.runs = runs

    def compile(self, model):
        run, counter = super().compile(model), itertools.count()

        def tired(inputs):
            if next(counter) >= self.runs:
                raise RuntimeError("out of breath")
            return run(inputs)

        return tired


class CorruptsTheLast(Flawed):
    """A backend that, if it `corrupts`, adds 7 to the last tensor of a sequence or of over two outputs."""

    def __init__(self, corrupts: bool = False, deviation: str = ""):
        super().__init__(deviation=deviation)
        self.corrupts = corrupts

    def describe(self):
        return replace(super().describe(), containers=["sequence"])

    def compile(self, model):
        is_plain = not any(y.type.HasField("sequence_type") for y in model.graph.output)
        run = super().compile(model) if is_plain else lambda x: {"y": [x["x"] * np.float32(1.002), x["x"].copy()]}

        def corrupted(inputs):
            outputs = run(inputs)
            name, last = list(outputs.items())[-1]
            if self.corrupts and (isinstance(last, list) or len(outputs) > 2):
                outputs[name] = (
                    [*last[:-1], last[-1] + 7] if isinstance(last, list) else np.asarray(last + np.float32(7))
                )
            return outputs

        return corrupted


class Biased:
    """A backend whose Bernoulli draws have a chance that is too high by `bias`."""

    def __init__(self, bias: float):
        self.bias, self.rng = bias, np.random.default_rng(0)

    def compile(self, model):
        graph = read_model(model)

        def run(inputs):
            values = {**graph.constants, **inputs}
            for node in graph.nodes:
                x, *_ = operands = [values[name] for name in node.inputs]
                (y,) = Evaluator().node(node, operands)
                if node.op == "Bernoulli":
                    y = (self.rng.random(x.shape) < x + self.bias * (x > 0)).astype(y.dtype)
                values[node.outputs[0]] = y
            return {name: values[name] for name in graph.outputs}

        return run


class Racing:
    """Is wrong in the first run in a folder, or crashes there, and after that in each tenth run of a process."""

    def __init__(self, crashes: bool = False):
        self.crashes, self.runs = crashes, itertools.count(1)

    def compile(self, model):
        def run(inputs):
            is_first = not Path("has-run").exists()
            Path("has-run").touch()
            if is_first and self.crashes:
                os.abort()
            is_wrong = is_first or (next(self.runs) % 10 == 0 and not self.crashes)
            evaluator = ReferenceEvaluator(model)
            return {
                name: y + is_wrong for name, y in zip(evaluator.output_names, evaluator.run(None, inputs), strict=True)
            }

        return run
