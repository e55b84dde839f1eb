"""tinygrad, through its OnnxRunner."""

import gc
import os
import subprocess
from importlib.metadata import version
from typing import Any

import numpy as np
import onnx

from graphcert import Description, Numerics, SetupError
from graphcert_backends._adapting import Arrays, Compiled, Switchable, briefly, refusals, thread_count, try_out
from graphcert_backends._devices import lease_names

# Read at import. Compiling in parallel gains nothing here, and a cache on disk would keep a vendor's kernels.
for _name, _value in {"PARALLEL": "0", "CACHELEVEL": "0"}.items():
    os.environ.setdefault(_name, _value)

from tinygrad import Context, Device, Tensor, dtypes  # noqa: E402
from tinygrad.nn.onnx import OnnxRunner  # noqa: E402

_REFUSALS = (
    "is not a valid OnnxDataType",
    "is not a valid Domain",
    "is not a valid AttributeType",
    "invalid coordinate_transformation_mode",
    "not supported",
    "only float32 is supported",
    "unexpected keyword argument",
)
_BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
_SWITCHES = {
    "split-reduce": {"SPLIT_REDUCEOP": 0},
    "memory-planner": {"NO_MEMORY_PLANNER": 1},
    "kernel-opts": {"NOOPT": 1},
}
_SCRIPT = """
from tinygrad import Context, Device, Tensor
from tinygrad.nn.onnx import OnnxRunner


def build(model):
    def run(inputs):
        with Context(**{settings!r}):
            runner = OnnxRunner(Tensor(model.SerializeToString(), device="PYTHON")).to(Device.DEFAULT)
            return [each.numpy() for each in runner({{name: Tensor(x) for name, x in inputs.items()}}).values()]

    return run
"""


class Tinygrad(Switchable):
    """The adapter for tinygrad. `device` is a value of its `DEV`, such as `NV` or `CPU:LLVM`.

    It needs `clang`, and has no bfloat16 where clang lacks that, since its emulation of the type is no test of the
    compiler. On the processor it declares `casts_via_float32`. Nothing is cached on disk.
    """

    PASSES = _SWITCHES

    def __init__(self, device: str = "CPU", opset: int = 21, threads: int = 1) -> None:
        self._settings, self._opset = {"DEV": device, "NUM_CPU_THREADS": thread_count(threads)}, opset
        try:
            with Context(**self._settings):
                renderer = type(Device.default.renderer).__name__
                self._device = f"{Device.DEFAULT} ({renderer})"
                self._devices = lease_names(*Device.DEFAULT.split(":")[:2])
            self._uses_clang = renderer == "ClangRenderer"
            self._types = ["-bfloat16"] if self._uses_clang and not _clang_has_bfloat16() else None
        except Exception as error:  # each driver has its own, and so has a missing clang
            raise SetupError(f"tinygrad cannot open the device {device!r}: {briefly(error)}") from error
        gc.set_threshold(100_000)  # it makes millions of small objects, and collecting takes a fifth of its time
        try_out(self.compile, device)

    def describe(self) -> Description:
        # For clang it rewrites a cast from float64 to a 16-bit float as two.
        numerics = Numerics(casts_via_float32=self._uses_clang, repeatable=self._uses_clang)
        return Description(
            version=version("tinygrad"),
            public_options=("device", "opset"),
            device=self._device,
            opset=self._opset,
            numerics=numerics,
            element_types=self._types,
            devices=self._devices,
        )

    def compile(self, model: onnx.ModelProto) -> Compiled:
        """Return a function that runs the model. tinygrad looks up operators and compiles kernels only then."""
        content, runners = model.SerializeToString(), {}

        def run(inputs: Arrays) -> Arrays:
            with Context(**self._context()), refusals(*_REFUSALS):
                # A runner keeps the lengths that it first sees for symbolic axes.
                shapes = frozenset((name, array.shape) for name, array in inputs.items())
                if shapes not in runners:
                    runners[shapes] = OnnxRunner(Tensor(content, device="PYTHON")).to(Device.DEFAULT)
                outputs = runners[shapes]({name: _to_tensor(array) for name, array in inputs.items()})
                outputs = {name: tensor.contiguous() for name, tensor in outputs.items()}
                Tensor.realize(*outputs.values())
                return {name: _from_tensor(tensor) for name, tensor in outputs.items()}

        return run

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str:
        return _SCRIPT.format(settings=self._context())

    def _context(self) -> dict[str, Any]:
        """Return tinygrad's settings. Any switch turns off its cache of schedules, which ignores the switches."""
        switches = {key: value for name in self.disabled for key, value in _SWITCHES[name].items()}
        return self._settings | switches | ({"SCACHE": 0} if switches else {})


def _clang_has_bfloat16() -> bool:
    """Tell whether clang has bfloat16. On x86 it has since version 15, and tinygrad takes that for granted."""
    command = [os.environ.get("CC", "clang"), "-fsyntax-only", "-xc", "-"]
    return subprocess.run(command, input=b"__bf16 x;", capture_output=True).returncode == 0


def _to_tensor(array: Any) -> Any:
    return Tensor(array.view(np.uint16)).bitcast(dtypes.bfloat16) if array.dtype == _BFLOAT16 else Tensor(array)


def _from_tensor(tensor: Any) -> Any:
    if tensor.dtype == dtypes.bfloat16:  # which `numpy` would widen
        return tensor.bitcast(dtypes.uint16).numpy().view(_BFLOAT16)
    return tensor.numpy()
