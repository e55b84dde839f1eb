"""PyTorch, eager or compiled by inductor."""

import os
import pkgutil
import re
import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import onnx

from graphcert import Description, Feature, Numerics, Program, SetupError
from graphcert_backends._adapting import Arrays, Compiled, Switchable, thread_count
from graphcert_backends._devices import lease_names

# Read at import. With either, an operator that the device lacks would run on the CPU.
os.environ.update(PYTORCH_ENABLE_MPS_FALLBACK="0", PYTORCH_ENABLE_XPU_FALLBACK="0")

import torch

from graphcert_backends.frameworks import inductor_passes
from graphcert_backends.frameworks.graph import OPSETS, Graph, for_each_shape
from graphcert_backends.frameworks.operators import DECLARED
from graphcert_backends.frameworks.session import FEATURES, LastCompiled
from graphcert_backends.frameworks.torch_kernels import TorchKernels, missing_kernels, to_numpy
from graphcert_backends.frameworks.torch_session import TorchSession
from graphcert_backends.frameworks.torch_source import traced_source
from graphcert_backends.torch_export import on_the_cpu

_MODES = ("eager", "inductor")
_LOW_PRECISION = {Feature.FLOAT8, Feature.MICROSCALING, Feature.COMPENSATION}
_SCRIPT = """
{imports}{traced}

def build(model):
    function = {function}

    def run(inputs):
        tensors = [torch.tensor(x, device={device!r}) for x in inputs.values()]
        return [each.cpu().numpy() for each in function(*tensors, *CONSTANTS)]

    return run
"""


class Torch(Switchable):
    """The adapter for PyTorch, eager or compiled.

    `device` is in torch's own form, such as `cpu`, `cuda` or `cuda:1`. `backend` is one of `torch.compile`, by its name
    or as `module:name`, and `package` is imported first, for a device or a backend that it registers.
    """

    def __init__(
        self, mode: str = "eager", device: str = "cpu", threads: int = 1, backend: str = "", package: str = ""
    ) -> None:
        if mode not in _MODES:
            raise SetupError(f"unknown mode {mode!r}; choose from {', '.join(_MODES)}")
        if backend and mode != "eager":
            raise SetupError(f"mode={mode} is backend={mode}, so give only one of the two")
        if package:
            import_module(package)
        self._backend, self._package = backend if mode == "eager" else mode, package
        self._compiler = _compiler_named(self._backend) if self._backend else None
        self._kernels, self._last = TorchKernels(_present(device)), LastCompiled()
        if self._backend:
            _require_compiler(self._kernels.device, self._backend)
        if self._backend or self._kernels.device.type != "cpu":  # or the backend would be its own baseline
            self.compile_baseline = on_the_cpu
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
        # The backend is part of the version, so that a waiver can be for inductor alone.
        version = torch.__version__
        if self._backend:
            version += ("." if "+" in version else "+") + ".".join(re.findall("[A-Za-z0-9]+", self._backend))
        has_extras = not self._backend and all(map(find_spec, ("torchao", "optimi")))
        features = FEATURES | (_LOW_PRECISION if has_extras else set())
        devices = lease_names("rocm" if device.type == "cuda" and torch.version.hip else device.type, device.index or 0)
        return Description(
            version=version,
            device=name,
            public_options=("mode", "device", "backend", "package"),
            opset=OPSETS[-1],
            features=features,
            numerics=numerics,
            **DECLARED,
            devices=devices,
        )

    def passes(self) -> list[str]:
        return list(inductor_passes.PASSES) if self._backend == "inductor" else []

    def disable(self, passes: Sequence[str]) -> None:
        super().disable(passes)
        self._last = LastCompiled()

    def compile(self, model: onnx.ModelProto, fired: set[str] | None = None) -> Compiled:
        return for_each_shape(model, lambda graph: self._runner(graph, fired))

    def _runner(self, graph: Graph, fired: set[str] | None) -> Compiled:
        kernels = self._kernels
        seed, function = graph.seed, self._compiled(lambda given: graph.results(kernels, given), fired)

        def run(inputs: Arrays) -> Arrays:
            nonlocal seed
            seed = kernels.reseed(seed)
            results = function({name: kernels.tensor(array) for name, array in (graph.constants | inputs).items()})
            return dict(zip(graph.outputs, map(to_numpy, results), strict=True))

        return run

    def open(self, program: Program) -> TorchSession:
        return TorchSession(program, self._kernels, self._compiled, self._last)

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str | None:
        if not (traced := traced_source(model, inputs, self._kernels)):
            return None
        backend = (
            f"__import__('pkgutil').resolve_name({self._backend!r})" if ":" in self._backend else repr(self._backend)
        )
        function = f"torch.compile(forward, backend={backend}, **{self._settings()!r})" if self._backend else "forward"
        imports = f"import {self._package}\n" * bool(self._package)
        return _SCRIPT.format(imports=imports, traced=traced, function=function, device=str(self._kernels.device))

    def _settings(self) -> dict[str, Any]:
        options = {"options": inductor_passes.options_without(self.disabled)} if self._backend == "inductor" else {}
        return {"fullgraph": True, "dynamic": False, **options}

    def _compiled(self, function: Callable[..., Any], fired: set[str] | None = None) -> Callable[..., Any]:
        def eager(*arguments: Any) -> Any:
            with missing_kernels():
                return function(*arguments)

        if not self._backend:
            return eager
        compiled = None

        def run(*arguments: Any) -> Any:
            nonlocal compiled
            if compiled is not None:
                return compiled(*arguments)
            eager(*arguments)  # for its refusals, which dynamo would bury in errors of its own
            # All graphs share our code, and after eight versions of that dynamo would give up.
            torch.compiler.reset()
            compiled = torch.compile(function, backend=self._compiler, **self._settings())
            with nullcontext() if fired is None or not self.passes() else inductor_passes.watching(fired):
                return compiled(*arguments)

        return run


def _compiler_named(name: str) -> Any:
    known = torch.compiler.list_backends(exclude_tags=())
    if name in known:
        return name
    try:
        return pkgutil.resolve_name(name if ":" in name else "")
    except (AttributeError, ValueError):
        raise SetupError(
            f"torch.compile has no backend {name!r}; give module:name, or one of {', '.join(known)}"
        ) from None


def _require_compiler(device: Any, backend: str) -> None:
    compiler = os.environ.get("CXX", "g++")
    if (device.type, backend) == ("cpu", "inductor") and not shutil.which(compiler):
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
