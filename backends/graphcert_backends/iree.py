"""IREE, with its importer and compiler in the worker's own process."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from iree import runtime
from iree.compiler import api, ir
from iree.compiler.extras import onnx_importer

from graphcert import Description, Numerics, SetupError
from graphcert_backends._adapting import (
    Arrays,
    Compiled,
    Switchable,
    briefly,
    fed_names,
    output_types,
    refusals,
    thread_count,
    try_out,
)
from graphcert_backends._devices import lease_names

_REFUSALS = (
    r"failed to legalize operation 'torch\.",
    "Unknown ONNX tensor element type",
    "does not have integral number of total bytes",
    r"(?i:unsupported|unimplemented)",
)
_ON_CPU = (
    "--iree-hal-target-device=local --iree-hal-local-target-device-backends=llvm-cpu "
    "--iree-llvmcpu-link-embedded=false "  # or there is no library for functions such as sin in float64
    "--iree-llvmcpu-debug-symbols=false"  # a sixth of the time to compile
)
# It has no switch for a single pass of MLIR.
_SWITCHES = {
    "const-expr-hoisting": "--iree-opt-const-expr-hoisting=false",
    "const-eval": "--iree-opt-const-eval=false",
}
_SCRIPT = """
from iree import compiler, runtime
from iree.compiler.extras import onnx_importer


def build(model):
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    model.graph.name = "main"
    info = onnx_importer.ModelInfo(model)
    module = info.create_module(context=compiler.ir.Context()).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    binary = compiler.compile_str(module.get_asm(), extra_args={flags!r})
    config = runtime.Config(device=runtime.get_device({device!r}))
    main = runtime.load_vm_module(runtime.VmModule.copy_buffer(config.vm_instance, binary), config)["main"]

    def run(inputs):
        results = main(*inputs.values())
        arrays = [np.array(each.to_host()) for each in ([results] if len(model.graph.output) == 1 else results)]
        # Its integers have no sign.
        return [x.view(x.dtype.str.replace("i", "u")) if at in {unsigned!r} else x for at, x in enumerate(arrays)]

    return run
"""


class Iree(Switchable):
    PASSES = _SWITCHES

    def __init__(
        self,
        device: str = "local-sync",
        cpu: str = "generic",
        flags: str = "",
        opset: int = 21,
        threads: int = 1,
        dump_folder: Path | None = None,
    ) -> None:
        if thread_count(threads) > 1 and device.startswith("local-"):
            device = "local-task"
            runtime.flags.parse_flags(f"--task_topology_group_count={threads}")
        try:
            self._config = runtime.Config(device=runtime.get_device(device))
        except Exception as error:  # each driver has its own
            raise SetupError(f"IREE cannot open the device {device!r}: {briefly(error)}") from error
        driver, _, index = device.partition("://")
        self._on_cpu = driver.startswith("local-")
        self._devices = [] if self._on_cpu else lease_names(driver, index)
        target = f"{_ON_CPU} --iree-llvmcpu-target-cpu={cpu}" if self._on_cpu else f"--iree-hal-target-device={driver}"
        self._flags = [*target.split(), *flags.split()]
        self._name = f"{device} (llvm-cpu, {cpu})" if self._on_cpu else device
        self._opset, self._dumps, self._device = opset, dump_folder, device
        try_out(self.compile, device)

    def describe(self) -> Description:
        numerics = Numerics(flushes_subnormals=True, casts_via_float32=self._on_cpu, repeatable=self._on_cpu)
        return Description(
            version=version("iree-base-compiler"),
            public_options=("device", "cpu", "flags", "opset"),
            device=self._name,
            opset=self._opset,
            numerics=numerics,
            devices=self._devices,
            pack=16,
            reuse=32,
        )

    def compile(self, model: onnx.ModelProto) -> Compiled:
        return self._runner(self._compiled(model), model)

    def save(self, model: onnx.ModelProto, folder: Path) -> None:
        (folder / "model.vmfb").write_bytes(self._compiled(model))

    def load(self, folder: Path, interface: onnx.ModelProto) -> Compiled:
        return self._runner((folder / "model.vmfb").read_bytes(), interface)

    def _compiled(self, model: onnx.ModelProto) -> bytes:
        with refusals(*_REFUSALS):
            text = _imported(model)
            if self._dumps:
                (self._dumps / "imported.mlir").write_bytes(text)
            return self._binary(text)

    def _runner(self, binary: bytes, model: onnx.ModelProto) -> Compiled:
        module = runtime.VmModule.copy_buffer(self._config.vm_instance, binary)
        main = runtime.load_vm_module(module, self._config)["main"]
        fed, types = fed_names(model), output_types(model)

        def run(inputs: Arrays) -> Arrays:
            results = main(*(runtime.asdevicearray(self._config.device, inputs[name]) for name in fed))
            pairs = zip(types.items(), [results] if len(types) == 1 else results, strict=True)
            return {name: _to_array(result, dtype) for (name, dtype), result in pairs}

        return run

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str:
        unsigned = [position for position, dtype in enumerate(output_types(model).values()) if dtype.kind == "u"]
        return _SCRIPT.format(flags=self._flags_for(_imported(model)), device=self._device, unsigned=unsigned)

    def _flags_for(self, text: bytes) -> list[str]:
        # By default it narrows float64. Other models need that, for the scalars that its own lowering makes.
        narrows = f"--iree-input-demote-f64-to-f32={'false' if b'f64>' in text else 'true'}"
        return [narrows, *self._flags, *(_SWITCHES[name] for name in self.disabled)]

    def _binary(self, text: bytes) -> bytes:
        errors = []

        def note(diagnostic: Any) -> bool:
            if diagnostic.severity == ir.DiagnosticSeverity.ERROR:
                errors.append(diagnostic.message)
            return True

        session = api.Session()
        session.set_flags(*self._flags_for(text))
        session.context.enable_multithreading(False)
        with session, session.context.attach_diagnostic_handler(note), api.Output.open_membuffer() as output:
            invocation = session.invocation()
            if not (invocation.parse_source(api.Source.wrap_buffer(session, text)) and invocation.execute()):
                raise RuntimeError("\n".join(dict.fromkeys(errors)))
            invocation.output_vm_bytecode(output)
            return bytes(output.map_memory())


def _imported(model: onnx.ModelProto) -> bytes:
    """Return the model as MLIR, by the steps of iree-import-onnx."""
    model = onnx.shape_inference.infer_shapes(model, data_prop=True)
    model.graph.name = "main"
    info, context = onnx_importer.ModelInfo(model), ir.Context()
    context.enable_multithreading(False)
    module = info.create_module(context=context).operation
    onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
    return str(module.get_asm()).encode()


def _to_array(result: Any, declared: np.dtype[Any]) -> Any:
    array = np.array(result.to_host())
    # Its integers have no sign, and come back as signed ones.
    return array.view(declared) if declared.kind == "u" and array.dtype == f"i{declared.itemsize}" else array
