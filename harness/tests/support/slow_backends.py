"""Compilers that say when they compile, or take their time."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import onnx

from faulty_backends import Coarse, Plain
from graphcert import Description


class Counted(Plain):
    """Adds a line to a file for each model that it compiles."""

    def __init__(self, log: str = "compiles", seconds: float = 0):
        self.log, self.seconds = Path(log), seconds

    def note(self, what):
        with self.log.open("a") as file:
            print(what, file=file)

    def compile(self, model):
        self.note("compile")
        time.sleep(self.seconds)
        return super().compile(model)


class Apart(Counted):
    """Has one device, and needs none to compile. The files `build`, `chip` and `coarse` change what it is."""

    saves_without_device = True
    devices = ()

    def describe(self):
        return Description(device=Path("chip").read_text() if Path("chip").exists() else "", devices=["apart:0"])

    def use(self, devices):
        self.devices = devices

    def build_id(self):
        return Path("build").read_text() if Path("build").exists() else ""

    def compile(self, model):
        return Coarse().compile(model) if Path("coarse").exists() else super().compile(model)

    def save(self, model, folder):
        self.note(f"save with {len(self.devices)}")
        time.sleep(self.seconds)
        onnx.save(model, folder / "model.onnx")
        (folder / "is_coarse").write_text("yes" * Path("coarse").exists())

    def load(self, folder, interface):
        self.note(f"load with {len(self.devices)}")
        return (Coarse if (folder / "is_coarse").read_text() else Plain)().compile(onnx.load(folder / "model.onnx"))


class MixesOperators(Plain):
    """Wrong only where one model has both an Abs and a Neg."""

    def compile(self, model):
        run, last = super().compile(model), model.graph.output[-1].name
        if {"Abs", "Neg"} <= {node.op_type for node in model.graph.node}:
            return lambda inputs: (right := run(inputs)) | {last: np.full_like(right[last], 5)}
        return run


class OwnPath(Plain):
    """Its Sub is wrong in a whole graph of some `kind`, for which it has a path of its own."""

    def __init__(self, kind: str):
        self.kind = kind

    def compile(self, model):
        graph, changed = model.graph, onnx.ModelProto.FromString(model.SerializeToString())
        takes_it = {
            "one-node": len(graph.node) == 1,
            "no-inputs": not graph.input,
            "no-weights": not graph.initializer,
            "integers": all(each.type.tensor_type.elem_type == onnx.TensorProto.INT32 for each in graph.output),
        }[self.kind]
        for node in changed.graph.node if takes_it else ():
            if node.op_type == "Sub":
                node.input.reverse()
        return super().compile(changed)


class KilledOnce(Plain):
    """Is killed, as if by someone else, while it compiles its first pack."""

    def compile(self, model):
        if model.graph.name == "pack" and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return super().compile(model)


class OldOpset(Plain):
    """Takes newer models than it declares."""

    def describe(self):
        return Description(opset=17)
