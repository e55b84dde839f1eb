"""The graph of one micro-batch of a program: its model in plain operators, and the backward pass."""

import numpy as np

from graphcert.interface import names
from graphcert.interface.errors import CannotJudge, InvalidGraph
from graphcert.interface.memo import remembering
from graphcert.interface.program import Program
from graphcert.ops.backward import differentiate
from graphcert.ops.builder import Builder
from graphcert.ops.graph import Graph
from graphcert.ops.quantized_products import QuantizedProducts
from graphcert.ops.registry import has_trait
from graphcert.ops.traits import Trait
from graphcert.tensors.types import FLOAT16


def _key(program: Program) -> object:
    """Return all of a program that its micro-batch depends on."""
    tensors = program.weights, list(program.observe), program.tracked(), list(program.state())
    return [program.model, program.loss, program.optimizer is None, program.quantization, *tensors]


@remembering(4, _key)  # the lowering, each judging and each backend all ask for it
def micro_batch(program: Program) -> Graph:
    """Build the graph of one micro-batch.

    Weights, running statistics, delayed scales and the loss scale in use are inputs.
    The outputs are what is observed, the next running statistics, the gradients that a step consumes, and each amax.
    """
    model = Graph.from_model(program.model)
    _require_fixed_settings(model, is_trained=bool(program.optimizer and program.loss))
    running = program.running_statistics()
    state = program.state()
    builder = Builder.around(model, variable=state)
    builder.keeps_values = False
    products = QuantizedProducts(program, builder)
    for node in model.nodes:
        products.add(node)
    if any(node.bodies for node in model.nodes) or builder.assumed - builder.constants.keys():
        raise CannotJudge("a program cannot have control flow, or nodes whose form depends on what is fed")

    needed = [*program.observe, *running.values(), *map(names.gradient, (*program.weights, *program.tracked()))]
    if program.optimizer and program.loss:
        loss = builder[program.loss]
        if loss.example.size != 1 or not loss.type.is_float:
            raise InvalidGraph(f"the loss must be one float, but {loss.name} is {loss.type}{list(loss.shape)}")
        if wrong := [name for name in program.tracked() if builder[name].type is not FLOAT16]:
            raise InvalidGraph(f"only float16 tensors can be tracked, and {wrong[0]} is not one")
        scale = builder.input(names.SCALE_IN_USE, np.ones((), np.float32))
        wanted = [name.removeprefix(names.GRADIENT) for name in needed if name.startswith(names.GRADIENT)]
        differentiate(builder, loss, scale, wanted, products.stand_ins)
    return builder.graph([*(builder[name] for name in needed if name not in state), *products.peaks])


def _require_fixed_settings(model: Graph, is_trained: bool) -> None:
    """Refuse settings that depend on fed values. A micro-batch is built on zeros for those, and would keep them."""
    fed = set(model.inputs)
    for node in model.nodes:
        if node.op == "Dropout" and fed.intersection(node.inputs[2:]):
            raise CannotJudge("a program cannot have a Dropout whose training mode depends on what is fed")
        if is_trained and has_trait(node.op, Trait.TAKES_SETTINGS) and fed.intersection(node.inputs[1:]):
            raise CannotJudge(f"the axes or lengths of a {node.op} depend on what is fed, and must be constant")
        if node.op not in ("Shape", "Size") and fed.intersection(node.inputs):
            fed.update(node.outputs)
