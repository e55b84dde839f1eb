"""Any module with the standard `onnx.backend` interface, as written for ONNX's own tests."""

import importlib
import os
import sys
import unittest
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import onnx

from graphcert import Description, SetupError, Unsupported
from graphcert_backends._adapting import fed_names, output_names


class OnnxBackend:
    def __init__(self, module: str, device: str = "CPU", opset: int = 21) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # many such modules rest on onnxruntime
        name, _, member = module.partition(":")
        self._backend: Any = importlib.import_module(name)
        if member:
            self._backend = getattr(self._backend, member, None)
        if not hasattr(self._backend, "prepare"):
            raise SetupError(f"{module} has no `prepare`; for a class in the module, write module={name}:ClassName")
        if hasattr(self._backend, "supports_device") and not self._backend.supports_device(device):
            raise SetupError(f"{module} does not support device {device!r}")
        version = getattr(sys.modules[name.partition(".")[0]], "__version__", "unknown")
        self._description = Description(version=version, device=device, opset=opset)

    def describe(self) -> Description:
        return self._description

    def compile(self, model: onnx.ModelProto) -> Callable[[dict[str, Any]], dict[str, Any]]:
        device = self._description.device
        fed, names = fed_names(model), output_names(model)
        with _typed_refusals():
            if hasattr(self._backend, "is_compatible") and not self._backend.is_compatible(model, device):
                raise Unsupported("is_compatible returned false")
            prepared = self._backend.prepare(model, device)

        def run(inputs: dict[str, Any]) -> dict[str, Any]:
            with _typed_refusals():
                outputs = prepared.run([inputs[name] for name in fed])
            if isinstance(outputs, Mapping):
                return dict(outputs)
            return dict(zip(names, outputs if isinstance(outputs, list | tuple) else [outputs], strict=False))

        return run


@contextmanager
def _typed_refusals() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        # Native libraries often have an exception of their own by this name.
        if isinstance(error, NotImplementedError | unittest.SkipTest) or type(error).__name__ == "NotImplemented":
            raise Unsupported(error) from error
        raise
