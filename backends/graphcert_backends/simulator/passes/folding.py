"""Constant folding, which is what makes a constant hyperparameter differ from a variable one."""

from dataclasses import replace

from graphcert.toolkit import Evaluator, operator_named
from graphcert_backends.simulator.module import Module, Op, Phase


def run(module: Module) -> None:
    constants, same, ops = module.builder.constants, dict[str, str](), []
    for op in module.ops:
        op = replace(op, node=op.node.renamed(same))
        if _is_foldable(module, op):
            results = Evaluator().node(op.node, [constants.get(name) for name in op.node.inputs])
            constants.update(zip(op.node.outputs, results, strict=False))
        elif op.phase is Phase.UPDATE and (operand := _times_one(module, op)):
            same[op.writes[0]] = operand
        else:
            ops.append(op)
    module.ops = _alive(ops)


def _is_foldable(module: Module, op: Op) -> bool:
    if op.is_instruction or operator_named(op.node.op).random or not set(op.reads) <= set(module.builder.constants):
        return False
    # The host rounds to nearest and keeps subnormals, so the model's own arithmetic is left to the machine.
    return op.phase is Phase.UPDATE or not operator_named(op.node.op).rounds


def _times_one(module: Module, op: Op) -> str | None:
    """Return the other operand if `op` multiplies by a scalar 1. Multiplying by 0 stays, since it keeps NaN."""
    for one, other in (op.reads, op.reads[::-1]) if op.node.op == "Mul" else ():
        value = module.builder.constants.get(one)
        if value is not None and value.shape == () and value == 1 and other not in module.variables:
            return other
    return None


def _alive(ops: list[Op]) -> list[Op]:
    needed, kept = set[str](), []
    for op in reversed(ops):
        if not op.writes or needed.intersection(op.writes):
            kept.append(op)
            needed.update(op.reads)
    return kept[::-1]
