"""The adapter for ONNX Runtime, with its built-in providers and its plugins."""

import ctypes
import inspect
import os
import re
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import IO, Any

import numpy as np
import onnx

from graphcert import Description, Numerics, SetupError, Unsupported
from graphcert.toolkit import private_source
from graphcert_backends._adapting import Arrays, Compiled, Switchable, probe_model, thread_count
from graphcert_backends._devices import lease_names, openvino_lease_names

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read at import; a vendor's models are secret

import onnxruntime as ort
from onnxruntime.capi import onnxruntime_pybind11_state as errors

_LEVELS = {
    "off": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}
_VERBOSE, _INFO, _ERROR = 0, 1, 3  # severities of its log
_SAVED = "optimized.onnx"
_WEIGHTS_APART = {  # in a saved model, as a large one needs
    "session.optimized_model_external_initializers_file_name": "weights.bin",
    "session.optimized_model_external_initializers_min_size_in_bytes": "0",
}
_CPU = "CPUExecutionProvider"
_TENSORRT = ("tensorrt", "nvtensorrtrtx")
# Their libraries may convolve by Winograd's algorithm or an FFT.
_TRANSFORMING = ("cuda", *_TENSORRT, "rocm", "migraphx")
_NO_FALLBACK = "session.disable_cpu_ep_fallback"
_TELLS_PLACES = hasattr(ort.InferenceSession, "get_provider_graph_assignment_info")
_GENERAL_ERRORS = (errors.Fail, errors.EPFail, errors.InvalidArgument, errors.InvalidGraph, errors.RuntimeException)
# Most kernels turn down a type, a rank or an attribute with a general error, which only its text tells apart.
_REFUSALS = (
    "not a registered function/op",
    "is not currently registered or supported",  # an element type
    "fallback to CPU EP has been explicitly disabled",
    r"(?i:unsupported|(does )?not (currently |yet )?support(ed)?|only supports?|only .* is supported)",
    r"Type Error: Type '\S+' of input parameter .* is invalid",  # in the function that stands in for a missing kernel
    r"Provider type for \w+ node with name .* is not set",  # beside a plugin, where no provider has a kernel
    r"LRN<T>::.* was false",
    "DeformConvValidateAndParse Input X must be 4D",
)
# The log names only the transformer that holds these rules. Beside each are the operators at which it starts.
_RULES = {
    "EliminateIdentity": "Identity",
    "EliminateSlice": "Slice",
    "UnsqueezeElimination": "Unsqueeze",
    "EliminateDropout": "Dropout",
    "ExpandElimination": "Expand",
    "CastElimination": "Cast",
    "PreShapeNodeElimination": "Shape",
    "NoopElimination": "Add Sub Mul Div",
    "DivMulFusion": "Div",
    "FuseReluClip": "Relu",
    "GemmSumFusion": "Sum",
    "GemmTransposeFusion": "Transpose",
    "NotWhereFusion": "Not",
    "ConvAddFusion": "Conv",
    "ConvMulFusion": "Conv",
    "ConvBNFusion": "Conv",
    "Pad_Fusion": "Pad",
    "MatMul_BatchNormalization_Fusion": "BatchNormalization",
    "ClipQuantRewrite": "Clip",
    "ReluQuantRewrite": "Relu",
}
_RULE_HOLDERS = {"Level1_RuleBasedTransformer", "Level2_RuleBasedTransformer"}
_LOGGED = re.compile(rb"GraphTransformer (\w+) modified: ([01])")
_ENTRIES = "\n    for key, value in {}.items():\n        options.add_session_config_entry(key, value)"
_PLUGIN = """
    ort.register_execution_provider_library({name!r}, {library})
    device = next(each for each in ort.get_ep_devices() if each.ep_name == {name!r})
    options.add_provider_for_devices([device], {settings})"""
_SCRIPT = """{environment}
import onnxruntime as ort


def build(model):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.{level}
    options.intra_op_num_threads = {threads}{entries}{plugin}
    session = ort.InferenceSession(model.SerializeToString(), options{provider}{disabled})
    session.disable_fallback()
    return lambda inputs: {run}
"""


class _Session(ort.InferenceSession):  # type: ignore[misc]
    """A session that never tries again on the CPU. Version 1.20 does so in spite of `enable_fallback=False`."""

    _enable_fallback = property(lambda self: False, lambda self, value: None)


