"""What the adapters do on GPUs and NPUs, against stand-ins for the libraries. No such device is needed or used."""

import ctypes
import json
import os
import sys
from importlib.util import find_spec, module_from_spec
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from graphcert import SetupError, Unsupported
from graphcert_backends.onnxruntime import ort
from harnessing import model

NEGATE = model("(float[2] x) => (float[2] y) { y = Neg(x) }")
FOLDED = model("() => (float[4] y) <int64 n = {4}> { y = HannWindow(n) }")
NO_FALLBACK = "session.disable_cpu_ep_fallback"
FRAMEWORKS = ("jax_kernels", "jax_session", "torch_kernels", "torch_session", "inductor_passes")
PARTS = {
    "jax": [],
    "torch": [],
    "tract": [],
    "openvino": [],
    "tvm": ["tvm_ffi", "tvm.relax.frontend.onnx"],
    "iree": ["iree.compiler", "iree.compiler.extras"],
    "tinygrad": ["tinygrad.nn.onnx"],
}


@pytest.fixture(autouse=True)
def _bare_machine(monkeypatch):
    """Adapters set variables, which must not outlast a test. No real driver may answer either."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(ctypes, "CDLL", MagicMock(side_effect=OSError))


def adapter_module(name):
    """Run an adapter's file afresh, so that it sees the stand-ins and nothing else sees it."""
    spec = find_spec(f"graphcert_backends.{name}")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture
def mocked(monkeypatch):
    def load(name):
        library = MagicMock(__version__="1.0")
        for each in (*PARTS[name], "openvino_telemetry", *(f"graphcert_backends.frameworks.{x}" for x in FRAMEWORKS)):
            monkeypatch.setitem(sys.modules, each, MagicMock())
        monkeypatch.setitem(sys.modules, name, library)
        module = adapter_module(name)
        module.try_out, module.version, module.gc = MagicMock(), lambda package: "1.0", MagicMock()
        return module, library

    return load


@pytest.fixture
def provider(monkeypatch):
    """Make the adapter for a provider that takes every node which is left after constant folding."""

    def start(name, tells_places=True, **options):
        own = f"{name}ExecutionProvider"

        class Session:
            is_broken = False

            def __init__(self, content, settings, providers, provider_options, **ignored):
                self._enable_fallback = True  # as in version 1.20, whatever it is told
                self.nodes = [] if content == FOLDED.SerializeToString() else [SimpleNamespace(op_type="Neg")]
                if self.nodes and settings.log_severity_level == 0:
                    os.write(2, f"All nodes placed on [{own}]. Number of nodes: 1".encode())

            def get_providers(self):
                return [own, "CPUExecutionProvider"]

            def get_outputs(self):
                return [SimpleNamespace(name="y")]

            def run(self, names, inputs):
                if self.is_broken and not self._enable_fallback:
                    raise RuntimeError("the device failed")
                return [-inputs["x"]]

        if tells_places:
            Session.get_provider_graph_assignment_info = lambda self: [
                SimpleNamespace(ep_name=own, get_nodes=lambda: self.nodes)
            ]
        monkeypatch.setattr(ort, "InferenceSession", Session)
        monkeypatch.setattr(ort, "get_available_providers", lambda: [own, "CPUExecutionProvider"])
        return adapter_module("onnxruntime").OnnxRuntime(provider=name, **options)

    return start


@pytest.mark.parametrize("tells_places", [True, False])
def test_a_case_of_which_the_provider_runs_nothing_is_unsupported(provider, tells_places):
    adapter = provider("CUDA", tells_places)
    assert adapter.compile(NEGATE)({"x": np.float32([1, 2])})["y"].tolist() == [-1, -2]
    for fired in (None, set()):
        with pytest.raises(Unsupported, match="ran no node"):
            adapter.compile(FOLDED, fired)


