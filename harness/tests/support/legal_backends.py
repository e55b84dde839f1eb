"""Backends that are right in awkward ways. Whatever the suite holds against one of them is a false alarm."""

import math

import numpy as np

from graphcert import Description, Numerics
from graphcert.interface.containers import items, nesting_of
from graphcert.ops.builder import Builder
from graphcert.ops.custom import read_model
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.families.pooling import counted, geometry, pooled
from graphcert.ops.families.reductions import reduced_axes
from graphcert.ops.families.windows import patches, per_channel, windows
from graphcert.ops.registry import OPERATORS, has_trait
from graphcert.ops.traits import Trait
from graphcert.tensors.rounding import as_float64, round_to, store
from graphcert.tensors.types import FLOAT32, FLOAT64, as_computed, type_of


class Awkward:
    """Rounds every operation `up`, `down` or at `random`, and sums in a random order, rounding each partial sum."""

    def __init__(self, rounding: str = "random", flush: bool = False):
        self.rounding, self.flush = rounding, flush
        self.generator = np.random.default_rng(1)

    def describe(self):
        return Description(opset=99, numerics=Numerics(flushes_subnormals=self.flush))

    def compile(self, model):
        graph = read_model(model)
        plain = {}

        def run(inputs):
            key = tuple(array.shape for array in inputs.values())
            if key not in plain:
                builder = Builder.around(graph, inputs)
                for node in graph.nodes:
                    builder.add_plainly(node)
                plain[key] = builder
            values, makers = {**plain[key].constants, **inputs}, {}
            with np.errstate(all="ignore"):
                for node in plain[key].nodes:
                    results = self.node(node, [self.operand(name, values, makers) for name in node.inputs])
                    values.update(zip(node.outputs, results, strict=False))
                    makers[node.outputs[0]] = node
            return {name: values[name] for name in graph.outputs}

        return run

    def operand(self, name, values, makers):
        return values[name] if name else None

    def rounded(self, x, type_):
        x = as_float64(x)
        down, up = round_to(x, type_, "down"), round_to(x, type_, "up")
        chosen = {"up": up, "down": down}.get(self.rounding)
        x = np.where(self.generator.random(x.shape) < 0.5, down, up) if chosen is None else chosen
        return np.where(np.abs(x) < type_.smallest_normal, 0.0, x) if self.flush else x

    def stored(self, x, type_):
        return store(self.rounded(x, type_), type_)

    def node(self, node, inputs):
        if hasattr(self, node.op) and type_of(inputs[0]).is_float:
            type_ = type_of(inputs[0])
            return [store(getattr(self, node.op)(node, type_, as_float64(inputs[0]), *inputs[1:]), type_)]
        # ONNX or the declared numerics fix how these round.
        is_fixed = node.op in ("Cast", "CastLike") or OPERATORS[node.op].random
        return Evaluator(FLOAT64, store if is_fixed else self.stored, self.generator).node(node, inputs)

    def total(self, terms, type_):
        """Over the last axis: pairwise in a random order, or from one end to the other."""
        terms = terms[..., self.generator.permutation(terms.shape[-1])]
        pairwise = terms.shape[-1] > 64 or self.generator.random() < 0.5
        while terms.shape[-1] > 1:
            count = terms.shape[-1] // 2 if pairwise else 1
            sums = self.rounded(terms[..., :count] + terms[..., count : 2 * count], type_)
            terms = np.concatenate([sums, terms[..., 2 * count :]], axis=-1)
        return np.asarray(terms.sum(-1))

    def MatMul(self, node, type_, a, b):  # noqa: N802
        left, right = np.atleast_2d(a), as_float64(b if b.ndim > 1 else b[:, None])
        products = left[..., :, None, :] * right.swapaxes(-1, -2)[..., None, :, :]
        return self.total(self.rounded(products, type_), type_).reshape(np.matmul(a, as_float64(b)).shape)

    def Conv(self, node, type_, x, w, bias=None):  # noqa: N802
        axes, groups, rank = windows(node, x.shape[2:], w.shape[2:]), node.get("group", 1), x.ndim - 2
        view = patches(np.pad(x, [(0, 0), (0, 0), *((axis.before, axis.after) for axis in axes)]), axes)
        positions, length = view.shape[2 : 2 + rank], math.prod(w.shape[1:])
        columns = np.moveaxis(view, range(2, 2 + rank), range(-rank, 0))
        columns = columns.reshape(len(x), groups, length, math.prod(positions))
        y = self.MatMul(node, type_, as_float64(w).reshape(groups, len(w) // groups, length), columns)
        y = y.reshape(len(x), len(w), *positions)
        return y if bias is None else self.rounded(y + per_channel(as_float64(bias), x.ndim), type_)

    def ReduceSum(self, node, type_, x, axes=None):  # noqa: N802
        chosen = reduced_axes(node, x.ndim, axes)
        kept = [size for axis, size in enumerate(x.shape) if axis not in chosen]
        terms = np.moveaxis(x, chosen, range(-len(chosen), 0)).reshape(*kept, math.prod(x.shape[a] for a in chosen))
        return self.total(terms, type_).reshape(x.sum(chosen, keepdims=bool(node.get("keepdims", 1))).shape)

    def ReduceMean(self, node, type_, x, axes=None):  # noqa: N802
        count = np.array(math.prod(x.shape[axis] for axis in reduced_axes(node, x.ndim, axes)), float)
        return self.rounded(self.ReduceSum(node, type_, x, axes) * self.rounded(1 / count, type_), type_)

    def ReduceL1(self, node, type_, x, axes=None):  # noqa: N802
        return self.ReduceSum(node, type_, np.abs(x), axes)

    def ReduceSumSquare(self, node, type_, x, axes=None):  # noqa: N802
        return self.ReduceSum(node, type_, self.rounded(x * x, type_), axes)

    def ReduceL2(self, node, type_, x, axes=None):  # noqa: N802
        return self.rounded(np.sqrt(self.ReduceSumSquare(node, type_, x, axes)), type_)

    def ReduceLogSum(self, node, type_, x, axes=None):  # noqa: N802
        return self.rounded(np.log(self.ReduceSum(node, type_, x, axes)), type_)

    def ReduceLogSumExp(self, node, type_, x, axes=None):  # noqa: N802
        peak = x.max(reduced_axes(node, x.ndim, axes), keepdims=True, initial=-np.inf)
        peak = np.where(np.isfinite(peak), peak, 0)
        total = self.ReduceLogSum(node, type_, self.rounded(np.exp(self.rounded(x - peak, type_)), type_), axes)
        return self.rounded(total + peak.reshape(total.shape), type_)

    def ReduceProd(self, node, type_, x, axes=None):  # noqa: N802
        chosen = reduced_axes(node, x.ndim, axes)
        result = np.ones(x.prod(chosen, keepdims=bool(node.get("keepdims", 1))).shape)
        count = math.prod(x.shape[axis] for axis in chosen)
        for factor in self.generator.permutation(
            np.moveaxis(x, chosen, range(len(chosen))).reshape(count, *result.shape)
        ):
            result = self.rounded(result * factor, type_)
        return result

    def AveragePool(self, node, type_, x):  # noqa: N802
        total = self.total(pooled(geometry(node, x.shape), x, 0), type_)
        counts = counted(node, x.shape, node.get("count_include_pad"))
        return self.rounded(total * self.rounded(1 / counts, type_), type_)

    def in_parts(self, node, type_, x, *others):
        """For an operator that is linear in its first operand: on random parts of that, and then summed."""
        others = [as_float64(each) if type_of(each).is_float else each for each in others]
        part = self.generator.integers(0, 6, x.shape)
        results = [OPERATORS[node.op].values(node, np.where(part == number, x, 0), *others) for number in range(6)]
        return self.total(self.rounded(np.stack(results, -1), type_), type_)

    CumSum = Einsum = Col2Im = in_parts

    def ConvTranspose(self, node, type_, x, w, bias=None):  # noqa: N802
        y = self.in_parts(node, type_, x, w)
        return y if bias is None else self.rounded(y + per_channel(as_float64(bias), x.ndim), type_)


class Duplicating(Awkward):
    """Computes an elementwise chain afresh for each consumer, as fusion does, so that one tensor has several values."""

    def operand(self, name, values, makers, depth=0):
        node = makers.get(name)
        if node is None or depth == 8 or node.op not in ("Add", "Sub", "Mul", "Tanh", "Sigmoid", "Cast", "Identity"):
            return super().operand(name, values, makers)
        return self.node(node, [self.operand(each, values, makers, depth + 1) for each in node.inputs])[0]


class Narrow(Awkward):
    """Computes float32 in a `working` type, and float64 in that too, but reads settings as they are given.

    It declares the precision in `declares`, and multiplies the results of `op` by `factor`.
    """

    def __init__(self, working: str, declares: str = "", op: str = "", factor: float = 1):
        super().__init__()
        self.numerics = Numerics(float32_in=declares or working, float64_in="float32")
        self.working, self.op, self.factor = Numerics(float32_in=working, float64_in="float32"), op, factor

    def describe(self):
        return Description(opset=99, numerics=self.numerics)

    def rounded(self, x, type_):
        return super().rounded(x, as_computed(type_, self.working))

    def narrowed(self, x):
        return x if x is None or type_of(x) not in (FLOAT32, FLOAT64) else self.stored(x, type_of(x))

    def node(self, node, inputs):
        data = 1 if has_trait(node.op, Trait.TAKES_SETTINGS) else len(inputs)
        first, *others = map(self.narrowed, super().node(node, [*map(self.narrowed, inputs[:data]), *inputs[data:]]))
        return [first * first.dtype.type(self.factor) if node.op == self.op else first, *others]


class Lavish:
    """Keeps every float in float64 until it is returned. Only `cast.narrowing` may object."""

    def describe(self):
        return Description(opset=99)

    def compile(self, model):
        graph, generator = read_model(model), np.random.default_rng(2)

        def run(inputs):
            typed = Evaluator().tensors(graph, inputs)
            values, lavish = (
                {**graph.constants, **inputs},
                Evaluator(FLOAT64, lambda x, type_: as_float64(x), generator),
            )
            for node in graph.nodes:
                operands = [values[name] if name else None for name in node.inputs]
                if node.op == "BitCast":  # which needs the real bits
                    operands = [store(operands[0], type_of(typed[node.inputs[0]]))]
                values.update(zip(node.outputs, lavish.node(node, operands), strict=False))
            return {name: _stored_like(values[name], typed[name]) for name in graph.outputs}

        return run


def _stored_like(value, typed):
    if nesting := nesting_of(typed):
        return nesting.holding(_stored_like(*pair) for pair in zip(items(value), items(typed), strict=True))
    return store(value, type_of(typed))
