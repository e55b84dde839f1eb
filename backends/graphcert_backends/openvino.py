"""OpenVINO, through its ONNX frontend."""

import inspect
import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from graphcert import Description, Numerics, SetupError
from graphcert_backends._adapting import (
    Arrays,
    Compiled,
    Switchable,
    fed_names,
    output_names,
    refusals,
    thread_count,
    try_out,
)
from graphcert_backends._devices import openvino_lease_names

# Importing openvino sends an event unless this cannot be imported; a vendor's models are secret.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "0")  # or memory grows with every model

import openvino as ov  # noqa: E402

_REFUSALS = (
    "No conversion rule found",
    r"(?i:unsupported|not supported|(doesn't|does not|only) support)",
    "[Ii]nput element type must be",
    "Unknown activation function",
    "No nested TensorIterator",
    "limitation: accepting only a constant|GatherBlockQuantized: .* must ",
)
_PRECISIONS = ("f32", "f16", "bf16")
# The types that NumPy lacks, which cross as bytes.
_NARROW = {
    "bf16": onnx.TensorProto.BFLOAT16,
    "f8e4m3": onnx.TensorProto.FLOAT8E4M3FN,
    "f8e5m2": onnx.TensorProto.FLOAT8E5M2,
    "f4e2m1": onnx.TensorProto.FLOAT4E2M1,
    "i4": onnx.TensorProto.INT4,
    "u4": onnx.TensorProto.UINT4,
}
# A release build has no switch for a single transformation.
_SWITCHES = {"LowPrecision": {"LP_TRANSFORMS_MODE": "NO"}, "Snippets": {"SNIPPETS_MODE": "DISABLE"}}
_SCRIPT = """
import sys
from typing import Any

sys.modules["openvino_telemetry"] = None  # or importing openvino sends an event
import openvino as ov

_NARROW = {narrow!r}


{helpers}

def build(model):
    core = ov.Core()
    config = {config!r}
    compiled = core.compile_model(core.read_model(model.SerializeToString()), {device!r}, config)
    request = compiled.create_infer_request()

    def run(inputs):
        for port, array in zip(compiled.inputs, inputs.values()):
            request.set_tensor(port, _to_tensor(array, port.element_type))
        request.infer()
        return [_from_tensor(request.get_output_tensor(index)) for index in range(len(compiled.outputs))]

    return run
"""


