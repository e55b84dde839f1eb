"""Each misdeed at each stage has the right outcome, and leaves no process behind."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

from graphcert import Observe, Program, SetupError
from graphcert.isolation import connection
from graphcert.testing import Failure, GraphCase, Run, TrainingCase, check
from harnessing import all_gone, command, launched, local, model, started, until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows a process's descendants")

NEGATION = model("(float[2] x) => (float[2] y) { y = Neg(x) }")
SESSION = TrainingCase(Program(NEGATION, observe={"y": Observe()}), [Run({"x": np.ones((1, 1, 1, 2), np.float32)})])
STAGES = ("import", "compile", "run", "close")
MESSAGES = {
    "dies": "killed by SIGSEGV",
    "hangs": "no answer within",
    "exits": "exited with status 9",
    "gulps": "memory limit of 250 MiB",
}


@pytest.fixture
def unruly(monkeypatch, stage, deed):
    monkeypatch.setenv("UNRULY", f"{stage} {deed}")
    if (stage, deed) == ("import", "hangs"):
        monkeypatch.setattr(connection, "LEAST_START_SECONDS", 5)
    yield local("Unruly", "unruly_backend", memory_limit=250, timeout=1 if deed == "hangs" else 60)
    assert all_gone("pids")


@pytest.mark.parametrize("deed", MESSAGES)
@pytest.mark.parametrize("stage", STAGES[:1])
def test_at_import_it_is_a_set_up_error(unruly, deed):
    with pytest.raises(SetupError, match=f"while starting, .*{MESSAGES[deed]}"):
        started(unruly)


@pytest.mark.parametrize("deed", MESSAGES)
@pytest.mark.parametrize("stage", STAGES[1:])
def test_later_it_fails_the_case(unruly, stage, deed):
    with started(unruly) as backend, pytest.raises(Failure, match=MESSAGES[deed]) as caught:
        check(backend, SESSION)
    assert caught.value.cause == ("timeout" if deed == "hangs" else "crash")
    assert caught.value.details["stage"] == {"compile": "open"}.get(stage, stage)


@pytest.mark.parametrize("deed", ["floods"])
@pytest.mark.parametrize("stage", STAGES)
def test_output_and_children_do_no_harm(unruly):
    with started(unruly) as backend:
        assert check(backend, SESSION).exact == 2


@pytest.mark.parametrize(("stage", "deed"), [("compile", "hangs")])
def test_nobody_outlives_a_harness_that_is_killed(unruly):
    with launched("run", "--backend", unruly, "--only", "cast.stream", env=os.environ | {"TMPDIR": "."}) as process:
        assert until(lambda: Path("pids").exists() and Path("pids").read_text())
        process.send_signal(signal.SIGKILL)


def test_a_compiled_model_that_crashes_when_it_is_freed_fails_its_own_case():
    with started(local("Brittle")) as backend, pytest.raises(Failure, match=r"in release, .* SIGSEGV"):
        check(backend, GraphCase(NEGATION, {"x": np.ones(2, np.float32)}))


def test_a_backend_that_fails_every_case_gets_one_case_a_requirement_and_one_group():
    done = command("run", "--backend", local("Throwing"), "--only", "op.Neg", "--only", "op.Abs", "--effort", "certify")
    results = [result for result in done.verdicts().values() if result["verdict"] != "unsupported"]  # by opset
    assert (done.status, len(results) > 15) == (1, True)
    assert {(result["cause"], result["cases"]) for result in results} == {("refused", 1)}
    assert done.out.count("FAIL ") == 1
