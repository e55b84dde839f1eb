"""The built-in backends. They register like any other plugin, and nothing here imports a compiler."""

from pathlib import Path
from typing import TYPE_CHECKING

from graphcert import CustomOperator, Registration, SetupError, hookimpl

if TYPE_CHECKING:
    from graphcert.toolkit import InputFormat, PlantedFault


def _compiler(name: str, factory: str, summary: str, packages: str = "") -> Registration:
    """Return the registration of a compiler that has an extra and a waiver file of its own name."""
    install = f'pip install {packages or name}   (or, in graphcert\'s checkout: pip install ".[{name}]")'
    waivers = str(Path(__file__).with_name("waivers") / f"{name}.toml")
    factory = f"graphcert_backends.{name}:{factory}"
    return Registration(name, "hardware", factory, install, (name,), summary, waivers)


@hookimpl
def graphcert_backends() -> list[Registration]:
    return [
        Registration(
            "simulator",
            "simulator",
            "graphcert_backends.simulator:Simulator",
            summary="A model of a training accelerator. Options: devices, memory, threads, fault, and its arithmetic.",
        ),
        Registration(
            "reference",
            "reference",
            "graphcert_backends.reference:Reference",
            summary="The plain implementation in NumPy, with native sessions.",
        ),
        _compiler("onnxruntime", "OnnxRuntime", "Options: provider, plugin, optimization, threads."),
        _compiler("qnn", "Qnn", "Qualcomm's NPU. Options: soc_model, optimization.", "onnxruntime-qnn"),
        _compiler("webgpu", "WebGpu", "Options: software, optimization.", "onnxruntime onnxruntime-ep-webgpu"),
        _compiler("openvino", "OpenVino", "Options: device, precision, opset, threads."),
        _compiler("tvm", "Tvm", "Options: target, index, fuse, opset, threads.", "apache-tvm"),
        _compiler(
            "iree",
            "Iree",
            "Options: device, cpu, flags, opset, threads, input.",
            "iree-base-compiler iree-base-runtime",
        ),
        _compiler("tract", "Tract", "Options: runtime, opset."),
        _compiler("tinygrad", "Tinygrad", "Options: device, opset, threads."),
        _compiler("jax", "Jax", "XLA, with native sessions. Options: device, plugin.", "jax optax"),
        _compiler("torch", "Torch", "Native sessions. Options: backend, device, package, threads."),
        _compiler("executorch", "ExecuTorch", "Through torch.export. Options: partitioner."),
        _compiler(
            "litert", "LiteRt", "Through StableHLO. Options: xnnpack, threads.", "ai-edge-litert litert-converter jax"
        ),
        _compiler("onnxscript", "OnnxScript", "An ONNX-to-ONNX optimiser. Options: opset."),
        _compiler("onnxslim", "OnnxSlim", "An ONNX-to-ONNX optimiser. Options: opset.", "onnxslim onnxruntime"),
        _compiler("onnxoptimizer", "OnnxOptimizer", "An ONNX-to-ONNX optimiser. Options: opset."),
        _compiler("onnxsim", "OnnxSim", "An ONNX-to-ONNX optimiser. Options: opset.", "onnxsim onnxruntime"),
        Registration(
            "optimizer",
            "hardware",
            "graphcert_backends.optimizer:Function",
            summary="Any function from a model to a model. Options: function=file.py:name, version, opset.",
        ),
        Registration(
            "command",
            "hardware",
            "graphcert_backends.command:Command",
            summary="A program in any language. Options: run, serve, input, version, device, opset, and numerics.",
        ),
        Registration(
            "onnx-reference",
            "reference",
            "graphcert_backends.onnx_reference:OnnxReference",
            summary="onnx's own ReferenceEvaluator, as a backend under test.",
        ),
        Registration(
            "onnx-backend",
            "hardware",
            "graphcert_backends.onnx_backend:OnnxBackend",
            summary="Any module with the onnx.backend interface. Options: module, device, opset.",
        ),
        Registration(
            "local",
            "hardware",
            "graphcert_backends.local:load",
            summary="An adapter that is not installed. Options: factory=file.py:name, and the adapter's own.",
        ),
    ]


@hookimpl
def graphcert_operators() -> list[CustomOperator]:
    from graphcert_backends.microsoft import OPERATORS

    return OPERATORS


@hookimpl
def graphcert_private_input_format(name: str) -> "InputFormat | None":
    from graphcert.toolkit import InputFormat
    from graphcert_backends._adapting import stablehlo_if

    try:
        module = stablehlo_if(name)
    except ImportError as error:
        raise SetupError(f"input={name} needs JAX: {error}; install it with: pip install jax") from error
    return module and InputFormat(module.FILE_NAME, module.stablehlo_of, module.DECLARED)


@hookimpl
def graphcert_private_faults() -> list["PlantedFault"]:
    from graphcert.toolkit import PlantedFault
    from graphcert_backends.simulator.faults import FAULTS

    # None of them crashes or hangs, so they can do without a worker.
    spec = "simulator:fault={},isolate=false,{}"
    return [
        PlantedFault(
            name,
            each.summary,
            spec.format(name, each.options).rstrip(","),
            each.breaks,
            each.kind,
            each.survives_because,
            each.is_equivalent,
        )
        for name, each in FAULTS.items()
    ]
