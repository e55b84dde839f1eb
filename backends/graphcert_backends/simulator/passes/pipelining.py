"""A tensor that a later stage needs waits in a ring buffer, in its own type, while other micro-batches pass."""

from dataclasses import replace

from graphcert_backends.simulator.module import Module


def run(module: Module) -> None:
    made_in: dict[tuple[int, str], int] = {}
    present: set[tuple[int, tuple[int, str]]] = set()
    ops = []
    for op in module.ops:
        for name in op.reads:
            place = op.source, name
            if place not in made_in or (op.stage, place) in present:
                continue
            if place not in module.rings:
                stash = module.beside("pipelining", op, "stash", [name], [])
                ops.append(replace(stash, stage=made_in[place], device=op.source))
            # In the tick in which a micro-batch is read, the earlier stage has already written a later one.
            module.rings[place] = op.stage - made_in[place] + 1
            ops.append(replace(module.beside("pipelining", op, "restore", [], [name]), device=op.source))
            present.add((op.stage, place))
        ops.append(op)
        for name in op.writes:
            made_in[op.device, name] = op.stage
            present.add((op.stage, (op.device, name)))
    module.ops = sorted(ops, key=lambda op: op.stage)
