"""A run that is stopped, or cannot write, keeps what it has finished and leaves nothing else behind."""

import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest

from graphcert.results.files import read_results
from harnessing import all_gone, command, in_process, launched, local, until

RUN = ("run", "--backend", local("Stalling", self_check="false"), "--only", "cast.float-to-")
OUT = Path("graphcert-results")


def finished():
    runs = read_results(OUT).runs if (OUT / "results.json").exists() else []
    return {result.id: result for run in runs for result in run.results if not result.is_provisional}


def family(pid):
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout.split()
    return [str(pid), *(each for child in children for each in family(child))]


@pytest.mark.parametrize(("name", "jobs"), [("SIGINT", 2), ("SIGTERM", 1), ("SIGKILL", 2)])
def test_a_signal_loses_nothing_and_leaves_no_process(name, jobs):
    Path("stall").touch()
    with launched(*RUN, "-n", jobs, start_new_session=True, env=os.environ | {"TMPDIR": "."}) as run:
        assert until(finished)  # which would raise on a file that is half written
        before = finished()
        Path("pids").write_text(" ".join(family(run.pid)))
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if name == "SIGINT" else os.kill)(run.pid, signal.Signals[name])
        output = run.communicate(timeout=60)[0]
    assert all_gone("pids")
    assert ("Traceback" in output, "The run is incomplete" in output) == (False, name != "SIGKILL"), output
    assert before.items() <= finished().items()
    verified = in_process("verify", OUT)
    assert (verified.status, bool(re.search(r"digest of the cases \w{64}", verified.out))) == (3, True)


def test_an_interrupt_inside_a_finaliser_is_not_lost():
    done = command("run", "--backend", local("Interrupted", isolate="false", self_check="false"), "--only", "cast.to-")
    assert (done.status, "The run is incomplete" in done.out) == (3, True)


def test_a_full_disk_ends_the_run_with_what_fitted():
    """A limit on the size of files stands in for it, which needs no privileges."""
    run = *RUN[:-1], "op."
    done = command(*run, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)))
    assert (done.err.count("\n"), "cannot write" in done.err, "The run is incomplete" in done.out) == (1, True, True)
    assert (before := finished())
    assert command(*run, "--resume").status == 1
    assert before.items() < finished().items()
    assert (in_process("verify", OUT).status, list(OUT.rglob(".*"))) == (0, [])


def test_a_folder_that_cannot_be_made_is_one_line():
    Path("file").write_text("mine")
    done = in_process("run", "--backend", "reference:isolate=false", "--out", "file/results")
    assert (done.status, done.err.count("\n"), "cannot write results to file/results" in done.err) == (2, 1, True)
    assert Path("file").read_text() == "mine"
