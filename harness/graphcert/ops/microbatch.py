"""The graph of one micro-batch of a program: its model in plain operators, and the backward pass."""

import numpy as np

from graphcert.interface import names
from graphcert.interface.errors import InvalidGraph
from graphcert.interface.memo import remembering
from graphcert.interface.program import Program
from graphcert.ops.backward import differentiate
from graphcert.ops.builder import Builder
from graphcert.ops.graph import Graph
from graphcert.tensors.types import FLOAT16


def _shape_of(program: Program) -> object:
    tensors = program.weights, list(program.observe), program.tracked(), list(program.state())
    return [program.model, program.loss, program.optimizer is None, *tensors]


@remembering(4, _shape_of)  # the lowering, each judging and each backend all ask for it
def micro_batch(program: Program) -> Graph:
    """Weights, running statistics and the loss scale in use are inputs.

    The outputs are what is observed, the next running statistics, and the gradients that a step consumes.
    """
    model = Graph.from_model(program.model)
    running = program.running_statistics()
    builder = Builder.around(model, variable=(*program.weights, *running))
    for node in model.nodes:
        builder.add_plainly(node)

    needed = [*program.observe, *running.values(), *map(names.gradient, (*program.weights, *program.tracked()))]
    if program.optimizer and program.loss:
        loss = builder[program.loss]
        if loss.example.size != 1 or not loss.type.is_float:
            raise InvalidGraph(f"the loss must be one float, but {loss.name} is {loss.type}{list(loss.shape)}")
        if wrong := [name for name in program.tracked() if builder[name].type is not FLOAT16]:
            raise InvalidGraph(f"only float16 tensors can be tracked, and {wrong[0]} is not one")
        scale = builder.input(names.SCALE_IN_USE, np.ones((), np.float32))
        wanted = [name.removeprefix(names.GRADIENT) for name in needed if name.startswith(names.GRADIENT)]
        differentiate(builder, loss, scale, wanted)
    state = program.state()
    return builder.graph(builder[name] for name in needed if name not in state)
