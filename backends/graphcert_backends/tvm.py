"""Apache TVM, through the ONNX frontend of Relax."""

import os
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import tvm
import tvm_ffi
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx

from graphcert import Description, Numerics, SetupError, Unsupported
from graphcert_backends._adapting import (
    Arrays,
    Compiled,
    Switchable,
    briefly,
    fed_names,
    output_names,
    refusals,
    thread_count,
    try_out,
)
from graphcert_backends._devices import lease_names

_REFUSALS = (
    r"(?i:unsupported|not (yet )?supported|only supports?|currently only|only .* (is|are) supported)",
    "must be a constant|requires the input new shape to be Shape",  # operands that it takes only as constants
    "Missing outputs during conversion",  # optional outputs
    "dtype.bits % 8 == 0",  # 4-bit types
    "param datatype should be one of",  # float8 in a quantise pair
)
_SCRIPT = """
import tvm
from tvm import relax
from tvm.relax.frontend.onnx import from_onnx


@tvm.instrument.pass_instrument
class Without:
    def should_run(self, module, info):
        return info.name not in {disabled!r}


def build(model):
    target = tvm.target.Target({target!r}, host="llvm")
    device = tvm.device(target.get_target_device_type(), {index})
    with tvm.transform.PassContext(instruments=[Without()]):
        module = {module}
        machine = relax.VirtualMachine(tvm.compile(module, target, relax_pipeline={pipeline}), device)

    def run(inputs):
        results = machine["main"](*(tvm.runtime.tensor(x, device) for x in inputs.values()))
        results = [results] if len(model.graph.output) == 1 else results
        return [each.numpy() if hasattr(each, "numpy") else np.array(each, "int64") for each in results]

    return run
"""


@tvm.instrument.pass_instrument
class _Instrument:
    """An instrument that skips the disabled passes, and adds to `fired` those after which the module differs."""

    def __init__(self, disabled: Sequence[str], fired: set[str] | None) -> None:
        self._disabled, self._fired, self._hashes = disabled, fired, list[int]()

    def should_run(self, module: Any, info: Any) -> bool:
        return info.name not in self._disabled

    def run_before_pass(self, module: Any, info: Any) -> None:
        if self._fired is not None and info.name in Tvm.PASSES:
            self._hashes.append(tvm_ffi.structural_hash(module))

    def run_after_pass(self, module: Any, info: Any) -> None:
        if self._fired is not None and info.name in Tvm.PASSES:
            before = self._hashes.pop()
            if before != tvm_ffi.structural_hash(module):
                self._fired.add(info.name)


