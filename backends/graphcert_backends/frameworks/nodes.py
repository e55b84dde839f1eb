"""A node in the form that the table of operators takes, and what all parts of that table need."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto

from graphcert import Unsupported
from graphcert_backends.frameworks.kernels import Kernels, Tensor

# For each operator, a function from the kernels, the node and its operands to the node's results.
Table: TypeAlias = dict[str, Callable[..., Any]]

# By ONNX's code, the name that both frameworks use.
TYPES: dict[int, str] = {
    TensorProto.BOOL: "bool",
    TensorProto.BFLOAT16: "bfloat16",
    TensorProto.FLOAT16: "float16",
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
    **{getattr(TensorProto, f"{sign}int{n}".upper()): f"{sign}int{n}" for sign in ("", "u") for n in (8, 16, 32, 64)},
}
# Worked out here, since a tracer would follow NumPy.
_FLOAT32_DEFAULTS = {each: float(np.float32(each)) for each in (1e-5, 0.9, 0.01, 0.2)}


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

    def number(self, name: str) -> Any:
        """Read a setting that may be a number, or a list of one."""
        value = self.attributes[name]
        return value[0] if isinstance(value, list) else value

    def real(self, name: str, default: float) -> float:
        """Read a float attribute. Its default is a float32 too."""
        return float(self.attributes.get(name, _FLOAT32_DEFAULTS.get(default, default)))


def dtype_coded(k: Kernels, code: int | None, default: Any = None) -> Any:
    return getattr(k.xp, TYPES[code]) if code else default


def widened(k: Kernels, x: Tensor) -> Tensor:
    return x if x.dtype == k.xp.float64 else k.cast(x, k.xp.float32)


def require_float(k: Kernels, node: Node, x: Tensor) -> None:
    if not k.is_float(x):
        raise Unsupported(f"{node.op} is implemented only for floats")


def along(axis: int, x: Tensor, vector: Tensor) -> Tensor:
    """Return the vector in a shape that broadcasts along one axis of `x`."""
    return vector.reshape([vector.shape[0]] + [1] * (x.ndim - 1 - axis % x.ndim))


def taken(x: Tensor, indices: Any, axis: int) -> Tensor:
    """Index one axis, by a slice, a list or a tensor."""
    return x[(slice(None),) * (axis % x.ndim) + (indices,)]
