"""`graphcert check` on the models that `export_large_models.py` has written into the folder `models`."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from graphcert.isolation.worker import descendants
from harnessing import local
from meter import metered, python, resident_mib

_STEP = "--steps 0 --dim past_sequence_length=32 --dim sequence_length=1"
_OPTIONS = {"smollm": "--steps 4", "whisper": "", "dinov2": "", "kokoro": "", "piper": "", "decoder_7b": _STEP}
_ATTENTION = "attn/GroupQueryAttention"
_FAULTS = {"gain": "mlp/up_proj/MatMul_Q4"} | dict.fromkeys(("position", "mask", "window", "head"), _ATTENTION)


def _path(name):
    return Path("models", name, "model.onnx").resolve()


def _resident(pid):
    try:
        return resident_mib(pid)
    except OSError:
        return 0


def _check(name, options, backend="onnxruntime"):
    """Return the status, the results, the cost, and the peak MiB of the harness and of it with its workers."""
    harness = whole = 0
    with tempfile.TemporaryDirectory() as out, metered() as cost:
        command = [sys.executable, "-m", "graphcert", "check", _path(name), "--backend", backend, "--out", out]
        with subprocess.Popen([*command, *options.split()], stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                own = _resident(process.pid)
                harness, whole = max(harness, own), max(whole, own + sum(map(_resident, descendants(process.pid))))
                time.sleep(0.05)
        results = json.loads(Path(out, "results.json").read_text())["runs"][0]["results"]
    return process.returncode, results, cost, harness, whole


def customers():
    for name, options in _OPTIONS.items():
        status, results, cost, harness, whole = _check(name, options)
        yield f"{name}: status {status}, {cost.cpu:.0f} s of CPU, {harness:.0f} MiB, {whole:.0f} with the worker"
        yield from (f"  {each['id']}: {each['message'][:150]}" for each in results[:2])


def polygraphy():
    """It compares every tensor of two runs of onnxruntime, on one prompt."""
    caches = [f"past_key_values.{at}.{kind}:[1,3,0,64]" for at in range(30) for kind in ("key", "value")]
    prompt = ["--input-shapes", "input_ids:[1,16]", "attention_mask:[1,16]", *caches, "--val-range", "[1,1]"]
    for name, options, shapes in (("smollm", "--steps 0", prompt), ("whisper", "", []), ("dinov2", "", [])):
        run = "from polygraphy.tools._main import main; main()"
        arguments = "run", str(_path(name)), "--onnxrt", "--onnxrt", "--onnx-outputs", "mark", "all", *shapes
        theirs, ours = python("-c", run, *arguments), _check(name, options)[2]
        yield f"{name}: {ours.cpu:.1f} s of CPU against {theirs.cpu:.1f} s, {ours.cpu / theirs.cpu:.1f} times"


def decoder_faults():
    for layer in (1, 11, 28):
        for hidden in (False, True):
            for fault, part in _FAULTS.items():
                node = f"/model/layers.{layer}/{part}"
                backend = local("WrongDecoder", "corrupted_backends", node=node, fault=fault, hidden=hidden)
                status, results, *_ = _check("smollm", "--steps 0", backend)
                is_named = any(repr(node) in each["message"].split("\n")[0] for each in results)
                yield f"{fault} in layer {layer}{', only when fused' * hidden}: status {status}, named: {is_named}"


PARTS = customers, polygraphy, decoder_faults
