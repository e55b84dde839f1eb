"""The tutorial, followed block by block. Each command must print what the page shows."""

import doctest
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pages import ROOT

BLOCK = re.compile(r"(?:as `([\w.]+)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def timeless(text):
    return re.sub(r"\([\d.]+ s\)", "", text)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the evaluator's bug depends on the processor")
@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="ssh-keygen is not installed")
def test_the_tutorial_prints_what_it_shows(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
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
                done = subprocess.run(["bash", "-c", line], cwd=tmp_path, capture_output=True, text=True, timeout=120)
                assert (done.returncode, done.stderr) == (int("FAIL" in shown), ""), line
                flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
                assert doctest.OutputChecker().check_output(timeless(shown), timeless(done.stdout), flags), done.stdout
    assert (tmp_path / "release/report.html").exists()