class OnnxRuntime(Switchable):
    """The adapter for ONNX Runtime and its providers.

    `optimization` is `off`, `basic`, `extended` or `all`. `provider_options` and `config` take `key=value`, with spaces
    between several. `plugin` loads a provider from its Python package or its library's file, takes its first device,
    and needs onnxruntime 1.23.

    A pass must be the provider's own work:

    - A case is `unsupported` if the provider leaves a node to the CPU, or gets none because the CPU folded them all.
      Arithmetic on shapes is allowed, but not beside OpenVINO's NPU, nor by a version that cannot tell where each
      node runs, such as 1.20.
    - If the provider fails, the case is not tried again on the CPU. Nor may OpenVINO's provider move an NPU's work
      there, or take `AUTO`, `HETERO` or `MULTI` as its `device_type`.
    - TF32 is off on CUDA and TensorRT. If `provider_options=use_tf32=1` or `NVIDIA_TF32_OVERRIDE` switches it on, the
      adapter declares `product_bits=11`.
    - CUDA, TensorRT, ROCm and MIGraphX declare `transform_convolution`, since they choose their own algorithm.

    Of the built-in providers, only OpenVINO's has been run, on its CPU device.
    """

    def __init__(
        self,
        provider: str = "cpu",
        optimization: str = "all",
        provider_options: str = "",
        config: str = "",
        threads: int = 1,
        plugin: str = "",
    ) -> None:
        self._plugin, self._plugin_devices = plugin, [_plugin_device(plugin, provider)] if plugin else []
        provider = self._plugin_devices[0].ep_name if plugin else provider
        names = [*ort.get_available_providers(), *(each.ep_name for each in self._plugin_devices)]
        available = {name.removesuffix("ExecutionProvider").lower(): name for name in names}
        short = provider.lower().removesuffix("executionprovider")
        if short not in available:
            raise SetupError(f"this build has no provider {provider!r}; choose from {', '.join(available)}")
        if optimization not in _LEVELS:
            raise SetupError(f"unknown optimization {optimization!r}; choose from {', '.join(_LEVELS)}")
        self._provider, self._short = available[short], short
        if short in _TENSORRT:  # it has no option for TF32, and reads this when it starts
            os.environ.setdefault("NVIDIA_TF32_OVERRIDE", "0")
        defaults = {"use_tf32": "0"} if short == "cuda" else {}  # left alone, CUDA multiplies float32 in TF32
        self._provider_options = defaults | _pairs("provider_options", provider_options)
        self._level, self._threads = _LEVELS[optimization], thread_count(threads)
        self._config = _pairs("config", config)
        self._typed = {"config": config, "provider_options": provider_options}
        self._devices = lease_names(short, self._provider_options.get("device_id", 0))
        if self._provider != _CPU and not _TELLS_PLACES:
            self._config[_NO_FALLBACK] = "1"
        if short == "openvino":
            self._choose_openvino_device()
        self._left_to_cpu = deque[bytes](maxlen=256)  # the last models of which the provider took too little
        self._opset = self._highest_opset()

    def _choose_openvino_device(self) -> None:
        """Keep the OpenVINO provider on one device. It moves work between its devices without telling onnxruntime."""
        device = self._provider_options.get("device_type", ort.get_device().partition("OPENVINO_")[2]).upper()
        if device.startswith(("AUTO", "HETERO", "MULTI")):
            raise SetupError(f"device_type={device} may fall back to the CPU in silence; name a single device")
        if not device.startswith(("CPU", "GPU")):  # or what an NPU cannot compile goes to the CPU
            self._config[_NO_FALLBACK] = "1"
        self._devices = openvino_lease_names(device.partition("_")[0] or "NPU")

    def describe(self) -> Description:
        # The CPU kernels work on 16-bit floats in float32, which is also how they convert to them.
        on_cpu = Numerics(accumulator="float32", casts_via_float32=True, repeatable=True)
        asks_for_tf32 = self._provider_options.get("use_tf32", "0").lower() not in ("0", "false")
        uses_tf32 = (asks_for_tf32 or self._short in _TENSORRT) and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
        elsewhere = Numerics(product_bits=11 if uses_tf32 else None, transform_convolution=self._short in _TRANSFORMING)
        return Description(
            version=ort.__version__,
            public_options=("provider", "optimization", "plugin"),
            device=self._provider,
            opset=self._opset,
            numerics=on_cpu if self._provider == _CPU else elsewhere,
            devices=self._devices,
            containers=("sequence", "optional"),
            domains=("com.microsoft",),
        )

    def passes(self) -> list[str]:
        """List the passes that can be disabled. Those that always run, such as cast insertion, ignore it."""
        logged = self._logged_session(probe_model(self._opset), ())[1]
        required = self._logged_session(probe_model(self._opset), logged)[1]
        transformers = [name for name in logged if name not in required and name not in _RULE_HOLDERS]
        return [*_RULES, *transformers] if transformers else []

    def compile(self, model: onnx.ModelProto, fired: set[str] | None = None) -> Compiled:
        with _typed_refusals():
            session = self._session(model, self.disabled) if fired is None else self._watched_session(model, fired)
        return self._runner(session, model)

    def compile_file(self, path: Path) -> Compiled:
        model = onnx.load(path, load_external_data=False)
        with _typed_refusals():
            return self._runner(self._session(model, self.disabled, path=path), model)

    @property
    def save(self) -> Callable[[onnx.ModelProto, Path], None] | None:
        """The method that saves, which only the CPU provider has."""
        return self._save if self._provider == _CPU else None

    def _save(self, model: onnx.ModelProto, folder: Path) -> None:
        """Save the optimised model, which onnxruntime calls its offline mode, with its weights in another file."""
        with _typed_refusals():
            self._session(model, self.disabled, optimized_model_filepath=str(folder / _SAVED))

    def load(self, folder: Path, interface: onnx.ModelProto) -> Compiled:
        session = self._session(onnx.load(folder / _SAVED), graph_optimization_level=_LEVELS["off"])
        return self._runner(session, interface)

    def _runner(self, session: Any, model: onnx.ModelProto) -> Compiled:
        names = [output.name for output in session.get_outputs()]
        typed = (*model.graph.input, *model.graph.output)
        has_numpy_types = _has_numpy_types(model)
        if not (has_numpy_types or all(value.type.HasField("tensor_type") for value in typed)):
            raise Unsupported("the Python interface has sequences and optionals only beside NumPy's own types")

        def run(inputs: Arrays) -> Arrays:
            with _typed_refusals():
                if has_numpy_types:  # the other way takes several times as long
                    return dict(zip(names, session.run(names, inputs), strict=True))
                values = session.run_with_ort_values(names, {name: _to_ort(array) for name, array in inputs.items()})
            return {name: _from_ort(value) for name, value in zip(names, values, strict=True)}

        return run

    def reproducer(self, model: onnx.ModelProto, inputs: Arrays) -> str:
        converted = "session.run_with_ort_values(None, {name: _to_ort(x) for name, x in inputs.items()})"
        is_plain, config = _has_numpy_types(model), self._config | self._against_fallback(model)
        tf32 = os.environ.get("NVIDIA_TF32_OVERRIDE") if self._short in _TENSORRT else None
        settings = self._source_of("provider_options", self._provider_options)
        provider = f"({self._provider!r}, {settings})" if self._provider_options else repr(self._provider)
        package = f"__import__({self._plugin.replace('-', '_')!r})"
        library = repr(Path(self._plugin).name) if Path(self._plugin).is_file() else f"{package}.get_library_path()"
        source = _SCRIPT.format(
            environment=f'\nimport os\n\nos.environ["NVIDIA_TF32_OVERRIDE"] = {tf32!r}' if tf32 else "",
            level=self._level.name,
            threads=self._threads,
            entries=_ENTRIES.format(self._source_of("config", config)) if config else "",
            plugin=_PLUGIN.format(name=self._provider, library=library, settings=settings) if self._plugin else "",
            provider="" if self._plugin else f", [{provider}]",
            disabled=f", disabled_optimizers={self.disabled!r}" if self.disabled else "",
            run="session.run(None, inputs)" if is_plain else f"list(map(_from_ort, {converted}))",
        )
        if is_plain:
            return source
        helpers = "\n\n".join(map(inspect.getsource, (_to_ort, _from_ort))).replace("Unsupported", "RuntimeError")
        return f"import ctypes\nfrom typing import Any\n{source}\n\n{helpers}"

    def _against_fallback(self, model: onnx.ModelProto) -> dict[str, str]:
        """Give the setting without which a script would pass on the CPU, if the provider leaves nodes there."""
        return {_NO_FALLBACK: "1"} if model.SerializeToString() in self._left_to_cpu else {}

    def _source_of(self, option: str, settings: dict[str, str]) -> str:
        """Write settings for a script. Those that the user typed may hold keys, so the script asks for them."""
        typed = _pairs(option, self._typed[option])
        ours = repr({key: value for key, value in settings.items() if typed.get(key) != value})
        return f"(dict(word.split('=', 1) for word in {private_source(option)}.split()) | {ours})" if typed else ours

    def _watched_session(self, model: onnx.ModelProto, fired: set[str]) -> Any:
        """Open a session and fill `fired`. A rule has fired if it changes the model with all other rules disabled."""
        session, logged = self._logged_session(model, self.disabled)
        changed = {name for name, has_changed in logged.items() if has_changed}
        fired |= changed - _RULE_HOLDERS
        present = {node.op_type for node in model.graph.node} if changed & _RULE_HOLDERS else set()
        rules = [name for name, ops in _RULES.items() if present & set(ops.split()) and name not in self.disabled]
        for rule in rules:
            # An error here comes from a set of rules that nobody has asked for.
            with suppress(errors.NotImplemented, *_GENERAL_ERRORS):
                alone = self._logged_session(model, {*self.disabled, *_RULES} - {rule})[1]
                fired |= {rule for holder in _RULE_HOLDERS if alone.get(holder)}
        return session

    def _logged_session(self, model: onnx.ModelProto, disabled: Iterable[str]) -> tuple[Any, dict[str, bool]]:
        """Return a session, with each transformer that ran and whether it changed the model."""
        session, logged = self._session(model, disabled, is_logged=True), dict[str, bool]()
        for name, changed in _LOGGED.findall(self._last_log()):
            logged[name.decode()] = logged.get(name.decode(), False) or changed == b"1"
        return session, logged

    @contextmanager
    def _logging(self) -> Iterator[None]:
        """Keep what onnxruntime logs, which it writes only to descriptor 2."""
        log, stderr = self._log, os.dup(2)
        log.truncate(log.seek(0))
        os.dup2(log.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)

    def _last_log(self) -> bytes:
        self._log.seek(0)
        return self._log.read()

    @cached_property
    def _log(self) -> IO[bytes]:
        return tempfile.TemporaryFile(buffering=0)

    def _session_options(self, **fields: Any) -> Any:
        """Make the options of one session. `fields` take the place of the adapter's own settings."""
        options = ort.SessionOptions()
        own = {"graph_optimization_level": self._level, "intra_op_num_threads": self._threads}
        for name, value in (own | fields).items():
            setattr(options, name, value)
        entries = _WEIGHTS_APART | {"session.intra_op.allow_spinning": "0"} | self._config  # or idle threads burn time
        if self._provider != _CPU and _TELLS_PLACES:
            entries["session.record_ep_graph_assignment_info"] = "1"
        for key, value in entries.items():
            options.add_session_config_entry(key, value)
        if self._plugin:
            options.add_provider_for_devices(self._plugin_devices, self._provider_options)
        return options

    def _session(
        self,
        model: onnx.ModelProto,
        disabled: Iterable[str] = (),
        is_logged: bool = False,
        path: Path | None = None,
        **fields: Any,
    ) -> Any:
        """Open a session on the model, or on its file at `path`. `fields` are those of `SessionOptions`."""
        logs_places = self._provider != _CPU and not _TELLS_PLACES
        severity = _VERBOSE if logs_places else _INFO if is_logged else _ERROR
        options = self._session_options(log_severity_level=severity, **fields)
        with self._logging() if is_logged or logs_places else nullcontext():
            session = _Session(
                str(path) if path else model.SerializeToString(),
                options,
                # A plugin is in the options already. Naming it again would leave every node on the CPU.
                *(() if self._plugin else ([self._provider], [self._provider_options])),
                disabled_optimizers=list(disabled),
            )
        if self._provider not in session.get_providers():
            raise SetupError(f"{self._provider} did not start, and onnxruntime fell back to the CPU")
        if self._provider != _CPU:
            try:
                self._require_own_work(model, session)
            except Unsupported:
                self._left_to_cpu.append(model.SerializeToString())
                raise
        return session

    def _require_own_work(self, model: onnx.ModelProto, session: Any) -> None:
        """Raise `Unsupported` unless the provider got some node, and all those that do not work on shapes."""
        if _TELLS_PLACES:
            parts = session.get_provider_graph_assignment_info()
            places = [(part.ep_name == self._provider, node.op_type) for part in parts for node in part.get_nodes()]
            _require_only_shapes(model, [op for is_own, op in places if not is_own])
            has_work = any(is_own for is_own, _ in places)
        else:
            has_work = f"placed on [{self._provider}]".encode() in self._last_log()
        if not has_work:
            raise Unsupported("the provider ran no node, since the CPU folded or computed them all")

    def _highest_opset(self) -> int:
        refusal = None
        for opset in range(onnx.defs.onnx_opset_version(), 10, -1):
            try:
                self._session(probe_model(opset))
            except (errors.Fail, errors.InvalidArgument, errors.NotImplemented, Unsupported) as error:
                refusal = error
            else:
                return opset
        raise SetupError(f"{self._provider} cannot even add two tensors: {refusal}")


