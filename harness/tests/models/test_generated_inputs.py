"""Generated inputs vary wherever the model allows it, and have lengths that suit it."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from graphcert import SetupError
from graphcert.interface.containers import to_user
from graphcert.models.inputs import data_set
from graphcert.models.testdata import layout_files, read_data_sets
from harnessing import in_process, model

TABLES = {"t": (50, 4), "short": (7, 4), "one_row": (1, 4), "cos": (64, 2), "w": (24, 3), "wide": (784, 3)}


def generated(text, dims=(), opset=21, files=()):
    """Each of `TABLES` that the text reads is a weight. onnxruntime must take the inputs, if it has the operators."""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "own" : 1]> case '
    built = onnx.parser.parse_model(header + text)
    rng, words = np.random.default_rng(0), text.replace("(", " ").replace(",", " ").replace(")", " ").split()
    for name in TABLES.keys() & words:
        built.graph.initializer.append(numpy_helper.from_array(rng.standard_normal(TABLES[name], np.float32), name))
    onnx.save(built, "net.onnx")
    data = data_set(Path("net.onnx"), files, dims, 0)
    if "own." not in text:
        session = onnxruntime.InferenceSession(data.case.model.SerializeToString())
        outputs = session.run(None, {name: to_user(x) for name, x in data.case.inputs.items()})
        assert all(np.isfinite(each).all() for each in outputs)
    return data


def reading(nodes, constants="int64 k = {3}"):
    return f"(int64[200] i) => (float[?, ?] y) <{constants}> {{ {nodes} }}"


BRANCH = "g () => (float[?, ?] z) { z = Gather(t, i) }"
RANGES = {
    "a table": (reading("y = Gather(t, i)"), 0, 49),
    "an offset": (reading("j = Add(i, k)  y = Gather(t, j)"), 0, 46),
    "a stride": (reading("j = Mul(i, k)  y = Gather(t, j)"), 0, 16),
    "a quotient": (reading("j = Div(i, k)  y = Gather(t, j)"), 0, 149),
    "a remainder": (reading("j = Mod(i, k)  y = Gather(short, j)", "int64 k = {7}"), 0, 6),
    "a computed table": (reading("u = Concat<axis = 0>(t, short)  y = Gather(u, i)"), 0, 56),
    "a slice": (reading("u = Slice(t, a, b)  y = Gather(u, i)", "int64[1] a = {5}, int64[1] b = {25}"), 0, 19),
    "two tables": (reading("a = Gather(t, i)  b = Gather(short, i)  y = Add(a, b)"), 0, 6),
    "a branch": (reading(f"y = If<then_branch = {BRANCH}, else_branch = {BRANCH}>(c)", "bool c = {1}"), 0, 49),
    "classes": (reading("y = OneHot(i, k, v)", "int64 k = {30}, float[2] v = {0, 1}"), 0, 29),
    "data": ("(int32[200] i) => (int32[200] y) { y = Mul(i, i) }", -9, 9),
    "a divisor": ("(int32[200] i) => (int32[200] y) <int32 k = {99}> { y = Div(k, i) }", 1, 9),
    "a logarithm": ("(int32[200] i) => (float[200] y) { f = Cast<to = 1>(i)  y = Log(f) }", 1, 9),
    "an overflow": ("(int32[200] i) => (int32[200] y) <int32 k = {400000000}> { y = Mul(i, k) }", 2, 5),
    "a count": ("(int64[1] i) => (float[50, ?] y, int64[50, ?] j) { y, j = TopK(t, i) }", 2, 2),
}


@pytest.mark.parametrize("kind", RANGES)
def test_integers_cover_what_the_model_takes(kind):
    text, low, top = RANGES[kind]
    data = generated(text)
    assert set(data.case.inputs["i"]) == set(range(low, top + 1))
    assert (data.constant_inputs, data.notes) == ([], [])


ROTARY = """(float[batch, 1, new, 4] x, int64[batch, new] position_ids, float[batch, past] cache)
    => (float[batch, 1, new, 4] y) { y = RotaryEmbedding(x, cos, cos, position_ids) }"""


@pytest.mark.parametrize(("past", "new", "first"), [(32, 32, 32), (5, 1, 5), (60, 8, 0)])
def test_positions_count_from_the_past_if_the_table_allows(past, new, first):
    positions = generated(ROTARY, [f"past={past}", f"new={new}"], 23).case.inputs["position_ids"]
    assert positions[0].tolist() == list(range(first, first + new))


def test_an_operator_that_does_not_count_from_the_end_gets_no_negative_index():
    text = """(float[1, 1, 64, 4] x, int64[1, 64] i) => (float[1, 1, 64, 4] y) <int64 k = {1}>
        { j = Sub(i, k)  y = RotaryEmbedding(x, cos, cos, j) }"""
    assert set(generated(text, opset=23).case.inputs["i"].flat) == set(range(1, 65))


def test_each_column_covers_its_own_axis():
    inputs = generated("(int64[60, 2] i) => (float[60] y) { y = GatherND(t, i) }").case.inputs
    assert [len(set(column)) for column in inputs["i"].T] == [50, 4]


def test_a_scatter_writes_no_place_twice():
    text = "(int64[7, 4] i, float[7, 4] x) => (float[7, 4] y) { y = ScatterElements(short, i, x) }"
    assert [len(set(column)) for column in generated(text).case.inputs["i"].T] == [7] * 4


@pytest.mark.parametrize("declared", ["bool[2, 3] flags", "bool[5, 1] flags", "int64[1, 2] mask", "seq(int32[6]) s"])
def test_short_and_nested_inputs_vary_too(declared):
    type_, _, name = declared.rpartition(" ")
    data = generated(f"({declared}) => ({type_} y) {{ y = Identity({name}) }}")
    assert len(np.unique(to_user(data.case.inputs[name]))) > 1


@pytest.mark.parametrize(
    "text",
    [
        reading("y = Gather(one_row, i)"),
        reading("y = own.Lookup(t, i)"),
        reading("s = Gather(words, i)  y = own.Embed(s)", 'string[2] words = {"a", "b"}'),
        "(bool i) => (float[50, 4] y) { y = Where(i, t, t) }",
        "(int64[1] i) => (float[50, 1] y, int64[50, 1] j) { y, j = TopK(t, i) }",
        "(int64[2] i) => (float[?, ?] y) { y = Resize(t, , , i) }",
    ],
    ids=["one row", "no rule", "strings", "one boolean", "declared shape", "sizes"],
)
def test_an_input_that_stays_constant_is_named(text):
    data = generated(text)
    assert data.constant_inputs == ["i"]
    assert any("generated i is constant" in note for note in data.notes)


def test_settings_that_cannot_be_guessed_are_asked_for():
    with pytest.raises(SetupError, match=r"declares \[50, 3\].*--inputs"):
        generated("(int64[1] i) => (float[50, 3] y, int64[50, 3] j) { y, j = TopK(t, i) }")


PRODUCT = "(float[batch, depth] x) => (float[batch, 3] y) { y = MatMul(x, w) }"
LENGTHS = {
    "another operand's": (PRODUCT, (2, 24)),
    "without a name": (PRODUCT.replace("depth", "?"), (2, 24)),
    "of an output": ("(float[n, 3] x) => (float[5, 3] y) { y = Relu(x) }", (5, 3)),
    "of an image": ("(float[n, 1, h, b] x) => (float[n, 3] y) { f = Flatten(x)  y = MatMul(f, wide) }", (2, 1, 28, 28)),
    "at two nodes": (
        "(float[a, b] x) => (float[4, 3] y) { p = MatMul(x, w)  u = Transpose(t)  y = MatMul(u, p) }",
        (50, 24),
    ),
}


@pytest.mark.parametrize("kind", LENGTHS)
def test_other_lengths_are_tried_where_ours_do_not_suit(kind):
    text, shape = LENGTHS[kind]
    data = generated(text)
    assert data.case.inputs["x"].shape == shape
    assert "does not suit the model" in data.notes[-1]


def test_a_length_that_the_user_gave_is_never_changed():
    with pytest.raises(SetupError, match="do not suit the MatMul"):
        generated(PRODUCT, ["depth=5"])


@pytest.mark.parametrize("name", ["depth", "x:1"])
def test_a_length_that_cannot_be_found_is_asked_for(name):
    text = "(float[1, depth] x) => (float[7, 11] y) <int64[2] s = {7, 11}> { y = Reshape(x, s) }"
    onnx.save(model(text if name == "depth" else text.replace("depth", "?")), "net.onnx")
    done = in_process("check", "net.onnx", "--backend", "reference:isolate=false")
    assert (done.status, f"We chose {name}=32" in done.err, "--dim" in done.err) == (2, True, True)
    assert data_set(Path("net.onnx"), [], [f"{name}=77"], 0).case.inputs["x"].shape == (1, 77)


def test_only_generated_inputs_are_made_up():
    np.save("x.npy", np.ones((1, 24), np.float32))
    given = generated(PRODUCT, files=["x.npy"])
    for path, content in layout_files(given.case, {}).items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_bytes(content)
    sets = generated(PRODUCT), given, *read_data_sets(Path("model.onnx"))
    assert [each.is_made_up for each in sets] == [True, False, False]
