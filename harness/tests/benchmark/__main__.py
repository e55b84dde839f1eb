"""graphcert's speed and memory, each beside what it is held against: `python harness/tests/benchmark [PART...]`."""

import contextlib
import gc
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENBLAS_NUM_THREADS="1")
sys.path.append(str(Path(__file__).parents[1] / "support"))

import onnx

import customers
import rivals
import waiting
from graphcert.driver.play import play
from graphcert.hunt.hunter import Hunter
from graphcert.hunt.sweep import free_graphs
from graphcert.interface.cases import GraphCase
from graphcert.interface.errors import Unsupported
from graphcert.interface.failure import Failure
from graphcert.isolation.worker import descendants
from graphcert.oracle.lockstep import judge_transcript
from graphcert.tensors.draw import Draw, Scope
from harnessing import catalog, examination, launched, model, started
from meter import Cost, graphcert, metered, peak_mib, python, resident_mib

RUN = "run --backend onnxruntime --known-bugs"


def hunt():
    ours, bare, tried = Cost(), Cost(), {}
    with started("onnxruntime") as backend:
        hunter, generator = Hunter(backend, 0, time.monotonic() + 3600), free_graphs(5, 5)
        attempt = hunter.attempt

        def recorded(case, *others, **named):
            if len(case.model.graph.node) == 5:  # and not what is left of one after a failure
                tried[id(case)] = case
            return attempt(case, *others, **named)

        hunter.attempt = recorded
        for turn in range(20):
            with metered(ours):
                for number in range(50):
                    hunter.explore(generator, Draw.seeded(f"{turn}/{number}", backend.description.opset))
                    hunter.take_report()
            ours.cases += len(tried)
            rivals.bare_onnxruntime(tried.values(), bare)
            tried.clear()
    yield f"onnxruntime alone: {1000 / bare.rate:.2f} ms a five-node graph"
    yield f"hunt, with the reduction of what fails: {1000 / ours.rate:.2f} ms ({ours.cases:,} graphs from 1,000 draws)"
    yield f"{bare.rate / ours.rate:.1f} times the cost"


def efforts():
    for effort in ("smoke", "ci"):
        yield f"{effort}: {graphcert(f'{RUN} --effort {effort}')}"


def step():
    rules = "mixed-mode.optimizer[", "loss-scaling.backoff", "loss-scaling.histogram", "replication.reduction"
    chosen = [each for name, each in catalog().items() if name.startswith(rules)]
    gc.set_threshold(100_000)  # as the command does
    seconds = steps = 0
    with started("onnxruntime") as backend:
        for case in (case for each in chosen for case in islice(each.generated(0, Scope(21)), 1, 3)):
            transcript, start = play(backend, case), time.process_time()
            steps += len(judge_transcript(transcript, backend.numerics).skipped)
            seconds += time.process_time() - start
    yield f"judging a training step: {1000 * seconds / steps:.1f} ms, over {steps} steps"


def train():
    """On the models that `export_models.py` has written into the folder `models`."""
    for name in ("resnet18-float32.onnx", "minilm.onnx"):
        cost, harness, _ = peak_mib(f"check {Path('models', name).resolve()} --backend onnxruntime --train")
        yield f"{name}: {cost.cpu:.0f} s of CPU, {harness} MiB in the harness"


def slow():
    """Failures are left unreduced, since one compile a case has no counterpart of that."""
    chosen = [catalog()[f"op.{name}[float32]"] for name in ("Add", "Exp", "Softmax", "Gather", "Conv", "ReduceSum")]
    for name in filter(find_spec, ("iree", "tvm")):
        ours, singly, nodes = Cost(), Cost(), 0
        with started(name) as backend:
            for requirement in chosen:
                with metered(ours):
                    ours.cases += examination(requirement, backend, "ci", 0, False, gather=True).run().result.cases
                nodes += requirement.count("ci") + 1
                for case in islice(requirement.generated(0, Scope(backend.description.opset)), 1, 7):
                    with metered(singly), contextlib.suppress(Failure, Unsupported):
                        requirement.check(backend, GraphCase(case.model, case.inputs))
                    singly.cases += 1
        yield f"{name}, one compile a case: {singly}"
        yield f"{name}, as it runs: {ours}, and {nodes / ours.cpu:.1f} generated nodes a second"
        yield f"{ours.rate / singly.rate:.1f} times as many cases"


def sharing():
    specs = ["--backend onnxruntime", "--backend onnxruntime:optimization=off", "--backend reference"]
    for what, selection in (("graphs", "--only op.C --only graph.idiom --effort ci"), ("training", "--only mixed")):
        apart = sum(graphcert(f"run {spec} {selection}").cpu for spec in specs)
        together = graphcert(f"run {' '.join(specs)} {selection}").cpu
        yield f"three backends on {what}: {apart:.0f} s of CPU apart, {together:.0f} s in one run"


