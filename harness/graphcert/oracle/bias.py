"""A limit on the mean error. Bounds allow either neighbour of a value, and so cannot tell rounding from truncation."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from graphcert.interface.arrays import Array, Arrays
from graphcert.interface.failure import Cause, Failure
from graphcert.interface.numerics import Numerics
from graphcert.ops.builder import Builder
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Graph
from graphcert.oracle.declared import quantized_layers
from graphcert.tensors.rounding import as_float64, round_to, spacing
from graphcert.tensors.types import FLOAT64, as_computed, type_of

# In steps. Truncation has a mean error of 1/2, and rounding twice at most 1/4. So many errors of a stochastic rounding
# pass the limit by chance far less than once in 10^9 times, by Hoeffding's inequality.
_MOST_BIAS, _LEAST_VALUES = 3 / 8, 1024
_ROUND_ONCE, _PRODUCTS = ("Add", "Sub", "Mul"), ("MatMul", "Gemm", "Conv")


class _Rounded(NamedTuple):
    """The `true` and the `actual` values of a tensor, in steps of its type. NaN marks those that say nothing.

    If `is_operand`, the tensor is a multiple of an operand, and shows how that was rounded.
    """

    name: str
    true: Array
    actual: Array
    is_operand: bool = False


@np.errstate(all="ignore")
def judge_bias(graph: Graph, runs: Sequence[Arrays], answers: Sequence[Arrays], numerics: Numerics) -> None:
    """Raise `Failure` if a declared working type or requantisation truncates. The answers have met their bounds."""
    if sum(each.size for outputs in answers for each in outputs.values()) < _LEAST_VALUES:
        return
    tensors = defaultdict[tuple[str, bool], list[_Rounded]](list)
    layers = quantized_layers(graph) if numerics.requantization else {}
    for inputs, outputs in zip(runs, answers, strict=True):
        given = {**graph.constants, **inputs}
        for each in (*_floats(graph, given, outputs, numerics), *_layers(layers, given, outputs)):
            tensors[each.name, each.is_operand].append(each)
    for (name, is_operand), parts in tensors.items():
        true = np.concatenate([part.true.ravel() for part in parts])
        if bias := bias_of(true, np.concatenate([part.actual.ravel() for part in parts])):
            message = f"{'an operand of ' * is_operand}{name} {bias}"
            raise Failure(Cause.WRONG_VALUE, message, tensor=name, rule="rounding has no bias")


def bias_of(true: Array, actual: Array) -> str | None:
    """Put into words how values, in steps, are rounded, if it is clear that they are not rounded to nearest."""
    is_known = np.isfinite(true - actual) & (true != np.rint(true))
    true, first = np.unique(true[is_known], return_index=True)
    # On values that crowd at one place between their neighbours, any rounding has a bias.
    if true.size < _LEAST_VALUES or np.histogram(np.mod(true, 1), 4, (0, 1))[0].min() < true.size / 8:
        return None
    errors = actual[is_known][first] - true
    up, outwards = errors.mean(), (errors * np.sign(true)).mean()
    biases = {"down": -up, "up": up, "towards zero": -outwards, "away from zero": outwards}
    way = max(biases, key=biases.__getitem__)
    words = f"is rounded {way}, by {biases[way]:.2f} of a step on average, and not to nearest"
    return words if biases[way] > _MOST_BIAS else None


def _floats(graph: Graph, given: Arrays, outputs: Arrays, numerics: Numerics) -> Iterator[_Rounded]:
    """Yield the results of nodes on given operands, where they take one rounding to the working type."""
    for node in graph.nodes:
        name = node.outputs[0]
        if not (node.op in (*_ROUND_ONCE, *_PRODUCTS) and name in outputs and {*node.inputs} <= {*given}):
            continue
        working = as_computed(type_of(outputs[name]), numerics)
        is_shortened = (numerics.product_bits or 64) < working.precision or numerics.transform_convolution
        is_scaled = (node.get("alpha", 1), node.get("beta", 1)) != (1, 1)
        if working is working.stored or (node.op in _PRODUCTS and (is_shortened or is_scaled)):
            continue
        operands = [as_float64(given[x]) for x in node.inputs]
        # A subnormal operand may be flushed, and has few digits.
        operands = [np.where((np.abs(x) < working.smallest_normal) & (x != 0), np.nan, x) for x in operands]
        held = [round_to(x, working) == x for x in operands]
        (true,) = Evaluator(FLOAT64).node(node, operands)
        if node.op in _PRODUCTS:  # a longer sum may rightly lose its small terms
            (terms,) = Evaluator(FLOAT64).node(node, [as_float64(x != 0) for x in operands])
            places = {False: (terms == 1) & all(each.all() for each in held)}
        else:
            places = {False: held[0] & held[1]}
        if node.op == "Mul" and numerics.cast_rounding == "nearest-even":
            places[True] = ~held[0] & (np.abs(np.frexp(operands[1])[0]) == 0.5)
        is_normal = (np.abs(true) >= working.smallest_normal) & (np.abs(true) < working.highest)
        for is_operand, is_shown in places.items():
            step = np.where(is_shown & is_normal, spacing(true, working), np.nan)
            yield _Rounded(name, true / step, as_float64(outputs[name]) / step, is_operand)


def _layers(layers: Mapping[str, Graph], given: Arrays, outputs: Arrays) -> Iterator[_Rounded]:
    """Yield the result of each quantised layer on given operands, if it has one scale."""
    for name, layer in layers.items():
        if name not in outputs or not layer.inputs.keys() <= given.keys():
            continue
        made = {each for node in layer.nodes for each in node.outputs}
        builder, type_ = Builder(layer.opset, made), type_of(outputs[name])
        for each in layer.inputs:
            builder.input(each, given[each])
        for node in layer.nodes:
            builder.add_plainly(node)
        last = next(node for node in reversed(builder.nodes) if node.op == "QuantizeLinear")
        x, scale, zero = (as_float64(builder[each].example) if each else 0 for each in (*last.inputs, "")[:3])
        if type_.is_integer and type_.bits == 8 and np.size(scale) == 1:
            true = np.asarray(x / scale)
            is_inside = (true + zero > type_.lowest + 2) & (true + zero < type_.highest - 2)
            yield _Rounded(name, np.where(is_inside, true, np.nan), as_float64(outputs[name]) - zero)
