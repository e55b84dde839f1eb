"""`graphcert check` exits with 0 only if a gross error in the outputs would have shown."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphcert.generate.graphs import named_model
from graphcert.interface.cases import GraphCase
from graphcert.models.testdata import layout_files
from graphcert.ops.builder import Builder
from graphcert.ops.graph import Graph
from harnessing import in_process, local, model

RIGHT = local("Undeclared", "corrupted_backends", isolate="false")
UNRULED = model(
    "(float[3,2] x) => (float[3,2] y) { n = Neg(x)  y = ai.onnx.ml.Scaler<offset = [1.5], scale = [3.0]>(n) }",
    domain="ai.onnx.ml",
)


def scaled(nodes, **options):
    return local("Scaled", "corrupted_backends", nodes=nodes, isolate="false", **options)


def check(path, spec, *options):
    done = in_process("check", path, "--backend", spec, "--out", "out", *options)
    return done, done.verdicts("out") if done.status != 2 else {}


def failures(results):
    return {name: result["message"] for name, result in results.items() if result["verdict"] == "fail"}


def saved(built, name="net.onnx"):
    onnx.save(built, name)
    return name


def network(form, layers=10, width=32):
    """Its products are named `layer0` and so on."""
    builder, rng, dtype = Builder(), np.random.default_rng(0), np.float16 if form == "float16" else np.float32
    y = builder.input("x", np.zeros((16, width), dtype))
    for _ in range(layers):
        w = rng.standard_normal((width, width)) * (2 / width) ** 0.5
        if form == "dynamic":
            q, scale, zero = builder.op_with_outputs(3, "DynamicQuantizeLinear", y)
            steps = builder.op("MatMulInteger", q, (w * 100 + 128).astype(np.uint8), zero, np.uint8(128))
            y = steps.op("Cast", to=1) * (scale * 0.01)
        elif form == "qdq":
            grid = np.float32(0.031), np.uint8(128)
            y = y.op("QuantizeLinear", *grid).op("DequantizeLinear", *grid) @ builder.constant(w.astype(dtype))
        else:
            y = y @ builder.constant(w.astype(dtype))
        y = y.op("LeakyRelu", alpha=0.2)
    built = named_model([y], builder)
    for number, node in enumerate(node for node in built.graph.node if node.op_type.startswith("MatMul")):
        node.name = f"layer{number}"
    return saved(built)


FORMS = ["float32", "float16", "qdq", "dynamic"]


@pytest.mark.parametrize("form", FORMS)
def test_a_deep_model_is_decided_with_no_numerics_declared(form):
    for seed in range(2):
        done, results = check(network(form), RIGHT, "--seed", seed)
        assert (done.status, {each["verdict"] for each in results.values()}) == (0, {"pass"}), done.out


@pytest.mark.parametrize("hidden", [False, True], ids=["always", "hidden"])
@pytest.mark.parametrize("form", FORMS)
def test_a_layer_that_is_half_as_large_again_is_named(form, hidden):
    done, _ = check(network(form, layers=20 if form == "qdq" else 10), scaled("layer4", hidden=hidden))
    assert (done.status, "'layer4'" in done.out) == (1, True), done.out


def test_outputs_that_are_wrong_only_when_nothing_else_is_returned():
    spec = local("Zeros", "corrupted_backends", alone="true", isolate="false")
    done, results = check(network("qdq", layers=26), spec)
    assert (done.status, list(failures(results))) == (1, ["check.end-to-end"])
    assert "once any inner tensor is returned" in done.out
    (finding,) = results["check.end-to-end"]["findings"]
    assert [in_process("check", Path("out", finding), "--backend", each).status for each in (spec, RIGHT)] == [1, 0]


@pytest.mark.parametrize("nodes", [50, 110], ids=["with restarts", "node by node"])
@pytest.mark.parametrize("output", ["x", "w"], ids=["input", "constant"])
def test_an_output_that_no_node_makes_is_judged_in_a_deep_model(nodes, output):
    chain = " ".join(f"t{at + 1} = Neg(t{at})" for at in range(nodes))
    head = f"(float[2] x) => (float[2] t{nodes}, float[2] {output}) <float[2] w = {{1, 2}}>"
    path = saved(model(f"{head} {{ t0 = Add(x, w) {chain} }}"))
    for factor, status in ((1, 0), (1.01, 1)):
        spec = local("ScaledOutput", "corrupted_backends", output=output, factor=factor, isolate="false")
        assert check(path, spec)[0].status == status


def test_a_long_float16_sum_cannot_hide_a_gross_error_in_its_bounds():
    path = saved(model("(float16[4,4096] a, float16[4096,8] b) => (float16[4,8] y) { y = MatMul(a, b) }"))
    assert check(path, RIGHT)[0].status == 0
    done, results = check(path, scaled("MatMul", factor=0))
    assert (done.status, list(failures(results))) == (1, ["stability.long-sum"])


def test_errors_that_each_hide_in_their_bounds_do_not_vouch_for_their_sum():
    done, results = check(network("float16", layers=8, width=512), scaled("MatMul", factor=1.08))
    assert (done.status, "their errors add up" in failures(results)["stability.long-sum"]) == (1, True)


@pytest.mark.parametrize("layers", [10, 60], ids=["small", "large"])
def test_every_independent_wrong_node_is_listed(layers):
    _, results = check(network("float32", layers, 8), scaled("layer2+layer7"))
    lines = [line for line in results["check.nodes"]["message"].splitlines() if "wrong" in line]
    assert [line.split("'")[1] for line in lines] == ["layer2", "layer7"]


def test_inputs_are_chosen_to_keep_the_model_finite_and_nan_decides_nothing():
    path = saved(model("(float[2,16] x) => (float[2,1] y) { l = Log(x)  y = ReduceMean<axes = [1]>(l) }", 17))
    assert [check(path, spec)[0].status for spec in (RIGHT, scaled("ReduceMean"))] == [0, 1]
    np.save("x.npy", -np.ones((2, 16), np.float32))
    done, results = check(path, RIGHT, "--inputs", "x.npy")
    assert (done.status, "other values with --inputs" in results["check.outputs"]["message"]) == (3, True)


def test_one_tight_output_does_not_vouch_for_another():
    text = "(float[4096] x) => (float[4096] y, float[2] z) { y = Neg(x)  z = RandomNormal<shape = [2]>() }"
    assert check(saved(model(text)), RIGHT)[0].status == 3


def folder_of(built, inputs, outputs, name="case"):
    for path, content in layout_files(GraphCase(built, inputs), outputs).items():
        Path(name, path).parent.mkdir(parents=True, exist_ok=True)
        Path(name, path).write_bytes(content)
    return name


@pytest.fixture
def unruled():
    from onnx.reference import ReferenceEvaluator

    inputs = {"x": np.linspace(-1, 1, 6, dtype=np.float32).reshape(3, 2)}
    return folder_of(UNRULED, inputs, {"y": ReferenceEvaluator(UNRULED).run(None, inputs)[0]})


def test_stored_outputs_judge_what_no_rule_reaches(unruled):
    assert check(unruled, RIGHT)[0].status == 0
    done, results = check(unruled, scaled("Scaler", factor=1.01))
    assert (done.status, "is stored" in failures(results)["check.stored"]) == (1, True)
    finding = Path("out", results["check.stored"]["findings"][0])
    assert [in_process("check", finding, "--backend", each).status for each in (scaled("Scaler"), RIGHT)] == [1, 0]
    assert check(unruled, scaled("Scaler", factor=1.01), "--rtol", "0.02")[0].status == 0
    assert check(unruled, scaled("Scaler", factor=2), "--atol", "100")[0].status == 3


def test_a_stored_output_that_the_rule_overrules_is_still_shown():
    case = folder_of(
        model("(float[1] x) => (float[1] y) { y = Neg(x) }"), {"x": np.float32([1])}, {"y": np.float32([5])}
    )
    done, results = check(case, RIGHT)
    assert (done.status, results["check.stored"]["verdict"], "5.0 is stored" in done.out) == (0, "undecided", True)


@pytest.mark.parametrize(
    ("factor", "limit", "status"),
    [(1, (), 0), (1.001, (), 0), (2, (), 1), (1.001, ("--max-ulp", 4), 1), (1, ("--max-ulp", 4), 0)],
)
def test_another_backend_judges_what_no_rule_reaches(factor, limit, status):
    done, results = check(saved(UNRULED), scaled("Scaler", factor=factor), "--against", RIGHT, *limit)
    message = results["check.against"]["message"]
    assert (done.status, "n: 0 ULP, SQNR inf dB, cosine 1.000000" in message) == (status, True)
    assert ("They first part at the ai.onnx.ml.Scaler" in message) == (factor != 1)


def test_a_backend_does_not_vouch_for_itself():
    assert check(saved(UNRULED), RIGHT, "--against", RIGHT)[0].status == 3


def test_a_declared_shape_is_held_without_a_rule():
    Path("adapter.py").write_text(
        "import numpy\nclass Flat:\n    def compile(self, model): return lambda inputs: {'y': numpy.zeros(6, 'f4')}"
    )
    done, results = check(saved(UNRULED), "local:factory=adapter.py:Flat,isolate=false")
    assert (done.status, results["check.end-to-end"]["cause"]) == (1, "wrong-shape")


def test_a_folder_of_test_folders_gives_results_for_each(unruled):
    Path("all/broken").mkdir(parents=True)
    Path(unruled).rename("all/unruled")
    folder_of(model("(float[1] x) => (float[1] y) { y = Neg(x) }"), {"x": np.float32([1])}, {}, "all/neg")
    assert check("all", RIGHT)[0].status == 0
    Path("all/broken/model.onnx").write_text("no model")
    done, results = check("all", RIGHT)
    assert (done.status, "is not an ONNX model" in results["check.skipped[broken]"]["message"]) == (3, True)
    done, results = check("all", scaled("Scaler"))
    assert (done.status, list(failures(results)), results["check.given[neg]"]["verdict"]) == (
        1,
        ["check.stored[unruled]"],
        "pass",
    )


def test_a_model_beyond_the_declared_opset_is_tried():
    newer = replace(Graph.from_model(model("(float[2] x) => (float[2] y) { y = Neg(x) }")), opset=22).to_model()
    assert check(saved(newer), "onnx-backend:module=onnxruntime.backend,opset=21,isolate=false")[0].status == 0


def test_a_legal_overflow_is_reported_under_stability():
    path = saved(model("(float[2] x) => (float[2] y) { s = Softplus(x)  y = Neg(s) }"))
    np.save("x.npy", np.float32([100, 1]))
    done, results = check(path, local("Bodies", "corrupted_backends", isolate="false"), "--inputs", "x.npy")
    assert (done.status, list(failures(results))) == (1, ["stability.overflow"])