def test_random_numbers_on_the_cpu_are_no_arithmetic_on_shapes(provider):
    adapter = provider("CUDA")
    ort.InferenceSession.get_provider_graph_assignment_info = lambda self: [
        SimpleNamespace(ep_name=f"{name}ExecutionProvider", get_nodes=lambda op=op: [SimpleNamespace(op_type=op)])
        for name, op in (("CPU", "RandomNormal"), ("CPU", "Sinh"), ("CUDA", "Add"))
    ]
    noisy = model("(float[2] x) => (float[2] y) { r = RandomNormal <shape = [2]> ()  s = Sinh(r)  y = Add(x, s) }")
    with pytest.raises(Unsupported, match="left RandomNormal, Sinh to the CPU"):
        adapter.compile(noisy)


def test_a_run_that_fails_on_the_provider_is_not_repeated_on_the_cpu(provider):
    run = provider("CUDA", tells_places=False).compile(NEGATE)
    ort.InferenceSession.is_broken = True
    with pytest.raises(RuntimeError, match="the device failed"):
        run({"x": np.float32([1, 2])})


@pytest.mark.parametrize(
    ("build", "options", "is_npu"),
    [("CPU", "device_type=NPU", True), ("NPU", "", True), ("CPU", "", False), ("NPU", "device_type=GPU.1", False)],
)
def test_the_openvino_provider_may_not_move_an_npus_work(provider, monkeypatch, build, options, is_npu):
    monkeypatch.setattr(ort, "get_device", lambda: f"CPU-OPENVINO_{build}")
    adapter = provider("OpenVINO", provider_options=options, config=f"{NO_FALLBACK}=0")
    assert adapter._session_options().get_session_config_entry(NO_FALLBACK) == str(int(is_npu))
    assert (f"| {{'{NO_FALLBACK}': '1'}}" in adapter.reproducer(NEGATE, {})) == is_npu


@pytest.mark.parametrize("device", ["AUTO", "AUTO:NPU,CPU", "HETERO:GPU,CPU", "MULTI:GPU,CPU"])
def test_the_openvino_provider_takes_no_device_that_falls_back(provider, device):
    with pytest.raises(SetupError, match="fall back"):
        provider("OpenVINO", provider_options=f"device_type={device}")


@pytest.mark.parametrize(
    ("name", "options", "override", "bits"),
    [
        ("Tensorrt", "", None, None),
        ("Tensorrt", "", "1", 11),
        ("CUDA", "", None, None),
        ("CUDA", "use_tf32=1", None, 11),
        ("CUDA", "use_tf32=1", "0", None),
    ],
)
def test_nvidias_providers_declare_tf32_just_where_they_use_it(provider, name, options, override, bits):
    os.environ.update({"NVIDIA_TF32_OVERRIDE": override} if override else {})
    adapter = provider(name, provider_options=options)
    numerics = adapter.describe().numerics
    assert (numerics.product_bits, numerics.transform_convolution) == (bits, True)
    if name == "Tensorrt":
        assert os.environ["NVIDIA_TF32_OVERRIDE"] == (override or "0")
        assert f"""["NVIDIA_TF32_OVERRIDE"] = '{override or 0}'""" in adapter.reproducer(NEGATE, {})


@pytest.mark.parametrize(
    ("device", "precision", "leases"), [("NPU", "f16", ("npu:0",)), ("GPU.1", "f32", ("xpu:1",)), ("CPU", "f32", ())]
)
def test_openvino_asks_each_device_for_a_precision_that_it_has(mocked, device, precision, leases):
    module, library = mocked("openvino")
    library.Core().available_devices = ["CPU", "GPU.0", "GPU.1", "NPU"]
    adapter = module.OpenVino(device)
    adapter.compile(NEGATE)
    assert library.Core().compile_model.call_args.args[2]["INFERENCE_PRECISION_HINT"] == precision
    assert adapter.describe().devices == leases


def tract_on_cuda(mocked, operators=()):
    module, library = mocked("tract")
    runtime = library.runtime_for_name()
    library.version.return_value, runtime.name.return_value = "1.0", "cuda"
    runtime.prepare().profile_json.return_value = json.dumps({"nodes": [{"op_name": each} for each in operators]})
    return module.Tract("cuda")


