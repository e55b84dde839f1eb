"""Making a training program of a user's model.

- `--loss` is by default an output that is one float, or else the first of floats. A larger tensor gets a mean squared
  error from a random target.
- `--weights` takes names, with `*` for any text. By default they are all float initializers with an axis, except
  running statistics and settings.
- `--optimizer` takes an algorithm, its hyperparameters, `decay` and `loss_scale`. With float16 the scale is 128.
- `--precision master` and `bfloat16-master` cast the operands of products and convolutions; `float16` and `bfloat16`
  store the weights so too. `float8`, `mxfp8`, `mxfp4` and `nvfp4` quantise products.

The backend gets the model in opset 18 or later, with fixed shapes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import numpy as np
from onnx import ModelProto, version_converter

from graphcert.interface import names
from graphcert.interface.arrays import Arrays
from graphcert.interface.cases import GraphCase, Run, TrainingCase
from graphcert.interface.errors import CannotJudge, InvalidGraph, SetupError, one_line, unknown
from graphcert.interface.optimizer import Hyperparameter, Optimizer
from graphcert.interface.precision import FORMATS, Float8Scaling, Microscaling
from graphcert.interface.program import Observe, Program
from graphcert.interface.spec import split_options
from graphcert.models.cutting import label
from graphcert.ops.builder import Builder, Tensor
from graphcert.ops.functions import inlined
from graphcert.ops.graph import Graph, Node, needed_for
from graphcert.ops.microbatch import micro_batch
from graphcert.ops.registry import OPERATORS, has_trait, is_random
from graphcert.ops.traits import Trait
from graphcert.tensors.rounding import store
from graphcert.tensors.types import BFLOAT16, FLOAT16, FLOAT32, ElementType, type_of

_OLDEST_OPSET = 18  # in which gradients are written
_PRODUCTS = ("MatMul", "Gemm", "Conv")
_FLOAT16_LOSS_SCALE = 128
_PREFIX = "training/"  # of the tensors that are added


@dataclass(frozen=True)
class _Precision:
    """The types that float32 products and weights get, and the opset that this needs."""

    products: ElementType = FLOAT32
    weights: ElementType = FLOAT32
    opset: int = _OLDEST_OPSET
    quantization: Float8Scaling | Microscaling | None = None


PRECISIONS = {
    "given": _Precision(),
    "master": _Precision(FLOAT16),
    "float16": _Precision(FLOAT16, FLOAT16),
    "bfloat16-master": _Precision(BFLOAT16, opset=22),
    "bfloat16": _Precision(BFLOAT16, BFLOAT16, 22),
    "float8": _Precision(opset=19, quantization=Float8Scaling()),
    **{name: _Precision(opset=opset, quantization=Microscaling(name)) for name, opset in FORMATS.items()},
}


@dataclass(frozen=True)
class Training:
    """The options of `check --train`."""

    loss: str | None = None
    weights: Sequence[str] = ()
    optimizer: str = "sgd:lr=0.001,mm=0.9"
    precision: str = "given"
    steps: int = 2

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise SetupError(unknown("precision", self.precision, PRECISIONS))
        _optimizer(self.optimizer)


def training_case(given: GraphCase, training: Training, seed: int) -> tuple[TrainingCase, list[str]]:
    """Make a training case of a model, and return it with notes on what was added to the model.

    Every float tensor and its gradient are observed, and each step gets the same inputs.
    """
    precision = PRECISIONS[training.precision]
    try:
        graph = Graph.from_model(_converted(inlined(given.model), precision.opset))
        source = _loss_source(graph, training.loss)
        graph = replace(graph, nodes=tuple(needed_for(graph.nodes, [source])[0]))
        weights = _weights(graph, training.weights)
        builder = _rebuilt(graph, given.inputs, weights, precision)
        loss, notes = builder[source], []
        if not loss.type.is_float:
            raise SetupError(f"a loss needs floats, and {source} is {loss.type}; name another tensor with --loss")
        if loss.example.size != 1:
            target = np.random.default_rng([seed, 1]).standard_normal(loss.shape, np.float32)
            error = loss.cast(FLOAT32) - builder.input(f"{_PREFIX}target", target)
            loss = (error * error).reduce("ReduceMean").named(f"{_PREFIX}loss")
            notes.append(f"the loss is the mean squared error of {source} from a random target")
        program = _program(builder, loss, weights, training)
        micro_batch(program)
    except (CannotJudge, InvalidGraph) as gap:
        raise SetupError(f"the model cannot be trained: {gap}") from gap
    fed = Graph.from_model(program.model).inputs
    run = Run({name: builder.inputs[name][None, None, None] for name in fed})
    count = sum(builder[name].example.size for name in program.weights)
    notes.append(f"{len(program.weights)} weights with {count:,} elements are trained by {training.optimizer}")
    return TrainingCase(program, [run] * training.steps), notes


def _optimizer(text: str) -> Optimizer:
    algorithm, options = split_options(text, "optimizer")
    try:
        decay = options.pop("decay", "decoupled")
        values = {key: Hyperparameter(float(value)) for key, value in options.items()}
        return Optimizer(algorithm, values, values.pop("loss_scale", Hyperparameter(1)), decay=decay)
    except ValueError as error:
        raise SetupError(f"optimizer {text!r}: {error}") from error


def _converted(model: ModelProto, least: int) -> ModelProto:
    if all(each.version >= least for each in model.opset_import if each.domain in ("", "ai.onnx")):
        return model
    try:
        return version_converter.convert_version(model, least)
    except (RuntimeError, version_converter.ConvertError) as error:
        raise CannotJudge(f"ONNX cannot convert it to opset {least}: {one_line(error)}") from error


def _loss_source(graph: Graph, named: str | None) -> str:
    """Choose the tensor for the loss: the named one, or an output that is one float, or the first float output."""
    made = [name for node in graph.nodes for name in node.outputs if name]
    if named is not None and named not in made:
        raise SetupError(unknown("loss tensor", named, made))
    floats = {name: shape for name, (type_, shape) in graph.outputs.items() if type_.is_float and name in made}
    scalars = [name for name, shape in floats.items() if shape is not None and set(shape) <= {1}]
    if not (named or floats):
        raise SetupError("no output of the model has floats; name a tensor with --loss")
    return named or next(iter(scalars or floats))


def _weights(graph: Graph, patterns: Sequence[str]) -> list[str]:
    """Choose the weights to train, by the patterns if there are any.

    The default is the float initializers with an axis, other than statistics and settings like a Resize's scales.
    """
    operands = {name for node in graph.nodes for name in _trainable_operands(node)}
    floats = [name for name, x in graph.constants.items() if type_of(x) in (FLOAT32, FLOAT16, BFLOAT16)]
    usable = [name for name in floats if name in operands]
    chosen = {each: [name for name in usable if name == each or fnmatchcase(name, each)] for each in patterns}
    for pattern in (pattern for pattern, found in chosen.items() if not found):
        raise SetupError(unknown("weight", pattern, usable, "it must be a float initializer that the loss depends on"))
    matched = {name for found in chosen.values() for name in found}
    weights = [name for name in usable if name in matched or (not patterns and graph.constants[name].ndim)]
    if not weights:
        raise SetupError("the loss depends on no initializer of float32, float16 or bfloat16 that could be trained")
    return weights


def _trainable_operands(node: Node) -> Sequence[str]:
    if node.op == "BatchNormalization":
        return node.inputs[:3]
    return node.inputs[: 1 if has_trait(node.op, Trait.TAKES_SETTINGS) else None]


def _rebuilt(graph: Graph, inputs: Arrays, weights: list[str], precision: _Precision) -> Builder:
    """Rebuild the graph in this precision with fixed shapes, folding all that depends only on shapes and constants."""
    builder = Builder(graph.opset, (name for node in graph.nodes for name in node.outputs), _PREFIX)
    for name in graph.inputs:
        builder.input(name, inputs[name])
    widened: dict[str, str] = {}
    for name, array in graph.constants.items():
        is_narrowed = name in weights and type_of(array) is FLOAT32
        tensor = builder.constant(store(array, precision.weights) if is_narrowed else array, name)
        widened[name] = tensor.cast(type_of(array)).name
    statistics = {name for node in graph.nodes if node.op == "BatchNormalization" for name in node.inputs[3:]}
    variable = {*weights, *statistics}
    for node in graph.nodes:
        if node.op not in OPERATORS:
            raise CannotJudge(f"there is no rule for {label(node)}")
        is_fixed = all(name in builder.constants and name not in variable for name in node.inputs if name)
        if node.op in ("Shape", "Size") or (is_fixed and not is_random(node.op)):
            for result in builder.add(node):
                builder.constant(result.example, result.name)
            builder.nodes.pop()
        elif (
            node.op in _PRODUCTS
            and precision.products is not FLOAT32
            and builder[node.inputs[0]].type is not precision.products
        ):
            operands = [builder[name].cast(precision.products) if name else None for name in node.inputs]
            original = builder[widened.get(node.inputs[0], node.inputs[0])].type
            builder.op(node.op, *operands, **node.attributes).cast(original).named(node.outputs[0])
        elif node.op == "Gemm" and precision.quantization:  # which applies to MatMul
            builder.add_plainly(node.renamed(widened))
        else:
            # A mask that is observed makes the rest of a dropout certain.
            mask = (builder.fresh_name(),) if node.op == "Dropout" and not any(node.outputs[1:]) else node.outputs[1:]
            builder.add(replace(node, outputs=(node.outputs[0], *mask)).renamed(widened))
    return builder


def _program(builder: Builder, loss: Tensor, candidates: Sequence[str], training: Training) -> Program:
    graph, optimizer, precision = builder.graph([loss]), _optimizer(training.optimizer), PRECISIONS[training.precision]
    weights = [name for name in candidates if name in graph.constants]  # of some, only the shape may be read
    if not weights:
        raise SetupError("the loss does not depend on the values of the weights")
    tensors = [builder[name] for node in graph.nodes for name in node.outputs if name]
    if FLOAT16 in {each.type for each in tensors} and "loss_scale" not in split_options(training.optimizer, "")[1]:
        optimizer = replace(optimizer, loss_scale=Hyperparameter(_FLOAT16_LOSS_SCALE))
    trained = set(weights)
    for node in graph.nodes:
        if trained.intersection(node.inputs):
            trained.update(node.outputs if has_trait(node.op, Trait.SPLITS) else node.outputs[:1])
    masks = [node.outputs[1] for node in graph.nodes if node.op == "Dropout"]
    floats = [each.name for each in tensors if each.type.is_float and each.type.bits >= 16]
    gradients = [names.gradient(name) for name in (*floats, *weights) if name in trained]
    try:
        program = Program(
            graph.to_model("training"),
            loss=loss.name,
            weights=weights,
            optimizer=optimizer,
            quantization=precision.quantization,
        )
    except ValueError as error:
        raise SetupError(f"the model cannot be trained in {training.precision}: {error}") from error
    return replace(program, observe=dict.fromkeys((*floats, *masks, *gradients, *program.state()), Observe("final")))
