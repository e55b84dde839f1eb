"""The operators that work along whole axes."""

import math
from collections.abc import Callable
from functools import reduce

from graphcert_backends.frameworks.kernels import Kernels, Tensor
from graphcert_backends.frameworks.nodes import Node, Table, along, require_float, taken


def _reduction(
    function: Callable[[Kernels, Tensor, tuple[int, ...]], Tensor], is_for_floats: bool = False
) -> Callable[..., Tensor]:
    """Make an operator from a function that reduces some axes and drops them."""

    def reduced(k: Kernels, node: Node, x: Tensor) -> Tensor:
        if is_for_floats:
            require_float(k, node, x)
        chosen = node.get("axes") or (() if node.get("noop_with_empty_axes") else range(x.ndim))
        axes = tuple(sorted(each % x.ndim for each in ([chosen] if isinstance(chosen, int) else chosen)))
        # To torch, no axes mean all axes. Reducing a new axis of length 1 still applies a square, a root or a log.
        y = k.cast(function(k, x, axes) if axes else function(k, x[None], (0,)), x.dtype)
        return y.reshape([1 if axis in axes else n for axis, n in enumerate(x.shape)]) if node.get("keepdims", 1) else y

    return reduced


def _limits(k: Kernels, x: Tensor) -> tuple[float, float]:
    """Return the least and the greatest value of a tensor's type."""
    if k.is_float(x):
        return -math.inf, math.inf
    return (False, True) if x.dtype == k.xp.bool else (k.xp.iinfo(x.dtype).min, k.xp.iinfo(x.dtype).max)


def _extreme(is_largest: bool) -> Callable[..., Tensor]:
    def extreme(k: Kernels, x: Tensor, axes: tuple[int, ...]) -> Tensor:
        if not all(x.shape[axis] for axis in axes):
            (least, greatest), shape = _limits(k, x), [n for axis, n in enumerate(x.shape) if axis not in axes]
            return k.full(shape, least if is_largest else greatest, x.dtype)
        return (k.xp.amax if is_largest else k.xp.amin)(x, axes)

    return _reduction(extreme)


def _place(k: Kernels, node: Node, x: Tensor) -> Tensor:
    axis, find = node.get("axis", 0) % x.ndim, k.xp.argmax if node.op == "ArgMax" else k.xp.argmin
    places = x.shape[axis] - 1 - find(k.xp.flip(x, (axis,)), axis) if node.get("select_last_index") else find(x, axis)
    return places.reshape((*x.shape[:axis], *[1] * bool(node.get("keepdims", 1)), *x.shape[axis + 1 :]))


def _running_sum(k: Kernels, node: Node, x: Tensor) -> Tensor:
    axis = node.number("axis") % x.ndim
    x = k.xp.flip(x, (axis,)) if node.get("reverse") else x
    if node.get("exclusive"):
        x = taken(k.pad(x, [(int(each == axis), 0) for each in range(x.ndim)], 0), slice(x.shape[axis]), axis)
    y = k.cast(k.xp.cumsum(x, axis), x.dtype)
    return k.xp.flip(y, (axis,)) if node.get("reverse") else y


def _top(k: Kernels, node: Node, x: Tensor) -> tuple[Tensor, Tensor]:
    """Sort, since torch's own `topk` takes equal values in any order."""
    axis, count = node.get("axis", -1) % x.ndim, node.number("k")
    order = k.xp.argsort(x, axis=axis, descending=bool(node.get("largest", 1)), stable=True)
    places = k.cast(taken(order, slice(count), axis), k.xp.int64)
    return k.gather(x, places, axis), places


def _by_rows(function: Callable[[Kernels, Tensor, int], Tensor]) -> Callable[..., Tensor]:
    """Make Softmax or a relative, which before opset 13 flattens from its axis on."""

    def applied(k: Kernels, node: Node, x: Tensor) -> Tensor:
        if node.opset >= 13:
            return function(k, x, node.get("axis", -1) % x.ndim)
        axis = node.get("axis", 1)
        return function(k, x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:])), 1).reshape(x.shape)

    return applied


def _hardmax(k: Kernels, x: Tensor, axis: int) -> Tensor:
    if not x.shape[axis]:
        return x
    first = k.xp.argmax(x, axis).reshape((*x.shape[:axis], 1, *x.shape[axis + 1 :]))
    return k.cast(along(axis, x, k.indices(range(x.shape[axis]))) == first, x.dtype)


def _unit_length(k: Kernels, node: Node, x: Tensor) -> Tensor:
    axis, is_plain = node.get("axis", -1), node.get("p") == 1
    total = k.xp.sum(k.absolute(x) if is_plain else x * x, axis, keepdims=True)
    return k.xp.where(total == 0, k.xp.zeros_like(x), x / (total if is_plain else k.xp.sqrt(total)))


OPERATORS: Table = {
    "ArgMax": _place,
    "ArgMin": _place,
    "CumSum": _running_sum,
    "Hardmax": _by_rows(_hardmax),
    "LogSoftmax": _by_rows(lambda k, x, axis: k.nn.log_softmax(x, axis)),
    "LpNormalization": _unit_length,
    "ReduceL1": _reduction(lambda k, x, axes: k.xp.sum(k.absolute(x), axes)),
    "ReduceL2": _reduction(lambda k, x, axes: k.xp.sqrt(k.xp.sum(x * x, axes)), is_for_floats=True),
    "ReduceLogSum": _reduction(lambda k, x, axes: k.xp.log(k.xp.sum(x, axes)), is_for_floats=True),
    "ReduceLogSumExp": _reduction(lambda k, x, axes: k.log_sum_exp(x, axes), is_for_floats=True),
    "ReduceMax": _extreme(is_largest=True),
    "ReduceMean": _reduction(lambda k, x, axes: k.xp.mean(x, axes), is_for_floats=True),
    "ReduceMin": _extreme(is_largest=False),
    "ReduceProd": _reduction(lambda k, x, axes: reduce(k.xp.prod, reversed(axes), x)),
    "ReduceSum": _reduction(lambda k, x, axes: k.xp.sum(x, axes)),
    "ReduceSumSquare": _reduction(lambda k, x, axes: k.xp.sum(x * x, axes)),
    "Softmax": _by_rows(lambda k, x, axis: k.nn.softmax(x, axis)),
    "TopK": _top,
}
