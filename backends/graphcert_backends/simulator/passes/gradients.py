"""The backward pass, from the loss scale in use."""

from graphcert.toolkit import differentiate, names
from graphcert_backends.simulator import hyperparameters
from graphcert_backends.simulator.module import Module, Phase


def run(module: Module) -> None:
    program, builder = module.program, module.builder
    if not (program.optimizer and program.loss):
        return
    observed = (name.removeprefix(names.GRADIENT) for name in program.observe if name.startswith(names.GRADIENT))
    wanted = [*program.weights, *program.tracked(), *observed]
    builder.nodes = [op.node for op in module.ops if not op.is_instruction]
    with module.emitting("gradients", Phase.BACKWARD):
        scale = hyperparameters.tensor(module, hyperparameters.LOSS_SCALE, program.optimizer.loss_scale)
        scale = builder.alias(scale * module[names.FACTOR] if program.scaling else scale, names.SCALE_IN_USE)
        differentiate(builder, module[program.loss], scale, wanted, module.products.stand_ins)