def _plugin_device(plugin: str, provider: str) -> Any:
    """Register a plugin provider, given its Python package or its library's file, and return its first device."""
    if not hasattr(ort, "register_execution_provider_library"):
        raise SetupError(f"plugin= needs onnxruntime 1.23 or later, and this is {ort.__version__}")
    name, library = Path(plugin).stem, plugin
    if not Path(plugin).is_file():
        package = import_module(plugin.replace("-", "_"))
        if not hasattr(package, "get_library_path"):
            raise SetupError(f"{plugin} is no plugin of onnxruntime: it has no get_library_path()")
        name, library = package.get_ep_name(), package.get_library_path()
    built_in = {each.ep_name for each in ort.get_ep_devices()} - {name}
    try:
        ort.register_execution_provider_library(name, library)
    except _GENERAL_ERRORS as error:
        if "already registered" not in str(error):
            raise SetupError(f"onnxruntime cannot load {plugin}: {error}") from error
    offered = [each for each in ort.get_ep_devices() if each.ep_name not in built_in]
    chosen = [each for each in offered if provider == "cpu" or each.ep_name.lower().startswith(provider.lower())]
    if not chosen:
        raise SetupError(f"the plugin {plugin} offers no device here" + f" for provider {provider}" * bool(offered))
    return chosen[0]


