"""A new vendor's first steps, as the README gives them, from the built wheel."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

import pytest

from harnessing import in_process

ROOT = Path(__file__).parents[2]


@pytest.fixture
def shell(tmp_path):
    """In an environment that has the wheel, and borrows its dependencies from ours so that it needs no network."""
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}
    environment |= {"PATH": f"{tmp_path}/env/bin:{os.environ['PATH']}", "PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1"}

    def run(script):
        pip = 'pip() { python -m pip "$@" -q --no-build-isolation --ignore-installed; }'
        return subprocess.run(
            ["bash", "-c", f"{pip}\n{script}"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
    assert run("pip install *.whl").returncode == 0
    return run


def test_from_scaffold_to_report(shell, tmp_path):
    steps = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1].splitlines()
    done = shell("".join(f"{step}\necho status $?\n" for step in [*steps, "python -m pytest"]))
    assert re.findall(r"^status (\d+)", done.stdout, re.MULTILINE) == list("01000000"), done.stdout + done.stderr
    assert "QuantizeLinear" in done.stdout
    results = tmp_path / "acme/graphcert-results"
    assert json.loads((results / "certificate.json").read_text())["runs"][0]["claims"][0]["state"] == "holds"
    assert "int8@1" in (results / "report.html").read_text()
    assert str(tmp_path) in shell("python -c 'import graphcert; print(graphcert.__file__)'").stdout


@pytest.mark.parametrize("name", ["reference", "a b", "../x", "9lives", "taken"])
def test_a_bad_name_or_a_used_folder_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("taken").mkdir()
    Path("taken/README.md").write_text("mine")
    assert in_process("new-backend", name).status == 2
    assert [path.name for path in tmp_path.rglob("*")] == ["taken", "README.md"]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_our_workflow_and_the_scaffolds_are_valid(tmp_path):
    assert in_process("new-backend", "acme-npu", "--out", tmp_path).status == 0
    subprocess.run(
        ["actionlint", *(path for at in (ROOT, tmp_path) for path in at.glob(".github/workflows/*"))], check=True
    )


def test_tox_tries_the_lowest_versions_that_are_declared():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    lowest = [each.partition(",")[0].replace(">=", "==") for each in declared]
    assert [each for each in lowest if each not in (ROOT / "tox.ini").read_text()] == []
