"""Quantising any graph of float32, in the ways that quantisers do."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graphcert.generate.compositions import first_fit, usual_node, valid_graph
from graphcert.generate.draft import Draft
from graphcert.generate.situations import situated
from graphcert.generate.validation import ValidGraph
from graphcert.interface.arrays import Array
from graphcert.interface.errors import InvalidGraph
from graphcert.interface.numerics import Numerics
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.graph import DEFAULT_OPSET, Node
from graphcert.ops.operator import Operator
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import LAYER, Trait
from graphcert.oracle.case_bounds import bounds_of
from graphcert.oracle.evidence import shown_by
from graphcert.tensors.draw import Draw
from graphcert.tensors.types import FLOAT32, INT8, UINT8

PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_KEEP_SCALE = ("MaxPool", "Reshape", "Transpose", "Flatten", "Slice", "Split", "Resize", "Pad")
_RESCALE = (
    *("Add", "Mul", "Concat", "AveragePool", "GlobalAveragePool"),
    *("Sigmoid", "LeakyRelu", "Softmax", "Relu", "Clip"),
)
_ONE_STEP_OFF = Numerics(requantization=1.0)
_LARGEST = 2.0**12  # beyond it a tensor holds a mask, which a quantiser is told to leave alone


def quantized(draw: Draw, original: ValidGraph) -> ValidGraph:
    """Quantise weights and activations, or weights and each product's input on the fly, or weights alone."""
    quantizer = _Quantizer(draw, original)
    has_matrices = any(node.op == "MatMul" for node in original.graph.nodes)
    add = draw.choice(
        (*[quantizer.statically] * 4, quantizer.weights_only, *[quantizer.dynamically] * 2 * has_matrices)
    )
    for node in original.graph.nodes:
        add(node)
    return _with_pairs([quantizer.read(name) for name in original.graph.outputs])


def is_quantizable(operator: Operator) -> bool:
    """Tell whether an operator computes on float32 data, and has no steps, bodies or conversions of its own."""
    is_plain = not operator.traits & (LAYER | Trait.CONVERTS | Trait.CONTAINS) and not operator.random
    takes_floats = operator.subject.position == 0 and bool(operator.types(DEFAULT_OPSET, (FLOAT32,)))
    return is_plain and takes_floats and operator.name not in ("Shape", "Size", "EyeLike", "DynamicQuantizeLinear")


def node_between_pairs(draw: Draw, operator: Operator, per_axis: tuple[int, int] | None = None) -> ValidGraph | None:
    return between_pairs(draw, partial(usual_node, draw, operator), per_axis)


def twins_between_pairs(draw: Draw, operator: Operator) -> ValidGraph | None:
    """Draw two nodes that differ in an attribute, on one operand and with the same scales for their results."""

    def attempt() -> ValidGraph:
        twins = situated(draw, usual_node(draw, operator), "twin-by-attribute", operator.name)
        first = next(node for node in twins.graph.nodes if node.op == operator.name)
        quantizer = _Quantizer(draw, twins, first, keep_scale=[operator.name])
        for node in twins.graph.nodes:
            quantizer.statically(node)
        return _with_pairs([quantizer.read(name) for name in twins.graph.outputs])

    return first_fit(attempt, 5, tight_share=0.6)


def with_square_weights(draw: Draw, operator: Operator) -> ValidGraph:
    """Draw a product whose weights have as many inputs as outputs, so that scales for the one also fit the other."""
    for _ in range(20):
        graph = usual_node(draw, operator)
        shape = graph.values[graph.graph.nodes[-1].inputs[1]].shape
        if len(shape) > 1 and shape[0] == shape[1] > 1:
            return graph
    raise InvalidGraph("no weights were square")


def between_pairs(
    draw: Draw, drawn: Callable[[], ValidGraph], per_axis: tuple[int, int] | None = None
) -> ValidGraph | None:
    """Put the last node of a graph between quantise pairs, mostly with constant weights.

    `per_axis` has the position of an operand, or -1 for the result, and the axis along which its scales differ.
    """

    def attempt() -> ValidGraph:
        draft = Draft(draw, drawn())
        *earlier, node = draft.nodes
        if per_axis and per_axis[0] >= len(node.inputs):
            raise InvalidGraph("the node has no such operand")
        for name in sorted(draft.inputs.keys() & set(node.inputs[1:]) - {node.inputs[0]}) if draw.boolean(0.7) else ():
            draft.freeze(name)
        quantizer = _Quantizer(draw, draft.finished(), node, per_axis)
        for each in earlier:
            quantizer.plainly(each)
        quantizer.statically(node)
        graph = _with_pairs([quantizer.read(name, in_steps=draw.boolean()) for name in draft.outputs])
        # One large result that spans few steps would leave a whole requirement undecided on an integer device.
        shown = shown_by(bounds_of(graph.case).of_run(_ONE_STEP_OFF, 0), graph.graph.outputs)
        if shown.elements - shown.decided > max(shown.decided, 64):
            raise InvalidGraph("the result spans too few steps")
        return graph

    return first_fit(attempt, 5, tight_share=0.6)


