"""Run under either release: `judging.py FILE` prints the CPU time of judging its programs, and their number of steps.

The first run writes the programs into the file, so both releases judge the same ones.
"""

import gc
import sys
import time
from importlib import import_module
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

from graphcert.interface.codec import pack, unpack
from graphcert.oracle.lockstep import judge_transcript
from graphcert.tensors.draw import Scope
from harnessing import catalog, started

RULES = ("mixed-mode.optimizer[", "loss-scaling.backoff", "loss-scaling.histogram", "replication.reduction")
play = import_module("graphcert.running.play" if find_spec("graphcert.running") else "graphcert.driver.play").play

path = Path(sys.argv[1])
if not path.exists():
    chosen = [each for name, each in catalog().items() if name.startswith(RULES)]
    path.write_bytes(pack([case for each in chosen for case in islice(each.generated(0, Scope(21), 3), 1, 3)]))
gc.set_threshold(100_000)  # as the command does
seconds = steps = 0
with started("onnxruntime") as backend:
    for case in unpack(path.read_bytes()):
        transcript, start = play(backend, case), time.process_time()
        steps += len(judge_transcript(transcript, backend.description.numerics).skipped)
        seconds += time.process_time() - start
print(seconds, steps)
