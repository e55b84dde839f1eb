"""Faults in the backward passes of single operators."""

from collections.abc import Callable

from graphcert.toolkit import names
from graphcert_backends.simulator.faults.planting import fault, passing_on, reading, rewrite
from graphcert_backends.simulator.module import Module, Op, Phase


def _in_backward_pass(module: Module, operator: str, part: str, change: Callable[[Op], Op]) -> None:
    """Change each `part` node among those that the gradient of an `operator` is made of."""
    owners = {node.origin or node.name for node in module.graph.nodes if node.op == operator}
    rewrite(
        module,
        lambda op: change(op) if (op.phase, op.node.op) == (Phase.BACKWARD, part) and op.anchor in owners else op,
    )


@fault("gradient.operator[LayerNormalization", "gradient.transformer", after="gradients")
def norm_gradient_misses_a_term(module: Module) -> None:
    """Where shares of a gradient meet inside LayerNormalization, only the first is kept."""
    _in_backward_pass(module, "LayerNormalization", "Add", lambda op: passing_on(op, op.reads[0]))


@fault("gradient.operator[LogSoftmax", after="gradients")
def log_softmax_gradient_passes_through(module: Module) -> None:
    """LogSoftmax's gradient leaves out the term of its normaliser."""
    _in_backward_pass(module, "LogSoftmax", "Sub", lambda op: passing_on(op, op.reads[0]))


@fault("gradient.operator[Split", after="gradients")
def split_gradients_reversed(module: Module) -> None:
    """The gradients of Split's parts are joined last to first."""
    _in_backward_pass(module, "Split", "Concat", lambda op: reading(op, *op.reads[::-1]))


@fault("gradient.inputs", after="gradients")
def no_backward_pass_without_weights(module: Module) -> None:
    """With no weights to train, the backward pass starts from a gradient of zero."""
    if not module.program.weights and names.SCALE_IN_USE in module.builder.tensors:
        zero = module[names.SCALE_IN_USE].like(0).name

        def from_zero(op: Op) -> Op:
            is_start = op.phase is Phase.BACKWARD and op.reads[:1] == [names.SCALE_IN_USE]
            return reading(op, zero, *op.reads[1:]) if is_start else op

        rewrite(module, from_zero)
