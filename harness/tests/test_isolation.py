"""Backends that die, hang or misbehave cost one requirement, and never the run."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphcert import Unsupported
from graphcert.testing import Failure, GraphCase, check
from harnessing import command, examine, local, model, started

TO_INT8, TO_UINT8 = "cast.float-to-int[float16-int8]", "cast.float-to-int[float16-uint8]"
CAST = GraphCase(model("(float[2] x) => (int8[2] y) { y = Cast<to=3>(x) }"), {"x": np.ones(2, np.float32)})
ROOT = GraphCase(model("(float[2] x) => (float[2] y) { a = Abs(x)  y = Sqrt(a) }"), CAST.inputs)


def all_gone(pid_file):
    def is_running(pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, text=True).stdout.strip()
        return state and not state.startswith("Z")

    deadline = time.monotonic() + 20
    while any(map(is_running, Path(pid_file).read_text().split())):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


@pytest.mark.parametrize(("does", "cause", "limit"), [("segfault", "crash", 60), ("hang", "timeout", 3)])
def test_native_trouble_is_a_finding_and_the_run_goes_on(does, cause, limit):
    spec = local("OnInt8", does=does, timeout=limit, pid_file="pids")
    done = command("run", "--backend", spec, "--only", TO_INT8, "--only", TO_UINT8)
    results = done.verdicts()
    assert (done.status, done.results()["complete"]) == (1, True)
    assert (results[TO_INT8]["cause"], results[TO_UINT8]["verdict"]) == (cause, "pass")
    finding = Path("graphcert-results", results[TO_INT8]["findings"][0])
    assert onnx.load_tensor(finding / "test_data_set_0/input_0.pb").raw_data
    assert onnx.load(finding / "model.onnx").graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.INT8
    assert (finding / "dumps/pass.ir").read_text() == "after fusion"
    assert "lowering the int8 cast" in (finding / "README.txt").read_text()
    assert all_gone("pids")


def test_a_stuck_worker_and_its_children_end_when_the_harness_is_killed():
    arguments = ["run", "--backend", local("OnInt8", does="hang", pid_file="pids"), "--only", TO_INT8]
    with subprocess.Popen([sys.executable, "-m", "graphcert", *arguments], env=os.environ | {"TMPDIR": "."}) as process:
        while not (Path("pids").exists() and Path("pids").read_text()) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    assert all_gone("pids")


@pytest.mark.parametrize(
    ("does", "cause", "text"),
    [
        ("exit", "crash", "in run, the worker exited with status 7"),
        ("throw", "refused", "run raised RuntimeError"),
        ("garble", "wrong-type", "outputs must be a dict"),
        ("scribble", "wrong-value", "wrote into its input x"),
    ],
)
def test_misbehaviour_has_its_cause_and_the_next_case_runs(does, cause, text):
    with started(local("OnInt8", does=does)) as backend:
        with pytest.raises(Failure, match=text) as caught:
            check(backend, CAST)
        assert caught.value.cause == cause
        assert check(backend, ROOT).decided == 2


@pytest.mark.parametrize(
    ("backend", "cause"), [("Widening", "wrong-type"), ("Flattening", "wrong-shape"), ("Once", "unstable")]
)
def test_types_and_shapes_come_before_values_and_a_passing_fault_is_unstable(backend, cause):
    assert examine(local(backend, isolate="false"), TO_INT8)[TO_INT8].cause == cause


def test_a_refusal_is_unsupported_only_if_some_node_is_refused_alone():
    with started(local("NoSqrt", isolate="false")) as backend, pytest.raises(Unsupported, match="no Sqrt"):
        check(backend, ROOT)
    with started(local("NoChains", isolate="false")) as backend, pytest.raises(Failure, match="accepted alone"):
        check(backend, ROOT)


def test_a_backend_with_sessions_only_runs_plain_graphs_through_them():
    with started(local("SessionsOnly", isolate="false")) as backend:
        assert check(backend, CAST).exact == 2


def test_another_interpreter_gets_our_packages_without_installing_them(tmp_path, monkeypatch):
    """The wrapper hides every install path, then offers just the folder that holds numpy and onnx."""
    monkeypatch.setenv("PYTHONPATH", str(Path(np.__file__).parent.parent))
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\nexec "{sys.executable}" -S "$@"\n')
    wrapper.chmod(0o755)
    with started(f"onnxruntime:python={wrapper}") as backend:
        assert check(backend, CAST).exact == 2
