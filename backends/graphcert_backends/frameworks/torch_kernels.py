"""PyTorch's functions behind the table of operators, and its tensors to and from NumPy's."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.nn import functional

from graphcert import Unsupported
from graphcert_backends.frameworks.kernels import Array, Pads, Shape, Tensor
from graphcert_backends.frameworks.torch_forms import FORMS, spatial

_MISSING_KERNEL = re.compile(
    r"not implemented for '\w+'|not currently implemented for the \w+ device|with arguments from the '\w+' backend"
)


@contextmanager
def missing_kernels() -> Iterator[None]:
    """Raise `Unsupported` where torch lacks an operator for a type or a device."""
    try:
        yield
    except RuntimeError as error:
        if _MISSING_KERNEL.search(str(error)):
            raise Unsupported(error) from error
        raise


def to_numpy(tensor: Tensor) -> Array:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return np.array(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
    return np.array(tensor.numpy())


class TorchKernels:
    """The kernels in PyTorch.

    Random nodes draw from the device's default generator, which is the only one that inductor takes.
    """

    xp: Any = torch
    nn: Any = functional
    forms: Any = FORMS

    def __init__(self, device: Any) -> None:
        self.device = device

    def tensor(self, array: Array) -> Tensor:
        if array.dtype == ml_dtypes.bfloat16:
            return self.tensor(array.view(np.int16)).view(torch.bfloat16)
        return torch.from_numpy(np.array(array, order="C")).to(self.device)

    def reseed(self, seed: int) -> int:
        """Start the generator from a seed, and return the next seed.

        The CPU's generator reads only the low 32 bits of its own seed, so all 64 are mixed first.
        """
        own, following = np.random.SeedSequence(seed).generate_state(2, np.uint64).tolist()
        (torch.default_generator if self.device.type == "cpu" else torch).manual_seed(own)
        return int(following)

    def is_float(self, x: Tensor) -> bool:
        return bool(x.dtype.is_floating_point)

    def cast(self, x: Tensor, dtype: Any) -> Tensor:
        return x.to(dtype)

    def truncated_quotient(self, a: Tensor, b: Tensor) -> Tensor:
        return torch.div(a, b, rounding_mode="trunc")

    def absolute(self, x: Tensor) -> Tensor:
        return torch.abs(x)

    def erf(self, x: Tensor) -> Tensor:
        return torch.erf(x)

    def gelu(self, x: Tensor, is_approximate: bool) -> Tensor:
        return functional.gelu(x, approximate="tanh" if is_approximate else "none")

    def hard_swish(self, x: Tensor) -> Tensor:
        return functional.hardswish(x)

    def log_sum_exp(self, x: Tensor, axes: Shape) -> Tensor:
        return torch.logsumexp(x, axes)

    def full(self, shape: Shape, value: float, dtype: Any) -> Tensor:
        return torch.full(tuple(shape), value, dtype=dtype, device=self.device)

    def numbers(self, values: Sequence[float], dtype: Any) -> Tensor:
        return torch.tensor(values, dtype=dtype, device=self.device)

    def indices(self, values: Sequence[int]) -> Tensor:
        return self.numbers(list(values), torch.int64)

    def permute(self, x: Tensor, order: Shape) -> Tensor:
        return x.permute(list(order))

    def pad(self, x: Tensor, pads: Pads, value: float) -> Tensor:
        sides = [side for pair in reversed(pads) for side in pair]
        return functional.pad(x, sides, value=value) if any(sides) else x

    def take(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
        return x.index_select(axis, indices.reshape(-1)).reshape(shape)

    def gather(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        return torch.gather(x, axis, indices)

    def scatter(self, x: Tensor, places: tuple[Tensor, ...], updates: Tensor, adds: bool) -> Tensor:
        return x.index_put(places, updates, accumulate=adds)

    def conv_transpose(self, x: Tensor, w: Tensor, strides: Shape, dilations: Shape, groups: int) -> Tensor:
        return spatial("conv_transpose", x, w)(x, w, None, strides, 0, 0, groups, dilations)

    def max_pool(self, x: Tensor, kernel: Shape, strides: Shape, dilations: Shape) -> Tensor:
        return spatial("max_pool", x)(x, kernel, strides, 0, dilations)

    def average_pool(self, x: Tensor, kernel: Shape, strides: Shape, divisor: int) -> Tensor:
        if x.ndim == 3:  # whose own pool takes no divisor
            return self.average_pool(x[:, :, None], [1, *kernel], [1, *strides], divisor)[:, :, 0]
        override = None if divisor == math.prod(kernel) else divisor
        return spatial("avg_pool", x)(x, kernel, strides, divisor_override=override)

    def layer_norm(self, x: Tensor, axes: int, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        return functional.layer_norm(x, x.shape[-axes:], scale, bias, epsilon)

    def rms_norm(self, x: Tensor, axes: int, scale: Tensor, epsilon: float) -> Tensor:
        return functional.rms_norm(x, x.shape[-axes:], scale, epsilon)

    def group_norm(self, x: Tensor, groups: int, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        if x.numel() <= groups:
            raise Unsupported("torch does not normalise a single value")
        return functional.group_norm(x, groups, scale, bias, epsilon)

    def attention(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, is_causal: bool, scale: float | None
    ) -> Tensor:
        is_grouped = query.shape[1] != key.shape[1]
        return functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=is_causal, scale=scale, enable_gqa=is_grouped
        )

    def gemm(self, a: Tensor, b: Tensor, c: Tensor, alpha: float, beta: float) -> Tensor:
        return torch.addmm(c, a, b, alpha=alpha, beta=beta)

    def conv(self, x: Tensor, w: Tensor, strides: Shape, pads: Pads, dilations: Shape, groups: int) -> Tensor:
        convolve = spatial("conv", x, w)
        # Its own padding is the same on both sides.
        even = [min(pair) for pair in pads]
        if any(before != after for before, after in pads):
            x = functional.pad(x, [side - min(pair) for pair in reversed(pads) for side in pair])
        return convolve(x, w, None, strides, even, dilations, groups)

    def batch_norm(self, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        if x.numel() == x.shape[1]:
            raise Unsupported("torch does not normalise a single value")
        return functional.batch_norm(x, None, None, scale.to(x.dtype), bias.to(x.dtype), training=True, eps=epsilon)

    def dropout(self, x: Tensor, ratio: float) -> tuple[Tensor, Tensor]:
        y, mask = torch.native_dropout(x, ratio, True)
        return y, mask

    def uniform(self, shape: Shape, dtype: Any, low: float, high: float) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self.device).uniform_(low, high)

    def normal(self, shape: Shape, dtype: Any, mean: float, scale: float) -> Tensor:
        return torch.normal(mean, scale, shape, dtype=dtype, device=self.device)

    def bernoulli(self, chance: Tensor) -> Tensor:
        return torch.bernoulli(chance)
