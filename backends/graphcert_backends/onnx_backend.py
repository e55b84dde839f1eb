"""Any module with the standard `onnx.backend` interface, as written for ONNX's own tests."""

import importlib
import os
import sys
import unittest
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import onnx

from graphcert import Description, SetupError, Unsupported
from graphcert.toolkit import declared_numerics
from graphcert_backends._adapting import Arrays, Compiled, fed_names, output_names
from graphcert_backends._devices import lease_names


class OnnxBackend:
    """The adapter for a `module`, given as `pkg.mod` or `pkg.mod:Class`. Further options are fields of `Numerics`.

    `NotImplementedError`, a unittest skip and a false `is_compatible` mean unsupported. So does a type that NumPy
    lacks, if the module cannot pass it through an Identity.
    """

    def __init__(self, module: str, device: str = "CPU", opset: int = 21, **numerics: str) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # many such modules rest on onnxruntime
        name, _, member = module.partition(":")
        self._backend: Any = importlib.import_module(name)
        if member:
            self._backend = getattr(self._backend, member, None)
        if not hasattr(self._backend, "prepare"):
            raise SetupError(f"{module} has no `prepare`; for a class in the module, write module={name}:ClassName")
        if hasattr(self._backend, "supports_device") and not self._backend.supports_device(device):
            raise SetupError(f"{module} does not support device {device!r}")
        self._crosses: dict[int, bool] = {}
        version = getattr(sys.modules[name.partition(".")[0]], "__version__", "unknown")
        self._description = Description(
            version=version,
            public_options=("module", "device", "opset", *numerics),
            device=device,
            opset=opset,
            numerics=declared_numerics(numerics),
            devices=lease_names(*device.split(":")[:2]),
        )

    def describe(self) -> Description:
        return self._description

    def compile(self, model: onnx.ModelProto) -> Compiled:
        device = self._description.device
        fed, names = fed_names(model), output_names(model)
        for code in {value.type.tensor_type.elem_type for value in (*model.graph.input, *model.graph.output)}:
            if code >= onnx.TensorProto.BFLOAT16 and not self._takes(code):
                raise Unsupported(f"its interface cannot pass {onnx.helper.tensor_dtype_to_np_dtype(code)} as an array")
        with _typed_refusals():
            if hasattr(self._backend, "is_compatible") and not self._backend.is_compatible(model, device):
                raise Unsupported("is_compatible returned false")
            prepared = self._backend.prepare(model, device)

        def run(inputs: Arrays) -> Arrays:
            with _typed_refusals():
                outputs = prepared.run([inputs[name] for name in fed])
            if isinstance(outputs, Mapping):
                return dict(outputs)
            return dict(zip(names, outputs if isinstance(outputs, list | tuple) else [outputs], strict=False))

        return run

    def _takes(self, code: int) -> bool:
        """Tell whether a type that NumPy lacks gets in and out at all. The standard interface does not promise it."""
        if code not in self._crosses:
            x, y = (onnx.helper.make_tensor_value_info(name, code, [2]) for name in "xy")
            graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["x"], ["y"])], "probe", [x], [y])
            opsets = [onnx.helper.make_opsetid("", self._description.opset)]
            probe = onnx.helper.make_model_gen_version(graph, opset_imports=opsets)
            ones = np.ones(2, onnx.helper.tensor_dtype_to_np_dtype(code))
            self._crosses[code] = False
            with suppress(Exception):  # each module has its own way to say no
                self._backend.prepare(probe, self._description.device).run([ones])
                self._crosses[code] = True
        return self._crosses[code]


@contextmanager
def _typed_refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Native libraries often have an exception of their own by this name.
        if isinstance(error, NotImplementedError | unittest.SkipTest) or type(error).__name__ == "NotImplemented":
            raise Unsupported(error) from error
        raise
