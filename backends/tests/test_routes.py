"""The routes through StableHLO and `torch.export`. Only workers import the frameworks."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphcert import Unsupported
from graphcert.testing import GraphCase, check
from harnessing import in_process, model, started

NEEDS = {"stablehlo": "jax", "torch-export": "torch"}
PLAIN_FRAMEWORK = "fails in the plain framework"
# Each subtracts where it should add.
WRONG_COMPILERS = {
    "stablehlo": """
class Wrong(Backend):
    def compile_stablehlo(self, text):
        return super().compile_stablehlo(text.replace("stablehlo.add", "stablehlo.subtract"))
""",
    "torch-export": """
class Wrong(Backend):
    def compile_program(self, program):
        for node in program.graph.find_nodes(op="call_function", target=torch.ops.aten.add.Tensor):
            node.target = torch.ops.aten.sub.Tensor
        return super().compile_program(program)
""",
}
WRONG_TABLE = """
from graphcert_backends.frameworks.operators import OPERATORS

OPERATORS["Add"] = OPERATORS["Sub"]
"""
RUNNER = """
import sys
from pathlib import Path

import numpy as np
import onnx

from adapter import Backend

for line in sys.stdin:
    main = Backend().compile_stablehlo(Path(line.strip(), "model.mlir").read_text())
    for data in Path(line.strip()).glob("test_data_set_*"):
        inputs = [onnx.numpy_helper.to_array(onnx.load_tensor(path)) for path in sorted(data.glob("input_*"))]
        for at, y in enumerate(main(*inputs)):
            onnx.save_tensor(onnx.numpy_helper.from_array(np.asarray(y)), data / f"output_{at}.pb")
    print("done 0", flush=True)