def test_tract_may_leave_nothing_to_the_cpu(mocked):
    on_gpu = ["Source", "DeviceSyncToDevice", "CudaNeg", "DeviceSyncToHost"]
    assert callable(tract_on_cuda(mocked, on_gpu).compile(NEGATE))
    for operators, reason in (([*on_gpu, "OptMaxPool"], "left OptMaxPool to the CPU"), (["Const"], "no operator")):
        with pytest.raises(Unsupported, match=reason):
            tract_on_cuda(mocked, operators).compile(NEGATE)


def test_torch_may_not_move_an_operator_to_the_cpu(mocked):
    os.environ.update(PYTORCH_ENABLE_MPS_FALLBACK="1", PYTORCH_ENABLE_XPU_FALLBACK="1")
    mocked("torch")
    assert [os.environ[f"PYTORCH_ENABLE_{kind}_FALLBACK"] for kind in ("MPS", "XPU")] == ["0", "0"]


def jax_on_gpus(mocked, count):
    module, library = mocked("jax")
    client = SimpleNamespace(platform_version="cuda 12090")
    gpus = [SimpleNamespace(platform="gpu", device_kind="", local_hardware_id=n, client=client) for n in range(count)]

    def devices(platform):
        assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"  # this call is what would take the memory
        return gpus

    library.devices = devices
    return module.Jax("cuda"), module, gpus


def test_jax_takes_no_memory_in_advance_and_only_the_gpus_that_it_has_leased(mocked):
    adapter, module, gpus = jax_on_gpus(mocked, 3)
    assert adapter.describe().devices == ("cuda:0", "cuda:1", "cuda:2")
    for leased in ([1], [0, 2], [0, 2]):
        adapter.use([f"cuda:{index}" for index in leased])
        adapter.open(None)
        adapter.use([])
        assert module.JaxSession.call_args.args[1] == [gpus[index] for index in leased]
    one, two, again = (call.args[2] for call in module.JaxSession.call_args_list)
    assert one is not two is again  # a compiled step is kept only for the devices that it was compiled for


def on_the_first_gpu(mocked, provider):
    yield from (provider(name) for name in ("CUDA", "Tensorrt"))
    yield jax_on_gpus(mocked, 1)[0]
    yield tract_on_cuda(mocked)
    yield mocked("iree")[0].Iree("cuda://0")
    module, library = mocked("torch")
    library.version.hip, module.TorchKernels().device = None, SimpleNamespace(type="cuda", index=0)
    yield module.Torch(device="cuda")
    module, library = mocked("tvm")
    library.target.Target().kind.name, library.device().index = "cuda", 0
    yield module.Tvm("cuda")
    module, library = mocked("tinygrad")
    library.Device.DEFAULT = "NV"
    yield module.Tinygrad("NV")
    yield adapter_module("onnx_backend").OnnxBackend("tinygrad", "CUDA:0")


@pytest.mark.parametrize(("visible", "name"), [("", "cuda:0"), ("3,1", "cuda:3")])
def test_every_adapter_leases_one_gpu_under_one_name(mocked, provider, visible, name):
    os.environ.update({"CUDA_VISIBLE_DEVICES": visible} if visible else {})
    assert [each.describe().devices for each in on_the_first_gpu(mocked, provider)] == [(name,)] * 9


def test_a_gpu_keeps_its_lease_name_however_it_is_numbered(provider):
    def name(order, index):
        def get(device, ordinal):
            device.contents.value = order[ordinal]

        def get_uuid(buffer, device):
            buffer.raw = bytes([device.value] * 16)

        driver = MagicMock(cuInit=lambda flags: 0, cuDeviceGet=get, cuDeviceGetUuid_v2=get_uuid)
        ctypes.CDLL.side_effect = [driver]
        return provider("CUDA", provider_options=f"device_id={index}").describe().devices

    assert name([1, 2], 1) == name([2], 0) == ("cuda:GPU-02020202-0202-0202-0202-020202020202",) != name([1, 2], 0)


def test_amds_two_masks_apply_in_turn(provider):
    os.environ.update(HIP_VISIBLE_DEVICES="2,1", ROCR_VISIBLE_DEVICES="4,5,6")
    assert provider("MIGraphX", provider_options="device_id=1").describe().devices == ("rocm:5",)
