"""Backends that die, hang or misbehave cost one requirement, and never the run."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphcert import Unsupported
from graphcert.interface.errors import Unavailable
from graphcert.interface.registry import Registry
from graphcert.suite import certification
from graphcert.suite.settings import Settings
from graphcert.testing import Failure, GraphCase, check
from harnessing import all_gone, command, examine, in_process, local, model, started

TO_INT8, TO_UINT8 = "cast.float-to-int[float16-int8]", "cast.float-to-int[float16-uint8]"
CAST = GraphCase(model("(float[2] x) => (int8[2] y) { y = Cast<to=3>(x) }"), {"x": np.ones(2, np.float32)})
ROOT = GraphCase(model("(float[2] x) => (float[2] y) { a = Abs(x)  y = Sqrt(a) }"), CAST.inputs)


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


def test_the_memory_limit_holds_for_a_case_that_ends_between_two_looks(monkeypatch):
    monkeypatch.setattr("graphcert.isolation.wire._POLL_SECONDS", 30)
    with started(local("Greedy", memory_limit=300)) as backend:
        assert (
            backend.execute(model("(float x) => (float y) { y = Neg(x) }"), [{"x": np.ones((), np.float32)}])[0]["y"]
            == -1
        )
        with pytest.raises(Failure, match="memory limit of 300 MiB"):
            backend.execute(
                model("(float x) => (float y) { t = Neg(x)  y = Neg(t) }"), [{"x": np.ones((), np.float32)}]
            )


def test_a_slow_leak_does_no_harm():
    with started(local("Leaking", memory_limit=250)) as backend:
        assert all(check(backend, CAST).exact == 2 for _ in range(30))


@pytest.mark.parametrize(("deed", "cause"), [("hangs", "timeout"), ("crashes", "crash")])
def test_a_backend_that_always_hangs_or_crashes_is_given_up(deed, cause, monkeypatch):
    monkeypatch.setattr(certification, "_MOST_DEAD_SECONDS", 0)
    spec = local("Hopeless", deed=deed, timeout=0.3, self_check="false")
    run = certification.Certification(Settings([spec]), Registry())
    try:
        (backend,) = map(run.target, run.specs)
        assert run.examine(run.catalog[TO_INT8], backend).result.cause == cause
        with pytest.raises(Unavailable, match=f"{deed} even on"):
            run.examine(run.catalog[TO_UINT8], backend)
    finally:
        run.finish(False)


@pytest.mark.parametrize(
    ("backend", "does", "advice"),
    [
        ("Mistaken", "list", "outputs must be a dict"),
        ("Mistaken", "numbers", "They must have their names"),
        ("Mistaken", "prefix", "Inputs come in a dict"),
        ("Mistaken", "input-order", "two inputs are swapped"),
        ("Mistaken", "output-order", "two outputs are swapped"),
        ("MistakenWithBaseline", "output-order", "two outputs are swapped"),
        ("Mistaken", "one-buffer", "one reused buffer"),
        ("Forgetful", None, "returned the first one's answer"),
        ("Widening", None, "came back as int64"),
    ],
)
def test_a_mistake_in_an_adapter_is_explained_once(backend, does, advice):
    done = in_process("run", "--backend", local(backend, isolate="false", **{"does": does} if does else {}))
    assert (done.status, done.err.count("\n"), advice in done.err) == (2, 1, True)
    assert not Path("graphcert-results").exists()


def test_a_node_that_is_refused_alone_only_with_the_graphs_symbolic_shapes_is_unsupported():
    case = GraphCase(model("(float[n] x) => (float[n] y) { a = Relu(x)  y = Neg(a) }"), CAST.inputs)
    with started(local("StaticOnly", isolate="false")) as backend, pytest.raises(Unsupported, match="no dynamic"):
        check(backend, case)


def test_each_run_of_a_model_has_the_whole_time_limit():
    with started(local("Slow", timeout=1)) as backend:
        assert check(backend, GraphCase(CAST.model, CAST.inputs, [CAST.inputs] * 5)).exact == 12


def test_compiling_and_the_first_run_each_have_the_whole_time_limit():
    with started(local("Ponderous", timeout=2)) as backend:
        assert backend.run(ROOT.model, ROOT.inputs)["y"].tolist() == [1, 1]


@pytest.mark.parametrize("stage", ["compile", "run"])
def test_a_crash_names_its_stage(stage):
    with (
        started(local("Ponderous", fatal=stage)) as backend,
        pytest.raises(Failure, match=f"crash: in {stage}, the worker"),
    ):
        backend.run(ROOT.model, ROOT.inputs)
