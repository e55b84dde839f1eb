"""A program: an ONNX model, and the plain data that says how to train it."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import product

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto

from graphcert.interface import names
from graphcert.interface.arrays import Array, fed_inputs, initializers
from graphcert.interface.description import Feature
from graphcert.interface.errors import unknown
from graphcert.interface.optimizer import Optimizer
from graphcert.interface.precision import FORMATS, ROLES, ClipNorm, Float8Scaling, Microscaling

_OPTIONAL = {"is_optional": True}  # such a field is left out of findings and digests while it is unused
_RANDOM_OPERATORS = {
    "Bernoulli",
    "Dropout",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}


@dataclass(frozen=True)
class Observe:
    """How a run returns a tensor: `all`, `final`, `sum`, or `every` with a period in steps."""

    kind: str = "all"
    period: int = 1

    def __post_init__(self) -> None:
        if self.kind not in ("all", "final", "sum", "every"):
            raise ValueError(unknown("way to observe", self.kind, ("all", "final", "sum", "every")))
        if self.period < 1 or (self.period > 1 and self.kind != "every"):
            raise ValueError("only `every` takes a period, of 1 or more")

    def select(self, values: Array) -> Array:
        """Select what a run returns from a tensor's `values` in all micro-batches, of shape [B, A, R, ...]."""
        if self.kind == "final":
            return np.asarray(values[-1, -1])
        if self.kind == "sum":
            with np.errstate(all="ignore"):
                return np.asarray(values.astype(np.float64).sum(axis=(0, 1)).astype(values.dtype))
        return values[self.period - 1 :: self.period]


@dataclass(frozen=True, kw_only=True)
class HistogramScaling:
    """Automatic loss scaling from the share of large float16 gradients."""

    edge: float = 0.125
    threshold: float = 1e-7
    period: int = 1
    tracked: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (0 < self.edge <= 1 and 0 <= self.threshold <= 1 and self.period >= 1):
            raise ValueError("histogram scaling needs 0 < edge <= 1, 0 <= threshold <= 1 and period >= 1")


@dataclass(frozen=True, kw_only=True)
class BackoffScaling:
    """Automatic loss scaling that halves on overflow and doubles after `interval` clean steps."""

    interval: int = 2000

    def __post_init__(self) -> None:
        if self.interval < 1:
            raise ValueError("backoff scaling needs an interval of 1 or more")


