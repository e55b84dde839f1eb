"""Bodies, functions, containers, recurrent layers, old opsets and plugins' operators."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphcert import CustomOperator, Numerics, Observe, Program, Unsupported
from graphcert.findings.reading import read_finding
from graphcert.generate import structured
from graphcert.interface.errors import CannotJudge
from graphcert.ops.custom import read_model
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.graph import Node
from graphcert.ops.microbatch import micro_batch
from graphcert.ops.registry import OPERATORS
from graphcert.oracle.case_bounds import bounds_of
from graphcert.reduce.smaller_graphs import variants
from graphcert.results.waivers import Waiver
from graphcert.tensors.draw import Draw
from graphcert.tensors.interval import Interval
from graphcert.tensors.types import FLOAT32
from graphcert.testing import Failure, GraphCase, judge, open_backend
from harnessing import catalog, command, examination, examine, in_process, local, model, not_passed, started
from pages import example

CAPTURING = """(float[2] x, bool c) => (float[2] y) {
    h = Neg(x)
    y = If(c) <then_branch = a () => (float[2] p) { p = Add(h, h) },
               else_branch = b () => (float[2] q) { q = Abs(x) }> }"""
GROWING = """(int64 n, float[1] x) => (float[k] y, int64[m] trips) {
    y, trips = Loop(n, "", x) <body = b (int64 i, bool on, float[j] old) => (bool go, float[l] new, int64 t) {
        go = Identity(on)  new = Concat<axis = 0>(old, x)  t = Identity(i) }> }"""
SUMMING = """(float[3] rows, float start, float k) => (float total, float[3] y) {
    total, y = Scan(start, rows) <num_scan_inputs = 1, scan_input_directions = [1],
        body = b (float s, float row) => (float t, float u) { p = Mul(row, k)  t = Add(s, p)  u = Identity(t) }> }"""
LISTING = "(seq(float[n]) s, float[1] x) => (seq(float[n]) y) { y = SequenceInsert(s, x) }"


def f32(*values):
    return np.array(values, np.float32)


# With answers that were worked out from the specification, and for the first output a wrong one that is near at hand.
KNOWN = {
    "then": (CAPTURING, 21, {"x": f32(1, -2), "c": np.array(True)}, {"y": f32(-2, 4)}, f32(1, 2)),
    "else": (CAPTURING, 21, {"x": f32(1, -2), "c": np.array(False)}, {"y": f32(1, 2)}, f32(-2, 4)),
    "loop": (GROWING, 21, {"n": np.array(2), "x": f32(5)}, {"y": f32(5, 5, 5), "trips": np.arange(2)}, f32(5, 5)),
    "no trips": (GROWING, 21, {"n": np.array(0), "x": f32(5)}, {"y": f32(5), "trips": np.arange(0)}, f32(5, 5)),
    "scan": (
        SUMMING,
        21,
        {"rows": f32(1, 2, 3), "start": np.float32(1), "k": np.float32(2)},
        {"total": np.float32(13), "y": f32(7, 11, 13)},
        np.float32(7),
    ),
    "sequence": (LISTING, 21, {"s": [f32(1, 2)], "x": f32(3)}, {"y": [f32(1, 2), f32(3)]}, [f32(3), f32(1, 2)]),
    "optional": (
        "(optional(float[1]) x) => (bool y) { y = OptionalHasElement(x) }",
        21,
        {"x": None},
        {"y": np.array(False)},
        np.array(True),
    ),
    "old clip": (
        "(float[2] x) => (float[2] y) { y = Clip<max = 1.0>(x) }",
        7,
        {"x": f32(0, 3)},
        {"y": f32(0, 1)},
        f32(0, 3),
    ),
    "old softmax": (
        "(float[1,2,2] x) => (float[1,2,2] y) { y = Softmax(x) }",
        9,
        {"x": np.zeros((1, 2, 2), np.float32)},
        {"y": np.full((1, 2, 2), 0.25, np.float32)},
        np.full((1, 2, 2), 0.5, np.float32),
    ),
    "overlap at the threshold": (
        """(float[1,2,4] b, float[1,1,2] s) => (int64[n,3] y) <int64 most = {2}, float iou = {0.5}>
        { y = NonMaxSuppression(b, s, most, iou) }""",
        21,
        {"b": f32([[0, 0, 2, 2], [0, 0, 2, 1]]), "s": f32([[0.5, 0.75]])},
        {"y": np.array([[0, 0, 1], [0, 0, 0]])},
        np.array([[0, 0, 1]]),
    ),
}


@pytest.mark.parametrize("name", KNOWN)
def test_the_right_answer_is_accepted_and_a_near_one_is_not(name):
    text, opset, inputs, outputs, wrong = KNOWN[name]
    assert judge(model(text, opset), inputs, outputs).decided
    with pytest.raises(Failure):
        judge(model(text, opset), inputs, outputs | {next(iter(outputs)): wrong})


def test_a_graph_keeps_what_its_branches_capture_and_its_domains():
    assert [node.op for node in read_model(model(CAPTURING)).pruned().nodes] == ["Neg", "If"]
    foreign = model("(float[1] x) => (float[1] y) { y = com.microsoft.Gelu(x) }", domain="com.microsoft")
    again = read_model(foreign).to_model()
    assert (again.graph.node[0].domain, list(again.opset_import)) == ("com.microsoft", list(foreign.opset_import))


@pytest.mark.parametrize("kind", structured.WRAPPINGS)
def test_a_wrapped_graph_keeps_its_bounds(kind):
    cases = [graph.case for seed in range(6) if (graph := structured.in_wrapping(Draw.seeded(seed, 21), kind))]
    assert len(cases) >= 4
    for case in cases:
        onnx.checker.check_model(case.model, full_check=True)
        inner, outer = (bounds_of(each).of_run(Numerics()) for each in (case.origin.inner.case, case))
        for name in case.origin.inner.graph.outputs:
            if all(each.kind != "scan" for each in case.origin.wrappers):  # which stacks its results
                np.testing.assert_array_equal([outer[name].lo, outer[name].hi], [inner[name].lo, inner[name].hi])
            else:
                assert outer[name].lo.size % max(inner[name].lo.size, 1) == 0


def test_onnxruntime_agrees_on_repeated_calls_long_loops_and_wide_layers():
    results = examine("onnxruntime", "graph.control", "graph.recurrent", effort="smoke")
    assert (len(results), not_passed(results)) == (16, {})


@pytest.mark.thorough
def test_onnxruntime_and_onnxs_evaluator_agree_with_the_bodies_of_other_domains():
    # Its QMoE normalises unasked, and a test of its own holds the rest of that operator.
    wrong = not_passed(examine("onnxruntime", "domain.operator[com.microsoft", effort="ci"))
    assert [name for name in wrong if "QMoE" not in name] == []
    # The evaluator's Adam returns other types, so ONNX's node tests are the witness for that.
    optimizers = [f"domain.operator[ai.onnx.preview.training.{name}" for name in ("Momentum", "Adagrad")]
    assert not_passed(examine("onnx-reference", *optimizers, effort="ci")) == {}


def reduced(spec, name):
    with started(spec) as backend:
        outcome = examination(catalog()[name], backend, "ci", seed=0).run()
    for path, content in outcome.files.items():
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(content)
    return read_finding(Path(outcome.result.findings[0]))[1].model


def test_reduction_keeps_a_body_only_if_the_failure_needs_it():
    (choice,) = reduced("simulator:fault=known-condition-taken-as-true,isolate=false", "graph.wrapped[else]").graph.node
    assert (choice.op_type, [len(each.g.node) for each in choice.attribute]) == ("If", [1, 1])
    plain = reduced("simulator:fault=tail-not-written,isolate=false", "graph.wrapped[nested]")
    assert (len(plain.functions), [node.op_type in ("If", "Loop", "Scan") for node in plain.graph.node]) == (0, [False])


@pytest.mark.parametrize("kind", ["sequence", "optional", "optional-sequence"])
def test_a_finding_stores_its_containers(kind):
    spec = "simulator:fault=tail-not-written,isolate=false"
    stored = reduced(spec, f"graph.containers[{kind}]").graph
    assert any(not value.type.HasField("tensor_type") for value in (*stored.input, *stored.output))


def test_no_reduced_loop_is_given_what_its_body_does_not_declare():
    text = (
        GROWING.replace("[1] x", "[4] x").replace("[j]", "[4]").replace("[l]", "[4]").replace("Concat<axis = 0>", "Add")
    )
    built = (build() for build in variants(GraphCase(model(text), {"n": np.array(0), "x": f32(1, 2, 3, 4)})))
    graphs = [(bounds_of(case).graph, case) for case in built if case]
    loops = [(node, case) for graph, case in graphs for node in graph.nodes if node.op == "Loop"]
    assert loops
    for node, case in loops:
        assert node.get("body").inputs["old"].shape in ((None,), case.inputs["x"].shape)


@pytest.mark.thorough
def test_only_a_backend_that_declares_containers_gets_them():
    inputs = {"s": [], "x": f32(3)}
    with open_backend("onnxruntime") as declaring:
        (only,) = declaring.run(model(LISTING), inputs)["y"]
    assert only.tolist() == [3]
    with open_backend(local("Coarse", isolate="false")) as plain, pytest.raises(Unsupported, match="sequences"):
        plain.run(model(LISTING), inputs)
    results = examine(local("Coarse", isolate="false"), "graph.containers", "domain", effort="ci")
    assert {result.verdict for result in results.values()} == {"unsupported"}


@pytest.mark.parametrize("sizes", ["", ", empty"])
def test_a_resize_by_scales_has_the_same_readings_with_empty_sizes_as_with_none(sizes):
    case = model(
        f"""(float[3] x) => (float[4] y) <float[1] scales = {{1.5}}, int64[0] empty = {{}}> {{
            y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, "", scales{sizes}) }}"""
    )
    inputs, steps = {"x": np.float32([0, 1, 2])}, np.float32([0, 2, 4, 6])
    for length in (4, 4.5):
        assert judge(case, inputs, {"y": steps / (length - 1)}).decided == 4
    with pytest.raises(Failure):
        judge(case, inputs, {"y": steps / 3.25})


def test_a_program_whose_dropout_has_a_fed_mode_is_refused_and_not_taken_for_inference():
    def operators(mode):
        text = (
            f"(float[4] x, bool fed) => (float[4] y) <bool on = {{1}}> {{ t = Identity({mode})  y = Dropout(x, , t) }}"
        )
        return {node.op for node in micro_batch(Program(model(text), observe={"y": Observe()})).nodes}

    assert "RandomUniform" in operators("on")
    with pytest.raises(CannotJudge, match="training mode"):
        operators("fed")


def test_boxes_are_judged_only_where_no_operand_within_the_bounds_changes_them():
    node, rng, judged = Node("NonMaxSuppression", ("b", "s", "most", "iou"), ("y",)), np.random.default_rng(0), 0
    limits = [np.array(6), np.array(0.3, np.float32)]
    for _ in range(150):
        middles = rng.uniform(0, 4, (1, 6, 4)), rng.uniform(0, 1, (1, 1, 6))
        operands = [Interval.between(FLOAT32, x - 0.01, x + 0.01) for x in middles]
        try:
            bound = OPERATORS[node.op].bound(node, Numerics(), *operands, *map(Interval.point, limits))
        except CannotJudge:
            continue
        judged += 1
        for _ in range(8):
            moved = [(x + rng.choice([-0.0099, 0.0099], x.shape)).astype(np.float32) for x in middles]
            np.testing.assert_array_equal(Evaluator().node(node, [*moved, *limits])[0], bound.value())
    assert 15 < judged < 140


def test_check_names_a_wrong_node_inside_a_branch_and_passes_the_other_branch():
    onnx.save(model(CAPTURING.replace("Add(h, h)", "Exp(h)")), "model.onnx")
    for taken, status in ((True, 1), (False, 0)):
        np.savez("inputs.npz", x=f32(1.3, -2.7), c=np.array(taken))
        backend = "simulator:fault=results-keep-ten-bits,isolate=false" if taken else "simulator:isolate=false"
        done = in_process("check", "model.onnx", "--inputs", "inputs.npz", "--backend", backend)
        assert done.status == status


def test_check_notices_a_float32_sum_that_keeps_under_three_digits():
    Path("adapter.py").write_text(
        "import numpy\nclass Running:\n"
        "    def compile(self, model): return lambda inputs: {'y': numpy.cumsum(inputs['x'])[-1:].reshape(())}"
    )
    onnx.save(model("(float[n] x) => (float y) { y = ReduceSum<keepdims = 0>(x) }"), "model.onnx")
    np.save("x.npy", np.full(2**18, 0.1, np.float32))
    specs = "local:factory=adapter.py:Running,isolate=false", "reference:isolate=false"
    poor, good = (in_process("check", "model.onnx", "--inputs", "x.npy", "--backend", each) for each in specs)
    assert (poor.status, "stability.long-sum" in poor.out, good.status) == (1, True, 0)


def test_a_waiver_from_before_an_operator_had_a_rule_still_matches():
    fields = {"source": "w.toml", "requirements": ["check.*"], "versions": ["*"], "reason": "known"}
    waiver = Waiver(signatures=["wrong-shape: LSTM"], **fields)
    assert [waiver.covers(f"wrong-shape: {each} [float]") for each in ("LSTM", "GRU")] == [True, False]


ADAPTER = """
import numpy
import graphcert

