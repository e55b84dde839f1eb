"""Bounds that a declaration puts in the place of an operator's own: for single functions, and for quantised layers."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import cache

import numpy as np

from graphcert.interface.arrays import Array
from graphcert.interface.numerics import Numerics
from graphcert.ops.graph import ANY_TENSOR, Graph, Node, needed_for
from graphcert.tensors.conversion import widened
from graphcert.tensors.interval import Interval
from graphcert.tensors.rounding import round_to
from graphcert.tensors.types import FLOAT64

_WHOLE_LAYERS = ("QLinearConv", "QLinearMatMul")
_AFTER_PRODUCTS = {"Add": ("MatMul",)}  # a bias
_CLAMPS = ("Relu", "Clip")


def in_float64(x: Interval) -> Interval:
    return widened(x, FLOAT64) if x.type.is_float else x


def within_error(usual: Interval, true: Interval, error: Mapping[str, float]) -> Interval:
    """Bound a function by its declared error around the `true` value, and one rounding of the result.

    What the `usual` bounds allow beyond the finite numbers stays allowed.
    """

    def slack(end: Array) -> Array:
        return np.where(np.isfinite(end), error.get("absolute", 0) + error.get("relative", 0) * np.abs(end), 0.0)

    lo = round_to(np.asarray(true.lo - slack(true.lo)), usual.type, "down")
    hi = round_to(np.asarray(true.hi + slack(true.hi)), usual.type, "up")
    is_open = usual.nan | usual.reaches_infinity
    lo, hi = np.where(is_open, np.fmin(lo, usual.lo), lo), np.where(is_open, np.fmax(hi, usual.hi), hi)
    return Interval.between(usual.type, lo, hi, usual.nan | true.nan, usual.undefined | true.undefined)


def quantized_layers(graph: Graph) -> dict[str, Graph]:
    """Find the layers that a device may compute in integers, by the name of their quantised result.

    That is a QLinear operator, or one node between DequantizeLinear and QuantizeLinear, with any bias and clamp after
    it. No tensor inside may be read elsewhere or returned, since that would have to be made as a float.
    """
    makers = {name: node for node in graph.nodes for name in node.outputs if name}
    readers = Counter([*graph.outputs, *(name for node in graph.nodes for name in set(node.inputs))])

    def sources(node: Node) -> list[Node] | None:
        """List the nodes of a layer that ends in this one."""
        before = [makers[name] for name in node.inputs if name in makers]
        others = [each for each in before if each.op not in ("DequantizeLinear", "Constant")]
        if any(readers[name] > 1 for name in node.outputs) or node.bodies or len(others) > 1:
            return None
        if not others:
            return [*before, node] if any(each.op == "DequantizeLinear" for each in before) else None
        follows = node.op in _CLAMPS or others[0].op in _AFTER_PRODUCTS.get(node.op, ())
        return [*earlier, *before, node] if follows and (earlier := sources(others[0])) else None

    layers = {}
    for node in graph.nodes:
        inner: list[Node] | None = [] if node.op in _WHOLE_LAYERS else None
        if node.op == "QuantizeLinear" and (maker := makers.get(node.inputs[0])):
            inner = [maker] if maker.op == "DequantizeLinear" else sources(maker)
        if inner is not None:
            own = {id(each) for each in (*inner, node)}
            nodes = needed_for((each for each in graph.nodes if id(each) in own), node.outputs[:1])[0]
            made = {name for each in nodes for name in each.outputs}
            operands = (name for each in nodes for name in each.inputs if name and name not in made)
            layers[node.outputs[0]] = Graph(dict.fromkeys(operands, ANY_TENSOR), {}, tuple(nodes), {}, graph.opset)
    return layers


def inside_layers(graph: Graph, layers: Mapping[str, Graph]) -> set[str]:
    """Find the tensors that only these layers read. To return one would take its layer apart."""
    nodes = {id(node): node for layer in layers.values() for node in layer.nodes}
    read_elsewhere = {name for node in graph.nodes if id(node) not in nodes for name in node.inputs}
    made = {name for node in nodes.values() for name in node.outputs}
    return made - read_elsewhere - layers.keys() - graph.outputs.keys()


@cache
def for_integers(numerics: Numerics) -> Numerics:
    """Give the numerics inside a quantised layer: its real value, whatever the device does to floats."""
    return Numerics(accumulator="float64", casts_via_float32=True, requantization=numerics.requantization)


def as_given(x: Interval) -> Interval:
    """Take an operand of a quantised layer as it was given, since the host combines the scales."""
    if x.as_given is not None:
        return Interval.point(x.setting())
    return x if x.type is x.type.stored else replace(x, type=x.type.stored)
