import os
import signal
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from graphcert.hunt import hunter, large, triage
from graphcert.ops.registry import OPERATORS
from lab import SSHD, running_lab

# A shell starts a background job with Ctrl-C ignored, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# Hundreds of commands and workers would each compile all our modules again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GRAPHCERT_LEASES", str(tmp_path / "leases"))


@pytest.fixture
def operators():
    """The registry, which is put back afterwards in its order too, since a seed's cases depend on that."""
    with patch.dict(OPERATORS):
        yield OPERATORS


@pytest.fixture
def lab(tmp_path, tmp_path_factory):
    if not SSHD:
        pytest.skip("sshd is not installed")
    with running_lab(tmp_path_factory.mktemp("lab"), tmp_path / "leases") as started:
        yield started


@pytest.fixture
def counted_time(monkeypatch):
    """A hunt in this process makes a hundred draws for each of its seconds, however busy the machine is."""
    clock, draw = SimpleNamespace(now=0.0), hunter.Hunter._next
    clock.monotonic = lambda: clock.now

    def counted(self):
        clock.now += 0.01
        return draw(self)

    monkeypatch.setattr(hunter.Hunter, "_next", counted)
    for module in (hunter, large, triage):
        monkeypatch.setattr(module, "time", clock)