class Acme:
    def __init__(self, uses_gain: bool = True):
        self.uses_gain = uses_gain

    def describe(self):
        return graphcert.Description(domains=("com.acme",))

    def compile(self, model):
        (node, *others), given = model.graph.node, {each.name: each for each in model.graph.initializer}
        if others or node.op_type != "ScaledRelu" or given:
            raise graphcert.Unsupported("only ScaledRelu")
        gain = numpy.float32(node.attribute[0].f if node.attribute and self.uses_gain else 1)
        return lambda inputs: {node.output[0]: numpy.maximum(inputs[node.input[0]], 0) * gain}
"""


def test_the_manuals_operator_is_generated_judged_and_reduced(monkeypatch):
    Path("acme_operators.py").write_text(example("extending.md", "CustomOperator"))
    Path("acme-1.dist-info").mkdir()
    Path("acme-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: acme\nVersion: 1\n")
    Path("acme-1.dist-info/entry_points.txt").write_text("[graphcert]\nacme = acme_operators\n")
    Path("adapter.py").write_text(ADAPTER)
    monkeypatch.setenv("PYTHONPATH", str(Path.cwd()))
    specs = [f"--backend=local:factory=adapter.py:Acme,uses_gain={each},label={each}" for each in ("true", "false")]
    done = command("run", *specs, "--only", "domain.operator[com.acme")
    (right,), (wrong,) = (run["results"] for run in done.results()["runs"])
    assert (right["verdict"], wrong["signatures"]) == ("pass", ["wrong-value (gross): ScaledRelu [float]"])
    assert read_finding(Path("graphcert-results", wrong["findings"][0]))[1].inputs.popitem()[1].size == 1


def test_an_operator_that_cannot_be_registered_says_why():
    Path("example.py").write_text(example("extending.md", "CustomOperator"))
    body = runpy.run_path("example.py")["BODY"]
    with pytest.raises(ValueError, match="a domain of its own"):
        CustomOperator("", "Relu", body)
    with pytest.raises(TypeError, match="FunctionProto"):
        CustomOperator("com.acme", "Text", onnx.printer.to_text(body))
