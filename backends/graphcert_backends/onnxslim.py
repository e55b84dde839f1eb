"""OnnxSlim, an ONNX-to-ONNX optimiser."""

import os
from importlib.metadata import version

import onnx

from graphcert_backends.optimizer import ModelOptimizer

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it folds constants with onnxruntime

import onnxslim
from onnxslim.core.pattern.registry import get_fusion_patterns

_PATTERNS = tuple(get_fusion_patterns())


class OnnxSlim(ModelOptimizer):
    PASSES = ("constant_folding", *_PATTERNS, "dead_node_elimination", "subexpression_elimination", "weight_tying")
    version = version("onnxslim")

    def optimize(self, model: onnx.ModelProto) -> object:
        return onnxslim.slim(model, **self._options())

    def source(self) -> str:
        return f"import onnxslim\n\noptimize = lambda model: onnxslim.slim(model, **{self._options()!r})"

    def _options(self) -> dict[str, list[str]]:
        options = {
            "skip_optimizations": [name for name in self.disabled if name not in _PATTERNS],
            "skip_fusion_patterns": [name for name in self.disabled if name in _PATTERNS],
        }
        return {key: names for key, names in options.items() if names}
