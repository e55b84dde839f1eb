"""Names for leases, under which every adapter means the same physical device.

- NVIDIA: `cuda:GPU-<UUID>`, as the driver reports it, whatever `CUDA_VISIBLE_DEVICES` says. Without `libcuda.so.1`,
  `cuda:` and the entry of that variable.
- AMD: `rocm:N`, numbered as before `HIP_VISIBLE_DEVICES` and `ROCR_VISIBLE_DEVICES` apply.
- Intel: `xpu:N` for a GPU, numbered as before `ZE_AFFINITY_MASK` applies; `npu:N`.
- Apple: `metal:0`.
- Any other: The library's word and number, such as `vulkan:0`.

So a GPU has another name through Vulkan or OpenCL than through CUDA. A worker also tries its device once when it
starts, before it has a lease.
"""

import ctypes
import os
import uuid

# What the libraries call each kind of device, in lower case. Any other name is a kind of its own.
_KINDS = {
    **dict.fromkeys(("nv", "nvptx", "tensorrt", "nvtensorrtrtx"), "cuda"),
    **dict.fromkeys(("amd", "hip", "migraphx"), "rocm"),
    **dict.fromkeys(("mps", "coreml"), "metal"),
    "cl": "opencl",
}
_ON_THE_HOST = ("cpu", "llvm", "python", "dnnl", "xnnpack", "acl", "armnn", "azure")
# Each of these renumbers the devices that the next one leaves visible.
_MASKS: dict[str, list[tuple[str, ...]]] = {
    "cuda": [("CUDA_VISIBLE_DEVICES",)],
    "rocm": [("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), ("ROCR_VISIBLE_DEVICES",)],
    "xpu": [("ZE_AFFINITY_MASK",)],
}


def lease_names(kind: str, *indices: int | str) -> list[str]:
    """Name the devices that this process knows by these indices, or its first one. The processor needs no lease."""
    kind = _KINDS.get(kind.lower(), kind.lower())
    if kind in _ON_THE_HOST:
        return []
    return [f"{kind}:{_identity(kind, str(index) or '0')}" for index in indices or (0,)]


def openvino_lease_names(device: str) -> list[str]:
    """Name a device that is written as OpenVINO does, such as `NPU` or `GPU.1`. PyTorch calls such a GPU `xpu`."""
    kind, _, index = device.lower().partition(".")
    return lease_names("xpu" if kind == "gpu" else kind, index)


def _identity(kind: str, index: str) -> str:
    if kind == "cuda" and index.isdigit() and (known := _cuda_uuid(int(index))):
        return known
    for variables in _MASKS.get(kind, ()):
        visible = next(filter(None, map(os.environ.get, variables)), "").replace(",", " ").split()
        if index.isdigit() and int(index) < len(visible):
            index = visible[int(index)]
    return index


def _cuda_uuid(index: int) -> str | None:
    """Ask the driver, since a container or CUDA_DEVICE_ORDER changes the numbers too. This opens no context."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    device, identity = ctypes.c_int(), ctypes.create_string_buffer(16)
    get_uuid = getattr(driver, "cuDeviceGetUuid_v2", driver.cuDeviceGetUuid)  # the later one tells MIG instances apart
    if driver.cuInit(0) or driver.cuDeviceGet(ctypes.pointer(device), index) or get_uuid(identity, device):
        return None
    return f"GPU-{uuid.UUID(bytes=identity.raw)}"
