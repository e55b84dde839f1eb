"""onnxruntime's WebGPU plugin, on a GPU or on a software Vulkan driver such as Mesa's."""

import os
from dataclasses import replace
from importlib.metadata import version

from graphcert import Description
from graphcert_backends._adapting import profile_path
from graphcert_backends.onnxruntime import OnnxRuntime


class WebGpu(OnnxRuntime):
    """The adapter for WebGPU. `software` accepts a software driver, which never passes for a GPU otherwise.

    Its profile declares flushed subnormals, and looser Asin, Acos and Atan. To use Mesa's software Vulkan driver,
    install conda-forge's `mesa-lavapipe` and `libvulkan-loader`, set `VK_DRIVER_FILES` to lavapipe's JSON file, and put
    the loader on the library path, as `.ci/run` does. On a real GPU, measure a profile of your own.
    """

    def __init__(self, software: bool = False, optimization: str = "all", provider_options: str = "") -> None:
        os.environ["ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"] = str(int(software))
        self._is_software = software
        super().__init__("webgpu", optimization, provider_options, plugin="onnxruntime_ep_webgpu")

    def describe(self) -> Description:
        return replace(
            super().describe(),
            version=version("onnxruntime-ep-webgpu"),
            device="WebGPU" + ", software allowed" * self._is_software,
            devices=() if self._is_software else ("webgpu:0",),
            public_options=("software", "optimization"),
            containers=(),
            profile=profile_path("webgpu"),
        )
