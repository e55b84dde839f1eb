"""The backward pass makes the activations of a segment again from its inputs, instead of keeping them."""

import math
from dataclasses import replace

from graphcert_backends.simulator.module import Module, Op, Phase

AGAIN = "/again"


def run(module: Module) -> None:
    if not module.program.recomputation:
        return
    segment = _segments(module)
    last = max(segment.values())  # its backward pass follows at once
    makers = {
        name: op for op in module.ops if op.phase is Phase.FORWARD and not op.is_instruction for name in op.writes
    }
    ops: list[Op] = []
    again: dict[tuple[int, str], str] = {}

    def reading_anew(op: Op, within: int) -> Op:
        for name in op.reads:
            maker = makers.get(name)
            if maker and segment[maker.anchor] == within and (within, name) not in again:
                again.update(
                    ((within, made), module.builder.input(made + AGAIN, module[made].example).name)
                    for made in maker.writes
                )
                copy = reading_anew(maker, within)
                record = module.provenance.add("recomputation", copy.writes[0], copy.node.op, [maker.record])
                ops.append(replace(copy, phase=Phase.BACKWARD, record=record))
        return replace(op, node=op.node.renamed({name: new for (at, name), new in again.items() if at == within}))

    for op in module.ops:
        is_early = op.phase is Phase.BACKWARD and segment[op.anchor] != last
        ops.append(reading_anew(op, segment[op.anchor]) if is_early else op)
    module.ops = ops


def _segments(module: Module) -> dict[str, int]:
    """Map each node to a segment: its pipeline stage, or else a run of about the square root of the number of nodes."""
    length = math.isqrt(len(module.sources) - 1) + 1
    return dict(module.program.stages) or {name: index // length for index, name in enumerate(module.sources)}
