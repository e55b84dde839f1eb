"""Qualcomm's NPU backend, through onnxruntime's plugin. On x86 it is Qualcomm's own emulation of a chip."""

import platform
from dataclasses import replace
from importlib.metadata import version

import onnx

from graphcert import Description, Numerics, Unsupported
from graphcert_backends._adapting import Compiled, profile_path
from graphcert_backends.onnxruntime import OnnxRuntime


class Qnn(OnnxRuntime):
    """The adapter for Qualcomm's NPU. `soc_model` 57 is the SM8650.

    Its profile declares float32 in float16, flushed subnormals, finite values, 32-bit integers, requantisation within
    0.625 steps, and static shapes.
    """

    def __init__(self, soc_model: int = 57, optimization: str = "all", provider_options: str = "") -> None:
        self._soc_model = soc_model
        # Left alone, the x86 build computes in float32, and the outer quantisation nodes go to the CPU.
        ours = f"backend_type=htp soc_model={soc_model} offload_graph_io_quantization=0"
        super().__init__("qnn", optimization, f"{ours} {provider_options}", plugin="onnxruntime_qnn")
        self._typed["provider_options"] = provider_options

    def describe(self) -> Description:
        is_emulated = platform.machine().lower() in ("x86_64", "amd64")
        return replace(
            super().describe(),
            version=version("onnxruntime-qnn"),
            device=f"QNN HTP, SoC model {self._soc_model}" + ", emulated on x86" * is_emulated,
            devices=() if is_emulated else ("qnn:0",),
            public_options=("soc_model", "optimization"),
            numerics=Numerics(),
            containers=(),
            domains=(),
            profile=profile_path("qnn"),
        )

    def compile(self, model: onnx.ModelProto, fired: set[str] | None = None) -> Compiled:
        if not model.graph.input:
            raise Unsupported("QNN takes no graph without inputs")
        return super().compile(model, fired)
