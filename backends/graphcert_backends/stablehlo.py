"""The base of adapters for compilers that take StableHLO, into which JAX traces each case."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx

from graphcert_backends._adapting import Arrays, Compiled, Positional
from graphcert_backends.frameworks.graph import Graph, for_each_shape
from graphcert_backends.frameworks.jax_kernels import JaxKernels
from graphcert_backends.frameworks.kernels import Tensor
from graphcert_backends.frameworks.operators import DECLARED as DECLARED
from graphcert_backends.frameworks.quantized_types import QuantizedKernels
from graphcert_backends.frameworks.route import Route

FILE_NAME = "model.mlir"
_SCRIPT = """
# The model below, as StableHLO.
PROGRAM = r'''
{program}'''

{compiler}

def build(model):
    main = compile_stablehlo(PROGRAM)
    return lambda inputs: [np.asarray(each) for each in main(*inputs.values())]
"""


class StableHloBackend(Route):
    """An adapter that needs only `compile_stablehlo`.

    With `quantized_types`, quantised layers are written in StableHLO's quantised types, and not as float arithmetic.
    StableHLO adds the zero point before it rounds, so such an adapter must declare a `requantization` of over 0.5.
    """

    quantized_types = False

    def compile_stablehlo(self, text: str) -> Positional:
        """Compile a module, and return its `main`, which takes NumPy arrays by position and returns a list of them."""
        raise TypeError(f"{type(self).__name__} must have a method compile_stablehlo")

    def compile(self, model: onnx.ModelProto) -> Compiled:
        return compiled_by(self.compile_stablehlo, model, self.dump_folder, self.quantized_types)

    def compile_baseline(self, model: onnx.ModelProto) -> Compiled:
        return on_the_cpu(model)

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str | None:
        return script_for(stablehlo_of(model, inputs, self.quantized_types), self.script) if self.script else None


def compiled_by(
    compiler: Callable[[str], Positional], model: onnx.ModelProto, dumps: Path | None, quantized_types: bool = False
) -> Compiled:
    """Hand a compiler the translation of a model, once for each set of input shapes."""

    def build(graph: Graph) -> Compiled:
        text = _lowered(graph, quantized_types)
        if dumps:
            (dumps / FILE_NAME).write_text(text)
        return graph.by_name(compiler(text))

    return for_each_shape(model, build)


def stablehlo_of(model: onnx.ModelProto, inputs: Mapping[str, Any], quantized_types: bool = False) -> str:
    """Translate a model for the shapes of these inputs."""
    return _lowered(Graph.for_inputs(model, inputs), quantized_types)


def script_for(program: str, compiler: str) -> str:
    """Write the source of a finding's `build`, from a module and source that defines `compile_stablehlo`."""
    return _SCRIPT.format(program=program, compiler=compiler)


def on_the_cpu(model: onnx.ModelProto) -> Compiled:
    """Run a model's translation operator by operator, on JAX's own CPU."""

    def build(graph: Graph) -> Compiled:
        def run(*arrays: Tensor) -> Sequence[Any]:
            with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
                results = _function(graph, JaxKernels(None))(*map(jax.numpy.asarray, arrays))
                return list(map(np.asarray, results))

        return graph.by_name(run)

    return for_each_shape(model, build)


def _function(graph: Graph, kernels: JaxKernels) -> Positional:
    graph.require_no_draws()

    def main(*inputs: Tensor) -> list[Tensor]:
        given = jax.tree.map(jax.numpy.asarray, graph.constants) | dict(zip(graph.inputs, inputs, strict=True))
        return graph.results(kernels, given)

    return main


def _lowered(graph: Graph, quantized_types: bool) -> str:
    # Or 64-bit types are silently narrowed, and accelerators may round the operands of a product.
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        forms = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in graph.inputs.values())
        quantized = QuantizedKernels()
        traced = jax.jit(_function(graph, quantized if quantized_types else JaxKernels(None)), keep_unused=True)
        return quantized.finished(traced.trace(*forms).lower(lowering_platforms=("cpu",)).as_text())
