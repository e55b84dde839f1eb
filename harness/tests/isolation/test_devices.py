"""Leases, resets and lab machines: nothing is shared, nothing is lost, and nothing is left behind."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from graphcert.interface.errors import Unavailable
from graphcert.isolation import remote
from graphcert.isolation.leases import Lease
from graphcert.testing import Failure, GraphCase, check
from harnessing import (
    Finished,
    all_gone,
    command,
    examine,
    in_process,
    launched,
    local,
    model,
    not_passed,
    started,
    until,
)

FIRST, SECOND = "cast.float-to-int[float32-int8]", "cast.float-to-int[float32-uint8]"
TO_UINT8 = GraphCase(model("(float[2] x) => (uint8[2] y) { y = Cast<to=2>(x) }"), {"x": np.ones(2, np.float32)})


def card(**options):
    return local("Card", "device_backends", folder=Path.cwd(), **options)


def stalled(spec):
    """A run that has one result, and is stuck in its second requirement. Also its worker, and the worker's parent."""
    Path("stall").touch()
    run = launched("run", "--backend", spec, "--only", FIRST, "--only", SECOND)
    assert until(lambda: run.poll() is not None or (Path("pids").exists() and Path("pids").read_text()))
    assert run.poll() is None, run.stdout.read()
    return run, *map(int, Path("pids").read_text().split())


def verdicts():
    return {name: result["verdict"] for name, result in Finished(0, "", "").verdicts().items()}


def is_free():
    lease = Lease(["card0"], 10)
    lease.extend(1)
    lease.end(clean=True)
    return True


def test_runs_share_a_host_but_never_a_device():
    with ThreadPoolExecutor() as pool:
        runs = list(
            pool.map(lambda seed: examine(card(count=2), "cast.int-to-int[int8", seed=seed, effort="ci"), range(3))
        )
    assert [not_passed(results) for results in runs] == [{}] * 3
    assert {"use card0", "use card1"} < set(Path("log").read_text().splitlines())
    assert "reset" not in Path("log").read_text()


def test_a_program_gets_a_device_for_each_replica_or_is_unsupported():
    name = "replication.input-gradient"
    assert examine(card(count=8, isolate="false"), name)[name].verdict == "pass"
    assert "use card0 card1" in Path("log").read_text()
    assert "needs 2 devices" in examine(card(count=1, isolate="false"), name)[name].message


def test_a_crash_is_followed_by_a_reset():
    Path("crash").touch()
    with started(card()) as backend:
        with pytest.raises(Failure, match="SIGSEGV"):
            check(backend, TO_UINT8)
        assert Path("log").read_text().splitlines() == ["use card0", "reset card0"]
        assert check(backend, TO_UINT8).exact == 2


def test_a_lease_is_waited_for_up_to_a_limit_and_freed_when_its_holder_dies():
    run, *_ = stalled(card())
    with run:
        done = command("run", "--backend", card(lease_wait=0.2), "--only", FIRST, "--out", "other")
        assert (done.status, "others have held the devices" in done.err) == (3, True)
        run.kill()
    assert all_gone("pids")
    assert verdicts() == {FIRST: "pass"}
    with started(card(lease_wait=10)) as backend:
        assert check(backend, TO_UINT8).exact == 2
    assert "reset card0" in Path("log").read_text()


def test_over_ssh_the_results_are_the_local_ones(lab):
    def results(**options):
        found = examine(
            local("Coarse", **options), "cast.stream", "cast.int-to-float[int32", "rng.dropout[float32]", reduce=True
        )
        return [(name, each.verdict, each.digest, each.signatures) for name, each in found.items()]

    there = results(**lab.reached())
    assert there == results(isolate="false")
    assert {"pass", "fail"} == {verdict for _, verdict, *_ in there}
    assert until(lambda: not any((lab.folder / "tmp").iterdir()))


