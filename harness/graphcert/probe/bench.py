"""Running the single nodes that a probe is made of."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from graphcert.driver.target import Target
from graphcert.generate.graphs import graph_case, operand
from graphcert.interface.arrays import Array
from graphcert.interface.errors import Unsupported
from graphcert.interface.failure import Failure
from graphcert.ops.builder import Builder, Tensor
from graphcert.tensors.form import require_form, require_names
from graphcert.tensors.rounding import as_float64, round_to, without_last_bit
from graphcert.tensors.types import BFLOAT16, ElementType, as_computed

_FIRST_BFLOAT16_OPSET, _FIRST_BFLOAT16_CONV_OPSET = 13, 22


def builder_for(backend: Target) -> Builder:
    """Return a builder in the usual opset, or in the backend's highest if that is lower."""
    return Builder(backend.usual_opset)


@dataclass
class Bench:
    """A backend under one measurement.

    `gaps` says which models gave no usable answer, and why. `answered` has the operand types of the other models.
    """

    backend: Target
    gaps: dict[str, str] = field(default_factory=dict)
    answered: set[ElementType] = field(default_factory=set)

    def working(self, type_: ElementType) -> ElementType:
        """Return the type with the range and precision in which the backend was found to compute it."""
        return as_computed(type_, self.backend.numerics)

    def holds(self, type_: ElementType, values: Array) -> bool:
        """Tell whether these values of a type reach the device unchanged."""
        return not type_.is_float or np.array_equal(round_to(values, self.working(type_)), round_to(values, type_))

    def run(
        self, what: str, type_: ElementType, node: Callable[..., Tensor], *operands: Array, constant: bool = False
    ) -> Array | None:
        """Run one node and return its result as float64, if there is one. The last operand may be a `constant`."""
        builder = builder_for(self.backend)
        if type_ is BFLOAT16 and node is convolved:
            if self.backend.description.opset < _FIRST_BFLOAT16_CONV_OPSET:
                return None
            builder = Builder(_FIRST_BFLOAT16_CONV_OPSET)
        given = (
            operand(builder, f"x{at}", np.ascontiguousarray(values, type_.dtype), constant and at == len(operands) - 1)
            for at, values in enumerate(operands)
        )
        case = graph_case(y := node(*given))
        if builder.opset < _FIRST_BFLOAT16_OPSET and BFLOAT16 in (type_, y.type):
            return None
        try:
            outputs = self.backend.attempt(lambda: self.backend.run(case.model, case.inputs))
            require_names(outputs, [y.name])
            require_form(y.name, outputs[y.name], y.type.dtype, y.shape)
        except (Unsupported, Failure) as trouble:
            self.gaps[what] = f"{'unsupported' if isinstance(trouble, Unsupported) else 'failed'}: {trouble}"
            return None
        self.answered.add(type_)
        values = as_float64(outputs[y.name])
        return without_last_bit(values, self.working(y.type)) if y.type.is_float else values

    def products(self, type_: ElementType, a: Array, b: Array) -> Iterator[tuple[str, Array]]:
        """Yield the product of two matrices, computed in each of the ways that usually have a kernel of their own."""
        for constant in (False, True):
            for name, node in (("MatMul", Tensor.__matmul__), ("Conv", convolved)):
                what = f"{name} in {type_}"
                operands = (a, b) if name == "MatMul" else (a.T[None, :, :, None], b.T[:, :, None, None])
                if (y := self.run(what, type_, node, *operands, constant=constant)) is not None:
                    yield what, y if name == "MatMul" else y[0, :, :, 0].T


def convolved(x: Tensor, weights: Tensor) -> Tensor:
    return x.op("Conv", weights, kernel_shape=list(weights.shape[2:]))
