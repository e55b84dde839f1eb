"""The generators of graphs, and `graphcert hunt`."""

import json
import os
import signal
import time
from collections import Counter
from itertools import islice, takewhile
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphcert.generate import compositions, near_misses
from graphcert.generate.attributes import with_defaults_written
from graphcert.generate.draft import Draft
from graphcert.generate.graph_generator import COMMON_OPERATORS
from graphcert.generate.idioms import IDIOMS
from graphcert.generate.validation import validated
from graphcert.hunt.hunter import Hunter
from graphcert.hunt.sweep import sweep
from graphcert.interface.codec import digest
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.failure import Failure
from graphcert.ops.graph import Graph
from graphcert.ops.registry import OPERATORS
from graphcert.oracle.evidence import Evidence
from graphcert.tensors.draw import Draw
from graphcert.testing import GraphCase, judge
from graphcert_backends.reference import Reference
from harnessing import Finished, examine, in_process, launched, local, model, not_passed, started
from legal_backends import Awkward, Lavish
from rewriting_backends import Forgetful, Regrouping

CARELESS = local("Careless", "rewriting_backends")


def judged(backend, case):
    return judge(case.model, case.inputs, backend.compile(case.model)(case.inputs), backend.describe().numerics)


@pytest.mark.parametrize("name", IDIOMS)
def test_idioms_and_their_near_misses_raise_no_alarm_on_legal_backends(name):
    evidence = Evidence()
    for misses, backend in enumerate((Regrouping(), Awkward(), Lavish())):
        case = compositions.idiom(Draw.seeded(f"{name}{misses}", 21), name, misses).case
        onnx.checker.check_model(case.model, full_check=True)
        evidence += judged(backend, case)
    assert evidence.decided > evidence.elements / 2


def test_every_common_operator_is_in_the_table():
    assert set(COMMON_OPERATORS) <= set(OPERATORS)


@pytest.mark.parametrize("edit", dict.fromkeys(near_misses.EDITS), ids=lambda edit: edit.__name__)
def test_each_kind_of_near_miss_changes_an_idiom(edit):
    changed = 0
    for seed, name in enumerate(["gelu-erf", "gemm-neighbours"] * 4):
        original = compositions.idiom(Draw.seeded(seed, 21), name, 0)
        draft = Draft(Draw.seeded(seed, 21), original)
        try:
            edit(draft)
            changed += digest(draft.finished().case) != digest(original.case)
        except (CannotJudge, InvalidGraph):
            continue
    assert changed >= 2


def test_written_defaults_leave_the_meaning_as_it_was():
    text = "(float[1, 1, 3] x) => (float[1, 1, 2] y) { p = MaxPool<kernel_shape=[2]>(x)  y = LeakyRelu(p) }"
    original = validated(Graph.from_model(model(text)), {"x": np.float32([[[-1, -2, -3]]])})
    written = with_defaults_written(original)
    assert (written.graph.nodes[0].get("pads"), "alpha" in written.graph.nodes[1].attributes) == ([0, 0], True)
    assert np.array_equal(written.values["y"], original.values["y"])


def test_free_graphs_share_values_and_return_intermediates():
    seen = Counter()
    for seed in range(12):
        graph = compositions.free_graph(Draw.seeded(seed, 21), 15, 30).graph
        reads = Counter(name for node in graph.nodes for name in set(node.inputs))
        assert 15 <= len(graph.nodes) <= 30
        seen["shared"] += any(reads[node.outputs[0]] > 1 for node in graph.nodes)
        seen["returned"] += any(reads[name] for name in graph.outputs)
        seen["twins"] += len({(node.op, node.inputs) for node in graph.nodes}) < len(graph.nodes)
    assert min(seen.values()) >= 3


def test_jobs_share_one_sweep_that_reaches_every_idiom_before_it_repeats_one():
    def names(*share):
        return [generator.name for generator, _ in takewhile(lambda each: each[0].turn < 8, sweep(3, 21, *share))]

    whole = names()
    assert sorted(whole) == sorted(names(0, 2) + names(1, 2))
    assert sorted([name for name in whole if name in IDIOMS][: len(IDIOMS)]) == sorted(IDIOMS)