def _has_numpy_types(model: onnx.ModelProto) -> bool:
    typed = (value for value in (*model.graph.input, *model.graph.output) if value.HasField("type"))
    return all(0 < _element_type(value.type) < onnx.TensorProto.BFLOAT16 for value in typed)


def _element_type(type_: onnx.TypeProto) -> int:
    while (kind := type_.WhichOneof("value")) in ("sequence_type", "optional_type"):
        type_ = getattr(type_, kind).elem_type
    return type_.tensor_type.elem_type


def _pairs(option: str, text: str) -> dict[str, str]:
    if not all("=" in word for word in text.split()):
        raise SetupError(f"write {option} as key=value, with spaces between several, not {text!r}")
    return dict(word.split("=", 1) for word in text.split())


def _require_only_shapes(model: onnx.ModelProto, on_cpu: list[str]) -> None:
    """Raise `Unsupported` if the CPU got more than arithmetic on shapes, which providers leave to it on purpose."""
    shapes = {tensor.name for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.INT64}
    allowed = Counter[str]()
    for node in model.graph.node:
        operands = set(filter(None, node.input))
        if node.op_type in ("Shape", "Size", "Constant") or (operands and operands <= shapes):
            shapes.update(node.output)
            allowed[node.op_type] += 1
    if others := Counter(on_cpu) - allowed:
        raise Unsupported(f"the provider left {', '.join(sorted(others))} to the CPU")


