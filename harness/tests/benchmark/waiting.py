"""What packs, the cache and compiling without the device spare."""

import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import releases
import rivals
from harnessing import local
from meter import graphcert


def _first_and_again(line):
    with tempfile.TemporaryDirectory() as folder, patch.dict(os.environ, GRAPHCERT_CACHE=folder):
        return graphcert(line), graphcert(line)


def op():
    selection = "--only op --effort ci"
    first, again = _first_and_again(f"run --backend onnxruntime --known-bugs {selection}")
    theirs, then = rivals.node_tests(), releases.released(f"{releases.RUN} {selection}")
    yield f"onnx.backend.test under unittest: {theirs}"
    yield f"{selection} in {releases.RELEASE}: {then}"
    yield f"on an empty cache: {first}; {first.rate / then.rate:.2f} times that rate"
    yield f"again: {again}; {again.rate / theirs.rate:.1f} times the rate of the node tests"


def packs():
    for selection in ("core@1 --effort ci", "core@1", "float16@1 --effort ci"):
        counts = []
        for size in (1, 32):
            with tempfile.NamedTemporaryFile() as log:
                spec = local("Counted", "slow_backends", log=log.name, pack=size)
                graphcert(f"run --backend {spec} --claim {selection}")
                counts.append(len(Path(log.name).read_text().splitlines()))
        yield f"{selection}: {counts[0]:,} compiles, and {counts[1]:,} with pack=32"


def iree():
    """On a part of the claim, and not a shard, which would compile the other shards' cases in its packs too."""
    line = "run --backend iree --claim core@1 --effort ci --only op.S --only op.T --only graph.idiom[c"
    then, (first, again) = releases.released(line), _first_and_again(line)
    yield f"{line} in {releases.RELEASE}: {then}"
    yield f"on an empty cache: {first}; {then.rate / first.rate:.2f} times the time for a case"
    yield f"again: {again}; {then.rate / again.rate:.2f} times"


def device():
    """One job is run without the wait, and a second is then added for each compile, which is all that it would wait."""
    for selection in ("--only op --only cast --inference-only", "--claim core@1 --effort ci"):
        with tempfile.NamedTemporaryFile() as log:
            line = f"run {selection} --backend {local('Apart', 'slow_backends', log=log.name)}"
            one = graphcert(line).wall + Path(log.name).read_text().count("save")
            eight = graphcert(f"{line},seconds=1 -n 8").wall
        yield f"{selection}: {one:.0f} s with one job, and {eight:.0f} s with 8; {one / eight:.1f} times as fast"


PARTS = op, packs, iree, device
