"""The stated limits hold inside branches, loops and functions, and memory is kept within what there is."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphcert import SetupError
from graphcert.findings.writing import FORMAT
from graphcert.hunt.pieces import Pieces
from graphcert.interface import room
from graphcert.interface.failure import Failure
from graphcert.isolation.supervisor import Supervisor
from graphcert.models import limits, store
from graphcert.models.inputs import data_set
from graphcert.ops.evaluate import Evaluator
from graphcert.ops.families import control_flow
from graphcert.tensors.draw import Draw
from harnessing import in_process, model

LARGE = "s = Neg(n)  e = Expand(x, s)  z = ReduceMax<keepdims = 0>(e)"
CONSTANTS = "float x = {2}, int64[2] n = {-40, -40}, bool yes = {1}, int64 few = {300}, int64 many = {2000000000}"


def loop(limit, condition='""', nodes="z = Neg(old)", go="go = Identity(on)", first="x"):
    body = f"b (int64 i, bool on, float old) => (bool go, float z) {{ {go}  {nodes} }}"
    return f"y = Loop({limit}, {condition}, {first}) <body = {body}>"


def saved(nodes):
    text = f'<ir_version: 10, opset_import: ["" : 21, "own" : 1]> case () => (float y) <{CONSTANTS}> {{ {nodes} }}'
    function = f' <domain: "own", opset_import: ["" : 21]> large (x, n) => (z) {{ {LARGE} }}'
    onnx.save(onnx.parser.parse_model(text + function), "model.onnx")
    return Path("model.onnx")


def branch(nodes):
    return (
        f"y = If(yes) <then_branch = a () => (float z) {{ {nodes} }}, else_branch = b () => (float z) {{ z = Neg(x) }}>"
    )


SHAPE, TRIPS = "would have shape [40, 40]", "more than the limit of 65,536 trips"
SCAN = "y = Scan(x, v) <num_scan_inputs = 1, body = b (float old, float item) => (float z) {{ {} }}>"
INNER_LOOP = """z = Loop(few, "", old)
    <body = c (int64 j, bool was, float a) => (bool is, float b) { is = Identity(was)  b = Neg(a) }>"""
PAST_A_LIMIT = {
    "a branch": (branch(LARGE), SHAPE),
    "a loop": (loop("few", nodes=LARGE), SHAPE),
    "a scan": ("v = Cast<to = 1>(n) " + SCAN.format(LARGE), SHAPE),
    "a function in a branch": (branch("z = own.large(x, n)"), SHAPE),
    "a trip count": (loop("many"), TRIPS),
    "a condition that stays true": (loop("many", "yes"), TRIPS),
    "no end": (loop('""', "yes"), TRIPS),
    "data without a rule": ("u = own.Other(x) " + loop("many", "yes", first="u"), TRIPS),
    "a loop in a loop": (loop("few", nodes=INNER_LOOP), TRIPS),
}


@pytest.fixture
def small_tensors(monkeypatch):
    monkeypatch.setattr(limits, "MOST_JUDGED", 1000)


def refusal(*arguments):
    done = in_process(*arguments, "--backend", "reference:isolate=false")
    assert (done.status, done.err.count("\n")) == (2, 1), done.out + done.err
    return done.err


@pytest.mark.usefixtures("small_tensors")
@pytest.mark.parametrize("kind", PAST_A_LIMIT)
def test_check_refuses_what_is_past_a_limit_before_computing_it(monkeypatch, kind):
    (nodes, cause), computed, evaluate = PAST_A_LIMIT[kind], [], Evaluator.node
    monkeypatch.setattr(Evaluator, "node", lambda self, node, x: computed.append(node.op) or evaluate(self, node, x))
    assert cause in refusal("check", saved(nodes))
    assert ("Expand" in computed, len(computed) < 20) == (False, True)


@pytest.mark.usefixtures("small_tensors")
@pytest.mark.parametrize("kind", ["a branch", "a trip count"])
def test_a_hunt_and_the_replay_of_a_finding_refuse_it_too(kind):
    nodes, cause = PAST_A_LIMIT[kind]
    with pytest.raises(SetupError) as refused:
        Pieces(saved(nodes), 0)
    Path("finding.json").write_text(json.dumps({"format": FORMAT, "requirement": "check.given"}))
    assert (cause in str(refused.value), cause in refusal("check", "finding.json")) == (True, True)


def test_a_loop_that_its_condition_ends_is_counted(monkeypatch):
    monkeypatch.setattr(control_flow, "MOST_TRIPS", 10)
    path = saved(loop("many", "yes", go="go = Less(i, few)"))
    assert not data_set(path, [], [], 0).case.inputs  # it has no rule, and stored outputs could still decide it
    monkeypatch.setattr(limits, "MOST_REPEATS", 300)
    assert "limit of 300 trips" in refusal("check", path)


def test_a_long_scan_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MOST_REPEATS", 1)
    assert "the Scan that makes 'y' would make more" in refusal(
        "check", saved("v = Cast<to = 1>(n) " + SCAN.format("z = Add(old, item)"))
    )


def test_the_tensors_of_all_trips_count_together(monkeypatch):
    monkeypatch.setattr(limits, "MOST_ELEMENTS", 20_000)
    nodes = "s = Neg(n)  e = Expand(old, s)  a = Abs(e)  z = ReduceMax<keepdims = 0>(a)"
    assert "the live tensors come to more" in refusal("check", saved(loop("few", nodes=nodes)))


def test_a_hunt_keeps_few_of_a_model_s_tensors(monkeypatch):
    monkeypatch.setattr(store, "_MOST_HELD", 0)
    nodes = " ".join(f"x{at + 1} = {('Neg', 'Abs', 'Relu')[at % 3]}(x{at})" for at in range(60))
    onnx.save(model(f"(float[256, 256] x0) => (float[256, 256] x60) {{ {nodes} }}"), "model.onnx")
    data_set(Path("model.onnx"), [], [], 0)  # so that what is cached on a first use is not counted
    tracemalloc.start()
    try:
        pieces = Pieces(Path("model.onnx"), 0)
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 6 * 256 * 256 * 4
    graph = pieces.drawn(Draw.seeded(0, 21))
    assert all(x.base is None for x in graph.case.inputs.values())
    assert all(np.ptp(x) for x in graph.case.inputs.values())


V1, V2 = "cgroup cgroup rw,memory", "cgroup2 cgroup2 rw"
MIB, NONE = str(2**20), str(2**63 - 4096)
GROUPS = {
    "2": ("0::/a/b", "/", V2, {"a/b/memory.max": MIB, "a/memory.max": "max"}),
    "2, above": ("0::/a/b", "/", V2, {"a/b/memory.max": "max", "a/memory.max": MIB}),
    "2, in a container": ("0::/", "/", V2, {"memory.max": MIB}),
    "1, above": ("4:memory:/a/b", "/", V1, {"a/b/memory.limit_in_bytes": NONE, "a/memory.limit_in_bytes": MIB}),
    "1, in a container": ("4:cpu,memory:/docker/c/a", "/docker/c", V1, {"a/memory.limit_in_bytes": MIB}),
    "1, above the mount": ("4:memory:/pod/c", "/pod/c", V1, {"memory.stat": f"rss 5\nhierarchical_memory_limit {MIB}"}),
}


def in_group(monkeypatch, line, root, system, files):
    mount = Path("groups").absolute()
    files = {f"groups/{name}": text for name, text in files.items()}
    files |= {
        "self/cgroup": f"9:pids:/other\n{line}",
        "self/mountinfo": f"40 36 0:36 {root} {mount} rw shared:9 - {system}",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(room, "_PROCESS", Path("self"))


@pytest.mark.parametrize("version", GROUPS)
def test_the_limit_of_a_control_group_is_found(monkeypatch, version):
    in_group(monkeypatch, *GROUPS[version])
    assert room.usable_memory() == 2**20


def test_the_worker_and_our_own_work_get_half_of_it(monkeypatch):
    in_group(monkeypatch, "0::/", "/", V2, {"memory.max": str(2**23)})
    with pytest.raises(SetupError, match="there is room for"):
        room.require_room(2**29, "it")
    supervisor = Supervisor(None, None)
    try:
        with pytest.raises(Failure, match="memory limit of 4 MiB"):
            supervisor.exchange(b"", 60)
    finally:
        supervisor.close()
