"""The command, from the outside: what it prints, stores and exits with."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import pytest

from graphcert.cli import progress
from graphcert.cli.launching import run_pytest
from graphcert.interface.errors import Unavailable
from graphcert.suite.examination import Examination
from harnessing import command, in_process, local

ONE = "cast.float-to-int[float16-int8]"


def test_a_run_stores_the_contract_and_is_deaf_to_the_users_pytest_setup():
    Path("pytest.ini").write_text("[pytest]\naddopts = --collect-only\n")
    Path("conftest.py").write_text("raise SystemExit('never loaded')")
    done = command(
        *("run", "--backend", "reference", "--backend", "onnxruntime:optimization=off,label=ort", "--seed", 5),
        *("--only", ONE, "--only", "cast.stream[int8]", "--only", "rng.seed-repeats"),
        env=os.environ | {"PYTEST_ADDOPTS": "-k nothing", "CI": "true"},
    )
    assert (done.status, done.err, "Nothing of --only rng.seed-repeats was checked on ort" in done.out) == (3, "", True)
    results = done.results()
    assert [results[key] for key in ("format", "seed", "effort", "complete")] == [3, 5, "smoke", True]
    summary = {run["backend"]: [(r["verdict"], r["route"]) for r in run["results"]] for run in results["runs"]}
    assert summary == {
        "reference": [("pass", "direct"), ("pass", "native"), ("pass", "native")],
        "ort": [("pass", "direct"), ("pass", "lowered"), ("unsupported", "lowered")],
    }
    assert [run["kind"] for run in results["runs"]] == ["reference", "hardware"]
    assert "5 pass, 1 unsupported" in done.out
    assert sorted(path.name for path in Path().iterdir()) == ["conftest.py", "graphcert-results", "pytest.ini"]


def test_a_failure_is_shown_with_a_command_that_replays_it():
    done = command(
        "run", "--backend", local("Scaled"), "--only", "cast.int-to-float[int8-float32]", "--out", "my results"
    )
    assert done.status == 1
    replay = shlex.split(next(line for line in done.out.splitlines() if "graphcert check" in line))
    assert in_process(*replay[1:]).status == 1
    assert in_process(*replay[1:3], "--backend", "reference").status == 0
    assert Path(replay[2], "README.txt").exists()


def test_a_backend_that_supports_nothing_is_inconclusive_even_beside_one_that_passes():
    done = command(
        "run", "--backend", local("Nothing"), "--backend", "reference", "--only", ONE, "--only", "rng.dropout[m"
    )
    assert done.status == 3
    assert "supports nothing that was tried: no operators yet" in done.out


def test_an_interrupted_run_keeps_its_results_and_says_that_it_is_incomplete():
    arguments = ["run", "--backend", local("OnInt8", does="hang", pid_file="pids"), "--only", "cast.float-to-"]
    with subprocess.Popen(
        [sys.executable, "-m", "graphcert", *arguments], stdout=subprocess.PIPE, text=True
    ) as process:
        while not Path("pids").exists() and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        assert "The run is incomplete" in process.communicate(timeout=60)[0]
    results = json.loads(Path("graphcert-results/results.json").read_text())
    assert (process.returncode, results["complete"]) == (3, False)
    assert {result["verdict"] for result in results["runs"][0]["results"]} == {"pass"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run --backend onxruntime", "unknown backend 'onxruntime'; did you mean 'onnxruntime'?"),
        ("run --backend onnxruntime:optimisation=off", "unknown option 'optimisation'; did you mean 'optimization'?"),
        ("run --backend onnxruntime:optimization=9", "choose from off, basic, extended, all"),
        ("run --backend onnxruntime:provider=abacus", "no provider 'abacus'; choose from"),
        ("run --backend reference:timeout=soon", "timeout must be a number of seconds"),
        ("run --backend reference:python=/no/python", "cannot run python=/no/python"),
        ("run --backend reference:fast", "write each option as key=value"),
        ("run --backend reference --backend reference", "tell them apart with label=NAME"),
        ("run --backend local", "option factory is required"),
        ("run --backend local:factory=gone.py:make", "there is no file gone.py"),
        ("run --backend onnx-backend:module=json", "json has no `prepare`"),
        ("run --only casts", "unknown requirement 'casts'; did you mean 'cast'?"),
        ("run --only cast.float-to-int[float16-int9]", "did you mean 'cast.float-to-int[float16-int8]'?"),
        ("run --effort thorough", "choose from certify, ci, smoke"),
        ("run --seed -1", "seed must be a whole number from 0 up"),
        ("run --backnd reference", "--backend"),
        ("check nowhere", "there is no nowhere"),
    ],
)
def test_wrong_usage_gets_one_line(arguments, message):
    done = in_process(*arguments.split())
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert message in done.err
    assert not Path("graphcert-results").exists()


def test_a_missing_extra_gets_its_install_command(monkeypatch, tmp_path):
    Path("onnxruntime.py").write_text("raise ModuleNotFoundError(\"No module named 'onnxruntime'\")")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    done = in_process("run", "--backend", "onnxruntime")
    assert (done.status, done.err.count("\n")) == (2, 1)
    assert "install it with: pip install onnxruntime" in done.err


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    def install(name, source):
        info = tmp_path / "site" / f"{name}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[graphcert]\n{name} = {name}\n")
        (info.parent / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(info.parent)
        monkeypatch.setenv("PYTHONPATH", str(info.parent), prepend=os.pathsep)

    return install


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("absent_sdk", "import acme_sdk", "No module named 'acme_sdk'"),
        ("misspelt", "import graphcert\n@graphcert.hookimpl\ndef graphcert_backend(): pass", "'graphcert_backends'?"),
        ("confused", "import graphcert\n@graphcert.hookimpl\ndef graphcert_backends(): return [1]", "not int"),
    ],
)
def test_a_broken_plugin_stops_only_those_who_need_it(install_plugin, name, source, cause):
    install_plugin(name, source)
    needed, listing = in_process("run", "--backend", "acme"), in_process("backends", "--json")
    assert (needed.status, needed.err.count("\n")) == (2, 1)
    assert cause in needed.err
    assert f"pip uninstall {name}" in needed.err
    assert (listing.status, cause in listing.err) == (0, True)
    assert "reference" in [backend["name"] for backend in json.loads(listing.out)]


def test_a_plugin_adds_a_backend_and_a_requirement_and_receives_the_results(install_plugin):
    install_plugin(
        "acme",
        '''
import graphcert
from graphcert import strategies, testing

@graphcert.hookimpl
def graphcert_backends():
    return [graphcert.Registration("acme", "hardware", "graphcert_backends.reference:Reference")]

@graphcert.hookimpl
def graphcert_requirements():
    return ["acme"]

@graphcert.hookimpl
def graphcert_results(results, folder):
    (folder / "seen.txt").write_text(results["runs"][0]["results"][0]["verdict"])

cases = strategies.training_cases(precision="float32", optimizer="sgd")

@testing.requirement("acme.sgd", needs=["training"], cases=cases)
def test_sgd(backend, case):
    """SGD follows its equations."""
    return testing.check(backend, case)
''',
    )
    done = command("run", "--backend", "acme", "--only", "acme")
    assert (done.status, list(done.verdicts())) == (0, ["acme.sgd"])
    assert Path("graphcert-results/seen.txt").read_text() == "pass"


def test_requirements_are_listed_with_their_rules():
    rows = json.loads(in_process("requirements", "--json", "--only", "cast.").out)
    pairs = {
        row["id"].partition("[")[2] for row in rows if "-to-" in row["id"] or "bool" in row["id"].partition("[")[0]
    }
    assert len(pairs) == 13 * 13
    assert all(row["rule"].endswith(".") for row in rows)
    assert "[float16-int8]" in in_process("requirements").out


def test_listing_backends_imports_no_compiler():
    script = "import sys; from graphcert.cli import status_of; status_of(['backends']); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "onnx-reference" in modules
    assert not {"numpy", "hypothesis", "graphcert_backends.onnxruntime"} & set(modules)


@pytest.mark.thorough
@pytest.mark.parametrize("jobs", [1, 2])
def test_a_long_requirement_shows_how_far_it_is(jobs, monkeypatch):
    monkeypatch.setattr(progress, "_MOST_SILENT_SECONDS", 0.2)
    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0.1)
    done = in_process("run", "--backend", local("Slow", self_check="false"), "--only", "op.Relu[float32]", "-n", jobs)
    assert re.search(r"op\.Relu\[float32\]: case \d+ of about \d+, about \d+ s to go \(0 of 1 requirements", done.out)


def test_a_backend_that_is_lost_leaves_no_line_of_progress(monkeypatch):
    def lost(examination, cases):
        examination._terms.on_case(1, 5)
        raise Unavailable("it is gone")

    def lingering(certification, workers, listener):
        trouble = run_pytest(certification, workers, listener)
        monkeypatch.setattr(progress, "_MOST_SILENT_SECONDS", 0)
        time.sleep(0.2)
        return trouble

    monkeypatch.setattr(progress, "_REFRESH_SECONDS", 0.01)
    monkeypatch.setattr(Examination, "run", lost)
    monkeypatch.setattr(import_module("graphcert.cli.run"), "run_pytest", lingering)
    done = in_process("run", "--backend", "reference", "--only", ONE)
    assert "it is gone" in done.out + done.err
    assert "case 1 of" not in done.out
