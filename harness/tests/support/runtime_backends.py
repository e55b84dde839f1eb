"""Backends that compute rightly, but keep or save things in ways of their own."""

import time
from types import MappingProxyType

import numpy as np
import onnx

from faulty_backends import Plain
from graphcert import Description


class Reusing(Plain):
    def __init__(self, declares: bool = False):
        self._declares = declares

    def describe(self):
        return Description(reuses_results=self._declares)

    def compile(self, model):
        run, buffers = super().compile(model), {}

        def into_buffers(inputs):
            for name, array in run(inputs).items():
                np.copyto(buffers.setdefault(name, array.copy()), array)
            return dict(buffers)

        return into_buffers


class ReusingReadOnly(Reusing):
    def compile(self, model):
        run = super().compile(model)
        return lambda inputs: MappingProxyType(run(inputs))


class Saving(Plain):
    def save(self, model, folder):
        onnx.save(model, folder / "model.onnx")

    def load(self, folder, interface):
        assert not interface.graph.node
        assert not interface.graph.initializer
        return self.compile(onnx.load(folder / "model.onnx"))


class SavingPaths(Saving):
    def save(self, model, folder):
        super().save(model, folder)
        (folder / "index").write_text(str(folder))

    def load(self, folder, interface):
        return super().load(type(folder)((folder / "index").read_text()), interface)


class SlowToUpload(Plain):
    """It skips an array that it has seen, and is so slow that the worker keeps its models between messages."""

    def compile(self, model):
        run, known = super().compile(model), {}

        def slowly(inputs):
            time.sleep(0.025)
            return run({name: known.setdefault(id(x), (x, x.copy()))[1] for name, x in inputs.items()})

        return slowly
