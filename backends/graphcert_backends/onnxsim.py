"""onnxsim, an ONNX-to-ONNX optimiser."""

import os
from importlib.metadata import version
from typing import Any

import onnx

from graphcert_backends.optimizer import ModelOptimizer

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it folds constants with onnxruntime

import onnxsim
from onnxsim.onnxsim_cpp2py_export import _list_optimizers

_STAGES = ("shape_inference", "constant_folding")


class OnnxSim(ModelOptimizer):
    PASSES = (*_STAGES, *(name for name in _list_optimizers() if name != "nop"))
    version = version("onnxsim")

    def optimize(self, model: onnx.ModelProto) -> object:
        return onnxsim.simplify(model, **self._options())[0]

    def source(self) -> str:
        return f"import onnxsim\n\noptimize = lambda model: onnxsim.simplify(model, **{self._options()!r})[0]"

    def _options(self) -> dict[str, Any]:
        options: dict[str, Any] = {f"skip_{name}": True for name in self.disabled if name in _STAGES}
        skipped = [name for name in self.disabled if name not in _STAGES]
        return options | ({"skipped_optimizers": skipped} if skipped else {})
