"""Constraints from ONNX's operator definitions that neither its checker nor our evaluation enforces."""

from collections.abc import Callable, Sequence
from typing import Any

from graphcert.interface.arrays import Array
from graphcert.ops.graph import Node
from graphcert.ops.registry import operator_named
from graphcert.tensors.rounding import as_float64
from graphcert.tensors.types import type_of


def meets_constraints(node: Node, operands: Sequence[Array | None]) -> bool:
    operator = operator_named(node.op)
    position = operator.subject.position
    subject = operands[position] if position is not None and position < len(operands) else None
    if subject is not None and subject.ndim < operator.subject.ranks.start:
        return False
    rule = _RULES.get("Reduce" if node.op.startswith("Reduce") else node.op)
    return rule is None or bool(rule(node, *operands))


def _are_axes(axes: Sequence[int], rank: int) -> bool:
    return all(-rank <= axis < rank for axis in axes) and len({axis % rank for axis in axes}) == len(axes)


def _reduce(node: Node, x: Array, axes: Array | None = None) -> bool:
    return _are_axes(node.get("axes", []) if axes is None else axes.tolist(), x.ndim)


def _slice(node: Node, x: Array, starts: Array, ends: Array, axes: Array | None = None, steps: Any = None) -> bool:
    return _are_axes(range(len(starts)) if axes is None else axes.tolist(), x.ndim)


def _pad(node: Node, x: Array, pads: Array, value: Any = None, axes: Array | None = None) -> bool:
    chosen = range(x.ndim) if axes is None else axes.tolist()
    if not _are_axes(chosen, x.ndim) or len(pads) != 2 * len(chosen):
        return False
    # ONNX does not say what lies beyond one whole reflection.
    widths = zip(pads.tolist(), [x.shape[axis] for axis in chosen] * 2, strict=True)
    return node.get("mode") != "reflect" or all(width <= max(size - 1, 0) for width, size in widths)


def _split(node: Node, x: Array, split: Array | None = None) -> bool:
    sizes, length = node.get("split") if split is None else split.tolist(), x.shape[node.get("axis", 0)]
    if sizes is None:
        # From opset 18 the last part may be smaller, but ONNX does not say that it may be empty.
        parts = len(node.outputs)
        return length % parts == 0 or (node.opset >= 18 and -(-length // parts) * (parts - 1) < length)
    return len(sizes) == len(node.outputs) and sum(sizes) == length


def _quantization(node: Node, x: Array, scale: Array, zero: Array | None = None) -> bool:
    axis, block = node.get("axis", 1), node.get("block_size")
    if zero is not None and zero.shape != scale.shape:
        return False
    # ONNX gives no meaning to a scale below zero, and says that int32 data has no zero point.
    if (as_float64(scale) <= 0).any() or (node.op[0] == "D" and x.dtype == "int32" and zero is not None and zero.any()):
        return False
    if scale.ndim == 0:
        return not block
    if not _are_axes([axis], x.ndim):
        return False
    if not block:
        return scale.shape == (x.shape[axis],)
    return scale.shape == tuple(-(-size // block) if at == axis % x.ndim else size for at, size in enumerate(x.shape))


def _kernel(node: Node, x: Array, weights: Array, *others: Any) -> bool:
    return tuple(node.get("kernel_shape", weights.shape[2:])) == weights.shape[2:]


def _transposed(node: Node, x: Array, weights: Array, *others: Any) -> bool:
    """An `output_shape` sets the padding, which cannot be negative. `output_padding` stays within one step."""
    ones, zeros = [1] * (x.ndim - 2), [0] * (x.ndim - 2)
    steps = node.get("strides", ones), node.get("dilations", ones), node.get("output_padding", zeros)
    axes = zip(node.get("output_shape", zeros)[2 - x.ndim :], x.shape[2:], weights.shape[2:], *steps, strict=True)
    return _kernel(node, x, weights) and all(
        (size <= stride * (length - 1) + extra + dilation * (width - 1) + 1 or not size)
        and extra < max(stride, dilation)
        for size, length, width, stride, dilation, extra in axes
    )


def _division(node: Node, a: Array, b: Array) -> bool:
    """Not even an empty tensor is divided by an integer zero, since a compiler may refuse that on sight."""
    return type_of(a).is_float or bool(b.all())


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("QuantizeLinear", "DequantizeLinear"), _quantization),
    **dict.fromkeys(("Conv", "ConvInteger"), _kernel),
    "ConvTranspose": _transposed,
    "Div": _division,
    "Reduce": _reduce,
    "Slice": _slice,
    "Pad": _pad,
    "Split": _split,
    "Reshape": lambda node, x, shape: shape.min(initial=0) >= -1,
    "Mod": lambda node, a, b: (node.get("fmod") or node.opset >= 28) if type_of(a).is_float else _division(node, a, b),
    "Dropout": lambda node, x, ratio=None, training=None: ratio is None or 0 <= float(ratio) < 1,
}
