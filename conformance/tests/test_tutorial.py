"""The README's first command, and the tutorial block by block. Each command must print what the page shows."""

import doctest
import os
import platform
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from pages import ROOT, blocks

BLOCK = re.compile(r"(?:as `([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def require_output(line, shown, folder):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", line], cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (int("FAIL" in shown), ""), line
    wanted, printed = (re.sub(r"\([\d.]+ s\)", "", text) for text in (shown, done.stdout))
    assert doctest.OutputChecker().check_output(wanted, printed, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE), (
        printed
    )


def test_the_readmes_first_command_prints_what_it_shows(tmp_path):
    if not version("onnxruntime").startswith("1.32."):
        pytest.skip("the command installs another onnxruntime")
    line = re.search(r"bin/(graphcert run .*)", blocks(ROOT / "README.md", "sh")[0])[1]
    require_output(line, *blocks(ROOT / "README.md", "text"), tmp_path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the evaluator's bug depends on the processor")
@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="ssh-keygen is not installed")
def test_the_tutorial_prints_what_it_shows(tmp_path):
    adapter = Path(shutil.copy(ROOT / "docs/examples/acme.py", tmp_path))
    for name, language, text in BLOCK.findall((ROOT / "docs/tutorial.md").read_text()):
        if name:
            (tmp_path / name).write_text(text)
        elif language == "python":
            assert text in adapter.read_text()
        elif language == "diff":
            adapter.write_text(adapter.read_text().replace(*(line[1:] for line in text.splitlines())))
        else:
            for line, shown in (step.split("\n", 1) for step in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]):
                require_output(line, shown, tmp_path)
    assert (tmp_path / "release/report.html").exists()
