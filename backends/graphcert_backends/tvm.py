"""Apache TVM, through the ONNX frontend of Relax."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

from graphcert import Description, Numerics, SetupError, Unsupported
from graphcert_backends._adapting import (
    Arrays,
    Compiled,
    briefly,
    fed_names,
    output_names,
    refusals,
    thread_count,
    try_out,
)

_REFUSALS = (
    r"(?i:unsupported|not (yet )?supported|only supports?|currently only|only .* (is|are) supported)",
    "must be a constant|requires the input new shape to be Shape",  # operands that it takes only as constants
    "Missing outputs during conversion",  # optional outputs
    "dtype.bits % 8 == 0",  # 4-bit types
    "param datatype should be one of",  # float8 in a quantise pair
)


class Tvm:
    def __init__(
        self,
        target: str = "llvm",
        index: int = 0,
        fuse: bool = True,
        opset: int = 21,
        threads: int = 1,
        dump_folder: Path | None = None,
    ) -> None:
        os.environ["TVM_NUM_THREADS"] = str(thread_count(threads))  # read when the first kernel runs
        try:
            self._target = tvm.target.Target(target, host="llvm")
            self._device = tvm.device(self._target.get_target_device_type(), index)
            is_present = self._device.exist
        except Exception as error:
            raise SetupError(f"TVM has no target {target!r}: {briefly(error)}") from error
        if not is_present:
            raise SetupError(f"TVM finds no device {index} for the target {target!r}")
        self._pipeline = relax.get_default_pipeline(self._target) if fuse else "default"
        self._opset, self._dumps = opset, dump_folder
        try_out(self.compile, target)

    def describe(self) -> Description:
        device = f"{self._device} ({self._target.kind.name})"
        numerics = Numerics(repeatable="cpu" in self._target.keys)
        # Its time goes on each kernel and not on each model, so packing gains nothing.
        return Description(version=tvm.__version__, device=device, opset=self._opset, numerics=numerics, reuse=32)

    def compile(self, model: onnx.ModelProto) -> Compiled:
        fed, names = fed_names(model), output_names(model)
        if any(node.op_type == "Pad" and set(fed).intersection(node.input[2:3]) for node in model.graph.node):
            raise Unsupported("TVM takes the value of Pad only as a constant")
        with refusals(*_REFUSALS), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Renaming name")
            module = from_onnx(model)
            if not any(map(_trains, model.graph.node)):  # the pass would ignore training_mode
                module = relax.transform.DecomposeOpsForInference()(module)
            if self._dumps:
                (self._dumps / "relax.txt").write_text(module.script())
            machine = relax.VirtualMachine(
                tvm.compile(module, self._target, relax_pipeline=self._pipeline), self._device
            )

        def run(inputs: Arrays) -> Arrays:
            results = machine["main"](*(_to_tensor(inputs[name], self._device) for name in fed))
            return dict(zip(names, map(_to_array, [results] if len(names) == 1 else results), strict=True))

        return run


def _trains(node: onnx.NodeProto) -> bool:
    return any(attribute.name == "training_mode" and attribute.i for attribute in node.attribute)


def _to_tensor(array: Any, device: Any) -> Any:
    if array.dtype.name in ("int4", "uint4"):
        raise Unsupported(f"TVM's Python interface cannot feed {array.dtype}")
    return tvm.runtime.tensor(array, device)


def _to_array(result: Any) -> Any:
    # What a Shape node gives stays a tuple of integers.
    return result.numpy() if hasattr(result, "numpy") else np.array(result, np.int64)
