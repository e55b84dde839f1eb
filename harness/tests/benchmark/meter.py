"""Time and memory of commands, and of work in this process, always with the child processes."""

import contextlib
import os
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from graphcert.isolation.worker import descendants
from harnessing import Finished


@dataclass
class Cost:
    cpu: float = 0.0
    wall: float = 0.0
    cases: int = 0

    @property
    def rate(self):
        return self.cases / self.cpu

    def __str__(self):
        return f"{self.cases:,} cases in {self.cpu:.1f} s of CPU, {self.rate:,.1f} a second"


def _cpu_seconds():
    """The system adds a child's time to ours only when it ends, so living ones are read from /proc."""
    ended = sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    fields = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in descendants(os.getpid()))
    return ended + sum(sum(map(int, each[11:15])) for each in fields) / os.sysconf("SC_CLK_TCK")


@contextlib.contextmanager
def metered(cost=None):
    """Adds to the cost, so that two things can be measured in turns and meet the same load."""
    cost, cpu, wall = cost or Cost(), _cpu_seconds(), time.monotonic()
    yield cost
    cost.cpu += _cpu_seconds() - cpu
    cost.wall += time.monotonic() - wall


def python(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        with metered() as cost:
            done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
        if done.returncode not in ((0,) if "--known-bugs" in arguments else (0, 1)):
            raise SystemExit(f"{' '.join(arguments)} ended with status {done.returncode}:\n{done.stdout}{done.stderr}")
        if Path(folder, "graphcert-results", "results.json").exists():
            runs = Finished.results(Path(folder, "graphcert-results"))["runs"]
            cost.cases = sum(result["cases"] for run in runs for result in run["results"])
    return cost


def graphcert(line):
    return python("-m", "graphcert", *line.split())


def peak_mib(line):
    """The most that the command's own process held, and any one of its workers."""
    program = (
        "import gc, resource, sys; from graphcert.cli import status_of; gc.set_threshold(100_000); "
        "status = status_of(sys.argv[2:]); peaks = (resource.getrusage(who).ru_maxrss >> 10 for who in (0, -1)); "
        "print(*peaks, file=open(sys.argv[1], 'w'), flush=True); sys.exit(status)"
    )
    with tempfile.NamedTemporaryFile("r") as file:
        return python("-c", program, file.name, *line.split()), *map(int, file.read().split())


def resident_mib(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * resource.getpagesize() / 2**20
