"""The adapters for OpenVINO, TVM, IREE, tract and tinygrad. Compilers are imported only in workers."""

import subprocess
import sys
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest

from graphcert import SetupError, Unsupported
from graphcert.suite.catalog import select
from graphcert.testing import Failure, GraphCase, check
from harnessing import catalog, examination, in_process, model, not_passed, started

ABSENT = {
    "openvino": "device=GPU.99",
    "tvm": "target=cuda,index=99",
    "iree": "device=cuda://99",
    "tract": "runtime=abacus",
    "tinygrad": "device=ABACUS",
}


def needs(name):
    return pytest.mark.skipif(find_spec(name) is None, reason=f"needs the {name} extra")


EACH = [pytest.param(name, marks=needs(name)) for name in ABSENT]


@pytest.fixture(scope="module", params=EACH)
def backend(request):
    with started(request.param) as running:
        yield running


def test_casts_and_lowered_training_pass(backend):
    only = ["cast.int-to-float[uint8-float16]", "loss-scaling.whole-step[fixed]"]
    chosen = select(catalog().values(), only, "smoke")
    results = {each.id: examination(each, backend, "smoke", 0, reduce=False).run().result for each in chosen}
    assert not_passed(results) == {}
    assert [results[name].route for name in only] == ["direct", "lowered"]


def test_results_last_and_a_saved_model_is_right_where_it_can_be_saved(backend):
    kept, saved = (catalog()[name] for name in ("runtime.results", "runtime.reloaded[idiom]"))
    assert examination(kept, backend, "smoke", 0, reduce=False).run().result.verdict == "pass"
    result = examination(saved, backend, "smoke", 0, reduce=False).run().result
    assert result.verdict == "pass" or "no `save` and `load`" in result.message


def test_an_operator_that_it_lacks_is_unsupported(backend):
    lacking = model("(float[2] x) => (float[2] y) { y = Neg(x) }")
    lacking.graph.node[0].domain, lacking.graph.node[0].op_type = "com.microsoft", "Unheard"
    lacking.opset_import.add(domain="com.microsoft", version=1)
    with pytest.raises(Unsupported):
        backend.run(lacking, {"x": np.float32([1, 2])})


def test_another_error_is_a_failure(backend):
    mismatched = model("(float[2] x, float[2] z) => (float[2] y) { y = Add(x, z) }")
    with pytest.raises(Failure, match="refused"):
        backend.run(mismatched, {"x": np.float32([1, 2])})


def test_inputs_and_outputs_keep_their_names_types_and_ranks(backend):
    text = """(float[2] unused, float s, uint8[2] u) => (uint8[2] b, float a, bool c, int64[1] n) {
        a = Neg(s)  b = Identity(u)  c = Less(a, s)  n = Shape(u) }"""
    inputs = {"u": np.uint8([200, 1]), "s": np.array(2, np.float32), "unused": np.float32([0, 0])}
    check(backend, GraphCase(model(text), inputs))


def test_one_model_takes_two_lengths_of_a_symbolic_axis(backend):
    negate = model("(float[n] x) => (float[n] y) { y = Neg(x) }")
    for values in ([1, 2], [3, 4, 5]):
        assert backend.run(negate, {"x": np.float32(values)})["y"].tolist() == [-value for value in values]


def test_bfloat16_goes_in_and_out(backend):
    if "-bfloat16" in (backend.description.element_types or ()):
        pytest.skip("it declares that it lacks bfloat16")
    swap = model("(bfloat16[2] x, float[2] z) => (float[2] a, bfloat16[2] b) { a = Cast<to=1>(x)  b = Cast<to=16>(z) }")
    case = GraphCase(swap, {"x": np.array([1.5, -3], ml_dtypes.bfloat16), "z": np.float32([2, 0.25])})
    if backend.name == "tract":
        with pytest.raises(Unsupported):
            check(backend, case)
    else:
        check(backend, case)


@pytest.mark.parametrize("name", EACH)
def test_an_absent_device_is_one_line(name, tmp_path):
    finished = in_process("run", "--backend", f"{name}:{ABSENT[name]}", "--out", tmp_path)
    assert (finished.status, len(finished.err.splitlines())) == (2, 1)
    assert ABSENT[name].rpartition("=")[2] in finished.err


@needs("openvino")
def test_openvino_refuses_devices_that_fall_back(tmp_path):
    assert in_process("run", "--backend", "openvino:device=AUTO", "--out", tmp_path).status == 2


@needs("tract")
def test_tract_never_falls_back_to_the_cpu():
    try:
        with started("tract:runtime=gpu-or-cpu") as backend:
            outcome = backend.description.device
    except SetupError as error:
        outcome = str(error)
    assert outcome in ("cuda", "metal") or "fell back to the CPU" in outcome


@needs("openvino")
def test_openvino_returns_an_input_and_keeps_earlier_results():
    passing = model("(float[2] x) => (float[2] y, float[2] z) { y = Identity(x)  z = Neg(x) }")
    script = f"""
import numpy, onnx
from graphcert_backends.openvino import OpenVino
run = OpenVino().compile(onnx.load_from_string({passing.SerializeToString()!r}))
first, _ = (run({{"x": numpy.float32([k, k])}}) for k in (1, 2))
print(first["y"], first["z"])
"""
    assert output_of(script) == "[1. 1.] [-1. -1.]"


