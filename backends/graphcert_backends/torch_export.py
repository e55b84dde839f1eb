"""The base of adapters for compilers that take a program of `torch.export`."""

import onnx
import torch

from graphcert_backends._adapting import Arrays, Compiled, Positional
from graphcert_backends.frameworks.graph import Graph, for_each_shape
from graphcert_backends.frameworks.kernels import Tensor
from graphcert_backends.frameworks.route import Route
from graphcert_backends.frameworks.torch_kernels import TorchKernels, missing_kernels, to_numpy
from graphcert_backends.frameworks.torch_source import traced_source

_KERNELS = TorchKernels(torch.device("cpu"))
_SCRIPT = """
{traced}
{compiler}

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        for at, constant in enumerate(CONSTANTS):
            self.register_buffer(f"constant_{{at}}", constant)

    def forward(self, *inputs):
        return forward(*inputs, *self.buffers())


def build(model):
    def run(inputs):
        tensors = tuple(map(torch.tensor, inputs.values()))
        return [each.numpy() for each in compile_program(torch.export.export(Model(), tensors))(*tensors)]

    return run
"""


class _Module(torch.nn.Module):  # type: ignore[misc]
    """A graph as a module, whose buffers are its constants."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        graph.require_no_draws()
        self._graph = graph
        for at, array in enumerate(graph.constants.values()):
            self.register_buffer(f"constant_{at}", _KERNELS.tensor(array))

    def forward(self, *inputs: Tensor) -> list[Tensor]:
        graph = self._graph
        given = {name: getattr(self, f"constant_{at}") for at, name in enumerate(graph.constants)}
        with missing_kernels():
            return graph.results(_KERNELS, given | dict(zip(graph.inputs, inputs, strict=True)))


def _on_arrays(graph: Graph, function: Positional) -> Compiled:
    return graph.by_name(lambda *arrays: [to_numpy(each) for each in function(*map(_KERNELS.tensor, arrays))])


def on_the_cpu(model: onnx.ModelProto) -> Compiled:
    """Run a model's translation in eager PyTorch, on the CPU."""
    return for_each_shape(model, lambda graph: _on_arrays(graph, _Module(graph)))


class TorchExportBackend(Route):
    """An adapter that needs only `compile_program`."""

    def compile_program(self, program: torch.export.ExportedProgram) -> Positional:
        """Compile a program, and return what takes tensors on the CPU by position and returns a list of them."""
        raise TypeError(f"{type(self).__name__} must have a method compile_program")

    def compile(self, model: onnx.ModelProto) -> Compiled:
        def build(graph: Graph) -> Compiled:
            with missing_kernels():
                program = torch.export.export(_Module(graph), tuple(map(_KERNELS.tensor, graph.inputs.values())))
            if self.dump_folder:
                (self.dump_folder / "model.txt").write_text(program.graph_module.code)
            return _on_arrays(graph, self.compile_program(program))

        return for_each_shape(model, build)

    def compile_baseline(self, model: onnx.ModelProto) -> Compiled:
        return on_the_cpu(model)

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str | None:
        traced = self.script and traced_source(model, inputs, _KERNELS)
        return _SCRIPT.format(traced=traced, compiler=self.script) if traced else None
