"""The operators of the training suite, in terms of a framework's own. There are no gradient rules here."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto

from graphcert import Unsupported
from graphcert_backends.frameworks.kernels import Kernels, Tensor

# By ONNX's code, the name that both frameworks use.
TYPES: dict[int, str] = {
    TensorProto.BOOL: "bool",
    TensorProto.BFLOAT16: "bfloat16",
    TensorProto.FLOAT16: "float16",
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
    **{getattr(TensorProto, f"{sign}int{n}".upper()): f"{sign}int{n}" for sign in ("", "u") for n in (8, 16, 32, 64)},
}
# Inputs that must be constants. They become the attributes that they were in older opsets.
SETTINGS = {
    "Dropout": ("ratio", "training_mode"),
    "ReduceMean": ("axes",),
    "ReduceSum": ("axes",),
    "Reshape": ("shape",),
}
# Attributes are float32, their defaults too.
_EPSILON, _MOMENTUM = float(np.float32(1e-5)), float(np.float32(0.9))


@dataclass(frozen=True)
class Node:
    """An ONNX node, with its constant settings among its attributes."""

    op: str
    inputs: Sequence[str]
    outputs: Sequence[str]
    attributes: Mapping[str, Any]
    opset: int

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)


def _dtype(k: Kernels, code: int | None, default: Any = None) -> Any:
    return getattr(k.xp, TYPES[code]) if code else default


def _wide(k: Kernels, x: Tensor) -> Tensor:
    return x if x.dtype == k.xp.float64 else k.cast(x, k.xp.float32)


def _require_float(k: Kernels, node: Node, x: Tensor) -> None:
    if not k.is_float(x):
        raise Unsupported(f"{node.op} is implemented only for floats")


def _along(axis: int, x: Tensor, vector: Tensor) -> Tensor:
    """Return the vector in a shape that broadcasts along one axis of `x`."""
    return vector.reshape([vector.shape[0]] + [1] * (x.ndim - 1 - axis % x.ndim))


def _max(k: Kernels, node: Node, *operands: Tensor) -> Tensor:
    # At a tie both frameworks split the gradient, where the semantics give it to the first operand.
    return reduce(lambda a, b: k.xp.where(a == b, a, k.xp.maximum(a, b)), operands)


def _reshape(k: Kernels, node: Node, x: Tensor) -> Tensor:
    copies = not node.get("allowzero")
    return x.reshape([x.shape[axis] if copies and not size else size for axis, size in enumerate(node.get("shape"))])


def _reduce(k: Kernels, node: Node, x: Tensor) -> Tensor:
    axes = tuple(node.get("axes") or (() if node.get("noop_with_empty_axes") else range(x.ndim)))
    if not axes:
        return x
    if node.op == "ReduceSum":
        return k.cast(k.xp.sum(x, axes, keepdims=bool(node.get("keepdims", 1))), x.dtype)
    _require_float(k, node, x)
    return k.xp.mean(x, axes, keepdims=bool(node.get("keepdims", 1)))


def _softmax(k: Kernels, node: Node, x: Tensor) -> Tensor:
    if node.opset >= 13:
        return k.softmax(x, node.get("axis", -1))
    axis = node.get("axis", 1)
    return k.softmax(x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])), 1).reshape(x.shape)


def _gemm(k: Kernels, node: Node, a: Tensor, b: Tensor, c: Tensor = None) -> Tensor:
    _require_float(k, node, a)
    a, b, alpha = a.T if node.get("transA") else a, b.T if node.get("transB") else b, node.get("alpha", 1.0)
    return alpha * (a @ b) if c is None else k.gemm(a, b, c, alpha, node.get("beta", 1.0))


def _conv(k: Kernels, node: Node, x: Tensor, w: Tensor, bias: Tensor = None) -> Tensor:
    rank, automatic = x.ndim - 2, node.get("auto_pad", b"NOTSET")
    strides, dilations = node.get("strides", [1] * rank), node.get("dilations", [1] * rank)
    given, pads = node.get("pads", [0] * 2 * rank), []
    for axis in range(rank):
        before, after = given[axis], given[rank + axis]
        if automatic in (b"SAME_UPPER", b"SAME_LOWER"):
            size, reach = x.shape[2 + axis], (w.shape[2 + axis] - 1) * dilations[axis] + 1
            total = max((size - 1) // strides[axis] * strides[axis] + reach - size, 0)
            before = (total + (automatic == b"SAME_LOWER")) // 2
            after = total - before
        pads.append((before, after))
    y = k.conv(x, w, strides, pads, dilations, node.get("group", 1))
    return y if bias is None else y + _along(1, y, bias)


def _batch_norm(
    k: Kernels, node: Node, x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor
) -> tuple[Tensor, ...]:
    epsilon, values = node.get("epsilon", _EPSILON), _wide(k, x)
    if x.ndim < 2 or not node.get("spatial", 1) or (node.opset < 14 and len(node.outputs) > 1):
        raise Unsupported("this form of BatchNormalization is not implemented")
    if not node.get("training_mode"):
        scale, bias, mean, variance = (_along(1, x, _wide(k, part)) for part in (scale, bias, mean, variance))
        return (k.cast((values - mean) / k.xp.sqrt(variance + epsilon) * scale + bias, x.dtype),)
    # torch's own running variance is the unbiased one, and ONNX's is not.
    axes, kept = (0, *range(2, x.ndim)), node.get("momentum", _MOMENTUM)
    moments = ((mean, k.xp.mean(values, axes)), (variance, k.xp.var(values, axes, correction=0)))
    running = [k.cast(kept * _wide(k, old) + (1 - kept) * new, old.dtype) for old, new in moments]
    return k.batch_norm(x, scale, bias, epsilon), *running


def _dropout(k: Kernels, node: Node, x: Tensor) -> tuple[Tensor, Tensor]:
    if node.get("training_mode"):
        return k.dropout(x, node.get("ratio", 0.5))
    return x, k.xp.ones_like(x, dtype=k.xp.bool if node.opset >= 10 else x.dtype)


def _random(k: Kernels, node: Node, like: Tensor = None) -> Tensor:
    shape = node.get("shape") if like is None else like.shape
    dtype = _dtype(k, node.get("dtype"), k.xp.float32 if like is None else like.dtype)
    if "Uniform" in node.op:
        return k.uniform(shape, dtype, node.get("low", 0.0), node.get("high", 1.0))
    return k.normal(shape, dtype, node.get("mean", 0.0), node.get("scale", 1.0))


def _spread(k: Kernels, node: Node, x: Tensor, parameter: Tensor) -> Tensor:
    """Return a scale or a zero point in float32, for the whole tensor or along an axis."""
    if node.get("block_size"):
        raise Unsupported("quantisation by blocks is not implemented")
    parameter = k.cast(parameter, k.xp.float32)
    return parameter.reshape(()) if math.prod(parameter.shape) == 1 else _along(node.get("axis", 1), x, parameter)


def _quantize(k: Kernels, node: Node, x: Tensor, scale: Tensor, zero: Tensor = None) -> Tensor:
    if node.get("precision"):
        raise Unsupported("the precision of QuantizeLinear is not implemented")
    dtype = _dtype(k, node.get("output_dtype"), k.xp.uint8) if zero is None else zero.dtype
    steps = k.xp.round(_wide(k, x) / _spread(k, node, x, scale))
    steps = steps if zero is None else steps + _spread(k, node, x, zero)
    return k.cast(k.xp.clip(steps, k.xp.iinfo(dtype).min, k.xp.iinfo(dtype).max), dtype)


def _dequantize(k: Kernels, node: Node, x: Tensor, scale: Tensor, zero: Tensor = None) -> Tensor:
    steps = _wide(k, x) if zero is None else _wide(k, x) - _spread(k, node, x, zero)
    return k.cast(steps * _spread(k, node, x, scale), _dtype(k, node.get("output_dtype"), scale.dtype))


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": lambda k, node, x: k.absolute(x),
    "Add": lambda k, node, a, b: a + b,
    "BatchNormalization": _batch_norm,
    "Bernoulli": lambda k, node, chance: k.cast(k.bernoulli(chance), _dtype(k, node.get("dtype"), chance.dtype)),
    "Cast": lambda k, node, x: k.cast(x, _dtype(k, node.get("to"))),
    "Conv": _conv,
    "DequantizeLinear": _dequantize,
    "Div": lambda k, node, a, b: a / b if k.is_float(a) else k.truncated_quotient(a, b),
    "Dropout": _dropout,
    "Equal": lambda k, node, a, b: a == b,
    "Exp": lambda k, node, x: k.xp.exp(x),
    "Gemm": _gemm,
    "Identity": lambda k, node, x: x,
    "Log": lambda k, node, x: k.xp.log(x),
    "MatMul": lambda k, node, a, b: a @ b,
    "Max": _max,
    "Mul": lambda k, node, a, b: a * b,
    "Neg": lambda k, node, x: -x,
    "Not": lambda k, node, x: ~x,
    "QuantizeLinear": _quantize,
    "RandomNormal": _random,
    "RandomNormalLike": _random,
    "RandomUniform": _random,
    "RandomUniformLike": _random,
    "ReduceMean": _reduce,
    "ReduceSum": _reduce,
    "Relu": lambda k, node, x: k.relu(x),
    "Reshape": _reshape,
    "Sigmoid": lambda k, node, x: k.sigmoid(x),
    "Softmax": _softmax,
    "Sqrt": lambda k, node, x: k.xp.sqrt(x),
    "Sub": lambda k, node, a, b: a - b,
    "Tanh": lambda k, node, x: k.xp.tanh(x),
    "Where": lambda k, node, condition, a, b: k.xp.where(condition, a, b),
}