class Tvm(Switchable):
    """The adapter for TVM.

    `target` is a target's kind or tag, such as `cuda`, and `index` chooses a device of that kind. `fuse` runs the
    target's own pipeline, which folds and fuses; false is what a bare `tvm.compile` runs.

    The optional passes of Relax and TIR can be disabled. `DecomposeOpsForInference` is skipped for a model with a node
    in training mode. A Pad whose value is fed is unsupported. It declares `reuse=32`, since a run costs a hundredth of
    a compile. Packing gains nothing, as its time goes on each kernel. A finding has `relax.txt`.
    """

    # The other passes lower the module, and nothing compiles without them.
    PASSES = (
        *("FoldConstant", "FuseOps", "FuseTIR", "RewriteDataflowReshape", "StaticPlanBlockMemory", "KillAfterLastUse"),
        *("s_tir.CompactBufferAllocation", "s_tir.StmtSimplify", "tirx.NarrowDataType", "s_tir.LoopPartition"),
        *("tirx.StorageRewrite", "s_tir.HoistIfThenElse", "tirx.UnrollLoop", "s_tir.RenormalizeSplitPattern"),
        *("tirx.StmtSimplify", "tirx.RemoveNoOp", "s_tir.RewriteUnsafeSelect", "tirx.CommonSubexprElim"),
    )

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
        except Exception as error:  # its native errors come as all kinds of exception
            raise SetupError(f"TVM has no target {target!r}: {briefly(error)}") from error
        if not is_present:
            raise SetupError(f"TVM finds no device {index} for the target {target!r}")
        self._pipeline = relax.get_default_pipeline(self._target) if fuse else "default"
        self._opset, self._dumps, self._target_name = opset, dump_folder, target
        try_out(self.compile, target)

    def describe(self) -> Description:
        device = f"{self._device} ({self._target.kind.name})"
        on_cpu = "cpu" in self._target.keys
        devices = [] if on_cpu else lease_names(self._target.kind.name, self._device.index)
        return Description(
            version=tvm.__version__,
            public_options=("target", "index", "fuse", "opset"),
            device=device,
            opset=self._opset,
            numerics=Numerics(repeatable=on_cpu),
            devices=devices,
            reuse=32,
        )

    def compile(self, model: onnx.ModelProto, fired: set[str] | None = None) -> Compiled:
        return self._runner(self._compiled(model, fired), model)

    def save(self, model: onnx.ModelProto, folder: Path) -> None:
        if not any(map(shutil.which, ("g++", "gcc", "clang++", "clang", "c++", "cc"))):
            raise Unsupported("TVM needs a C++ compiler to link a saved model")
        self._compiled(model).export_library(str(folder / "model.so"))

    def load(self, folder: Path, interface: onnx.ModelProto) -> Compiled:
        return self._runner(tvm.runtime.load_module(str(folder / "model.so")), interface)

    def _compiled(self, model: onnx.ModelProto, fired: set[str] | None = None) -> Any:
        fed = set(fed_names(model))
        if any(node.op_type == "Pad" and fed.intersection(node.input[2:3]) for node in model.graph.node):
            raise Unsupported("TVM takes the value of Pad only as a constant")
        instruments = [_Instrument(self.disabled, fired)] if self.disabled or fired is not None else []
        with refusals(*_REFUSALS), warnings.catch_warnings(), tvm.transform.PassContext(instruments=instruments):
            warnings.filterwarnings("ignore", "Renaming name")
            module = from_onnx(model)
            if not any(map(_trains, model.graph.node)):  # the pass would ignore training_mode
                module = relax.transform.DecomposeOpsForInference()(module)
            if self._dumps:
                (self._dumps / "relax.txt").write_text(module.script())
            return tvm.compile(module, self._target, relax_pipeline=self._pipeline)

    def _runner(self, executable: Any, model: onnx.ModelProto) -> Compiled:
        fed, names = fed_names(model), output_names(model)
        with refusals(*_REFUSALS):
            machine = relax.VirtualMachine(executable, self._device)

        def run(inputs: Arrays) -> Arrays:
            results = machine["main"](*(_to_tensor(inputs[name], self._device) for name in fed))
            return dict(zip(names, map(_to_array, [results] if len(names) == 1 else results), strict=True))

        return run

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str:
        trains = any(map(_trains, model.graph.node))
        return _SCRIPT.format(
            disabled=list(self.disabled),
            target=self._target_name,
            index=self._device.index,
            module="from_onnx(model)" if trains else "relax.transform.DecomposeOpsForInference()(from_onnx(model))",
            pipeline="'default'" if isinstance(self._pipeline, str) else "relax.get_default_pipeline(target)",
        )


def _trains(node: onnx.NodeProto) -> bool:
    return any(attribute.name == "training_mode" and attribute.i for attribute in node.attribute)


def _to_tensor(array: Any, device: Any) -> Any:
    if array.dtype.name in ("int4", "uint4"):
        raise Unsupported(f"TVM's Python interface cannot feed {array.dtype}")
    return tvm.runtime.tensor(array, device)


def _to_array(result: Any) -> Any:
    # What a Shape node gives stays a tuple of integers.
    return result.numpy() if hasattr(result, "numpy") else np.array(result, np.int64)
