"""What the table of operators needs from a framework."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Tensor: TypeAlias = Any  # the framework's own array
Shape: TypeAlias = Sequence[int]
Pads: TypeAlias = Sequence[tuple[int, int]]  # before and after each axis


class Kernels(Protocol):
    """What a framework must offer to the operators.

    `xp` has the functions that both frameworks spell as NumPy does, and `nn` the activations that they spell alike.
    The methods are the rest. `forms` is the framework's own table of operators. It is tried first, and its functions
    return None to leave a node to the shared table.
    """

    xp: Any
    nn: Any
    forms: Any

    def is_float(self, x: Tensor) -> bool: ...

    def cast(self, x: Tensor, dtype: Any) -> Tensor: ...

    def truncated_quotient(self, a: Tensor, b: Tensor) -> Tensor: ...

    def absolute(self, x: Tensor) -> Tensor:
        """Return the absolute value, with a gradient of 0 at 0."""

    def erf(self, x: Tensor) -> Tensor: ...

    def gelu(self, x: Tensor, is_approximate: bool) -> Tensor: ...

    def hard_swish(self, x: Tensor) -> Tensor: ...

    def log_sum_exp(self, x: Tensor, axes: Shape) -> Tensor: ...

    def full(self, shape: Shape, value: float, dtype: Any) -> Tensor: ...

    def numbers(self, values: Sequence[float], dtype: Any) -> Tensor: ...

    def indices(self, values: Sequence[int]) -> Tensor: ...

    def permute(self, x: Tensor, order: Shape) -> Tensor: ...

    def pad(self, x: Tensor, pads: Pads, value: float) -> Tensor: ...

    def take(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        """Replace an axis by those of the indices, none of which is negative."""

    def gather(self, x: Tensor, indices: Tensor, axis: int) -> Tensor:
        """Pick one element along an axis for each index, in tensors that are alike on the other axes."""

    def scatter(self, x: Tensor, places: tuple[Tensor, ...], updates: Tensor, adds: bool) -> Tensor: ...

    def conv_transpose(self, x: Tensor, w: Tensor, strides: Shape, dilations: Shape, groups: int) -> Tensor:
        """Return the whole result, of which no border is cut."""

    def max_pool(self, x: Tensor, kernel: Shape, strides: Shape, dilations: Shape) -> Tensor: ...

    def average_pool(self, x: Tensor, kernel: Shape, strides: Shape, divisor: int) -> Tensor: ...

    def layer_norm(self, x: Tensor, axes: int, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        """Normalise over the last axes, of which `axes` is the number. The bias may be None."""

    def rms_norm(self, x: Tensor, axes: int, scale: Tensor, epsilon: float) -> Tensor: ...

    def group_norm(self, x: Tensor, groups: int, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor: ...

    def attention(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor, is_causal: bool, scale: float | None
    ) -> Tensor:
        """Attend in tensors of the shape [batch, head, position, feature]. A `mask` is added to the scores."""

    def gemm(self, a: Tensor, b: Tensor, c: Tensor, alpha: float, beta: float) -> Tensor: ...

    def conv(self, x: Tensor, w: Tensor, strides: Shape, pads: Pads, dilations: Shape, groups: int) -> Tensor: ...

    def batch_norm(self, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        """Normalise `x` by its own statistics."""

    def dropout(self, x: Tensor, ratio: float) -> tuple[Tensor, Tensor]:
        """Apply dropout, and return the result and its mask."""

    def uniform(self, shape: Shape, dtype: Any, low: float, high: float) -> Tensor: ...

    def normal(self, shape: Shape, dtype: Any, mean: float, scale: float) -> Tensor: ...

    def bernoulli(self, chance: Tensor) -> Tensor: ...
