"""The library through which applications compile, save and load plain models."""

from collections.abc import Callable
from pathlib import Path

import onnx

from graphcert.toolkit import Array, Arrays

Compiled = Callable[[Arrays], dict[str, Array]]
Compiler = Callable[[onnx.ModelProto], Compiled]


class Runtime:
    """One process's runtime. A right one shares nothing between its models."""

    def compile(self, model: onnx.ModelProto, compiler: Compiler) -> Compiled:
        return compiler(model)

    def save(self, model: onnx.ModelProto, folder: Path) -> None:
        """Save the model itself, since it is compiled for each set of shapes."""
        onnx.save(model, folder / "model.onnx")

    def load(self, folder: Path, compiler: Compiler) -> Compiled:
        return compiler(onnx.load(folder / "model.onnx"))
