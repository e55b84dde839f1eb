"""What the table of operators needs from a framework."""

from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Tensor: TypeAlias = Any  # the framework's own array
Shape: TypeAlias = Sequence[int]


class Kernels(Protocol):
    """What a framework must offer to the operators.

    `xp` has the functions that both frameworks spell as NumPy does. The methods are the rest.
    """

    xp: Any

    def is_float(self, x: Tensor) -> bool: ...

    def cast(self, x: Tensor, dtype: Any) -> Tensor: ...

    def truncated_quotient(self, a: Tensor, b: Tensor) -> Tensor: ...

    def absolute(self, x: Tensor) -> Tensor:
        """Return the absolute value, with a gradient of 0 at 0."""

    def relu(self, x: Tensor) -> Tensor: ...

    def sigmoid(self, x: Tensor) -> Tensor: ...

    def softmax(self, x: Tensor, axis: int) -> Tensor: ...

    def gemm(self, a: Tensor, b: Tensor, c: Tensor, alpha: float, beta: float) -> Tensor: ...

    def conv(
        self, x: Tensor, w: Tensor, strides: Shape, pads: Sequence[tuple[int, int]], dilations: Shape, groups: int
    ) -> Tensor: ...

    def batch_norm(self, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        """Normalise `x` by its own statistics."""

    def dropout(self, x: Tensor, ratio: float) -> tuple[Tensor, Tensor]:
        """Apply dropout, and return the result and its mask."""

    def uniform(self, shape: Shape, dtype: Any, low: float, high: float) -> Tensor: ...

    def normal(self, shape: Shape, dtype: Any, mean: float, scale: float) -> Tensor: ...

    def bernoulli(self, chance: Tensor) -> Tensor: ...
