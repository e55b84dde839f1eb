"""Programs around single operators, and small transformers."""

import contextlib
from dataclasses import replace

import numpy as np

from graphcert import Hyperparameter, Numerics, Observe, Optimizer, Program
from graphcert.generate import networks, optimizers
from graphcert.generate.graphs import named_model
from graphcert.generate.programs import also_observing, batches, history, watched_program
from graphcert.interface import names
from graphcert.interface.arrays import Array
from graphcert.interface.errors import CannotJudge
from graphcert.ops.builder import Builder
from graphcert.ops.graph import Graph
from graphcert.ops.microbatch import micro_batch
from graphcert.ops.registry import OPERATORS, has_trait
from graphcert.ops.traits import Trait
from graphcert.oracle.bounds import Bounder, points
from graphcert.oracle.evidence import shown_by
from graphcert.tensors.draw import Draw
from graphcert.tensors.rounding import as_float64, store
from graphcert.tensors.types import FLOAT32, ElementType, type_of
from graphcert.testing import Run, TrainingCase
from graphcert_conformance.cases import op

_ATTEMPTS, _MOST_ELEMENTS, _LEAST_TIGHT = 200, 1500, 0.6
DIFFERENTIATED = (
    *("LayerNormalization", "RMSNormalization", "GroupNormalization", "InstanceNormalization", "BatchNormalization"),
    *("LpNormalization", "Gelu", "Erf", "Softplus", "HardSwish", "LeakyRelu", "Clip", "Sin", "Cos", "Reciprocal"),
    *("Split", "Concat", "Slice", "Tile", "Trilu", "Gather", "GatherElements", "GatherND"),
    *("MatMul", "Gemm", "Conv", "Einsum", "Attention", "RotaryEmbedding", "Softmax", "LogSoftmax"),
    *("MaxPool", "AveragePool", "LpPool", "GlobalAveragePool", "GlobalMaxPool"),
    *("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"),
)


def around_node(draw: Draw, name: str, type_: ElementType) -> TrainingCase:
    """Train the float operands of one node. The loss weighs each element of its results with a fed number."""
    rng = draw.rng()
    for attempt in range(_ATTEMPTS):
        case = op.node(Draw.seeded(int(rng.integers(2**32)), draw.opset), OPERATORS[name], type_)
        graph = Graph.from_model(case.model)
        values = {**graph.constants, **case.inputs}
        if graph.opset >= min(draw.opset, 18) and all(0 < each.size < _MOST_ELEMENTS for each in values.values()):
            with contextlib.suppress(CannotJudge):
                program = _program(graph, {key: _moderate(rng, each) for key, each in values.items()}, attempt)
                batch, run = micro_batch(program), batches(rng, program)
                if type_ is FLOAT32 or _is_tight(batch, program, run):
                    return TrainingCase(program, [run])
    raise CannotJudge(f"no {name} that was drawn is small enough and has a gradient")


def _is_tight(batch: Graph, program: Program, run: Run) -> bool:
    """Tell whether enough bounds are tight. In 16 bits, those of a long formula like Attention's are often loose."""
    fed = {name: x[0, 0, 0, ...] for name, x in run.inputs.items()} | {names.SCALE_IN_USE: np.ones((), np.float32)}
    bounds = Bounder(Numerics(accumulator="float32")).graph(batch, points({**fed, **program.state()}))
    evidence = shown_by(bounds, program.observe)
    return evidence.decided >= _LEAST_TIGHT * evidence.elements


def _moderate(rng: np.random.Generator, values: Array) -> Array:
    """Redraw floats with the same signs, and clear of ties and of the ends of the range."""
    if not type_of(values).is_float:
        return values
    return store(np.where(as_float64(values) < 0, -1, 1) * rng.uniform(0.25, 2, values.shape), type_of(values))


def _program(graph: Graph, values: dict[str, Array], attempt: int) -> Program:
    (node,), builder = graph.nodes, Builder(graph.opset, ["y", networks.LOSS])
    operands = [builder.constant(values[name], f"x{at}") if name else None for at, name in enumerate(node.inputs)]
    results = builder.op_with_outputs(len(node.outputs), node.op, *operands, **node.attributes)
    if not (results[0].example.size and np.isfinite(results[0].example).all()):
        raise CannotJudge("its result is empty or not finite")
    kept = [
        builder.alias(y, f"y{at}") for at, y in enumerate(results if has_trait(node.op, Trait.SPLITS) else results[:1])
    ]
    terms = [(y * builder.input(f"dy{at}", np.zeros_like(y.example))).cast(FLOAT32).sum() for at, y in enumerate(kept)]
    model = named_model([sum(terms[1:], terms[0]).named(networks.LOSS)], builder)
    moving = Program(model).running_statistics()
    weights = [x.name for x in operands if x and x.type.is_float and x.name not in moving]
    observed = [*(y.name for y in kept), *(names.gradient(each) for each in (*weights, *(y.name for y in kept)))]
    optimizer = Optimizer("sgd", loss_scale=Hyperparameter((1, 4)[attempt % 2]))
    return Program(
        model, loss=networks.LOSS, weights=weights, optimizer=optimizer, observe=dict.fromkeys(observed, Observe())
    )


def transformer(draw: Draw, precision: str) -> TrainingCase:
    net = networks.transformer(draw, precision)
    program = watched_program(net, optimizers.optimizer(draw, draw.choice(("sgd", "adam"))))
    program = also_observing(program, [*net.activations, *map(names.gradient, net.activations)])
    return TrainingCase(program, history(draw, program, 1))


def of_inputs(draw: Draw) -> TrainingCase:
    net = networks.network(draw, "float32")
    program = watched_program(replace(net, weights=()), optimizers.optimizer(draw), accumulation=draw.integer(1, 2))
    program = also_observing(program, [names.gradient("x")])
    return TrainingCase(program, history(draw, program, 2, ("nothing", "checkpoint", "reload")))
