"""This checkout beside the release that users have, in turns."""

import atexit
import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

from meter import Cost, graphcert

RELEASE = "f4d6e23"
ROOT = Path(__file__).parents[3]
RUN = "run --backend onnxruntime"


@cache
def _released():
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return Path(folder)


def _using(root):
    folders = "harness", "backends", "conformance", "harness/tests/support"
    return patch.dict(os.environ, PYTHONPATH=os.pathsep.join(str(root / each) for each in folders))


def _in_turns(measure, turns):
    """The least of each, the release first: other load only ever adds time."""
    results = [], []
    for _ in range(turns):
        for root, own in zip((_released(), ROOT), results, strict=True):
            with _using(root):
                own.append(measure())
    return [min(own, key=lambda cost: getattr(cost, "cpu", cost)) for own in results]


def _compared(line, target, turns, shards=1):
    then, now = Cost(), Cost()
    for shard in range(1, shards + 1):
        part = f"{line} --shard {shard}/{shards}" if shards > 1 else line
        for total, cost in zip((then, now), _in_turns(partial(graphcert, part), turns), strict=True):
            total.cpu += cost.cpu
            total.cases += cost.cases
    counts = f" ({then.cases:,} and {now.cases:,} cases)" if now.cases else ""
    yield f"graphcert {line}: {then.cpu:.1f} s of CPU in {RELEASE}, {now.cpu:.1f} s now{counts}"
    yield f"{now.cpu / then.cpu:.2f} times as long (target: at most {target})"


def released(line):
    with _using(_released()):
        return graphcert(line)


def step():
    def seconds():
        script = Path(__file__).with_name("judging.py")
        done = subprocess.run([sys.executable, script, Path(folder, "programs")], stdout=subprocess.PIPE, check=True)
        total, steps = map(float, done.stdout.split())
        return total / steps

    with tempfile.TemporaryDirectory() as folder:
        then, now = _in_turns(seconds, 3)
    yield f"judging a training step: {1000 * then:.1f} ms in {RELEASE}, {1000 * now:.1f} ms now"
    yield f"{then / now:.2f} times as fast (target: at least 2)"


def smoke():
    return _compared(RUN, 1, turns=2)


def ci():
    """In shards, since the machine's speed drifts within the minutes that a whole run takes."""
    return _compared(f"{RUN} --effort ci", 1.5, turns=1, shards=6)


def models():
    for path in (Path("models", name).resolve() for name in ("resnet18-float32.onnx", "minilm.onnx")):
        if path.exists():
            yield from _compared(f"check {path} --backend onnxruntime", 1, turns=2)
        else:
            yield f"there is no {path}; harness/tests/measure/export_models.py writes it"
