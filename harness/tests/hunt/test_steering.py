"""What a hunt is told to try, to keep and to set aside."""

import json
import random
import shutil
from itertools import count
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnx
import pytest

from graphcert.generate import compositions, mutants
from graphcert.generate.validation import validated
from graphcert.hunt.corpus import Corpus, Seed
from graphcert.hunt.pieces import Pieces
from graphcert.interface.codec import digest
from graphcert.ops.graph import Graph
from graphcert.tensors.draw import Draw
from graphcert.testing import judge
from harnessing import Finished, in_process, local, model
from legal_backends import Awkward

PIPELINE = local("Pipeline", "rewriting_backends", isolate="false", label="npu")
WIDE = """(float[64, 96] x, float[96, 96] w) => (float[64, 96] y) {
    a = Tanh(x)  b = Mul(a, x)  c = MatMul(b, w)  y = Relu(c) }"""


def hunt(*options, out="graphcert-results", only="Sqrt[float32]"):
    """By a clock that moves only when it is read, so that it gets as far on any machine."""
    with patch("time.monotonic", count(step=0.004).__next__):
        return in_process("hunt", "--backend", PIPELINE, "--seconds", 0.4, "--only", only, "--out", out, *options)


def causes(folder="graphcert-results"):
    results = Finished.results(folder)["runs"][0]["results"]
    return {each["id"]: each["verdict"] for each in results if each["findings"]}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    assert hunt("--write-waivers", folder / "waivers.toml", out=folder / "results").status == 1
    return folder


def test_only_keeps_a_hunt_to_its_word(first):
    assert causes(first / "results") == {"hunt.finding[Sqrt]": "fail"}
    done = hunt(only="Sqirt")
    assert (done.status, "'Sqirt' names no" in done.err) == (2, True)


@pytest.mark.parametrize(
    ("option", "value"),
    [("--waivers", "{}/waivers.toml"), ("--since", "{}/results"), ("--baseline", PIPELINE)],
    ids=["waivers", "since", "baseline"],
)
def test_what_is_known_is_set_aside_and_hides_nothing_new(first, option, value):
    spec = value.format(first).replace("Pipeline", "Careless")  # which has the bug in Sqrt, and not the one in Abs
    assert hunt(option, spec, "--only", "Abs[float32]").status == 1
    assert causes() == {"hunt.finding[Sqrt]": "waived", "hunt.finding[Abs]": "fail"}


def test_a_hunt_goes_on_where_the_earlier_one_ended(first):
    def turns(folder):
        return json.loads(Path(folder, "hunt.json").read_text())["backends"]["npu"]["turns"]

    earlier = shutil.copytree(first / "results", Path("earlier"))
    (earlier / "hunt.json").write_text(json.dumps({"format": 1, "backends": {"npu": {"turns": 10**6}}}))
    hunt("--since", earlier)
    assert 0 < turns(first / "results") < 10**6 < turns("graphcert-results")


def test_an_earlier_hunt_must_be_one_on_this_backend(first):
    done = in_process("hunt", "--backend", "reference", "--seconds", 1, "--since", first / "results")
    assert (done.status, "has no hunt on reference, but on npu" in done.err) == (2, True)


def test_a_hunt_says_which_passes_fired_and_which_never_did():
    done = hunt("--only", "transposes")
    fired = done.verdicts()["hunt.other-graphs"]["fired"]
    assert (fired["CancelTransposes"] > 1, fired["LowerSqrt"], fired["Tidy"]) == (True, 1, 0)
    assert "Tidy" in next(line for line in done.out.splitlines() if "never" in line)


def test_pieces_of_a_model_are_small_and_find_its_bug():
    onnx.save(model(WIDE), "model.onnx")
    pieces = Pieces(Path("model.onnx"), 0)
    graphs = [pieces.drawn(Draw.seeded(seed, 21)) for seed in range(8)]
    assert max(array.size for graph in graphs for array in graph.values.values()) <= 2000
    hunt("--from", "model.onnx", only="from")
    assert causes()["hunt.finding[Mul-MatMul]"] == "fail"


@pytest.mark.parametrize("content", [None, b"", b"not a model"])
def test_a_model_that_cannot_be_cut_up_is_one_line(content):
    if content is not None:
        Path("model.onnx").write_bytes(content)
    done = hunt("--from", "model.onnx")
    assert (done.status, done.err.count("\n"), "model.onnx" in done.err) == (2, 1, True)


def test_a_rare_pass_gets_as_many_mutants_as_a_common_one():
    corpus = Corpus(random.Random(0))
    for seed in range(12):
        corpus.add(Seed(compositions.free_graph(Draw.seeded(seed, 21), 2, 3), False), ["common"] if seed else ["rare"])
    assert 80 < sum(corpus.pick()[0] == "rare" for _ in range(200)) < 120


@pytest.mark.parametrize("kind", ["stacked", "chained", "mutant"])
def test_combined_and_mutated_graphs_are_new_and_raise_no_alarm(kind):
    backend, seen = Awkward(), set()
    for seed, name in enumerate(["gelu-erf", "gemm-neighbours", "dense-layer"] * 3):
        draw, original = Draw.seeded(seed, 21), compositions.idiom(Draw.seeded(seed, 21), name, 0)
        if graph := getattr(mutants, kind)(draw, original if kind == "mutant" else name):
            case = graph.case
            onnx.checker.check_model(case.model, full_check=True)
            judge(case.model, case.inputs, backend.compile(case.model)(case.inputs), backend.describe().numerics)
            seen |= {digest(case)} - {digest(original.case)}
    assert len(seen) >= 6


def test_a_mutant_keeps_to_what_its_old_opset_defines():
    text = "(float[2] x, float[2] z) => (float[2] y) { t = Neg(x)  y = Min(t, z) }"
    original = validated(Graph.from_model(model(text, 7)), {"x": np.float32([1, 2]), "z": np.float32([3, -4])})
    edited = list(filter(None, (mutants.mutant(Draw.seeded(seed, 21), original) for seed in range(40))))
    minima = [(each, node) for each in edited for node in each.graph.nodes if (node.op, node.opset) == ("Min", 7)]
    assert minima
    assert all(len({each.values[name].shape for name in node.inputs}) == 1 for each, node in minima)
