"""Faults of a runtime, which show only between models or between runs."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import onnx

from graphcert.toolkit import Array, Arrays
from graphcert_backends.simulator.faults.planting import fault
from graphcert_backends.simulator.plain_model import PlainModel
from graphcert_backends.simulator.runtime import Compiled, Compiler, Runtime


@fault("runtime.alive")
class WeightsSharedByName(Runtime):
    """All models keep their weights in one table, so each reads the last that was loaded under a name."""

    def __init__(self) -> None:
        self._table: dict[tuple[str, int, tuple[int, ...]], onnx.TensorProto] = {}

    def compile(self, model: onnx.ModelProto, compiler: Compiler) -> Compiled:
        keys = [(each.name, each.data_type, tuple(each.dims)) for each in model.graph.initializer]
        self._table |= zip(keys, model.graph.initializer, strict=True)

        def run(inputs: Arrays) -> dict[str, Array]:
            mixed = onnx.ModelProto.FromString(model.SerializeToString())
            for key, tensor in zip(keys, mixed.graph.initializer, strict=True):
                tensor.CopyFrom(self._table[key])
            return compiler(mixed)(inputs)

        return run


@fault("runtime.recompiled")
class CacheKeyHasFirstWeights(Runtime):
    """Compiled models are cached under their nodes and the first 64 bytes of each weight."""

    def __init__(self) -> None:
        self._cache: dict[str, Compiled] = {}

    def compile(self, model: onnx.ModelProto, compiler: Compiler) -> Compiled:
        weights = [(each.name, each.dims, each.raw_data[:64]) for each in model.graph.initializer]
        key = str([model.graph.input, model.graph.node, model.graph.output, weights])
        return self._cache.setdefault(key, compiler(model))


@fault("runtime.reshaped[both")
class PlanKeptForEqualSizes(PlainModel):
    """The shapes of the last run are kept for inputs that have as many elements."""

    _last: Arrays | None = None

    def run(self, inputs: Arrays) -> dict[str, Array]:
        if self._last and all(np.size(x) == np.size(self._last[name]) for name, x in inputs.items()):
            inputs = {name: np.reshape(x, np.shape(self._last[name])) for name, x in inputs.items()}
        self._last = inputs
        return super().run(inputs)


@fault("runtime.refilled")
class UploadSkippedForKnownArray(PlainModel):
    """An input is copied to the device only if it is another array than in the last run."""

    _last: tuple[Arrays, Arrays] = {}, {}

    def run(self, inputs: Arrays) -> dict[str, Array]:
        arrays, uploaded = self._last
        uploaded = {name: uploaded[name] if arrays.get(name) is x else x.copy() for name, x in inputs.items()}
        self._last = inputs, uploaded
        return super().run(uploaded)


@fault("runtime.results")
class ResultsShareOneBuffer(PlainModel):
    """Each run writes its results over those of the one before, and the device does not declare that."""

    _buffers: Arrays | None = None

    def run(self, inputs: Arrays) -> dict[str, Array]:
        outputs = {name: np.array(x) for name, x in super().run(inputs).items()}
        for name, buffer in (self._buffers or {}).items():
            if buffer.shape == outputs[name].shape:
                buffer[...], outputs[name] = outputs[name], buffer
        self._buffers = outputs
        return outputs


@fault("runtime.reloaded")
class SavedWeightsLoseDigits(Runtime):
    """A saved model has its float32 weights in float16."""

    def save(self, model: onnx.ModelProto, folder: Path) -> None:
        for tensor in (each for each in model.graph.initializer if each.data_type == onnx.TensorProto.FLOAT):
            with np.errstate(over="ignore"):
                short = onnx.numpy_helper.to_array(tensor).astype(np.float16).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(short, tensor.name))
        super().save(model, folder)


@fault("runtime.restarted")
class SavedModelPointsIntoProcess(Runtime):
    """A saved model has only a handle for its weights, which stay with the process that saved it."""

    def __init__(self) -> None:
        self._weights: list[list[onnx.TensorProto]] = []

    def save(self, model: onnx.ModelProto, folder: Path) -> None:
        model.doc_string = str(len(self._weights))
        self._weights.append(deepcopy(list(model.graph.initializer)))
        for tensor in (each for each in model.graph.initializer if each.data_type == onnx.TensorProto.FLOAT):
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.zeros(tensor.dims, np.float32), tensor.name))
        super().save(model, folder)

    def load(self, folder: Path, compiler: Compiler) -> Compiled:
        model = onnx.load(folder / "model.onnx")
        for weights in self._weights[int(model.doc_string) :][:1]:
            model.graph.ClearField("initializer")
            model.graph.initializer.extend(weights)
        return compiler(model)


@fault("runtime.constants[Scatter")
class ScatterWritesIntoConstant(Runtime):
    """A scatter works in place even on a constant, so each run starts from the result of the last."""

    def compile(self, model: onnx.ModelProto, compiler: Compiler) -> Compiled:
        scatters = {node.input[0]: node.output[0] for node in model.graph.node if node.op_type.startswith("Scatter")}

        def run(inputs: Arrays) -> dict[str, Array]:
            outputs = dict(compiler(model)(inputs))
            for tensor in (each for each in model.graph.initializer if scatters.get(each.name) in outputs):
                tensor.CopyFrom(onnx.numpy_helper.from_array(outputs[scatters[tensor.name]], tensor.name))
            return outputs

        return run
