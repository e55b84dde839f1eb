"""Models and inputs as users really have them."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from graphcert import SetupError
from graphcert.interface.cases import GraphCase
from graphcert.models.inputs import data_set
from graphcert.models.testdata import layout_files
from harnessing import in_process, model

X, W = np.float32([[1, -2], [3, 4]]), np.float32([[1, 0], [0, -2]])
Y = np.maximum(X @ W, 0)


def mlp():
    return model("(float[2,2] x) => (float[2,2] y) <float[2,2] w = {1, 0, 0, -2}> { h = MatMul(x, w)  y = Relu(h) }")


def check(path, *options):
    return in_process("check", path, "--backend", "onnxruntime:isolate=false", "--out", "out", *options)


def shape_of(value):
    return value.type.tensor_type.shape


def minus_one(graph):
    shape_of(graph.input[0]).dim[0].dim_value = shape_of(graph.output[0]).dim[0].dim_value = -1


def question_marks(graph):
    for dim in shape_of(graph.input[0]).dim:
        dim.dim_param = "?"
    shape_of(graph.input[0]).dim[1].dim_value = 2


def no_shapes(graph):
    for value in (graph.input[0], graph.output[0]):
        value.type.tensor_type.ClearField("shape")


def no_output_shape(graph):
    graph.output[0].type.tensor_type.ClearField("shape")


def stale_shapes(graph):
    shape_of(graph.output[0]).dim[0].dim_value = 1
    graph.value_info.append(helper.make_tensor_value_info("h", onnx.TensorProto.FLOAT, [7]))


def unsorted(graph):
    graph.node.reverse()


def unnamed(graph):
    graph.name = ""


def sparse(graph):
    del graph.initializer[:]
    values, places = numpy_helper.from_array(np.float32([1, -2]), "w"), numpy_helper.from_array(np.int64([0, 3]))
    graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, [2, 2]))


def with_data(folder, built, name="model.onnx"):
    for path, content in layout_files(GraphCase(mlp(), {"x": X}), {"y": Y}).items():
        Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, path).write_bytes(content)
    Path(folder, "model.onnx").unlink()
    onnx.save(built, Path(folder, name))
    return Path(folder)


@pytest.mark.parametrize(
    "corrupt", [minus_one, question_marks, no_shapes, no_output_shape, stale_shapes, unsorted, unnamed, sparse]
)
def test_what_runtimes_forgive_is_repaired_with_a_note(corrupt):
    corrupt((built := mlp()).graph)
    onnx.save(built, "net.onnx")
    np.save("x.npy", X)
    for arguments in (["net.onnx"], ["net.onnx", "--inputs", "x.npy"], [with_data("case", built)]):
        done = check(*arguments)
        assert (done.status, "note: " in done.out) == (0, True), done.err
    assert done.verdicts("out")["check.stored"]["verdict"] == "pass"


def test_several_question_marks_are_not_one_length():
    onnx.save(model('(float["?","?"] x) => (float["?","?"] y) { y = Relu(x) }'), "net.onnx")
    np.save("x.npy", np.ones((2, 5), np.float32))
    assert check("net.onnx", "--inputs", "x.npy").status == 0


def test_an_input_whose_shape_cannot_be_guessed_is_asked_for():
    no_shapes((built := model("(float[2] x) => (float[2] y) { y = Relu(x) }")).graph)
    onnx.save(built, "net.onnx")
    assert "give it as --inputs x=FILE" in check("net.onnx").err


@pytest.mark.filterwarnings("ignore:The onnxtxt format")
@pytest.mark.parametrize("suffix", [".onnxtxt", ".json", ".textproto"])
def test_a_model_in_text(suffix):
    onnx.save(mlp(), path := Path(f"net{suffix}"))
    assert (check(path).status, check(path).err) == (0, "")
    path.write_text(path.read_text()[:60])
    assert (check(path).status, check(path).err.count("\n")) == (2, 1)


def test_the_layout_of_the_model_zoo():
    folder = with_data("zoo", mlp(), "mlp-7.onnx")
    Path(folder, "._mlp-7.onnx").write_bytes(b"\0\5\26\7")
    for path in (folder, folder / "mlp-7.onnx"):
        assert check(path).verdicts("out")["check.stored"]["verdict"] == "pass"
    shutil.copy(folder / "mlp-7.onnx", folder / "other.onnx")
    assert ["several models" in check(path).err for path in (folder, folder / "other.onnx")] == [True, True]


@pytest.mark.parametrize("file", ["unnamed.npz", "X.NPY", "case/test_data_set_0"])
def test_inputs_in_any_usual_file(file):
    onnx.save(mlp(), "net.onnx")
    np.savez("unnamed.npz", X)
    with Path("X.NPY").open("wb") as opened:
        np.save(opened, X)
    with_data("case", mlp())
    assert np.array_equal(data_set(Path("net.onnx"), [file], [], 0).case.inputs["x"], X)


def test_an_initializer_that_is_fed():
    (built := mlp()).graph.input.append(helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [2, 2]))
    onnx.save(built, "net.onnx")
    np.savez("both.npz", x=X, w=3 * W)
    case = data_set(Path("net.onnx"), ["both.npz"], [], 0).case
    assert (np.array_equal(case.inputs["w"], 3 * W), len(case.model.graph.initializer)) == (True, 0)
    assert check("net.onnx", "--inputs", "both.npz").status == 0


@pytest.mark.parametrize(
    ("dims", "lengths"), [([], (64, 32, 32)), (["past=5", "new=1"], (6, 5, 1)), (["past + new=9", "new=2"], (9, 7, 2))]
)
def test_a_dimension_that_is_named_as_a_sum(dims, lengths):
    text = """(float[1,"past + new"] mask, float[1,past] a, float[1,new] b) => (float[1,"past + new"] y)
        { c = Concat<axis = 1>(a, b)  y = Mul(c, mask) }"""
    onnx.save(model(text), "net.onnx")
    assert tuple(x.size for x in data_set(Path("net.onnx"), [], dims, 0).case.inputs.values()) == lengths


def test_a_snapshot_whose_files_are_links_into_one_folder():
    for folder in ("blobs", "snapshot", "elsewhere"):
        Path(folder).mkdir()
    (built := mlp()).graph.initializer[0].CopyFrom(numpy_helper.from_array(W, "w"))
    onnx.save(built, "snapshot/net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    for name, blob in (("net.onnx", "a1"), ("net.data", "b2")):
        Path("snapshot", name).rename(Path("blobs", blob))
        Path("snapshot", name).symlink_to(f"../blobs/{blob}")
    assert check("snapshot/net.onnx").status == 0
    Path("blobs/b2").rename("elsewhere/b2")
    Path("snapshot/net.data").unlink()
    Path("snapshot/net.data").symlink_to("../elsewhere/b2")
    assert check("snapshot/net.onnx").status == 2


def test_many_large_tensors_are_refused_before_they_are_all_made(monkeypatch):
    monkeypatch.setattr("graphcert.models.limits.MOST_ELEMENTS", 2500)
    onnx.save(model("(float[1000] x) => (float[1000] y) { a = Neg(x)  b = Neg(a)  y = Neg(b) }"), "net.onnx")
    assert check("net.onnx").status == 0  # only two are live at once
    onnx.save(model("(float[1000] x) => (float[1000] y) { a = Neg(x)  b = Neg(a)  y = Sub(a, b) }"), "net.onnx")
    assert "with the Sub that makes 'y', the live tensors come to more than the limit" in check("net.onnx").err


A, B = np.float32([1, 2]), np.float32([3, 4])


def difference(first="a", second="b"):
    built = model(f'(float[2] "{first}", float[2] "{second}") => (float[2] y) {{ y = Sub("{first}", "{second}") }}')
    onnx.save(built, "model.onnx")
    return Path("model.onnx")


def save_tensor(path, array, name=""):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_bytes(numpy_helper.from_array(array, name).SerializeToString())


@pytest.mark.parametrize("files", [["b.npz", "a.npz"], ["b.npz", "first.npz"], ["first.npz", "second.npz"], ["ab.npz"]])
def test_an_unnamed_array_goes_by_the_name_of_its_file_and_then_by_order(files):
    for name, array in {"a": A, "b": B, "first": A, "second": B}.items():
        np.savez(name, array)
    np.savez("ab", arr_1=B, arr_0=A)
    inputs = data_set(difference(), files, [], 0).case.inputs
    assert (inputs["a"].tolist(), inputs["b"].tolist()) == (A.tolist(), B.tolist())


@pytest.mark.parametrize(
    ("names", "files", "cause"),
    [
        (("a", "b"), ["B.pb", "A.pb"], "is named like b"),
        (("left:0", "right:0"), ["right.pb", "left.pb"], "is named like right:0"),
        (("a", "b"), ["my_b.pb", "other.pb"], "is named like b"),
        (("a", "b"), ["input_10.pb", "input_2.pb"], "comes after that of input_10.pb"),
        (("input_1", "input_2"), ["input_0.pb", "input_1.pb"], "comes after that of input_1.pb"),
    ],
)
def test_an_order_that_the_names_of_the_files_contradict_is_refused(names, files, cause):
    for file in files:
        save_tensor(file, A)
    with pytest.raises(SetupError, match=f"{cause}.*NAME=FILE"):
        data_set(difference(*names), files, [], 0)


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({"input_0": "b", "input_1": ""}, "holds b, but its number stands for input a"),
        ({"input_0": "old_name", "input_1": "a"}, "holds a, but its number stands for input b"),
        ({"input_1": "", "input_01": ""}, "two input files with the same number"),
    ],
)
def test_stored_tensors_whose_names_and_numbers_disagree_are_refused(stored, cause):
    for file, name in stored.items():
        save_tensor(f"test_data_set_0/{file}.pb", A, name)
    assert [cause in check(difference(), *options).err for options in ([], ["--inputs", "test_data_set_0"])] == [
        True
    ] * 2
