"""The forward pass of one micro-batch of a program."""

from collections.abc import Mapping

import numpy as np
import onnx

from graphcert import Program, Unsupported
from graphcert_backends.frameworks.graph import Graph, Products
from graphcert_backends.frameworks.kernels import Array, Kernels, Tensor

GRADIENT = "gradient/"


class MicroBatch:
    """The forward pass of one micro-batch.

    `inputs` and `taps` hold zeros of the right form. Programs with equal `key`s have the same forward pass.
    """

    def __init__(self, program: Program) -> None:
        model, state = program.model, program.state()
        self.graph = Graph(model, variable=state)
        self.loss = program.loss if program.optimizer else None
        self.running = program.running_statistics()

        inferred = onnx.shape_inference.infer_shapes(model).graph
        forms = {value.name: value for value in (*inferred.value_info, *inferred.output, *inferred.input)}
        stored = state | self.graph.constants
        self.inputs = {value.name: _zeros(value) for value in inferred.input if value.name not in stored}

        observed = [name.removeprefix(GRADIENT) for name in program.observe if name.startswith(GRADIENT)]
        self.taps = {
            name: np.zeros_like(stored[name]) if name in stored else _zeros(forms[name])
            for name in (*observed, *program.tracked())
            if name not in program.weights
        }
        tensors = {*self.inputs, *self.graph.constants, *(name for node in self.graph.nodes for name in node.outputs)}
        self.results = [name for name in program.observe if name in tensors] + list(self.running.values())

        forms_of = [(name, array.dtype, array.shape) for name, array in (self.inputs | self.taps | stored).items()]
        values = [array.tobytes() for array in self.graph.constants.values()]
        self.key = (self.graph.nodes, self.loss, self.results, list(self.taps), sorted(forms_of, key=str), values)

    def forward(
        self, kernels: Kernels, given: Mapping[str, Tensor], taps: Mapping[str, Tensor], products: Products
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the loss to differentiate, if any, and the observed tensors with the next running statistics."""
        values = self.graph.evaluate(kernels, given, taps, products)
        return values[self.loss].reshape(()) if self.loss else None, {name: values[name] for name in self.results}


def _zeros(value: onnx.ValueInfoProto) -> Array:
    tensor = value.type.tensor_type
    if not tensor.HasField("shape") or not all(size.HasField("dim_value") for size in tensor.shape.dim):
        raise Unsupported(f"a session needs a fixed shape for {value.name}")
    return np.zeros(
        [size.dim_value for size in tensor.shape.dim], onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    )
