"""Every command in the manual's shell blocks, on fewer cases. It needs the compilers, so `.ci/run` names this file."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pytest

from graphcert.suite.catalog import select
from harnessing import catalog, model
from lab import running_lab
from pages import PAGES, ROOT, blocks, example

# What `.ci/run` does itself, the blocks that other tests run word for word, and what downloads models.
ELSEWHERE = r"export_(models|architectures)|patterns\.py|pip install|pytest -n auto|tox -e|\.ci/run"
ELSEWHERE += r"|pytest --graphcert-backend onnxruntime$"
SHORTER = {
    "--seconds 600": "--seconds 2",
    "false_alarms.py 50000": "false_alarms.py 50",
    "onnxscript graph op": "onnxscript 'graph.every-miss[clamp]'",
    "models/resnet18-qdq.onnx": "model.onnx",
    "tests/benchmark": "tests/benchmark hunt",
    "harness/": f"{ROOT}/harness/",
    "onnxruntime-web": "--ignore-scripts onnxruntime-web@1.31.1",
}
DRAFT = "graphcert run --backend acme --claim int8@1 --write-waivers waivers.toml --out last-release"
# What a page takes to have happened.
BEFORE = dict.fromkeys(("certify.md", "run.md"), f"{DRAFT}; sed -i 's/Not yet explained/Known/' waivers.toml")
MUST_SUCCEED = r"run .*--known-bugs|graphcert (sign|verify|export|judge)|runner\.mjs|^npm|^ssh-keygen"
NEEDS_A_GPU = "device=GPU"
EMBEDDING = (
    "(int64[batch_size, 3] input_ids) => (float[batch_size, 3] y) <float[2] w = {1, 2}> { y = Gather(w, input_ids) }"
)


def commands(page):
    chosen = blocks(page, "sh")[:1] if page.name == "README.md" else blocks(page, "sh")  # the rest is the first steps
    lines = (line.partition("#")[0].split("&&")[-1].strip() for block in chosen for line in block.splitlines())
    return [line.removeprefix(".venv/bin/") for line in lines if line and not re.search(ELSEWHERE, line)]


def shortened(line):
    def first_match(match):
        return f"--only '{select(catalog().values(), [match[1]], 'smoke')[0].id}'"

    for long, short in SHORTER.items():
        line = line.replace(long, short)
    if "[" not in line:  # one whole id is quick, and may need the effort to fail
        line = line.replace("--effort ci", "--effort smoke")
    if "--shard" not in line and "hunt" not in line:
        line = re.sub(r"--only '?([^' ]+)'?", first_match, line)
    if line.startswith("graphcert run") and not re.search("--only|--claim", line):
        return f"{line} --only 'cast.chain[any]'"
    return f"{line} --graphcert-only cast.chain" if line.startswith("pytest") else line


@pytest.fixture
def desk(tmp_path, monkeypatch):
    """A folder with the files that the pages take for granted, and the plugin of connect.md."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    adapter, plugin = example("connect.md", "def compile"), example("connect.md", "Registration")
    ((name, module),) = tomllib.loads(*blocks("connect.md", "toml"))["project"]["entry-points"]["graphcert"].items()
    Path("adapter.py").write_text(adapter)
    Path("tool.py").write_text(example("connect.md", "def optimize"))
    shutil.copy(ROOT / "docs/examples/runner.mjs", tmp_path)
    Path(f"{module}.py").write_text(plugin)
    Path("acme-1.dist-info").mkdir()
    Path("acme-1.dist-info/METADATA").write_text("Name: acme\nVersion: 1\n")
    Path("acme-1.dist-info/entry_points.txt").write_text(f"[graphcert]\n{name} = {module}\n")
    onnx.save(model(EMBEDDING), "model.onnx")
    np.save("ids.npy", np.array([[0, 1, 1]]))
    return tmp_path


def status_of(line):
    done = subprocess.run(["bash", "-c", line], capture_output=True, text=True, timeout=600)
    print(f"$ {line}\n{done.stdout}{done.stderr}")
    assert "Traceback" not in done.stderr
    return done.returncode


@pytest.mark.parametrize("page", list(filter(commands, PAGES)), ids=lambda page: page.name)
def test_each_command_reaches_a_verdict(page, desk, tmp_path_factory):
    if page.name in BEFORE:
        assert status_of(shortened(BEFORE[page.name])) == 0
    for line in map(shortened, commands(page)):
        if "findings/NAME" in line:
            line = line.replace("graphcert-results/findings/NAME", str(next(desk.rglob("finding.json")).parent))
        if "ssh=" in line:
            with running_lab(tmp_path_factory.mktemp("lab"), desk / "leases") as lab:
                options = ",".join(f"{key}={value}" for key, value in lab.reached().items())
                assert status_of(re.sub(r"ssh=\S+", options, line)) in (0, 1)
        else:
            allowed = (0, 1, 2) if NEEDS_A_GPU in line else (0,) if re.search(MUST_SUCCEED, line) else (0, 1)
            assert status_of(line) in allowed


def test_the_example_of_inductors_bug_prints_what_its_comment_says():
    done = subprocess.run(
        [sys.executable, "-c", *blocks("bugs/frameworks.md", "python")], capture_output=True, text=True
    )
    assert re.fullmatch(r"tensor\(\[1\., +inf\]\) tensor\(\[1\.0004e\+00, 1\.0000e\+06\]\)\n", done.stdout), done
