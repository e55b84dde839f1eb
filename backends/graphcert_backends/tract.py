"""tract, through its Python interface."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import onnx
import tract

from graphcert import Description, Numerics, SetupError, Unsupported
from graphcert_backends._adapting import Arrays, Compiled, briefly, fed_names, output_names, refusals, try_out
from graphcert_backends._devices import lease_names

os.environ["RUST_LIB_BACKTRACE"] = "0"  # a backtrace is slow to make, and its function names can look like a refusal

_REFUSALS = (
    "Unimplemented|Unknown DatumType|can not be typed",
    "(?i:unsupported|not supported|does not support|only supports?)",
    # Operands that it takes only as constants:
    "(be|as) (a )?const|are not const|is typable only if|shape input is variable|scale: None, sizes: None",
    "Expected dim and value to be determined",
    # Types that a kernel lacks:
    r"is not a number|eval in-place not defined|datum_type == F32\s+\d: Impossible to unify",
)
_SCRIPT = """
import tempfile

import tract


def build(model):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, folder + "/model.onnx")
        runnable = tract.runtime_for_name({runtime!r}).prepare(tract.onnx().load(folder + "/model.onnx").into_model())

    def to_numpy(tensor):
        return (tensor.convert_to(tract.DatumType.I64) if "TDim" in str(tensor) else tensor).to_numpy()

    return lambda inputs: list(map(to_numpy, runnable.run(list(map(tract.Tensor.from_numpy, inputs.values())))))
"""


class Tract:
    """The adapter for tract. `runtime` is `cpu`, `cuda` or `metal`.

    On a GPU, a case is unsupported if any operator stays on the processor, or if none runs on the GPU. So is a result
    that is a shape and depends on a symbolic dimension. On the processor it declares `flushes_subnormals`, which its
    products switch on, and `casts_via_float32`. No pass can be disabled from Python.
    """

    def __init__(self, runtime: str = "cpu", opset: int = 21) -> None:
        try:
            self._runtime = tract.runtime_for_name(runtime)
        except tract.TractError as error:
            raise SetupError(f"tract has no runtime {runtime!r} here: {briefly(error)}") from error
        self._loader, self._opset = tract.onnx(), opset
        self._on_cpu = self._runtime.name() == "cpu"
        if self._on_cpu and runtime not in ("cpu", "default"):
            raise SetupError(f"tract's runtime {runtime!r} fell back to the CPU")
        try_out(self.compile, runtime)

    def describe(self) -> Description:
        # Its kernels for products switch the processor to flushing while they run.
        numerics = Numerics(flushes_subnormals=self._on_cpu, casts_via_float32=self._on_cpu, repeatable=self._on_cpu)
        name = self._runtime.name()
        return Description(
            version=tract.version(),
            public_options=("runtime", "opset"),
            device=name,
            opset=self._opset,
            numerics=numerics,
            devices=lease_names(name),
        )

    def compile(self, model: onnx.ModelProto, fired: set[str] | None = None) -> Compiled:
        """Compile the model. Python has no switch for a pass. The optimised operators tell what has `fired`."""
        with TemporaryDirectory() as folder, refusals(*_REFUSALS):
            path = Path(folder, "model.onnx")  # it reads models only from files
            path.write_bytes(model.SerializeToString())
            runnable = self._runtime.prepare(self._loader.load(path).into_model())
        if not self._on_cpu:
            _require_gpu(_operators(runnable))
        if fired is not None:
            fired.update(name for name in _operators(runnable) if name.startswith("Opt"))
        fed, names = fed_names(model), output_names(model)

        def run(inputs: Arrays) -> Arrays:
            with refusals(*_REFUSALS):
                results = runnable.run([_to_tensor(inputs[name]) for name in fed])
            return {name: _to_array(result) for name, result in zip(names, results, strict=True)}

        return run

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str:
        return _SCRIPT.format(runtime=self._runtime.name())


def _operators(runnable: Any) -> set[str]:
    try:
        return {node["op_name"] for node in json.loads(runnable.profile_json(None))["nodes"]}
    except tract.TractError:  # it cannot work out the cost of every model
        return set()


def _require_gpu(operators: set[str]) -> None:
    """Raise `Unsupported` unless all work is on the GPU. An operator with no GPU kernel silently stays on the CPU."""
    computing = {name for name in operators if not name.startswith(("Source", "Const", "DeviceSync"))}
    if others := [name for name in sorted(computing) if not name.startswith(("Cuda", "Metal", "Wgpu", "Gpu"))]:
        raise Unsupported(f"the runtime left {', '.join(others)} to the CPU")
    if not computing:
        raise Unsupported("the runtime shows no operator that runs on the GPU")


def _to_tensor(array: Any) -> Any:
    if array.dtype.isbuiltin != 1:
        raise Unsupported(f"tract has no {array.dtype}")
    return tract.Tensor.from_numpy(array)


def _to_array(tensor: Any) -> Any:
    try:
        return tensor.to_numpy()
    except tract.TractError as error:
        if "TDim" not in str(error):
            raise
    # That is its type for shapes, and for casts to int64. A symbolic length stays a formula in it.
    with refusals("Undetermined symbol"):
        return tensor.convert_to(tract.DatumType.I64).to_numpy()
