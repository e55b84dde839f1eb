"""`check` on an int4 decoder: its inputs, the decode loop, and faults that hide in the noise of int8 activations."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from decoders import write_int4_decoder
from graphcert.models.inputs import data_set
from graphcert.ops.custom import load_plugins
from harnessing import in_process, local, model

load_plugins()


@pytest.fixture
def decoder():
    return write_int4_decoder(Path("decoder"))


def checked(path, backend, *options):
    done = in_process("check", path, "--backend", backend, "--out", "out", *options)
    return done.status, {each["id"]: each for each in done.results(Path("out"))["runs"][0]["results"]}


def test_a_right_backend_passes_the_prompt_and_each_step_with_every_node_judged(decoder):
    status, results = checked(decoder, "onnxruntime", "--steps", 2)
    assert status == 0
    for step in ("prompt", "step 1", "step 2", "second prompt", "resumed"):
        assert results[f"check.nodes[{step}]"]["message"].startswith("31 of 31 nodes were judged")


def test_generated_lengths_agree_with_each_other(decoder):
    inputs = data_set(decoder, [], ["total_sequence_length=9", "sequence_length=2"], 0, for_check=True).case.inputs
    assert inputs["past_key_values.1.value"].shape == (1, 2, 7, 16)
    assert inputs["attention_mask"].tolist() == [[1] * 9]


def test_lengths_that_an_attention_is_fed_suit_its_cache():
    text = """(float[1,4,32] q, float[1,1,p,8] pk, float[1,1,p,8] pv, int32[1] last, int32 total)
        => (float[1,4,16] y, float[1,1,t,8] k, float[1,1,t,8] v) {
        y, k, v = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 1>
            (q, "", "", pk, pv, last, total) }"""
    onnx.save(model(text, domain="com.microsoft"), "net.onnx")
    inputs = data_set(Path("net.onnx"), [], ["p=5"], 0, for_check=True).case.inputs
    assert (inputs["last"].tolist(), inputs["total"].tolist()) == ([8], 9)
    assert checked("net.onnx", "onnxruntime")[0] == 0


@pytest.mark.thorough
@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize(
    ("node", "fault"), [("1.up", "gain"), ("1.attention", "position"), ("1.attention", "mask"), ("1.attention", "head")]
)
def test_a_slight_fault_in_one_node_is_named(decoder, node, fault, hidden):
    backend = local("WrongDecoder", "corrupted_backends", node=node, fault=fault, hidden=hidden)
    status, results = checked(decoder, backend, "--steps", 0)
    (failed,) = (each for each in results.values() if each["verdict"] == "fail")
    assert (status, repr(node) in failed["message"].splitlines()[0]) == (1, True)


STALE = """
from graphcert_backends.onnxruntime import OnnxRuntime

class Stale(OnnxRuntime):
    def compile(self, model):
        run, first = super().compile(model), {}

        def stale(inputs):
            if inputs["input_ids"].shape[1] == 1:
                inputs = inputs | {"input_ids": first.setdefault("token", inputs["input_ids"])}
            return run(inputs)

        return stale if any(value.name == "input_ids" for value in model.graph.input) else run
"""


@pytest.mark.thorough
def test_state_that_is_left_from_an_earlier_step_fails_by_default(decoder):
    Path("adapter.py").write_text(STALE)
    assert checked(decoder, "local:factory=adapter.py:Stale", "--steps", 1)[0] == 0
    assert checked(decoder, "local:factory=adapter.py:Stale")[0] == 1


OWN_CACHE = """
from graphcert_backends.onnxruntime import OnnxRuntime

class OwnCache(OnnxRuntime):
    def compile(self, model):
        run, kept = super().compile(model), {}

        def on_its_own_cache(inputs):
            outputs = run({name: kept.get((name, x.shape), x) for name, x in inputs.items()})
            kept.update({(name.replace("present", "past_key_values"), x.shape): x for name, x in outputs.items()})
            return outputs

        return on_its_own_cache
"""


def test_a_backend_that_goes_on_from_the_wrong_conversation_fails(decoder):
    Path("adapter.py").write_text(OWN_CACHE)
    assert checked(decoder, "local:factory=adapter.py:OwnCache", "--steps", 0)[0] == 0
    assert checked(decoder, "local:factory=adapter.py:OwnCache", "--steps", 1)[0] == 1


def test_a_step_beyond_the_models_positions_is_not_blamed_on_the_backend(decoder):
    status, results = checked(decoder, "onnxruntime", "--dim", "past_sequence_length=254", "--dim", "sequence_length=1")
    assert (status, results["check.skipped"]["message"].startswith("step 2 was not run")) == (3, True)
    assert not [each for each in results.values() if each["verdict"] == "fail"]


def test_no_step_follows_an_empty_prompt():
    text = "(float[1,n,4] x, float[1,p,4] past) => (float[1,t,4] present) { present = Concat <axis = 1> (past, x) }"
    onnx.save(model(text), "net.onnx")
    status, results = checked("net.onnx", "reference", "--dim", "n=0", "--dim", "p=3")
    assert (status, "the prompt is empty" in results["check.skipped"]["message"]) == (3, True)


def test_each_step_gets_the_last_cache_the_next_positions_and_a_longer_mask():
    text = """(int64[b,s] input_ids, int64[b,s] position_ids, int64[b,t] attention_mask, float[b,1,p,1] past_0)
        => (float[b,1,t,1] present_0) <int64[2] axes = {1, 3}> {
        sum = Add (input_ids, position_ids)  real = Cast <to = 1> (sum)  new = Unsqueeze (real, axes)
        present_0 = Concat <axis = 2> (past_0, new) }"""
    onnx.save(model(text), "net.onnx")
    data = data_set(Path("net.onnx"), [], ["b=1", "s=3"], 0, for_check=True)
    prompt, cache = data.case.inputs, np.ones((1, 1, 3, 1), np.float32)
    step = data.decoder.next_inputs(prompt, prompt, {"present_0": cache}, np.random.default_rng(0))
    assert (prompt["position_ids"].tolist(), step["position_ids"].tolist()) == ([[0, 1, 2]], [[3]])
    assert step["attention_mask"].tolist() == [[*prompt["attention_mask"][0], 1]]
    assert (step["past_0"] is cache, step["input_ids"].shape) == (True, (1, 1))


def test_steps_are_refused_for_a_model_that_is_no_decoder():
    onnx.save(model("(float[2] x) => (float[2] y) { y = Relu (x) }"), "net.onnx")
    done = in_process("check", "net.onnx", "--backend", "reference", "--steps", 2)
    assert (done.status, "--steps needs" in done.err) == (2, True)
