"""Files that users bring get a verdict or a one-line cause, however they are damaged."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from graphcert import SetupError
from graphcert.interface.spec import parse_spec
from graphcert.modelcheck.subjects import ModelOptions, subjects
from graphcert.models import limits
from graphcert.results.files import read_results
from graphcert.suite.settings import load_settings
from harnessing import catalog, command, in_process, local, model

REFERENCE = "reference:isolate=false"
SCALE = model("(float[4] x) => (float[4] y) <float[4] w = {1, 2, 3, 4}> { p = Mul(x, w)  y = Softmax<axis=0>(p) }")
SEEDED = settings(max_examples=80, derandomize=True, database=None, deadline=None)


def changed(change):
    copy = onnx.ModelProto.FromString(SCALE.SerializeToString())
    change(copy)
    return copy.SerializeToString()


def external(**entries):
    def change(copy):
        weight = copy.graph.initializer[0]
        weight.ClearField("float_data")
        weight.data_location = TensorProto.EXTERNAL
        for key, value in entries.items():
            weight.external_data.add(key=key, value=str(value))

    return changed(change)


def calling(depth, calls):
    """Each function calls the one before it so many times."""
    head = '<domain: "own", opset_import: ["" : 21, "own" : 1]>'
    text = '<ir_version: 10, opset_import: ["" : 21, "own" : 1]> case (float[1] v0) => (float[1] y) '
    text += f"{{ y = own.f{depth}(v0) }} {head} f0 (v0) => (y) {{ y = Neg(v0) }}"
    for level in range(depth):
        body = " ".join(f"v{call + 1} = own.f{level}(v{call})" for call in range(calls))
        text += f" {head} f{level + 1} (v0) => (v{calls}) {{ {body} }}"
    return onnx.parser.parse_model(text).SerializeToString()


def branching(depth):
    result = helper.make_tensor_value_info
    node = helper.make_node("Identity", ["x"], ["y0"])
    for level in range(depth):
        inner = helper.make_graph([node], "inner", [], [result(f"y{level}", TensorProto.BOOL, [])])
        other = helper.make_graph([helper.make_node("Not", ["x"], ["n"])], "other", [], [result("n", 9, [])])
        node = helper.make_node("If", ["x"], [f"y{level + 1}"], then_branch=inner, else_branch=other)
    graph = helper.make_graph([node], "case", [result("x", 9, [])], [result(f"y{depth}", 9, [])])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString()


FILLED = "() => (float[a, b] y) <int64[2] n = {-1000000, -1000000}> { s = Neg(n)  y = ConstantOfShape(s) }"
BAD_MODELS = {
    "is empty": b"",
    "is cut short": SCALE.SerializeToString()[:40],
    "not an ONNX model": b"\x89PNG\r\n\x1a\n" * 9,
    "git lfs pull": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n",
    "Sofmax": changed(lambda copy: setattr(copy.graph.node[1], "op_type", "Sofmax")),
    "opset 999": changed(lambda copy: setattr(copy.opset_import[0], "version", 999)),
    "absent.bin": external(location="absent.bin"),
    "outside": external(location="../weights.bin"),
    "link": external(location="link.bin"),
    "1,000.0 GB": external(location="link.bin", length=10**12),
    "1,099,511,627,776 nodes": calling(20, 4),
    "functions more than 24 deep": calling(25, 1),
    "subgraphs and functions more": branching(25),
    "would have shape [1000000, 1000000]": model(FILLED).SerializeToString(),
}


def refusal(*arguments):
    done = in_process(*arguments)
    assert (done.status, done.err.count("\n")) == (2, 1), done.out + done.err
    return done.err


@pytest.mark.parametrize("cause", BAD_MODELS)
def test_a_bad_model_gets_a_one_line_cause(cause):
    Path("m").mkdir()
    Path("weights.bin").write_bytes(np.ones(4, np.float32).tobytes())
    Path("m/link.bin").symlink_to("../weights.bin")
    Path("m/net.onnx").write_bytes(BAD_MODELS[cause])
    assert cause in refusal("check", "m/net.onnx", "--backend", REFERENCE)


@pytest.mark.parametrize("content", [calling(23, 1), branching(24)], ids=["functions", "subgraphs"])
def test_nesting_up_to_the_limit_is_read(content):
    Path("net.onnx").write_bytes(content)
    assert in_process("check", "net.onnx", "--backend", "onnx-reference:isolate=false").err == ""


def test_what_is_too_large_or_endless_is_not_read(monkeypatch):
    with Path("large.onnx").open("wb") as file:
        file.truncate(3 * 10**9)
    assert "holds 3.0 GB" in refusal("check", "large.onnx")
    os.mkfifo("pipe.onnx")
    assert "is not a file" in refusal("check", "pipe.onnx")
    onnx.save(SCALE, "net.onnx")
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", bytes(100_000))
    monkeypatch.setattr(limits, "MOST_BYTES", 10_000)
    assert "x.npz holds" in refusal("check", "net.onnx", "--inputs", "x.npz")


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A run with a finding of a graph and one of a program, under names with spaces and accents."""
    folder = tmp_path_factory.mktemp("stored") / "mes résultats"
    only = ("--only", "op.Add[float32]", "--only", "mixed-mode.optimizer[adam-float32]")
    assert command("run", "--backend", local("Scaled"), *only, "--out", folder).status == 1
    return folder