class OpenVino(Switchable):
    """The adapter for OpenVINO.

    `device` is one of its available devices, such as `GPU.1` or `NPU`. `AUTO` and `HETERO` are refused, since they may
    fall back to the processor. `precision` is its inference precision hint: `f32` (the default), `f16` (the default on
    an NPU, which needs a profile) or `bf16`. It runs in its `ACCURACY` mode, or it would quantise the operands of 8-bit
    weights. Its telemetry package is made unimportable.

    On the processor it declares `flushes_subnormals`, as it clears them out of constants. At `f32` it also declares
    `accumulator="float32"` and `casts_via_float32`. It narrows float64 and int64, and fails those rules unless a
    profile declares that. `LowPrecision` and `Snippets` can be disabled, and a finding's `kernels.txt` shows what was
    fused.
    """

    def __init__(
        self,
        device: str = "CPU",
        precision: str = "",
        opset: int = 21,
        threads: int = 1,
        dump_folder: Path | None = None,
    ) -> None:
        self._core, self._device, self._opset = ov.Core(), device.upper(), opset
        # AUTO and HETERO are not in this list, and they would fall back to the CPU in silence.
        present = self._core.available_devices
        if not any(self._device in (name, name.partition(".")[0]) for name in present):
            raise SetupError(f"OpenVINO finds no device {device!r}; choose from {', '.join(present)}")
        self._on_npu = self._device.startswith("NPU")
        precision = precision or ("f16" if self._on_npu else "f32")  # an NPU has nothing wider
        if precision not in _PRECISIONS:
            raise SetupError(f"unknown precision {precision!r}; choose from {', '.join(_PRECISIONS)}")
        # Left alone, it computes in bfloat16 on processors that have it, and quantises the operands of 8-bit weights.
        self._config: dict[str, Any] = {"INFERENCE_PRECISION_HINT": precision, "EXECUTION_MODE_HINT": "ACCURACY"}
        if self._device == "CPU":
            self._config |= {"INFERENCE_NUM_THREADS": thread_count(threads), "ENABLE_CPU_PINNING": False}
        self._dumps = dump_folder
        try_out(self.compile, self._device)

    def describe(self) -> Description:
        name = self._core.get_property(self._device, "FULL_DEVICE_NAME").strip()
        # The CPU plugin computes narrower floats in float32, and clears subnormals out of constants.
        on_cpu = Numerics(accumulator="float32", casts_via_float32=True, flushes_subnormals=True, repeatable=True)
        is_plain = self._device == "CPU" and self._config["INFERENCE_PRECISION_HINT"] == "f32"
        return Description(
            version=ov.__version__.partition("-")[0],
            public_options=("device", "precision", "opset"),
            device=f"{self._device} ({name})",
            opset=self._opset,
            devices=openvino_lease_names(self._device),
            numerics=on_cpu if is_plain else Numerics(),
            domains=("com.microsoft",),
        )

    def passes(self) -> list[str]:
        return list(_SWITCHES) if self._device == "CPU" else []

    def compile(self, model: onnx.ModelProto, fired: set[str] | None = None) -> Compiled:
        """Compile the model. The kinds of kernel that come out tell which passes have `fired`."""
        compiled = self._compiled(model)
        # An NPU's program is one opaque block.
        kernels = [] if self._on_npu else list(map(_kernel, compiled.get_runtime_model().get_ordered_ops()))
        if fired is not None:
            fired.update(filter(None, map(_pass_behind, kernels)))
        if self._dumps:
            (self._dumps / "kernels.txt").write_text("\n".join(map(" ".join, kernels)))
        return self._runner(compiled, model)

    def compile_file(self, path: Path) -> Compiled:
        return self._runner(self._compiled(path), onnx.load(path, load_external_data=False))

    def save(self, model: onnx.ModelProto, folder: Path) -> None:
        (folder / "model.blob").write_bytes(self._compiled(model).export_model().getvalue())

    def load(self, folder: Path, interface: onnx.ModelProto) -> Compiled:
        blob = (folder / "model.blob").read_bytes()
        return self._runner(self._core.import_model(blob, self._device, self._settings()), interface)

    def _compiled(self, model: onnx.ModelProto | Path) -> Any:
        with refusals(*_REFUSALS):
            read = self._core.read_model(model if isinstance(model, Path) else model.SerializeToString())
            return self._core.compile_model(read, self._device, self._settings())

    def _runner(self, compiled: Any, model: onnx.ModelProto) -> Compiled:
        request = compiled.create_infer_request()
        # By position, since an input that is also an output may be renamed.
        fed, names = fed_names(model), output_names(model)

        def run(inputs: Arrays) -> Arrays:
            for name, port in zip(fed, compiled.inputs, strict=True):
                request.set_tensor(port, _to_tensor(inputs[name], port.element_type))
            with refusals(*_REFUSALS):
                request.infer()
            return {name: _from_tensor(request.get_output_tensor(index)) for index, name in enumerate(names)}

        return run

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str:
        helpers = f"{inspect.getsource(_to_tensor)}\n\n{inspect.getsource(_from_tensor)}"
        return _SCRIPT.format(config=self._settings(), device=self._device, narrow=_NARROW, helpers=helpers)

    def _settings(self) -> dict[str, Any]:
        return self._config | {key: value for name in self.disabled for key, value in _SWITCHES[name].items()}


def _pass_behind(kernel: tuple[str, ...]) -> str | None:
    kind, precision, nodes = kernel
    if kind == "Subgraph":
        return "Snippets"
    if precision in ("u8", "i8") and kind in ("Convolution", "Deconvolution", "FullyConnected", "MatMul"):
        return "LowPrecision"
    return f"FusionInto{kind}" if "," in nodes else None


def _kernel(node: Any) -> tuple[str, ...]:
    """Return a kernel's kind, its precision, and the nodes that were fused into it."""
    facts = node.get_rt_info()
    keys = ("layerType", "runtimePrecision", "originalLayersNames")
    return tuple(facts[key].astype(str) if key in facts else "" for key in keys)


def _to_tensor(array: Any, type_: Any) -> Any:
    tensor = ov.Tensor(type_, list(array.shape))
    if array.size:
        tensor.data.reshape(-1).view(np.uint8)[:] = np.frombuffer(
            onnx.numpy_helper.from_array(array).raw_data, np.uint8
        )
    return tensor


def _from_tensor(tensor: Any) -> Any:
    """Copy a tensor into an array, since the next run reuses the buffer."""
    if code := _NARROW.get(tensor.element_type.get_type_name()):
        proto = onnx.TensorProto(data_type=code, dims=list(tensor.shape), raw_data=tensor.data.tobytes())
        return onnx.numpy_helper.to_array(proto)
    return tensor.data.copy()
