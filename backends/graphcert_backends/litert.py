"""LiteRT, whose converter takes StableHLO, with XNNPACK or with its own kernels alone."""

import inspect
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from graphcert import Description
from graphcert_backends._adapting import Positional, profile_path, refusals, thread_count
from graphcert_backends.stablehlo import StableHloBackend

_REFUSALS = (
    r"(?i:unsupported|not supported|not currently supported|does not support|only supports?)",
    r"op (operand|result) #\d+ must be tensor of|\(FLOAT16 != FLOAT32\)",
    "failed to legalize|Didn't find op for builtin|neither a custom op nor a flex op",
)


def _converted(text: str, has_xnnpack: bool, threads: int) -> Any:
    """Convert a module and return its `main`. Findings hold this source, so it imports what it needs."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType
    from litert_converter.mlir import ir, passmanager
    from litert_converter.mlir._mlir_libs import converter_api_ext as api

    context = ir.Context()
    api.prepare_mlir_context(context)
    with context, ir.Location.unknown():
        module = ir.Module.parse(text)
        form = module.body.operations[0].type
        inputs, outputs = [f"x{at}" for at in range(len(form.inputs))], [f"y{at}" for at in range(len(form.results))]
        api.set_signature(module.operation, signature_name="main", input_names=inputs, output_names=outputs)
        merged, config = api.merge_modules([module]), api.ConvertToTFLConfig()
        config.canonicalizing_inf_as_min_max_float, config.enable_x64 = False, True
        config.strict_qdq_mode = "quant.uniform" in text  # or a quantised layer is computed in floats
        api.run_convert_to_tfl_passes(merged, passmanager.PassManager(), config)
        content = api.export_flatbuffer_to_bytes(merged.operation)
    kernels = OpResolverType.AUTO if has_xnnpack else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=content, num_threads=threads, experimental_op_resolver_type=kernels)
    runner = interpreter.get_signature_runner("main")
    return lambda *arrays: list(map(runner(**dict(zip(inputs, arrays, strict=True))).get, outputs))


class LiteRt(StableHloBackend):
    quantized_types = True

    def __init__(self, xnnpack: bool = True, threads: int = 1, dump_folder: Path | None = None) -> None:
        super().__init__(dump_folder)
        self._settings = xnnpack, thread_count(threads)
        source = inspect.getsource(_converted).replace(" -> Any:", ":")
        self.script = f"{source}\n\ndef compile_stablehlo(text):\n    return _converted(text, *{self._settings})\n"

    def describe(self) -> Description:
        return replace(
            super().describe(),
            version=version("ai-edge-litert"),
            device="cpu (XNNPACK)" if self._settings[0] else "cpu",
            profile=profile_path("litert"),
            public_options=("xnnpack",),
        )

    def compile_stablehlo(self, text: str) -> Positional:
        with refusals(*_REFUSALS):
            main = _converted(text, *self._settings)

        def run(*arrays: Any) -> Any:
            with refusals(*_REFUSALS):  # its kernels look at their types only when they first run
                return main(*arrays)

        return run
