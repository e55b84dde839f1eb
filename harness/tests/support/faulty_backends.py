"""Backends that go wrong in the ways that a harness must survive and report."""

import ctypes
import os
import signal
import subprocess
import sys
import time
import weakref
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto

from graphcert import Description, Unsupported
from graphcert_backends.reference import Reference


class Plain:
    """The reference, at the compile level only. `corrupt` may change each output."""

    def corrupt(self, array):
        return array

    def compile(self, model):
        run = Reference().compile(model)
        return lambda inputs: {name: self.corrupt(array) for name, array in run(inputs).items()}


class Coarse(Plain):
    def corrupt(self, array):
        if array.dtype != np.float32:
            return array
        rounded = ((np.atleast_1d(array).view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)
        return np.where(np.isfinite(array), rounded.reshape(array.shape), array)


class Scaled(Plain):
    def corrupt(self, array):
        with np.errstate(all="ignore"):
            return array * np.float32(1.0005) if array.dtype == np.float32 else array


class Stalling(Scaled):
    """Gets no further than the first cast to int8, as long as there is a file named `stall`."""

    def corrupt(self, array):
        while array.dtype == np.int8 and Path("stall").exists():
            time.sleep(0.1)
        return super().corrupt(array)


class Widening(Plain):
    def corrupt(self, array):
        return array.astype(np.int64)


class Flattening(Plain):
    def corrupt(self, array):
        return array[None]


class Once(Plain):
    """Wrong the first time only."""

    calls = 0

    def corrupt(self, array):
        self.calls += 1
        return array + 1 if self.calls == 1 else array


class OnInt8(Plain):
    """Misbehaves on models that cast to int8, in the way that `does` names."""

    def __init__(self, does: str, dump_folder: Path, pid_file: str = ""):
        self.does, self.dump_folder, self.pid_file = does, dump_folder, pid_file

    def compile(self, model):
        casts = (node for node in model.graph.node if node.op_type == "Cast")
        if all(node.attribute[0].i != TensorProto.INT8 for node in casts):
            return super().compile(model)
        print("lowering the int8 cast", flush=True)
        (self.dump_folder / "pass.ir").write_text("after fusion")
        if self.pid_file:
            child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
            Path(self.pid_file).write_text(f"{os.getpid()} {child.pid}")
        return getattr(self, self.does)

    def segfault(self, inputs):
        ctypes.string_at(0)

    def hang(self, inputs):
        ctypes.PyDLL(None).sleep(600)  # holds the interpreter's lock, so nothing in the process can step in

    def exit(self, inputs):
        os._exit(7)

    def throw(self, inputs):
        raise RuntimeError("\x1b[31mno [bold]kernel")

    def garble(self, inputs):
        return [1, 2]

    def scribble(self, inputs):
        inputs["x"][...] = 3
        return {}


class Nothing:
    def compile(self, model):
        raise Unsupported("no operators yet")


class NoChains(Plain):
    """Has every node, but refuses graphs."""

    def compile(self, model):
        if len(model.graph.node) > 1:
            raise Unsupported("fusion failed")
        return super().compile(model)


class NoSqrt(Plain):
    def compile(self, model):
        if any(node.op_type == "Sqrt" for node in model.graph.node):
            raise Unsupported("no Sqrt")
        return super().compile(model)


class SessionsOnly:
    describe, open = Reference.describe, Reference.open


class Clipping(Plain):
    """Right, but unlike the reference where a cast to int8 is undefined."""

    def compile(self, model):
        run = super().compile(model)
        return lambda inputs: run({name: np.clip(array, -128, 127) for name, array in inputs.items()})


class Drifting(Reference):
    """Stores each weight one ULP too high."""

    def open(self, program):
        session = super().open(program)
        apply = session._apply

        def drift(*arguments):
            apply(*arguments)
            session._state |= {name: np.nextafter(session._state[name], np.inf) for name in program.weights}

        session._apply = drift
        return session


class Float32Only(Plain):
    def compile(self, model):
        typed = onnx.shape_inference.infer_shapes(model).graph
        types = {value.type.tensor_type.elem_type for value in (*typed.input, *typed.value_info, *typed.output)}
        if types & {TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE}:
            raise Unsupported("the only float is float32")
        return super().compile(model)


class Forgetful:
    """Answers every run of a compiled model as it did the first."""

    def compile(self, model):
        run, answers = Reference().compile(model), []

        def remembered(inputs):
            answers.append(run(inputs))
            return answers[0]

        return remembered


class Miscasting(Plain):
    """Has each of the bugs that `does` names, joined by +, in casts to int8."""

    def __init__(self, does: str):
        self.bugs = does.split("+")

    def compile(self, model):
        run = super().compile(model)

        def miscast(inputs):
            outputs = run(inputs)
            for name, y in outputs.items():
                x = next(iter(inputs.values()), None)
                if y.dtype == np.int8 and x is not None and x.shape == y.shape:
                    y = np.floor(x).astype(np.int8) if "floor" in self.bugs else y
                    outputs[name] = np.where(y > 100, np.int8(0), y) if "zero" in self.bugs else y
                    if "throw" in self.bugs and 1 < y.size < 100:
                        raise RuntimeError("no short tensors")
            return outputs

        return miscast


class Hostile(Scaled):
    """Has markup and a control character in its version and in its errors."""

    text = "<img src=x onerror=alert(1)>|`**b**`]]>&amp;\x1b[31m"

    def describe(self):
        return Description(version=self.text, device=self.text)

    def compile(self, model):
        if any(value.type.tensor_type.elem_type == TensorProto.INT8 for value in model.graph.output):
            raise RuntimeError(self.text)
        return super().compile(model)


class Mistaken(Plain):
    """An adapter with one of the usual mistakes."""

    def __init__(self, does: str):
        self.does = does

    def compile(self, model):
        run, names = super().compile(model), [value.name for value in model.graph.input]
        return {
            "list": lambda inputs: list(run(inputs).values()),
            "numbers": lambda inputs: dict(enumerate(run(inputs).values())),
            "prefix": lambda inputs: run({name: inputs[f"/{name}"] for name in names}),
            "input-order": lambda inputs: run(dict(zip(names, inputs.values(), strict=True))),
            "output-order": lambda inputs: dict(zip(sorted(run(inputs)), run(inputs).values(), strict=True)),
            "one-buffer": lambda inputs: dict.fromkeys(run(inputs), list(run(inputs).values())[-1]),
        }[self.does]


class MistakenWithBaseline(Mistaken):
    compile_baseline = Plain.compile


class Leaking(Plain):
    """Takes memory in each run, while it computes the right thing."""

    def __init__(self):
        self.kept = []

    def corrupt(self, array):
        self.kept.append(np.ones(10 << 20, np.uint8))
        return array


class Crowded(Plain):
    """Right on any single node. In a model with several, it `does` something wrong."""

    def __init__(self, does: str):
        self.does = does

    def compile(self, model):
        run, outputs = super().compile(model), model.graph.output
        if len(outputs) == 1:
            return run
        if self.does != "mix":
            raise {"refuse": Unsupported, "throw": RuntimeError}[self.does]("too many outputs")
        return lambda inputs: (right := run(inputs)) | {outputs[-1].name: np.asarray(right[outputs[-1].name] + 1)}


class Throwing:
    def compile(self, model):
        raise RuntimeError("the licence server is down")


class Brittle(Plain):
    def compile(self, model):
        run = super().compile(model)
        weakref.finalize(run, ctypes.string_at, 0)
        return run


class Hopeless:
    def __init__(self, deed: str):
        self.deed = deed

    def compile(self, model):
        ctypes.PyDLL(None).sleep(600) if self.deed == "hangs" else os._exit(1)


class StaticOnly(Plain):
    """Takes symbolic dimensions only into a Relu."""

    def compile(self, model):
        if "dim_param" in str(model.graph.input) and any(node.op_type != "Relu" for node in model.graph.node):
            raise Unsupported("no dynamic shapes")
        return super().compile(model)


class Slow(Plain):
    def corrupt(self, array):
        time.sleep(0.2)
        return array


class Greedy(Plain):
    """Takes 150 MiB for each node of a model."""

    def compile(self, model):
        run, memory = super().compile(model), b"x" * (len(model.graph.node) * 150 << 20)
        return lambda inputs: memory and run(inputs)


class Interrupted(Plain):
    """Gets a Ctrl-C inside a finaliser, and then takes long."""

    def compile(self, model):
        weakref.finalize(Plain(), signal.default_int_handler, signal.SIGINT, None)
        time.sleep(30)
        return super().compile(model)


class NoDilations(Plain):
    def compile(self, model):
        if any(attribute.name == "dilations" for node in model.graph.node for attribute in node.attribute):
            raise Unsupported("dilations")
        return super().compile(model)


class WrongUnwatched(Plain):
    """Gelu's Erf is lost in a fusion, unless many tensors are returned."""

    def compile(self, model):
        if len(model.graph.output) < 30:
            model = onnx.ModelProto.FromString(model.SerializeToString())
            for node in (each for each in model.graph.node if each.op_type in ("Erf", "Gelu")):
                node.op_type = "Identity"
                del node.attribute[:]
        return super().compile(model)


class Ponderous(Plain):
    """Takes over a second to compile and as long to run, unless it dies at the `fatal` stage."""

    def __init__(self, fatal: str = ""):
        self.fatal = fatal

    def compile(self, model):
        time.sleep(0 if self.fatal else 1.1)
        run = os._exit(1) if self.fatal == "compile" else super().compile(model)
        return lambda inputs: os._exit(1) if self.fatal == "run" else time.sleep(1.1) or run(inputs)