def test_paths_may_have_spaces_and_accents(stored):
    assert [in_process(name, stored).status for name in ("verify", "report")] == [0, 0]
    for finding in (stored / "findings").iterdir():
        assert in_process("check", finding, "--backend", REFERENCE, "--out", "à côté").status == 0


@pytest.mark.parametrize("arguments", [["verify"], ["report"], ["diff", "copy"], ["merge", "--out", "all"]])
def test_a_newer_format_asks_for_an_upgrade(stored, arguments):
    shutil.copytree(stored, "copy")
    Path("copy/results.json").write_text(json.dumps({"format": 4, "runs": "in another form"}))
    assert "has format 4" in refusal(*arguments, "copy")


def spliced(content, alphabet=None):
    inserted = st.text(alphabet, max_size=4).map(str.encode) if alphabet else st.binary(max_size=3)
    return st.builds(
        lambda start, new, keeps_length: content[:start] + new + content[start + (len(new) if keeps_length else 1) :],
        st.sampled_from(range(len(content))),
        inserted,
        st.sampled_from([True, True, False]),
    )


def places(data):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data) if isinstance(data, list) else ():
        yield data, key
        yield from places(value)


@st.composite
def miswritten(draw, content):
    """Still JSON, with one value of another kind."""
    data = json.loads(content)
    holder, key = draw(st.sampled_from(list(places(data))))
    holder[key] = draw(st.sampled_from([None, True, -1, 0, 10**30, 0.5, "", "../x", "\0", [], [[]], {}, {"$": "bulk"}]))
    return json.dumps(data).encode()


def require_read_or_refused(path, damages, read):
    """Some of the damage must be refused, or the test would show nothing."""
    refused = []

    @SEEDED
    @given(damages(path.read_bytes()))
    def attempt(content):
        path.write_bytes(content)
        try:
            read()
        except SetupError as error:
            refused.append(error)

    attempt()
    assert refused


@pytest.mark.parametrize(
    ("family", "file", "damages"),
    [
        ("op", "model.onnx", spliced),
        ("op", "test_data_set_0/input_0.pb", spliced),
        ("op", "finding.json", miswritten),
        ("mixed-mode", "model.onnx", spliced),
        ("mixed-mode", "finding.json", miswritten),
    ],
)
def test_any_damage_to_a_finding_is_read_or_refused(stored, family, file, damages):
    folder = shutil.copytree(next(stored.glob(f"findings/*-{family}.*")), Path("finding"))
    require_read_or_refused(folder / file, damages, lambda: subjects(folder, catalog, ModelOptions(), 0))


@pytest.mark.parametrize("file", ["x.npy", "x.npz"])
def test_any_damage_to_given_inputs_is_read_or_refused(file):
    onnx.save(SCALE, "net.onnx")
    np.save("x.npy", np.ones(4, np.float32))
    np.savez_compressed("x.npz", x=np.ones(4, np.float32))
    require_read_or_refused(Path(file), spliced, lambda: subjects(Path("net.onnx"), dict, ModelOptions([file]), 0))


def test_any_damage_to_results_is_read_or_refused(stored):
    folder = shutil.copytree(stored, Path("copy"))

    def read():
        read_results(folder)
        for arguments in (["verify"], ["report"], ["diff", stored], ["merge", "--out", "merged"]):
            assert "Traceback" not in (errors := in_process(*arguments, folder).err), errors

    require_read_or_refused(folder / "results.json", miswritten, read)


def test_any_damage_to_defaults_is_read_or_refused():
    path = Path("pyproject.toml")
    path.write_text('[tool.graphcert]\nbackend = ["a"]\nseed = 4\neffort = "ci"\nshard = "1/2"\njobs = 2\n')
    require_read_or_refused(path, lambda text: spliced(text, '"[]=.,\n-/09a\0é'), lambda: load_settings({}, Path()))


def test_any_damage_to_a_specification_is_read_or_refused():
    path = Path("spec")
    path.write_text("npu:timeout=5,ssh=me@lab,isolate=on,memory_limit=1e3,label=a")
    require_read_or_refused(path, lambda text: spliced(text, ":=, -e.0é\n"), lambda: parse_spec(path.read_text()))
