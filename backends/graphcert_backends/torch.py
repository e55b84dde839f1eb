"""PyTorch, eager or compiled by inductor."""

import os
import re
import shutil
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import onnx
import torch

from graphcert import Description, Feature, Numerics, Program, SetupError, Unsupported
from graphcert_backends._adapting import thread_count
from graphcert_backends.frameworks.graph import OPSETS, Graph
from graphcert_backends.frameworks.kernels import Array, Tensor
from graphcert_backends.frameworks.session import LastCompiled
from graphcert_backends.frameworks.torch_kernels import TorchKernels, to_numpy
from graphcert_backends.frameworks.torch_session import TorchSession

_MODES = ("eager", "inductor")
_FEATURES = {
    *(Feature.TRAINING, Feature.ACCUMULATION, Feature.HISTOGRAM_SCALING, Feature.BACKOFF_SCALING),
    *(Feature.SEED, Feature.RECOMPUTATION, Feature.CLIPPING, Feature.INPUT_GRADIENTS),
}
_LOW_PRECISION = {Feature.FLOAT8, Feature.MICROSCALING, Feature.COMPENSATION}
_MISSING_KERNEL = re.compile(r"not implemented for '\w+'")


class Torch:
    """The adapter for PyTorch, eager or compiled.

    `device` is in torch's own form, such as `cpu`, `cuda` or `cuda:1`.
    """

    def __init__(self, mode: str = "eager", device: str = "cpu", threads: int = 1) -> None:
        if mode not in _MODES:
            raise SetupError(f"unknown mode {mode!r}; choose from {', '.join(_MODES)}")
        self._mode, self._kernels, self._last = mode, TorchKernels(_present(device)), LastCompiled()
        if mode == "inductor":
            _require_compiler(self._kernels.device)
        torch.set_num_threads(thread_count(threads))
        torch.backends.cudnn.allow_tf32 = False  # or float32 convolutions round their operands

    def describe(self) -> Description:
        device = self._kernels.device
        on_cpu = device.type == "cpu"
        name = f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)
        # Its 16-bit floats are made from float32, in which the CPU's kernels also do their sums.
        numerics = Numerics(
            accumulator="float32" if on_cpu else "same",
            casts_via_float32=True,
            transform_convolution=not on_cpu,
            repeatable=on_cpu,
        )
        # The mode is part of the version, so that a waiver can be for inductor alone.
        version = torch.__version__
        if self._mode != "eager":
            version += ("." if "+" in version else "+") + self._mode
        has_extras = self._mode == "eager" and all(map(find_spec, ("torchao", "optimi")))
        features = _FEATURES | (_LOW_PRECISION if has_extras else set())
        return Description(version=version, device=name, opset=OPSETS[-1], features=features, numerics=numerics)

    def compile(self, model: onnx.ModelProto) -> Callable[[dict[str, Array]], dict[str, Array]]:
        graph, kernels = Graph(model), self._kernels
        seed = graph.seed

        def outputs(given: dict[str, Tensor]) -> list[Tensor]:
            values = graph.evaluate(kernels, given, {})
            return [values[name] for name in graph.outputs]

        function = self._compiled(outputs)

        def run(inputs: dict[str, Array]) -> dict[str, Array]:
            nonlocal seed
            seed = kernels.reseed(seed)
            results = function({name: kernels.tensor(array) for name, array in (graph.constants | inputs).items()})
            return dict(zip(graph.outputs, map(to_numpy, results), strict=True))

        return run

    def open(self, program: Program) -> TorchSession:
        return TorchSession(program, self._kernels, self._compiled, self._last)

    def _compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def eager(*arguments: Any) -> Any:
            try:
                return function(*arguments)
            except RuntimeError as error:
                if _MISSING_KERNEL.search(str(error)):
                    raise Unsupported(error) from error
                raise

        if self._mode == "eager":
            return eager
        compiled = None

        def run(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is None:
                eager(*arguments)  # for its refusals, which dynamo would bury in errors of its own
                # All graphs share our code, and after eight versions of that dynamo would give up.
                torch.compiler.reset()
                compiled = torch.compile(function, backend="inductor", fullgraph=True, dynamic=False)
            return compiled(*arguments)

        return run


def _require_compiler(device: Any) -> None:
    compiler = os.environ.get("CXX", "g++")
    if device.type == "cpu" and not shutil.which(compiler):
        raise SetupError(f"inductor needs a C++ compiler, and there is no {compiler}; name one in CXX")
    probe = torch.compile(lambda x: x + torch.compiler.is_compiling(), backend="eager")
    if not probe(torch.zeros(())):
        raise SetupError("torch.compile would fall back to eager; is TORCHDYNAMO_DISABLE or the like set?")


def _present(name: str) -> Any:
    """The device on which a tensor really lands."""
    try:
        probe = torch.ones((), device=name)
        probe.item()
    except Exception as error:  # each kind of device fails in its own way
        raise SetupError(f"torch has no device {name!r}: {str(error).partition(chr(10))[0][:200]}") from None
    return probe.device