@pytest.mark.parametrize(("does", "cause"), [("segfault", "crash"), ("hang", "timeout")])
def test_the_far_side_keeps_the_deadline_and_sends_back_the_traces(lab, does, cause):
    case = GraphCase(model("(float[2] x) => (int8[2] y) { y = Cast<to=3>(x) }"), TO_UINT8.inputs)
    with started(local("OnInt8", does=does, pid_file=Path.cwd() / "pids", timeout=2, **lab.reached())) as backend:
        with pytest.raises(Failure) as caught:
            check(backend, case)
        assert (caught.value.cause, caught.value.dumps) == (cause, {"pass.ir": b"after fusion"})
        assert "lowering the int8 cast" in caught.value.details["output"]
        assert all_gone("pids")


@pytest.mark.parametrize("victim", ["connection", "worker", "relay"])
def test_what_is_killed_in_mid_run_is_started_again(lab, victim):
    run, worker, relay = stalled(card(**lab.reached()))
    with run:
        ssh = int(subprocess.check_output(["pgrep", "-P", str(run.pid), "-x", "ssh"]))
        os.kill({"connection": ssh, "worker": worker, "relay": relay}[victim], signal.SIGKILL)
        assert "the case was run again" in run.communicate(timeout=120)[0]
    assert (run.returncode, verdicts()) == (0, {FIRST: "pass", SECOND: "pass"})
    assert all_gone("pids")
    assert is_free()
    assert until(lambda: not any((lab.folder / "tmp").iterdir()))


def test_a_killed_harness_leaves_nothing_on_the_far_side_and_can_resume(lab):
    run, *_ = stalled(card(**lab.reached()))
    with run:
        run.kill()
    assert all_gone("pids")
    first = Finished(0, "", "").verdicts()[FIRST]
    done = command("run", "--backend", card(**lab.reached()), "--only", FIRST, "--only", SECOND, "--resume")
    assert (done.status, done.verdicts()[FIRST], done.verdicts()[SECOND]["verdict"]) == (0, first, "pass")


def test_a_host_that_stays_away_is_not_the_compilers_failure(lab, monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0, 0))
    with started(card(**lab.reached())) as backend:
        lab.server.terminate()
        lab.server.wait()
        subprocess.run(["pkill", "-P", str(os.getpid()), "-x", "ssh"], check=True)
        with pytest.raises(Unavailable, match="did not restore it"):
            check(backend, TO_UINT8)


def test_a_profile_holds_over_ssh(lab):
    Path("card.toml").write_text("opset = 17")
    with started(card(profile="card.toml", **lab.reached())) as backend:
        assert backend.description.opset == 17


def test_an_unknown_host_key_is_refused(lab):
    done = in_process("run", "--backend", card(**lab.reached("stranger")))
    assert (done.status, "Host key verification failed" in done.err) == (2, True)


def test_a_version_mismatch_is_named_at_the_handshake(lab):
    Path("old/onnx-1.12.0.dist-info").mkdir(parents=True)
    Path("old/onnx-1.12.0.dist-info/METADATA").write_text("Name: onnx\nVersion: 1.12.0\n")
    wrapper = Path("my python").resolve()
    wrapper.write_text(f'#!/bin/sh\nPYTHONPATH="{Path("old").resolve()}" exec "{sys.executable}" "$@"\n')
    wrapper.chmod(0o755)
    done = in_process("run", "--backend", card(**lab.reached(python=wrapper)))
    assert (done.status, "it has onnx 1.12.0, and the worker needs 1.16 or later" in done.err) == (2, True)


def test_two_backends_on_one_device_are_compared_unless_each_expects_it_alone():
    run = "run", "--backend", card(lease_wait=1), "--only", FIRST, "--against"
    done = command(*run, local("SharedCard", "device_backends", lease_wait=1))
    assert (done.status, done.verdicts()[FIRST]["ulp"]) == (0, 0)
    assert "each would wait for card0" in in_process(*run, card(label="golden")).err