@needs("openvino")
def test_openvino_computes_in_float32_on_any_processor():
    product = model("(float[4,16] x) => (float[4,4] y) { t = Transpose(x)  y = MatMul(x, t) }")
    with started("openvino") as backend:
        check(backend, GraphCase(product, {"x": np.random.default_rng(0).random((4, 16), np.float32)}))


@needs("openvino")
def test_openvino_never_loads_its_telemetry():
    script = """
import sys, graphcert_backends.openvino
print([name for name, module in sys.modules.items() if module and name.startswith("openvino_telemetry")])
"""
    assert output_of(script) == "[]"


@needs("tvm")
def test_tvm_keeps_the_mode_of_batch_normalization():
    with started("tvm") as backend:
        for training, outputs in enumerate(["y", "y, mean, variance"]):
            text = f"""(float[2,1,2] x) => (float[2,1,2] y) <float[1] one = {{1}}, float[1] zero = {{0}}> {{
                {outputs} = BatchNormalization <training_mode = {training}> (x, one, zero, zero, one) }}"""
            check(backend, GraphCase(model(text), {"x": np.float32([[[1, 2]], [[3, 6]]])}))


@needs("iree")
def test_iree_narrows_only_its_own_float64():
    pool = "(float[1,1,1,1] x) => (float[1,1,1,1] y) { y = MaxPool <kernel_shape=[2,1], pads=[1,0,0,0]> (x) }"
    with started("iree") as backend:
        check(backend, GraphCase(model(pool), {"x": np.float32([[[[-1]]]])}))
        check(backend, GraphCase(model("(double[1] x) => (double[1] y) { y = Add(x, x) }"), {"x": np.array([0.1])}))


def output_of(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60, check=True)
    return done.stdout.strip()


WEIGHTS = ", ".join(str(number * 37 % 101) for number in range(128 * 64))
# Cases in which a careless adapter gets its compiler blamed: the SPEC, the model, its opset and its input.
ADAPTERS_OWN = {
    "8-bit weights": (
        "openvino",
        f"(float[4,128] x) => (float[4,64] y) <int8[128,64] w = {{{WEIGHTS}}}, float s = {{0.01}}>"
        "{ d = DequantizeLinear(w, s)  y = MatMul(x, d) }",
        21,
        np.random.default_rng(0).standard_normal((4, 128), np.float32),
    ),
    "float4": (
        "openvino:opset=23",
        "(float[2] x) => (float4e2m1[2] y) { y = Cast<to = 23>(x) }",
        23,
        np.float32([1.5, -4]),
    ),
    "math library": ("iree", "(double[2] x) => (double[2] y) { y = Sin(x) }", 21, np.float64([1, 2])),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=needs(each[0].partition(":")[0])) for name, each in ADAPTERS_OWN.items()]
)
def test_what_needs_the_adapters_care(name):
    spec, text, opset, x = ADAPTERS_OWN[name]
    with started(spec) as compiler:
        assert check(compiler, GraphCase(model(text, opset), {"x": x})).decided


@pytest.mark.parametrize(
    ("name", "text"),
    [
        pytest.param(
            "tvm",
            "(float[2] x, float v) => (float[4] y) <int64[2] p = {1, 1}> { y = Pad(x, p, v) }",
            marks=needs("tvm"),
        ),
        pytest.param(
            "tract", "(float[n] x, float v) => (int64[1] y, float z) { y = Shape(x)  z = Neg(v) }", marks=needs("tract")
        ),
    ],
)
def test_a_limit_is_unsupported_and_no_failure(name, text):
    with started(name) as compiler, pytest.raises(Unsupported):
        check(compiler, GraphCase(model(text), {"x": np.float32([1, 2]), "v": np.array(3, np.float32)}))


@pytest.mark.parametrize("name", [pytest.param(name, marks=needs(name)) for name in ("onnxruntime", "tvm", "jax")])
def test_a_pass_that_fires_no_longer_does_once_it_is_disabled(name):
    text = """(float[2] x) => (float[2] y) <float[2] k = {1, 2}, float one = {1}> {
        c = Neg(k)  m = Mul(x, one)  y = Add(m, c) }"""
    case = GraphCase(model(text), {"x": np.float32([1, 2])})
    with started(name) as compiler:
        check(compiler.watching(fired := set()), case)
        check(compiler.without(chosen := fired & set(compiler.passes)).watching(left := set()), case)
    assert (bool(chosen), left & chosen) == (True, set())


def test_it_still_computes_without_any_of_its_passes(backend):
    case = GraphCase(model("(float[2] x) => (float[2] y) { n = Neg(x)  y = Mul(n, x) }"), {"x": np.float32([1, 2])})
    assert check(backend.without(backend.passes), case).decided


@needs("onnxruntime_qnn")
@pytest.mark.parametrize("spec", ["qnn", "onnxruntime:plugin=onnxruntime-qnn,provider_options=backend_type=htp"])
def test_a_plugin_provider_does_its_own_work_or_refuses(spec):
    with started(spec) as backend:
        assert backend.run(model("(float[2] x) => (float[2] y) { y = Add(x, x) }"), {"x": np.float32([0, 3])})[
            "y"
        ].tolist() == pytest.approx([0, 6])
        with pytest.raises(Unsupported):
            backend.run(model("(float[1, 1] x) => (float y) { y = Det(x) }"), {"x": np.float32([[3]])})


@pytest.mark.parametrize("plugin", ["json", "no_such_package", sys.executable])
def test_what_is_no_plugin_is_a_setup_error(plugin):
    with pytest.raises(SetupError, match=r"plugin|no_such_package|cannot load"):
        started(f"onnxruntime:plugin={plugin}")
