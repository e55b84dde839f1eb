"""ExecuTorch, with XNNPACK or another partitioner. A case is unsupported if that leaves a node to the host."""

import os
import pkgutil
import sys
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.runtime import Runtime

from graphcert import Description, SetupError, Unsupported
from graphcert_backends._adapting import Positional, briefly, profile_path, refusals
from graphcert_backends.torch_export import TorchExportBackend

_XNNPACK = "executorch.backends.xnnpack.partition.xnnpack_partitioner:XnnpackPartitioner"
_REFUSAL = "is not supported for ExecuTorch"
_XNNPACK_WEIGHTS = "Conv.W", "Conv.B", "ConvTranspose.W", "ConvTranspose.B", "Gemm.B", "Gemm.C", "MatMul.B"
_SCRIPT = """
import pkgutil

from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from executorch.runtime import Runtime


def compile_program(program):
    partitioner, config = pkgutil.resolve_name({partitioner!r})(), EdgeCompileConfig(_check_ir_validity=False)
    edge = to_edge_transform_and_lower(program, partitioner=[partitioner], compile_config=config)
    loaded = Runtime.get().load_program(edge.to_executorch().buffer)
    return lambda *inputs: [each.clone() for each in loaded.load_method("forward").execute(inputs)]
"""


class ExecuTorch(TorchExportBackend):
    """The adapter for ExecuTorch.

    `partitioner` is `module:name` of a class, or of a function that makes a partitioner, and takes no arguments.
    """

    def __init__(self, partitioner: str = _XNNPACK, dump_folder: Path | None = None) -> None:
        super().__init__(dump_folder)
        os.environ["PATH"] = f"{os.environ.get('PATH', '')}{os.pathsep}{Path(sys.executable).parent}"  # for flatc
        try:
            self._make_partitioner = pkgutil.resolve_name(partitioner)
            self._name = type(self._make_partitioner()).__name__
        except (ImportError, AttributeError, TypeError, ValueError) as error:
            raise SetupError(f"partitioner={partitioner} makes no partitioner: {briefly(error)}") from error
        self._is_xnnpack, self.script = partitioner == _XNNPACK, _SCRIPT.format(partitioner=partitioner)

    def describe(self) -> Description:
        described = super().describe()
        if self._is_xnnpack:
            constants = [*described.constant_operands, *_XNNPACK_WEIGHTS]
            described = replace(described, profile=profile_path("executorch"), constant_operands=constants)
        own: dict[str, Any] = {"version": version("executorch"), "device": self._name}
        return replace(described, **own, public_options=("partitioner",), pack=32, reuse=32)

    def compile_program(self, program: torch.export.ExportedProgram) -> Positional:
        config = EdgeCompileConfig(_check_ir_validity=False)  # which refuses types that delegates take
        with refusals(_REFUSAL):
            edge = to_edge_transform_and_lower(program, partitioner=[self._make_partitioner()], compile_config=config)
        calls = [node.target.__name__ for node in edge.exported_program().graph.nodes if node.op == "call_function"]
        if left := sorted(set(calls) - {"executorch_call_delegate", "getitem"}):
            raise Unsupported(f"the partitioner left {', '.join(left)} to the host")
        if not calls:
            raise Unsupported("the partitioner was given nothing to compute")
        with refusals(_REFUSAL):
            loaded = Runtime.get().load_program(buffer := edge.to_executorch().buffer)
        method = loaded.load_method("forward")
        # The method holds on to neither its program nor the buffer, and reuses its results.
        return lambda *inputs, kept=(loaded, buffer): [each.clone() for each in method.execute(inputs)]