def test_a_sweep_finds_wrong_starting_values_and_wrong_conversions_of_special_values():
    def rejected(name, answer):
        cases = (generator.generate(draw) for generator, draw in islice(sweep(0, 21, only=[name]), 20))
        for case in (graph.case for graph in cases if graph):
            outputs = Reference().compile(case.model)(case.inputs)
            judge(case.model, case.inputs, outputs)
            try:
                judge(case.model, case.inputs, {key: answer(case, value) for key, value in outputs.items()})
            except Failure:
                return True
        return False

    assert rejected("masked MaxPool", lambda case, y: np.where(y == -np.inf, -3e38, y).astype(y.dtype))
    assert rejected("float16 to bool", lambda case, y: np.where(np.isnan(case.inputs["x"]), 0, y).astype(y.dtype))


def test_the_smoke_sample_passes_on_the_reference():
    assert not_passed(examine("reference:isolate=false", "graph.")) == {}


def test_the_family_fails_a_wrong_rewrite():
    name = "graph.idiom[scaled-product]"
    assert examine(f"{CARELESS},isolate=false", name, effort="certify")[name].verdict == "fail"


@pytest.mark.parametrize("last", ["Neg(d)", "ReduceMin<keepdims=0>(d)"])
def test_a_removed_dropout_fails_though_its_input_lies_between_dropped_and_scaled(last):
    result = "float[64]" if last == "Neg(d)" else "float"
    text = f"(float[64] x) => ({result} y) <float r = {{0.5}}, bool on = {{1}}> {{ d = Dropout(x, r, on)  y = {last} }}"
    case = GraphCase(model(text), {"x": np.linspace(1, 1.5, 64, dtype=np.float32)})
    evidence = judged(Reference(), case)
    assert evidence.decided == evidence.elements
    with pytest.raises(Failure, match="neither drop nor scale"):
        judged(Forgetful(), case)


def test_one_cause_is_one_finding_and_does_not_hide_the_next():
    both = """(float[{0}, {0}] x, float[{0}, {0}] w) => (float[{0}, {0}] y) {{
        a = Mul(x, w)  b = MatMul(a, w)  c = Transpose(b)  d = Transpose<perm=[0, 1]>(c)  y = Abs(d) }}"""
    rng = np.random.default_rng(0)
    with started(f"{CARELESS},isolate=false") as backend:
        hunter = Hunter(backend, seed=0, deadline=time.monotonic() + 600)
        for size in (2, 3, 4):
            inputs = {name: rng.normal(size=(size, size)).astype(np.float32) for name in "xw"}
            hunter.attempt(GraphCase(model(both.format(size)), inputs))
    report = hunter.take_report()
    assert sorted(each.result.id for _, each in report.found) == ["hunt.finding[Mul-MatMul]", "hunt.finding[Transpose]"]
    assert sorted(Counter(each.known for each in report.repeats).values()) == [2, 2]


def test_a_hunt_on_a_right_backend_passes(counted_time):
    done = in_process("hunt", "--backend", "reference:isolate=false", "--seconds", 0.3)
    result = done.verdicts()["hunt.other-graphs"]
    assert (done.status, result["verdict"], done.results()["complete"]) == (0, "pass", True)


def test_a_hunt_that_decides_nothing_says_so(counted_time):
    done = in_process("hunt", "--backend", local("Nothing", isolate="false"), "--seconds", 0.2)
    assert (done.status, done.verdicts()["hunt.other-graphs"]["verdict"]) == (3, "unsupported")


def test_an_interrupted_hunt_of_two_jobs_keeps_findings_that_replay():
    arguments = ["hunt", "--backend", CARELESS, "--seconds", "200", "--jobs", "2"]
    with launched(*arguments, start_new_session=True) as hunt:
        try:
            assert hunt.stdout.readline().startswith("found ")
            os.killpg(hunt.pid, signal.SIGINT)  # as a terminal does
            output = hunt.communicate(timeout=60)[0]
            assert ("The run is incomplete" in output, "warning" in output) == (True, False)
        finally:
            hunt.kill()
    assert (hunt.returncode, Finished.results()["complete"]) == (1, False)
    failed = next(result for result in Finished.results()["runs"][0]["results"] if result["verdict"] == "fail")
    finding = Path("graphcert-results", failed["findings"][0])
    assert json.loads((finding / "finding.json").read_text())["cause"] == failed["cause"]
    replays = [
        in_process("check", finding, "--backend", f"{spec}isolate=false") for spec in (f"{CARELESS},", "reference:")
    ]
    assert [each.status for each in replays] == [1, 0]


@pytest.mark.parametrize(
    "arguments", ["", "--seconds 0", "--seconds nan", "--seconds 1 -n 0", "--seconds 1 --shard 3/2"]
)
def test_wrong_usage_gets_one_line(arguments):
    done = in_process("hunt", *arguments.split())
    assert (done.status, done.err.count("\n")) == (2, 1)