@dataclass(frozen=True)
class Program:
    """What a session runs. Without an optimizer it is an inference program."""

    model: ModelProto
    _: KW_ONLY
    observe: Mapping[str, Observe] = field(default_factory=dict)  # the tensors that a run returns, by name
    loss: str | None = None  # a tensor of one element
    weights: Sequence[str] = ()  # the trained initializers; with none, an optimizer only gives gradients
    optimizer: Optimizer | None = None  # without one, the program only infers
    steps: int = 1  # B, the steps in a run
    accumulation: int = 1  # A, the micro-batches in a step
    replicas: int = 1  # R
    reduction: str = "sum"  # `sum` or `mean` of the gradients of a step
    scaling: HistogramScaling | BackoffScaling | None = None  # the policy of automatic loss scaling
    stochastic_rounding: bool = False
    outlining: bool = False
    recomputation: bool = False
    stages: Mapping[str, int] = field(default_factory=dict)  # the pipeline stage of each node, by name
    devices: Sequence[int] = ()  # the device of each stage
    clipping: Sequence[ClipNorm] = field(default=(), metadata=_OPTIONAL)  # one for each group of weights
    compensation: bool = field(default=False, metadata=_OPTIONAL)  # Kahan's sum, for 16-bit weights
    # how products with trained matrices are quantised
    quantization: Float8Scaling | Microscaling | None = field(default=None, metadata=_OPTIONAL)

    def __post_init__(self) -> None:
        if min(self.steps, self.accumulation, self.replicas) < 1:
            raise ValueError("steps, accumulation and replicas must be 1 or more")
        if self.reduction not in ("sum", "mean"):
            raise ValueError(unknown("reduction", self.reduction, ("sum", "mean")))
        if not isinstance(self.observe, Mapping):
            raise TypeError("observe must be a dict from the names of tensors to Observe()")
        graph = self.model.graph
        constants = {tensor.name for tensor in graph.initializer}
        tensors = constants | set(fed_inputs(self.model)) | {name for node in graph.node for name in node.output}
        self._check_training(constants, tensors)
        self._check_precision()
        self._check_observations(tensors)
        self._check_stages()

    def state(self) -> dict[str, Array]:
        """Return everything that a checkpoint holds, at the values from which a session on this program starts."""
        stored = initializers(self.model)
        state = {name: stored[name] for name in (*self.weights, *self.running_statistics())}
        if self.optimizer:
            for weight in self.weights:
                for slot in self.optimizer.slots:
                    like_weight = slot == "v3" or self.optimizer.kind == "sgd"
                    dtype = stored[weight].dtype if like_weight else np.dtype(np.float32)
                    state[names.slot(weight, slot)] = np.zeros(stored[weight].shape, dtype)
                if self.compensation and stored[weight].itemsize == 2:
                    state[names.compensation(weight)] = np.zeros_like(stored[weight])
            if self.optimizer.kind == "adam":
                state[names.STEP] = np.array(0, np.int64)
        if self.scaling:
            state[names.FACTOR] = np.array(1, np.float32)
            state[names.COUNTER] = np.array(-1 if isinstance(self.scaling, HistogramScaling) else 0, np.int64)
        if isinstance(self.quantization, Float8Scaling) and (length := self.quantization.history):
            for result, role in product(self.quantized_products(), ROLES):
                state[names.float8(result, role, "scale")] = np.array(1, np.float32)
                state[names.float8(result, role, "history")] = np.zeros(length, np.float32)
        return {name: stored.get(name, start) for name, start in state.items()}

    def running_statistics(self) -> dict[str, str]:
        """Map each initializer that holds a running mean or variance to the tensor that is its next value."""
        stored = {tensor.name for tensor in self.model.graph.initializer}
        return {
            old: new
            for node in self.model.graph.node
            if node.op_type == "BatchNormalization"
            for old, new in zip(node.input[3:], node.output[1:], strict=False)
            if new and old in stored
        }

    def tracked(self) -> list[str]:
        """Return the float16 tensors whose gradients the histogram policy counts."""
        if not isinstance(self.scaling, HistogramScaling):
            return []
        if self.scaling.tracked:
            return list(self.scaling.tracked)
        graph = self.model.graph
        halves = [tensor.name for tensor in graph.initializer if tensor.data_type == TensorProto.FLOAT16]
        casts = [node.output[0] for node in graph.node if _casts_to_float16(node) and node.input[0] in self.weights]
        return [name for name in halves if name in self.weights] + casts

    def quantized_products(self) -> list[str]:
        """Name the results of the quantised MatMul nodes, which use a trained matrix, perhaps cast or transposed."""
        graph = self.model.graph
        matrices = {tensor.name for tensor in graph.initializer if len(tensor.dims) == 2} & set(self.weights)
        for node in graph.node:
            if node.op_type in ("Cast", "Transpose") and node.input[0] in matrices:
                matrices.add(node.output[0])
        products = (node for node in graph.node if node.op_type == "MatMul" and node.input[1] in matrices)
        return [node.output[0] for node in products] if self.quantization else []

    def features(self) -> frozenset[Feature]:
        """Return the features that a backend must declare before it is given this program."""
        needed = {
            Feature.TRAINING: self.optimizer is not None,
            Feature.INPUT_GRADIENTS: self.optimizer is not None and not self.weights,
            Feature.ACCUMULATION: self.accumulation > 1,
            Feature.REPLICATION: self.replicas > 1,
            Feature.HISTOGRAM_SCALING: isinstance(self.scaling, HistogramScaling),
            Feature.BACKOFF_SCALING: isinstance(self.scaling, BackoffScaling),
            Feature.STOCHASTIC_ROUNDING: self.stochastic_rounding,
            Feature.SEED: self.stochastic_rounding
            or any(n.op_type in _RANDOM_OPERATORS for n in self.model.graph.node),
            Feature.CLIPPING: bool(self.clipping),
            Feature.COMPENSATION: self.compensation,
            Feature.FLOAT8: isinstance(self.quantization, Float8Scaling),
            Feature.MICROSCALING: isinstance(self.quantization, Microscaling),
            Feature.OUTLINING: self.outlining,
            Feature.RECOMPUTATION: self.recomputation,
            Feature.PIPELINING: bool(self.stages),
        }
        return frozenset(feature for feature, is_needed in needed.items() if is_needed)

    def _check_training(self, constants: set[str], tensors: set[str]) -> None:
        if self.optimizer is None:
            if self.weights or self.scaling:
                raise ValueError("trained weights and loss scaling need an optimizer")
            return
        if self.loss not in tensors:
            raise ValueError(unknown("loss tensor", str(self.loss), tensors))
        if self.scaling and not self.weights:
            raise ValueError("automatic loss scaling needs weights to train")
        for weight in self.weights:
            if weight not in constants:
                raise ValueError(unknown("initializer", weight, constants))
        for weight in self.optimizer.overrides:
            if weight not in self.weights:
                raise ValueError(unknown("overridden weight", weight, self.weights))
        if self.scaling and not self.optimizer.loss_scale.variable:
            raise ValueError("automatic loss scaling needs a variable loss scale")
        if isinstance(self.scaling, HistogramScaling) and not self.tracked():
            raise ValueError("histogram scaling needs a float16 gradient to track")
        for name in self.tracked():
            if name not in tensors:
                raise ValueError(unknown("tracked tensor", name, tensors))

    def _check_precision(self) -> None:
        if isinstance(self.clipping, ClipNorm):
            raise TypeError("clipping must be a list, such as [ClipNorm(1.0)]")
        if (self.clipping or self.compensation) and not self.weights:
            raise ValueError("clipping and compensation need weights to train")
        clipped = [weight for group in self.clipping for weight in group.weights or self.weights]
        for weight in clipped:
            if weight not in self.weights:
                raise ValueError(unknown("clipped weight", weight, self.weights))
        if len(set(clipped)) < len(clipped):
            raise ValueError("a weight can be clipped in only one group")
        if self.compensation and self.stochastic_rounding:
            raise ValueError("compensation and stochastic rounding exclude each other")
        if self.quantization:
            needed = FORMATS[self.quantization.format] if isinstance(self.quantization, Microscaling) else 19
            if not any(each.domain in ("", "ai.onnx") and each.version >= needed for each in self.model.opset_import):
                raise ValueError(f"this quantization needs a model of opset {needed} or later")
            if not self.quantized_products():
                raise ValueError("quantization needs a MatMul by a trained matrix")

    def _check_observations(self, tensors: set[str]) -> None:
        known = tensors | set(self.state())
        if self.optimizer:
            known |= {names.SCALE_IN_USE, *map(names.gradient, tensors)}
        for name, how in self.observe.items():
            if name not in known:
                raise ValueError(unknown("tensor to observe", name, known))
            if self.steps % how.period:
                raise ValueError(f"{name} is observed every {how.period} steps, which does not divide {self.steps}")

    def _check_stages(self) -> None:
        if not self.stages and not self.devices:
            return
        if sorted(self.stages) != sorted(node.name for node in self.model.graph.node):
            raise ValueError("`stages` must give a stage for each node, by a name of its own")
        if set(self.stages.values()) != set(range(len(self.devices))):
            raise ValueError("stages count from 0 without gaps, and `devices` gives one device for each")
        made_in = {name: self.stages[node.name] for node in self.model.graph.node for name in node.output}
        for node in self.model.graph.node:
            if any(made_in.get(name, 0) > self.stages[node.name] for name in node.input):
                raise ValueError(f"node {node.name} reads a tensor from a later stage")


def _casts_to_float16(node: NodeProto) -> bool:
    return node.op_type == "Cast" and any(a.name == "to" and a.i == TensorProto.FLOAT16 for a in node.attribute)
