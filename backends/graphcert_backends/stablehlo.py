"""The base of adapters for compilers that take StableHLO, into which JAX traces each case."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx

from graphcert_backends._adapting import Arrays, Compiled, Positional
from graphcert_backends.frameworks.graph import Graph, for_each_shape
from graphcert_backends.frameworks.jax_kernels import JaxKernels
from graphcert_backends.frameworks.kernels import Tensor
from graphcert_backends.frameworks.route import Route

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
    """An adapter that needs only `compile_stablehlo`."""

    def compile_stablehlo(self, text: str) -> Positional:
        """Compile a module, and return its `main`, which takes NumPy arrays by position and returns a list of them."""
        raise TypeError(f"{type(self).__name__} must have a method compile_stablehlo")

    def compile(self, model: onnx.ModelProto) -> Compiled:
        def build(graph: Graph) -> Compiled:
            text = _lowered(graph)
            if self.dump_folder:
                (self.dump_folder / "model.mlir").write_text(text)
            return graph.by_name(self.compile_stablehlo(text))

        return for_each_shape(model, build)

    def compile_baseline(self, model: onnx.ModelProto) -> Compiled:
        return on_the_cpu(model)

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str | None:
        return _SCRIPT.format(program=stablehlo_of(model, inputs), compiler=self.script) if self.script else None


def stablehlo_of(model: onnx.ModelProto, inputs: Mapping[str, Any]) -> str:
    """Translate a model for the shapes of these inputs."""
    return _lowered(Graph.for_inputs(model, inputs))


def on_the_cpu(model: onnx.ModelProto) -> Compiled:
    """Run a model's translation operator by operator, on JAX's own CPU."""

    def build(graph: Graph) -> Compiled:
        def run(*arrays: Tensor) -> Sequence[Any]:
            with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
                return [np.asarray(each) for each in _function(graph)(*map(jax.numpy.asarray, arrays))]

        return graph.by_name(run)

    return for_each_shape(model, build)


def _function(graph: Graph) -> Positional:
    graph.require_no_draws()

    def main(*inputs: Tensor) -> list[Tensor]:
        given = jax.tree.map(jax.numpy.asarray, graph.constants) | dict(zip(graph.inputs, inputs, strict=True))
        values = graph.evaluate(JaxKernels(None), given, {})
        return [values[name] for name in graph.outputs]

    return main


def _lowered(graph: Graph) -> str:
    # Or 64-bit types are silently narrowed, and accelerators may round the operands of a product.
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        forms = (jax.ShapeDtypeStruct(x.shape, x.dtype) for x in graph.inputs.values())
        return str(
            jax.jit(_function(graph), keep_unused=True).trace(*forms).lower(lowering_platforms=("cpu",)).as_text()
        )
