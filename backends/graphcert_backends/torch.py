"""PyTorch, eager or compiled by inductor."""

import os
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from importlib.util import find_spec
from typing import Any

import onnx

from graphcert import Description, Feature, Numerics, Program, SetupError, Unsupported
from graphcert_backends._adapting import Arrays, Compiled, Switchable, fed_names, output_types, thread_count
from graphcert_backends._devices import lease_names

# Read at import. With either, an operator that the device lacks would run on the CPU.
os.environ.update(PYTORCH_ENABLE_MPS_FALLBACK="0", PYTORCH_ENABLE_XPU_FALLBACK="0")

import torch

from graphcert_backends.frameworks import inductor_passes
from graphcert_backends.frameworks.graph import OPSETS, Graph, for_each_shape
from graphcert_backends.frameworks.kernels import Tensor
from graphcert_backends.frameworks.operators import CONSTANT_OPERANDS
from graphcert_backends.frameworks.session import FEATURES, LastCompiled
from graphcert_backends.frameworks.torch_kernels import TorchKernels, to_numpy
from graphcert_backends.frameworks.torch_session import TorchSession

_MODES = ("eager", "inductor")
_LOW_PRECISION = {Feature.FLOAT8, Feature.MICROSCALING, Feature.COMPENSATION}
_MISSING_KERNEL = re.compile(r"not implemented for '\w+'|not currently implemented for the \w+ device")
_SCRIPT = """
from math import inf, nan

import torch
from torch import device


# The model below, as torch's own operators. It takes the inputs, and then the constants.
{code}


def build(model):
    function = {function}
    constants = [onnx.numpy_helper.to_array(each) for each in model.graph.initializer]

    def run(inputs):
        tensors = [torch.tensor(x, device={device!r}) for x in (*inputs.values(), *constants)]
        return [each.cpu().numpy() for each in function(*tensors)]

    return run
"""


class Torch(Switchable):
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
        features = FEATURES | (_LOW_PRECISION if has_extras else set())
        devices = lease_names("rocm" if device.type == "cuda" and torch.version.hip else device.type, device.index or 0)
        return Description(
            version=version,
            device=name,
            public_options=("mode", "device"),
            opset=OPSETS[-1],
            features=features,
            numerics=numerics,
            constant_operands=CONSTANT_OPERANDS,
            devices=devices,
        )

    def passes(self) -> list[str]:
        return list(inductor_passes.PASSES) if self._mode == "inductor" else []

    def disable(self, passes: Sequence[str]) -> None:
        super().disable(passes)
        self._last = LastCompiled()

    def compile(self, model: onnx.ModelProto, fired: set[str] | None = None) -> Compiled:
        return for_each_shape(model, lambda graph: self._runner(graph, fired))

    def _runner(self, graph: Graph, fired: set[str] | None) -> Compiled:
        kernels = self._kernels
        seed, function = graph.seed, self._compiled(self._function(graph), fired)

        def run(inputs: Arrays) -> Arrays:
            nonlocal seed
            seed = kernels.reseed(seed)
            results = function({name: kernels.tensor(array) for name, array in (graph.constants | inputs).items()})
            return dict(zip(graph.outputs, map(to_numpy, results), strict=True))

        return run

    def open(self, program: Program) -> TorchSession:
        return TorchSession(program, self._kernels, self._compiled, self._last)

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str | None:
        """Return a script for the model, or None if NumPy lacks a type or the trace holds tensors of its own."""
        from torch.fx.experimental.proxy_tensor import make_fx

        graph = Graph(model, shapes={name: x.shape for name, x in inputs.items()})
        given = {name: inputs[name] for name in fed_names(model)} | graph.constants
        if any(dtype.isbuiltin != 1 for dtype in (*(x.dtype for x in given.values()), *output_types(model).values())):
            return None
        function = self._function(graph)
        traced = make_fx(lambda *xs: function(dict(zip(given, xs, strict=True))))(
            *map(self._kernels.tensor, given.values())
        )
        code = traced.code.strip().replace("(self, ", "(", 1)
        options = inductor_passes.options_without(self.disabled)
        compiled = f"torch.compile(forward, fullgraph=True, dynamic=False, options={options!r})"
        settings = {"function": "forward" if self._mode == "eager" else compiled, "device": str(self._kernels.device)}
        is_plain = "self" not in code and len(graph.constants) == len(model.graph.initializer)
        return _SCRIPT.format(code=code, **settings) if is_plain else None

    def _function(self, graph: Graph) -> Callable[[dict[str, Tensor]], list[Tensor]]:
        kernels = self._kernels

        def outputs(given: dict[str, Tensor]) -> list[Tensor]:
            values = graph.evaluate(kernels, given, {})
            return [values[name] for name in graph.outputs]

        return outputs

    def _compiled(self, function: Callable[..., Any], fired: set[str] | None = None) -> Callable[..., Any]:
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
            if compiled is not None:
                return compiled(*arguments)
            eager(*arguments)  # for its refusals, which dynamo would bury in errors of its own
            # All graphs share our code, and after eight versions of that dynamo would give up.
            torch.compiler.reset()
            options = inductor_passes.options_without(self.disabled)
            compiled = torch.compile(function, backend="inductor", fullgraph=True, dynamic=False, options=options)
            with nullcontext() if fired is None else inductor_passes.watching(fired):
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
    """Return the device on which a tensor really lands, or raise `SetupError` if torch has no such device."""
    try:
        probe = torch.ones((), device=name)
        probe.item()
    except Exception as error:  # each kind of device fails in its own way
        raise SetupError(f"torch has no device {name!r}: {str(error).partition(chr(10))[0][:200]}") from None
    return probe.device
