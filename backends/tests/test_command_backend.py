"""A runtime behind a command."""

import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

from graphcert import Unsupported
from graphcert.testing import Failure, GraphCase, check
from harnessing import HERE, examine, in_process, model, not_passed, started

X = {"x": np.float32([1, -2])}
NEGATION = GraphCase(model("(float[2] x) => (float[2] y) { y = Neg(x) }"), X, [{"x": np.float32([3, 4])}])
MAGNITUDE = GraphCase(model("(float[2] x) => (float[2] y) { y = Abs(x) }"), X)


def spec(mistake, serve=True, more=""):
    words = shlex.join([sys.executable, str(HERE / "folder_runner.py"), mistake])
    return f"command:run={words}{more},serve={serve},isolate=false"


def test_one_process_serves_the_cases_of_requirements():
    assert not_passed(examine(spec("none"), "op.Neg[float32]", "op.Split[float32]", "cast.int-to-int[int8")) == {}


@pytest.mark.parametrize(
    ("mistake", "cause", "words"),
    [
        ("wrong-later", "wrong-value", "must be"),
        ("throws", "refused", "status 3: no unit for Neg"),
        ("dies", "crash", "SIGSEGV"),
        ("idles", "wrong-type", "did not write test_data_set_0/output_0.pb"),
        ("garbles", "wrong-type", "output_0.pb"),
    ],
)
def test_each_way_to_go_wrong_is_a_failure_and_the_next_case_runs(mistake, cause, words):
    with started(spec(mistake)) as backend:
        with pytest.raises(Failure, match=words) as caught:
            check(backend, NEGATION)
        assert (caught.value.cause, check(backend, MAGNITUDE).decided) == (cause, 2)


def test_the_command_gets_a_folder_and_no_shell_and_77_is_unsupported():
    shell_line = spec("refuses", serve=False, more=" ; touch $(touch corrupted) > corrupted")
    with started(shell_line) as backend, pytest.raises(Unsupported, match="no unit for Neg"):
        check(backend, NEGATION)
    assert not Path("corrupted").exists()


@pytest.mark.parametrize(
    ("run", "words"), [("no-such-runner", "no program"), ("sh 'x", "split"), ("true", "did not write"), ("", "run")]
)
def test_a_command_that_cannot_work_is_one_line(run, words):
    done = in_process("run", "--backend", f"command:run={run},isolate=false")
    assert (done.status, done.err.count("\n"), words in done.err) == (2, 1, True)
