"""JAX's functions behind the table of operators."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from graphcert_backends.frameworks.kernels import Shape, Tensor

# JAX's own slope at 0 is 1.
_absolute = jax.custom_jvp(jnp.abs)
_absolute.defjvps(lambda dx, y, x: dx * jnp.sign(x))


class JaxKernels:
    """The kernels in JAX, for one trace. Each random node splits a key of its own off `key`."""

    xp: Any = jnp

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

    def relu(self, x: Tensor) -> Tensor:
        return jax.nn.relu(x)

    def sigmoid(self, x: Tensor) -> Tensor:
        return jax.nn.sigmoid(x)

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        return jax.nn.softmax(x, axis)

    def gemm(self, a: Tensor, b: Tensor, c: Tensor, alpha: float, beta: float) -> Tensor:
        return alpha * (a @ b) + beta * c

    def conv(
        self, x: Tensor, w: Tensor, strides: Shape, pads: Sequence[tuple[int, int]], dilations: Shape, groups: int
    ) -> Tensor:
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
