"""tinygrad, through its OnnxRunner."""

import os
from typing import Any

import numpy as np
import onnx

from graphcert import Description, Numerics, SetupError
from graphcert_backends._adapting import Arrays, Compiled, first_line, refusals, try_out

# Read at import. Small kernels gain nothing from threads, and a cache on disk would keep a vendor's kernels.
for _name, _value in {"NUM_CPU_THREADS": "1", "PARALLEL": "0", "CACHELEVEL": "0"}.items():
    os.environ.setdefault(_name, _value)

from importlib.metadata import version  # noqa: E402

from tinygrad import Context, Device, Tensor, dtypes  # noqa: E402
from tinygrad.nn.onnx import OnnxRunner  # noqa: E402

_REFUSALS = ("is not a valid OnnxDataType", "not supported", "only float32 is supported", "unexpected keyword argument")
_BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)


class Tinygrad:
    def __init__(self, device: str = "CPU") -> None:
        self._settings = {"DEV": device}
        try:
            with Context(**self._settings):
                renderer = type(Device.default.renderer).__name__
                self._device = f"{Device.DEFAULT} ({renderer})"
        except Exception as error:
            raise SetupError(f"tinygrad cannot open the device {device!r}: {first_line(error)}") from error
        if renderer == "ClangRenderer":  # so that verdicts do not depend on whether this clang has __bf16
            self._settings["EMULATED_DTYPES"] = "bfloat16"
        try_out(self.compile, device)

    def describe(self) -> Description:
        return Description(version=version("tinygrad"), device=self._device, numerics=Numerics(repeatable=True))

    def compile(self, model: onnx.ModelProto) -> Compiled:
        with Context(**self._settings), refusals(*_REFUSALS):
            runner = OnnxRunner(Tensor(model.SerializeToString(), device="PYTHON")).to(Device.DEFAULT)

        def run(inputs: Arrays) -> Arrays:
            # It is lazy: operators are looked up, and kernels compiled, only now.
            with Context(**self._settings), refusals(*_REFUSALS):
                outputs = runner({name: _to_tensor(array) for name, array in inputs.items()})
                outputs = {name: tensor.contiguous() for name, tensor in outputs.items()}
                Tensor.realize(*outputs.values())
                return {name: _from_tensor(tensor) for name, tensor in outputs.items()}

        return run


def _to_tensor(array: Any) -> Any:
    return Tensor(array.view(np.uint16)).bitcast(dtypes.bfloat16) if array.dtype == _BFLOAT16 else Tensor(array)


def _from_tensor(tensor: Any) -> Any:
    if tensor.dtype == dtypes.bfloat16:  # which `numpy` would widen
        return tensor.bitcast(dtypes.uint16).numpy().view(_BFLOAT16)
    return tensor.numpy()