@contextmanager
def _typed_refusals() -> Iterator[None]:
    try:
        yield
    except errors.NotImplemented as error:
        raise Unsupported(error) from error
    except _GENERAL_ERRORS as error:
        if re.search("|".join(_REFUSALS), str(error)):
            raise Unsupported(error) from error
        raise


def _to_ort(array: Any) -> Any:
    if array.dtype.isbuiltin == 1:  # NumPy's own, and not one of ml_dtypes
        return ort.OrtValue.ortvalue_from_numpy(array)
    if not hasattr(ort.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        raise Unsupported(f"this version's Python interface cannot feed {array.dtype}")
    code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    if not array.dtype.name.startswith(("int4", "uint4", "float4", "int2", "uint2", "float6")):
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(f"uint{8 * array.itemsize}"), code)
    # NumPy gives a 4-bit value a whole byte, and onnxruntime packs them.
    value = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, code)
    if packed := onnx.numpy_helper.from_array(array).raw_data:
        ctypes.memmove(value.data_ptr(), packed, min(len(packed), value.tensor_size_in_bytes()))
    return value


def _from_ort(value: Any) -> Any:
    if value.element_type() < onnx.TensorProto.BFLOAT16:
        return value.numpy()
    if not hasattr(value, "tensor_size_in_bytes"):
        raise Unsupported(f"this version's Python interface cannot return {value.data_type()}")
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes()) if np.prod(value.shape()) else b""
    return onnx.numpy_helper.to_array(
        onnx.TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=content)
    )
