"""IREE, with its importer and compiler in the worker's own process."""

import platform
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
    Positional,
    Switchable,
    briefly,
    fed_names,
    output_names,
    output_types,
    refusals,
    stablehlo_if,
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


_STABLEHLO_SCRIPT = """
from iree import compiler, runtime


def compile_stablehlo(text):
    binary = compiler.compile_str(text, extra_args={flags!r})
    config = runtime.Config(device=runtime.get_device({device!r}))
    main = runtime.load_vm_module(runtime.VmModule.copy_buffer(config.vm_instance, binary), config)["main"]

    def run(*inputs):
        results = main(*inputs)
        return [each.to_host() for each in (results if isinstance(results, (list, tuple)) else [results])]

    return run
"""


class Iree(Switchable):
    PASSES = _SWITCHES
    saves_without_device = True

    def __init__(
        self,
        device: str = "local-sync",
        cpu: str = "generic",
        flags: str = "",
        opset: int = 21,
        threads: int = 1,
        input: str = "onnx",
        dump_folder: Path | None = None,
    ) -> None:
        self._stablehlo = stablehlo_if(input)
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
        if self._stablehlo:  # whose modules are made for each shape, so there is none to save
            vars(self).update(compile_baseline=self._stablehlo.on_the_cpu, save=None)
        try_out(self.compile, device)

    def describe(self) -> Description:
        numerics = Numerics(flushes_subnormals=True, casts_via_float32=self._on_cpu, repeatable=self._on_cpu)
        return Description(
            version=version("iree-base-compiler") + "+stablehlo" * bool(self._stablehlo),
            public_options=("device", "cpu", "flags", "opset", "input"),
            **self._stablehlo.DECLARED if self._stablehlo else {},
            device=self._name,
            opset=self._opset,
            numerics=numerics,
            devices=self._devices,
            pack=32,
            reuse=32,
        )

    def compile(self, model: onnx.ModelProto) -> Compiled:
        if self._stablehlo:
            return _signed(self._stablehlo.compiled_by(self._from_stablehlo, model, self._dumps), model)
        return self._runner(self._compiled(model), model)

    def _from_stablehlo(self, text: str) -> Positional:
        with refusals(*_REFUSALS):
            return self._main(self._binary(text.encode()))

    def build_id(self) -> str:
        """Identify the build by the host and the compiler's files, since a build from source keeps its version."""
        libraries = sorted(Path(ir.__file__).with_name("_mlir_libs").glob("*IREECompiler*"))
        stamps = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, libraries)]
        return f"{platform.node()} {stamps}" if stamps else ""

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
        main, fed, names = self._main(binary), fed_names(model), output_names(model)
        return _signed(lambda inputs: dict(zip(names, main(*map(inputs.get, fed)), strict=True)), model)

    def _main(self, binary: bytes) -> Positional:
        module = runtime.VmModule.copy_buffer(self._config.vm_instance, binary)
        main = runtime.load_vm_module(module, self._config)["main"]

        def run(*arrays: Any) -> list[Any]:
            results = main(*(runtime.asdevicearray(self._config.device, each) for each in arrays))
            return [np.array(each.to_host()) for each in (results if isinstance(results, list | tuple) else [results])]

        return run

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str | None:
        if self._stablehlo:
            program = self._stablehlo.stablehlo_of(model, inputs)
            compiler = _STABLEHLO_SCRIPT.format(flags=self._flags_for(program.encode()), device=self._device)
            return str(self._stablehlo.script_for(program, compiler))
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


def _signed(run: Compiled, model: onnx.ModelProto) -> Compiled:
    """Give integers their declared sign. IREE's have none, and come back as signed ones."""
    unsigned = {name: dtype for name, dtype in output_types(model).items() if dtype.kind == "u"}

    def signed(name: str, array: Any) -> Any:
        has_lost_sign = name in unsigned and array.dtype == f"i{unsigned[name].itemsize}"
        return array.view(unsigned[name]) if has_lost_sign else array

    return lambda inputs: {name: signed(name, array) for name, array in run(inputs).items()}