"""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def needs(*modules):
    if not all(map(find_spec, modules)):
        pytest.skip(f"{modules[0]} is not installed")


def write_adapter(format_, more=""):
    needs(NEEDS[format_])
    assert in_process("new-backend", "acme", "--input", format_).status == 0
    text = next(Path("acme").rglob("adapter.py")).read_text()
    Path("adapter.py").write_text(text + more)
    return text


def checked(backend, text="(float[2] a, float[2] b) => (float[2] y) { y = Add(a, b) }"):
    onnx.save(model(text), "net.onnx")
    done = in_process("check", "net.onnx", "--backend", backend, "--out", "out")
    return done.status, done.results(Path("out"))["runs"][0]["results"][0]["message"]


@pytest.mark.parametrize("format_", NEEDS)
def test_a_new_adapter_is_short_and_passes_and_a_wrong_compiler_behind_it_is_blamed(format_):
    assert len(write_adapter(format_, WRONG_COMPILERS[format_]).splitlines()) < 30
    assert checked("local:factory=adapter.py:Backend")[0] == 0
    status, message = checked("local:factory=adapter.py:Wrong")
    assert (status, PLAIN_FRAMEWORK in message) == (1, False)


@pytest.mark.parametrize("format_", NEEDS)
def test_a_wrong_translation_is_not_blamed_on_the_compiler(format_):
    write_adapter(format_, WRONG_TABLE)
    status, message = checked("local:factory=adapter.py:Backend")
    assert (status, PLAIN_FRAMEWORK in message) == (1, True)


def test_a_command_is_handed_stablehlo():
    write_adapter("stablehlo")
    Path("runner.py").write_text(RUNNER)
    assert checked(f"command:run={sys.executable} runner.py,serve=true,input=stablehlo")[0] == 0


def test_a_finding_holds_the_stablehlo_and_a_script_that_fails_alone():
    needs("litert_converter", "jax")
    text = "(float[8] x) => (float[8] y) <float k = {-0.7}> { y = Mod <fmod = 1> (x, k) }"
    assert checked("litert", text)[0] == 1
    (script,) = Path("out/findings").glob("*/*.py")
    assert "stablehlo.remainder" in next(script.parent.rglob("model.mlir")).read_text()
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert (done.returncode, "must be" in done.stderr, "import graphcert" in script.read_text()) == (1, True, False)


def test_what_a_partitioner_leaves_to_the_host_is_unsupported():
    needs("executorch")
    x = {"x": np.float32([0.5, 0.25])}
    with started("executorch") as backend:
        check(backend, GraphCase(model("(float[2] x) => (float[2] y) { y = Add(x, x) }"), x))
        with pytest.raises(Unsupported, match=r"left .*atanh.* to the host"):
            check(backend, GraphCase(model("(float[2] x) => (float[2] y) { t = Atanh(x)  y = Add(t, t) }"), x))


def test_any_backend_of_torch_compile_is_taken_by_name():
    needs("torch")
    assert checked("torch:backend=aot_eager")[0] == 0
    done = in_process("run", "--backend", "torch:backend=nonesuch", "--only", "op.Add")
    assert (done.status, "has no backend 'nonesuch'" in done.err) == (2, True)


def test_an_export_hands_over_stablehlo_and_judges_what_comes_back():
    write_adapter("stablehlo")
    selection = "--only", "op.Add[float32]", "--only", "op.Det[float32]"
    assert in_process("export", "--backend", "npu:input=stablehlo", *selection, "--out", "cases").status == 0
    folders = "".join(f"{each}\n" for each in Path("cases/cases").iterdir())
    subprocess.run([sys.executable, "-c", RUNNER], input=folders, text=True, check=True)
    results = in_process("judge", "cases", "--out", "out").results(Path("out"))["runs"][0]["results"]
    assert [each["verdict"] for each in results] == ["pass", "unsupported"]


@pytest.mark.parametrize(
    ("backend", "module", "dump", "operator"),
    [
        ("litert", "litert_converter", "model.mlir", "!quant.uniform<i8:f32:0, {"),
        ("executorch", "executorch", "model.txt", "quantized_decomposed.dequantize_per_channel"),
    ],
)
def test_a_quantised_layer_is_in_the_form_that_the_toolchain_knows(backend, module, dump, operator):
    needs(module)
    layer = model("""(float[1,2,1,2] x) => (float[1,2,1,2] y)
        <float s = {0.1}, int8 z = {3}, int8[2,2,1,1] k = {1,2,3,-4}, float[2] ks = {0.5,0.25}, int8[2] kz = {0,0}>
        { q = QuantizeLinear(x, s, z)  a = DequantizeLinear(q, s, z)  w = DequantizeLinear<axis = 0>(k, ks, kz)
          c = Conv(a, w)  r = QuantizeLinear(c, s, z)  y = DequantizeLinear(r, s, z) }""")
    with started(backend) as target, target.case():
        y = target.run(layer, {"x": np.float32([0.4, 0.8, 0.4, -0.8]).reshape(1, 2, 1, 2)})["y"]
        assert operator in target.source._connection.traces()[1][dump].decode()
    np.testing.assert_allclose(y.ravel(), [0.6, -0.4, -0.1, 1.4], rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "call"),
    [
        ("y = Conv <pads = [1, 1, 1, 1]> (x, w, b)", r"conv2d.default\(\w+, \w+, \w+, \[1, 1\], \[1, 1\]"),
        ("y = MaxPool <kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1> (x)", r"max_pool2d.*True\)"),
        ("y = AveragePool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)", r"avg_pool2d.*\[1, 1\], False, False"),
    ],
)
def test_a_program_has_the_arguments_that_models_pass(text, call):
    write_adapter("torch-export")
    layer = model(
        f"(float[1,1,3,3] x) => (float[1,1,H,W] y) <float[1,1,1,1] w = {{2}}, float[1] b = {{1}}> {{ {text} }}"
    )
    with started("local:factory=adapter.py:Backend") as target, target.case():
        check(target, GraphCase(layer, {"x": np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)}))
        assert re.search(call, target.source._connection.traces()[1]["model.txt"].decode())
