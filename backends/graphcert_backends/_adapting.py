"""What the adapters for real compilers have in common."""

import re
import textwrap
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx

from graphcert import SetupError, Unsupported

Arrays: TypeAlias = dict[str, Any]
Compiled: TypeAlias = Callable[[Arrays], Arrays]
Positional: TypeAlias = Callable[..., Sequence[Any]]  # takes the inputs and gives the outputs by position


@contextmanager
def refusals(*patterns: str) -> Iterator[None]:
    """Raise `Unsupported` for `NotImplementedError` and for errors that match a pattern. The rest are failures."""
    try:
        yield
    except Exception as error:
        if isinstance(error, NotImplementedError) or any(re.search(each, str(error)) for each in patterns):
            raise Unsupported(error) from error
        raise


def stablehlo_if(input_: str) -> Any:
    """Read the option `input`. Return the module for StableHLO, which needs JAX, or None for ONNX."""
    if input_ not in ("onnx", "stablehlo"):
        raise SetupError(f"unknown input {input_!r}; choose onnx or stablehlo")
    return import_module("graphcert_backends.stablehlo") if input_ == "stablehlo" else None


def profile_path(name: str) -> str:
    """Return the path of a profile that comes with this package."""
    return str(Path(__file__).with_name("profiles") / f"{name}.toml")


def thread_count(threads: int) -> int:
    if not 1 <= threads <= 1024:
        raise SetupError(f"option threads must be from 1 to 1024, not {threads}")
    return threads


def fed_names(model: onnx.ModelProto) -> list[str]:
    """List the inputs that have no initializer, in order."""
    given = {tensor.name for tensor in model.graph.initializer}
    return [value.name for value in model.graph.input if value.name not in given]


def output_names(model: onnx.ModelProto) -> list[str]:
    return [value.name for value in model.graph.output]


def output_types(model: onnx.ModelProto) -> dict[str, np.dtype[Any]]:
    """Return the declared type of each output, in order."""
    to_dtype = onnx.helper.tensor_dtype_to_np_dtype
    return {value.name: np.dtype(to_dtype(value.type.tensor_type.elem_type)) for value in model.graph.output}


def probe_model(opset: int = 21) -> onnx.ModelProto:
    version = onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)], ignore_unknown=True)
    header = f'<ir_version: {version}, opset_import: ["" : {opset}]>'
    return onnx.parser.parse_model(header + "probe (float[2] x) => (float[2] y) { y = Add(x, x) }")


def try_out(
    compile_: Callable[[onnx.ModelProto], Compiled], device: str, opset: int = 21, may_refuse: bool = False
) -> None:
    """Compile and run a tiny model, or raise `SetupError`.

    Some compilers notice a missing driver or toolchain only at the first model, which must not count as a bug.
    """
    try:
        compile_(probe_model(min(opset, 21)))({"x": np.ones(2, np.float32)})
    except Exception as error:
        if may_refuse and isinstance(error, Unsupported):
            return
        raise SetupError(f"{device} cannot even add two tensors: {briefly(error)}") from error


def briefly(error: Exception) -> str:
    return textwrap.shorten(str(error), 240, placeholder=" ...") or type(error).__name__


class Switchable:
    """An adapter whose `PASSES` can be disabled."""

    PASSES: Collection[str] = ()
    disabled: Sequence[str] = ()

    def passes(self) -> list[str]:
        return list(self.PASSES)

    def disable(self, passes: Sequence[str]) -> None:
        self.disabled = list(passes)
