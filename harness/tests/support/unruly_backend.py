"""A backend that does what UNRULY says, as `stage deed`. It comes from the environment, so as to reach the import."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

from graphcert_backends.reference import Reference

STAGE, DEED = os.environ["UNRULY"].split()
kept = []


def leave_children():
    """One stays in the process group. The other is a daemon, with a session of its own and no parent."""
    child = subprocess.Popen(["sleep", "600"])
    daemon = subprocess.check_output("sleep 600 >/dev/null & echo $!", shell=True, start_new_session=True, text=True)
    with Path("pids").open("a") as file:
        file.write(f"{os.getpid()} {child.pid} {daemon}")


DEEDS = {
    "dies": lambda: ctypes.string_at(0),
    "hangs": lambda: ctypes.PyDLL(None).sleep(600),  # with the interpreter's lock, so nothing can step in
    "exits": lambda: sys.exit(9),
    "floods": lambda: os.write(1, b"x" * 20_000_000),
    "gulps": lambda: kept.append(b"x" * (300 << 20)),
    "behaves": lambda: None,
}


def reach(stage):
    if stage == STAGE:
        if sys.platform == "linux":  # elsewhere a daemon cannot be found
            leave_children()
        DEEDS[DEED]()


reach("import")


class Unruly(Reference):
    def open(self, program):
        reach("compile")
        session = super().open(program)
        run = session.run
        session.run, session.close = lambda inputs: reach("run") or run(inputs), lambda: reach("close")
        return session