def jobs():
    one, two = graphcert(RUN), graphcert(f"{RUN} -n 2")
    yield f"graphcert {RUN}: {one.wall:.0f} s, and {two.wall:.0f} s with -n 2"
    yield f"-n 2 is {one.wall / two.wall:.2f} times as fast"
    yield f"it keeps {two.cpu / two.wall:.2f} cores busy"


def cores():
    """What -n 2 could gain at best: virtual cores may share a real one."""
    alone, both, line = Cost(), Cost(), f"{RUN} --only mixed-mode.optimizer --only op".split()
    for cost, copies in [(alone, 1), (both, 2)] * 3:
        with tempfile.TemporaryDirectory() as folder, metered(cost):
            for process in [launched(*line, "--out", number, cwd=folder) for number in range(copies)]:
                process.communicate()
    yield f"two independent runs at once get {2 * alone.wall / both.wall:.2f} times the work done"


def large():
    cost, harness, _ = peak_mib(f"{RUN} --only large --effort ci")
    yield f"graphcert {RUN} --only large --effort ci: {cost}"
    yield f"the harness peaks at {harness} MiB"


def check():
    def chain(pairs):
        nodes = " ".join(f"a{n} = Add(t{n}, t{n})  t{n + 1} = Tanh(a{n})" for n in range(pairs))
        return f"(float[N, 1000] t0) => (float[N, 1000] t{pairs}) {{ {nodes} }}"

    scatter = '(float[N] x, int64[N, 1] i, float[N] u) => (float[N] y) { y = ScatterND <reduction = "add"> (x, i, u) }'
    models = {
        "2 nodes of 10 million elements": (chain(1), 10_000),
        "120 nodes of a million": (chain(60), 1000),
        "240 nodes of a million": (chain(120), 1000),
        "ScatterND with 512,000 updates": (scatter, 512_000),
    }
    for what, (text, length) in models.items():
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model(text), path := Path(folder, "model.onnx"))
            cost, harness, worker = peak_mib(f"check {path} --backend onnxruntime --dim N={length}")
        yield f"{what}: {cost.cpu:.1f} s of CPU, {harness} MiB in the harness, at most {worker} in a worker"


def start():
    for line in ("--help", "backends"):
        seconds = statistics.median(graphcert(line).wall for _ in range(7))
        yield f"graphcert {line}: {seconds:.2f} s"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_other.py").write_text("def test(): pass")
        pytest = ["-m", "pytest", "--disable-plugin-autoload", folder]
        added = [python(*pytest, "-p", "graphcert.plugin").cpu - python(*pytest).cpu for _ in range(31)]
    yield f"the plugin adds {1000 * statistics.median(added):.0f} ms to an unrelated pytest run"


def scaling():
    """Starting up is left out, which would flatter the larger run."""
    names = "op.Add[float32]", "op.MatMul[float32]", "op.Softmax[float32]", "cast.float-to-int[float32-int8]"
    costs = {"ci": Cost(), "certify": Cost()}
    with started("onnxruntime") as backend:
        for name in (*names, "graph.idiom[dense-layer]", "mixed-mode.optimizer[adam-float32]"):
            for effort, seed in (*(("ci", seed) for seed in range(1, 4)), ("certify", 0)):
                with metered(costs[effort]):
                    costs[effort].cases += examination(catalog()[name], backend, effort, seed).run().result.cases
    yield from (f"{effort}: {cost}" for effort, cost in costs.items())
    yield f"ten times the cases takes {10 * costs['ci'].rate / costs['certify'].rate:.1f} times the time"


def memory():
    line, harness, worker = "hunt --backend onnxruntime --seconds 600 -n 1", [], []
    with subprocess.Popen([sys.executable, "-m", "graphcert", *line.split()], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with contextlib.suppress(OSError):
                harness.append(resident_mib(process.pid))
                worker.append(max(map(resident_mib, descendants(process.pid)), default=0))
            time.sleep(2)
    quarter = len(harness) // 4
    peaks = ", ".join(f"{max(harness[start : start + quarter]):.0f}" for start in range(0, 4 * quarter, quarter))
    yield f"graphcert {line}: the harness peaks at {peaks} MiB in each quarter"
    yield f"its worker peaks at {max(worker):.0f} MiB; the findings are in graphcert-results"


PARTS = {
    part.__name__: part
    for part in (
        start,
        *waiting.PARTS,
        hunt,
        efforts,
        step,
        train,
        slow,
        sharing,
        jobs,
        cores,
        large,
        check,
        *customers.PARTS,
        scaling,
        memory,
    )
}

if __name__ == "__main__":
    if strays := [name for name in sys.argv[1:] if name not in PARTS]:
        sys.exit(f"unknown part {strays[0]!r}; choose from {', '.join(PARTS)}")
    for name in sys.argv[1:] or PARTS:
        print(name, flush=True)
        for line in PARTS[name]():
            print(" ", line, flush=True)
