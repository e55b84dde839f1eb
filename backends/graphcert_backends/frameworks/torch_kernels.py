"""PyTorch's functions behind the table of operators, and its tensors to and from NumPy's."""

from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.nn import functional

from graphcert import Unsupported
from graphcert_backends.frameworks.kernels import Array, Shape, Tensor

_CONVOLUTIONS = {1: functional.conv1d, 2: functional.conv2d, 3: functional.conv3d}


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

    def relu(self, x: Tensor) -> Tensor:
        return torch.relu(x)

    def sigmoid(self, x: Tensor) -> Tensor:
        return torch.sigmoid(x)

    def softmax(self, x: Tensor, axis: int) -> Tensor:
        return torch.softmax(x, axis)

    def gemm(self, a: Tensor, b: Tensor, c: Tensor, alpha: float, beta: float) -> Tensor:
        return torch.addmm(c, a, b, alpha=alpha, beta=beta)

    def conv(
        self, x: Tensor, w: Tensor, strides: Shape, pads: Sequence[tuple[int, int]], dilations: Shape, groups: int
    ) -> Tensor:
        if len(pads) not in _CONVOLUTIONS or 0 in (*x.shape[1:], *w.shape):
            raise Unsupported("torch convolves along one to three axes, and only the batch may be empty")
        # Its own padding is the same on both sides.
        even = [min(pair) for pair in pads]
        if any(before != after for before, after in pads):
            x = functional.pad(x, [side - min(pair) for pair in reversed(pads) for side in pair])
        return _CONVOLUTIONS[len(pads)](x, w, None, strides, even, dilations, groups)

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
