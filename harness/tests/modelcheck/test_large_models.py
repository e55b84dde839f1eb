"""Weights that stay in their files, and tensors that go through files. The limits are lowered to keep them small."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from ml_dtypes import int4

from decoders import write_int4_decoder
from graphcert.interface import codec, weights
from graphcert.interface.arrays import initializers, to_tensor
from graphcert.interface.errors import SetupError
from graphcert.interface.mapped import is_mapped
from graphcert.models import blockwise, limits, testdata
from graphcert.models.inputs import data_set
from graphcert.ops import blocks
from harnessing import in_process, local, model


@pytest.fixture(autouse=True)
def _few_weights_held(monkeypatch):
    monkeypatch.setattr(testdata, "MOST_HELD", 1000)
    monkeypatch.setattr("graphcert.modelcheck.replay.MOST_HELD", 1000)


def saved(arrays, **how):
    proto = model("(float[2,64] x, float[64,64] w) => (float[2,64] y) { y = MatMul (x, w) }")
    proto.graph.input.pop()
    proto.graph.initializer.extend(to_tensor(array, name) for name, array in arrays.items())
    onnx.save(proto, "net.onnx", **how)
    return Path("net.onnx")


MATRIX = {"w": np.random.default_rng(0).standard_normal((64, 64), np.float32)}
APART = {"save_as_external_data": True, "location": "net.data"}


@pytest.mark.parametrize("how", [{}, APART, APART | {"all_tensors_to_one_file": False}])
def test_weights_are_mapped_and_keep_their_values_and_bytes(how):
    arrays = MATRIX | {"codes": (np.arange(4097) % 16 - 8).astype(int4), "small": np.arange(300)}
    data = data_set(saved(arrays, **how), [], [], 0, for_check=True)
    assert data.case.model.ByteSize() < 4000
    assert [is_mapped(x) for x in initializers(data.case.model).values()] == [True, True, False]
    for read in (initializers(data.case.model), initializers(weights.with_weights(data.case.model))):
        assert all(np.array_equal(read[name], x) and read[name].dtype == x.dtype for name, x in arrays.items())


def test_a_file_of_weights_that_is_cut_short_or_outside_the_folder_is_refused():
    path = saved(MATRIX, **APART)
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = "../net.data"
    Path("inner").mkdir()
    Path("inner/net.onnx").write_bytes(proto.SerializeToString())
    with pytest.raises(SetupError, match="outside"):
        data_set(Path("inner/net.onnx"), [], [], 0, for_check=True)
    Path("net.data").write_bytes(bytes(100))
    with pytest.raises(SetupError, match="does not have the 16,384 bytes of w"):
        data_set(path, [], [], 0, for_check=True)


def test_weights_beyond_one_message_need_an_adapter_that_takes_a_file(monkeypatch):
    monkeypatch.setattr(weights, "MOST_BYTES", 1000)
    path = write_int4_decoder(Path("decoder"))
    assert in_process("check", path, "--backend", "onnxruntime", "--steps", 0).status == 0
    done = in_process("check", path, "--backend", "reference", "--steps", 0)
    assert (done.status, "compile_file" in done.out) == (3, True)


def test_an_inherited_compile_file_does_not_go_round_an_adapters_own_compile():
    backend = local("Scaled", "corrupted_backends", nodes="MatMul")
    assert in_process("check", saved(MATRIX, **APART), "--backend", backend, "--out", "out").status == 1
    Path("net.data").unlink()
    (finding,) = Path("out/findings").iterdir()
    assert in_process("check", finding, "--backend", backend).status == 1
    assert in_process("check", finding, "--backend", "onnxruntime").status == 0


def test_a_large_message_goes_through_a_file(monkeypatch):
    monkeypatch.setattr(codec, "_WORTH_A_FILE", 1000)
    value, file = [np.arange(3, dtype=np.int8), np.arange(5000.0), b"abc"], Path("message")
    message = codec.pack(value, file)
    read = codec.unpack(message, file)
    assert (len(message) < 300, file.exists(), is_mapped(read[1]), read[1].flags.aligned) == (True, False, True, True)
    assert codec.digest(read) == codec.digest(value)
    assert codec.digest(codec.unpack(codec.pack(value, Path("no/room")), Path("no/room"))) == codec.digest(value)


@pytest.mark.parametrize(("nodes", "status"), [("none", 0), ("Softmax", 1), ("Add", 1), ("Transpose", 1)])
def test_tensors_beyond_what_one_node_may_hold_are_computed_and_judged_in_blocks(monkeypatch, nodes, status):
    for module, name, value in ((limits, "MOST_AT_ONCE", 2**15), (blockwise, "LEAST_IN_A_FILE", 2**15)):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(blockwise, "AFFORDABLE", 2**14)
    monkeypatch.setattr(blocks, "_QUICK", 2**14)
    text = """(float[256,4] q, float[4,512] k) => (float[512,256] y) <float w = {1}> {
        s = MatMul (q, k)  t = Add (s, w)  p = Softmax (t)  y = Transpose (p) }"""
    onnx.save(model(text), "net.onnx")
    assert is_mapped(data_set(Path("net.onnx"), [], [], 0).values["p"])
    monkeypatch.setattr("graphcert.modelcheck.replay._MOST_NODES", 0)
    backend = local("Scaled", "corrupted_backends", nodes=nodes)
    assert in_process("check", "net.onnx", "--backend", backend).status == status
