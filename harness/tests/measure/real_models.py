"""Misses and false alarms of `graphcert check` on the models that `export_models.py` writes.

real_models.py MODEL right SPEC SEED...     the verdicts on a backend that is taken to be right
real_models.py MODEL hidden|always COUNT    with one of up to COUNT layers 1.5 times too large, each in turn
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

sys.path.append(str(Path(__file__).parents[1] / "support"))
from graphcert.estimates.perturbation import Perturber
from graphcert.interface.codec import digest
from graphcert.modelcheck import blame
from harnessing import in_process, local

LAYERS = ("Conv", "ConvInteger", "Gemm", "MatMul", "MatMulInteger")


def check(path, spec, seed=0):
    with tempfile.TemporaryDirectory() as out:
        started = time.monotonic()
        done = in_process(
            "check", path, "--backend", f"{spec}{',' if ':' in spec else ':'}timeout=300", "--seed", seed, "--out", out
        )
        assert "Traceback" not in done.err, done.err
        results = json.loads(Path(out, "results.json").read_text())["runs"][0]["results"]
    return done.status, results, time.monotonic() - started


def remember_what_repeats():
    """A hidden fault leaves the run that returns every tensor as it is, and so all that is worked out from it."""
    known, judge_nodes, ensembles = {}, blame.judge_nodes, Perturber.ensembles

    def judged(trial, graph, observed, may_run=True):
        if not may_run:  # a trial of other declarations on the same values
            return judge_nodes(trial, graph, observed, may_run)
        if known.get("witness") != (key := digest(dict(observed))):
            known.clear()
            known.update(witness=key, coverage=judge_nodes(trial, graph, observed))
        return known["coverage"]

    def estimated(self, wanted, restarts=None):
        if restarts is not None:
            return ensembles(self, wanted, restarts)
        if "ensembles" not in known:
            known["ensembles"] = list(ensembles(self, wanted))
        return known["ensembles"]

    blame.judge_nodes, Perturber.ensembles = judged, estimated


def faults(path, hidden, count):
    graph = onnx.load(path).graph
    returned = {value.name for value in graph.output} if hidden else ()
    layers = [node.name for node in graph.node if node.op_type in LAYERS and node.output[0] not in returned]
    del graph
    remember_what_repeats()
    for at in np.linspace(0, len(layers) - 1, min(count, len(layers))).round().astype(int):
        status, results, _ = check(path, local("Scaled", "corrupted_backends", nodes=layers[at], hidden=hidden))
        failed = [result for result in results if result["verdict"] == "fail"]
        is_named = any(repr(layers[at]) in result["message"].splitlines()[0] for result in failed)
        found = f"status {status}, {'named' if is_named else 'not named'}, {[each['id'] for each in failed]}"
        print(f"{at + 1}/{len(layers)} {layers[at]}: {found}", flush=True)


if __name__ == "__main__":
    path, mode, *arguments = sys.argv[1:]
    if mode == "right":
        for seed in arguments[1:]:
            status, results, seconds = check(path, arguments[0], seed)
            print(f"{Path(path).stem} seed {seed}: status {status}, {seconds:.0f} s")
            for result in results:
                print(f"  {result['id']}: {result['verdict']}: {result['message'][:300]}", flush=True)
    else:
        faults(path, mode == "hidden", int(arguments[0]))
