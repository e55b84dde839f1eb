"""JAX's functions behind the table of operators."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from graphcert import Unsupported
from graphcert_backends.frameworks.kernels import Pads, Shape, Tensor
from graphcert_backends.frameworks.nodes import Node
from graphcert_backends.frameworks.windows import Window, around

# JAX's own slope at 0 is 1.
_absolute = jax.custom_jvp(jnp.abs)
_absolute.defjvps(lambda dx, y, x: dx * jnp.sign(x))


def _pooled(x: Tensor, start: Any, step: Any, *window: Shape, pads: Pads = ()) -> Tensor:
    kernel, strides, dilations = ((1, 1, *each) for each in window)
    return jax.lax.reduce_window(x, start, step, kernel, strides, pads or "VALID", window_dilation=dilations)


def _padded_pool(k: Any, node: Node, x: Tensor) -> Tensor:
    """Leave the padding to the window itself, as models do, where the shared table would pad in a step of its own."""
    window = Window(node, x, node.get("kernel_shape"))
    shape, pads = (window.kernel, window.strides, window.dilations), around(window.pads(), window.overhangs())
    if any(node.outputs[1:]) or not k.is_float(x):
        return None
    if node.op == "MaxPool":
        return _pooled(x, -jnp.inf, jax.lax.max, *shape, pads=pads)
    is_whole = node.get("count_include_pad") and not any(window.overhangs()) and max(window.dilations) == 1
    return _pooled(x, 0.0, jax.lax.add, *shape, pads=pads) / math.prod(window.kernel) if is_whole else None


def _standardized(x: Tensor, axes: tuple[int, ...], epsilon: float) -> Tensor:
    wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    return jax.nn.standardize(wide, axes, epsilon=epsilon, algorithm="stable").astype(x.dtype)


class JaxKernels:
    """The kernels in JAX, for one trace. Each random node splits a key of its own off `key`."""

    xp: Any = jnp
    nn: Any = jax.nn
    forms: Any = dict.fromkeys(("AveragePool", "MaxPool"), _padded_pool)

    def __init__(self, key: Tensor) -> None:
        self._key = key

    def _fresh_key(self) -> Tensor:
        self._key, fresh = jax.random.split(self._key)
        return fresh

    def is_float(self, x: Tensor) -> bool:
        return bool(jnp.issubdtype(x.dtype, jnp.floating))

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        return x.astype(dtype)

    def truncated_quotient(self, a: Tensor, b: Tensor) -> Tensor:
        return jax.lax.div(*jnp.broadcast_arrays(a, b))

    def absolute(self, x: Tensor) -> Tensor:
        return _absolute(x)

    def erf(self, x: Tensor) -> Tensor:
        return jax.lax.erf(x)

    def gelu(self, x: Tensor, is_approximate: bool) -> Tensor:
        return jax.nn.gelu(x, is_approximate)

    def hard_swish(self, x: Tensor) -> Tensor:
        return jax.nn.hard_swish(x)

    def log_sum_exp(self, x: Tensor, axes: Shape) -> Tensor:
        return jax.nn.logsumexp(x, axes)

    def full(self, shape: Shape, value: float, dtype: Any) -> Tensor:
        return jnp.full(shape, value, dtype)

    def numbers(self, values: Sequence[float], dtype: Any) -> Tensor:
        return jnp.array(values, dtype)

    def indices(self, values: Sequence[int]) -> Tensor:
        return jnp.array(list(values), jnp.int64)

    def permute(self, x: Tensor, order: Shape) -> Tensor:
        return jnp.transpose(x, list(order))

    def pad(self, x: Tensor, pads: Pads, value: float) -> Tensor:
        return jax.lax.pad(x, jnp.array(value, x.dtype), [(*pair, 0) for pair in pads]) if any(map(any, pads)) else x

    def take(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return jnp.take(x, indices, axis)

    def gather(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return jnp.take_along_axis(x, indices, axis)

    def scatter(self, x: Tensor, places: tuple[Tensor, ...], updates: Tensor, adds: bool) -> Tensor:
        return x.at[places].add(updates) if adds else x.at[places].set(updates)

    def conv_transpose(self, x: Tensor, w: Tensor, strides: Shape, dilations: Shape, groups: int) -> Tensor:
        (inputs, outputs, *kernel), spatial = w.shape, range(2, w.ndim)
        by_group = jnp.flip(w, spatial).reshape(groups, inputs // groups, outputs, *kernel).swapaxes(1, 2)
        w = by_group.reshape(groups * outputs, inputs // groups, *kernel)
        pads = [((n - 1) * dilation,) * 2 for n, dilation in zip(kernel, dilations, strict=True)]
        return jax.lax.conv_general_dilated(x, w, [1] * len(pads), pads, strides, dilations, None, groups)

    def max_pool(self, x: Tensor, kernel: Shape, strides: Shape, dilations: Shape) -> Tensor:
        least = -jnp.inf if self.is_float(x) else np.array(jnp.iinfo(x.dtype).min, x.dtype)
        return _pooled(x, least, jax.lax.max, kernel, strides, dilations)

    def average_pool(self, x: Tensor, kernel: Shape, strides: Shape, divisor: int) -> Tensor:
        return _pooled(x, 0.0, jax.lax.add, kernel, strides, [1] * len(kernel)) / divisor

    def layer_norm(self, x: Tensor, axes: int, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        y = _standardized(x, tuple(range(-axes, 0)), epsilon) * scale
        return y if bias is None else y + bias

    def rms_norm(self, x: Tensor, axes: int, scale: Tensor, epsilon: float) -> Tensor:
        wide = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        mean_square = jnp.mean(wide * wide, range(-axes, 0), keepdims=True)
        return (wide * jax.lax.rsqrt(mean_square + epsilon)).astype(x.dtype) * scale

    def group_norm(self, x: Tensor, groups: int, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        y = _standardized(x.reshape(x.shape[0], groups, math.prod(x.shape[1:]) // groups), (2,), epsilon)
        scale, bias = (jnp.expand_dims(each, range(1, x.ndim - 1)) for each in (scale, bias))
        return y.reshape(x.shape) * scale + bias

    def attention(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, is_causal: bool, scale: float | None
    ) -> Tensor:
        if query.dtype == jnp.float64:
            raise Unsupported("JAX's attention takes its softmax in float32")
        if query.dtype == jnp.float16:  # for which it asks for a kind of product that the CPU lacks
            query, key, value = (each.astype(jnp.float32) for each in (query, key, value))
            return self.attention(query, key, value, mask, is_causal, scale).astype(jnp.float16)
        by_position = [each.swapaxes(1, 2) for each in (query, key, value)]
        return jax.nn.dot_product_attention(*by_position, mask, scale=scale, is_causal=is_causal).swapaxes(1, 2)

    def gemm(self, a: Tensor, b: Tensor, c: Tensor, alpha: float, beta: float) -> Tensor:
        return alpha * (a @ b) + beta * c

    def conv(self, x: Tensor, w: Tensor, strides: Shape, pads: Pads, dilations: Shape, groups: int) -> Tensor:
        return jax.lax.conv_general_dilated(x, w, strides, pads, rhs_dilation=dilations, feature_group_count=groups)

    def batch_norm(self, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        axes, wide = (0, *range(2, x.ndim)), jnp.promote_types(x.dtype, jnp.float32)
        standard = jax.nn.standardize(x.astype(wide), axes, epsilon=epsilon, algorithm="stable")
        scale, bias = (jnp.expand_dims(part.astype(wide), axes) for part in (scale, bias))
        return (standard * scale + bias).astype(x.dtype)

    def dropout(self, x: Tensor, ratio: float) -> tuple[Tensor, Tensor]:
        mask = jax.random.bernoulli(self._fresh_key(), jnp.float32(1 - ratio), x.shape)
        return x * mask / (1 - ratio), mask

    def uniform(self, shape: Shape, dtype: Any, low: float, high: float) -> Tensor:
        return jax.random.uniform(self._fresh_key(), shape, dtype, low, high)

    def normal(self, shape: Shape, dtype: Any, mean: float, scale: float) -> Tensor:
        return mean + scale * jax.random.normal(self._fresh_key(), shape, dtype)

    def bernoulli(self, chance: Tensor) -> Tensor:
        return jax.random.bernoulli(self._fresh_key(), chance)
