"""A runner for the `command` backend and for exported cases, on ONNX's own evaluator: `[MISTAKE] [FOLDER]`."""

import os
import signal
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator


def run_folder(folder, mistake="none"):
    """Each mistake is made on a model with a Neg."""
    model = onnx.load(folder / "model.onnx")
    mistake = mistake if any(node.op_type == "Neg" for node in model.graph.node) else "none"
    if mistake == "dies":
        os.kill(os.getpid(), signal.SIGSEGV)
    if mistake in ("refuses", "throws"):
        print("no unit for Neg", file=sys.stderr, flush=True)
        return 77 if mistake == "refuses" else 3
    for data in folder.glob("test_data_set_*") if mistake != "idles" else ():
        tensors = map(onnx.load_tensor, data.glob("input_*.pb"))
        inputs = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors}
        for index, y in enumerate(ReferenceEvaluator(model).run(None, inputs)):
            is_wrong = mistake == "wrong" or (mistake == "wrong-later" and data.name != "test_data_set_0")
            content = onnx.numpy_helper.from_array(np.asarray(-y if is_wrong else y)).SerializeToString()
            (data / f"output_{index}.pb").write_bytes(b"\xff\xff" if mistake == "garbles" else content)
    return 0


if __name__ == "__main__":
    if sys.argv[2:]:
        sys.exit(run_folder(Path(sys.argv[-1]), sys.argv[1]))
    for line in sys.stdin:
        print("some chatter")
        print("done", run_folder(Path(line.rstrip("\n")), sys.argv[1]), flush=True)