def _with_pairs(outputs: Sequence[Tensor]) -> ValidGraph:
    graph = valid_graph(outputs)
    if not any("quantize" in node.op.lower() for node in graph.graph.nodes):
        raise InvalidGraph("nothing in the graph can be quantised")
    return graph


class _Quantizer:
    """A copy of a graph that is being made node by node. Its scales are calibrated on the graph's own inputs.

    With `only`, just the nodes of that node's operator are quantised. The results of the operators in `keep_scale` have
    the steps of their operand.
    """

    def __init__(
        self,
        draw: Draw,
        original: ValidGraph,
        only: Node | None = None,
        per_axis: tuple[int, int] | None = None,
        keep_scale: Sequence[str] = _KEEP_SCALE,
    ) -> None:
        self._draw, self._graph, self._keep_scale = draw, original.graph, keep_scale
        self._builder = Builder.around(original.graph, original.values)
        self._type, self._is_per_channel = draw.choice((UINT8, INT8)), draw.boolean() and original.graph.opset >= 13
        self._slack = draw.choice((1, 0.83, 0.71))  # with scales that are powers of two, results are exact
        usual = {*PRODUCTS, *draw.subset((*_KEEP_SCALE, *_RESCALE), 0.85)}
        self._quantizes = {only.op} if only else usual
        self._axes = {(*only.inputs, only.outputs[0])[per_axis[0]]: per_axis[1]} if only and per_axis else {}
        self._rounded: dict[str, Tensor] = {}  # what stands for a tensor after its pair
        self._steps: dict[str, Tensor] = {}
        self._grids: dict[str, tuple[Array, Array]] = {}
        self._on_the_fly: dict[str, list[Tensor]] = {}

    def read(self, name: str, in_steps: bool = False) -> Tensor:
        return (self._steps if in_steps else self._rounded).get(name) or self._builder[name]

    def plainly(self, node: Node) -> None:
        self._add(node, {})

    def statically(self, node: Node) -> None:
        data = [name for name in node.inputs if name and self._builder[name].type is FLOAT32]
        data = data if node.op in (*PRODUCTS, "Concat") or has_trait(node.op, Trait.BROADCASTS) else data[:1]
        data = data[:1] if node.op == "Clip" else data
        is_moderate = all(np.abs(self._builder[name].example).max(initial=0) < _LARGEST for name in data)
        if not (node.op in self._quantizes and data and is_moderate):
            self.plainly(node)
            return
        operands = {name: self._weights(node) for name in data[1:2] if self._has_weights(node)}
        operands |= {name: self._paired(name) for name in data[: 1 if operands else None]}
        if self._has_weights(node) and data[2:]:
            operands[data[2]] = self._bias(data[2], self._grids[data[0]][0].min() * self._grids[data[1]][0])
        for y in self._add(node, operands):
            readers = [each.op for each in self._graph.nodes if y.name in each.inputs]
            if y.type is not FLOAT32 or not np.abs(y.example).max(initial=0) < _LARGEST:
                continue
            only_moves = has_trait(node.op, Trait.PICKS | Trait.MOVES)
            if node.op in self._keep_scale or (only_moves and self._draw.boolean(0.7)):
                self._paired(y.name, self._grids[data[0]])
            elif not (readers in (["Relu"], ["Clip"]) and readers[0] in self._quantizes):
                self._paired(y.name)

    def weights_only(self, node: Node) -> None:
        self._add(node, {node.inputs[1]: self._weights(node)} if self._has_weights(node) else {})

    def dynamically(self, node: Node) -> None:
        table = self._graph.constants.get(node.inputs[0]) if node.op == "Gather" else None
        if table is not None and table.dtype == np.float32:
            steps, scale = self._in_steps(table, None)
            rows = self._builder.op("Gather", steps, self.read(node.inputs[1]), **node.attributes)
            self._rounded[node.outputs[0]] = rows.op("DequantizeLinear", scale, np.zeros((), np.int8))
            self.plainly(node)
        elif node.op == "MatMul" and self._has_weights(node):
            if (name := node.inputs[0]) not in self._on_the_fly:
                self._on_the_fly[name] = self._builder.op_with_outputs(3, "DynamicQuantizeLinear", self.read(name))
            x, x_scale, zero = self._on_the_fly[name]
            steps, scale = self._in_steps(self._graph.constants[node.inputs[1]], 1 if self._is_per_channel else None)
            product = x.op("MatMulInteger", steps, zero, np.zeros(scale.shape, np.int8))
            self._builder.name(product.cast(FLOAT32) * (x_scale * scale), node.outputs[0])
        else:
            self.plainly(node)

    def _add(self, node: Node, operands: dict[str, Tensor]) -> list[Tensor]:
        names = (name and (operands.get(name) or self.read(name)).name for name in node.inputs)
        return self._builder.add(replace(node, inputs=tuple(names)))

    def _has_weights(self, node: Node) -> bool:
        return node.op in PRODUCTS and np.ndim(self._graph.constants.get(node.inputs[1], 0)) > 1

    def _scale(self, reach: Array) -> Array:
        # A power of two does not depend on the last bits of the reach, which differ between processors.
        return np.asarray(np.exp2(np.ceil(np.log2(np.maximum(reach, 2.0**-6) / 127))) / self._slack, np.float32)

    def _paired(self, name: str, grid: tuple[Array, Array] | None = None) -> Tensor:
        if name not in self._rounded:
            x, axis = self._builder[name], self._axes.get(name)
            is_signed, reach = bool((x.example < -(2.0**-6)).any()), np.abs(x.example).max(initial=0)
            zero = self._type.lowest + (128 + self._draw.integer(-9, 9) if is_signed else 0)
            if grid is None or axis is not None or grid[0].ndim:
                scale = self._varied(self._scale(reach / (2 - is_signed)), x.shape, axis)
                grid = scale, np.full(scale.shape, zero, self._type.dtype)
            self._grids[name], attributes = grid, {} if axis is None else {"axis": axis}
            steps = x.op("QuantizeLinear", *grid, **attributes)
            if name in self._graph.constants or (name in self._graph.inputs and self._draw.boolean()):
                place = self._builder.constant if name in self._graph.constants else self._fed
                steps = place(steps.example)
            self._steps[name], self._rounded[name] = steps, steps.op("DequantizeLinear", *grid, **attributes)
        return self._rounded[name]

    def _fed(self, steps: Array) -> Tensor:
        return self._builder.input(self._builder.fresh_name(), steps)

    def _varied(self, scale: Array, shape: tuple[int, ...], axis: int | None) -> Array:
        """Give a scale for each index of any axis, no two neighbours being equal."""
        if axis is not None and axis >= len(shape):
            raise InvalidGraph("the tensor has no such axis")
        return scale if axis is None else np.asarray(scale * 2.0 ** (np.arange(shape[axis]) % 3), np.float32)

    def _in_steps(self, weights: Array, axis: int | None) -> tuple[Array, Array]:
        others = tuple(each for each in range(weights.ndim) if each != axis)
        # With seven bits, as quantisers offer, no kernel's pair of products can overflow 16 bits.
        scale = self._scale(2 * np.abs(weights).max(others, keepdims=True, initial=0))
        scale = scale * 2.0 ** (np.arange(scale.size) % 2).reshape(scale.shape).astype(np.float32)
        return np.rint(weights / scale).astype(np.int8), scale.reshape(() if axis is None else -1)

    def _weights(self, node: Node) -> Tensor:
        weights = self._graph.constants[node.inputs[1]]
        axis = 0 if node.op == "Conv" or node.get("transB") else weights.ndim - 1 if node.op == "MatMul" else 1
        if (axis := self._axes.get(node.inputs[1], axis)) >= weights.ndim:
            raise InvalidGraph("the weights have no such axis")
        steps, scale = self._in_steps(weights, axis if self._is_per_channel or node.inputs[1] in self._axes else None)
        self._grids[node.inputs[1]] = grid = scale, np.zeros(scale.shape, np.int8)
        return self._builder.op("DequantizeLinear", steps, *grid, **({"axis": axis} if scale.ndim else {}))

    def _bias(self, name: str, scale: Array) -> Tensor:
        bias = self._builder[name].example
        scale = np.asarray(scale if np.shape(scale) == bias.shape and bias.ndim == 1 else np.ravel(scale)[0])
        steps = np.asarray(np.rint(bias / scale)).astype(np.int32)
        zero, axis = np.zeros(scale.shape, np.int32), {"axis": 0} if scale.ndim else {}
        return self._builder.op("DequantizeLinear", steps, scale, zero, **axis)
