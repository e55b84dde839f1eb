"""onnxoptimizer, with the passes that it runs by default."""

from importlib.metadata import version

import onnx
import onnxoptimizer

from graphcert_backends.optimizer import ModelOptimizer


class OnnxOptimizer(ModelOptimizer):
    PASSES = tuple(name for name in onnxoptimizer.get_fuse_and_elimination_passes() if name != "nop")
    version = version("onnxoptimizer")

    def optimize(self, model: onnx.ModelProto) -> object:
        return onnxoptimizer.optimize(model, self._enabled())

    def source(self) -> str:
        passes = f", {self._enabled()!r}" if self.disabled else ""
        return f"import onnxoptimizer\n\noptimize = lambda model: onnxoptimizer.optimize(model{passes})"

    def _enabled(self) -> list[str]:
        return [name for name in self.PASSES if name not in self.disabled]
